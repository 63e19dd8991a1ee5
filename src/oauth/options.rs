//! What the config can say about a connection.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{OptionFault, Secret, web_url};

/// The parameters of a sign-in's link that the flow's safety rests on.
const OWN_PARAMETERS: [&str; 7] =
    ["response_type", "client_id", "redirect_uri", "scope", "state", "code_challenge", "code_challenge_method"];

/// A service that each person signs in to, so that tools call it as them.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConnectionOptions {
    /// How they sign in, by the authorization code flow with PKCE. `client_id`, `authorize_url` and `token_url` are
    /// required.
    pub oauth: OauthOptions,
}

/// OAuth's authorization code flow, with PKCE. For an MCP server, what is left out is discovered.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OauthOptions {
    /// This server's id at the authorization server.
    pub client_id: Option<String>,
    /// Its secret there. Default: none, as for a public client.
    pub client_secret: Option<Secret>,
    /// How the secret is sent. Default: `basic`.
    pub client_auth: Option<ClientAuth>,
    /// Where a person signs in.
    pub authorize_url: Option<String>,
    /// Where tokens come from.
    pub token_url: Option<String>,
    /// Is told when a person ends their sign-in. Default: none.
    pub revoke_url: Option<String>,
    /// What a person is asked to allow. Many services give a refresh token only with `offline_access`.
    pub scopes: Vec<String>,
    /// More for the query of `authorize_url`, such as `access_type: offline`.
    pub params: IndexMap<String, String>,
    /// Where the browser comes back to. Default: `/signed-in` below `public_url`, a page of the console.
    pub redirect_url: Option<String>,
}

/// How a client's secret is sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClientAuth {
    /// In the `Authorization` header.
    #[default]
    Basic,
    /// As fields of the form.
    Body,
}

impl OauthOptions {
    /// Whether the authorization server is to be found by asking the MCP server.
    pub(super) fn discovers(&self) -> bool {
        self.authorize_url.is_none() && self.token_url.is_none()
    }

    pub(super) fn faults(&self, can_discover: bool) -> Vec<OptionFault> {
        let Self { client_id, authorize_url, token_url, revoke_url, redirect_url, .. } = self;
        let mut faults = Vec::new();
        let urls = [
            ("authorize_url", authorize_url),
            ("token_url", token_url),
            ("revoke_url", revoke_url),
            ("redirect_url", redirect_url),
        ];
        for (field, url) in urls {
            faults
                .extend(url.as_deref().and_then(|url| web_url(url).err()).map(|fault| OptionFault::new(field, fault)));
        }
        for (field, value) in [("client_id", client_id), ("authorize_url", authorize_url), ("token_url", token_url)] {
            let goes_with_secret = field == "client_id" && self.client_secret.is_some();
            let is_required = goes_with_secret || !(can_discover && self.discovers());
            if is_required && value.as_deref().is_none_or(str::is_empty) {
                faults.push(OptionFault::new("", format!("`{field}` is missing; add it")));
            }
        }
        faults.extend(faults_in_params(&self.params));
        faults
    }
}

pub(super) fn faults_in_params(params: &IndexMap<String, String>) -> impl Iterator<Item = OptionFault> {
    let own = params.keys().filter(|name| OWN_PARAMETERS.contains(&name.as_str()));
    own.map(|name| OptionFault::new("", "the server sets this one; remove it").under(name).under("params"))
}
