//! The size of metadata, and the part of it that is small enough to repeat.

use std::io;

use serde::Serialize;
use serde_json::Value;

use crate::base::Object;

/// How much metadata a run takes from its thread, and a token from its run.
pub(crate) const REPEATED_BYTES: usize = 4 << 10;

/// How much metadata a client may give, in kibibytes of JSON.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MetadataLimit(pub u32);

impl MetadataLimit {
    pub fn check(self, metadata: &Object) -> Result<(), String> {
        self.check_growth(0, metadata)
    }

    /// Lays `more` over `metadata`. What is over the limit already may still change, but not grow.
    pub fn merge(self, metadata: &mut Object, more: Object) -> Result<(), String> {
        let before = json_bytes(metadata);
        metadata.extend(more);
        self.check_growth(before, metadata)
    }

    fn check_growth(self, before: usize, metadata: &Object) -> Result<(), String> {
        let (Self(most), bytes) = (self, json_bytes(metadata));
        if bytes > before.max((most as usize).saturating_mul(1 << 10)) {
            return Err(format!(
                "`metadata` would be {bytes} bytes of JSON, and may be {most} KiB (`limits.metadata_kb`)"
            ));
        }
        Ok(())
    }
}

/// The length of a value's JSON.
pub(crate) fn json_bytes(value: &impl Serialize) -> usize {
    let mut counter = Counter(0);
    // Counting cannot fail, and neither can writing what was once JSON.
    serde_json::to_writer(&mut counter, value).ok();
    counter.0
}

/// All the entries while their JSON fits [`REPEATED_BYTES`], and otherwise all but the largest, in their order.
pub(crate) fn small_part<'a>(entries: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Object {
    // Each has a colon, and a comma or the closing brace.
    let sized = |(place, (key, value))| (json_bytes(key) + json_bytes(value) + 2, place, key, value);
    let mut entries: Vec<(usize, usize, &String, &Value)> = entries.into_iter().enumerate().map(sized).collect();
    entries.sort_by_key(|(bytes, ..)| *bytes);
    let mut total = "{".len();
    entries.retain(|(bytes, ..)| {
        total += bytes;
        total <= REPEATED_BYTES
    });
    entries.sort_by_key(|(_, place, ..)| *place);
    entries.into_iter().map(|(.., key, value)| (key.clone(), value.clone())).collect()
}

struct Counter(usize);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
#[test]
fn metadata_is_whole_up_to_the_byte_and_then_loses_its_largest_entry() {
    let with = |filler: usize| serde_json::json!({ "z": 1, "big": "x".repeat(filler), "a": 2 });
    let keys = |metadata: Value| small_part(metadata.as_object().unwrap()).into_iter().map(|(key, _)| key);
    let room = REPEATED_BYTES - json_bytes(&with(0));
    assert!(keys(with(room)).eq(["z", "big", "a"]));
    assert!(keys(with(room + 1)).eq(["z", "a"]));
}
