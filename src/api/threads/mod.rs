//! Making, finding and removing threads.

mod search;

use axum::{extract::State, http::HeaderMap};

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Path, header},
    reply::{json, large_json, no_content},
    state,
};
use crate::{
    base::{Namespace, ThreadId, object_weight},
    domain::{ErrorCode, NewThread, Thread},
    fairness::Held,
    thread::View,
    wire::{self, IfExists, PruneStrategy, ThreadSearch},
};

pub(super) async fn create_thread(
    State(api): State<Api>,
    caller: Caller,
    Body(new): Body<wire::ThreadCreate>,
) -> ApiResult {
    let updates = new.supersteps.into_iter().flat_map(|step| step.updates);
    let changes = updates.map(state::state_change).collect();
    let id = new.thread_id.unwrap_or_else(ThreadId::generate);
    let thread = NewThread { id, name: None, metadata: new.metadata, ttl: new.ttl.map(Into::into) };
    let thread = match new.if_exists {
        IfExists::Raise => api.service.create_thread(&caller.scope, thread, changes).await?,
        IfExists::DoNothing => api.service.ensure_thread(&caller.scope, thread, changes).await?,
    };
    show(&api, &thread).await
}

pub(super) async fn get_thread(State(api): State<Api>, caller: Caller, Path(id): Path<ThreadId>) -> ApiResult {
    show(&api, &api.service.thread(&caller.scope, id).await?).await
}

pub(super) async fn patch_thread(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    headers: HeaderMap,
    Body(patch): Body<wire::ThreadPatch>,
) -> ApiResult {
    let minimal = header(&headers, "prefer")?.is_some_and(|wish| wish.contains("return=minimal"));
    let thread = api.service.patch_thread(&caller.scope, id, patch.metadata, patch.ttl.map(Into::into)).await?;
    if minimal { no_content() } else { show(&api, &thread).await }
}

pub(super) async fn delete_thread(State(api): State<Api>, caller: Caller, Path(id): Path<ThreadId>) -> ApiResult {
    api.service.delete_thread(&caller.scope, id).await?;
    no_content()
}

pub(super) async fn copy_thread(State(api): State<Api>, caller: Caller, Path(id): Path<ThreadId>) -> ApiResult {
    show(&api, &api.service.copy_thread(&caller.scope, id).await?).await
}

pub(super) async fn prune_threads(
    State(api): State<Api>,
    caller: Caller,
    Body(prune): Body<wire::ThreadPrune>,
) -> ApiResult {
    let mut pruned_count = 0;
    for id in prune.thread_ids {
        let pruned = match prune.strategy {
            PruneStrategy::KeepLatest => api.service.prune(&caller.scope, id, 1).await,
            PruneStrategy::Delete => api.service.delete_thread(&caller.scope, id).await,
        };
        match pruned {
            Ok(()) => pruned_count += 1,
            Err(error) if matches!(error.code, ErrorCode::NotFound | ErrorCode::ThreadBusy) => {}
            Err(error) => return Err(error),
        }
    }
    json(wire::Pruned { pruned_count })
}

pub(super) async fn search_threads(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<ThreadSearch>,
) -> ApiResult {
    search::page(api, caller, search).await
}

pub(super) async fn count_threads(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<ThreadSearch>,
) -> ApiResult {
    search::count(api, caller, search).await
}

pub(super) async fn newest(api: &Api, thread: &Thread) -> ApiResult<Held<View>> {
    Ok(api.service.held_state(thread).await?.map(|state| state.view(&Namespace::ROOT)))
}

async fn show(api: &Api, thread: &Thread) -> ApiResult {
    let view = newest(api, thread).await?;
    large_json(view.weight() + object_weight(&thread.metadata), || wire::Thread::new(thread, &view)).await
}
