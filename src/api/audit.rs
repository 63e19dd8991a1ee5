//! The audit record, by the page or all at once.

use axum::{
    extract::State,
    http::{HeaderValue, header::CONTENT_TYPE},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, ApiResult, Caller, extract::Query, paging::Paging, reply::streamed_json};
use crate::{
    base::{AuditId, Identity},
    domain::{AuditKind, AuditQuery, Scope, SortOrder},
    service::Service,
    wire::{self, Day, Limit},
};

pub(super) const JSON_LINES: &str = "application/x-ndjson";

const EXPORTED_AT_ONCE: usize = 500;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct AuditFilter {
    /// The `audit_id` of the last entry that has been read. An empty page is the end.
    after: Option<AuditId>,
    /// The first day, in UTC.
    from: Option<Day>,
    /// The last day, in UTC.
    to: Option<Day>,
    /// Whom the entries are about. An admin without a tenant adds `tenant` for a tenant's person.
    user: Option<Identity>,
    /// Who did it.
    by: Option<Identity>,
    kind: Option<AuditKind>,
    /// By time. `asc`, if absent.
    sort_order: Option<SortOrder>,
    format: Format,
    limit: Limit<100>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Format {
    /// One page, as an array.
    #[default]
    Json,
    /// Every entry, whatever the `limit`, one on each line.
    Jsonl,
}

pub(super) async fn list_audit(State(api): State<Api>, caller: Caller, Query(filter): Query<AuditFilter>) -> ApiResult {
    let AuditFilter { after, from, to, user, by, kind, sort_order, format, limit } = filter;
    let [owner, actor] = [user, by].map(|identity| identity.map(|identity| caller.scope.person(&identity)));
    let newest_first = sort_order == Some(SortOrder::Desc);
    let query =
        AuditQuery { after, from: from.map(Day::start), until: to.map(Day::end), owner, actor, kind, newest_first };
    match format {
        Format::Jsonl => export(api.service, caller.scope, query).await,
        Format::Json => {
            let entries = api.service.audit_entries(&caller.scope, &query, limit.0 as usize).await?;
            let page = Paging::new(limit, 0).found(0..entries.len());
            page.reply(entries, |entry| serde_json::to_vec(&wire::AuditEntry::from(entry))).await
        }
    }
}

/// Holds one page at a time, and no connection while the client reads.
async fn export(service: Service, scope: Scope, mut query: AuditQuery) -> ApiResult {
    let reply = streamed_json(|mut out| async move {
        loop {
            let entries = service.audit_entries(&scope, &query, EXPORTED_AT_ONCE).await?;
            for place in 0..entries.len() {
                if let Some(entry) = entries.readable(place).await? {
                    out.line(entry.weight(), || serde_json::to_vec(&wire::AuditEntry::from(&*entry))).await?;
                }
            }
            query.after = entries.id(EXPORTED_AT_ONCE - 1)?;
            if query.after.is_none() {
                return Ok(out);
            }
        }
    });
    let mut reply = reply.await?;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON_LINES));
    Ok(reply)
}
