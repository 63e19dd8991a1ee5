//! Asks for cache breakpoints. The adapter of an API that has them places them.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    agent::{Middleware, NextModel, RunError},
    model::{CacheTtl, ModelRequest},
    thread::Message,
};

/// Prompt caching on the Anthropic API.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PromptCaching {
    /// How long the provider keeps a prefix. `1h` costs more to write. Default: `5m`.
    pub ttl: CacheTtl,
}

#[async_trait]
impl Middleware for PromptCaching {
    async fn wrap_model_call(&self, request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        next.run(ModelRequest { cache: Some(self.ttl), ..request }).await
    }
}
