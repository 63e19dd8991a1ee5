//! What accepting a run writes, planned from one look at its thread.
//!
//! The writes commit only if the thread still has the `revision` that was seen. If not, the run is planned again under
//! the thread's lock, as is one that must wait or that makes its thread.

use std::time::Duration;

use super::{
    Claim, ClaimedInput, Lease, ReaderInterest, Resolutions, Result, Retries, RunRecord, Signal, codec,
    hints::{Hint, Reach},
    journal,
    sql::{Row, Sql, Terms, sql},
    threads::Seen,
    waits,
    writes::Writes,
};
use crate::{
    base::{Epoch, NodeId, Object, Owner, Stamp, ThreadKey, Timestamp},
    domain::{
        Idempotency, IfMissing, InputKind, NewRun, Revision, Run, RunInfo, RunInput, RunSpec, RunStatus, Scope, Thread,
        ThreadStatus, WaitRecord, small_part,
    },
    thread::{Commit, Entry, Record, WaitKind},
};

/// What the node that accepts a run brings to it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Offer {
    /// Itself, if it has room to start the run at once.
    pub node: Option<NodeId>,
    pub fingerprint: Option<String>,
    /// What its client will want, should another node get the run.
    pub interest: ReaderInterest,
    /// How many runs an owner may have waiting, should this one have to wait.
    pub max_queued: Option<usize>,
}

pub(crate) struct Accepted {
    pub record: RunRecord,
    /// If the offering node now holds it.
    pub claim: Option<Claim>,
    /// The commit that opens the run, if that was written too.
    pub opening: Option<Commit>,
    /// The waits that were resolved with it.
    pub resolved: Vec<WaitRecord>,
}

pub(super) struct Request<'a> {
    pub scope: &'a Scope,
    pub new: &'a NewRun,
    pub resolutions: Option<&'a Resolutions>,
    pub offer: &'a Offer,
}

pub(super) struct Admission {
    /// The guard of the writes. It gives no row if the thread has changed since it was seen, or if the
    /// run's id or idempotency key is taken.
    pub insertion: Sql,
    pub writes: Writes,
    /// To be [numbered](Accepted::numbered).
    pub accepted: Accepted,
}

impl Accepted {
    /// With the place in the queue that its insertion gave.
    pub(super) fn numbered(mut self, inserted: &Row) -> Result<Self> {
        self.record.seq = inserted.get("seq")?;
        Ok(self)
    }
}

impl Request<'_> {
    /// The node that starts the run, if its thread is free.
    pub fn starter(&self) -> Option<NodeId> {
        self.offer.node.filter(|_| self.new.delay.is_zero())
    }

    /// A run that would make its thread means one in its caller's own tenant, unless it says otherwise. Else a tenant
    /// that guessed the id would get what an operator's program sends to it.
    pub fn may_be_for_another_tenant(&self) -> bool {
        self.new.if_missing == IfMissing::Reject || self.scope.is_visiting() || self.resolutions.is_some()
    }

    pub fn may_mean(&self, thread: &Thread) -> bool {
        thread.owner.tenant_name() == self.scope.owner.tenant_name() || self.may_be_for_another_tenant()
    }

    /// A query for a question that the run's message may answer. An idle thread has none, so a plain turn is spared it.
    pub fn open_question(&self, thread: &Thread) -> Option<Sql> {
        let may_have_one = self.new.may_answer && thread.status != ThreadStatus::Idle;
        may_have_one.then(|| waits::holding_up(thread.key, Some(WaitKind::Question)))
    }

    /// `subjects` are the waits that its resolutions are about, read after the thread.
    pub fn plan(&self, seen: Seen, subjects: &[Row]) -> Result<Admission> {
        let Self { scope, new, resolutions, offer } = self;
        let Seen { thread, watched, revision } = seen;
        let mut writes = Writes::default();
        let resolved =
            resolutions.map_or(Ok(Vec::new()), |resolutions| resolutions.record(&mut writes, subjects, new.id))?;
        let node = self.starter().filter(|_| thread.status != ThreadStatus::Busy);
        let (epoch, stamp) = (node.map(|_| thread.epoch.next()), Stamp::generate());

        let mut spec = new.spec.clone();
        if scope.owner != thread.owner {
            spec.options.started_by = Some(scope.owner.clone());
        }
        spec.metadata = inherited(&thread.metadata).chain(spec.metadata).collect();
        let info = RunInfo { id: new.id, thread_id: thread.id, owner: thread.owner.clone(), spec };
        let least_demand = ReaderInterest::least(watched, info.spec.options.resumable);
        let interest = if node.is_some() { least_demand } else { least_demand.max(offer.interest) };
        let record = self.record(&info, thread.key, epoch, stamp, interest);

        let wait = node.is_none().then_some(new.delay);
        writes.push(one_run_more(&thread, &info.spec, epoch, wait, record.run.created_at));
        let opening = epoch.and_then(|epoch| opening(&thread, &info, &new.input, epoch));
        if let Some(commit) = &opening {
            writes.push(journal::insertion(thread.key, stamp, commit));
        }
        if node.is_none() {
            writes.hint(Hint::Queue, Reach::Everywhere);
        }
        if watched {
            writes.hint(Hint::Thread(thread.key.0), Reach::Everywhere);
        }

        let input = Some(&new.input).filter(|_| opening.is_none());
        let insertion = self.insertion(&record, revision, node, input);
        let claim = epoch.map(|epoch| Claim {
            lease: Lease { run: info.id, thread: thread.key, epoch, stamp },
            run: info,
            input: input.cloned().map(ClaimedInput::Given),
            resolved: resolved.clone(),
            head: thread.head,
            first_epoch: epoch,
            attempt: 1,
            was_cut_off: false,
            retries: Retries::default(),
            signal: Signal { cancel: None, interest, steered: 0 },
        });
        Ok(Admission { insertion, writes, accepted: Accepted { record, claim, opening, resolved } })
    }

    /// It has an epoch if it starts now.
    fn record(
        &self,
        info: &RunInfo,
        thread: ThreadKey,
        epoch: Option<Epoch>,
        stamp: Stamp,
        interest: ReaderInterest,
    ) -> RunRecord {
        let now = Timestamp::now();
        let run = Run {
            id: info.id,
            thread_id: info.thread_id,
            owner: info.owner.clone(),
            status: if epoch.is_some() { RunStatus::Running } else { RunStatus::Pending },
            spec: info.spec.clone(),
            ending: None,
            fingerprint: self.offer.fingerprint.clone(),
            created_at: now,
            updated_at: now,
        };
        let epochs = epoch.map(|first| (first, first));
        RunRecord { run, thread, seq: 0, epochs, stamp, head: None, interest, started_at: epoch.map(|_| now) }
    }

    fn insertion(&self, record: &RunRecord, revision: Revision, node: Option<NodeId>, input: Option<&RunInput>) -> Sql {
        let idempotency = self.new.idempotency.as_ref();
        sql!(
            "INSERT INTO @runs (run_id, thread, thread_id, owner, status, node, epoch, first_epoch, attempt, demand, \
             not_before, created_at, updated_at, fingerprint, idempotency_key, request_digest, spec, task, started_at, \
             stamp, agent, chain) \
             SELECT $3, key, thread_id, owner, $4, $5, $6, $6, $7, $8, @now + $9, $10, $10, $11, $12, $13, $14, $15, $16, \
             $17, $18, $19 FROM @threads WHERE key = $1 AND revision = $2 @lock ON CONFLICT DO NOTHING RETURNING seq",
            record.thread,
            revision,
            record.run.id,
            record.run.status,
            node,
            record.epochs.unwrap_or_default().0,
            i64::from(node.is_some()),
            record.interest,
            self.new.delay,
            record.run.created_at,
            record.run.fingerprint,
            idempotency.map(|idempotency| scoped_key(self.scope, idempotency)),
            idempotency.map(|idempotency| &idempotency.request),
            codec::to_json(&record.run.spec),
            input.map(codec::pack),
            record.started_at,
            record.stamp,
            record.run.spec.agent,
            record.run.spec.options.chain,
        )
    }
}

/// A run that has to `wait` puts its thread in the queue, unless it is behind another run.
fn one_run_more(thread: &Thread, spec: &RunSpec, epoch: Option<Epoch>, wait: Option<Duration>, now: Timestamp) -> Sql {
    let update = sql!(
        "UPDATE @threads SET revision = @new_revision, active_runs = active_runs + 1, epoch = $2, updated_at = $3, \
         state_updated_at = $3, queued_at = CASE WHEN active_runs = 0 THEN @now + $4 ELSE queued_at END",
        thread.key,
        epoch.unwrap_or(thread.epoch),
        now,
        wait,
    );
    with_agent_in_metadata(update, &thread.metadata, spec).push(" WHERE key = $1 AND @allowed")
}

/// Adds to the `SET` list of an update of a thread, unless its last run had the same agent and assistant.
fn with_agent_in_metadata(update: Sql, metadata: &Object, spec: &RunSpec) -> Sql {
    let names = [("graph_id", spec.agent.clone()), ("assistant_id", spec.assistant_id.to_string())];
    if names.iter().all(|(key, name)| metadata.get(*key).is_some_and(|old| old == name)) {
        return update;
    }
    let mut metadata = metadata.clone();
    metadata.extend(names.map(|(key, name)| (key.to_owned(), name.into())));
    update.push_with(", metadata = ?", codec::to_json(&metadata)).push_with(", terms = ?", Terms::of(&metadata))
}

/// Keys are the caller's own, even on another's thread. An operator has another set in each tenant that they name.
pub(super) fn scoped_key(scope: &Scope, idempotency: &Idempotency) -> String {
    match scope.is_visiting() {
        true => codec::to_json(&(&scope.owner, &idempotency.key, &scope.within)),
        false => codec::to_json(&(&scope.owner, &idempotency.key)),
    }
}

/// Makes one owner's idempotency keys another's, but for any that the other has used too.
pub(super) fn reassigning_keys(from: &Owner, to: &Owner) -> Sql {
    let prefix = |owner| format!("[{},", codec::to_json(owner));
    let new_key = "$2 || substr(runs.idempotency_key, length($1) + 1)";
    let update = format!(
        "UPDATE @runs AS runs SET idempotency_key = {new_key} WHERE substr(idempotency_key, 1, length($1)) = $1 \
         AND NOT EXISTS (SELECT 1 FROM @runs AS other WHERE other.idempotency_key = {new_key})"
    );
    sql!(update, prefix(from), prefix(to))
}

/// The part of a thread's metadata that its runs have too. Each run stores it again, so it is kept small.
fn inherited(metadata: &Object) -> impl Iterator<Item = (String, serde_json::Value)> {
    small_part(metadata.iter().filter(|(key, _)| *key != "graph_id" && *key != "assistant_id")).into_iter()
}

/// The usual turn, one message to an idle thread, needs no look at the thread's state. So it is
/// journaled as it is accepted, which saves a commit.
fn opening(thread: &Thread, run: &RunInfo, input: &RunInput, epoch: Epoch) -> Option<Commit> {
    let RunInput { from: None, kind: InputKind::Input(update) } = input else { return None };
    (thread.status == ThreadStatus::Idle && update.messages.len() <= 1 && update.files.is_empty()).then(|| {
        let entries = [Entry::Run(run.header().into())].into_iter().chain(Entry::opening(update.clone()));
        Commit {
            parent: thread.head.map(|head| head.id),
            first: epoch.first_entry(),
            records: entries.map(Record::root).collect(),
        }
    })
}
