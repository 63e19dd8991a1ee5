//! Keeps other sites' pages away from a server that asks for no credential.
//!
//! A page can send a request to any address, and by rebinding its own name can read the answer.
//! Its `Origin` gives the first away, and its `Host` the second.

use std::time::Duration;

use axum::{
    extract::{Request, State},
    http::{
        HeaderName, HeaderValue,
        header::{CONTENT_LOCATION, HOST, LOCATION, ORIGIN},
    },
    middleware::Next,
};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};
use url::{Host, Url};

use super::{ApiError, ApiResult, reply::NEXT_OFFSET};

/// Which `Host` values are answered. Pages on loopback may call the server in either case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Hosts {
    #[default]
    Loopback,
    /// Also admits pages that the same host served.
    Any,
}

pub(super) async fn admit(State(hosts): State<Hosts>, request: Request, next: Next) -> ApiResult {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let authority = request.uri().authority().map(ToString::to_string);
    let host = authority.or_else(|| request.headers().get(HOST).map(text)).unwrap_or_default();
    if hosts == Hosts::Loopback && !is_loopback(&format!("http://{host}")) {
        return Err(ApiError::Forbidden(format!(
            "this server has no `auth`, so it answers only to localhost, not `{host}`; \
             configure `auth`, or set `auth: none` to serve everyone"
        )));
    }
    if let Some(origin) = request.headers().get(ORIGIN).map(text)
        && !is_loopback(&origin)
        && !origin.split_once("://").is_some_and(|(_, served_by)| served_by.eq_ignore_ascii_case(&host))
    {
        return Err(ApiError::Forbidden(format!("pages from `{origin}` may not call this server")));
    }
    Ok(next.run(request).await)
}

fn is_loopback(origin: &str) -> bool {
    Url::parse(origin).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    })
}

/// Goes inside [`admit`], which has refused every origin that should not be mirrored.
pub(super) fn cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([CONTENT_LOCATION, LOCATION, NEXT_OFFSET])
        .max_age(Duration::from_mins(10))
}
