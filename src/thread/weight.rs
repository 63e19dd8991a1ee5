//! Roughly how many bytes of memory things take.

use std::{collections::BTreeMap, iter::repeat, sync::Arc};

use super::{
    AgentState, ChangedArgs, Commit, Content, Delta, Entry, Event, EventKind, FileChange, FileData, FileTree, Message,
    MessageChange, Moment, ProgramStart, Resolution, StateRef, ThreadState, ToolCall, Update, View, Wait,
};
use crate::base::{MessageId, PER_VALUE, object_weight, value_weight};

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

impl View {
    /// What it takes beside another view of its thread, with which it shares what has not changed.
    pub fn weight_beyond(&self, other: &Self) -> usize {
        let (ours, theirs) = (&self.agent, &other.agent);
        let mut weight = size_of::<Self>() + ours.open.as_ref().map_or(0, |open| size_of_val(&*open.progress));
        weight += ours.program.as_ref().map_or(0, |it| size_of_val(&**it.turns) + size_of_val(&**it.answered));
        weight += unless_shared(&ours.keys, Some(&theirs.keys), object_weight);
        weight += unless_shared(&ours.private, Some(&theirs.private), object_weight);
        if let Some(inherited) = self.inherited.as_ref().filter(|keys| !Arc::ptr_eq(keys, &theirs.keys)) {
            weight += unless_shared(inherited, other.inherited.as_ref(), object_weight);
        }
        weight += unless_shared(&ours.messages, Some(&theirs.messages), |ours| messages_beyond(ours, &theirs.messages));
        if !std::ptr::eq(&*self.files, &*other.files) {
            weight += files_beyond(&self.files, Some(&other.files));
        }
        weight + self.waits.iter().map(|(_, wait)| wait.weight()).sum::<usize>()
    }
}

impl Event {
    /// Without the state that it shows.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match &self.kind {
                EventKind::Delta(_, Delta::Text(text) | Delta::Reasoning(text) | Delta::Arguments { text, .. }) => {
                    text.len()
                }
                EventKind::Retrying { error, .. } => error.len(),
                EventKind::Custom(data) => value_weight(data),
                EventKind::Moment(Moment::ToolFinished { changed, .. } | Moment::Hooked { changed, .. }, _) => {
                    PER_VALUE * (changed.messages.len() + changed.files.len() + changed.keys.len())
                }
                _ => 0,
            }
    }

    /// About what a client is sent of it, if it is sent the whole state or only what has changed.
    pub fn shown_weight(&self, whole_state: bool) -> usize {
        let EventKind::Moment(moment, StateRef { view: Some(view), .. }) = &self.kind else { return self.weight() };
        match moment {
            Moment::Entered(_)
            | Moment::Stepped { .. }
            | Moment::ModelStarted(_)
            | Moment::Hooked { .. }
            | Moment::Interrupted
                if whole_state =>
            {
                view.weight()
            }
            Moment::ToolFinished { changed, .. } | Moment::Hooked { changed, .. } => {
                let files = changed.files.iter().filter_map(|path| Some(file_weight(path, view.files.get(path)?)));
                // A result is among the last messages. Looking each one up would cost more than this saves.
                let messages = view.agent.messages.iter().rev().take(changed.messages.len()).map(|it| it.weight());
                files.chain(messages).sum()
            }
            _ => 0,
        }
    }
}

impl AgentState {
    pub fn weight(&self) -> usize {
        self.weight_beyond(None)
    }

    fn weight_beyond(&self, other: Option<&Self>) -> usize {
        let messages = messages_beyond(&self.messages, other.map_or(&[], |other| &other.messages));
        let their_files = other.and_then(|other| other.own_files.as_ref());
        let files = self.own_files.as_ref().map_or(0, |files| files_beyond(files, their_files));
        let run = self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.run.as_ref());
        2560 + unless_shared(&self.keys, other.map(|other| &other.keys), object_weight)
            + unless_shared(&self.private, other.map(|other| &other.private), object_weight)
            + self.prompt.values().map(|text| text.len()).sum::<usize>()
            + self.waits.iter().map(Wait::weight).sum::<usize>()
            + self.received.iter().map(|received| received.outcome.weight()).sum::<usize>()
            + run.map_or(0, |run| object_weight(&run.metadata))
            + self.program.as_ref().map_or(0, |program| program.start.weight() + PER_VALUE * program.turns.len())
            + unless_shared(&self.last_request.rewritten, other.map(|it| &it.last_request.rewritten), rewritten_weight)
            + self.last_request.added.iter().map(|message| message.weight()).sum::<usize>()
            + files
            + messages
    }
}

impl ProgramStart {
    fn weight(&self) -> usize {
        self.source.len() + PER_VALUE * self.tools.len() + self.workflow_context.as_ref().map_or(0, object_weight)
    }
}

impl Commit {
    pub fn weight(&self) -> usize {
        self.records.iter().map(|record| record.1.weight()).sum()
    }
}

impl Entry {
    pub fn weight(&self) -> usize {
        PER_VALUE
            + match self {
                Self::Input(update) | Self::Change(update) | Self::Steered { input: update, .. } => update.weight(),
                Self::Finished { result, update, .. } => result.weight() + update.weight(),
                Self::Reply(reply) => reply.weight(),
                Self::Program(start) => start.weight(),
                Self::Turn(turn) => turn.reply.as_ref().map_or(0, |reply| reply.weight()),
                Self::Begun(span) | Self::Spent(span) => {
                    span.request.as_ref().map_or(0, |request| request.weight())
                        + span.reply.as_ref().map_or(0, |reply| reply.weight())
                        + span.args.as_ref().and_then(ChangedArgs::recorded).map_or(0, object_weight)
                }
                Self::Prompt { text, .. } => text.len(),
                Self::Resolution { resolution: Resolution::Outcome(outcome), .. } => outcome.weight(),
                Self::Snapshot(state) => state.weight(),
                _ => 0,
            }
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

impl Content {
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Blocks(blocks) => blocks.iter().map(value_weight).sum(),
        }
    }
}

impl Message {
    pub(crate) fn weight(&self) -> usize {
        let content = self.content.weight();
        let reasoning = self.generation().and_then(|generation| generation.reasoning.as_ref());
        let answer = self.answer().map(|answer| answer.call.len() + answer.artifact.as_ref().map_or(0, value_weight));
        size_of::<Self>()
            + self.id.len()
            + self.name.as_ref().map_or(0, String::len)
            + content
            + object_weight(&self.extra)
            + self.run_prompt.as_ref().map_or(0, |text| text.len())
            + reasoning.map_or(0, |reasoning| value_weight(&reasoning.data))
            + answer.unwrap_or(0)
            + self.calls().iter().map(call_weight).sum::<usize>()
    }
}

fn messages_beyond(ours: &[Arc<Message>], theirs: &[Arc<Message>]) -> usize {
    let in_same_place = theirs.iter().map(Some).chain(repeat(None));
    let weigh = |(ours, theirs)| size_of::<usize>() + unless_shared(ours, theirs, Message::weight);
    ours.iter().zip(in_same_place).map(weigh).sum()
}

fn rewritten_weight(forms: &BTreeMap<MessageId, Arc<Message>>) -> usize {
    forms.values().map(|message| message.weight()).sum()
}

fn files_beyond(ours: &FileTree, theirs: Option<&FileTree>) -> usize {
    let weigh = |(path, file): (&String, &Arc<FileData>)| {
        PER_VALUE
            + path.len()
            + unless_shared(file, theirs.and_then(|files| files.get(path)), |file| file.content.len())
    };
    ours.iter().map(weigh).sum()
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
