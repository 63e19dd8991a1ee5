//! Keeps other sites' pages away from a server that asks for no credential.
//!
//! A page can send a request to any address, and by rebinding its own name can read the answer.
//! Its `Origin` gives the first away, and its `Host` the second.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{
        HeaderValue,
        header::{
            CONTENT_DISPOSITION, CONTENT_LOCATION, CONTENT_RANGE, ETAG, HOST, LOCATION, ORIGIN, RETRY_AFTER,
            WWW_AUTHENTICATE,
        },
    },
    middleware::Next,
};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};
use url::{Host, Url};

use super::{ApiResult, monitoring::REQUEST_ID, paging::NEXT_OFFSET};
use crate::{config::Origin, service::ServiceError};

/// Which `Host` values are answered, and which pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hosts {
    Loopback,
    /// Also admits pages that the same host served.
    Any,
    /// Every request needs a credential, which no browser adds by itself, so none is turned away here.
    Authenticated,
}

#[derive(Debug, Clone)]
pub(crate) struct Guard {
    pub hosts: Hosts,
    /// The pages that may call the server, besides those on loopback.
    pub origins: Arc<[Origin]>,
}

impl Guard {
    fn welcomes(&self, origin: &str) -> bool {
        let is_listed = |listed: &Origin| match listed {
            Origin::Any => true,
            Origin::Only(listed) => listed == origin,
        };
        self.origins.iter().any(is_listed) || is_loopback(origin)
    }
}

pub(super) async fn admit(State(guard): State<Guard>, request: Request, next: Next) -> ApiResult {
    if guard.hosts == Hosts::Authenticated {
        return Ok(next.run(request).await);
    }
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let authority = request.uri().authority().map(ToString::to_string);
    let host = authority.or_else(|| request.headers().get(HOST).map(text)).unwrap_or_default();
    if guard.hosts == Hosts::Loopback && !is_loopback(&format!("http://{host}")) {
        return Err(ServiceError::forbidden(format!(
            "this server has no `auth`, so it answers only to localhost, not `{host}`; \
             configure `auth`, or set `auth: none` to serve everyone"
        )));
    }
    if let Some(origin) = request.headers().get(ORIGIN).map(text)
        && !guard.welcomes(&origin)
        && !origin.split_once("://").is_some_and(|(_, served_by)| served_by.eq_ignore_ascii_case(&host))
    {
        return Err(ServiceError::forbidden(format!(
            "pages from `{origin}` may not call this server; see `cors.origins`"
        )));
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

pub(super) fn cors(guard: Guard) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| {
            origin.to_str().is_ok_and(|origin| guard.welcomes(origin))
        }))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            CONTENT_DISPOSITION,
            CONTENT_LOCATION,
            CONTENT_RANGE,
            ETAG,
            LOCATION,
            NEXT_OFFSET,
            REQUEST_ID,
            RETRY_AFTER,
            WWW_AUTHENTICATE,
        ])
        .max_age(Duration::from_mins(10))
}
