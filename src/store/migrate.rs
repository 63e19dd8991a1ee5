//! Bringing the tables up to date. Any number of nodes may do it at once.

use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::{Result, Store, StoreError, db::Tx, sql::sql};

struct Migration {
    postgres: &'static str,
    sqlite: &'static str,
}

/// The schema's version is how many of these have been applied. A released one is never edited.
const MIGRATIONS: &[Migration] = &[
    Migration {
        postgres: include_str!("../../migrations/postgres/0001_initial.sql"),
        sqlite: include_str!("../../migrations/sqlite/0001_initial.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0002_failover_and_turns.sql"),
        sqlite: include_str!("../../migrations/sqlite/0002_failover_and_turns.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0003_item_times.sql"),
        sqlite: include_str!("../../migrations/sqlite/0003_item_times.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0004_waits.sql"),
        sqlite: include_str!("../../migrations/sqlite/0004_waits.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0005_workspaces.sql"),
        sqlite: include_str!("../../migrations/sqlite/0005_workspaces.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0006_declared_crons.sql"),
        sqlite: include_str!("../../migrations/sqlite/0006_declared_crons.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0007_tenants.sql"),
        sqlite: include_str!("../../migrations/sqlite/0007_tenants.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0008_audit.sql"),
        sqlite: include_str!("../../migrations/sqlite/0008_audit.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0009_counters.sql"),
        sqlite: include_str!("../../migrations/sqlite/0009_counters.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0010_sign_ins.sql"),
        sqlite: include_str!("../../migrations/sqlite/0010_sign_ins.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0011_programs.sql"),
        sqlite: include_str!("../../migrations/sqlite/0011_programs.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0012_run_records.sql"),
        sqlite: include_str!("../../migrations/sqlite/0012_run_records.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0013_names_and_chains.sql"),
        sqlite: include_str!("../../migrations/sqlite/0013_names_and_chains.sql"),
    },
    Migration {
        postgres: include_str!("../../migrations/postgres/0014_first_words.sql"),
        sqlite: include_str!("../../migrations/sqlite/0014_first_words.sql"),
    },
];

/// The tables of version 1 that lack a column which today's queries of threads, runs and assistants read.
const AS_IF_MIGRATED: &[(&str, &str)] = &[
    ("@commits", "(SELECT *, CAST(0 AS bigint) AS stamp FROM @commits) AS commits"),
    ("@runs", "(SELECT *, CAST(0 AS bigint) AS stamp FROM @runs) AS runs"),
    (
        "@assistant_versions",
        "(SELECT versions.*, owner FROM @assistant_versions AS versions JOIN @assistants USING (assistant_id)) \
         AS assistant_versions",
    ),
];

/// The lease of a node that knows only version 1.
const FIRST_LEASE: Duration = Duration::from_secs(6);

/// "harnessd" in ASCII.
const LOCK: i64 = 0x6861_726e_6573_7364;

/// Whether a schema at this version was made by a later release.
pub(super) fn is_newer(version: i64) -> bool {
    version > MIGRATIONS.len() as i64
}

impl Store {
    pub(super) async fn migrate(&self, schema: Option<&str>) -> anyhow::Result<()> {
        let mut tx = self.db.begin().await?;
        if self.db.is_postgres() {
            // The lock and the setting end with the transaction, so a pooler can be in between.
            tx.run(sql!("SELECT pg_advisory_xact_lock($1)", LOCK)).await?;
            if let Some(schema) = schema {
                enter_schema(&mut tx, schema).await.with_context(|| format!("cannot use the schema `{schema}`"))?;
            }
        }
        let table = "CREATE TABLE IF NOT EXISTS harnessd_migrations (version bigint PRIMARY KEY)";
        tx.script(table).await.context("cannot create tables")?;
        let applied = tx.all(sql!("SELECT version FROM @harnessd_migrations")).await?.len();
        refuse_newer(applied)?;
        if applied == 1 && self.db.is_postgres() {
            refuse_while_in_use(&mut tx).await?;
        }
        for (version, migration) in (1usize..).zip(MIGRATIONS).skip(applied) {
            let script = if self.db.is_postgres() { migration.postgres } else { migration.sqlite };
            tx.script(script).await.with_context(|| {
                format!("migration {version} failed; if other tables are in the way, set `database.schema`")
            })?;
            tx.run(sql!("INSERT INTO @harnessd_migrations VALUES ($1)", version)).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Lets threads and runs be read from a database that an earlier release may still be serving.
    pub(super) async fn read_without_migrating(&self) -> anyhow::Result<()> {
        let unused =
            "harnessd's tables cannot be read; has a server used this database, and with this `database.schema`?";
        let applied = match self.applied_migrations().await {
            Err(cause @ StoreError::Broken(_)) => return Err(cause).context(unused),
            applied => applied?,
        };
        if applied == 1 {
            self.db.substitute_tables(AS_IF_MIGRATED);
        }
        refuse_newer(applied)
    }

    /// Whether a node of this release would migrate the database as it starts.
    pub async fn needs_migration(&self) -> Result<bool> {
        Ok(self.applied_migrations().await? < MIGRATIONS.len())
    }

    async fn applied_migrations(&self) -> Result<usize> {
        Ok(self.db.all(sql!("SELECT version FROM @harnessd_migrations")).await?.len())
    }
}

fn refuse_newer(applied: usize) -> anyhow::Result<()> {
    ensure!(
        applied <= MIGRATIONS.len(),
        "the database is from a newer release of harnessd (its schema is at version {applied}, and this release \
         knows {}); run that release, or restore a backup from before the upgrade",
        MIGRATIONS.len()
    );
    Ok(())
}

/// Nodes of 0.1.0 would not notice a migration, and the runs that they queued after it would never be claimed.
/// One that was killed looks alive for a lease, so this waits that long.
async fn refuse_while_in_use(tx: &mut Tx) -> anyhow::Result<()> {
    const LOOKS: u32 = 24;
    let alive = "SELECT 1 FROM @nodes WHERE seen_at > extract(epoch FROM clock_timestamp()) * 1000000 - $1";
    for _ in 0..=LOOKS + 1 {
        if tx.one(sql!(alive, FIRST_LEASE)).await?.is_none() {
            return Ok(());
        }
        tokio::time::sleep(FIRST_LEASE / LOOKS).await;
    }
    bail!(
        "a node of harnessd 0.1.0 is using the database, which this release has to migrate; stop all such nodes first"
    )
}

async fn enter_schema(tx: &mut Tx, schema: &str) -> Result<()> {
    // `IF NOT EXISTS` would need the right to create schemas even when it is there.
    if tx.one(sql!("SELECT 1 FROM pg_namespace WHERE nspname = $1", schema)).await?.is_none() {
        tx.script(&format!("CREATE SCHEMA \"{schema}\"")).await?;
    }
    tx.script(&format!("SET LOCAL search_path = \"{schema}\"")).await
}
