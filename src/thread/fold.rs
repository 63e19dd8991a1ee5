//! The one function from entries to state. The loop, a reload and history all use it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Abandoned, ActionRequest, AgentState, ApprovalKind, Checkpoint, Commit, Deciders, Decision, Entry, FileTree,
    KeyChange, Message, MessageChange, Meter, Next, OWN_KEYS, OpenCalls, Progress, Record, Ruling, RunHeader, Source,
    Span, Spawn, Tally, ToolCall, Update, View, Wait, message_list::MANY_CHANGES,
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
}

impl ThreadState {
    pub fn main(&self) -> &AgentState {
        &self.main
    }

    pub fn agent(&self, namespace: &Namespace) -> Option<&AgentState> {
        if namespace.is_root() { Some(&self.main) } else { self.subagents.get(namespace) }
    }

    fn agent_mut(&mut self, namespace: &Namespace) -> Option<&mut AgentState> {
        if namespace.is_root() { Some(&mut self.main) } else { self.subagents.get_mut(namespace) }
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = (&Namespace, &AgentState)> {
        static ROOT: Namespace = Namespace::ROOT;
        [(&ROOT, &self.main)].into_iter().chain(&self.subagents)
    }

    fn agents_mut(&mut self) -> impl Iterator<Item = &mut AgentState> {
        [&mut self.main].into_iter().chain(self.subagents.values_mut())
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

    /// The open pauses of all agents.
    pub fn waits(&self) -> impl Iterator<Item = (&Namespace, &Wait)> {
        self.agents().flat_map(|(namespace, agent)| agent.waits.iter().map(move |wait| (namespace, wait)))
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
        let agent = self.agent(namespace).cloned().unwrap_or_default();
        let waiting_task = |asker: &Namespace, wait: &Wait| {
            let last_call = wait.requests.last().and_then(|request| request.call);
            let own = agent.open.as_ref().zip(last_call).map_or(agent.model_task(), |(open, call)| open.task(call));
            asker.tasks().get(namespace.tasks().len()).copied().unwrap_or(own)
        };
        let below = self.waits().filter(|(asker, _)| namespace.contains(asker));
        View {
            waits: below.map(|(asker, wait)| (waiting_task(asker, wait), wait.clone())).collect(),
            namespace: namespace.clone(),
            files: self.files(namespace),
            inherited: (!namespace.is_root()).then(|| self.main.keys.clone()),
            results: BTreeMap::new(),
            agent,
        }
    }

    /// The records that make the open calls new ones, and ask each open question under a new id.
    pub fn renewal(&self) -> Vec<Record> {
        let again = self
            .waits()
            .filter(|(_, wait)| wait.kind != ApprovalKind::UnknownOutcome)
            .map(|(asker, wait)| Record(asker.clone(), Entry::Wait(Wait { id: WaitId::generate(), ..wait.clone() })));
        [Record::root(Entry::Renewed)].into_iter().chain(again).collect()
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
            Entry::Decision { wait, decisions } => self.allow(wait, decisions),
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

    fn allow(&mut self, wait: &WaitId, decisions: &[Decision]) {
        let requests = self.waits().filter(|(_, open)| open.id == *wait).flat_map(|(_, open)| &open.requests);
        let lasting = requests.zip(decisions).filter(|(_, decision)| **decision == Decision::ApproveForThread);
        let tools: Vec<_> =
            lasting.map(|(request, _)| (request.action.name.clone(), request.review.deciders.clone())).collect();
        self.allowed.extend(tools);
    }

    fn spawn(&mut self, namespace: &Namespace, spawn: &Spawn) {
        let mut agent = AgentState {
            name: Some(spawn.name.clone()),
            own_files: spawn.own_files.then(FileTree::default),
            ..AgentState::default()
        };
        if let Some(parent) = namespace.parent().and_then(|parent| self.agent(&parent)).filter(|_| spawn.fork) {
            let caller = parent.open.as_ref().and_then(|open| parent.position(&open.reply.id));
            agent.messages = parent.messages[..caller.unwrap_or(parent.messages.len())].to_vec().into();
            agent.summary = parent.summary.clone();
            agent.prompt = parent.prompt.clone();
        }
        self.subagents.insert(namespace.clone(), agent);
    }

    fn renew(&mut self, id: EntryId) {
        self.forked = true;
        if let Some(open) = self.main.open.as_mut().filter(|_| self.subagents.is_empty()) {
            // Subagents started from here get namespaces that the other branch does not have.
            open.since = id;
        }
        for agent in self.agents_mut() {
            agent.waits.clear();
            agent.rulings.clear();
            for progress in agent.open.iter_mut().flat_map(|open| &mut open.progress) {
                if matches!(progress, Progress::Started(_)) {
                    *progress = Progress::Waiting;
                }
            }
        }
    }

    /// Ends the open step, and notes how far each call without a result had got.
    fn abandon(&mut self, namespace: &Namespace) {
        let Some(open) = self.agent_mut(namespace).and_then(|agent| agent.open.take()) else { return };
        let requests = self.agent(namespace).into_iter().flat_map(|agent| &agent.waits).flat_map(|p| &p.requests);
        let held: HashSet<_> = requests.filter_map(|request| request.call).collect();
        for (index, call) in open.unanswered() {
            let delegated = self.subagents.contains_key(&namespace.child(open.task(index)));
            let Some(agent) = self.agent_mut(namespace) else { return };
            let fate = if delegated || matches!(open.progress[index], Progress::Started(_)) {
                Abandoned::UnderWay
            } else if held.contains(&index) {
                Abandoned::AwaitingApproval
            } else {
                Abandoned::NotStarted
            };
            agent.abandoned.push((call.id.clone(), fate));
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
            .cloned()
            .collect();
        for below in dismissed {
            self.subagents.remove(&below);
        }
    }

    fn change(&mut self, namespace: &Namespace, update: &Update) {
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
        (self.steps, self.failure) = (0, None);
        if self.account.refused {
            Arc::make_mut(&mut self.account).refused = false;
        }
    }

    /// Keeps the pauses in the order of their calls, whichever asked first.
    fn add_wait(&mut self, wait: &Wait) {
        let first_call = |wait: &Wait| wait.requests.first().map(|request| request.call);
        let place = self.waits.partition_point(|open| first_call(open) <= first_call(wait));
        self.waits.insert(place, wait.clone());
    }

    fn asks_for_budget(&self) -> bool {
        self.waits.iter().any(|wait| wait.kind == ApprovalKind::Budget)
    }

    fn apply(&mut self, id: EntryId, entry: &Entry, run: Option<Arc<RunHeader>>) {
        match entry {
            Entry::Input(_) => {
                self.unprepared = true;
                self.steps = 0;
                self.account = Arc::default();
                self.drop_questions();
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
            Entry::Wait(wait) if wait.kind == ApprovalKind::Budget && self.asks_for_budget() => {}
            Entry::Wait(wait) => self.add_wait(wait),
            Entry::Decision { wait, decisions } => {
                for Wait { kind, requests, .. } in self.waits.extract_if(.., |open| open.id == *wait) {
                    for (request, decision) in requests.into_iter().zip(decisions.iter().cloned()) {
                        match kind {
                            ApprovalKind::Budget => Arc::make_mut(&mut self.account).settle(&request, &decision),
                            _ => self.rulings.push(Ruling { kind, request, decision }),
                        }
                    }
                }
            }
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
            Entry::Steered { .. } | Entry::Spent(_) => {}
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
            self.drop_questions();
            let reply = self.messages.iter().rfind(|message| message.generation().is_some()).cloned();
            self.open = reply.map(|reply| OpenCalls { since: id, progress: self.answers_to(&reply), reply });
        } else if matches!(next, Next::Model | Next::End) && !stays_put {
            self.drop_questions();
        }
    }

    fn drop_questions(&mut self) {
        self.waits.clear();
        self.rulings.clear();
    }

    /// Which of a reply's calls have a result among the messages after it.
    fn answers_to(&self, reply: &Message) -> Vec<Progress> {
        let after = &self.messages[self.position(&reply.id).unwrap_or_default()..];
        // Backwards, so that the first result of a call is the one that stays.
        let results: HashMap<_, _> = after.iter().rev().filter_map(|m| Some((&m.answer()?.call, m))).collect();
        let result = |call: &ToolCall| results.get(&call.id).map(|&result| result.clone());
        reply.calls().iter().map(|call| result(call).map_or(Progress::Waiting, Progress::Finished)).collect()
    }

    fn advance(&mut self, call: usize, to: Progress) {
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
        let Some(reply) = reply else { return self.drop_questions() };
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
        self.waits.retain(|wait| wait.requests.iter().all(stands));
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

    type Agents = BTreeMap<Namespace, AgentState>;

    pub fn serialize<S: Serializer>(agents: &Agents, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(agents)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Agents, D::Error> {
        Vec::deserialize(input).map(Agents::from_iter)
    }
}
