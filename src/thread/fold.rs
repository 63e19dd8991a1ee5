//! The one function from entries to state. The loop, a reload and history all use it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Abandoned, AgentState, Bill, Commit, Deciders, Decision, Entry, FileTree, Meter, Next, OWN_KEYS, Progress, Record,
    Resolution, RunHeader, Span, Spawn, Tally, ToolCall, Update, View, Wait, Work, Workspace, kept::KeptStep,
};
use crate::base::{CallId, CallKey, EntryId, Namespace, RunId, WaitId};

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
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    spent_by_model: BTreeMap<String, Tally>,
    /// The last run that was steered, and how many of those inputs it has taken.
    steered: Option<(RunId, usize)>,
    /// The tools that a person has allowed for the rest of the thread, each with who could do so.
    pub allowed: Vec<(String, Deciders)>,
    /// All the agents of a thread share its durable workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    main: AgentState,
    /// The subagents and programs whose call has no result yet.
    #[serde(with = "as_pairs")]
    pub(super) subagents: BTreeMap<Namespace, AgentState>,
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
    pub fn spent_by(&self, run: RunId) -> Bill {
        if !self.is_written_by(run) {
            return Bill::default();
        }
        Bill { total: self.spent.tally, by_model: self.spent_by_model.clone() }
    }

    /// How many of the inputs that a run was steered with it has taken.
    pub fn steering_taken(&self, run: RunId) -> usize {
        self.steered.filter(|(steered, _)| *steered == run).map_or(0, |(_, taken)| taken)
    }

    /// The open call that a subagent works on.
    pub fn call_that_started(&self, subagent: &Namespace) -> Option<&CallId> {
        self.open_call(&subagent.parent()?, subagent.calls().last()?.1).map(|call| &call.id)
    }

    /// The call at this place in an agent's open reply.
    pub fn open_call(&self, agent: &Namespace, index: usize) -> Option<&ToolCall> {
        self.agent(agent)?.open_call(index)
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
            || self.subagents.contains_key(&namespace.child(open.key_of(call)))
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
        let waiting_call = |asker: &Namespace, wait: &Wait| {
            let last_call = wait.calls().last();
            let own =
                agent.open.as_ref().zip(last_call).map_or(agent.model_call_key(), |(open, call)| open.key_of(call));
            asker.calls().get(namespace.calls().len()).copied().unwrap_or(own)
        };
        let below = self
            .waits()
            .filter(|(asker, _)| namespace.contains(asker) && self.is_kept(asker) == self.is_kept(namespace));
        View {
            waits: below.map(|(asker, wait)| (waiting_call(asker, wait), wait.clone())).collect(),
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
                self.spent_by_model.clear();
                self.agents_mut().for_each(AgentState::begin_run);
            }
            Entry::Spent(span) => self.charge(id, namespace, span),
            Entry::Steered { run, taken, input } => {
                self.steered = Some((*run, *taken));
                self.change(namespace, input);
            }
            Entry::Resolution { wait, resolution } => self.spread_resolution(namespace, wait, resolution),
            Entry::Kept { calls } => self.keep(calls),
            Entry::Told { call } => self.close_kept_call(namespace, *call),
            Entry::Renewed => self.renew(id),
            Entry::Spawn(spawn) => self.spawn(namespace, spawn),
            Entry::Program(start) => self.start_program(id, namespace, start),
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
        if matches!(span.kind, Work::Model | Work::CachedReply) {
            *self.spent_by_model.entry(span.name.clone()).or_default() += Tally { micros: 0, ..span.into() };
        }
        for payer in std::iter::successors(Some(namespace.clone()), Namespace::parent) {
            if let Some(payer) = self.agent_mut(&payer) {
                Arc::make_mut(&mut payer.account).spent.add(id, span);
            }
        }
    }

    /// What a resolution means beyond the agent that waited.
    fn spread_resolution(&mut self, asker: &Namespace, id: &WaitId, resolution: &Resolution) {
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
        let kept_step = self.kept_step_of(asker);
        if let Some(step) = kept_step.as_ref().and_then(|step| self.kept.get_mut(step)) {
            step.run = self.run.as_ref().map(|header| header.run_id);
        }
        if is_unattended {
            self.count_steps_on(kept_step.as_ref());
        }
    }

    /// For the agents that work for one kept step, or for none. An agent that sleeps in a loop would otherwise never
    /// reach its step limit.
    fn count_steps_on(&mut self, kept_step: Option<&Namespace>) {
        let namespaces = self.agents().map(|(namespace, _)| namespace);
        let resumed: Vec<_> = namespaces.filter(|it| self.kept_step_of(it).as_ref() == kept_step).cloned().collect();
        for namespace in resumed {
            if let Some(agent) = self.agent_mut(&namespace) {
                agent.steps += std::mem::take(&mut agent.earlier_steps);
            }
        }
    }

    fn spawn(&mut self, namespace: &Namespace, spawn: &Spawn) {
        let mut agent = AgentState {
            name: Some(spawn.name.clone()),
            own_files: spawn.own_files.then(FileTree::default),
            ..AgentState::default()
        };
        let parent = namespace.parent().filter(|_| spawn.fork).map(|parent| self.agent_behind(&parent));
        if let Some(parent) = parent.and_then(|parent| self.agent_as_seen(&parent)) {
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

    /// Forgets the subagents and programs below an agent that it no longer waits for.
    fn dismiss_subagents(&mut self, namespace: &Namespace) {
        if self.subagents.is_empty() {
            return;
        }
        let (open, workflow) =
            self.agent(namespace).map_or((None, None), |agent| (agent.open.as_ref(), agent.workflow));
        let depth = namespace.calls().len();
        let is_awaited = |call: &CallKey| open.is_some_and(|open| open.awaits(*call)) || workflow == Some(*call);
        let dismissed: Vec<_> = (self.subagents.range(namespace..).map(|(below, _)| below))
            .take_while(|below| namespace.contains(below))
            .filter(|below| below.calls().get(depth).is_some_and(|call| !is_awaited(call)))
            .filter(|below| self.is_kept(below) == self.is_kept(namespace))
            .cloned()
            .collect();
        for below in dismissed {
            self.subagents.remove(&below);
        }
    }

    fn change(&mut self, namespace: &Namespace, update: &Update) {
        self.workspace = update.workspace.or(self.workspace);
        // A program's call is its agent's and a kept call is the main agent's, and so is what they change.
        let agent = self.agent_behind(namespace);
        let namespace = if self.kept.contains_key(&agent) { &Namespace::ROOT } else { &agent };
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
