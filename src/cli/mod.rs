//! The commands, and the wiring of a server from its parts.

mod access;
mod cases;
mod check;
mod db;
mod explain;
mod import;
mod init;
mod keys;
mod launch;
mod live;
mod logging;
mod reload;
mod schema;
mod serve;
mod terminal;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, CommandFactory, Parser, Subcommand};
pub use serve::{ServeOptions, Server};

use crate::{base::offer_this_program_as_helper, compile::Extensions, files::bridge, interpreter};

/// A durable server for long-running AI agents.
#[derive(Parser)]
#[command(name = "harnessd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the agents of a config.
    Serve(ServeOptions),
    /// Talk to an agent of a running server.
    Chat(terminal::chat::Options),
    /// Send an agent one message, and print its answer.
    Run(terminal::run::Options),
    /// List runs, and show what their calls were sent.
    Runs(terminal::runs::Options),
    /// List and decide approvals.
    Approvals(terminal::approvals::Options),
    /// List, download and upload a thread's files.
    Files(terminal::files::Options),
    /// Look after the database.
    #[command(subcommand)]
    Db(db::Command),
    /// Make API keys.
    #[command(subcommand)]
    Keys(keys::Command),
    /// Compile a config, and list every fault in it.
    Check {
        #[command(flatten)]
        config: ConfigPath,
        /// Also list the threads, assistants and crons in this database that the config would affect.
        #[arg(long, value_name = "URL")]
        database_url: Option<String>,
        /// Also make a few small calls of each model, which spends tokens, and list each MCP server's tools.
        #[arg(long)]
        live: bool,
    },
    /// Run test cases against the agents of a config.
    Test(cases::Options),
    /// Show what an agent is compiled to.
    Explain {
        /// An agent, or a subagent as `AGENT/SUBAGENT`.
        agent: String,
        /// Print JSON, as `GET /agents/{name}` does.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        config: ConfigPath,
    },
    /// Write a commented starter config, or a whole example.
    Init {
        /// The file, or the folder for it.
        #[arg(default_value = "harnessd.yaml")]
        path: PathBuf,
        /// Write this example into the folder. It runs with no key, and has a README and cases.
        #[arg(long, value_name = "NAME")]
        template: Option<init::Template>,
    },
    /// Write a config for agents that were made with Python's `create_deep_agent`.
    Import(import::Options),
    /// Print the config's JSON Schema, for editors.
    Schema,
    /// Print a script that completes these commands in a shell.
    ///
    /// For bash, save it as `~/.local/share/bash-completion/completions/harnessd`.
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Debug, Clone, Default)]
struct ConfigPath {
    /// A YAML file, or a folder of them. Without one, there is a general agent and a demo.
    #[arg(long, short, env = "HARNESSD_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
}

/// The whole `harnessd` command line, with these extensions for its config to name.
///
/// Call it from `main`, outside any async runtime.
#[must_use]
pub fn run_cli(extensions: &Extensions) -> ExitCode {
    offer_this_program_as_helper();
    if let Some(exit_code) = bridge::run_if_asked().or_else(interpreter::run_if_asked) {
        return exit_code;
    }
    let command = Cli::parse().command;
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(extensions));
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        // Whoever closed the pipe has read enough.
        if error.downcast_ref::<io::Error>().is_none_or(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
            writeln!(io::stderr(), "error: {}", terminal::inert(&causes(&error))).ok();
        }
        ExitCode::FAILURE
    })
}

impl Command {
    async fn run(self, extensions: &Extensions) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(options) => serve::run(options, extensions).await?,
            Self::Chat(options) => terminal::chat::run(options).await?,
            Self::Run(options) => return terminal::run::run(options).await,
            Self::Runs(options) => terminal::runs::run(options).await?,
            Self::Approvals(options) => return terminal::approvals::run(options).await,
            Self::Files(options) => terminal::files::run(options).await?,
            Self::Completions { shell } => completions(shell)?,
            Self::Db(command) => db::run(command, extensions).await?,
            Self::Keys(command) => keys::run(command)?,
            Self::Check { config, database_url, live } => {
                return check::check(config.config.as_deref(), database_url.as_deref(), live, extensions).await;
            }
            Self::Test(options) => return cases::run(options, extensions).await,
            Self::Explain { agent, json, config } => {
                explain::explain(config.config.as_deref(), &agent, json, extensions).await?;
            }
            Self::Init { path, template: None } => init::init(&path)?,
            Self::Init { path, template: Some(template) } => init::init_from(template, &path)?,
            Self::Import(options) => return import::run(options, extensions).await,
            Self::Schema => schema::schema()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn completions(shell: clap_complete::Shell) -> io::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "harnessd", &mut script);
    io::stdout().write_all(&script)
}

/// An error with its causes, leaving out any that the one before it already quotes.
fn causes(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}
