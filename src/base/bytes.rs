//! What some bytes are, whatever their name or their sender says.

use std::borrow::Cow;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use encoding_rs::Encoding;
use sha2::{Digest, Sha256};

pub(crate) const PDF: &str = "application/pdf";
pub(crate) const UNKNOWN_TYPE: &str = "application/octet-stream";

/// Their SHA-256, in hex.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Bytes, read as text.
pub(crate) struct Decoded<'a> {
    pub text: Cow<'a, str>,
    /// The one that a byte order mark names, or else the one that was given.
    pub encoding: &'static Encoding,
    /// Some bytes were not valid in it, and are U+FFFD in the text.
    pub replaced: bool,
}

impl<'a> Decoded<'a> {
    pub fn new(bytes: &'a [u8], encoding: &'static Encoding) -> Self {
        let (text, encoding, replaced) = encoding.decode(bytes);
        Self { text, encoding, replaced }
    }

    /// Whether the bytes were no text at all. Text in another encoding has invalid bytes too, but no control codes.
    pub fn is_binary(&self) -> bool {
        let is_binary_code = |byte: u8| matches!(byte, 0x00..=0x08 | 0x0e..=0x19 | 0x1c..=0x1f);
        self.text.contains('\0') || self.replaced && self.text.bytes().any(is_binary_code)
    }

    /// As `find -print0` and `git status -z` write: texts with one NUL after each.
    pub fn is_list_of_texts(&self) -> bool {
        let is_text =
            |item: &str| !item.is_empty() && item.chars().all(|char| !char.is_control() || char.is_whitespace());
        !self.replaced && self.text.split_terminator('\0').all(is_text)
    }

    pub fn into_owned(self) -> Decoded<'static> {
        Decoded { text: self.text.into_owned().into(), encoding: self.encoding, replaced: self.replaced }
    }

    /// What to tell whoever reads the text, if bytes were replaced.
    pub fn warning(&self) -> Option<String> {
        self.replaced.then(|| format!("bytes that are not valid {} are shown as \u{fffd}", self.encoding.name()))
    }
}

/// Decodes base64 as clients send it, which may be in lines, or without its padding.
pub(crate) fn from_base64(text: &str) -> Option<Vec<u8>> {
    const CONFIG: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let digits: String = text.split_ascii_whitespace().collect();
    GeneralPurpose::new(&alphabet::STANDARD, CONFIG).decode(digits).ok()
}

/// The type of a PDF, PNG or JPEG, whose first bytes settle that it is no text. Some PDFs are all ASCII, and a signature
/// such as `BM` also starts ordinary words.
pub(crate) fn unmistakable_type(bytes: &[u8]) -> Option<&'static str> {
    let is_unmistakable = bytes.starts_with(b"%PDF-") || infer::image::is_png(bytes) || infer::image::is_jpeg(bytes);
    binary_type(bytes).filter(|_| is_unmistakable)
}

/// The MIME type of bytes that are not text, as providers spell it.
pub(crate) fn binary_type(bytes: &[u8]) -> Option<&'static str> {
    let found = infer::get(bytes).filter(|found| found.matcher_type() != infer::MatcherType::Text)?;
    Some(match found.mime_type() {
        "audio/x-wav" => "audio/wav",
        "audio/x-flac" => "audio/flac",
        "audio/x-aiff" => "audio/aiff",
        "audio/opus" => "audio/ogg",
        mime_type => mime_type,
    })
}
