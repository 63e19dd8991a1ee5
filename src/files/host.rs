use std::sync::Arc;

use async_trait::async_trait;

use super::ChunkStore;
use crate::{
    base::{ChunkId, Owner, RunId, ThreadId},
    domain::{Item, ItemKey, ItemName, ItemWrite, RunInfo, RunSpec},
    thread::{FileChange, FileTree, Workspace},
};

/// What a backend needs from the tool call or hook that uses it.
///
/// Changes are staged, and commit together with that call's result. Reads see what is staged.
#[async_trait]
pub(crate) trait Host: Send + Sync {
    fn run(&self) -> &RunInfo;

    /// Waits for the turn to change files, which is then held until the changes are in the
    /// journal. Take it before reading what is to be changed. Taking it again does nothing.
    async fn lock_files(&self);

    /// Waits until the owner has room in memory for something large that the call is about to take in.
    /// The room replaces any that the call had, and is held until its result is in the journal.
    async fn reserve_memory(&self, bytes: usize);

    fn state_files(&self) -> FileTree;

    fn change_state_file(&self, change: FileChange);

    /// The version of the thread's durable workspace, which may be one that is about to commit.
    fn workspace(&self) -> Option<Workspace>;

    /// `pinned` are the chunks that were saved for it.
    fn change_workspace(&self, version: Workspace, pinned: Vec<ChunkId>);

    fn chunks(&self) -> Result<Arc<dyn ChunkStore>, Unavailable>;

    async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Unavailable>;

    /// The items of exactly this owner and namespace whose keys start with `prefix.key`, by key.
    async fn item_names(&self, prefix: &ItemKey) -> Result<Vec<ItemName>, Unavailable>;

    /// If the item is not as expected when this commits, the whole call or hook is done again.
    fn write_item(&self, write: ItemWrite);

    /// Records that the call is about to act outside the database, so that a crash cannot repeat it.
    async fn start_outside_call(&self) -> Result<(), Suspended>;
}

/// A host outside any run, for reading what is on disk. It has no state and no store.
pub(crate) struct Onlooker(RunInfo);

impl Onlooker {
    pub fn new(agent: &str) -> Self {
        let spec = RunSpec::of_agent(agent);
        Self(RunInfo { id: RunId::generate(), thread_id: ThreadId::generate(), owner: Owner::shared(), spec })
    }
}

#[async_trait]
impl Host for Onlooker {
    fn run(&self) -> &RunInfo {
        &self.0
    }

    async fn lock_files(&self) {}

    async fn reserve_memory(&self, _: usize) {}

    fn state_files(&self) -> FileTree {
        FileTree::default()
    }

    fn change_state_file(&self, _: FileChange) {}

    fn workspace(&self) -> Option<Workspace> {
        None
    }

    fn change_workspace(&self, _: Workspace, _: Vec<ChunkId>) {}

    fn chunks(&self) -> Result<Arc<dyn ChunkStore>, Unavailable> {
        Err(Unavailable("there is no thread".to_owned()))
    }

    async fn item(&self, _: &ItemKey) -> Result<Option<Item>, Unavailable> {
        Ok(None)
    }

    async fn item_names(&self, _: &ItemKey) -> Result<Vec<ItemName>, Unavailable> {
        Ok(Vec::new())
    }

    fn write_item(&self, _: ItemWrite) {}

    async fn start_outside_call(&self) -> Result<(), Suspended> {
        Err(Suspended)
    }
}

/// The run is being handed to another node, and nothing new may be started here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the server is shutting down")]
pub(crate) struct Suspended;

/// The database could not be read.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("the store is unavailable: {0}")]
pub(crate) struct Unavailable(pub String);
