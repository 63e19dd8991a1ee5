//! Properties of the fold, over journals that the loop and its clients could write.

use std::sync::Arc;

use proptest::{prelude::*, strategy::Strategy, test_runner::RngSeed};
use serde_json::json;

use super::{
    Action, ActionRequest, Commit, Encoding, Entry, FileChange, FileData, Message, MessageChange, Next, OpenCalls,
    Record, Review, Source, Spawn, ThreadState, ToolCall, Tree, Update, paired,
};
use crate::base::{CallId, EntryId, IdempotencyKey, Namespace, Object, WaitId};

/// Something that happens to a thread. Numbers pick among whatever is there at the time.
#[derive(Debug, Clone)]
pub(crate) enum Move {
    Input,
    Reply(usize),
    Start(usize),
    Finish(usize),
    Ask(usize),
    Delegate(usize),
    Write(usize, String),
    Remove(usize),
    PlantResult,
    Fork(usize),
    Commit,
}

pub(crate) fn moves() -> impl Strategy<Value = Vec<Move>> {
    let pick = || 0..8usize;
    let one = prop_oneof![
        2 => Just(Move::Input),
        4 => (0..4usize).prop_map(Move::Reply),
        1 => pick().prop_map(Move::Start),
        6 => pick().prop_map(Move::Finish),
        1 => pick().prop_map(Move::Ask),
        1 => pick().prop_map(Move::Delegate),
        2 => (0..2usize, "[aé\0🙂\n]{0,12}").prop_map(|(file, text)| Move::Write(file, text)),
        1 => pick().prop_map(Move::Remove),
        1 => Just(Move::PlantResult),
        1 => pick().prop_map(Move::Fork),
        3 => Just(Move::Commit),
    ];
    prop::collection::vec(one, 0..60)
}

/// A live state, and the commits that a reload would read.
#[derive(Default)]
pub(crate) struct Live {
    pub state: ThreadState,
    commits: Vec<Commit>,
    open: Option<Commit>,
    next: i64,
}

impl Live {
    pub fn after(moves: &[Move]) -> Self {
        let mut live = Self::default();
        moves.iter().chain([&Move::Commit]).for_each(|next| live.make(next));
        live
    }

    fn push(&mut self, namespace: &Namespace, entry: Entry) {
        self.next += 1;
        let (id, record) = (EntryId(self.next), Record(namespace.clone(), entry));
        let commit = self.open.get_or_insert(Commit { parent: self.state.head, first: id, records: Vec::new() });
        self.state.apply(id, &record);
        commit.records.push(record);
    }

    pub fn tree(&self) -> Tree {
        let through_json = |commit: &Commit| Commit {
            records: serde_json::from_str(&serde_json::to_string(&commit.records).unwrap()).unwrap(),
            ..commit.clone()
        };
        Tree::new(self.commits.iter().map(through_json).collect())
    }

    fn make(&mut self, next: &Move) {
        let (root, main) = (&Namespace::ROOT, self.state.main().clone());
        let waiting: Vec<_> = main.open.iter().flat_map(OpenCalls::unanswered).collect();
        let call = |pick: &usize| waiting.get(pick % waiting.len().max(1)).copied();
        match next {
            Move::Input => {
                Entry::opening(Update::message(Message::human("hi"))).into_iter().for_each(|e| self.push(root, e))
            }
            Move::Reply(calls) if main.next() == Next::Model => {
                let calls: Vec<_> =
                    (0..*calls).map(|_| ToolCall::new(CallId::generate(), "t", Object::new())).collect();
                let next = if calls.is_empty() { Next::End } else { Next::Tools };
                self.push(root, Entry::Reply(Message::ai("", calls).into()));
                self.push(root, Entry::checkpoint(Source::Loop, next));
            }
            Move::Start(pick) if let Some((call, _)) = call(pick) => {
                self.push(root, Entry::Started { call, key: IdempotencyKey::generate() });
            }
            Move::Finish(pick) if let Some((index, made)) = call(pick) => {
                let result = Message::failure(made, "done").into();
                self.push(root, Entry::Finished { call: index, result, update: Update::default() });
                if waiting.len() == 1 {
                    self.push(root, Entry::checkpoint(Source::Loop, Next::Model));
                }
            }
            Move::Ask(pick) if let Some((index, made)) = call(pick) => {
                let request = ActionRequest {
                    call: Some(index),
                    call_id: None,
                    action: Action::of(made),
                    review: Review::new("", []),
                };
                let wait = json!({ "id": WaitId::generate(), "kind": "tool_calls", "requests": [request] });
                self.push(root, Entry::Wait(serde_json::from_value(wait).unwrap()));
            }
            Move::Delegate(pick) if let Some(((index, _), open)) = call(pick).zip(main.open.as_ref()) => {
                let child = root.child(open.key_of(index));
                self.push(
                    &child,
                    Entry::Spawn(Spawn { name: "s".into(), fork: pick % 2 == 0, own_files: pick % 3 == 0 }),
                );
                self.push(&child, Entry::Input(Update::message(Message::human("task"))));
                self.push(&child, Entry::checkpoint(Source::Input, Next::Model));
            }
            Move::Write(file, text) => {
                let (path, files) = (format!("/{file}"), self.state.files(root));
                let content = format!("a long shared start, é{text}é, and a long shared end");
                let old = files.get(&path).map(|old| &**old);
                let change = FileChange::between(path.clone(), old, FileData::new(content.clone(), Encoding::Utf8));
                self.push(root, Entry::Change(Update { files: vec![change], ..Update::default() }));
                assert_eq!(self.state.files(root)[&path].content, content);
            }
            Move::Remove(pick) if let Some(message) = main.messages.iter().nth_back(*pick) => {
                let messages = vec![MessageChange::Remove(message.id.clone())];
                self.push(root, Entry::Change(Update { messages, ..Update::default() }));
            }
            Move::PlantResult => {
                let orphan = ToolCall::new(CallId::generate(), "t", Object::new());
                self.push(root, Entry::Change(Update::message(Message::failure(&orphan, "orphan"))));
            }
            Move::Fork(pick) => {
                self.make(&Move::Commit);
                let tree = self.tree();
                if let Some(checkpoint) = tree.checkpoints(root).nth(*pick) {
                    self.state = tree.state_at(Some(checkpoint.entry));
                    self.push(root, Entry::Renewed);
                }
            }
            Move::Commit => self.commits.extend(self.open.take()),
            _ => {}
        }
    }
}

fn is_paired(messages: &[Arc<Message>]) -> bool {
    let mut due = std::collections::VecDeque::new();
    let in_order = messages.iter().all(|message| match message.answer() {
        Some(answer) => due.pop_front() == Some(&answer.call),
        None => std::mem::replace(&mut due, message.calls().iter().map(|call| &call.id).collect()).is_empty(),
    });
    in_order && due.is_empty()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn live_state_equals_reloaded_state(moves in moves()) {
        let live = Live::after(&moves);
        let tree = live.tree();
        prop_assert_eq!(tree.state_at(tree.head()), live.state);
    }

    #[test]
    fn a_state_can_be_brought_from_any_checkpoint_to_any_other(moves in moves()) {
        let tree = Live::after(&moves).tree();
        let mut state = ThreadState::default();
        let checkpoints: Vec<_> = tree.checkpoints(&Namespace::ROOT).map(|checkpoint| Some(checkpoint.entry)).collect();
        for to in checkpoints.iter().chain(checkpoints.iter().rev()) {
            let grown = Tree::new(tree.commits().iter().filter(|c| Some(c.last()) > state.head).cloned().collect());
            let continued = grown.continuing(&state, *to);
            tree.advance(&mut state, *to);
            prop_assert_eq!(&state, &tree.state_at(*to));
            prop_assert!(continued.is_none_or(|continued| continued == state));
        }
    }

    #[test]
    fn any_history_is_sent_with_calls_and_results_paired(moves in moves()) {
        let messages = Live::after(&moves).state.main().messages.to_vec();
        let sent = paired(messages.clone());
        prop_assert!(is_paired(&sent));
        let spoken = |messages: &[Arc<Message>]| messages.iter().filter(|m| m.answer().is_none()).cloned().collect::<Vec<_>>();
        prop_assert_eq!(spoken(&sent), spoken(&messages));
    }

    #[test]
    fn results_stand_in_call_order_however_they_finish(picks in prop::collection::vec(0..8usize, 3)) {
        let moves: Vec<_> = [Move::Input, Move::Reply(3)].into_iter().chain(picks.into_iter().map(Move::Finish)).collect();
        let state = Live::after(&moves).state;
        prop_assert_eq!((state.main().messages.len(), is_paired(&state.main().messages)), (5, true));
    }

    #[test]
    fn what_pruning_keeps_reads_as_before(moves in moves(), keep in 1..4usize) {
        let mut live = Live::after(&moves);
        let whole = live.tree();
        let Some(kept) = whole.pruned(keep) else { return Ok(()) };
        live.commits = kept;
        let pruned = live.tree();
        let checkpoints: Vec<_> = pruned.checkpoints(&Namespace::ROOT).collect();
        prop_assert_eq!(checkpoints.len(), keep);
        for entry in checkpoints.iter().map(|checkpoint| Some(checkpoint.entry)).chain([whole.head()]) {
            let [mut before, mut after] = [&whole, &pruned].map(|tree| tree.state_at(entry));
            before.forget_parent();
            after.forget_parent();
            prop_assert_eq!(before, after);
        }
    }
}
