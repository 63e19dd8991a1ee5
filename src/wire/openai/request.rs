//! A request for a completion, and what in it is new to a thread.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{CALL_PREFIX, WAIT_MARK};
use crate::{
    base::{MessageId, Object, WaitId},
    domain::{RequestedWork, RunRequest, StateInput},
    thread::{Awaited, Content, Message, Role, View, Wait, WaitKind},
    wire::{ClientTool, Resume, digest, read},
};

/// A request of OpenAI's Chat Completions. The agent has its own model and settings, so `temperature` and the like are ignored.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct ChatRequest {
    /// An agent's name, or an assistant's id.
    #[schemars(example = &"demo")]
    pub model: String,
    #[schemars(with = "Vec<Object>")]
    messages: Vec<Value>,
    #[serde(default)]
    pub stream: bool,
    #[serde(default)]
    stream_options: StreamOptions,
    /// For an agent with `client_tools`.
    #[schemars(with = "Option<Vec<Object>>")]
    tools: Option<Value>,
    /// `auto` or `none`.
    tool_choice: Option<Value>,
    /// Only 1.
    n: Option<u32>,
    /// One that asks for JSON needs an agent that has a `response_format` of its own.
    #[serde(default)]
    response_format: Object,
    /// The run's.
    #[serde(default)]
    metadata: Object,
    /// The run's.
    #[serde(default)]
    context: Object,
    #[serde(skip)]
    conversation: Vec<Arc<Message>>,
    #[serde(skip)]
    pub digest: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl ChatRequest {
    pub fn read(body: Value) -> Result<Self, String> {
        let digest = digest(json!(["model", "messages", "tools", "context"].map(|field| &body[field])));
        let mut request: Self = read(body)?;
        if request.n.is_some_and(|choices| choices != 1) {
            return Err("`n` must be 1, since each run of an agent has its own effects".to_owned());
        }
        match request.tool_choice.as_ref().map(Value::as_str) {
            None | Some(Some("auto")) => {}
            Some(Some("none")) => request.tools = Some(json!([])),
            Some(_) => {
                return Err("`tool_choice` must be `auto` or `none`, since an agent picks its own tools".to_owned());
            }
        }
        let sent = Object::from_iter([("messages".to_owned(), std::mem::take(&mut request.messages).into())]);
        let sent = StateInput::try_from(sent)?;
        let mut conversation: Vec<_> =
            sent.put_messages().map(|it| Message::new(it.role.clone(), it.content.clone())).collect();
        if conversation.iter().all(|message| message.role == Role::System) {
            return Err("`messages` needs a message from the user".to_owned());
        }
        // So that the instructions of each request take the place of the last one's.
        for (at, message) in conversation.iter_mut().take_while(|message| message.role == Role::System).enumerate() {
            message.id = MessageId::from(format!("instructions-{at}"));
        }
        Ok(Self { conversation: conversation.into_iter().map(Arc::new).collect(), digest, ..request })
    }

    pub fn wants_usage(&self) -> bool {
        self.stream_options.include_usage == Some(true)
    }

    pub fn wants_json(&self) -> bool {
        self.response_format.get("type").is_some_and(|kind| kind != "text")
    }

    /// Whether it repeats earlier replies, as a client does that sends the whole conversation each time.
    pub fn has_history(&self) -> bool {
        self.last_reply().is_some()
    }

    fn last_reply(&self) -> Option<usize> {
        self.conversation.iter().rposition(|message| message.generation().is_some())
    }

    /// The wait that the conversation's last reply told of.
    pub fn wait(&self) -> Option<WaitId> {
        let reply = &self.conversation[self.last_reply()?];
        let text = reply.text();
        let in_text = text.rsplit_once(WAIT_MARK).and_then(|(_, rest)| Some(rest.split_once(')')?.0));
        let in_calls = reply.calls().iter().filter_map(|call| call.id.strip_prefix(CALL_PREFIX));
        in_calls.chain(in_text).find(|id| WaitId::is_well_formed(id)).map(WaitId::from)
    }

    /// Fills in a request for a run on a thread that stands as `view` and `pending` say.
    pub fn fill(&self, request: &mut RunRequest, view: &View, pending: &[Wait]) {
        request.work = match view.agent.messages.is_empty() {
            true => RequestedWork::Input(StateInput::of_messages(self.conversation.clone())),
            false => self.new_work(view, pending),
        };
        request.tools = self.tools.clone().map(ClientTool::read_list);
        request.context.clone_from(&self.context);
        request.metadata.clone_from(&self.metadata);
    }

    /// The thread has all up to the last reply, and knows it better.
    fn new_work(&self, view: &View, pending: &[Wait]) -> RequestedWork {
        let instructions = self.conversation.iter().take_while(|message| message.role == Role::System).count();
        let tail = &self.conversation[self.last_reply().map_or(instructions, |at| at + 1)..];
        let (results, mut words): (Vec<_>, Vec<_>) = tail.iter().cloned().partition(|it| it.answer().is_some());
        // A message whose run failed has no reply after it, so it comes again ahead of the next one.
        let last_heard = view.agent.messages.iter().rfind(|message| message.role == Role::Human);
        let earlier = &words[..words.len().saturating_sub(1)];
        if let Some(heard) = earlier.iter().rposition(|sent| last_heard.is_some_and(|it| it.content == sent.content)) {
            words.drain(..=heard);
        }
        let answers: Object = pending.iter().filter_map(|wait| answer_to(wait, &results)).collect();
        if !answers.is_empty() {
            return RequestedWork::Resume(Resume(answers.into()).into(), StateInput::of_messages(words));
        }
        if words.is_empty() {
            return RequestedWork::Continue(StateInput::default());
        }
        // Only an input that is all the user's words answers a question.
        let is_asked = pending.iter().any(|wait| wait.kind() == WaitKind::Question);
        let instructions = &self.conversation[..if is_asked { 0 } else { instructions }];
        RequestedWork::Input(StateInput::of_messages(instructions.iter().cloned().chain(words)))
    }
}

fn answer_to(wait: &Wait, results: &[Arc<Message>]) -> Option<(String, Value)> {
    let Some(Awaited::ClientTool(call)) = wait.awaited() else { return None };
    let is_its =
        |result: &&Arc<Message>| result.answer().and_then(|it| it.call.strip_prefix(CALL_PREFIX)) == Some(&wait.id);
    let result = match &results.iter().find(is_its)?.content {
        Content::Blocks(blocks) if blocks.iter().any(|block| Content::text_of(block).is_none()) => json!(blocks),
        content => json!(content.text()),
    };
    Some(Resume::client_result(&wait.id, &call.id, Ok(result)))
}
