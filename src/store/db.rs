//! Running statements and transactions on either engine.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use sqlx::{Arguments, AssertSqlSafe, PgConnection, SqliteConnection, postgres::PgArguments, sqlite::SqliteArguments};
use tokio::time::{Instant, timeout};

use super::{
    Result, StoreError, codec, failure,
    hints::{Hint, Hints, Reach},
    pool::{self, Generation, Pool},
    sql::{Row, Sql, SqlDialect, Value},
    sqlite::{self, READERS, SqliteFile},
    writes::{self, Writes},
};
use crate::fairness::{Turns, current_owner, spawn_for};

/// No answer by then means that the connection is dead, though its socket may not know.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// A statement must see what committed while it waited for a lock, whatever the database's default.
/// A frozen node's locks are gone before its lease is, so they cannot hold a takeover up.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'";

#[derive(Clone)]
pub(super) struct Db(Arc<Shared>);

struct Shared {
    engine: Engine,
    dialect: SqlDialect,
    hints: Arc<Hints>,
    /// A search can take long, so they get half of the connections, and one owner's get a fifth.
    searches: Turns,
    /// When a statement last failed for a full or failing disk.
    storage_failed_at: Mutex<Option<Instant>>,
    /// Tables, each with what is read in its place.
    substitutes: OnceLock<&'static [(&'static str, &'static str)]>,
}

pub(super) enum Engine {
    Postgres {
        pool: Pool,
        /// False behind a pooler that cannot follow named statements from one connection to the next.
        prepared: bool,
    },
    Sqlite(SqliteFile),
}

/// Numbers of connections.
pub(crate) struct PoolUse {
    pub limit: usize,
    pub open: usize,
    pub in_use: usize,
}

impl Db {
    pub fn new(engine: Engine, dialect: SqlDialect, hints: Arc<Hints>) -> Self {
        let size = match &engine {
            Engine::Postgres { pool, .. } => pool.current().connections.options().get_max_connections(),
            Engine::Sqlite(_) => READERS,
        } as usize;
        let searches = Turns::new(size.div_ceil(2), size.div_ceil(5));
        Self(Arc::new(Shared {
            engine,
            dialect,
            hints,
            searches,
            storage_failed_at: Mutex::default(),
            substitutes: OnceLock::new(),
        }))
    }

    /// Reads these subqueries in place of some tables, for a look at a database that has not been migrated.
    pub fn substitute_tables(&self, substitutes: &'static [(&'static str, &'static str)]) {
        self.0.substitutes.set(substitutes).ok();
    }

    fn spell(&self, text: &str) -> String {
        let Some(substitutes) = self.0.substitutes.get() else { return self.0.dialect.spell(text) };
        let text = substitutes.iter().fold(text.to_owned(), |text, (table, subquery)| text.replace(table, subquery));
        self.0.dialect.spell(&text)
    }

    pub fn storage_failed_at(&self) -> &Mutex<Option<Instant>> {
        &self.0.storage_failed_at
    }

    /// The room that is left for the database, if it is on this machine.
    pub fn free_bytes(&self) -> Option<u64> {
        match &self.0.engine {
            Engine::Postgres { .. } => None,
            Engine::Sqlite(file) => file.free_bytes(),
        }
    }

    pub fn is_postgres(&self) -> bool {
        self.0.dialect != SqlDialect::Sqlite
    }

    pub fn dialect(&self) -> &SqlDialect {
        &self.0.dialect
    }

    pub fn pool(&self) -> Option<&Pool> {
        match &self.0.engine {
            Engine::Postgres { pool, .. } => Some(pool),
            Engine::Sqlite(_) => None,
        }
    }

    /// Runs one statement, which must be safe to run twice: it is sent again if its connection dies.
    pub fn all(&self, statement: Sql) -> BoxFuture<'_, Result<Vec<Row>>> {
        async move {
            let text = self.spell(&statement.text);
            match &self.0.engine {
                Engine::Postgres { prepared: false, .. } => self.alone_in_transaction(statement).await,
                Engine::Postgres { pool, .. } => {
                    let pool = pool.current();
                    let attempt = || async {
                        let mut borrowed = pool.borrow().await?;
                        let rows =
                            self.on_postgres(borrowed.connection(), text.clone(), &statement.values, true).await?;
                        borrowed.release();
                        Ok(rows)
                    };
                    pool.attend(on_a_live_connection(&pool, attempt)).await
                }
                Engine::Sqlite(file) => {
                    let pool = if text.starts_with("SELECT") { &file.readers } else { &file.writer };
                    let mut borrowed = pool.borrow().await?;
                    let rows = self.on_sqlite(borrowed.connection(), text, statement.values).await?;
                    borrowed.release();
                    Ok(rows)
                }
            }
        }
        .boxed()
    }

    pub async fn one(&self, statement: Sql) -> Result<Option<Row>> {
        Ok(self.all(statement).await?.pop())
    }

    /// Runs a query whose best plan depends on its parameters, as a search's does.
    pub async fn search(&self, statement: Sql) -> Result<Vec<Row>> {
        let turn = timeout(STATEMENT_TIMEOUT, self.0.searches.take()).await.map_err(|_| sqlx::Error::PoolTimedOut)?;
        let db = self.clone();
        // In a task of its own: the database goes on with a search whose client has left, so its turn must too.
        let search = spawn_for(current_owner(), async move {
            let _turn = turn;
            if db.is_postgres() { db.alone_in_transaction(statement).await } else { db.all(statement).await }
        });
        search.await?
    }

    /// An unnamed statement is planned for its values. It takes two round trips, and only a
    /// transaction keeps a pooler from sending them to different servers.
    async fn alone_in_transaction(&self, statement: Sql) -> Result<Vec<Row>> {
        let mut tx = self.begin().await?;
        tx.prepared = false;
        let rows = tx.all(statement).await?;
        tx.commit().await?;
        Ok(rows)
    }

    /// Runs `guard`, and if that gives a row, the writes, in one commit. The guard is sent again if its
    /// connection dies, and must then give no row if it gave one before.
    ///
    /// A lone statement has the database's default isolation. A strict one makes it fail as
    /// [`StoreError::Unavailable`] where it would have waited for a lock and gone on.
    pub async fn commit_if(&self, guard: Sql, writes: Writes) -> Result<Option<Row>> {
        if writes.can_be_joined(self.dialect()) {
            let (joined, left) = writes.join(guard, self.0.hints.channel());
            return Ok(self.one(joined).await?.inspect(|_| self.0.hints.raise(left.hints)));
        }
        let mut tx = self.begin().await?;
        let row = tx.apply_if(guard, writes).await?;
        tx.commit().await.map(|()| row)
    }

    pub fn begin(&self) -> BoxFuture<'_, Result<Tx>> {
        async move {
            let (open, prepared) = match &self.0.engine {
                Engine::Postgres { pool, prepared } => {
                    let pool = pool.current();
                    let attempt = || async {
                        let mut borrowed = pool.borrow().await?;
                        borrowed.in_transaction = true;
                        self.answer(sqlx::raw_sql(BEGIN).execute(borrowed.connection())).await?;
                        Ok(borrowed)
                    };
                    (Open::Postgres(pool.attend(on_a_live_connection(&pool, attempt)).await?), *prepared)
                }
                Engine::Sqlite(SqliteFile { writer, .. }) => {
                    let mut borrowed = writer.borrow().await?;
                    borrowed.in_transaction = true;
                    self.answer(sqlx::query("BEGIN IMMEDIATE").execute(borrowed.connection())).await?;
                    (Open::Sqlite(borrowed), true)
                }
            };
            Ok(Tx { db: self.clone(), open, prepared, hints: Vec::new() })
        }
        .boxed()
    }

    pub fn pool_use(&self) -> PoolUse {
        let (limit, open, idle) = match &self.0.engine {
            Engine::Postgres { pool, .. } => {
                let pool = pool.current();
                (pool.connections.options().get_max_connections(), pool.connections.size(), pool.idle())
            }
            Engine::Sqlite(file) => {
                let (writer, readers) = (&file.writer.connections, &file.readers.connections);
                let limit = writer.options().get_max_connections() + readers.options().get_max_connections();
                (limit, writer.size() + readers.size(), file.writer.idle() + file.readers.idle())
            }
        };
        PoolUse { limit: limit as usize, open: open as usize, in_use: (open as usize).saturating_sub(idle) }
    }

    pub async fn close(&self) {
        match &self.0.engine {
            Engine::Postgres { pool, .. } => pool.current().close().await,
            Engine::Sqlite(file) => {
                file.readers.close().await;
                file.writer.close().await;
            }
        }
    }
}

/// A transaction. Dropping it rolls it back.
pub(super) struct Tx {
    db: Db,
    open: Open,
    prepared: bool,
    hints: Vec<(Hint, Reach)>,
}

enum Open {
    Postgres(pool::Borrowed),
    Sqlite(sqlite::Borrowed),
}

impl Tx {
    pub fn all(&mut self, statement: Sql) -> BoxFuture<'_, Result<Vec<Row>>> {
        async move {
            let text = self.db.spell(&statement.text);
            match &mut self.open {
                Open::Postgres(borrowed) => {
                    let pool = borrowed.pool.clone();
                    pool.attend(self.db.on_postgres(borrowed.connection(), text, &statement.values, self.prepared))
                        .await
                }
                Open::Sqlite(borrowed) => self.db.on_sqlite(borrowed.connection(), text, statement.values).await,
            }
        }
        .boxed()
    }

    pub async fn one(&mut self, statement: Sql) -> Result<Option<Row>> {
        Ok(self.all(statement).await?.pop())
    }

    pub async fn run(&mut self, statement: Sql) -> Result<()> {
        self.all(statement).await.map(drop)
    }

    pub async fn apply(&mut self, writes: Writes) -> Result<()> {
        let statements = if self.db.is_postgres() { writes.statements } else { writes::in_scripts(writes.statements) };
        for statement in statements {
            self.run(statement).await?;
        }
        self.hints.extend(writes.hints);
        Ok(())
    }

    /// Runs `guard`, and if that gives a row, the writes.
    pub async fn apply_if(&mut self, guard: Sql, writes: Writes) -> Result<Option<Row>> {
        let (first, left) = match writes.can_be_joined(self.db.dialect()) {
            true => writes.join(guard, self.db.0.hints.channel()),
            false => (guard, writes),
        };
        let Some(row) = self.one(first).await? else { return Ok(None) };
        self.apply(left).await.map(|()| Some(row))
    }

    /// Runs statements that have no parameters, for as long as they take.
    pub async fn script(&mut self, text: &str) -> Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(text));
        match &mut self.open {
            Open::Postgres(borrowed) => Ok(script.execute(borrowed.connection()).await.map(drop)?),
            Open::Sqlite(borrowed) => Ok(script.execute(borrowed.connection()).await.map(drop)?),
        }
    }

    /// Wakes those who wait for something, once the transaction has committed.
    pub fn hint(&mut self, hint: Hint, reach: Reach) {
        self.hints.push((hint, reach));
    }

    pub async fn commit(self) -> Result<()> {
        match self.open {
            Open::Postgres(mut borrowed) => {
                // Both are our own words and numbers, so neither can hold a quote.
                let channel = self.db.0.hints.channel();
                let broadcasts = self.hints.iter().filter(|(_, reach)| *reach == Reach::Everywhere);
                let notify = |(hint, _): &(Hint, _)| format!("NOTIFY \"{channel}\", '{}'; ", hint.text());
                let script: String = broadcasts.map(notify).chain(["COMMIT".to_owned()]).collect();
                let pool = borrowed.pool.clone();
                pool.attend(self.db.answer(sqlx::raw_sql(AssertSqlSafe(script)).execute(borrowed.connection())))
                    .await?;
                borrowed.release();
            }
            Open::Sqlite(mut borrowed) => {
                self.db.answer(sqlx::query("COMMIT").execute(borrowed.connection())).await?;
                borrowed.release();
            }
        }
        self.db.0.hints.raise(self.hints);
        Ok(())
    }
}

/// Connections are not tested before use, which would cost a round trip each time. After the
/// database has closed them, each one fails once, and this tries until it has a fresh one.
async fn on_a_live_connection<T, F>(pool: &Generation, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    for _ in 0..pool.idle() {
        let began = Instant::now();
        match attempt().await {
            Err(StoreError::Unavailable(_)) if began.elapsed() < Duration::from_secs(1) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

impl Db {
    /// Waits for the driver, but not for ever, and takes note of a failing disk.
    async fn answer<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        let timed_out = |_| StoreError::Unavailable(format!("no answer in {} s", STATEMENT_TIMEOUT.as_secs()));
        let answer = timeout(STATEMENT_TIMEOUT, work).await.map_err(timed_out)?;
        if answer.as_ref().is_err_and(failure::is_of_storage) {
            *self.0.storage_failed_at.lock() = Some(Instant::now());
        }
        Ok(answer?)
    }

    async fn on_postgres(
        &self,
        connection: &mut PgConnection,
        text: String,
        values: &[Value],
        prepared: bool,
    ) -> Result<Vec<Row>> {
        let mut arguments = PgArguments::default();
        for value in values {
            match checked(value)? {
                Value::Int(value) => arguments.add(value),
                Value::Text(value) => arguments.add(value),
                Value::Bytes(value) => arguments.add(value),
                Value::Uuid(value) => arguments.add(value),
                Value::Terms(terms) => arguments.add(terms),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        let query = sqlx::query_with(AssertSqlSafe(text), arguments).persistent(prepared);
        Ok(self.answer(query.fetch_all(connection)).await?.into_iter().map(Row::Postgres).collect())
    }

    async fn on_sqlite(&self, connection: &mut SqliteConnection, text: String, values: Vec<Value>) -> Result<Vec<Row>> {
        let mut arguments = SqliteArguments::default();
        for value in values {
            checked(&value)?;
            match value {
                Value::Int(value) => arguments.add(value),
                Value::Text(value) => arguments.add(value),
                Value::Bytes(value) => arguments.add(value),
                Value::Uuid(value) => arguments.add(value),
                Value::Terms(terms) => arguments.add(codec::to_json(&terms)),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        let query = sqlx::query_with(AssertSqlSafe(text), arguments);
        Ok(self.answer(query.fetch_all(connection)).await?.into_iter().map(Row::Sqlite).collect())
    }
}

/// Postgres refuses NUL in text. SQLite is held to the same rule, so that its data can be moved.
fn checked(value: &Value) -> Result<&Value> {
    match value {
        Value::Text(Some(text)) if text.contains('\0') => {
            Err(StoreError::Refused("an id, name or key must not contain the character U+0000".into()))
        }
        _ => Ok(value),
    }
}
