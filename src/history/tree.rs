//! Reading a thread's whole tree: old checkpoints, other branches and subagents. Only the commits that
//! a question is about are decoded.

use std::{
    collections::{BTreeMap, HashSet},
    ops::{
        ControlFlow::{Break, Continue},
        RangeBounds,
    },
    sync::Arc,
};

use super::{Journals, cache::StateCache, cursor::FoldCursor};
use crate::{
    base::{CallId, CheckpointId, ChunkId, EntryId, MessageId, Namespace, ThreadKey},
    fairness::{Held, Permit, offload_if_large},
    store::{Commits, Pruned, Result},
    thread::{
        AgentState, Commit, ConversationReader, ConversationTurn, Difference, Entry, Message, MessageTree, Next,
        Record, ThreadState, Versions, View,
    },
};

/// A thread's journal as it was at one moment.
pub(crate) struct History {
    thread: ThreadKey,
    cursor: FoldCursor,
    cache: StateCache,
    /// Its owner then takes a turn for each step, and its readers share their waypoints.
    is_large: bool,
    /// For the waypoints, and the states that have been given out.
    _memory: Held<()>,
    /// For each agent that has been asked about, its newest checkpoint on the current branch.
    latest: BTreeMap<Namespace, Option<CheckpointId>>,
}

impl History {
    pub(super) fn new(thread: ThreadKey, commits: Held<Commits>, cache: StateCache) -> Self {
        let (commits, _memory) = commits.split();
        let is_large = !commits.is_small();
        Self { thread, cursor: FoldCursor::new(commits), cache, is_large, _memory, latest: BTreeMap::new() }
    }

    /// Only what has been written since the state that this gave last, if that leads to an entry.
    /// It is good for [`Self::state_at`] alone.
    pub async fn read_on_to(&self, to: EntryId, journals: &Journals) -> Result<Option<Self>> {
        let Some(known) = self.cursor.waypoints.newest() else { return Ok(None) };
        let mut newer = journals.history_after(self.thread, known.state.head).await?;
        newer.cursor.adopt(known);
        newer.is_large |= self.is_large;
        Ok(newer.leads_to(to).then_some(newer))
    }

    /// The newest entry, which is always on the thread's current branch.
    pub fn head(&self) -> Option<EntryId> {
        self.cursor.commits.head().map(|head| head.id)
    }

    pub fn commits(&self) -> &Commits {
        &self.cursor.commits
    }

    /// About how large the states last given out are, or more.
    pub fn weight(&self) -> usize {
        self.cursor.waypoints.weight()
    }

    /// For a caller that only ever goes forward.
    pub fn forget_earlier_states(&mut self) {
        self.cursor.waypoints.keep_only_newest();
    }

    /// The same, no longer counted against anyone until it is next used.
    pub fn uncharged(self) -> Self {
        Self { _memory: Held::default(), ..self }
    }

    async fn permit(&self) -> Result<Permit> {
        Ok(if self.is_large { Permit::wait().await? } else { Permit::default() })
    }

    /// Charges for all that is now held, in place of what was.
    fn account(&mut self, permit: Permit) {
        self._memory = permit.hold((), self.cursor.commits.weight() + self.weight());
    }

    pub async fn has(&mut self, entry: EntryId) -> Result<bool> {
        let permit = self.permit().await?;
        let has = self.cursor.commits.holds(entry).await;
        self.account(permit);
        has
    }

    pub fn leads_to(&self, entry: EntryId) -> bool {
        self.cursor.leads_to(entry)
    }

    pub async fn entry(&mut self, id: Option<EntryId>) -> Result<Option<Entry>> {
        let place = Vec::from_iter(id.and_then(|id| self.cursor.commits.place_of(id)));
        self.search_backward(&place, |_, own, Record(_, entry)| (Some(own) == id).then(|| entry.clone())).await
    }

    pub async fn state_at(&mut self, entry: Option<EntryId>) -> Result<Arc<ThreadState>> {
        let Some(entry) = entry else { return Ok(Arc::default()) };
        let permit = self.permit().await?;
        if self.is_large {
            self.cache.lend_to(self.thread, &mut self.cursor);
        }
        let state = self.cursor.fold_to(entry).await?;
        if self.is_large {
            offload_if_large(self.weight(), || self.cache.keep_waypoints(self.thread, &self.cursor.waypoints)).await;
        }
        self.account(permit);
        Ok(state)
    }

    /// Shows `look` the records of some commits, newest first, until it gives something. It is also
    /// told how many of the commits it has been shown before this one.
    async fn search_backward<T: Send>(
        &mut self,
        places: &[usize],
        mut look: impl FnMut(usize, EntryId, &Record) -> Option<T> + Send,
    ) -> Result<Option<T>> {
        let (permit, mut seen, mut found) = (self.permit().await?, 0, None);
        let searching = self.cursor.commits.visit(places, 0, |_, commit| {
            found = commit.entries().rev().find_map(|(id, record)| look(seen, id, record));
            seen += 1;
            if found.is_some() { Break(()) } else { Continue(()) }
        });
        searching.await?;
        self.account(permit);
        Ok(found)
    }

    /// The same for the records of the current branch.
    async fn search_branch<T: Send>(
        &mut self,
        mut look: impl FnMut(EntryId, &Record) -> Option<T> + Send,
    ) -> Result<Option<T>> {
        let mut route = self.cursor.whole_route(self.head())?;
        route.places.reverse();
        route.ends.reverse();
        let on_branch = |seen: usize, id| id <= route.ends[seen];
        self.search_backward(&route.places, |seen, id, record| on_branch(seen, id).then(|| look(id, record))?).await
    }

    /// An agent's newest checkpoints among some entries, on all branches, newest first.
    pub async fn checkpoints(
        &mut self,
        namespace: &Namespace,
        among: impl RangeBounds<EntryId> + Sync,
        limit: usize,
    ) -> Result<Vec<CheckpointId>> {
        let (places, mut found) = (Vec::from_iter(self.cursor.commits.places_of(&among).rev()), Vec::new());
        let searching = self.search_backward(&places, |_, id, record| {
            found.extend(record.checkpoint_of(namespace, id).filter(|_| among.contains(&id)));
            (found.len() >= limit).then_some(())
        });
        searching.await?;
        Ok(found)
    }

    /// The agent that a checkpoint belongs to, if this thread has it.
    pub async fn owner_of(&mut self, checkpoint: CheckpointId) -> Result<Option<Namespace>> {
        let place = Vec::from_iter(self.cursor.commits.place_of(checkpoint.entry));
        self.search_backward(&place, |_, id, record @ Record(writer, _)| {
            (record.checkpoint_of(writer, id) == Some(checkpoint)).then(|| writer.clone())
        })
        .await
    }

    /// An agent's state at one of its checkpoints. The newest one includes what has happened since.
    pub async fn view(&mut self, namespace: &Namespace, checkpoint: CheckpointId) -> Result<View> {
        let newest = match self.latest_checkpoint(namespace).await? == Some(checkpoint) {
            true => Some(self.state_at(self.head()).await?).filter(|newest| newest.agent(namespace).is_some()),
            false => None,
        };
        let view = match newest {
            Some(newest) => newest.view(namespace),
            None => self.state_at(Some(checkpoint.entry)).await?.view(namespace),
        };
        let has_calls = view.agent.next() != Next::End;
        let results = if has_calls { self.results_after(namespace, checkpoint.entry).await? } else { BTreeMap::new() };
        Ok(View { results, ..view })
    }

    async fn latest_checkpoint(&mut self, namespace: &Namespace) -> Result<Option<CheckpointId>> {
        if let Some(known) = self.latest.get(namespace) {
            return Ok(*known);
        }
        let latest = self.search_branch(|id, record| record.checkpoint_of(namespace, id)).await?;
        self.latest.insert(namespace.clone(), latest);
        Ok(latest)
    }

    /// What the calls after a checkpoint produced, by call. Where branches differ, the newest counts.
    async fn results_after(
        &mut self,
        namespace: &Namespace,
        checkpoint: EntryId,
    ) -> Result<BTreeMap<usize, Arc<Message>>> {
        let (permit, commits) = (self.permit().await?, &mut self.cursor.commits);
        let mut results = BTreeMap::new();
        // Each commit that the step reaches, with the entry after which it does. They are read oldest first.
        let mut due = BTreeMap::from_iter(commits.place_of(checkpoint).map(|place| (place, checkpoint)));
        while let Some((place, after)) = due.pop_first() {
            let mut in_step = vec![after];
            let places = [place];
            let reading = commits.visit(&places, 0, |_, commit| {
                let later = commit.entries().filter(|(id, _)| *id > after);
                for (id, record) in later.take_while(|(id, record)| record.checkpoint_of(namespace, *id).is_none()) {
                    in_step.push(id);
                    results.extend(record.result_of(namespace).map(|(call, result)| (call, result.clone())));
                }
                Continue(())
            });
            reading.await?;
            for entry in in_step {
                due.extend(commits.followers_of(entry).filter(|next| *next > place).map(|next| (next, entry)));
            }
        }
        self._memory = permit.hold((), self.cursor.commits.weight() + self.weight() + weight_of(&results));
        Ok(results)
    }

    /// How one of the main agent's checkpoints differs from its parent.
    pub async fn difference(&mut self, checkpoint: CheckpointId) -> Result<Option<Difference>> {
        let after = self.state_at(Some(checkpoint.entry)).await?;
        let (parent, weight) = (after.main().checkpoint.as_ref().and_then(|own| own.parent), self.weight());
        // It is no waypoint for its parent, and so is not in that one's charge.
        let after = Permit::default().hold(after, weight);
        let before = self.state_at(parent.map(|parent| parent.entry)).await?;
        let [before, after] = [&before, &after].map(|state| state.view(&Namespace::ROOT));
        Ok(offload_if_large(weight, || Difference::between(&before, after)).await)
    }

    /// The checkpoint of the current branch that brought a message, or that last replaced it.
    pub async fn checkpoint_with(&mut self, message: &MessageId) -> Result<Option<CheckpointId>> {
        let mut closing = None;
        let found = self.search_branch(|id, record @ Record(writer, entry)| {
            closing = record.checkpoint_of(&Namespace::ROOT, id).or(closing);
            (writer.is_root() && entry.writes(message)).then_some(closing)
        });
        Ok(found.await?.flatten())
    }

    pub async fn main_agent_at(&mut self, entry: Option<EntryId>) -> Result<Held<AgentState>> {
        let main = self.state_at(entry).await?.main().clone();
        let weight = main.weight();
        Ok(Permit::default().hold(main, weight))
    }

    /// The subagent or program that a call started, as far as it has got on the branch that ends at an entry.
    pub async fn delegate_of(&mut self, call: &CallId, end: Option<EntryId>) -> Result<Option<Held<AgentState>>> {
        self.last_delegate(end, |state, Record(writer, entry)| {
            matches!(entry, Entry::Spawn(_) | Entry::Program(_)) && state.call_that_started(writer) == Some(call)
        })
        .await
    }

    /// The same for the main agent's workflow that began while a message was the last.
    pub async fn workflow_after(&mut self, last: &MessageId, end: Option<EntryId>) -> Result<Option<Held<AgentState>>> {
        self.last_delegate(end, |state, Record(writer, entry)| {
            let AgentState { workflow, messages, .. } = state.main();
            let is_its_start =
                matches!(entry, Entry::Program(_)) && workflow.is_some_and(|key| writer.calls() == [key]);
            is_its_start && messages.last().is_some_and(|message| message.id == *last)
        })
        .await
    }

    /// The writer of the last record that `is_meant` picks, as far as it has got.
    async fn last_delegate(
        &mut self,
        end: Option<EntryId>,
        is_meant: impl Fn(&ThreadState, &Record) -> bool + Sync,
    ) -> Result<Option<Held<AgentState>>> {
        let (permit, mut namespace, mut delegate) = (self.permit().await?, None, None);
        let watching = self.cursor.watch_to(end, |state, record @ Record(writer, _)| {
            if is_meant(state, record) {
                namespace = Some(writer.clone());
            }
            if namespace.as_ref() == Some(writer) {
                delegate = state.agent(writer).cloned().or(delegate.take());
            }
        });
        watching.await?;
        let weight = delegate.as_ref().map_or(0, AgentState::weight);
        Ok(delegate.map(|delegate| permit.hold(delegate, weight)))
    }

    /// The other ways in which the conversation has gone on, along the branch that ends at an entry.
    pub async fn versions(&mut self, end: EntryId) -> Result<Vec<Versions>> {
        let mut tree = MessageTree::default();
        self.visit_all(|commit| tree.add(commit)).await?;
        Ok(tree.versions(end))
    }

    /// Shows `visitor` the commits of all branches, oldest first.
    async fn visit_all(&mut self, mut visitor: impl FnMut(&Commit) + Send) -> Result<()> {
        let _permit = self.permit().await?;
        let commits = &mut self.cursor.commits;
        let places = Vec::from_iter(0..commits.ids().len());
        let visiting = commits.visit(&places, 0, |_, commit| {
            visitor(commit);
            Continue(())
        });
        visiting.await
    }

    /// The current branch, turn by turn.
    pub async fn conversation(&mut self) -> Result<Held<Vec<ConversationTurn>>> {
        let (permit, mut reader) = (self.permit().await?, ConversationReader::default());
        let last = self.cursor.watch_to(self.head(), |state, record| reader.add(state, record)).await?;
        let turns = reader.finish(&last);
        let weight = turns.iter().map(ConversationTurn::weight).sum();
        Ok(permit.hold(turns, weight))
    }

    /// The roots of the durable workspace, on all branches.
    pub async fn workspace_roots(&mut self) -> Result<HashSet<ChunkId>> {
        let mut roots = HashSet::new();
        let visiting = self.visit_all(|commit| {
            roots.extend(commit.records.iter().filter_map(|Record(_, entry)| Some(entry.workspace()?.root)));
        });
        visiting.await?;
        Ok(roots)
    }

    /// What leaves only the main agent's newest checkpoints on the current branch and what follows them,
    /// with a snapshot standing for all else. `None` if there is nothing to drop.
    pub async fn pruned(&mut self, keep: usize) -> Result<Option<Pruned>> {
        let mut passed = 0;
        let oldest = self.search_branch(|id, record| {
            record.checkpoint_of(&Namespace::ROOT, id)?;
            passed += 1;
            (passed >= keep).then_some(id)
        });
        let Some(oldest) = oldest.await? else { return Ok(None) };
        let mut snapshot = (*self.state_at(Some(oldest)).await?).clone();
        snapshot.forget_parent();

        let route = self.cursor.whole_route(self.head())?;
        let commits = &mut self.cursor.commits;
        let kept: Vec<_> = route.places.into_iter().zip(route.ends).filter(|(_, end)| *end >= oldest).collect();
        let (mut untouched, mut rewritten) = (Vec::new(), Vec::new());
        for (place, end) in kept {
            if !rewritten.is_empty() && end == commits.link(place).head.id {
                untouched.push(place);
                continue;
            }
            let Some(mut commit) = commits.commit(place).await? else { continue };
            if place == 0 && commit.first == oldest {
                return Ok(None);
            }
            let later = commit.entries().filter(|(id, _)| oldest < *id && *id <= end);
            commit.records = later.map(|(_, record)| record.clone()).collect();
            if rewritten.is_empty() {
                commit.records.insert(0, Record::root(Entry::Snapshot(std::mem::take(&mut snapshot).into())));
                commit = Commit { parent: None, first: oldest, ..commit };
            }
            rewritten.push(commit);
        }
        Ok(Some(Pruned { dropped: commits.all_but(&untouched), rewritten }))
    }
}

fn weight_of(results: &BTreeMap<usize, Arc<Message>>) -> usize {
    results.values().map(|result| result.weight()).sum()
}
