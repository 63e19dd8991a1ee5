//! How much of a processor a stretch of work on this thread has used.
//!
//! Elapsed time would make an owner look busy whenever others' load keeps the thread waiting. But the thread's own
//! clock costs a system call, and a run has dozens of stretches of a few microseconds in each step. So that clock is
//! read only to check a long stretch.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use super::cpu::processor_time;

/// A stretch shorter than this counts in full. It is also the most by which a longer one is overcounted.
const SHORT: Duration = Duration::from_millis(1);

thread_local! {
    static LATEST_READING: Cell<Option<Reading>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    processor_time: Duration,
}

pub(super) struct Stopwatch {
    began: Instant,
    /// Taken at most [`SHORT`] before that.
    reading: Reading,
}

impl Stopwatch {
    pub fn start() -> Self {
        let began = Instant::now();
        let recent = LATEST_READING.get().filter(|reading| began - reading.at < SHORT);
        let reading = recent.unwrap_or_else(|| Reading { at: began, processor_time: processor_time() });
        LATEST_READING.set(Some(reading));
        Self { began, reading }
    }

    pub fn used_by(&self, now: Instant) -> Duration {
        let elapsed = now - self.began;
        if elapsed < SHORT {
            return elapsed;
        }
        elapsed.min(processor_time().saturating_sub(self.reading.processor_time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_counts_and_waiting_and_earlier_work_do_not() {
        const WORK: Duration = Duration::from_millis(20);
        let (working, before) = (Stopwatch::start(), processor_time());
        while processor_time() < before + WORK {}
        assert!(working.used_by(Instant::now()) >= WORK - SHORT);

        let waiting = Stopwatch::start();
        std::thread::sleep(WORK);
        assert!(waiting.used_by(Instant::now()) < WORK / 2);
    }
}
