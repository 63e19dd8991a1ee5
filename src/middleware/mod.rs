//! The rings of the onion, one module each.

mod filesystem;
mod memory;
mod skills;
mod summarization;

pub(crate) use filesystem::{Filesystem, FilesystemOptions};
pub(crate) use memory::Memory;
pub(crate) use skills::Skills;
pub(crate) use summarization::{Summarization, SummarizationOptions};
