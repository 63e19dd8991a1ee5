//! The part of the fold that is about one agent: its messages, its open calls and their waits.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    ActionRequest, AgentState, Approval, ApprovalKind, Awaited, Checkpoint, Entry, KeyChange, Message, MessageChange,
    Next, OpenCalls, Progress, Received, Resolution, Ruling, RunHeader, Source, Subject, ToolCall, Wait, WaitOutcome,
    message_list::MANY_CHANGES,
};
use crate::base::{CheckpointId, EntryId, MessageId, WaitId};

impl AgentState {
    pub(super) fn begin_run(&mut self) {
        if self.steps > 0 {
            self.earlier_steps = self.steps;
        }
        self.had_failed = self.failure.is_some();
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
        if let Some(sign_in) = wait.sign_in() {
            if let Some(call) = sign_in.call.filter(|_| sign_in.takes_start_back) {
                self.advance(call, Progress::Waiting);
                self.waits.retain(|open| !(open.holds(call) && open.callback().is_some()));
            }
            // All the calls that need one connection wait for one sign-in.
            if self.asks_to_sign_in(&sign_in.connection) {
                return;
            }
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
            (Subject::SignIn { sign_in }, Resolution::Outcome(WaitOutcome::Error(reason))) => {
                self.declined.insert(sign_in.connection, reason.clone());
            }
            // Whatever needed the token looks for it again.
            (Subject::SignIn { sign_in }, _) => drop(self.just_signed_in.insert(sign_in.connection)),
            // The store takes no resolution of the wrong sort.
            (Subject::Approval(_), Resolution::Outcome(_)) | (Subject::Call { .. }, Resolution::Decisions(_)) => {}
        }
    }

    pub fn asks_to_sign_in(&self, connection: &str) -> bool {
        self.waits.iter().filter_map(Wait::sign_in).any(|sign_in| sign_in.connection == connection)
    }

    fn asks_for_budget(&self) -> bool {
        self.waits.iter().any(|wait| wait.is_approval_of(ApprovalKind::Budget))
    }

    pub(super) fn apply(&mut self, id: EntryId, entry: &Entry, run: Option<Arc<RunHeader>>) {
        match entry {
            Entry::Input(input) => {
                self.unprepared = true;
                (self.steps, self.earlier_steps) = (0, 0);
                self.account = Arc::default();
                // The empty input that wakes an agent for a task's news is no word from the user.
                if !input.is_empty() {
                    self.declined.clear();
                }
                self.drop_waits();
            }
            Entry::Prepared => {
                self.unprepared = false;
                self.abandoned.clear();
            }
            Entry::Prompt { slot, text } => drop(self.prompt.insert(*slot, text.clone())),
            Entry::RunPrompt(text) => {
                if let Some(last) = Arc::make_mut(&mut self.messages).last_mut() {
                    Arc::make_mut(last).run_prompt = Some(text.clone());
                }
            }
            Entry::Summary(summary) => {
                self.summary = Some(summary.clone());
                self.last_request.forget_messages();
            }
            Entry::Begun(span) | Entry::Spent(span) => {
                span.request.iter().for_each(|request| self.last_request.apply(request));
            }
            Entry::Reply(reply) => {
                Arc::make_mut(&mut self.messages).push(reply.clone());
                self.replied = true;
                self.workflow = None;
            }
            Entry::Turn(turn) => self.take_turn(id, turn),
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
            Entry::Run(_)
            | Entry::Spawn(_)
            | Entry::Program(_)
            | Entry::Change(_)
            | Entry::Renewed
            | Entry::Snapshot(_) => {}
            Entry::Steered { .. } | Entry::Kept { .. } | Entry::Told { .. } => {}
        }
    }

    fn close_step(&mut self, id: EntryId, source: Source, next: Next, was: Option<Next>) {
        self.replied = false;
        self.failure = None;
        if source == Source::Loop && was != Some(Next::Start) {
            self.steps += 1;
        }
        let stays_put = source == Source::Update && was == Some(next);
        self.workflow = self.workflow.filter(|_| stays_put);
        if next == Next::Tools && self.open.is_none() {
            self.drop_waits();
            let reply = self.messages.iter().rfind(|message| message.generation().is_some()).cloned();
            self.open = reply.map(|reply| OpenCalls::new(id, reply.clone(), self.answers_to(&reply)));
        } else if matches!(next, Next::Model | Next::End) && !stays_put {
            self.drop_waits();
        }
    }

    pub(super) fn drop_waits(&mut self) {
        self.waits.clear();
        self.rulings.clear();
        self.received.clear();
        self.just_signed_in.clear();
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

    /// Places a result by its call's position, whenever it arrives. A program's are in the order that they came.
    fn finish(&mut self, call: usize, result: &Arc<Message>) {
        let Some(open) = &self.open else { return };
        if self.program.is_some() {
            if !open.awaits(open.key_of(call)) {
                return;
            }
            self.add_ready_result(call, result);
        } else {
            let earlier = (0..call.min(open.progress.len())).rev().find_map(|earlier| open.result(earlier));
            let anchor = earlier.unwrap_or(&open.reply).id.clone();
            self.insert_after(&anchor, result);
        }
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

    pub(super) fn change_messages(&mut self, changes: &[MessageChange]) {
        changes.iter().for_each(|change| self.last_request.follow(change));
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
        self.open = Some(OpenCalls::new(old.since, reply, progress));
    }

    pub(super) fn change_key(&mut self, change: &KeyChange) {
        let keys = Arc::make_mut(if change.private { &mut self.private } else { &mut self.keys });
        let old = keys.get_mut(&change.name).map(std::mem::take);
        match change.reducer.reduce(old, change.value.clone()) {
            Some(value) => keys.insert(change.name.clone(), value),
            None => keys.shift_remove(&change.name),
        };
    }
}
