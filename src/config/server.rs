//! The settings of the parts of a server that sit above the config.

use std::{
    num::{NonZeroU16, NonZeroU32, NonZeroUsize},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use crate::base::{Seconds, Secret};

/// How to use the database. Only Postgres has settings.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DatabaseOptions {
    /// The schema that holds the tables, in up to 48 letters, digits and underscores. It is created if need be, and
    /// deployments in different schemas share nothing. Default: the connection's own.
    pub schema: Option<String>,
    /// How many connections requests and runs share; none is held while waiting for a model, a tool or a client. A node
    /// keeps up to four more: one for its heartbeat, one for `LISTEN` unless it polls, and one each for the database's
    /// URL and `listen_url` if they name several hosts. Default: 10.
    pub pool_size: NonZeroU32,
    /// A URL that bypasses a pooler, for `LISTEN`. Without one, nodes behind a pooler poll: another node's stream lags
    /// by up to 0.5 seconds, a cancel by 1.5 and a queued run by 3.
    pub listen_url: Option<Secret>,
    /// Whether to prepare statements, which saves round trips and planning. A pooler must follow them, as PgBouncer
    /// does from 1.21 with `max_prepared_statements`, which is untested here. Default: unless a pooler is found.
    pub prepared_statements: Option<bool>,
}

impl Default for DatabaseOptions {
    fn default() -> Self {
        Self { schema: None, pool_size: NonZeroU32::MIN.saturating_add(9), listen_url: None, prepared_statements: None }
    }
}

/// Where the chunks of durable workspaces are kept.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct BlobsOptions {
    /// `s3://BUCKET/PREFIX`, where the server must be able to get, put and delete objects. It reads `AWS_REGION`,
    /// `AWS_ENDPOINT_URL`, `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Without keys it uses the role of its pod,
    /// container or machine.
    #[schemars(with = "String")]
    pub url: BucketUrl,
    /// Seconds that a chunk outlives its last use. Set it above the age of your oldest backup, which needs the chunks
    /// of its time. Default: 30 days.
    keep: Option<u32>,
}

impl BlobsOptions {
    pub fn keep(&self) -> Duration {
        self.keep.map_or(Duration::from_hours(30 * 24), |seconds| Duration::from_secs(seconds.into()))
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct BucketUrl {
    pub bucket: String,
    pub prefix: String,
}

impl TryFrom<String> for BucketUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = text.strip_prefix("s3://").unwrap_or_default();
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        if bucket.is_empty() || path.contains(['@', ':', '?']) {
            return Err("write `s3://BUCKET` or `s3://BUCKET/PREFIX`, and put the rest in the `AWS_` variables");
        }
        Ok(Self { bucket: bucket.to_owned(), prefix: prefix.to_owned() })
    }
}

/// How a node works on runs.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RunsOptions {
    /// How many runs this node executes at once. Others wait in the queue. Default: 10,000.
    pub max_concurrent: NonZeroUsize,
    /// Seconds that tool calls in flight get to finish at shutdown. Default: 20.
    pub shutdown_grace: u32,
    /// Megabytes of threads' latest states to keep in memory. As much again is used for older ones, in history and
    /// replays. Of the threads that wait, only the last 64 to pause or be loaded are kept. Default: 64.
    pub cache_mb: u32,
    /// Seconds after a run's end that its events can still be read. Default: 120.
    pub keep_events: u32,
    /// Seconds that a stateless run is kept with its thread, if it has failed or has feedback. Default: 0.
    pub keep_failed: u32,
    /// Whether the journal has what each model call was sent. Default: true.
    pub record_requests: bool,
    /// Seconds that this node may be silent before others take its runs, from 1 to 600. It is renewed four times
    /// as often, and at least every 1.5 s. Default: 6.
    #[serde(deserialize_with = "lease")]
    #[schemars(with = "f64", range(min = 1, max = 600))]
    pub lease: Seconds,
}

fn lease<'de, D: Deserializer<'de>>(input: D) -> Result<Seconds, D::Error> {
    let lease = Seconds::deserialize(input)?;
    match lease.0.as_secs_f64() {
        1.0..=600.0 => Ok(lease),
        _ => Err(D::Error::custom("expected a number of seconds, from 1 to 600")),
    }
}

impl Default for RunsOptions {
    fn default() -> Self {
        Self {
            max_concurrent: NonZeroUsize::MIN.saturating_add(9_999),
            shutdown_grace: 20,
            cache_mb: 64,
            keep_events: 120,
            keep_failed: 0,
            record_requests: true,
            lease: Seconds(Duration::from_secs(6)),
        }
    }
}

/// The record of decisions, of acting for people, of sign-ins and of erasures.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AuditOptions {
    /// Days that an entry is kept. Default: 400.
    keep_days: Option<NonZeroU16>,
}

impl AuditOptions {
    pub fn keep(self) -> Duration {
        Duration::from_hours(24 * u64::from(self.keep_days.map_or(400, NonZeroU16::get)))
    }
}
