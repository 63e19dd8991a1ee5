//! What new input, a cancel and a new branch do to the waits that are open. Each gives records, and the fold does the rest.

use super::{Abandoned, ApprovalKind, Awaited, Entry, Message, Record, Subject, ThreadState, ToolCall, Wait, WaitKind};
use crate::base::{Namespace, Timestamp, WaitId};

/// Each kept wait costs every later run of its thread a statement. Past this many, input abandons what it would keep.
pub(crate) const MAX_KEPT_CALLS: usize = 256;

const STILL_AWAITS_APPROVAL: &str = "This call has not run yet: it is still waiting for a person's approval. Do not \
     make it again. A notice will bring its result.";
const STILL_AWAITS_RESULT: &str =
    "This call was made, and its result is still to come. Do not make it again. A notice will bring the result.";
const WOKEN: &str = "The wait ended early, because a new message came.";
const STOPPED: &str = "The wait ended early, because the run was cancelled.";
const UNANSWERED: &str = "The question was dropped without an answer, because other input came.";
const NOT_SIGNED_IN: &str = "This call did not run. It needed the user to sign in, and a new message came first.";
const NO_CLIENT_RESULT: &str = "This call was handed to the user's application, and a new message came before any \
     result did. It may have had its effect, so check before you repeat it.";
/// It does not repeat the answers, since no middleware, such as `pii`, sees this result.
const UNFINISHED: &str = "This call did not finish, because a new message came while it waited. The answers that it \
     had already had were dropped with it, so ask for them again if you need them. It may have had its effect, so \
     check before you repeat it.";
const PROGRAM_DROPPED: &str = "The program had not finished when a new message came, and was dropped.";
const UNKNOWN_ON_BRANCH: &str = "The outcome of this call is unknown: the conversation was copied or taken back \
     while it was under way, and its result will not come here. It may have had its effect, so check before you \
     repeat it.";

impl ThreadState {
    /// The records that keep the main agent's calls that are to outlive new input, and give each an interim result.
    /// `on_their_way` are the open waits whose outcome another run is yet to journal, and which must not be lost.
    pub fn keeping(&self, on_their_way: &[WaitId]) -> Vec<Record> {
        let Some(open) = &self.main().open else { return Vec::new() };
        let room = MAX_KEPT_CALLS.saturating_sub(self.kept_calls());
        let (mut calls, mut interim_results) = (Vec::new(), Vec::new());
        for wait in &self.main().waits {
            let Some(interim) = interim_result(wait, on_their_way) else { continue };
            // A subagent that is at work has the namespace that the kept call would take.
            let has_subagent = wait.calls().any(|call| self.agent(&Namespace::ROOT.child(open.key_of(call))).is_some());
            if has_subagent || calls.len() + wait.calls().count() > room {
                continue;
            }
            for (index, call) in open.unanswered().filter(|(index, _)| wait.holds(*index)) {
                calls.push(index);
                interim_results.push(Entry::finished(index, Message::success(call, interim)));
            }
        }
        let kept = (!calls.is_empty()).then_some(Entry::Kept { calls });
        kept.into_iter().chain(interim_results).map(Record::root).collect()
    }

    /// The results that new input gives the main agent's waiting calls. It abandons their step, which sees to the rest.
    pub fn results_at_input(&self) -> Vec<Record> {
        let own = self.main().waits.iter().filter(|wait| wait.kind() != WaitKind::Approval);
        own.flat_map(|wait| self.overtake(&Namespace::ROOT, wait)).chain(self.results_of_programs()).collect()
    }

    /// The model cannot tell from a program's code how far it got.
    fn results_of_programs(&self) -> impl Iterator<Item = Record> {
        let open = self.main().open.iter().flat_map(|open| open.unanswered().map(move |call| (open, call)));
        open.filter_map(|(open, (index, call))| {
            let made = self.calls_made_by(&Namespace::ROOT.child(open.key_of(index)))?;
            Some(Record::root(Entry::finished(index, Message::failure(call, format!("{PROGRAM_DROPPED}\n\n{made}")))))
        })
    }

    /// The same for a message that has answered a question. The steps go on, so each other wait needs a result.
    /// If a program asked, its other waits stay. It has said in code what to wait for, and may be racing the question.
    pub fn results_at_answer(&self, asker: &Namespace) -> Vec<Record> {
        let program =
            std::iter::successors(Some(asker.clone()), Namespace::parent).filter(|it| self.is_program(it)).last();
        let stays = |asker, wait: &Wait| {
            wait.is_approval_of(ApprovalKind::Budget) || program.as_ref().is_some_and(|program| program.contains(asker))
        };
        let others = self.blocking_waits().filter(|(asker, wait)| !stays(asker, wait));
        others.flat_map(|(asker, wait)| self.overtake(asker, wait)).collect()
    }

    /// The results that end the sleeps of a run that is cancelled, which would otherwise start it again.
    pub fn results_at_cancel(&self) -> Vec<Record> {
        let timers = self.blocking_waits().filter(|(_, wait)| wait.kind() == WaitKind::Timer);
        timers
            .flat_map(|(asker, wait)| self.results_for(asker, wait, |_, call| Message::failure(call, STOPPED)))
            .collect()
    }

    fn overtake(&self, asker: &Namespace, wait: &Wait) -> Vec<Record> {
        let had_outcome = |index| self.agent(asker).is_some_and(|agent| agent.received_by(index).next().is_some());
        self.results_for(asker, wait, |index, call| match wait.kind() {
            WaitKind::Timer | WaitKind::Question | WaitKind::ClientTool if had_outcome(index) => {
                Message::failure(call, UNFINISHED)
            }
            WaitKind::Timer => Message::success(call, WOKEN),
            WaitKind::Question => Message::failure(call, UNANSWERED),
            WaitKind::ClientTool => Message::failure(call, NO_CLIENT_RESULT),
            WaitKind::Approval if !self.has_begun(asker, index) => {
                Message::failure(call, Abandoned::AwaitingApproval.cause())
            }
            WaitKind::Authorization if !self.has_begun(asker, index) => Message::failure(call, NOT_SIGNED_IN),
            WaitKind::Approval | WaitKind::Callback | WaitKind::Authorization => {
                Message::failure(call, Abandoned::UnderWay.cause())
            }
        })
    }

    /// A result for each call that a wait holds.
    fn results_for(&self, asker: &Namespace, wait: &Wait, result: impl Fn(usize, &ToolCall) -> Message) -> Vec<Record> {
        let open = self.agent(asker).and_then(|agent| agent.open.as_ref());
        (open.into_iter().flat_map(|open| open.unanswered()))
            .filter(|(index, _)| wait.holds(*index))
            .map(|(index, call)| Record(asker.clone(), Entry::finished(index, result(index, call))))
            .collect()
    }

    /// The results of the calls that a new branch or a copy can neither go on with nor make anew: those with a
    /// callback, whose `POST` comes once, and the kept ones that are past their approval.
    pub fn results_at_renewal(&self, on_their_way: &[WaitId]) -> Vec<Record> {
        let mut records = Vec::new();
        for (namespace, agent) in self.agents() {
            for (index, call) in agent.open.iter().flat_map(|open| open.unanswered()) {
                let wait = agent.waits.iter().find(|wait| wait.holds(index));
                let is_unknown = match wait {
                    Some(wait) if on_their_way.contains(&wait.id) || wait.is_approval_of(ApprovalKind::ToolCalls) => {
                        false
                    }
                    _ if self.kept.contains_key(namespace) => true,
                    Some(wait) => wait.kind() == WaitKind::Callback,
                    None => agent.received_by(index).any(|received| received.kind == WaitKind::Callback),
                };
                if is_unknown {
                    let result = Message::failure(call, UNKNOWN_ON_BRANCH);
                    records.push(Record(namespace.clone(), Entry::finished(index, result)));
                }
            }
        }
        records
    }

    /// The open waits again, to follow [`Entry::Renewed`]. They get new ids, but for those whose outcome is on its way.
    pub fn renewed_waits(&self, on_their_way: &[WaitId], now: Timestamp) -> Vec<Record> {
        let again = self.waits().filter_map(|(asker, wait)| {
            let again = if on_their_way.contains(&wait.id) {
                wait.clone()
            } else if self.can_wait_again(asker, wait, now) {
                wait.renewed()
            } else {
                return None;
            };
            Some(Record(asker.clone(), Entry::Wait(again)))
        });
        again.collect()
    }

    /// A call whose wait is not renewed is made anew when someone continues the thread.
    fn can_wait_again(&self, asker: &Namespace, wait: &Wait, now: Timestamp) -> bool {
        match &wait.subject {
            Subject::Approval(approval) => approval.kind != ApprovalKind::UnknownOutcome,
            // Its link leads back to the wait's own id.
            Subject::SignIn { .. } => false,
            // It would fire at once, and do again what has just been rolled back.
            Subject::Call { awaited: Awaited::Timer { until }, .. } if *until <= now => false,
            // A renewal forgets what was decided and received. A client must not be handed a call whose approval is gone.
            Subject::Call { call, .. } => self.agent(asker).is_some_and(|agent| {
                agent.rulings.iter().all(|ruling| ruling.request.call != Some(*call))
                    && agent.received_by(*call).next().is_none()
            }),
        }
    }
}

/// What the model reads for now of a call that is kept. `None` if new input does not keep it.
fn interim_result(wait: &Wait, on_their_way: &[WaitId]) -> Option<&'static str> {
    match wait.approval() {
        Some(approval) => approval.is_kept().then_some(STILL_AWAITS_APPROVAL),
        None => (wait.kind() == WaitKind::Callback || on_their_way.contains(&wait.id)).then_some(STILL_AWAITS_RESULT),
    }
}
