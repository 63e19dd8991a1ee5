//! Who is asking, and whether a route is for them. Every route but the public ones is behind [`admit`].

mod credentials;
mod jwks;
mod jwt;
mod tokens;

use axum::{
    body::HttpBody,
    extract::{FromRequestParts, Request, State},
    http::request::Parts,
    middleware::Next,
};
pub(crate) use credentials::Credentials;
use schemars::JsonSchema;
use serde::Serialize;
pub(super) use tokens::{StreamToken, StreamTokenRequest, create_stream_token};

use super::{Api, ApiError, ApiResult, limits, reply::json, route::Route};
use crate::{
    fairness::poll_off_the_workers,
    store::Scope,
    thread::{AccessRole, Owner, Principal},
};

/// A body that takes this much memory has its whole request handled off the async workers.
const HEAVY_BODY: usize = 2 << 20;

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
            Self::Public | Self::AnyRole => &AccessRole::ALL,
            Self::User => &[AccessRole::User, AccessRole::Admin],
            Self::Admin => &[AccessRole::Admin],
        };
        if roles.iter().any(|role| who.has(*role)) {
            return Ok(());
        }
        let roles: Vec<_> = roles.iter().map(|role| role.name()).collect();
        Err(ApiError::Forbidden(format!("`{}` lacks the role for this route: {}", who.identity, roles.join(" or "))))
    }
}

/// Who is asking.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    /// Whose data they may touch.
    pub scope: Scope,
}

impl Caller {
    pub fn identity(&self) -> &Owner {
        &self.scope.identity
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parts.extensions.get().cloned().ok_or_else(|| ApiError::Internal("a public route has no caller".to_owned()))
    }
}

/// Stands before one route.
#[derive(Clone)]
pub(super) struct Door {
    api: Api,
    access: Access,
    takes_stream_token: bool,
    takes_json: bool,
    stays_open: bool,
}

impl Door {
    pub fn new(api: Api, route: &Route) -> Self {
        let (takes_stream_token, takes_json) = (route.takes_stream_token(), route.body.is_some());
        Self { api, access: route.access, takes_stream_token, takes_json, stays_open: route.stays_open }
    }

    async fn scope_of(&self, request: &Parts) -> ApiResult<Scope> {
        let Some(credentials) = &self.api.credentials else {
            let local = Principal { identity: Owner::local(), roles: AccessRole::ALL.into(), groups: Vec::new() };
            return Ok(Scope::of_caller(local.into()));
        };
        let who = match self.takes_stream_token.then(|| tokens::holder(&self.api, &request.uri)).flatten() {
            Some(holder) => holder?,
            None => credentials.identify(&request.headers).await?,
        };
        self.access.admit(&who)?;
        Ok(Scope {
            everyone: who.has(AccessRole::Admin),
            reviews: self.access == Access::AnyRole && who.has(AccessRole::Approver),
            barred_agents: credentials.agents_barred_to(&who),
            ..Scope::of_caller(who)
        })
    }
}

/// Checks the credential and then the limits. No byte of a body is kept for someone unknown.
pub(super) async fn admit(State(door): State<Door>, request: Request, next: Next) -> ApiResult {
    let (mut parts, mut body) = request.into_parts();
    let (scope, limiter) = (door.scope_of(&parts).await?, &door.api.limiter);
    limiter.count_request(&scope.identity)?;
    let stream = door.stays_open.then(|| limiter.open_stream(&scope.identity)).transpose()?;
    let identity = scope.identity.clone();
    parts.extensions.insert(Caller { scope });
    let answering = async {
        let (mut weight, mut charge) = (0, None);
        if !body.is_end_stream() {
            let admitted = limiter.admit_body(&identity, body, door.takes_json).await?;
            (body, weight, charge) = (admitted.bytes.into(), admitted.weight, admitted.charge);
        }
        let handling = next.run(Request::from_parts(parts, body));
        // Merely to copy, check or drop the parts of a heavy body takes long, wherever a handler does that.
        let reply = match weight {
            ..HEAVY_BODY => handling.await,
            // One that stays open may wait for a whole run, so it must not keep a turn.
            _ if door.stays_open => poll_off_the_workers(handling).await,
            _ => {
                let _turn = limiter.turn_for_heavy_request(&identity).await?;
                poll_off_the_workers(handling).await
            }
        };
        // A stream or a wait is done with its body. A list that is sent as it is made still uses it.
        Ok(match stream.or(charge) {
            Some(charge) => limits::hold_during(charge, reply),
            None => reply,
        })
    };
    limiter.replies.serve(identity.clone(), answering).await
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Me<'a> {
    identity: &'a str,
    roles: &'a [AccessRole],
    /// Whether the server asks for credentials.
    auth: bool,
}

pub(super) async fn get_me(State(api): State<Api>, caller: Caller) -> ApiResult {
    json(Me { identity: caller.identity(), roles: &caller.scope.who.roles, auth: api.credentials.is_some() })
}
