//! The hosts of a server. A call gets one to itself if it can, so that whatever goes wrong in it costs no other.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Call,
    host::{Host, Phase, Settings},
};
use crate::fairness::{Turn, Turns};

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
            changed.await;
            start_failure = starting.and_then(|host| host.cause_of_end());
        }
    }

    /// Takes an idle host, or else waits for a new one, or else shares the least busy. After a start has failed, this
    /// call tries no other.
    fn try_to_begin(&self, turn: Turn, start_failure: Option<String>) -> Result<Attempt, String> {
        let members = &mut *self.members.lock();
        let chosen = least_busy(members);
        let is_idle = matches!(chosen, Some((_, 0)));
        if !is_idle && start_failure.is_none() {
            while self.start_one(members) {}
            let starting = starting(members).filter(|_| self.has_room_for_all(members));
            if starting.is_some() || chosen.is_none() {
                return Ok(Attempt::WaitFor(starting, turn));
            }
        }
        let (host, _) =
            chosen.ok_or_else(|| format!("Python could not be started: {}", start_failure.unwrap_or_default()))?;
        let call = Call::new(host, turn);
        self.start_spare(members);
        Ok(Attempt::Begun(call))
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

/// Of the hosts that are ready. The first of equals, so that calls which follow each other find the same module state.
fn least_busy(members: &[Member]) -> Option<(Arc<Host>, usize)> {
    let ready = members.iter().filter(|member| member.host.phase() == Phase::Ready);
    let loads = ready.filter_map(|member| Some((member.host.clone(), member.host.load()?)));
    loads.min_by_key(|(_, load)| *load)
}

fn starting(members: &[Member]) -> Option<Arc<Host>> {
    members.iter().find(|member| member.host.phase() == Phase::Starting).map(|member| member.host.clone())
}
