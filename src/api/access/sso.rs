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
    oauth::{Grant, LoginOptions, TokenError},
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
    discovered: Mutex<Option<(Instant, Result<Endpoints, String>)>>,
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
        let found = tokio::spawn(self.clone().discover()).await.unwrap_or_else(|panic| Err(panic.to_string()));
        found.map_err(|cause| self.unavailable(&cause))
    }

    async fn discover(self: Arc<Self>) -> Result<Endpoints, String> {
        let mut discovered = self.discovered.lock().await;
        if let Some((_, known)) = discovered.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return known.clone();
        }
        let found = Discovery::of(&self.issuer).await.and_then(|found| {
            Ok(Endpoints { authorize: found.url("authorization_endpoint")?, token: found.url("token_endpoint")? })
        });
        let lifetime = if found.is_ok() { ENDPOINTS_LIFETIME } else { FAILURE_LIFETIME };
        *discovered = Some((Instant::now() + lifetime, found.clone()));
        found
    }

    /// The cause may name inner addresses, so only the log has it.
    fn unavailable(&self, cause: &str) -> ServiceError {
        tracing::warn!(issuer = self.issuer, cause, "cannot sign anyone in to the console");
        ServiceError::new(ErrorCode::IssuerUnavailable, "the identity provider cannot be used; try again shortly")
    }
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
    let _turn = sso.grants.try_acquire().map_err(|_| sso.unavailable("too many sign-ins are under way"))?;
    match sso.options.tokens(&sso.endpoints().await?.token, &grant).await {
        Ok(tokens) => Ok(([(CACHE_CONTROL, "no-store")], json(tokens)?).into_response()),
        Err(TokenError::Refused(code)) => {
            Err(ServiceError::unauthorized(format!("the identity provider answered `{code}`")))
        }
        Err(TokenError::Unavailable(cause)) => Err(sso.unavailable(&cause)),
    }
}
