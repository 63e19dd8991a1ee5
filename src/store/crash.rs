//! Crash points, for the test that kills a server at each commit of a run. A release build has none.

use std::sync::{
    LazyLock,
    atomic::{AtomicUsize, Ordering},
};

use rustix::process::{Signal, getpid, kill_process};

/// Makes one of a run's commits. There is a crash point on either side of it.
pub(super) async fn around<T>(commit: impl Future<Output = T>) -> T {
    point();
    let outcome = commit.await;
    point();
    outcome
}

/// With `HARNESSD_CRASH_AT=N`, a debug build dies at the Nth of these that it passes.
fn point() {
    static FATAL: LazyLock<Option<usize>> = LazyLock::new(|| std::env::var("HARNESSD_CRASH_AT").ok()?.parse().ok());
    static PASSED: AtomicUsize = AtomicUsize::new(0);
    if cfg!(debug_assertions) && FATAL.is_some_and(|fatal| PASSED.fetch_add(1, Ordering::Relaxed) + 1 == fatal) {
        kill_process(getpid(), Signal::KILL).ok();
    }
}
