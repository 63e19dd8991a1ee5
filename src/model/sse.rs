//! Cuts a provider's byte stream into the data of its server-sent events.
//!
//! This runs once for each token, so it reuses two buffers and allocates nothing per event. Event
//! names are dropped: every API repeats them inside the data.

use super::failure::Failure;

pub(super) const LONGEST_EVENT: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Events {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    data: Vec<u8>,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
}

impl Events {
    /// Passes `take` the data of each event that `chunk` completes.
    pub fn feed(&mut self, mut chunk: &[u8], mut take: impl FnMut(&str) -> Result<(), Failure>) -> Result<(), Failure> {
        while let Some(&first) = chunk.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                chunk = &chunk[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else { break };
            self.after_cr = chunk[end] == b'\r';
            let mut line = &chunk[..end];
            if !self.line.is_empty() {
                self.line.extend_from_slice(line);
                line = &self.line;
            }
            if let Some(value) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
            } else if line.is_empty() {
                match self.data.trim_ascii() {
                    [] => {}
                    data => match str::from_utf8(data) {
                        Ok(data) => take(data)?,
                        Err(_) => take(&String::from_utf8_lossy(data))?,
                    },
                }
                self.data.clear();
            }
            self.line.clear();
            chunk = &chunk[end + 1..];
        }
        self.line.extend_from_slice(chunk);
        if self.line.len() + self.data.len() > LONGEST_EVENT {
            return Err(Failure::refused("sent an event of more than 32 MiB"));
        }
        Ok(())
    }
}
