//! `harnessd db`: looking after the database.

use anyhow::Context;
use clap::{Args, Subcommand};

use super::{ConfigPath, serve};
use crate::{
    base::{Identity, Owner, Tenant},
    compile::{self, Extensions},
    config::DatabaseOptions,
    store::Store,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Copy everything from a SQLite database, whose server is stopped, to an empty Postgres one.
    Copy {
        /// A `sqlite://` URL.
        from: String,
        /// A `postgres://` URL.
        to: String,
        /// The Postgres schema, if the server's config sets `database.schema`.
        #[arg(long)]
        schema: Option<String>,
    },
    /// Move all that an identity has without a tenant into one, while the server is stopped.
    AssignTenant(Assignment),
}

#[derive(Args)]
pub(super) struct Assignment {
    /// Whose data moves. A server without authentication calls everyone `local`.
    #[arg(value_parser = Identity::checked)]
    identity: Identity,
    /// The tenant that it moves into.
    #[arg(value_parser = Tenant::checked)]
    tenant: Tenant,
    #[command(flatten)]
    config: ConfigPath,
    /// The database, if it is not the config's [default: sqlite://harnessd.db].
    #[arg(long, env = "HARNESSD_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
}

pub(super) async fn run(command: Command, extensions: &Extensions) -> anyhow::Result<()> {
    match command {
        Command::Copy { from, to, schema } => copy(&from, &to, schema).await,
        Command::AssignTenant(assignment) => assign_tenant(assignment, extensions).await,
    }
}

/// The folders move after the rows, and whether or not any row did. So it can be run again after a failure, and on
/// each machine that has workspaces.
async fn assign_tenant(assignment: Assignment, extensions: &Extensions) -> anyhow::Result<()> {
    let Assignment { identity, tenant, config, database_url } = assignment;
    let (config, registry) = compile::load(config.config.as_deref(), extensions)?;
    let url = serve::database_url(database_url, &config);
    // Opening would create a database that is missing.
    Store::inspect(&url, &config.database).await?.close().await;
    let store = Store::open(&url, &config.database).await?.with_blobs(config.blobs.as_ref())?;
    let (from, to) = (Owner::new(None, &identity), Owner::new(Some(&tenant), &identity));
    let moved = store.reassign(&from, &to).await?;
    store.close().await;
    for registered in registry.iter() {
        let agent = &registered.agent;
        let unmoved =
            || format!("the workspaces of `{}` were not all moved; mend that, and run this again", agent.name);
        agent.files.files.reassign(&from, &to).with_context(unmoved)?;
    }
    if moved.iter().all(|(_, count)| *count == 0) {
        println!(
            "`{identity}` has no thread, item, assistant or cron without a tenant. Check the spelling, unless they have moved."
        );
        return Ok(());
    }
    for (kind, count) in moved {
        println!("{count:>10} {kind}");
    }
    println!("Moved into `{tenant}`. Give the credentials of `{identity}` that tenant, and start the server.");
    Ok(())
}

async fn copy(from: &str, to: &str, schema: Option<String>) -> anyhow::Result<()> {
    anyhow::ensure!(
        from.starts_with("sqlite:") && to.starts_with("postgres"),
        "a copy goes from a `sqlite://` URL to a `postgres://` one"
    );
    // Opening would create a source that is missing.
    Store::inspect(from, &DatabaseOptions::default()).await?.close().await;
    let source = Store::open(from, &DatabaseOptions::default()).await?;
    let target = Store::open(to, &DatabaseOptions { schema, ..DatabaseOptions::default() }).await?;
    for (table, rows) in source.copy_to(&target).await? {
        println!("{rows:>10} {table}");
    }
    println!("Copied and verified. Start the server with the Postgres URL.");
    Ok(())
}
