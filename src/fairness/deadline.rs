//! Computation whose time does not follow from its size, such as a regular expression or a script.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, LazyLock},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::oneshot, task};
use tokio_util::sync::CancellationToken;

use super::{
    LARGE, Turn, Turns,
    cpu::{CORES, lower_priority, processor_time},
    current_owner, on_behalf_of,
    precedence::give_way_on_thread,
};
use crate::base::Owner;

/// How long work may hold an async worker before it is begun again on a thread of its own.
const ON_THE_SPOT: Duration = Duration::from_millis(1);
/// How long work keeps a core before it gives way, and others who wait get their turn.
const SLICE: Duration = Duration::from_millis(2);

/// Work keeps its thread between its turns at a core, so threads need a bound of their own.
static THREADS: LazyLock<Turns> = LazyLock::new(|| Turns::new(128, 16));

/// The work ran out of time, or nobody waits for it any more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TimedOut;

/// What long work consults every few milliseconds at most. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Deadline {
    end: Option<Instant>,
    offloaded: Option<Arc<Offloaded>>,
}

struct Offloaded {
    owner: Owner,
    runtime: Handle,
    abandoned: CancellationToken,
    clock: Mutex<Clock>,
}

struct Clock {
    /// In the thread's time on a processor, so that others' load cannot make this work fail.
    limit: Duration,
    /// Of that time, by the end of its last turn.
    used: Duration,
    /// The turn at a core, and when it began.
    turn: Option<(Turn, Instant)>,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { end: Some(Instant::now() + limit), offloaded: None }
    }

    /// The same, for work that is better cut short than late, however busy the node is.
    pub fn no_later_than(&self, end: Instant) -> Self {
        Self { end: Some(self.end.map_or(end, |own| own.min(end))), offloaded: self.offloaded.clone() }
    }

    /// Says whether to go on. On a thread of its own, it may first wait for the owner's next turn.
    pub fn check(&self) -> Result<(), TimedOut> {
        let now = Instant::now();
        if self.end.is_some_and(|end| now >= end) {
            return Err(TimedOut);
        }
        self.offloaded.as_ref().map_or(Ok(()), |work| work.check(now))
    }
}

impl Offloaded {
    fn check(&self, now: Instant) -> Result<(), TimedOut> {
        let mut clock = self.clock.lock();
        if clock.turn.as_ref().is_some_and(|(_, began)| now < *began + SLICE) {
            return Ok(());
        }
        clock.turn = None;
        let used_before = std::mem::replace(&mut clock.used, processor_time());
        if clock.used >= clock.limit {
            return Err(TimedOut);
        }
        give_way_on_thread(&self.owner, clock.used.saturating_sub(used_before));
        let next_turn = on_behalf_of(self.owner.clone(), CORES.take());
        let turn = self.runtime.block_on(self.abandoned.run_until_cancelled(next_turn)).ok_or(TimedOut)?;
        clock.turn = Some((turn, Instant::now()));
        Ok(())
    }
}

/// Does `work` on a thread of low priority, in turns with other owners' work, for at most `limit` of processor time.
///
/// The calling task goes on meanwhile, so its run can be cancelled. Dropping the future stops the work.
pub(crate) async fn offload_with_deadline<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce(&Deadline) -> Result<T, TimedOut> + Send + 'static,
) -> Result<T, TimedOut> {
    let place = THREADS.take().await;
    let abandoned = CancellationToken::new();
    let _abandon_on_drop = abandoned.clone().drop_guard();
    let clock = Mutex::new(Clock { limit, used: Duration::ZERO, turn: None });
    let offloaded = Offloaded { owner: current_owner(), runtime: Handle::current(), abandoned, clock };
    let (send, outcome) = oneshot::channel();
    let span = tracing::Span::current();
    let on_own_thread = move || {
        let (_place, _span) = (place, span.entered());
        lower_priority();
        let deadline = Deadline { end: None, offloaded: Some(offloaded.into()) };
        let done = catch_unwind(AssertUnwindSafe(|| deadline.check().and_then(|()| work(&deadline))));
        send.send(done).ok();
    };
    if let Err(error) = thread::Builder::new().name("offloaded".to_owned()).spawn(on_own_thread) {
        tracing::error!(%error, "no thread could be started for heavy work");
    }
    outcome.await.map_err(|_| TimedOut)?.unwrap_or_else(|panic| resume_unwind(panic))
}

/// The same, unless it turns out to be quick. `work` may be begun twice, so it must have no effect.
///
/// `bytes` stands for the most that it does between two checks of its deadline.
pub(crate) async fn offload_if_slow<T: Send + 'static>(
    bytes: usize,
    limit: Duration,
    work: impl Fn(&Deadline) -> Result<T, TimedOut> + Send + 'static,
) -> Result<T, TimedOut> {
    let began = Instant::now();
    if bytes < LARGE
        && let Ok(done) = work(&Deadline::after(ON_THE_SPOT))
    {
        // Callers come here in loops, and many short pieces would add up to a long one.
        if began.elapsed() > ON_THE_SPOT / 10 {
            task::yield_now().await;
        }
        return Ok(done);
    }
    Box::pin(offload_with_deadline(limit, work)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);

    fn spin(deadline: &Deadline) -> Result<(), TimedOut> {
        loop {
            deadline.check()?;
        }
    }

    #[tokio::test]
    async fn endless_work_ends_at_its_limit() {
        assert_eq!(offload_if_slow(0, SLICE, spin).await, Err(TimedOut));
    }

    #[tokio::test]
    async fn endless_work_lets_other_work_by_and_stops_when_it_is_dropped() {
        let ((begun, has_begun), (held, is_dropped)) = (oneshot::channel(), oneshot::channel::<()>());
        let endless = offload_with_deadline(NEVER, move |deadline| {
            let _held = held;
            begun.send(()).ok();
            spin(deadline)
        });
        let other = async {
            has_begun.await.unwrap();
            offload_with_deadline(NEVER, |_| Ok(7)).await
        };
        tokio::select! {
            _ = endless => unreachable!(),
            done = other => assert_eq!(done, Ok(7)),
        }
        assert!(is_dropped.await.is_err());
    }
}
