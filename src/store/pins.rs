//! Which threads need which chunks, and sweeping those that none does.
//!
//! A change pins its chunks first, for a time, and its commit keeps the pins. A thread's pins are let go when it is
//! deleted, and reviewed when it has lost commits. A chunk goes with its last pin.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::{
    Result, Store, StoreError,
    chunks::{digests, sparing},
    codec,
    db::Tx,
    journal::is_unchanged,
    sql::{Sql, sql},
    threads,
};
use crate::{
    base::{ChunkId, Owner, ThreadId, ThreadKey},
    domain::{Scope, Thread, ThreadStatus},
};

/// From a pin to the commit that keeps it.
const COMMIT_TIME: Duration = Duration::from_hours(6);

const PINS_AT_ONCE: usize = 1_000;

pub(super) fn kept_among(thread: ThreadKey, ids: &[ChunkId]) -> Sql {
    let select = "SELECT digest FROM @pins WHERE thread = $1 AND digest @among $2 @among_texts";
    sql!(select, thread, codec::to_json(ids)).and_test(|test| test.push(" AND expires_at IS NULL"))
}

/// Gives a row for each of the chunks that exists. The share lock makes a sweep of one wait, and then see the pin.
pub(super) fn pinning(thread: ThreadKey, owner: &Owner, ids: &[ChunkId]) -> Sql {
    let upsert = "INSERT INTO @pins (thread, digest, owner, expires_at) SELECT $1, digest, owner, @now + $4 FROM @chunks \
         WHERE owner = $2 AND digest @among $3 @among_texts ORDER BY digest @share ON CONFLICT (thread, digest) \
         DO UPDATE SET expires_at = CASE WHEN pins.expires_at IS NOT NULL THEN excluded.expires_at END RETURNING digest";
    sql!(upsert, thread, owner, codec::to_json(ids), COMMIT_TIME)
}

/// For the transaction of the commit that needs these chunks. False if any pin is gone, as after a failover.
pub(super) async fn keep(tx: &mut Tx, thread: ThreadKey, ids: &[ChunkId]) -> Result<bool> {
    for ids in ids.chunks(PINS_AT_ONCE) {
        let update = "UPDATE @pins SET expires_at = NULL WHERE thread = $1 AND digest @among $2 @among_texts";
        let update = sql!(update, thread, codec::to_json(ids));
        tx.run(update.and_test(|test| test.push(" AND expires_at IS NOT NULL"))).await?;
        if tx.all(kept_among(thread, ids)).await?.len() < ids.len() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// For a thread that is deleted.
pub(super) fn letting_go(thread: ThreadKey) -> Sql {
    sql!("UPDATE @pins SET expires_at = 0 WHERE thread = $1", thread)
}

/// For a thread that loses commits.
pub(super) fn asking_for_review(thread: ThreadKey) -> Sql {
    let insert = "INSERT INTO @pin_reviews (thread, due_at) SELECT $1, 0 \
         WHERE EXISTS (SELECT 1 FROM @pins WHERE thread = $1) ON CONFLICT (thread) DO UPDATE SET due_at = 0";
    sql!(insert, thread)
}

/// Gives a copy of a thread the pins of its source. Its owner must have all those chunks.
pub(super) async fn copy(tx: &mut Tx, from: ThreadKey, to: ThreadKey, owner: &Owner) -> Result<()> {
    let kept = "SELECT digest FROM @pins WHERE thread = $1 AND expires_at IS NULL";
    let count = sql!(format!("SELECT count(*) AS count FROM ({kept}) AS kept"), from);
    let needed: i64 = tx.one(count).await?.map_or(Ok(0), |row| row.get("count"))?;
    if needed == 0 {
        return Ok(());
    }
    let insert = format!(
        "INSERT INTO @pins (thread, digest, owner) SELECT $2, digest, owner FROM @chunks \
         WHERE owner = $3 AND digest IN ({kept}) ORDER BY digest @share RETURNING 1 AS one"
    );
    if (tx.all(sql!(insert, from, to, owner)).await?.len() as i64) < needed {
        return Err(StoreError::Unavailable("the thread's workspace changed as it was copied".into()));
    }
    // The source may have had pins that were about to be reviewed.
    tx.run(asking_for_review(to)).await
}

impl Store {
    /// A page of the chunks that a thread keeps, in order.
    pub async fn kept_pins(&self, thread: ThreadKey, after: Option<ChunkId>, limit: usize) -> Result<Vec<ChunkId>> {
        let select = sql!("SELECT digest FROM @pins WHERE thread = $1 AND expires_at IS NULL", thread);
        let page = select.and("digest > ?", after).push_with(" ORDER BY digest LIMIT ?", limit);
        digests(&self.db.all(page).await?)
    }

    /// Takes a thread whose pins are due for review. If that is not finished, it is due again after `retry_in`.
    pub async fn take_pin_review(&self, retry_in: Duration) -> Result<Option<(Owner, ThreadId)>> {
        let due = "SELECT owner, thread_id, key FROM @pin_reviews JOIN @threads ON key = thread \
             WHERE due_at <= @now AND active_runs = 0 ORDER BY due_at LIMIT 1";
        let Some(row) = self.db.one(sql!(due)).await? else { return Ok(None) };
        let postpone = "UPDATE @pin_reviews SET due_at = @now + $2 WHERE thread = $1";
        self.db.all(sql!(postpone, row.get::<ThreadKey>("key")?, retry_in)).await?;
        Ok(Some((row.get("owner")?, row.get("thread_id")?)))
    }

    /// Lets go of all of a thread's pins but these, unless it has changed since it was read.
    pub async fn finish_pin_review(&self, thread: &Thread, used: &HashSet<ChunkId>) -> Result<()> {
        let (mut unused, mut after) = (Vec::new(), None);
        while let page @ [.., last] = &*self.kept_pins(thread.key, after, PINS_AT_ONCE).await? {
            unused.extend(page.iter().filter(|id| !used.contains(id)).copied());
            after = Some(*last);
        }
        let mut tx = self.db.begin().await?;
        let current = threads::lock(&mut tx, &Scope::of(thread.owner.clone()), thread.id).await?.thread;
        if current.status == ThreadStatus::Busy || !is_unchanged(&current, thread) {
            return Ok(());
        }
        for ids in unused.chunks(PINS_AT_ONCE) {
            let among = letting_go(thread.key).push_with(" AND digest @among ? @among_texts", codec::to_json(ids));
            tx.run(among).await?;
        }
        tx.run(sql!("DELETE FROM @pin_reviews WHERE thread = $1", thread.key)).await?;
        tx.commit().await
    }

    /// Deletes some pins whose time is up, and the chunks that are left without any. False if none was due.
    pub async fn sweep_chunks(&self) -> Result<bool> {
        if self.db.one(sql!("SELECT 1 FROM @pins WHERE expires_at <= @now LIMIT 1")).await?.is_none() {
            return Ok(false);
        }
        let mut tx = self.db.begin().await?;
        let delete = "DELETE FROM @pins WHERE (thread, digest) IN (SELECT thread, digest FROM @pins \
             WHERE expires_at <= @now ORDER BY expires_at LIMIT $1 @try_lock) RETURNING owner, digest";
        let mut by_owner = BTreeMap::<Owner, Vec<ChunkId>>::new();
        for row in tx.all(sql!(delete, PINS_AT_ONCE / 4)).await? {
            by_owner.entry(row.get("owner")?).or_default().push(row.get("digest")?);
        }
        for (owner, ids) in &by_owner {
            self.delete_unpinned(&mut tx, owner, ids).await?;
        }
        tx.commit().await.map(|()| !by_owner.is_empty())
    }

    async fn delete_unpinned(&self, tx: &mut Tx, owner: &Owner, ids: &[ChunkId]) -> Result<()> {
        let these = |verb: &str, rest: &str| {
            let text = format!("{verb} FROM @chunks WHERE owner = $1 AND digest @among $2 @among_texts {rest}");
            sql!(text, owner, codec::to_json(ids))
        };
        // First, and in a statement of its own, so that the next one sees the pins of whoever had them locked.
        tx.run(these("SELECT 1", "ORDER BY digest @lock")).await?;
        let unpinned = "AND NOT EXISTS (SELECT 1 FROM @pins WHERE pins.digest = chunks.digest AND pins.owner = $1)";
        let deleted = tx.all(these("DELETE", unpinned).push(" RETURNING object")).await?;
        let objects =
            deleted.iter().filter_map(|row| row.optional("object").transpose()).collect::<Result<Vec<_>>>()?;
        if !objects.is_empty() {
            tx.run(sparing(&objects, self.objects()?.keep)).await?;
        }
        Ok(())
    }

    /// Deletes some objects that no chunk has named for long enough. False if none was due.
    pub async fn sweep_objects(&self) -> Result<bool> {
        let Some(objects) = &self.objects else { return Ok(false) };
        let due = sql!("SELECT object FROM @spare_objects WHERE due_at <= @now ORDER BY due_at LIMIT $1", PINS_AT_ONCE);
        let names = self.db.all(due).await?.iter().map(|row| row.get("object")).collect::<Result<Vec<String>>>()?;
        if names.is_empty() {
            return Ok(false);
        }
        objects.delete(&names).await?;
        let forget = "DELETE FROM @spare_objects WHERE object @among $1 @among_texts";
        self.db.all(sql!(forget, codec::to_json(&names))).await.map(|_| true)
    }
}
