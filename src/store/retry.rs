//! Waiting out an outage of the database.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::{Result, StoreError};

/// Tries again for as long as a database might take to restart or fail over.
pub(crate) async fn retry_while_db_down<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    let delays =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_delay(Duration::from_secs(1));
    attempt
        .retry(delays.with_jitter().without_max_times().with_total_delay(Some(Duration::from_secs(600))))
        .when(|error| matches!(error, StoreError::Unavailable(_)))
        .await
}
