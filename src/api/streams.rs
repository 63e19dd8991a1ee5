//! Following a run, or all the runs of a thread.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Path, Query, header},
    runs::{CancelOnDisconnect, RunBody, located},
    sse::{self, Backlog, Source},
};
use crate::{
    base::{EventId, RunId, ThreadId},
    domain::{Run, StreamMode},
    events::{AwaitedThread, ReadFrom, Reader, Reading, ThreadFrom, ThreadReader},
    service::ServiceError,
    wire::stream::{Frames, ModeRenderer, ProtocolRenderer, RelayRenderer, Render, Subscription, ThreadMode},
};

pub(super) async fn stream_run(State(api): State<Api>, caller: Caller, sent: RunBody) -> ApiResult {
    let (cancels, reader) = (sent.cancels, api.service.start_and_read_run(&caller.scope, sent.request).await?);
    let run = &reader.record().run.clone();
    let source = RunSource::new(reader, &[], CancelOnDisconnect::new(&api, &caller, run, cancels));
    Ok(located(run, "stream", sse::events(source, Frames::default())))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct JoinStreamQuery {
    /// Only these of the run's modes.
    stream_mode: Vec<StreamMode>,
    /// Hanging up cancels the run.
    cancel_on_disconnect: bool,
    /// For a client that cannot set the header, which wins over this.
    last_event_id: Option<String>,
}

pub(super) async fn join_run_stream(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
    Query(query): Query<JoinStreamQuery>,
    headers: HeaderMap,
) -> ApiResult {
    let record = api.service.run(&caller.scope, thread, run).await?;
    let could_be_ours = |id: EventId| id.epoch() <= record.epochs.map(|(_, last)| last).unwrap_or_default();
    let (cursor, mut frames) = cursor(&headers, query.last_event_id.as_deref(), could_be_ours)?;
    let run = record.run.clone();
    let reader = api.service.read_run(record, cursor.map_or(ReadFrom::Now, ReadFrom::After)).await?;
    let cancel_guard = CancelOnDisconnect::new(&api, &caller, &run, query.cancel_on_disconnect);
    let mut source = RunSource::new(reader, &query.stream_mode, cancel_guard);
    // Only a 204 stops an `EventSource`. The JavaScript SDK fails on one, but does not send this
    // `Accept`. The Python SDK does send it, and takes a 204 that has the right type.
    if run.ending.is_some() && header(&headers, "accept")? == Some("text/event-stream") {
        while frames.is_empty() && source.fill(&mut frames).await? {}
        if frames.is_empty() {
            return Ok(located(&run, "stream", (StatusCode::NO_CONTENT, [(CONTENT_TYPE, "text/event-stream")])));
        }
    }
    Ok(located(&run, "stream", sse::events(source, frames)))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ThreadStreamQuery {
    /// `run_modes`, if absent.
    stream_modes: Vec<ThreadMode>,
    /// The same, as the Python SDK names it.
    stream_mode: Vec<ThreadMode>,
    /// For a client that cannot set the header, which wins over this.
    last_event_id: Option<String>,
}

pub(super) async fn stream_thread(
    State(api): State<Api>,
    caller: Caller,
    Path(thread): Path<ThreadId>,
    Query(query): Query<ThreadStreamQuery>,
    headers: HeaderMap,
) -> ApiResult {
    let thread = api.service.thread(&caller.scope, thread).await?;
    let (cursor, frames) = cursor(&headers, query.last_event_id.as_deref(), |id| id.epoch() <= thread.epoch)?;
    let reader = api.service.read_thread(thread, cursor.map_or(ThreadFrom::Now, ThreadFrom::After)).await?;
    let modes = [query.stream_modes, query.stream_mode].concat();
    let renderer = move |run: &Run| RelayRenderer::new(run, &modes);
    Ok(sse::events(
        ThreadSource { thread: Followed::Open(reader.into()), renderer, run: None, tells_gaps: true },
        frames,
    ))
}

pub(super) async fn stream_thread_events(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Body(subscription): Body<Subscription>,
) -> ApiResult {
    subscription.check().map_err(ServiceError::bad_request)?;
    let since = subscription.since.filter(|seq| *seq > 0).map(EventId);
    let from = since.map_or(ThreadFrom::CurrentRun, ThreadFrom::After);
    let thread = match api.service.find_thread(&caller.scope, id).await? {
        Some(thread) => Followed::Open(api.service.read_thread(thread, from).await?.into()),
        None => Followed::Awaited(api.service.await_thread(caller.scope, id)),
    };
    let renderer = move |run: &Run| ProtocolRenderer::new(run, subscription.clone());
    // Without a cursor the client has read the state, and has asked for no event in particular.
    Ok(sse::events(ThreadSource { thread, renderer, run: None, tells_gaps: since.is_some() }, Frames::after(since)))
}

/// The last frame that a client has, or `None` for one that wants only new ones, and the frames to start with.
fn cursor(
    headers: &HeaderMap,
    in_query: Option<&str>,
    could_be_ours: impl Fn(EventId) -> bool,
) -> ApiResult<(Option<EventId>, Frames)> {
    let given = header(headers, "last-event-id")?.or(in_query);
    let cursor = given.and_then(|given| match given {
        "-1" | "0" | "0-0" | "-" => Some(EventId::default()),
        id => id.parse().ok().map(EventId).filter(|id| id.0 > 0 && could_be_ours(*id)),
    });
    let mut frames = Frames::after(cursor);
    if given.is_some() && cursor.is_none() {
        frames.gap("unknown_id");
    }
    Ok((cursor, frames))
}

struct RunSource {
    reader: Reader,
    backlog: Backlog<ModeRenderer>,
    cancel_guard: CancelOnDisconnect,
}

impl RunSource {
    fn new(reader: Reader, only: &[StreamMode], cancel_guard: CancelOnDisconnect) -> Self {
        Self { backlog: Backlog::new(ModeRenderer::new(&reader.record().run, only)), reader, cancel_guard }
    }
}

impl Source for RunSource {
    async fn fill(&mut self, frames: &mut Frames) -> Result<bool, ServiceError> {
        self.backlog.mark_sent();
        if self.backlog.readings.is_empty() {
            match self.reader.next().await {
                Ok(Some(readings)) => self.backlog.readings = readings.into(),
                over => {
                    self.cancel_guard.disarm();
                    return Ok(over.map(|_| false)?);
                }
            }
        }
        // The client has not gone if its stream is cut for want of memory.
        self.backlog.render(frames).await.inspect_err(|_| self.cancel_guard.disarm())?;
        Ok(true)
    }
}

struct ThreadSource<F, R> {
    thread: Followed,
    /// Makes the renderer for each run.
    renderer: F,
    run: Option<(RunId, Backlog<R>)>,
    tells_gaps: bool,
}

enum Followed {
    /// A client may open its stream ahead of the command that makes the thread.
    Awaited(AwaitedThread),
    Open(Box<ThreadReader>),
}

impl Followed {
    async fn reader(&mut self) -> Result<&mut ThreadReader, ServiceError> {
        loop {
            match self {
                Self::Open(reader) => return Ok(reader),
                Self::Awaited(awaited) => *self = Self::Open(awaited.open().await?.into()),
            }
        }
    }
}

impl<F: Fn(&Run) -> R + Send + 'static, R: Render + 'static> Source for ThreadSource<F, R> {
    async fn fill(&mut self, frames: &mut Frames) -> Result<bool, ServiceError> {
        if let Some((_, backlog)) = &mut self.run {
            backlog.mark_sent();
        }
        if self.run.as_ref().is_none_or(|(_, backlog)| backlog.readings.is_empty()) {
            let (record, mut readings) = self.thread.reader().await?.next().await?;
            readings.retain(|reading| self.tells_gaps || !matches!(reading, Reading::Gap));
            self.run.take_if(|(id, _)| *id != record.run.id);
            let start = || (record.run.id, Backlog::new((self.renderer)(&record.run)));
            self.run.get_or_insert_with(start).1.readings = readings.into();
        }
        if let Some((_, backlog)) = &mut self.run {
            backlog.render(frames).await?;
        }
        Ok(true)
    }
}
