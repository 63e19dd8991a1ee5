//! All that agents wait for, and the routes that resolve what is not an approval.

use axum::{
    body::Body,
    extract::{Request, State},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiResult, Caller,
    extract::{Path, Query, parse_body},
    paging::Paging,
    reply::{json, large_json},
};
use crate::{
    base::{ThreadId, WaitId},
    domain::{SortOrder, WaitQuery, WaitStatus},
    fairness::on_behalf_of,
    thread::WaitKind,
    wire::{self, Limit},
};

/// What follows this in a path is a secret.
pub(super) const CALLBACKS: &str = "/callbacks/";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct WaitsQuery {
    kind: Option<WaitKind>,
    status: WaitStatusFilter,
    thread_id: Option<ThreadId>,
    agent: Option<String>,
    /// By when they began. `asc`, if absent.
    sort_order: Option<SortOrder>,
    limit: Limit<100>,
    offset: u32,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WaitStatusFilter {
    #[default]
    Pending,
    Resolved,
    Expired,
    Abandoned,
    All,
}

pub(super) async fn list_waits(State(api): State<Api>, caller: Caller, Query(query): Query<WaitsQuery>) -> ApiResult {
    let WaitsQuery { kind, status, thread_id, agent, sort_order, limit, offset } = query;
    let status = match status {
        WaitStatusFilter::Pending => Some(WaitStatus::Pending),
        WaitStatusFilter::Resolved => Some(WaitStatus::Decided),
        WaitStatusFilter::Expired => Some(WaitStatus::Expired),
        WaitStatusFilter::Abandoned => Some(WaitStatus::Abandoned),
        WaitStatusFilter::All => None,
    };
    let (paging, descending) = (Paging::new(limit, offset), sort_order == Some(SortOrder::Desc));
    let query = WaitQuery { kind, status, thread_id, agent, descending, ..WaitQuery::default() };
    let waits = api.service.list_waits(&caller.scope, &query, paging.probe()).await?;
    paging.found(0..waits.len()).reply(waits, |wait| serde_json::to_vec(&wire::Wait::from(wait))).await
}

pub(super) async fn get_wait(State(api): State<Api>, caller: Caller, Path(id): Path<WaitId>) -> ApiResult {
    let wait = api.service.wait(&caller.scope, &id).await?;
    large_json(wait.weight(), || wire::Wait::from(&*wait)).await
}

pub(super) async fn resolve_wait(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<WaitId>,
    request: Request,
) -> ApiResult {
    let outcome = parse_body(request, wire::WaitResolve::read).await?;
    json(wire::Wait::from(&api.service.answer(&caller.scope, &id, outcome).await?))
}

/// No byte of the body is read before the token is checked. It then counts against the thread's owner.
pub(super) async fn call_back(State(api): State<Api>, Path(token): Path<String>, body: Body) -> ApiResult {
    let callback = api.service.open_callback(&token).await?;
    let owner = callback.owner().clone();
    let (body, _arriving) = api.limiter.read_body(&owner, body).await?;
    let resolved = on_behalf_of(owner, api.service.call_back(callback, &body)).await?;
    json(wire::CalledBack { wait_id: resolved.wait.id })
}
