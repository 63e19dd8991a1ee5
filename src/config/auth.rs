//! Who may use the server, and from which pages.

use std::{collections::HashSet, fmt};

use indexmap::IndexMap;
use jsonwebtoken::Algorithm;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Config, Either, Faults, FieldFaults, Located, Named, OneOrList};
use crate::{
    base::{Identity, Object, Owner, Seconds, Tenant, Timestamp, web_url},
    domain::KeyHolders,
    oauth::LoginOptions,
    thread::{AccessRole, Party},
};

pub(crate) type Auth = Either<NoAuth, AuthOptions>;

/// Serving without credentials, on purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoAuth {
    /// Anyone who can reach it, on any address.
    None,
}

/// The credentials that the server accepts.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AuthOptions {
    /// API keys. `harnessd keys new` prints a key and its entry.
    pub keys: Vec<Located<KeyOptions>>,
    /// The OpenID Connect issuer whose tokens are accepted. A token needs `exp`, and clocks may differ by 30 seconds.
    /// Each setting that names a claim also takes a path with dots.
    pub jwt: Option<Located<JwtOptions>>,
    /// Who may use an agent, by its name; one that is not listed is for every user. It does not restrict an agent's
    /// subagents. A cron is checked when it is made or changed, not when it fires.
    pub agents: Named<Vec<Party>>,
    /// Who is shown agents' prompts, rules, settings and recorded requests. Names, agents' descriptions, schemas and
    /// the graph are always shown. Default: `everyone`.
    pub agent_details: AgentDetails,
    /// A cron that was made with an API key is disabled once that identity has none. Default: false.
    pub crons_need_key: bool,
}

/// Who is shown an agent's prompts and rules.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AgentDetails {
    /// Whoever may use the agent.
    #[default]
    Everyone,
    /// Only those who have the role `admin`.
    Admins,
}

/// An API key, and whose it is.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KeyOptions {
    /// Owns what the key creates. To replace a key, add another with the same identity, and then remove the first.
    pub identity: String,
    /// The tenant that its identity is in, and beyond which it reaches nothing. Default: none.
    pub tenant: Option<String>,
    /// `sha256:` and the key's digest in hex.
    #[schemars(with = "String")]
    pub digest: KeyDigest,
    /// Default: `[user]`.
    #[serde(default = "user_only")]
    pub roles: Vec<AccessRole>,
    /// For rules that name `group:NAME`.
    #[serde(default)]
    pub groups: Vec<String>,
    /// What `{claims.NAME}` and conditions get in its runs. A template takes only a text, number or boolean whose name
    /// has just letters, digits, `_`, `-` and `.`.
    #[serde(default)]
    pub claims: Object,
}

fn user_only() -> Vec<AccessRole> {
    vec![AccessRole::User]
}

/// All that the server knows of a key. Keys are random, so a fast hash is enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct KeyDigest([u8; 32]);

impl KeyDigest {
    pub fn of(key: &str) -> Self {
        Self(Sha256::digest(key).into())
    }
}

impl TryFrom<String> for KeyDigest {
    type Error = &'static str;

    /// The error leaves the text out, since it may be the key itself.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = |hex: &str| -> Option<Vec<u8>> {
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
        };
        (text.strip_prefix("sha256:").and_then(|hex| bytes(hex)?.try_into().ok()).map(Self))
            .ok_or("it must be `sha256:` and 64 hex digits, as `harnessd keys new` prints, and not the key itself")
    }
}

impl fmt::Display for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sha256:")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Which tokens are accepted, and what their claims mean.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct JwtOptions {
    /// What `iss` must be, exactly.
    pub issuer: String,
    /// What the audience claim must be or contain, or a list of which it must have one.
    pub audience: OneOrList<String, String>,
    /// The claim that holds the audience. Amazon Cognito's access tokens need `client_id`, with the app client's id as
    /// `audience`. Default: `aud`.
    pub audience_claim: Option<String>,
    /// Where the issuer's keys are. Default: where its discovery document says.
    pub jwks_url: Option<String>,
    /// Seconds after which the keys are fetched again; an unknown key id fetches them sooner. While the issuer is down
    /// they serve for another hour, and then tokens get 503. Default: 300.
    pub jwks_refresh: Option<Seconds>,
    /// The signatures to accept: any of the `RS`, `PS` and `ES` ones, and `EdDSA`. Shared-secret ones are refused.
    /// Default: `[RS256]`.
    #[serde(default = "rs256_only")]
    #[schemars(with = "Vec<String>")]
    pub algorithms: Vec<Algorithm>,
    /// The claim that holds the identity. Choose one that users cannot change; with `email`, a token whose
    /// `email_verified` is false is refused. Default: `sub`.
    pub identity_claim: Option<String>,
    /// The claim that holds the tenant, as text or a whole number. A token that lacks it is refused. Default: tokens
    /// have no tenant.
    pub tenant_claim: Option<String>,
    /// The claim that holds a list of groups, or one group. Default: `groups`.
    pub groups_claim: Option<String>,
    /// The claim whose values `roles` translates: a list, or text with spaces between the values. Default: `roles`.
    pub roles_claim: Option<String>,
    /// The role that each value of that claim gives. Other values give none, not even `admin`.
    #[serde(default)]
    pub roles: IndexMap<String, AccessRole>,
    /// The roles of everyone who has a valid token. Set `[]` to admit only those whom `roles` names. Default: `[user]`.
    #[serde(default = "user_only")]
    pub default_roles: Vec<AccessRole>,
    /// The claims that `{claims.NAME}` and conditions may use. They are stored with each run. Default: none.
    #[serde(default)]
    pub claims: Vec<String>,
    /// The scopes that an MCP client is told to ask for when it signs in. Tokens are not checked for them. Default:
    /// none.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Lets people sign in to the console at the issuer. Default: they paste a key or a token.
    pub console: Option<LoginOptions>,
}

fn rs256_only() -> Vec<Algorithm> {
    vec![Algorithm::RS256]
}

/// Which other sites' pages may call the server.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CorsOptions {
    /// Origins such as `https://app.example`, or `*` for any, which needs credentials to be configured. The server's
    /// own pages and those on loopback need no entry.
    #[schemars(with = "Vec<String>")]
    pub origins: Vec<Origin>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Origin {
    Any,
    /// As a browser writes it.
    Only(String),
}

impl TryFrom<String> for Origin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match web_url(&text) {
            _ if text == "*" => Ok(Self::Any),
            Ok(url) if url.path() == "/" && !text.contains('*') => Ok(Self::Only(url.origin().ascii_serialization())),
            _ => Err("an origin is a scheme and a host, such as `https://app.example`, or `*` alone"),
        }
    }
}

impl Config {
    pub fn key_holders(&self) -> KeyHolders {
        let Some(Either::Mapping(auth)) = &self.auth else { return KeyHolders::default() };
        let owner = |key: &KeyOptions| {
            Owner::new(key.tenant.as_deref().map(Tenant::from).as_ref(), &key.identity.as_str().into())
        };
        KeyHolders {
            owners: auth.keys.iter().map(|key| owner(key)).collect(),
            accepts_tokens: auth.jwt.is_some(),
            checks_crons_before: auth.crons_need_key.then(Timestamp::now),
        }
    }
}

pub(super) fn check(config: &Config, faults: &mut Faults) {
    let Some(Either::Mapping(auth)) = &config.auth else { return };
    let mut digests = HashSet::new();
    for key in &auth.keys {
        faults.accept(key.node.under("identity").position(), Identity::checked(&key.identity));
        faults.accept(key.node.under("tenant").position(), key.tenant.as_deref().map(Tenant::checked).transpose());
        if !digests.insert(key.digest) {
            faults.add(key.position(), "this key is listed twice; make another with `harnessd keys new`");
        }
        if key.roles.is_empty() {
            faults.add(key.node.under("roles").position(), "a key needs a role: user, approver, admin or service");
        }
    }
    for (agent, _) in auth.agents.iter().filter(|(agent, _)| config.agents.get(agent).is_none()) {
        faults.unknown("agent", agent, config.agents.names());
    }
    if let Some(jwt) = &auth.jwt {
        let (key, url) = jwt.jwks_url.as_ref().map_or(("issuer", &jwt.issuer), |url| ("jwks_url", url));
        faults.accept(jwt.node.under(key).position(), web_url(url));
        if jwt.audience_claim.as_ref().is_some_and(String::is_empty) {
            faults.add(jwt.node.under("audience_claim").position(), "name a claim, or leave this out for `aud`");
        }
        if let Some(console) = &jwt.console {
            console.faults().report(jwt.node.under("console"), faults);
        }
        let is_symmetric = |algorithm: &Algorithm| algorithm.family() == Algorithm::HS256.family();
        if jwt.algorithms.is_empty() || jwt.algorithms.iter().any(is_symmetric) {
            let remedy = "list public-key algorithms, such as RS256, PS256, ES256 or EdDSA";
            faults.add(jwt.node.under("algorithms").position(), remedy);
        }
    }
}
