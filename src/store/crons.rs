//! Crons, and firing each of them once.

use super::{
    Result, Scope, Store, StoreError, codec,
    db::Tx,
    hints::{Hint, Reach},
    queue,
    sql::{Sql, sql},
    threads,
};
use crate::thread::{Cron, CronId, NewRun, Timestamp};

impl Store {
    pub async fn create_cron(&self, scope: &Scope, cron: &Cron) -> Result<()> {
        let mut tx = self.db.begin().await?;
        if let Some(thread) = cron.thread_id {
            threads::lock(&mut tx, scope, thread).await?;
        }
        let insert = "INSERT INTO @crons (cron_id, due_at, cron, thread_id, owner) VALUES ($1, $2, $3, $4, $5)";
        tx.run(sql!(insert, cron.id, due_at(cron), codec::to_json(cron), cron.thread_id, cron.owner)).await?;
        tx.hint(Hint::Crons, Reach::Here);
        tx.commit().await
    }

    pub async fn cron(&self, scope: &Scope, id: CronId) -> Result<Cron> {
        self.db.one(selection(scope, id)).await?.ok_or_else(|| StoreError::not_found("cron", id))?.json("cron")
    }

    /// All that are within reach, oldest first.
    pub async fn crons(&self, scope: &Scope) -> Result<Vec<Cron>> {
        let query = sql!("SELECT cron FROM @crons WHERE true").and("owner = ?", scope.only()).push(" ORDER BY cron_id");
        self.db.all(query).await?.iter().map(|row| row.json("cron")).collect()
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
        change(&mut cron).map_err(StoreError::Invalid)?;
        cron.updated_at = Timestamp::now();
        save(&mut tx, &cron).await?;
        tx.hint(Hint::Crons, Reach::Here);
        tx.commit().await.map(|()| cron)
    }

    pub async fn delete_cron(&self, scope: &Scope, id: CronId) -> Result<()> {
        self.cron(scope, id).await?;
        self.db.all(sql!("DELETE FROM @crons WHERE cron_id = $1", id)).await.map(drop)
    }

    /// The crons that are to fire soonest, due or not.
    pub async fn next_crons(&self, limit: usize) -> Result<Vec<Cron>> {
        let rows =
            self.db.all(sql!("SELECT cron FROM @crons WHERE due_at IS NOT NULL ORDER BY due_at LIMIT $1", limit));
        rows.await?.iter().map(|row| row.json("cron")).collect()
    }

    /// Moves a cron to its next time and queues its run, unless another node has, or it has been changed.
    pub async fn fire_cron(&self, cron: &Cron, next_run: Option<Timestamp>, run: Option<&NewRun>) -> Result<()> {
        let scope = Scope::of(cron.owner.clone());
        let mut tx = self.db.begin().await?;
        let mut run = run;
        if let Some(thread) = cron.thread_id {
            let thread = threads::lock(&mut tx, &Scope::system(), thread).await?.thread;
            // New input would abandon what a person has been asked.
            let asking = sql!("SELECT 1 FROM @approvals WHERE thread = $1 AND status = 'pending'", thread.key);
            run = if tx.one(asking).await?.is_some() { None } else { run };
        }
        let current = tx.one(selection(&scope, cron.id).push(" @lock")).await?;
        if current.map(|row| row.json::<Cron>("cron")).transpose()?.as_ref() != Some(cron) {
            return Ok(());
        }
        save(&mut tx, &Cron { next_run, ..cron.clone() }).await?;
        if let Some(run) = run {
            match queue::enqueue(&mut tx, &Scope { everyone: cron.thread_id.is_some(), ..scope }, run).await {
                Ok(()) | Err(StoreError::Busy(_)) => {}
                Err(error) => return Err(error),
            }
        }
        tx.commit().await
    }
}

fn selection(scope: &Scope, id: CronId) -> Sql {
    sql!("SELECT cron FROM @crons WHERE cron_id = $1", id).and("owner = ?", scope.only())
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
