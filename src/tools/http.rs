//! A tool that makes one HTTP request.

use std::{borrow::Cow, time::Duration};

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    RequestBuilder, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{
    DEFAULT_OUTPUT_BYTES, DEFAULT_TIMEOUT_SECONDS, Faults,
    body::Body,
    intake::Intake,
    request_body::{BodyOptions, BodyTemplate},
    saving::Destination,
};
use crate::{
    agent::{TokenReply, ToolError, ToolOutput},
    base::{
        IdempotencyKey, Seconds, Secret, cause_of, credentials, header, http_client, http_client_without_redirects,
        redact, web_url,
    },
    domain::{Template, Unfilled, Values, as_text},
};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ERROR_BODY: usize = 16 << 10;
const IN_DOUBT: &str = "The request may still have had its effect.";
const FORM: &str = "application/x-www-form-urlencoded";
/// All that has a meaning in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The request. In `url`, `query`, `headers` and `body`, `{name}` stands for an argument or for one of
/// `user`, `tenant`, `agent`, `assistant_id`, `thread_id`, `run_id`, `claims.NAME` and `context.FIELD`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpOptions {
    /// Braces may stand in its path and query only. Values are percent-encoded, and one in the path cannot be empty,
    /// `.` or `..`.
    pub url: Secret,
    /// Default: `POST`. Arguments that no braces use are the JSON body, or for `GET` and `DELETE` the query.
    #[serde(default)]
    pub method: Method,
    /// Added to the URL's query. A pair whose argument was not given is left out. A list gives a pair for each item.
    #[serde(default)]
    pub query: IndexMap<String, Secret>,
    /// Sent with the request. One whose argument was not given is left out.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// The JSON to send, in place of the arguments. A text that is just `{name}` takes the value's own type, a field
    /// whose argument was not given is left out, and no value can change the structure. With a form's `content-type` in
    /// `headers`, it is sent as a form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<BodyOptions>,
    /// Seconds for the whole call. Default: 120.
    pub timeout: Option<Seconds>,
    /// The reply is cut after this many bytes, and an error's body after 16 KiB. An image or a PDF that is larger is an
    /// error. Default: 10 MiB.
    pub max_response_bytes: Option<usize>,
}

/// An HTTP method.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Method {
    Get,
    #[default]
    Post,
    Put,
    Patch,
    Delete,
}

impl From<Method> for reqwest::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Get => Self::GET,
            Method::Post => Self::POST,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
        }
    }
}

pub(super) struct Request {
    method: Method,
    url: Template,
    query: Vec<(String, Template)>,
    headers: Vec<(String, Template)>,
    body: Option<BodyTemplate>,
    timeout: Duration,
    limit: usize,
    has_callback: bool,
}

struct Reply {
    /// Where it came from.
    url: Url,
    status: StatusCode,
    content_type: String,
    body: Vec<u8>,
    /// There was more than `body`.
    cut: bool,
}

impl Request {
    pub fn new(options: &HttpOptions, parameters: &[&str], has_callback: bool, faults: &mut Faults) -> Option<Self> {
        let url = faults.check("http.url", Template::parse(options.url.expose(), parameters).and_then(with_fixed_host));
        if options.body.is_some() && options.method == Method::Get {
            faults.add("http.body", "a `GET` has no body; use `query`, or another `method`");
        }
        Some(Self {
            method: options.method,
            body: options.body.as_ref().map(|body| BodyTemplate::new(body, parameters, faults)),
            query: faults.templates("http.query", &options.query, parameters),
            headers: faults.headers("http.headers", &options.headers, parameters),
            timeout: Seconds::or(options.timeout, DEFAULT_TIMEOUT_SECONDS),
            limit: options.max_response_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES),
            has_callback,
            url: url?,
        })
    }

    pub async fn send(
        &self,
        values: Values<'_>,
        key: Option<IdempotencyKey>,
        token: Option<Secret>,
        intake: &Intake<'_>,
        destination: &Destination<'_>,
    ) -> Result<TokenReply, ToolError> {
        let templates = || [&self.url].into_iter().chain(self.query.iter().chain(&self.headers).map(|pair| &pair.1));
        let unused = values.args.iter().filter(|(name, _)| !templates().any(|template| template.uses(name)));
        let mut rest: IndexMap<_, _> = unused.collect();
        let has_body = self.body.is_some() || !matches!(self.method, Method::Get | Method::Delete);
        let url = self.url(values, if has_body { IndexMap::new() } else { std::mem::take(&mut rest) })?;
        let mut headers = fill_headers(&self.headers, values)?;
        headers.extend(token.as_ref().and_then(bearer));

        // A 401 from where a redirect leads would pass for a refusal of this request, which would then be sent again.
        let follows_redirects = token.is_none() || self.method == Method::Get;
        let client = match follows_redirects {
            true => http_client(&url, CONNECT_TIMEOUT).await,
            false => http_client_without_redirects(&url, CONNECT_TIMEOUT).await,
        };
        let mut request = client.map_err(ToolError::Failed)?.request(self.method.into(), url.clone());
        if let Some(key) = key {
            request = request.header("idempotency-key", key.to_string());
        }
        if let Some(template) = &self.body {
            let body = template.fill(values)?.unwrap_or_default();
            let is_form = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(FORM.as_bytes()));
            request = if is_form { request.body(as_form(&body)) } else { request.json(&body) };
        } else if has_body {
            request = request.json(&rest);
        }
        let reply = intake.within(self.timeout, self.exchange(request.headers(headers.clone()), intake)).await;
        let reply = reply.ok_or_else(|| self.timed_out())?.map_err(|fault| self.failure(fault))?;
        // A gateway that has given up says nothing of the server behind it, which may yet call back.
        if self.has_callback && matches!(reply.status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT) {
            return Err(ToolError::InDoubt(format!("HTTP {}. {IN_DOUBT}", reply.status)));
        }
        if reply.status.is_redirection() && !follows_redirects {
            return Err(ToolError::InDoubt(format!("HTTP {}. The redirect is not followed. {IN_DOUBT}", reply.status)));
        }
        // After a redirect, the first request may have had its effect.
        let is_turned_away = reply.status == StatusCode::UNAUTHORIZED && reply.url == url;
        let output = self.output(reply, &headers, destination).await;
        Ok(if is_turned_away { TokenReply::Unauthorized(output) } else { TokenReply::Result(output) })
    }

    async fn exchange(&self, request: RequestBuilder, intake: &Intake<'_>) -> reqwest::Result<Reply> {
        let response = request.send().await?;
        let (url, status) = (response.url().clone(), response.status());
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_owned();
        let limit = if status.is_success() { self.limit } else { self.limit.min(LONGEST_ERROR_BODY) };
        let (body, cut) = read_body(response, limit, intake).await?;
        Ok(Reply { url, status, content_type, body, cut })
    }

    async fn output(&self, reply: Reply, headers: &HeaderMap, destination: &Destination<'_>) -> ToolOutput {
        let Reply { status, content_type, body: bytes, cut, .. } = reply;
        let body = Body { bytes: &bytes, cut, content_type: &content_type };
        let in_body = self.body.as_ref().map(BodyTemplate::credentials).unwrap_or_default();
        let without_credentials = |text| redact(text, credentials(headers).chain(in_body.iter().copied()));
        let complaint = || format!("HTTP {status}\n{}", without_credentials(body.text_or_note()));
        match status.as_u16() {
            300..400 => ToolOutput::refusal(format!("HTTP {status}. A redirect to another host is not followed.")),
            408 | 429 | 500.. => ToolOutput::error(complaint().trim_end()),
            ..200 | 400.. => ToolOutput::refusal(complaint().trim_end()),
            _ if bytes.is_empty() && !cut && matches!(destination, Destination::Model) => {
                ToolOutput::success(format!("HTTP {status}"))
            }
            _ => destination.take(body, without_credentials).await,
        }
    }

    fn url(&self, values: Values, more: IndexMap<&String, &Value>) -> Result<Url, Unfilled> {
        let url = self.url.fill_with(values, encode)?;
        let mut url = Url::parse(&url).map_err(|_| Unfilled::Unfit("url".to_owned(), "is not valid once filled in"))?;
        for (name, template) in &self.query {
            for value in template.spread(values)? {
                url.query_pairs_mut().append_pair(name, &value);
            }
        }
        for (name, value) in more.into_iter().filter(|(_, value)| !value.is_null()) {
            // Many servers take the last of two pairs, so an argument could replace the config's.
            if url.query_pairs().any(|(taken, _)| taken == **name) {
                return Err(Unfilled::Unfit(name.clone(), "is not an argument that can be set"));
            }
            for item in items_of(value) {
                url.query_pairs_mut().append_pair(name, &as_text(item));
            }
        }
        Ok(url)
    }

    fn timed_out(&self) -> ToolError {
        ToolError::InDoubt(format!("The request timed out after {:?}. {IN_DOUBT}", self.timeout))
    }

    fn failure(&self, fault: reqwest::Error) -> ToolError {
        match (fault.is_connect(), fault.is_timeout(), cause_of(fault)) {
            (true, _, cause) => {
                ToolError::Failed(format!("The tool's server could not be reached, so nothing was sent: {cause}."))
            }
            (_, true, _) => self.timed_out(),
            (_, _, cause) => ToolError::InDoubt(format!("The tool's server broke off: {cause}. {IN_DOUBT}")),
        }
    }
}

/// The start of a body, and whether there was more than `limit` bytes of it.
async fn read_body(mut response: Response, limit: usize, intake: &Intake<'_>) -> reqwest::Result<(Vec<u8>, bool)> {
    let declared = response.content_length().map(|length| usize::try_from(length).unwrap_or(limit).min(limit));
    let (most, mut body) = (declared.unwrap_or(limit), Vec::new());
    intake.make_room(declared.unwrap_or(0), most).await;
    while let Some(chunk) = response.chunk().await? {
        let room = limit - body.len();
        body.extend_from_slice(&chunk[..chunk.len().min(room)]);
        if chunk.len() > room {
            return Ok((body, true));
        }
        intake.make_room(body.len(), most).await;
    }
    Ok((body, false))
}

/// A list is a pair for each item, and what lies deeper is JSON.
fn as_form(body: &Value) -> String {
    let mut form = url::form_urlencoded::Serializer::new(String::new());
    for (name, value) in body.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        form.extend_pairs(items_of(value).iter().map(|item| (name, as_text(item))));
    }
    form.finish()
}

fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn with_fixed_host(url: Template) -> Result<Template, String> {
    let after_scheme = url.prefix().split_once("://").map(|(_, rest)| rest.trim_start_matches('/'));
    if !url.is_fixed() && !after_scheme.is_some_and(|rest| rest.contains(['/', '?'])) {
        return Err("braces may stand only in the path and the query, so that no value can change the host".to_owned());
    }
    web_url(url.prefix()).map(|_| url)
}

fn encode<'v>(before: &str, value: &'v str) -> Result<Cow<'v, str>, &'static str> {
    // No encoding keeps these from naming another route.
    if matches!(value, "" | "." | "..") && !before.contains('?') {
        return Err("goes in the URL's path, so it cannot be empty, `.` or `..`");
    }
    Ok(utf8_percent_encode(value, RESERVED).into())
}

/// `None` cannot happen: a token that fits no header is not stored.
pub(super) fn bearer(token: &Secret) -> Option<(HeaderName, HeaderValue)> {
    header("authorization", &format!("Bearer {}", token.expose())).ok()
}

pub(super) fn fill_headers(headers: &[(String, Template)], values: Values) -> Result<HeaderMap, Unfilled> {
    let mut filled = HeaderMap::new();
    for (name, template) in headers {
        let unfit =
            |_| Unfilled::Unfit(name.clone(), "is a header, so it can hold only printable ASCII, with no line break");
        filled.extend(template.fill(values)?.map(|value| header(name, &value).map_err(unfit)).transpose()?);
    }
    Ok(filled)
}
