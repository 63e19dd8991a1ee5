//! What operators watch: readiness, metrics, and each request's id and line in the log.

use std::time::{Duration, Instant};

use axum::{
    extract::{Request, State},
    http::{
        HeaderName, HeaderValue,
        header::{CONTENT_LOCATION, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::time::timeout;
use tracing::{Instrument, Span, field};
use uuid::Uuid;

use super::{Api, ApiError, ApiResult, reply::json, service::Health};
use crate::{
    runs::{Runs, Unready},
    telemetry::ACTIVITY,
};

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub(super) const OPEN_METRICS: &str = "application/openmetrics-text";

/// Less than probes and scrapers wait, so that they get an answer.
const DATABASE_DEADLINE: Duration = Duration::from_secs(4);
const MAX_REQUEST_ID_BYTES: usize = 128;

pub(super) async fn check_readiness(State(api): State<Api>) -> ApiResult {
    match timeout(DATABASE_DEADLINE, api.runs.check_ready()).await {
        Ok(Ok(())) => json(Health { ok: true }),
        // Even a failure that no retry will mend, such as a changed password, makes the node unready.
        Ok(Err(Unready::Database(fault))) => Err(ApiError::Unavailable(fault.to_string())),
        Ok(Err(reason)) => Err(ApiError::Unready(reason.to_string())),
        Err(_) => Err(ApiError::Unavailable("no answer".to_owned())),
    }
}

pub(super) async fn get_metrics(State(api): State<Api>) -> ApiResult {
    // Before the query, which takes a connection itself.
    let pool = api.store().pool_use();
    let (active, limit) = api.runs.load();
    let backlog = timeout(DATABASE_DEADLINE, api.store().backlog()).await.ok().and_then(Result::ok);
    let mut gauges = vec![
        ("active_runs", "Runs that this node executes", active as f64),
        ("active_runs_limit", "The most that it may", limit as f64),
        ("database_connections_in_use", "Of this node's pool", pool.in_use as f64),
        ("database_connections_open", "Of this node's pool", pool.open as f64),
        ("database_connections_limit", "Of this node's pool", pool.limit as f64),
        ("database_up", "Whether the database answered this scrape", backlog.is_some().into()),
    ];
    if let Some(backlog) = backlog {
        gauges.extend([
            ("queue_depth", "Runs that wait only for a node", backlog.queued.count as f64),
            ("queue_age_seconds", "Since the oldest of them was due", backlog.queued.longest.as_secs_f64()),
            ("deferred_runs", "Runs that are delayed, or behind another on their thread", backlog.deferred as f64),
            ("pending_approvals", "Approvals that wait for a person", backlog.approvals.count as f64),
            ("pending_approval_age_seconds", "Of the oldest of them", backlog.approvals.longest.as_secs_f64()),
        ]);
    }
    let page = api.runs.metrics().render(&gauges).map_err(|fault| ApiError::Internal(fault.to_string()))?;
    Ok(([(CONTENT_TYPE, format!("{OPEN_METRICS}; version=1.0.0; charset=utf-8"))], page).into_response())
}

/// Gives a request an id, under which it is logged. The query is never logged, since it may hold a token.
pub(super) async fn observe(State(runs): State<Runs>, request: Request, next: Next) -> Response {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    let is_plain =
        |id: &&str| (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
    let id = given.filter(is_plain).map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    // At this level, so that no setting of the log drops the ids from the lines that it keeps.
    let span = tracing::error_span!("request", request_id = %id, thread_id = field::Empty, run_id = field::Empty);
    let path = uri.path();
    record_ids(&span, path);

    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status().as_u16();
    runs.metrics().count_response(status);
    let is_quiet_probe = response.status().is_success() && ["/ok", "/ready", "/metrics"].contains(&path);
    if !is_quiet_probe {
        // A run that the request has made.
        if let Some(location) = response.headers().get(CONTENT_LOCATION).and_then(|value| value.to_str().ok()) {
            record_ids(&span, location);
        }
        let seconds = began.elapsed().as_secs_f64();
        span.in_scope(|| tracing::info!(target: ACTIVITY, %method, path, status, seconds, "request"));
    }
    response.headers_mut().extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    response
}

fn record_ids(span: &Span, path: &str) {
    for (kind, id) in path.split('/').zip(path.split('/').skip(1)) {
        let name = match kind {
            "threads" => "thread_id",
            "runs" => "run_id",
            _ => continue,
        };
        if let Ok(id) = id.parse::<Uuid>() {
            span.record(name, field::display(id));
        }
    }
}
