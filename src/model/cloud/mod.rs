//! Where a cloud serves its models, and the short-lived credentials that it wants in place of a key.

mod azure;
mod google;
mod host;
mod location;
mod token;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use http::Request;
pub(super) use location::Location;
use reqsign_aws_v4::{DefaultCredentialProvider, PercentEncodingMode, RequestSigner};
use reqsign_core::{Error, Signer};
use reqwest::header::HeaderMap;
use token::{Bearer, Token};
use url::Url;

use super::{digest, failure::Failure};
use crate::fairness::offload_if_large;

/// For finding or renewing credentials, over all the places that are tried.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

/// They are looked for at the first call, and renewed ahead of their expiry by one call at a time.
pub(super) struct Credentials {
    source: Source,
    /// What to do if there are none.
    remedy: &'static str,
    have_worked: AtomicBool,
}

enum Source {
    Aws(Signer<reqsign_aws_v4::Credential>),
    Token(Signer<Token>),
}

impl Credentials {
    pub fn new(location: &Location) -> Self {
        let context = host::context();
        let (source, remedy) = match location {
            Location::Aws { region } => {
                let signer =
                    RequestSigner::new("bedrock", region).with_percent_encoding_mode(PercentEncodingMode::Double);
                let remedy =
                    "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the server a role";
                (Source::Aws(Signer::new(context, DefaultCredentialProvider::new(), signer)), remedy)
            }
            Location::Google { .. } => {
                let remedy = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`";
                (Source::Token(Signer::new(context, google::ApplicationDefault, Bearer)), remedy)
            }
            Location::Azure => {
                let remedy =
                    "check the AZURE_ variables, give the server an identity, run `az login`, or give it a key";
                (Source::Token(Signer::new(context, azure::Entra, Bearer)), remedy)
            }
        };
        Self { source, remedy, have_worked: AtomicBool::new(false) }
    }

    /// Adds a token or a signature to the headers of a `POST`.
    pub async fn authorize(&self, url: &Url, headers: &mut HeaderMap, body: &[u8]) -> Result<(), Failure> {
        let signed = tokio::time::timeout(LOOKUP_TIMEOUT, self.sign(url, headers.clone(), body)).await;
        match signed.unwrap_or_else(|_| Err(Error::unexpected("the lookup timed out"))) {
            Ok(signed) => {
                self.have_worked.store(true, Ordering::Relaxed);
                *headers = signed;
                Ok(())
            }
            // Credentials that were there will most likely be there again.
            Err(fault) if self.have_worked.load(Ordering::Relaxed) || fault.is_retryable() => {
                Err(Failure::transient(format!("could not get credentials from its cloud: {fault}")))
            }
            Err(fault) => Err(Failure::advising(format!("has no usable credentials ({fault}): {}", self.remedy))),
        }
    }

    async fn sign(&self, url: &Url, headers: HeaderMap, body: &[u8]) -> Result<HeaderMap, Error> {
        let (mut head, ()) = Request::post(url.as_str()).body(())?.into_parts();
        head.headers = headers;
        match &self.source {
            Source::Aws(signer) => {
                let sha256 = offload_if_large(body.len(), || digest(body, 64)).await;
                head.headers.insert("x-amz-content-sha256", sha256.parse()?);
                signer.sign(&mut head, None).await?;
            }
            Source::Token(signer) => signer.sign(&mut head, None).await?,
        }
        Ok(head.headers)
    }
}
