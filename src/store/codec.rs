//! How values become the text and bytes that are stored.

use std::{borrow::Cow, cell::RefCell, io};

use serde::{Serialize, de::DeserializeOwned};
use zstd::bulk::{Compressor, Decompressor};

use super::{Result, StoreError};
use crate::fairness::{LARGE, off_the_workers};

/// The first byte of a packed value says what follows. A new format takes a new byte.
const JSON_V1: u8 = 1;
const ZSTD_JSON_V1: u8 = 2;

/// Below this, compressing costs more time than the few bytes are worth.
const COMPRESS_FROM: usize = 384;

thread_local! {
    // Setting a context up takes longer than compressing a typical commit.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// A buffer that refuses to become large.
struct SmallBuffer(Vec<u8>);

impl io::Write for SmallBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() >= LARGE {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Values are encoded and decoded within transactions too, which cannot wait for a turn.
fn off_the_workers_if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < LARGE { work() } else { off_the_workers(work) }
}

pub(super) fn to_json(value: &(impl Serialize + ?Sized)) -> String {
    let mut small = SmallBuffer(Vec::with_capacity(128));
    // Only a map with keys that are not text can fail, and no stored type has one.
    match serde_json::to_writer(&mut small, value) {
        Ok(()) => String::from_utf8(small.0).unwrap_or_default(),
        Err(_) => off_the_workers(|| serde_json::to_string(value).unwrap_or_default()),
    }
}

pub(super) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    // What came in just under the parser's depth limit is stored a few levels deeper.
    reader.disable_recursion_limit();
    off_the_workers_if_large(bytes.len(), || T::deserialize(&mut reader).map_err(unreadable))
}

pub(super) fn pack(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    let json = to_json(value).into_bytes();
    let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(&json).ok());
    off_the_workers_if_large(json.len(), || match (json.len() >= COMPRESS_FROM).then(compress).flatten() {
        Some(compressed) => [&[ZSTD_JSON_V1], &compressed[..]].concat(),
        None => [&[JSON_V1], &json[..]].concat(),
    })
}

pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    from_json(&unpacked(bytes)?)
}

/// The JSON in a packed value.
pub(super) fn unpacked(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    match bytes {
        [JSON_V1, json @ ..] => Ok(json.into()),
        [ZSTD_JSON_V1, frame @ ..] => {
            let size = content_size(frame).ok_or_else(|| unreadable("a damaged frame"))?;
            let decompress = || DECOMPRESSOR.with_borrow_mut(|context| context.decompress(frame, size));
            Ok(off_the_workers_if_large(size, decompress).map_err(unreadable)?.into())
        }
        _ => Err(unreadable("a format that this release does not know")),
    }
}

/// How long that JSON is, which is known without unpacking it.
pub(super) fn unpacked_size(bytes: &[u8]) -> usize {
    match bytes {
        [ZSTD_JSON_V1, frame @ ..] => content_size(frame).unwrap_or(0),
        _ => bytes.len(),
    }
}

/// A damaged frame can claim any size, and failing to allocate that would end the process.
fn content_size(frame: &[u8]) -> Option<usize> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    u32::try_from(size).ok().map(|size| size as usize)
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unreadable(cause.to_string())
}
