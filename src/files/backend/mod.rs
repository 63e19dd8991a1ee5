//! Where files are kept. A backend knows nothing of routes, limits or permissions.

mod closed;
mod custom;
mod directory;
mod disk;
mod links;
mod overlay;
mod root;
mod state;
mod store;
mod stored;
mod workspace;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
pub(super) use closed::Closed;
pub(super) use custom::Custom;
pub use custom::{FileBackend, FileScope};
pub(super) use directory::if_present;
pub(super) use disk::Disk;
pub(super) use overlay::Overlay;
pub(super) use root::{OpenRoot, Root, create_private};
pub(super) use state::State;
pub(super) use store::Store;
pub(super) use stored::Stored;
pub(super) use workspace::remove_workspace;

use super::{Download, FileError, FilePath, Host, Upload};
use crate::{
    base::Timestamp,
    domain::Expected,
    fairness::offload_if_large,
    thread::{FileData, Splice},
};

/// A file that is read whole may be this large.
const MAX_READ_BYTES: u64 = 100 << 20;

/// The provided methods suit a backend whose directories exist only as prefixes of files.
#[async_trait]
pub(super) trait Backend: Send + Sync {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError>;

    /// What lies below a directory, in any order. It may give more than `walk` asks for.
    async fn list(&self, host: &dyn Host, directory: &FilePath, walk: &Walk) -> Result<Listing, FileError>;

    /// Creates or replaces a file. The path is no directory, and lies below no file.
    async fn write(&self, host: &dyn Host, path: &FilePath, data: FileData) -> Result<(), FileError>;

    /// Changes a file that was just read.
    async fn edit(&self, host: &dyn Host, path: &FilePath, old: &File, splices: Vec<Splice>) -> Result<(), FileError> {
        self.write(host, path, old.spliced(&splices)?).await
    }

    /// Removes a file, or a directory with all it holds. False if there was neither.
    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError>;

    /// Whether it stands for one that clients cannot reach.
    fn is_closed(&self) -> bool {
        false
    }

    /// Whether it overrides the next two methods, so that a file of any size passes through little memory.
    fn streams(&self) -> bool {
        false
    }

    async fn download(&self, host: &dyn Host, path: &FilePath) -> Result<Option<Download>, FileError> {
        let Some(File { data, .. }) = self.read(host, path).await? else { return Ok(None) };
        offload_if_large(data.content.len(), || Download::of_data(&data).map(Some)).await
    }

    /// As [`Self::write`].
    async fn upload(&self, host: &dyn Host, path: &FilePath, upload: &Upload) -> Result<(), FileError> {
        let data = offload_if_large(upload.size() as usize, || upload.to_data()).await?;
        self.write(host, path, data).await
    }

    async fn is_file(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(self.read(host, path).await?.is_some())
    }

    async fn is_directory(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(!self.list(host, path, &Walk::children()).await?.entries.is_empty())
    }

    /// Where a path leads once symbolic links are followed. It need not exist.
    async fn resolve(&self, _host: &dyn Host, path: &FilePath) -> Result<FilePath, FileError> {
        Ok(path.clone())
    }
}

/// A file, as it was when it was read.
pub(super) struct File {
    pub data: Arc<FileData>,
    pub version: Expected,
}

impl File {
    fn unversioned(data: impl Into<Arc<FileData>>) -> Self {
        Self { data: data.into(), version: Expected::Anything }
    }

    fn spliced(&self, splices: &[Splice]) -> Result<FileData, FileError> {
        let content = Splice::apply(splices, &self.data.content).ok_or(FileError::Changed)?;
        Ok(FileData { created_at: self.data.created_at, ..FileData::new(content, self.data.encoding) })
    }
}

/// How far a listing has to go, for a backend that must walk to make one.
#[derive(Clone)]
pub(crate) struct Walk {
    pub(super) enters: Arc<dyn Fn(&FilePath) -> bool + Send + Sync>,
    pub(super) deadline: Instant,
    /// A symbolic link is listed as itself, and not as what it leads to.
    pub(super) keeps_links: bool,
}

impl Walk {
    const TIME: Duration = Duration::from_secs(5);

    /// Into no further directory.
    pub fn children() -> Self {
        Self::entering(|_| false)
    }

    pub fn entering(directories: impl Fn(&FilePath) -> bool + Send + Sync + 'static) -> Self {
        Self { enters: Arc::new(directories), deadline: Instant::now() + Self::TIME, keeps_links: false }
    }
}

#[derive(Default)]
pub(crate) struct Listing {
    pub entries: Vec<Listed>,
    /// The walk ran out of time or room.
    pub partial: bool,
}

impl Listing {
    /// For deciding whether to sort or filter it on the spot.
    pub fn weight(&self) -> usize {
        self.entries.iter().map(|entry| size_of::<Listed>() + entry.path.len()).sum()
    }
}

impl FromIterator<Listed> for Listing {
    fn from_iter<I: IntoIterator<Item = Listed>>(entries: I) -> Self {
        Self { entries: entries.into_iter().collect(), partial: false }
    }
}

/// A file or a directory in a listing.
#[derive(Clone)]
pub(crate) struct Listed {
    pub path: FilePath,
    pub is_directory: bool,
    /// Where it really is, if a symbolic link leads to it.
    pub target: Option<FilePath>,
    /// The file, if the backend had it at hand.
    pub data: Option<Arc<FileData>>,
    /// Its size in bytes, if that is known without reading it.
    pub size: Option<u64>,
    /// Unknown for the files of a custom backend.
    pub modified_at: Option<Timestamp>,
    /// Known on disk and in a durable workspace.
    pub mode: Option<u32>,
    /// What a symbolic link says, if the walk keeps links.
    pub link: Option<PathBuf>,
}

impl Listed {
    pub fn file(path: FilePath, data: Option<Arc<FileData>>) -> Self {
        let (size, modified_at) = data.as_ref().map(|data| (data.size(), data.modified_at)).unzip();
        Self { path, is_directory: false, target: None, size, modified_at, data, mode: None, link: None }
    }

    fn link(path: FilePath, to: PathBuf) -> Self {
        Self { link: Some(to), ..Self::file(path, None) }
    }

    pub(super) fn directory(path: FilePath) -> Self {
        Self { is_directory: true, ..Self::file(path, None) }
    }
}
