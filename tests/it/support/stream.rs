//! Reading server-sent events.

use std::pin::Pin;

use futures_util::{Stream, StreamExt};
use reqwest::{RequestBuilder, Response, header::HeaderMap};
use serde_json::Value;

use super::with_timeout;

#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub event: String,
    pub data: Value,
    pub id: Option<String>,
}

pub struct Events {
    pub headers: HeaderMap,
    /// Every frame read so far.
    pub seen: Vec<Frame>,
    source: Pin<Box<dyn Stream<Item = Result<sse_stream::Sse, sse_stream::Error>> + Send>>,
}

impl Events {
    pub async fn open(request: RequestBuilder) -> Self {
        Self::of(request.send().await.unwrap()).await
    }

    pub async fn of(response: Response) -> Self {
        assert!(response.status().is_success(), "{}: {}", response.status(), response.text().await.unwrap());
        let headers = response.headers().clone();
        Self {
            headers,
            seen: Vec::new(),
            source: Box::pin(sse_stream::SseStream::from_bytes_stream(response.bytes_stream())),
        }
    }

    /// The run that the stream is of.
    pub fn run_id(&self) -> String {
        self.headers["content-location"].to_str().unwrap().rsplit('/').next().unwrap().into()
    }

    /// `None` once the stream has closed or broken.
    pub async fn next(&mut self) -> Option<Frame> {
        let frame = with_timeout("an event", async {
            loop {
                let sse = self.source.next().await?.ok()?;
                if let Some(data) = sse.data {
                    let event = sse.event.unwrap_or_default().to_string();
                    return Some(Frame {
                        event,
                        data: serde_json::from_str(&data).unwrap(),
                        id: sse.id.map(|id| id.to_string()),
                    });
                }
            }
        });
        let frame = frame.await?;
        self.seen.push(frame.clone());
        Some(frame)
    }

    /// Reads up to the first frame that `wanted` accepts, and gives it.
    pub async fn until(&mut self, wanted: impl Fn(&Frame) -> bool) -> Frame {
        while let Some(frame) = self.next().await {
            if wanted(&frame) {
                return frame;
            }
        }
        panic!("the stream closed first, after {:?}", self.seen.last());
    }

    /// Reads until the stream closes, and gives all its frames.
    pub async fn all(mut self) -> Vec<Frame> {
        while self.next().await.is_some() {}
        self.seen
    }
}

impl Frame {
    /// The text of a main agent's chunk in the `messages-tuple` mode.
    pub fn token(&self) -> Option<&str> {
        self.data[0]["content"]
            .as_str()
            .filter(|_| self.event == "messages" && self.data[0]["type"] == "AIMessageChunk")
    }
}

/// The text that some frames' chunks add up to.
pub fn streamed_text(frames: &[Frame]) -> String {
    frames.iter().filter_map(Frame::token).collect()
}

/// The data of the frames with one event name.
pub fn payloads<'a>(frames: &'a [Frame], event: &str) -> Vec<&'a Value> {
    frames.iter().filter(|frame| frame.event == event).map(|frame| &frame.data).collect()
}
