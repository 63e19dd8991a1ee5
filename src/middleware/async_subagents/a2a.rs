//! Tasks that another A2A agent works on.

use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;
use url::Url;
use uuid::Uuid;

use super::{
    server::POLL_DEADLINE,
    task::{Attempt, Standing, Status},
};
use crate::{
    base::{RunId, http_client},
    thread::Message,
    wire::a2a::{self, Client, Part, SendResult, TaskState},
};

pub(super) struct A2aAgent {
    url: Url,
    headers: HeaderMap,
    /// Made from the agent's card, when it is first needed.
    client: OnceCell<Client>,
}

/// What the agent made of the latest message of a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct A2aWork {
    /// Its own id for the work, or for its answer.
    id: String,
    context: String,
    /// Set if it answered at once, and made no task.
    answer: Option<String>,
}

impl A2aWork {
    /// Stands for the work before anything is known of it.
    pub fn run(&self) -> RunId {
        self.run_at("")
    }

    /// The protocol has no runs. The parent is told of each run's end once, so each stop of the work counts as one.
    fn run_at(&self, stop: &str) -> RunId {
        RunId(Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{}\n{stop}", self.id).as_bytes()))
    }
}

impl A2aAgent {
    pub fn new(url: Url, headers: HeaderMap) -> Self {
        Self { url, headers, client: OnceCell::new() }
    }

    async fn client(&self) -> Result<&Client, String> {
        let connect = async || {
            Client::connect(http_client(&self.url, POLL_DEADLINE).await?, &self.url, self.headers.clone()).await
        };
        self.client.get_or_try_init(connect).await
    }

    /// A message answers work that waits for one. Otherwise it begins new work in the same context, and stops the old.
    pub async fn send(&self, earlier: Option<(&A2aWork, Status)>, message: &Message) -> Result<A2aWork, String> {
        let mut sent = a2a::Message {
            message_id: message.id.to_string(),
            parts: vec![Part::text(message.text())],
            ..a2a::Message::default()
        };
        if let Some((work, status)) = earlier {
            sent.context_id.clone_from(&work.context);
            if status == Status::Waiting {
                sent.task_id.clone_from(&work.id);
            } else if status.is_at_work() {
                self.cancel(work)
                    .await
                    .map_err(|cause| format!("the work in progress could not be stopped: {cause}"))?;
            }
        }
        Ok(match self.client().await?.send(sent).await? {
            SendResult::Task(task) => A2aWork { id: task.id, context: task.context_id, answer: None },
            SendResult::Message(answer) => {
                let text = text_of(&answer.parts);
                A2aWork { id: message.id.to_string(), context: answer.context_id, answer: Some(text) }
            }
        })
    }

    pub async fn cancel(&self, work: &A2aWork) -> Result<(), String> {
        match self.client().await?.cancel(&work.id).await {
            // It may have ended just now.
            Err(_) if self.standing(work).await.is_ok_and(|now| now.status().is_over()) => Ok(()),
            outcome => outcome,
        }
    }

    pub async fn standing(&self, work: &A2aWork) -> Result<Standing, String> {
        let standing = |run, status, text: String| Standing {
            newest: Attempt { run, status, error: Some(text.clone()).filter(|text| !text.is_empty()) },
            earlier: Vec::new(),
            messages: vec![Message::ai(text, Vec::new()).into()],
            interrupts: Vec::new(),
        };
        if let Some(answer) = &work.answer {
            return Ok(standing(work.run(), Status::Success, answer.clone()));
        }
        let Some(a2a::Task { status, artifacts, .. }) = self.client().await?.task(&work.id).await? else {
            return Ok(standing(work.run(), Status::Error, "the agent has forgotten the task".to_owned()));
        };
        let said = status.message.as_ref().map(|message| text_of(&message.parts)).unwrap_or_default();
        let message_id = status.message.as_ref().map_or("", |message| &message.message_id);
        let run = work.run_at(&format!("{:?}\n{}\n{message_id}\n{said}", status.state, status.timestamp));
        Ok(match status.state {
            TaskState::Submitted => standing(work.run(), Status::Pending, said),
            TaskState::Working | TaskState::Unspecified => standing(work.run(), Status::Running, said),
            TaskState::InputRequired | TaskState::AuthRequired => Standing {
                interrupts: vec![json!({ "value": { "type": "input_required", "message": said } })],
                ..standing(run, Status::Success, String::new())
            },
            TaskState::Completed => {
                let results = artifacts.iter().map(|artifact| text_of(&artifact.parts)).chain([said]);
                standing(run, Status::Success, results.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n"))
            }
            TaskState::Failed | TaskState::Rejected => standing(run, Status::Error, said),
            TaskState::Canceled => standing(run, Status::Cancelled, said),
        })
    }
}

/// Text that was streamed comes as a part for each piece, so texts are joined with nothing between them.
fn text_of(parts: &[Part]) -> String {
    let on_its_line =
        |part: &Part| if part.data.is_some() { format!("\n{}\n", part.as_text()) } else { part.as_text() };
    parts.iter().map(on_its_line).collect::<String>().trim().to_owned()
}
