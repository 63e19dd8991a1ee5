//! Images and files, in each of the spellings that clients and tools give them in.

use encoding_rs::UTF_8;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::MediaKind;
use crate::base::{Decoded, PDF, binary_type, escape_markup, from_base64, unmistakable_type};

/// The image types that every API takes.
pub(super) const COMMON_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// This much of a text file goes into a request. No summary or clipping can shorten it later.
const MOST_INLINED_BYTES: usize = 200_000;
/// Enough to tell a file's type by.
const SIGNATURE_BYTES: usize = 48;

#[derive(Debug, Clone, Copy)]
pub(super) struct Media<'a> {
    pub kind: MediaKind,
    /// Empty for a link that did not say.
    pub mime: &'a str,
    pub source: Source<'a>,
    pub name: Option<&'a str>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Source<'a> {
    Base64(&'a str),
    Link(&'a str),
}

/// A content block that is not text, whether or not any model could take it.
pub(crate) struct Attachment<'a> {
    block_type: &'a str,
    mime: Option<&'a str>,
    source: Option<Source<'a>>,
    /// Of a block that holds a document as text, and not as base64.
    text: Option<&'a str>,
    name: Option<&'a str>,
}

impl<'a> Attachment<'a> {
    /// `path` is that of the file that a tool was asked for.
    pub fn new(block: &'a Value, path: Option<&'a str>) -> Self {
        let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| block.pointer(pointer)?.as_str());
        let address = first(&["/image_url/url", "/image_url", "/url", "/source/url", "/file/file_data"]);
        let is_plain = block["source"]["type"] == "text" || block["source_type"] == "text";
        let text = first(&["/text", "/source/data"]).filter(|_| is_plain || block["type"] == "text-plain");
        let data = first(&["/base64", "/data", "/source/data"]).filter(|_| text.is_none());
        let inline = address.or(data).and_then(|url| url.strip_prefix("data:")?.split_once(";base64,"));
        let link = address.filter(|url| url.starts_with("https://") || url.starts_with("http://"));
        Self {
            block_type: block["type"].as_str().unwrap_or("unknown"),
            mime: inline.map(|(mime, _)| mime).or(first(&["/mime_type", "/mimeType", "/source/media_type"])),
            source: inline.map(|(_, data)| data).or(data).map(Source::Base64).or(link.map(Source::Link)),
            text,
            name: first(&["/metadata/filename", "/metadata/name", "/filename", "/file/filename", "/title"]).or(path),
        }
    }

    /// Its MIME type and its base64, if the block holds the data itself.
    pub fn inline(&self) -> Option<(&'a str, &'a str)> {
        match self.source? {
            Source::Base64(data) => Some((self.mime.unwrap_or_default(), data)),
            Source::Link(_) => None,
        }
    }

    /// The same, unless it is text or a kind of media that some model takes.
    pub fn unreadable_data(&self) -> Option<(&'a str, &'a str)> {
        self.inline().filter(|_| self.media().is_none() && self.encoded_text().is_none())
    }

    pub fn link(&self) -> Option<&'a str> {
        match self.source? {
            Source::Base64(_) => None,
            Source::Link(url) => Some(url),
        }
    }

    pub(super) fn media(&self) -> Option<Media<'a>> {
        let mime = match self.actual_type().or(self.mime).unwrap_or_default() {
            "image/jpg" => "image/jpeg",
            mime => mime,
        };
        let kind = match (mime.split_once('/'), self.source?) {
            (Some(("image", _)), _) => MediaKind::Image,
            (Some(("audio", _)), _) => MediaKind::Audio,
            (Some(("video", _)), _) => MediaKind::Video,
            (Some(("application", "pdf")), _) => MediaKind::Pdf,
            (None, Source::Link(_)) if self.block_type.starts_with("image") => MediaKind::Image,
            _ => return None,
        };
        Some(Media { kind, mime, source: self.source?, name: self.name })
    }

    /// The type of an image or a PDF, by its bytes. Clients go by a file's name, and providers refuse a wrong type.
    fn actual_type(&self) -> Option<&'static str> {
        self.binary_type().filter(|actual| actual.starts_with("image/") || *actual == PDF)
    }

    /// The type that its first bytes tell, unless they are text.
    fn binary_type(&self) -> Option<&'static str> {
        let start = decode_start(self.inline()?.1, SIGNATURE_BYTES)?;
        if Decoded::new(&start, UTF_8).is_binary() { binary_type(&start) } else { unmistakable_type(&start) }
    }

    /// The base64 of a text file.
    fn encoded_text(&self) -> Option<&'a str> {
        const TEXT_FORMATS: [&str; 11] =
            ["txt", "md", "tsv", "json", "jsonl", "ndjson", "xml", "yaml", "toml", "csv", "javascript"];
        let (mime, data) = self.inline()?;
        let format = mime.split(';').next()?.rsplit(['/', '+', '-']).next()?;
        let is_text = mime.starts_with("text/") || mime.starts_with("application/") && TEXT_FORMATS.contains(&format);
        // Windows calls a CSV file a spreadsheet, and a Markdown file nothing at all.
        let extension = self.name.and_then(|name| name.rsplit_once('.')).map(|(_, it)| it.to_lowercase());
        let is_named_text = extension.is_some_and(|it| TEXT_FORMATS.contains(&&*it));
        ((is_text || is_named_text) && self.binary_type().is_none()).then_some(data)
    }

    /// About how long [`Self::inlined`] is.
    pub fn inlined_bytes(&self) -> usize {
        let bytes = self.text.map(str::len).or(self.encoded_text().map(|data| data.len() / 4 * 3));
        bytes.unwrap_or(0).min(MOST_INLINED_BYTES)
    }

    /// A text file, as the text that the model reads.
    pub(super) fn inlined(&self) -> Option<String> {
        let name = escape_markup(self.name.unwrap_or("attachment"));
        let bytes = match self.text {
            Some(text) => Some(text.bytes().take(MOST_INLINED_BYTES + 1).collect()),
            None => decode_start(self.encoded_text()?, MOST_INLINED_BYTES + 3),
        };
        let Some(bytes) = bytes else {
            return Some(format!("[{name} is left out, because its data is not valid base64.]"));
        };
        let Decoded { text, replaced, .. } = Decoded::new(&bytes, UTF_8);
        let remark = match (bytes.len() > MOST_INLINED_BYTES, replaced) {
            (true, _) => format!("\n[The file is cut here, after its first {MOST_INLINED_BYTES} bytes.]"),
            (_, true) => "\n[The file is not UTF-8, so some of its bytes are shown as \u{fffd}.]".to_owned(),
            _ => String::new(),
        };
        Some(format!("<file name=\"{name}\">\n{text}{remark}\n</file>"))
    }

    /// What the model reads in its place.
    pub fn note(&self) -> String {
        let (name, kind) = (self.name.unwrap_or("An attachment"), self.mime.unwrap_or(self.block_type));
        format!("[{name} ({kind}) is left out, because this model cannot take it.]")
    }
}

/// About the first `bytes` of what some base64 holds, or none if it is not base64.
pub(super) fn decode_start(data: &str, bytes: usize) -> Option<Vec<u8>> {
    let digits = data.chars().filter(|digit| !digit.is_ascii_whitespace()).take(bytes / 3 * 4);
    from_base64(&digits.collect::<String>())
}

impl<'a> Media<'a> {
    pub fn is_common_image(&self) -> bool {
        self.kind == MediaKind::Image && (self.mime.is_empty() || COMMON_IMAGES.contains(&self.mime))
    }

    pub fn base64(&self) -> Option<&'a str> {
        match self.source {
            Source::Base64(data) => Some(data),
            Source::Link(_) => None,
        }
    }

    pub fn file_name(&self) -> &'a str {
        self.name.and_then(|path| path.rsplit('/').next()).unwrap_or("document.pdf")
    }
}

/// As a URL: its link, or a `data:` URL that is written without another copy of the data.
impl Serialize for Media<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.source {
            Source::Base64(data) => serializer.collect_str(&format_args!("data:{};base64,{data}", self.mime)),
            Source::Link(url) => serializer.serialize_str(url),
        }
    }
}
