//! Resolving waits, each at most once, in the transaction that queues the run which goes on.
//!
//! The row is `unjournaled` until a run has put the resolution in the journal. If that run is cancelled or fails first,
//! `jobs::deadlines` queues another once the thread has none.

use std::sync::Arc;

use super::{
    Result, Store, StoreError, audit, codec,
    hints::{Hint, Reach},
    sql::{Row, Sql, sql},
    waits::{SELECT_WITH_SPEC, with_spec_from},
    writes::Writes,
};
use crate::{
    base::{RunId, ThreadKey, Timestamp, WaitId},
    domain::{AuditEntry, Principal, RunSpec, Verdict, WaitRecord, WaitStatus},
    thread::{Resolution, WaitKind},
};

/// Resolutions that the run which carries them will act on.
#[derive(Debug, Clone)]
pub(crate) struct Resolutions {
    pub answers: Vec<(WaitId, Resolution)>,
    pub by: Resolver,
    /// What the person adds for the audit record.
    pub note: Option<String>,
    /// Whether a wait that is no longer pending is an error, or is passed over.
    pub strict: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Resolver {
    Person(Arc<Principal>),
    /// Whoever has a callback's URL.
    Callback,
    Clock,
    /// It is resolved already, and this run takes the place of one that ended without journaling that.
    Again,
}

impl Resolutions {
    /// Of one wait, which must be pending.
    pub fn of_one(wait: &WaitId, resolution: Resolution, by: Resolver) -> Self {
        Self { answers: vec![(wait.clone(), resolution)], by, note: None, strict: true }
    }

    /// Reads the waits that these are about.
    pub(super) fn subjects(&self, thread: ThreadKey) -> Sql {
        let ids = self.answers.iter().map(|(id, _)| id);
        sql!(SELECT_WITH_SPEC).push_with(" WHERE thread = ?", thread).and_in("approval_id", ids)
    }

    /// Each resolution happens once because the writes commit only if the thread is as it was when the
    /// [subjects](Self::subjects) were read.
    pub(super) fn record(&self, writes: &mut Writes, subjects: &[Row], run: RunId) -> Result<Vec<WaitRecord>> {
        let subjects = subjects.iter().map(with_spec_from).collect::<Result<Vec<_>>>()?;
        let mut resolved = Vec::new();
        for (id, resolution) in &self.answers {
            let (record, spec) = match subjects.iter().find(|(record, _)| record.wait.id == *id) {
                Some(subject) => subject,
                None if self.strict => return Err(StoreError::not_found("wait", id)),
                None => continue,
            };
            if let (Resolver::Again, Some(earlier)) = (&self.by, &record.verdict) {
                let verdict = Verdict { resumed_run: run, ..earlier.clone() };
                let hand_on = "UPDATE @approvals SET verdict = $2 WHERE approval_id = $1 AND @allowed";
                writes.push(sql!(hand_on, id, codec::to_json(&verdict)));
                resolved.push(WaitRecord { verdict: Some(verdict), ..record.clone() });
                continue;
            }
            let is_falling_due = matches!(self.by, Resolver::Clock) && record.status == WaitStatus::Pending;
            match record.check_open() {
                _ if is_falling_due => {}
                Err(closed) if self.strict => return Err(StoreError::NotPending(closed)),
                Err(_) => continue,
                Ok(()) => self.admit(record, spec, resolution)?,
            }
            resolved.push(self.resolve(writes, record, resolution, run));
        }
        Ok(resolved)
    }

    /// Refuses someone who may not resolve a wait, or not in this way. Every route's resolutions come through here.
    fn admit(&self, record: &WaitRecord, paused: &RunSpec, resolution: &Resolution) -> Result<()> {
        let kind = record.wait.kind();
        match (&self.by, record.wait.approval(), resolution) {
            (Resolver::Person(who), Some(approval), Resolution::Decisions(decisions)) => {
                record.check_decider(who, paused.options.started_by.as_ref()).map_err(StoreError::Forbidden)?;
                Ok(approval.check(decisions)?)
            }
            (Resolver::Person(who), ..) if kind == WaitKind::Authorization && who.owner != record.owner => {
                Err(StoreError::Forbidden(record.how_it_is_resolved()))
            }
            (Resolver::Person(_), _, Resolution::Outcome(_)) if kind.is_for_owner() => Ok(()),
            (Resolver::Callback, _, Resolution::Outcome(_)) if kind == WaitKind::Callback => Ok(()),
            _ => Err(StoreError::Forbidden(record.how_it_is_resolved())),
        }
    }

    fn resolve(&self, writes: &mut Writes, record: &WaitRecord, resolution: &Resolution, run: RunId) -> WaitRecord {
        let (status, by) = match &self.by {
            Resolver::Person(who) => (WaitStatus::Decided, Some(who.owner.clone())),
            Resolver::Clock if record.wait.kind() != WaitKind::Timer => (WaitStatus::Expired, None),
            Resolver::Clock | Resolver::Callback | Resolver::Again => (WaitStatus::Decided, None),
        };
        let verdict = Verdict { resolution: resolution.clone(), by, at: Timestamp::now(), resumed_run: run };
        let update = "UPDATE @approvals SET status = $2, verdict = $3, unjournaled = 1, changed_at = @now \
             WHERE approval_id = $1 AND @allowed";
        writes.push(sql!(update, record.wait.id, status, codec::to_json(&verdict)));
        let person = if let Resolver::Person(who) = &self.by { Some(&**who) } else { None };
        if let Resolution::Decisions(decisions) = resolution
            && let Some(entry) = AuditEntry::of_decision(record, decisions, person, self.note.as_deref())
        {
            writes.push(audit::insertion(&entry));
            writes.hint(Hint::Approvals, Reach::Soon);
        }
        WaitRecord { status, verdict: Some(verdict), ..record.clone() }
    }
}

impl Store {
    /// Queues no more runs for a resolution, until another run has settled its thread.
    pub async fn shelve_resolution(&self, id: &WaitId) -> Result<()> {
        self.db.all(sql!("UPDATE @approvals SET unjournaled = 0 WHERE approval_id = $1", id)).await.map(drop)
    }
}

/// The same for all those of a thread that no run can work on, whose replacements would fail one after another.
pub(super) fn shelve_all(thread: ThreadKey) -> Sql {
    sql!("UPDATE @approvals SET unjournaled = 0 WHERE thread = $1 AND unjournaled = 1 AND @allowed", thread)
}
