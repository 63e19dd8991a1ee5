//! The one function from entries to state. The loop, a reload and history all use it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Abandoned, ActionRequest, AgentState, Approval, ApprovalKind, Awaited, Checkpoint, Commit, Deciders, Decision,
    Entry, FileTree, KeyChange, Message, MessageChange, Meter, Next, OWN_KEYS, OpenCalls, Progress, Received, Record,
    Resolution, Ruling, RunHeader, Source, Span, Spawn, Subject, Tally, ToolCall, Update, View, Wait, kept::KeptStep,
    message_list::MANY_CHANGES,
};
use crate::base::{CallId, CallKey, CheckpointId, EntryId, MessageId, Namespace, RunId, WaitId};

/// A thread at one entry of one branch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ThreadState {
    /// The last entry folded.
    pub head: Option<EntryId>,
    /// The run that wrote last.
    pub run: Option<Arc<RunHeader>>,
    /// The branch went on from an old checkpoint, and has none of its own yet.
    pub forked: bool,
    /// What the run that wrote last has spent.
    spent: Meter,
    /// The last run that was steered, and how many of those inputs it has taken.
    steered: Option<(RunId, usize)>,
    /// The tools that a person has allowed for the rest of the thread, each with who could do so.
    pub allowed: Vec<(String, Deciders)>,
    main: AgentState,
    /// Those whose `task` call has no result yet.
    #[serde(with = "as_pairs")]
    subagents: BTreeMap<Namespace, AgentState>,
    #[serde(with = "as_pairs", skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) kept: BTreeMap<Namespace, KeptStep>,
}

impl ThreadState {
    pub fn main(&self) -> &AgentState {
        &self.main
    }

    pub fn agent(&self, namespace: &Namespace) -> Option<&AgentState> {
        if namespace.is_root() {
            return Some(&self.main);
        }
        self.subagents.get(namespace).or_else(|| Some(&self.kept.get(namespace)?.calls))
    }

    pub(super) fn agent_mut(&mut self, namespace: &Namespace) -> Option<&mut AgentState> {
        if namespace.is_root() {
            return Some(&mut self.main);
        }
        self.subagents.get_mut(namespace).or_else(|| Some(&mut self.kept.get_mut(namespace)?.calls))
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = (&Namespace, &AgentState)> {
        static ROOT: Namespace = Namespace::ROOT;
        let kept = self.kept.iter().map(|(namespace, step)| (namespace, &step.calls));
        [(&ROOT, &self.main)].into_iter().chain(&self.subagents).chain(kept)
    }

    fn agents_mut(&mut self) -> impl Iterator<Item = &mut AgentState> {
        let kept = self.kept.values_mut().map(|step| &mut step.calls);
        [&mut self.main].into_iter().chain(self.subagents.values_mut()).chain(kept)
    }

    pub fn is_written_by(&self, run: RunId) -> bool {
        self.run.as_ref().is_some_and(|header| header.run_id == run)
    }

    /// What a run that is at work on the thread has spent.
    pub fn spent_by(&self, run: RunId) -> Tally {
        if self.is_written_by(run) { self.spent.tally } else { Tally::default() }
    }

    /// How many of the inputs that a run was steered with it has taken.
    pub fn steering_taken(&self, run: RunId) -> usize {
        self.steered.filter(|(steered, _)| *steered == run).map_or(0, |(_, taken)| taken)
    }

    /// The open call that a subagent works on.
    pub fn call_that_started(&self, subagent: &Namespace) -> Option<&CallId> {
        let open = self.agent(&subagent.parent()?)?.open.as_ref()?;
        open.reply.calls().get(subagent.tasks().last()?.1).map(|call| &call.id)
    }

    /// All the open waits, of subagents and kept calls too.
    pub fn waits(&self) -> impl Iterator<Item = (&Namespace, &Wait)> {
        self.agents().flat_map(|(namespace, agent)| agent.waits.iter().map(move |wait| (namespace, wait)))
    }

    /// Those that hold the main agent up.
    pub fn blocking_waits(&self) -> impl Iterator<Item = (&Namespace, &Wait)> {
        self.waits().filter(|(asker, _)| !self.is_kept(asker))
    }

    pub fn is_held_up(&self) -> bool {
        self.blocking_waits().next().is_some()
    }

    /// Whether an open call has been sent, has a subagent, or has had what it waited for.
    pub fn has_begun(&self, namespace: &Namespace, call: usize) -> bool {
        let Some((agent, open)) = self.agent(namespace).and_then(|agent| Some((agent, agent.open.as_ref()?))) else {
            return false;
        };
        matches!(open.progress.get(call), Some(Progress::Started(_)))
            || self.subagents.contains_key(&namespace.child(open.task(call)))
            || agent.received_by(call).next().is_some()
    }

    /// The nearest agent, from this one upward, that has a file tree of its own.
    fn file_owner(&self, namespace: &Namespace) -> Namespace {
        std::iter::successors(Some(namespace.clone()), Namespace::parent)
            .find(|candidate| self.agent(candidate).is_some_and(|agent| agent.own_files.is_some()))
            .unwrap_or_default()
    }

    pub fn files(&self, namespace: &Namespace) -> FileTree {
        self.agent(&self.file_owner(namespace)).and_then(|agent| agent.own_files.clone()).unwrap_or_default()
    }

    pub fn view(&self, namespace: &Namespace) -> View {
        let agent = self.agent_as_seen(namespace).unwrap_or_default().into_owned();
        let waiting_task = |asker: &Namespace, wait: &Wait| {
            let last_call = wait.calls().last();
            let own = agent.open.as_ref().zip(last_call).map_or(agent.model_task(), |(open, call)| open.task(call));
            asker.tasks().get(namespace.tasks().len()).copied().unwrap_or(own)
        };
        let below = self
            .waits()
            .filter(|(asker, _)| namespace.contains(asker) && self.is_kept(asker) == self.is_kept(namespace));
        View {
            waits: below.map(|(asker, wait)| (waiting_task(asker, wait), wait.clone())).collect(),
            namespace: namespace.clone(),
            files: self.files(namespace),
            inherited: (!namespace.is_root() && !self.kept.contains_key(namespace)).then(|| self.main.keys.clone()),
            results: BTreeMap::new(),
            agent,
        }
    }

    /// Makes the latest checkpoint the first, for when all before it is pruned.
    pub fn forget_parent(&mut self) {
        self.main.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.parent = None);
    }

    pub fn apply_commit(&mut self, commit: &Commit) {
        commit.entries().for_each(|(id, record)| self.apply(id, record));
    }

    pub fn apply(&mut self, id: EntryId, Record(namespace, entry): &Record) {
        match entry {
            Entry::Snapshot(state) => *self = (**state).clone(),
            Entry::Run(header) => {
                // What was granted to one agent was not granted by those who may raise another's budget.
                if self.run.replace(header.clone()).is_some_and(|last| last.agent != header.agent) {
                    self.agents_mut().for_each(|agent| Arc::make_mut(&mut agent.account).grants.clear());
                }
                self.spent = Meter::default();
                self.agents_mut().for_each(AgentState::begin_run);
            }
            Entry::Spent(span) => self.charge(id, namespace, span),
            Entry::Steered { run, taken, input } => {
                self.steered = Some((*run, *taken));
                self.change(namespace, input);
            }
            Entry::Resolution { wait, resolution } => self.resolve(namespace, wait, resolution),
            Entry::Kept { calls } => self.keep(calls),
            Entry::Told { call } => self.close_kept_call(namespace, *call),
            Entry::Renewed => self.renew(id),
            Entry::Spawn(spawn) => self.spawn(namespace, spawn),
            Entry::Input(update) => {
                self.abandon(namespace);
                self.change(namespace, update);
            }
            Entry::Change(update) => self.change(namespace, update),
            Entry::Finished { update, .. } => self.change(namespace, update),
            Entry::Checkpoint { next: Next::Model | Next::End, .. } => self.abandon(namespace),
            _ => {}
        }
        let run = self.run.clone();
        if let Some(agent) = self.agent_mut(namespace) {
            agent.apply(id, entry, run);
        }
        self.forked &= !(namespace.is_root() && matches!(entry, Entry::Checkpoint { .. }));
        self.dismiss_subagents(namespace);
        self.head = Some(id);
    }

    fn charge(&mut self, id: EntryId, namespace: &Namespace, span: &Span) {
        self.spent.add(id, span);
        for payer in std::iter::successors(Some(namespace.clone()), Namespace::parent) {
            if let Some(payer) = self.agent_mut(&payer) {
                Arc::make_mut(&mut payer.account).spent.add(id, span);
            }
        }
    }

    /// What a resolution means beyond the agent that waited.
    fn resolve(&mut self, asker: &Namespace, id: &WaitId, resolution: &Resolution) {
        let Some(wait) = self.agent(asker).and_then(|agent| agent.waits.iter().find(|open| open.id == *id)) else {
            return;
        };
        let is_unattended = wait.kind().is_unattended();
        if let Resolution::Decisions(decisions) = resolution {
            let lasting = wait.requests().iter().zip(decisions).filter(|(_, it)| **it == Decision::ApproveForThread);
            let tools: Vec<_> =
                lasting.map(|(request, _)| (request.action.name.clone(), request.review.deciders.clone())).collect();
            self.allowed.extend(tools);
        }
        if let Some(step) = self.kept_step_of(asker).and_then(|step| self.kept.get_mut(&step)) {
            step.run = self.run.as_ref().map(|header| header.run_id);
        } else if is_unattended {
            // Otherwise an agent that sleeps in a loop would never reach its step limit.
            self.agents_mut().for_each(|agent| agent.steps += std::mem::take(&mut agent.earlier_steps));
        }
    }

    fn spawn(&mut self, namespace: &Namespace, spawn: &Spawn) {
        let mut agent = AgentState {
            name: Some(spawn.name.clone()),
            own_files: spawn.own_files.then(FileTree::default),
            ..AgentState::default()
        };
        if let Some(parent) = namespace.parent().and_then(|parent| self.agent_as_seen(&parent)).filter(|_| spawn.fork) {
            let caller = parent.open.as_ref().and_then(|open| parent.position(&open.reply.id));
            agent.messages = parent.messages[..caller.unwrap_or(parent.messages.len())].to_vec().into();
            agent.summary = parent.summary.clone();
            agent.prompt = parent.prompt.clone();
        }
        self.subagents.insert(namespace.clone(), agent);
    }

    fn renew(&mut self, id: EntryId) {
        self.forked = true;
        let has_subagents = self.subagents.keys().any(|subagent| !self.is_kept(subagent));
        if let Some(open) = self.main.open.as_mut().filter(|_| !has_subagents) {
            // Subagents started from here get namespaces that the other branch does not have.
            open.since = id;
        }
        for agent in self.agents_mut() {
            agent.drop_waits();
            for progress in agent.open.iter_mut().flat_map(|open| &mut open.progress) {
                if matches!(progress, Progress::Started(_)) {
                    *progress = Progress::Waiting;
                }
            }
        }
    }

    /// Ends the open step, and notes how far each call without a result had got.
    fn abandon(&mut self, namespace: &Namespace) {
        let Some((agent, open)) = self.agent(namespace).and_then(|agent| Some((agent, agent.open.as_ref()?))) else {
            return;
        };
        let held: HashSet<_> = agent.waits.iter().flat_map(Wait::calls).collect();
        let fate = |index| match (self.has_begun(namespace, index), held.contains(&index)) {
            (true, _) => Abandoned::UnderWay,
            (false, true) => Abandoned::AwaitingApproval,
            (false, false) => Abandoned::NotStarted,
        };
        let fates: Vec<_> = open.unanswered().map(|(index, call)| (call.id.clone(), fate(index))).collect();
        if let Some(agent) = self.agent_mut(namespace) {
            agent.open = None;
            agent.abandoned.extend(fates);
        }
    }

    /// Forgets the subagents below an agent that no open call of it waits for.
    fn dismiss_subagents(&mut self, namespace: &Namespace) {
        if self.subagents.is_empty() {
            return;
        }
        let open = self.agent(namespace).and_then(|agent| agent.open.as_ref());
        let depth = namespace.tasks().len();
        let is_awaited = |task: &CallKey| open.is_some_and(|open| open.awaits(*task));
        let dismissed: Vec<_> = (self.subagents.range(namespace..).map(|(below, _)| below))
            .take_while(|below| namespace.contains(below))
            .filter(|below| below.tasks().get(depth).is_some_and(|task| !is_awaited(task)))
            .filter(|below| self.is_kept(below) == self.is_kept(namespace))
            .cloned()
            .collect();
        for below in dismissed {
            self.subagents.remove(&below);
        }
    }

    fn change(&mut self, namespace: &Namespace, update: &Update) {
        // A kept call is the main agent's, and so is what it changes.
        let namespace = if self.kept.contains_key(namespace) { &Namespace::ROOT } else { namespace };
        if !update.files.is_empty()
            && let Some(owner) = self.agent_mut(&self.file_owner(namespace))
        {
            let files = owner.own_files.get_or_insert_default();
            update.files.iter().for_each(|change| files.apply(change));
        }
        for change in &update.keys {
            let own = change.private || OWN_KEYS.contains(&change.name.as_str());
            let holder = if own { self.agent_mut(namespace) } else { Some(&mut self.main) };
            if let Some(holder) = holder {
                holder.change_key(change);
            }
        }
        if let Some(agent) = self.agent_mut(namespace) {
            agent.change_messages(&update.messages);
        }
    }
}

impl AgentState {
    fn begin_run(&mut self) {
        if self.steps > 0 {
            self.earlier_steps = self.steps;
        }
        (self.steps, self.failure) = (0, None);
        if self.account.refused {
            Arc::make_mut(&mut self.account).refused = false;
        }
    }

    /// Keeps the waits in the order of their calls, whichever began first.
    fn add_wait(&mut self, wait: &Wait) {
        if let Subject::Call { call, awaited: Awaited::Callback(callback) } = &wait.subject {
            self.advance(*call, Progress::Started(callback.key));
        }
        self.waits.retain(|open| open.id != wait.id);
        let place = self.waits.partition_point(|open| open.calls().next() <= wait.calls().next());
        self.waits.insert(place, wait.clone());
    }

    fn resolve(&mut self, id: &WaitId, resolution: &Resolution) {
        let Some(wait) = self.waits.extract_if(.., |open| open.id == *id).next() else { return };
        let kind = wait.kind();
        match (wait.subject, resolution) {
            (Subject::Approval(Approval { kind, requests }), Resolution::Decisions(decisions)) => {
                for (request, decision) in requests.into_iter().zip(decisions.iter().cloned()) {
                    match kind {
                        ApprovalKind::Budget => Arc::make_mut(&mut self.account).settle(&request, &decision),
                        _ => self.rulings.push(Ruling { kind, request, decision }),
                    }
                }
            }
            (Subject::Call { call, .. }, Resolution::Outcome(outcome)) => {
                self.received.push(Received { call, kind, outcome: outcome.clone().into() });
            }
            // The store takes no resolution of the wrong sort.
            (Subject::Approval(_), Resolution::Outcome(_)) | (Subject::Call { .. }, Resolution::Decisions(_)) => {}
        }
    }

    fn asks_for_budget(&self) -> bool {
        self.waits.iter().any(|wait| wait.is_approval_of(ApprovalKind::Budget))
    }

    fn apply(&mut self, id: EntryId, entry: &Entry, run: Option<Arc<RunHeader>>) {
        match entry {
            Entry::Input(_) => {
                self.unprepared = true;
                (self.steps, self.earlier_steps) = (0, 0);
                self.account = Arc::default();
                self.drop_waits();
            }
            Entry::Prepared => {
                self.unprepared = false;
                self.abandoned.clear();
            }
            Entry::Prompt { slot, text } => drop(self.prompt.insert(*slot, text.clone())),
            Entry::Summary(summary) => self.summary = Some(summary.clone()),
            Entry::Reply(reply) => {
                Arc::make_mut(&mut self.messages).push(reply.clone());
                self.replied = true;
            }
            Entry::Started { call, key } => {
                self.advance(*call, Progress::Started(*key));
                // Permission to send a call again is good for one sending.
                self.rulings.retain(|r| !(r.kind == ApprovalKind::UnknownOutcome && r.request.call == Some(*call)));
            }
            Entry::Finished { call, result, .. } => self.finish(*call, result),
            // All the calls that reach one budget wait for one answer.
            Entry::Wait(wait) if wait.is_approval_of(ApprovalKind::Budget) && self.asks_for_budget() => {}
            Entry::Wait(wait) => self.add_wait(wait),
            Entry::Resolution { wait, resolution } => self.resolve(wait, resolution),
            Entry::Failure(failure) => self.failure = Some(failure.clone()),
            Entry::Checkpoint { source, next, at } => {
                let before = self.checkpoint.take();
                self.close_step(id, *source, *next, before.as_ref().map(|checkpoint| checkpoint.next));
                self.checkpoint = Some(Checkpoint {
                    id: CheckpointId { entry: id, at: *at },
                    parent: before.as_ref().map(|checkpoint| checkpoint.id),
                    step: before.map_or(-1, |checkpoint| checkpoint.step + 1),
                    source: *source,
                    next: *next,
                    run: run.filter(|_| *source != Source::Update),
                });
            }
            Entry::Run(_) | Entry::Spawn(_) | Entry::Change(_) | Entry::Renewed | Entry::Snapshot(_) => {}
            Entry::Steered { .. } | Entry::Spent(_) | Entry::Kept { .. } | Entry::Told { .. } => {}
        }
    }

    fn close_step(&mut self, id: EntryId, source: Source, next: Next, was: Option<Next>) {
        self.replied = false;
        self.failure = None;
        if source == Source::Loop && was != Some(Next::Start) {
            self.steps += 1;
        }
        let stays_put = source == Source::Update && was == Some(next);
        if next == Next::Tools && self.open.is_none() {
            self.drop_waits();
            let reply = self.messages.iter().rfind(|message| message.generation().is_some()).cloned();
            self.open = reply.map(|reply| OpenCalls { since: id, progress: self.answers_to(&reply), reply });
        } else if matches!(next, Next::Model | Next::End) && !stays_put {
            self.drop_waits();
        }
    }

    fn drop_waits(&mut self) {
        self.waits.clear();
        self.rulings.clear();
        self.received.clear();
    }

    /// Which of a reply's calls have a result among the messages after it.
    fn answers_to(&self, reply: &Message) -> Vec<Progress> {
        let after = &self.messages[self.position(&reply.id).unwrap_or_default()..];
        // Backwards, so that the first result of a call is the one that stays.
        let results: HashMap<_, _> = after.iter().rev().filter_map(|m| Some((&m.answer()?.call, m))).collect();
        let result = |call: &ToolCall| results.get(&call.id).map(|&result| result.clone());
        reply.calls().iter().map(|call| result(call).map_or(Progress::Waiting, Progress::Finished)).collect()
    }

    pub(super) fn advance(&mut self, call: usize, to: Progress) {
        if let Some(progress) = self.open.as_mut().and_then(|open| open.progress.get_mut(call)) {
            *progress = to;
        }
    }

    /// Places a result by its call's position, whenever it arrives.
    fn finish(&mut self, call: usize, result: &Arc<Message>) {
        let Some(open) = &self.open else { return };
        let earlier = open.progress.iter().take(call).rev().find_map(|progress| match progress {
            Progress::Finished(result) => Some(result),
            _ => None,
        });
        let anchor = earlier.unwrap_or(&open.reply).id.clone();
        self.insert_after(&anchor, result);
        self.advance(call, Progress::Finished(result.clone()));
        self.received.retain(|received| received.call != call);
        // An approval of more budget is for all the calls that need it, and not only the one that asked.
        self.waits.retain(|wait| !wait.holds(call) || wait.is_approval_of(ApprovalKind::Budget));
    }

    fn insert_after(&mut self, anchor: &MessageId, message: &Arc<Message>) {
        let at = self.position(anchor).map_or(self.messages.len(), |anchor| anchor + 1);
        Arc::make_mut(&mut self.messages).insert(at, message.clone());
        self.move_summary(|mark| mark + usize::from(at < mark));
    }

    fn move_summary(&mut self, shift: impl Fn(usize) -> usize) {
        if let Some(summary) = &mut self.summary {
            (summary.cutoff, summary.seen) = (shift(summary.cutoff), shift(summary.seen));
        }
    }

    fn change_messages(&mut self, changes: &[MessageChange]) {
        match changes.len() {
            0 => return,
            MANY_CHANGES.. => self.change_many_messages(changes),
            _ => changes.iter().for_each(|change| self.change_message(change)),
        }
        self.reconcile_calls();
    }

    pub(super) fn change_message(&mut self, change: &MessageChange) {
        match change {
            MessageChange::Put(message) => match self.position(&message.id) {
                Some(at) => Arc::make_mut(&mut self.messages)[at] = message.clone(),
                None => Arc::make_mut(&mut self.messages).push(message.clone()),
            },
            MessageChange::InsertAfter(anchor, message) => self.insert_after(anchor, message),
            MessageChange::Remove(id) => {
                if let Some(at) = self.position(id) {
                    Arc::make_mut(&mut self.messages).remove(at);
                    self.move_summary(|mark| mark - usize::from(at < mark));
                }
            }
            MessageChange::RemoveAll => (self.messages, self.summary) = Default::default(),
        }
    }

    /// Keeps the open calls true to the messages. What was asked or decided about a call that
    /// changed no longer counts.
    fn reconcile_calls(&mut self) {
        let Some(old) = self.open.take() else { return };
        let reply = self.position(&old.reply.id).map(|at| self.messages[at].clone());
        let Some(reply) = reply else { return self.drop_waits() };
        let mut progress = self.answers_to(&reply);
        let mut unchanged = HashSet::new();
        // Backwards, so that the first place of a repeated call is the one that stays.
        let places: HashMap<_, _> =
            old.reply.calls().iter().enumerate().rev().map(|(at, c)| (c.as_key(), at)).collect();
        for (index, (call, now)) in reply.calls().iter().zip(&mut progress).enumerate() {
            if *now != Progress::Waiting {
                continue;
            }
            // Found wherever it now stands, so that reordering cannot send a call a second time.
            let Some(&before) = places.get(&call.as_key()) else { continue };
            *now = old.progress[before].clone();
            unchanged.extend((before == index).then_some(index));
        }
        drop(places);
        let stands = |request: &ActionRequest| request.call.is_some_and(|call| unchanged.contains(&call));
        self.waits
            .retain(|wait| wait.requests().iter().all(stands) && wait.calls().all(|call| unchanged.contains(&call)));
        self.received.retain(|received| unchanged.contains(&received.call));
        self.rulings.retain(|ruling| stands(&ruling.request));
        self.open = Some(OpenCalls { since: old.since, reply, progress });
    }

    fn change_key(&mut self, change: &KeyChange) {
        let keys = Arc::make_mut(if change.private { &mut self.private } else { &mut self.keys });
        let old = keys.get_mut(&change.name).map(std::mem::take);
        match change.reducer.reduce(old, change.value.clone()) {
            Some(value) => keys.insert(change.name.clone(), value),
            None => keys.shift_remove(&change.name),
        };
    }
}

/// JSON has only text keys, so a map with other keys is stored as a list of pairs.
mod as_pairs {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<T: Serialize, S: Serializer>(map: &BTreeMap<Namespace, T>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(map)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        input: D,
    ) -> Result<BTreeMap<Namespace, T>, D::Error> {
        Vec::deserialize(input).map(BTreeMap::from_iter)
    }
}
