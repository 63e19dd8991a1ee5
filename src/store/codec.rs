//! How values become the text and bytes that are stored.

use std::cell::RefCell;

use serde::{Serialize, de::DeserializeOwned};
use zstd::bulk::{Compressor, Decompressor};

use super::{Result, StoreError};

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

pub(super) fn to_json(value: &(impl Serialize + ?Sized)) -> String {
    // Only a map with keys that are not text can fail, and no stored type has one.
    serde_json::to_string(value).unwrap_or_default()
}

pub(super) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    // What came in just under the parser's depth limit is stored a few levels deeper.
    reader.disable_recursion_limit();
    T::deserialize(&mut reader).map_err(unreadable)
}

pub(super) fn pack(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    let json = to_json(value).into_bytes();
    let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(&json).ok());
    match (json.len() >= COMPRESS_FROM).then(compress).flatten() {
        Some(compressed) => [&[ZSTD_JSON_V1], &compressed[..]].concat(),
        None => [&[JSON_V1], &json[..]].concat(),
    }
}

pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes {
        [JSON_V1, json @ ..] => from_json(json),
        [ZSTD_JSON_V1, frame @ ..] => {
            let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
            let size = size.and_then(|size| usize::try_from(size).ok()).ok_or_else(|| unreadable("a damaged frame"))?;
            from_json(&DECOMPRESSOR.with_borrow_mut(|context| context.decompress(frame, size)).map_err(unreadable)?)
        }
        _ => Err(unreadable("a format that this release does not know")),
    }
}

/// How many bytes of JSON a packed value holds.
pub(super) fn unpacked_size(bytes: &[u8]) -> usize {
    match bytes {
        [ZSTD_JSON_V1, frame @ ..] => {
            zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or(0) as usize
        }
        _ => bytes.len(),
    }
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unreadable(cause.to_string())
}
