//! Runs on a schedule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Limit, OnCompletion, RunCreate, Time};
use crate::{
    base::{AssistantId, CronId, Object, ThreadId},
    domain::{self, CronSort, SortOrder},
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Cron<'a> {
    cron_id: CronId,
    assistant_id: AssistantId,
    /// Null if each firing has a new thread.
    thread_id: Option<ThreadId>,
    schedule: &'a str,
    timezone: Option<&'a str>,
    end_time: Option<Time>,
    /// Null once it will never fire again.
    next_run_date: Option<Time>,
    enabled: bool,
    on_run_completed: Option<OnCompletion>,
    metadata: &'a Object,
    /// The request for each run.
    payload: Object,
    user_id: &'a str,
    /// That person's tenant, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    created_at: Time,
    updated_at: Time,
}

impl<'a> From<&'a domain::Cron> for Cron<'a> {
    fn from(cron: &'a domain::Cron) -> Self {
        let fate = if cron.keep_threads { OnCompletion::Keep } else { OnCompletion::Delete };
        Self {
            cron_id: cron.id,
            assistant_id: cron.assistant_id,
            thread_id: cron.thread_id,
            schedule: &cron.schedule,
            timezone: cron.timezone.as_deref(),
            end_time: cron.end_time.map(Time),
            next_run_date: cron.next_run.map(Time),
            enabled: cron.enabled,
            on_run_completed: cron.thread_id.is_none().then_some(fate),
            metadata: &cron.metadata,
            payload: domain::Sealed::left_out_of(&cron.payload),
            user_id: cron.owner.name(),
            tenant: cron.owner.tenant_name(),
            created_at: Time(cron.created_at),
            updated_at: Time(cron.updated_at),
        }
    }
}

/// A new cron, which needs `schedule` and `assistant_id`, or changes to one. `metadata` merges.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct CronWrite {
    /// Five fields, six with seconds first, or seven with the year last.
    #[schemars(example = &"30 9 1 1 *")]
    pub schedule: Option<String>,
    /// An IANA name. UTC at first.
    pub timezone: Option<String>,
    pub end_time: Option<Time>,
    pub enabled: Option<bool>,
    /// What becomes of each firing's new thread.
    pub on_run_completed: Option<OnCompletion>,
    pub metadata: Object,
    #[serde(flatten)]
    #[schemars(with = "RunCreate")]
    pub payload: Object,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct CronSearch {
    /// Or an agent's name.
    pub assistant_id: Option<String>,
    pub thread_id: Option<ThreadId>,
    pub enabled: Option<bool>,
    pub metadata: Object,
    pub limit: Limit,
    pub offset: u32,
    pub sort_by: CronSort,
    pub sort_order: SortOrder,
    /// Return only these fields.
    pub select: Vec<String>,
}
