//! OpenAI's Chat Completions, with an agent for a model.
//!
//! A request has only the conversation's text, so an answer that leaves the agent waiting carries the id of the wait.
//! That leads the next request back to the thread, which has the calls that the client never saw.

mod answer;
mod request;

pub(crate) use answer::Completion;
pub(crate) use request::ChatRequest;
use schemars::JsonSchema;
use serde::Serialize;

/// A client tool's call gets this and the id of its wait for an id.
const CALL_PREFIX: &str = "call_";
/// The text about any other wait ends with this, the wait's id and a closing bracket.
const WAIT_MARK: &str = "(wait ";

/// An agent.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OpenaiModel")]
pub(crate) struct Model {
    id: String,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
}

impl Model {
    pub fn new(agent: &str) -> Self {
        Self { id: agent.to_owned(), object: "model", created: 0, owned_by: "harnessd" }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OpenaiModels")]
pub(crate) struct Models {
    object: &'static str,
    data: Vec<Model>,
}

impl FromIterator<Model> for Models {
    fn from_iter<I: IntoIterator<Item = Model>>(models: I) -> Self {
        Self { object: "list", data: models.into_iter().collect() }
    }
}

/// Why a request was refused, or its run failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OpenaiError")]
pub(crate) struct ErrorReply {
    error: ErrorDetails,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct ErrorDetails {
    message: String,
    r#type: &'static str,
    param: Option<String>,
    code: String,
}

impl ErrorReply {
    pub fn new(kind: &'static str, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { error: ErrorDetails { message: message.into(), r#type: kind, param: None, code: code.into() } }
    }
}
