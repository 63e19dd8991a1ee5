//! A reply that is being read from a provider.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Value, json};

use super::{ModelRequest, ReplyStream, failure::Failure};
use crate::{
    base::{CallId, Object},
    thread::{Delta, Finish, Generation, Malformed, Message, Reasoning, Role, ToolCall, Usage},
};

const LONGEST_CALL_ID: usize = 256;

/// Collects what a decoder finds, and passes each piece on to the reader.
pub(super) struct Draft<'a> {
    request: &'a ModelRequest,
    stream: &'a mut dyn ReplyStream,
    text: String,
    calls: Vec<OpenCall>,
    /// The call ids of the conversation and of this reply. Gathered at the first call.
    taken_ids: Option<HashSet<Cow<'a, str>>>,
    layout: Vec<Slot>,
    pub usage: Option<Usage>,
    /// Set once the provider has said that the reply is whole.
    pub finish: Option<Finish>,
    /// Nothing more of interest will come.
    pub closed: bool,
}

struct OpenCall {
    id: CallId,
    name: String,
    arguments: String,
    tags: Object,
}

/// The order in which a reply's parts came. Providers want their own blocks back in their places,
/// and tags, such as signatures, back on the parts that had them. The text and the calls are only
/// pointed to, so they are stored once, and a later edit of the message takes effect.
enum Slot {
    Text { len: usize, tags: Object, sealed: bool },
    Call(usize),
    Own(Value),
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a ModelRequest, stream: &'a mut dyn ReplyStream) -> Self {
        let (text, calls, layout) = Default::default();
        Self { request, stream, text, calls, taken_ids: None, layout, usage: None, finish: None, closed: false }
    }

    pub fn text(&mut self, text: String) {
        if text.is_empty() {
            return;
        }
        match self.layout.last_mut() {
            Some(Slot::Text { len, sealed: false, .. }) => *len += text.len(),
            _ => self.layout.push(Slot::Text { len: text.len(), tags: Object::new(), sealed: false }),
        }
        self.text.push_str(&text);
        self.stream.push(Delta::Text(text));
    }

    /// Ends the current run of text, which may be empty, and gives it tags.
    pub fn seal_text(&mut self, with: Object) {
        match self.layout.last_mut() {
            Some(Slot::Text { tags, sealed: sealed @ false, .. }) => (*tags, *sealed) = (with, true),
            _ if with.is_empty() => {}
            _ => self.layout.push(Slot::Text { len: 0, tags: with, sealed: true }),
        }
    }

    /// Reasoning for people to read. What goes back to the provider is given to [`Self::keep`].
    pub fn reasoning(&mut self, text: String) {
        if !text.is_empty() {
            self.stream.push(Delta::Reasoning(text));
        }
    }

    /// A block that the provider wants back unchanged.
    pub fn keep(&mut self, block: Value) {
        self.layout.push(Slot::Own(block));
    }

    /// Begins a call and gives its index. An id that is missing or taken is replaced.
    pub fn call(&mut self, id: Option<&str>, name: &str) -> usize {
        let taken = self.taken_ids();
        let usable = |id: &&str| (1..=LONGEST_CALL_ID).contains(&id.len()) && !taken.contains(*id);
        let id = id.filter(usable).map_or_else(CallId::generate, CallId::from);
        taken.insert(id.to_string().into());
        let index = self.calls.len();
        self.calls.push(OpenCall { id, name: String::new(), arguments: String::new(), tags: Object::new() });
        self.layout.push(Slot::Call(index));
        self.name_call(index, name);
        index
    }

    fn taken_ids(&mut self) -> &mut HashSet<Cow<'a, str>> {
        let earlier = self.request.messages.iter().chain(self.request.transcript.iter());
        let earlier = earlier.flat_map(|message| message.calls()).map(|call| Cow::Borrowed(&*call.id));
        self.taken_ids.get_or_insert_with(|| earlier.collect())
    }

    pub fn argument_bytes(&self) -> usize {
        self.calls.iter().map(|call| call.arguments.len()).sum()
    }

    /// The first name wins. Readers hear of a call only once it has one.
    pub fn name_call(&mut self, index: usize, name: &str) {
        let Some(call) = self.calls.get_mut(index).filter(|call| call.name.is_empty() && !name.is_empty()) else {
            return;
        };
        name.clone_into(&mut call.name);
        self.stream.push(Delta::Call { index, id: call.id.clone(), name: name.to_owned() });
        if !call.arguments.is_empty() {
            self.stream.push(Delta::Arguments { index, text: call.arguments.clone() });
        }
    }

    pub fn arguments(&mut self, index: usize, text: String) {
        let Some(call) = self.calls.get_mut(index).filter(|_| !text.is_empty()) else { return };
        call.arguments.push_str(&text);
        if !call.name.is_empty() {
            self.stream.push(Delta::Arguments { index, text });
        }
    }

    /// For a server that gives a call's arguments whole, instead of in pieces or as well.
    pub fn arguments_if_none(&mut self, index: usize, text: String) {
        if self.calls.get(index).is_some_and(|call| call.arguments.is_empty()) {
            self.arguments(index, text);
        }
    }

    pub fn tag_call(&mut self, index: usize, name: &str, value: Value) {
        if let Some(call) = self.calls.get_mut(index) {
            call.tags.insert(name.to_owned(), value);
        }
    }

    /// The message, if the reply came whole.
    pub fn into_message(self, api: &str) -> Result<Message, Failure> {
        let finish = match self.finish {
            None => return Err(Failure::transient("ended its stream before the reply was complete")),
            Some(Finish::Stop | Finish::ToolCalls) if self.calls.is_empty() => Finish::Stop,
            Some(Finish::Stop) => Finish::ToolCalls,
            Some(finish) => finish,
        };
        let info = self.request.model.info();
        let generation = Generation {
            calls: self.calls.iter().map(|call| call.close(finish)).collect(),
            usage: Some(self.usage.unwrap_or_else(|| self.estimate_usage())),
            finish: Some(finish),
            provider: Some(info.provider.clone()),
            model: Some(info.name.clone()),
            reasoning: stored(self.layout, &self.calls).map(|data| Reasoning { api: api.to_owned(), data }),
            ..Generation::default()
        };
        Ok(Message::new(Role::Ai(generation), self.text))
    }

    /// So that budgets still bind on a server that reports no usage.
    fn estimate_usage(&self) -> Usage {
        let ModelRequest { system, messages, tools, model, .. } = self.request;
        let tokens = |bytes: usize| (bytes as f64 / model.info().chars_per_token).ceil() as u64;
        let calls = messages.iter().flat_map(|message| message.calls());
        let input = (system.iter().map(|part| part.text.len()))
            .chain(messages.iter().map(|message| message.text().len()))
            .chain(calls.map(|call| serde_json::to_string(&call.args).map_or(0, |args| args.len())))
            .chain(tools.iter().map(|tool| tool.description().len() + tool.parameters_json().get().len()));
        let output = self.text.len() + self.argument_bytes();
        Usage { input: tokens(input.sum()), output: tokens(output), ..Usage::default() }
    }
}

impl OpenCall {
    fn close(&self, finish: Finish) -> ToolCall {
        let error = match finish {
            Finish::Length => "the reply reached its output limit, so the arguments may be incomplete",
            Finish::ContentFilter => "the provider stopped the reply, so the arguments may be incomplete",
            _ => return ToolCall::parse(self.id.clone(), &self.name, &self.arguments),
        };
        let malformed = Some(Malformed { text: self.arguments.clone(), error: error.to_owned() });
        ToolCall { malformed, ..ToolCall::new(self.id.clone(), &self.name, Object::new()) }
    }
}

/// The layout as [`super::conversation::Reply::pieces`] reads it, if it holds anything of the provider's.
fn stored(layout: Vec<Slot>, calls: &[OpenCall]) -> Option<Value> {
    let is_plain = |slot: &Slot| match slot {
        Slot::Text { tags, .. } => tags.is_empty(),
        Slot::Call(index) => calls[*index].tags.is_empty(),
        Slot::Own(_) => false,
    };
    if layout.iter().all(is_plain) {
        return None;
    }
    let slots = layout.into_iter().map(|slot| match slot {
        Slot::Text { len, tags, .. } => json!({ "text": len, "tags": tags }),
        Slot::Call(index) => json!({ "call": calls[index].id, "tags": calls[index].tags }),
        Slot::Own(block) => json!({ "own": block }),
    });
    Some(slots.collect())
}
