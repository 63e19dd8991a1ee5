//! Replies that many routes share: JSON that is small, JSON that may be large, and JSON that is sent as it is made.

use axum::{
    body::{Body, Bytes},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{
    StreamExt,
    stream::{self, unfold},
};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::ApiResult;
use crate::{
    base::value_weight,
    fairness::{Held, Permit, SMALL, in_same_request, offload_if_large},
    service::ServiceError,
};

/// A value's JSON.
pub(super) type Encoded = serde_json::Result<Vec<u8>>;

pub(super) fn no_content() -> ApiResult {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// For a reply that is small, or no larger than its request.
pub(super) fn json(reply: impl Serialize) -> ApiResult {
    Ok(json_body(serde_json::to_vec(&reply)?.into()))
}

/// For a reply that shows something of about this many bytes.
pub(super) async fn large_json<S: Serialize>(weight: usize, show: impl FnOnce() -> S + Send) -> ApiResult {
    Ok(json_body(large_json_bytes(weight, show).await?.into()))
}

/// They count against their owner until the connection has written them.
pub(super) async fn large_json_bytes<S: Serialize>(weight: usize, show: impl FnOnce() -> S + Send) -> ApiResult<Bytes> {
    Ok(Bytes::from_owner(encode_held(weight, || serde_json::to_vec(&show())).await?))
}

async fn encode_held(weight: usize, encode: impl FnOnce() -> Encoded + Send) -> ApiResult<Held<Vec<u8>>> {
    let permit = Permit::for_about(weight).await?;
    let json = offload_if_large(weight, encode).await?;
    let bytes = json.len();
    Ok(permit.hold(json, bytes))
}

fn json_body(body: Body) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

/// Sends what `write` writes, no faster than the client reads. A small reply is one buffer, and a failure
/// before the first large write has its status. A later failure breaks the connection.
pub(super) async fn streamed_json<F>(write: impl FnOnce(JsonWriter) -> F) -> ApiResult
where
    F: Future<Output = ApiResult<JsonWriter>> + Send + 'static,
{
    let (sender, mut chunks) = mpsc::channel(1);
    let writing = write(JsonWriter { buffer: Vec::new(), chunks: sender, has_sent: false });
    let mut writing = Box::pin(async move { writing.await?.finish().await });
    let first = tokio::select! {
        biased;
        whole = &mut writing => return Ok(json_body(whole?.into())),
        Some(first) = chunks.recv() => first,
    };
    // A body is not polled while its client has no room, and the writer may be holding a database connection.
    let writing = AbortOnDropHandle::new(tokio::spawn(in_same_request(writing)));
    let rest = unfold(Some((chunks, writing)), |open| async move {
        let (mut chunks, writing) = open?;
        if let Some(chunk) = chunks.recv().await {
            return Some((Ok(chunk), Some((chunks, writing))));
        }
        let failure = writing.await.unwrap_or_else(|panic| Err(ServiceError::internal(panic))).err()?;
        failure.log();
        Some((Err(failure), None))
    });
    Ok(json_body(Body::from_stream(stream::iter([Ok(first)]).chain(rest))))
}

pub(super) struct JsonWriter {
    buffer: Vec<u8>,
    chunks: mpsc::Sender<Bytes>,
    has_sent: bool,
}

impl JsonWriter {
    /// Brackets, commas and the like.
    pub fn punctuation(&mut self, text: &str) {
        self.buffer.extend_from_slice(text.as_bytes());
    }

    /// A comma, unless this is the start of an array or object.
    pub fn separator(&mut self) {
        // The buffer is sent only after a value, so an opening bracket is still in it.
        if !matches!(self.buffer.last(), Some(b'[' | b'{')) {
            self.punctuation(",");
        }
    }

    /// A value that shows something of about this many bytes.
    async fn value(&mut self, weight: usize, encode: impl FnOnce() -> Encoded + Send) -> ApiResult<()> {
        let json = encode_held(weight, encode).await?;
        if json.len() >= SMALL {
            self.flush().await?;
            return self.send(json).await;
        }
        self.buffer.extend_from_slice(&json);
        if self.buffer.len() >= SMALL { self.flush().await } else { Ok(()) }
    }

    /// The next element of an array.
    pub async fn element(&mut self, weight: usize, encode: impl FnOnce() -> Encoded + Send) -> ApiResult<()> {
        self.separator();
        self.value(weight, encode).await
    }

    /// A value on a line of its own.
    pub async fn line(&mut self, weight: usize, encode: impl FnOnce() -> Encoded + Send) -> ApiResult<()> {
        self.value(weight, encode).await?;
        self.punctuation("\n");
        Ok(())
    }

    /// The next field of an object.
    pub async fn field(&mut self, name: &str, value: &Value) -> ApiResult<()> {
        self.element(name.len(), || serde_json::to_vec(name)).await?;
        self.punctuation(":");
        self.value(value_weight(value), || serde_json::to_vec(value)).await
    }

    async fn flush(&mut self) -> ApiResult<()> {
        let (bytes, buffer) = (self.buffer.len(), std::mem::take(&mut self.buffer));
        if buffer.is_empty() { Ok(()) } else { self.send(Permit::default().hold(buffer, bytes)).await }
    }

    async fn send(&mut self, chunk: Held<Vec<u8>>) -> ApiResult<()> {
        self.has_sent = true;
        let sent = self.chunks.send(Bytes::from_owner(chunk)).await;
        sent.map_err(|_| ServiceError::bad_request("the client has gone"))
    }

    /// Gives the whole reply if none of it has been sent. Otherwise it sends the rest, and waits for that to be taken.
    async fn finish(mut self) -> ApiResult<Vec<u8>> {
        if self.has_sent {
            self.flush().await?;
            self.chunks.reserve().await.ok();
        }
        Ok(self.buffer)
    }
}
