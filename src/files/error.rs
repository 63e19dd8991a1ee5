use std::io;

use super::{Suspended, Unavailable};
use crate::base::ChunkId;

/// Why a file could not be read or changed. The message has no path in it, because a backend does
/// not know the one that the model used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum FileError {
    #[error("there is no such file or directory")]
    NotFound,
    #[error("it is a directory")]
    IsDirectory,
    #[error("a part of the path is a file, not a directory")]
    BelowFile,
    #[error("it is the root of a backend, or holds one; delete what is inside it instead")]
    MountPoint,
    #[error("it is not a text file")]
    Binary,
    #[error("it is not UTF-8, and saving it as it was shown would destroy the characters that could not be read")]
    Undecodable,
    #[error("it is read-only")]
    ReadOnly,
    #[error("a file may have at most {0} bytes")]
    TooLarge(u64),
    #[error("a thread may hold at most {0} files; delete some first")]
    TooMany(usize),
    #[error("it holds too much to be listed at once; name a directory further down")]
    TooManyToList,
    #[error("the workspace would hold {0}")]
    WorkspaceFull(String),
    #[error("the workspace does not keep that path; see `exclude`")]
    Excluded,
    #[error("clients cannot reach that backend, unless it has `expose: true`")]
    NotExposed,
    #[error("its store namespace needs `{0}`, which in this run is missing, empty, a list or a mapping")]
    NoNamespace(String),
    #[error("the stored workspace is damaged: its chunk {0} is missing or cannot be read")]
    Damaged(ChunkId),
    #[error("a symbolic link on the way leads outside the root")]
    OutsideRoot,
    #[error("something else kept changing it")]
    Changed,
    #[error(transparent)]
    Suspended(#[from] Suspended),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("{0}")]
    Other(String),
}

impl FileError {
    pub(super) fn of_root_dir(cause: io::Error) -> Self {
        Self::Other(format!("its `root_dir` cannot be opened: {cause}"))
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::IsADirectory => Self::IsDirectory,
            io::ErrorKind::NotADirectory => Self::BelowFile,
            io::ErrorKind::ReadOnlyFilesystem => Self::ReadOnly,
            _ => Self::Other(error.to_string()),
        }
    }
}
