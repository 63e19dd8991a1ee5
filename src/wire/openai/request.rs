//! A request for a completion, and what in it is new to a thread.

use std::{collections::HashSet, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{CALL_PREFIX, WAIT_MARK};
use crate::{
    base::{MessageId, Object, WaitId},
    domain::{RequestedWork, RunRequest, StateInput},
    thread::{Awaited, Content, Message, MessageChange, Role, View, Wait, WaitKind},
    wire::{ClientTool, Resume, digest, read},
};

/// Two requests that agree in these are the same, whether they are streamed or not.
const IDENTIFYING_FIELDS: [&str; 7] =
    ["model", "messages", "tools", "context", "metadata", "user", "safety_identifier"];

/// The leading system messages have this and their place for an id, so each request's take the place of the last one's.
const INSTRUCTIONS: &str = "instructions-";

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
    /// With `include_usage`, the usage is that of the whole run, with its subagents.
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
    pub fn read(body: Value, thread_name: Option<&str>) -> Result<Self, String> {
        let digest = digest(json!([thread_name, IDENTIFYING_FIELDS.map(|field| &body[field])]));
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
        if conversation.iter().all(|message| matches!(message.role, Role::System | Role::Ai(_))) {
            return Err("`messages` needs a message from the user".to_owned());
        }
        name_messages(&mut conversation);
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

    /// Whether it has nothing after the last reply, and so asks only how the thread stands.
    pub fn only_looks(&self) -> bool {
        self.last_reply() == Some(self.conversation.len() - 1)
    }

    fn last_reply(&self) -> Option<usize> {
        self.conversation.iter().rposition(|message| message.generation().is_some())
    }

    /// The newest wait that the conversation tells of. A call's id counts only until its result has been sent.
    pub fn wait(&self) -> Option<WaitId> {
        let calls = self.conversation[self.last_reply()?].calls();
        let in_calls =
            calls.iter().filter_map(|call| call.id.strip_prefix(CALL_PREFIX)).find(|id| WaitId::is_well_formed(id));
        in_calls.map(WaitId::from).or_else(|| self.conversation.iter().rev().find_map(|message| wait_in_text(message)))
    }

    /// Fills in a request for a run on a thread that stands as `view` and `pending` say.
    pub fn fill(&self, request: &mut RunRequest, view: &View, pending: &[Wait]) -> Result<(), String> {
        let question = pending.iter().find(|wait| wait.kind() == WaitKind::Question);
        // A conversation whose last reply is not the question comes from someone who has not seen that.
        request.may_answer = question.is_some_and(|question| {
            self.last_reply().is_none_or(|at| self.conversation[at].text().contains(&*question.id))
        });
        request.work = match view.agent.messages.is_empty() {
            true => RequestedWork::Input(StateInput::of_messages(self.conversation.clone())),
            false => self.new_work(view, pending, request.may_answer)?,
        };
        request.tools = self.tools.clone().map(ClientTool::read_list);
        request.context.clone_from(&self.context);
        request.metadata.clone_from(&self.metadata);
        Ok(())
    }

    /// The thread has all up to the last reply, and knows it better.
    fn new_work(&self, view: &View, pending: &[Wait], is_answer: bool) -> Result<RequestedWork, String> {
        let instructions = self.conversation.iter().take_while(|message| message.role == Role::System).count();
        let tail = &self.conversation[self.last_reply().map_or(instructions, |at| at + 1)..];
        let (results, words): (Vec<_>, Vec<_>) = tail.iter().cloned().partition(|it| it.answer().is_some());
        let words = new_words(words, self.conversation.len() - instructions == 1, view)?;
        let answers: Object = pending.iter().filter_map(|wait| answer_to(wait, &results)).collect();
        if !answers.is_empty() {
            return Ok(RequestedWork::Resume(Resume(answers.into()).into(), StateInput::of_messages(words)));
        } else if words.is_empty() {
            return Ok(RequestedWork::Continue(StateInput::default()));
        } else if is_answer {
            // Only an input that is all the user's words answers a question.
            return Ok(RequestedWork::Input(StateInput::of_messages(words)));
        }
        let is_surplus = |id: &&MessageId| {
            let place = id.strip_prefix(INSTRUCTIONS).and_then(|place| place.parse::<usize>().ok());
            instructions > 0 && place.is_some_and(|place| place >= instructions)
        };
        let surplus = view.agent.messages.iter().map(|message| &message.id).filter(is_surplus).cloned();
        let new = self.conversation[..instructions].iter().cloned().chain(words).map(MessageChange::Put);
        let messages = surplus.map(MessageChange::Remove).chain(new).collect();
        Ok(RequestedWork::Input(StateInput { messages, ..StateInput::default() }))
    }
}

/// Those of the messages after the last reply that the thread has not had. `is_alone` says that there is one, with
/// nothing before it: it may then come from a client that sends only new words, whose user may say the same twice.
fn new_words(mut words: Vec<Arc<Message>>, is_alone: bool, view: &View) -> Result<Vec<Arc<Message>>, String> {
    let ours = &view.agent.messages;
    let Some((last, place)) = words.last().and_then(|last| Some((last, view.agent.position(&last.id)?))) else {
        // A message that has had no reply, as after a failure, comes again ahead of the next one.
        let known: HashSet<_> = ours.iter().map(|message| &message.id).collect();
        words.retain(|message| !known.contains(&message.id));
        return Ok(words);
    };
    let has_users = |messages: &[Arc<Message>]| messages.iter().any(|message| message.is_from_the_user());
    let (is_first, is_last) = (!has_users(&ours[..place]), !has_users(&ours[place + 1..]));
    if is_alone && !(is_first && is_last) {
        Ok(vec![Message { id: MessageId::generate(), ..Message::clone(last) }.into()])
    } else if is_last {
        Ok(Vec::new())
    } else {
        Err("the thread has had this message and has gone on since, so it is not run again; send a new one".to_owned())
    }
}

fn wait_in_text(reply: &Message) -> Option<WaitId> {
    let text = reply.generation().map(|_| reply.text())?;
    let (id, _) = text.rsplit_once(WAIT_MARK)?.1.split_once(')')?;
    WaitId::is_well_formed(id).then(|| id.into())
}

/// The API's messages have no ids. Each gets one from all that leads up to it, and so has it again in later requests.
fn name_messages(conversation: &mut [Message]) {
    let instructions = conversation.iter().take_while(|message| message.role == Role::System).count();
    let mut before = Uuid::NAMESPACE_OID;
    for (at, message) in conversation.iter_mut().enumerate() {
        message.id = if at < instructions {
            format!("{INSTRUCTIONS}{at}").into()
        } else {
            before = Uuid::new_v5(&before, json!(message.content).to_string().as_bytes());
            before.to_string().into()
        };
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
