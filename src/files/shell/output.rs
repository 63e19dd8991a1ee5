//! Keeps the start and the end of an output of any length.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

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
    pub async fn drain(&mut self, pipe: Option<impl AsyncRead + Unpin>) {
        let Some(mut pipe) = pipe else { return };
        let mut buffer = vec![0; 16 << 10];
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            self.push(&buffer[..count]);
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
    fn longer_output_keeps_both_ends_and_whole_characters() {
        assert_eq!(captured(&["012", "3456", "789"], 8, 4), "01\n[6 bytes of output left out]\n89");
        assert_eq!(captured(&["aé----", "--éz"], 4, 4), "a\n[8 bytes of output left out]\nz");
    }
}
