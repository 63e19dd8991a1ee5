//! Anthropic Messages, also as Bedrock and Vertex serve it.

mod request;
mod stream;
mod thinking;

pub(super) use request::CacheControl;
use serde::Serialize;
pub(in crate::model) use stream::Anthropic;
use url::Url;

use crate::model::{
    Cloud, MediaKind,
    dialect::{Ask, Dialect, extend_path},
    draft::Draft,
    failure::Failure,
    media::Media,
};

impl Dialect for Anthropic {
    const API: &'static str = "anthropic";
    const HEADERS: &'static [(&'static str, &'static str)] = &[("anthropic-version", "2023-06-01")];

    fn route(url: &mut Url, model: &str, cloud: Option<Cloud>) {
        let has_version = url.path().trim_end_matches('/').ends_with("/v1");
        match cloud {
            Some(Cloud::Aws) => extend_path(url, &["model", model, "invoke-with-response-stream"]),
            Some(Cloud::Google) => {
                extend_path(url, &["publishers", "anthropic", "models", &format!("{model}:streamRawPredict")]);
            }
            _ => extend_path(url, if has_version { &["messages"] } else { &["v1", "messages"] }),
        }
    }

    fn takes(media: &Media) -> bool {
        media.kind == MediaKind::Pdf || media.is_common_image()
    }

    fn largest_image(cloud: Option<Cloud>) -> usize {
        if matches!(cloud, Some(Cloud::Aws | Cloud::Google)) { 5_000_000 } else { 10_000_000 }
    }

    fn body(ask: &Ask) -> impl Serialize {
        request::body(ask)
    }

    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        self.read_event(data, draft)
    }
}
