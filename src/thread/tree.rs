//! What a thread's tree of commits means, said simply, with all of them at hand. The server cannot hold a
//! whole journal, so it reads through `history`, which the tests hold to this.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{AgentState, Commit, Difference, Entry, Message, Record, ThreadState, View};
use crate::base::{CallId, CheckpointId, EntryId, Epoch, MessageId, Namespace};

/// All the commits of a thread, in order of id.
#[derive(Debug, Default)]
pub(crate) struct Tree {
    commits: Vec<Commit>,
}

/// Which checkpoints a page of history holds.
#[derive(Debug, Default)]
pub(crate) struct HistoryQuery {
    pub namespace: Namespace,
    /// Only those older than this one.
    pub before: Option<CheckpointId>,
    pub limit: usize,
}

/// Which checkpoints a page of changes holds.
#[derive(Debug, Default)]
pub(crate) struct ChangesQuery {
    /// Only those made in these epochs, such as a run's.
    pub epochs: Option<RangeInclusive<Epoch>>,
    /// Only those older than this one.
    pub before: Option<CheckpointId>,
    pub limit: usize,
}

impl Tree {
    pub fn new(commits: Vec<Commit>) -> Self {
        Self { commits }
    }

    pub fn commits(&self) -> &[Commit] {
        &self.commits
    }

    /// The newest entry, which is always on the thread's current branch.
    pub fn head(&self) -> Option<EntryId> {
        self.commits.last().map(Commit::last)
    }

    /// An entry that some commit follows, but that no commit holds.
    pub fn missing_link(&self) -> Option<EntryId> {
        self.commits.iter().filter_map(|commit| commit.parent).find(|parent| self.locate(*parent).is_none())
    }

    /// The commit that holds an entry, and the entry's place in it.
    fn locate(&self, id: EntryId) -> Option<(&Commit, usize)> {
        let commit = self.commits.get(self.commits.partition_point(|commit| commit.last() < id))?;
        Some((commit, usize::try_from(id.0.checked_sub(commit.first.0)?).ok()?))
    }

    /// An entry, then the one that it follows, and so on to the first.
    pub fn ancestry(&self, from: Option<EntryId>) -> impl Iterator<Item = (EntryId, &Record)> {
        let start = from.and_then(|id| self.locate(id));
        std::iter::successors(start, |&(commit, offset)| match offset {
            0 => self.locate(commit.parent?),
            _ => Some((commit, offset - 1)),
        })
        .map(|(commit, offset)| (commit.first.plus(offset), &commit.records[offset]))
    }

    /// Brings a state to an entry, from where it stands if that is on the way.
    pub fn advance(&self, state: &mut ThreadState, to: Option<EntryId>) {
        let mut way: Vec<_> = self.ancestry(to).take_while(|(id, _)| Some(*id) >= state.head).collect();
        if way.pop_if(|(id, _)| Some(*id) == state.head).is_none() && state.head.is_some() {
            *state = ThreadState::default();
            way = self.ancestry(to).collect();
        }
        way.into_iter().rev().for_each(|(id, record)| state.apply(id, record));
    }

    /// A state brought to an entry by these commits alone, if they lead there from where it stands.
    pub fn continuing(&self, state: &ThreadState, to: Option<EntryId>) -> Option<ThreadState> {
        let way: Vec<_> = self.ancestry(to).collect();
        let (first, _) = self.locate(way.last()?.0)?;
        (first.parent == state.head).then(|| {
            let mut state = state.clone();
            way.into_iter().rev().for_each(|(id, record)| state.apply(id, record));
            state
        })
    }

    pub fn state_at(&self, id: Option<EntryId>) -> ThreadState {
        let mut state = ThreadState::default();
        self.advance(&mut state, id);
        state
    }

    fn newest_first(&self) -> impl Iterator<Item = (EntryId, &Record)> {
        self.commits.iter().rev().flat_map(|commit| {
            commit.records.iter().enumerate().rev().map(|(offset, record)| (commit.first.plus(offset), record))
        })
    }

    /// An agent's checkpoints on all branches, newest first.
    pub fn checkpoints<'a>(&'a self, namespace: &'a Namespace) -> impl Iterator<Item = CheckpointId> {
        let own = self.newest_first().filter(move |(_, Record(writer, _))| writer == namespace);
        own.filter_map(|(id, Record(_, entry))| checkpoint_id(id, entry))
    }

    /// A page of the checkpoints that `wanted` accepts, newest first.
    pub fn history(&self, query: &HistoryQuery, wanted: impl Fn(&View) -> bool) -> Vec<View> {
        let older = |id: &CheckpointId| query.before.is_none_or(|before| id.entry < before.entry);
        let candidates: Vec<_> = self.checkpoints(&query.namespace).filter(older).collect();
        let (mut rest, mut batch_size, mut page) = (candidates.as_slice(), query.limit, Vec::new());
        while page.len() < query.limit && !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(batch_size.min(rest.len()));
            page.extend(self.views(&query.namespace, batch).into_iter().filter(&wanted));
            // Each batch folds from the start, so a filter that matches little takes larger ones.
            batch_size = batch_size.max(500);
        }
        page.truncate(query.limit);
        page
    }

    /// The views at some checkpoints of one agent, which are given newest first.
    fn views(&self, namespace: &Namespace, checkpoints: &[CheckpointId]) -> Vec<View> {
        let mut results = self.results_since(namespace, checkpoints.last().map(|oldest| oldest.entry));
        let latest = self.ancestry(self.head()).find(|(id, record)| is_checkpoint_of(namespace, *id, record));
        let mut state = ThreadState::default();
        let mut views: Vec<_> = (checkpoints.iter().rev())
            .map(|checkpoint| {
                self.advance(&mut state, Some(checkpoint.entry));
                let mut view = state.view(namespace);
                if latest.is_some_and(|(id, _)| id == checkpoint.entry) {
                    let mut newest = state.clone();
                    self.advance(&mut newest, self.head());
                    view = newest.agent(namespace).map_or(view, |_| newest.view(namespace));
                }
                View { results: results.remove(&checkpoint.entry).unwrap_or_default(), ..view }
            })
            .collect();
        views.reverse();
        views
    }

    /// What the calls after each checkpoint produced. Where branches differ, the newest counts.
    fn results_since(&self, namespace: &Namespace, oldest: Option<EntryId>) -> BTreeMap<EntryId, TaskResults> {
        let mut results = BTreeMap::<EntryId, TaskResults>::new();
        for (id, Record(writer, entry)) in self.newest_first().take_while(|(id, _)| Some(*id) > oldest) {
            let (call, message) = match entry {
                Entry::Reply(reply) if writer == namespace => (0, reply),
                Entry::Finished { call, result, .. } if writer == namespace => (*call, result),
                _ => continue,
            };
            if let Some((step, _)) = self.ancestry(Some(id)).find(|(id, r)| is_checkpoint_of(namespace, *id, r)) {
                results.entry(step).or_default().entry(call).or_insert_with(|| message.clone());
            }
        }
        results
    }

    /// The commits that hold the main agent's newest checkpoints on the current branch and what
    /// follows them, with a snapshot standing for all else. `None` if there is nothing to drop.
    pub fn pruned(&self, keep: usize) -> Option<Vec<Commit>> {
        let chain: Vec<_> = self.ancestry(self.head()).collect();
        let mut checkpoints = chain.iter().filter(|(id, record)| is_checkpoint_of(&Namespace::ROOT, *id, record));
        let (oldest, _) = *checkpoints.nth(keep.saturating_sub(1))?;
        if self.commits.first()?.first == oldest {
            return None;
        }
        let mut state = self.state_at(Some(oldest));
        state.forget_parent();
        let mut kept =
            vec![Commit { parent: None, first: oldest, records: vec![Record::root(Entry::Snapshot(state.into()))] }];
        for (id, record) in chain.into_iter().rev().filter(|(id, _)| *id > oldest) {
            match kept.last_mut() {
                Some(commit) if commit.last().plus(1) == id => commit.records.push(record.clone()),
                before => {
                    let parent = before.map(|commit| commit.last());
                    kept.push(Commit { parent, first: id, records: vec![record.clone()] });
                }
            }
        }
        Some(kept)
    }
}

impl Tree {
    /// Newest first, on all branches.
    pub fn changes(&self, query: &ChangesQuery) -> Vec<Difference> {
        let older = |id: &CheckpointId| query.before.is_none_or(|before| id.entry < before.entry);
        let wanted = |id: &CheckpointId| query.epochs.as_ref().is_none_or(|epochs| epochs.contains(&id.entry.epoch()));
        let page: Vec<_> = self.checkpoints(&Namespace::ROOT).filter(older).filter(wanted).take(query.limit).collect();
        let mut state = ThreadState::default();
        let mut differences: Vec<_> = page.iter().rev().filter_map(|id| self.difference(&mut state, *id)).collect();
        differences.reverse();
        differences
    }

    /// The checkpoint of the current branch that brought a message, or that last replaced it.
    pub fn change_of(&self, message: &MessageId) -> Option<Difference> {
        let mut closing = None;
        for (id, Record(_, entry)) in self.ancestry(self.head()).filter(|(_, Record(writer, _))| writer.is_root()) {
            closing = checkpoint_id(id, entry).or(closing);
            if entry.writes(message) {
                return self.difference(&mut ThreadState::default(), closing?);
            }
        }
        None
    }

    /// The subagent that a call of the current branch started, as far as it has got.
    pub fn delegate_of(&self, call: &CallId) -> Option<AgentState> {
        let chain: Vec<_> = self.ancestry(self.head()).collect();
        let (mut state, mut namespace, mut delegate) = (ThreadState::default(), None, None);
        for (id, record @ Record(writer, entry)) in chain.into_iter().rev() {
            state.apply(id, record);
            if matches!(entry, Entry::Spawn(_)) && state.call_that_started(writer) == Some(call) {
                namespace = Some(writer);
            }
            if namespace == Some(writer) {
                delegate = state.agent(writer).cloned().or(delegate);
            }
        }
        delegate
    }

    /// Brings a state to a checkpoint by way of its parent.
    fn difference(&self, state: &mut ThreadState, checkpoint: CheckpointId) -> Option<Difference> {
        let mut earlier = self.ancestry(Some(checkpoint.entry)).skip(1);
        match earlier.find(|(id, record)| is_checkpoint_of(&Namespace::ROOT, *id, record)) {
            Some((parent, _)) => self.advance(state, Some(parent)),
            None => *state = ThreadState::default(),
        }
        let before = state.view(&Namespace::ROOT);
        self.advance(state, Some(checkpoint.entry));
        Difference::between(&before, state.view(&Namespace::ROOT))
    }
}

type TaskResults = BTreeMap<usize, std::sync::Arc<Message>>;

fn checkpoint_id(id: EntryId, entry: &Entry) -> Option<CheckpointId> {
    match entry {
        Entry::Checkpoint { at, .. } => Some(CheckpointId { entry: id, at: *at }),
        Entry::Snapshot(state) => state.main().checkpoint.as_ref().map(|checkpoint| checkpoint.id),
        _ => None,
    }
}

fn is_checkpoint_of(namespace: &Namespace, id: EntryId, Record(writer, entry): &Record) -> bool {
    writer == namespace && checkpoint_id(id, entry).is_some()
}
