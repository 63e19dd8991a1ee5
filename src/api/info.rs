//! What the server says about itself.

use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Api, ApiResult, extract::Query, reply::json};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct HealthQuery {
    /// Answer 503 unless the database answers too.
    check_db: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    pub ok: bool,
}

pub(super) async fn check_health(State(api): State<Api>, Query(query): Query<HealthQuery>) -> ApiResult {
    if query.check_db {
        api.service.ping_database().await?;
    }
    json(Health { ok: true })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Info {
    version: &'static str,
    flags: Flags,
}

/// Clients do without whatever is not listed.
#[derive(Serialize, JsonSchema)]
struct Flags {
    assistants: bool,
    crons: bool,
    langsmith: bool,
}

pub(super) async fn get_info() -> ApiResult {
    json(Info { version: env!("CARGO_PKG_VERSION"), flags: Flags { assistants: true, crons: true, langsmith: false } })
}
