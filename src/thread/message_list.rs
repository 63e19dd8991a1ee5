//! Applies many changes to a conversation at once, in time that grows with their number and not with its square.

use std::{collections::HashMap, iter::successors, sync::Arc};

use super::{AgentState, Message, MessageChange};
use crate::base::MessageId;

/// Indexing a conversation costs about as much as searching it this many times.
pub(super) const MANY_CHANGES: usize = 16;

/// The node that stands before the first message.
const START: usize = 0;

/// A conversation as a linked list with an index by id. A removed message leaves its node behind, empty.
struct MessageList {
    nodes: Vec<Node>,
    last: usize,
    len: usize,
    /// In the order of the conversation. Ids can repeat, and the last of them is the one that a change means.
    nodes_by_id: HashMap<MessageId, Vec<usize>>,
    /// The summary's `cutoff` and `seen`, which move when messages before them come or go.
    marks: [usize; 2],
}

#[derive(Default)]
struct Node {
    message: Option<Arc<Message>>,
    next: Option<usize>,
    is_before_mark: [bool; 2],
}

impl AgentState {
    /// Does just what [`Self::change_message`] would do with each in turn.
    pub(super) fn change_many_messages(&mut self, changes: &[MessageChange]) {
        let mut list = MessageList::new(self.summary.as_ref().map_or([0; 2], |summary| [summary.cutoff, summary.seen]));
        self.messages.iter().for_each(|message| list.push(message));
        for change in changes {
            match change {
                MessageChange::Put(message) => list.put(message),
                MessageChange::InsertAfter(anchor, message) => list.insert_after(anchor, message),
                MessageChange::Remove(id) => list.remove(id),
                MessageChange::RemoveAll => (list, self.summary) = (MessageList::new([0; 2]), None),
            }
        }
        self.messages = Arc::new(list.after(START).map(|(_, message)| message.clone()).collect());
        if let Some(summary) = &mut self.summary {
            [summary.cutoff, summary.seen] = list.marks;
        }
    }
}

impl MessageList {
    fn new(marks: [usize; 2]) -> Self {
        Self { nodes: vec![Node::default()], last: START, len: 0, nodes_by_id: HashMap::new(), marks }
    }

    /// The messages that follow a node, each with its own.
    fn after(&self, node: usize) -> impl Iterator<Item = (usize, &Arc<Message>)> {
        successors(self.nodes[node].next, |node| self.nodes[*node].next)
            .filter_map(|node| Some((node, self.nodes[node].message.as_ref()?)))
    }

    fn find(&self, id: &MessageId) -> Option<usize> {
        self.nodes_by_id.get(id)?.last().copied()
    }

    fn put(&mut self, message: &Arc<Message>) {
        match self.find(&message.id) {
            Some(node) => self.nodes[node].message = Some(message.clone()),
            None => self.push(message),
        }
    }

    fn push(&mut self, message: &Arc<Message>) {
        self.link(self.last, message, self.marks.map(|mark| self.len < mark));
    }

    fn insert_after(&mut self, anchor: &MessageId, message: &Arc<Message>) {
        let (anchor, is_repeat) = (self.find(anchor).unwrap_or(self.last), self.find(&message.id).is_some());
        let is_before_mark = match self.after(anchor).next() {
            Some((displaced, _)) => self.nodes[displaced].is_before_mark,
            None => self.marks.map(|mark| self.len < mark),
        };
        self.link(anchor, message, is_before_mark);
        for (mark, moves) in self.marks.iter_mut().zip(is_before_mark) {
            *mark += usize::from(moves);
        }
        // Only the server inserts, and it makes new ids, so this walk is all but never taken.
        if is_repeat {
            let in_order = self.after(START).filter(|(_, other)| other.id == message.id).map(|(node, _)| node);
            let in_order = in_order.collect();
            self.nodes_by_id.insert(message.id.clone(), in_order);
        }
    }

    fn link(&mut self, after: usize, message: &Arc<Message>, is_before_mark: [bool; 2]) {
        let node = self.nodes.len();
        let next = self.nodes[after].next.replace(node);
        self.nodes.push(Node { message: Some(message.clone()), next, is_before_mark });
        self.nodes_by_id.entry(message.id.clone()).or_default().push(node);
        self.len += 1;
        if after == self.last {
            self.last = node;
        }
    }

    fn remove(&mut self, id: &MessageId) {
        let Some(node) = self.nodes_by_id.get_mut(id).and_then(Vec::pop) else { return };
        self.nodes[node].message = None;
        self.len -= 1;
        for (mark, moves) in self.marks.iter_mut().zip(self.nodes[node].is_before_mark) {
            *mark -= usize::from(moves);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{AgentState, Arc, Message, MessageChange, MessageId};
    use crate::thread::Summary;

    /// There are few, so that they repeat.
    fn id() -> impl Strategy<Value = MessageId> {
        "[a-f]".prop_map(MessageId::from)
    }

    fn message() -> impl Strategy<Value = Arc<Message>> {
        (id(), any::<u16>()).prop_map(|(id, text)| Message { id, ..Message::human(text.to_string()) }.into())
    }

    fn change() -> impl Strategy<Value = MessageChange> {
        prop_oneof![
            20 => message().prop_map(MessageChange::Put),
            20 => (id(), message()).prop_map(|(anchor, message)| MessageChange::InsertAfter(anchor, message)),
            20 => id().prop_map(MessageChange::Remove),
            1 => Just(MessageChange::RemoveAll),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn many_changes_at_once_do_what_each_would_in_turn(
            messages in prop::collection::vec(message(), 0..8),
            marks in prop::option::of((0..10usize, 0..10usize)),
            changes in prop::collection::vec(change(), 0..30),
        ) {
            let summary = marks.map(|(cutoff, seen)| Summary { cutoff, seen, message: Message::human("").into(), file: None });
            let mut at_once = AgentState { messages: messages.into(), summary, ..AgentState::default() };
            let mut in_turn = at_once.clone();
            at_once.change_many_messages(&changes);
            changes.iter().for_each(|change| in_turn.change_message(change));
            prop_assert_eq!(at_once, in_turn);
        }
    }
}
