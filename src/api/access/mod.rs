//! Who is asking, and whether a route is for them. Every route but the public ones is behind [`admit`].

mod acting_log;
mod credentials;
mod discovery;
mod jwks;
mod jwt;
mod reach;
mod sso;
mod tokens;

pub(super) use acting_log::ActingLog;
use axum::{
    extract::{FromRequestParts, Request, State},
    http::request::Parts,
    middleware::Next,
    response::{IntoResponse, Response},
};
pub(crate) use credentials::{Credentials, SharedCredentials};
use schemars::JsonSchema;
use serde::Serialize;
pub(super) use sso::{SsoLink, create_sso_token, get_sso};
pub(super) use tokens::{StreamToken, StreamTokenRequest, create_stream_token};

use super::{
    Api, ApiResult,
    extract::PublicUrl,
    limits::Traffic,
    mcp, openai,
    reply::json,
    route::{Refusals, Route},
};
use crate::{
    base::Owner,
    domain::{Principal, Scope},
    service::ServiceError,
    thread::AccessRole,
};

/// Who may call a route. Whose data they then reach is up to their [`Scope`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Access {
    /// No credential is asked for, and the handler has no [`Caller`].
    Public,
    /// For reading and for deciding: here alone, an approver reaches what is addressed to them.
    AnyRole,
    /// Users and admins.
    User,
    Admin,
}

impl Access {
    fn admit(self, who: &Principal) -> ApiResult<()> {
        let roles: &[_] = match self {
            Self::Public | Self::AnyRole => &AccessRole::OF_PEOPLE,
            Self::User => &[AccessRole::User, AccessRole::Admin],
            Self::Admin => &[AccessRole::Admin],
        };
        if roles.iter().any(|role| who.has(*role)) {
            return Ok(());
        }
        let roles: Vec<_> = roles.iter().map(|role| role.name()).collect();
        let advice = if who.has(AccessRole::Service) { "; to act for someone, send `X-Act-As`" } else { "" };
        Err(ServiceError::forbidden(format!(
            "`{}` lacks the role for this route: {}{advice}",
            who.owner,
            roles.join(" or ")
        )))
    }
}

/// Who is asking.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    /// Whose data they may touch.
    pub scope: Scope,
}

impl Caller {
    pub fn owner(&self) -> &Owner {
        &self.scope.owner
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ServiceError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parts.extensions.get().cloned().ok_or_else(|| ServiceError::internal("a public route has no caller"))
    }
}

/// Stands before one route.
#[derive(Clone)]
pub(super) struct RouteGuard {
    api: Api,
    access: Access,
    takes_stream_token: bool,
    traffic: Traffic,
    refusals: Refusals,
}

impl RouteGuard {
    pub fn new(api: Api, route: &Route) -> Self {
        let traffic =
            Traffic { takes_json: route.body.is_some(), takes_file: route.takes_file, stays_open: route.stays_open };
        Self {
            api,
            access: route.access,
            takes_stream_token: route.takes_stream_token(),
            traffic,
            refusals: route.refusals,
        }
    }

    fn refusal(&self, error: ServiceError) -> Response {
        match self.refusals {
            Refusals::Plain | Refusals::Mcp => error.into_response(),
            Refusals::Openai => openai::Refusal::from(error).into_response(),
        }
    }

    async fn scope_of(&self, request: &Parts) -> ApiResult<Scope> {
        let Some(credentials) = self.api.credentials.as_ref().map(|shared| shared.load_full()) else {
            let local = Principal::new(Owner::local(), AccessRole::OF_PEOPLE.into());
            return Ok(Scope::of_caller(local.into()));
        };
        let who = match self.takes_stream_token.then(|| tokens::holder(&self.api, &request.uri)).flatten() {
            Some(holder) => holder?,
            None => reach::acting(credentials.identify(&request.headers).await?, &request.headers)?,
        };
        self.access.admit(&who)?;
        Ok(Scope {
            everyone: who.has(AccessRole::Admin),
            reviews: self.access == Access::AnyRole && who.has(AccessRole::Approver),
            within: reach::tenant(&who, &request.uri)?,
            barred_agents: credentials.agents_barred_to(&who),
            ..Scope::of_caller(who)
        })
    }
}

/// Checks the credential and then the limits. No byte of a body is kept for someone unknown.
pub(super) async fn admit(State(guard): State<RouteGuard>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let scope = match guard.scope_of(&parts).await {
        Ok(scope) => scope,
        Err(error) if guard.refusals == Refusals::Mcp => {
            return mcp::challenge(&guard.api, &PublicUrl::of(&parts, &guard.api), error);
        }
        Err(error) => return guard.refusal(error),
    };
    let (who, method, uri) = (scope.who.clone(), parts.method.clone(), parts.uri.clone());
    let recording = guard.api.acting_log.record(&guard.api.service, &who, &method, &uri);
    parts.extensions.insert(Caller { scope });
    let served = guard.api.limiter.serve(&who.owner, guard.traffic, recording, Request::from_parts(parts, body), next);
    served.await.unwrap_or_else(|error| guard.refusal(error))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Me<'a> {
    identity: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    roles: &'a [AccessRole],
    /// Whether the server asks for credentials.
    auth: bool,
}

pub(super) async fn get_me(State(api): State<Api>, caller: Caller) -> ApiResult {
    let (identity, tenant) = (caller.owner().name(), caller.owner().tenant_name());
    json(Me { identity, tenant, roles: &caller.scope.who.roles, auth: api.credentials.is_some() })
}
