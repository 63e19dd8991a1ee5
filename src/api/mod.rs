//! The HTTP routes. [`routes`] lists them all.

mod access;
mod agents;
mod approvals;
mod assistants;
mod commands;
mod console;
mod crons;
mod error;
mod extract;
mod guard;
mod items;
mod mcp;
mod monitoring;
mod openapi;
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

use std::sync::Arc;

pub(crate) use access::Credentials;
use access::{Access, Caller, Door};
use axum::{Router, extract::DefaultBodyLimit, http::Uri, middleware::from_fn_with_state, response::IntoResponse};
use error::{ApiError, ApiResult};
pub(crate) use guard::{Guard, Hosts};
use tower_http::catch_panic::CatchPanicLayer;

use crate::{runs::Runs, store::Store};

/// Room for a conversation with some images in it.
const MAX_BODY_BYTES: usize = 32 << 20;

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
}

impl Api {
    fn store(&self) -> &Store {
        self.runs.store()
    }
}

pub(crate) fn router(runs: Runs, options: Options) -> Router {
    let api = Api { runs: runs.clone(), credentials: options.credentials.map(Arc::new) };
    let routes = routes::table().into_iter().fold(Router::new(), |router, row| match row.access {
        Access::Public => router.route(row.path, row.handler),
        access => {
            let door = Door { api: api.clone(), access };
            router.route(row.path, row.handler.route_layer(from_fn_with_state(door, access::admit)))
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
        .layer(CatchPanicLayer::custom(|_| ApiError::Internal("a handler panicked".to_owned()).into_response()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .service(routes);
    Router::new().fallback_service(guarded)
}
