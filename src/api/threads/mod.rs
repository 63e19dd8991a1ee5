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
    domain::{NewThread, Thread},
    fairness::Held,
    store::StoreError,
    thread::View,
    wire::{self, IfExists, PruneStrategy, ThreadSearch},
};

pub(super) async fn create_thread(
    State(api): State<Api>,
    caller: Caller,
    Body(new): Body<wire::ThreadCreate>,
) -> ApiResult {
    api.check_metadata(&new.metadata)?;
    let (store, scope, id) = (api.store(), &caller.scope, new.thread_id.unwrap_or_else(ThreadId::generate));
    let thread =
        match store.create_thread(scope, &NewThread { id, metadata: new.metadata, ttl: new.ttl.map(Into::into) }).await
        {
            Ok(thread) if new.supersteps.is_empty() => thread,
            Ok(_) => {
                for update in new.supersteps.into_iter().flat_map(|step| step.updates) {
                    if let Err(refusal) = state::apply(&api, &caller, id, update).await {
                        store.delete_thread(scope, id).await?;
                        return Err(refusal);
                    }
                }
                store.thread(scope, id).await?
            }
            Err(taken @ StoreError::Exists(_)) if new.if_exists == IfExists::DoNothing => {
                match store.thread(scope, id).await {
                    Err(StoreError::NotFound(_)) => Err(taken),
                    found => found,
                }?
            }
            Err(error) => return Err(error.into()),
        };
    show(&api, &thread).await
}

pub(super) async fn get_thread(State(api): State<Api>, caller: Caller, Path(id): Path<ThreadId>) -> ApiResult {
    show(&api, &api.store().thread(&caller.scope, id).await?).await
}

pub(super) async fn patch_thread(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<ThreadId>,
    headers: HeaderMap,
    Body(patch): Body<wire::ThreadPatch>,
) -> ApiResult {
    let minimal = header(&headers, "prefer")?.is_some_and(|wish| wish.contains("return=minimal"));
    let thread = api
        .store()
        .patch_thread(&caller.scope, id, patch.metadata, patch.ttl.map(Into::into), api.metadata_limit())
        .await?;
    if minimal { no_content() } else { show(&api, &thread).await }
}

pub(super) async fn delete_thread(State(api): State<Api>, caller: Caller, Path(id): Path<ThreadId>) -> ApiResult {
    api.runs.delete_thread(&caller.scope, id).await?;
    no_content()
}

pub(super) async fn copy_thread(State(api): State<Api>, caller: Caller, Path(id): Path<ThreadId>) -> ApiResult {
    show(&api, &api.runs.copy_thread(&caller.scope, id).await?).await
}

pub(super) async fn prune_threads(
    State(api): State<Api>,
    caller: Caller,
    Body(prune): Body<wire::ThreadPrune>,
) -> ApiResult {
    let mut pruned_count = 0;
    for id in prune.thread_ids {
        let pruned = match prune.strategy {
            PruneStrategy::KeepLatest => api.runs.prune(&caller.scope, id, 1).await,
            PruneStrategy::Delete => api.runs.delete_thread(&caller.scope, id).await,
        };
        match pruned {
            Ok(()) => pruned_count += 1,
            Err(StoreError::NotFound(_) | StoreError::Busy(_)) => {}
            Err(error) => return Err(error.into()),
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

pub(super) async fn newest(api: &Api, thread: &Thread) -> Result<Held<View>, StoreError> {
    Ok(api.runs.held_state(thread).await?.map(|state| state.view(&Namespace::ROOT)))
}

async fn show(api: &Api, thread: &Thread) -> ApiResult {
    let view = newest(api, thread).await?;
    large_json(view.weight() + object_weight(&thread.metadata), || wire::Thread::new(thread, &view)).await
}
