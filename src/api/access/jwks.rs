//! An issuer's public keys, fetched when first needed and again as they rotate.

use std::{sync::Arc, time::Duration};

use jsonwebtoken::{
    DecodingKey, Header,
    jwk::{Jwk, PublicKeyUse},
};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::discovery::{Discovery, document};
use crate::{api::ApiResult, config::JwtOptions, domain::ErrorCode, service::ServiceError};

const DEFAULT_REFRESH: Duration = Duration::from_mins(5);
/// Anyone can send a token with an unknown key id, so that must not be a way to flood the issuer.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);
/// How long past their refresh the keys serve while the issuer is down.
const OUTAGE_GRACE: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub(super) struct KeySet(Arc<Inner>);

struct Inner {
    issuer: String,
    url: Option<String>,
    refresh: Duration,
    known: RwLock<Option<Fetched>>,
    /// When the last fetch ended. It is held during a fetch, so there is one at a time.
    last_fetch: Mutex<Option<Instant>>,
}

struct Fetched {
    at: Instant,
    keys: Vec<(Option<String>, Arc<DecodingKey>)>,
}

impl KeySet {
    pub fn new(options: &JwtOptions) -> Self {
        Self(Arc::new(Inner {
            issuer: options.issuer.clone(),
            url: options.jwks_url.clone(),
            refresh: options.jwks_refresh.map_or(DEFAULT_REFRESH, |seconds| seconds.0),
            known: RwLock::default(),
            last_fetch: Mutex::default(),
        }))
    }

    /// The keys that may have signed a token. A request waits for the issuer only if there is none.
    pub async fn candidates(&self, header: &Header) -> ApiResult<Vec<Arc<DecodingKey>>> {
        if let Some((age, keys)) = self.0.matching(header).filter(|(_, keys)| !keys.is_empty()) {
            if age > self.0.refresh && self.0.last_fetch.try_lock().is_ok_and(|last| is_due(*last)) {
                tokio::spawn(self.0.clone().renew());
            }
            return Ok(keys);
        }
        // In a task of its own, so that a client cannot skip the pause between fetches by hanging up.
        tokio::spawn(self.0.clone().renew()).await.ok();
        self.0.matching(header).map(|(_, keys)| keys).ok_or_else(|| {
            let detail = "the token cannot be checked, because its issuer's keys cannot be fetched; try again shortly";
            ServiceError::new(ErrorCode::IssuerUnavailable, detail)
        })
    }
}

fn is_due(last_fetch: Option<Instant>) -> bool {
    last_fetch.is_none_or(|last| last.elapsed() >= BETWEEN_FETCHES)
}

impl Inner {
    /// With the age of the set. `None` if there is no set that can still be trusted.
    fn matching(&self, header: &Header) -> Option<(Duration, Vec<Arc<DecodingKey>>)> {
        let known = self.known.read();
        let known = known.as_ref().filter(|known| known.at.elapsed().saturating_sub(self.refresh) < OUTAGE_GRACE)?;
        let fitting = (known.keys.iter())
            .filter(|(id, key)| key.family() == header.alg.family() && (header.kid.is_none() || *id == header.kid));
        Some((known.at.elapsed(), fitting.map(|(_, key)| key.clone()).collect()))
    }

    async fn renew(self: Arc<Self>) {
        let mut last_fetch = self.last_fetch.lock().await;
        if !is_due(*last_fetch) {
            return;
        }
        match self.fetch().await {
            Ok(fetched) => *self.known.write() = Some(fetched),
            Err(cause) => tracing::warn!(issuer = self.issuer, cause, "cannot fetch the issuer's keys"),
        }
        *last_fetch = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<Fetched, String> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => self.discover().await?,
        };
        let Some(Value::Array(listed)) = document(&url).await?.get_mut("keys").map(Value::take) else {
            return Err("its key set has no list of `keys`".to_owned());
        };
        // A key of a kind that we cannot use must not spoil the others.
        let keys = listed.into_iter().filter_map(|key| {
            let key: Jwk = serde_json::from_value(key).ok()?;
            let signs = key.common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
            let decoding = DecodingKey::from_jwk(&key).ok().filter(|_| signs)?;
            Some((key.common.key_id, Arc::new(decoding)))
        });
        Ok(Fetched { at: Instant::now(), keys: keys.collect() })
    }

    async fn discover(&self) -> Result<String, String> {
        let url = Discovery::of(&self.issuer).await?.url("jwks_uri");
        url.map(String::from).map_err(|fault| format!("{fault}; set `jwks_url`"))
    }
}
