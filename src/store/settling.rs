//! Making the rows of a thread's waits agree with its journal.
//!
//! That is done in the commit that ends a run. Only a callback's row commits earlier, with the start of its call.

use super::{
    Result, Store, codec,
    db::Tx,
    deliveries,
    hints::{Hint, Reach},
    runs,
    sql::{Sql, Terms, sql},
    writes::Writes,
};
use crate::{
    base::{Object, ThreadKey, Timestamp, WaitId},
    domain::{RunInfo, RunSpec},
    thread::{Wait, WaitKind},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OpenWait {
    pub wait: Wait,
    /// Its call is kept, so it does not hold the thread up.
    pub kept: bool,
}

impl Store {
    /// A row whose wait is not open is abandoned if it was pending, and is owed no run. Given who asks, an open
    /// wait without a row gets one.
    pub(super) fn settle(&self, writes: &mut Writes, thread: ThreadKey, asker: Option<&RunInfo>, open: &[OpenWait]) {
        let close = "UPDATE @approvals SET unjournaled = 0, \
             status = CASE WHEN status = 'pending' THEN 'abandoned' ELSE status END, \
             changed_at = CASE WHEN status = 'pending' THEN @now ELSE changed_at END \
             WHERE thread = $1 AND (status = 'pending' OR unjournaled = 1) AND @allowed";
        writes.push(
            open.iter().fold(sql!(close, thread), |others, it| others.and("approval_id <> ?", Some(&it.wait.id))),
        );
        writes.hint(Hint::Approvals, Reach::Soon);
        let kept: Vec<_> = open.iter().filter(|it| it.kept).map(|it| &it.wait.id).collect();
        if !kept.is_empty() {
            // Only a run of its own journals a kept call's resolution, so one that was shelved is owed a run again.
            let keep = "UPDATE @approvals SET kept = 1, unjournaled = CASE WHEN verdict IS NULL THEN 0 ELSE 1 END \
                 WHERE thread = $1 AND (kept = 0 OR verdict IS NOT NULL) AND @allowed";
            writes.push(sql!(keep, thread).and_in("approval_id", kept));
        }
        if let Some(asker) = asker {
            open.iter().for_each(|it| self.add_wait(writes, thread, asker, it));
        }
    }

    /// Does nothing if the wait already has a row.
    pub(super) fn add_wait(&self, writes: &mut Writes, thread: ThreadKey, asker: &RunInfo, open: &OpenWait) {
        let is_approval = open.wait.kind() == WaitKind::Approval;
        for webhook in self.announcing.iter().filter(|webhook| is_approval && webhook.covers(asker, &open.wait)) {
            deliveries::add_for_approval(writes, thread, &webhook.key, &asker.owner, &open.wait.id);
        }
        writes.push(insertion(thread, asker, open));
        if open.wait.deadline(Timestamp::now()).is_some() {
            writes.hint(Hint::Deadlines, Reach::Here);
        }
    }
}

/// Replaces the claims that a wait's resuming run will get.
pub(super) async fn set_claims(tx: &mut Tx, wait: &WaitId, claims: &Object) -> Result<()> {
    let Some(row) = tx.one(sql!("SELECT spec FROM @approvals WHERE approval_id = $1", wait)).await? else {
        return Ok(());
    };
    let spec: RunSpec = row.json("spec")?;
    if spec.claims != *claims {
        let spec = codec::to_json(&RunSpec { claims: claims.clone(), ..spec });
        tx.run(sql!("UPDATE @approvals SET spec = $2 WHERE approval_id = $1", wait, spec)).await?;
    }
    Ok(())
}

/// The run that began a thread's newest wait.
pub(super) async fn latest_asker(tx: &mut Tx, thread: ThreadKey) -> Result<Option<RunInfo>> {
    let newest =
        "SELECT run_id, thread_id, owner, spec FROM @approvals WHERE thread = $1 ORDER BY created_at DESC LIMIT 1";
    tx.one(sql!(newest, thread)).await?.as_ref().map(runs::info_from).transpose()
}

/// A wait that renews another has that one's agent and context, and not those of the run that made the branch.
fn insertion(thread: ThreadKey, asker: &RunInfo, OpenWait { wait, kept }: &OpenWait) -> Sql {
    let now = Timestamp::now();
    sql!(
        "INSERT INTO @approvals (approval_id, thread, thread_id, run_id, owner, agent, spec, status, kind, kept, terms, \
         pause, created_at, changed_at, expires_at) SELECT $1, $2, $3, $4, $5, \
         coalesce((SELECT agent FROM @approvals WHERE approval_id = $6), $7), \
         coalesce((SELECT spec FROM @approvals WHERE approval_id = $6), $8), \
         'pending', $9, $10, $11, $12, $13, @now, $14 WHERE @allowed ON CONFLICT DO NOTHING",
        wait.id,
        thread,
        asker.thread_id,
        asker.id,
        asker.owner,
        wait.renews,
        asker.spec.agent,
        codec::to_json(&asker.spec),
        wait.kind(),
        kept,
        terms_of(wait),
        codec::pack(wait),
        now,
        wait.deadline(now),
    )
}

/// What finds an approval: the names of its actions, and whom it is addressed to. Other waits have no terms, and so
/// reach no approver.
fn terms_of(wait: &Wait) -> Terms {
    let names = Terms::of_names(wait.requests().iter().map(|request| request.action.name.as_str()));
    let addressees = wait.requests().iter().flat_map(|request| request.review.deciders.addressees()).cloned();
    Terms([names.0, Terms::of_parties(addressees).0].concat())
}
