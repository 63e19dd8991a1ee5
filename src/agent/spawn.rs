//! Work that wakes often, in a task of its own.

use std::{future::poll_fn, panic::resume_unwind, pin::Pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::fairness::{current_owner, giving_way, on_behalf_of};

/// Awaits `work` without being polled each time that it wakes, as a reply does for every token.
///
/// An aborted task may still be in mid-poll on another thread, and send a token after its run has
/// ended. So dropping this future drops the work there and then, as if it had never been spawned.
pub(super) async fn spawn_scoped<F: Future<Output: Send> + Send + 'static>(work: F) -> F::Output {
    let guard = DropsWork(Arc::new(Mutex::new(Some(Box::pin(on_behalf_of(current_owner(), giving_way(work)))))));
    let work = guard.0.clone();
    let task =
        tokio::spawn(poll_fn(move |cx| work.lock().as_mut().map_or(Poll::Pending, |work| work.as_mut().poll(cx))));
    match AbortOnDropHandle::new(task).await.map_err(|failure| failure.try_into_panic()) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

struct DropsWork<F>(Arc<Mutex<Option<Pin<Box<F>>>>>);

impl<F> Drop for DropsWork<F> {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn the_work_is_gone_as_soon_as_its_caller_is() {
        let (held, (begun, has_begun)) = (Arc::new(()), oneshot::channel());
        let copy = held.clone();
        let work = spawn_scoped(async move {
            begun.send(()).unwrap();
            std::future::pending::<()>().await;
            drop(copy);
        });
        tokio::select! {
            () = work => unreachable!(),
            _ = has_begun => assert_eq!(Arc::strong_count(&held), 1),
        }
    }
}
