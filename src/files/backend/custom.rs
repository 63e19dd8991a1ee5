//! Backends written in Rust by the library's users.

use std::{io, sync::Arc};

use async_trait::async_trait;

use super::{Backend, File, Listed, Listing, Walk};
use crate::{
    base::{Object, ThreadId},
    fairness::{catch_panic, offload_if_large},
    files::{FileError, FilePath, Host},
    thread::FileData,
};

/// A place for an agent's files, such as an object store. Directories exist only as prefixes of
/// files. The harness adds editing, searching, routes, limits and permissions.
///
/// Paths are relative to the route, so they start at `/` wherever the backend is mounted. The model
/// reads the text of any error. A panic counts as an error.
#[async_trait]
pub trait FileBackend: Send + Sync {
    /// A file's bytes, or `None` if there is no such file.
    async fn read(&self, scope: FileScope<'_>, path: &FilePath) -> io::Result<Option<Vec<u8>>>;

    /// Every file below a directory, at any depth and in any order.
    async fn list(&self, scope: FileScope<'_>, directory: &FilePath) -> io::Result<Vec<FilePath>>;

    /// Creates or replaces a file.
    async fn write(&self, scope: FileScope<'_>, path: &FilePath, bytes: Vec<u8>) -> io::Result<()>;

    /// Removes a file that exists.
    async fn remove(&self, scope: FileScope<'_>, path: &FilePath) -> io::Result<()>;
}

/// Whom a [`FileBackend`] is working for. Keeping users apart is up to the backend.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FileScope<'a> {
    /// Who the run belongs to: `local` on a server without authentication. With a tenant, it is the tenant, U+001F and
    /// the identity, so that no two people have the same one.
    pub user: &'a str,
    /// The thread that the run is on.
    pub thread_id: ThreadId,
    /// The run's context.
    pub context: &'a Object,
}

fn scope(host: &dyn Host) -> FileScope<'_> {
    let run = host.run();
    FileScope { user: run.owner.key(), thread_id: run.thread_id, context: &run.spec.context }
}

async fn reading<T>(call: impl Future<Output = io::Result<T>>) -> Result<T, FileError> {
    Ok(catch_panic(call, || "its backend".to_owned()).await.map_err(FileError::Other)??)
}

async fn changing(call: impl Future<Output = io::Result<()>>) -> Result<(), FileError> {
    let in_doubt = |panic| FileError::Other(format!("{panic}. The call may have had its effect"));
    Ok(catch_panic(call, || "its backend".to_owned()).await.map_err(in_doubt)??)
}

pub(in crate::files) struct Custom(pub Arc<dyn FileBackend>);

#[async_trait]
impl Backend for Custom {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError> {
        let Some(bytes) = reading(self.0.read(scope(host), path)).await? else { return Ok(None) };
        Ok(Some(File::unversioned(offload_if_large(bytes.len(), || FileData::from_bytes(bytes)).await)))
    }

    async fn list(&self, host: &dyn Host, directory: &FilePath, _: &Walk) -> Result<Listing, FileError> {
        let paths = reading(self.0.list(scope(host), directory)).await?.into_iter();
        Ok(paths
            .filter(|path| path != directory && directory.contains(path))
            .map(|path| Listed::file(path, None))
            .collect())
    }

    async fn write(&self, host: &dyn Host, path: &FilePath, data: FileData) -> Result<(), FileError> {
        let bytes = data.into_bytes()?;
        host.start_outside_call().await?;
        changing(self.0.write(scope(host), path, bytes)).await
    }

    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        let below = self.list(host, path, &Walk::children()).await?.entries;
        let mut doomed: Vec<_> = below.into_iter().map(|file| file.path).collect();
        doomed.extend(self.is_file(host, path).await?.then(|| path.clone()));
        for path in &doomed {
            host.start_outside_call().await?;
            changing(self.0.remove(scope(host), path)).await?;
        }
        Ok(!doomed.is_empty())
    }
}
