//! The access tokens that runs use. One node at a time refreshes a person's, and the others wait for the result.
//!
//! A registered client has no table. It is sealed with each wait and token that it was used for, so any node can go on.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::sleep;

use super::{Catalog, Result, ServiceError};
use crate::{
    base::{Owner, Secret, Stamp},
    domain::ErrorCode,
    fairness::spawn_for,
    oauth::{Connection, REQUEST_TIMEOUT, Tokens},
    store::{StoreError, StoredSignIn, retry_while_db_down},
};

/// If a node dies in a refresh, another tries after this long.
const REFRESH_LEASE: Duration = REQUEST_TIMEOUT.saturating_mul(2);

/// How long a run waits for others' refreshes.
const PATIENCE: Duration = REFRESH_LEASE.saturating_add(REQUEST_TIMEOUT);

impl Catalog {
    pub(super) fn connection(&self, name: &str) -> Result<Arc<Connection>> {
        self.registry().connections.get(name).cloned().ok_or_else(|| ServiceError::not_found("connection", name))
    }

    /// `None` if they were sealed with another key, or for a connection that has since been changed or removed.
    pub(super) fn tokens_of(&self, sign_in: &StoredSignIn) -> Option<Tokens> {
        self.secrets.open(&self.connection(&sign_in.connection).ok()?.purpose(&sign_in.owner), &sign_in.sealed_tokens)
    }

    /// A token that is good as far as is known, and is not the one that was `turned_away`. `None` if the owner has to
    /// sign in.
    pub(super) async fn access_token(
        self: &Arc<Self>,
        owner: &Owner,
        connection: &str,
        turned_away: Option<&Secret>,
    ) -> Result<Option<Secret>> {
        let pauses =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_max_delay(Duration::from_secs(1));
        let mut pauses = pauses.without_max_times().with_total_delay(Some(PATIENCE)).build();
        let (refresher, mut first_read) = (Stamp::generate(), None);
        loop {
            let stored = retry_while_db_down(|| self.store.sign_in(owner, connection)).await?;
            let Some((tokens, stored)) = stored.and_then(|stored| Some((self.tokens_of(&stored)?, stored))) else {
                return Ok(None);
            };
            if !self.connection(connection)?.is_satisfied_by(&tokens) {
                return Ok(None);
            }
            // What another has just stored is taken as it is, however short its life.
            let is_just_refreshed =
                *first_read.get_or_insert_with(|| stored.sealed_tokens.clone()) != stored.sealed_tokens;
            let token = tokens.access_token();
            let is_usable = turned_away != Some(&token) && !tokens.has_expired();
            if is_just_refreshed || is_usable && !tokens.is_due_for_renewal() {
                return Ok(Some(token));
            }
            if retry_while_db_down(|| self.store.claim_refresh(&stored, refresher, REFRESH_LEASE)).await? {
                // In a task of its own: a cancel must not lose a refresh token whose predecessor has been spent.
                let refreshing = spawn_for(owner.clone(), self.clone().refresh(stored, tokens));
                return match refreshing.await.map_err(StoreError::from)? {
                    Err(error) if is_usable && error.code == ErrorCode::IssuerUnavailable => Ok(Some(token)),
                    refreshed => refreshed,
                };
            }
            if is_usable {
                return Ok(Some(token));
            }
            let timed_out = || ServiceError::new(ErrorCode::IssuerUnavailable, "the token was not refreshed in time");
            sleep(pauses.next().ok_or_else(timed_out)?).await;
        }
    }

    /// Revokes tokens that came too late to be stored, unless the owner has another sign-in by now, which it gives:
    /// some services would end that too.
    pub(super) async fn discard(
        &self,
        owner: &Owner,
        connection: &Connection,
        tokens: &Tokens,
    ) -> Result<Option<StoredSignIn>> {
        let successor = retry_while_db_down(|| self.store.sign_in(owner, connection.name())).await?;
        if successor.is_none() {
            revoke(connection, tokens).await;
        }
        Ok(successor)
    }

    /// For the holder of the claim.
    async fn refresh(self: Arc<Self>, stored: StoredSignIn, tokens: Tokens) -> Result<Option<Secret>> {
        let connection = self.connection(&stored.connection)?;
        match connection.refresh(&tokens).await {
            Ok(Some(fresh)) => {
                let sealed = self.secrets.seal(&connection.purpose(&stored.owner), &fresh)?;
                if retry_while_db_down(|| self.store.end_refresh(&stored, &sealed)).await? {
                    return Ok(Some(fresh.access_token()));
                }
                let successor = self.discard(&stored.owner, &connection, &fresh).await?;
                Ok(successor.and_then(|successor| self.tokens_of(&successor)).map(|tokens| tokens.access_token()))
            }
            Ok(None) => {
                retry_while_db_down(|| self.store.end_sign_in(&stored, None)).await?;
                Ok(None)
            }
            Err(error) => {
                tracing::warn!(connection = stored.connection, owner = %stored.owner, "a token cannot be refreshed: {error}");
                retry_while_db_down(|| self.store.end_refresh(&stored, &stored.sealed_tokens)).await?;
                Err(ServiceError::new(ErrorCode::IssuerUnavailable, error.to_string()))
            }
        }
    }
}

/// The tokens are gone from here whether or not their authorization server takes the news.
pub(super) async fn revoke(connection: &Connection, tokens: &Tokens) {
    if let Err(error) = connection.revoke(tokens).await {
        tracing::warn!(connection = connection.name(), "a token that is not kept here may still be good: {error}");
    }
}
