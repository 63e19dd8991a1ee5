//! A thread's state, its history and its messages.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::{
    Api, ApiError, ApiResult, Caller,
    extract::{Body, Path, Query},
    reply::json,
    threads::newest,
};
use crate::{
    runs::AsNode,
    thread::{CallId, ChangesQuery, CheckpointId, HistoryQuery, MessageId, Namespace, RunId, ThreadId, View},
    wire::{self, CheckpointRef, HistoryRequest, Limit},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct StateQuery {
    /// Only this many of the newest messages. All, if absent.
    last_messages: Option<u32>,
}

pub(super) async fn get_state(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Query(query): Query<StateQuery>,
) -> ApiResult {
    let mut view = newest(&api, &api.store().thread(&caller.scope, id).await?).await?;
    if let Some(count) = query.last_messages {
        let all = &view.agent.messages;
        view.agent.messages = all[all.len().saturating_sub(count as usize)..].to_vec().into();
    }
    json(wire::State::new(id, &view))
}

pub(super) async fn get_old_state(
    State(api): State<Api>,
    caller: Caller,
    Path((id, checkpoint)): Path<(ThreadId, CheckpointId)>,
) -> ApiResult {
    state_at(&api, &caller, id, CheckpointRef { id: Some(checkpoint), ..CheckpointRef::default() }).await
}

pub(super) async fn find_state(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Body(request): Body<wire::StateRequest>,
) -> ApiResult {
    state_at(&api, &caller, id, request.checkpoint).await
}

async fn state_at(api: &Api, caller: &Caller, id: ThreadId, which: CheckpointRef) -> ApiResult {
    let thread = api.store().thread(&caller.scope, id).await?;
    if which == CheckpointRef::default() {
        return json(wire::State::new(id, &newest(api, &thread).await?));
    }
    let tree = api.store().commits(thread.key).await?.tree;
    let checkpoint = which.id.or_else(|| tree.checkpoints(&which.namespace).next());
    let checkpoint = checkpoint.ok_or_else(|| ApiError::not_found("namespace", &which.namespace))?;
    json(wire::State::new(id, &tree.view(checkpoint).ok_or_else(|| ApiError::not_found("checkpoint", checkpoint))?))
}

pub(super) async fn update_state(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Body(update): Body<wire::StateUpdate>,
) -> ApiResult {
    let checkpoint = apply(&api, &caller, id, update).await?;
    json(wire::StateUpdated::from(wire::Checkpoint::new(id, &Namespace::ROOT, checkpoint)))
}

pub(super) async fn apply(
    api: &Api,
    caller: &Caller,
    id: ThreadId,
    update: wire::StateUpdate,
) -> ApiResult<CheckpointId> {
    let as_node = update.as_node.map(|name| match name.as_str() {
        "__start__" | "__input__" => Ok(AsNode::Start),
        "model" => Ok(AsNode::Model),
        "tools" => Ok(AsNode::Tools),
        "__end__" => Ok(AsNode::End),
        _ => Err(ApiError::BadRequest(format!("`as_node`: there is no step `{name}`; use model, tools or __end__"))),
    });
    let from = update.checkpoint.unwrap_or_default();
    if !from.namespace.is_root() {
        return Err(ApiError::BadRequest("a subagent's state cannot be updated".to_owned()));
    }
    let thread = api.store().thread(&caller.scope, id).await?;
    let values = api.runs.plan_update(&thread, update.values.unwrap_or_default())?;
    Ok(api.runs.update_state(&caller.scope, id, values, as_node.transpose()?, from.id.or(update.checkpoint_id)).await?)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct HistoryParameters {
    limit: Limit,
    /// Only checkpoints older than this one.
    #[schemars(with = "Option<Uuid>")]
    before: Option<CheckpointId>,
}

pub(super) async fn list_history(
    api: State<Api>,
    caller: Caller,
    id: Path<ThreadId>,
    Query(HistoryParameters { limit, before }): Query<HistoryParameters>,
) -> ApiResult {
    let before = CheckpointRef { id: before, ..CheckpointRef::default() };
    search_history(api, caller, id, Body(HistoryRequest { limit, before, ..HistoryRequest::default() })).await
}

pub(super) async fn search_history(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Body(request): Body<HistoryRequest>,
) -> ApiResult {
    let HistoryRequest { limit, before, metadata, checkpoint } = request;
    let thread = api.store().thread(&caller.scope, id).await?;
    let tree = api.store().commits(thread.key).await?.tree;
    if let Some(unknown) = checkpoint.id.into_iter().chain(before.id).find(|named| tree.owner_of(*named).is_none()) {
        return Err(ApiError::not_found("checkpoint", unknown));
    }
    let wanted = |view: &View| {
        let own = view.agent.checkpoint.as_ref();
        metadata.is_empty() || own.is_some_and(|own| wire::contains(&wire::checkpoint_metadata(id, own), &metadata))
    };
    let query = HistoryQuery { namespace: checkpoint.namespace, before: before.id, limit: limit.0 as usize };
    let views = match checkpoint.id {
        Some(only) => tree.view(only).into_iter().filter(wanted).collect(),
        None => tree.history(&query, wanted),
    };
    json(views.iter().map(|view| wire::State::new(id, view)).collect::<Vec<_>>())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ChangesParameters {
    limit: Limit<50>,
    /// Only checkpoints older than this one.
    #[schemars(with = "Option<Uuid>")]
    before: Option<CheckpointId>,
    /// Only the checkpoints that this run made.
    run_id: Option<RunId>,
    /// Only the checkpoint of the current branch that brought this message. The other parameters are then unused.
    message_id: Option<String>,
}

pub(super) async fn list_changes(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Query(query): Query<ChangesParameters>,
) -> ApiResult {
    let epochs = match query.run_id {
        Some(run) => Some(api.store().run(&caller.scope, id, run).await?.epochs.unwrap_or_default()),
        None => None,
    };
    let epochs = epochs.map(|(first, last)| first..=last);
    let tree = api.store().commits(api.store().thread(&caller.scope, id).await?.key).await?.tree;
    let differences = match query.message_id {
        Some(message) => Vec::from_iter(tree.change_of(&MessageId::from(message.as_str()))),
        None => tree.changes(&ChangesQuery { epochs, before: query.before, limit: query.limit.0 as usize }),
    };
    json(differences.iter().map(wire::Change::from).collect::<Vec<_>>())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct MessagesQuery {
    limit: Limit<50>,
    /// The messages just before this one. With no cursor, the newest.
    before: Option<String>,
    /// The messages just after this one.
    after: Option<String>,
    /// The conversation of the subagent that this `task` call started, in place of the main agent's.
    tool_call_id: Option<String>,
}

pub(super) async fn list_messages(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Query(query): Query<MessagesQuery>,
) -> ApiResult {
    let thread = api.store().thread(&caller.scope, id).await?;
    let agent = match query.tool_call_id {
        None => api.runs.state(&thread).await?.main().clone(),
        Some(call) => (api.store().commits(thread.key).await?.tree.delegate_of(&CallId::from(call.as_str())))
            .ok_or_else(|| ApiError::NotFound(format!("no subagent was started by a call `{call}`")))?,
    };
    let (all, limit) = (&agent.messages, query.limit.0 as usize);
    let position =
        |cursor: &str| agent.position(&MessageId::from(cursor)).ok_or_else(|| ApiError::not_found("message", cursor));
    let (page, next) = match (query.before, query.after) {
        (Some(_), Some(_)) => return Err(ApiError::Invalid("give `before` or `after`, not both".to_owned())),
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
    let messages = page.iter().map(|message| wire::Message::from(&**message)).collect();
    json(wire::MessagePage { messages, next: next.map(|message| &*message.id), total: all.len() })
}
