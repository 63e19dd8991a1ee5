//! Crons, and firing each of them once.

use std::{num::NonZeroUsize, time::Duration};

use super::{
    Result, Store, StoreError, codec,
    db::Tx,
    hints::{Hint, Reach},
    listing::{Listing, Table},
    queue,
    sql::{Sql, sql},
    threads, waits,
};
use crate::{
    base::{CronId, Owner, Timestamp},
    domain::{Cron, NewRun, Page, Scope},
    fairness::Held,
};

static CRONS: Table<Cron> = Table {
    from: "@crons",
    columns: "cron_id",
    json: &["cron"],
    packed: &[],
    identify: |query, row| Ok(query.push_with(" AND cron_id = ?", row.get::<CronId>("cron_id")?)),
    decode: |row| row.json("cron"),
};

/// A cron whose time has come.
pub(crate) struct DueCron {
    pub id: CronId,
    pub owner: Owner,
    /// An error if its row cannot be decoded.
    pub cron: Result<Cron>,
    /// By the database's clock.
    pub now: Timestamp,
}

/// What a cron's firing came to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Firing {
    Done,
    /// It queued no run, because its owner has as many waiting as they may.
    QueueFull,
}

impl Store {
    /// Refuses it if its owner has the `most` that they may.
    pub async fn create_cron(&self, scope: &Scope, cron: &Cron, most: NonZeroUsize) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let last_place = sql!("SELECT 1 FROM @crons WHERE owner = $1 LIMIT 1 OFFSET $2", cron.owner, most.get() - 1);
        if tx.one(last_place).await?.is_some() {
            return Err(StoreError::Full(format!("`{}` has {most} crons (`limits.crons`); delete some", cron.owner)));
        }
        if let Some(thread) = cron.thread_id {
            let thread = threads::lock(&mut tx, scope, thread).await?.thread;
            if thread.owner.tenant_name() != cron.owner.tenant_name() {
                return Err(StoreError::Forbidden(
                    "a cron on a tenant's thread needs a credential of that tenant".into(),
                ));
            }
        }
        let insert = "INSERT INTO @crons (cron_id, due_at, cron, thread_id, owner) VALUES ($1, $2, $3, $4, $5)";
        tx.run(sql!(insert, cron.id, due_at(cron), codec::to_json(cron), cron.thread_id, cron.owner)).await?;
        tx.hint(Hint::Crons, Reach::Here);
        tx.commit().await
    }

    /// Makes the declared crons these, and no others. Any number of nodes may do so at once.
    pub async fn declare_crons(&self, crons: &[Cron]) -> Result<()> {
        for row in self.db.all(sql!("SELECT cron_id FROM @crons WHERE declared_as IS NOT NULL")).await? {
            let id: CronId = row.get("cron_id")?;
            if crons.iter().all(|cron| cron.id != id) {
                self.db.all(sql!("DELETE FROM @crons WHERE cron_id = $1", id)).await?;
            }
        }
        for cron in crons {
            let mut tx = self.db.begin().await?;
            // The update takes the row's lock, and gives the row as another node may just have left it.
            let upsert = "INSERT INTO @crons (cron_id, due_at, cron, owner, declared_as) VALUES ($1, $2, $3, $4, $5) \
                 ON CONFLICT (cron_id) DO UPDATE SET owner = excluded.owner RETURNING cron";
            let row =
                tx.one(sql!(upsert, cron.id, due_at(cron), codec::to_json(cron), cron.owner, cron.declared_as)).await?;
            let old = row.and_then(|row| row.json::<Cron>("cron").ok());
            save(&mut tx, &cron.replacing(old.as_ref().unwrap_or(cron))).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    pub async fn cron(&self, scope: &Scope, id: CronId) -> Result<Held<Cron>> {
        let query = CRONS.select(Page::ONE).push_with(" WHERE cron_id = ?", id).and_in_reach_of(scope);
        CRONS.one(&self.db, query).await?.ok_or_else(|| StoreError::not_found("cron", id))
    }

    /// All that are within reach, oldest first.
    pub async fn crons(&self, scope: &Scope) -> Result<Listing<Cron>> {
        let query = CRONS.select(Page::ALL).push(" WHERE true").and_in_reach_of(scope).push(" ORDER BY cron_id");
        Listing::read(&self.db, &CRONS, || self.db.all(query.clone())).await
    }

    /// If `change` finds a fault, that is the caller's mistake and nothing is changed.
    pub async fn change_cron(
        &self,
        scope: &Scope,
        id: CronId,
        change: impl FnOnce(&mut Cron) -> Result<(), String> + Send,
    ) -> Result<Cron> {
        let mut tx = self.db.begin().await?;
        let row = tx.one(selection(scope, id).push(" @lock")).await?;
        let mut cron: Cron = row.ok_or_else(|| StoreError::not_found("cron", id))?.json("cron")?;
        change(&mut cron).map_err(StoreError::Refused)?;
        cron.updated_at = Timestamp::now();
        save(&mut tx, &cron).await?;
        tx.hint(Hint::Crons, Reach::Here);
        tx.commit().await.map(|()| cron)
    }

    pub async fn delete_cron(&self, scope: &Scope, id: CronId) -> Result<()> {
        let exists = sql!("SELECT 1 FROM @crons WHERE cron_id = $1", id).and_in_reach_of(scope);
        self.db.one(exists).await?.ok_or_else(|| StoreError::not_found("cron", id))?;
        self.db.all(sql!("DELETE FROM @crons WHERE cron_id = $1", id)).await.map(drop)
    }

    /// The longest due cron of the next owner in rotation who has one.
    pub async fn next_due_cron(&self, after: &Owner) -> Result<Option<DueCron>> {
        let (due, first) = ("SELECT cron_id FROM @crons WHERE due_at <= @now", "ORDER BY owner, due_at LIMIT 1");
        let select = format!(
            "SELECT cron_id, owner, cron, @now AS now FROM @crons \
             WHERE cron_id = coalesce(({due} AND owner > $1 {first}), ({due} {first}))"
        );
        let Some(row) = self.db.one(sql!(select, after)).await? else { return Ok(None) };
        Ok(Some(DueCron {
            id: row.get("cron_id")?,
            owner: row.get("owner")?,
            cron: row.json("cron"),
            now: row.get("now")?,
        }))
    }

    /// How long it is until some cron is due, by the database's clock.
    pub async fn time_to_next_cron(&self) -> Result<Option<Duration>> {
        let select = "SELECT CASE WHEN due_at > @now THEN due_at - @now ELSE 0 END AS wait FROM @crons \
             WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1";
        self.db.one(sql!(select)).await?.map(|row| row.get("wait")).transpose()
    }

    /// Takes a cron that cannot fire out of the others' way for a while.
    pub async fn postpone_cron(&self, id: CronId, by: Duration) -> Result<()> {
        let postpone = "UPDATE @crons SET due_at = @now + $2 WHERE cron_id = $1 AND due_at <= @now";
        self.db.all(sql!(postpone, id, by)).await.map(drop)
    }

    /// Moves a cron to its next time and queues its run, unless another node has, or it has been changed.
    pub async fn fire_cron(
        &self,
        cron: &Cron,
        next_run: Option<Timestamp>,
        run: Option<&NewRun>,
        max_queued: usize,
    ) -> Result<Firing> {
        let scope = Scope::of(cron.owner.clone());
        // An admin's cron may be on someone else's thread.
        let reach = Scope { everyone: cron.thread_id.is_some(), ..scope.clone() };
        let mut tx = self.db.begin().await?;
        let mut run = run;
        if let Some(thread) = cron.thread_id {
            let thread = threads::lock(&mut tx, &reach, thread).await?.thread;
            if thread.owner.tenant_name() != cron.owner.tenant_name() {
                return Err(StoreError::not_found("thread", thread.id));
            }
            // New input would abandon a question, or cut a sleep short.
            run = if tx.one(waits::holding_up(thread.key, None)).await?.is_some() { None } else { run };
        }
        let current = tx.one(selection(&scope, cron.id).push(" @lock")).await?;
        if current.map(|row| row.json::<Cron>("cron")).transpose()?.as_ref() != Some(cron) {
            return Ok(Firing::Done);
        }
        save(&mut tx, &Cron { next_run, ..cron.clone() }).await?;
        let enqueue = async {
            let Some(run) = run else { return Ok(()) };
            queue::check_room(&mut tx, &cron.owner, max_queued).await?;
            queue::enqueue(&mut tx, &reach, run).await
        };
        let firing = match enqueue.await {
            Ok(()) | Err(StoreError::Busy(_)) => Firing::Done,
            Err(StoreError::Full(_)) => Firing::QueueFull,
            Err(error) => return Err(error),
        };
        tx.commit().await.map(|()| firing)
    }
}

/// Gives an owner's crons to another. A cron's row has its owner in a column, and in its JSON.
pub(super) async fn reassign(tx: &mut Tx, from: &Owner, to: &Owner) -> Result<()> {
    let moved = tx.all(sql!("UPDATE @crons SET owner = $2 WHERE owner = $1 RETURNING cron", from, to)).await?;
    for row in &moved {
        save(tx, &Cron { owner: to.clone(), ..row.json("cron")? }).await?;
    }
    Ok(())
}

fn selection(scope: &Scope, id: CronId) -> Sql {
    sql!("SELECT cron FROM @crons WHERE cron_id = $1", id).and_in_reach_of(scope)
}

fn due_at(cron: &Cron) -> Option<Timestamp> {
    cron.next_run.filter(|_| cron.enabled)
}

async fn save(tx: &mut Tx, cron: &Cron) -> Result<()> {
    tx.run(sql!(
        "UPDATE @crons SET due_at = $2, cron = $3 WHERE cron_id = $1",
        cron.id,
        due_at(cron),
        codec::to_json(cron)
    ))
    .await
}
