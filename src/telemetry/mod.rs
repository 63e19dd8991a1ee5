//! Metrics and traces of runs, model calls and tool calls.

mod content;
mod metrics;
mod spans;

use std::time::{Duration, Instant};

pub(crate) use metrics::Metrics;
pub(crate) use spans::{TARGET as TRACES, record_failure, subagent_span};
use tracing::{Instrument, Span};

use crate::{
    domain::RunInfo,
    model::{ModelError, ModelErrorKind, ModelRequest, ReplyStream},
    thread::{Content, Delta, Ending, Message, ToolCall},
};

/// The log's target for the line that each request and each run ends with.
pub(crate) const ACTIVITY: &str = "harnessd::activity";

/// Calls a request's model, and records the call.
pub(crate) async fn call_model(
    metrics: &Metrics,
    request: &ModelRequest,
    stream: impl ReplyStream,
) -> Result<Message, ModelError> {
    let (model, span) = (request.model.info(), spans::model_span(request));
    let mut timed = Timed { stream, began: Instant::now(), first_piece: None };
    let reply = request.model.complete(request, &mut timed).instrument(span.clone()).await;
    let outcome = match reply.as_ref().map_err(|error| error.kind) {
        Ok(_) => "ok",
        Err(ModelErrorKind::Transient) => "transient",
        Err(ModelErrorKind::ContextOverflow) => "context_overflow",
        Err(ModelErrorKind::Refused) => "refused",
    };
    request.usage_log.note_if_empty(reply.as_ref().ok().and_then(|reply| reply.generation()?.usage));
    let usage = Some(request.usage_log.total()).filter(|usage| usage.total() > 0);
    metrics.count_model_call(model, outcome, timed.began.elapsed(), timed.first_piece, usage);
    match &reply {
        Ok(reply) => spans::record_reply(&span, reply, timed.first_piece),
        Err(error) => spans::record_failure(&span, outcome, &error.message),
    }
    reply
}

struct Timed<S> {
    stream: S,
    began: Instant,
    first_piece: Option<Duration>,
}

impl<S: ReplyStream> ReplyStream for Timed<S> {
    fn push(&mut self, delta: Delta) {
        self.first_piece.get_or_insert_with(|| self.began.elapsed());
        self.stream.push(delta);
    }

    fn restart(&mut self) {
        self.stream.restart();
    }

    fn retrying(&mut self, error: &ModelError, pause: Duration) {
        self.stream.retrying(error, pause);
    }
}

/// A tool call under way. One that is dropped, because its run paused or stopped, is not counted.
pub(crate) struct ToolWatch<'a> {
    pub span: Span,
    tool: &'a str,
    began: Instant,
}

impl<'a> ToolWatch<'a> {
    pub fn start(call: &'a ToolCall) -> Self {
        Self { span: spans::tool_span(call), tool: &call.name, began: Instant::now() }
    }

    pub fn end(self, metrics: &Metrics, result: &Content, failed: bool) {
        metrics.count_tool_call(self.tool, if failed { "error" } else { "ok" }, self.began.elapsed());
        spans::record_result(&self.span, result, failed);
    }
}

/// One attempt at a run.
pub(crate) struct RunWatch {
    pub span: Span,
    began: Instant,
}

impl RunWatch {
    pub fn start(run: &RunInfo, attempt: u32) -> Self {
        Self { span: spans::run_span(run, attempt), began: Instant::now() }
    }

    /// For when the ending has been committed.
    pub fn end(&self, metrics: &Metrics, agent: &str, ending: &Ending) {
        let outcome = match ending {
            Ending::Finished => "finished",
            Ending::Paused => "paused",
            Ending::Cancelled => "cancelled",
            Ending::Failed(failure) => {
                tracing::warn!(error = failure.error, "the run failed: {}", failure.message);
                spans::record_failure(&self.span, &failure.error, &failure.message);
                "failed"
            }
        };
        let took = self.began.elapsed();
        metrics.count_run(agent, outcome, took);
        spans::record_outcome(&self.span, outcome);
        tracing::info!(target: ACTIVITY, agent, outcome, seconds = took.as_secs_f64(), "run");
    }
}
