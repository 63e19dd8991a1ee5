//! Who is asking, and whether a route is for them. Every route is served through [`admit`].

mod credentials;
mod jwks;
mod jwt;

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Request, State},
    http::request::Parts,
    middleware::Next,
};
pub(crate) use credentials::Credentials;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Api, ApiError, ApiResult, reply::json};
use crate::{
    store::Scope,
    thread::{AccessRole, Owner, Principal},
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
    pub api: Api,
    pub access: Access,
}

pub(super) async fn admit(State(Door { api, access }): State<Door>, request: Request, next: Next) -> ApiResult {
    let (mut parts, body) = request.into_parts();
    let scope = match &api.credentials {
        Some(credentials) => {
            let who = credentials.identify(&parts.headers).await?;
            access.admit(&who)?;
            Scope {
                everyone: who.has(AccessRole::Admin),
                reviews: access == Access::AnyRole && who.has(AccessRole::Approver),
                barred_agents: credentials.agents_barred_to(&who),
                ..Scope::of_caller(who)
            }
        }
        None => Scope::of_caller(Arc::new(Principal {
            identity: Owner::local(),
            roles: AccessRole::ALL.into(),
            groups: Vec::new(),
        })),
    };
    parts.extensions.insert(Caller { scope });
    Ok(next.run(Request::from_parts(parts, body)).await)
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
