//! What operators watch: readiness, metrics, and each request's id and line in the log.

use std::time::Instant;

use axum::{
    extract::{Request, State},
    http::{
        HeaderName, HeaderValue,
        header::{CONTENT_LOCATION, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use tracing::{Instrument, Span, field};
use uuid::Uuid;

use super::{Api, ApiResult, Caller, info::Health, reply::json, waits::CALLBACKS};
use crate::{
    service::{Service, ServiceError},
    telemetry::ACTIVITY,
};

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub(super) const OPEN_METRICS: &str = "application/openmetrics-text";

const MAX_REQUEST_ID_BYTES: usize = 128;

pub(super) async fn check_readiness(State(api): State<Api>) -> ApiResult {
    api.service.check_ready().await?;
    json(Health { ok: true })
}

pub(super) async fn get_metrics(State(api): State<Api>, caller: Caller) -> ApiResult {
    if !caller.scope.who.is_operator() {
        return Err(ServiceError::forbidden("the metrics are of all tenants, so they are for an admin who has none"));
    }
    let gauges = api.service.gauges().await;
    let page = api.service.metrics().render(&gauges).map_err(ServiceError::internal)?;
    Ok(([(CONTENT_TYPE, format!("{OPEN_METRICS}; version=1.0.0; charset=utf-8"))], page).into_response())
}

/// Gives a request an id, under which it is logged. A query and a callback's path are never logged, since they may
/// hold a token.
pub(super) async fn observe(State(service): State<Service>, request: Request, next: Next) -> Response {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    let is_plain =
        |id: &&str| (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
    let id = given.filter(is_plain).map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    // At this level, so that no setting of the log drops the ids from the lines that it keeps.
    let span = tracing::error_span!("request", request_id = %id, thread_id = field::Empty, run_id = field::Empty);
    let path = if uri.path().contains(CALLBACKS) { "/callbacks/***" } else { uri.path() };
    record_ids(&span, path);

    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status().as_u16();
    service.metrics().count_response(status);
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
