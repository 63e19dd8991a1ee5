//! Heavy computation, kept off the threads that serve everyone.

use std::{
    future::poll_fn,
    io,
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::pin,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::oneshot,
    task::block_in_place,
    time::sleep,
};

use super::{
    Turns, current_owner,
    precedence::{Step, free_slot, rest_after},
};

/// Parsing, writing or folding this many bytes takes about a millisecond, which an async worker can spare.
pub(crate) const LARGE: usize = 256 << 10;

/// One owner's heavy work gets half of the cores. The process has one set of cores, however many servers it runs.
pub(super) static CORES: LazyLock<Turns> = LazyLock::new(|| Turns::new(2 * half_the_cores(), half_the_cores()));

pub(super) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// At least one.
pub(crate) fn half_the_cores() -> usize {
    cores().div_ceil(2)
}

/// Waits for the current owner's turn, and does `work` on a thread of low priority.
///
/// The work may borrow, so it cannot be dropped halfway, and the rest of the calling task waits for it.
/// Work whose time does not follow from a bounded size belongs in [`super::offload_with_deadline`].
pub(crate) async fn offload<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let turn = CORES.take().await;
    let (owner, began) = (current_owner(), Instant::now());
    let work = || {
        lower_priority();
        let _step = Step::begin(&owner);
        work()
    };
    let outcome = off_the_workers(|| thread::scope(|scope| scope.spawn(work).join()));
    if let Some(rest) = rest_after(&owner, began.elapsed()) {
        // Only the owner's next work waits for this.
        tokio::spawn(async move {
            sleep(rest).await;
            drop(turn);
        });
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// The same for work on this many bytes, unless it is quicker done on the spot.
pub(crate) async fn offload_if_large<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    if bytes < LARGE { work() } else { Box::pin(offload(work)).await }
}

/// Does `work` now, while another thread takes over this worker's other tasks. It is for code that
/// cannot wait for a turn, as when it holds a lock in the database.
pub(crate) fn off_the_workers<T>(work: impl FnOnce() -> T) -> T {
    free_slot();
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => block_in_place(work),
        // A program that embeds the server on one thread has no other worker to hand its tasks to.
        _ => work(),
    }
}

/// The same for each poll of a future, which copies, checks or drops something large wherever it likes.
pub(crate) async fn poll_off_the_workers<F: Future>(work: F) -> F::Output {
    let mut work = pin!(work);
    poll_fn(|context| off_the_workers(|| work.as_mut().poll(context))).await
}

/// Starts long work, which may block, on a thread of low priority. The caller bounds how many there are. The work goes
/// on if the future is dropped.
pub(crate) fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<impl Future<Output = T>> {
    let (send, outcome) = oneshot::channel();
    thread::Builder::new().name("offloaded".to_owned()).spawn(move || {
        lower_priority();
        send.send(catch_unwind(AssertUnwindSafe(work))).ok();
    })?;
    Ok(async { outcome.await.expect("the thread sends even a panic").unwrap_or_else(|panic| resume_unwind(panic)) })
}

/// Only Linux gives each thread a priority of its own. Elsewhere the call would slow the whole process.
pub(super) fn lower_priority() {
    #[cfg(target_os = "linux")]
    rustix::process::nice(10).ok();
}

/// How long this thread has run on a processor.
pub(super) fn processor_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
