//! Making, finding and removing threads.

use axum::{extract::State, http::HeaderMap};
use serde_json::Value;

use super::{
    Api, ApiError, ApiResult, Caller,
    extract::{Body, Path, header},
    reply::{Paging, json, no_content},
    state,
};
use crate::{
    store::{NewThread, Page, StoreError, ThreadOrder, ThreadQuery},
    thread::{Namespace, Object, Thread, ThreadId, View},
    wire::{self, IfExists, PruneStrategy, SortOrder, ThreadSearch, ThreadSort},
};

/// Each candidate's state has to be folded, so a `values` filter is for short lists.
const MAX_CANDIDATES: usize = 1000;

pub(super) async fn create_thread(
    State(api): State<Api>,
    caller: Caller,
    Body(new): Body<wire::ThreadCreate>,
) -> ApiResult {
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
    let thread = api.store().patch_thread(&caller.scope, id, patch.metadata, patch.ttl.map(Into::into)).await?;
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
    let paging = Paging::new(search.limit, search.offset);
    let found = if search.values.is_empty() {
        paging.found(api.store().search_threads(&caller.scope, &query(&search), paging.probe()).await?)
    } else {
        paging.cut(with_values(&api, &caller, &search).await?)
    };
    let selected = |field: &str| search.select.is_empty() || search.select.iter().any(|name| name == field);
    let needs_state = selected("values") || selected("interrupts") || !search.extract.is_empty();
    let mut views = Vec::new();
    for thread in &found.items {
        views.push(if needs_state { newest(&api, thread).await? } else { View::default() });
    }
    let threads = found.items.iter().zip(&views).map(|(thread, view)| wire::Thread::new(thread, view));
    if search.select.is_empty() && search.extract.is_empty() {
        return found.reply(threads.collect::<Vec<_>>());
    }
    let mut page = threads.map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
    for thread in &mut page {
        let extracted: Object =
            search.extract.iter().map(|(name, path)| (name.clone(), extract(thread, path))).collect();
        if let Value::Object(fields) = thread {
            fields.retain(|field, _| selected(field));
            fields.extend((!extracted.is_empty()).then(|| ("extracted".to_owned(), extracted.into())));
        }
    }
    found.reply(page)
}

pub(super) async fn count_threads(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<ThreadSearch>,
) -> ApiResult {
    if search.values.is_empty() {
        json(api.store().count_threads(&caller.scope, &query(&search)).await?)
    } else {
        json(with_values(&api, &caller, &search).await?.len())
    }
}

fn query(search: &ThreadSearch) -> ThreadQuery {
    ThreadQuery {
        metadata: search.metadata.clone(),
        title: search.title.clone().filter(|title| !title.is_empty()),
        status: search.status,
        ids: Some(search.ids.clone()).filter(|ids| !ids.is_empty()),
        order: match search.sort_by {
            ThreadSort::UpdatedAt => ThreadOrder::UpdatedAt,
            ThreadSort::CreatedAt => ThreadOrder::CreatedAt,
            ThreadSort::StateUpdatedAt => ThreadOrder::StateUpdatedAt,
            ThreadSort::Status => ThreadOrder::Status,
            ThreadSort::ThreadId => ThreadOrder::ThreadId,
        },
        ascending: search.sort_order == SortOrder::Asc,
    }
}

/// All the threads that a search with a `values` filter finds.
async fn with_values(api: &Api, caller: &Caller, search: &ThreadSearch) -> ApiResult<Vec<Thread>> {
    let page = Page { limit: MAX_CANDIDATES + 1, offset: 0 };
    let candidates = api.store().search_threads(&caller.scope, &query(search), page).await?;
    if candidates.len() > MAX_CANDIDATES {
        return Err(ApiError::Invalid(format!(
            "`values` can filter at most {MAX_CANDIDATES} threads; narrow the search by `metadata`, `status` or `ids`"
        )));
    }
    let mut matching = Vec::new();
    for thread in candidates {
        let values = serde_json::to_value(wire::Values::of(&newest(api, &thread).await?))?;
        if values.as_object().is_some_and(|values| wire::contains(values, &search.values)) {
            matching.push(thread);
        }
    }
    Ok(matching)
}

/// The value at a path such as `values.messages[-1].content`, or null.
fn extract(thread: &Value, path: &str) -> Value {
    let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    let found = steps.try_fold(thread, |value, step| match (value, step.parse::<isize>()) {
        (Value::Array(items), Ok(back @ ..0)) => items.get(items.len().checked_add_signed(back)?),
        (Value::Array(items), Ok(index)) => items.get(index.unsigned_abs()),
        _ => value.get(step),
    });
    found.cloned().unwrap_or_default()
}

pub(super) async fn newest(api: &Api, thread: &Thread) -> ApiResult<View> {
    Ok(api.runs.state(thread).await?.view(&Namespace::ROOT))
}

async fn show(api: &Api, thread: &Thread) -> ApiResult {
    json(wire::Thread::new(thread, &newest(api, thread).await?))
}
