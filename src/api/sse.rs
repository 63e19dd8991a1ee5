//! Replies that stay open: server-sent events, and a result that is waited for.

use std::{collections::VecDeque, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{
        HeaderName,
        header::{CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use futures_util::{
    FutureExt,
    future::BoxFuture,
    stream::{try_unfold, unfold},
};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_util::task::AbortOnDropHandle;

use super::ApiResult;
use crate::{
    base::EventId,
    domain::ErrorCode,
    events::Reading,
    fairness::{Held, LARGE, NoRoom, Permit, RequestScope, in_same_request, offload},
    service::ServiceError,
    wire::stream::{Frames, Render},
};

/// The JavaScript SDK learns this interval, and reconnects after three beats are missed.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Rendering stops here until the client has read, since each `values` frame repeats the state.
const WRITE_BYTES: usize = 64 << 10;

pub(super) const UNBUFFERED: [(HeaderName, &str); 2] =
    [(CACHE_CONTROL, "no-store"), (HeaderName::from_static("x-accel-buffering"), "no")];

/// Where a stream's frames come from.
pub(super) trait Source: Send + 'static {
    /// Waits for something to happen and adds its frames, if it has any. False once nothing more
    /// will. Dropping the future must lose nothing.
    fn fill(&mut self, frames: &mut Frames) -> impl Future<Output = Result<bool, ServiceError>> + Send;
}

/// Sends `frames`, then what the source adds. If the source fails the stream just closes, which
/// tells a client to rejoin. If its owner is over a limit the connection is broken instead: the run
/// may have ended by then, and a client would take a clean close for the whole of it.
pub(super) fn events(source: impl Source, frames: Frames) -> Response {
    // Boxed, since it is moved at every write.
    let stream = Box::new((source, frames, heartbeat(), RequestScope::current()));
    let writes = try_unfold(stream, |mut stream| async move {
        let (source, frames, beat, request) = &mut *stream;
        while frames.is_empty() {
            tokio::select! {
                biased;
                _ = beat.tick() => frames.comment("heartbeat"),
                filled = request.enter(source.fill(frames)) => match filled {
                    Ok(true) => {}
                    Ok(false) => return Ok(None),
                    Err(error) if error.code == ErrorCode::OverLimit => return Err(log_broken_reply(error)),
                    Err(error) => {
                        tracing::debug!(error = %error.cause(), "a stream ends early");
                        return Ok(None);
                    }
                },
            }
        }
        Ok(Some((frames.take(), stream)))
    });
    (UNBUFFERED, [(CONTENT_TYPE, "text/event-stream")], Body::from_stream(writes)).into_response()
}

/// Sends the headers now and the JSON when it is ready, with newlines meanwhile so that no proxy
/// gives up. A failure breaks the connection, which tells a client to ask again at `Location`.
pub(super) fn eventually<B: Into<Bytes> + Send + 'static>(
    json: impl Future<Output = ApiResult<B>> + Send + 'static,
) -> Response {
    // A body is not polled while its client has no room, and this may hold a database connection.
    let json = AbortOnDropHandle::new(tokio::spawn(in_same_request(json)));
    let writes = unfold(Some((json, heartbeat())), |waiting| async move {
        let (mut json, mut beat) = waiting?;
        tokio::select! {
            json = &mut json => {
                let json = json.unwrap_or_else(|panic| Err(ServiceError::internal(panic)));
                Some((json.map(B::into).map_err(log_broken_reply), None))
            }
            _ = beat.tick() => Some((Ok(Bytes::from_static(b"\n")), Some((json, beat)))),
        }
    });
    (UNBUFFERED, [(CONTENT_TYPE, "application/json")], Body::from_stream(writes)).into_response()
}

/// The status has been sent already, so only the log can say what went wrong.
pub(super) fn log_broken_reply(error: ServiceError) -> ServiceError {
    error.log();
    tracing::warn!("a reply was broken off: {error}");
    error
}

pub(super) fn heartbeat() -> Interval {
    let mut beat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    beat
}

/// What has been read of one run, and not yet rendered.
pub(super) struct Backlog<R> {
    pub renderer: R,
    pub readings: VecDeque<Reading>,
    /// Counts a large write against its owner until the client has taken it.
    unsent: Held<()>,
    /// The wait to render a large frame. It is kept here so that a heartbeat does not cost it its place in line.
    waiting: Option<BoxFuture<'static, Result<Permit, NoRoom>>>,
}

impl<R: Render> Backlog<R> {
    pub fn new(renderer: R) -> Self {
        Self { renderer, readings: VecDeque::new(), unsent: Held::default(), waiting: None }
    }

    /// To be called when the connection asks for more, which it does only once it has sent what it had.
    pub fn mark_sent(&mut self) {
        self.unsent = Held::default();
    }

    /// Renders about as much as makes one write. Dropping the future loses nothing.
    pub async fn render(&mut self, frames: &mut Frames) -> Result<(), ServiceError> {
        while frames.len() < WRITE_BYTES {
            if let Some(Reading::Event(event)) = self.readings.front()
                && event.shown_weight(self.renderer.shows_state()) >= LARGE
            {
                // What is rendered already goes first, since this may have to wait.
                return if frames.is_empty() { Box::pin(self.render_large(frames)).await } else { Ok(()) };
            }
            let Some(reading) = self.readings.pop_front() else { break };
            match reading {
                Reading::Event(event) => self.renderer.render(&event, frames),
                Reading::Past(event) => self.renderer.render(&event, &mut Frames::after(Some(EventId(i64::MAX)))),
                Reading::Gap => match self.readings.front() {
                    Some(Reading::Event(next)) => self.renderer.gap(Some(next), frames),
                    _ => self.renderer.gap(None, frames),
                },
            }
        }
        Ok(())
    }

    async fn render_large(&mut self, frames: &mut Frames) -> Result<(), ServiceError> {
        let permit = self.waiting.get_or_insert_with(|| Permit::wait().boxed()).await;
        self.waiting = None;
        let permit = permit?;
        offload(|| {
            if let Some(Reading::Event(event)) = self.readings.pop_front() {
                self.renderer.render(&event, frames);
            }
        })
        .await;
        self.unsent = permit.hold((), frames.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::{
        base::{Namespace, Timestamp},
        events::Reading,
        fairness::on_behalf_of,
        thread::{Event, EventKind},
    };

    struct Comments;

    impl Render for Comments {
        fn render(&mut self, _: &Event, out: &mut Frames) {
            out.comment("an event");
        }

        fn shows_state(&self) -> bool {
            false
        }
    }

    #[tokio::test]
    async fn a_heartbeat_does_not_cost_a_large_frame_its_place_in_line() {
        let kind = EventKind::Custom("x".repeat(LARGE).into());
        let large = Event { id: EventId(1), at: Timestamp::now(), namespace: Namespace::ROOT, kind };
        let (mut backlog, mut frames) = (Backlog::new(Comments), Frames::default());
        backlog.readings.push_back(Reading::Event(large.into()));

        on_behalf_of(crate::base::Owner::from_key("streamer"), async {
            let earlier = Permit::wait().await;
            // The future is dropped here, as it is at a heartbeat.
            assert!(backlog.render(&mut frames).now_or_never().is_none());
            let mut later = Box::pin(Permit::wait());
            assert!((&mut later).now_or_never().is_none());
            drop(earlier);
            timeout(Duration::from_secs(60), backlog.render(&mut frames)).await.unwrap().unwrap();
        })
        .await;

        assert_eq!(frames.take(), b": an event\n\n");
    }
}
