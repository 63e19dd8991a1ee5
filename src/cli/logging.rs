//! The server's log, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

pub(super) fn start() {
    let filter = EnvFilter::try_from_env("HARNESSD_LOG").unwrap_or_else(|_| EnvFilter::new("warn,harnessd=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // A program that embeds the server may have set up a log of its own, which then stands.
    log.with_ansi(std::io::stderr().is_terminal()).try_init().ok();
}
