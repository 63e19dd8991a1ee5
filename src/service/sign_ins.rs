//! Beginning, finishing, listing and ending people's sign-ins to connections.

use serde::Deserialize;
use serde_json::Value;

use super::{Catalog, Result, Service, ServiceError, error::if_found, tokens::revoke};
use crate::{
    base::{Owner, Timestamp, WaitId},
    domain::{AuditEntry, AuditEvent, ErrorCode, Scope, WaitRecord},
    oauth::{BegunSignIn, TokenError},
    store::{Resolutions, StoreError, StoredSignIn},
    thread::{Resolution, SignIn, WaitOutcome},
};

/// The reason for declining is repeated in the result of each call that needed the sign-in.
const LONGEST_REASON: usize = 200;

/// A sign-in that is in force.
pub(crate) struct SignedIn {
    pub connection: String,
    pub scopes: Vec<String>,
    pub at: Timestamp,
}

/// What the browser has come back with.
#[derive(Deserialize)]
struct Returned {
    code: String,
    state: WaitId,
    /// The authorization server that the code is from, if that says so.
    iss: Option<String>,
}

pub(super) fn no_longer_pending() -> ServiceError {
    ServiceError::new(ErrorCode::NotPending, "the sign-in that this code is for is no longer pending")
}

impl Catalog {
    /// The wait's id is OAuth's `state`, so the page that the browser comes back to knows which wait to resolve.
    pub(super) async fn begin_sign_in(&self, owner: &Owner, name: &str, wait: &WaitId) -> Result<SignIn> {
        let connection = self.connection(name)?;
        let (url, begun) =
            connection.begin(wait).await.map_err(|cause| ServiceError::new(ErrorCode::IssuerUnavailable, cause))?;
        let sealed = self.secrets.seal(&connection.purpose(owner), &begun)?;
        Ok(SignIn { connection: name.to_owned(), url: url.into(), sealed, call: None, takes_start_back: false })
    }
}

impl Service {
    /// The caller's own.
    pub async fn sign_ins(&self, scope: &Scope) -> Result<Vec<SignedIn>> {
        let in_force = |stored: StoredSignIn| {
            let scopes = self.catalog.tokens_of(&stored)?.scopes().to_vec();
            Some(SignedIn { connection: stored.connection, scopes, at: stored.signed_in_at })
        };
        Ok(self.store().sign_ins(&scope.owner).await?.into_iter().filter_map(in_force).collect())
    }

    pub async fn sign_out(&self, scope: &Scope, connection: &str) -> Result<()> {
        let by = scope.who.service.as_ref().unwrap_or(&scope.owner);
        // It is read again if a refresh has replaced its tokens in between.
        loop {
            let stored = self.store().sign_in(&scope.owner, connection).await?;
            let stored = stored.ok_or_else(|| ServiceError::not_found("a sign-in to", connection))?;
            if self.end_sign_in(&stored, Some(by)).await? {
                return Ok(());
            }
        }
    }

    /// False if its tokens have been replaced since it was read.
    pub(super) async fn end_sign_in(&self, stored: &StoredSignIn, by: Option<&Owner>) -> Result<bool> {
        if !self.store().end_sign_in(stored, by).await? {
            return Ok(false);
        }
        match self.catalog.tokens_of(stored) {
            Some(tokens) => revoke(self.catalog.connection(&stored.connection)?, &tokens).await,
            None => tracing::warn!(
                connection = stored.connection,
                "a token cannot be opened, so it is deleted but not revoked"
            ),
        }
        Ok(true)
    }

    /// Exchanges the codes in a person's resolutions for tokens, and leaves none in them to be stored. One sign-in then
    /// also resolves the others of its thread for the same connection.
    pub(super) async fn finish_sign_ins(&self, scope: &Scope, resolutions: &mut Resolutions) -> Result<()> {
        let mut same_connection = Vec::new();
        for (id, resolution) in &mut resolutions.answers {
            let Resolution::Outcome(outcome) = resolution else { continue };
            let Some(record) = if_found(self.wait(scope, id).await)?.map(|held| held.release()) else { continue };
            let Some(sign_in) = record.wait.sign_in() else { continue };
            if scope.owner != record.owner {
                return Err(ServiceError::forbidden(record.how_it_is_resolved()));
            }
            record.check_open().map_err(StoreError::NotPending)?;
            match outcome {
                WaitOutcome::Result(result) if !result.is_null() => {
                    self.exchange(scope, id, sign_in, result.take()).await?
                }
                // Its link may have led nowhere.
                _ => {
                    self.registry().connections.get(&sign_in.connection).into_iter().for_each(|it| it.doubt_discovery())
                }
            }
            if let WaitOutcome::Error(reason) = outcome {
                reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
            }
            let others = self.others_like(scope, &record, &sign_in.connection).await?;
            same_connection.extend(others.into_iter().map(|other| (other, resolution.clone())));
        }
        for (other, resolution) in same_connection {
            if resolutions.answers.iter().all(|(id, _)| *id != other) {
                resolutions.answers.push((other, resolution));
            }
        }
        Ok(())
    }

    /// A kept wait is resolved only by a run of its own.
    async fn others_like(&self, scope: &Scope, record: &WaitRecord, connection: &str) -> Result<Vec<WaitId>> {
        let pending = self.pending_waits(&scope.only_own(), record.thread_id).await?;
        let is_like = |other: &WaitRecord| other.wait.sign_in().is_some_and(|it| it.connection == connection);
        let others = pending.into_iter().filter(|other| is_like(other) && !other.kept && !record.kept);
        Ok(others.map(|other| other.wait.id).collect())
    }

    async fn exchange(&self, scope: &Scope, wait: &WaitId, sign_in: &SignIn, result: Value) -> Result<()> {
        let Ok(Returned { code, state, iss }) = serde_json::from_value(result) else {
            return Err(ServiceError::invalid(
                r#"a sign-in takes {"code": …, "state": …}, as the browser came back with"#,
            ));
        };
        if state != *wait {
            return Err(ServiceError::invalid(
                "this `state` is of another sign-in; it is the id of the wait to resolve",
            ));
        }
        let (name, connection) = (&sign_in.connection, self.catalog.connection(&sign_in.connection)?);
        let purpose = connection.purpose(&scope.owner);
        let outdated =
            || ServiceError::invalid("the link is out of date; resolve the wait with a `result` of null for a new one");
        let begun: BegunSignIn = self.secrets().open(&purpose, &sign_in.sealed).ok_or_else(outdated)?;
        if iss.is_some_and(|issuer| !begun.is_with(&issuer)) {
            return Err(ServiceError::invalid(format!("this code is not from the authorization server of `{name}`")));
        }
        let tokens = connection.finish(begun, &code).await.map_err(|error| {
            let code =
                if matches!(error, TokenError::Refused(_)) { ErrorCode::Invalid } else { ErrorCode::IssuerUnavailable };
            ServiceError::new(code, format!("the sign-in to `{name}` failed, since {error}; open its link again"))
        })?;

        let through = scope.who.service.as_ref().map(Owner::identity);
        let event = AuditEvent::SignIn { connection: name.clone(), scopes: tokens.scopes().to_vec(), through };
        let (sealed, entry) =
            (self.secrets().seal(&purpose, &tokens)?, AuditEntry::new(&scope.owner, Some(&scope.owner), event));
        if self.store().save_sign_in(wait, name, &sealed, &entry).await? {
            return Ok(());
        }
        self.catalog.discard(&scope.owner, connection, &tokens).await?;
        Err(no_longer_pending())
    }
}
