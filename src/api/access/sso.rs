//! Single sign-on for the console. The server only passes a grant on to the issuer, so that the issuer need not
//! answer browsers itself and a client secret stays here. It keeps nothing.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::State,
    http::header::CACHE_CONTROL,
    response::IntoResponse,
};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout},
};
use url::Url;

use super::discovery::Discovery;
use crate::{
    api::{Api, ApiResult, reply::json},
    domain::ErrorCode,
    oauth::{Grant, LoginOptions, LoginTokens, TokenError},
    service::ServiceError,
    wire,
};

const ENDPOINTS_LIFETIME: Duration = Duration::from_hours(1);

// These routes need no credential, so they must not be a way to flood the issuer or to fill the server's memory.
const FAILURE_LIFETIME: Duration = Duration::from_secs(2);
const GRANTS_AT_ONCE: usize = 32;
const MAX_GRANT_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Sso {
    issuer: String,
    options: LoginOptions,
    /// With the time until which it holds.
    discovered: Mutex<Option<(Instant, Option<Endpoints>)>>,
    grants: Semaphore,
}

#[derive(Clone)]
struct Endpoints {
    authorize: Url,
    token: Url,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct SsoLink {
    /// Add `redirect_uri`, `state`, `code_challenge` and `code_challenge_method` to its query.
    url: String,
}

impl Sso {
    pub fn new(issuer: String, options: LoginOptions) -> Self {
        Self { issuer, options, discovered: Mutex::default(), grants: Semaphore::new(GRANTS_AT_ONCE) }
    }

    fn of(api: &Api) -> ApiResult<Arc<Self>> {
        let sso = api.credentials.as_ref().and_then(|credentials| credentials.load().sso());
        sso.ok_or_else(|| ServiceError::new(ErrorCode::NotFound, "this server has no `auth.jwt.console`"))
    }

    async fn endpoints(self: &Arc<Self>) -> ApiResult<Endpoints> {
        // In a task of its own, so that a client cannot skip the pause between fetches by hanging up.
        tokio::spawn(self.clone().discover()).await.ok().flatten().ok_or_else(unavailable)
    }

    async fn discover(self: Arc<Self>) -> Option<Endpoints> {
        let mut discovered = self.discovered.lock().await;
        if let Some((_, known)) = discovered.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return known.clone();
        }
        let found = Discovery::of(&self.issuer).await.and_then(|found| {
            Ok(Endpoints { authorize: found.url("authorization_endpoint")?, token: found.url("token_endpoint")? })
        });
        let found = found.inspect_err(|cause| self.log(cause)).ok();
        let lifetime = if found.is_some() { ENDPOINTS_LIFETIME } else { FAILURE_LIFETIME };
        *discovered = Some((Instant::now() + lifetime, found.clone()));
        found
    }

    async fn exchange(self: Arc<Self>, grant: Grant) -> ApiResult<LoginTokens> {
        let _turn = self.grants.try_acquire().map_err(|_| unavailable())?;
        let token_url = self.endpoints().await?.token;
        self.options.tokens(&token_url, &grant).await.map_err(|error| match error {
            TokenError::Refused(code) => ServiceError::unauthorized(format!("the identity provider answered `{code}`")),
            TokenError::Unavailable(cause) => {
                self.log(&cause);
                unavailable()
            }
        })
    }

    fn log(&self, cause: &str) {
        tracing::warn!(issuer = self.issuer, cause, "cannot sign anyone in to the console");
    }
}

/// The cause may name inner addresses, so only the log has it.
fn unavailable() -> ServiceError {
    ServiceError::new(ErrorCode::IssuerUnavailable, "the identity provider cannot be used; try again shortly")
}

pub(in crate::api) async fn get_sso(State(api): State<Api>) -> ApiResult {
    let sso = Sso::of(&api)?;
    json(SsoLink { url: sso.options.link(sso.endpoints().await?.authorize).into() })
}

pub(in crate::api) async fn create_sso_token(State(api): State<Api>, body: Body) -> ApiResult {
    let sso = Sso::of(&api)?;
    let Ok(Ok(body)) = timeout(BODY_TIMEOUT, to_bytes(body, MAX_GRANT_BYTES)).await else {
        return Err(ServiceError::bad_request(format!("send a body of at most {MAX_GRANT_BYTES} bytes, at once")));
    };
    let grant: Grant = wire::parse_json(&body).and_then(wire::read).map_err(ServiceError::invalid)?;
    // In a task of its own, so that a client cannot free its turn by hanging up.
    let tokens = tokio::spawn(sso.exchange(grant)).await.map_err(|_| unavailable())??;
    Ok(([(CACHE_CONTROL, "no-store")], json(tokens)?).into_response())
}
