//! The directory on disk that is `/`, and getting it ready for a call.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use cap_std::fs::Dir;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{if_present, remove_workspace};
use crate::{
    base::{Owner, ThreadId},
    files::{
        FileError, FilePath, Host,
        durable::{Checkout, Durable, blocking},
    },
};

#[derive(Clone)]
pub(in crate::files) enum Root {
    Fixed(PathBuf),
    /// Each thread has a workspace below this directory, made when it is first used.
    Workspaces(PathBuf),
    Durable(Arc<Durable>),
}

/// The root, for one use.
pub(in crate::files) struct OpenRoot {
    pub path: PathBuf,
    checkout: Option<Checkout>,
}

impl Root {
    /// Where a sandbox's shell sees its workspace.
    pub const WORKSPACE: &str = "/workspace";

    /// Models carry paths over from the shell, so a workspace is also found under the shell's name for it.
    pub fn in_workspace(path: &FilePath) -> FilePath {
        FilePath::exact(Self::WORKSPACE).and_then(|alias| path.strip(&alias)).unwrap_or_else(|| path.clone())
    }

    /// The same for clients, whose every listed path must lead to its own file: not if the top has an entry of that name.
    pub fn in_workspace_unless(path: &FilePath, top_has: impl FnOnce(&str) -> bool) -> FilePath {
        if top_has(Self::WORKSPACE.trim_start_matches('/')) { path.clone() } else { Self::in_workspace(path) }
    }

    /// Whether this is a durable workspace that does not store a file at this path.
    pub fn excludes(&self, path: &FilePath) -> bool {
        let Self::Durable(durable) = self else { return false };
        durable.rules.excludes_file(Self::in_workspace(path).trim_start_matches('/').as_bytes())
    }

    pub async fn open_to_read(&self, host: &dyn Host) -> Result<OpenRoot, FileError> {
        match self {
            Self::Fixed(directory) => Ok(OpenRoot { path: directory.clone(), checkout: None }),
            Self::Workspaces(parent) => {
                let path = workspace_of(parent, &host.run().owner, host.run().thread_id);
                let prepared = blocking(move || create_workspace(&path).map(|()| path)).await;
                Ok(OpenRoot { path: prepared.map_err(FileError::of_root_dir)?, checkout: None })
            }
            Self::Durable(durable) => durable.check_out_to_read(host).await.map(OpenRoot::from),
        }
    }

    /// [`OpenRoot::commit`] follows the change.
    pub async fn open_to_change(&self, host: &dyn Host) -> Result<OpenRoot, FileError> {
        match self {
            Self::Fixed(_) | Self::Workspaces(_) => self.open_to_read(host).await,
            Self::Durable(durable) => durable.check_out_to_change(host).await.map(OpenRoot::from),
        }
    }

    /// Removes a thread's workspace, if it has one.
    pub async fn discard(&self, owner: &Owner, thread: ThreadId) -> io::Result<()> {
        let parent = match self {
            Self::Fixed(_) => return Ok(()),
            Self::Workspaces(parent) => parent.clone(),
            Self::Durable(durable) => return durable.discard(owner, thread).await,
        };
        let workspace = workspace_of(&parent, owner, thread);
        let remove = move || {
            if_present(fs::remove_file(setup_mark(&workspace)))?;
            let dir = Dir::open_ambient_dir(&parent, cap_std::ambient_authority())?;
            remove_workspace(&dir, workspace.strip_prefix(parent).map_err(io::Error::other)?)
        };
        if_present(blocking(remove).await).map(drop)
    }

    /// Removes all of an owner's workspaces on this machine, but for copies of durable ones, which are evicted.
    pub async fn discard_all(&self, owner: &Owner) -> io::Result<()> {
        let Self::Workspaces(parent) = self else { return Ok(()) };
        let (folder, parent) = (folder_of(Path::new(""), owner), parent.clone());
        let remove = move || remove_workspace(&Dir::open_ambient_dir(parent, cap_std::ambient_authority())?, &folder);
        match if_present(blocking(remove).await) {
            // An identity that is too long for a file's name has never had a folder.
            Err(cause) if cause.kind() == io::ErrorKind::InvalidFilename => Ok(()),
            removed => removed.map(drop),
        }
    }

    /// Gives one owner's workspaces on this machine to another. Durable ones are rebuilt from the database instead.
    pub fn reassign(&self, from: &Owner, to: &Owner) -> io::Result<()> {
        let Self::Workspaces(parent) = self else { return Ok(()) };
        let (old, new) = (folder_of(parent, from), folder_of(parent, to));
        let Some(entries) = if_present(fs::read_dir(&old))? else { return Ok(()) };
        create_private(&new)?;
        for entry in entries {
            let name = entry?.file_name();
            fs::rename(old.join(&name), new.join(&name))?;
        }
        fs::remove_dir(old)
    }
}

impl OpenRoot {
    /// Does blocking work through a handle to the directory.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Dir>) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, FileError> {
        let path = self.path.clone();
        let dir = blocking(move || Dir::open_ambient_dir(path, cap_std::ambient_authority())).await;
        let dir = Arc::new(dir.map_err(FileError::of_root_dir)?);
        blocking(move || Ok(work(&dir))).await?
    }

    /// Whether this `setup` command has succeeded here.
    pub async fn is_set_up(&self, setup: &str) -> bool {
        tokio::fs::read_to_string(setup_mark(&self.path)).await.is_ok_and(|done| done == setup)
    }

    pub async fn mark_set_up(&self, setup: &str) -> io::Result<()> {
        tokio::fs::write(setup_mark(&self.path), setup).await
    }

    /// Makes what was changed a part of the thread, if the workspace is durable. If this fails, the change is undone.
    pub async fn commit(self, host: &dyn Host) -> Result<(), FileError> {
        match self.checkout {
            Some(checkout) => checkout.commit(host).await,
            None => Ok(()),
        }
    }
}

impl From<Checkout> for OpenRoot {
    fn from(checkout: Checkout) -> Self {
        Self { path: checkout.path(), checkout: Some(checkout) }
    }
}

/// Clients choose thread ids, so the owner is part of a workspace's path.
fn workspace_of(parent: &Path, owner: &Owner, thread: ThreadId) -> PathBuf {
    folder_of(parent, owner).join(thread.to_string())
}

fn folder_of(parent: &Path, owner: &Owner) -> PathBuf {
    parent.join(utf8_percent_encode(owner.key(), NON_ALPHANUMERIC).to_string())
}

/// Beside the workspace, where no command can reach it.
fn setup_mark(workspace: &Path) -> PathBuf {
    workspace.with_extension("setup")
}

fn create_workspace(workspace: &Path) -> io::Result<()> {
    if !workspace.exists() {
        if_present(fs::remove_file(setup_mark(workspace)))?;
    }
    create_private(workspace)
}

/// Makes a directory, with any above it, that only the server's user can enter.
pub(in crate::files) fn create_private(directory: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)
}
