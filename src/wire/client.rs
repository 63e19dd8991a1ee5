//! A client for this API, as harnessd or another server of it answers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt, future::ready, stream::try_unfold};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header::HeaderMap};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sse_stream::SseByteStream;
use url::Url;

use super::{Approval, Decisions, Run, Turn, Wait, read_from};
use crate::{
    base::{Object, RunId, ThreadId, WaitId},
    domain::StateInput,
    thread::Message,
};

/// For a whole request that is not a stream.
const DEADLINE: Duration = Duration::from_secs(30);
/// A stream has a heartbeat every 5 seconds, so one that is silent for this long is dead.
const SILENCE: Duration = Duration::from_secs(20);
/// The most that is read of one reply, or of one event of a stream.
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    base: Url,
    headers: HeaderMap,
}

/// No message holds the URL or a header, either of which may be a secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("the server could not be reached: {0}")]
    Unreachable(String),
    #[error("the server answered {status}: {detail}")]
    Refused { status: StatusCode, detail: String },
    #[error("the server's answer could not be read: {0}")]
    Unreadable(String),
}

impl ClientError {
    /// Whether the same request may work later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused { status, .. } => matches!(status.as_u16(), 429 | 502..=504),
            Self::Unreadable(_) => false,
        }
    }
}

impl From<reqwest::Error> for ClientError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(anyhow::Error::from(error.without_url()).root_cause().to_string())
    }
}

/// A thread's newest state.
#[derive(Debug, Deserialize)]
pub(crate) struct RemoteState {
    pub values: StateInput,
    /// Each is `{id, value}`. On another kind of server the value may be anything.
    #[serde(default)]
    pub interrupts: Vec<Value>,
}

impl RemoteState {
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Arc<Message>> {
        self.values.put_messages()
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct ListedAgent {
    pub name: String,
    /// Why it cannot run.
    pub unavailable: Option<String>,
}

/// One event of a run's stream.
#[derive(Debug)]
pub(crate) struct StreamPart {
    pub event: String,
    pub data: Value,
    pub id: Option<String>,
}

impl Client {
    /// `headers` go with every request.
    pub fn new(http: reqwest::Client, base: Url, headers: HeaderMap) -> Self {
        Self { http, base, headers }
    }

    /// Does nothing if the thread exists, so it is safe to repeat.
    pub async fn create_thread(&self, thread: ThreadId, metadata: &Object) -> Result<(), ClientError> {
        let body = json!({ "thread_id": thread, "metadata": metadata, "if_exists": "do_nothing" });
        send(self.request(Method::POST, "threads").json(&body).timeout(DEADLINE)).await.map(drop)
    }

    /// With a key, harnessd makes one run however often this is repeated.
    pub async fn create_run(&self, thread: ThreadId, run: &Value, key: Option<&str>) -> Result<Run, ClientError> {
        let request = self.request(Method::POST, &format!("threads/{thread}/runs")).json(run);
        fetch(key.into_iter().fold(request, |request, key| request.header("idempotency-key", key))).await
    }

    pub async fn run(&self, thread: ThreadId, run: RunId) -> Result<Run, ClientError> {
        fetch(self.request(Method::GET, &format!("threads/{thread}/runs/{run}"))).await
    }

    /// Newest first.
    pub async fn runs(&self, thread: ThreadId, limit: usize) -> Result<Vec<Run>, ClientError> {
        fetch(self.request(Method::GET, &format!("threads/{thread}/runs")).query(&[("limit", limit)])).await
    }

    /// `filters` are the query parameters of `GET /runs`.
    pub async fn search_runs(&self, filters: &[(&str, &str)]) -> Result<Vec<Value>, ClientError> {
        fetch(self.request(Method::GET, "runs").query(filters)).await
    }

    pub async fn run_usage(&self, thread: ThreadId, run: RunId) -> Result<Value, ClientError> {
        fetch(self.request(Method::GET, &format!("threads/{thread}/runs/{run}/usage"))).await
    }

    pub async fn call(&self, thread: ThreadId, run: RunId, call: &str) -> Result<Value, ClientError> {
        fetch(self.request(Method::GET, &path_of(&format!("threads/{thread}/runs/{run}/calls"), call))).await
    }

    pub async fn turns(&self, thread: ThreadId) -> Result<Vec<Turn>, ClientError> {
        fetch(self.request(Method::GET, &format!("threads/{thread}/turns"))).await
    }

    pub async fn state(&self, thread: ThreadId) -> Result<RemoteState, ClientError> {
        fetch(self.request(Method::GET, &format!("threads/{thread}/state"))).await
    }

    /// A run that has already ended is refused with 404.
    pub async fn cancel(&self, thread: ThreadId, run: RunId) -> Result<(), ClientError> {
        let request = self.request(Method::POST, &format!("threads/{thread}/runs/{run}/cancel"));
        send(request.timeout(DEADLINE)).await.map(drop)
    }

    /// The state that a run left. It must have ended, or be about to.
    pub async fn result(&self, thread: ThreadId, run: RunId) -> Result<StateInput, ClientError> {
        fetch(self.request(Method::GET, &format!("threads/{thread}/runs/{run}/join"))).await
    }

    pub async fn agents(&self) -> Result<Vec<ListedAgent>, ClientError> {
        fetch(self.request(Method::GET, "agents")).await
    }

    /// Follows a resumable run from the event after this one, or from its start.
    pub async fn join_stream(
        &self,
        thread: ThreadId,
        run: RunId,
        after: Option<&str>,
    ) -> Result<impl Stream<Item = Result<StreamPart, ClientError>> + use<>, ClientError> {
        let request = self.request(Method::GET, &format!("threads/{thread}/runs/{run}/stream"));
        unless_silent(send(request.header("last-event-id", after.unwrap_or("-1")))).await.map(parts)
    }

    /// `filters` are the query parameters of `GET /approvals`.
    pub async fn approvals(&self, filters: &[(&str, &str)]) -> Result<Vec<Approval>, ClientError> {
        fetch(self.request(Method::GET, "approvals").query(filters)).await
    }

    pub async fn approval(&self, id: &WaitId) -> Result<Approval, ClientError> {
        fetch(self.request(Method::GET, &path_of("approvals", id))).await
    }

    pub async fn decide(&self, id: &WaitId, decisions: &Decisions) -> Result<Approval, ClientError> {
        fetch(self.request(Method::POST, &format!("{}/resume", path_of("approvals", id))).json(decisions)).await
    }

    pub async fn pending_waits(&self, thread: ThreadId) -> Result<Vec<Wait>, ClientError> {
        fetch(self.request(Method::GET, "waits").query(&[("thread_id", thread)])).await
    }

    pub async fn wait(&self, id: &WaitId) -> Result<Wait, ClientError> {
        fetch(self.request(Method::GET, &path_of("waits", id))).await
    }

    pub async fn resolve(&self, id: &WaitId, result: &str) -> Result<Wait, ClientError> {
        let request = self.request(Method::POST, &format!("{}/resolve", path_of("waits", id)));
        fetch(request.json(&serde_json::json!({ "result": result }))).await
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        self.http.request(method, url).headers(self.headers.clone())
    }
}

fn path_of(collection: &str, id: &str) -> String {
    format!("{collection}/{}", percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC))
}

async fn unless_silent<T>(reading: impl Future<Output = Result<T, ClientError>>) -> Result<T, ClientError> {
    tokio::time::timeout(SILENCE, reading).await.map_err(|_| ClientError::Unreachable("it has gone silent".into()))?
}

pub(super) async fn send(request: RequestBuilder) -> Result<Response, ClientError> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = body(response).await?;
    let detail =
        serde_json::from_slice(&body).map_or(String::from_utf8_lossy(&body), |Refusal { detail }| detail.into());
    Err(ClientError::Refused { status, detail: detail.chars().take(1000).collect() })
}

async fn body(mut response: Response) -> Result<Vec<u8>, ClientError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BYTES {
            return Err(too_large());
        }
    }
    Ok(body)
}

pub(super) async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, ClientError> {
    let body = body(send(request.timeout(DEADLINE)).await?).await?;
    read_from(&mut serde_json::Deserializer::from_slice(&body)).map_err(ClientError::Unreadable)
}

fn too_large() -> ClientError {
    ClientError::Unreadable(format!("it is larger than {} MiB", MAX_BYTES >> 20))
}

fn parts(response: Response) -> impl Stream<Item = Result<StreamPart, ClientError>> {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let chunks = try_unfold(response, async |mut response: Response| {
        let chunk = unless_silent(response.chunk().err_into()).await?;
        Ok::<_, ClientError>(chunk.map(|chunk| (chunk, response)))
    });
    let bytes = chunks.map(move |chunk| {
        let chunk = chunk?;
        if counted.fetch_add(chunk.len(), Relaxed) > MAX_BYTES { Err(too_large()) } else { Ok(chunk) }
    });
    let events = SseByteStream::new(bytes).map_err(|fault| match fault {
        sse_stream::Error::Body(cause) => cause
            .downcast::<ClientError>()
            .map_or_else(|other| ClientError::Unreachable(other.to_string()), |ours| *ours),
        other => ClientError::Unreadable(other.to_string()),
    });
    events.try_filter_map(move |event| {
        unparsed.store(0, Relaxed);
        let part = event.event.zip(event.data).map(|(name, data)| match serde_json::from_str(&data) {
            Ok(data) => Ok(StreamPart { event: name, data, id: event.id }),
            Err(fault) => Err(ClientError::Unreadable(fault.to_string())),
        });
        ready(part.transpose())
    })
}

/// The part of an error's body that other servers of this API have too.
#[derive(Deserialize)]
struct Refusal {
    detail: String,
}
