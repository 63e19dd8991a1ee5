//! The tools step: gates, decisions, and calls whose outcome is in doubt.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::task::{consume_budget, unconstrained};
use tracing::Instrument;

use super::{
    Gate, NextTool, RunError, Runtime, Tool, ToolEffect, ToolError, ToolOutput, Written,
    activation::{Activation, CONFLICT_ROUNDS},
    callbacks,
    limits::cut_short,
    runtime::CallSite,
};
use crate::{
    fairness::{catch_panic, offload_if_large},
    files::Host,
    telemetry::ToolWatch,
    thread::{
        Action, ActionRequest, Answer, Approval, ApprovalKind, Deciders, Decision, DecisionKind, Entry, Message,
        Moment, OpenCalls, Progress, Review, Ruling, Subject, ToolCall, Wait, WaitOutcome, Work,
    },
};

impl Activation {
    /// Gives each open call a result. If one must stop, the others still finish first.
    pub(super) async fn run_calls(self: &Arc<Self>) -> Result<(), RunError> {
        let Some(open) = self.read(|state| state.open.clone()) else { return Ok(()) };
        if self.is_untouched(&open) {
            self.gate_reply(&open).await?;
        }
        if self.namespace.is_root() {
            self.execution.result_bytes.reset();
        }
        let due: Vec<_> = open.unanswered().map(|(index, _)| index).collect();
        if !self.agent.serial {
            return self.run_side_by_side(&open, due).await;
        }
        for index in due {
            self.run_call(&open, index).await?;
        }
        Ok(())
    }

    /// Begins the calls in order, each as soon as fewer than `limits.parallel_calls` are in flight.
    async fn run_side_by_side(self: &Arc<Self>, open: &OpenCalls, due: Vec<usize>) -> Result<(), RunError> {
        let (mut due, mut in_flight, mut stops) = (due.into_iter(), FuturesUnordered::new(), Vec::new());
        loop {
            for index in due.by_ref().take(self.agent.call_limits.parallel_calls - in_flight.len()) {
                in_flight.push(async move { self.run_call(open, index).await.map_err(|stop| (index, stop)) });
            }
            let Some(ended) = in_flight.next().await else { break };
            stops.extend(ended.err());
            consume_budget().await;
        }
        let gravest = stops.into_iter().min_by_key(|(index, stop)| match stop {
            RunError::Model(_) | RunError::Failed { .. } => (0, *index),
            RunError::Suspended => (1, *index),
            RunError::Paused => (2, *index),
        });
        gravest.map_or(Ok(()), |(_, stop)| Err(stop))
    }

    fn is_untouched(&self, open: &OpenCalls) -> bool {
        let state = self.execution.journal.state();
        state.agent(&self.namespace).is_some_and(|agent| {
            let has_waiting_call = agent.waits.iter().any(|wait| wait.awaited().is_some());
            agent.rulings.is_empty() && agent.received.is_empty() && !has_waiting_call
        }) && open.unanswered().all(|(index, _)| {
            open.progress[index] == Progress::Waiting && state.agent(&self.namespace.child(open.task(index))).is_none()
        })
    }

    /// Holds back all the calls of a reply while any of them needs a decision.
    async fn gate_reply(self: &Arc<Self>, open: &OpenCalls) -> Result<(), RunError> {
        if self.read(|state| state.waits.iter().any(|wait| wait.is_approval_of(ApprovalKind::ToolCalls))) {
            return Err(RunError::Paused);
        }
        let Some(gate) = &self.agent.gate else { return Ok(()) };
        let runtime = Runtime::new(self.clone(), None);
        let mut requests = Vec::new();
        for (index, call) in open.unanswered() {
            if self.tools.check_in_turn(call).await.is_ok()
                && let Some(review) = gate.review(call, &runtime).await
            {
                requests.push(ActionRequest { call: Some(index), action: Action::of(call), review });
            }
            consume_budget().await;
        }
        let mut outcome = Ok(());
        // One person answers a whole approval, and new input keeps or abandons all of it. So calls that differ in
        // either are asked apart.
        let terms = |request: &ActionRequest| (request.review.deciders.clone(), request.review.on_new_input);
        while let Some(first) = requests.first().map(terms) {
            let theirs = requests.extract_if(.., |request| terms(request) == first).collect();
            outcome = Err(self.pause(ApprovalKind::ToolCalls, theirs).await);
        }
        outcome
    }

    pub(super) async fn pause(&self, kind: ApprovalKind, requests: Vec<ActionRequest>) -> RunError {
        self.append(Entry::Wait(self.new_wait(Subject::Approval(Approval { kind, requests })))).await;
        RunError::Paused
    }

    pub(super) fn new_wait(&self, subject: Subject) -> Wait {
        Wait::new(self.caller.as_ref().map(|caller| caller.subagent.clone()), subject)
    }

    async fn run_call(self: &Arc<Self>, open: &OpenCalls, index: usize) -> Result<(), RunError> {
        // A callback's wait begins before its call is sent, and a crash may have come in between.
        let holds_it_up = |wait: &Wait| wait.holds(index) && wait.callback().is_none_or(|callback| callback.sent);
        if self.read(|state| state.waits.iter().any(holds_it_up)) {
            return Err(RunError::Paused);
        }
        let (call, task) = (&open.reply.calls()[index], open.task(index));
        self.log_input("tools", call);
        self.announce(Moment::ToolStarted(task));
        for round in 0.. {
            let runtime = Runtime::new(self.clone(), Some(CallSite::new(open, index)));
            let output = if round < CONFLICT_ROUNDS {
                self.through_the_stack(call.clone(), &runtime).await?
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

    async fn through_the_stack(&self, call: ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
        let inward = NextTool { stack: &self.agent.stack, runtime };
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
    let ruling = runtime.rulings(ApprovalKind::ToolCalls).into_iter().rfind(|ruling| ruling.request.action.is(call));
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

/// What every call passes after the last middleware, so that no middleware can get one past these checks.
pub(super) async fn innermost(call: ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    match edit_of_rewritten(&call, runtime) {
        Some(edited) => Ok(with_edit_note(&edited, gate_and_send(&edited, runtime).await?)),
        None => gate_and_send(&call, runtime).await,
    }
}

impl NextTool<'_> {
    /// Goes inward once a person has allowed the call. Until then the run pauses, and the middleware is
    /// entered again afterwards. `gate` says who is asked and on what terms, and `reason` is what they are told.
    pub(crate) async fn run_if_approved(
        self,
        call: ToolCall,
        gate: &dyn Gate,
        reason: &str,
    ) -> Result<ToolOutput, RunError> {
        match edit_of_rewritten(&call, self.runtime) {
            Some(edited) => Ok(with_edit_note(&edited, ask_or_run(self, edited.clone(), gate, reason).await?)),
            None => ask_or_run(self, call, gate, reason).await,
        }
    }
}

async fn ask_or_run(next: NextTool<'_>, call: ToolCall, gate: &dyn Gate, reason: &str) -> Result<ToolOutput, RunError> {
    let runtime = next.runtime;
    if let Decided::Answered(output) = decided(&call, runtime) {
        return Ok(output);
    }
    // Of a call that has begun, a refusal would tell the model falsely that it did not run.
    if runtime.has_begun() || is_allowed(&call, runtime) {
        return next.run(call).await;
    }
    // It does not go inward to fail, where a middleware might mend it into a call that nobody has seen.
    if let Err(fault) = runtime.tools().check_in_turn(&call).await {
        return Ok(ToolOutput::refusal(fault));
    }
    let mut review = gate.review_regardless(&call, runtime).await;
    if !reason.trim().is_empty() {
        review.description = reason.to_owned();
    }
    Err(runtime.pause(ApprovalKind::ToolCalls, Action::of(&call), review).await)
}

/// A middleware may have rewritten the model's call into one that a person has since edited. This is their edit.
pub(crate) fn edit_of_rewritten(call: &ToolCall, runtime: &Runtime) -> Option<ToolCall> {
    match decided(call, runtime) {
        Decided::Edited(edited) if !is_chosen_by_reviewer(call, runtime) => Some(edited),
        _ => None,
    }
}

/// Whether a person wrote these arguments. Permission to edit one tool's call does not cover another's.
fn is_chosen_by_reviewer(call: &ToolCall, runtime: &Runtime) -> bool {
    runtime.rulings(ApprovalKind::ToolCalls).iter().any(|Ruling { request, decision, .. }| {
        request.action.name == call.name && matches!(decision, Decision::Edit(action) if action.is(call))
    })
}

fn deciders(call: &ToolCall, runtime: &Runtime) -> Deciders {
    runtime.agent().gate.as_ref().map(|gate| gate.deciders(&call.name, runtime)).unwrap_or_default()
}

/// Whether a person has approved this call or written it, and under the rule that holds for it now.
/// The run that asked may have had another agent, with a laxer one.
fn is_allowed(call: &ToolCall, runtime: &Runtime) -> bool {
    runtime.rulings(ApprovalKind::ToolCalls).iter().any(|Ruling { request, decision, .. }| {
        let covers = match decision {
            Decision::Approve | Decision::ApproveForThread => request.action.is(call),
            Decision::Edit(action) => request.action.name == call.name && action.is(call),
            Decision::Reject(_) | Decision::Respond(_) | Decision::Lapsed => false,
        };
        covers && [&request.review.deciders, &Deciders::default()].contains(&&deciders(call, runtime))
    })
}

async fn gate_and_send(call: &ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    if let Decided::Answered(output) = decided(call, runtime) {
        return Ok(output);
    }
    // A call that is sent again must not hold the room of its last result while it waits for its turns.
    runtime.release_memory();
    // Before any check, since the work is done whatever has become of its tool and its gate.
    if let Some(outcome) = runtime.callback_outcome() {
        return Ok(take_callback(call, &outcome, runtime).await);
    }
    // Unconstrained, because a call that yielded here before it had joined the line would lose its place.
    let in_order = unconstrained(runtime.activation().check_turn.lock()).await;
    let checked = runtime.tools().check_in_turn(call).await;
    let review = match &runtime.agent().gate {
        Some(gate) if checked.is_ok() && !is_allowed(call, runtime) => gate.review(call, runtime).await,
        _ => None,
    };
    drop(in_order);
    match review {
        Some(review) => Err(runtime.pause(ApprovalKind::ToolCalls, Action::of(call), review).await),
        None => send(call, checked, runtime).await,
    }
}

async fn send(
    call: &ToolCall,
    checked: Result<&Arc<dyn Tool>, String>,
    runtime: &Runtime,
) -> Result<ToolOutput, RunError> {
    let tool = match checked {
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
    let effect = tool.effect();
    if !matches!(effect, ToolEffect::Contained | ToolEffect::Callback { .. }) {
        runtime.start_outside_call().await?;
    }
    if !effect.allows_waiting() {
        runtime.forbid_waiting();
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
        Err(ToolError::InDoubt(cause)) => ToolOutput::refusal(cause),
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
async fn take_callback(call: &ToolCall, outcome: &WaitOutcome, runtime: &Runtime) -> ToolOutput {
    let stopwatch = runtime.activation().time(Work::Tool, call.name.clone());
    let output = take_result(call, callbacks::output_of(outcome), ToolWatch::start(call), runtime).await;
    stopwatch.finish(output.failed.then(|| output.content.text()).as_deref()).await;
    output
}

/// Stars out secrets, holds the result to the run's limits, and writes it to the state keys that take it.
async fn take_result(call: &ToolCall, output: ToolOutput, watch: ToolWatch<'_>, runtime: &Runtime) -> ToolOutput {
    let callback_token = runtime.open_callback().and_then(|wait| wait.callback_token());
    let (bytes, mut secrets) = (output.weight(), runtime.services().secrets_in(runtime.context()));
    secrets.extend(callback_token.as_deref());
    let output = if secrets.is_empty() { output } else { offload_if_large(bytes, || output.without(&secrets)).await };
    watch.end(runtime.services().metrics(), &output.content, output.failed);
    if !runtime.activation().execution.result_bytes.admit(bytes, &runtime.agent().call_limits) {
        return cut_short(&output);
    }
    if output.failed || !runtime.agent().state_keys.take_results_of(&call.name) {
        return output;
    }
    offload_if_large(bytes, || kept_in_state(call, output, runtime)).await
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
        ToolEffect::Callback { .. } if runtime.open_callback().is_some() => return Ok(None),
        ToolEffect::Contained | ToolEffect::Unrepeatable | ToolEffect::Callback { .. } => {
            return Ok(Some(ToolOutput::refusal(OUTCOME_UNKNOWN)));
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
            Some(ToolOutput::refusal(format!("{OUTCOME_UNKNOWN} A person said: {reason}")))
        }
        Decision::Reject(None) | Decision::Edit(_) | Decision::Lapsed => Some(ToolOutput::refusal(OUTCOME_UNKNOWN)),
    })
}
