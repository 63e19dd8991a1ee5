//! Threads.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::{Empty, IfExists, Interrupt, Limit, Minutes, StateUpdate, Time, Values};
use crate::{
    base::{Object, ThreadId},
    domain::{self, Pruning, SortOrder, ThreadSort, ThreadStatus},
    thread::{Failure, View},
};

/// Each is a parameter of one statement, and both engines limit those.
const MAX_IDS: usize = 10_000;

/// A conversation.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Thread<'a> {
    thread_id: ThreadId,
    /// Its owner's tenant, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    created_at: Time,
    updated_at: Time,
    state_updated_at: Time,
    metadata: &'a Object,
    config: Empty,
    status: ThreadStatus,
    /// The newest state, or null before there is one.
    values: Option<Values<'a>>,
    /// The pending interrupts, by the id of the task that waits for them.
    interrupts: BTreeMap<String, Vec<Interrupt>>,
    /// Why the last run failed.
    error: Option<&'a Failure>,
}

impl<'a> Thread<'a> {
    pub fn new(thread: &'a domain::Thread, view: &'a View) -> Self {
        let mut interrupts = BTreeMap::<_, Vec<_>>::new();
        for (task, wait) in &view.waits {
            interrupts.entry(task.to_string()).or_default().push(wait.into());
        }
        Self {
            thread_id: thread.id,
            tenant: thread.owner.tenant_name(),
            created_at: Time(thread.created_at),
            updated_at: Time(thread.updated_at),
            state_updated_at: Time(thread.state_updated_at),
            metadata: &thread.metadata,
            config: Empty {},
            status: thread.status,
            values: view.agent.checkpoint.as_ref().map(|_| Values::of(view)),
            interrupts,
            error: thread.failure.as_ref(),
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ThreadCreate {
    /// A new one is made if this is absent.
    pub thread_id: Option<ThreadId>,
    pub metadata: Object,
    pub if_exists: IfExists,
    pub ttl: Option<Ttl>,
    /// State updates to start the thread with.
    pub supersteps: Vec<Superstep>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Superstep {
    pub updates: Vec<StateUpdate>,
}

/// What becomes of a thread that is left alone.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub(crate) struct Ttl {
    /// After this many minutes.
    ttl: Minutes,
    strategy: Option<PruneStrategy>,
}

impl From<Ttl> for domain::Ttl {
    fn from(Ttl { ttl, strategy }: Ttl) -> Self {
        let strategy = match strategy.unwrap_or_default() {
            PruneStrategy::Delete => Pruning::Delete,
            PruneStrategy::KeepLatest => Pruning::KeepLatest,
        };
        Self { after: ttl.0, strategy }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ThreadPatch {
    /// Each top-level key replaces the one of its name. The result must fit `limits.metadata_kb`, or else be no larger
    /// than it was.
    pub metadata: Object,
    pub ttl: Option<Ttl>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ThreadSearch {
    /// Only threads whose metadata contains this.
    pub metadata: Object,
    /// Only threads whose `metadata.title` has this text in it, in any case.
    pub title: Option<String>,
    /// Only threads that have this text there, or in the first 200 characters of the user's first message.
    /// That message is searched only once a run has ended.
    pub text: Option<String>,
    /// Only threads whose state contains this. The other filters must leave at most 1,000.
    pub values: Object,
    pub status: Option<ThreadStatus>,
    #[serde(deserialize_with = "few_ids")]
    #[schemars(with = "Vec<ThreadId>", length(max = MAX_IDS))]
    pub ids: Vec<ThreadId>,
    pub limit: Limit,
    pub offset: u32,
    /// On Postgres, `updated_at` and `created_at` read a page from an index. Other orders sort all the matches.
    pub sort_by: ThreadSort,
    pub sort_order: SortOrder,
    /// Return only these fields.
    pub select: Vec<String>,
    /// Adds `extracted`, with the value at each path, such as `values.messages[-1].content`.
    pub extract: IndexMap<String, String>,
}

fn few_ids<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<ThreadId>, D::Error> {
    let ids = Vec::deserialize(input)?;
    if ids.len() <= MAX_IDS { Ok(ids) } else { Err(D::Error::custom(format!("may have at most {MAX_IDS} items"))) }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct ThreadPrune {
    pub thread_ids: Vec<ThreadId>,
    #[serde(default)]
    pub strategy: PruneStrategy,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PruneStrategy {
    /// The thread goes.
    #[default]
    Delete,
    /// Its old checkpoints go.
    KeepLatest,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Pruned {
    pub pruned_count: usize,
}
