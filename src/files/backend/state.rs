//! Files in the thread's state, which follow its forks and rollbacks.

use std::{ops::Bound, sync::Arc};

use async_trait::async_trait;

use super::{Backend, File, Listed, Listing, Walk};
use crate::{
    base::Timestamp,
    files::{FileError, FilePath, Host},
    thread::{FileChange, FileData, FileTree, Splice},
};

pub(in crate::files) struct State;

fn below<'a>(tree: &'a FileTree, directory: &FilePath) -> impl Iterator<Item = (&'a String, &'a Arc<FileData>)> {
    let prefix = directory.as_prefix();
    let from_prefix = tree.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
    from_prefix.take_while(move |(path, _)| path.starts_with(&prefix))
}

#[async_trait]
impl Backend for State {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError> {
        Ok(host.state_files().get(&**path).cloned().map(File::unversioned))
    }

    async fn list(&self, host: &dyn Host, directory: &FilePath, _: &Walk) -> Result<Listing, FileError> {
        let tree = host.state_files();
        let files = below(&tree, directory);
        Ok(files.filter_map(|(path, data)| Some(Listed::file(FilePath::exact(path)?, Some(data.clone())))).collect())
    }

    async fn write(&self, host: &dyn Host, path: &FilePath, data: FileData) -> Result<(), FileError> {
        let old = host.state_files().get(&**path).cloned();
        host.change_state_file(FileChange::between(path.to_string(), old.as_deref(), data));
        Ok(())
    }

    async fn edit(&self, host: &dyn Host, path: &FilePath, _: &File, splices: Vec<Splice>) -> Result<(), FileError> {
        host.change_state_file(FileChange::Splice { path: path.to_string(), splices, at: Timestamp::now() });
        Ok(())
    }

    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        let tree = host.state_files();
        let doomed = tree.get_key_value(&**path).into_iter().chain(below(&tree, path));
        Ok(doomed.map(|(path, _)| host.change_state_file(FileChange::Remove(path.clone()))).count() > 0)
    }

    async fn is_directory(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(below(&host.state_files(), path).next().is_some())
    }
}
