//! A thread's state and its history.

use std::ops::Bound::{Excluded, Included, Unbounded};

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Path, Query},
    reply::{json, large_json, streamed_json},
    threads::newest,
};
use crate::{
    base::{CheckpointId, EntryId, MessageId, Namespace, RunId, ThreadId, contains},
    service::{AsNode, ServiceError, StateChange},
    thread::{FileTree, View},
    wire::{self, CheckpointRef, HistoryRequest, Limit},
};

/// How many checkpoints a search of history by metadata looks up at a time, after its first page.
const SEARCHED_AT_ONCE: usize = 500;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct StateQuery {
    /// Only this many of the newest messages. All, if absent.
    last_messages: Option<u32>,
    /// Leaves `files` empty.
    without_files: bool,
}

pub(super) async fn get_state(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Query(query): Query<StateQuery>,
) -> ApiResult {
    let thread = api.service.thread(&caller.scope, id).await?;
    let (mut view, memory) = newest(&api, &thread).await?.split();
    if let Some(count) = query.last_messages {
        let all = &view.agent.messages;
        view.agent.messages = all[all.len().saturating_sub(count as usize)..].to_vec().into();
    }
    if query.without_files {
        view.files = FileTree::default();
    }
    let is_cut = query.last_messages.is_some() || query.without_files;
    let weight = if is_cut { view.weight() } else { memory.weight() };
    large_json(weight, || wire::State::new(id, &view)).await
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
    let thread = api.service.thread(&caller.scope, id).await?;
    if which == CheckpointRef::default() {
        let view = newest(api, &thread).await?;
        return large_json(view.weight(), || wire::State::new(id, &view)).await;
    }
    let mut history = api.service.history(thread.key).await?;
    let checkpoint = match which.id {
        Some(named) => Some(named),
        None => history.checkpoints(&which.namespace, .., 1).await?.pop(),
    };
    let checkpoint = checkpoint.ok_or_else(|| ServiceError::not_found("namespace", &which.namespace))?;
    let agent = history.owner_of(checkpoint).await?.ok_or_else(|| ServiceError::not_found("checkpoint", checkpoint))?;
    let view = history.view(&agent, checkpoint).await?;
    large_json(view.weight(), || wire::State::new(id, &view)).await
}

pub(super) async fn update_state(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Body(update): Body<wire::StateUpdate>,
) -> ApiResult {
    let checkpoint = api.service.update_state(&caller.scope, id, state_change(update)?).await?;
    json(wire::StateUpdated::from(wire::Checkpoint::new(id, &Namespace::ROOT, checkpoint)))
}

pub(super) fn state_change(update: wire::StateUpdate) -> ApiResult<StateChange> {
    let as_node = update.as_node.map(|name| match name.as_str() {
        "__start__" | "__input__" => Ok(AsNode::Start),
        "model" => Ok(AsNode::Model),
        "tools" => Ok(AsNode::Tools),
        "__end__" => Ok(AsNode::End),
        _ => {
            Err(ServiceError::bad_request(format!("`as_node`: there is no step `{name}`; use model, tools or __end__")))
        }
    });
    let from = update.checkpoint.unwrap_or_default();
    if !from.namespace.is_root() {
        return Err(ServiceError::bad_request("a subagent's state cannot be updated"));
    }
    Ok(StateChange {
        values: update.values.unwrap_or_default(),
        as_node: as_node.transpose()?,
        from: from.id.or(update.checkpoint_id),
    })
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
    api.service.check_metadata(&metadata)?;
    let thread = api.service.thread(&caller.scope, id).await?.key;
    let mut history = api.service.history(thread).await?;
    let mut owners = Vec::new();
    for named in checkpoint.id.into_iter().chain(before.id) {
        owners.push(history.owner_of(named).await?.ok_or_else(|| ServiceError::not_found("checkpoint", named))?);
    }
    let (agent, oldest, mut newest) = match checkpoint.id.zip(owners.into_iter().next()) {
        Some((only, owner)) => (owner, Included(only.entry), Included(only.entry)),
        None => (checkpoint.namespace, Unbounded, before.id.map_or(Unbounded, |before| Excluded(before.entry))),
    };
    let is_wanted = move |view: &View| {
        let own = view.agent.checkpoint.as_ref();
        metadata.is_empty() || own.is_some_and(|own| contains(&wire::checkpoint_metadata(id, own), &metadata))
    };
    streamed_json(|mut out| async move {
        let (mut room, mut batch_size) = (limit.0 as usize, limit.0 as usize);
        out.punctuation("[");
        while room > 0 {
            let batch = history.checkpoints(&agent, (oldest, newest), batch_size).await?;
            for checkpoint in &batch {
                let view = history.view(&agent, *checkpoint).await?;
                if is_wanted(&view) {
                    out.element(view.weight(), || serde_json::to_vec(&wire::State::new(id, &view))).await?;
                    room -= 1;
                }
                if room == 0 {
                    break;
                }
            }
            let Some(last) = batch.get(batch_size - 1) else { break };
            (newest, batch_size) = (Excluded(last.entry), SEARCHED_AT_ONCE);
        }
        out.punctuation("]");
        Ok(out)
    })
    .await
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
    /// A run from its parent forks the thread just ahead of the message.
    message_id: Option<String>,
}

pub(super) async fn list_changes(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    Query(query): Query<ChangesParameters>,
) -> ApiResult {
    let mut entries = EntryId::default()..query.before.map_or(EntryId(i64::MAX), |before| before.entry);
    if let Some(run) = query.run_id {
        let (first, last) = api.service.run(&caller.scope, id, run).await?.epochs.unwrap_or_default();
        entries = first.first_entry()..entries.end.min(last.next().first_entry());
    }
    let thread = api.service.thread(&caller.scope, id).await?.key;
    let mut history = api.service.history(thread).await?;
    let checkpoints = match query.message_id {
        Some(message) => Vec::from_iter(history.checkpoint_with(&MessageId::from(message.as_str())).await?),
        None => history.checkpoints(&Namespace::ROOT, entries, query.limit.0 as usize).await?,
    };
    streamed_json(|mut out| async move {
        out.punctuation("[");
        for checkpoint in checkpoints {
            if let Some(difference) = history.difference(checkpoint).await? {
                out.element(difference.weight(), || serde_json::to_vec(&wire::Change::from(&difference))).await?;
            }
        }
        out.punctuation("]");
        Ok(out)
    })
    .await
}
