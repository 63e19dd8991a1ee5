//! From a thread's journal to its states: the newest, which is cached, and every earlier one.
//!
//! It is apart from the engine because readers replay states too.

mod cache;
mod cursor;
mod journals;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use journals::Journals;
pub(crate) use tree::History;
