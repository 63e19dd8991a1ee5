//! The HTTP routes. [`routes`] lists them all.

mod a2a;
mod access;
mod agents;
mod agui;
mod approvals;
mod assistants;
mod audit;
mod calls;
mod commands;
mod connections;
mod console;
mod conversation;
mod crons;
mod error;
mod event_writer;
mod examples;
mod extract;
mod files;
mod guard;
mod info;
mod items;
mod limits;
mod mcp;
mod monitoring;
mod openai;
mod openapi;
mod paging;
mod reply;
mod route;
mod routes;
mod runs;
mod sign_ins;
mod sse;
mod state;
mod streams;
mod threads;
mod usage;
mod users;
mod waits;

use std::{panic::AssertUnwindSafe, sync::Arc};

use access::{Access, ActingLog, Caller, RouteGuard};
pub(crate) use access::{Credentials, SharedCredentials};
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::Uri,
    middleware::{Next, from_fn, from_fn_with_state},
};
pub(crate) use connections::serve;
use error::ApiResult;
use futures_util::FutureExt;
pub(crate) use guard::{Guard, Hosts};
use limits::Limiter;

use crate::{
    compile::Audience,
    config::JwtOptions,
    domain::ErrorCode,
    service::{Service, ServiceError},
};

pub(crate) struct Options {
    pub guard: Guard,
    /// `None` serves everyone as `local`.
    pub credentials: Option<SharedCredentials>,
}

/// What every handler has.
#[derive(Clone)]
struct Api {
    service: Service,
    credentials: Option<SharedCredentials>,
    limiter: Arc<Limiter>,
    acting_log: Arc<ActingLog>,
}

impl Api {
    /// Without credentials anyone may be asking, so nobody is an admin.
    fn audience_of(&self, caller: &Caller) -> Audience {
        self.credentials
            .as_ref()
            .map_or(Audience::User, |credentials| credentials.load().audience_of(&caller.scope.who))
    }

    fn jwt_options(&self) -> Option<JwtOptions> {
        self.credentials.as_ref()?.load().jwt_options().cloned()
    }
}

pub(crate) fn router(service: Service, options: Options) -> Router {
    let limiter = Arc::new(Limiter::new(*service.limits()));
    let api = Api { limiter, acting_log: Arc::default(), service: service.clone(), credentials: options.credentials };
    let routes = routes::table().into_iter().fold(Router::new(), |router, row| match row.access {
        Access::Public => router.route(&row.pattern(), row.handler),
        _ => {
            let guard = RouteGuard::new(api.clone(), &row);
            router.route(&row.pattern(), row.handler.route_layer(from_fn_with_state(guard, access::admit)))
        }
    });
    let routes = routes
        .fallback(async |uri: Uri| {
            ServiceError::new(ErrorCode::NotFound, format!("there is no route `{}`; see /docs", uri.path()))
        })
        .method_not_allowed_fallback(async || {
            ServiceError::new(
                ErrorCode::MethodNotAllowed,
                "this route does not take that method; see the `Allow` header",
            )
        })
        .with_state(api);
    // Around the whole router, since `Router::layer` would build every layer once for each route.
    let guarded = tower::ServiceBuilder::new()
        .layer(from_fn_with_state(service, monitoring::observe))
        .layer(from_fn_with_state(options.guard.clone(), guard::admit))
        .layer(guard::cors(options.guard))
        .layer(from_fn(outlive_panic))
        // `access::admit` has applied the configured limit.
        .layer(DefaultBodyLimit::disable())
        .service(routes);
    Router::new().fallback_service(guarded)
}

/// The library's layer for this wraps each body twice more, and every token would pass through both.
async fn outlive_panic(request: Request, next: Next) -> ApiResult {
    let reply = AssertUnwindSafe(next.run(request)).catch_unwind().await;
    reply.map_err(|_| ServiceError::internal("a handler panicked"))
}
