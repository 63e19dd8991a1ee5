//! A backend that is only read, with the changes to it kept in memory. A test uses it to leave real files alone.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Backend, File, Listed, Listing, Walk};
use crate::{
    files::{FileError, FilePath, Host},
    thread::FileData,
};

pub(in crate::files) struct Overlay {
    real: Arc<dyn Backend>,
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    written: BTreeMap<FilePath, Arc<FileData>>,
    /// Files and whole directories.
    removed: Vec<FilePath>,
}

impl Changes {
    /// Whether what the real backend has at a path no longer counts.
    fn hide(&self, path: &FilePath) -> bool {
        self.written.contains_key(path) || self.removed.iter().any(|removed| removed.contains(path))
    }

    fn written_below(&self, directory: &FilePath) -> Vec<Listed> {
        let below = self.written.iter().filter(|(path, _)| *path != directory && directory.contains(path));
        below.map(|(path, data)| Listed::file(path.clone(), Some(data.clone()))).collect()
    }
}

impl Overlay {
    pub fn new(real: Arc<dyn Backend>) -> Self {
        Self { real, changes: Mutex::default() }
    }

    fn hides(&self, path: &FilePath) -> bool {
        self.changes.lock().hide(path)
    }
}

#[async_trait]
impl Backend for Overlay {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError> {
        if self.hides(path) {
            return Ok(self.changes.lock().written.get(path).cloned().map(File::unversioned));
        }
        self.real.read(host, path).await
    }

    async fn list(&self, host: &dyn Host, directory: &FilePath, walk: &Walk) -> Result<Listing, FileError> {
        let written = self.changes.lock().written_below(directory);
        let mut listing = match self.real.list(host, directory, walk).await {
            Err(FileError::NotFound) if !written.is_empty() => Listing::default(),
            listing => listing?,
        };
        listing.entries.retain(|entry| !self.hides(&entry.path));
        listing.entries.extend(written);
        Ok(listing)
    }

    async fn write(&self, _: &dyn Host, path: &FilePath, data: FileData) -> Result<(), FileError> {
        self.changes.lock().written.insert(path.clone(), data.into());
        Ok(())
    }

    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        let was_there = self.is_file(host, path).await? || self.is_directory(host, path).await?;
        let mut changes = self.changes.lock();
        changes.written.retain(|written, _| !path.contains(written));
        changes.removed.push(path.clone());
        Ok(was_there)
    }

    async fn is_file(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        if self.hides(path) {
            return Ok(self.changes.lock().written.contains_key(path));
        }
        self.real.is_file(host, path).await
    }

    async fn is_directory(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        let has_written_files = !self.changes.lock().written_below(path).is_empty();
        Ok(has_written_files || !self.hides(path) && self.real.is_directory(host, path).await?)
    }

    async fn resolve(&self, host: &dyn Host, path: &FilePath) -> Result<FilePath, FileError> {
        self.real.resolve(host, path).await
    }
}
