//! Where an MCP client learns how to sign in: the metadata of a protected resource (RFC 9728).

use axum::{
    extract::State,
    http::{HeaderValue, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    api::{Api, ApiResult, extract::PublicUrl, reply::json},
    config::JwtOptions,
    domain::ErrorCode,
    service::ServiceError,
};

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource/mcp";

/// Who issues the tokens for `/mcp`.
#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct ProtectedResource {
    resource: String,
    authorization_servers: [String; 1],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    scopes_supported: Vec<String>,
    bearer_methods_supported: [&'static str; 1],
}

pub(in crate::api) async fn get_protected_resource(State(api): State<Api>, PublicUrl(base): PublicUrl) -> ApiResult {
    let JwtOptions { issuer, scopes, .. } = api.jwt_options().ok_or_else(|| {
        ServiceError::new(ErrorCode::NotFound, "this server has no `auth.jwt`, so there is nowhere to sign in")
    })?;
    json(ProtectedResource {
        resource: format!("{base}/mcp"),
        authorization_servers: [issuer],
        scopes_supported: scopes,
        bearer_methods_supported: ["header"],
    })
}

/// A refusal of `/mcp`. One for want of a credential says where the metadata is.
pub(in crate::api) fn challenge(api: &Api, PublicUrl(base): &PublicUrl, error: ServiceError) -> Response {
    let can_sign_in = error.code == ErrorCode::Unauthorized && api.jwt_options().is_some();
    let mut response = error.into_response();
    if can_sign_in
        && let Ok(value) = HeaderValue::try_from(format!("Bearer resource_metadata=\"{base}{METADATA_PATH}\""))
    {
        response.headers_mut().insert(WWW_AUTHENTICATE, value);
    }
    response
}
