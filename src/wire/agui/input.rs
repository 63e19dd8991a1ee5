//! A request, and what in it is new to the thread.

use std::collections::{HashMap, HashSet};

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
    domain::{RequestedWork, RunRequest, StateInput},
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
    /// Of what the user last did. The rest of a request changes as its answer comes in.
    #[serde(skip)]
    pub digest: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(inline)]
struct ContextItem {
    description: String,
    value: String,
}

impl RunAgentInput {
    pub fn read(body: Value) -> Result<Self, String> {
        let last = body["messages"].as_array().and_then(|messages| messages.last());
        let digest = digest(json!([last, body["resume"]]));
        let input: Self = read(body)?;
        let convert = |(at, message): (usize, &Message)| {
            message.to_thread().map_err(|fault| format!("`messages[{at}]`: {fault}"))
        };
        let conversation = input.messages.iter().enumerate().filter_map(|it| convert(it).transpose());
        Ok(Self { conversation: conversation.collect::<Result<_, _>>()?, digest, ..input })
    }

    /// Whether it asks for nothing but the conversation, as a page does that has just been loaded.
    pub fn only_looks(&self) -> bool {
        self.conversation.iter().all(|message| message.role == thread::Role::System) && self.resume.is_empty()
    }

    /// Fills in a request for a run on a thread that stands as `view` and `pending` say. `reducer_of` knows the
    /// state keys that an input may set.
    pub fn fill(
        &self,
        request: &mut RunRequest,
        view: &View,
        pending: &[Wait],
        reducer_of: impl Fn(&str) -> Option<Reducer>,
    ) -> Result<(), String> {
        let new = self.new_messages(view);
        let has_words =
            new.iter().any(|change| !matches!(change, MessageChange::Put(it) if it.role == thread::Role::System));
        let answers = self.answers(pending, has_words)?;
        let mut input = self.new_state(view, reducer_of)?;
        if has_words || !answers.is_empty() {
            input.messages = self.new_context(view).into_iter().chain(new).collect();
        }
        request.work = match has_words {
            _ if !answers.is_empty() => RequestedWork::Resume(Resume(answers.into()).into(), input),
            true => RequestedWork::Input(input),
            false => RequestedWork::Continue(input),
        };
        request.tools = self.tools.clone().map(ClientTool::read_list);
        request.context = match &self.forwarded_props["context"] {
            Value::Object(context) => context.clone(),
            Value::Null => Object::new(),
            _ => return Err("`forwardedProps.context` must be an object".to_owned()),
        };
        Ok(())
    }

    /// The thread is the record. Once it has a conversation, a client can only add to its end as the user or the
    /// system, or edit a user's message and drop what follows. A reply that the thread lacks was broken off.
    fn new_messages(&self, view: &View) -> Vec<MessageChange> {
        let ours = &view.agent.messages;
        let put = |message: &thread::Message| MessageChange::Put(message.clone().into());
        if ours.is_empty() {
            return self.conversation.iter().filter(|sent| &*sent.id != CONTEXT_MESSAGE).map(put).collect();
        }
        let places: HashMap<&MessageId, usize> =
            ours.iter().enumerate().map(|(at, message)| (&message.id, at)).collect();
        let is_users = |message: &thread::Message| message.role == thread::Role::Human;
        if let Some(last) = self.conversation.last().filter(|last| is_users(last))
            && let Some(&at) = places.get(&last.id)
            && is_users(&ours[at])
            && ours[at].text() != last.text()
        {
            let later = ours[at + 1..].iter().filter(|message| &*message.id != CONTEXT_MESSAGE);
            return later.map(|message| MessageChange::Remove(message.id.clone())).chain([put(last)]).collect();
        }
        // Front ends give their instructions a new id at each request.
        let instructions: HashSet<_> =
            ours.iter().filter(|it| it.role == thread::Role::System).map(|it| it.text()).collect();
        let last_known = self
            .conversation
            .iter()
            .rposition(|sent| places.contains_key(&sent.id) && sent.role != thread::Role::System);
        let new = self.conversation.iter().enumerate().filter(|(at, sent)| match sent.role {
            thread::Role::System => !instructions.contains(&sent.text()) && &*sent.id != CONTEXT_MESSAGE,
            thread::Role::Human => Some(*at) > last_known,
            thread::Role::Ai(_) | thread::Role::Tool(_) => false,
        });
        new.map(|(_, sent)| put(sent)).collect()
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
