//! Starting, awaiting, listing and cancelling runs.

use axum::{
    extract::{FromRequest, FromRequestParts, Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_LOCATION, LOCATION},
    },
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Api, ApiResult, Caller,
    extract::{AnyBody, Body, Path, Query, header, parse_body},
    paging::{Paging, Selection},
    reply::{json, large_json, large_json_bytes, no_content},
    sse,
};
use crate::{
    base::{Namespace, RunId, ThreadId},
    domain::{CancelAction, ErrorCode, Idempotency, Run, RunRequest, RunStatus, Scope},
    service::{RunRecord, Service, ServiceError},
    thread::{Ending, Failure},
    wire::{self, Limit, OnDisconnect, Unfinished, Values},
};

const MAX_BATCH: usize = 1000;
const MAX_KEY_BYTES: usize = 255;
const TRACEPARENT_BYTES: usize = 55;

/// A request for a run: on the thread in the path, or on a new one if the path has none.
pub(super) struct RunBody {
    pub request: RunRequest,
    /// Whether the run is to be cancelled if its client goes away.
    pub cancels: bool,
}

impl FromRequest<Api> for RunBody {
    type Rejection = ServiceError;

    async fn from_request(request: Request, api: &Api) -> ApiResult<Self> {
        #[derive(Deserialize)]
        struct InPath {
            thread_id: Option<ThreadId>,
        }

        let (mut parts, body) = request.into_parts();
        let Path(InPath { thread_id }) = Path::from_request_parts(&mut parts, api).await?;
        let key = idempotency_key(&parts.headers)?;
        let traceparent = traceparent(&parts.headers);
        let mut sent = parse_body(Request::from_parts(parts, body), |body| Self::new(thread_id, body, key)).await?;
        sent.request.options.traceparent = traceparent;
        Ok(sent)
    }
}

impl RunBody {
    fn new(thread: Option<ThreadId>, body: Value, key: Option<String>) -> Result<Self, String> {
        let idempotency = key.map(|key| Idempotency { key, request: wire::digest(serde_json::json!([thread, body])) });
        let body: wire::RunCreate = wire::read(body)?;
        let cancels = body.on_disconnect == OnDisconnect::Cancel;
        Ok(Self { request: RunRequest { idempotency, ..body.into_request(thread)? }, cancels })
    }
}

pub(super) fn traceparent(headers: &HeaderMap) -> Option<String> {
    let given = header(headers, "traceparent").unwrap_or_default();
    given.filter(|given| given.len() == TRACEPARENT_BYTES).map(str::to_owned)
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> ApiResult<Option<String>> {
    match header(headers, "idempotency-key")? {
        Some(key) if key.len() > MAX_KEY_BYTES => {
            Err(ServiceError::invalid(format!("`Idempotency-Key` may have at most {MAX_KEY_BYTES} characters")))
        }
        key => Ok(key.map(str::to_owned)),
    }
}

/// For a protocol whose requests have no field for it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct DisconnectQuery {
    pub on_disconnect: Option<OnDisconnect>,
}

/// Cancels a run when dropped, if that is what its client asked for should it go away.
pub(super) struct CancelOnDisconnect(Option<(Service, Scope, ThreadId, RunId)>);

impl CancelOnDisconnect {
    pub fn new(api: &Api, caller: &Caller, run: &Run, cancels: bool) -> Self {
        Self(cancels.then(|| (api.service.clone(), caller.scope.clone(), run.thread_id, run.id)))
    }

    /// The reply is ending, and not because the client left.
    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDisconnect {
    fn drop(&mut self) {
        if let Some(((service, scope, thread, run), runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(async move {
                if let Err(error) = service.cancel_if_active(&scope, thread, run, CancelAction::Interrupt).await {
                    tracing::warn!(%run, error = %error.cause(), "cannot cancel a run whose client has gone");
                }
            });
        }
    }
}

pub(super) fn address(run: &Run) -> String {
    format!("/threads/{}/runs/{}", run.thread_id, run.id)
}

/// Names the run, and the route below it to ask after a dropped connection.
pub(super) fn located(run: &Run, rejoin: &str, reply: impl IntoResponse) -> Response {
    let address = address(run);
    ([(LOCATION, format!("{address}/{rejoin}")), (CONTENT_LOCATION, address)], reply).into_response()
}

pub(super) async fn create_run(State(api): State<Api>, caller: Caller, sent: RunBody) -> ApiResult {
    let run = api.service.start_run(&caller.scope, sent.request).await?.run;
    Ok(([(CONTENT_LOCATION, address(&run))], json(wire::Run::from(&run))?).into_response())
}

pub(super) async fn create_runs(
    State(api): State<Api>,
    caller: Caller,
    headers: HeaderMap,
    AnyBody(batch): AnyBody,
) -> ApiResult {
    let bodies = match batch {
        Value::Array(bodies) if (1..=MAX_BATCH).contains(&bodies.len()) => bodies,
        _ => return Err(ServiceError::invalid(format!("expected an array of 1 to {MAX_BATCH} requests for runs"))),
    };
    let key = idempotency_key(&headers)?;
    // No header can hold a line break, so no client's own key is one of these.
    let read = |(at, body)| RunBody::new(None, body, key.as_ref().map(|key| format!("{key}\n{at}")));
    let requests = bodies.into_iter().enumerate().map(read).map(|sent| Ok(sent?.request));
    let (runs, memory) = api.service.start_runs(&caller.scope, requests).await?.split();
    // Each is dropped as it is converted, since the owner is charged for one copy.
    large_json(memory.weight(), || runs.into_iter().map(|run| wire::Run::from(&run)).collect::<Vec<_>>()).await
}

pub(super) async fn wait_for_run(State(api): State<Api>, caller: Caller, sent: RunBody) -> ApiResult {
    let (cancels, record) = (sent.cancels, api.service.start_run(&caller.scope, sent.request).await?);
    Ok(result(api, &caller, record, cancels))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct JoinQuery {
    /// Hanging up cancels the run.
    cancel_on_disconnect: bool,
}

pub(super) async fn join_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
    Query(query): Query<JoinQuery>,
) -> ApiResult {
    let record = api.service.run(&caller.scope, thread, run).await?;
    Ok(result(api, &caller, record, query.cancel_on_disconnect))
}

fn result(api: Api, caller: &Caller, record: RunRecord, cancels: bool) -> Response {
    let mut cancel_guard = CancelOnDisconnect::new(&api, caller, &record.run, cancels);
    let headers = located(&record.run, "join", ()).into_parts().0;
    let json = sse::eventually(async move {
        let ended = api.service.wait_for_run(&record).await;
        cancel_guard.disarm();
        let failure = match ended {
            Ok((Ending::Failed(failure), _)) => failure,
            Ok((_, state)) => {
                let view = state.view(&Namespace::ROOT);
                return large_json_bytes(state.weight(), || Values::with_interrupts(&view)).await;
            }
            Err(gone) if gone.code == ErrorCode::NotFound => Failure::new("NotFoundError", gone.to_string()),
            Err(error) => return Err(error),
        };
        large_json_bytes(failure.message.len(), || Values::failure(&failure)).await
    });
    (headers, json).into_response()
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct RunsQuery {
    status: Option<RunStatus>,
    limit: Limit,
    offset: u32,
    /// Return only these fields.
    select: Vec<String>,
}

pub(super) async fn list_runs(
    State(api): State<Api>,
    caller: Caller,
    Path(thread): Path<ThreadId>,
    Query(query): Query<RunsQuery>,
) -> ApiResult {
    let (paging, fields) = (Paging::new(query.limit, query.offset), Selection::new(query.select));
    let runs = api.service.list_runs(&caller.scope, thread, query.status, paging.probe()).await?;
    paging.found(0..runs.len()).reply(runs, move |run| fields.encode(wire::Run::from(run))).await
}

pub(super) async fn get_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
) -> ApiResult {
    let run = api.service.held_run(&caller.scope, thread, run).await?;
    large_json(run.weight(), || wire::Run::from(&*run)).await
}

pub(super) async fn steer_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
    Body(request): Body<wire::RunSteer>,
) -> ApiResult {
    json(wire::Steered { message_ids: api.service.steer(&caller.scope, thread, run, request.input).await? })
}

pub(super) async fn delete_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
) -> ApiResult {
    api.service.delete_run(&caller.scope, thread, run).await?;
    no_content()
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct CancelQuery {
    action: CancelAction,
    /// Answer once the run has stopped. Only for a single run.
    wait: bool,
}

pub(super) async fn cancel_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
    Query(query): Query<CancelQuery>,
) -> ApiResult {
    let record = api.service.run(&caller.scope, thread, run).await?;
    api.service.cancel_run(&caller.scope, thread, run, query.action).await?;
    if !query.wait {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    api.service.wait_for_run(&record).await?;
    json(wire::Empty {})
}

pub(super) async fn cancel_runs(
    State(api): State<Api>,
    caller: Caller,
    Query(query): Query<CancelQuery>,
    Body(which): Body<wire::RunsCancel>,
) -> ApiResult {
    match which {
        wire::RunsCancel { thread_id: Some(thread), run_ids: Some(runs), status: None } => {
            api.service.cancel_runs(&caller.scope, thread, &runs, query.action).await?;
        }
        wire::RunsCancel { thread_id: None, run_ids: None, status: Some(status) } => {
            let status = match status {
                Unfinished::Pending => Some(RunStatus::Pending),
                Unfinished::Running => Some(RunStatus::Running),
                Unfinished::All => None,
            };
            api.service.cancel_all_runs(&caller.scope, status, query.action).await?;
        }
        _ => return Err(ServiceError::invalid("give either `thread_id` with `run_ids`, or `status`")),
    }
    no_content()
}
