//! Dropping what has expired: threads, events, items and cached replies.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Runs, node::Node};
use crate::{
    base::ThreadKey,
    domain::Scope,
    store::{Expired, Result, StoreError},
};

const SWEEP: Duration = Duration::from_secs(10);

const EXPIRY_BATCH: usize = 200;

/// How long a thread that cannot be expired is left alone.
const RETRY_AFTER: Duration = Duration::from_secs(600);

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
            match expire(runs, *key).await {
                Ok(()) | Err(StoreError::Busy(_) | StoreError::NotFound(_)) => {}
                Err(outage @ StoreError::Unavailable(_)) => return Err(outage),
                Err(error) => {
                    tracing::warn!(%error, thread_key = key.0, "cannot expire a thread; the others go on");
                    store.postpone_expiry(*key, RETRY_AFTER).await?;
                }
            }
        }
        if expired.len() < EXPIRY_BATCH {
            break;
        }
    }
    store.sweep(keep_events).await
}

async fn expire(runs: &Runs, key: ThreadKey) -> Result<()> {
    match runs.store().expire_thread(key).await? {
        Some(Expired::Deleted(thread)) => runs.forget_files(&thread).await,
        Some(Expired::ToPrune(thread)) => runs.prune(&Scope::system(), thread.id, 1).await?,
        None => {}
    }
    Ok(())
}
