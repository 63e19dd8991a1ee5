//! A message as a run's request, and a chain as a task.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::types::{Artifact, Message, Part, Role, SendMessage, Task, TaskState, TaskStatus};
use crate::{
    base::{ChainId, MessageId, Object, UNKNOWN_TYPE, WaitId, binary_type},
    domain::{Chain, ChainStatus, RequestedWork, StateInput, WrittenFile},
    thread::{self, View, Wait, WaitKind, last_answer},
    wire::{Interrupt, Resume, wait_text},
};

/// The id of the artifact that has the agent's answer.
pub(super) const ANSWER: &str = "answer";

/// Where a message of the thread has the id that its sender gave it. Those need not be unique, so they are not ours.
const SENDERS_ID: &str = "a2a_message_id";

impl SendMessage {
    /// The first message of a task has the task's id, so that its history can be found.
    pub fn first_work(&self, task: ChainId) -> Result<RequestedWork, String> {
        self.input(task.to_string().into())
    }

    /// Data is the answer to what the task waits for, and words are a new message.
    pub fn further_work(&self, status: &ChainStatus) -> Result<RequestedWork, String> {
        let data = match self.message.parts.as_slice() {
            parts if parts.iter().all(|part| part.data.is_none()) => return self.input(MessageId::generate()),
            [Part { data: Some(data), .. }] => data,
            _ => return Err("a data part answers what the task waits for, so send it by itself".to_owned()),
        };
        let waits = if let ChainStatus::Waiting(waits) = status { &waits[..] } else { &[] };
        Ok(RequestedWork::Resume(Resume(by_wait(data, waits)?).into(), StateInput::default()))
    }

    fn input(&self, id: MessageId) -> Result<RequestedWork, String> {
        let extra = Object::from_iter([(SENDERS_ID.to_owned(), json!(self.message.message_id))]);
        let message = thread::Message { id, extra, ..thread::Message::human(self.message.content()?) };
        Ok(RequestedWork::Input(StateInput::of_messages([message.into()])))
    }

    pub fn context(&self) -> Result<Object, String> {
        match self.metadata.get("context") {
            None | Some(Value::Null) => Ok(Object::new()),
            Some(Value::Object(context)) => Ok(context.clone()),
            Some(_) => Err("`metadata.context` must be an object".to_owned()),
        }
    }
}

/// An answer under the id of its wait. Without one it could land on a wait of another task in the same context.
fn by_wait(answer: &Value, waits: &[Wait]) -> Result<Value, String> {
    let ids: Vec<_> = waits.iter().filter(|wait| !wait.kind().is_unattended()).map(|wait| &*wait.id).collect();
    let named: Vec<_> =
        answer.as_object().into_iter().flat_map(Object::keys).filter(|key| WaitId::is_well_formed(key)).collect();
    match (ids.as_slice(), named.iter().find(|id| !ids.contains(&id.as_str()))) {
        ([], _) => Err("the task waits for no answer now; someone else may have given it".to_owned()),
        (_, Some(other)) => Err(format!("the task does not wait for `{other}`")),
        _ if !named.is_empty() => Ok(named.into_iter().map(|id| (id.clone(), answer[id].clone())).collect()),
        ([only], _) => Ok(json!({ *only: answer })),
        (several, _) => Err(format!("answer each interrupt under its id: {}", several.join(", "))),
    }
}

/// All that a task shows.
pub(crate) struct TaskView<'a> {
    pub chain: &'a Chain,
    pub view: &'a View,
    /// The agent's answer, if it answers in JSON.
    pub structured: Option<&'a Value>,
    pub files: &'a [WrittenFile],
    /// Where clients reach this server.
    pub public_url: &'a str,
}

impl TaskView<'_> {
    pub fn task(&self, history_length: Option<usize>) -> Task {
        Task {
            id: self.chain.id.to_string(),
            context_id: self.chain.thread_name.clone(),
            status: status_of(self.chain),
            artifacts: self.answer().into_iter().chain(self.files()).collect(),
            history: self.history(history_length.unwrap_or(usize::MAX)),
            metadata: Object::from_iter([("thread_id".to_owned(), json!(self.chain.thread))]),
        }
    }

    pub(super) fn answer(&self) -> Option<Artifact> {
        let part = match self.structured {
            _ if self.chain.status != ChainStatus::Finished => return None,
            Some(value) => Part::data(value.clone()),
            None => Part::text(last_answer(&self.view.agent.messages)),
        };
        Some(answer_artifact(part))
    }

    pub(super) fn files(&self) -> impl Iterator<Item = Artifact> {
        self.files.iter().map(|WrittenFile { path, bytes }| {
            let mut part = Part { filename: path.rsplit('/').next().map(str::to_owned), ..Part::default() };
            match bytes {
                Some(bytes) => {
                    let media_type =
                        if str::from_utf8(bytes).is_ok() { Some("text/plain") } else { binary_type(bytes) };
                    part.media_type = Some(media_type.unwrap_or(UNKNOWN_TYPE).to_owned());
                    part.raw = Some(BASE64_STANDARD.encode(bytes));
                }
                None => {
                    let segments =
                        path.split('/').map(|segment| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string());
                    let path = segments.collect::<Vec<_>>().join("/");
                    part.url = Some(format!("{}/threads/{}/files{path}", self.public_url, self.chain.thread));
                }
            }
            Artifact { artifact_id: path.clone(), name: path.clone(), parts: vec![part] }
        })
    }

    /// The last so many things that were said, as text.
    fn history(&self, most: usize) -> Vec<Message> {
        let first = self.view.agent.position(&self.chain.id.to_string().into());
        let own = first.map_or(&[][..], |first| &self.view.agent.messages[first..]);
        let said = own.iter().rev().filter(|it| it.answer().is_none() && !it.text().is_empty()).take(most);
        let mut history: Vec<_> = said
            .map(|message| Message {
                message_id: message.extra.get(SENDERS_ID).and_then(Value::as_str).unwrap_or(&message.id).to_owned(),
                role: if message.generation().is_some() { Role::Agent } else { Role::User },
                ..agents_message(self.chain, vec![Part::text(message.text())])
            })
            .collect();
        history.reverse();
        history
    }
}

pub(super) fn answer_artifact(part: Part) -> Artifact {
    Artifact { artifact_id: ANSWER.to_owned(), name: ANSWER.to_owned(), parts: vec![part] }
}

pub(super) fn status_of(chain: &Chain) -> TaskStatus {
    let (state, parts) = match &chain.status {
        ChainStatus::Queued => (TaskState::Submitted, Vec::new()),
        ChainStatus::Running => (TaskState::Working, Vec::new()),
        ChainStatus::Waiting(waits) if chain.status.goes_on_by_itself() => (TaskState::Working, parts_of(waits)),
        ChainStatus::Waiting(waits) if waits.iter().all(|wait| wait.kind() == WaitKind::Authorization) => {
            (TaskState::AuthRequired, parts_of(waits))
        }
        ChainStatus::Waiting(waits) => (TaskState::InputRequired, parts_of(waits)),
        ChainStatus::Finished => (TaskState::Completed, Vec::new()),
        ChainStatus::Failed(failure) => (TaskState::Failed, vec![Part::text(&failure.message)]),
        ChainStatus::Cancelled => (TaskState::Canceled, Vec::new()),
    };
    let message = (!parts.is_empty()).then(|| agents_message(chain, parts));
    TaskStatus { state, message, timestamp: jiff::Timestamp::from(chain.updated_at).to_string() }
}

/// In words, and as the interrupts that a program can answer.
fn parts_of(waits: &[Wait]) -> Vec<Part> {
    let interrupts: Vec<_> = waits.iter().map(Interrupt::from).collect();
    vec![
        Part::text(waits.iter().map(wait_text::describe_with_warning).collect::<Vec<_>>().join("\n\n")),
        Part::data(json!({ "interrupts": interrupts })),
    ]
}

/// Its id is the same for as long as the task's status is.
pub(super) fn agents_message(chain: &Chain, parts: Vec<Part>) -> Message {
    Message {
        message_id: format!("{}-{}", chain.id, chain.updated_at.micros()),
        context_id: chain.thread_name.clone(),
        task_id: chain.id.to_string(),
        role: Role::Agent,
        parts,
    }
}
