//! What a run tells its readers. Every stream mode is a rendering of this one sequence.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Ending, MessageChange, Update, View};
use crate::base::{CallId, CallKey, EntryId, Epoch, EventId, MessageId, Namespace, Timestamp, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    /// The first of the [`EventKind::width`] numbers that it takes. Each frame that a rendering
    /// makes of it gets one of them, so a reader can rejoin between any two frames.
    pub id: EventId,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Namespace,
    pub kind: EventKind,
}

impl Event {
    /// The last event of a run that ended in this epoch.
    pub fn end(epoch: Epoch, ending: Ending) -> Self {
        Self {
            id: epoch.closing_event(),
            at: Timestamp::now(),
            namespace: Namespace::ROOT,
            kind: EventKind::End(ending),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventKind {
    /// The run begins, or begins again after a takeover or a retried reply. Replies that were
    /// being written are void.
    Attempt(u32),
    /// A piece of a reply. It alone is sent before anything is committed.
    Delta(Arc<ReplyTag>, Delta),
    /// A committed change, and the agent's state just after it.
    Moment(Moment, StateRef),
    /// A model call has failed, and is made again after a pause.
    Retrying { error: String, pause: Duration },
    /// From a tool or a hook, for the `custom` mode.
    Custom(Value),
    /// The last event of a run.
    End(Ending),
}

impl EventKind {
    /// How many event numbers it takes: at least as many as any rendering makes frames of it.
    pub fn width(&self) -> i64 {
        let per_item = match self {
            Self::Moment(_, state_ref) => state_ref.view.as_ref().map_or(0, |view| {
                let reply = view.agent.messages.iter().rfind(|message| message.generation().is_some());
                let calls = reply.map_or(0, |reply| reply.calls().len());
                // A program's open calls are those of all its turns.
                let open = view.agent.open.as_ref().filter(|_| view.agent.program.is_some());
                2 * calls.max(open.map_or(0, |open| open.unanswered().count())) + view.waits.len()
            }),
            _ => return 8,
        };
        16 + i64::try_from(per_item).unwrap_or(i64::from(u16::MAX))
    }
}

/// Which reply a piece belongs to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplyTag {
    /// The id of the message that it will become.
    pub message: MessageId,
    #[serde(rename = "task")]
    pub key: CallKey,
    pub step: i64,
    pub provider: String,
    pub model: String,
    pub caller: Option<ParentCall>,
}

/// The `task` call that a subagent works for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParentCall {
    pub subagent: String,
    pub call: CallId,
}

/// A piece of a reply that is being written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delta {
    /// More of the text.
    Text(String),
    /// More of the reasoning, where the provider shows it.
    Reasoning(String),
    /// A tool call begins.
    Call {
        /// Its place in the reply, from zero.
        index: usize,
        /// Its id.
        id: CallId,
        /// The tool.
        name: String,
    },
    /// More of the JSON text of a call's arguments.
    Arguments {
        /// The call's place in the reply.
        index: usize,
        /// The next piece.
        text: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Moment {
    /// An agent takes up its work: the state with the input applied, or as it stands on a resume.
    /// The main agent has no caller.
    Entered(Option<ParentCall>),
    /// A subagent has finished, paused or failed.
    Left(ParentCall, Outcome),
    ModelStarted(CallKey),
    /// The reply is the message that `tag` names. Its pieces have all been sent before this.
    Replied(Arc<ReplyTag>),
    /// The call is the one at the key's index in the open reply.
    ToolStarted(CallKey),
    ToolFinished {
        #[serde(rename = "task")]
        key: CallKey,
        caller: Option<ParentCall>,
        changed: Changed,
    },
    /// A hook, such as `SummarizationMiddleware.before_model`, changed what clients can see.
    Hooked {
        node: String,
        changed: Changed,
    },
    /// A checkpoint was made. `changed` is false if the values are those last sent.
    Stepped {
        changed: bool,
    },
    /// The run stops here, for the view's waits or, if it has none, for a breakpoint.
    Interrupted,
}

/// The names of what an update touched. Their new values are in the view.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Changed {
    pub messages: Vec<MessageId>,
    pub files: Vec<String>,
    pub keys: Vec<String>,
}

impl Changed {
    pub fn by(update: &Update) -> Self {
        let message_id = |change: &MessageChange| match change {
            MessageChange::Put(message) | MessageChange::InsertAfter(_, message) => Some(message.id.clone()),
            MessageChange::Remove(_) | MessageChange::RemoveAll => None,
        };
        Self {
            messages: update.messages.iter().filter_map(message_id).collect(),
            files: update.files.iter().map(|change| change.path().to_owned()).collect(),
            keys: update.keys.iter().filter(|key| !key.private).map(|key| key.name.clone()).collect(),
        }
    }
}

/// A state that an event shows. Only the entry's id is stored, and a replay folds the view again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StateRef {
    pub entry: Option<EntryId>,
    /// Always there by the time a reader gets the event.
    #[serde(skip)]
    pub view: Option<Arc<View>>,
}

/// Where an agent stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Finished,
    /// For a person, or at a breakpoint.
    Paused,
    Failed,
}
