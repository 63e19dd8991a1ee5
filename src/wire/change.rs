//! What a checkpoint changed.

use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use super::{Time, Values};
use crate::{
    base::RunId,
    thread::{Difference, Source},
};

/// A checkpoint, with only what differs from its parent.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Change<'a> {
    checkpoint_id: Uuid,
    parent_checkpoint_id: Option<Uuid>,
    created_at: Time,
    /// Null for a state update.
    run_id: Option<RunId>,
    source: Source,
    step: i64,
    /// The messages, files and keys that are new or different. Null is a file or key that was deleted.
    values: Values<'a>,
    removed_messages: Vec<&'a str>,
}

impl<'a> From<&'a Difference> for Change<'a> {
    fn from(Difference { checkpoint, view, changed, removed_messages }: &'a Difference) -> Self {
        Self {
            checkpoint_id: checkpoint.id.into(),
            parent_checkpoint_id: checkpoint.parent.map(Into::into),
            created_at: Time(checkpoint.id.at),
            run_id: checkpoint.run.as_ref().map(|run| run.run_id),
            source: checkpoint.source,
            step: checkpoint.step,
            values: Values::changed(view, changed),
            removed_messages: removed_messages.iter().map(|id| &**id).collect(),
        }
    }
}
