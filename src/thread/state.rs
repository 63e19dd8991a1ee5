//! What the journal folds into. Large parts are behind `Arc`, so a copy is cheap.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Account, Failure, FileChange, LastRequest, Message, Next, Program, PromptSlot, Received, Ruling, RunHeader, Source,
    Splice, ToolCall, Wait,
};
use crate::base::{
    CallId, CallKey, CheckpointId, EntryId, IdempotencyKey, MessageId, Namespace, Object, Timestamp, is_default,
};

/// The keys that each agent has for itself. Other public keys are shared by all agents of a run.
pub(crate) const OWN_KEYS: [&str; 4] = ["todos", "structured_response", "pinned_skills", "rubric"];

/// A file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileData {
    /// Its text, or its bytes in base64.
    pub content: String,
    /// Which of the two `content` is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoding: Encoding,
    /// When it was first written.
    pub created_at: Timestamp,
    /// When it was last written.
    pub modified_at: Timestamp,
}

impl FileData {
    /// A file made just now.
    pub fn new(content: String, encoding: Encoding) -> Self {
        let now = Timestamp::now();
        Self { content, encoding, created_at: now, modified_at: now }
    }
}

/// How a file's content is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Encoding {
    /// As text.
    #[default]
    #[serde(rename = "utf-8")]
    Utf8,
    /// As base64 of its bytes.
    #[serde(rename = "base64")]
    Base64,
}

/// The files of the state backend, by absolute path.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct FileTree(Arc<BTreeMap<String, Arc<FileData>>>);

impl FileTree {
    pub fn apply(&mut self, change: &FileChange) {
        let files = Arc::make_mut(&mut self.0);
        match change {
            FileChange::Put(path, file) => drop(files.insert(path.clone(), file.clone())),
            FileChange::Remove(path) => drop(files.remove(path)),
            FileChange::Splice { path, splices, at } => {
                if let Some(file) = files.get_mut(path)
                    && let Some(content) = Splice::apply(splices, &file.content)
                {
                    *file = Arc::new(FileData { content, modified_at: *at, ..**file });
                }
            }
        }
    }
}

impl std::ops::Deref for FileTree {
    type Target = BTreeMap<String, Arc<FileData>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Everything about one agent of a thread: the main one, or a subagent at work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AgentState {
    /// A subagent's name.
    pub name: Option<String>,
    pub messages: Arc<Vec<Arc<Message>>>,
    /// `None` for a subagent that uses its parent's.
    pub own_files: Option<FileTree>,
    pub keys: Arc<Object>,
    pub private: Arc<Object>,
    pub prompt: BTreeMap<PromptSlot, Arc<str>>,
    pub summary: Option<Summary>,
    pub checkpoint: Option<Checkpoint>,
    /// Input has come that the `before_agent` hooks have not seen.
    pub unprepared: bool,
    /// A reply has come, and its step is not closed.
    pub replied: bool,
    /// The calls of the latest reply, until their step is over.
    pub open: Option<OpenCalls>,
    /// How far the calls had got that the latest input overtook.
    pub abandoned: Vec<(CallId, Abandoned)>,
    #[serde(rename = "pauses")]
    pub waits: Vec<Wait>,
    pub rulings: Vec<Ruling>,
    #[serde(skip_serializing_if = "is_default")]
    pub received: Vec<Received>,
    /// The connections that the owner has declined to sign in to since the latest input, each with what they said.
    #[serde(skip_serializing_if = "is_default")]
    pub declined: BTreeMap<String, String>,
    /// The connections that they have signed in to during this step.
    #[serde(skip_serializing_if = "is_default")]
    pub just_signed_in: BTreeSet<String>,
    /// Why the step that is due failed when it was last tried.
    pub failure: Option<Failure>,
    /// The run before this one failed.
    #[serde(skip_serializing_if = "is_default")]
    pub had_failed: bool,
    /// Steps closed in this run.
    pub steps: u32,
    /// Those of the last run that closed any, from which a run that a timer or a callback starts counts on.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_steps: u32,
    pub account: Arc<Account>,
    /// Set if this is no agent, but a program that one runs.
    #[serde(skip_serializing_if = "is_default")]
    pub program: Option<Program>,
    /// The key of the workflow that is under way in place of a model call.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: Option<CallKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_request: LastRequest,
}

impl AgentState {
    /// The call at this place in the open reply.
    pub fn open_call(&self, index: usize) -> Option<&ToolCall> {
        self.open.as_ref()?.call(index)
    }

    pub fn next(&self) -> Next {
        self.checkpoint.as_ref().map_or(Next::End, |checkpoint| checkpoint.next)
    }

    /// The model call that follows the latest checkpoint. A workflow keeps its key over a state update.
    pub fn model_call_key(&self) -> CallKey {
        let checkpoint = self.checkpoint.as_ref().map_or_else(EntryId::default, |checkpoint| checkpoint.id.entry);
        self.workflow.unwrap_or(CallKey(checkpoint, 0))
    }

    /// What one of the open calls has waited for, oldest first.
    pub fn received_by(&self, call: usize) -> impl Iterator<Item = &Received> {
        self.received.iter().filter(move |received| received.call == call)
    }

    pub fn position(&self, id: &MessageId) -> Option<usize> {
        self.messages.iter().rposition(|message| message.id == *id)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub id: CheckpointId,
    pub parent: Option<CheckpointId>,
    pub source: Source,
    /// -1 for the first, and one more for each along a branch.
    pub step: i64,
    pub next: Next,
    pub run: Option<Arc<RunHeader>>,
}

/// Stands for the messages before `cutoff` in what the model is sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// An index into `messages`. The fold moves it when messages before it come or go.
    pub cutoff: usize,
    /// How many messages there were when it was made. Their signed reasoning no longer holds.
    pub seen: usize,
    pub message: Arc<Message>,
    /// Where the dropped messages were saved.
    pub file: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenCalls {
    /// The entry that made them due.
    pub since: EntryId,
    pub reply: Arc<Message>,
    /// A program adds calls while others are open. These are its later replies, each with the place of its first call.
    #[serde(default, skip_serializing_if = "is_default")]
    later: Arc<Vec<(usize, Arc<Message>)>>,
    /// One for each call.
    pub progress: Vec<Progress>,
}

impl OpenCalls {
    pub(super) fn new(since: EntryId, reply: Arc<Message>, progress: Vec<Progress>) -> Self {
        Self { since, reply, later: Arc::default(), progress }
    }

    pub(super) fn add(&mut self, reply: Arc<Message>) {
        let first = self.progress.len();
        self.progress.resize(first + reply.calls().len(), Progress::Waiting);
        Arc::make_mut(&mut self.later).push((first, reply));
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.reply.calls().iter().chain(self.later.iter().flat_map(|(_, reply)| reply.calls()))
    }

    pub fn call(&self, index: usize) -> Option<&ToolCall> {
        let (first, reply) = self.reply_with(index);
        reply.calls().get(index - first)
    }

    /// The reply that made a call, and the place of that reply's first.
    pub fn reply_with(&self, index: usize) -> (usize, &Arc<Message>) {
        let up_to_it = &self.later[..self.later.partition_point(|(first, _)| *first <= index)];
        up_to_it.last().map_or((0, &self.reply), |(first, reply)| (*first, reply))
    }

    pub fn result(&self, index: usize) -> Option<&Arc<Message>> {
        if let Progress::Finished(result) = self.progress.get(index)? { Some(result) } else { None }
    }

    pub fn key_of(&self, call: usize) -> CallKey {
        CallKey(self.since, call)
    }

    /// Whether the key is that of one of these calls, and has no result yet.
    pub fn awaits(&self, CallKey(since, call): CallKey) -> bool {
        since == self.since && matches!(self.progress.get(call), Some(Progress::Waiting | Progress::Started(_)))
    }

    pub fn unanswered(&self) -> impl Iterator<Item = (usize, &ToolCall)> {
        let calls = self.calls().zip(&self.progress).enumerate();
        calls
            .filter(|(_, (_, progress))| matches!(progress, Progress::Waiting | Progress::Started(_)))
            .map(|(at, (call, _))| (at, call))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    Waiting,
    Started(IdempotencyKey),
    Finished(Arc<Message>),
    /// Among kept calls: it was not kept, or the model has been told its result.
    Closed,
}

/// How far a call had got when new input overtook it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Abandoned {
    NotStarted,
    AwaitingApproval,
    /// It was sent, or a subagent was at work on it, so it may have had an effect.
    UnderWay,
}

impl Abandoned {
    /// For the model, in place of a result.
    pub fn cause(self) -> &'static str {
        match self {
            Self::AwaitingApproval => {
                "This call did not run: it was waiting for approval when a new message came, and was dropped."
            }
            Self::NotStarted => "This call did not run: the work was stopped before its turn came.",
            Self::UnderWay => {
                "This call did not finish: the work was stopped while it was under way. No result is known. It may \
                 have had its effect, so check before you repeat it."
            }
        }
    }
}

/// One agent's state at one moment, with what it shares with the others filled in.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct View {
    pub namespace: Namespace,
    pub agent: AgentState,
    pub files: FileTree,
    /// The main agent's keys, if this is a subagent.
    pub inherited: Option<Arc<Object>>,
    /// The waits that hold this agent up, its own and its subagents', each with the call here that waits for it.
    pub waits: Vec<(CallKey, Wait)>,
    /// The results of the calls that followed the checkpoint, by index. Only history knows them.
    pub results: BTreeMap<usize, Arc<Message>>,
}

impl View {
    /// The public keys other than `messages` and `files`.
    pub fn keys(&self) -> impl Iterator<Item = (&String, &Value)> {
        let inherited = self.inherited.iter().flat_map(|keys| keys.iter());
        self.agent.keys.iter().chain(inherited.filter(|(name, _)| !OWN_KEYS.contains(&name.as_str())))
    }

    /// The waits that hold it up.
    pub fn open_waits(&self) -> impl Iterator<Item = &Wait> {
        self.waits.iter().map(|(_, wait)| wait)
    }

    /// A key, public or private.
    pub fn key(&self, name: &str) -> Option<&Value> {
        self.agent.private.get(name).or_else(|| self.keys().find(|(key, _)| *key == name).map(|(_, value)| value))
    }
}
