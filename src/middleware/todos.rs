//! The todo list.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    agent::{Middleware, Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::Object,
    model::ToolSpec,
    thread::{KeyChange, Reducer},
};

const TOOL: &str = "write_todos";

const DESCRIPTION: &str = "Replace your todo list. Use it for work of three or more steps. Mark an item `in_progress` \
     as you start it and `completed` as soon as it is done; only finished work is `completed`. Call it at most once \
     per reply. The list is not your answer: give that in a later message.";

const GUIDANCE: &str = "Plan longer work with `write_todos` and keep the list current. Skip it for simple requests.";

/// The todo list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TodoListOptions {
    /// What the system prompt says about planning. Default: two built-in sentences.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<String>,
}

pub(crate) struct TodoList(pub TodoListOptions);

impl TodoList {
    pub const KEY: &str = "todos";

    /// Of the state key, and of the tool's one argument.
    pub fn schema() -> Value {
        let status = json!({ "type": "string", "enum": ["pending", "in_progress", "completed"] });
        let properties = json!({ "content": { "type": "string" }, "status": status });
        json!({ "type": "array", "items": { "type": "object", "properties": properties, "required": ["content", "status"] } })
    }
}

impl Middleware for TodoList {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(WriteTodos)]
    }

    fn prompt(&self) -> Option<String> {
        Some(self.0.system_prompt.as_deref().unwrap_or(GUIDANCE).to_owned())
    }
}

struct WriteTodos;

#[async_trait]
impl Tool for WriteTodos {
    fn spec(&self) -> ToolSpec {
        let parameters =
            json!({ "type": "object", "properties": { "todos": TodoList::schema() }, "required": ["todos"] });
        ToolSpec::new(TOOL, DESCRIPTION, parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        if runtime.is_called_twice(TOOL) {
            return Ok(ToolOutput::refusal("The list was not changed. Call `write_todos` once, with the whole list."));
        }
        let todos = args.get("todos").cloned().unwrap_or_default();
        let confirmation = format!("The todo list is now: {todos}");
        runtime.change_key(KeyChange::public(TodoList::KEY, Reducer::Replace, todos));
        Ok(ToolOutput::success(confirmation))
    }
}
