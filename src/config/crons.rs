//! Schedules that the config declares.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Either, Located};
use crate::{base::Object, wire::OnCompletion};

/// A run on a schedule. Each firing has a new thread.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CronOptions {
    /// Five fields, six with seconds first, or seven with the year last.
    pub schedule: String,
    /// An IANA name. Default: UTC.
    pub timezone: Option<String>,
    /// The agent that runs.
    #[serde(alias = "assistant_id")]
    pub agent: Located<String>,
    /// A message, or a run's whole input.
    pub input: Either<String, Object>,
    /// The context of each run.
    #[serde(default)]
    pub context: Object,
    /// The metadata of the cron and of its runs. The server adds `cron_name`.
    #[serde(default)]
    pub metadata: Object,
    /// The identity that its threads belong to. With `auth`, name one, or only admins see them. Default: `local`.
    pub owner: Option<String>,
    /// The tenant that its owner is in. Default: none.
    pub tenant: Option<String>,
    /// What becomes of a thread when its run ends. Default: `keep`.
    pub on_run_completed: Option<OnCompletion>,
    /// Default: true.
    pub enabled: Option<bool>,
}
