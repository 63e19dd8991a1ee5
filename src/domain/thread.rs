//! A thread as it is listed: all but its journal.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    base::{Epoch, Head, Object, Owner, ThreadId, ThreadKey, Timestamp},
    thread::Failure,
};

/// A thread's row. Its state is in the journal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Thread {
    pub id: ThreadId,
    pub key: ThreadKey,
    pub owner: Owner,
    pub status: ThreadStatus,
    pub metadata: Object,
    /// The latest that it has given out.
    pub epoch: Epoch,
    /// The newest entry of its journal.
    pub head: Option<Head>,
    /// Why its last run failed.
    pub failure: Option<Failure>,
    pub ttl: Option<Ttl>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub state_updated_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ThreadStatus {
    Idle,
    Busy,
    Interrupted,
    Error,
}

/// What becomes of a thread that has been left alone for a while.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ttl {
    pub after: Duration,
    pub strategy: Pruning,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pruning {
    /// The thread goes.
    #[default]
    Delete,
    /// Its old checkpoints go.
    KeepLatest,
    /// The thread goes, unless it has a wait open. Only the server sets this.
    Temporary,
}

#[derive(Debug, Clone)]
pub(crate) struct NewThread {
    pub id: ThreadId,
    pub name: Option<ThreadName>,
    pub metadata: Object,
    pub ttl: Option<Ttl>,
}

/// A digest of the text by which a client knows a thread. Each owner has their own names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadName(pub Uuid);

impl ThreadName {
    /// The key in the thread's metadata that has the text.
    pub const KEY: &str = "thread_name";

    pub fn of(text: &str) -> Self {
        Self(Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes()))
    }
}
