//! `harnessd db`: looking after the database.

use clap::Subcommand;

use crate::{config::DatabaseOptions, store::Store};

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
}

pub(super) async fn run(Command::Copy { from, to, schema }: Command) -> anyhow::Result<()> {
    anyhow::ensure!(
        from.starts_with("sqlite:") && to.starts_with("postgres"),
        "a copy goes from a `sqlite://` URL to a `postgres://` one"
    );
    // Opening would create a source that is missing.
    Store::inspect(&from, &DatabaseOptions::default()).await?.close().await;
    let source = Store::open(&from, &DatabaseOptions::default()).await?;
    let target = Store::open(&to, &DatabaseOptions { schema, ..DatabaseOptions::default() }).await?;
    for (table, rows) in source.copy_to(&target).await? {
        println!("{rows:>10} {table}");
    }
    println!("Copied and verified. Start the server with the Postgres URL.");
    Ok(())
}
