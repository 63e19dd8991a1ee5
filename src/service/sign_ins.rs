//! Beginning, finishing, listing and ending people's sign-ins to connections.

use serde::Deserialize;
use serde_json::Value;

use super::{Catalog, Result, Service, ServiceError, error::if_found, tokens::revoke};
use crate::{
    base::{Owner, Timestamp, WaitId},
    domain::{AuditEntry, AuditEvent, ErrorCode, Scope, WaitRecord},
    fairness::{current_owner, spawn_for},
    oauth::{BegunSignIn, TokenError},
    store::{Resolutions, StoreError, StoredSignIn},
    thread::{Resolution, SignIn, WaitOutcome},
};

/// The reason for declining is repeated in the result of each call that needed the sign-in.
const LONGEST_REASON: usize = 200;

const FOR_A_NEW_LINK: &str = "resolve the wait with a `result` of null to get a new link";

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
        let (catalog, stored, by) = (self.catalog.clone(), stored.clone(), by.cloned());
        to_the_end(async move {
            if !catalog.store.end_sign_in(&stored, by.as_ref()).await? {
                return Ok(false);
            }
            let connection = &stored.connection;
            match catalog.tokens_of(&stored) {
                Some(tokens) => revoke(&*catalog.connection(connection)?, &tokens).await,
                None => tracing::warn!(connection, "a token cannot be opened, so it is deleted but not revoked"),
            }
            Ok(true)
        })
        .await
    }

    /// Resolves a wait for a sign-in, and gives it as it then is.
    pub(super) async fn answer_sign_in(
        &self,
        scope: &Scope,
        record: WaitRecord,
        resolutions: Resolutions,
    ) -> Result<WaitRecord> {
        let (service, scope) = (self.clone(), scope.clone());
        to_the_end(async move {
            let _alone = service.signing_in.lock(record.wait.id.clone()).await;
            let resolutions = service.finish_sign_ins(&scope, resolutions).await?;
            service.resolve_as_asked(&record, resolutions).await
        })
        .await
    }

    /// The part of that which comes before a client's own run can carry the resolutions.
    pub(super) async fn finish_sign_ins_for_run(&self, scope: &Scope, resolutions: Resolutions) -> Result<Resolutions> {
        let (service, scope) = (self.clone(), scope.clone());
        to_the_end(async move { service.finish_sign_ins(&scope, resolutions).await }).await
    }

    /// Exchanges the codes in a person's resolutions for tokens, and leaves none in them to be stored. One sign-in also
    /// resolves the others of its thread for the same connection.
    async fn finish_sign_ins(&self, scope: &Scope, mut resolutions: Resolutions) -> Result<Resolutions> {
        for place in 0..resolutions.answers.len() {
            let (id, Resolution::Outcome(outcome)) = &mut resolutions.answers[place] else { continue };
            let Some(record) = if_found(self.wait(scope, id).await)?.map(|held| held.release()) else { continue };
            let Some(sign_in) = record.wait.sign_in() else { continue };
            self.finish_sign_in(scope, &record, sign_in, outcome).await?;

            let resolution = Resolution::Outcome(outcome.clone());
            for other in self.pending_waits(&scope.only_own(), record.thread_id).await? {
                let is_alike = other.wait.sign_in().is_some_and(|it| it.connection == sign_in.connection);
                if !is_alike || resolutions.answers.iter().any(|(id, _)| *id == other.wait.id) {
                    continue;
                }
                if !record.kept && !other.kept {
                    resolutions.answers.push((other.wait.id, resolution.clone()));
                    continue;
                }
                // A kept wait shares its run with no other.
                let alone = Resolutions::of_one(&other.wait.id, resolution.clone(), resolutions.by.clone());
                self.resolve_as_asked(&other, Resolutions { strict: false, ..alone }).await?;
            }
        }
        Ok(resolutions)
    }

    async fn finish_sign_in(
        &self,
        scope: &Scope,
        record: &WaitRecord,
        sign_in: &SignIn,
        outcome: &mut WaitOutcome,
    ) -> Result<()> {
        if scope.owner != record.owner {
            return Err(ServiceError::forbidden(record.how_it_is_resolved()));
        }
        record.check_open().map_err(StoreError::NotPending)?;
        match outcome {
            WaitOutcome::Result(result) if !result.is_null() => {
                return self.exchange(scope, &record.wait.id, sign_in, result.take()).await;
            }
            WaitOutcome::Error(reason) => reason.truncate(reason.floor_char_boundary(LONGEST_REASON)),
            _ => {}
        }
        // No code has come, so its link may have led nowhere.
        if let Some(connection) = self.registry().connections.get(&sign_in.connection) {
            connection.doubt_discovery();
        }
        Ok(())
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
        let outdated = || ServiceError::invalid(format!("the link is out of date; {FOR_A_NEW_LINK}"));
        let begun: BegunSignIn = self.secrets().open(&purpose, &sign_in.sealed).ok_or_else(outdated)?;
        if iss.is_some_and(|issuer| !begun.is_with(&issuer)) {
            return Err(ServiceError::invalid(format!("this code is not from the authorization server of `{name}`")));
        }
        let tokens = connection.finish(begun, &code).await.map_err(|error| {
            let code =
                if matches!(error, TokenError::Refused(_)) { ErrorCode::Invalid } else { ErrorCode::IssuerUnavailable };
            ServiceError::new(
                code,
                format!("the sign-in to `{name}` failed, since {error}; open its link again, or {FOR_A_NEW_LINK}"),
            )
        })?;

        let through = scope.who.service.as_ref().map(Owner::identity);
        let event = AuditEvent::SignIn { connection: name.clone(), scopes: tokens.scopes().to_vec(), through };
        let (sealed, entry) =
            (self.secrets().seal(&purpose, &tokens)?, AuditEntry::new(&scope.owner, Some(&scope.owner), event));
        if self.store().save_sign_in(wait, name, &sealed, &entry).await? {
            return Ok(());
        }
        self.catalog.discard(&scope.owner, &connection, &tokens).await?;
        Err(no_longer_pending())
    }
}

/// Does work in a task of its own, so that a client who hangs up leaves no token that is good and unknown here.
async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    spawn_for(current_owner(), work).await.map_err(StoreError::from)?
}
