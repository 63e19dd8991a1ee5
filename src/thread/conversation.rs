//! A thread's current branch, turn by turn: what came in, what the agents called, and what people answered.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;

use super::{
    Action, ApprovalKind, ChangedArgs, Content, Decision, Encoding, Entry, FileChange, FileData, Message, Next, Record,
    Resolution, Role, RunHeader, Source, Span, Tally, ThreadState, TurnInput, Update, Wait, WaitKind, WaitOutcome,
    Work, turn_input::InputReader,
};
use crate::base::{Namespace, Object, WaitId, object_weight};

/// One input, and all that followed it until the next.
#[derive(Debug, Default)]
pub(crate) struct ConversationTurn {
    /// The last run that worked on it.
    pub run: Option<Arc<RunHeader>>,
    pub input: TurnInput,
    /// In the order that they were made. A subagent's or a program's follow the call that led to them.
    pub calls: Vec<MadeCall>,
    /// `None` for a request that was still open at the turn's end.
    pub decisions: Vec<(Action, Option<Decision>)>,
    /// The same by tool, for questions, client tools, and callbacks that outlast a turn.
    pub answers: Vec<(String, Option<WaitOutcome>)>,
    /// The main agent's last.
    pub reply: Option<Arc<Message>>,
    /// The agent came to its end, and no failure, cancel or wait cut the turn short.
    pub is_finished: bool,
    pub spent: Tally,
}

#[derive(Debug, Clone)]
pub(crate) struct MadeCall {
    /// The subagent that made it.
    pub by: Option<String>,
    pub name: String,
    pub args: Object,
    pub changed_args: Option<ChangedArgs>,
    /// `None` if it never reached its tool, or has no result yet.
    pub result: Option<CallResult>,
    /// It left the server.
    pub was_sent: bool,
    /// The calls that lead to it, and itself.
    path: Namespace,
}

#[derive(Debug, Clone)]
pub(crate) struct CallResult {
    pub content: Content,
    pub has_failed: bool,
    /// Those in the state that a call which left the server has written.
    pub files: Vec<(String, Arc<FileData>)>,
}

/// It is given a branch's records in order, each with the state after it.
#[derive(Default)]
pub(crate) struct ConversationReader {
    turns: Vec<ConversationTurn>,
    input: InputReader,
    /// The main agent's latest change, which is a client's if a checkpoint of an update follows it.
    last_change: Option<Update>,
    /// The spans of the calls that have no result yet.
    tries: HashMap<Namespace, Vec<Span>>,
    /// The calls that have left the server, and have no result yet.
    sent: IndexMap<Namespace, MadeCall>,
    /// The tools whose callback has come for an earlier turn's call, and whose result is yet to be journaled.
    late_callbacks: Vec<String>,
    waits: IndexMap<WaitId, OpenWait>,
}

struct OpenWait {
    kind: WaitKind,
    calls: Vec<Action>,
    /// An earlier turn has ended with it open.
    is_left: bool,
}

impl ConversationReader {
    pub fn add(&mut self, state: &ThreadState, Record(namespace, entry): &Record) {
        if namespace.is_root() {
            self.read_input(state, entry);
        }
        match entry {
            Entry::Started { call, .. } => self.note_sending(state, namespace, *call),
            Entry::Wait(wait) => self.add_wait(state, namespace, wait),
            Entry::Resolution { wait, resolution } => self.resolve(wait, resolution),
            Entry::Finished { call, result, update } => self.add_call(state, namespace, *call, result, update),
            Entry::Spent(span) if span.kind == Work::Tool => {
                self.tries.entry(namespace.clone()).or_default().push(Span::clone(span));
            }
            _ => {}
        }
        let Some(turn) = self.turns.last_mut() else { return };
        match entry {
            Entry::Spent(span) => turn.spent += Tally::from(&**span),
            Entry::Reply(reply) if namespace.is_root() => turn.reply = Some(reply.clone()),
            Entry::Checkpoint { source: Source::Loop, next, .. } if namespace.is_root() => {
                turn.is_finished = *next == Next::End;
                turn.run.clone_from(&state.run);
            }
            _ => {}
        }
    }

    fn read_input(&mut self, state: &ThreadState, entry: &Entry) {
        match (self.last_change.take(), entry) {
            (Some(by_client), Entry::Checkpoint { source: Source::Update, .. }) => self.input.add(&by_client, state),
            (Some(by_middleware), _) => self.input.note_all(&by_middleware),
            (None, _) => {}
        }
        match entry {
            Entry::Snapshot(state) => self.input.start_from(state),
            Entry::Change(update) => self.last_change = Some(update.clone()),
            Entry::Reply(message) | Entry::Finished { result: message, .. } => drop(self.input.note(message)),
            Entry::Input(input) | Entry::Steered { input, .. } => {
                self.input.add(input, state);
                // An empty input only wakes the agent for a notice.
                if !input.is_empty() {
                    self.begin_turn();
                }
            }
            _ => {}
        }
    }

    /// `state` is the one after the last record.
    pub fn finish(mut self, state: &ThreadState) -> Vec<ConversationTurn> {
        for (namespace, agent) in state.agents() {
            let Some((open, turn)) = agent.open.as_ref().zip(self.turns.last_mut()) else { continue };
            let unanswered = open.unanswered().filter_map(|(index, _)| MadeCall::at(state, namespace, index));
            turn.calls.extend(unanswered.filter(|call| !self.sent.contains_key(&call.path)));
        }
        self.end_turn();
        self.turns
    }

    fn begin_turn(&mut self) {
        self.end_turn();
        let mut input = self.input.take();
        // The model never answered that one, and so saw both inputs at once.
        if let Some(unanswered) = self.turns.pop_if(|turn| turn.reply.is_none() && turn.calls.is_empty()) {
            input = unanswered.input.followed_by(input);
        }
        self.turns.push(ConversationTurn { input, ..ConversationTurn::default() });
    }

    fn end_turn(&mut self) {
        let Some(turn) = self.turns.last_mut() else { return };
        turn.calls.extend(self.sent.drain(..).map(|(_, call)| call));
        turn.calls.sort_by(|one, other| one.path.cmp(&other.path));
        for wait in self.waits.values_mut().filter(|wait| !wait.is_left) {
            wait.is_left = true;
            let calls = wait.calls.iter().cloned();
            match wait.kind {
                WaitKind::Approval => turn.decisions.extend(calls.map(|call| (call, None))),
                _ => turn.answers.extend(calls.map(|call| (call.name, None))),
            }
        }
    }

    fn note_sending(&mut self, state: &ThreadState, namespace: &Namespace, index: usize) {
        if let Some(call) = MadeCall::at(state, namespace, index) {
            self.sent.insert(call.path.clone(), MadeCall { was_sent: true, ..call });
        }
    }

    fn add_wait(&mut self, state: &ThreadState, namespace: &Namespace, wait: &Wait) {
        // A callback's wait is first the record of its call's start.
        if wait.callback().is_some_and(|callback| !callback.accepted) {
            return wait.calls().for_each(|index| self.note_sending(state, namespace, index));
        }
        let calls = match wait.kind() {
            // A crash led to it, which no test repeats.
            WaitKind::Approval if wait.is_approval_of(ApprovalKind::UnknownOutcome) => return,
            WaitKind::Approval => wait.requests().iter().map(|request| request.action.clone()).collect(),
            WaitKind::Question | WaitKind::ClientTool | WaitKind::Callback => {
                wait.calls().filter_map(|index| state.open_call(namespace, index)).map(Action::of).collect()
            }
            WaitKind::Timer | WaitKind::Authorization => return,
        };
        // One that was renewed, or that another of its kind stands for, is asked about only once.
        self.waits.retain(|id, _| Some(id) != wait.renews.as_ref());
        if state.waits().any(|(_, open)| open.id == wait.id) {
            self.waits.insert(wait.id.clone(), OpenWait { kind: wait.kind(), calls, is_left: false });
        }
    }

    fn resolve(&mut self, id: &WaitId, resolution: &Resolution) {
        let Some((wait, turn)) = self.waits.shift_remove(id).zip(self.turns.last_mut()) else { return };
        match wait.kind {
            // Within its own turn, a callback is just its call's result.
            WaitKind::Callback if !wait.is_left => return,
            WaitKind::Callback => self.late_callbacks.extend(wait.calls.iter().map(|call| call.name.clone())),
            _ => {}
        }
        let calls = wait.calls.into_iter();
        match resolution {
            Resolution::Decisions(decisions) => turn.decisions.extend(calls.zip(decisions.iter().cloned().map(Some))),
            Resolution::Outcome(outcome) => turn.answers.extend(calls.map(|call| (call.name, Some(outcome.clone())))),
        }
    }

    /// A call that a middleware sent several times is there once for each.
    fn add_call(
        &mut self,
        state: &ThreadState,
        namespace: &Namespace,
        index: usize,
        result: &Message,
        update: &Update,
    ) {
        let Some((call, turn)) = MadeCall::at(state, namespace, index).zip(self.turns.last_mut()) else { return };
        let call = MadeCall { was_sent: self.sent.shift_remove(&call.path).is_some(), ..call };
        let spans = self.tries.entry(namespace.clone()).or_default();
        let mut tries: Vec<_> = spans.extract_if(.., |span| span.call == Some(index)).collect();
        // Older journals say only which tool a span is of.
        if let Some(place) = spans.iter().position(|span| span.call.is_none() && span.name == call.name) {
            tries.push(spans.remove(place));
        }
        tries.retain(|span| !span.was_stopped());
        if let Some(place) = self.late_callbacks.iter().position(|tool| *tool == call.name && !call.was_sent) {
            self.late_callbacks.remove(place);
            return;
        }
        let Some(last) = tries.pop() else {
            // If it was sent, a crash or a cancel has left it in doubt, or its callback is still to come.
            let is_in_doubt = call.was_sent && matches!(&result.role, Role::Tool(answer) if answer.failed);
            let result = is_in_doubt.then(|| CallResult::failure(result.content.clone()));
            return turn.calls.push(MadeCall { result, ..call });
        };
        let failures = tries.into_iter().map(|span| {
            let result = CallResult::failure(span.error.clone().unwrap_or_default().into());
            (span, result)
        });
        let result = CallResult {
            content: as_the_tool_gave_it(result, update),
            has_failed: last.error.is_some(),
            files: if call.was_sent { files_written(state, namespace, update) } else { Vec::new() },
        };
        for (Span { name, args, .. }, result) in failures.chain([(last, result)]) {
            turn.calls.push(MadeCall { name, changed_args: args, result: Some(result), ..call.clone() });
        }
    }
}

impl CallResult {
    fn failure(content: Content) -> Self {
        Self { content, has_failed: true, files: Vec::new() }
    }

    fn weight(&self) -> usize {
        self.content.weight() + self.files.iter().map(|(_, file)| file.content.len()).sum::<usize>()
    }
}

/// But for a result that was moved to a file.
fn files_written(state: &ThreadState, namespace: &Namespace, update: &Update) -> Vec<(String, Arc<FileData>)> {
    let files = state.files(namespace);
    let written = update.files.iter().filter_map(|change| files.get_key_value(change.path()));
    let own = written.filter(|(path, file)| !path.contains(LARGE_RESULTS) || file.encoding != Encoding::Utf8);
    own.map(|(path, file)| (path.clone(), file.clone())).collect()
}

/// What ends the note that comes before the result of a call that a person has edited.
pub(crate) const EDIT_NOTE_END: &str = "Do not repeat the original call. The result:\n\n";

/// The folder that results go to when they are too large for the model.
pub(crate) const LARGE_RESULTS: &str = "large_tool_results";

/// The folder of the messages that were taken out of a conversation.
pub(crate) const CONVERSATION_HISTORY: &str = "conversation_history";

/// Without the note of an edit, and whole if it was moved to a file in the state.
fn as_the_tool_gave_it(result: &Message, update: &Update) -> Content {
    let text = result.text();
    let moved = update.files.iter().find_map(|change| match change {
        FileChange::Put(path, file) if path.contains(LARGE_RESULTS) && text.contains(&**path) => Some(file),
        _ => None,
    });
    match moved.filter(|file| file.encoding == Encoding::Utf8) {
        Some(file) => file.content.clone().into(),
        None => text.split_once(EDIT_NOTE_END).map_or_else(|| result.content.clone(), |(_, own)| own.into()),
    }
}

impl MadeCall {
    /// The open call at this place, without a result.
    fn at(state: &ThreadState, namespace: &Namespace, index: usize) -> Option<Self> {
        let open = state.agent(namespace)?.open.as_ref()?;
        let call = open.call(index)?;
        Some(Self {
            by: state.subagent_name(namespace).map(str::to_owned),
            name: call.name.clone(),
            args: call.args.clone(),
            changed_args: None,
            result: None,
            was_sent: false,
            path: namespace.child(open.key_of(index)),
        })
    }
}

impl ConversationTurn {
    /// Roughly how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        let messages = self.input.messages.iter().chain(&self.reply).map(|message| message.weight());
        let files = self.input.files.values().flatten().map(|file| file.content.len());
        let calls = self.calls.iter().map(|call| {
            size_of::<MadeCall>() + object_weight(&call.args) + call.result.as_ref().map_or(0, CallResult::weight)
        });
        let decisions = self.decisions.iter().map(|(action, _)| object_weight(&action.args));
        let answers = self.answers.iter().flat_map(|(_, outcome)| outcome).map(WaitOutcome::weight);
        object_weight(&self.input.keys)
            + messages.chain(files).chain(calls).chain(decisions).chain(answers).sum::<usize>()
    }
}
