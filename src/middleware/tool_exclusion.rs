//! Hides excluded tools that an outer middleware has put in a request. The toolbox never admits them.

use async_trait::async_trait;

use crate::{
    agent::{Middleware, NextModel, RunError},
    model::ModelRequest,
    thread::Message,
};

pub(crate) struct ToolExclusion;

#[async_trait]
impl Middleware for ToolExclusion {
    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        request.tools.retain(|spec| !next.runtime().tools().excluded.contains(spec.name()));
        next.run(request).await
    }
}
