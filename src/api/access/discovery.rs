//! What an OpenID Connect issuer publishes about itself.

use std::time::Duration;

use serde_json::Value;
use url::Url;

use crate::base::{cause_of, http_client, read_capped, web_url};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// An issuer's discovery document.
pub(super) struct Discovery(Value);

impl Discovery {
    pub async fn of(issuer: &str) -> Result<Self, String> {
        let found = document(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).await?;
        if found["issuer"] != issuer {
            return Err(format!("its discovery document is that of {}; make `issuer` the same", found["issuer"]));
        }
        Ok(Self(found))
    }

    /// One of its addresses, which must use TLS if the issuer does.
    pub fn url(&self, field: &str) -> Result<Url, String> {
        let has_tls = |field: &str| self.0[field].as_str().is_some_and(|url| url.starts_with("https:"));
        let url = self.0[field].as_str().filter(|_| has_tls(field) || !has_tls("issuer"));
        web_url(url.ok_or_else(|| format!("its discovery document has no secure `{field}`"))?)
    }
}

pub(super) async fn document(url: &str) -> Result<Value, String> {
    let url = web_url(url)?;
    let request = http_client(&url, FETCH_TIMEOUT).await?.get(url).timeout(FETCH_TIMEOUT);
    let response = request.send().await.and_then(reqwest::Response::error_for_status).map_err(cause_of)?;
    let (body, _) = read_capped(response, MAX_DOCUMENT_BYTES).await.map_err(cause_of)?;
    serde_json::from_slice(&body).map_err(|fault| format!("its answer is not JSON: {fault}"))
}
