//! Storing and reading the chunks of durable workspaces.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;

use super::{
    Result, Store, StoreError, codec,
    objects::Objects,
    pins, retry_while_db_down,
    sql::{Row, Sql, sql},
};
use crate::{
    base::{ChunkId, Owner, ThreadKey},
    config::BlobsOptions,
    files::{ChunkStore, Unavailable},
};

/// Each number of rows makes another statement for the database to prepare.
const ROWS_AT_ONCE: usize = 16;

/// An object whose chunk has no row by then was left by a crash.
const UPLOAD_TIME: Duration = Duration::from_hours(24);

/// One owner's chunks, as one thread uses them.
pub(crate) struct ThreadChunks {
    store: Store,
    thread: ThreadKey,
    owner: Owner,
    /// A run waits for the end of an outage, and a request does not.
    waits_out_outages: bool,
}

impl Store {
    /// New chunks then go to this object store. Those that are in the database stay there.
    pub fn with_blobs(self, options: Option<&BlobsOptions>) -> anyhow::Result<Self> {
        Ok(Self { objects: options.map(Objects::new).transpose()?.map(Arc::new), ..self })
    }

    pub fn chunks_for_run(&self, thread: ThreadKey, owner: Owner) -> Arc<dyn ChunkStore> {
        Arc::new(ThreadChunks { store: self.clone(), thread, owner, waits_out_outages: true })
    }

    pub fn chunks_for_request(&self, thread: ThreadKey, owner: Owner) -> Arc<dyn ChunkStore> {
        Arc::new(ThreadChunks { store: self.clone(), thread, owner, waits_out_outages: false })
    }

    pub(super) fn objects(&self) -> Result<&Objects> {
        let missing = "some chunks are in an object store, and the config has no `blobs`";
        self.objects.as_deref().ok_or_else(|| StoreError::Broken(missing.to_owned()))
    }
}

#[async_trait]
impl ChunkStore for ThreadChunks {
    async fn pin(&self, ids: Vec<ChunkId>) -> Result<Vec<ChunkId>, Unavailable> {
        self.attempt(|| self.try_pin(&ids)).await
    }

    async fn put(&self, mut chunks: Vec<(ChunkId, Vec<u8>)>) -> Result<(), Unavailable> {
        // Writers that take rows in one order cannot deadlock.
        chunks.sort_unstable_by_key(|(id, _)| *id);
        if chunks.is_empty() { Ok(()) } else { self.attempt(|| self.try_put(&chunks)).await }
    }

    async fn get(&self, ids: Vec<ChunkId>) -> Result<HashMap<ChunkId, Vec<u8>>, Unavailable> {
        self.attempt(|| self.try_get(&ids)).await
    }
}

impl ThreadChunks {
    async fn attempt<T, F: Future<Output = Result<T>>>(&self, mut work: impl FnMut() -> F) -> Result<T, Unavailable> {
        let outcome = if self.waits_out_outages { retry_while_db_down(work).await } else { work().await };
        outcome.map_err(|error| {
            tracing::error!(%error, "a workspace's chunks cannot be read or stored");
            Unavailable("the server's log has the cause".to_owned())
        })
    }

    async fn try_pin(&self, ids: &[ChunkId]) -> Result<Vec<ChunkId>> {
        let db = &self.store.db;
        let mut missing: HashSet<_> = ids.iter().copied().collect();
        // Most are the unchanged pages of a tree, whose pins need no write.
        for row in db.all(pins::kept_among(self.thread, ids)).await? {
            missing.remove(&row.get("digest")?);
        }
        for row in db.all(pins::pinning(self.thread, &self.owner, &Vec::from_iter(missing.clone()))).await? {
            missing.remove(&row.get("digest")?);
        }
        Ok(missing.into_iter().collect())
    }

    async fn try_put(&self, chunks: &[(ChunkId, Vec<u8>)]) -> Result<()> {
        let ids: Vec<_> = chunks.iter().map(|(id, _)| *id).collect();
        let objects = self.upload(chunks).await?;
        let row = |(at, (id, bytes)): (usize, &(ChunkId, Vec<u8>))| match objects.get(at) {
            Some(object) => sql!("($1, $2, NULL, $3)", self.owner, id, object),
            None => sql!("($1, $2, $3, NULL)", self.owner, id, bytes),
        };
        let mut rows = chunks.iter().enumerate().map(row).peekable();
        let mut tx = self.store.db.begin().await?;
        let mut named = Vec::new();
        while rows.peek().is_some() {
            let insert =
                insertion("INSERT INTO @chunks (owner, digest, data, object)", rows.by_ref().take(ROWS_AT_ONCE));
            for inserted in tx.all(insert.push(" ON CONFLICT DO NOTHING RETURNING object")).await? {
                named.extend(inserted.optional::<String>("object")?);
            }
        }
        if tx.all(pins::pinning(self.thread, &self.owner, &ids)).await?.len() < ids.len() {
            return Err(StoreError::Unavailable("a chunk was swept just as it was stored again".to_owned()));
        }
        if !named.is_empty() {
            tx.run(sql!("DELETE FROM @spare_objects WHERE object @among $1 @among_texts", codec::to_json(&named)))
                .await?;
        }
        tx.commit().await
    }

    /// Gives the names of their objects, if there is an object store. Each is spare until a chunk's row names it.
    async fn upload(&self, chunks: &[(ChunkId, Vec<u8>)]) -> Result<Vec<String>> {
        let Some(objects) = &self.store.objects else { return Ok(Vec::new()) };
        let names: Vec<_> = chunks.iter().map(|(id, _)| Objects::new_name(&self.owner, *id)).collect();
        self.store.db.all(sparing(&names, UPLOAD_TIME)).await?;
        objects.put(names.iter().cloned().zip(chunks.iter().map(|(_, bytes)| bytes.clone())).collect()).await?;
        Ok(names)
    }

    async fn try_get(&self, ids: &[ChunkId]) -> Result<HashMap<ChunkId, Vec<u8>>> {
        let select = "SELECT digest, data, object FROM @chunks WHERE owner = $1 AND digest @among $2 @among_texts";
        let (mut chunks, mut elsewhere, mut names) = (HashMap::new(), Vec::new(), Vec::new());
        for row in self.store.db.all(sql!(select, self.owner, codec::to_json(ids))).await? {
            match row.optional("data")? {
                Some(bytes) => drop(chunks.insert(row.get("digest")?, bytes)),
                None => {
                    elsewhere.push(row.get::<ChunkId>("digest")?);
                    names.push(row.get("object")?);
                }
            }
        }
        if !names.is_empty() {
            let found = self.store.objects()?.get(names).await?;
            chunks.extend(elsewhere.into_iter().zip(found).filter_map(|(id, bytes)| Some((id, bytes?))));
        }
        Ok(chunks)
    }
}

fn insertion(into: &'static str, rows: impl Iterator<Item = Sql>) -> Sql {
    let start = |at| if at == 0 { " VALUES " } else { ", " };
    rows.enumerate().fold(sql!(into), |insert, (at, row)| insert.push(start(at)).push_statement(row))
}

/// Has these objects deleted after a time.
pub(super) fn sparing(objects: &[String], after: Duration) -> Sql {
    let insert = "INSERT INTO @spare_objects (object, due_at) SELECT value, @now + $2 FROM @each_text $1 @each_text_end \
         WHERE true ON CONFLICT DO NOTHING";
    sql!(insert, codec::to_json(objects), after)
}

pub(super) fn digests(rows: &[Row]) -> Result<Vec<ChunkId>> {
    rows.iter().map(|row| row.get("digest")).collect()
}
