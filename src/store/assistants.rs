//! The assistants that users create. The built-in ones come from the registry and have no rows.

use super::{
    Result, Store, StoreError, codec,
    db::Tx,
    listing::{Listing, Table},
    sql::{Row, Sql, sql},
};
use crate::{
    base::{AssistantId, Owner, Timestamp},
    domain::{Assistant, AssistantSettings, Page, Scope},
    fairness::Held,
};

/// Each version, with the time that its assistant was made.
static ASSISTANTS: Table<Assistant> = Table {
    from: "@assistants AS a JOIN @assistant_versions AS v ON v.assistant_id = a.assistant_id",
    columns: "a.assistant_id, a.owner, v.version, a.updated_at, a.created_at",
    json: &["settings"],
    packed: &[],
    identify: |query, row| {
        let query = query.push_with(" AND a.assistant_id = ?", row.get::<AssistantId>("assistant_id")?);
        // Clients choose ids, so this one may have been deleted and taken by someone else since.
        let query = query.push_with(" AND a.owner = ?", row.get::<Owner>("owner")?);
        Ok(query.push_with(" AND v.version = ?", row.get::<i64>("version")?))
    },
    decode: assistant_from,
};

/// The same, with the time that the version was made.
static VERSIONS: Table<Assistant> =
    Table { columns: "a.assistant_id, a.owner, v.version, a.updated_at, v.created_at", ..ASSISTANTS };

impl Store {
    pub async fn create_assistant(
        &self,
        scope: &Scope,
        id: AssistantId,
        settings: AssistantSettings,
    ) -> Result<Assistant> {
        let (owner, now) = (scope.identity.clone(), Timestamp::now());
        let mut tx = self.db.begin().await?;
        let insert = "INSERT INTO @assistants (assistant_id, owner, version, created_at, updated_at) \
             VALUES ($1, $2, 1, $3, $3) ON CONFLICT DO NOTHING RETURNING version";
        tx.one(sql!(insert, id, owner, now)).await?.ok_or_else(|| StoreError::Exists(format!("assistant `{id}`")))?;
        add_version(&mut tx, id, &settings).await?;
        tx.commit().await?;
        Ok(Assistant { id, owner, version: 1, settings, created_at: now, updated_at: now })
    }

    pub async fn assistant(&self, scope: &Scope, id: AssistantId) -> Result<Assistant> {
        let query = in_use(ASSISTANTS.select(Page::ONE), scope).push_with(" AND a.assistant_id = ?", id);
        ASSISTANTS.one(&self.db, query).await?.map(Held::release).ok_or_else(|| StoreError::not_found("assistant", id))
    }

    /// All that are within reach, oldest first. They are searched together with the built-in ones.
    pub async fn assistants(&self, scope: &Scope) -> Result<Listing<Assistant>> {
        let query = in_use(ASSISTANTS.select(Page::ALL), scope).push(" ORDER BY a.created_at");
        Listing::read(&self.db, &ASSISTANTS, || self.db.all(query.clone())).await
    }

    /// Newest first.
    pub async fn assistant_versions(&self, scope: &Scope, id: AssistantId) -> Result<Listing<Assistant>> {
        let query = VERSIONS.select(Page::ALL).push_with(" WHERE a.assistant_id = ?", id);
        let query = query.and("a.owner = ?", scope.only()).push(" ORDER BY v.version DESC");
        Listing::read(&self.db, &VERSIONS, || self.db.all(query.clone())).await
    }

    /// Makes the next version from the one in use, and puts it in use.
    pub async fn revise_assistant(
        &self,
        scope: &Scope,
        id: AssistantId,
        change: impl FnOnce(&mut AssistantSettings) -> Result<(), String> + Send,
    ) -> Result<Assistant> {
        let mut tx = self.db.begin().await?;
        let mut settings = lock(&mut tx, scope, id).await?.settings;
        change(&mut settings).map_err(StoreError::Refused)?;
        let version = add_version(&mut tx, id, &settings).await?;
        use_version(tx, scope, id, version).await
    }

    pub async fn set_assistant_version(&self, scope: &Scope, id: AssistantId, version: i64) -> Result<Assistant> {
        let mut tx = self.db.begin().await?;
        lock(&mut tx, scope, id).await?;
        let exists = sql!("SELECT 1 FROM @assistant_versions WHERE assistant_id = $1 AND version = $2", id, version);
        tx.one(exists).await?.ok_or_else(|| StoreError::not_found("assistant version", version))?;
        use_version(tx, scope, id, version).await
    }

    pub async fn delete_assistant(&self, scope: &Scope, id: AssistantId) -> Result<()> {
        let mut tx = self.db.begin().await?;
        lock(&mut tx, scope, id).await?;
        tx.run(sql!("DELETE FROM @assistant_versions WHERE assistant_id = $1", id)).await?;
        tx.run(sql!("DELETE FROM @assistants WHERE assistant_id = $1", id)).await?;
        tx.commit().await
    }
}

fn in_use(select: Sql, scope: &Scope) -> Sql {
    select.push(" WHERE v.version = a.version").and("a.owner = ?", scope.only())
}

async fn lock(tx: &mut Tx, scope: &Scope, id: AssistantId) -> Result<Assistant> {
    tx.run(sql!("SELECT 1 FROM @assistants WHERE assistant_id = $1 @lock", id)).await?;
    let row = tx.one(in_use(ASSISTANTS.select_whole(), scope).push_with(" AND a.assistant_id = ?", id)).await?;
    assistant_from(&row.ok_or_else(|| StoreError::not_found("assistant", id))?)
}

async fn add_version(tx: &mut Tx, id: AssistantId, settings: &AssistantSettings) -> Result<i64> {
    let insert = "INSERT INTO @assistant_versions (assistant_id, version, created_at, settings) \
         SELECT $1, coalesce(max(version), 0) + 1, $2, $3 FROM @assistant_versions WHERE assistant_id = $1 RETURNING version";
    tx.one(sql!(insert, id, Timestamp::now(), codec::to_json(settings))).await?.map_or(Ok(1), |row| row.get("version"))
}

async fn use_version(mut tx: Tx, scope: &Scope, id: AssistantId, version: i64) -> Result<Assistant> {
    let update = "UPDATE @assistants SET version = $2, updated_at = $3 WHERE assistant_id = $1";
    tx.run(sql!(update, id, version, Timestamp::now())).await?;
    let assistant = lock(&mut tx, scope, id).await?;
    tx.commit().await.map(|()| assistant)
}

fn assistant_from(row: &Row) -> Result<Assistant> {
    Ok(Assistant {
        id: row.get("assistant_id")?,
        owner: row.get("owner")?,
        version: row.get("version")?,
        settings: row.json("settings")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
    })
}
