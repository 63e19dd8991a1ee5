//! Which waits a run's request resolves: those that its `resume` answers, or the question that its message does.
//!
//! A message to a thread with a question open is first refused, and then planned again here as a resolution. So it can
//! only answer a question whose row it saw.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Catalog, Result, ServiceError, planner::Planned, sign_ins};
use crate::{
    agent::{Schema, coerce_arguments},
    base::{CallId, ThreadId, WaitId},
    domain::{Answer, Answers, InputKind, NewRun, Page, RunOptions, RunSpec, Scope, WaitQuery, WaitRecord},
    fairness::offload_if_large,
    store::{Resolutions, Resolver},
    thread::{
        Action, AgentState, ApprovalKind, Awaited, Content, Decision, Message, MessageChange, Misfit, Resolution, Role,
        ToolCall, Update, WaitKind, WaitOutcome,
    },
};

/// A pending wait, with the resolution that a request gives it.
pub(super) struct Answered {
    pub id: WaitId,
    pub resolution: Resolution,
    pub kept: bool,
    /// Of the run that began the wait.
    pub spec: RunSpec,
}

type Pending = (WaitRecord, RunSpec);

/// How far back a result that is sent again is recognized by the id of its call.
const RECENT_CLIENT_CALLS: Page = Page { limit: 100, offset: 0 };

impl Catalog {
    /// Pairs answers with the thread's pending waits. An answer to any other wait is passed over.
    pub(super) async fn answered(&self, scope: &Scope, thread: ThreadId, answers: &Answers) -> Result<Vec<Answered>> {
        let pending = self.store.pending_waits(scope, thread).await?;
        let mut pairs: Vec<_> = pending.iter().filter_map(|it| Some((it, answer_by_key(&it.0, answers)?))).collect();
        if let Some(state) = state_of_sign_in(&answers.whole.value) {
            let own = pending.iter().find(|(record, _)| *record.wait.id == *state && record.wait.sign_in().is_some());
            pairs = vec![(own.ok_or_else(sign_ins::no_longer_pending)?, &answers.whole)];
        }
        if pairs.is_empty() && !self.are_for_closed_waits(scope, thread, answers, &pending).await? {
            pairs.extend(only_answerable(&pending, answers)?.map(|only| (only, &answers.whole)));
        }
        if let Some(((kept, _), _)) = pairs.iter().find(|((record, _), _)| record.kept && pairs.len() > 1) {
            let id = &kept.wait.id;
            return Err(ServiceError::invalid(format!("`{id}` is kept, and needs a run of its own; answer it alone")));
        }
        let answered = pairs.into_iter().map(|((record, spec), answer)| {
            let resolution = self.resolution(record, spec, answer, answers)?;
            Ok(Answered { id: record.wait.id.clone(), resolution, kept: record.kept, spec: spec.clone() })
        });
        answered.collect()
    }

    /// Whether the keys of some answers name waits that are not pending, as a retry's do. They then answer no other.
    async fn are_for_closed_waits(
        &self,
        scope: &Scope,
        thread: ThreadId,
        answers: &Answers,
        pending: &[Pending],
    ) -> Result<bool> {
        if !answers.whole.value.is_object() {
            return Ok(false);
        } else if answers.by_key.is_empty() {
            return Ok(!pending.iter().any(|(record, _)| record.wait.kind().is_for_owner() && !record.kept));
        } else if answers.by_key.iter().all(|(key, answer)| WaitId::is_well_formed(key) || answer.decisions.is_ok()) {
            return Ok(true);
        } else if answers.whole.decisions.is_ok() {
            return Ok(false);
        }
        let query = WaitQuery {
            kind: Some(WaitKind::ClientTool),
            thread_id: Some(thread),
            descending: true,
            ..WaitQuery::default()
        };
        let earlier = self.store.waits(scope, &query, RECENT_CLIENT_CALLS).await?.all().await?;
        Ok(earlier.iter().any(|record| answer_by_key(record, answers).is_some()))
    }

    fn resolution(&self, record: &WaitRecord, spec: &RunSpec, answer: &Answer, all: &Answers) -> Result<Resolution> {
        let outcome = match record.wait.awaited() {
            None if let Some(sign_in) = record.wait.sign_in() => {
                if answer.value.get("code").is_some() {
                    self.connection(&sign_in.connection)?;
                }
                outcome_from_hook(&answer.value)
            }
            None => {
                let decisions = answer
                    .decisions
                    .clone()
                    .map_err(|fault| ServiceError::invalid(format!("`command.resume`: {fault}")))?;
                return Ok(Resolution::Decisions(self.checked_decisions(record, spec, decisions)?));
            }
            Some(Awaited::Question { .. }) => WaitOutcome::Result(answer.value.clone()),
            Some(Awaited::ClientTool(call)) => match answer.value.get(&*call.id).or(all.whole.value.get(&*call.id)) {
                Some(by_call_id) => outcome_from_hook(by_call_id),
                None => WaitOutcome::Result(answer.value.clone()),
            },
            Some(Awaited::Callback(_) | Awaited::Timer { .. }) => {
                return Err(ServiceError::forbidden(record.how_it_is_resolved()));
            }
        };
        Ok(Resolution::Outcome(outcome))
    }

    /// Refuses decisions that do not answer an approval, or that its agent could not act on. Forms send numbers as
    /// text, so edited arguments get their types here, and the decision that is stored is the one that runs.
    pub(super) fn checked_decisions(
        &self,
        record: &WaitRecord,
        spec: &RunSpec,
        mut decisions: Vec<Decision>,
    ) -> Result<Vec<Decision>> {
        let approval = record.wait.approval().ok_or_else(|| ServiceError::forbidden(record.how_it_is_resolved()))?;
        if approval.kind == ApprovalKind::Budget {
            coerce_grants(&mut decisions);
        }
        approval.check(&decisions)?;
        let tools = &self.agent_to_run(&Scope::system(), spec)?.tools;
        let answered = approval.requests.iter().zip(&mut decisions);
        for (request, decision) in answered.filter(|_| approval.kind == ApprovalKind::ToolCalls) {
            let Decision::Edit(Action { name, args }) = decision else { continue };
            // An edit into a call of a tool that neither of these has is checked when it is called.
            if let Some(parameters) = request.review.parameters.clone().filter(|_| *name == request.action.name) {
                coerce_arguments(args, &parameters);
                // So is one whose schema does not compile.
                let Ok(schema) = Schema::new(parameters) else { continue };
                let checked = schema.check(&args.clone().into());
                checked.map_err(|fault| Misfit::Edit(format!("bad arguments for `{name}`: {fault}")))?;
            } else if let Some(spec) = tools.spec(name) {
                coerce_arguments(args, spec.parameters());
                tools.check(&ToolCall::new(CallId::generate(), &*name, args.clone())).map_err(Misfit::Edit)?;
            }
        }
        Ok(decisions)
    }

    /// Plans a client's message again, for a thread that turns out to have a question open. If it has just one,
    /// the message resolves it, and the agent that asked goes on with what its run was given.
    pub(super) async fn plan_as_answer(&self, scope: &Scope, run: NewRun) -> Result<Planned> {
        let mut run = NewRun { may_answer: false, ..run };
        let pending = self.store.pending_waits(scope, run.thread_id).await?;
        let questions: Vec<_> = pending
            .into_iter()
            .filter(|(record, _)| record.wait.kind() == WaitKind::Question && !record.kept)
            .collect();
        let state = self.state(&self.store.thread(scope, run.thread_id).await?).await?;
        let words = match &run.input.kind {
            InputKind::Input(input) => offload_if_large(input.weight(), || users_new_words(input, state.main())).await,
            _ => None,
        };
        let (Ok([(question, asker)]), Some(words)) = (<[Pending; 1]>::try_from(questions), words) else {
            return Ok(Planned { run, resolutions: None });
        };
        let answer = Resolution::Outcome(WaitOutcome::Message(words.into()));
        run.spec = inherited(asker, run.spec);
        self.check_spec(&*self.agent_to_run(scope, &run.spec)?, &run.spec)?;
        let (answers, by) = (vec![(question.wait.id, answer)], Resolver::Person(scope.who.clone()));
        Ok(Planned { run, resolutions: Some(Resolutions { answers, by, note: None, strict: false }) })
    }
}

/// An edit of a budget's approval is made of numbers.
fn coerce_grants(decisions: &mut [Decision]) {
    for decision in decisions {
        if let Decision::Edit(grant) = decision {
            coerce_arguments(&mut grant.args, &json!({ "additionalProperties": { "type": "number" } }));
        }
    }
}

/// What an input says, if all that it does to the conversation is add messages of the user's. It has the id of the last.
fn users_new_words(input: &Update, conversation: &AgentState) -> Option<Message> {
    let known: HashMap<_, _> = conversation.messages.iter().map(|message| (&message.id, message)).collect();
    let mut new = Vec::new();
    for change in &input.messages {
        let MessageChange::Put(sent) = change else { return None };
        match known.get(&sent.id) {
            Some(ours) if ours.is_repeated_by(sent) => {}
            None if sent.role == Role::Human => new.push(sent),
            _ => return None,
        }
    }
    let text = new.iter().map(|message| message.text()).collect::<Vec<_>>().join("\n\n");
    let media = Content::Blocks(new.iter().flat_map(|message| message.content.media()).cloned().collect());
    new.last().map(|last| last.with_content(media.with_text(text)))
}

/// What a browser has come back with names its own wait, and must never be taken for the answer to another.
fn state_of_sign_in(answer: &Value) -> Option<&str> {
    answer.get("code").and(answer.get("state"))?.as_str().filter(|state| WaitId::is_well_formed(state))
}

fn answer_by_key<'a>(record: &WaitRecord, answers: &'a Answers) -> Option<&'a Answer> {
    let by_call_id = || match record.wait.awaited() {
        Some(Awaited::ClientTool(call)) => answers.by_key.get(&*call.id),
        _ => None,
    };
    answers.by_key.get(&*record.wait.id).or_else(by_call_id)
}

/// The wait that an answer without an id is for.
fn only_answerable<'a>(pending: &'a [Pending], answers: &Answers) -> Result<Option<&'a Pending>> {
    let interrupts = pending.iter().filter(|(record, _)| !record.kept);
    let (unattended, answerable): (Vec<_>, Vec<_>) =
        interrupts.partition(|(record, _)| record.wait.kind().is_unattended());
    match (answerable.as_slice(), unattended.first(), &answers.whole.decisions) {
        ([only], ..) => Ok(Some(only)),
        ([], Some((record, _)), _) => Err(ServiceError::forbidden(record.how_it_is_resolved())),
        ([], None, Ok(_)) => match pending.first() {
            Some((kept, _)) => Err(ServiceError::invalid(format!(
                "no interrupt is pending; to answer the kept wait, name its id: {}",
                kept.wait.id
            ))),
            None => Ok(None),
        },
        ([], None, Err(fault)) => {
            Err(ServiceError::invalid(format!("`command.resume`: no question or client tool is pending; {fault}")))
        }
        (several, ..) => {
            let ids: Vec<_> = several.iter().map(|(record, _)| &*record.wait.id).collect();
            Err(ServiceError::invalid(format!(
                "several interrupts are pending; answer each by its id: {}",
                ids.join(", ")
            )))
        }
    }
}

/// The `useStream` hooks send `{"error": TEXT}` for a tool that threw. It also declines a sign-in.
fn outcome_from_hook(value: &Value) -> WaitOutcome {
    match value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("error")?.as_str()) {
        Some(error) => WaitOutcome::Error(error.to_owned()),
        None => WaitOutcome::Result(value.clone()),
    }
}

/// The spec of the run that asked, with what the answer's request says over it.
fn inherited(mut asker: RunSpec, own: RunSpec) -> RunSpec {
    if own.agent == asker.agent {
        asker.context.extend(own.context);
        asker.metadata.extend(own.metadata);
    }
    if !own.tools.is_empty() {
        asker.tools = own.tools;
    }
    let options = RunOptions {
        recursion_limit: own.options.recursion_limit.or(asker.options.recursion_limit),
        budget: asker.options.budget.take().or(own.options.budget),
        shared_budget: asker.options.shared_budget,
        parent_budgets: std::mem::take(&mut asker.options.parent_budgets),
        started_by: asker.options.started_by.take(),
        chain: own.options.chain.or(asker.options.chain),
        ..own.options
    };
    RunSpec { options, ..asker }
}
