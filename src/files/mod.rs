//! The files that an agent sees: paths, permissions, backends and the sandbox.

mod host;

pub(crate) use host::{Host, Suspended, Unavailable};
