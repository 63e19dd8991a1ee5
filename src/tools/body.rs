//! An HTTP reply or a program's output, as the model is given it.

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::{Encoding, UTF_8};
use serde_json::json;

use crate::{
    agent::ToolOutput,
    base::{Decoded, PDF, UNKNOWN_TYPE, binary_type, unmistakable_type},
    thread::Content,
};

const LONGEST_TYPE: usize = 100;

pub(super) struct Body<'a> {
    pub bytes: &'a [u8],
    /// There was more than `bytes`.
    pub cut: bool,
    /// The `Content-Type` that it came with, or empty.
    pub content_type: &'a str,
}

impl Body<'_> {
    /// Text as text, and anything else as a block of its type. `clean` is applied to any text.
    pub fn output(&self, clean: impl Fn(String) -> String) -> ToolOutput {
        if let Some(text) = self.text() {
            return ToolOutput::success(clean(text));
        }
        // The bytes decide, since servers label files wrongly and a provider refuses an image of the wrong type.
        let media = binary_type(self.bytes).filter(|mime| *mime == PDF || mime.starts_with("image/"));
        let (kind, mime) = match (media, self.cut) {
            (Some(mime), true) => {
                return ToolOutput::refusal(format!("The result, an {mime}, is over {} bytes.", self.bytes.len()));
            }
            (None, true) => return ToolOutput::success(clean(self.binary_note())),
            (Some(PDF), false) => ("file", PDF),
            (Some(mime), false) => ("image", mime),
            // The middleware for files saves it, and gives the model the path.
            (None, false) => ("file", self.type_of_other_data()),
        };
        let block = json!({ "type": kind, "base64": BASE64_STANDARD.encode(self.bytes), "mime_type": mime });
        ToolOutput::success(Content::Blocks(vec![block]))
    }

    /// Never one of media, which would go to the model in place of being saved.
    fn type_of_other_data(&self) -> &str {
        match binary_type(self.bytes).filter(|mime| mime.starts_with("application/")) {
            // An office document is a ZIP archive, and its first bytes do not always say more.
            Some("application/zip") if self.content_type.starts_with("application/vnd.") => self.content_type,
            found => found.unwrap_or(UNKNOWN_TYPE),
        }
    }

    /// For a part of an error's message.
    pub fn text_or_note(&self) -> String {
        self.text().unwrap_or_else(|| self.binary_note())
    }

    /// With a notice if it was cut or had invalid bytes. `None` if it is not text.
    fn text(&self) -> Option<String> {
        let mut decoded = Decoded::new(self.bytes, self.charset());
        if self.cut {
            // The cut may have fallen inside a character, which is no fault of the text.
            decoded.replaced &= decoded.text.trim_end_matches('\u{fffd}').contains('\u{fffd}');
        }
        if unmistakable_type(self.bytes).is_some() || decoded.is_binary() && !decoded.is_list_of_texts() {
            return None;
        }
        let warning = decoded.warning();
        let mut text = decoded.text.into_owned();
        text.extend(warning.map(|warning| format!("\n[In this text, {warning}.]")));
        if self.cut {
            text += &format!("\n[Cut after {} bytes. The rest is not available.]", self.bytes.len());
        }
        Some(text)
    }

    fn charset(&self) -> &'static Encoding {
        let mut parameters = self.content_type.split(';').filter_map(|parameter| parameter.split_once('='));
        let label = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
        let label = label.map_or("", |(_, label)| label.trim().trim_matches(['"', '\'']));
        Encoding::for_label_no_replacement(label.as_bytes()).unwrap_or(UTF_8)
    }

    fn binary_note(&self) -> String {
        let declared = self.content_type.split(';').next().filter(|mime| (1..LONGEST_TYPE).contains(&mime.len()));
        let kind = match (binary_type(self.bytes), declared) {
            (Some(found), Some(declared)) if found != declared => format!(" ({found}, sent as {declared})"),
            (Some(found), _) => format!(" ({found})"),
            (None, Some(declared)) => format!(" (sent as {declared})"),
            (None, None) => String::new(),
        };
        let over = if self.cut { "over " } else { "" };
        format!("[The tool gave {over}{} bytes of binary data{kind}, which cannot be shown.]", self.bytes.len())
    }
}
