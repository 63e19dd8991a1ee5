//! A call that is past its gate: whether it is sent, and what becomes of its result.

use std::sync::Arc;

use tracing::Instrument;

use super::{
    Locked, RunError, Runtime, Tool, ToolEffect, ToolError, ToolOutput, callbacks, calls::deciders, limits::cut_short,
    spending::Stopwatch,
};
use crate::{
    base::Timestamp,
    fairness::{catch_panic, offload_if_large},
    files::Host,
    telemetry::ToolWatch,
    thread::{Action, ApprovalKind, Decision, DecisionKind, Review, Span, SpanEnd, ToolCall, WaitOutcome, Work},
};

pub(super) async fn send(
    call: &ToolCall,
    checked: Result<&Arc<dyn Tool>, String>,
    runtime: &Runtime,
) -> Result<ToolOutput, RunError> {
    let tool = match checked {
        Ok(tool) => tool,
        Err(_) if let Some(server) = locked_server_of(call, runtime) => {
            let cause = match server.check() {
                Ok(()) => runtime.wait_for_sign_in(&server.connection, false).await,
                // A kept call does not outlast its run's failure, so its notice is to have the cause.
                Err(fault) if runtime.is_kept() => ToolError::Failed(format!("This call did not run: {fault}.")),
                Err(fault) => fault.into(),
            };
            return not_sent(cause, runtime);
        }
        Err(reason) => return not_sent(ToolError::Failed(reason), runtime),
    };
    if runtime.is_in_doubt()
        && let Some(output) = instead_of_resending(call, &**tool, runtime).await?
    {
        return Ok(output);
    }
    let _turn = match tool.is_serial() {
        true => Some(runtime.serial_turn().await),
        false => None,
    };
    // Before its start is recorded. A call whose callback is open has no need of a token to get its result.
    if let Some(connection) = tool.connection().filter(|_| runtime.open_callback().is_none())
        && let Err(cause) = runtime.token(connection).await
    {
        return not_sent(cause, runtime);
    }
    runtime.check_still_wanted()?;
    if !runtime.has_begun() {
        runtime.activation().check_budgets(Work::Tool, runtime.call_index()).await?;
    }
    let stopwatch = time(call, runtime);
    let outcome = start(call, &**tool, runtime).await;
    match &outcome {
        Ok(output) => finish(stopwatch, output).await,
        Err(RunError::Paused | RunError::Suspended) => stopwatch.discard(),
        Err(stop) => stopwatch.finish(Some(&stop.to_string())).await,
    }
    outcome
}

fn time<'a>(call: &ToolCall, runtime: &'a Runtime) -> Stopwatch<'a> {
    let span = Span::new(Work::Tool, call.name.clone(), Timestamp::now());
    runtime
        .activation()
        .time_span(Span { call: runtime.call_index(), args: runtime.changed_arguments(call), ..span }, None)
}

async fn finish(stopwatch: Stopwatch<'_>, output: &ToolOutput) {
    let error = output.failed.then(|| output.content.text());
    let end = if output.in_doubt { SpanEnd::InDoubt } else { SpanEnd::Settled };
    stopwatch.finish_with(error.as_deref(), |span| span.end = end).await;
}

/// An MCP server that may have a call's tool, and has not said so for want of a token.
fn locked_server_of<'a>(call: &ToolCall, runtime: &'a Runtime) -> Option<&'a Locked> {
    let server = runtime.activation().locked.iter().find(|server| call.name.starts_with(&server.prefix))?;
    runtime.tools().spec(&call.name).is_none().then_some(server)
}

fn not_sent(cause: ToolError, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    match cause {
        ToolError::Run(stop) => Err(stop),
        reason if runtime.is_in_doubt() => Ok(ToolOutput::unknown_outcome(format!("{OUTCOME_UNKNOWN} {reason}"))),
        reason => Ok(ToolOutput::refusal(reason.to_string())),
    }
}

async fn start(call: &ToolCall, tool: &dyn Tool, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    let effect = tool.effect();
    if !matches!(effect, ToolEffect::Contained | ToolEffect::Callback { .. }) {
        runtime.start_outside_call().await?;
    }
    if !effect.allows_waiting() {
        runtime.note_unrepeatable_sending();
    }
    let watch = ToolWatch::start(call);
    let calling = call_tool(call, tool, runtime).instrument(watch.span.clone());
    let called = match effect {
        ToolEffect::Callback { timeout, idempotent } => {
            Box::pin(callbacks::send_and_wait(&call.name, (timeout, idempotent), runtime, calling)).await
        }
        _ => calling.await,
    };
    let output = match called {
        Ok(output) => output,
        Err(ToolError::Failed(cause)) => ToolOutput::error(cause),
        Err(ToolError::InDoubt(cause)) if effect == ToolEffect::Idempotent => ToolOutput::error(cause),
        Err(ToolError::InDoubt(cause)) => ToolOutput::unknown_outcome(cause),
        Err(ToolError::Run(stop)) => return Err(stop),
    };
    Ok(take_result(call, output, watch, runtime).await)
}

async fn call_tool(call: &ToolCall, tool: &dyn Tool, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
    let called = catch_panic(tool.call(&call.args, runtime), || format!("The tool `{}`", call.name));
    called.await.unwrap_or_else(|panic| match tool.effect() {
        ToolEffect::Idempotent => {
            runtime.discard_changes();
            Err(ToolError::Failed(format!("{panic}.")))
        }
        _ => Err(ToolError::InDoubt(runtime.recover_from(panic))),
    })
}

/// The call is counted here, when it has its result, as any call that waits is.
pub(super) async fn take_callback(call: &ToolCall, outcome: &WaitOutcome, runtime: &Runtime) -> ToolOutput {
    let stopwatch = time(call, runtime);
    let output = take_result(call, callbacks::output_of(outcome), ToolWatch::start(call), runtime).await;
    finish(stopwatch, &output).await;
    output
}

/// Stars out secrets, holds the result to the run's limits, and writes it to the state keys that take it.
async fn take_result(call: &ToolCall, output: ToolOutput, watch: ToolWatch<'_>, runtime: &Runtime) -> ToolOutput {
    let (bytes, secrets) = (output.weight(), runtime.secrets());
    let output = if secrets.is_empty() { output } else { offload_if_large(bytes, || output.without(&secrets)).await };
    watch.end(runtime.services().metrics(), &output.content, output.failed);
    if !runtime.activation().execution.result_bytes.admit(bytes, &runtime.agent().call_limits) {
        // A program would not read the note, and would take the start for the whole.
        let cut = cut_short(&output);
        return if runtime.is_in_program() { ToolOutput::refusal(cut.content) } else { cut };
    }
    if output.failed || !runtime.agent().state_keys.take_results_of(&call.name) {
        return output;
    }
    offload_if_large(bytes, || written_to_state(call, output, runtime)).await
}

/// Writes a result to the state keys that take it. The tool has had its effect, so a result that
/// does not fit one is still a success.
fn written_to_state(call: &ToolCall, mut output: ToolOutput, runtime: &Runtime) -> ToolOutput {
    let changes: Vec<_> = runtime.agent().state_keys.changes_by(&call.name, &output.content).collect();
    for change in changes {
        match change {
            Ok(change) => runtime.change_key(change),
            Err(_) if runtime.is_in_program() => {}
            Err(fault) => {
                let noted = format!("{}\n\n[This result was not kept in the state: {fault}.]", output.content.text());
                output.content = output.content.with_text(noted);
            }
        }
    }
    output
}

const OUTCOME_UNKNOWN: &str = "The outcome of this call is unknown. It was sent, but the run stopped before a result \
     came, and it was not sent again. It may or may not have had its effect, so check before you repeat it.";

/// The result of a call that was sent before and has none, or `None` to send it again.
async fn instead_of_resending(
    call: &ToolCall,
    tool: &dyn Tool,
    runtime: &Runtime,
) -> Result<Option<ToolOutput>, RunError> {
    match tool.effect() {
        ToolEffect::Idempotent => return Ok(None),
        ToolEffect::Callback { .. } if runtime.open_callback().is_some() => return Ok(None),
        ToolEffect::Contained | ToolEffect::Unrepeatable | ToolEffect::Callback { .. } => {
            return Ok(Some(ToolOutput::unknown_outcome(OUTCOME_UNKNOWN)));
        }
        ToolEffect::AskToRepeat => {}
    }
    let review = Review::new(
        format!(
            "`{}` was sent, but no result came, so it may have had its effect. Approve to send it again.",
            call.name
        ),
        [DecisionKind::Approve, DecisionKind::Reject, DecisionKind::Respond],
    );
    // Otherwise one approval, and a cancel at the right moment, would buy any number of calls.
    let review = Review { deciders: deciders(call, runtime), ..review };
    Ok(match runtime.ask(ApprovalKind::UnknownOutcome, Action::of(call), review).await? {
        Decision::Approve | Decision::ApproveForThread => None,
        Decision::Respond(text) => Some(ToolOutput::success(text)),
        Decision::Reject(Some(reason)) => {
            Some(ToolOutput::unknown_outcome(format!("{OUTCOME_UNKNOWN} A person said: {reason}")))
        }
        Decision::Reject(None) | Decision::Edit(_) | Decision::Lapsed => {
            Some(ToolOutput::unknown_outcome(OUTCOME_UNKNOWN))
        }
    })
}
