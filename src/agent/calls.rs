//! The tools step: running a reply's calls, and holding each to its gate and its decision.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::task::{consume_budget, unconstrained};

use super::{
    Gate, NextTool, RunError, Runtime, ToolOutput, Written,
    activation::{Activation, CONFLICT_ROUNDS},
    runtime::CallSite,
    sending::{send, take_callback},
};
use crate::{
    base::MessageId,
    thread::{
        Action, ActionRequest, Answer, Approval, ApprovalKind, Deciders, Decision, EDIT_NOTE_END, Entry, Message,
        Moment, OpenCalls, Progress, Ruling, Subject, ToolCall, Wait,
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
            let has_waiting_call = agent.waits.iter().any(|wait| wait.approval().is_none());
            agent.rulings.is_empty() && agent.received.is_empty() && !has_waiting_call
        }) && open.unanswered().all(|(index, _)| {
            open.progress[index] == Progress::Waiting
                && state.agent(&self.namespace.child(open.key_of(index))).is_none()
        })
    }

    /// Holds back all the calls of a reply while any of them needs a decision.
    async fn gate_reply(self: &Arc<Self>, open: &OpenCalls) -> Result<(), RunError> {
        if self.read(|state| state.waits.iter().any(|wait| wait.is_approval_of(ApprovalKind::ToolCalls))) {
            return Err(RunError::Paused);
        }
        if self.agent.gate.is_none() {
            return Ok(());
        }
        let runtime = Runtime::new(self.clone(), None);
        let mut requests = Vec::new();
        for (index, call) in open.unanswered() {
            requests.extend(self.request_about(index, call, &runtime).await);
            consume_budget().await;
        }
        if requests.is_empty() {
            return Ok(());
        }
        self.ask_about(requests).await;
        Err(RunError::Paused)
    }

    /// What to ask about the call at this place, if it needs a decision.
    pub(super) async fn request_about(
        &self,
        index: usize,
        call: &ToolCall,
        runtime: &Runtime,
    ) -> Option<ActionRequest> {
        let gate = self.agent.gate.as_ref()?;
        self.tools.check_in_turn(call).await.ok()?;
        let review = gate.review(call, runtime).await?;
        Some(ActionRequest { call: Some(index), call_id: Some(call.id.clone()), action: Action::of(call), review })
    }

    /// One person answers a whole approval, and new input keeps or abandons all of it. So calls that differ in either
    /// are asked apart.
    pub(super) async fn ask_about(&self, mut requests: Vec<ActionRequest>) {
        let terms = |request: &ActionRequest| (request.review.deciders.clone(), request.review.on_new_input);
        while let Some(first) = requests.first().map(terms) {
            let theirs = requests.extract_if(.., |request| terms(request) == first).collect();
            self.pause(ApprovalKind::ToolCalls, theirs).await;
        }
    }

    pub(super) async fn pause(&self, kind: ApprovalKind, requests: Vec<ActionRequest>) -> RunError {
        self.append(Entry::Wait(self.new_wait(Subject::Approval(Approval { kind, requests })))).await;
        RunError::Paused
    }

    pub(super) fn new_wait(&self, subject: Subject) -> Wait {
        Wait::new(self.subagent_name(), subject)
    }

    pub(super) async fn run_call(self: &Arc<Self>, open: &OpenCalls, index: usize) -> Result<(), RunError> {
        // A callback's wait begins before its call is sent, and a crash may have come in between.
        let holds_it_up = |wait: &Wait| wait.holds(index) && wait.callback().is_none_or(|callback| callback.accepted);
        if self.read(|state| state.waits.iter().any(holds_it_up)) {
            return Err(RunError::Paused);
        }
        let (Some(call), key) = (open.call(index), open.key_of(index)) else { return Ok(()) };
        self.log_input("tools", call);
        self.announce(Moment::ToolStarted(key));
        for round in 0.. {
            let runtime = Runtime::new(self.clone(), Some(CallSite::new(open, index, call.id.clone())));
            let output = if round < CONFLICT_ROUNDS {
                runtime.with_calls_of_unreached_program(self.through_the_stack(call.clone(), &runtime).await?)
            } else {
                ToolOutput::error("Nothing was changed, because others kept changing the same data. Try again.")
            };
            runtime.keep_workflows_question(call, &output);
            if runtime.finish(key, self.result_of(call, output)).await == Written::Yes {
                break;
            }
        }
        Ok(())
    }

    fn result_of(&self, call: &ToolCall, output: ToolOutput) -> Message {
        let ToolOutput { content, failed, artifact, is_text, in_doubt, .. } = output;
        let answer = Answer { artifact, ..Answer::new(call.id.clone(), failed) };
        if !self.is_program {
            return Message::result(call, answer, content);
        }
        let answer = Answer { is_text, in_doubt: in_doubt && failed, ..answer };
        Message { id: MessageId::answering(&call.id), ..Message::result(call, answer, content) }
    }

    async fn through_the_stack(&self, call: ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
        let inward = NextTool { stack: &self.agent.stack, runtime };
        match decided(&call, runtime) {
            Decided::Answered(output) => Ok(output),
            Decided::Edited(edited) => Ok(with_edit_note(&edited, inward.run(edited.clone()).await?, runtime)),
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

/// A program gets the result as it is, since a note would keep it from being parsed.
fn with_edit_note(ran: &ToolCall, output: ToolOutput, runtime: &Runtime) -> ToolOutput {
    if runtime.is_in_program() {
        return output;
    }
    let args = serde_json::to_string(&ran.args).unwrap_or_default();
    let text = format!(
        "A person reviewed your call and replaced it. What ran instead was `{}` with {args}. {EDIT_NOTE_END}{}",
        ran.name,
        output.content.text()
    );
    ToolOutput { content: output.content.with_text(text), ..output }
}

/// What every call passes after the last middleware, so that no middleware can get one past these checks.
pub(super) async fn innermost(call: ToolCall, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    match edit_of_rewritten(&call, runtime) {
        Some(edited) => Ok(with_edit_note(&edited, gate_and_send(&edited, runtime).await?, runtime)),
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
            Some(edited) => {
                let output = ask_or_run(self, edited.clone(), gate, reason).await?;
                Ok(with_edit_note(&edited, output, self.runtime))
            }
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

pub(super) fn deciders(call: &ToolCall, runtime: &Runtime) -> Deciders {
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
