//! A reply that is being read from a provider.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Value, json};

use super::{ModelRequest, ReplyStream, arguments::parse_call, conversation::is_blank, failure::Failure};
use crate::{
    base::{CallId, Object},
    thread::{Content, Delta, Finish, Generation, Malformed, Message, Reasoning, Role, ToolCall, Usage, Withheld},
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
    has_reasoned: bool,
    /// Of the latest response.
    usage: Option<Usage>,
    /// Set once the provider has said that the reply is whole.
    pub finish: Option<Finish>,
    /// Nothing more of interest will come.
    pub closed: bool,
    pub pause: Option<Pause>,
}

/// The provider has stopped in mid-reply, and goes on when it is asked to.
#[derive(Debug, PartialEq)]
pub(super) enum Pause {
    /// It wants the conversation again, ending on the reply so far.
    Turn,
    /// It wants the same request again, with this token.
    Token(String),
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
    Text(TextRun),
    Call(usize),
    Own(Value),
    /// A block of the message's content, which is for clients and does not go back.
    Shown(Value),
}

#[derive(Default)]
struct TextRun {
    len: usize,
    tags: Object,
    sealed: bool,
    citations: Vec<Value>,
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a ModelRequest, stream: &'a mut dyn ReplyStream) -> Self {
        Self {
            request,
            stream,
            text: String::new(),
            calls: Vec::new(),
            taken_ids: None,
            layout: Vec::new(),
            has_reasoned: false,
            usage: None,
            finish: None,
            closed: false,
            pause: None,
        }
    }

    /// A reply that the provider pauses comes in several responses.
    pub fn begin_response(&mut self) {
        (self.usage, self.finish, self.closed) = (None, None, false);
        self.request.usage_log.begin_request();
    }

    /// The counts of this response so far.
    pub fn count(&mut self, usage: Usage) {
        self.usage = Some(usage);
        self.request.usage_log.note(usage);
    }

    pub fn text(&mut self, text: String) {
        if text.is_empty() {
            return;
        }
        match self.layout.last_mut() {
            Some(Slot::Text(run)) if !run.sealed => run.len += text.len(),
            _ => self.layout.push(Slot::Text(TextRun { len: text.len(), ..TextRun::default() })),
        }
        self.text.push_str(&text);
        self.stream.push(Delta::Text(text));
    }

    /// Ends the current run of text, which may be empty, and gives it tags.
    pub fn seal_text(&mut self, with: Object) {
        match self.layout.last_mut() {
            Some(Slot::Text(run)) if !run.sealed => (run.tags, run.sealed) = (with, true),
            _ if with.is_empty() => {}
            _ => self.layout.push(Slot::Text(TextRun { tags: with, sealed: true, ..TextRun::default() })),
        }
    }

    /// Gives the latest run of text these sources.
    pub fn cite(&mut self, citations: impl IntoIterator<Item = Value>) {
        if let Some(Slot::Text(run)) =
            self.layout.iter_mut().rfind(|slot| matches!(slot, Slot::Text(run) if run.len > 0))
        {
            run.citations.extend(citations);
        }
    }

    /// A block that shows clients what a server tool did.
    pub fn show(&mut self, block: Value) {
        self.layout.push(Slot::Shown(block));
    }

    /// Reasoning for people to read. What goes back to the provider is given to [`Self::keep`].
    pub fn reasoning(&mut self, text: String) {
        if !text.is_empty() {
            self.has_reasoned = true;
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

    pub fn name_of(&self, index: usize) -> &str {
        self.calls.get(index).map_or("", |call| &call.name)
    }

    /// The names of the tools that were offered.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.request.tools.iter().map(|tool| tool.name())
    }

    /// Whether a call's arguments have begun, and do not look complete. It does not parse them, as it runs for each piece.
    pub fn has_unfinished_arguments(&self, index: usize) -> bool {
        self.calls
            .get(index)
            .is_some_and(|call| !call.arguments.is_empty() && !call.arguments.trim_end().ends_with('}'))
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

    /// Refuses a reply that has neither text nor calls, which would pass for a finished answer.
    pub fn check_for_answer(&self) -> Result<(), Failure> {
        let answer = self.text_after_reasoning();
        if !is_blank(answer) || !self.calls.is_empty() {
            return Ok(());
        }
        let has_reasoned = self.has_reasoned || answer.len() < self.text.len();
        let window = self.request.model.info().context_window;
        let fills_window = self.usage.zip(window).is_some_and(|(usage, window)| usage.total() >= window);
        match self.finish {
            None => Ok(()),
            Some(Finish::Length) if fills_window => Err(Failure::full_window()),
            Some(Finish::Length) => Err(Failure::advising(
                "reached the output limit before the model had begun its answer; raise `max_tokens`, or lower `effort`",
            )),
            Some(Finish::ContentFilter) => Err(Failure::refused("refused to answer, or its filter withheld the reply")),
            Some(_) if !has_reasoned && self.has_answered_already() => Ok(()),
            Some(_) => Err(Failure::fluke("gave an empty reply")),
        }
    }

    /// A server that does not parse its model's reasoning leaves it at the start of the text, between tags.
    fn text_after_reasoning(&self) -> &str {
        let Some(reasoning) = self.text.trim_start().strip_prefix("<think>") else { return &self.text };
        match reasoning.split_once("</think>") {
            Some((_, answer)) => answer,
            None if self.finish == Some(Finish::Length) => "",
            // The model may have answered without closing the tag.
            None => reasoning,
        }
    }

    /// A model that gave its answer together with its last calls may have nothing to add to their results.
    fn has_answered_already(&self) -> bool {
        let mut newest_first = self.request.messages.iter().rev().skip_while(|message| message.answer().is_some());
        newest_first.next().is_some_and(|reply| !reply.calls().is_empty() && !is_blank(&reply.text()))
    }

    /// The message, if the reply came whole. `withheld` is what its request had to go without.
    pub fn to_message(&self, api: &str, withheld: Withheld) -> Result<Message, Failure> {
        let finish = match self.finish {
            None => return Err(Failure::transient("ended its stream before the reply was complete")),
            Some(Finish::Stop | Finish::ToolCalls) if self.calls.is_empty() => Finish::Stop,
            Some(Finish::Stop) => Finish::ToolCalls,
            Some(finish) => finish,
        };
        let info = self.request.model.info();
        if self.usage.is_none() {
            self.request.usage_log.note_estimate();
        }
        let usage = self.usage.unwrap_or_else(|| self.estimate_usage());
        self.request.usage_log.note(usage);
        let generation = Generation {
            calls: self.calls.iter().map(|call| self.with_own_names(call.close(finish))).collect(),
            usage: Some(usage),
            finish: Some(finish),
            provider: Some(info.provider.clone()),
            model: Some(info.name.clone()),
            reasoning: stored(&self.layout, &self.calls).map(|data| Reasoning { api: api.to_owned(), data }),
            withheld,
        };
        Ok(Message::new(Role::Ai(generation), self.content()))
    }

    fn with_own_names(&self, call: ToolCall) -> ToolCall {
        match self.request.plain_names(&call.name) {
            Some(names) => ToolCall { args: names.to_own(&call.args), ..call },
            None => call,
        }
    }

    /// Plain text, unless there are server tools or sources to show.
    fn content(&self) -> Content {
        let needs_block = |slot: &Slot| match slot {
            Slot::Text(run) => !run.citations.is_empty(),
            Slot::Shown(_) => true,
            Slot::Call(_) | Slot::Own(_) => false,
        };
        if !self.layout.iter().any(needs_block) {
            return self.text.as_str().into();
        }
        let mut rest = self.text.as_str();
        let blocks = self.layout.iter().filter_map(|slot| match slot {
            Slot::Text(run) if run.len > 0 => {
                let text;
                (text, rest) = rest.split_at_checked(run.len)?;
                let mut block = json!({ "type": "text", "text": text });
                if !run.citations.is_empty() {
                    block["annotations"] = run.citations.clone().into();
                }
                Some(block)
            }
            Slot::Shown(block) => Some(block.clone()),
            _ => None,
        });
        Content::Blocks(blocks.collect())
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
            _ => return parse_call(self.id.clone(), &self.name, &self.arguments),
        };
        let malformed = Some(Malformed { text: self.arguments.clone(), error: error.to_owned() });
        ToolCall { malformed, ..ToolCall::new(self.id.clone(), &self.name, Object::new()) }
    }
}

/// The layout as [`super::conversation::Reply::pieces`] reads it, if it holds anything of the provider's.
fn stored(layout: &[Slot], calls: &[OpenCall]) -> Option<Value> {
    let is_plain = |slot: &Slot| match slot {
        Slot::Text(run) => run.tags.is_empty(),
        Slot::Call(index) => calls[*index].tags.is_empty(),
        Slot::Own(_) => false,
        Slot::Shown(_) => true,
    };
    if layout.iter().all(is_plain) {
        return None;
    }
    let slots = layout.iter().filter_map(|slot| match slot {
        Slot::Text(run) => Some(json!({ "text": run.len, "tags": run.tags })),
        Slot::Call(index) => Some(json!({ "call": calls[*index].id, "tags": calls[*index].tags })),
        Slot::Own(block) => Some(json!({ "own": block })),
        Slot::Shown(_) => None,
    });
    Some(slots.collect())
}
