//! The key-value store, and the cache of model replies.

use std::{collections::BTreeSet, time::Duration};

use uuid::Uuid;

use super::{
    Result, Store, StoreError, codec,
    db::Tx,
    listing::{Listing, Table},
    sql::{Row, Sql, sql},
};
use crate::{
    base::{Owner, Timestamp},
    domain::{Expected, Item, ItemKey, ItemName, ItemQuery, ItemWrite, Page, Revision},
    fairness::{Held, Permit},
};

/// A Postgres index entry must fit a third of a page.
const ADDRESS_BYTES: usize = 2000;

/// How many rows a scan reads at a time.
const SCAN_BATCH: Page = Page { limit: 500, offset: 0 };

static ITEMS: Table<Item> = Table {
    from: "@items",
    columns: "owner, namespace, key, revision, created_at, updated_at",
    json: &[],
    packed: &["value"],
    identify: |query, row| {
        let query = query.push_with(" AND owner = ?", row.get::<Owner>("owner")?);
        let query = query.push_with(" AND namespace = ?", row.get::<String>("namespace")?);
        Ok(query.push_with(" AND key = ?", row.get::<String>("key")?))
    },
    decode: item_from,
};

impl Store {
    pub async fn item(&self, key: &ItemKey) -> Result<Option<Item>> {
        self.db.one(at(ITEMS.select_whole(), key)).await?.as_ref().map(item_from).transpose()
    }

    /// The same, counted against the owner of the request at hand.
    pub async fn held_item(&self, key: &ItemKey) -> Result<Option<Held<Item>>> {
        ITEMS.one(&self.db, at(ITEMS.select(Page::ONE), key)).await
    }

    /// The items of exactly this namespace whose keys start with `prefix.key`, by key.
    pub async fn item_names(&self, prefix: &ItemKey) -> Result<Vec<ItemName>> {
        let query = living(sql!("SELECT key, revision, modified_at FROM @items"), &prefix.owner);
        let query = starting_with(query.push_with(" AND namespace = ?", path(&prefix.namespace)), "key", &prefix.key);
        let mut names = Vec::new();
        for row in self.db.all(query.push(" ORDER BY key")).await? {
            let (key, revision) = (row.get::<String>("key")?, row.get("revision")?);
            let modified_at = match row.optional("modified_at")? {
                Some(time) => time,
                None => self.note_modified_at(&ItemKey { key: key.clone(), ..prefix.clone() }).await?,
            };
            names.push(ItemName { key, revision, modified_at });
        }
        Ok(names)
    }

    /// An item that release 0.1.0 wrote has that time only in its value, which is read for it this once.
    async fn note_modified_at(&self, key: &ItemKey) -> Result<Timestamp> {
        let item = match self.held_item(key).await {
            Ok(Some(item)) => item,
            Ok(None) | Err(StoreError::Unreadable(_)) => return Ok(Timestamp::default()),
            Err(error) => return Err(error),
        };
        let time = Item::modified_at(&item.value, item.updated_at);
        let note =
            at(sql!("UPDATE @items SET modified_at = $1", time), key).push_with(" AND revision = ?", item.revision);
        self.db.all(note).await.map(|_| time)
    }

    /// By namespace and key.
    pub async fn search_items(&self, query: &ItemQuery<'_>, page: Page) -> Result<Listing<Item>> {
        let within = |page| starting_with(living(ITEMS.select(page), query.owner), "namespace", &path(query.prefix));
        let Some(filter) = query.filter else {
            let search = within(page).push(" ORDER BY namespace, key").page(page);
            return Listing::read(&self.db, &ITEMS, || self.db.all(search.clone())).await;
        };
        let (mut found, mut to_skip, mut after) = (Vec::new(), page.offset, (String::new(), String::new()));
        while found.len() < page.limit {
            let search = (within(SCAN_BATCH).push_with(" AND (namespace, key) > (?", &after.0))
                .push_with(", ?) ORDER BY namespace, key", &after.1)
                .page(SCAN_BATCH);
            let batch = Listing::read(&self.db, &ITEMS, || self.db.all(search.clone())).await?;
            let wanted = to_skip.saturating_add(page.limit - found.len());
            let matches = batch.pick(wanted, |item| filter(&item.value).then_some(())).await?;
            let skipped = to_skip.min(matches.len());
            to_skip -= skipped;
            let places = BTreeSet::from_iter(matches.into_iter().skip(skipped).map(|(place, ())| place));
            let rows = batch.into_rows();
            let next = rows
                .get(SCAN_BATCH.limit - 1)
                .map(|last| Ok::<_, StoreError>((last.get("namespace")?, last.get("key")?)));
            found.extend(rows.into_iter().enumerate().filter(|(place, _)| places.contains(place)).map(|(_, row)| row));
            let Some(next) = next else { break };
            after = next?;
        }
        Listing::of(&self.db, &ITEMS, found)
    }

    /// The first `count` in sorted order of what `show` makes of the namespaces that start with these
    /// labels and hold an item, without repeats.
    pub async fn namespaces(
        &self,
        owner: &Owner,
        prefix: &[String],
        count: usize,
        show: impl Fn(Vec<String>) -> Option<Vec<String>>,
    ) -> Result<Held<Vec<Vec<String>>>> {
        let (mut first, mut after, mut permit) = (BTreeSet::new(), String::new(), None);
        loop {
            let query =
                starting_with(living(sql!("SELECT DISTINCT namespace FROM @items"), owner), "namespace", &path(prefix));
            let query = query.push_with(" AND namespace > ? ORDER BY namespace", &after).page(SCAN_BATCH);
            let rows = self.db.all(query).await?;
            // The database sorts a label together with the dot after it, which is not quite the order of labels.
            for row in &rows {
                first.extend(show(labels(row)?));
                if first.len() > count {
                    first.pop_last();
                }
            }
            let Some(last) = rows.get(SCAN_BATCH.limit - 1) else { break };
            after = last.get("namespace")?;
            if permit.is_none() {
                permit = Some(Permit::wait().await?);
            }
        }
        let weight = first.iter().flatten().map(|label| size_of::<String>() + label.len()).sum();
        Ok(permit.unwrap_or_default().hold(Vec::from_iter(first), weight))
    }

    /// Puts or deletes an item. False if it was not as the write expected.
    pub async fn write_item(&self, item: &ItemWrite, ttl: Option<Duration>) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let written = write(&mut tx, item, ttl).await?;
        tx.commit().await.map(|()| written)
    }

    /// All or none. False if any item is not as its write expects.
    pub async fn write_items(&self, items: &[ItemWrite]) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        for item in items {
            let was_expected = write(&mut tx, item, None).await?;
            if !was_expected {
                return Ok(false);
            }
        }
        tx.commit().await.map(|()| true)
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
    if owner.key().len() + namespace.len() + key.len() > ADDRESS_BYTES {
        return Err(StoreError::Refused(format!("an item's namespace and key must fit in {ADDRESS_BYTES} bytes")));
    }
    let address = "owner = $1 AND namespace = $2 AND key = $3";
    let Some(value) = &write.value else {
        let revision = if let Expected::At(revision) = write.expected { Some(revision) } else { None };
        let delete =
            sql!(format!("DELETE FROM @items WHERE {address}"), owner, namespace, key).and("revision = ?", revision);
        return Ok(tx.one(delete.push(" RETURNING revision")).await?.is_some() || revision.is_none());
    };
    let revision = Revision(Uuid::new_v4().as_u64_pair().1.cast_signed());
    let (now, packed) = (Timestamp::now(), codec::pack(value));
    let with =
        |text: String| sql!(text, owner, namespace, key, revision, now, ttl, packed, Item::modified_at(value, now));
    let set = "SET revision = $4, updated_at = $5, expires_at = @now + $6, value = $7, modified_at = $8";
    let upsert = format!(
        "INSERT INTO @items (owner, namespace, key, revision, created_at, updated_at, expires_at, value, modified_at) \
         VALUES ($1, $2, $3, $4, $5, $5, @now + $6, $7, $8) ON CONFLICT (owner, namespace, key) DO UPDATE {set}"
    );
    let statement = match write.expected {
        Expected::Anything => with(upsert),
        Expected::Absent => with(upsert).push(" WHERE items.expires_at <= @now"),
        Expected::At(old) => with(format!("UPDATE @items {set} WHERE {address}")).push_with(" AND revision = ?", old),
    };
    Ok(tx.one(statement.push(" RETURNING revision")).await?.is_some())
}

fn living(statement: Sql, owner: &Owner) -> Sql {
    statement.push_with(" WHERE owner = ? AND (expires_at IS NULL OR expires_at > @now)", owner)
}

fn at(statement: Sql, key: &ItemKey) -> Sql {
    living(statement, &key.owner)
        .push_with(" AND namespace = ?", path(&key.namespace))
        .push_with(" AND key = ?", &key.key)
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
