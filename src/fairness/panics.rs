//! Keeps a panic to the call that it happened in.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

/// Awaits code that a user of the library wrote. If it panics, the error says so of `culprit`.
///
/// What the panic said goes to the log only, since it may quote a secret.
pub(crate) async fn catch_panic<T>(
    work: impl Future<Output = T>,
    culprit: impl FnOnce() -> String,
) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
        let cause = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        let culprit = culprit();
        tracing::error!(cause, "{culprit} panicked");
        format!("{culprit} panicked; the server log has the cause")
    })
}
