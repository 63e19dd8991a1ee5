//! A thread's current branch, turn by turn: what came in, what the agents called, and what people answered.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;

use super::{
    ApprovalKind, Decision, Encoding, Entry, FileChange, FileData, Message, MessageChange, Next, Record, Resolution,
    RunHeader, Source, Span, Tally, ThreadState, ToolCall, Update, Wait, WaitKind, WaitOutcome, Work,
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
    /// By tool. `None` for a request that was still open at the turn's end.
    pub decisions: Vec<(String, Option<Decision>)>,
    /// The same for questions and client tools.
    pub answers: Vec<(String, Option<WaitOutcome>)>,
    /// The main agent's last.
    pub reply: Option<Arc<Message>>,
    /// The agent came to its end, and no failure, cancel or wait cut the turn short.
    pub is_finished: bool,
    pub spent: Tally,
}

/// With the state updates and the uploads that came before it.
#[derive(Debug, Default)]
pub(crate) struct TurnInput {
    pub messages: Vec<Arc<Message>>,
    pub files: IndexMap<String, Option<Arc<FileData>>>,
    pub keys: Object,
}

#[derive(Debug)]
pub(crate) struct MadeCall {
    /// The subagent that made it.
    pub by: Option<String>,
    pub name: String,
    pub args: Object,
    /// What a hook or a person put in place of those.
    pub changed_args: Option<Arc<Object>>,
    /// `None` if it never reached its tool, or has no result yet.
    pub result: Option<CallResult>,
    /// It left the server.
    pub was_sent: bool,
    /// The calls that lead to it, and itself.
    path: Namespace,
}

#[derive(Debug)]
pub(crate) struct CallResult {
    pub text: String,
    pub has_failed: bool,
}

/// It is given a branch's records in order, each with the state after it.
#[derive(Default)]
pub(crate) struct ConversationReader {
    turns: Vec<ConversationTurn>,
    next_input: TurnInput,
    /// The main agent's latest change, which is a client's if a checkpoint of an update follows it.
    last_change: Option<Update>,
    /// The spans of the calls that have no result yet.
    tries: HashMap<Namespace, Vec<Span>>,
    sent: Vec<Namespace>,
    waits: IndexMap<WaitId, OpenWait>,
}

struct OpenWait {
    kind: WaitKind,
    tools: Vec<String>,
    /// An earlier turn has ended with it open.
    is_left: bool,
}

impl ConversationReader {
    pub fn add(&mut self, state: &ThreadState, Record(namespace, entry): &Record) {
        let last_change = self.last_change.take();
        match entry {
            Entry::Snapshot(state) => self.next_input = TurnInput::of_pruned(state),
            Entry::Input(input) | Entry::Steered { input, .. } if namespace.is_root() => {
                self.next_input.add(input, state);
                // An empty input only wakes the agent for a notice.
                if !input.is_empty() {
                    self.begin_turn();
                }
            }
            Entry::Change(update) if namespace.is_root() => self.last_change = Some(update.clone()),
            Entry::Checkpoint { source: Source::Update, .. } => {
                last_change.iter().for_each(|update| self.next_input.add(update, state));
            }
            Entry::Started { call, .. } => self.sent.extend(path_of(state, namespace, *call)),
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

    /// `state` is the one after the last record.
    pub fn finish(mut self, state: &ThreadState) -> Vec<ConversationTurn> {
        for (namespace, agent) in state.agents() {
            let Some((open, turn)) = agent.open.as_ref().zip(self.turns.last_mut()) else { continue };
            let unanswered = open.unanswered().map(|(index, call)| (namespace.child(open.key_of(index)), call));
            turn.calls.extend(unanswered.map(|(path, call)| MadeCall::new(state, namespace, path, call)));
        }
        self.end_turn();
        self.turns
    }

    fn begin_turn(&mut self) {
        self.end_turn();
        let mut input = std::mem::take(&mut self.next_input);
        // The model never answered that one, and so saw both inputs at once.
        if let Some(unanswered) = self.turns.pop_if(|turn| turn.reply.is_none() && turn.calls.is_empty()) {
            input = unanswered.input.followed_by(input);
        }
        self.turns.push(ConversationTurn { input, ..ConversationTurn::default() });
    }

    fn end_turn(&mut self) {
        let Some(turn) = self.turns.last_mut() else { return };
        turn.calls.sort_by(|one, other| one.path.cmp(&other.path));
        for wait in self.waits.values_mut().filter(|wait| !wait.is_left) {
            wait.is_left = true;
            match wait.kind {
                WaitKind::Approval => turn.decisions.extend(wait.tools.iter().map(|tool| (tool.clone(), None))),
                _ => turn.answers.extend(wait.tools.iter().map(|tool| (tool.clone(), None))),
            }
        }
    }

    fn add_wait(&mut self, state: &ThreadState, namespace: &Namespace, wait: &Wait) {
        let tools = match wait.kind() {
            // A crash led to it, which no test repeats.
            WaitKind::Approval if wait.is_approval_of(ApprovalKind::UnknownOutcome) => return,
            WaitKind::Approval => wait.requests().iter().map(|request| request.action.name.clone()).collect(),
            WaitKind::Question | WaitKind::ClientTool => {
                wait.calls().filter_map(|call| Some(open_call(state, namespace, call)?.name.clone())).collect()
            }
            WaitKind::Callback => return self.sent.extend(wait.calls().filter_map(|it| path_of(state, namespace, it))),
            WaitKind::Timer | WaitKind::Authorization => return,
        };
        // One that was renewed, or that another of its kind stands for, is asked about only once.
        self.waits.retain(|id, _| Some(id) != wait.renews.as_ref());
        if state.waits().any(|(_, open)| open.id == wait.id) {
            self.waits.insert(wait.id.clone(), OpenWait { kind: wait.kind(), tools, is_left: false });
        }
    }

    fn resolve(&mut self, id: &WaitId, resolution: &Resolution) {
        let Some((wait, turn)) = self.waits.shift_remove(id).zip(self.turns.last_mut()) else { return };
        let tools = wait.tools.into_iter();
        match resolution {
            Resolution::Decisions(decisions) => turn.decisions.extend(tools.zip(decisions.iter().cloned().map(Some))),
            Resolution::Outcome(outcome) => turn.answers.extend(tools.map(|tool| (tool, Some(outcome.clone())))),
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
        let made = open_call(state, namespace, index).zip(path_of(state, namespace, index));
        let Some(((call, path), turn)) = made.zip(self.turns.last_mut()) else { return };
        let was_sent = self.sent.extract_if(.., |sent| *sent == path).count() > 0;
        let spans = self.tries.entry(namespace.clone()).or_default();
        let mut tries: Vec<_> = spans.extract_if(.., |span| span.call == Some(index)).collect();
        // Older journals say only which tool a span is of.
        if let Some(place) = spans.iter().position(|span| span.call.is_none() && span.name == call.name) {
            tries.push(spans.remove(place));
        }
        tries.retain(|span| !span.was_stopped());
        let Some(last) = tries.pop() else { return turn.calls.push(MadeCall::new(state, namespace, path, call)) };
        let failures = tries.into_iter().map(|span| {
            let result = CallResult { text: span.error.clone().unwrap_or_default(), has_failed: true };
            (span, result)
        });
        let result = CallResult { text: as_the_tool_gave_it(result, update), has_failed: last.error.is_some() };
        for (Span { name, args, .. }, result) in failures.chain([(last, result)]) {
            let made = MadeCall::new(state, namespace, path.clone(), call);
            turn.calls.push(MadeCall { name, changed_args: args, result: Some(result), was_sent, ..made });
        }
    }
}

/// What ends the note that comes before the result of a call that a person has edited.
pub(crate) const EDIT_NOTE_END: &str = "Do not repeat the original call. The result:\n\n";

/// The folder that results go to when they are too large for the model.
pub(crate) const LARGE_RESULTS: &str = "large_tool_results";

/// Without the note of an edit, and whole if it was moved to a file in the state.
fn as_the_tool_gave_it(result: &Message, update: &Update) -> String {
    let text = result.text();
    let moved = update.files.iter().find_map(|change| match change {
        FileChange::Put(path, file) if path.contains(LARGE_RESULTS) && text.contains(&**path) => Some(file),
        _ => None,
    });
    match moved.filter(|file| file.encoding == Encoding::Utf8) {
        Some(file) => file.content.clone(),
        None => text.split_once(EDIT_NOTE_END).map_or(&*text, |(_, result)| result).to_owned(),
    }
}

fn open_call<'a>(state: &'a ThreadState, namespace: &Namespace, index: usize) -> Option<&'a ToolCall> {
    state.agent(namespace)?.open.as_ref()?.call(index)
}

fn path_of(state: &ThreadState, namespace: &Namespace, index: usize) -> Option<Namespace> {
    let key = state.agent(namespace)?.open.as_ref()?.key_of(index);
    Some(namespace.child(key))
}

impl MadeCall {
    fn new(state: &ThreadState, namespace: &Namespace, path: Namespace, call: &ToolCall) -> Self {
        let (by, name, args) =
            (state.subagent_name(namespace).map(str::to_owned), call.name.clone(), call.args.clone());
        Self { by, name, args, changed_args: None, result: None, was_sent: false, path }
    }
}

impl TurnInput {
    /// All that was said before the oldest checkpoint that is left.
    fn of_pruned(state: &ThreadState) -> Self {
        let files = state.files(&Namespace::ROOT);
        Self {
            messages: state.main().messages.to_vec(),
            files: files.iter().map(|(path, file)| (path.clone(), Some(file.clone()))).collect(),
            keys: Object::clone(&state.main().keys),
        }
    }

    /// `state` is one that has the update.
    fn add(&mut self, update: &Update, state: &ThreadState) {
        self.messages.extend(update.messages.iter().filter_map(|change| match change {
            MessageChange::Put(message) | MessageChange::InsertAfter(_, message) => Some(message.clone()),
            MessageChange::Remove(_) | MessageChange::RemoveAll => None,
        }));
        let files = state.files(&Namespace::ROOT);
        self.files
            .extend(update.files.iter().map(|change| (change.path().to_owned(), files.get(change.path()).cloned())));
        let public = update.keys.iter().filter(|change| !change.private);
        self.keys.extend(public.map(|change| (change.name.clone(), change.value.clone())));
    }

    fn followed_by(mut self, later: Self) -> Self {
        self.messages.extend(later.messages);
        self.files.extend(later.files);
        self.keys.extend(later.keys);
        self
    }
}

impl ConversationTurn {
    /// Roughly how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        let messages = self.input.messages.iter().chain(&self.reply).map(|message| message.weight());
        let files = self.input.files.values().flatten().map(|file| file.content.len());
        let calls = self.calls.iter().map(|call| {
            size_of::<MadeCall>() + object_weight(&call.args) + call.result.as_ref().map_or(0, |it| it.text.len())
        });
        messages.chain(files).chain(calls).sum()
    }
}
