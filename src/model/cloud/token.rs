//! An OAuth access token, as Google Cloud and Azure give them.

use std::time::Duration;

use http::{header::AUTHORIZATION, request::Parts};
use reqsign_core::{Context, Error, Result, SignRequest, SigningCredential, time::Timestamp};

use crate::base::{Secret, header};

/// Metadata services hand out the same token until five minutes before its end, so an earlier try would get no new one.
const RENEW_AHEAD: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub(super) struct Token {
    pub secret: Secret,
    pub expires_at: Timestamp,
}

impl SigningCredential for Token {
    fn is_valid(&self) -> bool {
        self.is_valid_at(Timestamp::now().saturating_add(RENEW_AHEAD))
    }

    fn is_valid_at(&self, time: Timestamp) -> bool {
        time < self.expires_at
    }
}

/// Puts a token in the `Authorization` header.
#[derive(Debug)]
pub(super) struct Bearer;

impl SignRequest for Bearer {
    type Credential = Token;

    async fn sign_request(
        &self,
        _: &Context,
        head: &mut Parts,
        token: Option<&Token>,
        _: Option<Duration>,
    ) -> Result<()> {
        if let Some(token) = token {
            let bearer = header(AUTHORIZATION.as_str(), &format!("Bearer {}", token.secret.expose()));
            head.headers.extend([bearer.map_err(|_| Error::credential_invalid("the token cannot be a header"))?]);
        }
        Ok(())
    }
}
