//! Starting, awaiting, listing and cancelling runs.

use axum::{
    extract::{FromRequest, FromRequestParts, Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_LOCATION, LOCATION},
    },
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Api, ApiError, ApiResult, Caller,
    extract::{AnyBody, Body, Path, Query, header, parse_body},
    paging::{Paging, Selection},
    reply::{json, large_json, large_json_bytes, no_content},
    sse,
};
use crate::{
    base::{Namespace, RunId, ThreadId, object_weight},
    domain::{CancelAction, Idempotency, Run, RunStatus, Scope},
    fairness::{Held, Permit},
    runs::Planned,
    store::{RunRecord, Store, StoreError},
    thread::{Ending, Failure},
    wire::{self, Limit, OnDisconnect, Unfinished, Values},
};

const MAX_BATCH: usize = 1000;
const MAX_KEY_BYTES: usize = 255;
const TRACEPARENT_BYTES: usize = 55;

/// A request for a run: on the thread in the path, or on a new one if the path has none.
pub(super) struct RunRequest {
    thread: Option<ThreadId>,
    body: wire::RunCreate,
    idempotency: Option<Idempotency>,
    traceparent: Option<String>,
}

impl FromRequest<Api> for RunRequest {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> ApiResult<Self> {
        #[derive(Deserialize)]
        struct InPath {
            thread_id: Option<ThreadId>,
        }

        let (mut parts, body) = request.into_parts();
        let Path(InPath { thread_id }) = Path::from_request_parts(&mut parts, api).await?;
        let key = idempotency_key(&parts.headers)?;
        let traceparent = header(&parts.headers, "traceparent").unwrap_or_default();
        let traceparent = traceparent.filter(|given| given.len() == TRACEPARENT_BYTES).map(str::to_owned);
        let request = parse_body(Request::from_parts(parts, body), |body| Self::new(thread_id, body, key)).await?;
        Ok(Self { traceparent, ..request })
    }
}

impl RunRequest {
    fn new(thread: Option<ThreadId>, body: Value, key: Option<String>) -> Result<Self, String> {
        let idempotency = key.map(|key| {
            let mut request = serde_json::json!([thread, body]);
            request.sort_all_objects();
            Idempotency { key, request: BASE64_STANDARD_NO_PAD.encode(Sha256::digest(request.to_string())) }
        });
        Ok(Self { thread, body: wire::read(body)?, idempotency, traceparent: None })
    }

    /// Whether the run is to be cancelled if its client goes away.
    pub fn cancels(&self) -> bool {
        self.body.on_disconnect == OnDisconnect::Cancel
    }

    /// The run that an earlier sending made. Ask before planning: that run may have moved the
    /// thread on to where this request no longer fits.
    pub async fn earlier_run(&self, api: &Api, caller: &Caller) -> ApiResult<Option<RunRecord>> {
        Ok(api.store().repeated(&caller.scope, self.idempotency.as_ref()).await?)
    }

    pub async fn plan(self, api: &Api, caller: &Caller) -> ApiResult<Planned> {
        api.check_metadata(&self.body.metadata)?;
        let mut planned = api.runs.plan(&caller.scope, self.thread, self.body).await?;
        planned.run.idempotency = self.idempotency;
        planned.run.spec.options.traceparent = self.traceparent.or(planned.run.spec.options.traceparent);
        Ok(planned)
    }

    async fn start(self, api: &Api, caller: &Caller) -> ApiResult<RunRecord> {
        if let Some(earlier) = self.earlier_run(api, caller).await? {
            return Ok(earlier);
        }
        let planned = self.plan(api, caller).await?;
        Ok(api.runs.start(&caller.scope, planned.run, planned.decisions).await?.record)
    }
}

fn idempotency_key(headers: &HeaderMap) -> ApiResult<Option<String>> {
    match header(headers, "idempotency-key")? {
        Some(key) if key.len() > MAX_KEY_BYTES => {
            Err(ApiError::Invalid(format!("`Idempotency-Key` may have at most {MAX_KEY_BYTES} characters")))
        }
        key => Ok(key.map(str::to_owned)),
    }
}

/// Cancels a run when dropped, if that is what its client asked for should it go away.
pub(super) struct CancelOnDisconnect(Option<(Store, Scope, ThreadId, RunId)>);

impl CancelOnDisconnect {
    pub fn new(api: &Api, caller: &Caller, run: &Run, cancels: bool) -> Self {
        Self(cancels.then(|| (api.store().clone(), caller.scope.clone(), run.thread_id, run.id)))
    }

    /// The reply is ending, and not because the client left.
    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDisconnect {
    fn drop(&mut self) {
        if let Some(((store, scope, thread, run), runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(async move {
                if let Err(error) = cancel_if_active(&store, &scope, thread, run, CancelAction::Interrupt).await {
                    tracing::warn!(%run, %error, "cannot cancel a run whose client has gone");
                }
            });
        }
    }
}

fn address(run: &Run) -> String {
    format!("/threads/{}/runs/{}", run.thread_id, run.id)
}

/// Names the run, and the route below it to ask after a dropped connection.
pub(super) fn located(run: &Run, rejoin: &str, reply: impl IntoResponse) -> Response {
    let address = address(run);
    ([(LOCATION, format!("{address}/{rejoin}")), (CONTENT_LOCATION, address)], reply).into_response()
}

pub(super) async fn create_run(State(api): State<Api>, caller: Caller, request: RunRequest) -> ApiResult {
    let run = request.start(&api, &caller).await?.run;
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
        _ => return Err(ApiError::Invalid(format!("expected an array of 1 to {MAX_BATCH} requests for runs"))),
    };
    let (key, mut plans, mut runs) = (idempotency_key(&headers)?, Vec::new(), Vec::new());
    let (mut memory, most) = (Held::<()>::default(), api.runs.limits().memory_bytes() / 4);
    for (at, body) in bodies.into_iter().enumerate() {
        // No header can hold a line break, so no client's own key is one of these.
        let request = RunRequest::new(None, body, key.as_ref().map(|key| format!("{key}\n{at}")));
        let planned = async { request.map_err(ApiError::Invalid)?.plan(&api, &caller).await };
        let planned = planned.await.map_err(|error| match error {
            ApiError::Invalid(fault) => ApiError::Invalid(format!("request {at} of the batch: {fault}")),
            other => other,
        })?;
        // Each run has its own copy of its assistant's settings, however short the body is.
        let spec = &planned.run.spec;
        let tags = spec.options.tags.iter().map(|tag| size_of::<String>() + tag.len()).sum::<usize>();
        let weight = memory.weight() + object_weight(&spec.context) + object_weight(&spec.metadata) + tags;
        if weight > most {
            return Err(ApiError::TooLarge(format!(
                "the runs of the batch have more than {} MiB of context and metadata (`limits.memory_mb`); send fewer",
                most >> 20
            )));
        }
        memory = Permit::for_about(weight).await?.hold((), weight);
        plans.push(planned);
    }
    for (at, planned) in plans.into_iter().enumerate() {
        let started = api.runs.start(&caller.scope, planned.run, None).await.map_err(|error| match error {
            StoreError::Full(fault) => StoreError::Full(format!("only the first {at} were accepted: {fault}")),
            other => other,
        });
        runs.push(wire::Run::from(&started?.record.run));
    }
    large_json(memory.weight(), || runs).await
}

pub(super) async fn wait_for_run(State(api): State<Api>, caller: Caller, request: RunRequest) -> ApiResult {
    let cancels = request.cancels();
    let record = request.start(&api, &caller).await?;
    Ok(result(api, &caller, record, cancels))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct JoinQuery {
    cancel_on_disconnect: bool,
}

pub(super) async fn join_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
    Query(query): Query<JoinQuery>,
) -> ApiResult {
    let record = api.store().run(&caller.scope, thread, run).await?;
    Ok(result(api, &caller, record, query.cancel_on_disconnect))
}

fn result(api: Api, caller: &Caller, record: RunRecord, cancels: bool) -> Response {
    let mut cancel_guard = CancelOnDisconnect::new(&api, caller, &record.run, cancels);
    let headers = located(&record.run, "join", ()).into_parts().0;
    let json = sse::eventually(async move {
        let ended = api.runs.wait(&record).await;
        cancel_guard.disarm();
        let failure = match ended {
            Ok((Ending::Failed(failure), _)) => failure,
            Ok((_, state)) => {
                let view = state.view(&Namespace::ROOT);
                return large_json_bytes(state.weight(), || Values::with_interrupts(&view)).await;
            }
            Err(gone @ StoreError::NotFound(_)) => Failure::new("NotFoundError", gone.to_string()),
            Err(error) => return Err(error.into()),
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
    let (thread, paging) =
        (api.store().thread(&caller.scope, thread).await?.key, Paging::new(query.limit, query.offset));
    let (runs, fields) =
        (api.store().list_runs(thread, query.status, paging.probe()).await?, Selection::new(query.select));
    paging.found(0..runs.len()).reply(runs, move |run| fields.encode(wire::Run::from(run))).await
}

pub(super) async fn get_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
) -> ApiResult {
    let run = api.store().held_run(&caller.scope, thread, run).await?;
    large_json(run.weight(), || wire::Run::from(&*run)).await
}

pub(super) async fn steer_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
    Body(request): Body<wire::RunSteer>,
) -> ApiResult {
    json(wire::Steered { message_ids: api.runs.steer(&caller.scope, thread, run, request.input).await? })
}

pub(super) async fn delete_run(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
) -> ApiResult {
    api.store().delete_run(&caller.scope, thread, run).await?;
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
    let record = api.store().run(&caller.scope, thread, run).await?;
    api.store().cancel(&caller.scope, thread, run, query.action).await?;
    if !query.wait {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    api.runs.wait(&record).await?;
    json(wire::Empty {})
}

pub(super) async fn cancel_runs(
    State(api): State<Api>,
    caller: Caller,
    Query(query): Query<CancelQuery>,
    Body(which): Body<wire::RunsCancel>,
) -> ApiResult {
    let (store, scope) = (api.store(), &caller.scope);
    let runs: Vec<_> = match which {
        wire::RunsCancel { thread_id: Some(thread), run_ids: Some(runs), status: None } => {
            store.thread(scope, thread).await?;
            runs.into_iter().map(|run| (thread, run)).collect()
        }
        wire::RunsCancel { thread_id: None, run_ids: None, status: Some(status) } => {
            let status = match status {
                Unfinished::Pending => Some(RunStatus::Pending),
                Unfinished::Running => Some(RunStatus::Running),
                Unfinished::All => None,
            };
            // Newest first, so that cancelling one does not start the run that is queued behind it.
            store.active_run_ids(scope, status).await?.into_iter().rev().collect()
        }
        _ => return Err(ApiError::Invalid("give either `thread_id` with `run_ids`, or `status`".to_owned())),
    };
    for (thread, run) in runs {
        cancel_if_active(store, scope, thread, run, query.action).await?;
    }
    no_content()
}

async fn cancel_if_active(
    store: &Store,
    scope: &Scope,
    thread: ThreadId,
    run: RunId,
    action: CancelAction,
) -> ApiResult<()> {
    match store.cancel(scope, thread, run, action).await {
        Ok(()) | Err(StoreError::NotFound(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
