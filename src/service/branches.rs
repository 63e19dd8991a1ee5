//! Reading any branch of a thread, without moving the thread to it.

use super::{Result, Service, ServiceError};
use crate::{
    base::{CallId, CheckpointId, EntryId, MessageId, Namespace, ThreadId},
    domain::{ErrorCode, Scope},
    fairness::Held,
    history::History,
    thread::{AgentState, Versions},
};

/// Whose messages are meant.
#[derive(PartialEq)]
pub(crate) enum Speaker {
    Main,
    /// The subagent or the program of this call.
    StartedBy(CallId),
    /// The main agent's workflow that began while this was the last message.
    WorkflowAfter(MessageId),
}

impl Service {
    /// On the current branch, or as far as a checkpoint.
    pub async fn conversation_of(
        &self,
        scope: &Scope,
        id: ThreadId,
        speaker: &Speaker,
        checkpoint: Option<CheckpointId>,
    ) -> Result<Held<AgentState>> {
        let thread = self.thread(scope, id).await?;
        if *speaker == Speaker::Main && checkpoint.is_none() {
            return Ok(self.held_state(&thread).await?.map(|state| state.main().clone()));
        }
        let mut history = self.history(thread.key).await?;
        let end = end_of_branch(&mut history, checkpoint).await?;
        let missing = |detail| ServiceError::new(ErrorCode::NotFound, detail);
        match speaker {
            Speaker::Main => Ok(history.main_agent_at(end).await?),
            Speaker::StartedBy(call) => (history.delegate_of(call, end).await?)
                .ok_or_else(|| missing(format!("no subagent was started by a call `{call}`"))),
            Speaker::WorkflowAfter(message) => (history.workflow_after(message, end).await?)
                .ok_or_else(|| missing(format!("no workflow began after a message `{message}`"))),
        }
    }

    /// Along the current branch, or the one that leads to a checkpoint.
    pub async fn versions_of_messages(
        &self,
        scope: &Scope,
        id: ThreadId,
        checkpoint: Option<CheckpointId>,
    ) -> Result<Vec<Versions>> {
        let mut history = self.history(self.thread(scope, id).await?.key).await?;
        let Some(end) = end_of_branch(&mut history, checkpoint).await? else { return Ok(Vec::new()) };
        Ok(history.versions(end).await?)
    }
}

async fn end_of_branch(history: &mut History, checkpoint: Option<CheckpointId>) -> Result<Option<EntryId>> {
    let Some(checkpoint) = checkpoint else { return Ok(history.head()) };
    if history.owner_of(checkpoint).await? != Some(Namespace::ROOT) {
        return Err(ServiceError::not_found("checkpoint", checkpoint));
    }
    Ok(Some(checkpoint.entry))
}
