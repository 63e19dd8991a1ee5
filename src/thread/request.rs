//! What a model was sent, kept as its difference from the conversation and from the agent's request before it.
//!
//! Most requests are the conversation as it stands, under the same prompt and tools. Their record is empty.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{AgentState, Message, MessageChange, PromptSlot, Splice};
use crate::base::{MessageId, PromptId, is_default};

/// All of a request but its messages. The texts are stored apart, each once for all threads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// The system prompt as the agent has it. Blank lines join the parts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system: Vec<SystemPart>,
    /// What middleware made of that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_edit: Option<Splice>,
    /// JSON arrays, which together are the list of tools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Vec<PromptId>,
    /// The model's options, as a JSON object.
    pub settings: PromptId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub response_schema: Option<PromptId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub must_call_tool: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SystemPart {
    /// The journal has its text.
    Slot(PromptSlot),
    Stored(PromptId),
}

/// One request, for the state that its entry is folded into.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RequestRecord {
    /// `None` if it is that of the request before.
    #[serde(skip_serializing_if = "is_default")]
    setup: Option<Arc<Setup>>,
    /// `None` for the whole conversation.
    #[serde(skip_serializing_if = "is_default")]
    messages: Option<Vec<Piece>>,
    /// The messages that are sent in this form from now on, in place of the conversation's of the same id.
    #[serde(skip_serializing_if = "is_default")]
    rewritten: Vec<Arc<Message>>,
    /// Those that are sent as the conversation has them again.
    #[serde(skip_serializing_if = "is_default")]
    restored: Vec<MessageId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Piece {
    /// The conversation's messages from the first place up to the second.
    Range(usize, usize),
    Summary,
    /// A message that the conversation does not have.
    Added(Arc<Message>),
    /// The same, if the request before had it: its place among that one's added messages.
    AddedAgain(usize),
}

/// What an agent's recorded requests have come to, so that the next stores only what is new.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LastRequest {
    setup: Option<Arc<Setup>>,
    pub(super) rewritten: Arc<BTreeMap<MessageId, Arc<Message>>>,
    /// Those of the latest request that the conversation does not have.
    pub(super) added: Vec<Arc<Message>>,
}

impl Setup {
    pub fn prompts(&self) -> impl Iterator<Item = PromptId> {
        let system = self.system.iter().filter_map(|part| match part {
            SystemPart::Stored(id) => Some(*id),
            SystemPart::Slot(_) => None,
        });
        system.chain(self.tools.iter().copied()).chain([self.settings]).chain(self.response_schema)
    }
}

impl RequestRecord {
    pub(super) fn weight(&self) -> usize {
        let added = self.messages.iter().flatten().filter_map(|piece| match piece {
            Piece::Added(message) => Some(message),
            Piece::Range(..) | Piece::Summary | Piece::AddedAgain(_) => None,
        });
        let edit = self.setup.as_ref().and_then(|setup| setup.system_edit.as_ref());
        added.chain(&self.rewritten).map(|message| message.weight()).sum::<usize>()
            + edit.map_or(0, |edit| edit.text.len())
    }
}

impl LastRequest {
    /// Folds a request's record.
    pub(super) fn apply(&mut self, record: &RequestRecord) {
        if record.setup.is_some() {
            self.setup.clone_from(&record.setup);
        }
        for message in &record.rewritten {
            Arc::make_mut(&mut self.rewritten).insert(message.id.clone(), message.clone());
        }
        for id in &record.restored {
            Arc::make_mut(&mut self.rewritten).remove(id);
        }
        let added = record.messages.iter().flatten().filter_map(|piece| match piece {
            Piece::Added(message) => Some(message.clone()),
            Piece::AddedAgain(place) => self.added.get(*place).cloned(),
            Piece::Range(..) | Piece::Summary => None,
        });
        self.added = added.collect();
    }

    /// A summary has replaced most of the messages, so their rewritten forms need take no more memory.
    pub(super) fn forget_messages(&mut self) {
        (self.rewritten, self.added) = Default::default();
    }

    /// A message that is replaced or removed must leave no other form of itself behind.
    pub(super) fn follow(&mut self, change: &MessageChange) {
        let id = match change {
            MessageChange::RemoveAll => return self.forget_messages(),
            MessageChange::InsertAfter(..) => return,
            MessageChange::Put(message) => &message.id,
            MessageChange::Remove(id) => id,
        };
        self.added.clear();
        if self.rewritten.contains_key(id) {
            Arc::make_mut(&mut self.rewritten).remove(id);
        }
    }
}

impl AgentState {
    /// `to_store` gives a message that the journal does not have in the form in which it may be stored.
    pub fn record_request(
        &self,
        setup: &Arc<Setup>,
        messages: &[Arc<Message>],
        to_store: impl Fn(&Arc<Message>) -> Arc<Message>,
    ) -> RequestRecord {
        let last = &self.last_request;
        let is_new_setup = last.setup.as_ref() != Some(setup);
        let mut record = RequestRecord { setup: is_new_setup.then(|| setup.clone()), ..RequestRecord::default() };
        let (mut pieces, mut next) = (Vec::new(), 0);
        let mut summary = self.summary.as_ref().map(|summary| &summary.message);
        for sent in messages {
            let original = if let Some(summary) = summary.take_if(|summary| summary.id == sent.id) {
                pieces.push(Piece::Summary);
                summary
            } else if let Some(place) = self.place_from(next, &sent.id) {
                match pieces.last_mut() {
                    Some(Piece::Range(_, end)) if *end == place => *end += 1,
                    _ => pieces.push(Piece::Range(place, place + 1)),
                }
                next = place + 1;
                &self.messages[place]
            } else {
                let added = to_store(sent);
                let earlier_place = last.added.iter().position(|earlier| *earlier == added);
                pieces.push(earlier_place.map_or(Piece::Added(added), Piece::AddedAgain));
                continue;
            };
            let earlier_form = last.rewritten.get(&sent.id);
            if Arc::ptr_eq(sent, original) || sent == original {
                record.restored.extend(earlier_form.map(|_| sent.id.clone()));
            } else {
                let form = to_store(sent);
                if earlier_form != Some(&form) {
                    record.rewritten.push(form);
                }
            }
        }
        record.messages = (pieces != [self.whole_conversation()]).then_some(pieces);
        record
    }

    /// The request that a record stands for, if this is the state right after it.
    pub fn recorded_request(&self, record: &RequestRecord) -> Option<(Arc<Setup>, Vec<Arc<Message>>)> {
        let as_sent = |message: &Arc<Message>| self.last_request.rewritten.get(&message.id).unwrap_or(message).clone();
        let (mut messages, mut added) = (Vec::new(), self.last_request.added.iter());
        for piece in record.messages.as_deref().unwrap_or(&[self.whole_conversation()]) {
            match piece {
                Piece::Range(start, end) => messages.extend(self.messages.get(*start..*end)?.iter().map(as_sent)),
                Piece::Summary => messages.push(as_sent(&self.summary.as_ref()?.message)),
                Piece::Added(_) | Piece::AddedAgain(_) => messages.push(added.next()?.clone()),
            }
        }
        Some((self.last_request.setup.clone()?, messages))
    }

    fn whole_conversation(&self) -> Piece {
        Piece::Range(0, self.messages.len())
    }

    /// Where a message is, unless that is before `first`. So no message of the conversation is referred to twice.
    fn place_from(&self, first: usize, id: &MessageId) -> Option<usize> {
        let is_next = self.messages.get(first).is_some_and(|message| message.id == *id);
        if is_next { Some(first) } else { self.position(id).filter(|place| *place > first) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::thread::Summary;

    fn setup() -> Arc<Setup> {
        let (system, system_edit, tools, response_schema, must_call_tool) = Default::default();
        Setup { system, system_edit, tools, settings: PromptId::of("{}"), response_schema, must_call_tool }.into()
    }

    fn rewritten(message: &Message, text: &str) -> Arc<Message> {
        message.with_content(text.into()).into()
    }

    /// Records a request, and folds the record as it would be read back.
    fn fold(state: &mut AgentState, messages: &[Arc<Message>]) -> RequestRecord {
        let stored = serde_json::to_string(&state.record_request(&setup(), messages, Arc::clone)).unwrap();
        let record = serde_json::from_str(&stored).unwrap();
        state.last_request.apply(&record);
        record
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_middleware_sends_is_read_back(requests in vec(vec((0..12_usize, 0..6_u8), 0..12), 1..8)) {
            let mut state = AgentState::default();
            let summary = Arc::new(Message::human("summary"));
            state.summary = Some(Summary { cutoff: 0, seen: 0, message: summary.clone(), file: None });
            let reminder = Arc::new(Message::human("in many requests"));
            for picks in requests {
                Arc::make_mut(&mut state.messages).extend(["a", "b"].map(|text| Message::human(text).into()));
                let pick = |&(place, form): &(usize, u8)| {
                    let original = state.messages.get(place).unwrap_or(&summary);
                    match form {
                        0 => Message::human("added").into(),
                        1 | 2 => rewritten(original, &form.to_string()),
                        3 => reminder.clone(),
                        _ => original.clone(),
                    }
                };
                let sent: Vec<_> = picks.iter().map(pick).collect();
                let record = fold(&mut state, &sent);
                prop_assert_eq!(state.recorded_request(&record), Some((setup(), sent)));
            }
        }
    }

    #[test]
    fn a_message_that_is_rewritten_in_every_request_is_stored_once() {
        let mut state = AgentState::default();
        for _ in 0..10 {
            Arc::make_mut(&mut state.messages).push(Message::human("text").into());
            let sent: Vec<_> = state.messages.iter().map(|message| rewritten(message, "cleared")).collect();
            let record = fold(&mut state, &sent);
            assert_eq!((&record.rewritten[..], record.messages), (&sent[sent.len() - 1..], None));
        }
    }

    #[test]
    fn a_graders_own_conversation_is_stored_once() {
        let (mut state, mut sent) = (AgentState::default(), Vec::new());
        for _ in 0..10 {
            sent.push(Message::human("text").into());
            assert_eq!(fold(&mut state, &sent).weight(), sent[0].weight());
        }
    }

    #[test]
    fn a_removed_message_leaves_no_other_form_of_itself() {
        let message = Arc::new(Message::human("private"));
        for change in [MessageChange::Remove(message.id.clone()), MessageChange::RemoveAll] {
            let mut state = AgentState { messages: vec![message.clone()].into(), ..AgentState::default() };
            fold(&mut state, &[rewritten(&message, "private, cut"), Message::human("Sum up: private").into()]);
            state.change_messages(&[change]);
            assert!(!serde_json::to_string(&state).unwrap().contains("private,"));
            assert!(state.last_request.added.is_empty());
        }
    }
}
