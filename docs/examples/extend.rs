//! harnessd with one more tool, middleware and model. `extend.yaml` makes an agent of them.

use harnessd::{
    CallId, Delta, Extensions, Message, Middleware, Model, ModelError, ModelInfo, ModelRequest, NextTool, Object,
    ReplyStream, Role, RunError, Runtime, Tool, ToolCall, ToolEffect, ToolError, ToolOutput, ToolSpec, async_trait,
};
use serde_json::json;

struct CountWords;

#[async_trait]
impl Tool for CountWords {
    fn spec(&self) -> ToolSpec {
        let parameters =
            json!({ "type": "object", "properties": { "text": { "type": "string" } }, "required": ["text"] });
        ToolSpec::new("count_words", "Count the words in a text.", parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, _: &Runtime) -> Result<ToolOutput, ToolError> {
        let words = args["text"].as_str().unwrap_or_default().split_whitespace();
        Ok(ToolOutput::success(words.count().to_string()))
    }
}

/// Keeps the name of each tool that was called in the state.
struct Audit;

#[async_trait]
impl Middleware for Audit {
    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        next.runtime().set("audit", json!([call.name]))?;
        next.run(call).await
    }
}

/// Stands in for a model: it has the user's words counted, and reports the result.
struct Counter(ModelInfo);

#[async_trait]
impl Model for Counter {
    fn info(&self) -> &ModelInfo {
        &self.0
    }

    async fn complete(&self, request: &ModelRequest, stream: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        let last = request.messages.last();
        let text = last.map(|message| message.text()).unwrap_or_default();
        if last.is_some_and(|message| message.role == Role::Human) {
            let args = Object::from_iter([("text".to_owned(), text.into())]);
            return Ok(Message::ai("", vec![ToolCall::new(CallId::generate(), "count_words", args)]));
        }
        let answer = format!("That is {text} words.");
        answer.split_inclusive(' ').for_each(|word| stream.push(Delta::Text(word.to_owned())));
        Ok(Message::ai(answer, Vec::new()))
    }
}

fn main() -> std::process::ExitCode {
    let model = Counter(ModelInfo::new("example", "counter"));
    harnessd::run_cli(&Extensions::default().tool(CountWords).middleware("audit", Audit).model("counter", model))
}
