//! All SQL, for Postgres and SQLite. A statement that is the same on both is written once.
//!
//! Whatever changes a thread's queue locks the thread's row first, and a run's row second.

mod accepted_input;
mod activity;
mod admission;
mod assistants;
mod audit;
mod backlog;
mod chunks;
mod claims;
mod closing;
mod codec;
mod commits;
mod concurrency;
mod connect;
mod copy;
mod counters;
mod crash;
mod crons;
mod db;
mod deliveries;
mod erasures;
mod events;
mod failure;
mod first_words;
mod health;
mod hints;
mod items;
mod journal;
mod leases;
mod listing;
mod migrate;
mod notices;
mod objects;
mod pins;
mod polls;
mod pool;
mod postgres_url;
mod primary;
mod prompts;
mod queue;
mod reassigning;
mod requests;
mod resolving;
mod retention;
mod retry;
mod rotation;
mod run_search;
mod runs;
mod scope;
mod settling;
mod sign_ins;
mod sql;
mod sqlite;
mod steering;
#[cfg(test)]
mod tests;
mod threads;
mod usage;
mod waits;
mod watchers;
mod writes;

use std::sync::Arc;

pub(crate) use accepted_input::AcceptedInput;
pub(crate) use admission::Offer;
pub(crate) use claims::{Claim, ClaimedInput, Retries, Wanted};
pub(crate) use closing::{Closed, Closing};
pub(crate) use commits::Commits;
pub(crate) use counters::Raise;
pub(crate) use crons::{DueCron, Firing};
use db::Db;
pub(crate) use db::PoolUse;
pub(crate) use deliveries::{Delivery, Receiver, Subject};
pub(crate) use events::EventBatch;
pub(crate) use hints::Hints;
pub(crate) use journal::{Appended, Pruned, StatusUpdate};
pub(crate) use leases::{Lease, Signal};
pub(crate) use listing::Listing;
pub(crate) use notices::Notice;
pub(crate) use polls::QueueSummary;
pub(crate) use prompts::PROMPT_TRUSTED_FOR;
pub(crate) use resolving::{Resolutions, Resolver};
pub(crate) use retention::Expired;
pub(crate) use retry::retry_while_db_down;
pub(crate) use rotation::Rotation;
pub(crate) use runs::{ReaderInterest, RunRecord};
pub(crate) use settling::OpenWait;
pub(crate) use sign_ins::StoredSignIn;
use tokio::task::JoinError;
pub(crate) use waits::ApprovalChange;
pub(crate) use watchers::Watchers;

use crate::{
    base::{EntryId, Owner, RunId, ThreadId},
    domain::{Announcing, NotPending},
    fairness::{Locks, NoRoom},
    thread::Misfit,
};

/// The database. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Store {
    db: Db,
    /// A connection of its own, so that a busy pool cannot make a live node look dead.
    heartbeat_db: Db,
    hints: Arc<Hints>,
    objects: Option<Arc<objects::Objects>>,
    /// The webhooks that new approvals are owed.
    announcing: Arc<[Announcing]>,
    /// Keeps the calls of one tenant from filling the pool as they wait for its counter's row.
    raising: Arc<Locks<Owner>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    /// It does not exist, or belongs to someone else.
    #[error("{0} not found")]
    NotFound(String),
    #[error("{0} already exists")]
    Exists(String),
    #[error("thread `{0}` has a run in progress; wait for it or cancel it")]
    Busy(ThreadId),
    #[error(transparent)]
    NotPending(NotPending),
    /// Nothing was written, since the run's message may be the answer. See [`NewRun::may_answer`](crate::domain::NewRun).
    #[error("thread `{0}` has a question open")]
    QuestionOpen(ThreadId),
    #[error("run `{0}` has ended or is being cancelled, so the message was not added; send it in a new run")]
    Ended(RunId),
    #[error(transparent)]
    Misfit(#[from] Misfit),
    /// The caller can see it, but may not do this to it.
    #[error("{0}")]
    Forbidden(String),
    /// The owner has as many as they may.
    #[error("{0}")]
    Full(String),
    /// The write breaks a rule that can be checked only against the stored row, or does not fit in the database.
    #[error("{0}")]
    Refused(String),
    /// The run has been taken over or deleted, or the database has lost some of what it wrote.
    #[error("this node no longer holds the run")]
    LeaseLost,
    /// Trying again may work.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// For a reader that was waiting. Its run goes on, on another node or at the next start.
    #[error("this node is shutting down; try again shortly")]
    ShuttingDown,
    /// A row is damaged or from a newer release, or one that it follows is missing. Other rows are not affected.
    #[error("stored data cannot be read: {0}")]
    Unreadable(String),
    #[error("the database failed: {0}")]
    Broken(String),
}

impl StoreError {
    pub fn not_found(kind: &str, id: impl std::fmt::Display) -> Self {
        Self::NotFound(format!("{kind} `{id}`"))
    }

    pub fn missing_entry(entry: EntryId) -> Self {
        Self::Unreadable(format!("the thread's journal lacks entry {}", entry.0))
    }
}

impl From<NoRoom> for StoreError {
    fn from(error: NoRoom) -> Self {
        Self::Full(error.to_string())
    }
}

/// For work on the store that had a task of its own.
impl From<JoinError> for StoreError {
    fn from(error: JoinError) -> Self {
        // Without a panic, only the end of the runtime stops such a task.
        if error.is_panic() { Self::Broken(error.to_string()) } else { Self::Unavailable(error.to_string()) }
    }
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

impl Store {
    pub fn hints(&self) -> &Arc<Hints> {
        &self.hints
    }

    pub fn announcing_approvals(self, announcing: Vec<Announcing>) -> Self {
        Self { announcing: announcing.into(), ..self }
    }

    /// Whether other nodes may be using the same database.
    pub fn is_shared(&self) -> bool {
        self.db.is_postgres()
    }

    pub fn pool_use(&self) -> PoolUse {
        self.db.pool_use()
    }

    /// Gives up every connection, and whatever waits on one, for new ones.
    pub fn reconnect(&self) {
        [self.db.pool(), self.heartbeat_db.pool(), self.hints.pool()].into_iter().flatten().for_each(pool::Pool::renew);
    }

    pub async fn close(&self) {
        self.db.close().await;
        self.heartbeat_db.close().await;
    }
}
