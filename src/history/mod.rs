//! From a thread's journal to its states: the newest, which is cached, and every earlier one.

mod cache;
mod cursor;
mod journals;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use journals::Journals;
pub(crate) use tree::History;
