//! Following runs, threads and approvals as they change.

use super::{Result, RunRecord, Service};
use crate::{
    base::ThreadId,
    domain::{Scope, Thread},
    events::{ApprovalReader, AwaitedThread, ReadFrom, Reader, ThreadFrom, ThreadReader},
};

impl Service {
    pub async fn read_run(&self, record: RunRecord, from: ReadFrom) -> Result<Reader> {
        Ok(self.node.events.read(record, from).await?)
    }

    pub async fn read_thread(&self, thread: Thread, from: ThreadFrom) -> Result<ThreadReader> {
        Ok(self.node.events.read_thread(thread, from).await?)
    }

    /// For a thread that a client is about to create.
    pub fn await_thread(&self, scope: Scope, id: ThreadId) -> AwaitedThread {
        self.node.events.await_thread(scope, id)
    }

    /// Follows the approvals that are made or changed from now on.
    pub async fn read_approvals(&self, scope: Scope) -> Result<ApprovalReader> {
        Ok(self.node.events.read_approvals(scope).await?)
    }
}
