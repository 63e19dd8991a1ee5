//! The tools step: gates, decisions, and calls whose outcome is in doubt.

use std::sync::Arc;

use futures_util::future::join_all;
use tracing::Instrument;

use super::{
    NextTool, RunError, Runtime, Tool, ToolEffect, ToolError, ToolOutput, Written,
    activation::{Activation, CONFLICT_ROUNDS},
    runtime::CallSite,
};
use crate::{
    files::Host,
    telemetry::ToolWatch,
    thread::{
        Action, ActionRequest, Answer, ApprovalId, Deciders, Decision, DecisionKind, Entry, Message, Moment, OpenCalls,
        Pause, PauseKind, Progress, Review, Ruling, ToolCall, Work,
    },
};

impl Activation {
    /// Gives each open call a result. If one must stop, the others still finish first.
    pub(super) async fn run_calls(self: &Arc<Self>) -> Result<(), RunError> {
        let Some(open) = self.read(|state| state.open.clone()) else { return Ok(()) };
        if self.is_untouched(&open) {
            self.gate_reply(&open).await?;
        }
        let calls = open.unanswered().map(|(index, _)| self.run_call(&open, index));
        if self.agent.serial {
            for call in calls.collect::<Vec<_>>() {
                call.await?;
            }
            return Ok(());
        }
        let stops = join_all(calls).await.into_iter().filter_map(Result::err);
        let gravest = stops.min_by_key(|stop| match stop {
            RunError::Model(_) | RunError::Failed { .. } => 0,
            RunError::Suspended => 1,
            RunError::Paused => 2,
        });
        gravest.map_or(Ok(()), Err)
    }

    fn is_untouched(&self, open: &OpenCalls) -> bool {
        let state = self.execution.journal.state();
        state.agent(&self.namespace).is_some_and(|agent| agent.rulings.is_empty())
            && open.unanswered().all(|(index, _)| {
                open.progress[index] == Progress::Waiting
                    && state.agent(&self.namespace.child(open.task(index))).is_none()
            })
    }

    /// Holds back all the calls of a reply while any of them needs a decision.
    async fn gate_reply(self: &Arc<Self>, open: &OpenCalls) -> Result<(), RunError> {
        if self.read(|state| state.pauses.iter().any(|pause| pause.kind == PauseKind::ToolCalls)) {
            return Err(RunError::Paused);
        }
        let Some(gate) = &self.agent.gate else { return Ok(()) };
        let runtime = Runtime::new(self.clone(), None);
        let mut requests = Vec::new();
        for (index, call) in open.unanswered() {
            if self.tools.check(call).is_ok()
                && let Some(review) = gate.review(call, &runtime).await
            {
                requests.push(ActionRequest { call: Some(index), action: Action::of(call), review });
            }
        }
        let mut outcome = Ok(());
        // One person answers a whole pause, so calls that are for different people are asked apart.
        while let Some(deciders) = requests.first().map(|first| first.review.deciders.clone()) {
            let theirs = requests.extract_if(.., |request| request.review.deciders == deciders).collect();
            outcome = Err(self.pause(PauseKind::ToolCalls, theirs).await);
        }
        outcome
    }

    pub(super) async fn pause(&self, kind: PauseKind, requests: Vec<ActionRequest>) -> RunError {
        let subagent = self.caller.as_ref().map(|caller| caller.subagent.clone());
        self.append(Entry::Pause(Pause { id: ApprovalId::generate(), kind, subagent, requests })).await;
        RunError::Paused
    }

    async fn run_call(self: &Arc<Self>, open: &OpenCalls, index: usize) -> Result<(), RunError> {
        if self.read(|state| state.pauses.iter().any(|pause| pause.holds(index))) {
            return Err(RunError::Paused);
        }
        let (call, task) = (&open.reply.calls()[index], open.task(index));
        self.log_input("tools", call);
        self.announce(Moment::ToolStarted(task));
        for round in 0.. {
            let runtime = Runtime::new(self.clone(), Some(CallSite::new(open, index)));
            let output = if round < CONFLICT_ROUNDS {
                self.through_the_onion(call.clone(), &runtime).await?
            } else {
                ToolOutput::error("Nothing was changed, because others kept changing the same data. Try again.")
            };
            let answer = Answer { call: call.id.clone(), failed: output.failed, artifact: output.artifact };
            if runtime.finish(task, Message::result(call, answer, output.content)).await == Written::Yes {
                break;
            }
        }
        Ok(())
    }

    async fn through_the_onion(&self, call: ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
        let inward = NextTool { rings: &self.agent.stack, runtime };
        match decided(&call, runtime) {
            Decided::Answered(output) => Ok(output),
            Decided::Edited(edited) => Ok(with_edit_note(&edited, inward.run(edited.clone()).await?)),
            Decided::Approved | Decided::No => inward.run(call).await,
        }
    }
}

/// What a person has said about one exact call.
enum Decided {
    No,
    Approved,
    Edited(ToolCall),
    Answered(ToolOutput),
}

fn decided(call: &ToolCall, runtime: &Runtime) -> Decided {
    let ruling = runtime.rulings(PauseKind::ToolCalls).into_iter().rfind(|ruling| ruling.request.action.is(call));
    match ruling.map(|ruling| ruling.decision) {
        None => Decided::No,
        Some(Decision::Approve | Decision::ApproveForThread) => Decided::Approved,
        Some(Decision::Edit(action)) if action.is(call) => Decided::Approved,
        Some(Decision::Edit(action)) => Decided::Edited(ToolCall::new(call.id.clone(), action.name, action.args)),
        Some(Decision::Respond(text)) => Decided::Answered(ToolOutput::success(text)),
        Some(Decision::Lapsed) => Decided::Answered(ToolOutput::refusal(
            "This call needed a person's approval, and none came in time, so it did not run.",
        )),
        Some(Decision::Reject(reason)) => {
            let reason = match reason.filter(|reason| !reason.trim().is_empty()) {
                Some(reason) => format!("They said: {reason}"),
                None => "Do not try it again unless they ask you to.".to_owned(),
            };
            Decided::Answered(ToolOutput::refusal(format!("A person refused this call, so it did not run. {reason}")))
        }
    }
}

fn with_edit_note(ran: &ToolCall, output: ToolOutput) -> ToolOutput {
    let args = serde_json::to_string(&ran.args).unwrap_or_default();
    let text = format!(
        "A person reviewed your call and replaced it. What ran instead was `{}` with {args}. \
         Do not repeat the original call. The result:\n\n{}",
        ran.name,
        output.content.text()
    );
    ToolOutput { content: output.content.with_text(text), ..output }
}

/// What every call passes after the last ring, so that no ring can get one past these checks.
pub(super) async fn innermost(call: ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    // A ring may have rewritten the call into one that a person has since edited.
    match decided(&call, runtime) {
        Decided::Edited(edited) if !is_chosen_by_reviewer(&call, runtime) => {
            Ok(with_edit_note(&edited, gate_and_send(&edited, runtime).await?))
        }
        _ => gate_and_send(&call, runtime).await,
    }
}

/// Whether a person wrote these arguments. Leave to edit one tool's call is no leave for another's.
fn is_chosen_by_reviewer(call: &ToolCall, runtime: &Runtime) -> bool {
    runtime.rulings(PauseKind::ToolCalls).iter().any(|Ruling { request, decision, .. }| {
        request.action.name == call.name && matches!(decision, Decision::Edit(action) if action.is(call))
    })
}

fn deciders(call: &ToolCall, runtime: &Runtime) -> Deciders {
    runtime.agent().gate.as_ref().map(|gate| gate.deciders(&call.name, runtime)).unwrap_or_default()
}

/// Whether a person has approved this call or written it, and under the rule that holds for it now.
/// The run that asked may have had another agent, with a laxer one.
fn is_allowed(call: &ToolCall, runtime: &Runtime) -> bool {
    runtime.rulings(PauseKind::ToolCalls).iter().any(|Ruling { request, decision, .. }| {
        let covers = match decision {
            Decision::Approve | Decision::ApproveForThread => request.action.is(call),
            Decision::Edit(action) => request.action.name == call.name && action.is(call),
            Decision::Reject(_) | Decision::Respond(_) | Decision::Lapsed => false,
        };
        covers && [&request.review.deciders, &Deciders::default()].contains(&&deciders(call, runtime))
    })
}

async fn gate_and_send(call: &ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    let review = match decided(call, runtime) {
        Decided::Answered(output) => return Ok(output),
        _ if is_allowed(call, runtime) => None,
        _ => match runtime.agent().gate.as_ref().filter(|_| runtime.tools().check(call).is_ok()) {
            Some(gate) => gate.review(call, runtime).await,
            None => None,
        },
    };
    match review {
        Some(review) => Err(runtime.pause(PauseKind::ToolCalls, Action::of(call), review).await),
        None => send(call, runtime).await,
    }
}

async fn send(call: &ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    let tool = match runtime.tools().check(call) {
        Ok(tool) => tool,
        Err(reason) if runtime.is_in_doubt() => return Ok(ToolOutput::refusal(format!("{OUTCOME_UNKNOWN} {reason}"))),
        Err(reason) => return Ok(ToolOutput::refusal(reason)),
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
    if !runtime.has_begun() {
        runtime.activation().check_budgets(Work::Tool, runtime.call_index()).await?;
    }
    let stopwatch = runtime.activation().time(Work::Tool, call.name.clone());
    let outcome = start(call, &**tool, runtime).await;
    match &outcome {
        Ok(output) => stopwatch.finish(output.failed.then(|| output.content.text()).as_deref()).await,
        Err(RunError::Paused | RunError::Suspended) => stopwatch.discard(),
        Err(stop) => stopwatch.finish(Some(&stop.to_string())).await,
    }
    outcome
}

async fn start(call: &ToolCall, tool: &dyn Tool, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    if tool.effect() != ToolEffect::Contained {
        runtime.start_outside_call().await?;
    }
    let watch = ToolWatch::start(call);
    let output = match tool.call(&call.args, runtime).instrument(watch.span.clone()).await {
        Ok(output) => output,
        Err(ToolError::Failed(cause)) => ToolOutput::error(cause),
        Err(ToolError::InDoubt(cause)) if tool.effect() == ToolEffect::Idempotent => ToolOutput::error(cause),
        Err(ToolError::InDoubt(cause)) => ToolOutput::refusal(cause),
        Err(ToolError::Run(stop)) => return Err(stop),
    };
    let output = output.without(&runtime.services().secrets_in(runtime.context()));
    watch.end(runtime.services().metrics(), &output.content, output.failed);
    Ok(if output.failed { output } else { kept_in_state(call, output, runtime) })
}

/// Writes a result to the state keys that take it. The tool has had its effect, so a result that
/// does not fit one is still a success.
fn kept_in_state(call: &ToolCall, mut output: ToolOutput, runtime: &Runtime) -> ToolOutput {
    let changes: Vec<_> = runtime.agent().state_keys.changes_by(&call.name, &output.content).collect();
    for change in changes {
        match change {
            Ok(change) => runtime.change_key(change),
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
        ToolEffect::Contained | ToolEffect::Unrepeatable => return Ok(Some(ToolOutput::refusal(OUTCOME_UNKNOWN))),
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
    Ok(match runtime.ask(PauseKind::UnknownOutcome, Action::of(call), review).await? {
        Decision::Approve | Decision::ApproveForThread => None,
        Decision::Respond(text) => Some(ToolOutput::success(text)),
        Decision::Reject(Some(reason)) => {
            Some(ToolOutput::refusal(format!("{OUTCOME_UNKNOWN} A person said: {reason}")))
        }
        Decision::Reject(None) | Decision::Edit(_) | Decision::Lapsed => Some(ToolOutput::refusal(OUTCOME_UNKNOWN)),
    })
}
