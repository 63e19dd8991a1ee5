//! The files that an agent sees: paths, permissions, backends and the sandbox.

mod backend;
mod content;
mod error;
mod host;
mod mount;
mod options;
mod path;
mod pattern;
mod permissions;
mod shell;
mod tree;

pub use backend::{FileBackend, FileScope};
pub(crate) use backend::{Listed, Listing, Walk};
pub(crate) use error::FileError;
pub(crate) use host::{Host, Onlooker, Suspended, Unavailable};
pub(crate) use mount::CustomBackends;
pub(crate) use options::{BackendKind, BackendOptions};
pub use path::{FilePath, PathError};
pub(crate) use pattern::Pattern;
pub(crate) use permissions::{Mode, Operation, PermissionRule, Permissions};
pub(crate) use shell::{Executed, Shell};
pub(crate) use tree::{Author, Files};
