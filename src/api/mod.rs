//! The HTTP routes. [`routes`] lists them all.

mod access;
mod agents;
mod approvals;
mod assistants;
mod commands;
mod connections;
mod console;
mod crons;
mod error;
mod extract;
mod guard;
mod items;
mod limits;
mod mcp;
mod monitoring;
mod openapi;
mod paging;
mod reply;
mod route;
mod routes;
mod runs;
mod service;
mod sse;
mod state;
mod streams;
mod threads;
mod usage;

use std::{panic::AssertUnwindSafe, sync::Arc};

pub(crate) use access::Credentials;
use access::{Access, Caller, RouteGuard};
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::Uri,
    middleware::{Next, from_fn, from_fn_with_state},
};
pub(crate) use connections::serve;
use error::{ApiError, ApiResult};
use futures_util::FutureExt;
pub(crate) use guard::{Guard, Hosts};
use limits::Limiter;

use crate::{base::Object, domain::MetadataLimit, runs::Runs, store::Store};

pub(crate) struct Options {
    pub guard: Guard,
    /// `None` serves everyone as `local`.
    pub credentials: Option<Credentials>,
}

/// What every handler has.
#[derive(Clone)]
struct Api {
    runs: Runs,
    credentials: Option<Arc<Credentials>>,
    limiter: Arc<Limiter>,
}

impl Api {
    fn store(&self) -> &Store {
        self.runs.store()
    }

    fn metadata_limit(&self) -> MetadataLimit {
        MetadataLimit(self.runs.limits().metadata_kb.get())
    }

    /// For the metadata of something new, or of a search.
    fn check_metadata(&self, metadata: &Object) -> ApiResult<()> {
        self.metadata_limit().check(metadata).map_err(ApiError::Invalid)
    }
}

pub(crate) fn router(runs: Runs, options: Options) -> Router {
    let limiter = Arc::new(Limiter::new(*runs.limits()));
    let api = Api { limiter, runs: runs.clone(), credentials: options.credentials.map(Arc::new) };
    let routes = routes::table().into_iter().fold(Router::new(), |router, row| match row.access {
        Access::Public => router.route(row.path, row.handler),
        _ => {
            let guard = RouteGuard::new(api.clone(), &row);
            router.route(row.path, row.handler.route_layer(from_fn_with_state(guard, access::admit)))
        }
    });
    let routes = routes
        .fallback(async |uri: Uri| ApiError::NotFound(format!("there is no route `{}`; see /docs", uri.path())))
        .method_not_allowed_fallback(async || ApiError::MethodNotAllowed)
        .with_state(api);
    // Around the whole router, since `Router::layer` would build every layer once for each route.
    let guarded = tower::ServiceBuilder::new()
        .layer(from_fn_with_state(runs, monitoring::observe))
        .layer(from_fn_with_state(options.guard.clone(), guard::admit))
        .layer(guard::cors(options.guard))
        .layer(from_fn(outlive_panic))
        // Each route's guard has applied the configured limit.
        .layer(DefaultBodyLimit::disable())
        .service(routes);
    Router::new().fallback_service(guarded)
}

/// The library's layer for this wraps each body twice more, and every token would pass through both.
async fn outlive_panic(request: Request, next: Next) -> ApiResult {
    let reply = AssertUnwindSafe(next.run(request)).catch_unwind().await;
    reply.map_err(|_| ApiError::Internal("a handler panicked".to_owned()))
}
