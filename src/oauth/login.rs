//! Signing a person in to the console at the issuer whose tokens the server accepts. Their browser keeps the tokens.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    TokenError,
    client::Client,
    options::{ClientAuth, faults_in_params},
};
use crate::base::{OptionFault, Secret};

/// The console as a client of the issuer, by the authorization code flow with PKCE.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LoginOptions {
    /// The console's id at the issuer.
    client_id: String,
    /// Its secret there, which no browser gets. Default: none, as for a public client.
    client_secret: Option<Secret>,
    /// How the secret is sent. Default: `basic`.
    #[serde(default)]
    client_auth: ClientAuth,
    /// What is asked for. Default: `[openid, offline_access]`.
    #[serde(default = "default_scopes")]
    scopes: Vec<String>,
    /// More for the query of the sign-in's link, such as `audience` or `resource`.
    #[serde(default)]
    params: IndexMap<String, String>,
    /// Which of the issuer's tokens the console sends. Default: `access_token`.
    #[serde(default)]
    token: TokenKind,
}

fn default_scopes() -> Vec<String> {
    vec!["openid".to_owned(), "offline_access".to_owned()]
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TokenKind {
    /// It must be a JWT for `audience`.
    #[default]
    AccessToken,
    /// For an issuer whose access tokens are not. `audience` must then have `client_id`.
    IdToken,
}

/// What tokens are given for.
#[derive(Deserialize, JsonSchema)]
#[serde(tag = "grant_type", rename_all = "snake_case")]
#[schemars(rename = "SsoGrant")]
pub(crate) enum Grant {
    AuthorizationCode { code: String, code_verifier: String, redirect_uri: String },
    RefreshToken { refresh_token: String },
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SsoTokens")]
pub(crate) struct LoginTokens {
    /// The credential for this server.
    token: String,
    /// Null if the issuer gives none, or if the one that was sent stays good.
    refresh_token: Option<String>,
}

impl LoginOptions {
    pub fn faults(&self) -> Vec<OptionFault> {
        faults_in_params(&self.params).collect()
    }

    /// The browser adds `redirect_uri`, `state` and its challenge.
    pub fn link(&self, mut authorize_url: Url) -> Url {
        (authorize_url.query_pairs_mut())
            .append_pair("response_type", "code")
            .append_pair("client_id", &self.client_id)
            .append_pair("scope", &self.scopes.join(" "))
            .extend_pairs(&self.params);
        authorize_url
    }

    pub async fn tokens(&self, token_url: &Url, grant: &Grant) -> Result<LoginTokens, TokenError> {
        let mut fields: Vec<(&str, &str)> = match grant {
            Grant::AuthorizationCode { code, code_verifier, redirect_uri } => vec![
                ("grant_type", "authorization_code"),
                ("code", code),
                ("code_verifier", code_verifier),
                ("redirect_uri", redirect_uri),
            ],
            Grant::RefreshToken { refresh_token } => {
                vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token)]
            }
        };
        // RFC 8707 has it in both requests.
        fields.extend(self.params.get("resource").map(|resource| ("resource", resource.as_str())));
        let secret = self.client_secret.as_ref().map(|secret| secret.expose().to_owned());
        let client = Client { id: self.client_id.clone(), secret, auth: self.client_auth, ..Client::default() };
        let answer = client.post(token_url.as_str(), &fields).await?;
        let text = |field: &str| answer[field].as_str().map(str::to_owned);
        let field = match self.token {
            TokenKind::AccessToken => "access_token",
            TokenKind::IdToken => "id_token",
        };
        let token = text(field).ok_or_else(|| TokenError::Refused(format!("no {field}")))?;
        Ok(LoginTokens { token, refresh_token: text("refresh_token") })
    }
}
