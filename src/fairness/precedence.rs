//! Which owner's tasks go first on the async workers.
//!
//! The runtime polls tasks in the order that they woke, so one owner's thousand would all come before another's one,
//! at each of its steps. So a *busy* owner, who has had much of the processor lately, gives way to the *light* ones.
//! A task that is held back sends the database nothing either.

use std::{
    cell::RefCell,
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::LazyLock,
    task::ready,
    thread,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep_until, timeout},
};

use super::{cpu::cores, current_owner, stopwatch::Stopwatch};
use crate::base::Owner;

/// An owner is busy while they use more than one part in this many of the cores' time.
const BUSY_SHARE: u32 = 8;
/// How much of a core's time an owner may use at once before that share applies.
const BURST: Duration = Duration::from_millis(50);
/// How long an owner stays busy once they have stopped, and how long a worker is kept free for one who has gone quiet.
const MEMORY: Duration = Duration::from_secs(1);

/// How long busy owners pause after a light one's step. It covers a commit, and so lasts until the next step.
const PAUSE: Duration = Duration::from_millis(15);
/// Pauses take at most half of the time, and about this long on end.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// The task that was told of a free worker may not be polled again, as when its client has stopped reading.
const ASK_AGAIN: Duration = Duration::from_millis(100);

/// The process has one set of cores, however many servers it runs.
static RULES: LazyLock<Mutex<Rules>> = LazyLock::new(|| Mutex::new(Rules::new(cores())));
static WORKER_FREED: Notify = Notify::const_new();

thread_local! {
    /// Held by the busy owner's task that this thread is polling.
    static SLOT: RefCell<Option<Slot>> = const { RefCell::new(None) };
}

/// Does the [current owner](current_owner)'s `work`, and holds back each of its steps while they have to give way.
/// The server's own work always gives way here, so leave out what someone is waiting for.
pub(crate) async fn giving_way<F: Future>(work: F) -> F::Output {
    let (owner, mut work) = (current_owner(), pin!(work));
    let mut held_back: Option<BoxFuture<'static, ()>> = None;
    poll_fn(|context| {
        if SLOT.with_borrow(Option::is_some) {
            // This is a part of a step that has been let through.
            return work.as_mut().poll(context);
        }
        loop {
            if let Some(wait) = &mut held_back {
                ready!(wait.poll_unpin(context));
            }
            held_back = ask_to_step(&owner);
            if held_back.is_none() {
                let _step = Step::begin(&owner);
                return work.as_mut().poll(context);
            }
        }
    })
    .await
}

/// Gives what to wait for before asking again, unless the step may be taken now.
fn ask_to_step(owner: &Owner) -> Option<BoxFuture<'static, ()>> {
    let verdict = RULES.lock().admit(owner, Instant::now());
    match verdict {
        Verdict::Go => None,
        Verdict::GoInSlot => {
            SLOT.set(Some(Slot));
            None
        }
        Verdict::PauseUntil(end) => Some(sleep_until(end.into()).boxed()),
        Verdict::WaitForSlot => Some(timeout(ASK_AGAIN, WORKER_FREED.notified()).map(drop).boxed()),
    }
}

/// For work on a thread of its own. Counts the time that it has `used`, and sleeps through any pause of its owner's.
pub(super) fn give_way_on_thread(owner: &Owner, used: Duration) {
    let mut rules = RULES.lock();
    let now = Instant::now();
    rules.count(owner, used, now);
    let pause = rules.pause_of(owner, now);
    drop(rules);
    if let Some(end) = pause {
        thread::sleep(end - now);
    }
}

/// Some heavy work cannot pause halfway. An owner who has to give way rests after it instead, for as long as it took.
pub(super) fn rest_after(owner: &Owner, took: Duration) -> Option<Duration> {
    RULES.lock().must_give_way(owner, Instant::now()).then_some(took.min(LONGEST_PAUSE))
}

/// For a step that hands its worker over to another thread, and so no longer keeps it from anyone.
pub(super) fn free_slot() {
    SLOT.take();
}

/// A stretch of an owner's work on this thread. It is counted on drop, so that a panic frees its slot too.
pub(super) struct Step<'a> {
    owner: &'a Owner,
    stopwatch: Stopwatch,
}

impl<'a> Step<'a> {
    pub fn begin(owner: &'a Owner) -> Self {
        Self { owner, stopwatch: Stopwatch::start() }
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        let used = self.stopwatch.used_by(now);
        let mut rules = RULES.lock();
        rules.count(self.owner, used, now);
        rules.note_step(self.owner, now);
        drop(rules);
        free_slot();
    }
}

/// One of the workers that busy owners may use.
struct Slot;

impl Drop for Slot {
    fn drop(&mut self) {
        RULES.lock().free_slots += 1;
        WORKER_FREED.notify_one();
    }
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Go,
    /// A [`Slot`] has been taken for it.
    GoInSlot,
    PauseUntil(Instant),
    WaitForSlot,
}

/// Use is kept as a debt, in the form of the time by which it will have been paid off.
struct Rules {
    cores: u32,
    /// Each owner's use of the processor. One who is not here has no debt.
    debts: HashMap<Owner, Instant>,
    /// The latest step of an owner who is not busy.
    latest_light_step: Option<(Owner, Instant)>,
    paused_until: Instant,
    /// Each moment of a pause adds two to this.
    pause_debt: Instant,
    /// Busy owners leave one worker free, which notices at once when another's request or answer comes.
    free_slots: usize,
}

impl Rules {
    fn new(cores: usize) -> Self {
        let now = Instant::now();
        Self {
            cores: u32::try_from(cores).unwrap_or(u32::MAX),
            debts: HashMap::new(),
            latest_light_step: None,
            paused_until: now,
            pause_debt: now,
            free_slots: cores.saturating_sub(1).max(1),
        }
    }

    fn admit(&mut self, owner: &Owner, now: Instant) -> Verdict {
        self.note_step(owner, now);
        if !self.must_give_way(owner, now) {
            Verdict::Go
        } else if let Some(end) = self.pause_of(owner, now) {
            Verdict::PauseUntil(end)
        } else if self.free_slots == 0 {
            Verdict::WaitForSlot
        } else {
            self.free_slots -= 1;
            Verdict::GoInSlot
        }
    }

    /// Makes the busy owners pause, if this one is light and they have not paused too much already.
    fn note_step(&mut self, owner: &Owner, now: Instant) {
        if self.is_busy(owner, now) {
            return;
        }
        self.latest_light_step = Some((owner.clone(), now));
        if self.pause_debt <= now + LONGEST_PAUSE {
            let from = self.paused_until.max(now);
            let added = (now + PAUSE).saturating_duration_since(from);
            self.paused_until = from + added;
            self.pause_debt = self.pause_debt.max(now) + 2 * added;
        }
    }

    fn count(&mut self, owner: &Owner, used: Duration, now: Instant) {
        if self.debts.len() == self.debts.capacity() {
            self.debts.retain(|_, paid_off| *paid_off > now);
        }
        let (cost, latest) = (self.time_to_pay_off(used), now + self.time_to_pay_off(BURST) + MEMORY);
        let paid_off = self.debts.entry(owner.clone()).or_insert(now);
        *paid_off = latest.min(now.max(*paid_off) + cost);
    }

    fn pause_of(&self, owner: &Owner, now: Instant) -> Option<Instant> {
        (now < self.paused_until && self.must_give_way(owner, now)).then_some(self.paused_until)
    }

    fn must_give_way(&self, owner: &Owner, now: Instant) -> bool {
        let has_company = self.latest_light_step.as_ref().is_some_and(|(who, at)| who != owner && now < *at + MEMORY);
        has_company && self.is_busy(owner, now)
    }

    fn is_busy(&self, owner: &Owner, now: Instant) -> bool {
        let is_server = owner.is_shared();
        is_server || self.debts.get(owner).is_some_and(|paid_off| *paid_off > now + self.time_to_pay_off(BURST))
    }

    fn time_to_pay_off(&self, used: Duration) -> Duration {
        used * BUSY_SHARE / self.cores
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::task::yield_now;

    use super::*;
    use crate::fairness::{offload, spawn_for};

    const MS: Duration = Duration::from_millis(1);

    /// The rules on this many cores, just after `busy` has had one of them for a second.
    fn after_a_busy_second(cores: usize) -> (Rules, Instant, Owner, Owner) {
        let (mut rules, began, busy) = (Rules::new(cores), Instant::now(), Owner::from_key("busy"));
        assert_eq!(rules.admit(&busy, began), Verdict::Go);
        rules.count(&busy, 1000 * MS, began + 1000 * MS);
        (rules, began + 1000 * MS, busy, Owner::from_key("light"))
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn work_that_is_held_back_gets_done_though_some_of_it_panics_or_leaves_its_worker() {
        let step = async |number: u32| {
            // This makes the others take slots. Were one never given back, they would wait for ever.
            spawn_for(Owner::from_key(format!("light {number}")), yield_now()).await.unwrap();
            assert_ne!(number % 3, 0, "it panics on purpose");
            offload(|| number).await
        };
        let steps = join_all((0..30).map(|number| spawn_for(Owner::shared(), step(number))));

        let outcomes = timeout(Duration::from_secs(60), steps).await.unwrap();

        assert_eq!(outcomes.iter().flatten().count(), 20);
    }

    #[test]
    fn a_busy_owner_who_is_alone_is_never_held_back() {
        let (mut rules, mut now, busy, _) = after_a_busy_second(2);
        for rest in (0..2000).step_by(50) {
            assert_eq!([rules.admit(&busy, now), rules.admit(&busy, now)], [Verdict::Go, Verdict::Go]);
            rules.count(&busy, 200 * MS, now + 200 * MS);
            now += (200 + rest) * MS;
        }
    }

    #[test]
    fn a_busy_owner_pauses_for_anothers_step_and_then_leaves_a_worker_free() {
        let (mut rules, now, busy, light) = after_a_busy_second(3);

        assert_eq!(rules.admit(&light, now), Verdict::Go);

        assert_eq!(rules.admit(&busy, now), Verdict::PauseUntil(now + PAUSE));
        let verdicts = [(); 3].map(|()| rules.admit(&busy, now + PAUSE));
        assert_eq!(verdicts, [Verdict::GoInSlot, Verdict::GoInSlot, Verdict::WaitForSlot]);
        assert_eq!(rules.admit(&light, now + PAUSE), Verdict::Go);
    }

    #[test]
    fn the_servers_own_work_gives_way_and_pauses_nobody() {
        let (mut rules, now, busy, light) = after_a_busy_second(2);
        assert_eq!([rules.admit(&Owner::shared(), now), rules.admit(&busy, now)], [Verdict::Go, Verdict::Go]);

        rules.admit(&light, now);

        assert_eq!(rules.admit(&Owner::shared(), now), Verdict::PauseUntil(now + PAUSE));
    }

    #[test]
    fn an_owner_who_has_stopped_is_soon_no_longer_busy() {
        let (mut rules, now, busy, light) = after_a_busy_second(2);
        rules.admit(&light, now + MEMORY);
        assert_eq!(rules.admit(&busy, now + MEMORY), Verdict::Go);
    }

    #[test]
    fn others_who_never_stop_leave_a_busy_owner_half_of_the_time() {
        let (mut rules, start, busy, light) = after_a_busy_second(2);
        let mut unpaused = 0;
        for now in (0..10_000).map(|tick| start + tick * MS) {
            rules.admit(&light, now);
            rules.count(&busy, MS, now);
            unpaused += u32::from(!matches!(rules.admit(&busy, now), Verdict::PauseUntil(_)));
        }
        assert!((4_900..5_100).contains(&unpaused), "{unpaused}");
    }
}
