//! Workspaces that are part of their threads. The journal has the root of a tree of chunks, and a disk is only a cache.

mod cache;
mod chunks;
mod folder;
mod restore;
mod rules;
mod scan;
mod snapshot;
mod tree;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use cache::Cache;
use cap_std::fs::Dir;
pub(crate) use chunks::ChunkStore;
pub(super) use chunks::{Content, Saver, fetch, pieces_of};
use folder::{CleanMark, Folder, Index};
pub(super) use rules::Rules;
use scan::Scanner;
pub(super) use scan::{as_path, micros};
use tokio::{sync::OwnedMutexGuard, task::spawn_blocking};
pub(crate) use tree::chunks_of;
pub(super) use tree::{Node, Tree};

use super::{BackendOptions, FileError, Host};
use crate::{
    base::{OptionFault, Owner, Stamp, ThreadId},
    fairness::{Turns, on_own_thread},
    thread::Workspace,
};

/// For a snapshot, a restore or a scan, each of which takes a thread and some megabytes.
pub(super) static TURNS: LazyLock<Turns> = LazyLock::new(|| Turns::new(32, 4));

/// The durable workspaces of one backend.
pub(super) struct Durable {
    pub root_dir: PathBuf,
    pub rules: Arc<Rules>,
}

/// A thread's workspace on disk, at the version that the thread has. No one else uses it until this is dropped.
pub(super) struct Checkout {
    cache: Arc<Cache>,
    folder: Folder,
    rules: Arc<Rules>,
    lock: Arc<OwnedMutexGuard<()>>,
}

impl Durable {
    pub fn new(root_dir: PathBuf, options: &BackendOptions) -> Result<Self, OptionFault> {
        Ok(Self { root_dir, rules: Rules::new(options)?.into() })
    }

    pub async fn check_out_to_read(&self, host: &dyn Host) -> Result<Checkout, FileError> {
        let checkout = self.lock(host).await?;
        let mark = checkout.on_disk(|folder| Ok(folder.clean_mark())).await?;
        if mark.as_ref().is_none_or(|mark| mark.workspace != host.workspace()) {
            checkout.bring_up_to_date(host, mark).await?;
        }
        Ok(checkout)
    }

    /// Unless [`Checkout::commit`] follows, whatever is done to the workspace is undone before its next use.
    pub async fn check_out_to_change(&self, host: &dyn Host) -> Result<Checkout, FileError> {
        host.lock_files().await;
        let checkout = self.lock(host).await?;
        let mark = checkout.on_disk(|folder| Ok(folder.clean_mark())).await?;
        checkout.bring_up_to_date(host, mark).await?;
        checkout.on_disk(Folder::mark_dirty).await?;
        Ok(checkout)
    }

    async fn lock(&self, host: &dyn Host) -> Result<Checkout, FileError> {
        let root_dir = self.root_dir.clone();
        let cache = blocking(move || Cache::claim(&root_dir)).await.map_err(FileError::of_root_dir)?;
        let folder = cache.folder(&host.run().owner, host.run().thread_id);
        let lock = cache.locks.lock(folder.0.clone()).await.into();
        Ok(Checkout { cache, folder, rules: self.rules.clone(), lock })
    }

    /// Removes this node's copy of a deleted thread's workspace.
    pub async fn discard(&self, owner: &Owner, thread: ThreadId) -> io::Result<()> {
        let (root_dir, owner) = (self.root_dir.clone(), owner.clone());
        let discard = move || {
            let Some(cache) = Cache::claim_if_used(&root_dir)? else { return Ok(()) };
            cache.set_aside(&cache.folder(&owner, thread))?.map_or(Ok(()), |name| cache.remove(&name))
        };
        blocking(discard).await
    }

    /// Removes this node's copies that have not been used for a while.
    pub async fn evict(&self) -> io::Result<()> {
        let root_dir = self.root_dir.clone();
        blocking(move || Cache::claim_if_used(&root_dir)?.map_or(Ok(()), |cache| cache.evict())).await
    }
}

impl Checkout {
    pub fn path(&self) -> PathBuf {
        self.folder.workspace()
    }

    /// Stores what has changed, and stages the new version with the host.
    pub async fn commit(self, host: &dyn Host) -> Result<(), FileError> {
        let turn = TURNS.take().await;
        let (folder, rules, mut saver) = (self.folder.clone(), self.rules.clone(), Saver::new(host.chunks()?));
        let top = self.on_disk(Folder::open).await?;
        let snapshot = saver.take_from(move |sink| {
            let index = snapshot::snapshot(&top, &rules, folder.index()?, sink)?;
            let workspace = Workspace { root: index.tree.save(sink)?, origin: Stamp::generate() };
            Ok((workspace, index))
        });
        let (workspace, index) = snapshot.await?;
        let chunks = saver.finish().await?;
        host.change_workspace(workspace, chunks);
        // The call's result need not wait for the mark. The next use of the folder does, since this keeps its lock.
        spawn_blocking(move || {
            let _held = (self.lock, turn);
            if let Err(cause) = self.folder.mark_clean(Some(workspace), &index) {
                tracing::warn!(%cause, "a workspace is stored, but will have to be rebuilt on this node");
            }
        });
        Ok(())
    }

    async fn bring_up_to_date(&self, host: &dyn Host, mark: Option<CleanMark>) -> Result<(), FileError> {
        let _turn = TURNS.take().await;
        let wanted = host.workspace();
        if let Some(mark) = mark.filter(|mark| Workspace::origin_of(mark.workspace) == Workspace::origin_of(wanted)) {
            let (rules, is_current) = (self.rules.clone(), mark.workspace == wanted);
            let is_intact = self.on_disk(move |folder| Ok(folder.is_intact(&mark, &rules))).await?;
            if is_intact && is_current {
                return Ok(());
            }
            if is_intact {
                match self.catch_up(host).await {
                    Ok(()) => return Ok(()),
                    Err(cause) => tracing::debug!(%cause, "a workspace could not be updated, and is rebuilt"),
                }
            }
        }
        self.rebuild(host).await
    }

    /// Only clients' uploads and deletions lie between the two versions, so what `setup` made can stay.
    async fn catch_up(&self, host: &dyn Host) -> Result<(), FileError> {
        let (index, _) = self.on_disk(Folder::index).await?;
        self.on_disk(Folder::mark_dirty).await?;
        self.restore(host, &index.tree).await
    }

    async fn rebuild(&self, host: &dyn Host) -> Result<(), FileError> {
        let cache = self.cache.clone();
        if let Some(name) = self.on_disk(move |folder| cache.set_aside(folder)).await? {
            let cache = self.cache.clone();
            // Eviction removes whatever this leaves.
            spawn_blocking(move || cache.remove(&name));
        }
        self.restore(host, &Tree::default()).await
    }

    async fn restore(&self, host: &dyn Host, on_disk: &Tree) -> Result<(), FileError> {
        let (store, wanted) = (host.chunks()?, host.workspace());
        let tree = Tree::load(&store, wanted).await?;
        let top: Arc<Dir> = self.on_disk(Folder::open).await?.into();
        restore::restore(top.clone(), &store, on_disk, &tree).await?;
        let rules = self.rules.clone();
        let scan = on_own_thread(move || Scanner::new(&top, &rules).scan())?.await?;
        Ok(self.on_disk(move |folder| folder.mark_clean(wanted, &Index { tree, scan })).await?)
    }

    /// The work keeps the lock, since it goes on even if the call is cancelled.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (folder, lock) = (self.folder.clone(), self.lock.clone());
        blocking(move || {
            let _lock = lock;
            work(&folder)
        })
        .await
    }
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}
