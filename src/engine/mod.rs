//! This node's part in the cluster: its heartbeat, taking runs from the queue, and executing them.

mod accept;
mod capacity;
mod commit_builder;
mod file_host;
mod handle;
mod heartbeat;
mod node;
mod prepare;
mod probation;
mod progress;
mod rollout;
mod secrets;
mod signals;
mod supervisor;
#[cfg(test)]
mod tests;
mod worker;
mod writer;

pub(crate) use accept::Started;
pub(crate) use commit_builder::CommitBuilder;
pub(crate) use file_host::{FileHost, Staged};
pub(crate) use node::{Node, NodeParts, Unready};
pub(crate) use secrets::{SecretError, Secrets};
