//! Files in a directory on disk.

use std::sync::Arc;

use async_trait::async_trait;
use cap_std::fs::Dir;

use super::{
    Backend, File, Listing, MAX_READ_BYTES, Root, Walk,
    directory::{self, Replacement},
};
use crate::{
    domain::Expected,
    fairness::LARGE,
    files::{Download, FileError, FilePath, Host, Upload, durable::blocking},
    thread::{FileData, Splice},
};

#[derive(Clone)]
pub(in crate::files) struct Disk {
    root: Root,
    is_for_clients: bool,
}

impl Disk {
    pub fn new(root: Root) -> Self {
        Self { root, is_for_clients: false }
    }

    pub fn for_clients(root: Root) -> Self {
        Self { root, is_for_clients: true }
    }

    async fn look<T: Send + 'static>(
        &self,
        host: &dyn Host,
        path: &FilePath,
        work: impl FnOnce(&Arc<Dir>, &FilePath) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, FileError> {
        let (disk, path) = (self.clone(), path.clone());
        self.root.open_to_read(host).await?.work(move |dir| work(dir, &disk.unaliased(dir, &path))).await
    }

    async fn change<T: Send + 'static>(
        &self,
        host: &dyn Host,
        path: &FilePath,
        work: impl FnOnce(&Arc<Dir>, &FilePath) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, FileError> {
        let (root, disk, path) = (self.root.open_to_change(host).await?, self.clone(), path.clone());
        // A crash undoes a change to a durable workspace, so that call can simply be made again.
        if !matches!(self.root, Root::Durable(_)) {
            host.start_outside_call().await?;
        }
        let outcome = root.work(move |dir| work(dir, &disk.unaliased(dir, &path))).await;
        root.commit(host).await.and(outcome)
    }

    fn unaliased(&self, dir: &Dir, path: &FilePath) -> FilePath {
        match self.root {
            Root::Fixed(_) => path.clone(),
            _ if self.is_for_clients => Root::in_workspace_unless(path, |name| dir.symlink_metadata(name).is_ok()),
            _ => Root::in_workspace(path),
        }
    }

    async fn replace(&self, host: &dyn Host, path: &FilePath, data: FileData, old: Expected) -> Result<(), FileError> {
        let bytes = data.into_bytes()?;
        self.change(host, path, move |dir, path| Replacement::write(dir, path, &*bytes)?.put_in_place(old)).await
    }

    async fn metadata(&self, host: &dyn Host, path: &FilePath) -> Result<Option<cap_std::fs::Metadata>, FileError> {
        self.look(host, path, |dir, path| directory::metadata(dir, path)).await
    }
}

#[async_trait]
impl Backend for Disk {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError> {
        let up_to = |most| self.look(host, path, move |dir, path| directory::read(dir, path, most));
        match up_to(LARGE as u64).await {
            Err(FileError::TooLarge(_)) => {}
            settled => return settled,
        }
        let size = self.metadata(host, path).await?.map_or(0, |found| found.len());
        host.reserve_memory(size.min(MAX_READ_BYTES) as usize).await;
        up_to(MAX_READ_BYTES).await
    }

    async fn list(&self, host: &dyn Host, top: &FilePath, walk: &Walk) -> Result<Listing, FileError> {
        let (shown, walk) = (top.clone(), walk.clone());
        self.look(host, top, move |dir, path| directory::list(dir, shown, directory::resolve(dir, path)?, &walk)).await
    }

    async fn write(&self, host: &dyn Host, path: &FilePath, data: FileData) -> Result<(), FileError> {
        self.replace(host, path, data, Expected::Anything).await
    }

    async fn edit(&self, host: &dyn Host, path: &FilePath, old: &File, splices: Vec<Splice>) -> Result<(), FileError> {
        self.replace(host, path, old.spliced(&splices)?, old.version).await
    }

    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        self.change(host, path, |dir, path| directory::remove(dir, path)).await
    }

    fn streams(&self) -> bool {
        true
    }

    async fn download(&self, host: &dyn Host, path: &FilePath) -> Result<Option<Download>, FileError> {
        let opened = self.look(host, path, |dir, path| directory::open(dir, path)).await?;
        Ok(opened.map(|(file, metadata)| {
            let (revision, modified_at) = (directory::revision(&metadata), directory::modified_at(&metadata));
            Download::of_file(file.into_std(), metadata.len(), modified_at, revision)
        }))
    }

    async fn upload(&self, host: &dyn Host, path: &FilePath, upload: &Upload) -> Result<(), FileError> {
        let upload = upload.clone();
        let copy = move |dir: &Arc<Dir>, path: &FilePath| upload.read(|bytes| Replacement::write(dir, path, bytes))?;
        let replacement = self.look(host, path, copy).await?;
        // After the copy, which may have taken long.
        host.start_outside_call().await?;
        blocking(move || Ok(replacement.put_in_place(Expected::Anything))).await?
    }

    async fn is_file(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(self.metadata(host, path).await?.is_some_and(|found| !found.is_dir()))
    }

    async fn is_directory(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(self.metadata(host, path).await?.is_some_and(|found| found.is_dir()))
    }

    async fn resolve(&self, host: &dyn Host, path: &FilePath) -> Result<FilePath, FileError> {
        self.look(host, path, |dir, path| directory::resolve(dir, path)).await
    }
}
