//! Reads a provider's errors, and says what can be done about each.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::ModelErrorKind::{self, ContextOverflow, Refused, Transient};

/// What providers say, in lower case, of a request that is too long.
const OVERFLOW_PHRASES: &[&str] = &[
    "prompt is too long",
    "exceed context limit",
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "input tokens exceed the configured limit",
    "exceeds the maximum number of tokens allowed",
    "exceeds the available context size",
    "maximum prompt length",
    "reduce the length of the messages",
    "input is too long",
    "greater than the context length",
    "exceeded model token limit",
    "is longer than the model's context length",
    "contextwindowexceedederror",
    "context window exceeded",
    "context limit exceeded",
];

/// Faults that come with a status worth retrying, and that no wait of seconds will clear.
const LASTING_PHRASES: &[&str] = &["insufficient_quota", "spend_limit_reached", "input is not supported"];

/// Why one attempt at a call gave no reply.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Failure {
    pub kind: ModelErrorKind,
    /// Completes a sentence that starts with the provider's name.
    pub what: String,
    /// How long the provider asked us to wait.
    pub wait: Option<Duration>,
    /// Something in the request's body was at fault, so a request without it may pass.
    pub blames_body: bool,
}

impl Failure {
    pub fn transient(what: impl Into<String>) -> Self {
        Self { kind: Transient, what: what.into(), wait: None, blames_body: false }
    }

    pub fn refused(what: impl Into<String>) -> Self {
        Self { kind: Refused, ..Self::transient(what) }
    }

    pub fn unreadable(fault: serde_json::Error) -> Self {
        Self::transient(format!("sent an event that cannot be read: {fault}"))
    }

    /// For an answer whose status is not a success.
    pub fn of_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps its errors in a list at times.
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json);
        let mut failure = Self::new(status, error, body, &format!("answered {status}"));

        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        failure.kind = match (failure.kind, header("x-should-retry")) {
            (Refused, Some("true")) => Transient,
            (Transient, Some("false")) => Refused,
            (kind, _) => kind,
        };
        let millis = header("retry-after-ms").and_then(seconds).map(|wait| wait / 1000);
        let asked = header("retry-after").and_then(|wait| seconds(wait).or_else(|| time_until(wait)));
        Self { wait: millis.or(asked).or(failure.wait), ..failure }
    }

    /// For an error object that came inside a stream.
    pub fn in_stream(error: &Value) -> Self {
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let named = [&error["code"], &error["type"]].into_iter().find_map(|name| status_named(name.as_str()?));
        let status = code.and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code)).or(named);
        let body = error.to_string();
        let unnamed = if mentions(&body, OVERFLOW_PHRASES) { 400 } else { 500 };
        Self::new(status.unwrap_or(unnamed), error, &body, "failed during its reply")
    }

    fn new(status: u16, error: &Value, body: &str, happening: &str) -> Self {
        let lasting = mentions(body, LASTING_PHRASES);
        let kind = match status {
            413 => ContextOverflow,
            400 | 422 if mentions(body, OVERFLOW_PHRASES) => ContextOverflow,
            408 | 409 | 429 | 500.. if !lasting => Transient,
            _ => Refused,
        };
        let mut details = error["details"].as_array().into_iter().flatten();
        let wait = details.find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?));
        let said = error["message"].as_str().or(error.as_str()).unwrap_or(body).trim();
        let what = if said.is_empty() { happening.to_owned() } else { format!("{happening}: {said}") };
        // OpenRouter answers 404 when no host of a model takes images.
        let blames_body = matches!(status, 400 | 415 | 422 | 500) || status == 404 && mentions(body, &["input"]);
        Self { kind, what, wait, blames_body: blames_body && kind == Refused }
    }

    /// Whether the provider objects to reasoning that was sent back to it.
    pub fn blames_reasoning(&self) -> bool {
        self.blames_body && mentions(&self.what, &["signature", "thinking", "reasoning", "encrypted"])
    }
}

fn status_named(name: &str) -> Option<u16> {
    Some(match name {
        "invalid_request_error" | "invalid_prompt" | "invalid_image" | "content_filter" => 400,
        "authentication_error" => 401,
        "billing_error" => 402,
        "permission_error" => 403,
        "not_found_error" => 404,
        "request_too_large" => 413,
        "rate_limit_error" | "rate_limit_exceeded" => 429,
        _ => return None,
    })
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

fn time_until(date: &str) -> Option<Duration> {
    let then = jiff::fmt::rfc2822::parse(date).ok()?.timestamp();
    Some(jiff::Timestamp::now().duration_until(then).try_into().unwrap_or_default())
}
