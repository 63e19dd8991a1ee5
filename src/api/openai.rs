//! `/v1/chat/completions` and `/v1/models`: agents as the models of OpenAI's API.

use std::time::Duration;

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header::CONTENT_LOCATION},
    response::{IntoResponse, Response},
};

use super::{
    Api, ApiResult, Caller,
    error::status_of,
    event_writer::written_events,
    extract::{Path, Query, header, parse_body},
    reply::{json, large_json},
    runs::{CancelOnDisconnect, DisconnectQuery, address, idempotency_key, traceparent},
};
use crate::{
    base::Namespace,
    domain::{IfMissing, RunRequest, RunResult, Scope, StateInput, Thread},
    events::Reader,
    fairness::{Held, offload_if_large},
    middleware::StructuredResponse,
    service::{Resend, RunRecord, Service, ServiceError, if_found},
    thread::{View, WaitKind},
    wire::{
        OnDisconnect,
        openai::{ChatRequest, Completion, ErrorReply, Model, Models},
    },
};

const THREAD_HEADER: &str = "x-thread-id";

/// How long a temporary thread that has waited for a person stays, since its user may come back for the result.
const AFTER_A_WAIT: Duration = Duration::from_hours(7 * 24);

/// A refusal as OpenAI's API has them.
pub(super) struct Refusal(ServiceError);

impl From<ServiceError> for Refusal {
    fn from(error: ServiceError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, kind) = match status_of(self.0.code) {
            StatusCode::UNPROCESSABLE_ENTITY => (StatusCode::BAD_REQUEST, "invalid_request_error"),
            status @ StatusCode::UNAUTHORIZED => (status, "authentication_error"),
            status @ StatusCode::FORBIDDEN => (status, "permission_error"),
            status @ StatusCode::TOO_MANY_REQUESTS => (status, "rate_limit_error"),
            status if status.is_server_error() => (status, "server_error"),
            status => (status, "invalid_request_error"),
        };
        let code = serde_json::json!(self.0.code);
        let reply = Json(ErrorReply::new(kind, code.as_str().unwrap_or_default(), &self.0.detail));
        let (plain, _) = self.0.into_response().into_parts();
        (status, plain.headers, reply).into_response()
    }
}

pub(super) async fn list_models(State(api): State<Api>, caller: Caller) -> Result<Response, Refusal> {
    let agents = api.service.agents(&caller.scope);
    let available = agents.iter().filter(|known| known.unavailable.is_none());
    Ok(json(available.map(|known| Model::new(&known.agent.name)).collect::<Models>())?)
}

pub(super) async fn get_model(
    State(api): State<Api>,
    caller: Caller,
    name: ApiResult<Path<String>>,
) -> Result<Response, Refusal> {
    let Path(name) = name?;
    api.service.agent_of_assistant(&caller.scope, &name).await?;
    Ok(json(Model::new(&name))?)
}

pub(super) async fn create_completion(
    State(api): State<Api>,
    caller: Caller,
    query: ApiResult<Query<DisconnectQuery>>,
    sent: Request,
) -> Result<Response, Refusal> {
    let (Query(query), headers) = (query?, sent.headers().clone());
    let thread_name = header(&headers, THREAD_HEADER)?;
    let chat = parse_body(sent, |body| ChatRequest::read(body, thread_name)).await?;
    let scope = caller.scope.only_own();
    let agent = api.service.agent_of_assistant(&scope, &chat.model).await?;
    let json_key = StructuredResponse::is_used_by(&agent).then_some(StructuredResponse::KEY);
    if chat.wants_json() && json_key.is_none() {
        let name = &agent.name;
        Err(ServiceError::invalid(format!(
            "`response_format`: `{name}` answers in text; give the agent one of its own"
        )))?;
    }
    let reader = start(&api.service, &scope, &chat, &headers).await?;
    let record = reader.record().clone();

    // A chat's Stop button only hangs up. An SDK that waits for a whole answer asks again, and then finds this run.
    let is_for_this_stream_only = chat.stream && thread_name.is_none();
    let cancels = query.on_disconnect.map_or(is_for_this_stream_only, |asked| asked == OnDisconnect::Cancel);
    let mut cancel_guard = CancelOnDisconnect::new(&api, &caller, &record.run, cancels);
    let completion = Completion::new(&record.run, &chat.model, json_key);
    let (location, is_streamed, with_usage) =
        ([(CONTENT_LOCATION, address(&record.run))], chat.stream, chat.wants_usage());
    drop(chat);

    if is_streamed {
        let events = written_events(async move |out| {
            out.write(0, |frames| completion.start(frames)).await?;
            let followed = out.follow(reader, completion).await;
            cancel_guard.disarm();
            let (completion, result) = (followed?, result_of(&api.service, &scope, &record).await?);
            out.write(Held::weight(&result), |frames| completion.finish(&result, with_usage, frames)).await
        });
        return Ok((location, events).into_response());
    }
    drop(reader);
    let result = result_of(&api.service, &scope, &record).await;
    cancel_guard.disarm();
    let result = result?;
    Ok(match Completion::error(&result.ending) {
        // Clients send a request again after any 5xx, and the agent would repeat what it had done.
        Some(error) => (StatusCode::FAILED_DEPENDENCY, location, Json(error)).into_response(),
        None => (location, large_json(Held::weight(&result), || completion.whole(&result)).await?).into_response(),
    })
}

async fn start(service: &Service, scope: &Scope, chat: &ChatRequest, headers: &HeaderMap) -> ApiResult<Reader> {
    // OpenAI's SDKs count their tries.
    let is_retry = header(headers, "x-stainless-retry-count")?.is_some_and(|count| count != "0");
    if is_retry && let Some(first_try) = service.read_first_try(scope, &chat.digest).await? {
        return Ok(first_try);
    }
    let thread = match header(headers, THREAD_HEADER)? {
        Some(name) => Some(service.named_thread(scope, name).await?),
        None => thread_of_wait(service, scope, chat).await?,
    };
    if let Some(thread) = thread.as_ref().filter(|_| chat.only_looks())
        && let Some(latest) = service.read_latest_run(thread).await?
    {
        return Ok(latest);
    }
    let mut request = RunRequest::new(&chat.model, thread.as_ref().map(|it| it.id), StateInput::default());
    request.options.traceparent = traceparent(headers);
    request.if_missing = IfMissing::CreateTemporary;
    let filled = match &thread {
        None => chat.fill(&mut request, &View::default(), &[]),
        Some(thread) => {
            request.if_missing = IfMissing::Reject;
            let pending: Vec<_> =
                service.pending_waits(scope, thread.id).await?.into_iter().map(|it| it.wait).collect();
            let state = service.held_state(thread).await?;
            let fill = || chat.fill(&mut request, &state.view(&Namespace::ROOT), &pending);
            offload_if_large(Held::weight(&state), fill).await
        }
    };
    filled.map_err(ServiceError::invalid)?;
    let may_be_said_twice = !chat.has_history();
    let resend = Resend { digest: chat.digest.clone(), key: idempotency_key(headers)?, may_be_said_twice };
    service.start_or_rejoin(scope, request, resend).await
}

/// `None` if the conversation tells of no wait, or of one that is gone or is someone else's.
async fn thread_of_wait(service: &Service, scope: &Scope, chat: &ChatRequest) -> ApiResult<Option<Thread>> {
    let Some(id) = chat.wait() else { return Ok(None) };
    let Some(thread) = if_found(service.wait(scope, &id).await)?.map(|record| record.thread_id) else {
        return Ok(None);
    };
    service.find_thread(scope, thread).await
}

async fn result_of(service: &Service, scope: &Scope, record: &RunRecord) -> ApiResult<Held<RunResult>> {
    let result = service.result_of(record).await?;
    if result.view.open_waits().any(|wait| wait.kind() != WaitKind::ClientTool) {
        service.prolong_temporary(scope, record.run.thread_id, AFTER_A_WAIT).await?;
    }
    Ok(result)
}
