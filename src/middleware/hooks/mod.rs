//! A user's own middleware, outside Rust. Each hook is sent the run as JSON and answers with what to do.

mod exchange;
mod python;
mod script;
mod webhook;

use std::sync::Arc;

use async_trait::async_trait;
use exchange::{Answer, OnError, Point};
pub(crate) use python::PythonHookOptions;
pub(crate) use script::ScriptOptions;
use serde_json::{Value, json};
pub(crate) use webhook::WebhookHookOptions;

use super::ToolNames;
use crate::{
    agent::{Flow, Gate, Hook, Middleware, NextTool, RunError, Runtime, ToolOutput, edit_of_rewritten},
    base::{OptionFault, value_weight},
    fairness::offload_if_large,
    thread::ToolCall,
};

/// A reason for asking is cut to this, since each is stored and a reply may have a thousand calls.
const MAX_REASON_CHARS: usize = 2_000;

/// Whatever answers the hooks.
#[async_trait]
trait Responder: Send + Sync {
    /// The error says why there is no answer. Clients and the model may read it.
    async fn answer(&self, point: Point, input: Value) -> Result<Value, String>;
}

pub(crate) struct Hooks {
    settings: Settings,
    /// Those of its points that are nodes of the graph.
    nodes: Vec<Hook>,
    responder: Box<dyn Responder>,
    /// Says who decides when a hook answers `ask`.
    gate: Arc<dyn Gate>,
}

struct Settings {
    name: String,
    points: Vec<Point>,
    tools: Option<ToolNames>,
    last_messages: Option<usize>,
    on_error: OnError,
}

impl Hooks {
    fn new(settings: Settings, responder: impl Responder + 'static, gate: Arc<dyn Gate>) -> Result<Self, OptionFault> {
        let name = &settings.name;
        if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter)) {
            return Err(OptionFault::new("name", "a middleware's name is made of letters, digits, `_` and `-`"));
        }
        if settings.points.is_empty() {
            return Err(OptionFault::new("", format!("`{name}` has no hook; give it any of: {}", Point::names())));
        }
        let nodes = settings.points.iter().filter_map(|point| point.node()).collect();
        Ok(Self { settings, nodes, responder: Box::new(responder), gate })
    }

    /// Calls a hook, and makes the changes and sends the events that it answers with. The error says
    /// why there is no usable answer, and then nothing has been changed.
    async fn consult(&self, point: Point, about: Value, runtime: &Runtime) -> Result<Answer, String> {
        self.exchange(point, about, runtime, |answer| answer.apply(runtime)).await
    }

    async fn exchange(
        &self,
        point: Point,
        about: Value,
        runtime: &Runtime,
        accept: impl FnOnce(Answer) -> Result<Answer, String> + Send,
    ) -> Result<Answer, String> {
        let Settings { name, last_messages, on_error, .. } = &self.settings;
        let messages = runtime.messages_to_show();
        let bytes =
            messages.iter().rev().take(last_messages.unwrap_or(usize::MAX)).map(|message| message.weight()).sum();
        drop(messages);
        let input = offload_if_large(bytes, || exchange::input(name, point, about, *last_messages, runtime)).await;
        let applied = match self.responder.answer(point, input).await {
            Ok(answer) => offload_if_large(value_weight(&answer), || accept(Answer::read(answer, point)?)).await,
            Err(cause) => Err(cause),
        };
        applied.or_else(|cause| {
            let fault = format!("the hook `{name}.{}` failed: {cause}", point.name());
            tracing::warn!(run = %runtime.run_id(), "{fault}");
            if *on_error == OnError::Ignore { Ok(Answer::default()) } else { Err(fault) }
        })
    }

    async fn at_node(&self, point: Point, runtime: &Runtime) -> Result<Flow, RunError> {
        let answer = self.consult(point, Value::Null, runtime).await;
        let answer = answer.map_err(|fault| RunError::failed("MiddlewareError", fault))?;
        match answer.refuse {
            Some(reason) => Err(RunError::failed("RefusedError", reason)),
            None => Ok(answer.jump_to.map_or(Flow::Continue, Into::into)),
        }
    }

    /// The hook has been given the call that a person's edit replaces, and must get to refuse the edit too.
    /// Nothing else of this second answer counts.
    async fn objection_to_edit(&self, call: &ToolCall, runtime: &Runtime) -> Option<String> {
        let edited = edit_of_rewritten(call, runtime).filter(|edited| self.watches(Point::BeforeTool, edited))?;
        let answer = self.exchange(Point::BeforeTool, json!({ "tool_call": shown(&edited) }), runtime, Ok).await;
        answer.map_or_else(Some, |answer| answer.refuse)
    }

    fn watches(&self, point: Point, call: &ToolCall) -> bool {
        let Settings { points, tools, .. } = &self.settings;
        points.contains(&point) && tools.as_ref().is_none_or(|tools| tools.has(&call.name))
    }
}

#[async_trait]
impl Middleware for Hooks {
    fn hooks(&self) -> &[Hook] {
        &self.nodes
    }

    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        self.at_node(Point::BeforeAgent, runtime).await
    }

    async fn before_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        self.at_node(Point::BeforeModel, runtime).await
    }

    async fn after_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        self.at_node(Point::AfterModel, runtime).await
    }

    async fn after_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        self.at_node(Point::AfterAgent, runtime).await
    }

    async fn wrap_tool_call(&self, mut call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        let runtime = next.runtime();
        let mut reason_to_ask = None;
        if self.watches(Point::BeforeTool, &call) {
            let answer = match self.consult(Point::BeforeTool, json!({ "tool_call": shown(&call) }), runtime).await {
                Err(reason) | Ok(Answer { refuse: Some(reason), .. }) => return Ok(refusal(&reason, runtime)),
                Ok(Answer { result: Some(result), .. }) => return Ok(ToolOutput::success(result)),
                Ok(answer) => answer,
            };
            if let Some(rewrite) = answer.tool_call {
                call = rewrite.of(call);
            }
            reason_to_ask = answer.ask.map(|reason| reason.chars().take(MAX_REASON_CHARS).collect::<String>());
        }
        let sent = self.watches(Point::AfterTool, &call).then(|| shown(&call));
        if sent.is_some() {
            runtime.withhold_output();
        }
        let output = match reason_to_ask {
            Some(reason) => {
                if let Some(objection) = self.objection_to_edit(&call, runtime).await {
                    return Ok(refusal(&objection, runtime));
                }
                next.run_if_approved(call, &*self.gate, &reason).await?
            }
            None => next.run(call).await?,
        };
        let Some(sent) = sent else { return Ok(output) };
        let result = json!({ "content": output.content, "status": if output.failed { "error" } else { "success" } });
        Ok(match self.consult(Point::AfterTool, json!({ "tool_call": sent, "result": result }), runtime).await {
            Err(reason) | Ok(Answer { refuse: Some(reason), .. }) => {
                ToolOutput::refusal(format!("The call was made, but its result is withheld: {reason}"))
            }
            // The artifact would still show clients what the hook took out.
            Ok(Answer { result: Some(content), .. }) => ToolOutput { content, artifact: None, ..output },
            Ok(_) => output,
        })
    }
}

fn shown(call: &ToolCall) -> Value {
    json!({ "id": call.id, "name": call.name, "args": call.args })
}

fn refusal(reason: &str, runtime: &Runtime) -> ToolOutput {
    if runtime.has_begun() {
        let cause =
            format!("This call was sent once, and its outcome is unknown. Sending it again was refused: {reason}");
        return ToolOutput::unknown_outcome(cause);
    }
    ToolOutput::refusal(format!("This call was refused, so it did not run: {reason}"))
}
