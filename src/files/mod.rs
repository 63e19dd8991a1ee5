//! The files that an agent sees: paths, permissions, backends and the sandbox.

mod host;
mod options;
mod path;
mod pattern;
mod permissions;
mod tree;

pub(crate) use host::{Host, Suspended, Unavailable};
pub(crate) use options::{BackendKind, BackendOptions, OptionFault};
pub use path::{FilePath, PathError};
pub(crate) use pattern::Pattern;
pub(crate) use permissions::{Mode, Operation, PermissionRule, Permissions};
pub(crate) use tree::Files;
