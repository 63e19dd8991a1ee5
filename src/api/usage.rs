//! What runs have spent.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiResult, Caller,
    extract::{Path, Query},
    paging::Paging,
    reply::{json, large_json},
};
use crate::{
    base::{Identity, RunId, ThreadId},
    domain::UsageQuery,
    wire::{DailyUsage, Day, Limit, RunUsage},
};

pub(super) async fn get_run_usage(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
) -> ApiResult {
    let spent = api.service.run_usage(&caller.scope, thread, run).await?;
    large_json(spent.spans.weight(), || RunUsage::new(&spent.run, &spent.spans, spent.total)).await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct UsageFilter {
    /// The first day.
    from: Option<Day>,
    /// The last day.
    to: Option<Day>,
    owner: Option<Identity>,
    agent: Option<String>,
    limit: Limit<1000>,
    offset: u32,
}

pub(super) async fn list_usage(State(api): State<Api>, caller: Caller, Query(filter): Query<UsageFilter>) -> ApiResult {
    let UsageFilter { from, to, owner, agent, limit, offset } = filter;
    let owner = owner.map(|identity| caller.scope.person(&identity));
    let query = UsageQuery { from: from.map(Day::start).unwrap_or_default(), until: to.map(Day::end), owner, agent };
    let paging = Paging::new(limit, offset);
    let found = paging.found(api.service.daily_usage(&caller.scope, &query, paging.probe()).await?);
    found.next.tell(json(found.items.iter().map(DailyUsage::from).collect::<Vec<_>>()))
}
