//! Config in, a registry of frozen agents out.

mod registry;

pub(crate) use registry::{Registered, Registry};
