//! A thread's branches as a reader knows them: the versions of a message that was edited, or of a reply that was
//! written again. Messages are versions of each other if they follow the same one.

use super::{Commit, Entry, Message, MessageChange, Next, Record, Source, Update};
use crate::base::{CheckpointId, EntryId, MessageId, Namespace};

/// The node that stands for the empty conversation.
const BEGINNING: usize = 0;

/// A place at which a conversation has gone on in more ways than the branch at hand.
#[derive(Debug, PartialEq)]
pub(crate) struct Versions {
    /// The branch's own message there, and its place among `ends`. `None` if the branch stops short of them all.
    pub own: Option<(MessageId, usize)>,
    /// For each version, oldest first, the checkpoint at which it was left.
    pub ends: Vec<CheckpointId>,
}

/// The main agent's inputs and replies on all branches, each under the one that it follows.
pub(crate) struct MessageTree {
    /// A node comes after its parent.
    nodes: Vec<Node>,
    /// From each of these entries on, up to the next, a branch stands at this node.
    places: Vec<(EntryId, usize)>,
}

#[derive(Default)]
struct Node {
    message: Option<MessageId>,
    parent: Option<usize>,
    children: Vec<usize>,
    /// The newest of those made while it was the last message.
    checkpoint: Option<CheckpointId>,
}

impl Default for MessageTree {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], places: Vec::new() }
    }
}

impl MessageTree {
    /// Commits must come in order of id.
    pub fn add(&mut self, commit: &Commit) {
        let mut at = commit.parent.map_or(BEGINNING, |parent| self.node_at(parent));
        self.places.push((commit.first, at));
        let mut own = commit.entries().filter(|(_, Record(writer, _))| writer.is_root()).peekable();
        while let Some((id, record @ Record(_, entry))) = own.next() {
            let following = own.peek().map(|(_, Record(_, following))| following);
            if let Some(message) = said_in(entry, following) {
                at = self.add_node(self.followed_by(entry, at), message.clone());
                self.places.push((id, at));
            }
            // The checkpoint just ahead of an input is no place to stay at.
            if !matches!(entry, Entry::Checkpoint { next: Next::Start, .. })
                && let Some(checkpoint) = record.checkpoint_of(&Namespace::ROOT, id)
            {
                self.nodes[at].checkpoint = Some(checkpoint);
            }
        }
    }

    /// The node that an entry's message follows: the one that its branch stands at, unless it removes that.
    fn followed_by(&self, entry: &Entry, at: usize) -> usize {
        let (Entry::Input(input), Node { message, parent, .. }) = (entry, &self.nodes[at]) else { return at };
        let parent_after = |change: &MessageChange| match change {
            MessageChange::RemoveAll => Some(BEGINNING),
            MessageChange::Remove(removed) if Some(removed) == message.as_ref() => *parent,
            _ => None,
        };
        input.messages.iter().find_map(parent_after).unwrap_or(at)
    }

    fn add_node(&mut self, parent: usize, message: MessageId) -> usize {
        let node = self.nodes.len();
        self.nodes.push(Node { message: Some(message), parent: Some(parent), ..Node::default() });
        self.nodes[parent].children.push(node);
        node
    }

    fn node_at(&self, entry: EntryId) -> usize {
        let passed = self.places.partition_point(|(first, _)| *first <= entry);
        self.places[..passed].last().map_or(BEGINNING, |(_, node)| *node)
    }

    /// Those along the branch that leads to an entry, in the order of the conversation.
    pub fn versions(&self, to: EntryId) -> Vec<Versions> {
        let ends = self.ends();
        let (mut found, mut own, mut next) = (Vec::new(), None, Some(self.node_at(to)));
        while let Some(at) = next {
            let versions = self.nodes[at].children.iter().filter_map(|child| Some((*child, ends[*child]?)));
            let (children, ends): (Vec<_>, Vec<_>) = versions.unzip();
            let place = children.iter().position(|child| Some(*child) == own);
            let message = own.and_then(|own| self.nodes[own].message.clone());
            let has_others = if own.is_some() { place.is_some() && ends.len() > 1 } else { !ends.is_empty() };
            if has_others {
                found.push(Versions { own: message.zip(place), ends });
            }
            (own, next) = (Some(at), self.nodes[at].parent);
        }
        found.reverse();
        found
    }

    /// For each node, the newest checkpoint at which a conversation that has it comes to an end.
    fn ends(&self) -> Vec<Option<CheckpointId>> {
        let mut ends = vec![None; self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate().rev() {
            let below = node.children.iter().filter_map(|child| ends[*child]);
            ends[at] = below.max_by_key(|end: &CheckpointId| end.entry).or(node.checkpoint);
        }
        ends
    }
}

/// The reply that an entry brings, or the last message that a client sent with it. What hooks add is no version of anything.
fn said_in<'a>(entry: &'a Entry, following: Option<&Entry>) -> Option<&'a MessageId> {
    let is_state_update = matches!(following, Some(Entry::Checkpoint { source: Source::Update, .. }));
    let message = match entry {
        Entry::Reply(reply) => &**reply,
        Entry::Input(input) | Entry::Steered { input, .. } => last_message_of(input)?,
        Entry::Change(change) => {
            last_message_of(change).filter(|message| is_state_update || message.was_cancelled())?
        }
        _ => return None,
    };
    Some(&message.id)
}

fn last_message_of(update: &Update) -> Option<&Message> {
    update.messages.iter().rev().find_map(|change| match change {
        MessageChange::Put(message) => Some(&**message),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::thread::tests::{Live, moves};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_version_leads_to_a_branch_that_has_the_same_ones(moves in moves()) {
            let (tree, mut messages) = (Live::after(&moves).tree(), MessageTree::default());
            tree.commits().iter().for_each(|commit| messages.add(commit));
            for Versions { own, ends } in tree.head().map(|head| messages.versions(head)).unwrap_or_default() {
                if let Some((message, _)) = own {
                    prop_assert!(tree.ancestry(tree.head()).any(|(_, Record(_, entry))| entry.writes(&message)));
                }
                for (place, end) in ends.iter().enumerate().filter(|_| ends.len() > 1) {
                    let there = messages.versions(end.entry).into_iter().find(|other| other.ends == ends);
                    prop_assert_eq!(there.and_then(|there| Some(there.own?.1)), Some(place));
                }
            }
        }
    }
}
