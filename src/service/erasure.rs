//! Erasing all that a person has, a batch at a time.

use std::time::{Duration, Instant};

use super::{Result, Service, ServiceError, error::if_found};
use crate::{
    base::{Identity, Owner},
    domain::{AuditEntry, AuditEvent, Scope},
};

const THREADS_AT_ONCE: usize = 50;

/// How long a request works on an erasure before it leaves the rest to the job.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Erasure {
    Finished,
    UnderWay,
}

impl Service {
    /// For an admin.
    pub async fn erase(&self, scope: &Scope, identity: &Identity) -> Result<Erasure> {
        let (owner, began) = (scope.person(identity), Instant::now());
        self.store().begin_erasure(&AuditEntry::new(&owner, Some(&scope.owner), AuditEvent::Erasure)).await?;
        while began.elapsed() < PATIENCE {
            if self.erase_more(&owner).await? == Erasure::Finished {
                return Ok(Erasure::Finished);
            }
        }
        Ok(Erasure::UnderWay)
    }

    /// Threads go first, since their runs could still write items.
    pub async fn erase_more(&self, owner: &Owner) -> Result<Erasure> {
        let (scope, threads) = (Scope::of(owner.clone()), self.store().some_threads_of(owner, THREADS_AT_ONCE).await?);
        for thread in &threads {
            if_found(self.delete_thread(&scope, *thread).await)?;
        }
        if !threads.is_empty() {
            return Ok(Erasure::UnderWay);
        }
        for sign_in in self.store().sign_ins(owner).await? {
            self.end_sign_in(&sign_in, None).await?;
        }
        // A crash or a failure may have left a deleted thread's workspace.
        for registered in self.registry().iter() {
            registered.agent.files.files.forget_owner(owner).await.map_err(ServiceError::internal)?;
        }
        Ok(if self.store().erase_more(owner).await? { Erasure::Finished } else { Erasure::UnderWay })
    }
}
