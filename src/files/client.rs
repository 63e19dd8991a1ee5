//! A thread's files as a client lists, gets, puts and deletes them.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::TryStreamExt;

use super::{
    Access, ByteStream, Download, FileError, FilePath, Files, Host, Listed, Listing, Mode, Operation, Refusal, Upload,
    Walk,
    archive::archive,
    backend::{Root, Stored},
};
use crate::{
    fairness::offload_if_large,
    thread::{CONVERSATION_HISTORY, FileChange, LARGE_RESULTS},
};

/// A store and a custom backend tell a file's size only when it is read. This much is read for one page of a listing.
const READ_FOR_SIZES: u64 = 16 << 20;

/// For one request. Its changes are staged with the host once [`Self::save`] has returned.
pub(crate) struct ClientFiles {
    access: Access,
    stored: Option<Arc<Stored>>,
    host: Arc<dyn Host>,
}

pub(crate) enum Fetched {
    File(Download),
    /// A directory, as a tar archive. `weight` is about what its entries take in memory.
    Archive {
        bytes: ByteStream,
        weight: usize,
    },
}

impl ClientFiles {
    pub fn new(of_agent: &Access, host: Arc<dyn Host>) -> Self {
        let (files, stored) = of_agent.files.for_clients();
        Self { access: Access { files: files.into(), permissions: of_agent.permissions.clone() }, stored, host }
    }

    /// The direct children of a directory, by path. A file is its own listing.
    pub async fn children(&self, directory: &FilePath) -> Result<Vec<Listed>, Refusal> {
        let mut children = BTreeMap::new();
        let entries = self.entries(directory, &Walk::children()).await?;
        let add_all = || {
            for entry in &entries {
                let Some(below) = entry.path.strip(directory) else { continue };
                let child = below.segments().next().and_then(|name| directory.child(name));
                match child.filter(|child| *child != entry.path).map(Listed::directory) {
                    Some(implied) if !self.access.shows(&implied) => {}
                    Some(implied) => drop(children.entry(implied.path.clone()).or_insert(implied)),
                    None => drop(children.insert(entry.path.clone(), entry.clone())),
                }
            }
        };
        offload_if_large(size_of_val(&*entries), add_all).await;
        Ok(children.into_values().collect())
    }

    /// The files below a directory at any depth, by path.
    pub async fn files_below(&self, directory: &FilePath) -> Result<Vec<Listed>, Refusal> {
        let mut entries = self.entries(directory, &Walk::entering(|_| true)).await?;
        entries.retain(|entry| !entry.is_directory);
        Ok(entries)
    }

    async fn entries(&self, path: &FilePath, walk: &Walk) -> Result<Vec<Listed>, Refusal> {
        let (files, host) = (&self.access.files, &*self.host);
        self.check_reading(path).await?;
        if files.is_file(host, path).await? {
            return Ok(vec![Listed::file(path.clone(), None)]);
        }
        let mut listing = files.list(host, path, walk).await?;
        if listing.partial {
            return Err(FileError::TooManyToList.into());
        }
        let weight = listing.weight();
        let keep_shown = || {
            listing.entries.retain(|entry| self.access.shows(entry));
            listing.entries.sort_by(|a, b| a.path.cmp(&b.path));
        };
        offload_if_large(weight, keep_shown).await;
        // Where directories exist only as prefixes of files, an empty one does not exist.
        let is_missing =
            listing.entries.is_empty() && files.mount(path).disk.is_none() && !files.is_or_holds_a_mount(path);
        if is_missing { Err(FileError::NotFound.into()) } else { Ok(listing.entries) }
    }

    /// Fills in the sizes and times that a listing lacks, as far as that is cheap.
    pub async fn describe(&self, page: &mut [Listed]) {
        let mut read = 0;
        for file in page.iter_mut().filter(|entry| !entry.is_directory && entry.size.is_none()) {
            if read < READ_FOR_SIZES
                && let Ok(download) = self.access.files.download(&*self.host, &file.path).await
            {
                read += download.weight() as u64;
                (file.size, file.modified_at) = (Some(download.size), Some(download.modified_at));
            }
        }
    }

    /// `None` for a file that is larger, or that cannot be read just now.
    pub async fn bytes_up_to(&self, path: &FilePath, most: usize) -> Option<Vec<u8>> {
        match self.fetch(path).await.ok()? {
            Fetched::File(file) if file.size <= most as u64 => file.all().map_ok(Vec::from).try_concat().await.ok(),
            _ => None,
        }
    }

    pub fn is_of_the_harness(&self, path: &FilePath) -> bool {
        let own = [LARGE_RESULTS, CONVERSATION_HISTORY].map(|folder| self.access.files.artifact(folder));
        own.iter().flatten().any(|folder| folder.contains(path))
    }

    pub async fn fetch(&self, path: &FilePath) -> Result<Fetched, Refusal> {
        let files = &self.access.files;
        self.check_reading(path).await?;
        if files.is_file(&*self.host, path).await? {
            return Ok(Fetched::File(files.download(&*self.host, path).await?));
        }
        let mut entries = self.entries(path, &Walk { keeps_links: true, ..Walk::entering(|_| true) }).await?;
        // On disk, what has a mode but no size is a pipe or the like.
        entries.retain(|entry| entry.is_directory || entry.mode.is_none() || entry.size.is_some());
        let listing = Listing::from_iter(entries);
        let weight = listing.weight() + if let Some(stored) = &self.stored { stored.weight().await } else { 0 };
        Ok(Fetched::Archive { bytes: archive(files.clone(), self.host.clone(), path.clone(), listing.entries), weight })
    }

    /// A person who reads needs no one's approval.
    async fn check_reading(&self, path: &FilePath) -> Result<(), Refusal> {
        match self.access.check(&*self.host, Operation::Read, path).await {
            Err(Refusal::GatedTarget(_)) => Ok(()),
            checked => checked,
        }
    }

    /// Refuses what can be refused before any byte has come.
    pub async fn check_put(&self, path: &FilePath) -> Result<(), Refusal> {
        self.access.check(&*self.host, Operation::Write, path).await?;
        let mount = self.access.files.mount(path);
        if self.access.permissions.mode(Operation::Write, path) == Mode::Interrupt {
            Err(Refusal::NeedsApproval)
        } else if mount.backend.is_closed() {
            Err(FileError::NotExposed.into())
        } else if mount.read_only {
            Err(FileError::ReadOnly.into())
        } else {
            Ok(())
        }
    }

    /// Whether a file at this path passes through little memory, whatever its size.
    pub fn streams(&self, path: &FilePath) -> bool {
        self.access.files.mount(path).backend.streams()
    }

    /// What the agent's config allows at this path, with the name of that setting.
    pub fn upload_limit(&self, path: &FilePath) -> Option<(u64, &'static str)> {
        let mount = self.access.files.mount(path);
        let workspace = self.stored.as_ref().filter(|_| mount.at.is_root());
        let of_workspace = workspace.map(|stored| (stored.max_bytes(), "max_size_mb"));
        mount.max_upload_bytes.map(|bytes| (bytes, "max_file_size_mb")).into_iter().chain(of_workspace).min()
    }

    pub async fn put(&self, path: &FilePath, upload: &Upload) -> Result<(), Refusal> {
        self.check_put(path).await?;
        Ok(self.access.files.upload(&*self.host, path, upload).await?)
    }

    pub async fn delete(&self, path: &FilePath) -> Result<(), Refusal> {
        self.access.check_delete(&*self.host, path).await?;
        if self.access.permissions.may_interrupt_within(Operation::Write, path) {
            return Err(Refusal::NeedsApproval);
        }
        Ok(self.access.files.delete(&*self.host, path).await?)
    }

    pub async fn save(&self) -> Result<(), FileError> {
        match &self.stored {
            Some(stored) => stored.save(&*self.host).await,
            None => Ok(()),
        }
    }
}

impl Files {
    /// Whether the default backend is a sandbox's workspace.
    pub fn has_workspace(&self) -> bool {
        matches!(self.default.disk, Some(Root::Workspaces(_) | Root::Durable(_)))
    }

    /// Brings the files of a run's input to its sandbox's workspace, and gives those that go to the state.
    /// As in the state, neither the agent's rules nor `read_only` bind them.
    pub async fn deliver(&self, host: &dyn Host, changes: Vec<FileChange>) -> Result<Vec<FileChange>, String> {
        let (mut files, stored) = self.for_clients();
        files.default.read_only = false;
        let mut for_state = Vec::new();
        for change in changes {
            let Some(path) = FilePath::exact(change.path()).filter(|path| self.mount(path).at.is_root()) else {
                for_state.push(change);
                continue;
            };
            match (files.apply(host, &path, &change).await, &stored) {
                (Ok(()), Some(_)) => continue,
                (Ok(()), None) => {}
                (Err(cause), Some(_)) => {
                    return Err(format!("the file `{path}` cannot be put in the workspace: {cause}"));
                }
                (Err(cause), None) => tracing::warn!(%path, %cause, "a file of the input is in the state alone"),
            }
            for_state.push(change);
        }
        if let Some(stored) = stored {
            stored.save(host).await.map_err(|cause| format!("the files cannot be put in the workspace: {cause}"))?;
        }
        Ok(for_state)
    }

    async fn apply(&self, host: &dyn Host, path: &FilePath, change: &FileChange) -> Result<(), FileError> {
        let FileChange::Put(_, file) = change else {
            let is_file = self.is_file(host, path).await?;
            return if is_file { self.delete(host, path).await } else { Ok(()) };
        };
        // Chat UIs send all the state's files with each message, which must not undo what commands have done to them.
        let is_sent_again = host.state_files().get(&**path).is_some_and(|old| old.content == file.content);
        if is_sent_again && self.is_file(host, path).await? {
            return Ok(());
        }
        let upload =
            offload_if_large(file.content.len(), || Ok::<_, FileError>(Upload::of_bytes(&file.bytes()?)?)).await?;
        self.upload(host, path, &upload).await
    }
}
