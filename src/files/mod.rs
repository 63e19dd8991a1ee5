//! The files that an agent sees: paths, permissions, backends and the sandbox.

mod access;
mod archive;
mod backend;
mod client;
mod content;
mod durable;
mod error;
mod host;
mod mount;
mod options;
mod path;
mod pattern;
mod permissions;
mod save_to;
mod shell;
mod transfer;
mod tree;

pub(crate) use access::{Access, Refusal};
pub use backend::{FileBackend, FileScope};
pub(crate) use backend::{Listed, Listing, Walk};
pub(crate) use client::{ClientFiles, Fetched};
pub(crate) use durable::{ChunkStore, chunks_of};
pub(crate) use error::FileError;
pub(crate) use host::{Host, Onlooker, Suspended, Unavailable};
pub(crate) use mount::CustomBackends;
pub(crate) use options::{BackendKind, BackendOptions, Shared};
pub use path::{FilePath, PathError};
pub(crate) use pattern::Pattern;
pub(crate) use permissions::{Mode, Operation, PermissionRule, Permissions};
pub(crate) use save_to::SaveTo;
#[cfg(any(test, fuzzing))]
pub(crate) use shell::check_allow_list;
pub(crate) use shell::{Executed, LiveOutput, Mishap, Shell, bridge};
pub(crate) use transfer::{ByteStream, Download, Upload};
pub(crate) use tree::{Author, Files};
