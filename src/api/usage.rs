//! What runs have spent, and how that stands against quotas.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Api, ApiResult, Caller,
    extract::{Path, Query},
    paging::Paging,
    reply::{json, large_json},
};
use crate::{
    base::{Identity, RunId, ThreadId},
    domain::{UsageField, UsageQuery},
    service::ServiceError,
    wire::{self, Day, Limit, RunUsage, UsageSum},
};

pub(super) async fn get_run_usage(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
) -> ApiResult {
    let spent = api.service.run_usage(&caller.scope, thread, run).await?;
    large_json(spent.weight(), || RunUsage::from(&*spent)).await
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
    /// Some of `day`, `tenant`, `owner`, `agent` and `model`, with commas between. `day,owner,agent`, if absent.
    group_by: Vec<String>,
    limit: Limit<1000>,
    offset: u32,
}

pub(super) async fn list_usage(State(api): State<Api>, caller: Caller, Query(filter): Query<UsageFilter>) -> ApiResult {
    let UsageFilter { from, to, owner, agent, group_by, limit, offset } = filter;
    let query = UsageQuery {
        from: from.map(Day::start).unwrap_or_default(),
        until: to.map(Day::end),
        owner: owner.map(|identity| caller.scope.person(&identity)),
        agent,
        group_by: grouping(&group_by)?,
    };
    let paging = Paging::new(limit, offset);
    let found = paging.found(api.service.usage(&caller.scope, &query, paging.probe()).await?);
    found.next.tell(json(found.items.into_iter().map(UsageSum::from).collect::<Vec<_>>()))
}

fn grouping(lists: &[String]) -> ApiResult<Vec<UsageField>> {
    let mut fields = Vec::new();
    for name in lists.iter().flat_map(|list| list.split(',')) {
        let field = UsageField::deserialize(Value::from(name.trim()));
        let field = field.map_err(|fault| ServiceError::invalid(format!("`group_by`: {fault}")))?;
        if !fields.contains(&field) {
            fields.push(field);
        }
    }
    Ok(if fields.is_empty() { vec![UsageField::Day, UsageField::Owner, UsageField::Agent] } else { fields })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct QuotasQuery {
    /// For an admin: the person whose standing is shown.
    user: Option<Identity>,
}

pub(super) async fn list_quotas(State(api): State<Api>, caller: Caller, Query(query): Query<QuotasQuery>) -> ApiResult {
    let standings = api.service.quota_standings(&caller.scope, query.user.as_ref()).await?;
    json(standings.iter().map(wire::QuotaStanding::from).collect::<Vec<_>>())
}
