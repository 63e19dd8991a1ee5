//! Outlasting a provider's outage.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::model::ModelError;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Before jitter, which may double it, so that the runs that failed together do not return together.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// The transient failures of one model step, from the first on.
pub(super) struct Outage {
    give_up_at: Instant,
    pauses: ExponentialBackoff,
    failures: u32,
}

impl Outage {
    pub fn begin(timeout: Duration) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        Self {
            give_up_at: Instant::now() + timeout,
            pauses: pauses.without_max_times().with_jitter().build(),
            failures: 0,
        }
    }

    /// Counts a failure, and gives the pause before the next try, unless the time is up.
    pub fn pause_after_failure(&mut self) -> Option<Duration> {
        self.failures += 1;
        let left = self.give_up_at.saturating_duration_since(Instant::now());
        self.pauses.next().filter(|_| !left.is_zero()).map(|pause| pause.min(left))
    }

    /// The `custom` event that tells clients why nothing is happening.
    pub fn event(&self, error: &ModelError, pause: Duration) -> Value {
        json!({
            "type": "provider_outage",
            "attempt": self.failures,
            "retry_in": pause.as_secs_f64(),
            "error": error.message,
        })
    }
}
