//! A database of its own for each test.

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use super::{left_out, unique};

#[derive(Debug, Clone, PartialEq)]
pub enum Engine {
    Sqlite,
    /// With the URL of a server on which databases may be created.
    Postgres(String),
}

impl Engine {
    /// Without `TEST_DATABASE_URL`, the test is left out: `let Some(engine) = Engine::postgres() else { return };`.
    pub fn postgres() -> Option<Self> {
        let url = std::env::var("TEST_DATABASE_URL").ok();
        if url.is_none() {
            left_out("the Postgres tests", "set TEST_DATABASE_URL to a server on which databases may be created");
        }
        url.map(Self::Postgres)
    }
}

pub struct Database {
    pub url: String,
    pub name: String,
    pub engine: Engine,
    _folder: TempDir,
}

impl Database {
    pub async fn new(engine: Engine) -> Self {
        let (folder, name) = (tempfile::tempdir().unwrap(), unique());
        let url = match &engine {
            Engine::Sqlite => format!("sqlite://{}/{name}.db", folder.path().display()),
            Engine::Postgres(server) => {
                on_postgres(server, &format!("CREATE DATABASE {name}")).await.unwrap();
                let mut url = url::Url::parse(server).unwrap();
                url.set_path(&name);
                url.into()
            }
        };
        Self { url, name, engine, _folder: folder }
    }

    pub async fn execute(&self, script: &str) {
        match self.engine {
            Engine::Postgres(_) => on_postgres(&self.url, script).await.unwrap(),
            Engine::Sqlite => {
                let mut connection = SqliteConnection::connect(&self.url).await.unwrap();
                sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut connection).await.unwrap();
            }
        }
    }

    /// The one `bigint` that a query gives.
    pub async fn number(&self, query: &str) -> i64 {
        let query = AssertSqlSafe(query);
        match self.engine {
            Engine::Postgres(_) => {
                sqlx::query_scalar(query).fetch_one(&mut PgConnection::connect(&self.url).await.unwrap()).await
            }
            Engine::Sqlite => {
                sqlx::query_scalar(query).fetch_one(&mut SqliteConnection::connect(&self.url).await.unwrap()).await
            }
        }
        .unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Engine::Postgres(server) = &self.engine else { return };
        let drop_it = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            // A test may have stopped its server, and the database is then gone anyway.
            runtime.block_on(on_postgres(server, &format!("DROP DATABASE {} WITH (FORCE)", self.name))).ok();
        };
        std::thread::scope(|scope| drop(scope.spawn(drop_it)));
    }
}

async fn on_postgres(url: &str, script: &str) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut PgConnection::connect(url).await?).await.map(drop)
}
