//! What the tool calls of one reply may take of a node.

use std::{
    num::NonZeroUsize,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::ToolOutput;
use crate::fairness::Allowance;

/// How much of a result is kept once its reply has had its share of memory.
const KEPT_BYTES: usize = 2_000;

/// All the agents of a server have the same. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct CallLimits {
    /// For each agent by itself, so that no parent holds a place that its subagent waits for.
    pub(super) parallel_calls: usize,
    /// The large results that each owner is receiving, over all their runs.
    pub(super) receiving: Allowance,
    bytes_per_reply: usize,
}

impl CallLimits {
    pub fn new(parallel_calls: NonZeroUsize, result_bytes: usize) -> Self {
        Self {
            parallel_calls: parallel_calls.get(),
            receiving: Allowance::new(result_bytes),
            bytes_per_reply: result_bytes,
        }
    }
}

/// The bytes of results that the main agent's open reply has brought, through its subagents too.
///
/// They stay in the thread's state, so no waiting would make room for more.
#[derive(Default)]
pub(super) struct ResultBytes(AtomicUsize);

impl ResultBytes {
    pub fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Counts a result of this size. False if it comes too late to be kept whole.
    pub fn admit(&self, bytes: usize, limits: &CallLimits) -> bool {
        bytes <= KEPT_BYTES || self.0.fetch_add(bytes, Ordering::Relaxed) < limits.bytes_per_reply
    }
}

/// The start of a result that was not admitted. The call has had its effect, so its status stays.
pub(super) fn cut_short(output: &ToolOutput) -> ToolOutput {
    let text = output.content.text();
    let text = format!(
        "{}\n\n[The call was made, but the rest of its result is lost: the results of this reply have filled their \
         share of `limits.memory_mb`. Make fewer such calls in one reply.]",
        &text[..text.floor_char_boundary(KEPT_BYTES)]
    );
    ToolOutput { failed: output.failed, refused: output.refused, ..ToolOutput::success(text) }
}
