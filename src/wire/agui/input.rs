//! A request, and what in it is new to the thread.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    CONTEXT_MESSAGE,
    interrupt::{ResumeEntry, Status},
    message::{Message, Role},
};
use crate::{
    base::{MessageId, Object},
    domain::{RequestedWork, RunRequest, StateInput, Strategy},
    thread::{self, Awaited, MessageChange, Reducer, View, Wait},
    wire::{ClientTool, Resume, digest, read},
};

/// A request of the AG-UI protocol.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunAgentInput {
    /// Any text. Each caller has their own threads.
    pub thread_id: String,
    /// It is only echoed.
    pub(super) run_id: String,
    pub(super) protocol_version: Option<String>,
    /// The whole conversation, or only what is new.
    pub(super) messages: Vec<Message>,
    #[serde(default)]
    pub(super) state: Value,
    /// For an agent with `client_tools`.
    #[schemars(with = "Option<Vec<ClientTool>>")]
    tools: Option<Value>,
    /// The model gets these as a system message.
    #[serde(default)]
    context: Vec<ContextItem>,
    /// Its `context` is the run's.
    #[serde(default)]
    forwarded_props: Value,
    #[serde(default)]
    resume: Vec<ResumeEntry>,
    /// The messages as a thread would have them.
    #[serde(skip)]
    pub(super) conversation: Vec<thread::Message>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(inline)]
struct ContextItem {
    description: String,
    value: String,
}

/// What a request asks of its thread.
pub(crate) enum Wish {
    /// Only to be shown how it stands.
    Look,
    /// A run, unless the last request had the same digest. An empty one brings nothing new, and asks that the work go on.
    Run { digest: String },
    /// A change of its state alone, which may well be the same as an earlier one.
    SetState { digest: String },
}

impl RunAgentInput {
    pub fn read(body: Value) -> Result<Self, String> {
        let input: Self = read(body)?;
        let convert = |(at, message): (usize, &Message)| {
            message.to_thread().map_err(|fault| format!("`messages[{at}]`: {fault}"))
        };
        let conversation = input.messages.iter().enumerate().filter_map(|it| convert(it).transpose());
        Ok(Self { conversation: conversation.collect::<Result<_, _>>()?, ..input })
    }

    /// Fills in a request for a run on a thread that stands as `view` and `pending` say. `reducer_of` knows the
    /// state keys that an input may set.
    pub fn fill(
        &self,
        request: &mut RunRequest,
        view: &View,
        pending: &[Wait],
        reducer_of: impl Fn(&str) -> Option<Reducer>,
    ) -> Result<Wish, String> {
        let edited = self.edited_place(view);
        let new = if edited.is_some() { Vec::from_iter(self.conversation.last()) } else { self.new_messages(view) };
        let has_words = new.iter().any(|message| message.role != thread::Role::System);
        let answers = if edited.is_some() { Object::new() } else { self.answers(pending, has_words)? };
        let mut input = self.new_state(view, reducer_of)?;
        let wish = if has_words || !answers.is_empty() {
            // The rest of a request changes as its answer comes in.
            let said = self.messages.iter().rfind(|message| message.role == Role::User);
            Wish::Run { digest: digest(json!([request.assistant, said, answers])) }
        } else if input != StateInput::default() {
            Wish::SetState { digest: digest(json!([request.assistant, self.state])) }
        } else if self.only_looks() {
            Wish::Look
        } else {
            Wish::Run { digest: String::new() }
        };
        if has_words || !answers.is_empty() {
            let new = new.into_iter().map(|message| MessageChange::Put(message.clone().into()));
            input.messages = going_back(view, edited).into_iter().chain(self.new_context(view)).chain(new).collect();
        }
        request.work = match has_words {
            _ if !answers.is_empty() => RequestedWork::Resume(Resume(answers.into()).into(), input),
            true => RequestedWork::Input(input),
            false => RequestedWork::Continue(input),
        };
        request.may_answer = self.resume.is_empty() && self.has_last_reply(view) != Some(false);
        if edited.is_some() {
            request.options.strategy = Strategy::Interrupt;
        }
        request.tools = self.tools.clone().map(ClientTool::read_list);
        request.context = match &self.forwarded_props["context"] {
            Value::Object(context) => context.clone(),
            Value::Null => Object::new(),
            _ => return Err("`forwardedProps.context` must be an object".to_owned()),
        };
        Ok(wish)
    }

    /// As a page does that has just been loaded, or that names its interrupts only because it must.
    fn only_looks(&self) -> bool {
        match self.resume.as_slice() {
            [] => self.conversation.iter().all(|message| message.role == thread::Role::System),
            entries => entries.iter().all(ResumeEntry::says_nothing),
        }
    }

    /// `None` if it has none of the thread's messages, and so sends only what is new.
    fn has_last_reply(&self, view: &View) -> Option<bool> {
        let sent: HashSet<_> = self.conversation.iter().map(|message| &message.id).collect();
        let mut ours = view.agent.messages.iter().filter(|message| message.role != thread::Role::System);
        let last_reply = ours.clone().rfind(|message| message.generation().is_some())?;
        ours.any(|message| sent.contains(&message.id)).then(|| sent.contains(&last_reply.id))
    }

    /// Where the thread has the request's last message, if that is the user's and now has other words.
    fn edited_place(&self, view: &View) -> Option<usize> {
        let sent = self.conversation.last().filter(|last| last.role == thread::Role::Human)?;
        let place = view.agent.position(&sent.id)?;
        let ours = &view.agent.messages[place];
        (ours.role == thread::Role::Human && ours.text() != sent.text()).then_some(place)
    }

    /// The thread is the record. Once it has a conversation, a client can only add to its end, as the user or the
    /// system. A reply that the thread lacks was broken off.
    fn new_messages(&self, view: &View) -> Vec<&thread::Message> {
        let ours = &view.agent.messages;
        let known: HashSet<_> = ours.iter().map(|message| &message.id).collect();
        // Front ends give their instructions a new id at each request.
        let instructions: HashSet<_> =
            ours.iter().filter(|it| it.role == thread::Role::System).map(|it| it.text()).collect();
        // A message that has a reply after it has been heard, even if an edit in another tab has since dropped it.
        let is_old = |sent: &thread::Message| {
            sent.generation().is_some() || sent.role == thread::Role::Human && known.contains(&sent.id)
        };
        let last_old = self.conversation.iter().rposition(is_old);
        let is_new = |(at, sent): &(usize, &thread::Message)| match sent.role {
            _ if &*sent.id == CONTEXT_MESSAGE => false,
            _ if ours.is_empty() => true,
            thread::Role::System => !instructions.contains(&sent.text()),
            thread::Role::Human => Some(*at) > last_old,
            thread::Role::Ai(_) | thread::Role::Tool(_) => false,
        };
        self.conversation.iter().enumerate().filter(is_new).map(|(_, sent)| sent).collect()
    }

    fn new_context(&self, view: &View) -> Option<MessageChange> {
        let id = MessageId::from(CONTEXT_MESSAGE);
        if self.context.is_empty() {
            return view.agent.position(&id).map(|_| MessageChange::Remove(id));
        }
        let items = self.context.iter().map(|item| format!("\n\n{}:\n{}", item.description, item.value));
        let text = format!("The user's application gives this context, as it is now.{}", items.collect::<String>());
        Some(MessageChange::Put(thread::Message { id, ..thread::Message::new(thread::Role::System, text) }.into()))
    }

    /// By the id of their waits. A new message deals with cancelled ones as it does with any wait.
    fn answers(&self, pending: &[Wait], has_words: bool) -> Result<Object, String> {
        let mut answers = Object::new();
        for wait in pending {
            if let Some(Awaited::ClientTool(call)) = wait.awaited()
                && let Some(result) = self.results_of_last_reply().find(|it| it.tool_call_id.as_ref() == Some(&call.id))
            {
                let outcome = result.error.clone().map_or_else(|| Ok(result.content.clone()), Err);
                answers.extend([Resume::client_result(&wait.id, &call.id, outcome)]);
            }
        }
        let leaves_it_to_the_message =
            has_words && answers.is_empty() && self.resume.iter().all(|it| it.status == Status::Cancelled);
        for wait in pending.iter().filter(|_| !leaves_it_to_the_message) {
            if let Some(entry) = self.resume.iter().find(|entry| entry.interrupt_id == wait.id) {
                answers.extend(entry.answer(wait).map_err(|fault| format!("`resume`: {fault}"))?);
            }
        }
        Ok(answers)
    }

    /// Some models use a call's id again in later replies.
    pub(super) fn results_of_last_reply(&self) -> impl Iterator<Item = &Message> {
        let after_it = self.messages.iter().rev().take_while(|message| message.role != Role::Assistant);
        after_it.filter(|message| message.role == Role::Tool)
    }

    /// The keys that the client has changed. One that has missed the thread's last reply has an old state too,
    /// and must not undo what the agent has written since.
    fn new_state(&self, view: &View, reducer_of: impl Fn(&str) -> Option<Reducer>) -> Result<StateInput, String> {
        let Some(state) = self.state.as_object() else { return Ok(StateInput::default()) };
        let last =
            view.agent.messages.iter().rfind(|it| matches!(it.role, thread::Role::Ai(_) | thread::Role::Tool(_)));
        let is_up_to_date = last.is_none_or(|last| self.conversation.iter().any(|sent| sent.id == last.id));
        let mut changes = Object::from_iter(state.get("files").map(|files| ("files".to_owned(), files.clone())));
        for (name, value) in state {
            let Some(reducer) = reducer_of(name) else { continue };
            let old = view.key(name);
            if old.unwrap_or(&Value::Null) != value && (is_up_to_date || old.is_none()) {
                let change = reducer.difference(old, value.clone());
                changes.insert(name.clone(), change.ok_or_else(|| format!("`state.{name}` can only be added to"))?);
            }
        }
        StateInput::try_from(changes).map_err(|fault| format!("`state`: {fault}"))
    }
}

/// Cuts the conversation off before a place. What stays is named, since a run in progress may yet add to what goes.
fn going_back(view: &View, place: Option<usize>) -> Vec<MessageChange> {
    let Some(place) = place else { return Vec::new() };
    let staying = view.agent.messages[..place].iter().cloned().map(MessageChange::Put);
    [MessageChange::RemoveAll].into_iter().chain(staying).collect()
}
