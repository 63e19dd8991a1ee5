//! Calling a model over HTTP: what is the same for every API.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use reqwest::{
    Response,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use url::Url;

use super::{
    Api, MediaKind, Model, ModelError, ModelErrorKind, ModelInfo, ModelOptions, ModelRequest, ModelSpec, ReplyStream,
    catalog::{self, Facts},
    conversation::{Conversation, Rules},
    dialect::{Ask, Dialect},
    draft::{Draft, Pause},
    endpoint::{Endpoint, Vendor},
    extra_body::with_fields,
    failure::Failure,
    media::Media,
    reader::{LONGEST_ERROR_BODY, Reader},
    run_headers::Filled,
    scaling::scale_images,
    server_tools,
};
use crate::{
    base::{OptionFault, Secret, cause_of, credentials, header_map, http_client, read_capped, redact, texts_in},
    fairness::offload_if_large,
    thread::{Finish, Message, Withheld},
};

/// A provider that asks for a longer wait gets this one.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_ERROR_MESSAGE: usize = 1_000;
/// A reply that the provider has paused this often counts as cut.
const MOST_PAUSES: usize = 10;

pub(super) struct Remote<D> {
    endpoint: Arc<Endpoint>,
    info: ModelInfo,
    facts: Facts,
    options: ModelOptions,
    server_tools: Vec<Value>,
    /// The names of parameters must keep to Anthropic's rule.
    needs_plain_names: bool,
    url: Url,
    headers: HeaderMap,
    dialect: PhantomData<fn() -> D>,
}

/// A request, as it is being sent.
struct Sending<'a> {
    request: &'a ModelRequest,
    for_run: &'a Filled,
    withheld: Withheld,
    body: Bytes,
}

impl<D: Dialect> Remote<D> {
    pub fn new(endpoint: &Arc<Endpoint>, spec: &ModelSpec, options: &ModelOptions) -> Result<Self, OptionFault> {
        let mut url = endpoint.base_url.clone();
        D::route(&mut url, &spec.model, endpoint.cloud);
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in D::HEADERS {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        headers.extend(endpoint.headers.clone());
        headers.extend(header_map(&options.headers)?);
        let (api, facts) = (endpoint.api_for(spec, options), Facts::of(spec));
        endpoint.check_serves(api, &spec.model)?;
        let server_tools = server_tools::definitions(options.server_tools.as_deref().unwrap_or_default(), api);
        Ok(Self {
            endpoint: endpoint.clone(),
            info: catalog::describe(spec, api, options),
            facts,
            options: options.clone(),
            server_tools: server_tools.map_err(|fault| OptionFault::new("server_tools", fault))?,
            needs_plain_names: api == Api::Anthropic || facts.is_claude,
            url,
            headers,
            dialect: PhantomData,
        })
    }

    /// The body, and what it holds that could be withheld.
    pub fn encode(
        &self,
        request: &ModelRequest,
        withheld: Withheld,
        pause: Option<&Pause>,
    ) -> Result<(Bytes, Withheld), Failure> {
        let Self { endpoint, info, facts, options, .. } = self;
        let rules = Rules {
            api: D::API,
            takes: &|media| self.takes(media),
            short_ids: endpoint.vendor == Vendor::Mistral,
            plain_names: self.needs_plain_names,
            ends_on_reply: pause == Some(&Pause::Turn),
        };
        let conversation = Conversation::new(request, &rules, withheld);
        // One of the agent's own tools takes the place of the provider's of that name.
        let is_free = |tool: &&Value| request.tools.iter().all(|own| tool["name"] != own.name());
        let server_tools = self.server_tools.iter().filter(|_| request.with_server_tools).filter(is_free).collect();
        let ask = Ask { request, conversation, info, facts, options, endpoint, server_tools, pause };
        let mut body = serde_json::to_vec(&D::body(&ask));
        if !options.extra_body.is_empty() {
            body = body.and_then(|body| with_fields(&body, &options.extra_body));
        }
        let body = body.map_err(|fault| Failure::refused(format!("cannot be sent the request as JSON: {fault}")))?;
        Ok((body.into(), ask.conversation.holds))
    }

    fn takes(&self, media: &Media) -> bool {
        let is_too_large = |data: &str| media.kind == MediaKind::Image && data.len() > self.largest_image();
        let is_allowed = self.options.media.as_ref().is_none_or(|all| all.contains(&media.kind));
        is_allowed && D::takes(media) && !media.base64().is_some_and(is_too_large)
    }

    fn largest_image(&self) -> usize {
        D::largest_image(self.endpoint.cloud)
    }

    /// Sends one body until it is answered, or fails in a way that another try will not mend.
    async fn persist(&self, sending: &Sending<'_>, stream: &mut dyn ReplyStream) -> Result<Message, Failure> {
        let mut waits = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(400))
            .with_max_delay(Duration::from_secs(8))
            .with_max_times(self.endpoint.max_retries as usize)
            .with_jitter()
            .build();
        loop {
            let failure = match self.attempt(sending, Draft::new(sending.request, stream)).await {
                Err(failure) if failure.kind == ModelErrorKind::Transient => failure,
                settled => return settled,
            };
            let Some(pause) = waits.next() else { return Err(failure) };
            let pause = failure.wait.map_or(pause, |asked| asked.min(LONGEST_WAIT));
            let error = self.error(&failure, sending.for_run);
            tracing::warn!(model = self.info.name, ?pause, "{error}; trying again");
            sending.request.usage_log.note_retry(&error.message);
            stream.restart();
            stream.retrying(&error, pause);
            sleep(pause).await;
        }
    }

    async fn attempt(&self, sending: &Sending<'_>, mut draft: Draft<'_>) -> Result<Message, Failure> {
        let Endpoint { turns, reply_timeout, .. } = &*self.endpoint;
        let _turn = match turns {
            Some(turns) => Some(turns.take().await),
            None => None,
        };
        let overdue = || format!("did not finish its reply in {reply_timeout:?}, its `reply_timeout`");
        let written = timeout(*reply_timeout, self.write_whole(sending, &mut draft)).await;
        written.map_err(|_| Failure::transient(overdue()))??;
        draft.check_for_answer()?;
        offload_if_large(draft.argument_bytes(), move || draft.to_message(D::API, sending.withheld)).await
    }

    /// Asks for a reply, and for the rest of it each time that the provider pauses.
    async fn write_whole(&self, sending: &Sending<'_>, draft: &mut Draft<'_>) -> Result<(), Failure> {
        let mut body = sending.body.clone();
        for _ in 0..=MOST_PAUSES {
            let response = self.send(body, sending.for_run).await?;
            Reader::<D>::new(draft, self.endpoint.cloud).read(response, self.endpoint.read_timeout).await?;
            let Some(pause) = draft.pause.take() else { return Ok(()) };
            let (mut request, mut withheld) = (sending.request.clone(), sending.withheld);
            if pause == Pause::Turn {
                // The reply so far says what was withheld before it, and must itself go whole.
                request.messages.push(draft.to_message(D::API, std::mem::take(&mut withheld))?.into());
            }
            (body, _) =
                offload_if_large(cost_of_encoding(&request), || self.encode(&request, withheld, Some(&pause))).await?;
        }
        draft.finish = Some(Finish::Length);
        draft.check_for_answer().map_err(|_| Failure::refused(format!("paused {MOST_PAUSES} times without an answer")))
    }

    /// Gives the response if its status is a success.
    async fn send(&self, body: Bytes, for_run: &Filled) -> Result<Response, Failure> {
        let Endpoint { credentials: cloud_credentials, connect_timeout, read_timeout, .. } = &*self.endpoint;
        let mut headers = self.headers.clone();
        // A model's own headers go over its provider's.
        let is_replaced = |name: &HeaderName| self.options.headers.keys().any(|own| name == own.as_str());
        for (name, value) in for_run.headers.iter().filter(|(name, _)| !is_replaced(name)) {
            headers.insert(name, value.clone());
        }
        if let Some(cloud_credentials) = cloud_credentials {
            cloud_credentials.authorize(&self.url, &mut headers, &body).await?;
        }
        let unreachable =
            |cause| format!("could not be reached at {}: {cause}", self.url.origin().ascii_serialization());
        let client = http_client(&self.url, *connect_timeout).await.map_err(unreachable).map_err(Failure::refused)?;
        let sending = client.post(self.url.clone()).headers(headers.clone()).body(body).send();
        let response = timeout(*read_timeout, sending).await.map_err(|_| Failure::silence(*read_timeout))?;
        let response = response.map_err(|fault| {
            Failure::transient(unreachable(cause_of(fault)))
                .with_remedy("check `base_url`, the network and HTTPS_PROXY")
        })?;

        let request_id = ["request-id", "x-request-id"].iter().find_map(|name| response.headers().get(*name));
        tracing::debug!(provider = self.info.provider, status = response.status().as_u16(), ?request_id, "model call");
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, answered) = (response.status().as_u16(), response.headers().clone());
        let body = timeout(*read_timeout, read_capped(response, LONGEST_ERROR_BODY)).await;
        let (body, _) = body.ok().and_then(Result::ok).unwrap_or_default();
        let failure = Failure::of_response(status, &answered, &String::from_utf8_lossy(&body));
        // A cloud's token is known only here. AWS repeats it when a signature does not match.
        Err(Failure { what: redact(failure.what, credentials(&headers)), ..failure })
    }

    /// Providers repeat keys in their errors, and clients read ours.
    fn error(&self, failure: &Failure, for_run: &Filled) -> ModelError {
        let secrets =
            credentials(&self.headers).chain(self.endpoint.key.iter().chain(&for_run.values).map(Secret::expose));
        let mut what = redact(failure.what.clone(), secrets.chain(self.options.extra_body.values().flat_map(texts_in)));
        what.truncate(what.floor_char_boundary(LONGEST_ERROR_MESSAGE));
        let message = format!("the provider `{}` {what}", self.info.provider);
        ModelError { kind: failure.kind, message, remedy: failure.remedy, is_fluke: failure.is_fluke }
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
        let for_run = self.endpoint.run_headers.fill(request.run.as_deref());
        let for_run = &for_run.map_err(|failure| self.error(&failure, &Filled::default()))?;
        let mut request = request.clone();
        scale_images(&mut request.messages, self.largest_image()).await;
        let (mut withheld, mut held) = (Withheld::default(), None);
        loop {
            let encoded = offload_if_large(cost_of_encoding(&request), || self.encode(&request, withheld, None)).await;
            let (body, holds) = encoded.map_err(|failure| self.error(&failure, for_run))?;
            let held = *held.get_or_insert(holds);
            let failure = match self.persist(&Sending { request: &request, for_run, withheld, body }, stream).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let error = self.error(&failure, for_run);
            let Some(more) = withholding_more(withheld, held, &failure) else { return Err(error) };
            withheld = more;
            tracing::warn!(model = self.info.name, ?withheld, "{error}; trying again with less");
            request.usage_log.note_retry(&error.message);
            stream.restart();
        }
    }
}

/// For deciding whether to encode a request on the spot. Its text is only copied, which is about four times as fast as
/// parsing it, and a thread of its own would cost as much as the work.
fn cost_of_encoding(request: &ModelRequest) -> usize {
    request.weight() / 4
}

/// What to leave out next of all that a request `held`. Old media make way for new first, since a provider that limits
/// their number or size would be content without either.
fn withholding_more(tried: Withheld, held: Withheld, failure: &Failure) -> Option<Withheld> {
    if held.reasoning && !tried.reasoning && failure.blames_reasoning() {
        return Some(Withheld { reasoning: true, ..tried });
    }
    let steps = [(false, false), (true, false), (false, true), (true, true)];
    let mut later = steps.into_iter().skip_while(|step| *step != (tried.old_media, tried.new_media)).skip(1);
    let (old_media, new_media) = later.find(|(old, new)| (held.old_media || !old) && (held.new_media || !new))?;
    failure.blames_body.then_some(Withheld { old_media, new_media, ..tried })
}
