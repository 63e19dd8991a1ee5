//! The trait that each middleware implements, and the calls with which one goes on to the next.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{RunError, Runtime, Tool, ToolOutput, calls, coerce_call, messages_as_sent, reply::ReplyWriter};
use crate::{
    fairness::catch_panic,
    model::{ModelError, ModelRequest, ToolSpec, Unwatched},
    thread::{Message, Role, ToolCall, Work},
};

/// One middleware. `before_*` hooks run from the first middleware to the last and `after_*` hooks
/// back again. The first middleware's wrappers are outermost.
///
/// What a hook changes through its [`Runtime`] is journaled when it returns. After a crash, a hook
/// may run again. A panic fails the run with a `MiddlewareError` that names the hook, except in `wrap_tool_call`,
/// where it is the call's error result.
#[async_trait]
pub trait Middleware: Send + Sync {
    /// Which of the four before and after hooks it has. Only those are called.
    fn hooks(&self) -> &[Hook] {
        &[]
    }

    /// Tools that it gives the agent.
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Vec::new()
    }

    /// Fixed text that it adds to the system prompt.
    fn prompt(&self) -> Option<String> {
        None
    }

    /// Once after each new input.
    async fn before_agent(&self, _runtime: &Runtime) -> Result<Flow, RunError> {
        Ok(Flow::Continue)
    }

    /// Before each model call.
    async fn before_model(&self, _runtime: &Runtime) -> Result<Flow, RunError> {
        Ok(Flow::Continue)
    }

    /// Around each model call. Changes to the request are not stored.
    async fn wrap_model_call(&self, request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        next.run(request).await
    }

    /// After each reply, which is then the last message.
    async fn after_model(&self, _runtime: &Runtime) -> Result<Flow, RunError> {
        Ok(Flow::Continue)
    }

    /// Around each tool call. Arguments, permissions and approval are checked further in.
    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        next.run(call).await
    }

    /// Sees the calls that a program makes in one turn, as `after_model` does a reply's, and may give each a refusal.
    #[doc(hidden)]
    fn screen_program_calls(
        &self,
        _: &[ToolCall],
        _refusals: &mut [Option<String>],
        _: &Runtime,
    ) -> Result<(), RunError> {
        Ok(())
    }

    /// When the agent would stop.
    async fn after_agent(&self, _runtime: &Runtime) -> Result<Flow, RunError> {
        Ok(Flow::Continue)
    }
}

/// The hooks that are nodes of the graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// [`Middleware::before_agent`]
    BeforeAgent,
    /// [`Middleware::before_model`]
    BeforeModel,
    /// [`Middleware::after_model`]
    AfterModel,
    /// [`Middleware::after_agent`]
    AfterAgent,
}

impl Hook {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BeforeAgent => "before_agent",
            Self::BeforeModel => "before_model",
            Self::AfterModel => "after_model",
            Self::AfterAgent => "after_agent",
        }
    }

    /// The middleware that have this hook, in the order that it runs.
    pub(super) fn implementers(self, stack: &[NamedMiddleware]) -> Vec<&NamedMiddleware> {
        let mut found: Vec<_> = stack.iter().filter(|middleware| middleware.inner.hooks().contains(&self)).collect();
        if matches!(self, Self::AfterModel | Self::AfterAgent) {
            found.reverse();
        }
        found
    }

    pub(super) async fn call(self, middleware: &NamedMiddleware, runtime: &Runtime) -> Result<Flow, RunError> {
        let hook = match self {
            Self::BeforeAgent => middleware.inner.before_agent(runtime),
            Self::BeforeModel => middleware.inner.before_model(runtime),
            Self::AfterModel => middleware.inner.after_model(runtime),
            Self::AfterAgent => middleware.inner.after_agent(runtime),
        };
        let called = catch_panic(hook, || format!("the hook `{}`", middleware.node(self))).await;
        called.map_err(|panic| RunError::failed("MiddlewareError", panic))?
    }
}

/// Where the loop goes after a hook. A jump skips the same hook of the remaining middleware.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// On, as usual.
    Continue,
    /// To the next model call.
    Model,
    /// To the calls of the latest reply that have no result.
    Tools,
    /// To the end, by way of the `after_agent` hooks.
    End,
}

/// A middleware, under the name that it has in one stack.
#[derive(Clone)]
pub(crate) struct NamedMiddleware {
    pub name: String,
    pub inner: Arc<dyn Middleware>,
}

impl NamedMiddleware {
    pub(super) fn node(&self, hook: Hook) -> String {
        format!("{}.{}", self.name, hook.name())
    }
}

/// The middleware further in, then the model. It is `Copy`, so that a retry can go inward twice.
#[derive(Clone, Copy)]
pub struct NextModel<'a> {
    pub(super) stack: &'a [NamedMiddleware],
    pub(super) runtime: &'a Runtime,
    pub(super) writer: Option<&'a Arc<ReplyWriter>>,
}

impl<'a> NextModel<'a> {
    /// The run that the call belongs to.
    pub fn runtime(&self) -> &'a Runtime {
        self.runtime
    }

    /// The same, but clients get the reply only once every middleware has returned it.
    pub fn without_streaming(self) -> Self {
        Self { writer: None, ..self }
    }

    /// The same, but clients get the reply's calls only once every middleware has returned it.
    pub(crate) fn without_streaming_calls(self) -> Self {
        self.writer.inspect(|writer| writer.hold_calls());
        self
    }

    /// Tells clients that the call has failed, and waits before it is made again.
    pub(crate) async fn pause_before_retry(self, error: &ModelError, pause: Duration) {
        self.writer.inspect(|writer| writer.restart());
        self.runtime.activation().retry_notices().send(error, pause);
        tokio::time::sleep(pause).await;
    }

    /// Goes inward.
    pub async fn run(self, mut request: ModelRequest) -> Result<Message, RunError> {
        if let Some((middleware, stack)) = self.stack.split_first() {
            let wrapper = middleware.inner.wrap_model_call(request, Self { stack, ..self });
            let called = catch_panic(wrapper, || format!("the hook `{}.wrap_model_call`", middleware.name)).await;
            return called.map_err(|panic| RunError::failed("MiddlewareError", panic))?;
        }
        let activation = self.runtime.activation();
        if activation.runs_workflow() {
            return Box::pin(activation.run_workflow(request.response_schema.is_some())).await;
        }
        activation.check_price(request.model.info())?;
        let sent = self.runtime.note_request(&request).await;
        request.messages = messages_as_sent(request.messages, &request.transcript);
        activation.check_budgets(Work::Model, self.runtime.call_index()).await?;
        let offered = request.tools.clone();
        let mut reply = match self.writer.map(|writer| writer.stream(request.model.info())) {
            Some(stream) => activation.complete(request, sent, None, stream).await?,
            None => activation.complete(request, sent, None, Unwatched).await?,
        };
        self.coerce_calls(&mut reply, &offered).await;
        Ok(reply)
    }

    /// Done before any middleware has the reply, so that hooks, the gate and the tool all see the same arguments.
    async fn coerce_calls(self, reply: &mut Message, offered: &[Arc<ToolSpec>]) {
        let Role::Ai(generation) = &mut reply.role else { return };
        for call in &mut generation.calls {
            let as_offered = offered.iter().find(|spec| spec.name() == call.name);
            if let Some(spec) = self.runtime.tools().spec(&call.name).or(as_offered) {
                coerce_call(call, spec.parameters()).await;
            }
            tokio::task::consume_budget().await;
        }
    }
}

/// The middleware further in, then the tool. It is `Copy`, so that a retry can go inward twice.
#[derive(Clone, Copy)]
pub struct NextTool<'a> {
    pub(super) stack: &'a [NamedMiddleware],
    pub(super) runtime: &'a Runtime,
}

impl<'a> NextTool<'a> {
    /// The run that the call belongs to.
    pub fn runtime(&self) -> &'a Runtime {
        self.runtime
    }

    /// Goes inward.
    pub async fn run(self, call: ToolCall) -> Result<ToolOutput, RunError> {
        let Some((middleware, stack)) = self.stack.split_first() else {
            return calls::innermost(call, self.runtime).await;
        };
        let wrapper = middleware.inner.wrap_tool_call(call, Self { stack, ..self });
        let called = catch_panic(wrapper, || format!("The middleware `{}`", middleware.name)).await;
        called.unwrap_or_else(|panic| Ok(ToolOutput::refusal(self.runtime.recover_from(panic))))
    }
}
