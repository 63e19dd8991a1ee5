//! Dropping what has expired: threads, events, items and cached replies.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Runs, node::Node};
use crate::store::{Expired, Result, Scope, StoreError};

const SWEEP: Duration = Duration::from_secs(10);

const EXPIRY_BATCH: usize = 200;

pub(super) async fn sweep_for_ever(node: Arc<Node>) {
    let runs = Runs(node);
    loop {
        sleep(SWEEP.min(Duration::from_secs(runs.0.options.keep_events.max(1).into()))).await;
        if let Err(error) = sweep(&runs).await {
            tracing::warn!(%error, "cannot drop what has expired");
        }
    }
}

async fn sweep(runs: &Runs) -> Result<()> {
    let (store, keep_events) = (runs.store(), Duration::from_secs(runs.0.options.keep_events.into()));
    // Bounded, in case another node holds the same threads each time.
    for _ in 0..50 {
        let expired = store.expired_threads(keep_events, EXPIRY_BATCH).await?;
        for key in &expired {
            match store.expire_thread(*key).await? {
                Some(Expired::Deleted(thread)) => runs.forget_files(&thread).await,
                Some(Expired::ToPrune(thread)) => match runs.prune(&Scope::system(), thread.id, 1).await {
                    Ok(()) | Err(StoreError::Busy(_) | StoreError::NotFound(_)) => {}
                    Err(error) => return Err(error),
                },
                None => {}
            }
        }
        if expired.len() < EXPIRY_BATCH {
            break;
        }
    }
    store.sweep(keep_events).await
}
