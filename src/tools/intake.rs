//! Receiving a result within its owner's share of memory.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use crate::files::Host;

/// A result of this size never waits. `limits.parallel_calls` bounds how many of them a run has.
pub(super) const SMALL_RESULT: usize = 64 << 10;
/// Keeps a timer that is nearly up from spinning while its clock is stopped.
const SHORTEST_TIMER: Duration = Duration::from_millis(10);

/// One call's result on its way in.
pub(super) struct Intake<'a> {
    host: &'a dyn Host,
    reserved: OnceCell<()>,
    wait: Mutex<Wait>,
}

#[derive(Clone, Copy)]
enum Wait {
    Since(Instant),
    Took(Duration),
}

impl<'a> Intake<'a> {
    pub fn new(host: &'a dyn Host) -> Self {
        Self { host, reserved: OnceCell::new(), wait: Mutex::new(Wait::Took(Duration::ZERO)) }
    }

    /// Once a result is `known` to be large, waits for room for the `most` that it can come to.
    ///
    /// It takes all at once. Calls that each held a part and waited for more could wait for each other.
    pub async fn make_room(&self, known: usize, most: usize) {
        let reserve = async || {
            let began = Instant::now();
            *self.wait.lock() = Wait::Since(began);
            self.host.reserve_memory(most).await;
            *self.wait.lock() = Wait::Took(began.elapsed());
        };
        if known > SMALL_RESULT {
            self.reserved.get_or_init(reserve).await;
        }
    }

    /// Gives `work` this long, not counting any wait for room, which is not the tool's fault.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (began, waited_before, mut work) = (Instant::now(), self.waited(), pin!(work));
        let mut left = limit;
        loop {
            if let Ok(done) = timeout(left, &mut work).await {
                return Some(done);
            }
            let allowed = limit + self.waited().saturating_sub(waited_before);
            left = allowed.checked_sub(began.elapsed())?.max(SHORTEST_TIMER);
        }
    }

    fn waited(&self) -> Duration {
        match *self.wait.lock() {
            Wait::Since(began) => began.elapsed(),
            Wait::Took(time) => time,
        }
    }
}
