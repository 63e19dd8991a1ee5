//! What a job is, and the one loop that runs any of them.

use std::{future::pending, time::Duration};

use tokio::time::timeout;

use crate::service::Result;

/// Work that falls due over time. It runs when it is hinted, when it said that more would be due, or at its interval.
pub(super) trait Job: Send + 'static {
    /// For `/ready` and the log.
    const NAME: &str;

    /// What it does, to follow "cannot" in the log.
    const PURPOSE: &str;

    /// If not, it first waits as it would after a run that found nothing.
    const RUNS_AT_START: bool = true;

    /// Does a batch of what is due. Gives the time until more is, if it knows of any.
    ///
    /// An item that fails is logged and passed over. An error is for what would stop every item, such as an outage.
    fn run_once(&mut self) -> impl Future<Output = Result<Option<Duration>>> + Send;

    /// Completes when there may be new work. Dropping the future must lose nothing.
    fn hinted(&mut self) -> impl Future<Output = ()> + Send {
        pending()
    }

    /// The longest between two runs. A job that the shared poll hints needs none.
    fn interval(&self) -> Option<Duration> {
        None
    }
}

pub(super) async fn run_for_ever<J: Job>(mut job: J) {
    if !J::RUNS_AT_START {
        wait(&mut job, None).await;
    }
    loop {
        let due_in = job.run_once().await.unwrap_or_else(|error| {
            tracing::warn!(error = %error.cause(), "cannot {}", J::PURPOSE);
            None
        });
        wait(&mut job, due_in).await;
    }
}

async fn wait(job: &mut impl Job, due_in: Option<Duration>) {
    match due_in.into_iter().chain(job.interval()).min() {
        Some(pause) => timeout(pause, job.hinted()).await.unwrap_or_default(),
        None => job.hinted().await,
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::VecDeque, sync::Arc, time::Duration};

    use parking_lot::Mutex;
    use tokio::{
        sync::Notify,
        time::{Instant, sleep_until},
    };

    use super::*;
    use crate::service::ServiceError;

    type Outcome = Result<Option<Duration>>;

    struct Scripted<const AT_START: bool> {
        outcomes: VecDeque<Outcome>,
        interval: Option<Duration>,
        hint: Arc<Notify>,
        ran_at: Arc<Mutex<Vec<Instant>>>,
    }

    impl<const AT_START: bool> Job for Scripted<AT_START> {
        const NAME: &str = "scripted";
        const PURPOSE: &str = "follow its script";
        const RUNS_AT_START: bool = AT_START;

        async fn run_once(&mut self) -> Outcome {
            self.ran_at.lock().push(Instant::now());
            self.outcomes.pop_front().unwrap_or(Ok(None))
        }

        async fn hinted(&mut self) {
            self.hint.notified().await;
        }

        fn interval(&self) -> Option<Duration> {
            self.interval
        }
    }

    /// The seconds at which a job runs in its first 100, on the runtime's paused clock.
    async fn runs<const AT_START: bool>(outcomes: Vec<Outcome>, interval: Option<u64>, hints: &[u64]) -> Vec<u64> {
        let (hint, ran_at, start) = (Arc::new(Notify::new()), Arc::new(Mutex::default()), Instant::now());
        let interval = interval.map(Duration::from_secs);
        let job =
            Scripted::<AT_START> { outcomes: outcomes.into(), interval, hint: hint.clone(), ran_at: ran_at.clone() };
        tokio::spawn(run_for_ever(job));
        for second in hints {
            sleep_until(start + Duration::from_secs(*second)).await;
            hint.notify_one();
        }
        sleep_until(start + Duration::from_secs(100)).await;
        ran_at.lock().iter().map(|at| (*at - start).as_secs()).collect()
    }

    fn due_in(seconds: u64) -> Outcome {
        Ok(Some(Duration::from_secs(seconds)))
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_runs_when_more_is_due_or_it_is_hinted_and_not_otherwise() {
        assert_eq!(runs::<true>(vec![due_in(0), due_in(7), due_in(60)], None, &[20]).await, [0, 0, 7, 20]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_that_fails_is_not_tried_again_until_it_is_hinted() {
        let outage = Err(ServiceError::database_unavailable("down"));
        assert_eq!(runs::<true>(vec![outage], None, &[3]).await, [0, 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_interval_bounds_every_wait() {
        let outage = Err(ServiceError::database_unavailable("down"));
        assert_eq!(runs::<false>(vec![due_in(500), outage], Some(30), &[]).await, [30, 60, 90]);
    }
}
