//! Keeps requests inside the model's window. A summary changes what the model is sent, never the
//! thread's messages.

mod clip;
mod history;
mod limits;
mod meter;
mod options;
mod window;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use clip::Clipper;
use limits::{Keep, Limits, budget};
pub(super) use meter::Meter;
pub(crate) use options::SummarizationOptions;
use serde_json::json;
use window::Window;
use writer::Writer;

use super::filesystem::eviction;
use crate::{
    agent::{Middleware, NextModel, RunError, Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::{Object, OptionFault},
    fairness::offload_if_large,
    files::Files,
    model::{Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, ToolSpec},
    thread::Message,
};

pub(crate) struct Summarization {
    condenser: Arc<Condenser>,
    compact_tool: bool,
}

struct Condenser {
    files: Arc<Files>,
    limits: Limits,
    writer: Writer,
}

impl Summarization {
    /// `agent_model` is checked against the options. `writer` is `options.model`, resolved.
    pub fn new(
        files: Arc<Files>,
        options: &SummarizationOptions,
        agent_model: &ModelInfo,
        writer: Option<Arc<dyn Model>>,
    ) -> Result<Self, OptionFault> {
        let limits = Limits::new(options, agent_model.context_window)?;
        let writer = Writer { model: writer, prompt: options.summary_prompt.clone() };
        Ok(Self { condenser: Condenser { files, limits, writer }.into(), compact_tool: options.compact_tool })
    }
}

#[async_trait]
impl Middleware for Summarization {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.compact_tool.then(|| Arc::new(Compact(self.condenser.clone())) as _).into_iter().collect()
    }

    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        let (condenser, runtime, model) = (&self.condenser, next.runtime(), &request.model);
        let meter = Meter::new(model.info(), request.system.iter().map(|part| &*part.text), request.tools.iter());
        let summary = runtime.read(|state| state.summary.clone());
        let messages = std::mem::take(&mut request.messages);
        let (mut window, tokens) = offload_if_large(Meter::cost(&messages), || {
            let mut window = Window::new(messages, summary, meter);
            let tokens = condenser.shorten(&mut window);
            (window, tokens)
        })
        .await;
        condenser.fit(&mut window, tokens, model, runtime).await?;

        match next.run(ModelRequest { messages: window.messages(), ..request.clone() }).await {
            Err(RunError::Model(overflow)) if overflow.kind == ModelErrorKind::ContextOverflow => {
                if !condenser.recover(&mut window, model, runtime).await? {
                    return Err(overflow.into());
                }
                next.run(ModelRequest { messages: window.messages(), ..request }).await
            }
            reply => reply,
        }
    }
}

impl Condenser {
    /// Shortens old arguments if that is due, and gives the estimate of what is left.
    fn shorten(&self, window: &mut Window) -> u64 {
        let mut tokens = window.tokens();
        if let Some(shorten) = &self.limits.shorten
            && shorten.trigger.is_reached(tokens, window.message_count())
        {
            window.shorten_arguments(shorten.in_steps(window.cut(shorten.keep)), shorten.max_chars);
            tokens = window.tokens();
        }
        tokens
    }

    /// Does as little as it takes to bring the estimate, `tokens`, under the trigger and the budget.
    async fn fit(
        &self,
        window: &mut Window,
        tokens: u64,
        model: &Arc<dyn Model>,
        runtime: &Runtime,
    ) -> Result<(), RunError> {
        let budget = budget(model.info()).unwrap_or(u64::MAX);
        if tokens <= budget && !self.limits.trigger.is_reached(tokens.max(window.reported), window.message_count()) {
            return Ok(());
        }
        match self.summarize(window, self.limits.keep, model, runtime).await {
            Err(error) if tokens <= budget => {
                tracing::warn!("{error}; the request still fits, and goes without a summary")
            }
            Err(error) => return Err(error),
            Ok(_) => {}
        }
        Clipper { files: &self.files, runtime, model: model.info() }.to_fit(window, budget).await;
        match window.tokens() {
            tokens if tokens > budget => Err(ModelError::new(
                ModelErrorKind::ContextOverflow,
                format!(
                    "the request is about {tokens} tokens even after summarizing and clipping, of which the prompt \
                     and tools are {}, and `{}` has room for {budget}",
                    window.meter.request(&[]),
                    model.info().name
                ),
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// After the provider has refused a request as too long. False if it cannot be made smaller.
    async fn recover(&self, window: &mut Window, model: &Arc<dyn Model>, runtime: &Runtime) -> Result<bool, RunError> {
        let refused = window.tokens();
        self.summarize(window, self.limits.keep, model, runtime).await?;
        Clipper { files: &self.files, runtime, model: model.info() }.after_overflow(window, refused).await;
        if window.tokens() >= refused {
            self.summarize(window, Keep::Messages(1), model, runtime).await?;
        }
        Ok(window.tokens() < refused)
    }

    /// Replaces all that `keep` does not spare, and says how many messages that was.
    async fn summarize(
        &self,
        window: &mut Window,
        keep: Keep,
        model: &Arc<dyn Model>,
        runtime: &Runtime,
    ) -> Result<usize, RunError> {
        // However much `keep` asks for, the summary needs some room beside it.
        let room = budget(model.info()).map_or(u64::MAX, |budget| budget.saturating_sub(window.meter.request(&[])));
        let count = window.cut(keep).max(window.cut(Keep::Tokens(room / 4 * 3)));
        if count == 0 {
            return Ok(0);
        }
        let earlier = window.summary.iter().map(|summary| &summary.message);
        let replaced: Vec<_> = earlier.chain(&window.kept[..count]).cloned().collect();
        let bytes = replaced.iter().map(|message| message.weight()).sum();
        let transcript = offload_if_large(bytes, || history::transcript(&self.files, &replaced)).await;
        let text = self.writer.summarize(model, &transcript, runtime).await?;

        // Only now, so that a summary that fails leaves nothing to be saved twice.
        let mut originals: Vec<_> = runtime.messages().iter().skip(window.cutoff()).take(count).cloned().collect();
        eviction::preview_user_messages(&mut originals, model.info());
        let file = history::save(&self.files, runtime, &originals).await.map(String::from);
        let pointer = file.as_ref().map(|file| format!(" Their full text is in {file}, should you need a detail."));
        let message = Message::human(format!(
            "The earlier turns of this conversation were condensed into this summary.{}\n\n<summary>\n{text}\n</summary>",
            pointer.unwrap_or_default()
        ));
        runtime.set_summary(window.condense(count, message, file)).await;
        Ok(count)
    }
}

/// `compact_conversation`.
struct Compact(Arc<Condenser>);

#[async_trait]
impl Tool for Compact {
    fn spec(&self) -> ToolSpec {
        let description = "Replace the older part of this conversation with a summary, to free up context. \
                           Use it when a piece of work is finished and its details are no longer needed.";
        ToolSpec::new("compact_conversation", description, json!({ "type": "object", "properties": {} }))
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    /// Two at once would both replace the same messages.
    fn is_serial(&self) -> bool {
        true
    }

    async fn call(&self, _: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let (Self(condenser), agent) = (self, runtime.agent());
        let (summary, prompt) = runtime.read(|state| (state.summary.clone(), state.prompt.clone()));
        let system = prompt.values().chain([&agent.prompt]).map(|part| &**part);
        let meter = Meter::new(agent.model.info(), system, runtime.tools().offered());
        let mut messages = runtime.messages().to_vec();
        eviction::preview_user_messages(&mut messages, agent.model.info());
        let mut window = Window::new(messages, summary, meter);

        let tokens = window.tokens().max(window.reported);
        let count = match condenser.limits.trigger.is_reached(tokens.saturating_mul(2), window.message_count() * 2) {
            true => condenser.summarize(&mut window, condenser.limits.keep, &agent.model, runtime).await,
            false => Ok(0),
        };
        match count {
            Ok(0) => Ok(ToolOutput::success("There is nothing to do: the conversation is still short.")),
            Ok(count) => Ok(ToolOutput::success(format!("{count} earlier messages were replaced by a summary."))),
            Err(cause) => Err(ToolError::Failed(format!("No summary could be made: {cause}"))),
        }
    }
}
