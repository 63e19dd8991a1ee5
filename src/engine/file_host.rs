//! What file backends need when no agent is at work: for a client's request, and for a run's input.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{
    base::{ChunkId, Namespace},
    domain::{Item, ItemKey, ItemName, ItemWrite, RunInfo, Scope, Thread, ThreadStatus},
    files::{ChunkStore, Host, Suspended, Unavailable},
    store::Store,
    thread::{FileChange, FileTree, ThreadState, Update, Workspace},
};

/// It makes one change, so its reads need not see the files and items that it has staged.
pub(crate) struct FileHost {
    store: Store,
    run: RunInfo,
    files: FileTree,
    workspace: Option<Workspace>,
    chunks: Arc<dyn ChunkStore>,
    /// For a request: nothing is changed on disk unless the thread still stands like this.
    thread: Option<Thread>,
    staged: Mutex<Staged>,
}

/// What is left for the caller to commit.
#[derive(Default)]
pub(crate) struct Staged {
    pub update: Update,
    pub pinned: Vec<ChunkId>,
    pub items: Vec<ItemWrite>,
}

impl FileHost {
    pub fn for_request(store: Store, run: RunInfo, thread: &Thread, state: &ThreadState) -> Self {
        let chunks = store.chunks_for_request(thread.key, thread.owner.clone());
        Self { thread: Some(thread.clone()), ..Self::new(store, run, chunks, state) }
    }

    pub(super) fn new(store: Store, run: RunInfo, chunks: Arc<dyn ChunkStore>, state: &ThreadState) -> Self {
        let (files, workspace) = (state.files(&Namespace::ROOT), state.workspace);
        Self { store, run, files, workspace, chunks, thread: None, staged: Mutex::default() }
    }

    pub fn take_staged(&self) -> Staged {
        std::mem::take(&mut self.staged.lock())
    }
}

#[async_trait]
impl Host for FileHost {
    fn run(&self) -> &RunInfo {
        &self.run
    }

    async fn lock_files(&self) {}

    async fn reserve_memory(&self, _: usize) {}

    fn state_files(&self) -> FileTree {
        self.files.clone()
    }

    fn change_state_file(&self, change: FileChange) {
        self.staged.lock().update.files.push(change);
    }

    fn workspace(&self) -> Option<Workspace> {
        self.workspace
    }

    fn change_workspace(&self, version: Workspace, pinned: Vec<ChunkId>) {
        let mut staged = self.staged.lock();
        staged.update.workspace = Some(version);
        staged.pinned.extend(pinned);
    }

    fn chunks(&self) -> Result<Arc<dyn ChunkStore>, Unavailable> {
        Ok(self.chunks.clone())
    }

    async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Unavailable> {
        Ok(self.store.item(key).await?)
    }

    async fn item_names(&self, prefix: &ItemKey) -> Result<Vec<ItemName>, Unavailable> {
        Ok(self.store.item_names(prefix).await?)
    }

    fn write_item(&self, write: ItemWrite) {
        self.staged.lock().items.push(write);
    }

    async fn start_outside_call(&self) -> Result<(), Suspended> {
        let Some(before) = &self.thread else { return Ok(()) };
        let now = self.store.thread(&Scope::of(before.owner.clone()), before.id).await.map_err(|_| Suspended)?;
        let is_unchanged = now.status != ThreadStatus::Busy && (now.key, now.head) == (before.key, before.head);
        is_unchanged.then_some(()).ok_or(Suspended)
    }
}
