//! What a program may take.

use std::{
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a program may take, whether a model or an author wrote it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProgramLimits {
    /// Seconds of processor time. Waiting takes none. A program cannot catch running out. Default: 5.
    pub cpu_seconds: NonZeroU16,
    /// Mebibytes of memory. The arguments and results of all its calls may have as much together, where each JSON value
    /// in arguments counts as about 100 bytes. Default: 64.
    pub memory_mb: NonZeroU16,
    /// Calls of tools and subagents, up to 65,535. A batch that would exceed it is not sent at all. Default: 2,000.
    pub calls: NonZeroU16,
    /// Characters that it may print. The value that `eval` gives is cut at as many, but a workflow's answer is not.
    /// Default: 20,000.
    pub output_chars: NonZeroU32,
    /// Programs that have a process on one node at once, of which one owner gets half if there is `auth`. While others
    /// wait, one that has had its place for a second gives it up between two results, and is replayed. Default: 32.
    pub processes: NonZeroU16,
}

impl Default for ProgramLimits {
    fn default() -> Self {
        let small = |number| NonZeroU16::new(number).unwrap_or(NonZeroU16::MIN);
        Self {
            cpu_seconds: small(5),
            memory_mb: small(64),
            calls: small(2_000),
            output_chars: small(20_000).into(),
            processes: small(32),
        }
    }
}

impl ProgramLimits {
    pub fn memory_bytes(&self) -> usize {
        usize::from(self.memory_mb.get()).saturating_mul(1 << 20)
    }

    /// The most that so many characters can take, with the note that says where they were cut.
    pub fn output_bytes(&self) -> usize {
        self.output_chars.get() as usize * char::MAX_LEN_UTF8 + 100
    }

    pub(super) fn cpu_time(&self) -> Duration {
        Duration::from_secs(self.cpu_seconds.get().into())
    }

    pub(super) fn out_of_time(&self) -> String {
        format!("It ran for more than {} s of processor time (`limits.programs.cpu_seconds`).", self.cpu_seconds)
    }

    pub(super) fn out_of_memory(&self) -> String {
        format!("It needed more than {} MiB of memory (`limits.programs.memory_mb`).", self.memory_mb)
    }

    pub fn too_much_data(&self) -> String {
        format!(
            "The arguments and results of its calls came to more than {} MiB (`limits.programs.memory_mb`).",
            self.memory_mb
        )
    }

    pub fn too_many_calls(&self) -> String {
        format!("It tried to make more than {} calls (`limits.programs.calls`).", self.calls)
    }
}
