//! What the loop needs from the server around it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::MappedMutexGuard;

use super::RunError;
use crate::{
    base::{ChunkId, Namespace, Object, Owner, PromptId, Secret, ThreadId, WaitId},
    domain::{Count, Counter, Item, ItemKey, ItemName, ItemWrite, NewRun, Run, RunInfo, RunSpec},
    files::{ChunkStore, Unavailable},
    telemetry::Metrics,
    thread::{EventKind, Moment, Record, SignIn, ThreadState, View, Wait},
};

/// The one writer of a run.
///
/// Appending changes the live state at once. What was appended is committed as soon as the run has
/// to wait for anything, so entries that come together share a commit without asking to.
/// If a commit fails for good, the run's future is dropped; no method here reports it.
#[async_trait]
pub(crate) trait Journal: Send + Sync {
    /// The live state. Never hold it across an `await`.
    fn state(&self) -> MappedMutexGuard<'_, ThreadState>;

    /// The records go into one commit.
    async fn append(&self, records: Vec<Record>);

    /// Commits a record and some effects in one transaction, or neither.
    async fn append_with(&self, record: Record, effects: Vec<Effect>) -> Written;

    /// Waits until all that is appended is committed, bar the entries that can wait.
    async fn committed(&self);

    /// Waits for that too, and until this node is sure that it still holds the run.
    async fn cleared_to_send(&self);

    /// Whether the run is known to have been steered with input that is not in the journal yet. Each
    /// commit brings this up to date.
    fn is_steered(&self) -> bool;

    /// Appends that input to the main agent's conversation.
    async fn take_steering(&self) -> Result<(), Unavailable>;

    /// Where the thread's durable workspace is stored.
    fn chunks(&self) -> Result<Arc<dyn ChunkStore>, Unavailable>;

    /// Sends an event now.
    fn emit(&self, namespace: &Namespace, event: EventKind);

    /// Sends an event with the present state, once that state is committed.
    fn announce(&self, namespace: &Namespace, moment: Moment);
}

/// A change outside the thread that commits with an entry.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Effect {
    Item(ItemWrite),
    /// For the same owner as this run.
    StartRun(Box<NewRun>),
    /// Cancels all of the same owner's runs on a thread.
    CancelRuns(ThreadId),
    /// Makes the thread's pins on these chunks last.
    KeepPins(Vec<ChunkId>),
    /// Stores the row of a wait that can be resolved before the run ends.
    Wait {
        wait: Box<Wait>,
        kept: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Written {
    Yes,
    /// An item was not as its write expected.
    Conflict,
}

/// What a run may read beyond its own thread.
#[async_trait]
pub(crate) trait Services: Send + Sync {
    fn metrics(&self) -> &Metrics;

    async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Unavailable>;

    /// The items of exactly this owner and namespace whose keys start with `prefix.key`, by key.
    async fn item_names(&self, prefix: &ItemKey) -> Result<Vec<ItemName>, Unavailable>;

    /// The newest runs on another thread, newest first. There are none if the owner has no such thread.
    async fn runs_on(&self, owner: &Owner, thread: ThreadId, limit: usize) -> Result<Vec<Run>, Unavailable>;

    /// Another thread's newest state.
    async fn state_of(&self, owner: &Owner, thread: ThreadId) -> Result<Option<View>, Unavailable>;

    /// Whether a wait has been resolved, though the journal may not have that yet.
    async fn is_resolved(&self, wait: &WaitId) -> Result<bool, Unavailable>;

    /// A plain run of an agent, by its name, or of an assistant, by its id.
    async fn assistant(&self, owner: &Owner, name: &str) -> Result<Option<RunSpec>, Unavailable>;

    /// A running agent's context as it may be stored, with its secret fields sealed.
    fn sealed(&self, context: &Object) -> Result<Object, Unavailable>;

    /// The secret texts in a running agent's context.
    fn secrets_in<'a>(&self, context: &'a Object) -> Vec<&'a str>;

    /// False if the context picks a model that this agent does not offer.
    fn offers_model(&self, agent: &str, context: &Object) -> bool;

    /// Counts a model call against the run's quotas and shared budgets, unless one of those is used up.
    async fn count_model_call(&self, run: &RunInfo) -> Result<(), RunError>;

    /// Adds what that call used. It goes on if the future is dropped.
    async fn charge(&self, run: &RunInfo, used: Count);

    async fn count(&self, counter: &Counter) -> Result<Count, Unavailable>;

    /// The owner's token for a connection, refreshed if it is old or was `turned_away`. `None` if they have to sign in.
    async fn access_token(
        &self,
        run: &RunInfo,
        connection: &str,
        turned_away: Option<&Secret>,
    ) -> Result<Option<Secret>, Unavailable>;

    /// A sign-in for the owner, which comes back to this wait.
    async fn begin_sign_in(&self, run: &RunInfo, connection: &str, wait: &WaitId) -> Result<SignIn, Unavailable>;

    /// Stores a text that a recorded request refers to, unless it is there. A failure costs only that part of the record.
    async fn keep_prompt(&self, owner: &Owner, text: &str) -> PromptId;

    /// A value that [`Self::remember`] stored for this owner, unless it has expired.
    async fn recall(&self, owner: &Owner, key: &str) -> Result<Option<Vec<u8>>, Unavailable>;

    async fn remember(&self, owner: &Owner, key: &str, value: Vec<u8>, ttl: Duration) -> Result<(), Unavailable>;
}
