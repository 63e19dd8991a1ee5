//! Running statements and transactions on either engine.

use std::{fs::File, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use sqlx::{
    Arguments, AssertSqlSafe, PgConnection, Sqlite, SqliteConnection, SqlitePool, Transaction, postgres::PgArguments,
    sqlite::SqliteArguments,
};

use super::{
    Result, StoreError, codec,
    hints::{Hint, Hints, Reach},
    pool::{Borrowed, Generation, Pool},
    sql::{Dialect, Row, Sql, Value},
    writes::Writes,
};

/// No answer by then means that the connection is dead, though its socket may not know.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// A statement must see what committed while it waited for a lock, whatever the database's default.
/// A frozen node's locks are gone before its lease is, so they cannot hold a takeover up.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'";

#[derive(Clone)]
pub(super) struct Db(Arc<Shared>);

struct Shared {
    engine: Engine,
    dialect: Dialect,
    hints: Arc<Hints>,
}

pub(super) enum Engine {
    Postgres {
        pool: Pool,
        /// False behind a pooler that cannot follow named statements from one connection to the next.
        prepared: bool,
    },
    Sqlite {
        writer: SqlitePool,
        readers: SqlitePool,
        _lock: Option<File>,
    },
}

/// Numbers of connections.
pub(crate) struct PoolUse {
    pub limit: usize,
    pub open: usize,
    pub in_use: usize,
}

impl Db {
    pub fn new(engine: Engine, dialect: Dialect, hints: Arc<Hints>) -> Self {
        Self(Arc::new(Shared { engine, dialect, hints }))
    }

    pub fn is_postgres(&self) -> bool {
        self.0.dialect != Dialect::Sqlite
    }

    pub fn dialect(&self) -> &Dialect {
        &self.0.dialect
    }

    pub fn pool(&self) -> Option<&Pool> {
        match &self.0.engine {
            Engine::Postgres { pool, .. } => Some(pool),
            Engine::Sqlite { .. } => None,
        }
    }

    /// Runs one statement, which must be safe to run twice: it is sent again if its connection dies.
    pub fn all(&self, statement: Sql) -> BoxFuture<'_, Result<Vec<Row>>> {
        async move {
            let text = self.0.dialect.spell(&statement.text);
            match &self.0.engine {
                Engine::Postgres { prepared: false, .. } => self.alone_in_transaction(statement).await,
                Engine::Postgres { pool, .. } => {
                    let pool = pool.current();
                    let attempt = || async {
                        let mut borrowed = pool.borrow().await?;
                        let rows = on_postgres(borrowed.connection(), text.clone(), &statement.values, true).await?;
                        borrowed.release();
                        Ok(rows)
                    };
                    pool.attend(on_a_live_connection(&pool, attempt)).await
                }
                Engine::Sqlite { writer, readers, .. } => {
                    let pool = if text.starts_with("SELECT") { readers } else { writer };
                    on_sqlite(&mut *pool.acquire().await?, text, statement.values).await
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
        if self.is_postgres() { self.alone_in_transaction(statement).await } else { self.all(statement).await }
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
                        bounded(sqlx::raw_sql(BEGIN).execute(borrowed.connection())).await?;
                        Ok(borrowed)
                    };
                    (Open::Postgres(pool.attend(on_a_live_connection(&pool, attempt)).await?), *prepared)
                }
                Engine::Sqlite { writer, .. } => (Open::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?), true),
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
            Engine::Sqlite { writer, readers, .. } => (
                writer.options().get_max_connections() + readers.options().get_max_connections(),
                writer.size() + readers.size(),
                writer.num_idle() + readers.num_idle(),
            ),
        };
        PoolUse { limit: limit as usize, open: open as usize, in_use: (open as usize).saturating_sub(idle) }
    }

    pub async fn close(&self) {
        match &self.0.engine {
            Engine::Postgres { pool, .. } => pool.current().close().await,
            Engine::Sqlite { writer, readers, .. } => {
                readers.close().await;
                writer.close().await;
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
    Postgres(Borrowed),
    Sqlite(Transaction<'static, Sqlite>),
}

impl Tx {
    pub fn all(&mut self, statement: Sql) -> BoxFuture<'_, Result<Vec<Row>>> {
        async move {
            let text = self.db.dialect().spell(&statement.text);
            match &mut self.open {
                Open::Postgres(borrowed) => {
                    let pool = borrowed.pool.clone();
                    pool.attend(on_postgres(borrowed.connection(), text, &statement.values, self.prepared)).await
                }
                Open::Sqlite(tx) => on_sqlite(tx, text, statement.values).await,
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
        for statement in writes.statements {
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
            Open::Sqlite(tx) => Ok(script.execute(&mut **tx).await.map(drop)?),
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
                pool.attend(bounded(sqlx::raw_sql(AssertSqlSafe(script)).execute(borrowed.connection()))).await?;
                borrowed.release();
            }
            Open::Sqlite(tx) => tx.commit().await?,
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
        let began = tokio::time::Instant::now();
        match attempt().await {
            Err(StoreError::Unavailable(_)) if began.elapsed() < Duration::from_secs(1) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

async fn bounded<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let timed_out = |_| StoreError::Unavailable(format!("no answer in {} s", STATEMENT_TIMEOUT.as_secs()));
    Ok(tokio::time::timeout(STATEMENT_TIMEOUT, work).await.map_err(timed_out)??)
}

async fn on_postgres(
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
    Ok(bounded(query.fetch_all(connection)).await?.into_iter().map(Row::Postgres).collect())
}

async fn on_sqlite(connection: &mut SqliteConnection, text: String, values: Vec<Value>) -> Result<Vec<Row>> {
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
    Ok(bounded(query.fetch_all(connection)).await?.into_iter().map(Row::Sqlite).collect())
}

/// Postgres refuses NUL in text. SQLite is held to the same rule, so that its data can be moved.
fn checked(value: &Value) -> Result<&Value> {
    match value {
        Value::Text(Some(text)) if text.contains('\0') => {
            Err(StoreError::Invalid("an id, name or key must not contain the character U+0000".into()))
        }
        _ => Ok(value),
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error;
        let passing = match &error {
            Error::Io(_) | Error::Tls(_) | Error::Protocol(_) | Error::PoolTimedOut | Error::PoolClosed => true,
            Error::Database(fault) => fault.code().is_some_and(|code| {
                // Postgres: connection, rollback, resources, shutdown, closed, idle or read-only.
                // SQLite: busy, full.
                let classes = ["08", "40", "53", "57", "55000", "25P03", "25006"];
                let postgres = classes.iter().any(|class| code.starts_with(class));
                code.len() == 5 && postgres || ["5", "13"].contains(&&*code)
            }),
            _ => false,
        };
        match error {
            Error::PoolTimedOut => Self::Unavailable("no connection could be had in time".into()),
            error if passing => Self::Unavailable(error.to_string()),
            // A prepared statement is missing, or its name is taken.
            Error::Database(fault) if matches!(fault.code().as_deref(), Some("26000" | "42P05")) => {
                Self::Broken(format!("{fault}; behind a pooler, set `database.prepared_statements` to false"))
            }
            error => Self::Broken(error.to_string()),
        }
    }
}
