//! State, checkpoints and their tasks.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Interrupt, Limit, Message, Text, Time};
use crate::{
    base::{CallKey, CheckpointId, MessageId, Namespace, Object, ThreadId},
    domain::StateInput,
    thread::{self, Changed, Encoding, Failure, FileData, Next, Progress, View},
};

/// An agent's state. Keys such as `todos` appear once they are written.
#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct Values<'a> {
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "one_at_a_time")]
    #[schemars(with = "Option<Vec<Message<'a>>>")]
    messages: Option<Vec<&'a thread::Message>>,
    /// By path. In a stream's `updates`, null is a file that was deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<BTreeMap<&'a str, Option<File<'a>>>>,
    #[serde(flatten)]
    keys: IndexMap<&'a str, &'a Value>,
    /// Only in the result of a run that paused.
    #[serde(rename = "__interrupt__", skip_serializing_if = "Vec::is_empty")]
    interrupts: Vec<Interrupt>,
    /// Only in the result of a run that failed, and then alone.
    #[serde(rename = "__error__", skip_serializing_if = "Option::is_none")]
    error: Option<&'a Failure>,
}

impl<'a> Values<'a> {
    pub fn of(view: &'a View) -> Self {
        Self {
            messages: Some(view.agent.messages.iter().map(|message| &**message).collect()),
            files: Some(view.files.iter().map(|(path, file)| (path.as_str(), Some(File::from(&**file)))).collect()),
            keys: view.keys().map(|(name, value)| (name.as_str(), value)).collect(),
            ..Self::default()
        }
    }

    /// The state, and the interrupts that are pending.
    pub fn with_interrupts(view: &'a View) -> Self {
        Self { interrupts: interrupts(view), ..Self::of(view) }
    }

    /// Without the keys that are not wanted.
    pub fn only(mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        self.messages.take_if(|_| !is_wanted("messages"));
        self.files.take_if(|_| !is_wanted("files"));
        self.keys.retain(|name, _| is_wanted(name));
        self
    }

    pub fn failure(failure: &'a Failure) -> Self {
        Self { error: Some(failure), ..Self::default() }
    }

    /// Only what an update touched.
    pub(super) fn changed(view: &'a View, changed: &'a Changed) -> Self {
        let file = |path: &'a String| (path.as_str(), view.files.get(path).map(|file| File::from(&**file)));
        Self {
            messages: (!changed.messages.is_empty()).then(|| find_messages(view, &changed.messages)),
            files: (!changed.files.is_empty()).then(|| changed.files.iter().map(file).collect()),
            keys: changed.keys.iter().map(|name| (name.as_str(), view.key(name).unwrap_or(&Value::Null))).collect(),
            ..Self::default()
        }
    }

    pub(super) fn message(message: &'a thread::Message) -> Self {
        Self { messages: Some(vec![message]), ..Self::default() }
    }
}

/// A message's shape on the wire is large, so a long conversation is not converted all at once.
fn one_at_a_time<S: Serializer>(messages: &Option<Vec<&thread::Message>>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(messages.iter().flatten().map(|message| Message::from(*message)))
}

/// Searches once for all of them, and from the end, where they mostly are.
fn find_messages<'a>(view: &'a View, ids: &[MessageId]) -> Vec<&'a thread::Message> {
    let mut found: HashMap<_, _> = ids.iter().map(|id| (id, None)).collect();
    let mut missing = found.len();
    for message in view.agent.messages.iter().rev() {
        if let Some(place @ None) = found.get_mut(&message.id) {
            *place = Some(&**message);
            missing -= 1;
        }
        if missing == 0 {
            break;
        }
    }
    ids.iter().filter_map(|id| *found.get(id)?).collect()
}

pub(super) fn find_message<'a>(view: &'a View, id: &MessageId) -> Option<&'a thread::Message> {
    view.agent.position(id).map(|at| &*view.agent.messages[at])
}

pub(super) fn interrupts(view: &View) -> Vec<Interrupt> {
    view.waits.iter().map(|(_, wait)| wait.into()).collect()
}

pub(super) fn interrupts_of(view: &View, task: CallKey) -> Vec<Interrupt> {
    view.waits.iter().filter(|(waiting, _)| *waiting == task).map(|(_, wait)| wait.into()).collect()
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct File<'a> {
    content: &'a str,
    encoding: Encoding,
    created_at: Time,
    modified_at: Time,
}

impl<'a> From<&'a FileData> for File<'a> {
    fn from(FileData { content, encoding, created_at, modified_at }: &'a FileData) -> Self {
        Self { content, encoding: *encoding, created_at: Time(*created_at), modified_at: Time(*modified_at) }
    }
}

/// Names a checkpoint.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub(crate) struct Checkpoint<'a> {
    thread_id: ThreadId,
    /// Empty for the main agent, and `tools:TASK_ID` for a subagent.
    checkpoint_ns: Text<&'a Namespace>,
    /// Ids sort as strings in order of creation.
    checkpoint_id: Uuid,
}

impl<'a> Checkpoint<'a> {
    pub fn new(thread_id: ThreadId, namespace: &'a Namespace, id: CheckpointId) -> Self {
        Self { thread_id, checkpoint_ns: Text(namespace), checkpoint_id: id.into() }
    }
}

/// A thread at one checkpoint.
#[derive(Serialize, JsonSchema)]
pub(crate) struct State<'a> {
    pub(super) values: Values<'a>,
    /// The steps still to run, one for each task. Empty when the agent has finished.
    pub(super) next: Vec<&'static str>,
    pub(super) tasks: Vec<Task<'a>>,
    interrupts: Vec<Interrupt>,
    pub(super) metadata: Option<Object>,
    created_at: Option<Time>,
    pub(super) checkpoint: Option<Checkpoint<'a>>,
    pub(super) parent_checkpoint: Option<Checkpoint<'a>>,
    checkpoint_id: Option<Uuid>,
    parent_checkpoint_id: Option<Uuid>,
}

impl<'a> State<'a> {
    pub fn new(thread: ThreadId, view: &'a View) -> Self {
        let checkpoint = view.agent.checkpoint.as_ref();
        let (id, parent) = (checkpoint.map(|own| own.id), checkpoint.and_then(|own| own.parent));
        let due = view.agent.next();
        let steps = match (due, &view.agent.open) {
            (Next::End, _) => 0,
            (Next::Tools, Some(open)) => open.unanswered().count().max(1),
            _ => 1,
        };
        Self {
            values: checkpoint.map(|_| Values::of(view)).unwrap_or_default(),
            next: vec![step_name(due); steps],
            tasks: Task::all(view),
            interrupts: interrupts(view),
            metadata: checkpoint.map(|checkpoint| checkpoint_metadata(thread, checkpoint)),
            created_at: id.map(|id| Time(id.at)),
            checkpoint: id.map(|id| Checkpoint::new(thread, &view.namespace, id)),
            parent_checkpoint: parent.map(|id| Checkpoint::new(thread, &view.namespace, id)),
            checkpoint_id: id.map(Into::into),
            parent_checkpoint_id: parent.map(Into::into),
        }
    }
}

pub(crate) fn checkpoint_metadata(thread: ThreadId, checkpoint: &thread::Checkpoint) -> Object {
    let run = checkpoint.run.as_deref();
    let mut metadata = run.map(|run| run.metadata.clone()).unwrap_or_default();
    let mut set = |key: &str, value| metadata.insert(key.to_owned(), value);
    set("source", json!(checkpoint.source));
    set("step", json!(checkpoint.step));
    set("parents", json!({}));
    set("thread_id", json!(thread));
    if let Some(run) = run {
        set("run_id", json!(run.run_id));
        set("graph_id", json!(run.agent));
        set("assistant_id", json!(run.assistant_id));
    }
    metadata
}

pub(super) fn step_name(step: Next) -> &'static str {
    match step {
        Next::Start => "__start__",
        Next::Model => "model",
        Next::Tools => "tools",
        Next::End => "__end__",
    }
}

/// A model call or a tool call that follows a checkpoint.
#[derive(Serialize, JsonSchema)]
pub(super) struct Task<'a> {
    id: Text<CallKey>,
    name: &'static str,
    /// For a tool call, the second item is its place in the reply.
    #[schemars(with = "Vec<Value>")]
    path: TaskPath,
    error: Option<String>,
    interrupts: Vec<Interrupt>,
    checkpoint: (),
    state: (),
    /// What it added, once it has finished.
    result: Option<Values<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum TaskPath {
    Step(&'static str, &'static str),
    Call(&'static str, usize, bool),
}

impl<'a> Task<'a> {
    fn all(view: &'a View) -> Vec<Self> {
        let (agent, name) = (&view.agent, step_name(view.agent.next()));
        let task = |id: CallKey, path, result: Option<&'a Arc<thread::Message>>| {
            let failure = agent.failure.as_ref().filter(|_| result.is_none());
            Self {
                id: Text(id),
                name,
                path,
                error: failure.map(|Failure { error, message }| format!("{error}: {message}")),
                interrupts: interrupts_of(view, id),
                checkpoint: (),
                state: (),
                result: result.map(|message| Values::message(message)),
            }
        };
        let mut tasks: Vec<_> = match (agent.next(), &agent.open) {
            (Next::End, _) => Vec::new(),
            (Next::Tools, Some(open)) => (open.progress.iter().enumerate())
                .map(|(call, progress)| {
                    let result = match progress {
                        Progress::Finished(result) => Some(result),
                        _ => view.results.get(&call),
                    };
                    task(open.key_of(call), TaskPath::Call("__pregel_push", call, false), result)
                })
                .collect(),
            _ => vec![task(agent.model_call_key(), TaskPath::Step("__pregel_pull", name), view.results.get(&0))],
        };
        // Chat UIs look for an interrupt or an error on the last task only.
        tasks.sort_by_key(|task| (!task.interrupts.is_empty(), task.error.is_some()));
        tasks
    }
}

/// Picks a checkpoint. Also accepted: its bare id, and this object under `configurable`.
#[derive(Debug, Clone, Default, PartialEq, JsonSchema)]
#[schemars(extend("type" = ["object", "string"]))]
pub(crate) struct CheckpointRef {
    /// The newest, if absent.
    #[schemars(rename = "checkpoint_id", with = "Option<Uuid>")]
    pub id: Option<CheckpointId>,
    /// `tools:TASK_ID` for a subagent's checkpoints.
    #[schemars(rename = "checkpoint_ns", with = "Option<String>")]
    pub namespace: Namespace,
}

impl<'de> Deserialize<'de> for CheckpointRef {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let given = Value::deserialize(input)?;
        let (id, namespace) = match given.get("configurable").unwrap_or(&given) {
            id @ Value::String(_) => (id, ""),
            fields @ Value::Object(_) => (&fields["checkpoint_id"], fields["checkpoint_ns"].as_str().unwrap_or("")),
            _ => return Err(D::Error::custom("expected a checkpoint id, or an object with `checkpoint_id`")),
        };
        Ok(Self {
            id: Option::deserialize(id).map_err(|_| D::Error::custom(format!("{id} is not a checkpoint id")))?,
            namespace: (namespace.parse())
                .map_err(|_| D::Error::custom(format!("`{namespace}` is not a namespace such as tools:TASK_ID")))?,
        })
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct StateRequest {
    pub checkpoint: CheckpointRef,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct HistoryRequest {
    pub limit: Limit,
    /// Only checkpoints older than this one.
    pub before: CheckpointRef,
    /// Only checkpoints whose metadata contains this.
    pub metadata: Object,
    /// Whose checkpoints, by `checkpoint_ns`. With `checkpoint_id`, only that one.
    pub checkpoint: CheckpointRef,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct StateUpdate {
    pub values: Option<StateInput>,
    /// Carry on as if this step had made the update: `model`, `tools` or `__end__`. If absent, what is due stays due.
    pub as_node: Option<String>,
    /// Branch from this checkpoint.
    pub checkpoint: Option<CheckpointRef>,
    #[schemars(with = "Option<Uuid>")]
    pub checkpoint_id: Option<CheckpointId>,
}

/// The checkpoint that an update made, under each name that clients look for.
#[derive(Serialize, JsonSchema)]
pub(crate) struct StateUpdated<'a> {
    checkpoint: Checkpoint<'a>,
    configurable: Checkpoint<'a>,
    checkpoint_id: Uuid,
}

impl<'a> From<Checkpoint<'a>> for StateUpdated<'a> {
    fn from(checkpoint: Checkpoint<'a>) -> Self {
        Self { checkpoint, configurable: checkpoint, checkpoint_id: checkpoint.checkpoint_id }
    }
}

/// Some of a thread's messages, oldest first.
#[derive(Serialize, JsonSchema)]
pub(crate) struct MessagePage<'a> {
    pub messages: Vec<Message<'a>>,
    /// The cursor for the next page in the same direction, or null at the end.
    pub next: Option<&'a str>,
    /// How many messages the thread has.
    pub total: usize,
}
