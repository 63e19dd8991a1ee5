//! What file backends and tools ask of the run: its files, its items, memory, and the record of a call's start.

use std::sync::Arc;

use async_trait::async_trait;

use super::{FileTurn, Runtime};
use crate::{
    agent::Effect,
    base::{ChunkId, Timestamp},
    domain::{Item, ItemKey, ItemName, ItemWrite, Revision, RunInfo},
    files::{ChunkStore, Host, Suspended, Unavailable},
    thread::{Entry, FileChange, FileTree, Workspace},
};

#[async_trait]
impl Host for Runtime {
    fn run(&self) -> &RunInfo {
        &self.activation.execution.run
    }

    async fn lock_files(&self) {
        if self.draft.lock().file_turn.is_none() {
            let turn = FileTurn { staged_workspace: None, _turn: self.file_turn().await };
            self.draft.lock().file_turn = Some(turn);
        }
    }

    async fn reserve_memory(&self, bytes: usize) {
        self.release_memory();
        let (allowance, owner) = (&self.agent().call_limits.receiving, &self.run().owner);
        // Calls that have room wait for the turn to change files, so its holder must not wait for them.
        let holds_file_turn = self.draft.lock().file_turn.is_some();
        let mut charge = if holds_file_turn { allowance.open(owner) } else { allowance.reserve(owner, bytes).await };
        charge.set(bytes);
        *self.memory.lock() = Some(charge);
    }

    fn state_files(&self) -> FileTree {
        let mut files = self.activation.execution.journal.state().files(self.namespace());
        self.draft.lock().update.files.iter().for_each(|change| files.apply(change));
        files
    }

    fn change_state_file(&self, change: FileChange) {
        self.draft.lock().update.files.push(change);
    }

    fn workspace(&self) -> Option<Workspace> {
        let execution = &self.activation.execution;
        let staged = execution.staged_workspace.lock().upgrade();
        staged.map(|version| *version).or_else(|| execution.journal.state().workspace)
    }

    fn change_workspace(&self, version: Workspace, pinned: Vec<ChunkId>) {
        let (mut draft, staged) = (self.draft.lock(), Arc::new(version));
        draft.update.workspace = Some(version);
        draft.effects.push(Effect::KeepPins(pinned));
        *self.activation.execution.staged_workspace.lock() = Arc::downgrade(&staged);
        if let Some(turn) = &mut draft.file_turn {
            turn.staged_workspace = Some(staged);
        }
    }

    fn chunks(&self) -> Result<Arc<dyn ChunkStore>, Unavailable> {
        self.activation.execution.journal.chunks()
    }

    async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Unavailable> {
        match self.staged_items(|staged| staged == key).pop() {
            Some(write) => Ok(as_written(write)),
            None => self.services().item(key).await,
        }
    }

    async fn item_names(&self, prefix: &ItemKey) -> Result<Vec<ItemName>, Unavailable> {
        let mut items = self.services().item_names(prefix).await?;
        let inside = |key: &ItemKey| {
            (&key.owner, &key.namespace) == (&prefix.owner, &prefix.namespace) && key.key.starts_with(&prefix.key)
        };
        for write in self.staged_items(inside) {
            items.retain(|item| item.key != write.key.key);
            items.extend(as_written(write).map(|Item { key, value, revision, updated_at, .. }| ItemName {
                key: key.key,
                revision,
                modified_at: Item::modified_at(&value, updated_at),
            }));
        }
        items.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(items)
    }

    fn write_item(&self, write: ItemWrite) {
        let effects = &mut self.draft.lock().effects;
        for effect in effects.iter_mut() {
            // A second write rests on what the first one read.
            if let Effect::Item(earlier) = effect
                && earlier.key == write.key
            {
                earlier.value = write.value;
                return;
            }
        }
        effects.push(Effect::Item(write));
    }

    async fn start_outside_call(&self) -> Result<(), Suspended> {
        let Some(call) = self.call.as_ref().filter(|_| !self.draft.lock().sent) else { return Ok(()) };
        let execution = &self.activation.execution;
        if execution.draining.is_cancelled() {
            return Err(Suspended);
        }
        self.activation.append(Entry::Started { call: call.key.1, key: call.idempotency_key }).await;
        execution.journal.cleared_to_send().await;
        self.note_sent();
        Ok(())
    }
}

impl Runtime {
    /// The latest staged write of each item that `wanted` picks.
    fn staged_items(&self, wanted: impl Fn(&ItemKey) -> bool) -> Vec<ItemWrite> {
        let draft = self.draft.lock();
        let writes = draft.effects.iter().filter_map(|effect| match effect {
            Effect::Item(write) if wanted(&write.key) => Some(write.clone()),
            _ => None,
        });
        writes.collect()
    }
}

/// An item as it will be once a staged write has committed.
fn as_written(write: ItemWrite) -> Option<Item> {
    let now = Timestamp::now();
    Some(Item { key: write.key, value: write.value?, revision: Revision(0), created_at: now, updated_at: now })
}
