//! The `eval` tool, with which a model runs JavaScript that calls its tools and subagents.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ToolNames;
use crate::{
    agent::{Callable, EVAL_TOOL, Middleware, Report, Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::Object,
    interpreter::Returned,
    model::ToolSpec,
};

const DESCRIPTION: &str = "Run JavaScript. Use it to compute, and to loop over tools or subagents without reading \
     every result yourself: you get only what it prints with `console.log`, and what it gives with `return`. Top-level \
     `await` works. Each call starts afresh. There are no imports, timers, files, network or locales.";

/// What a model's programs may call.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct InterpreterOptions {
    /// Those of the agent's tools that a program may call. `*` is a wildcard. Default: none.
    pub tools: ToolNames,
    /// Whether a program may hand work to the agent's subagents. Default: true.
    pub subagents: bool,
}

impl Default for InterpreterOptions {
    fn default() -> Self {
        Self { tools: ToolNames::default(), subagents: true }
    }
}

impl InterpreterOptions {
    pub fn callable(&self) -> Callable {
        Callable { tools: self.tools.patterns().clone(), subagents: self.subagents }
    }
}

/// The middleware, and its one tool.
pub(crate) struct Eval;

impl Middleware for Eval {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(Self)]
    }
}

#[async_trait]
impl Tool for Eval {
    fn spec(&self) -> ToolSpec {
        let parameters =
            json!({ "type": "object", "properties": { "code": { "type": "string" } }, "required": ["code"] });
        ToolSpec::new(EVAL_TOOL, DESCRIPTION, parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let code = args.get("code").and_then(Value::as_str).unwrap_or_default();
        let Report { printed, outcome, remarks } = runtime.eval(code).await?;
        let (has_failed, mut paragraphs) = (outcome.is_err(), vec![printed.trim_end().to_owned()]);
        paragraphs.push(match outcome {
            Ok(Returned::Nothing) if printed.is_empty() => "The program printed nothing and gave no value.".to_owned(),
            Ok(Returned::Nothing) => String::new(),
            Ok(Returned::Text(value) | Returned::Json(value)) if printed.is_empty() => value,
            Ok(Returned::Text(value) | Returned::Json(value)) => format!("Value: {value}"),
            Err(error) => format!("The program failed. {error}"),
        });
        paragraphs.extend(remarks);
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        let text = paragraphs.join("\n\n");
        // Marked as a refusal because entering the call again would not start it afresh.
        Ok(if has_failed { ToolOutput::refusal(text) } else { ToolOutput::success(text) })
    }
}
