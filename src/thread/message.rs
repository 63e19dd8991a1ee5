//! Messages, as they are stored. `wire` and each provider adapter have their own shapes for them.

use std::{borrow::Cow, collections::HashSet, hash::Hash, ops::AddAssign, sync::Arc};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::{CallId, MessageId, Object, is_default, redact, redact_in};

/// What a message in the user's role starts with if the server wrote it.
pub(crate) const NOTICE_MARK: &str = "[Not from the user]";

/// One message of a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// The same in streams, state and history.
    pub id: MessageId,
    /// Who speaks, with what only that speaker's messages have.
    pub role: Role,
    /// What is said.
    #[serde(default, skip_serializing_if = "is_default")]
    pub content: Content,
    /// The speaker's name. For a tool result, the tool's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Whatever else a client attached: `additional_kwargs` on the wire.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra: Object,
    /// What `run_prompt` came to for the input that ended with this message. Only the model is sent it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) run_prompt: Option<Arc<str>>,
}

/// The kinds of message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// From the user.
    Human,
    /// Instructions placed in the conversation by a client.
    System,
    /// From the model.
    Ai(Generation),
    /// The result of a tool call.
    Tool(Answer),
}

/// What a model's reply holds beside its text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Generation {
    /// The calls it asks for, in order, malformed ones included.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<ToolCall>,
    /// What it cost.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// Why it ended.
    #[serde(skip_serializing_if = "is_default")]
    pub finish: Option<Finish>,
    /// The provider's name in the config.
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    /// The model's name at that provider.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reasoning: Option<Reasoning>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) withheld: Withheld,
}

/// What had to be left out of a request before the provider would answer it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Withheld {
    /// The media that came after the reply before.
    pub new_media: bool,
    /// All media before that.
    pub old_media: bool,
    /// The reasoning of earlier replies.
    pub reasoning: bool,
}

/// State that a provider wants back unchanged, such as signed thinking blocks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reasoning {
    /// The API that made it. No other is sent it.
    pub api: String,
    /// In whatever form that API's adapter chose.
    pub data: Value,
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model had no more to say.
    Stop,
    /// The model waits for tool results.
    ToolCalls,
    /// The output limit was reached.
    Length,
    /// The provider refused or filtered it.
    ContentFilter,
    /// The run was cancelled while it was being written.
    Cancelled,
}

/// Token counts. `input` includes cached tokens, and `output` includes reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the request.
    pub input: u64,
    /// Tokens in the reply.
    pub output: u64,
    /// Input read from the provider's prompt cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read: u64,
    /// Input written to that cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: u64,
    /// Output spent on reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: u64,
}

impl Usage {
    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.output = self.output.saturating_add(more.output);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
        self.reasoning = self.reasoning.saturating_add(more.reasoning);
    }
}

/// What a tool result holds beside its content.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The call it answers.
    pub call: CallId,
    /// Whether its status is `error`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// Data for clients, which the model is not sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifact: Option<Value>,
    /// The program that made the call gets the content as text, even if that happens to be JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_text: bool,
    /// The program that made the call is told that it may have had its effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) in_doubt: bool,
}

impl Answer {
    pub(crate) fn new(call: CallId, failed: bool) -> Self {
        Self { call, failed, artifact: None, is_text: false, in_doubt: false }
    }
}

/// A model's request to run a tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Pairs the call with its result.
    pub id: CallId,
    /// The tool.
    pub name: String,
    /// The arguments. Empty for a malformed call.
    pub args: Object,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) malformed: Option<Malformed>,
}

/// Arguments that are not a JSON object. Such a call is answered with an error and never runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Malformed {
    pub text: String,
    pub error: String,
}

impl ToolCall {
    /// A well-formed call.
    pub fn new(id: CallId, name: impl Into<String>, args: Object) -> Self {
        Self { id, name: name.into(), args, malformed: None }
    }

    /// The whole call, as a key of a map.
    pub(crate) fn as_key(&self) -> impl Eq + Hash {
        (&self.id, &self.name, &self.args, &self.malformed)
    }

    /// A call whose arguments are still the text that the model wrote.
    pub fn parse(id: CallId, name: impl Into<String>, text: &str) -> Self {
        let mut call = Self::new(id, name, Object::new());
        let error = match serde_json::from_str(text) {
            Ok(Value::Object(args)) => return Self { args, ..call },
            Ok(_) => "the arguments are not a JSON object".to_owned(),
            Err(_) if text.trim().is_empty() => return call,
            Err(error) => format!("the arguments are not valid JSON: {error}"),
        };
        call.malformed = Some(Malformed { text: text.to_owned(), error });
        call
    }
}

/// The body of a message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Content {
    /// Plain text.
    Text(String),
    /// Text, images and files, each kept as the client or tool gave it.
    Blocks(Vec<Value>),
}

impl Content {
    /// The text, without any other blocks.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Blocks(blocks) => blocks.iter().filter_map(Self::text_of).collect::<String>().into(),
        }
    }

    /// The text for a reader who gets nothing else: with a break where a server tool ran, and the pages that it cites.
    pub(crate) fn text_with_sources(&self) -> Cow<'_, str> {
        let Self::Blocks(blocks) = self else { return self.text() };
        let passages = blocks.split(|block| Self::text_of(block).is_none()).filter(|passage| !passage.is_empty());
        let mut paragraphs: Vec<String> = passages.map(|it| it.iter().filter_map(Self::text_of).collect()).collect();
        let citations = blocks.iter().filter_map(|block| block["annotations"].as_array()).flatten();
        let urls: IndexSet<_> = citations.filter_map(|citation| citation["url"].as_str()).collect();
        if !urls.is_empty() {
            paragraphs.push(format!("Sources:\n- {}", Vec::from_iter(urls).join("\n- ")));
        }
        paragraphs.join("\n\n").into()
    }

    /// The text of a text block.
    pub(crate) fn text_of(block: &Value) -> Option<&str> {
        block.as_str().or_else(|| block["text"].as_str().filter(|_| block["type"] == "text"))
    }

    /// The blocks that are not text.
    pub(crate) fn media(&self) -> impl Iterator<Item = &Value> {
        let blocks = match self {
            Self::Text(_) => &[][..],
            Self::Blocks(blocks) => blocks,
        };
        blocks.iter().filter(|block| Self::text_of(block).is_none())
    }

    /// Stars these texts out.
    pub(crate) fn redact(&mut self, secrets: &[String]) {
        match self {
            Self::Text(text) => *text = redact(std::mem::take(text), secrets.iter().map(String::as_str)),
            Self::Blocks(blocks) => blocks.iter_mut().for_each(|block| redact_in(block, secrets)),
        }
    }

    /// The same media, after other text.
    pub(crate) fn with_text(&self, text: String) -> Self {
        if self.media().next().is_none() {
            return Self::Text(text);
        }
        let text = serde_json::json!({ "type": "text", "text": text });
        Self::Blocks([text].into_iter().chain(self.media().cloned()).collect())
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// What an agent that has finished says to whoever asked, with a warning if that is no finished answer.
pub(crate) fn last_answer(messages: &[Arc<Message>]) -> String {
    let turn = messages.iter().rev().take_while(|message| message.role != Role::Human);
    let mut replies = turn.filter(|message| message.generation().is_some());
    let Some(reply) = replies.find(|reply| !reply.text().trim().is_empty()) else {
        return "The agent stopped without an answer.".to_owned();
    };
    let warning = match reply.shortfall() {
        Some(why) => format!("\n\n[This is not a finished answer: {why}.]"),
        None if !reply.calls().is_empty() => {
            "\n\n[It said this before its last calls, and nothing after them.]".to_owned()
        }
        None => String::new(),
    };
    format!("{}{warning}", reply.content.text_with_sources().trim_end())
}

impl Message {
    /// A message with a new id.
    pub fn new(role: Role, content: impl Into<Content>) -> Self {
        Self {
            id: MessageId::generate(),
            role,
            content: content.into(),
            name: None,
            extra: Object::new(),
            run_prompt: None,
        }
    }

    /// A message from the user.
    pub fn human(content: impl Into<Content>) -> Self {
        Self::new(Role::Human, content)
    }

    /// A reply that asks for these calls, if any.
    pub fn ai(content: impl Into<Content>, calls: Vec<ToolCall>) -> Self {
        Self::new(Role::Ai(Generation { calls, ..Generation::default() }), content)
    }

    /// An error result for a call.
    pub fn failure(call: &ToolCall, content: impl Into<Content>) -> Self {
        Self::result(call, Answer::new(call.id.clone(), true), content.into())
    }

    pub(crate) fn success(call: &ToolCall, content: impl Into<Content>) -> Self {
        Self::result(call, Answer::new(call.id.clone(), false), content.into())
    }

    pub(crate) fn result(call: &ToolCall, answer: Answer, content: Content) -> Self {
        Self { name: Some(call.name.clone()), ..Self::new(Role::Tool(answer), content) }
    }

    /// The same message, saying something else.
    pub(crate) fn with_content(&self, content: Content) -> Self {
        let Self { id, role, name, extra, run_prompt, .. } = self;
        let (name, extra, run_prompt) = (name.clone(), extra.clone(), run_prompt.clone());
        Self { id: id.clone(), role: role.clone(), content, name, extra, run_prompt }
    }

    /// With these texts starred out of its content and its calls.
    pub(crate) fn without(&self, secrets: &[String]) -> Self {
        let mut message = self.clone();
        message.content.redact(secrets);
        if let Role::Ai(generation) = &mut message.role {
            let arguments = generation.calls.iter_mut().flat_map(|call| call.args.values_mut());
            arguments.for_each(|value| redact_in(value, secrets));
        }
        message
    }

    /// The text of the content.
    pub fn text(&self) -> Cow<'_, str> {
        self.content.text()
    }

    /// The calls of a reply. Other messages have none.
    pub fn calls(&self) -> &[ToolCall] {
        self.generation().map_or(&[], |generation| &generation.calls)
    }

    pub(crate) fn generation(&self) -> Option<&Generation> {
        match &self.role {
            Role::Ai(generation) => Some(generation),
            _ => None,
        }
    }

    /// The server's own notices have the user's role too.
    pub(crate) fn is_from_the_user(&self) -> bool {
        self.role == Role::Human && !self.text().starts_with(NOTICE_MARK)
    }

    /// Whether it is the part of a reply that had been written when its run was cancelled.
    pub(crate) fn was_cancelled(&self) -> bool {
        self.generation().is_some_and(|generation| generation.finish == Some(Finish::Cancelled))
    }

    /// Why a reply is no finished answer, if it is not.
    pub(crate) fn shortfall(&self) -> Option<&'static str> {
        match self.generation()?.finish {
            Some(Finish::Length) => Some("it was cut off at the model's output limit"),
            Some(Finish::ContentFilter) => Some("the model refused, or the provider's filter stopped it"),
            Some(Finish::Cancelled) => Some("it was cancelled while it was being written"),
            _ if self.calls().is_empty() && self.text().trim().is_empty() => Some("it is empty"),
            _ => None,
        }
    }

    pub(crate) fn answer(&self) -> Option<&Answer> {
        match &self.role {
            Role::Tool(answer) => Some(answer),
            _ => None,
        }
    }

    /// Whether it is a result whose status is `error`.
    pub(crate) fn has_failed(&self) -> bool {
        self.answer().is_some_and(|answer| answer.failed)
    }

    /// Whether a client that sends `other` is only repeating this message. A repeat lacks what
    /// clients never see or often drop, such as reasoning and usage, and must not replace it.
    pub(crate) fn is_repeated_by(&self, other: &Self) -> bool {
        let same_role = match (&self.role, &other.role) {
            // A message that answered a question has become that call's result.
            (Role::Tool(_), Role::Human) => return self.id == other.id,
            (Role::Ai(ours), Role::Ai(theirs)) => {
                let sent: HashSet<_> = theirs.calls.iter().map(ToolCall::as_key).collect();
                ours.calls.len() == theirs.calls.len() && ours.calls.iter().all(|call| sent.contains(&call.as_key()))
            }
            (ours, theirs) => ours == theirs,
        };
        same_role
            && (&self.id, &self.content, &self.name, &self.extra)
                == (&other.id, &other.content, &other.name, &other.extra)
    }
}
