//! What is piped to `harnessd run` beside its message.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::ensure;
use encoding_rs::UTF_8;
use rustix::fs::{FileType, fstat};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    time::timeout,
};

use super::screen::{DIM, Screen, YELLOW};
use crate::base::Decoded;

/// After this long without a byte, the user is told what is being waited for.
const SILENCE: Duration = Duration::from_secs(2);
/// As much as a request's body may have by default.
const MAX_BYTES: u64 = 32 << 20;

/// The text on standard input, unless that is a terminal or is empty.
pub(super) async fn piped_text() -> anyhow::Result<Option<String>> {
    if io::stdin().is_terminal() {
        return Ok(None);
    }
    let mut input = BufReader::new(tokio::io::stdin());
    let is_silent = timeout(SILENCE, input.fill_buf()).await.is_err();
    if is_silent {
        // Node gives a child a socket for its input, and leaves that open though it has nothing to send.
        if FileType::from_raw_mode(fstat(io::stdin())?.st_mode) == FileType::Socket {
            Screen::stderr().line(DIM, "Nothing came on standard input, so the message is sent alone.");
            return Ok(None);
        }
        Screen::stderr().line(DIM, "Waiting for standard input. To send the message alone, add `</dev/null`.");
    }
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes).await?;
    let decoded = Decoded::new(&bytes, UTF_8);
    ensure!(bytes.len() as u64 <= MAX_BYTES, "standard input is too large for a message; send it with --file");
    ensure!(!decoded.is_binary(), "standard input is not text; send it with --file");
    if let Some(warning) = decoded.warning() {
        Screen::stderr().line(YELLOW, &format!("In standard input, {warning}."));
    }
    Ok(Some(decoded.text.into_owned()).filter(|text| !text.trim().is_empty()))
}
