//! Roughly how many bytes of memory things take.

use std::{iter::repeat, sync::Arc};

use serde_json::Value;

use super::{
    AgentState, Content, FileChange, FileData, Message, MessageChange, Object, ThreadState, ToolCall, Update, View,
};

/// What a parsed value takes beside its text, with its key if it has one.
const PER_VALUE: usize = 100;

impl ThreadState {
    pub fn weight(&self) -> usize {
        self.weight_beyond(&Self::default())
    }

    /// What it takes beside another state of its thread, with which it shares what has not changed.
    pub fn weight_beyond(&self, other: &Self) -> usize {
        self.agents().map(|(namespace, agent)| agent.weight_beyond(other.agent(namespace))).sum()
    }
}

impl View {
    pub fn weight(&self) -> usize {
        let files = self.files.iter().filter(|_| self.agent.own_files.is_none());
        self.agent.weight()
            + files.map(|(path, file)| file_weight(path, file)).sum::<usize>()
            + self.inherited.as_deref().map_or(0, object_weight)
            + self.results.values().map(|message| message.weight()).sum::<usize>()
    }
}

impl AgentState {
    pub fn weight(&self) -> usize {
        self.weight_beyond(None)
    }

    fn weight_beyond(&self, other: Option<&Self>) -> usize {
        let in_same_place = other.into_iter().flat_map(|other| other.messages.iter().map(Some)).chain(repeat(None));
        let messages = self
            .messages
            .iter()
            .zip(in_same_place)
            .map(|(message, theirs)| size_of::<usize>() + unless_shared(message, theirs, Message::weight));
        let their_files = other.and_then(|other| other.own_files.as_ref());
        let files = self.own_files.iter().flat_map(|files| files.iter()).map(|(path, file)| {
            let theirs = their_files.and_then(|files| files.get(path));
            PER_VALUE + path.len() + unless_shared(file, theirs, |file| file.content.len())
        });
        let requests = self.pauses.iter().flat_map(|pause| &pause.requests);
        let run = self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.run.as_ref());
        2560 + unless_shared(&self.keys, other.map(|other| &other.keys), object_weight)
            + unless_shared(&self.private, other.map(|other| &other.private), object_weight)
            + self.prompt.values().map(|text| text.len()).sum::<usize>()
            + requests.map(|request| 512 + object_weight(&request.action.args)).sum::<usize>()
            + run.map_or(0, |run| object_weight(&run.metadata))
            + files.sum::<usize>()
            + messages.sum::<usize>()
    }
}

impl Update {
    pub fn weight(&self) -> usize {
        let messages = self.messages.iter().map(|change| match change {
            MessageChange::Put(message) | MessageChange::InsertAfter(_, message) => message.weight(),
            MessageChange::Remove(_) | MessageChange::RemoveAll => PER_VALUE,
        });
        let files = self.files.iter().map(|change| match change {
            FileChange::Put(path, file) => file_weight(path, file),
            FileChange::Splice { splices, .. } => splices.iter().map(|splice| PER_VALUE + splice.text.len()).sum(),
            FileChange::Remove(path) => PER_VALUE + path.len(),
        });
        messages.chain(files).chain(self.keys.iter().map(|change| value_weight(&change.value))).sum()
    }
}

impl Message {
    pub(crate) fn weight(&self) -> usize {
        let content = match &self.content {
            Content::Text(text) => text.len(),
            Content::Blocks(blocks) => blocks.iter().map(value_weight).sum(),
        };
        let reasoning = self.generation().and_then(|generation| generation.reasoning.as_ref());
        let answer = self.answer().map(|answer| answer.call.len() + answer.artifact.as_ref().map_or(0, value_weight));
        size_of::<Self>()
            + self.id.len()
            + self.name.as_ref().map_or(0, String::len)
            + content
            + object_weight(&self.extra)
            + reasoning.map_or(0, |reasoning| value_weight(&reasoning.data))
            + answer.unwrap_or(0)
            + self.calls().iter().map(call_weight).sum::<usize>()
    }
}

fn unless_shared<T>(ours: &Arc<T>, theirs: Option<&Arc<T>>, weigh: impl FnOnce(&T) -> usize) -> usize {
    if theirs.is_some_and(|theirs| Arc::ptr_eq(ours, theirs)) { 0 } else { weigh(ours) }
}

fn call_weight(call: &ToolCall) -> usize {
    let malformed = call.malformed.as_ref().map_or(0, |malformed| malformed.text.len());
    256 + call.id.len() + call.name.len() + object_weight(&call.args) + malformed
}

fn file_weight(path: &str, file: &FileData) -> usize {
    PER_VALUE + path.len() + file.content.len()
}

pub(crate) fn object_weight(object: &Object) -> usize {
    object.iter().map(|(key, value)| 32 + key.len() + value_weight(value)).sum()
}

pub(crate) fn value_weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(value_weight).sum(),
            Value::Object(fields) => object_weight(fields),
            _ => 0,
        }
}

/// What a JSON text may take once parsed. A comma within a string counts as a value too, which errs on the safe side.
pub(crate) fn json_weight(text: &[u8]) -> usize {
    text.len() + PER_VALUE * memchr::memchr3_iter(b',', b'[', b'{', text).count()
}
