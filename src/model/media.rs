//! Images and files, in each of the spellings that clients and tools give them in.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::MediaKind;

/// The image types that every API takes.
pub(super) const COMMON_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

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
    name: Option<&'a str>,
}

impl<'a> Attachment<'a> {
    /// `path` is that of the file that a tool was asked for.
    pub fn new(block: &'a Value, path: Option<&'a str>) -> Self {
        let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| block.pointer(pointer)?.as_str());
        let address = first(&["/image_url/url", "/image_url", "/url", "/source/url", "/file/file_data"]);
        let data = first(&["/base64", "/data", "/source/data"]);
        let inline = address.or(data).and_then(|url| url.strip_prefix("data:")?.split_once(";base64,"));
        let link = address.filter(|url| url.starts_with("https://") || url.starts_with("http://"));
        Self {
            block_type: block["type"].as_str().unwrap_or("unknown"),
            mime: inline.map(|(mime, _)| mime).or(first(&["/mime_type", "/mimeType", "/source/media_type"])),
            source: inline.map(|(_, data)| data).or(data).map(Source::Base64).or(link.map(Source::Link)),
            name: first(&["/metadata/filename", "/metadata/name", "/filename", "/file/filename"]).or(path),
        }
    }

    /// Its MIME type and its base64, if the block holds the data itself.
    pub fn inline(&self) -> Option<(&'a str, &'a str)> {
        match self.source? {
            Source::Base64(data) => Some((self.mime.unwrap_or_default(), data)),
            Source::Link(_) => None,
        }
    }

    pub fn link(&self) -> Option<&'a str> {
        match self.source? {
            Source::Base64(_) => None,
            Source::Link(url) => Some(url),
        }
    }

    pub(super) fn media(&self) -> Option<Media<'a>> {
        let mime = match self.mime.unwrap_or_default() {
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

    /// What the model reads in its place.
    pub fn note(&self) -> String {
        let (name, kind) = (self.name.unwrap_or("An attachment"), self.mime.unwrap_or(self.block_type));
        format!("[{name} ({kind}) is left out, because this model cannot take it.]")
    }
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
