//! Files in a directory on disk. Every access goes through an open handle to that directory, so
//! neither a path nor a symbolic link can leave it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Component, Path, PathBuf},
    time::Instant,
};

use async_trait::async_trait;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::fs::OFlags;
use uuid::Uuid;

use super::{Backend, File, Listed, Listing, Walk, workspace};
use crate::{
    base::{Owner, ThreadId},
    domain::{Expected, Revision},
    fairness::LARGE,
    files::{FileError, FilePath, Host},
    thread::{FileData, Splice},
};

/// A file is read whole, so this bounds the memory that one read takes.
const MAX_READ_BYTES: u64 = 100 << 20;
const MAX_LISTED: usize = 200_000;
const MAX_LINKS: usize = 40;
const MAX_DEPTH: usize = 256;

/// Makes "is it unchanged?" and the replacement one step among this process's writers.
static REPLACING: Mutex<()> = Mutex::new(());

/// The directory that is `/`.
#[derive(Clone)]
pub(in crate::files) enum Root {
    Fixed(PathBuf),
    /// Each thread has a workspace below this directory, made when it is first used.
    Workspaces(PathBuf),
}

impl Root {
    /// Where a sandbox's shell sees its workspace.
    pub const WORKSPACE: &str = "/workspace";

    /// Clients choose thread ids, so the owner is part of a workspace's path.
    pub fn of(&self, owner: &Owner, thread: ThreadId) -> PathBuf {
        match self {
            Self::Fixed(directory) => directory.clone(),
            Self::Workspaces(parent) => {
                let owner = utf8_percent_encode(owner, NON_ALPHANUMERIC).to_string();
                parent.join(owner).join(thread.to_string())
            }
        }
    }

    /// Removes a thread's workspace, if it has one.
    pub async fn discard(&self, owner: &Owner, thread: ThreadId) -> io::Result<()> {
        let Self::Workspaces(parent) = self else { return Ok(()) };
        let (parent, directory) = (parent.clone(), self.of(owner, thread));
        let remove = move || {
            let dir = Dir::open_ambient_dir(&parent, cap_std::ambient_authority())?;
            workspace::remove(&dir, directory.strip_prefix(parent).map_err(io::Error::other)?)
        };
        if_present(tokio::task::spawn_blocking(remove).await?).map(drop)
    }

    /// Blocks.
    pub fn prepare(&self, directory: &Path) -> io::Result<()> {
        match self {
            Self::Fixed(_) => Ok(()),
            Self::Workspaces(_) => std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory),
        }
    }
}

pub(in crate::files) struct Disk(pub Root);

impl Disk {
    async fn with<T: Send + 'static>(
        &self,
        host: &dyn Host,
        path: &FilePath,
        work: impl FnOnce(&Dir, FilePath) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, FileError> {
        let (root, directory, path) =
            (self.0.clone(), self.0.of(&host.run().owner, host.run().thread_id), self.unaliased(path));
        let done = tokio::task::spawn_blocking(move || {
            let opened =
                root.prepare(&directory).and_then(|()| Dir::open_ambient_dir(directory, cap_std::ambient_authority()));
            work(&opened.map_err(|cause| FileError::Other(format!("its `root_dir` cannot be opened: {cause}")))?, path)
        });
        done.await.map_err(|cause| FileError::Other(cause.to_string()))?
    }

    /// Models carry paths over from the shell, so a workspace is also found under the shell's name for it.
    fn unaliased(&self, path: &FilePath) -> FilePath {
        let alias = FilePath::exact(Root::WORKSPACE).filter(|_| matches!(self.0, Root::Workspaces(_)));
        alias.and_then(|alias| path.strip(&alias)).unwrap_or_else(|| path.clone())
    }

    async fn replace(&self, host: &dyn Host, path: &FilePath, data: FileData, old: Expected) -> Result<(), FileError> {
        let bytes = data.into_bytes()?;
        host.start_outside_call().await?;
        self.with(host, path, move |dir, path| replace(dir, &resolve(dir, &path)?, &bytes, old)).await
    }

    async fn metadata(&self, host: &dyn Host, path: &FilePath) -> Result<Option<Metadata>, FileError> {
        self.with(host, path, |dir, path| Ok(if_present(dir.metadata(relative(&resolve(dir, &path)?)))?)).await
    }
}

#[async_trait]
impl Backend for Disk {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError> {
        let up_to = |most| self.with(host, path, move |dir, path| read(dir, &resolve(dir, &path)?, most));
        match up_to(LARGE as u64).await {
            Err(FileError::TooLarge(_)) => {}
            settled => return settled,
        }
        let size = self.metadata(host, path).await?.map_or(0, |found| found.len());
        host.reserve_memory(size.min(MAX_READ_BYTES) as usize).await;
        up_to(MAX_READ_BYTES).await
    }

    async fn list(&self, host: &dyn Host, directory: &FilePath, walk: &Walk) -> Result<Listing, FileError> {
        let (shown, walk) = (directory.clone(), walk.clone());
        self.with(host, directory, move |dir, path| list(dir, shown, resolve(dir, &path)?, &walk)).await
    }

    async fn write(&self, host: &dyn Host, path: &FilePath, data: FileData) -> Result<(), FileError> {
        self.replace(host, path, data, Expected::Anything).await
    }

    async fn edit(&self, host: &dyn Host, path: &FilePath, old: &File, splices: Vec<Splice>) -> Result<(), FileError> {
        self.replace(host, path, old.spliced(&splices)?, old.version).await
    }

    /// A symbolic link is removed itself, not what it points to.
    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        host.start_outside_call().await?;
        let remove = |dir: &Dir, path: FilePath| {
            let parent = resolve(dir, &path.parent().ok_or(FileError::MountPoint)?)?;
            let entry = relative(&parent).join(path.name());
            let exists = if_present(dir.symlink_metadata(&entry))?.is_some();
            Ok(exists && remove_tree(dir, &entry, MAX_DEPTH).map(|()| true)?)
        };
        self.with(host, path, remove).await
    }

    async fn is_file(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(self.metadata(host, path).await?.is_some_and(|found| !found.is_dir()))
    }

    async fn is_directory(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(self.metadata(host, path).await?.is_some_and(|found| found.is_dir()))
    }

    async fn resolve(&self, host: &dyn Host, path: &FilePath) -> Result<FilePath, FileError> {
        self.with(host, path, |dir, path| resolve(dir, &path)).await
    }
}

fn relative(path: &FilePath) -> &Path {
    Path::new(if path.is_root() { "." } else { &path[1..] })
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Follows links by hand, because permissions must also know where a link to a missing file leads.
fn resolve(dir: &Dir, path: &FilePath) -> Result<FilePath, FileError> {
    let mut pending: Vec<String> = path.segments().map(str::to_owned).collect();
    pending.reverse();
    let (mut real, mut links) = (FilePath::root(), 0);
    while let Some(name) = pending.pop() {
        if name == ".." {
            real = real.parent().ok_or(FileError::OutsideRoot)?;
            continue;
        }
        let next = real.child(&name).ok_or(FileError::OutsideRoot)?;
        if !if_present(dir.symlink_metadata(relative(&next)))?.is_some_and(|found| found.is_symlink()) {
            real = next;
            continue;
        }
        links += 1;
        if links > MAX_LINKS {
            return Err(FileError::Other("its symbolic links form a loop".to_owned()));
        }
        for component in dir.read_link_contents(relative(&next))?.components().rev() {
            match component {
                Component::CurDir => {}
                Component::RootDir | Component::Prefix(_) => return Err(FileError::OutsideRoot),
                name => pending.push(name.as_os_str().to_str().ok_or(FileError::OutsideRoot)?.to_owned()),
            }
        }
    }
    Ok(real)
}

fn version(file: &Metadata) -> Expected {
    let mut hasher = DefaultHasher::new();
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
    Expected::At(Revision(hasher.finish().cast_signed()))
}

fn read(dir: &Dir, path: &FilePath, most_bytes: u64) -> Result<Option<File>, FileError> {
    // Opening a named pipe would otherwise wait for a writer.
    let without_waiting = OFlags::NONBLOCK.bits().cast_signed();
    let opened = dir.open_with(relative(path), OpenOptions::new().read(true).custom_flags(without_waiting));
    let Some(file) = if_present(opened)? else { return Ok(None) };
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(FileError::IsDirectory);
    } else if !metadata.is_file() {
        return Err(FileError::Other("it is not a regular file".to_owned()));
    } else if metadata.len() > most_bytes {
        return Err(FileError::TooLarge(most_bytes));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(File { data: FileData::from_bytes(bytes).into(), version: version(&metadata) }))
}

/// Writes beside the file and renames, so that a crash or a full disk leaves the old one whole.
fn replace(dir: &Dir, path: &FilePath, bytes: &[u8], expected: Expected) -> Result<(), FileError> {
    let parent = path.parent().ok_or(FileError::IsDirectory)?;
    dir.create_dir_all(relative(&parent))?;
    let draft = relative(&parent).join(format!(".harnessd-{}", Uuid::new_v4().simple()));
    let write_and_rename = || {
        let mut file = dir.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        if let Some(old) = if_present(dir.metadata(relative(path)))? {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.sync_data()?;
        let _alone = REPLACING.lock();
        if expected != Expected::Anything && version(&dir.metadata(relative(path))?) != expected {
            return Err(FileError::Changed);
        }
        Ok(dir.rename(&draft, dir, relative(path))?)
    };
    write_and_rename().inspect_err(|_| drop(dir.remove_file(&draft)))
}

/// `remove_dir_all` recurses without a bound, and a command can nest directories until that
/// overflows the stack.
fn remove_tree(parent: &Dir, name: &Path, depth_left: usize) -> io::Result<()> {
    if !parent.symlink_metadata(name)?.is_dir() {
        return parent.remove_file(name);
    }
    let depth_left =
        depth_left.checked_sub(1).ok_or_else(|| io::Error::other("its directories are nested too deeply"))?;
    let dir = parent.open_dir(name)?;
    for entry in dir.entries()? {
        if_present(remove_tree(&dir, entry?.file_name().as_ref(), depth_left))?;
    }
    parent.remove_dir(name)
}

/// Lists `real` under the name `shown`. Links to directories are listed but not entered.
fn list(dir: &Dir, shown: FilePath, real: FilePath, walk: &Walk) -> Result<Listing, FileError> {
    dir.open_dir(relative(&real))?;
    let mut listing = Listing::default();
    let mut pending = vec![(shown, real)];
    while let Some((shown, real)) = pending.pop() {
        // What cannot be read, or has a name that no call could spell, is left out.
        for entry in dir.read_dir(relative(&real)).into_iter().flatten().flatten() {
            if listing.entries.len() >= MAX_LISTED || Instant::now() > walk.deadline {
                return Ok(Listing { partial: true, ..listing });
            }
            let name = entry.file_name();
            let paths = name.to_str().and_then(|name| shown.child(name).zip(real.child(name)));
            let (Some((path, mut target)), Ok(mut metadata)) = (paths, entry.metadata()) else { continue };
            if metadata.is_symlink() {
                let Ok(resolved) = resolve(dir, &target) else { continue };
                let Ok(found) = dir.metadata(relative(&resolved)) else { continue };
                (target, metadata) = (resolved, found);
            } else if metadata.is_dir() && (walk.enters)(&path) {
                pending.push((path.clone(), target.clone()));
            }
            let target = (target != path).then_some(target);
            let (is_directory, size) = (metadata.is_dir(), Some(metadata.len()));
            listing.entries.push(Listed { path, is_directory, target, data: None, size, modified_at: None });
        }
    }
    Ok(listing)
}
