//! A command's output of any length: its start and its end for the model, and its first part for clients as it comes.

use std::{collections::VecDeque, time::Duration};

use encoding_rs::UTF_8;
use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, sleep_until},
};

use crate::base::{Decoded, redact_so_far, unmistakable_type};

/// How much of each pipe goes to clients while a command runs.
const MAX_LIVE_BYTES: usize = 1 << 20;
/// What comes within this time goes to them as one piece.
const LIVE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pipe {
    Stdout,
    Stderr,
}

/// Where a command's output goes while it runs.
#[derive(Clone, Copy)]
pub(crate) struct LiveOutput<'a> {
    pub send: &'a (dyn Fn(Pipe, String) + Sync),
    /// What is starred out first.
    pub secrets: &'a [String],
}

/// One pipe's text on its way to clients.
pub(super) struct Relay<'a> {
    pipe: Pipe,
    live: LiveOutput<'a>,
    /// There is none once no more is to be sent.
    decoder: Option<encoding_rs::Decoder>,
    unsent: String,
    /// What follows `unsent`, and may turn out to be the start of a secret.
    unsure: String,
    room: usize,
    next_at: Instant,
}

impl<'a> Relay<'a> {
    pub fn new(pipe: Pipe, live: LiveOutput<'a>) -> Self {
        let decoder = Some(UTF_8.new_decoder_without_bom_handling());
        let (unsent, unsure) = Default::default();
        Self { pipe, live, decoder, unsent, unsure, room: MAX_LIVE_BYTES, next_at: Instant::now() }
    }

    fn push(&mut self, bytes: &[u8]) {
        let Some(decoder) = &mut self.decoder else { return };
        if bytes.len() > self.room || !is_text(bytes) {
            self.unsent.push_str("\n[the rest of this output is not streamed]\n");
            self.unsure.clear();
            self.decoder = None;
            return;
        }
        self.room -= bytes.len();
        self.unsure.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _all_fits = decoder.decode_to_string(bytes, &mut self.unsure, false);
        self.unsent += &redact_so_far(&mut self.unsure, self.live.secrets);
    }

    fn finish(mut self) {
        self.unsent += &self.unsure;
        self.flush();
    }

    fn flush(&mut self) {
        if !self.unsent.is_empty() {
            (self.live.send)(self.pipe, std::mem::take(&mut self.unsent));
            self.next_at = Instant::now() + LIVE_INTERVAL;
        }
    }
}

fn is_text(bytes: &[u8]) -> bool {
    let decoded = Decoded::new(bytes, UTF_8);
    unmistakable_type(bytes).is_none() && (!decoded.is_binary() || decoded.is_list_of_texts())
}

pub(super) struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// The most that each of the two holds.
    half: usize,
    total: usize,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), half: limit.div_ceil(2), total: 0 }
    }

    /// Reads to the end, past the limit too, so that the command is never held up by a full pipe.
    pub async fn drain(&mut self, pipe: Option<impl AsyncRead + Unpin>, mut relay: Relay<'_>) {
        let Some(mut pipe) = pipe else { return };
        let mut buffer = vec![0; 16 << 10];
        loop {
            tokio::select! {
                read = pipe.read(&mut buffer) => {
                    let Ok(count @ 1..) = read else { return relay.finish() };
                    self.push(&buffer[..count]);
                    relay.push(&buffer[..count]);
                }
                () = sleep_until(relay.next_at), if !relay.unsent.is_empty() => relay.flush(),
            }
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.total = self.total.saturating_add(bytes.len());
        let (for_head, for_tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(for_head);
        self.tail.extend(for_tail);
        self.tail.drain(..self.tail.len().saturating_sub(self.half));
    }

    pub fn total(&self) -> usize {
        self.total
    }

    /// At most `limit` bytes of it, which is no more than it was made with, and a note of any gap.
    pub fn into_text(self, limit: usize) -> String {
        let mut kept = self.head;
        kept.extend(self.tail);
        // Text may have a stray control code, which leaves the rest worth reading.
        let odd_bytes = kept.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count();
        if unmistakable_type(&kept).is_some() || !is_text(&kept) && odd_bytes > kept.len() / 50 {
            return format!("[{} bytes of binary data, which cannot be shown; write them to a file]", self.total);
        }
        if self.total <= limit {
            return String::from_utf8_lossy(&kept).into_owned();
        }
        let (start, end) = (&kept[..limit / 2], &kept[kept.len() - limit / 2..]);
        let left_out = self.total - start.len() - end.len();
        let [start, end] = [start, end].map(String::from_utf8_lossy);
        let [start, end] = [&start, &end].map(|text| text.trim_matches(char::REPLACEMENT_CHARACTER));
        format!("{start}\n[{left_out} bytes of output left out]\n{end}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(chunks: &[&str], made_with: usize, shown: usize) -> String {
        let mut capture = Capture::new(made_with);
        chunks.iter().for_each(|chunk| capture.push(chunk.as_bytes()));
        capture.into_text(shown)
    }

    #[test]
    fn output_within_the_limit_is_whole() {
        assert_eq!(captured(&["ab", "cdé", "f"], 7, 7), "abcdéf");
    }

    #[test]
    fn binary_output_is_not_shown_as_text() {
        assert!(captured(&["\u{1}\0\0\u{2}ELF"], 99, 99).starts_with("[7 bytes of binary data"));
        assert_eq!(captured(&["a.txt\0b.txt\0"], 99, 99), "a.txt\0b.txt\0");
        let log = "a line of a log\n".repeat(9) + "\0\0";
        assert_eq!(captured(&[&log], 999, 999), log);
    }

    #[test]
    fn longer_output_keeps_both_ends_and_whole_characters() {
        assert_eq!(captured(&["012", "3456", "789"], 8, 4), "01\n[6 bytes of output left out]\n89");
        assert_eq!(captured(&["aé----", "--éz"], 4, 4), "a\n[8 bytes of output left out]\nz");
    }
}
