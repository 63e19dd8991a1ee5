//! What a run came to, and how a chain stands: a run with all those that resume it.

use crate::{
    base::{ChainId, ThreadId, Timestamp},
    thread::{Ending, Failure, Usage, View, Wait},
};

pub(crate) struct RunResult {
    pub ending: Ending,
    /// The main agent, as the run left it.
    pub view: View,
    /// Its subagents' included.
    pub usage: Usage,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Chain {
    pub id: ChainId,
    pub thread: ThreadId,
    /// What its client calls the thread.
    pub thread_name: String,
    pub status: ChainStatus,
    /// When its latest run last changed.
    pub updated_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ChainStatus {
    Queued,
    Running,
    /// Its pending waits, of which there is at least one.
    Waiting(Vec<Wait>),
    Finished,
    Failed(Failure),
    /// Its run was cancelled, or what it waited for was abandoned.
    Cancelled,
}

impl ChainStatus {
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Finished | Self::Failed(_) | Self::Cancelled)
    }

    /// Whether it goes on with no person or client there.
    pub fn goes_on_by_itself(&self) -> bool {
        match self {
            Self::Queued | Self::Running => true,
            Self::Waiting(waits) => waits.iter().all(|wait| wait.kind().is_unattended()),
            Self::Finished | Self::Failed(_) | Self::Cancelled => false,
        }
    }
}

/// A file that an agent has made or changed.
pub(crate) struct WrittenFile {
    pub path: String,
    /// `None` if it is too large to be sent along.
    pub bytes: Option<Vec<u8>>,
}
