//! Reads a provider's errors, and says what can be done about each.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::ModelErrorKind::{self, ContextOverflow, Refused, Transient};
use crate::base::retry_after;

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
    "context window exceeds limit",
    "range of input length should be",
    "prompt too long",
    "exceeds the context length",
    "exceeded max context length",
    "prompt exceeds max length",
    "while limit is",
    "longer than the maximum model length",
    "too many total text bytes",
    "request too large",
];

/// Faults that come with a status worth retrying, and that no wait of seconds will clear.
const LASTING_PHRASES: &[&str] = &["insufficient_quota", "spend_limit_reached", "input is not supported"];

/// Groq answers 400 with these when its model wrote a call or JSON that cannot be parsed.
const BAD_OUTPUT_CODES: &[&str] = &["tool_use_failed", "output_parse_failed", "json_validate_failed"];

const WRONG_KEY: &str = "check the key or the credentials, and that they are for this provider";
const BILLING: &str = "add credit to the account, or raise its spending limit";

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
    /// The model gave no answer by chance. It is asked again, but this is no outage to wait out.
    pub is_fluke: bool,
    pub remedy: Option<&'static str>,
}

impl Failure {
    pub fn transient(what: impl Into<String>) -> Self {
        Self { kind: Transient, what: what.into(), wait: None, blames_body: false, is_fluke: false, remedy: None }
    }

    pub fn refused(what: impl Into<String>) -> Self {
        Self { kind: Refused, ..Self::transient(what) }
    }

    pub fn fluke(what: impl Into<String>) -> Self {
        Self { is_fluke: true, ..Self::transient(what) }
    }

    pub fn full_window() -> Self {
        Self { kind: ContextOverflow, ..Self::transient("ran out of room in the model's context window") }
    }

    pub fn silence(read_timeout: Duration) -> Self {
        Self::transient(format!("sent nothing for {read_timeout:?}, its `read_timeout`"))
            .with_remedy("raise `read_timeout`, or look for a proxy that holds streams back")
    }

    /// For a failure whose own words say what to do.
    pub fn advising(what: impl Into<String>) -> Self {
        Self::refused(what).with_remedy("do so, and check again")
    }

    pub fn with_remedy(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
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
        Self { wait: millis.or(retry_after(headers)).or(failure.wait), ..failure }
    }

    /// For an error object that came inside a stream.
    pub fn in_stream(error: &Value) -> Self {
        Self::in_stream_or(error, 500)
    }

    /// The same from OpenAI's Responses, where the few codes that are worth another try are all known.
    pub fn in_responses_stream(error: &Value) -> Self {
        Self::in_stream_or(error, if error["code"].is_string() { 403 } else { 500 })
    }

    fn in_stream_or(error: &Value, usual_status: u16) -> Self {
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let named = [&error["code"], &error["type"]].into_iter().find_map(|name| status_named(name.as_str()?));
        let status = code.and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code)).or(named);
        let body = error.to_string();
        let unnamed = if mentions(&body, OVERFLOW_PHRASES) { 400 } else { usual_status };
        Self::new(status.unwrap_or(unnamed), error, &body, "failed during its reply")
    }

    fn new(status: u16, error: &Value, body: &str, happening: &str) -> Self {
        let lasting = mentions(body, LASTING_PHRASES);
        let kind = match status {
            413 => ContextOverflow,
            400 | 422 | 500 if mentions(body, OVERFLOW_PHRASES) => ContextOverflow,
            // It alone is over the limit on tokens a minute, so it would never get its turn.
            429 if mentions(body, &["request too large"]) => ContextOverflow,
            408 | 409 | 429 | 500.. if !lasting => Transient,
            _ => Refused,
        };
        let said = error["message"].as_str().or(error.as_str()).unwrap_or(body).trim();
        let what = if said.is_empty() { happening.to_owned() } else { format!("{happening}: {said}") };
        if BAD_OUTPUT_CODES.iter().any(|code| error["code"] == *code) {
            return Self::fluke(what);
        }
        let mut details = error["details"].as_array().into_iter().flatten();
        let wait = details.find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?));
        // OpenRouter answers 404 when no host of a model takes images.
        let is_bad_request = matches!(status, 400 | 415 | 422 | 500) || status == 404 && mentions(body, &["input"]);
        let blames_body = is_bad_request && kind == Refused || status == 413;
        Self {
            kind,
            what,
            wait: wait.or_else(|| wait_named_in(said)),
            blames_body,
            is_fluke: false,
            remedy: remedy(status, body),
        }
    }

    /// Whether the provider objects to reasoning that was sent back to it.
    pub fn blames_reasoning(&self) -> bool {
        self.blames_body
            && mentions(
                &self.what,
                &["signature", "thinking", "reasoning", "encrypted", "server_tool", "web_search", "citation"],
            )
    }
}

fn remedy(status: u16, body: &str) -> Option<&'static str> {
    Some(match status {
        _ if mentions(body, &["insufficient_quota", "spend_limit", "credit balance"]) => BILLING,
        400 if mentions(body, &["/v1/responses"]) => "set the provider's `api` to `openai-responses`",
        400 if mentions(body, &["api key", "api_key"]) => WRONG_KEY,
        400 | 422 if mentions(body, &["temperature", "top_p"]) => "remove `temperature` and `top_p`",
        400 | 422 if mentions(body, &["max_completion_tokens"]) => "set the provider's `max_tokens_field`",
        400 | 422 if mentions(body, &["max_tokens", "max_output_tokens"]) => "set a `max_tokens` that the model allows",
        400 | 422 if mentions(body, &["thinking", "effort"]) => "change or remove `thinking`, its budget or `effort`",
        400 if mentions(body, &["inference profile"]) => {
            "put the region before the model's name, as in `us.anthropic.…`"
        }
        400 | 403 if mentions(body, &["web search", "web_search", "web fetch", "web_fetch"]) => {
            "turn that tool on at the provider, or take it out of `server_tools`"
        }
        401 if !mentions(body, &["lacks the required"]) => WRONG_KEY,
        402 => BILLING,
        401 | 403 => "give this key or identity access to the model, in this region",
        404 | 405 => "check the model's name, and the provider's `base_url` and `api`",
        429 => "wait and try again, or ask the provider for a higher rate limit",
        500.. => "the fault is on the provider's side; try again later",
        _ => return None,
    })
}

fn status_named(name: &str) -> Option<u16> {
    Some(match name {
        "invalid_request_error" | "invalid_prompt" | "content_filter" | "validationException" => 400,
        _ if name.contains("image") => 400,
        "authentication_error" => 401,
        "billing_error" => 402,
        "permission_error" | "accessDeniedException" | "data_residency_mismatch" => 403,
        _ if name.contains("policy") => 403,
        "not_found_error" => 404,
        "request_too_large" => 413,
        "rate_limit_error" | "rate_limit_exceeded" | "throttlingException" | "slow_down" => 429,
        "server_error" | "vector_store_timeout" | "server_is_overloaded" => 500,
        _ => return None,
    })
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// As in `Please try again in 1m2.5s.`, or `Please retry after 20 seconds.`
fn wait_named_in(message: &str) -> Option<Duration> {
    let (_, rest) = ["try again in ", "retry after ", "retry in "].iter().find_map(|cue| message.split_once(cue))?;
    let words: Vec<_> = rest.split(' ').take(2).map(|word| word.trim_end_matches(['.', ','])).collect();
    let wait = words.first()?.parse::<jiff::SignedDuration>().or_else(|_| words.join(" ").parse());
    wait.ok()?.try_into().ok()
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}
