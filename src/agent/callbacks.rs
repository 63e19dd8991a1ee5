//! A call that only starts some work, whose result is posted to a URL later.

use std::time::Duration;

use super::{Effect, RunError, Runtime, ToolError, ToolOutput};
use crate::{
    base::Timestamp,
    files::Host,
    thread::{Awaited, Callback, CallbackSecret, Entry, Subject, Wait, WaitOutcome},
};

const TIMED_OUT: &str = "The outcome of this call is unknown. It was sent, but its result did not come in time. It may \
     or may not have had its effect, so check before you repeat it.";

/// Sends the call, unless that must not be done again, and pauses. It has a result now only if it was refused.
pub(super) async fn send_and_wait(
    tool: &str,
    (timeout, idempotent): (Duration, bool),
    runtime: &Runtime,
    send: impl Future<Output = Result<ToolOutput, ToolError>>,
) -> Result<ToolOutput, ToolError> {
    let mut wait = match runtime.open_callback() {
        Some(open) => open,
        None => match runtime.room_to_wait().await {
            Ok(_room) => begin(tool, timeout, runtime).await?,
            Err(refusal) => return Ok(ToolOutput::refusal(refusal)),
        },
    };
    if !runtime.is_in_doubt() {
        match send.await {
            Ok(ToolOutput { failed: false, .. }) | Err(ToolError::InDoubt(_)) => {}
            Err(ToolError::Run(stop)) => return Err(stop.into()),
            // A result that has been posted counts, whatever the reply to the request then was.
            _ if runtime.services().is_resolved(&wait.id).await.unwrap_or(true) => {}
            refused => return refused,
        }
    } else if idempotent {
        runtime.start_outside_call().await.map_err(RunError::from)?;
        // Whatever else becomes of a resend, the first sending may have started the work.
        if let Err(stop @ ToolError::Run(_)) = send.await {
            return Err(stop);
        }
    }
    if let Subject::Call { awaited: Awaited::Callback(callback), .. } = &mut wait.subject {
        callback.accepted = true;
    }
    runtime.activation().append(Entry::Wait(wait)).await;
    Err(RunError::Paused.into())
}

/// Commits the wait with its row, so that a result which comes before the run has ended finds it.
async fn begin(tool: &str, timeout: Duration, runtime: &Runtime) -> Result<Wait, RunError> {
    let (activation, Some((call, key))) = (runtime.activation(), runtime.call_index().zip(runtime.idempotency_key()))
    else {
        return Err(RunError::failed("MiddlewareError", "only a tool call can have a callback"));
    };
    if activation.execution.draining.is_cancelled() {
        return Err(RunError::Suspended);
    }
    let (secret, expires_at) = (CallbackSecret::generate(), Timestamp::now() + timeout);
    let callback = Callback { tool: tool.to_owned(), key, secret, expires_at, accepted: false };
    let wait = activation.new_wait(Subject::Call { call, awaited: Awaited::Callback(callback) });
    let journal = &activation.execution.journal;
    let kept = journal.state().is_kept(&activation.namespace);
    let row = Effect::Wait { wait: wait.clone().into(), kept };
    let _never_a_conflict = journal.append_with(activation.record(Entry::Wait(wait.clone())), vec![row]).await;
    journal.cleared_to_send().await;
    runtime.note_sent();
    Ok(wait)
}

pub(super) fn output_of(outcome: &WaitOutcome) -> ToolOutput {
    match outcome {
        WaitOutcome::Due => ToolOutput::unknown_outcome(TIMED_OUT),
        posted => posted.into(),
    }
}
