//! Building a commit outside the agent's loop: a run's first, a state update, a copy or a rollback.

use crate::{
    base::{ChunkId, Epoch, Namespace, Timestamp, WaitId},
    config::Limits,
    thread::{Commit, Entry, FileChange, MessageChange, Next, Record, ThreadState, Update},
};

/// A commit that is not written yet, and the state after it.
pub(crate) struct CommitBuilder {
    pub state: ThreadState,
    pub commit: Commit,
    /// The chunks that were saved for the workspace that it brings.
    pub pinned: Vec<ChunkId>,
}

impl CommitBuilder {
    pub fn after(state: ThreadState, epoch: Epoch) -> Self {
        let first = state.head.map(|head| head.plus(1)).unwrap_or_default().max(epoch.first_entry());
        Self { commit: Commit { parent: state.head, first, records: Vec::new() }, state, pinned: Vec::new() }
    }

    pub fn has_only_resolutions(&self) -> bool {
        self.commit.records.iter().all(|Record(_, entry)| matches!(entry, Entry::Run(_) | Entry::Resolution { .. }))
    }

    /// Whether it abandons, keeps or renews a wait, which that wait's row must show from the same commit on.
    pub fn changes_waits_of(&self, before: &ThreadState) -> bool {
        let entries = || self.commit.records.iter().map(|Record(_, entry)| entry);
        let is_open = |id: &WaitId| self.state.waits().any(|(_, wait)| wait.id == *id);
        let is_resolved =
            |id: &WaitId| entries().any(|entry| matches!(entry, Entry::Resolution { wait, .. } if wait == id));
        entries().any(|entry| matches!(entry, Entry::Kept { .. } | Entry::Wait(_)))
            || before.waits().any(|(_, wait)| !is_open(&wait.id) && !is_resolved(&wait.id))
    }

    pub fn push(&mut self, record: Record) {
        self.state.apply(self.commit.first.plus(self.commit.records.len()), &record);
        self.commit.records.push(record);
    }

    pub fn push_root(&mut self, entry: Entry) {
        self.push(Record::root(entry));
    }

    pub fn push_all(&mut self, records: Vec<Record>) {
        records.into_iter().for_each(|record| self.push(record));
    }

    /// `on_their_way` are the open waits whose outcomes other runs are yet to journal.
    pub fn push_input(&mut self, update: Update, on_their_way: &[WaitId]) {
        self.push_all(self.state.keeping(on_their_way));
        self.push_all(self.state.results_at_input());
        Entry::opening(without_repeats(update, &self.state)).into_iter().for_each(|entry| self.push_root(entry));
    }

    /// Input whose messages have resolved a question. They are that call's result, and so are not added themselves.
    pub fn push_answer(&mut self, update: Update, resolution: Record, on_their_way: &[WaitId]) {
        // Input that was queued ahead may have kept the question. Its step is over then, and a notice brings the answer.
        let (is_kept, asker) = (self.state.is_kept(&resolution.0), resolution.0.clone());
        self.push(resolution);
        if !is_kept {
            self.push_all(self.state.keeping(on_their_way));
            self.push_all(self.state.results_at_answer(&asker));
        }
        self.push_change(Update { messages: Vec::new(), ..update });
    }

    pub fn push_change(&mut self, update: Update) {
        let update = without_repeats(update, &self.state);
        if !update.is_empty() {
            self.push_root(Entry::Change(update));
        }
    }

    /// The step that was due, unless a change has since answered or removed all its calls.
    pub fn still_due(&self) -> Next {
        let main = self.state.main();
        match main.next() {
            Next::Tools if main.open.as_ref().is_none_or(|open| open.unanswered().next().is_none()) => Next::Model,
            next => next,
        }
    }

    pub fn check_files(&self, before: &ThreadState, limits: &Limits) -> Result<(), String> {
        limits.check_file_count(before.files(&Namespace::ROOT).len(), self.state.files(&Namespace::ROOT).len())
    }

    /// Makes any open calls and waits new ones, for a copy or after a rollback.
    pub fn push_renewal(&mut self, on_their_way: &[WaitId]) {
        let is_between_steps = self.state.main().open.is_none() && self.state.main().workflow.is_none();
        if is_between_steps && self.state.waits().next().is_none() && self.state.kept_calls() == 0 {
            return;
        }
        self.push_all(self.state.results_at_renewal(on_their_way));
        let waits = self.state.renewed_waits(on_their_way, Timestamp::now());
        self.push_root(Entry::Renewed);
        self.push_all(waits);
    }

    /// The same for a new branch. The loop asks again about its open calls, but it would never come to a kept one.
    pub fn push_fork(&mut self) {
        self.push_all(self.state.results_at_renewal(&[]));
        let mut waits = self.state.renewed_waits(&[], Timestamp::now());
        waits.retain(|Record(asker, _)| self.state.is_kept(asker));
        self.push_root(Entry::Renewed);
        self.push_all(waits);
    }

    /// The commit, unless nothing has been pushed.
    pub fn commit_if_any(&self) -> Option<&Commit> {
        Some(&self.commit).filter(|commit| !commit.records.is_empty())
    }
}

/// Clients send whole conversations and file trees again. What the thread already has is left out,
/// so that it is stored once.
fn without_repeats(mut update: Update, state: &ThreadState) -> Update {
    let main = state.main();
    let mut ids = std::collections::HashSet::new();
    if update.messages.iter().all(|change| matches!(change, MessageChange::Put(message) if ids.insert(&message.id))) {
        let known: std::collections::HashMap<_, _> =
            main.messages.iter().map(|message| (&message.id, message)).collect();
        update.messages.retain(|change| {
            !matches!(change, MessageChange::Put(sent) if known.get(&sent.id).is_some_and(|ours| ours.is_repeated_by(sent)))
        });
    }
    let mut files = state.files(&Namespace::ROOT);
    let changes = std::mem::take(&mut update.files).into_iter().filter_map(|change| {
        let change = match change {
            FileChange::Put(path, new) => match files.get(&path) {
                Some(old) if (&old.content, old.encoding) == (&new.content, new.encoding) => return None,
                old => FileChange::between(path, old.map(|old| &**old), std::sync::Arc::unwrap_or_clone(new)),
            },
            other => other,
        };
        files.apply(&change);
        Some(change)
    });
    update.files = changes.collect();
    update
}
