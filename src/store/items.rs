//! The key-value store, and the cache of model replies.

use std::time::Duration;

use uuid::Uuid;

use super::{
    Page, Result, Store, StoreError, codec,
    db::Tx,
    sql::{Row, Sql, sql},
};
use crate::thread::*;

/// A Postgres index entry must fit a third of a page.
const ADDRESS_BYTES: usize = 2000;

/// How many items a filtered search reads at a time.
const SCAN_BATCH: usize = 500;

pub(crate) struct ItemQuery<'a> {
    pub owner: &'a Owner,
    /// Whole labels that the namespace starts with.
    pub prefix: &'a [String],
    pub filter: &'a (dyn Fn(&Object) -> bool + Sync),
}

impl Store {
    pub async fn item(&self, key: &ItemKey) -> Result<Option<Item>> {
        let query = living("*", &key.owner).push_with(" AND namespace = ?", path(&key.namespace));
        self.db.one(query.push_with(" AND key = ?", &key.key)).await?.as_ref().map(item_from).transpose()
    }

    /// The items of exactly this namespace whose keys start with `prefix.key`, by key.
    pub async fn items(&self, prefix: &ItemKey) -> Result<Vec<Item>> {
        let query = living("*", &prefix.owner).push_with(" AND namespace = ?", path(&prefix.namespace));
        self.db
            .all(starting_with(query, "key", &prefix.key).push(" ORDER BY key"))
            .await?
            .iter()
            .map(item_from)
            .collect()
    }

    /// By namespace and key.
    pub async fn search_items(&self, query: &ItemQuery<'_>, page: Page) -> Result<Vec<Item>> {
        let (mut found, mut to_skip, mut after) = (Vec::new(), page.offset, (String::new(), String::new()));
        loop {
            let batch = starting_with(living("*", query.owner), "namespace", &path(query.prefix))
                .push_with(" AND (namespace, key) > (?", &after.0)
                .push_with(", ?) ORDER BY namespace, key", &after.1)
                .push_with(" LIMIT ?", SCAN_BATCH);
            let rows = self.db.all(batch).await?;
            for row in &rows {
                let item = item_from(row)?;
                after = (path(&item.key.namespace), item.key.key.clone());
                match ((query.filter)(&item.value), to_skip) {
                    (false, _) => {}
                    (true, 0) if found.len() == page.limit => return Ok(found),
                    (true, 0) => found.push(item),
                    (true, _) => to_skip -= 1,
                }
            }
            if rows.len() < SCAN_BATCH {
                return Ok(found);
            }
        }
    }

    /// The namespaces that start with these labels and hold an item, sorted.
    pub async fn namespaces(&self, owner: &Owner, prefix: &[String]) -> Result<Vec<Vec<String>>> {
        let rows = self.db.all(starting_with(living("DISTINCT namespace", owner), "namespace", &path(prefix))).await?;
        let mut namespaces = rows.iter().map(labels).collect::<Result<Vec<_>>>()?;
        namespaces.sort();
        Ok(namespaces)
    }

    /// Puts or deletes an item. False if it was not as the write expected.
    pub async fn write_item(&self, item: &ItemWrite, ttl: Option<Duration>) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let written = write(&mut tx, item, ttl).await?;
        tx.commit().await.map(|()| written)
    }

    pub async fn recall(&self, owner: &Owner, key: &str) -> Result<Option<Vec<u8>>> {
        let select = "SELECT value FROM @cached_replies WHERE owner = $1 AND key = $2 AND expires_at > @now";
        self.db.one(sql!(select, owner, key)).await?.map(|row| row.get("value")).transpose()
    }

    pub async fn remember(&self, owner: &Owner, key: &str, value: Vec<u8>, ttl: Duration) -> Result<()> {
        let put = "INSERT INTO @cached_replies (owner, key, expires_at, value) VALUES ($1, $2, @now + $3, $4) \
             ON CONFLICT (owner, key) DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value";
        self.db.all(sql!(put, owner, key, ttl, value)).await.map(drop)
    }
}

pub(super) async fn write(tx: &mut Tx, write: &ItemWrite, ttl: Option<Duration>) -> Result<bool> {
    let (ItemKey { owner, key, .. }, namespace) = (&write.key, path(&write.key.namespace));
    if owner.len() + namespace.len() + key.len() > ADDRESS_BYTES {
        return Err(StoreError::Invalid(format!("an item's namespace and key must fit in {ADDRESS_BYTES} bytes")));
    }
    let address = "owner = $1 AND namespace = $2 AND key = $3";
    let Some(value) = &write.value else {
        let revision = if let Expected::At(revision) = write.expected { Some(revision) } else { None };
        let delete =
            sql!(format!("DELETE FROM @items WHERE {address}"), owner, namespace, key).and("revision = ?", revision);
        return Ok(tx.one(delete.push(" RETURNING revision")).await?.is_some() || revision.is_none());
    };
    let revision = Revision(Uuid::new_v4().as_u64_pair().1.cast_signed());
    let with = |text: String| sql!(text, owner, namespace, key, revision, Timestamp::now(), ttl, codec::pack(value));
    let set = "SET revision = $4, updated_at = $5, expires_at = @now + $6, value = $7";
    let upsert = format!(
        "INSERT INTO @items (owner, namespace, key, revision, created_at, updated_at, expires_at, value) \
         VALUES ($1, $2, $3, $4, $5, $5, @now + $6, $7) ON CONFLICT (owner, namespace, key) DO UPDATE {set}"
    );
    let statement = match write.expected {
        Expected::Anything => with(upsert),
        Expected::Absent => with(upsert).push(" WHERE items.expires_at <= @now"),
        Expected::At(old) => with(format!("UPDATE @items {set} WHERE {address}")).push_with(" AND revision = ?", old),
    };
    Ok(tx.one(statement.push(" RETURNING revision")).await?.is_some())
}

fn living(columns: &str, owner: &Owner) -> Sql {
    sql!(format!("SELECT {columns} FROM @items WHERE owner = $1 AND (expires_at IS NULL OR expires_at > @now)"), owner)
}

/// A range, not `LIKE`, so that the index is used and no character is special.
fn starting_with(query: Sql, column: &str, prefix: &str) -> Sql {
    let beyond = format!("{prefix}{}", char::MAX.to_string().repeat(4));
    query.push(" AND ").push(column).push_with(" BETWEEN ?", prefix).push_with(" AND ?", beyond)
}

fn path(labels: &[String]) -> String {
    labels.iter().flat_map(|label| [label, "."]).collect()
}

fn labels(row: &Row) -> Result<Vec<String>> {
    Ok(row.get::<String>("namespace")?.split_terminator('.').map(str::to_owned).collect())
}

fn item_from(row: &Row) -> Result<Item> {
    Ok(Item {
        key: ItemKey { owner: row.get("owner")?, namespace: labels(row)?, key: row.get("key")? },
        value: row.unpack("value")?,
        revision: row.get("revision")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
    })
}
