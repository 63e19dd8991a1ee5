//! `/a2a/{assistant_id}`: tasks from other agents, by the A2A protocol. A task is a chain, and its context a named thread.

use axum::{extract::State, http::HeaderMap, response::Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Api, ApiResult, Caller,
    error::is_mendable,
    event_writer::{EventWriter, written_events},
    extract::{AnyBody, Path, PublicUrl, header},
    reply::{json, large_json, large_json_bytes},
    runs::traceparent,
    sse,
};
use crate::{
    base::{ChainId, Object},
    domain::{ErrorCode, Idempotency, IfMissing, RunRequest, Scope, StateInput, WrittenFile},
    events::{ReadFrom, Reader},
    fairness::Held,
    middleware::StructuredResponse,
    service::{ChainRecord, Service, ServiceError, if_found},
    thread::View,
    wire::{
        self,
        a2a::{self, Method, Renderer, RpcError, RpcRequest, SendMessage, SendResult, TaskQuery, TaskView},
    },
};

/// Each event of a stream repeats the ids of its request and its context.
const MAX_ID_BYTES: usize = 1024;

const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(super) async fn get_card(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    PublicUrl(base): PublicUrl,
) -> ApiResult {
    let assistant = api.service.assistant(&caller.scope, &name).await?;
    let url = format!("{base}/a2a/{}", utf8_percent_encode(&name, NOT_IN_A_NAME));
    json(a2a::card(&assistant, &url, api.credentials.is_some()))
}

pub(super) async fn answer_a2a(
    State(api): State<Api>,
    caller: Caller,
    Path(assistant): Path<String>,
    PublicUrl(public_url): PublicUrl,
    headers: HeaderMap,
    AnyBody(body): AnyBody,
) -> ApiResult {
    api.service.assistant(&caller.scope, &assistant).await?;
    let id = match &body["id"] {
        id @ (Value::Null | Value::Number(_)) => id.clone(),
        Value::String(id) if id.len() <= MAX_ID_BYTES => json!(id),
        _ => {
            let refusal =
                RpcError::invalid_request(format!("`id` is a number, or text of at most {MAX_ID_BYTES} bytes"));
            return json(a2a::failure(&Value::Null, &refusal));
        }
    };
    let call = Call { service: api.service, scope: caller.scope, assistant, public_url, id: id.clone() };
    match call.answer(body, &headers).await {
        Ok(reply) => Ok(reply),
        Err(Refusal::Rpc(error)) => json(a2a::failure(&id, &error)),
        Err(Refusal::Http(error)) => Err(error),
    }
}

enum Refusal {
    Rpc(RpcError),
    /// One that a client or a proxy acts on by its status, such as a quota's.
    Http(ServiceError),
}

impl From<RpcError> for Refusal {
    fn from(error: RpcError) -> Self {
        Self::Rpc(error)
    }
}

impl From<ServiceError> for Refusal {
    fn from(error: ServiceError) -> Self {
        if is_mendable(&error) || error.code == ErrorCode::Forbidden {
            Self::Rpc(RpcError::invalid_params(error))
        } else {
            Self::Http(error)
        }
    }
}

/// One JSON-RPC request.
struct Call {
    service: Service,
    scope: Scope,
    assistant: String,
    public_url: String,
    id: Value,
}

/// What a task is shown from.
struct Shown {
    view: Held<View>,
    files: Held<Vec<WrittenFile>>,
}

impl Call {
    async fn answer(self, body: Value, headers: &HeaderMap) -> Result<Response, Refusal> {
        let request: RpcRequest = wire::read(body).map_err(RpcError::invalid_request)?;
        if let Some(version) = header(headers, a2a::VERSION_HEADER)?.filter(|it| it.split('.').next() != Some("1")) {
            Err(RpcError::unsupported_version(version))?;
        }
        let method = request.method()?;
        if matches!(method, Method::SendMessage | Method::SendStreamingMessage) {
            let sent: SendMessage = params(request.params)?;
            let (task, reader) = self.start(&sent, headers).await?;
            let (waits, history_length) = (!sent.configuration.return_immediately, sent.configuration.history_length);
            return Ok(match method {
                Method::SendMessage => sse::eventually(self.result(task, waits, history_length)),
                _ => written_events(move |out| self.stream(out, task, Some(reader), history_length)),
            });
        }
        let TaskQuery { id, history_length } = params(request.params)?;
        let mut task = self.task(&id).await?;
        if method == Method::SubscribeToTask {
            if task.chain.status.is_over() {
                Err(RpcError::unsupported("the task has ended; GetTask has its result"))?;
            }
            return Ok(written_events(move |out| self.stream(out, task, None, history_length)));
        }
        if method == Method::CancelTask {
            task = self.service.cancel_chain(&self.scope, task.chain.id).await.map_err(|error| match error.code {
                ErrorCode::RunEnded | ErrorCode::ThreadBusy => RpcError::not_cancelable(error).into(),
                _ => Refusal::from(error),
            })?;
        }
        let shown = self.read(&task).await?;
        let reply = || a2a::success(&self.id, self.view(&task, &shown).task(history_length));
        Ok(large_json(shown.weight(), reply).await?)
    }

    async fn task(&self, id: &str) -> Result<ChainRecord, Refusal> {
        let id = id.parse().map_err(|_| RpcError::task_not_found())?;
        let found = if_found(self.service.chain(&self.scope, id).await)?;
        Ok(found.ok_or_else(RpcError::task_not_found)?)
    }

    /// A message that is sent again, with the same id and parts, gets the run that it made the first time.
    async fn start(&self, sent: &SendMessage, headers: &HeaderMap) -> Result<(ChainRecord, Reader), Refusal> {
        let message = &sent.message;
        if sent.configuration.task_push_notification_config.is_some() {
            Err(RpcError::no_push_notifications())?;
        } else if message.message_id.is_empty() {
            Err(RpcError::invalid_params("`message.messageId` is missing"))?;
        } else if message.context_id.len() > MAX_ID_BYTES {
            Err(RpcError::invalid_params(format!("`message.contextId` has at most {MAX_ID_BYTES} bytes")))?;
        }
        let digest = wire::digest(json!([self.assistant, message, sent.metadata]));
        let mut request = RunRequest::new(&self.assistant, None, StateInput::default());
        // No header can hold a line break, so no client's own key is one of these.
        request.idempotency = Some(Idempotency { key: format!("a2a\n{digest}"), request: digest.clone() });
        let reader = match self.service.earlier_run(&self.scope, &request).await? {
            Some(earlier) => self.service.read_run(earlier, ReadFrom::Start).await?,
            None => {
                self.aim(&mut request, sent, &digest).await?;
                request.if_missing = IfMissing::Reject;
                request.context = sent.context().map_err(RpcError::invalid_params)?;
                request.options.traceparent = traceparent(headers);
                self.service.start_and_read_run(&self.scope, request).await?
            }
        };
        let chain = reader.record().run.spec.options.chain.ok_or_else(RpcError::task_not_found)?;
        Ok((self.service.chain(&self.scope, chain).await?, reader))
    }

    /// Gives a request its thread, its chain and its work.
    async fn aim(&self, request: &mut RunRequest, sent: &SendMessage, digest: &str) -> Result<(), Refusal> {
        let (task_id, context_id) = (&sent.message.task_id, &sent.message.context_id);
        if task_id.is_empty() {
            let chain = ChainId::generate();
            request.work = sent.first_work(chain).map_err(RpcError::invalid_params)?;
            // Copies that come together must not each make a thread.
            let made_up = || Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{}\n{digest}", self.scope.owner).as_bytes());
            let name = if context_id.is_empty() { made_up().to_string() } else { context_id.clone() };
            request.thread = Some(self.service.named_thread(&self.scope, &name).await?.id);
            request.options.chain = Some(chain);
            // An answer would take the task that asked over.
            request.may_answer = false;
            return Ok(());
        }
        let chain = self.task(task_id).await?.chain;
        if chain.status.is_over() {
            Err(RpcError::unsupported("the task has ended; to go on, send the message with only its `contextId`"))?;
        } else if !context_id.is_empty() && *context_id != chain.thread_name {
            Err(RpcError::invalid_params("the task is not in that context"))?;
        }
        request.work = sent.further_work(&chain.status).map_err(RpcError::invalid_params)?;
        request.thread = Some(chain.thread);
        request.options.chain = Some(chain.id);
        Ok(())
    }

    async fn result(
        self,
        mut task: ChainRecord,
        waits: bool,
        history_length: Option<usize>,
    ) -> ApiResult<bytes::Bytes> {
        if waits {
            task = self.service.settled_chain(&self.scope, task).await?;
        }
        let shown = self.read(&task).await?;
        let result = || SendResult::Task(self.view(&task, &shown).task(history_length).into());
        large_json_bytes(shown.weight(), || a2a::success(&self.id, result())).await
    }

    /// Follows a task until it ends or needs a person. One that is joined while it needs a person is followed past that.
    async fn stream(
        self,
        out: EventWriter,
        mut task: ChainRecord,
        mut reader: Option<Reader>,
        history_length: Option<usize>,
    ) -> ApiResult<()> {
        let mut renderer = Renderer::new(self.id.clone(), &task.chain);
        let shown = self.read(&task).await?;
        out.write(shown.weight(), |frames| renderer.start(&self.view(&task, &shown), history_length, frames)).await?;
        drop(shown);
        let is_subscription = reader.is_none();
        if !is_subscription && !task.chain.status.goes_on_by_itself() {
            return Ok(());
        }
        loop {
            if task.latest.run.ending.is_none() {
                let reader = match reader.take().filter(|reader| reader.record().run.id == task.latest.run.id) {
                    Some(own) => own,
                    None => self.service.read_run(task.latest.clone(), ReadFrom::Start).await?,
                };
                renderer = out.follow(reader, renderer).await?;
                task = self.service.chain(&self.scope, task.chain.id).await?;
            } else {
                task = self.service.changed_chain(&self.scope, &task).await?;
            }
            if task.latest.run.ending.is_some() {
                let shown = self.read(&task).await?;
                out.write(shown.weight(), |frames| renderer.update(&self.view(&task, &shown), frames)).await?;
            }
            if !task.chain.status.goes_on_by_itself() {
                return Ok(());
            }
        }
    }

    async fn read(&self, task: &ChainRecord) -> ApiResult<Shown> {
        let files = self.service.files_of_chain(&self.scope, task).await?;
        Ok(Shown { view: self.service.view_of_chain(&self.scope, task).await?, files })
    }

    fn view<'a>(&'a self, task: &'a ChainRecord, Shown { view, files }: &'a Shown) -> TaskView<'a> {
        let structured = view.key(StructuredResponse::KEY);
        TaskView { chain: &task.chain, view, structured, files, public_url: &self.public_url }
    }
}

impl Shown {
    fn weight(&self) -> usize {
        Held::weight(&self.view) + Held::weight(&self.files)
    }
}

fn params<T: DeserializeOwned>(params: Object) -> Result<T, RpcError> {
    wire::read(params.into()).map_err(RpcError::invalid_params)
}
