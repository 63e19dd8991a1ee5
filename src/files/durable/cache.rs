//! A process's folders of workspaces under one `root_dir`. All of this blocks.

use std::{
    collections::HashMap,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::Duration,
};

use cap_std::fs::Dir;
use parking_lot::Mutex;
use uuid::Uuid;

use super::folder::Folder;
use crate::{
    base::{Owner, ThreadId},
    fairness::Locks,
    files::backend::{create_private, if_present, remove_workspace},
};

/// No owner's folder of plain workspaces has a dot in its name.
const CACHES: &str = ".durable";

/// What the name of a folder that is set aside begins with.
const DISCARDED: &str = "discarded.";

/// A folder that has not been changed for this long is removed.
const UNUSED_FOR: Duration = Duration::from_hours(6);

static CLAIMED: LazyLock<Mutex<HashMap<PathBuf, Arc<Cache>>>> = LazyLock::new(Mutex::default);

pub(super) struct Cache {
    directory: PathBuf,
    /// By folder. Whoever reads, changes or rebuilds a workspace holds its lock.
    pub locks: Locks<PathBuf>,
    _claim: File,
}

impl Cache {
    /// Processes that share a `root_dir` each take the first cache in it that is free, so that a node that has lost a run
    /// cannot touch the folder of the one that took it over.
    pub fn claim(root_dir: &Path) -> io::Result<Arc<Self>> {
        let mut claimed = CLAIMED.lock();
        if let Some(cache) = claimed.get(root_dir) {
            return Ok(cache.clone());
        }
        let parent = root_dir.join(CACHES);
        create_private(&parent)?;
        for number in 0_u32.. {
            if let Some(cache) = Self::claim_if_free(parent.join(number.to_string()))? {
                return Ok(claimed.entry(root_dir.to_owned()).or_insert(cache.into()).clone());
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    fn claim_if_free(directory: PathBuf) -> io::Result<Option<Self>> {
        let claim = File::create(directory.with_extension("lock"))?;
        match claim.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        Ok(Some(Self { directory, locks: Locks::default(), _claim: claim }))
    }

    /// The same, unless no process has used this `root_dir`.
    pub fn claim_if_used(root_dir: &Path) -> io::Result<Option<Arc<Self>>> {
        root_dir.join(CACHES).exists().then(|| Self::claim(root_dir)).transpose()
    }

    /// Clients choose thread ids, so the owner is part of the name.
    pub fn folder(&self, owner: &Owner, thread: ThreadId) -> Folder {
        Folder(self.directory.join(format!("{thread}.{}", Uuid::new_v5(&thread.0, owner.key().as_bytes()).simple())))
    }

    /// Moves a folder out of the way, if it is there, and gives its new name. A command that is still being killed
    /// goes with it.
    pub fn set_aside(&self, Folder(folder): &Folder) -> io::Result<Option<PathBuf>> {
        let name = PathBuf::from(format!("{DISCARDED}{}", Uuid::new_v4().simple()));
        Ok(if_present(fs::rename(folder, self.directory.join(&name)))?.map(|()| name))
    }

    pub fn remove(&self, name: &Path) -> io::Result<()> {
        let parent = Dir::open_ambient_dir(&self.directory, cap_std::ambient_authority())?;
        if_present(remove_workspace(&parent, name)).map(drop)
    }

    /// Removes the folders of threads that have rested, or have moved to other nodes or been deleted there.
    /// It does so in the caches that no process has as well.
    pub fn evict(&self) -> io::Result<()> {
        self.evict_own()?;
        for entry in fs::read_dir(self.directory.with_file_name(""))? {
            let directory = entry?.path();
            if directory.is_dir()
                && let Some(abandoned) = Self::claim_if_free(directory)?
            {
                abandoned.evict_own()?;
            }
        }
        Ok(())
    }

    fn evict_own(&self) -> io::Result<()> {
        for entry in if_present(fs::read_dir(&self.directory))?.into_iter().flatten() {
            let entry = entry?;
            // A stop may have cut its removal short.
            if entry.file_name().to_string_lossy().starts_with(DISCARDED) {
                self.remove(entry.file_name().as_ref())?;
                continue;
            }
            let folder = Folder(entry.path());
            let Some(lock) = self.locks.try_lock(folder.0.clone()) else { continue };
            let changed_at = if_present(fs::metadata(&folder.0).and_then(|metadata| metadata.modified()))?;
            let is_unused = changed_at.is_some_and(|time| time.elapsed().unwrap_or_default() > UNUSED_FOR);
            let discarded = if is_unused { self.set_aside(&folder)? } else { None };
            drop(lock);
            discarded.map_or(Ok(()), |name| self.remove(&name))?;
        }
        Ok(())
    }
}
