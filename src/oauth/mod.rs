//! Signing a person in to another service with OAuth, and keeping their token fresh. Nothing here is stored.

mod client;
mod discovery;
mod login;
mod options;

use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::{sync::Mutex, time::timeout};
use url::Url;
use uuid::Uuid;

use self::client::Client;
pub(crate) use self::{
    client::{REQUEST_TIMEOUT, TokenError, Tokens},
    login::{Grant, LoginOptions, LoginTokens},
    options::{ConnectionOptions, OauthOptions},
};
use crate::base::{OptionFault, Owner, web_url};

/// The console's page that finishes a sign-in, below `public_url`.
pub(crate) const RETURN_PATH: &str = "/signed-in";

/// How long what was discovered is used. An authorization server may forget a client that registered itself.
const DISCOVERY_LIFETIME: Duration = Duration::from_hours(6);

/// It is several requests, and includes the wait for another run's discovery.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// After a link has led nowhere, it is used only this long, which keeps anyone from registering clients without end.
const DOUBTED_DISCOVERY_LIFETIME: Duration = Duration::from_secs(5);

/// A service that people sign in to.
pub(crate) struct Connection {
    name: String,
    options: OauthOptions,
    redirect_url: String,
    mcp_server: Option<Url>,
    discovered: Mutex<Option<(Instant, Client)>>,
}

/// A sign-in that has begun. It is serialized only to be sealed.
#[derive(Serialize, Deserialize)]
pub(crate) struct BegunSignIn {
    client: Client,
    verifier: String,
    redirect_url: String,
}

impl BegunSignIn {
    /// An MCP server chooses its authorization server, which could send the browser on to another to get that one's code.
    pub fn is_with(&self, issuer: &str) -> bool {
        self.client.issuer.as_ref().is_none_or(|own| own == issuer)
    }
}

impl Connection {
    pub fn is_set_up_like(&self, other: &Self) -> bool {
        (&self.options, &self.redirect_url, &self.mcp_server)
            == (&other.options, &other.redirect_url, &other.mcp_server)
    }

    pub fn new(
        name: &str,
        options: &OauthOptions,
        mcp_server: Option<Url>,
        public_url: Option<&str>,
    ) -> Result<Self, Vec<OptionFault>> {
        let mut faults = options.faults(mcp_server.is_some());
        let redirect_url = options.redirect_url.clone().or_else(|| Some(format!("{}{RETURN_PATH}", public_url?)));
        if redirect_url.is_none() {
            faults.push(OptionFault::new("", "a browser has to come back; set `public_url`, or a `redirect_url` here"));
        }
        let redirect_url = redirect_url.filter(|_| faults.is_empty()).ok_or(faults)?;
        Ok(Self {
            name: name.to_owned(),
            options: options.clone(),
            redirect_url,
            mcp_server,
            discovered: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a person's tokens are sealed for. They open for nobody else, and not once the connection leads elsewhere.
    pub fn purpose(&self, owner: &Owner) -> String {
        let OauthOptions { client_id, token_url, .. } = &self.options;
        json!(["sign-in", owner, self.name, client_id, token_url, self.mcp_server]).to_string()
    }

    /// The link at which a person signs in, and what finishing that will need.
    pub async fn begin(&self, state: &str) -> Result<(Url, BegunSignIn), String> {
        let client = match self.mcp_server.as_ref().filter(|_| self.options.discovers()) {
            Some(server) => self.discover(server).await?,
            None => self.configured(),
        };
        let verifier = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let mut link = web_url(&client.authorize_url)?;
        link.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &client.id)
            .append_pair("redirect_uri", &self.redirect_url)
            .append_pair("state", state)
            .append_pair("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier)))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs((!client.scopes.is_empty()).then(|| ("scope", client.scopes.join(" "))))
            .extend_pairs(client.resource.iter().map(|resource| ("resource", resource)))
            .extend_pairs(&self.options.params);
        Ok((link, BegunSignIn { client, verifier, redirect_url: self.redirect_url.clone() }))
    }

    pub async fn finish(&self, begun: BegunSignIn, code: &str) -> Result<Tokens, TokenError> {
        self.current(begun.client).exchange(code, &begun.verifier, &begun.redirect_url).await
    }

    /// `None` if the person has to sign in again.
    pub async fn refresh(&self, tokens: &Tokens) -> Result<Option<Tokens>, TokenError> {
        match self.current(tokens.client.clone()).refresh(tokens).await {
            // Services have many codes for a refresh token that is dead.
            Err(TokenError::Refused(code)) if !code.contains("client") => Ok(None),
            // A client from the config is the operator's to mend, and must not cost everyone their sign-in.
            Err(TokenError::Refused(_)) if self.options.client_id.is_none() => {
                self.doubt_discovery();
                Ok(None)
            }
            refreshed => refreshed,
        }
    }

    /// Whether tokens were asked for with all the scopes that the config now names.
    pub fn is_satisfied_by(&self, tokens: &Tokens) -> bool {
        self.options.scopes.iter().all(|scope| tokens.scopes().contains(scope))
    }

    /// For when the authorization server may have forgotten the client that registered itself.
    pub fn doubt_discovery(&self) {
        // If it is locked, it is being made anew.
        if let Ok(mut known) = self.discovered.try_lock() {
            known.take_if(|(at, _)| at.elapsed() >= DOUBTED_DISCOVERY_LIFETIME);
        }
    }

    pub async fn revoke(&self, tokens: &Tokens) -> Result<(), TokenError> {
        self.current(tokens.client.clone()).revoke(tokens).await
    }

    async fn discover(&self, server: &Url) -> Result<Client, String> {
        let discovery = async {
            let mut known = self.discovered.lock().await;
            if let Some((_, client)) = known.as_ref().filter(|(at, _)| at.elapsed() < DISCOVERY_LIFETIME) {
                return Ok(client.clone());
            }
            let client = discovery::discover(server, &self.options, &self.redirect_url).await?;
            *known = Some((Instant::now(), client.clone()));
            Ok(client)
        };
        let found = timeout(DISCOVERY_TIMEOUT, discovery).await.unwrap_or_else(|_| Err("timed out".to_owned()));
        found.map_err(|cause| format!("no sign-in could be set up: {cause}"))
    }

    fn configured(&self) -> Client {
        let OauthOptions {
            client_id, client_secret, client_auth, authorize_url, token_url, revoke_url, scopes, ..
        } = self.options.clone();
        Client {
            id: client_id.unwrap_or_default(),
            secret: client_secret.map(|secret| secret.expose().to_owned()),
            auth: client_auth.unwrap_or_default(),
            issuer: None,
            authorize_url: authorize_url.unwrap_or_default(),
            token_url: token_url.unwrap_or_default(),
            revoke_url,
            resource: self.mcp_server.as_ref().map(Url::to_string),
            scopes,
        }
    }

    /// A client from some time ago, with what the config says now: its secret may have been replaced.
    fn current(&self, earlier: Client) -> Client {
        let configured = self.configured();
        if !self.options.discovers() {
            return configured;
        }
        Client {
            secret: configured.secret.or(earlier.secret),
            auth: self.options.client_auth.unwrap_or(earlier.auth),
            revoke_url: configured.revoke_url.or(earlier.revoke_url),
            ..earlier
        }
    }
}
