//! The server's log, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

pub(super) fn start() {
    // The MCP SDK logs whole URLs, which may hold a credential. Its faults reach our own log without them.
    let usual = "warn,harnessd=info,rmcp=off";
    let filter = EnvFilter::try_from_env("HARNESSD_LOG").unwrap_or_else(|_| EnvFilter::new(usual));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // A program that embeds the server may have set up a log of its own, which then stands.
    log.with_ansi(std::io::stderr().is_terminal()).try_init().ok();
}
