//! Finding threads. A page is sent a thread at a time, since each may have a large state.

use indexmap::IndexMap;
use serde_json::Value;

use super::newest;
use crate::{
    api::{
        Api, ApiResult, Caller,
        paging::{Paging, Selection},
        reply::{JsonWriter, json, streamed_json},
    },
    base::{contains, value_weight},
    domain::{ErrorCode, Page, SortOrder, Thread, ThreadQuery},
    fairness::{Held, Permit, offload_if_large},
    service::{Listing, ServiceError},
    thread::{Failure, View},
    wire::{self, ThreadSearch},
};

/// Each candidate's state has to be folded, so a `values` filter is for short lists.
const MAX_CANDIDATES: usize = 1000;

pub(super) async fn page(api: Api, caller: Caller, search: ThreadSearch) -> ApiResult {
    let paging = Paging::new(search.limit, search.offset);
    let (page, threads) = if search.values.is_empty() {
        let threads = api.service.list_threads(&caller.scope, &query(&search), paging.probe()).await?;
        (paging.found(0..threads.len()), threads)
    } else {
        let (candidates, matching) = with_values(&api, &caller, &search).await?;
        (paging.cut(matching), candidates)
    };
    let (fields, paths) = (Selection::new(search.select), search.extract);
    let needs_state = fields.has("values") || fields.has("interrupts") || !paths.is_empty();
    let reply = streamed_json(|mut out| async move {
        out.punctuation("[");
        for place in page.items {
            let Some(thread) = threads.readable(place).await? else { continue };
            let (thread, view) = if needs_state { with_state(&api, thread).await? } else { (thread, Held::default()) };
            let (shown, weight) = (|| wire::Thread::new(&thread, &view), thread.weight() + view.weight());
            if paths.is_empty() {
                out.element(weight, || fields.encode(shown())).await?;
            } else {
                let thread = to_value(weight, shown).await?;
                write_extracted(&mut out, &thread, &fields, &paths).await?;
            }
        }
        out.punctuation("]");
        Ok(out)
    });
    page.next.tell(reply.await)
}

pub(super) async fn count(api: Api, caller: Caller, search: ThreadSearch) -> ApiResult {
    if search.values.is_empty() {
        json(api.service.count_threads(&caller.scope, &query(&search)).await?)
    } else {
        json(with_values(&api, &caller, &search).await?.1.len())
    }
}

fn query(search: &ThreadSearch) -> ThreadQuery {
    ThreadQuery {
        metadata: search.metadata.clone(),
        title: search.title.clone().filter(|title| !title.is_empty()),
        text: search.text.clone().filter(|text| !text.is_empty()),
        status: search.status,
        ids: Some(search.ids.clone()).filter(|ids| !ids.is_empty()),
        order: search.sort_by,
        ascending: search.sort_order == SortOrder::Asc,
    }
}

/// A thread whose journal cannot be read is shown without values and with an error, so that it fails alone.
async fn with_state(api: &Api, thread: Held<Thread>) -> ApiResult<(Held<Thread>, Held<View>)> {
    match newest(api, &thread).await {
        Err(error) if error.code == ErrorCode::Unreadable => {
            tracing::error!(thread_id = %thread.id, error = %error.cause(), "a thread is listed without its state");
            let failure = Failure::new("UnreadableError", error.detail);
            Ok((thread.map(|thread| Thread { failure: Some(failure), ..thread }), Held::default()))
        }
        view => Ok((thread, view?)),
    }
}

/// What the other filters of a search leave, and the places of those whose state has its `values`.
async fn with_values(api: &Api, caller: &Caller, search: &ThreadSearch) -> ApiResult<(Listing<Thread>, Vec<usize>)> {
    let page = Page { limit: MAX_CANDIDATES + 1, offset: 0 };
    let candidates = api.service.list_threads(&caller.scope, &query(search), page).await?;
    if candidates.len() > MAX_CANDIDATES {
        return Err(ServiceError::invalid(format!(
            "`values` can filter at most {MAX_CANDIDATES} threads; narrow the search by `metadata`, `status` or `ids`"
        )));
    }
    let mut matching = Vec::new();
    for place in 0..candidates.len() {
        let Some(thread) = candidates.readable(place).await? else { continue };
        let (_, view) = with_state(api, thread).await?;
        let matches = || {
            let values = serde_json::to_value(wire::Values::of(&view).only(|key| search.values.contains_key(key)))?;
            Ok::<_, ServiceError>(values.as_object().is_some_and(|values| contains(values, &search.values)))
        };
        if offload_if_large(view.weight(), matches).await? {
            matching.push(place);
        }
    }
    Ok((candidates, matching))
}

async fn to_value<'a>(weight: usize, show: impl FnOnce() -> wire::Thread<'a> + Send) -> ApiResult<Held<Value>> {
    let permit = Permit::for_about(weight).await?;
    let convert = || serde_json::to_value(show()).map(|value| (value_weight(&value), value));
    let (weight, value) = offload_if_large(weight, convert).await?;
    Ok(permit.hold(value, weight))
}

/// Writes a thread's selected fields, and `extracted`. Every path may name the same large value, so each
/// is written by itself.
async fn write_extracted(
    out: &mut JsonWriter,
    thread: &Value,
    fields: &Selection,
    paths: &IndexMap<String, String>,
) -> ApiResult<()> {
    out.separator();
    out.punctuation("{");
    for (name, value) in thread.as_object().into_iter().flatten().filter(|(name, _)| fields.has(name)) {
        out.field(name, value).await?;
    }
    out.separator();
    out.punctuation(r#""extracted":{"#);
    for (name, path) in paths {
        out.field(name, extract(thread, path).unwrap_or(&Value::Null)).await?;
    }
    out.punctuation("}}");
    Ok(())
}

/// The value at a path such as `values.messages[-1].content`.
fn extract<'a>(thread: &'a Value, path: &str) -> Option<&'a Value> {
    let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    steps.try_fold(thread, |value, step| match (value, step.parse::<isize>()) {
        (Value::Array(items), Ok(back @ ..0)) => items.get(items.len().checked_add_signed(back)?),
        (Value::Array(items), Ok(index)) => items.get(index.unsigned_abs()),
        _ => value.get(step),
    })
}
