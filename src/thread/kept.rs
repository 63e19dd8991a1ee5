//! Calls that outlive their step, because new input came while they waited.
//!
//! They move to a namespace of their own, where the loop runs them as it does any call. Their results reach the
//! conversation as notices.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Abandoned, AgentState, Entry, Message, NOTICE_MARK, OpenCalls, Progress, Record, ThreadState, ToolCall, Update,
};
use crate::base::{Namespace, RunId, escape_markup};

/// A notice repeats this much of its call's arguments, since a summary may have replaced the call.
const ARGUMENT_BYTES: usize = 1000;

/// The kept calls of one reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct KeptStep {
    /// The calls, their waits and their budget. The conversation and the state keys are the main agent's.
    pub calls: AgentState,
    /// The run that journaled the latest resolution. Only it has the calls' own agent and context.
    pub run: Option<RunId>,
}

impl ThreadState {
    /// Whether an agent stands for kept calls, or works for one.
    pub fn is_kept(&self, namespace: &Namespace) -> bool {
        self.kept_step_of(namespace).is_some()
    }

    pub fn kept_step_of(&self, namespace: &Namespace) -> Option<Namespace> {
        let first = namespace.calls().first().filter(|_| !self.kept.is_empty())?;
        Some(Namespace::ROOT.child(*first)).filter(|step| self.kept.contains_key(step))
    }

    /// An agent's state as its hooks and tools see it.
    pub fn agent_as_seen(&self, namespace: &Namespace) -> Option<Cow<'_, AgentState>> {
        let Some(step) = self.kept.get(namespace) else { return self.agent(namespace).map(Cow::Borrowed) };
        let AgentState { open, waits, rulings, received, declined, just_signed_in, account, .. } = step.calls.clone();
        Some(Cow::Owned(AgentState {
            open,
            waits,
            rulings,
            received,
            declined,
            just_signed_in,
            account,
            ..self.main().clone()
        }))
    }

    /// The kept steps that a run is to work on.
    pub fn kept_steps_of(&self, run: RunId) -> impl Iterator<Item = &Namespace> {
        self.kept.iter().filter(move |(_, step)| step.run == Some(run)).map(|(namespace, _)| namespace)
    }

    /// How many kept calls the model has yet to hear the result of.
    pub fn kept_calls(&self) -> usize {
        self.kept_progress().filter(|progress| **progress != Progress::Closed).count()
    }

    fn kept_progress(&self) -> impl Iterator<Item = &Progress> {
        self.kept.values().flat_map(|step| &step.calls.open).flat_map(|open| &open.progress)
    }

    /// The results for a run's kept calls that it can no longer finish, and that no wait would bring another run for.
    pub fn stopped_kept_calls(&self, run: RunId) -> Vec<Record> {
        let mut records = Vec::new();
        for namespace in self.kept_steps_of(run) {
            let Some(open) = self.agent(namespace).and_then(|calls| calls.open.as_ref()) else { continue };
            for (index, call) in open.unanswered() {
                let below = namespace.child(open.key_of(index));
                let still_waits =
                    self.waits().any(|(asker, wait)| below.contains(asker) || asker == namespace && wait.holds(index));
                if !still_waits {
                    let fate =
                        if self.has_begun(namespace, index) { Abandoned::UnderWay } else { Abandoned::NotStarted };
                    records
                        .push(Record(namespace.clone(), Entry::finished(index, Message::failure(call, fate.cause()))));
                }
            }
        }
        records
    }

    /// The records that tell the model of each kept call that has a result. They belong in one commit.
    pub fn due_notices(&self) -> Vec<Record> {
        let mut records = Vec::new();
        for (namespace, step) in &self.kept {
            let Some(open) = &step.calls.open else { continue };
            for (index, (call, progress)) in open.reply.calls().iter().zip(&open.progress).enumerate() {
                if let Progress::Finished(result) = progress {
                    records.push(Record::root(Entry::Change(Update::message(notice(call, result)))));
                    records.push(Record(namespace.clone(), Entry::Told { call: index }));
                }
            }
        }
        records
    }

    pub fn has_due_notices(&self) -> bool {
        self.kept_progress().any(|progress| matches!(progress, Progress::Finished(_)))
    }

    /// Folds [`Entry::Kept`].
    pub(super) fn keep(&mut self, calls: &[usize]) {
        let Some(main) = self.agent_mut(&Namespace::ROOT) else { return };
        let (Some(open), Some(&first)) = (&main.open, calls.first()) else { return };
        let is_kept = |call: usize| calls.contains(&call);
        let progress = (open.progress.iter().enumerate())
            .map(|(index, progress)| if is_kept(index) { progress.clone() } else { Progress::Closed });
        let namespace = Namespace::ROOT.child(open.key_of(first));
        let calls = AgentState {
            open: Some(OpenCalls::new(open.since, open.reply.clone(), progress.collect())),
            waits: main.waits.extract_if(.., |wait| wait.calls().any(is_kept)).collect(),
            rulings: main.rulings.extract_if(.., |ruling| ruling.request.call.is_some_and(is_kept)).collect(),
            received: main.received.extract_if(.., |received| is_kept(received.call)).collect(),
            account: Arc::clone(&main.account),
            ..AgentState::default()
        };
        self.kept.insert(namespace, KeptStep { calls, run: None });
    }

    /// Folds [`Entry::Told`].
    pub(super) fn close_kept_call(&mut self, namespace: &Namespace, call: usize) {
        let Some(step) = self.kept.get_mut(namespace) else { return };
        step.calls.advance(call, Progress::Closed);
        if step.calls.open.iter().flat_map(|open| &open.progress).all(|progress| *progress == Progress::Closed) {
            self.kept.remove(namespace);
        }
    }
}

fn notice(call: &ToolCall, result: &Message) -> Message {
    let status = if result.has_failed() { "error" } else { "success" };
    let args = serde_json::to_string(&call.args).unwrap_or_default();
    let text = format!(
        "{NOTICE_MARK} This is an automatic notice. A call of yours that was still waiting now has its result.\n\
         <call id=\"{}\" tool=\"{}\" status=\"{status}\">\n<args>{}</args>\n<result>{}</result>\n</call>",
        escape_markup(&call.id),
        escape_markup(&call.name),
        escape_markup(&args[..args.floor_char_boundary(ARGUMENT_BYTES)]),
        escape_markup(&result.text()),
    );
    let mut notice = Message::human(result.content.with_text(text));
    notice.extra.insert("kept_call_id".to_owned(), call.id.to_string().into());
    notice
}
