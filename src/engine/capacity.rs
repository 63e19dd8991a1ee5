//! How many runs a node executes, how much of that one owner may have, and taking more from the queue.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Node;
use crate::{
    base::Owner,
    config::{Limits, RunsOptions},
    domain::Scope,
    fairness::{Allowance, Charge},
    store::{Result, Rotation, Wanted},
};

const CLAIM_BATCH: usize = 32;

/// The queue need not be read again unasked, because the poll for timed work hints at whatever is due.
const UNTIL_HINTED: Duration = Duration::MAX;

pub(super) struct Capacity {
    slots: Arc<Semaphore>,
    /// The slots that each owner's runs have.
    shares: Allowance,
    /// The slots of a claim that is under way. They are in no share yet, and may all go to one owner.
    claiming: Mutex<usize>,
    /// The bytes that each owner's runs hold.
    pub memory: Allowance,
    /// Runs may be waiting for a slot, so a new one must not go past them.
    has_backlog: AtomicBool,
}

/// A permit for one more concurrent run on this node.
pub(super) struct RunPermit {
    _slot: OwnedSemaphorePermit,
    /// So that shutting down waits for a run that is still being claimed.
    _working: TaskTrackerToken,
    /// The slot as a part of an owner's share, once it is known whose run it is for.
    _share: Option<Charge>,
}

impl Capacity {
    /// Where there are several identities, a tenth of the slots is out of any one's reach.
    pub fn new(options: &RunsOptions, limits: &Limits, has_identities: bool) -> Self {
        let slots = options.max_concurrent.get().min(Semaphore::MAX_PERMITS);
        Self {
            slots: Semaphore::new(slots).into(),
            shares: Allowance::new(if has_identities { (slots - slots.div_ceil(10)).max(1) } else { slots }),
            claiming: Mutex::new(0),
            memory: Allowance::new(limits.memory_bytes()),
            has_backlog: AtomicBool::new(false),
        }
    }

    /// Whether the queue may hold runs that only a lack of room here has kept from starting.
    pub fn keeps_waiting(&self, owner: &Owner) -> bool {
        self.has_backlog.load(Ordering::Relaxed)
            || self.slots.available_permits() == 0
            || self.shares.is_spent_by(owner)
            || self.memory.is_spent_by(owner)
    }

    /// A slot of an owner's share for a new run, if one is left whatever a claim under way brings them.
    fn share_for(&self, owner: &Owner) -> Option<Charge> {
        let (claiming, mut share) = (self.claiming.lock(), self.shares.open(owner));
        if !share.try_grow(1 + *claiming) {
            return None;
        }
        share.set(1);
        Some(share)
    }

    /// Takes the permits for a claim, and names the owners who must get none of them.
    fn begin_claim<P>(&self, permit: impl FnMut() -> Option<P>) -> (Vec<P>, Vec<Owner>) {
        let mut claiming = self.claiming.lock();
        // Read first, so that an owner whose run ends meanwhile is either excluded or counted below.
        let excluded = [self.shares.spenders(), self.memory.spenders()].concat();
        // One owner may get the whole batch, so it must fit in what is left of each one's share.
        let most = CLAIM_BATCH.min(self.shares.least_left());
        // Set first, so that a run that ends from now on gives the hint.
        self.has_backlog.fetch_or(self.slots.available_permits() <= most, Ordering::Relaxed);
        let permits: Vec<_> = std::iter::from_fn(permit).take(most).collect();
        *claiming = permits.len();
        (permits, excluded)
    }

    /// Only once the claimed runs are in their owners' shares.
    fn end_claim(&self) {
        *self.claiming.lock() = 0;
    }

    fn given_to(&self, owner: &Owner, permit: RunPermit) -> RunPermit {
        let mut share = self.shares.open(owner);
        share.set(1);
        RunPermit { _share: Some(share), ..permit }
    }
}

impl Node {
    /// A permit for a new run to start without passing through the queue.
    pub(super) fn permit_for(&self, scope: &Scope) -> Option<RunPermit> {
        let owner = &scope.owner;
        // An admin's run may be on anyone's thread.
        let may_be_counted =
            scope.everyone && self.registry.load().quotas.iter().any(|it| it.concurrent_runs.is_some());
        if self.capacity.keeps_waiting(owner) || self.counts_runs_of(owner) || may_be_counted {
            return None;
        }
        let share = self.capacity.share_for(owner)?;
        Some(RunPermit { _share: Some(share), ..self.permit()? })
    }

    /// Whether a quota limits how many of an owner's runs are at work. Only the queue can hold them to that.
    pub(super) fn counts_runs_of(&self, owner: &Owner) -> bool {
        self.registry.load().quotas.iter().any(|quota| quota.concurrent_runs.is_some() && quota.holder(owner).is_some())
    }

    fn permit(&self) -> Option<RunPermit> {
        let _working = self.working.token();
        let takes_runs = !self.draining.is_cancelled() && !self.beats.borrow().summary.outdated;
        let _slot = self.capacity.slots.clone().try_acquire_owned().ok().filter(|_| takes_runs)?;
        Some(RunPermit { _slot, _working, _share: None })
    }

    /// Takes runs from the queue until the node drains. It is not dropped sooner, which could orphan a claim.
    pub(super) async fn take_runs(self: Arc<Self>) {
        let mut rotation = Rotation::default();
        while !self.draining.is_cancelled() {
            let memory_freed = self.capacity.memory.freed();
            let taken = self.take_some(&mut rotation).await;
            self.capacity.end_claim();
            let wait = taken.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot read the queue");
                UNTIL_HINTED
            });
            tokio::select! {
                () = self.draining.cancelled() => {}
                () = memory_freed => {}
                _ = timeout(wait, self.store.hints().queue.notified()) => {}
            }
        }
    }

    /// Says how long to wait before looking again.
    async fn take_some(self: &Arc<Self>, rotation: &mut Rotation) -> Result<Duration> {
        let capacity = &self.capacity;
        let (permits, excluded) = capacity.begin_claim(|| self.permit());
        if permits.is_empty() {
            return Ok(UNTIL_HINTED);
        }
        let (declined, quotas) = (self.declined.agents(), self.registry.load().quotas.clone());
        let wanted = Wanted { node: self.id, limit: permits.len(), excluded, declined, quotas };
        let claimed = self.store.claim(&wanted, rotation).await?;
        if claimed.claims.len() < permits.len() {
            capacity.has_backlog.store(false, Ordering::Relaxed);
        }
        for (claim, permit) in claimed.claims.into_iter().zip(permits) {
            let permit = capacity.given_to(&claim.run.owner, permit);
            self.work_on(claim, None, permit);
        }
        Ok(claimed.look_again.unwrap_or(UNTIL_HINTED))
    }
}

#[cfg(test)]
#[test]
fn a_new_run_and_a_claim_together_stay_within_an_owners_share() {
    let options = RunsOptions { max_concurrent: 4.try_into().unwrap(), ..RunsOptions::default() };
    let (capacity, ann) = (Capacity::new(&options, &Limits::default(), true), Owner::from_key("ann"));

    assert_eq!(capacity.begin_claim(|| Some(())).0.len(), 3);
    assert!(capacity.share_for(&ann).is_none(), "the claim may bring her three runs");
    capacity.end_claim();
    let _first = capacity.share_for(&ann).unwrap();
    assert_eq!(capacity.begin_claim(|| Some(())).0.len(), 2);
}
