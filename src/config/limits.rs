//! How much a client may ask of the server.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{base::Seconds, interpreter::ProgramLimits};

const DEFAULT_FILE_MB: u32 = 10;
const DEFAULT_STREAMED_FILE_MB: u32 = 1_024;

/// What a client may ask of the server.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// Mebibytes in a request's body, other than a file upload. One identity may be sending a node eight times as much
    /// at once. Default: 32.
    pub body_mb: NonZeroU32,
    /// Levels of arrays and objects in a body. The parser stops at 127 whatever this is. Default: 100.
    pub json_depth: NonZeroUsize,
    /// Values in a body. Each takes about 100 bytes once parsed, however short its text. Default: 1,000,000.
    pub json_values: NonZeroUsize,
    /// Mebibytes in a file that a client sends. One identity's requests to the file routes run eight at a time on a
    /// node. Default: 10. Unless it is set, an upload to disk or to a workspace may have 1,024.
    #[schemars(with = "NonZeroU32", extend("default" = DEFAULT_FILE_MB))]
    file_mb: Option<NonZeroU32>,
    /// Files that a client may bring a thread to. A run whose input fits alone, but not with the thread's files, is
    /// accepted and fails with `TooManyFilesError`. Default: 10,000.
    pub files_per_thread: NonZeroUsize,
    /// Kibibytes of JSON in the metadata of a thread, run, assistant or cron, or in a filter on it. A run inherits only
    /// 4 KiB of its thread's, and a streamed token carries only 4 KiB of its run's metadata or tags. Default: 256.
    pub metadata_kb: NonZeroU32,
    /// Mebibytes of a node's memory that one owner's running runs may hold before their next one waits. Their large
    /// requests, unread replies and tool results in flight may each hold half as much, and the contexts and metadata of
    /// one batch a quarter. One thing that is larger than its share still gets its turn, except a batch. A run that
    /// waits for memory may already show as `running`. Default: 256.
    pub memory_mb: NonZeroU32,
    /// Tool calls that one agent of a run has in flight at once. The rest of a reply's calls wait. Default: 64.
    pub parallel_calls: NonZeroUsize,
    /// What a program may take.
    pub programs: ProgramLimits,
    /// Crons that one owner may have. Default: 10,000.
    pub crons: NonZeroUsize,
    /// Runs of one owner that have not begun, over all nodes; racing requests can exceed it by a few. At the limit a
    /// cron skips its firing, and a batch keeps the runs that fitted, so send it again with the same `Idempotency-Key`.
    /// Resumed waits and async subagents are never refused. Default: 10,000.
    pub queued_runs: NonZeroUsize,
    /// Streams, waits, joins and calls by other protocols that one identity has open on a node. Default: 10,000.
    pub open_streams: NonZeroUsize,
    /// Requests a second from one identity to a node. A second's worth may come at once. Default: 20,000.
    pub requests_per_second: NonZeroU32,
    /// Seconds that a request's body may take to arrive, an upload may stall, or a request may wait for its owner's
    /// turn. Default: 120.
    pub body_timeout: Seconds,
    /// Seconds that a connection may go without sending a request or reading an answer that is ready, so a quiet stream
    /// is not cut. Keep it above your proxy's idle timeout. Default: 75.
    pub idle_timeout: Seconds,
}

impl Default for Limits {
    fn default() -> Self {
        let small = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        let count = |number| NonZeroUsize::new(number).unwrap_or(NonZeroUsize::MIN);
        Self {
            body_mb: small(32),
            json_depth: count(100),
            json_values: count(1_000_000),
            file_mb: None,
            files_per_thread: count(10_000),
            metadata_kb: small(256),
            memory_mb: small(256),
            parallel_calls: count(64),
            programs: ProgramLimits::default(),
            crons: count(10_000),
            queued_runs: count(10_000),
            open_streams: count(10_000),
            requests_per_second: small(20_000),
            body_timeout: Seconds(Duration::from_secs(120)),
            // Longer than the 60 s of most load balancers, so that they close first.
            idle_timeout: Seconds(Duration::from_secs(75)),
        }
    }
}

impl Limits {
    pub fn body_bytes(&self) -> usize {
        (self.body_mb.get() as usize).saturating_mul(1 << 20)
    }

    pub fn memory_bytes(&self) -> usize {
        (self.memory_mb.get() as usize).saturating_mul(1 << 20)
    }

    pub fn file_bytes(&self) -> u64 {
        u64::from(self.file_mb.map_or(DEFAULT_FILE_MB, NonZeroU32::get)) << 20
    }

    /// For a file that is never in memory whole.
    pub fn streamed_file_bytes(&self) -> u64 {
        u64::from(self.file_mb.map_or(DEFAULT_STREAMED_FILE_MB, NonZeroU32::get)) << 20
    }

    pub fn check_file(&self, path: &str, bytes: u64) -> Result<(), String> {
        if bytes > self.file_bytes() {
            return Err(format!("the file `{path}` is larger than {} MiB (`limits.file_mb`)", self.file_bytes() >> 20));
        }
        Ok(())
    }

    /// A thread that is over the limit already can still have its files changed or removed.
    pub fn check_file_count(&self, before: usize, after: usize) -> Result<(), String> {
        let most = self.files_per_thread;
        if after > most.get().max(before) {
            return Err(format!(
                "the thread would have {after} files, and may have {most} (`limits.files_per_thread`)"
            ));
        }
        Ok(())
    }
}
