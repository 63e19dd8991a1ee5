//! Answers a model request that the same user has made before.

use std::time::Duration;

use async_trait::async_trait;
use serde::de::IgnoredAny;

use crate::{
    agent::{Middleware, NextModel, RunError, digest},
    fairness::offload_if_large,
    files::Host,
    model::ModelRequest,
    thread::{Message, Role},
};

pub(crate) struct ResponseCache {
    pub ttl: Duration,
}

#[async_trait]
impl Middleware for ResponseCache {
    async fn wrap_model_call(&self, request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        let runtime = next.runtime();
        let (services, owner) = (runtime.services(), &runtime.run().owner);
        let key = offload_if_large(request.weight(), || key(&runtime.agent().fingerprint, &request)).await;
        // A cache that cannot be reached only costs a model call.
        let kept = services.recall(owner, &key).await.inspect_err(|error| tracing::warn!(%error, "cache not read"));
        if let Some(reply) = kept.ok().flatten().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            runtime.count_cached_reply(request.model.info()).await;
            return Ok(free_of_charge(reply));
        }
        let wants_json = request.response_schema.is_some();
        let reply = next.run(request).await?;
        if is_sound(&reply, wants_json)
            && let Ok(bytes) = serde_json::to_vec(&reply)
            && let Err(error) = services.remember(owner, &key, bytes, self.ttl).await
        {
            tracing::warn!(%error, "cache not written");
        }
        Ok(reply)
    }
}

/// Covers what the model is sent, which leaves out message ids and usage. The fingerprint stands
/// for the model's settings.
fn key(fingerprint: &str, request: &ModelRequest) -> String {
    let model = request.model.info();
    let system: Vec<_> = request.system.iter().map(|part| &part.text).collect();
    let tools: Vec<_> = request.tools.iter().map(|t| (t.name(), t.description(), t.parameters_json())).collect();
    let messages = request.messages.iter().map(|message| {
        let speaker = match &message.role {
            Role::Human => "human",
            Role::System => "system",
            Role::Ai(_) => "ai",
            Role::Tool(_) => "tool",
        };
        let answer = message.answer().map(|answer| (&answer.call, answer.failed));
        (speaker, &message.name, &message.content, message.calls(), answer)
    });
    let asked = (system, tools, messages.collect::<Vec<_>>(), request.must_call_tool, &request.response_schema);
    let run_prompts: Vec<_> = request.transcript.iter().filter_map(|message| message.run_prompt.as_ref()).collect();
    digest(&(fingerprint, &model.provider, &model.name, asked, run_prompts))
}

/// A reply that went wrong must not be given again for the whole lifetime of the entry.
fn is_sound(reply: &Message, wants_json: bool) -> bool {
    let is_final = reply.calls().is_empty();
    reply.shortfall().is_none()
        && reply.calls().iter().all(|call| call.malformed.is_none())
        && !(wants_json && is_final && serde_json::from_str::<IgnoredAny>(&reply.text()).is_err())
}

fn free_of_charge(mut reply: Message) -> Message {
    if let Role::Ai(generation) = &mut reply.role {
        generation.usage = None;
    }
    reply
}
