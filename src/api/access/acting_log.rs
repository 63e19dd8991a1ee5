//! Putting the requests that services make for people on the audit record.

use std::time::{Duration, Instant};

use axum::http::{Method, Uri};
use quick_cache::sync::Cache;

use crate::{
    api::ApiResult,
    base::Owner,
    domain::{AuditEntry, AuditEvent, Principal},
    service::Service,
};

/// A client that polls would otherwise fill the record.
const REPEAT_AFTER: Duration = Duration::from_mins(10);

/// One that is forgotten early is only recorded again.
const REMEMBERED: usize = 10_000;

const LONGEST_PATH: usize = 300;

/// When each service, person, method and path was last recorded by this node.
pub(in crate::api) struct ActingLog(Cache<(Owner, Owner, String, String), Instant>);

impl Default for ActingLog {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl ActingLog {
    /// It comes before the request is served, so that nothing is done off the record.
    pub(super) async fn record(&self, service: &Service, who: &Principal, method: &Method, uri: &Uri) -> ApiResult<()> {
        let Some(actor) = &who.service else { return Ok(()) };
        let (method, path) = (method.to_string(), format!("{:.LONGEST_PATH$}", uri.path()));
        let key = (actor.clone(), who.owner.clone(), method.clone(), path.clone());
        if self.0.get(&key).is_none_or(|recorded| recorded.elapsed() >= REPEAT_AFTER) {
            service.audit(&AuditEntry::new(&who.owner, Some(actor), AuditEvent::ActingFor { method, path })).await?;
            self.0.insert(key, Instant::now());
        }
        Ok(())
    }
}
