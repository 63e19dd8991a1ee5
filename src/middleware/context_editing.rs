//! Clears old tool results from a long request. The thread keeps them.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ToolNames, summarization::Meter};
use crate::{
    agent::{Middleware, NextModel, RunError},
    fairness::offload_if_large,
    model::ModelRequest,
    thread::{Message, Role},
};

/// Clears old tool results from long requests.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ContextEditing {
    /// Nothing is cleared from a request of up to this many tokens. Default: 100,000.
    pub trigger: u64,
    /// How many of the newest results stay. Default: 3.
    pub keep: usize,
    /// Clearing stops once this many tokens are saved. Default: 0, which clears all that it may.
    pub clear_at_least: u64,
    /// Also clears the arguments of those calls. Default: false.
    pub clear_tool_inputs: bool,
    /// Tools whose results stay.
    pub exclude_tools: ToolNames,
    /// What stands in a result's place. Default: `[cleared]`.
    pub placeholder: String,
}

impl Default for ContextEditing {
    fn default() -> Self {
        Self {
            trigger: 100_000,
            keep: 3,
            clear_at_least: 0,
            clear_tool_inputs: false,
            exclude_tools: ToolNames::default(),
            placeholder: "[cleared]".to_owned(),
        }
    }
}

impl ContextEditing {
    fn clear(&self, messages: &mut [Arc<Message>], meter: Meter) {
        let mut results: Vec<_> = messages.iter_mut().filter(|message| message.answer().is_some()).collect();
        results.truncate(results.len().saturating_sub(self.keep));
        results.retain(|result| !result.name.as_ref().is_some_and(|tool| self.exclude_tools.has(tool)));
        let (mut cleared, mut saved) = (HashSet::new(), 0);
        for result in results {
            let short = result.with_content(self.placeholder.as_str().into());
            saved += meter.message(result).saturating_sub(meter.message(&short));
            cleared.extend(short.answer().map(|answer| answer.call.clone()));
            *result = short.into();
            if (1..=saved).contains(&self.clear_at_least) {
                break;
            }
        }
        for message in messages.iter_mut().filter(|_| self.clear_tool_inputs) {
            if message.calls().iter().any(|call| cleared.contains(&call.id))
                && let Role::Ai(reply) = &mut Arc::make_mut(message).role
            {
                reply.calls.iter_mut().filter(|call| cleared.contains(&call.id)).for_each(|call| call.args.clear());
            }
        }
    }
}

#[async_trait]
impl Middleware for ContextEditing {
    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        let system = request.system.iter().map(|part| &*part.text);
        let meter = Meter::new(request.model.info(), system, request.tools.iter());
        offload_if_large(Meter::cost(&request.messages), || {
            if meter.request(&request.messages) > self.trigger {
                self.clear(&mut request.messages, meter);
            }
        })
        .await;
        next.run(request).await
    }
}
