//! This server as a client of one authorization server.
//!
//! The requests are made here, since the `oauth2` crate refuses answers that well-known services give, such as an
//! error with status 200 or a lifetime in quotes, and revokes only over TLS.

use std::time::Duration;

use reqwest::{
    StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::options::ClientAuth;
use crate::base::{Secret, Timestamp, cause_of, header, http_client_without_redirects, read_capped, web_url};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_ANSWER: usize = 64 << 10;
const LONGEST_ERROR_CODE: usize = 64;

/// The codes that say nothing against the request. The last two are Slack's.
const PASSING_ERRORS: [&str; 5] =
    ["server_error", "temporarily_unavailable", "slow_down", "internal_error", "ratelimited"];

/// A token is replaced this long before it expires, or halfway through its life if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// It holds a secret, so it is serialized only to be sealed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    pub secret: Option<String>,
    pub auth: ClientAuth,
    /// The authorization server's name for itself, if it was discovered.
    pub issuer: Option<String>,
    pub authorize_url: String,
    pub token_url: String,
    pub revoke_url: Option<String>,
    /// The MCP server that its tokens are for.
    pub resource: Option<String>,
    pub scopes: Vec<String>,
}

/// One person's tokens. They are serialized only to be sealed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tokens {
    /// A refresh must come from the same one, and each node may have registered its own.
    pub(super) client: Client,
    access: String,
    refresh: Option<String>,
    renew_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
}

/// Why an authorization server gave no tokens.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    /// With OAuth's code for the error. Its description is left out, since that may repeat a token.
    #[error("its authorization server answered `{0}`")]
    Refused(String),
    #[error("its authorization server cannot be used: {0}")]
    Unavailable(String),
}

impl Tokens {
    pub fn access_token(&self) -> Secret {
        self.access.as_str().into()
    }

    pub fn scopes(&self) -> &[String] {
        &self.client.scopes
    }

    pub fn is_due_for_renewal(&self) -> bool {
        self.refresh.is_some() && self.renew_at.is_some_and(|at| at <= Timestamp::now()) || self.has_expired()
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }
}

impl Client {
    pub async fn exchange(self, code: &str, verifier: &str, redirect_url: &str) -> Result<Tokens, TokenError> {
        let grant = [("code", code), ("code_verifier", verifier), ("redirect_uri", redirect_url)];
        self.ask_for_tokens("authorization_code", &grant).await
    }

    /// `None` if there is no refresh token.
    pub async fn refresh(self, old: &Tokens) -> Result<Option<Tokens>, TokenError> {
        let Some(token) = &old.refresh else { return Ok(None) };
        let new = self.ask_for_tokens("refresh_token", &[("refresh_token", token)]).await?;
        // A server that sends no new one means the old one to be used again.
        Ok(Some(Tokens { refresh: new.refresh.or_else(|| old.refresh.clone()), ..new }))
    }

    /// Not every server ends an access token with its refresh token, so it is told of both.
    pub async fn revoke(&self, tokens: &Tokens) -> Result<(), TokenError> {
        let Some(url) = &self.revoke_url else { return Ok(()) };
        let refresh = tokens.refresh.iter().map(|token| ("refresh_token", token));
        for (kind, token) in refresh.chain([("access_token", &tokens.access)]) {
            self.post(url, &[("token", token), ("token_type_hint", kind)]).await?;
        }
        Ok(())
    }

    async fn ask_for_tokens(self, grant_type: &str, grant: &[(&str, &str)]) -> Result<Tokens, TokenError> {
        let resource = self.resource.as_deref().map(|resource| ("resource", resource));
        let fields: Vec<_> =
            [("grant_type", grant_type)].into_iter().chain(grant.iter().copied()).chain(resource).collect();
        // A lifetime may have begun at any moment since.
        let asked_at = Timestamp::now();
        let answer = self.post(&self.token_url, &fields).await?;
        let text = |field: &str| answer[field].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let access = text("access_token").filter(|token| header("authorization", token).is_ok());
        let seconds = answer["expires_in"].as_u64().or_else(|| text("expires_in")?.parse().ok());
        let lifetime = seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
        Ok(Tokens {
            access: access.ok_or_else(|| TokenError::Unavailable("its answer has no `access_token`".to_owned()))?,
            refresh: text("refresh_token"),
            renew_at: lifetime.map(|lifetime| asked_at + (lifetime - RENEWAL_MARGIN.min(lifetime / 2))),
            expires_at: lifetime.map(|lifetime| asked_at + lifetime),
            client: self,
        })
    }

    /// Sends a form with the client's credentials, and gives the JSON of a success.
    pub async fn post(&self, url: &str, fields: &[(&str, &str)]) -> Result<Value, TokenError> {
        let url = web_url(url).map_err(TokenError::Unavailable)?;
        let http = http_client_without_redirects(&url, REQUEST_TIMEOUT).await.map_err(TokenError::Unavailable)?;
        let mut request = (http.post(url).timeout(REQUEST_TIMEOUT))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        // Some servers want the id in the form even when the header has it.
        let mut fields = [fields, &[("client_id", &self.id)]].concat();
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        match (&self.secret, self.auth) {
            (Some(secret), ClientAuth::Basic) => request = request.basic_auth(encoded(&self.id), Some(encoded(secret))),
            (Some(secret), ClientAuth::Body) => fields.push(("client_secret", secret)),
            (None, _) => {}
        }
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();
        let unreachable = |fault| TokenError::Unavailable(cause_of(fault));
        let response = request.body(form).send().await.map_err(unreachable)?;
        let status = response.status();
        let (body, _) = read_capped(response, LONGEST_ANSWER).await.map_err(unreachable)?;
        judge(status, serde_json::from_slice(&body).unwrap_or_default())
    }
}

fn judge(status: StatusCode, answer: Value) -> Result<Value, TokenError> {
    let is_overloaded = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    let code = answer["error"].as_str().map(|code| code.chars().take(LONGEST_ERROR_CODE).collect::<String>());
    match code {
        Some(code) if PASSING_ERRORS.contains(&&*code) => Err(TokenError::Unavailable(code)),
        Some(code) if !is_overloaded => Err(TokenError::Refused(code)),
        None if status == StatusCode::BAD_REQUEST => Err(TokenError::Refused(format!("HTTP {status}"))),
        _ if status.is_success() => Ok(answer),
        _ => Err(TokenError::Unavailable(format!("HTTP {status}"))),
    }
}
