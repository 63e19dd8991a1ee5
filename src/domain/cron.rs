//! Runs on a schedule.

use std::collections::HashSet;

use croner::parser::CronParser;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::Principal;
use crate::base::{AssistantId, CronId, Identity, Object, Owner, ThreadId, Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cron {
    pub id: CronId,
    /// Its name in the config, unless a client has made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared_as: Option<String>,
    pub owner: Owner,
    /// Those that its runs get: its owner's, as they were when the owner made it or last changed it.
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub claims: Object,
    /// `None` for one that the config declares, or that 0.1.0 made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_with: Option<CronCredential>,
    /// Someone other than its owner who has changed its payload. Its runs count as started by them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<Owner>,
    pub assistant_id: AssistantId,
    /// Without one, each firing has a new thread.
    pub thread_id: Option<ThreadId>,
    pub schedule: String,
    /// An IANA name. UTC if there is none.
    pub timezone: Option<String>,
    pub end_time: Option<Timestamp>,
    pub enabled: bool,
    /// Whether a firing's new thread outlives its run.
    pub keep_threads: bool,
    pub metadata: Object,
    /// The run request, as the client gave it. It is read again at each firing.
    pub payload: Object,
    /// `None` once it will never fire again.
    pub next_run: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// The kind of credential that its owner had when they made a cron, or last changed it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CronCredential {
    OwnKey,
    /// That of a service in the owner's tenant.
    ServiceKey(Identity),
    /// Nobody tells the server when its user has left.
    Token,
}

/// Who has an API key, and so may have crons.
#[derive(Debug, Clone, Default)]
pub(crate) struct KeyHolders {
    pub owners: HashSet<Owner>,
    /// There are people who need no key.
    pub accepts_tokens: bool,
    /// Crons from before this moment need their key. A later one may be of a key that only a newer config has.
    pub checks_crons_before: Option<Timestamp>,
}

impl KeyHolders {
    pub fn credential_of(&self, who: &Principal) -> CronCredential {
        match &who.service {
            Some(service) if self.owners.contains(service) => CronCredential::ServiceKey(service.identity()),
            None if self.owners.contains(&who.owner) || !self.accepts_tokens => CronCredential::OwnKey,
            _ => CronCredential::Token,
        }
    }

    /// Whether a cron is to stop, since its key is gone.
    pub fn stops(&self, cron: &Cron) -> bool {
        let holder = match &cron.made_with {
            Some(CronCredential::Token) => return false,
            None if cron.declared_as.is_some() || self.accepts_tokens => return false,
            Some(CronCredential::OwnKey) | None => cron.owner.clone(),
            Some(CronCredential::ServiceKey(service)) => Owner::new(cron.owner.tenant().as_ref(), service),
        };
        self.checks_crons_before.is_some_and(|moment| cron.created_at < moment) && !self.owners.contains(&holder)
    }
}

impl Cron {
    /// This cron in the place of an earlier version. A firing that is due stays due, unless the times have changed.
    pub fn replacing(&self, old: &Self) -> Self {
        let has_same_times =
            (&self.schedule, &self.timezone, self.enabled) == (&old.schedule, &old.timezone, old.enabled);
        let next_run = if has_same_times { old.next_run } else { self.next_run };
        Self { next_run, created_at: old.created_at, ..self.clone() }
    }

    /// The first firing after a time, or what is wrong with the schedule or the time zone.
    pub fn next_after(&self, time: Timestamp) -> Result<Option<Timestamp>, String> {
        let zone = match &self.timezone {
            Some(name) => TimeZone::get(name).map_err(|_| format!("`{name}` is not an IANA time zone"))?,
            None => TimeZone::UTC,
        };
        // `0/15` is not in the standard, but common, and croniter takes it.
        let schedule = CronParser::builder().sloppy_ranges(true).build().parse(&self.schedule);
        let schedule = schedule.map_err(|fault| format!("`{}` is not a cron schedule: {fault}", self.schedule))?;
        let whole_second = Timestamp::from_micros(time.micros() - time.micros().rem_euclid(1_000_000));
        let next = schedule.find_next_occurrence(&jiff::Timestamp::from(whole_second).to_zoned_datetime(zone), false);
        let next = next.map_err(|_| format!("the schedule `{}` names no time in the future", self.schedule))?;
        Ok(Some(next.timestamp().into()).filter(|next| self.end_time.is_none_or(|end| *next <= end)))
    }
}
