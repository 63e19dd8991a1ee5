//! Taking runs from the queue, with tenants and owners in rotation.
//!
//! The queue is of threads, not runs: `threads.queued_at` says from when a thread's first run may need a
//! node. So a look at the queue costs the same however many runs wait behind a busy thread.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{
    Lease, ReaderInterest, Result, Rotation, Signal, StatusUpdate, Store, StoreError, codec, commits,
    concurrency::{self, Room},
    db::Tx,
    hints::{Hint, Reach},
    leases, resolving, runs,
    sql::{Row, sql},
};
use crate::{
    base::{Epoch, Head, NodeId, Owner, RunId, Stamp, ThreadKey, Timestamp},
    domain::{Quota, RunInfo, RunInput, RunStatus, WaitRecord},
    fairness::offload_if_large,
    thread::{Ending, Failure},
};

/// A batch ends once its stored inputs are this large, since the node has not yet counted their memory.
const BATCH_BYTES: usize = 4 << 20;

/// How soon to look again at a thread that another transaction had locked.
const LOCKED_RETRY: Duration = Duration::from_millis(20);

/// The thread whose key is `$1` has this run first in line.
const FIRST_IN_LINE: &str = "FROM @runs WHERE thread = $1 AND ending IS NULL ORDER BY seq LIMIT 1";

const THREAD: &str = "SELECT key, owner, epoch, watched_until FROM @threads";

/// A run that this node has just taken.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub lease: Lease,
    pub run: RunInfo,
    /// `None` if it is already in the journal.
    pub input: Option<ClaimedInput>,
    /// The waits that were resolved as it was claimed, whose verdicts need not be read.
    pub resolved: Vec<WaitRecord>,
    pub head: Option<Head>,
    /// Everything from this epoch on is this run's.
    pub first_epoch: Epoch,
    pub attempt: u32,
    pub retries: Retries,
    /// An earlier attempt was lost, and with it any model call that it had not journaled.
    pub was_cut_off: bool,
    pub signal: Signal,
}

/// What became of a run's attempts after its first, since it was last handed back in good order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Retries {
    /// How many in a row have died.
    pub crashes: u32,
    /// How many in a row have died without finishing a model call or a tool call.
    pub stalls: u32,
}

/// An input from the queue is decoded by its worker, so that a large or damaged one holds up no other claim.
#[derive(Debug, Clone)]
pub(crate) enum ClaimedInput {
    Given(RunInput),
    Stored(Vec<u8>),
}

impl ClaimedInput {
    /// How many bytes decoding it adds to what is in memory, roughly.
    pub fn undecoded_bytes(&self) -> usize {
        match self {
            Self::Given(_) => 0,
            Self::Stored(packed) => codec::unpacked_size(packed),
        }
    }

    pub async fn decode(self) -> Result<RunInput> {
        let bytes = self.undecoded_bytes();
        match self {
            Self::Given(input) => Ok(input),
            Self::Stored(packed) => offload_if_large(bytes, || codec::unpack(&packed)).await,
        }
    }
}

/// What a node has room for.
pub(crate) struct Wanted {
    pub node: NodeId,
    pub limit: usize,
    /// The owners who have as much of the node as they may.
    pub excluded: Vec<Owner>,
    /// The agents whose released runs it leaves to other nodes.
    pub declined: Vec<String>,
    pub quotas: Arc<[Quota]>,
}

pub(crate) struct Claimed {
    /// In the order of their turns.
    pub claims: Vec<Claim>,
    /// When there may be more to take, without a hint to say so.
    pub look_again: Option<Duration>,
}

impl Store {
    /// Claims runs that are first on their threads and have no node, each in its turn.
    pub async fn claim(&self, wanted: &Wanted, rotation: &mut Rotation) -> Result<Claimed> {
        let look = self.db.one(sql!(
            "SELECT (SELECT min(queued_at) FROM @threads WHERE queued_at <= @now) AS due, \
             (SELECT min(queued_at) FROM @threads WHERE queued_at > @now) - @now AS later, \
             (SELECT count(*) FROM @runs WHERE status = 'running' AND node IS NULL) AS released"
        ));
        let look = look.await?.ok_or_else(|| StoreError::Broken("counting gave no row".into()))?;
        let (has_due, has_released) = (look.optional::<i64>("due")?.is_some(), look.get::<i64>("released")? > 0);
        let later = look.optional("later")?;
        if !has_due && !has_released {
            return Ok(Claimed { claims: Vec::new(), look_again: later });
        }

        let mut batch = Batch {
            store: self,
            tx: self.db.begin().await?,
            wanted,
            claims: Vec::new(),
            visited: 0,
            barred: Vec::new(),
            is_contested: false,
        };
        if has_released {
            // They were running already, so they go first, but leave half of the room to those that wait.
            batch.take_released(wanted.limit.div_ceil(2)).await?;
        }
        if has_due {
            batch.take_queued(rotation).await?;
        }
        let Batch { tx, claims, visited, barred, is_contested, .. } = batch;
        tx.commit().await?;
        let is_open_to_all = wanted.excluded.is_empty() && wanted.declined.is_empty() && barred.is_empty();
        let look_again = match visited {
            0 if is_contested || is_open_to_all => Some(LOCKED_RETRY),
            0 => later,
            _ => Some(Duration::ZERO),
        };
        Ok(Claimed { claims, look_again })
    }
}

/// The claims of one transaction.
struct Batch<'a> {
    store: &'a Store,
    tx: Tx,
    wanted: &'a Wanted,
    claims: Vec<Claim>,
    /// How many threads have been dealt with, whether or not they had a run to take.
    visited: usize,
    /// The holders of quotas under which no more runs can begin now.
    barred: Vec<Owner>,
    /// One of those may have room once another node's claim has committed.
    is_contested: bool,
}

impl Batch<'_> {
    fn is_full(&self) -> bool {
        let inputs = self.claims.iter().filter_map(|claim| claim.input.as_ref());
        self.visited >= self.wanted.limit || inputs.map(ClaimedInput::undecoded_bytes).sum::<usize>() >= BATCH_BYTES
    }

    /// Takes runs that have lost their node.
    async fn take_released(&mut self, limit: usize) -> Result<()> {
        let released = sql!("SELECT thread FROM @runs WHERE status = 'running' AND node IS NULL");
        let released = self.wanted.excluded.iter().fold(released, |query, owner| query.and("owner <> ?", Some(owner)));
        let released = self.wanted.declined.iter().fold(released, |query, agent| query.and("agent <> ?", Some(agent)));
        let in_turn = " ORDER BY row_number() OVER (PARTITION BY owner ORDER BY seq), seq LIMIT ?";
        for run in self.tx.all(released.push_with(in_turn, limit)).await? {
            let lock = sql!(THREAD).push_with(" WHERE key = ? @try_lock", run.get::<ThreadKey>("thread")?);
            if let Some(thread) = self.tx.one(lock).await? {
                self.visit(&thread).await?;
            }
            if self.is_full() {
                break;
            }
        }
        Ok(())
    }

    async fn take_queued(&mut self, rotation: &mut Rotation) -> Result<()> {
        let mut passed_over = PassedOver::default();
        self.barred = concurrency::full_holders(&mut self.tx, &self.wanted.quotas).await?;
        while !self.is_full() && !passed_over.is_everyone() {
            let Some(thread) = rotation.next(&mut self.tx, THREAD, &self.barred).await? else { break };
            let owner = thread.get("owner")?;
            if self.wanted.excluded.contains(&owner) {
                passed_over.add(owner);
                continue;
            }
            let room = self.store.room_to_run(&mut self.tx, &self.wanted.quotas, &owner).await?;
            self.is_contested |= matches!(room, Room::Contested(_));
            match room {
                Room::Yes => {
                    passed_over = PassedOver::default();
                    self.visit(&thread).await?;
                }
                Room::Full(holder) | Room::Contested(holder) => {
                    rotation.keep_place();
                    self.barred.push(holder);
                }
            }
        }
        Ok(())
    }

    /// Claims a locked thread's first run if that is due, and leaves `queued_at` true in any case.
    async fn visit(&mut self, thread: &Row) -> Result<()> {
        self.visited += 1;
        let (key, epoch) = (thread.get::<ThreadKey>("key")?, thread.get::<Epoch>("epoch")?.next());
        let (now, stamp) = (Timestamp::now(), Stamp::generate());
        let take = format!(
            "UPDATE @runs SET node = $2, epoch = $3, stamp = $4, status = 'running', attempt = attempt + 1, \
             first_epoch = CASE WHEN first_epoch = 0 THEN $3 ELSE first_epoch END, updated_at = $5, \
             started_at = coalesce(started_at, $5), demand = CASE WHEN demand < $6 THEN $6 ELSE demand END \
             WHERE run_id = (SELECT run_id {FIRST_IN_LINE}) AND coalesce(node IS NULL AND not_before <= @now, false) \
             RETURNING *"
        );
        let least_demand = ReaderInterest::least(thread.get::<Timestamp>("watched_until")? > now, false);
        let Some(run) = self.tx.one(sql!(take, key, self.wanted.node, epoch, stamp, now, least_demand)).await? else {
            let due = format!("SELECT CASE WHEN node IS NULL THEN not_before END {FIRST_IN_LINE}");
            return self.tx.run(sql!(format!("UPDATE @threads SET queued_at = ({due}) WHERE key = $1"), key)).await;
        };
        // Only now is the fence up, so only a later statement sees the last holder's last write.
        let advance = concat!(
            "UPDATE @threads SET epoch = $2, queued_at = NULL WHERE key = $1 RETURNING ",
            commits::head_columns!()
        );
        let head = self.tx.one(sql!(advance, key, epoch)).await?.as_ref().map_or(Ok(None), commits::head_from)?;
        self.tx.hint(Hint::Thread(key.0), Reach::Here);
        match claim_from(&run, head) {
            Ok(claim) => self.claims.push(claim),
            Err(fault) => self.fail(key, run.get("run_id")?, &fault).await?,
        }
        Ok(())
    }

    /// Ends a run whose row cannot be decoded, which would otherwise stay first in line for ever.
    async fn fail(&mut self, thread: ThreadKey, run: RunId, fault: &StoreError) -> Result<()> {
        tracing::error!(run_id = %run, %fault, "a queued run cannot be read, and has failed");
        let failure = StoreError::unreadable_failure();
        let end = "UPDATE @runs SET status = $2, ending = $3, node = NULL WHERE run_id = $1";
        self.tx.run(sql!(end, run, RunStatus::Error, codec::to_json(&Ending::Failed(failure.clone())))).await?;
        let status = StatusUpdate::failed(failure);
        let mut writes = self.store.status_writes(thread, None, &status, 1);
        writes.push(resolving::shelve_all(thread));
        self.tx.apply(writes).await
    }
}

/// The excluded owners whose turns have come, with no other's in between.
#[derive(Default)]
struct PassedOver {
    owners: HashSet<Owner>,
    /// How many of the latest turns were of owners who had had one.
    repeats: usize,
}

impl PassedOver {
    fn add(&mut self, owner: Owner) {
        let is_new = self.owners.insert(owner);
        self.repeats = if is_new { 0 } else { self.repeats + 1 };
    }

    /// Whether the rotation has come round in every tenant.
    fn is_everyone(&self) -> bool {
        let tenants: HashSet<_> = self.owners.iter().map(Owner::tenant_name).collect();
        self.repeats > 0 && self.repeats >= tenants.len()
    }
}

impl StoreError {
    /// What a run fails with when something that it needs is [`Self::Unreadable`].
    pub fn unreadable_failure() -> Failure {
        let message = "the run or its thread has stored data that is damaged, or from a newer release; \
             the server log has the cause";
        Failure::new("UnreadableDataError", message)
    }
}

fn claim_from(row: &Row, head: Option<Head>) -> Result<Claim> {
    let count = |column| Ok::<_, StoreError>(row.get::<i64>(column)?.try_into().unwrap_or(u32::MAX));
    let first_epoch = row.get("first_epoch")?;
    // A run's first commit holds its input.
    let input = row.optional("task")?.filter(|_| head.is_none_or(|head| head.id.epoch() < first_epoch));
    Ok(Claim {
        lease: leases::lease_from(row)?,
        run: runs::info_from(row)?,
        input: input.map(ClaimedInput::Stored),
        resolved: Vec::new(),
        head,
        first_epoch,
        attempt: count("attempt")?,
        retries: Retries { crashes: count("crashes")?, stalls: count("stalls")? },
        was_cut_off: row.optional::<i64>("was_cut_off")?.is_some(),
        signal: leases::signal_from(row)?,
    })
}
