//! Asks other models when the agent's own fails.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    agent::{Middleware, NextModel, RunError},
    base::OptionFault,
    model::{Model, ModelErrorKind, ModelRequest},
    thread::Message,
};

/// Models to turn to. Every call starts with the agent's own.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelFallbackOptions {
    /// Each as `provider:model`, in the order that they are tried. Their settings go in `provider_profiles`.
    pub models: Vec<String>,
    /// The kinds of error that lead to the next model. Default: all.
    pub fallback_on: Option<Vec<ModelErrorKind>>,
}

pub(crate) struct ModelFallback {
    models: Vec<Arc<dyn Model>>,
    kinds: Option<Vec<ModelErrorKind>>,
}

impl ModelFallback {
    /// `models` are those of the options, resolved.
    pub fn new(options: &ModelFallbackOptions, models: Vec<Arc<dyn Model>>) -> Result<Self, OptionFault> {
        if models.is_empty() {
            return Err(OptionFault::new("models", "there is nothing to fall back on; list a model"));
        }
        Ok(Self { models, kinds: options.fallback_on.clone() })
    }
}

#[async_trait]
impl Middleware for ModelFallback {
    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        for model in &self.models {
            match next.run(request.clone()).await {
                Err(RunError::Model(error)) if self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&error.kind)) => {
                    tracing::warn!(to = model.info().name, "{error}; falling back");
                    request.model = model.clone();
                }
                settled => return settled,
            }
        }
        next.run(request).await
    }
}
