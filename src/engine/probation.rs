//! Telling the run that brings its node down from the runs that were merely beside it.
//!
//! All the runs of a node die together. So the more often a run has died, the fewer other suspects are
//! started beside it, until it runs alone and a crash can only be its own. A suspect that waits for its
//! turn is not counted when the node dies.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use super::{Node, handle::WorkerHandle};
use crate::{
    store::{Result, Retries, retry_while_db_down},
    thread::Failure,
};

/// A run fails once this many retries in a row have died without finishing a call.
const MAX_STALLS: u32 = 5;

/// And once this many have died, whatever they finished.
const MAX_CRASHES: u32 = 20;

/// An attempt that lasts this many leases shows that the earlier crashes were not its run's doing.
const LEASES_TO_CLEAR: u32 = 100;

/// How many runs that have died twice may be on probation at once.
const PLACES: u32 = 256;

pub(super) struct Probation(Arc<Semaphore>);

/// A retry that has been counted, and may begin.
pub(super) struct Trial {
    /// As the run's row has them.
    retries: Retries,
    places: Option<OwnedSemaphorePermit>,
}

impl Default for Probation {
    fn default() -> Self {
        Self(Semaphore::new(PLACES as usize).into())
    }
}

/// How many of the places a run takes.
fn places_for(retries: Retries) -> u32 {
    match retries.crashes {
        0 => 0,
        1 => 1,
        2 => PLACES / 16,
        _ => PLACES,
    }
}

/// Why a run is not to be tried again, if it is not.
pub(super) fn verdict(retries: Retries) -> Option<Failure> {
    let message = if retries.stalls >= MAX_STALLS {
        format!("{MAX_STALLS} attempts at this run stopped without getting anywhere; the server log has the cause")
    } else if retries.crashes >= MAX_CRASHES {
        format!("{MAX_CRASHES} attempts at this run in a row were cut off; the server log has the cause")
    } else {
        return None;
    };
    Some(Failure::new("RunStalledError", message))
}

impl Node {
    /// Waits for a retry's turn, and counts it as if it had died already.
    pub(super) async fn begin_trial(&self, handle: &WorkerHandle, before: Retries) -> Result<Trial> {
        let places = tokio::select! {
            biased;
            places = self.probation.0.clone().acquire_many_owned(places_for(before)) => places.ok(),
            () = self.told_to_stop(handle) => None,
        };
        let retries = Retries { crashes: before.crashes + 1, stalls: before.stalls + 1 };
        retry_while_db_down(|| self.store.set_retries(&handle.lease, retries)).await?;
        Ok(Trial { retries, places })
    }
}

impl Trial {
    /// Takes the counts back as the attempt proves itself. It is to be dropped when the attempt ends.
    pub async fn watch(mut self, node: Arc<Node>, handle: Arc<WorkerHandle>) {
        let was_alone = self.places.as_ref().is_some_and(|places| places.num_permits() == PLACES as usize);
        let mut probation = std::pin::pin!(sleep(self.length(node.lease())));
        let mut cleared = std::pin::pin!(sleep(node.lease() * LEASES_TO_CLEAR));
        loop {
            let stored = self.retries;
            tokio::select! {
                () = handle.progressed.notified(), if stored.stalls > 0 => self.retries.stalls = 0,
                () = &mut probation, if self.places.is_some() => {
                    // The next suspect may now bring the node down, which would not be this one's stall.
                    self.places = None;
                    self.retries.stalls = stored.stalls.saturating_sub(was_alone.into());
                }
                () = &mut cleared, if stored.crashes > 0 && stored.stalls == 0 => self.retries.crashes = 0,
                else => return,
            }
            if self.retries != stored {
                retry_while_db_down(|| node.store.set_retries(&handle.lease, self.retries)).await.ok();
            }
        }
    }

    /// It doubles with each crash, so that a run that takes long to bring a node down is caught in the end.
    fn length(&self, lease: Duration) -> Duration {
        (lease / 8 * (1 << self.retries.crashes.min(16))).min(lease * LEASES_TO_CLEAR)
    }
}
