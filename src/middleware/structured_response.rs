//! Ends a run with a value that fits `response_format`.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    agent::{
        Agent, Flow, Hook, Middleware, NamedMiddleware, NextModel, NextTool, RunError, Runtime, Schema, Tool,
        ToolEffect, ToolError, ToolOutput,
    },
    base::Object,
    fairness::offload_if_large,
    model::{ModelInfo, ModelRequest, ToolSpec, set_property},
    thread::{KeyChange, Message, NOTICE_MARK, Reducer, ToolCall},
};

/// How often, in one run, a model that answers in prose is asked for the call.
const REMINDERS: u64 = 3;
const REMINDERS_KEY: &str = "_structured_response_reminders";

/// How the answer is held to `response_format`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StructuredResponseOptions {
    /// Default: `provider` if the model supports it and the schema is of an object, and else `tool`. Claude does not
    /// support it for a map or a recursive schema. OpenAI gets a map, or a schema with optional properties, without
    /// strict mode, so its answer may not fit.
    pub strategy: Option<Strategy>,
    /// With the `tool` strategy, a wrong answer gets an error result and another turn. Otherwise it
    /// fails the run. Default: true.
    pub handle_errors: bool,
}

impl Default for StructuredResponseOptions {
    fn default() -> Self {
        Self { strategy: None, handle_errors: true }
    }
}

/// The ways to ask for a structured response.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ResponseStrategy")]
pub(crate) enum Strategy {
    /// The schema goes in the provider's own field, and the final text is parsed.
    Provider,
    /// The model calls a tool, named after the schema's `title`, whose arguments are the answer. A reply without the
    /// call is asked again, up to three times.
    Tool,
}

pub(crate) struct StructuredResponse {
    schema: Schema,
    /// `None` with the provider strategy.
    tool: Option<Arc<Respond>>,
    handle_errors: bool,
}

impl StructuredResponse {
    pub const KEY: &str = "structured_response";

    const NAME: &str = "StructuredResponseMiddleware";

    /// Whether an agent has a `response_format`.
    pub fn is_used_by(agent: &Agent) -> bool {
        agent.stack.iter().any(|middleware| middleware.name == Self::NAME)
    }

    /// A workflow has no tool to call: what it returns is the answer.
    pub fn of_workflow(schema: Schema) -> Self {
        Self { schema, tool: None, handle_errors: false }
    }

    /// A copy of an agent that answers in this format, in place of any of its own.
    pub fn imposed_on(agent: &Agent, schema: Schema) -> Agent {
        let inner: Arc<dyn Middleware> = Arc::new(match agent.workflow {
            Some(_) => Self::of_workflow(schema),
            None => Self::new(schema, &StructuredResponseOptions::default(), agent.model.info()),
        });
        let mut agent = agent.clone();
        let tools = Arc::make_mut(&mut agent.tools);
        for own in agent.stack.extract_if(.., |middleware| middleware.name == Self::NAME) {
            own.inner.tools().iter().for_each(|tool| tools.remove(tool.spec().name()));
        }
        for tool in inner.tools() {
            tools.add(tool.clone(), tool.spec());
        }
        // Outermost, since a response cache must see the schema in the request.
        agent.stack.insert(0, NamedMiddleware { name: Self::NAME.to_owned(), inner });
        agent
    }

    pub fn new(schema: Schema, options: &StructuredResponseOptions, model: &ModelInfo) -> Self {
        let is_native = is_of_object(schema.source()) && model.can_enforce(schema.source());
        let by_tool = options.strategy.map_or(!is_native, |strategy| strategy == Strategy::Tool);
        let tool = by_tool.then(|| Respond::new(schema.source()).into());
        Self { schema, tool, handle_errors: options.handle_errors }
    }

    fn parse(&self, reply: &Message) -> Result<Value, RunError> {
        if let Some(why) = reply.shortfall() {
            return Err(misfit(why.to_owned()));
        }
        let value = serde_json::from_str(&reply.text()).map_err(|error| misfit(format!("it is not JSON ({error})")))?;
        self.schema.check(&value).map_err(misfit)?;
        Ok(value)
    }

    fn remind(&self, tool: &str, runtime: &Runtime) -> Result<Flow, RunError> {
        let given = runtime.get(REMINDERS_KEY).and_then(|count| count.as_u64()).unwrap_or(0);
        if given >= REMINDERS || !self.handle_errors {
            return Err(misfit(format!("the model did not call `{tool}`")));
        }
        runtime.change_key(KeyChange::private(REMINDERS_KEY, Reducer::Replace, (given + 1).into()));
        runtime.put_message(Message::human(format!("{NOTICE_MARK} Give your answer by calling `{tool}`.")));
        Ok(Flow::Model)
    }
}

fn misfit(cause: String) -> RunError {
    RunError::failed("StructuredOutputError", format!("the answer does not fit `response_format`: {cause}"))
}

fn is_of_object(schema: &Value) -> bool {
    schema["type"] == "object"
}

fn answer(value: Value) -> KeyChange {
    KeyChange::public(StructuredResponse::KEY, Reducer::Replace, value)
}

#[async_trait]
impl Middleware for StructuredResponse {
    fn hooks(&self) -> &[Hook] {
        match self.tool {
            Some(_) => &[Hook::BeforeAgent, Hook::BeforeModel, Hook::AfterModel],
            None => &[Hook::BeforeAgent, Hook::AfterModel],
        }
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.tool.iter().map(|tool| tool.clone() as _).collect()
    }

    /// An earlier run's answer must not pass for this one's.
    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let resets = [answer(Value::Null), KeyChange::private(REMINDERS_KEY, Reducer::Replace, Value::Null)];
        resets
            .into_iter()
            .filter(|reset| runtime.get(&reset.name).is_some())
            .for_each(|reset| runtime.change_key(reset));
        Ok(Flow::Continue)
    }

    async fn before_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let messages = runtime.messages();
        let mut results = messages.iter().rev().map_while(|message| Some((&message.name, message.answer()?)));
        let tool = self.tool.as_ref().map(|tool| tool.spec.name());
        let answered = results.any(|(name, answer)| name.as_deref() == tool && !answer.failed);
        Ok(if answered { Flow::End } else { Flow::Continue })
    }

    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        match self.tool {
            Some(_) => request.must_call_tool = request.model.info().forced_tool_choice,
            None => request.response_schema = Some(self.schema.source().clone()),
        }
        next.run(request).await
    }

    async fn after_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let reply = runtime.messages().iter().rfind(|message| message.generation().is_some()).cloned();
        match (reply.filter(|reply| reply.calls().is_empty()), &self.tool) {
            (None, _) => {}
            (Some(_), Some(tool)) => return self.remind(tool.spec.name(), runtime),
            (Some(reply), None) => {
                let value = offload_if_large(reply.weight(), || self.parse(&reply)).await?;
                runtime.change_key(answer(value));
            }
        }
        Ok(Flow::Continue)
    }

    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        let is_strict = !self.handle_errors && self.tool.as_ref().is_some_and(|tool| tool.spec.name() == call.name);
        let output = next.run(call).await?;
        if is_strict && output.failed { Err(misfit(output.content.text().into_owned())) } else { Ok(output) }
    }
}

/// The tool whose arguments are the answer.
struct Respond {
    spec: ToolSpec,
    /// Arguments must be an object, so any other answer is passed as `value`.
    wrapped: bool,
}

impl Respond {
    fn new(schema: &Value) -> Self {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let title = schema["title"].as_str().filter(|title| !title.is_empty()).unwrap_or(StructuredResponse::KEY);
        let name: String = title.chars().take(64).map(|c| if is_allowed(c) { c } else { '_' }).collect();
        let about = schema["description"].as_str().unwrap_or_default();
        let description = format!("Give your final answer. Call this once, when all other work is done. {about}");
        let wrapped = !is_of_object(schema);
        let parameters = if wrapped { wrap(schema) } else { schema.clone() };
        Self { spec: ToolSpec::new(name, description.trim_end(), parameters), wrapped }
    }
}

fn wrap(schema: &Value) -> Value {
    let mut wrapper = json!({ "type": "object", "required": ["value"] });
    set_property(&mut wrapper, "value", schema);
    wrapper
}

#[async_trait]
impl Tool for Respond {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let name = self.spec.name();
        if runtime.is_called_twice(name) {
            return Ok(ToolOutput::refusal(format!("No answer was taken. Call `{name}` once, with one answer.")));
        }
        let value = if self.wrapped { args.get("value").cloned().unwrap_or_default() } else { args.clone().into() };
        runtime.change_key(answer(value));
        Ok(ToolOutput::success("Your answer was recorded."))
    }
}
