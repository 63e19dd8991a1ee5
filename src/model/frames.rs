//! Cuts Bedrock's binary event stream into the data of its events.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::BytesMut;
use serde_json::{Value, json};

use super::{failure::Failure, sse::LONGEST_EVENT};

#[derive(Default)]
pub(super) struct Frames {
    decoder: MessageFrameDecoder,
    unread: BytesMut,
}

impl Frames {
    /// Passes `take` the data of each event that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8], mut take: impl FnMut(&str) -> Result<(), Failure>) -> Result<(), Failure> {
        self.unread.extend_from_slice(chunk);
        while let DecodedFrame::Complete(frame) = self.decoder.decode_frame(&mut self.unread).map_err(damaged)? {
            let header = |name: &str| {
                let header = frame.headers().iter().find(|header| header.name().as_str() == name)?;
                Some(header.value().as_string().ok()?.as_str())
            };
            let payload: Value = serde_json::from_slice(frame.payload()).unwrap_or_default();
            if let Some(kind) = header(":exception-type").or(header(":error-code")) {
                let message = payload["message"].as_str().or(header(":error-message"));
                return Err(Failure::in_stream(&json!({ "type": kind, "message": message })));
            }
            if let Some(event) = payload["bytes"].as_str() {
                take(&String::from_utf8_lossy(&BASE64_STANDARD.decode(event).map_err(damaged)?))?;
            }
        }
        if self.unread.len() > LONGEST_EVENT {
            return Err(Failure::refused("sent an event of more than 32 MiB"));
        }
        Ok(())
    }
}

fn damaged(fault: impl std::fmt::Display) -> Failure {
    Failure::transient(format!("sent a damaged frame: {fault}"))
}
