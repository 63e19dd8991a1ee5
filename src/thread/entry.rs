//! What a thread's journal records. These types are the storage format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Changed, Failure, Message, ProgramStart, ProgramTurn, Resolution, Span, Summary, ThreadState, Update, Wait,
    Workspace,
};
use crate::base::{
    AssistantId, CheckpointId, EntryId, IdempotencyKey, MessageId, Namespace, Object, RunId, Timestamp, WaitId,
    is_default,
};

/// Entries that were written together. Each follows the one before, and the first follows `parent`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Commit {
    pub parent: Option<EntryId>,
    pub first: EntryId,
    /// Never empty.
    pub records: Vec<Record>,
}

impl Commit {
    pub fn last(&self) -> EntryId {
        self.first.plus(self.records.len().saturating_sub(1))
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (EntryId, &Record)> {
        self.records.iter().enumerate().map(|(offset, record)| (self.first.plus(offset), record))
    }
}

/// An entry, and the agent that it is about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record(pub Namespace, pub Entry);

impl Record {
    pub fn root(entry: Entry) -> Self {
        Self(Namespace::ROOT, entry)
    }

    /// The checkpoint that it is, given its id, if it is one of this agent's.
    pub fn checkpoint_of(&self, agent: &Namespace, id: EntryId) -> Option<CheckpointId> {
        match &self.1 {
            _ if self.0 != *agent => None,
            Entry::Checkpoint { at, .. } => Some(CheckpointId { entry: id, at: *at }),
            Entry::Snapshot(state) => state.main().checkpoint.as_ref().map(|checkpoint| checkpoint.id),
            _ => None,
        }
    }

    /// What one of this agent's calls produced, with the call's place in its step.
    pub fn result_of(&self, agent: &Namespace) -> Option<(usize, &Arc<Message>)> {
        match &self.1 {
            _ if self.0 != *agent => None,
            Entry::Reply(reply) => Some((0, reply)),
            Entry::Finished { call, result, .. } => Some((*call, result)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// This run writes what follows.
    Run(Arc<RunHeader>),
    /// A subagent begins. Its input follows.
    Spawn(Spawn),
    /// A program begins.
    Program(Arc<ProgramStart>),
    Turn(Arc<ProgramTurn>),
    /// New input, which abandons whatever was waiting.
    Input(Update),
    /// The `before_agent` hooks have seen the latest input.
    Prepared,
    /// A part of the system prompt that varies between runs has this text now.
    Prompt {
        slot: PromptSlot,
        text: Arc<str>,
    },
    /// What `run_prompt` came to for the latest input. It stays with the last message.
    RunPrompt(Arc<str>),
    Summary(Summary),
    Reply(Arc<Message>),
    /// This call of the latest reply is about to be sent out.
    Started {
        call: usize,
        key: IdempotencyKey,
    },
    Finished {
        call: usize,
        result: Arc<Message>,
        #[serde(default, skip_serializing_if = "is_default")]
        update: Update,
    },
    Change(Update),
    /// The run has taken this many of the inputs that it was steered with, and here are the new ones.
    Steered {
        run: RunId,
        taken: usize,
        input: Update,
    },
    /// Some work is under way. Only a reader of the run's timeline has this journaled, and it counts for nothing.
    Begun(Box<Span>),
    Spent(Box<Span>),
    /// A wait begins, or an open one of the same id changes.
    #[serde(rename = "pause")]
    Wait(Wait),
    #[serde(rename = "decision")]
    Resolution {
        #[serde(rename = "pause")]
        wait: WaitId,
        #[serde(rename = "decisions")]
        resolution: Resolution,
    },
    /// These calls of the latest reply leave their step, with their waits.
    Kept {
        calls: Vec<usize>,
    },
    /// The model has been given the result of this kept call.
    Told {
        call: usize,
    },
    Failure(Failure),
    /// Closes a step.
    Checkpoint {
        source: Source,
        next: Next,
        at: Timestamp,
    },
    /// The chain goes on from an earlier point, so calls that are still open are new calls.
    Renewed,
    /// The whole state, in place of a checkpoint and all that was pruned before it.
    Snapshot(Box<ThreadState>),
}

impl Entry {
    pub fn checkpoint(source: Source, next: Next) -> Self {
        Self::Checkpoint { source, next, at: Timestamp::now() }
    }

    /// A result that changes nothing else.
    pub fn finished(call: usize, result: Message) -> Self {
        Self::Finished { call, result: result.into(), update: Update::default() }
    }

    pub const OPENING_ENTRIES: usize = 3;

    /// Input, between the two checkpoints that clients expect around it.
    pub fn opening(input: Update) -> [Self; Self::OPENING_ENTRIES] {
        [Self::checkpoint(Source::Input, Next::Start), Self::Input(input), Self::checkpoint(Source::Loop, Next::Model)]
    }

    /// Whether it brings or replaces a message.
    pub fn writes(&self, message: &MessageId) -> bool {
        let updates = |update| Changed::by(update).messages.contains(message);
        match self {
            Self::Input(update) | Self::Change(update) | Self::Steered { input: update, .. } => updates(update),
            Self::Finished { result, update, .. } => result.id == *message || updates(update),
            Self::Reply(reply) => reply.id == *message,
            Self::Snapshot(state) => state.main().position(message).is_some(),
            _ => false,
        }
    }

    /// The version of the durable workspace that it brings.
    pub fn workspace(&self) -> Option<Workspace> {
        match self {
            Self::Input(update)
            | Self::Change(update)
            | Self::Steered { input: update, .. }
            | Self::Finished { update, .. } => update.workspace,
            Self::Snapshot(state) => state.workspace,
            _ => None,
        }
    }

    /// Whether no client can see it and it can be made again, so that it needs no commit of its own.
    pub fn can_wait(&self) -> bool {
        match self {
            Self::Prepared | Self::Prompt { .. } | Self::RunPrompt(_) | Self::Summary(_) => true,
            // A long wait may follow a failure, and the timeline is to say why.
            Self::Spent(span) => span.error.is_none(),
            Self::Change(update) => !update.is_visible(),
            Self::Turn(turn) => turn.reply.is_none(),
            _ => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunHeader {
    pub run_id: RunId,
    pub assistant_id: AssistantId,
    pub agent: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Object,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spawn {
    pub name: String,
    /// It starts from its parent's conversation, without the reply that called it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fork: bool,
    /// It has an empty file tree of its own, which goes when it ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_files: bool,
}

/// The parts of a system prompt that vary between runs, in the order that they end it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PromptSlot {
    Skills,
    Memory,
}

/// What made a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Input,
    Loop,
    Update,
}

/// The step that is due after a checkpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Next {
    /// Input is about to be applied.
    Start,
    Model,
    Tools,
    #[default]
    End,
}
