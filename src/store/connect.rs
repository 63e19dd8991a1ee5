//! Opening a database from its URL.

use std::{collections::HashSet, fs::File, path::Path, str::FromStr, sync::Arc};

use anyhow::{Context, bail, ensure};
use sqlx::{
    ConnectOptions, Connection, Row,
    postgres::PgConnectOptions,
    sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{
    Hints, Store,
    db::{Db, Engine},
    pool::{CONNECT_TIMEOUT, Pool},
    postgres_url,
    primary::{Primary, address},
    sql::SqlDialect,
    sqlite::{READERS, SharedPool, SqliteFile},
};
use crate::config::DatabaseOptions;

impl Store {
    /// Opens the database, creating it if it is a file, and brings its tables up to date.
    pub async fn open(url: &str, options: &DatabaseOptions) -> anyhow::Result<Self> {
        let store = Self::connect(url, options, Access::Exclusive).await?;
        store.migrate(options.schema.as_deref()).await?;
        Ok(store)
    }

    /// Opens a database that a server may be using, and changes nothing in it.
    pub async fn inspect(url: &str, options: &DatabaseOptions) -> anyhow::Result<Self> {
        let store = Self::connect(url, options, Access::ReadOnly).await?;
        store.read_without_migrating().await?;
        Ok(store)
    }

    async fn connect(url: &str, options: &DatabaseOptions, access: Access) -> anyhow::Result<Self> {
        match url.split_once(':').map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => postgres(url, options).await,
            Some("sqlite") => sqlite(url, access).await,
            _ => bail!("the database URL must start with `postgres://` or `sqlite://`, as in `sqlite://harnessd.db`"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// As far as the engine needs it: Postgres is always shared.
    Exclusive,
    ReadOnly,
}

async fn postgres(url: &str, options: &DatabaseOptions) -> anyhow::Result<Store> {
    let schema = options.schema.as_deref();
    let plain =
        |name: &str| (1..=48).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(schema.is_none_or(plain), "`database.schema` must be 1 to 48 letters, digits and underscores");

    let primary = Primary::among(postgres_url::parse(url)?).await?;
    let target = primary.current();
    // A pool keeps trying until its time is up and then hides the cause, so this is done without one.
    let place = format!("cannot connect to Postgres at {}", address(&target));
    let probed = tokio::time::timeout(CONNECT_TIMEOUT, is_pooled(&target)).await;
    let pooled = probed.context("no answer").and_then(|pooled| Ok(pooled?)).context(place)?;
    if pooled {
        tracing::info!("the database is behind a transaction pooler");
    }

    let listen = match &options.listen_url {
        Some(url) => Some(Primary::among(postgres_url::parse(url.expose())?).await?),
        None => (!pooled).then(|| primary.clone()),
    };
    let hints = Hints::new(schema, listen.map(|primary| Pool::new(primary, 1)));
    let dialect = SqlDialect::Postgres(schema.map(|schema| format!("\"{schema}\".")).unwrap_or_default());
    let prepared = options.prepared_statements.unwrap_or(!pooled);
    let db = |size| {
        Db::new(Engine::Postgres { pool: Pool::new(primary.clone(), size), prepared }, dialect.clone(), hints.clone())
    };
    Ok(Store {
        db: db(options.pool_size.get()),
        heartbeat_db: db(1),
        hints,
        objects: None,
        announcing: [].into(),
        raising: Arc::default(),
    })
}

/// Whether two connections fail to keep a server process each. The order of their turns shows up
/// both a pooler that reuses the latest process and one that takes them in rotation.
async fn is_pooled(target: &PgConnectOptions) -> sqlx::Result<bool> {
    let mut connections: [_; 2] = tokio::try_join!(target.connect(), target.connect())?.into();
    let (mut pairs, mut processes) = (HashSet::new(), HashSet::new());
    for turn in [0, 1, 1, 0, 0, 1] {
        let row = sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(&mut connections[turn]).await?;
        let process: i32 = row.try_get(0)?;
        pairs.insert((turn, process));
        processes.insert(process);
    }
    for connection in connections {
        connection.close().await.ok();
    }
    Ok((pairs.len(), processes.len()) != (2, 2))
}

async fn sqlite(url: &str, access: Access) -> anyhow::Result<Store> {
    let target =
        SqliteConnectOptions::from_str(url).context("the SQLite URL is not valid")?.disable_statement_logging();
    let path = target.get_filename().to_owned();
    ensure!(!url.contains(":memory:") && !url.contains("mode=memory"), "the SQLite database must be a file");
    let (writing, lock) = match access {
        Access::ReadOnly => (target.clone().read_only(true), None),
        Access::Exclusive => {
            let writing = (target.clone().create_if_missing(true))
                .auto_vacuum(SqliteAutoVacuum::Incremental)
                .journal_mode(SqliteJournalMode::Wal)
                .synchronous(SqliteSynchronous::Full);
            (writing, Some(lock(&path)?))
        }
    };
    let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
    let writer = pool(1).idle_timeout(None).max_lifetime(None).connect_with(writing).await;
    let writer = writer.with_context(|| format!("cannot open the SQLite database {}", path.display()))?;
    let readers = pool(READERS).connect_lazy_with(target.read_only(true));
    let hints = Hints::new(None, None);
    let file = SqliteFile { writer: SharedPool::new(writer), readers: SharedPool::new(readers), _lock: lock };
    let db = Db::new(Engine::Sqlite(file), SqlDialect::Sqlite, hints.clone());
    Ok(Store { heartbeat_db: db.clone(), db, hints, objects: None, announcing: [].into(), raising: Arc::default() })
}

/// Held for the life of the process, which can then resume every unfinished run without waiting.
fn lock(database: &Path) -> anyhow::Result<File> {
    let database = database.canonicalize().unwrap_or_else(|_| database.to_owned());
    let file = File::create(database.with_added_extension("lock"))
        .with_context(|| format!("cannot open the SQLite database {}", database.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(std::fs::TryLockError::WouldBlock) => {
            bail!("another harnessd is using {}; stop it, or use Postgres to run several", database.display())
        }
        Err(error) => Err(error).with_context(|| format!("cannot lock {}", database.display())),
    }
}
