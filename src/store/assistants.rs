//! The assistants that users create. The built-in ones come from the registry and have no rows.

use super::{
    Result, Store, StoreError, codec,
    db::Tx,
    listing::{Listing, Table},
    scope::meant,
    sql::{Row, Sql, sql},
};
use crate::{
    base::{AssistantId, Owner, Timestamp},
    domain::{Assistant, AssistantSettings, Page, Scope},
    fairness::Held,
};

/// Each version, with the time that its assistant was made.
static ASSISTANTS: Table<Assistant> = Table {
    from: "@assistants AS a JOIN @assistant_versions USING (assistant_id, owner)",
    columns: "assistant_id, owner, assistant_versions.version, a.updated_at, a.created_at",
    json: &["settings"],
    packed: &[],
    identify: |query, row| {
        let query = and_assistant(query, &row.get("owner")?, row.get("assistant_id")?);
        Ok(query.push_with(" AND assistant_versions.version = ?", row.get::<i64>("version")?))
    },
    decode: assistant_from,
};

/// The same, with the time that the version was made.
static VERSIONS: Table<Assistant> = Table {
    columns: "assistant_id, owner, assistant_versions.version, a.updated_at, assistant_versions.created_at",
    ..ASSISTANTS
};

impl Store {
    pub async fn create_assistant(
        &self,
        scope: &Scope,
        id: AssistantId,
        settings: AssistantSettings,
    ) -> Result<Assistant> {
        let (owner, now) = (scope.owner.clone(), Timestamp::now());
        let mut tx = self.db.begin().await?;
        let insert = "INSERT INTO @assistants (assistant_id, owner, version, created_at, updated_at) \
             VALUES ($1, $2, 1, $3, $3) ON CONFLICT DO NOTHING RETURNING version";
        tx.one(sql!(insert, id, owner, now)).await?.ok_or_else(|| StoreError::Exists(format!("assistant `{id}`")))?;
        add_version(&mut tx, &owner, id, &settings).await?;
        tx.commit().await?;
        Ok(Assistant { id, owner, version: 1, settings, created_at: now, updated_at: now })
    }

    pub async fn assistant(&self, scope: &Scope, id: AssistantId) -> Result<Assistant> {
        let owner = self.owner_of_assistant(scope, id).await?;
        let query = and_assistant(in_use(ASSISTANTS.select(Page::ONE)), &owner, id);
        ASSISTANTS.one(&self.db, query).await?.map(Held::release).ok_or_else(|| StoreError::not_found("assistant", id))
    }

    /// All that are within reach, oldest first. They are searched together with the built-in ones.
    pub async fn assistants(&self, scope: &Scope) -> Result<Listing<Assistant>> {
        let query = in_use(ASSISTANTS.select(Page::ALL)).and_in_reach_of(scope).push(" ORDER BY a.created_at");
        Listing::read(&self.db, &ASSISTANTS, || self.db.all(query.clone())).await
    }

    /// Newest first.
    pub async fn assistant_versions(&self, scope: &Scope, id: AssistantId) -> Result<Listing<Assistant>> {
        let owner = self.owner_of_assistant(scope, id).await?;
        let query = and_assistant(VERSIONS.select(Page::ALL).push(" WHERE true"), &owner, id);
        let query = query.push(" ORDER BY assistant_versions.version DESC");
        Listing::read(&self.db, &VERSIONS, || self.db.all(query.clone())).await
    }

    /// Makes the next version from the one in use, and puts it in use.
    pub async fn revise_assistant(
        &self,
        scope: &Scope,
        id: AssistantId,
        change: impl FnOnce(&mut AssistantSettings) -> Result<(), String> + Send,
    ) -> Result<Assistant> {
        let owner = self.owner_of_assistant(scope, id).await?;
        let mut tx = self.db.begin().await?;
        let mut settings = lock(&mut tx, &owner, id).await?.settings;
        change(&mut settings).map_err(StoreError::Refused)?;
        let version = add_version(&mut tx, &owner, id, &settings).await?;
        use_version(tx, &owner, id, version).await
    }

    pub async fn set_assistant_version(&self, scope: &Scope, id: AssistantId, version: i64) -> Result<Assistant> {
        let owner = self.owner_of_assistant(scope, id).await?;
        let mut tx = self.db.begin().await?;
        lock(&mut tx, &owner, id).await?;
        let exists = and_assistant(sql!("SELECT 1 FROM @assistant_versions WHERE version = $1", version), &owner, id);
        tx.one(exists).await?.ok_or_else(|| StoreError::not_found("assistant version", version))?;
        use_version(tx, &owner, id, version).await
    }

    pub async fn delete_assistant(&self, scope: &Scope, id: AssistantId) -> Result<()> {
        let owner = self.owner_of_assistant(scope, id).await?;
        let mut tx = self.db.begin().await?;
        lock(&mut tx, &owner, id).await?;
        tx.run(and_assistant(sql!("DELETE FROM @assistant_versions WHERE true"), &owner, id)).await?;
        tx.run(and_assistant(sql!("DELETE FROM @assistants WHERE true"), &owner, id)).await?;
        tx.commit().await
    }

    /// Whose assistant an id means. Only an admin's needs a query, since anyone else reaches just their own.
    async fn owner_of_assistant(&self, scope: &Scope, id: AssistantId) -> Result<Owner> {
        if !scope.everyone {
            return Ok(scope.owner.clone());
        }
        let owners = sql!("SELECT owner FROM @assistants WHERE assistant_id = $1", id).and_owned_by(scope);
        meant(self.db.all(owners).await?)?.ok_or_else(|| StoreError::not_found("assistant", id))?.get("owner")
    }
}

fn in_use(select: Sql) -> Sql {
    select.push(" WHERE assistant_versions.version = a.version")
}

fn and_assistant(query: Sql, owner: &Owner, id: AssistantId) -> Sql {
    query.push_with(" AND assistant_id = ?", id).push_with(" AND owner = ?", owner)
}

async fn lock(tx: &mut Tx, owner: &Owner, id: AssistantId) -> Result<Assistant> {
    tx.run(and_assistant(sql!("SELECT 1 FROM @assistants WHERE true"), owner, id).push(" @lock")).await?;
    let row = tx.one(and_assistant(in_use(ASSISTANTS.select_whole()), owner, id)).await?;
    assistant_from(&row.ok_or_else(|| StoreError::not_found("assistant", id))?)
}

async fn add_version(tx: &mut Tx, owner: &Owner, id: AssistantId, settings: &AssistantSettings) -> Result<i64> {
    let insert = "INSERT INTO @assistant_versions (assistant_id, owner, version, created_at, settings) \
         SELECT $1, $2, coalesce(max(version), 0) + 1, $3, $4 FROM @assistant_versions \
         WHERE assistant_id = $1 AND owner = $2 RETURNING version";
    let added = tx.one(sql!(insert, id, owner, Timestamp::now(), codec::to_json(settings))).await?;
    added.map_or(Ok(1), |row| row.get("version"))
}

async fn use_version(mut tx: Tx, owner: &Owner, id: AssistantId, version: i64) -> Result<Assistant> {
    let update = sql!("UPDATE @assistants SET version = $1, updated_at = $2 WHERE true", version, Timestamp::now());
    tx.run(and_assistant(update, owner, id)).await?;
    let assistant = lock(&mut tx, owner, id).await?;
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
