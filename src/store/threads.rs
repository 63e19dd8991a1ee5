//! Threads' rows.
//!
//! Metadata is stored as text, so that key order and U+0000 survive. Hashes of its leaves are beside it for searching.
//!
//! A client's name for a thread is a column. An id computed from the name could be taken first by someone who guessed
//! it.

use super::{
    Result, Store, StoreError, codec, commits,
    db::{Db, Tx},
    hints::{Hint, Reach},
    listing::{Listing, Table},
    pins,
    scope::meant,
    sql::{Row, Sql, Terms, sql},
    usage,
};
use crate::{
    base::{Object, Owner, RunId, ThreadId, ThreadKey, Timestamp},
    domain::{
        MetadataLimit, NewThread, Page, Revision, Scope, Thread, ThreadName, ThreadQuery, ThreadSort, ThreadStatus, Ttl,
    },
    thread::Bill,
};

macro_rules! small_columns {
    () => {
        concat!(
            "key, thread_id, owner, epoch, revision, active_runs, resting, lifetime, on_expiry, created_at, \
             updated_at, state_updated_at, watched_until, ",
            commits::head_columns!()
        )
    };
}

macro_rules! columns {
    () => {
        concat!("metadata, failure, ", small_columns!())
    };
}

const SELECT: &str = concat!("SELECT ", columns!(), " FROM @threads");

static THREADS: Table<Thread> = Table {
    from: "@threads",
    columns: small_columns!(),
    json: &["metadata", "failure"],
    packed: &[],
    identify: |query, row| Ok(query.push_with(" AND key = ?", row.get::<ThreadKey>("key")?)),
    decode: thread_from,
};

/// How many threads a search by metadata looks through by age, for each that it is to give or skip.
const WALKED_PER_RESULT: usize = 20;

impl ThreadQuery {
    fn filter(&self, select: Sql, scope: &Scope) -> Sql {
        // An approver's lists are of their own threads, but by its id they find any that they may read.
        let query = match self.ids.is_some() && scope.reviews && !scope.everyone {
            true => select.push(" WHERE true").and_thread_shown_to(scope, "key"),
            false => select.push(" WHERE true").and_in_reach_of(scope),
        };
        let query = query.and_terms(Terms::of(&self.metadata));
        let query = query.and("@position(title, ?) > 0", self.title.as_deref().map(searchable));
        let query = match self.text.as_deref().map(searchable) {
            Some(text) => query
                .push_with(" AND (@position(title, ?) > 0", &text)
                .push_with(" OR @position(first_words, ?) > 0)", &text),
            None => query,
        };
        let query = match self.status {
            Some(ThreadStatus::Busy) => query.push(" AND key IN (SELECT thread FROM @runs WHERE ending IS NULL)"),
            resting => query.and("active_runs = 0 AND resting = ?", resting),
        };
        match &self.ids {
            Some(ids) => query.and_in("thread_id", ids),
            None => query,
        }
    }
}

impl Store {
    pub async fn create_thread(&self, scope: &Scope, new: &NewThread) -> Result<Thread> {
        let now = Timestamp::now();
        if let Some(row) = self.db.one(insertion(&scope.owner, new, now)).await? {
            return thread_from(&row);
        }
        // The insert may have been sent twice, and then the thread in its way is its own.
        match self.thread(scope, new.id).await {
            Ok(thread) if thread.created_at == now => Ok(thread),
            Ok(_) | Err(StoreError::NotFound(_)) => Err(StoreError::Exists(format!("thread `{}`", new.id))),
            Err(error) => Err(error),
        }
    }

    /// An owner's thread of this name, or else theirs of this id.
    pub async fn named_thread(&self, owner: &Owner, name: ThreadName, id: Option<ThreadId>) -> Result<Option<Thread>> {
        let by_name = sql!(SELECT).push_with(" WHERE name = ?", name);
        for query in [Some(by_name), id.map(selection)].into_iter().flatten() {
            if let Some(row) = self.db.one(query.push_with(" AND owner = ?", owner)).await? {
                return thread_from(&row).map(Some);
            }
        }
        Ok(None)
    }

    pub async fn thread(&self, scope: &Scope, id: ThreadId) -> Result<Thread> {
        let row = meant(self.db.all(selection(id).and_thread_shown_to(scope, "threads.key")).await?)?;
        thread_from(&row.ok_or_else(|| StoreError::not_found("thread", id))?)
    }

    pub async fn has_thread(&self, key: ThreadKey) -> Result<bool> {
        Ok(self.db.one(sql!("SELECT 1 FROM @threads WHERE key = $1", key)).await?.is_some())
    }

    pub async fn search_threads(&self, scope: &Scope, query: &ThreadQuery, page: Page) -> Result<Vec<Thread>> {
        self.list_threads(scope, query, page).await?.all().await
    }

    pub async fn list_threads(&self, scope: &Scope, query: &ThreadQuery, page: Page) -> Result<Listing<Thread>> {
        Listing::read(&self.db, &THREADS, || self.thread_rows(scope, query, page)).await
    }

    async fn thread_rows(&self, scope: &Scope, query: &ThreadQuery, page: Page) -> Result<Vec<Row>> {
        let column = match query.order {
            ThreadSort::UpdatedAt => "updated_at",
            ThreadSort::CreatedAt => "created_at",
            ThreadSort::StateUpdatedAt => "state_updated_at",
            ThreadSort::Status => "CASE WHEN active_runs > 0 THEN 'busy' ELSE resting END",
            ThreadSort::ThreadId => "thread_id",
        };
        let direction = if query.ascending { "ASC" } else { "DESC" };
        let by = |filter: Sql, column: &str| {
            filter.push(&format!(" ORDER BY {column} {direction}, key {direction}")).page(page)
        };
        let search = |query| self.db.search(query);
        if query.metadata.is_empty() || !matches!(query.order, ThreadSort::UpdatedAt | ThreadSort::CreatedAt) {
            return search(by(query.filter(THREADS.select(page), scope), column)).await;
        }
        // The planner takes any metadata for common, and walks all threads by age to find a rare one.
        // So only the first few are walked. If they do not fill the page, the matches are few, and
        // `+ 0` leaves the planner no index but the one on terms.
        let (nearer, walked) = (if query.ascending { '<' } else { '>' }, page.offset.saturating_add(page.limit));
        let near = (query.filter(THREADS.select(page), scope))
            .push(&format!(" AND {column} {nearer} (SELECT {column} FROM @threads WHERE true"))
            .and_in_reach_of(scope)
            .push(&format!(" ORDER BY {column} {direction}"))
            .push_with(" LIMIT 1 OFFSET ?)", walked.saturating_mul(WALKED_PER_RESULT));
        match search(by(near, column)).await? {
            found if found.len() == page.limit => Ok(found),
            _ => search(by(query.filter(THREADS.select(page), scope), &format!("{column} + 0"))).await,
        }
    }

    pub async fn count_threads(&self, scope: &Scope, query: &ThreadQuery) -> Result<i64> {
        let rows = self.db.search(query.filter(sql!("SELECT count(*) AS count FROM @threads"), scope)).await?;
        rows.first().map_or(Ok(0), |row| row.get("count"))
    }

    /// Merges the top-level keys of `metadata`, and sets the TTL if one is given.
    pub async fn patch_thread(
        &self,
        scope: &Scope,
        id: ThreadId,
        metadata: Object,
        ttl: Option<Ttl>,
        limit: MetadataLimit,
    ) -> Result<Thread> {
        let mut tx = self.db.begin().await?;
        let mut thread = lock(&mut tx, scope, id).await?.thread;
        limit.merge(&mut thread.metadata, metadata).map_err(StoreError::Refused)?;
        (thread.ttl, thread.updated_at) = (ttl.or(thread.ttl), Timestamp::now());
        tx.run(sql!(
            "UPDATE @threads SET metadata = $2, terms = $3, updated_at = $4, lifetime = $5, expires_at = $4 + $5, \
             on_expiry = $6, title = $7 WHERE key = $1",
            thread.key,
            codec::to_json(&thread.metadata),
            Terms::of(&thread.metadata),
            thread.updated_at,
            thread.ttl.map(|ttl| ttl.after),
            thread.ttl.map(|ttl| ttl.strategy),
            title_of(&thread.metadata),
        ))
        .await?;
        tx.commit().await?;
        Ok(thread)
    }

    /// A run in progress loses its lease, and stops.
    /// `last_run` is what its latest run has spent. If that has not ended, it never will, so it is added to the sums here.
    pub async fn delete_thread(&self, scope: &Scope, id: ThreadId, last_run: Option<(RunId, Bill)>) -> Result<Thread> {
        let mut tx = self.db.begin().await?;
        let thread = lock(&mut tx, scope, id).await?.thread;
        if let Some((run, bill)) = last_run {
            usage::add_if_unended(&mut tx, thread.key, run, &bill).await?;
        }
        delete(&mut tx, &thread).await?;
        tx.commit().await?;
        Ok(thread)
    }
}

/// What a change to a thread's queue is planned from.
pub(super) struct Seen {
    pub thread: Thread,
    pub watched: bool,
    /// Whatever changes these, the journal or the approvals of a thread without runs changes it.
    pub revision: Revision,
}

/// Reads a thread that the caller may change, without a lock.
pub(super) async fn look(db: &Db, scope: &Scope, id: ThreadId) -> Result<Option<Seen>> {
    meant(db.all(selection(id).and_owned_by(scope)).await?)?.as_ref().map(seen_from).transpose()
}

/// Changes the revision, which undoes any plan made without the lock. The `head` that it gives may be
/// from before the lock was granted.
pub(super) async fn lock(tx: &mut Tx, scope: &Scope, id: ThreadId) -> Result<Seen> {
    let raise = sql!("UPDATE @threads SET revision = @new_revision WHERE thread_id = $1", id);
    let row = meant(tx.all(raise.and_owned_by(scope).push(concat!(" RETURNING ", columns!()))).await?)?;
    seen_from(&row.ok_or_else(|| StoreError::not_found("thread", id))?)
}

/// `None` if it is gone, or another transaction has it. It leaves the revision, so it is only for a
/// thread that is to expire.
pub(super) async fn try_lock(tx: &mut Tx, key: ThreadKey) -> Result<Option<Seen>> {
    tx.one(sql!(SELECT).push_with(" WHERE key = ? @try_lock", key)).await?.as_ref().map(seen_from).transpose()
}

pub(super) async fn delete(tx: &mut Tx, thread: &Thread) -> Result<()> {
    // Runs go first. That waits for a write in flight, and refuses any later one.
    for table in ["runs", "commits", "approvals", "deliveries", "pin_reviews"] {
        tx.run(sql!(format!("DELETE FROM @{table} WHERE thread = $1"), thread.key)).await?;
    }
    tx.run(pins::letting_go(thread.key)).await?;
    tx.run(sql!("DELETE FROM @crons WHERE thread_id = $1", thread.id).and_tenant_of(&thread.owner)).await?;
    tx.run(sql!("DELETE FROM @threads WHERE key = $1", thread.key)).await?;
    if thread.status == ThreadStatus::Busy {
        tx.hint(Hint::Signals, Reach::Everywhere);
    }
    tx.hint(Hint::Thread(thread.key.0), Reach::Here);
    Ok(())
}

fn selection(id: ThreadId) -> Sql {
    sql!(SELECT).push_with(" WHERE thread_id = ?", id)
}

/// Appends a condition that a row's `thread` is the one that an id means. See [`meant`].
pub(super) fn and_of_thread(query: Sql, scope: &Scope, id: ThreadId) -> Sql {
    let key = query.push_with(" AND thread = (SELECT key FROM @threads WHERE thread_id = ?", id);
    key.and_thread_shown_to(scope, "threads.key").push(" ORDER BY @tenant LIMIT 1)")
}

/// Gives no row if the id is taken in the owner's tenant, or the owner has a thread of that name.
pub(super) fn insertion(owner: &Owner, new: &NewThread, now: Timestamp) -> Sql {
    sql!(
        "INSERT INTO @threads (thread_id, owner, metadata, terms, created_at, updated_at, state_updated_at, lifetime, \
         expires_at, on_expiry, title, name, first_words) \
         VALUES ($1, $2, $3, $4, $5, $5, $5, $6, $5 + $6, $7, $8, $9, '') \
         ON CONFLICT DO NOTHING RETURNING *, cast(NULL AS bigint) AS head, cast(NULL AS bigint) AS head_stamp",
        new.id,
        owner,
        codec::to_json(&new.metadata),
        Terms::of(&new.metadata),
        now,
        new.ttl.map(|ttl| ttl.after),
        new.ttl.map(|ttl| ttl.strategy),
        title_of(&new.metadata),
        new.name,
    )
}

fn title_of(metadata: &Object) -> Option<String> {
    metadata.get("title")?.as_str().map(searchable)
}

/// Case is folded here because the engines fold it differently. Postgres cannot hold a NUL.
pub(super) fn searchable(text: &str) -> String {
    text.to_lowercase().replace('\0', " ")
}

pub(super) fn seen_from(row: &Row) -> Result<Seen> {
    let watched = row.get::<Timestamp>("watched_until")? > Timestamp::now();
    Ok(Seen { thread: thread_from(row)?, watched, revision: row.get("revision")? })
}

fn thread_from(row: &Row) -> Result<Thread> {
    let ttl = row.optional("lifetime")?.zip(row.optional("on_expiry")?);
    Ok(Thread {
        id: row.get("thread_id")?,
        key: row.get("key")?,
        owner: row.get("owner")?,
        status: if row.get::<i64>("active_runs")? > 0 { ThreadStatus::Busy } else { row.get("resting")? },
        metadata: row.json("metadata")?,
        epoch: row.get("epoch")?,
        head: commits::head_from(row)?,
        failure: row.optional_json("failure")?,
        ttl: ttl.map(|(after, strategy)| Ttl { after, strategy }),
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
        state_updated_at: row.get("state_updated_at")?,
    })
}
