//! Spans by OpenTelemetry's conventions for generative AI.
//!
//! Unless they are exported they are disabled, and none of their attributes is computed.

use std::{sync::LazyLock, time::Duration};

use opentelemetry::{Array, Value, propagation::TextMapPropagator, trace::Status};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Span, trace_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::content;
use crate::{
    domain::RunInfo,
    model::ModelRequest,
    thread::{Content, Message, ToolCall},
};

/// The `tracing` target of these spans, and of nothing else.
pub(crate) const TARGET: &str = "harnessd::traces";

/// Whether spans may hold what was said.
static WITH_CONTENT: LazyLock<bool> = LazyLock::new(|| {
    std::env::var("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        .is_ok_and(|value| value.eq_ignore_ascii_case("true"))
});

fn span(operation: &'static str, subject: &str, kind: &str, describe: impl FnOnce(&Span)) -> Span {
    let span = trace_span!(
        target: TARGET, "gen_ai",
        otel.name = format!("{operation} {subject}"), otel.kind = kind, gen_ai.operation.name = operation
    );
    if !span.is_disabled() {
        describe(&span);
    }
    span
}

fn set_content(span: &Span, key: &'static str, content: impl FnOnce() -> String) {
    if *WITH_CONTENT {
        span.set_attribute(key, content::clipped(content()));
    }
}

pub(super) fn run_span(run: &RunInfo, attempt: u32) -> Span {
    span("invoke_agent", &run.spec.agent, "internal", |span| {
        if let Some(parent) = &run.spec.options.traceparent {
            let carrier = std::collections::HashMap::from([("traceparent".to_owned(), parent.clone())]);
            // It fails only where nothing exports the span.
            span.set_parent(TraceContextPropagator::new().extract(&carrier)).ok();
        }
        span.set_attribute("gen_ai.provider.name", "harnessd");
        span.set_attribute("gen_ai.agent.name", run.spec.agent.clone());
        span.set_attribute("gen_ai.agent.id", run.spec.assistant_id.to_string());
        span.set_attribute("gen_ai.conversation.id", run.thread_id.to_string());
        span.set_attribute("harnessd.run.id", run.id.to_string());
        span.set_attribute("harnessd.run.attempt", i64::from(attempt));
    })
}

pub(super) fn record_outcome(span: &Span, outcome: &'static str) {
    span.set_attribute("harnessd.run.outcome", outcome);
}

pub(crate) fn subagent_span(name: &str) -> Span {
    span("invoke_agent", name, "internal", |span| {
        span.set_attribute("gen_ai.provider.name", "harnessd");
        span.set_attribute("gen_ai.agent.name", name.to_owned());
    })
}

pub(super) fn model_span(request: &ModelRequest) -> Span {
    let model = request.model.info();
    span("chat", &model.name, "client", |span| {
        span.set_attribute("gen_ai.provider.name", conventional_name(&model.provider).to_owned());
        span.set_attribute("gen_ai.request.model", model.name.clone());
        if let Some(limit) = model.max_output_tokens {
            span.set_attribute("gen_ai.request.max_tokens", count(limit));
        }
        set_content(span, "gen_ai.system_instructions", || content::instructions(&request.system));
        set_content(span, "gen_ai.input.messages", || content::messages(request.messages.iter().map(|m| &**m)));
    })
}

/// The conventions' name for a provider, where it differs from ours. Dashboards look prices up by it.
fn conventional_name(provider: &str) -> &str {
    match provider {
        "gemini" | "google_genai" => "gcp.gemini",
        "azure_openai" => "azure.ai.openai",
        "bedrock" | "bedrock_converse" => "aws.bedrock",
        "vertex" | "google_vertexai" | "google_anthropic_vertex" => "gcp.vertex_ai",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        other => other,
    }
}

pub(super) fn record_reply(span: &Span, reply: &Message, first_piece: Option<Duration>) {
    let Some(generation) = reply.generation().filter(|_| !span.is_disabled()) else { return };
    if let Some(usage) = generation.usage {
        span.set_attribute("gen_ai.usage.input_tokens", count(usage.input));
        span.set_attribute("gen_ai.usage.output_tokens", count(usage.output));
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", count(usage.cache_read));
        span.set_attribute("gen_ai.usage.cache_creation.input_tokens", count(usage.cache_write));
        span.set_attribute("gen_ai.usage.reasoning.output_tokens", count(usage.reasoning));
    }
    if let Some(finish) = generation.finish {
        let reasons = Array::String(vec![content::finish_reason(finish).into()]);
        span.set_attribute("gen_ai.response.finish_reasons", Value::Array(reasons));
    }
    if let Some(waited) = first_piece {
        span.set_attribute("gen_ai.response.time_to_first_chunk", waited.as_secs_f64());
    }
    set_content(span, "gen_ai.output.messages", || content::messages([reply].into_iter()));
}

pub(super) fn tool_span(call: &ToolCall) -> Span {
    span("execute_tool", &call.name, "internal", |span| {
        span.set_attribute("gen_ai.tool.name", call.name.clone());
        span.set_attribute("gen_ai.tool.call.id", call.id.to_string());
        span.set_attribute("gen_ai.tool.type", "function");
        set_content(span, "gen_ai.tool.call.arguments", || serde_json::to_string(&call.args).unwrap_or_default());
    })
}

pub(super) fn record_result(span: &Span, result: &Content, failed: bool) {
    match failed {
        _ if span.is_disabled() => {}
        true => record_failure(span, "tool_error", &result.text()),
        false => set_content(span, "gen_ai.tool.call.result", || result.text().into_owned()),
    }
}

/// The message counts as content, since errors quote what they were given.
pub(crate) fn record_failure(span: &Span, kind: &str, message: &str) {
    span.set_attribute("error.type", kind.to_owned());
    span.set_status(Status::error(if *WITH_CONTENT { content::clipped(message.to_owned()) } else { String::new() }));
}

fn count(tokens: u64) -> i64 {
    tokens.try_into().unwrap_or(i64::MAX)
}
