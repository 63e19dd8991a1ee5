//! Calling a model over HTTP: what is the same for every API.

use std::{marker::PhantomData, pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::FutureExt;
use indexmap::IndexMap;
use reqwest::{
    Response,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout},
};
use url::Url;

use super::{
    catalog,
    conversation::{Conversation, Rules},
    draft::Draft,
    failure::Failure,
    media::Media,
    providers::{Endpoint, Vendor},
    sse::Events,
    *,
};
use crate::{
    base::{
        Object, OptionFault, Secret, cause_of, credentials, header_map, http_client, read_capped, redact, texts_in,
    },
    fairness::offload_if_large,
    thread::{Role, Withheld},
};

/// A provider that asks for a longer wait gets this one.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_STREAM: usize = 256 << 20;
/// How long a token may be held for others to join it.
const LONGEST_BURST: Duration = Duration::from_millis(1);
const LONGEST_ERROR_BODY: usize = 64 << 10;
const LONGEST_ERROR_MESSAGE: usize = 1_000;

/// One API's way of asking and of answering. A value of it is the state of reading one reply.
pub(super) trait Dialect: Default + Send + 'static {
    /// Marks the reasoning that it stores.
    const API: &'static str;
    const HEADERS: &'static [(&'static str, &'static str)] = &[];

    /// Adds the route to the provider's base URL.
    fn route(url: &mut Url, model: &str);

    fn takes(media: &Media) -> bool;

    fn body(ask: &Ask) -> impl Serialize;

    /// Takes the data of one event.
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure>;

    /// The stream has ended.
    fn end(self, _draft: &mut Draft) {}
}

/// All that a request's body is made from.
pub(super) struct Ask<'a> {
    pub request: &'a ModelRequest,
    pub conversation: Conversation<'a>,
    pub info: &'a ModelInfo,
    pub options: &'a ModelOptions,
    pub endpoint: &'a Endpoint,
}

impl Ask<'_> {
    pub fn forces_a_call(&self) -> bool {
        self.request.must_call_tool && self.info.forced_tool_choice && !self.request.tools.is_empty()
    }
}

pub(super) struct Remote<D> {
    endpoint: Arc<Endpoint>,
    info: ModelInfo,
    options: ModelOptions,
    url: Url,
    headers: HeaderMap,
    dialect: PhantomData<fn() -> D>,
}

impl<D: Dialect> Remote<D> {
    pub fn new(endpoint: &Arc<Endpoint>, spec: &ModelSpec, options: &ModelOptions) -> Result<Self, OptionFault> {
        let mut url = endpoint.base_url.clone();
        D::route(&mut url, &spec.model);
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in D::HEADERS {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        headers.extend(endpoint.headers.clone());
        headers.extend(header_map(&options.headers)?);
        let info = catalog::describe(spec, endpoint.api, options);
        Ok(Self { endpoint: endpoint.clone(), info, options: options.clone(), url, headers, dialect: PhantomData })
    }

    /// The body, and what it holds that could be withheld.
    pub fn encode(&self, request: &ModelRequest, withheld: Withheld) -> serde_json::Result<(Bytes, Withheld)> {
        let Self { endpoint, info, options, .. } = self;
        let takes =
            |media: &Media| D::takes(media) && options.media.as_ref().is_none_or(|all| all.contains(&media.kind));
        let rules = Rules { api: D::API, takes: &takes, short_ids: endpoint.vendor == Vendor::Mistral };
        let ask = Ask { request, conversation: Conversation::new(request, &rules, withheld), info, options, endpoint };
        let mut body = serde_json::to_vec(&D::body(&ask))?;
        if !options.extra_body.is_empty() {
            body = with_fields(&body, &options.extra_body)?;
        }
        Ok((body.into(), ask.conversation.holds))
    }

    /// Sends one body until it is answered, or fails in a way that waiting will not mend.
    async fn persist(
        &self,
        body: Bytes,
        request: &ModelRequest,
        stream: &mut dyn ReplyStream,
    ) -> Result<Message, Failure> {
        let mut waits = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(400))
            .with_max_delay(Duration::from_secs(8))
            .with_max_times(self.endpoint.max_retries as usize)
            .with_jitter()
            .build();
        loop {
            let failure = match self.attempt(body.clone(), Draft::new(request, stream)).await {
                Err(failure) if failure.kind == ModelErrorKind::Transient => failure,
                settled => return settled,
            };
            let Some(pause) = waits.next() else { return Err(failure) };
            let pause = failure.wait.map_or(pause, |asked| asked.min(LONGEST_WAIT));
            tracing::warn!(model = self.info.name, ?pause, "{}; trying again", self.error(&failure));
            stream.restart();
            sleep(pause).await;
        }
    }

    async fn attempt(&self, body: Bytes, draft: Draft<'_>) -> Result<Message, Failure> {
        let Endpoint { turns, connect_timeout, read_timeout, .. } = &*self.endpoint;
        let _turn = match turns {
            Some(turns) => Some(turns.take().await),
            None => None,
        };
        let unreachable =
            |cause| format!("could not be reached at {}: {cause}", self.url.origin().ascii_serialization());
        let client = http_client(&self.url, *connect_timeout).await.map_err(unreachable).map_err(Failure::refused)?;
        let sending = client.post(self.url.clone()).headers(self.headers.clone()).body(body).send();
        let response = timeout(*read_timeout, sending).await.map_err(|_| self.silence())?;
        let response = response.map_err(|fault| Failure::transient(unreachable(cause_of(fault))))?;

        let request_id = ["request-id", "x-request-id"].iter().find_map(|name| response.headers().get(*name));
        tracing::debug!(provider = self.info.provider, status = response.status().as_u16(), ?request_id, "model call");
        if response.status().is_success() {
            return self.read(response, draft).await;
        }
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = timeout(*read_timeout, read_capped(response, LONGEST_ERROR_BODY)).await;
        let (body, _) = body.ok().and_then(Result::ok).unwrap_or_default();
        Err(Failure::of_response(status, &headers, &String::from_utf8_lossy(&body)))
    }

    async fn read(&self, mut response: Response, draft: Draft<'_>) -> Result<Message, Failure> {
        let mut reader = Reader::<D>::new(draft);
        // Putting one timer off is far cheaper than setting a new one for each token.
        let (mut silence, mut burst) = (pin!(sleep(self.endpoint.read_timeout)), Vec::new());
        while !reader.draft.closed {
            let first = tokio::select! {
                biased;
                first = response.chunk() => first,
                () = &mut silence => return Err(self.silence()),
            };
            let goes_on = gather(first, &mut response, &mut burst).await;
            silence.as_mut().reset(Instant::now() + self.endpoint.read_timeout);
            offload_if_large(burst.len(), || reader.feed(&burst)).await?;
            burst.clear();
            match goes_on {
                Ok(true) => {}
                Ok(false) => return reader.end_in_turn().await,
                Err(_) if reader.draft.closed => return reader.end_in_turn().await,
                Err(fault) => return Err(Failure::transient(format!("broke off its reply: {}", cause_of(fault)))),
            }
        }
        // Only a connection whose response was read to its end is used again. The reply does not wait for that.
        if !matches!(response.chunk().now_or_never(), Some(Ok(None))) {
            tokio::spawn(timeout(Duration::from_secs(2), read_capped(response, LONGEST_ERROR_BODY)));
        }
        reader.end_in_turn().await
    }

    fn silence(&self) -> Failure {
        Failure::transient(format!("sent nothing for {:?}, its `read_timeout`", self.endpoint.read_timeout))
    }

    /// Providers repeat keys in their errors, and clients read ours.
    fn error(&self, failure: &Failure) -> ModelError {
        let secrets = credentials(&self.headers).chain(self.endpoint.key.as_ref().map(Secret::expose));
        let mut what = redact(failure.what.clone(), secrets.chain(self.options.extra_body.values().flat_map(texts_in)));
        what.truncate(what.floor_char_boundary(LONGEST_ERROR_MESSAGE));
        ModelError::new(failure.kind, format!("the provider `{}` {what}", self.info.provider))
    }
}

#[async_trait]
impl<D: Dialect> Model for Remote<D> {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// A request that is refused over its media or its reasoning is sent again without them, since
    /// they would stay in the thread and fail every later call.
    async fn complete(&self, request: &ModelRequest, stream: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        let mut withheld = Withheld::default();
        loop {
            let encoded = offload_if_large(request.weight(), || self.encode(request, withheld)).await;
            let (body, holds) = encoded.map_err(|fault| {
                ModelError::new(ModelErrorKind::Refused, format!("the request cannot be written as JSON: {fault}"))
            })?;
            let failure = match self.persist(body, request, stream).await {
                Ok(mut reply) => {
                    if let Role::Ai(generation) = &mut reply.role {
                        generation.withheld = withheld;
                    }
                    return Ok(reply);
                }
                Err(failure) => failure,
            };
            let error = self.error(&failure);
            match holds {
                Withheld { reasoning: true, .. } if failure.blames_reasoning() => withheld.reasoning = true,
                Withheld { new_media: true, .. } if failure.blames_body => withheld.new_media = true,
                Withheld { old_media: true, .. } if failure.blames_body => withheld.old_media = true,
                _ => return Err(error),
            }
            tracing::warn!(model = self.info.name, ?withheld, "{error}; trying again with less");
            stream.restart();
        }
    }
}

/// Takes a chunk and those that came with it, so that they reach a client in one write. False once
/// the body has ended.
async fn gather(
    first: reqwest::Result<Option<Bytes>>,
    response: &mut Response,
    burst: &mut Vec<u8>,
) -> reqwest::Result<bool> {
    let (mut next, began) = (first?, Instant::now());
    while let Some(chunk) = next {
        burst.extend_from_slice(&chunk);
        // The connection's task hands over one chunk at a time, so it must run before there can be another.
        yield_now().await;
        match (began.elapsed() < LONGEST_BURST).then(|| response.chunk().now_or_never()).flatten() {
            Some(more) => next = more?,
            None => return Ok(true),
        }
    }
    Ok(false)
}

/// From the bytes of one response to its message.
pub(super) struct Reader<'a, D> {
    events: Events,
    dialect: D,
    draft: Draft<'a>,
    received: usize,
    /// The start of the body, until an event shows that it is a stream.
    opening: Option<Vec<u8>>,
}

impl<'a, D: Dialect> Reader<'a, D> {
    pub fn new(draft: Draft<'a>) -> Self {
        Self { events: Events::default(), dialect: D::default(), draft, received: 0, opening: Some(Vec::new()) }
    }

    pub fn feed(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        self.received += chunk.len();
        if self.received > LONGEST_STREAM {
            return Err(Failure::refused("sent more than 256 MiB for one reply"));
        }
        self.events.feed(chunk, |data| {
            self.opening = None;
            if self.draft.closed { Ok(()) } else { self.dialect.read(data, &mut self.draft) }
        })?;
        if let Some(opening) = self.opening.as_mut().filter(|opening| opening.len() < LONGEST_ERROR_BODY) {
            opening.extend_from_slice(chunk);
        }
        Ok(())
    }

    /// The same as [`Self::end`], which parses the arguments of all the calls.
    async fn end_in_turn(self) -> Result<Message, Failure> {
        offload_if_large(self.draft.argument_bytes(), || self.end()).await
    }

    pub fn end(mut self) -> Result<Message, Failure> {
        // Some servers leave out the blank line after their last event.
        self.feed(b"\n\n")?;
        if let Some(body) = self.opening.filter(|body| matches!(body.trim_ascii().first(), Some(b'{' | b'[' | b'<'))) {
            return Err(match serde_json::from_slice::<Value>(&body).unwrap_or_default().get("error") {
                Some(error) => Failure::in_stream(error),
                None => Failure::refused("did not answer with an event stream; check its `base_url` and `api`"),
            });
        }
        self.dialect.end(&mut self.draft);
        self.draft.into_message(D::API)
    }
}

/// Adds segments to a URL's path.
pub(super) fn extend_path(url: &mut Url, segments: &[&str]) {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
}

/// Merges fields over a JSON object. Only those that they touch are parsed.
fn with_fields(body: &[u8], fields: &Object) -> serde_json::Result<Vec<u8>> {
    let mut body: IndexMap<String, Box<RawValue>> = serde_json::from_slice(body)?;
    for (name, value) in fields {
        let mut merged = body.get(name).map_or(Ok(Value::Null), |ours| serde_json::from_str(ours.get()))?;
        merge(&mut merged, value);
        match merged {
            Value::Null => body.shift_remove(name),
            merged => body.insert(name.clone(), serde_json::value::to_raw_value(&merged)?),
        };
    }
    serde_json::to_vec(&body)
}

fn merge(base: &mut Value, over: &Value) {
    let (Some(fields), Some(changes)) = (base.as_object_mut(), over.as_object()) else { return base.clone_from(over) };
    for (name, change) in changes {
        match change {
            Value::Null => drop(fields.shift_remove(name)),
            change => merge(fields.entry(name).or_insert(Value::Null), change),
        }
    }
}
