//! A conversation as a chat page reads it: its messages, their other versions, and those that are yet to join it.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::{
    Api, ApiResult, Caller,
    extract::{Path, Query},
    reply::{large_json, streamed_json},
};
use crate::{
    base::{CallId, CheckpointId, MessageId, ThreadId},
    service::{ServiceError, Speaker},
    wire::{self, Limit},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct BranchQuery {
    /// The branch that leads to this checkpoint, in place of the current one.
    #[schemars(with = "Option<Uuid>")]
    checkpoint_id: Option<CheckpointId>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct MessagesQuery {
    limit: Limit<50>,
    /// The messages just before this one. With no cursor, the newest. A cursor is a message's id, so new messages do
    /// not shift a page.
    before: Option<String>,
    /// The messages just after this one.
    after: Option<String>,
    /// The conversation of the subagent or program that this `task` or `eval` call started, in place of the main
    /// agent's.
    tool_call_id: Option<String>,
    /// The calls and results of the workflow that went to work after this message.
    workflow_after: Option<String>,
}

pub(super) async fn list_messages(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Query(query): Query<MessagesQuery>,
    Query(branch): Query<BranchQuery>,
) -> ApiResult {
    let speaker = match (query.tool_call_id, query.workflow_after) {
        (None, None) => Speaker::Main,
        (Some(call), None) => Speaker::StartedBy(CallId::from(call.as_str())),
        (None, Some(message)) => Speaker::WorkflowAfter(MessageId::from(message.as_str())),
        (Some(_), Some(_)) => return Err(ServiceError::invalid("give `tool_call_id` or `workflow_after`, not both")),
    };
    let agent = api.service.conversation_of(&caller.scope, id, &speaker, branch.checkpoint_id).await?;
    let (all, limit) = (&agent.messages, query.limit.0 as usize);
    let position = |cursor: &str| {
        agent.position(&MessageId::from(cursor)).ok_or_else(|| ServiceError::not_found("message", cursor))
    };
    let (page, next) = match (query.before, query.after) {
        (Some(_), Some(_)) => return Err(ServiceError::invalid("give `before` or `after`, not both")),
        (None, Some(after)) => {
            let later = &all[position(&after)? + 1..];
            let page = &later[..limit.min(later.len())];
            (page, page.last().filter(|_| later.len() > limit))
        }
        (before, None) => {
            let earlier = &all[..before.map_or(Ok(all.len()), |before| position(&before))?];
            let page = &earlier[earlier.len().saturating_sub(limit)..];
            (page, page.first().filter(|_| earlier.len() > limit))
        }
    };
    let show = || wire::MessagePage {
        messages: page.iter().map(|message| wire::Message::from(&**message)).collect(),
        next: next.map(|message| &*message.id),
        total: all.len(),
    };
    large_json(page.iter().map(|message| message.weight()).sum(), show).await
}

pub(super) async fn list_message_versions(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Query(branch): Query<BranchQuery>,
) -> ApiResult {
    let versions = api.service.versions_of_messages(&caller.scope, id, branch.checkpoint_id).await?;
    let weight = versions.iter().map(|versions| size_of_val(&*versions.ends)).sum();
    large_json(weight, || versions.iter().map(wire::MessageVersions::from).collect::<Vec<_>>()).await
}

pub(super) async fn list_queue(State(api): State<Api>, caller: Caller, Path(id): Path<ThreadId>) -> ApiResult {
    let queue = api.service.queue(&caller.scope, id).await?;
    streamed_json(|mut out| async move {
        out.punctuation("[");
        for place in 0..queue.len() {
            for queued in queue.messages_of(place).await?.iter() {
                let message = || (&*queued.message).into();
                let shown = || wire::QueuedMessage { run_id: queued.run, steers: queued.steers, message: message() };
                out.element(queued.message.weight(), || serde_json::to_vec(&shown())).await?;
            }
        }
        out.punctuation("]");
        Ok(out)
    })
    .await
}
