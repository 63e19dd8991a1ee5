//! The hosts of a server. A call gets one to itself if it can, so that whatever goes wrong in it costs no other.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Call,
    host::{GRACE, Host, Phase, Settings},
};
use crate::{
    base::Owner,
    fairness::{Turn, Turns, current_owner},
};

/// How many calls may be in flight. One owner may have half of them.
pub(super) const MOST_CALLS: usize = 256;

pub(super) struct Pool {
    settings: Arc<Settings>,
    size: usize,
    members: Mutex<Vec<Member>>,
    /// A host that is stuck is replaced while it finishes its other calls, so there is room for twice `size`.
    processes: Arc<Semaphore>,
    changed: Arc<Notify>,
    turns: Turns,
}

struct Member {
    host: Arc<Host>,
    _at_work: AbortOnDropHandle<()>,
}

enum Attempt {
    Begun(Call),
    /// With the host that is starting, if one is.
    WaitFor(Option<Arc<Host>>, Turn),
}

impl Pool {
    pub fn new(settings: Settings, size: usize) -> Self {
        let size = size.min(MOST_CALLS);
        Self {
            settings: settings.into(),
            size,
            members: Mutex::default(),
            processes: Semaphore::new(2 * size).into(),
            changed: Arc::default(),
            turns: Turns::new(MOST_CALLS, MOST_CALLS / 2),
        }
    }

    pub async fn begin(&self) -> Result<Call, String> {
        let mut turn = self.turns.take().await;
        let mut start_failure = None;
        loop {
            let changed = self.changed.notified();
            let starting = match self.try_to_begin(turn, start_failure)? {
                Attempt::Begun(call) => return Ok(call),
                Attempt::WaitFor(host, unused) => {
                    turn = unused;
                    host
                }
            };
            // Nothing announces that a cancelled call has become overdue.
            timeout(GRACE, changed).await.ok();
            start_failure = starting.and_then(|host| host.cause_of_end());
        }
    }

    /// Takes an idle host, or else waits for a new one, or else shares one: with the owner's own calls if there are any.
    /// After a start has failed, this call tries no other.
    fn try_to_begin(&self, turn: Turn, start_failure: Option<String>) -> Result<Attempt, String> {
        let (members, owner) = (&mut *self.members.lock(), current_owner());
        let ready = ready_by_load(members);
        let own: Vec<_> = ready.iter().filter(|(host, _)| host.works_for(&owner)).collect();
        let may_take_another = own.len() < self.most_hosts_for(&owner);
        let idle = ready.first().filter(|(_, load)| *load == 0 && may_take_another);
        if idle.is_none() && may_take_another && start_failure.is_none() {
            while self.start_one(members) {}
            let starting = starting(members).filter(|_| self.has_room_for_all(members));
            if starting.is_some() || ready.is_empty() {
                return Ok(Attempt::WaitFor(starting, turn));
            }
        }
        let Some((host, _)) = idle.or(own.first().copied()).or(ready.first()) else {
            return Err(format!("Python could not be started: {}", start_failure.unwrap_or_default()));
        };
        let call = Call::new(host.clone(), owner, turn);
        self.start_spare(members);
        Ok(Attempt::Begun(call))
    }

    /// Code that blocks the event loop or holds the GIL holds up its whole host, so one is left for other owners.
    fn most_hosts_for(&self, owner: &Owner) -> usize {
        let is_the_only_owner = *owner == Owner::local();
        if is_the_only_owner { self.size } else { (self.size - 1).max(1) }
    }

    pub fn keep_a_spare(&self) {
        self.start_spare(&mut self.members.lock());
    }

    fn start_spare(&self, members: &mut Vec<Member>) {
        if members.iter().all(|member| member.host.load() != Some(0)) {
            self.start_one(members);
        }
    }

    /// False if the pool is full.
    fn start_one(&self, members: &mut Vec<Member>) -> bool {
        members.retain(|member| member.host.cause_of_end().is_none());
        let has_room = members.iter().filter(|member| member.host.load().is_some()).count() < self.size;
        if has_room {
            let (host, work) = Host::new(self.settings.clone(), self.processes.clone(), self.changed.clone());
            members.push(Member { host, _at_work: AbortOnDropHandle::new(tokio::spawn(work)) });
        }
        has_room
    }

    /// If not, a new host starts only when a stuck one has ended, which is not worth waiting for.
    fn has_room_for_all(&self, members: &[Member]) -> bool {
        members.len() <= 2 * self.size
    }
}

/// The least busy first. Equals keep their order, so that calls which follow each other find the same module state.
fn ready_by_load(members: &[Member]) -> Vec<(Arc<Host>, usize)> {
    let ready = members.iter().filter(|member| member.host.takes_calls());
    let mut loads: Vec<_> = ready.filter_map(|member| Some((member.host.clone(), member.host.load()?))).collect();
    loads.sort_by_key(|(_, load)| *load);
    loads
}

fn starting(members: &[Member]) -> Option<Arc<Host>> {
    members.iter().find(|member| member.host.phase() == Phase::Starting).map(|member| member.host.clone())
}
