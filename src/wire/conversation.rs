//! What a chat page shows beside a thread's messages.

use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use super::Message;
use crate::{base::RunId, thread::Versions};

/// A place at which the conversation has gone on in other ways, as after an edit. Inputs and replies that follow the
/// same message are versions of each other, and an input that removes the last message takes its place.
#[derive(Serialize, JsonSchema)]
pub(crate) struct MessageVersions<'a> {
    /// This branch's message there. Null if the branch stops short of it.
    message_id: Option<&'a str>,
    /// That message's place in `checkpoint_ids`, from zero.
    index: Option<usize>,
    /// For each version, oldest first, the checkpoint at which it was left.
    checkpoint_ids: Vec<Uuid>,
}

impl<'a> From<&'a Versions> for MessageVersions<'a> {
    fn from(Versions { own, ends }: &'a Versions) -> Self {
        let (message_id, index) = own.as_ref().map(|(message, index)| (&**message, *index)).unzip();
        Self { message_id, index, checkpoint_ids: ends.iter().copied().map(Into::into).collect() }
    }
}

/// A message that has been accepted, and is not in the conversation yet. Only those of the thread's first 100 unended
/// runs are listed.
#[derive(Serialize, JsonSchema)]
pub(crate) struct QueuedMessage<'a> {
    /// The run that will take it.
    pub run_id: RunId,
    /// If not, it is that run's own input.
    pub steers: bool,
    pub message: Message<'a>,
}
