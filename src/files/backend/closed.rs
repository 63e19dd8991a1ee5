//! What clients find in place of a backend that is not exposed to them.

use async_trait::async_trait;

use super::{Backend, File, Listing, Walk};
use crate::{
    files::{FileError, FilePath, Host},
    thread::FileData,
};

pub(in crate::files) struct Closed;

#[async_trait]
impl Backend for Closed {
    async fn read(&self, _: &dyn Host, _: &FilePath) -> Result<Option<File>, FileError> {
        Err(FileError::NotExposed)
    }

    async fn list(&self, _: &dyn Host, _: &FilePath, _: &Walk) -> Result<Listing, FileError> {
        Err(FileError::NotExposed)
    }

    async fn write(&self, _: &dyn Host, _: &FilePath, _: FileData) -> Result<(), FileError> {
        Err(FileError::NotExposed)
    }

    async fn remove(&self, _: &dyn Host, _: &FilePath) -> Result<bool, FileError> {
        Err(FileError::NotExposed)
    }

    fn is_closed(&self) -> bool {
        true
    }
}
