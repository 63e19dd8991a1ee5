//! The protocol's objects, as far as they are used here. Its JSON leaves out whatever is empty.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    base::{Object, from_base64, is_default},
    thread::Content,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Task {
    pub id: String,
    pub context_id: String,
    pub status: TaskStatus,
    #[serde(skip_serializing_if = "is_default")]
    pub artifacts: Vec<Artifact>,
    #[serde(skip_serializing_if = "is_default", skip_deserializing)]
    pub history: Vec<Message>,
    #[serde(skip_serializing_if = "is_default", skip_deserializing)]
    pub metadata: Object,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskStatus {
    pub state: TaskState,
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<Message>,
    #[serde(skip_serializing_if = "is_default")]
    pub timestamp: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TaskState {
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
    #[default]
    #[serde(rename = "TASK_STATE_UNSPECIFIED")]
    Unspecified,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Message {
    pub message_id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub context_id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub task_id: String,
    pub role: Role,
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    #[default]
    #[serde(rename = "ROLE_USER")]
    User,
    #[serde(rename = "ROLE_AGENT")]
    Agent,
}

/// It has one of `text`, `raw`, `url` and `data`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Part {
    #[serde(skip_serializing_if = "is_default")]
    pub text: Option<String>,
    /// In base64.
    #[serde(skip_serializing_if = "is_default")]
    pub raw: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub data: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub filename: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub media_type: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Artifact {
    pub artifact_id: String,
    pub name: String,
    pub parts: Vec<Part>,
}

/// The `params` of `SendMessage` and `SendStreamingMessage`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SendMessage {
    pub message: Message,
    #[serde(default)]
    pub configuration: Configuration,
    /// Its `context` is the run's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Object,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Configuration {
    pub return_immediately: bool,
    pub history_length: Option<usize>,
    #[serde(skip_serializing)]
    pub task_push_notification_config: Option<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum SendResult {
    Task(Box<Task>),
    /// An agent may just answer, and make no task.
    Message(Message),
}

/// The `params` of the methods that name a task.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TaskQuery {
    pub id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub history_length: Option<usize>,
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    pub fn data(data: Value) -> Self {
        Self { data: Some(data), ..Self::default() }
    }

    /// For a reader who gets only text. A file's bytes are left out, unless they are text too.
    pub fn as_text(&self) -> String {
        let name = self.filename.as_deref().unwrap_or("without a name");
        match self {
            Self { text: Some(text), .. } => text.clone(),
            Self { data: Some(data), .. } => data.to_string(),
            Self { url: Some(url), .. } => format!("\n[The file {name} is at {url}]\n"),
            Self { raw, .. } => match raw.as_deref().and_then(from_base64).map(String::from_utf8) {
                Some(Ok(text)) => format!("\n[The file {name}:]\n{text}\n"),
                _ => format!("\n[The file {name} is not text, and is left out.]\n"),
            },
        }
    }

    fn block(&self) -> Result<Value, &'static str> {
        let mut block = match self {
            Self { text: Some(_), .. } | Self { data: Some(_), .. } => {
                return Ok(json!({ "type": "text", "text": self.as_text() }));
            }
            Self { raw: Some(raw), .. } if from_base64(raw).is_none() => return Err("`raw` is not base64"),
            Self { raw: Some(raw), .. } => json!({ "type": "file", "base64": raw }),
            Self { url: Some(url), .. } => json!({ "type": "file", "url": url }),
            _ => return Err("a part needs `text`, `raw`, `url` or `data`"),
        };
        for (name, value) in [("mime_type", &self.media_type), ("filename", &self.filename)] {
            value.iter().for_each(|value| block[name] = json!(value));
        }
        Ok(block)
    }
}

impl Message {
    pub(super) fn content(&self) -> Result<Content, String> {
        let block =
            |(at, part): (usize, &Part)| part.block().map_err(|fault| format!("`message.parts[{at}]`: {fault}"));
        let blocks: Vec<_> = self.parts.iter().enumerate().map(block).collect::<Result<_, _>>()?;
        if blocks.is_empty() {
            return Err("`message.parts` is empty".to_owned());
        }
        let text = blocks.iter().filter_map(Content::text_of).collect::<Vec<_>>().join("\n");
        Ok(Content::Blocks(blocks).with_text(text))
    }
}
