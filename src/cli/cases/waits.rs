//! Standing in for the people and the systems that a case's agent waits for.

use std::collections::HashSet;

use serde_json::json;

use super::{
    case::{Answer, AnswerKind, AwaitedResult, Turn},
    mocks::Recorder,
};
use crate::{
    base::{Owner, WaitId},
    domain::{ErrorCode, Principal, Scope},
    service::{Result, Service, ServiceError},
    thread::{Action, ActionRequest, Approval, Decision, Party, ThreadState, Wait, WaitKind, WaitOutcome},
};

pub(super) struct Responder<'a> {
    service: &'a Service,
    scope: &'a Scope,
    recorder: &'a Recorder,
    /// Those of this turn that have not been asked for yet.
    answers: Vec<&'a Answer>,
    /// Likewise.
    results: Vec<&'a AwaitedResult>,
    /// The waits that the case has left open. A later turn may still resolve one that is kept.
    left: HashSet<WaitId>,
}

impl<'a> Responder<'a> {
    pub fn new(service: &'a Service, scope: &'a Scope, recorder: &'a Recorder) -> Self {
        Self { service, scope, recorder, answers: Vec::new(), results: Vec::new(), left: HashSet::new() }
    }

    pub fn begin_turn(&mut self, turn: &'a Turn) {
        (self.answers, self.results) = (turn.decisions.iter().collect(), turn.answers.iter().collect());
    }

    /// What the turn should have been asked for, and was not.
    pub fn unused(&self) -> impl Iterator<Item = String> {
        let answers = self.answers.iter().map(|answer| format!("nobody was asked about `{}`", answer.tool));
        answers.chain(self.results.iter().map(|result| format!("no call of `{}` waited", result.tool)))
    }

    /// It fails if the case has nothing for this wait.
    pub async fn resolve(&mut self, wait: &Wait, state: &ThreadState) -> Result<()> {
        let tool = waiting_tool(state, &wait.id).unwrap_or_default();
        let has_answer = self.answers.iter().any(|it| it.tool == tool) || self.results.iter().any(|it| it.tool == tool);
        if self.left.contains(&wait.id) && !has_answer {
            return Ok(());
        }
        let resolved = match wait.approval() {
            Some(approval) => self.decide(&wait.id, approval).await,
            None => self.give_result(wait, tool).await,
        };
        match resolved {
            // A short deadline has come first.
            Err(error) if error.code == ErrorCode::NotPending => Ok(()),
            resolved => resolved,
        }
    }

    /// A timer needs no answer, and never takes its time.
    async fn give_result(&mut self, wait: &Wait, tool: &str) -> Result<()> {
        let given = self.results.iter().position(|result| result.tool == tool).map(|at| self.results.remove(at));
        if given.is_some_and(|given| given.leave) {
            self.left.insert(wait.id.clone());
            return Ok(());
        }
        let given = given.map(|given| (&given.result, &given.error, given.timeout));
        let (service, id) = (self.service, &wait.id);
        let resolved = match (wait.kind(), given) {
            (WaitKind::Timer, None | Some((None, None, true))) => service.reach_deadline(id).await,
            (WaitKind::Callback, Some((None, None, true))) => {
                self.recorder.note_callback(tool, "The outcome of this call is unknown.", true);
                service.reach_deadline(id).await
            }
            (WaitKind::Callback, Some((Some(result), None, false))) => {
                let body = result.as_str().map_or_else(|| result.to_string(), str::to_owned);
                self.recorder.note_callback(tool, &body, false);
                let callback = service.open_callback(&wait.callback_token().unwrap_or_default()).await?;
                service.call_back(callback, body.as_bytes()).await
            }
            (kind, Some((Some(result), None, false))) if kind.is_for_owner() => {
                service.answer(self.scope, id, WaitOutcome::Result(result.clone())).await
            }
            (kind, Some((None, Some(error), false))) if kind.is_for_owner() => {
                service.answer(self.scope, id, WaitOutcome::Error(error.clone())).await
            }
            (kind, None) => {
                Err(ServiceError::invalid(format!("`{tool}` waits as a {}, which `answers` lacks", kind.noun())))
            }
            (kind, Some(_)) => {
                let fields = match kind {
                    WaitKind::Timer => "only `timeout: true`",
                    WaitKind::Callback => "either `result` or `timeout: true`",
                    _ => "either `result` or `error`",
                };
                Err(ServiceError::invalid(format!("`{tool}` waits as a {}, so its answer has {fields}", kind.noun())))
            }
        };
        resolved.map(drop)
    }

    async fn decide(&mut self, id: &WaitId, approval: &Approval) -> Result<()> {
        let mut answers = Vec::new();
        for ActionRequest { action: Action { name, args }, .. } in &approval.requests {
            let unexpected = format!("a person was asked about `{name}` {}, which `decisions` lacks", json!(args));
            let at = self.answers.iter().position(|answer| answer.tool == *name && answer.asked.fit(args));
            answers.push(self.answers.remove(at.ok_or(ServiceError::invalid(unexpected))?));
        }
        if answers.iter().any(|answer| answer.r#type == AnswerKind::Leave) {
            self.left.insert(id.clone());
            return Ok(());
        }
        if let Some(silent) = answers.iter().find(|answer| answer.r#type == AnswerKind::Timeout) {
            approval.timeout().ok_or_else(|| ServiceError::invalid(format!("`{}` has no `timeout`", silent.tool)))?;
            return self.service.reach_deadline(id).await.map(drop);
        }
        let decisions = answers.iter().map(|answer| answer.decision()).collect::<Result<Vec<_>>>()?;
        let addressees = approval.requests.iter().flat_map(|request| request.review.deciders.addressees());
        let by = answers.iter().filter_map(|answer| answer.by.as_ref()).chain(addressees).next();
        let reviewer = Scope { everyone: true, ..Scope::of_caller(someone(by).into()) };
        self.service.decide(&reviewer, id, decisions, None).await.map(drop)
    }
}

/// The name of the tool whose call a wait is for.
fn waiting_tool<'a>(state: &'a ThreadState, id: &WaitId) -> Option<&'a str> {
    let (asker, wait) = state.waits().find(|(_, wait)| wait.id == *id)?;
    Some(&state.open_call(asker, wait.calls().next()?)?.name)
}

impl Answer {
    fn decision(&self) -> Result<Decision> {
        let lacks = |field| ServiceError::invalid(format!("the decision about `{}` needs `{field}`", self.tool));
        Ok(match self.r#type {
            AnswerKind::Approve if self.for_thread => Decision::ApproveForThread,
            AnswerKind::Approve => Decision::Approve,
            AnswerKind::Edit => Decision::Edit(Action {
                name: self.tool.clone(),
                args: self.args.clone().ok_or_else(|| lacks("args"))?,
            }),
            AnswerKind::Reject => Decision::Reject(self.message.clone()),
            AnswerKind::Respond => Decision::Respond(self.message.clone().ok_or_else(|| lacks("message"))?),
            AnswerKind::Timeout | AnswerKind::Leave => Decision::Lapsed,
        })
    }
}

fn someone(party: Option<&Party>) -> Principal {
    let mut who = Principal::new(Owner::new(None, &"reviewer".into()), Vec::new());
    match party.cloned() {
        Some(Party::Identity(identity)) => who.owner = Owner::new(None, &identity),
        Some(Party::Group(group)) => who.groups.push(group),
        Some(Party::Role(role)) => who.roles.push(role),
        None => {}
    }
    who
}
