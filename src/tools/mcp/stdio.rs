//! A server's standard output, on its way to the SDK.

use std::{io, sync::Arc};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream},
    process::ChildStdout,
    sync::Notify,
};

use super::{
    connection::LONGEST_MESSAGE,
    repair::{Repaired, repair_message},
};
use crate::fairness::offload_if_large;

const PIPE_BYTES: usize = 64 << 10;

/// The output with each answer repaired. `strays` is told of those that cannot be given to any request.
pub(super) fn repaired_output(stdout: ChildStdout, strays: Arc<Notify>) -> impl AsyncRead {
    let (to_sdk, output) = tokio::io::duplex(PIPE_BYTES);
    // It ends with the server's output or with the SDK's end of the pipe, and the other side then sees that.
    tokio::spawn(relay(stdout, to_sdk, strays));
    output
}

async fn relay(stdout: ChildStdout, mut to_sdk: DuplexStream, strays: Arc<Notify>) -> io::Result<()> {
    let mut stdout = BufReader::new(stdout);
    let mut starts_a_line = true;
    loop {
        let mut piece = Vec::new();
        if (&mut stdout).take(LONGEST_MESSAGE as u64).read_until(b'\n', &mut piece).await? == 0 {
            return Ok(());
        }
        // A line that is too long goes on in pieces, and the SDK fails its request.
        let is_whole_line = starts_a_line && piece.ends_with(b"\n");
        starts_a_line = piece.ends_with(b"\n");
        if is_whole_line {
            piece = offload_if_large(piece.len(), || repair_line(piece, &strays)).await;
        }
        to_sdk.write_all(&piece).await?;
    }
}

fn repair_line(line: Vec<u8>, strays: &Notify) -> Vec<u8> {
    match repair_message(&String::from_utf8_lossy(&line), None) {
        Repaired::Answer(answer) => format!("{answer}\n").into_bytes(),
        Repaired::Other => line,
        Repaired::Stray => {
            strays.notify_waiters();
            Vec::new()
        }
    }
}
