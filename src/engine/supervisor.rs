//! Restarting a node's background tasks, and knowing which of them are down.
//!
//! One that has panicked fails `/ready` for a while.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const RESTART_AFTER: Duration = Duration::from_secs(1);

/// A task that was restarted counts as down until it has lasted this long.
const RECOVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Supervisor {
    down: Mutex<BTreeSet<&'static str>>,
}

impl Supervisor {
    /// Runs a task until it returns, and starts it again each time that it panics.
    pub async fn run<F: Future<Output = ()>>(&self, name: &'static str, start: impl Fn() -> F) {
        loop {
            let mut task = Box::pin(AssertUnwindSafe(start()).catch_unwind());
            let outcome = match timeout(RECOVERY, &mut task).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.down.lock().remove(name);
                    task.await
                }
            };
            if outcome.is_ok() {
                return;
            }
            tracing::error!(task = name, "a background task has panicked, and will be started again");
            self.down.lock().insert(name);
            sleep(RESTART_AFTER).await;
        }
    }

    /// The name of a task that is down, if any is.
    pub fn first_down(&self) -> Option<&'static str> {
        self.down.lock().first().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_down_and_is_started_again() {
        let (supervisor, starts) = (Supervisor::default(), Cell::new(0));
        let task = || async {
            starts.update(|count| count + 1);
            assert_eq!(supervisor.first_down(), (starts.get() > 1).then_some("crons"));
            assert!(starts.get() > 1, "the first start panics on purpose");
        };
        timeout(RECOVERY, supervisor.run("crons", task)).await.unwrap();
        assert_eq!(starts.get(), 2);
    }
}
