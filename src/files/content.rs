//! A file's content as bytes and as text. What is not plain UTF-8 is kept as base64, and decoded only to be read.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::FileError;
use crate::{
    base::{Decoded, from_base64, unmistakable_type},
    thread::{Encoding, FileData, Splice},
};

const BYTE_ORDER_MARK: char = '\u{feff}';

impl FileData {
    pub(crate) fn text(content: impl Into<String>) -> Self {
        Self::new(content.into(), Encoding::Utf8)
    }

    /// Text if the bytes are UTF-8 without a NUL.
    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Self {
        let binary = |bytes: &[u8]| Self::new(BASE64_STANDARD.encode(bytes), Encoding::Base64);
        match String::from_utf8(bytes) {
            Ok(text) if text.contains('\0') => binary(text.as_bytes()),
            Ok(text) => Self::text(text),
            Err(error) => binary(error.as_bytes()),
        }
    }

    pub(super) fn into_bytes(self) -> Result<Vec<u8>, FileError> {
        match self.encoding {
            Encoding::Utf8 => Ok(self.content.into_bytes()),
            Encoding::Base64 => self.bytes().map(Cow::into_owned),
        }
    }

    pub(crate) fn bytes(&self) -> Result<Cow<'_, [u8]>, FileError> {
        if self.encoding == Encoding::Utf8 {
            return Ok(self.content.as_bytes().into());
        }
        from_base64(&self.content).map(Cow::Owned).ok_or_else(|| FileError::Other("it is not valid base64".to_owned()))
    }

    /// Its text, without a byte order mark.
    pub(crate) fn decode(&self) -> Result<Decoded<'_>, FileError> {
        if self.encoding == Encoding::Utf8 {
            let text = self.content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.content);
            return Ok(Decoded { text: text.into(), encoding: UTF_8, replaced: false });
        }
        let bytes = self.bytes()?;
        let decoded = Decoded::new(&bytes, UTF_8);
        if decoded.is_binary() || unmistakable_type(&bytes).is_some() {
            return Err(FileError::Binary);
        }
        Ok(decoded.into_owned())
    }

    /// The splices to `content` that make the edit which `plan` has for the text, and what `plan` said beside them.
    /// The file keeps its encoding and its byte order mark.
    pub(super) fn plan_edit<T>(
        &self,
        plan: impl Fn(&str) -> Result<(Vec<Splice>, T), FileError>,
    ) -> Result<(Vec<Splice>, T), FileError> {
        if self.encoding == Encoding::Utf8 {
            return plan(&self.content);
        }
        let old = self.decode()?;
        if old.replaced {
            return Err(FileError::Undecodable);
        }
        let (splices, planned) = plan(&old.text)?;
        let mut new = Splice::apply(&splices, &old.text).ok_or(FileError::Changed)?;
        if encoding_rs::Encoding::for_bom(&self.bytes()?).is_some() {
            new.insert(0, BYTE_ORDER_MARK);
        }
        let bytes = match old.encoding {
            encoding if encoding == UTF_16LE => new.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            encoding if encoding == UTF_16BE => new.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => new.into_bytes(),
        };
        Ok((vec![Splice::between(&self.content, &BASE64_STANDARD.encode(bytes))], planned))
    }

    /// In bytes, once decoded.
    pub(crate) fn size(&self) -> u64 {
        let padding = self.content.bytes().rev().take_while(|byte| self.encoding == Encoding::Base64 && *byte == b'=');
        self.size_at(self.content.len() - padding.count())
    }

    /// The same, if `content` were this long, without padding.
    pub(super) fn size_at(&self, length: usize) -> u64 {
        match self.encoding {
            Encoding::Utf8 => length as u64,
            Encoding::Base64 => length as u64 * 3 / 4,
        }
    }
}
