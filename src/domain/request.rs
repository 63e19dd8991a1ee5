//! What a client asks of a run, whichever route or protocol it came by. None of it is checked yet.

use std::{borrow::Cow, sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::Value;

use super::{ClientToolSpec, Idempotency, IfMissing, RunOptions, Strategy, StreamMode};
use crate::{
    base::{ChainId, CheckpointId, Object, ThreadId},
    thread::{Budget, Decision, FileData, Message, MessageChange, Next},
};

/// A request for a run. What it leaves out comes from its assistant, or from the run that it resumes.
#[derive(Debug, Clone)]
pub(crate) struct RunRequest {
    /// An agent's name, or an assistant's id.
    pub assistant: String,
    /// Without one, the run gets a new thread.
    pub thread: Option<ThreadId>,
    pub if_missing: IfMissing,
    /// Start a new branch from this checkpoint.
    pub from: Option<CheckpointId>,
    pub work: RequestedWork,
    /// False if its sender is known not to mean its message as the answer to an open question.
    pub may_answer: bool,
    /// Set if a parent graph that is resuming sent it: the answers that the parent was given by id, or null.
    pub parent_answers: Option<Answers>,
    pub context: Object,
    pub metadata: Object,
    pub options: RequestedOptions,
    /// Tools of its own, or why they cannot be read. Only an agent that takes some looks at this.
    pub tools: Option<Result<Vec<ClientToolSpec>, String>>,
    pub delay: Duration,
    pub idempotency: Option<Idempotency>,
}

impl RunRequest {
    /// A plain run with some input, on a thread that is made if need be and is kept.
    pub fn new(assistant: impl Into<String>, thread: Option<ThreadId>, input: StateInput) -> Self {
        Self {
            assistant: assistant.into(),
            thread,
            if_missing: IfMissing::Create,
            from: None,
            work: RequestedWork::Input(input),
            may_answer: true,
            parent_answers: None,
            context: Object::new(),
            metadata: Object::new(),
            options: RequestedOptions::default(),
            tools: None,
            delay: Duration::ZERO,
            idempotency: None,
        }
    }
}

/// Each becomes the [`InputKind`](super::InputKind) of the same name.
#[derive(Debug, Clone)]
pub(crate) enum RequestedWork {
    Input(StateInput),
    Continue(StateInput),
    Resume(Answers, StateInput),
    Drop(StateInput),
}

/// What a client resumes a thread with. How it is read depends on which waits are pending.
#[derive(Debug, Clone)]
pub(crate) struct Answers {
    /// As the answer to the only one.
    pub whole: Answer,
    /// Its fields, as answers by the id of a wait or of a client tool's call.
    pub by_key: IndexMap<String, Answer>,
}

#[derive(Debug, Clone)]
pub(crate) struct Answer {
    pub value: Value,
    /// The same as an approval's decisions, or why it is none.
    pub decisions: Result<Vec<Decision>, Cow<'static, str>>,
}

/// Each sets the field of [`RunOptions`](super::RunOptions) of the same name.
#[derive(Debug, Clone, Default)]
pub(crate) struct RequestedOptions {
    pub recursion_limit: Option<u32>,
    pub budget: Option<Budget>,
    pub tags: Option<Vec<String>>,
    pub strategy: Strategy,
    pub modes: Vec<StreamMode>,
    pub subgraphs: bool,
    pub resumable: bool,
    pub interrupt_before: Vec<Next>,
    pub interrupt_after: Vec<Next>,
    pub webhook: Option<String>,
    pub traceparent: Option<String>,
    pub chain: Option<ChainId>,
}

impl RequestedOptions {
    /// Lays these over what an assistant or a paused run gave.
    pub fn over(self, inherited: RunOptions) -> RunOptions {
        RunOptions {
            recursion_limit: self.recursion_limit.or(inherited.recursion_limit),
            budget: match (inherited.budget, self.budget) {
                (Some(inherited), Some(own)) => Some(inherited.lowered(own).into()),
                (inherited, own) => inherited.or(own.map(Box::new)),
            },
            shared_budget: inherited.shared_budget,
            parent_budgets: inherited.parent_budgets,
            tags: self.tags.unwrap_or(inherited.tags),
            strategy: self.strategy,
            modes: if self.modes.is_empty() { vec![StreamMode::Values] } else { self.modes },
            subgraphs: self.subgraphs,
            resumable: self.resumable,
            interrupt_before: self.interrupt_before,
            interrupt_after: self.interrupt_after,
            started_by: inherited.started_by,
            webhook: self.webhook,
            traceparent: self.traceparent.or(inherited.traceparent),
            chain: self.chain.or(inherited.chain),
        }
    }
}

/// A run's input or a state update. Its paths and keys are not yet checked against an agent.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct StateInput {
    pub messages: Vec<MessageChange>,
    /// `None` deletes.
    pub files: Vec<(String, Option<FileData>)>,
    pub keys: Object,
}

impl StateInput {
    /// One message from the user.
    pub fn text(text: &str) -> Self {
        Self::of_messages([Message::human(text).into()])
    }

    pub fn of_messages(messages: impl IntoIterator<Item = Arc<Message>>) -> Self {
        Self { messages: messages.into_iter().map(MessageChange::Put).collect(), ..Self::default() }
    }

    /// The messages, without the removals.
    pub fn put_messages(&self) -> impl DoubleEndedIterator<Item = &Arc<Message>> {
        self.messages.iter().filter_map(|change| match change {
            MessageChange::Put(message) => Some(message),
            _ => None,
        })
    }
}
