//! From a request's headers to whoever sent it.

use std::{collections::HashMap, sync::Arc};

use anyhow::ensure;
use arc_swap::ArcSwap;
use axum::http::{HeaderMap, header::AUTHORIZATION};

use super::{jwt::Issuer, sso::Sso};
use crate::{
    api::ApiResult,
    base::{Owner, Tenant},
    compile::Audience,
    config::{AgentDetails, AuthOptions, JwtOptions, KeyDigest, KeyOptions},
    domain::Principal,
    service::ServiceError,
    thread::{AccessRole, Party},
};

/// The digest is fast to compute, so a short key could be guessed.
const MIN_ADMIN_KEY_CHARS: usize = 16;

/// Those in use, which a reload replaces.
pub(crate) type SharedCredentials = Arc<ArcSwap<Credentials>>;

/// The credentials that a server accepts.
pub(crate) struct Credentials {
    /// The time that a look-up takes can tell only of digests, which lead to no key.
    keys: HashMap<KeyDigest, Arc<Principal>>,
    issuer: Option<Arc<Issuer>>,
    agents: Vec<(String, Vec<Party>)>,
    agent_details: AgentDetails,
}

impl Credentials {
    /// `admin_key` is a further key, in the clear, for the identity `admin`.
    pub fn new(options: AuthOptions, admin_key: Option<&str>) -> anyhow::Result<Self> {
        let listed = options.keys.into_iter().map(|key| key.value).map(|key| {
            let KeyOptions { identity, tenant, digest, roles, groups, claims } = key;
            let owner = Owner::new(tenant.map(Tenant::from).as_ref(), &identity.into());
            (digest, Arc::new(Principal { owner, roles, groups, claims, service: None }))
        });
        let mut keys: HashMap<_, _> = listed.collect();
        if let Some(key) = admin_key {
            ensure!(
                key.len() >= MIN_ADMIN_KEY_CHARS && key.bytes().all(|byte| byte.is_ascii_graphic()),
                "HARNESSD_ADMIN_KEY needs at least {MIN_ADMIN_KEY_CHARS} ASCII characters and no space; \
                 `harnessd keys new` makes a key"
            );
            let admin = Principal::new(Owner::admin(), vec![AccessRole::Admin]);
            keys.insert(KeyDigest::of(key), admin.into());
        }
        ensure!(
            !keys.is_empty() || options.jwt.is_some(),
            "`auth` would let nobody in; add `keys` or `jwt` to it, or set HARNESSD_ADMIN_KEY"
        );
        let agents = options.agents.iter().map(|(agent, users)| (agent.value.clone(), users.value.clone())).collect();
        Ok(Self {
            keys,
            issuer: options.jwt.map(|jwt| Issuer::new(jwt.value).into()),
            agents,
            agent_details: options.agent_details,
        })
    }

    /// Keeps the keys that have been fetched from an issuer whose settings are the same, since it may be down just now.
    pub fn with_issuer_of(mut self, earlier: &Self) -> Self {
        if let Some((own, earlier)) = self.issuer.as_mut().zip(earlier.issuer.as_ref())
            && own.options == earlier.options
        {
            *own = earlier.clone();
        }
        self
    }

    pub(in crate::api) fn jwt_options(&self) -> Option<&JwtOptions> {
        self.issuer.as_ref().map(|issuer| &issuer.options)
    }

    pub(super) fn sso(&self) -> Option<Arc<Sso>> {
        self.issuer.as_ref()?.sso.clone()
    }

    /// How much of an agent this person is shown.
    pub(in crate::api) fn audience_of(&self, who: &Principal) -> Audience {
        match self.agent_details {
            _ if who.is_operator() => Audience::Admin,
            AgentDetails::Everyone => Audience::User,
            AgentDetails::Admins => Audience::RestrictedUser,
        }
    }

    /// Either header may hold the credential, since SDKs and proxies fill the other with their own.
    pub(super) async fn identify(&self, headers: &HeaderMap) -> ApiResult<Arc<Principal>> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let bearer = text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let mut refusal = None;
        for credential in [bearer, text("x-api-key")].into_iter().flatten() {
            match self.holder_of(credential).await {
                Ok(who) => return Ok(who),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let advice = "this server needs a credential; send `x-api-key: KEY` or `Authorization: Bearer KEY_OR_TOKEN`";
        Err(refusal.unwrap_or_else(|| ServiceError::unauthorized(advice)))
    }

    async fn holder_of(&self, credential: &str) -> ApiResult<Arc<Principal>> {
        match (self.keys.get(&KeyDigest::of(credential)), &self.issuer) {
            (Some(who), _) => Ok(who.clone()),
            (None, Some(issuer)) if credential.contains('.') => issuer.verify(credential).await.map(Arc::new),
            (None, _) => Err(ServiceError::unauthorized("this server does not know that API key")),
        }
    }

    pub(super) fn agents_barred_to(&self, who: &Principal) -> Vec<String> {
        let barred = self.agents.iter().filter(|(_, users)| !who.is_operator() && !who.is_among(users));
        barred.map(|(agent, _)| agent.clone()).collect()
    }
}
