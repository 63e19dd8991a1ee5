//! What is piped to `harnessd run` beside its message.

use std::{
    fs,
    io::{self, IsTerminal},
    os::unix::process::parent_id,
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
        if is_left_open_by_parent()? {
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

/// A program that starts this one often gives it an input that it never writes to or closes: Node a socket, and others
/// a pipe. A shell keeps no end of a pipe between two commands, so a slow `make | harnessd run` is still waited for.
fn is_left_open_by_parent() -> io::Result<bool> {
    let is_socket = FileType::from_raw_mode(fstat(io::stdin())?.st_mode) == FileType::Socket;
    let Ok(input) = fs::read_link("/proc/self/fd/0") else { return Ok(is_socket) };
    let mut parents_files = fs::read_dir(format!("/proc/{}/fd", parent_id())).into_iter().flatten().flatten();
    Ok(is_socket || parents_files.any(|file| fs::read_link(file.path()).is_ok_and(|held| held == input)))
}
