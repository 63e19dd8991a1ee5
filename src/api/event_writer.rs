//! Server-sent events that a handler writes from top to bottom, for protocols whose streams cannot be resumed.

use axum::{
    body::{Body, Bytes},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::stream::unfold;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{
    ApiResult,
    sse::{Backlog, UNBUFFERED, heartbeat, log_broken_reply},
};
use crate::{
    events::Reader,
    fairness::{Held, Permit, in_same_request, offload_if_large},
    service::ServiceError,
    wire::stream::{Follower, Frames, MainAgent},
};

/// Sends what `write` writes, no faster than the client reads. It is dropped when the client goes. If it fails the
/// connection is broken, since these clients would take a clean close for the end of the run.
pub(super) fn written_events<F>(write: impl FnOnce(EventWriter) -> F) -> Response
where
    F: Future<Output = ApiResult<()>> + Send + 'static,
{
    let (sender, writes) = mpsc::channel(1);
    // A body is not polled while its client has no room, and the writer may be holding a database connection.
    let writing = AbortOnDropHandle::new(tokio::spawn(in_same_request(write(EventWriter(sender)))));
    let body = unfold(Some((writes, writing, heartbeat())), |open| async move {
        let (mut writes, writing, mut beat) = open?;
        let write = tokio::select! {
            write = writes.recv() => write,
            _ = beat.tick() => Some(Bytes::from_static(b": heartbeat\n\n")),
        };
        if let Some(write) = write {
            return Some((Ok(write), Some((writes, writing, beat))));
        }
        let failure = writing.await.unwrap_or_else(|panic| Err(ServiceError::internal(panic))).err()?;
        Some((Err(log_broken_reply(failure)), None))
    });
    (UNBUFFERED, [(CONTENT_TYPE, "text/event-stream")], Body::from_stream(body)).into_response()
}

pub(super) struct EventWriter(mpsc::Sender<Bytes>);

impl EventWriter {
    /// Frames that show something of about this many bytes.
    pub async fn write(&self, weight: usize, render: impl FnOnce(&mut Frames) + Send) -> ApiResult<()> {
        let (permit, mut frames) = (Permit::for_about(weight).await?, Frames::default());
        offload_if_large(weight, || render(&mut frames)).await;
        let bytes = frames.len();
        self.send(permit.hold(frames.take(), bytes)).await;
        Ok(())
    }

    /// Shows a follower the events of a run, until that ends.
    pub async fn follow<F: Follower>(&self, mut reader: Reader, follower: F) -> ApiResult<F> {
        if reader.record().run.ending.is_some() {
            return Ok(follower);
        }
        let (mut backlog, mut frames) = (Backlog::new(MainAgent::new(follower)), Frames::default());
        while let Some(readings) = reader.next().await? {
            backlog.readings = readings.into();
            while !backlog.readings.is_empty() {
                backlog.render(&mut frames).await?;
                let bytes = frames.len();
                let write = Permit::default().hold(frames.take(), bytes);
                backlog.mark_sent();
                self.send(write).await;
            }
        }
        Ok(backlog.renderer.follower)
    }

    async fn send(&self, write: Held<Vec<u8>>) {
        if !write.is_empty() && self.0.send(Bytes::from_owner(write)).await.is_err() {
            // The client has gone, so this task is about to be dropped.
            std::future::pending::<()>().await;
        }
    }
}
