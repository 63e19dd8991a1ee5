//! YAML as typed data, with positions. It composes the option structs of the modules below.

mod agent;
mod auth;
mod braces;
mod changes;
mod claims;
mod crons;
mod expansions;
mod fault;
mod limits;
mod middleware;
mod node;
mod profiles;
mod prompt;
mod reader;
mod server;
mod shapes;
mod tenants;
#[cfg(test)]
mod tests;
mod variables;
mod webhooks;
mod writing;
mod yaml;

use std::path::Path;

pub(crate) use agent::*;
pub(crate) use auth::{
    AgentDetails, Auth, AuthOptions, CorsOptions, JwtOptions, KeyDigest, KeyOptions, NoAuth, Origin,
};
pub(crate) use changes::{FileVersions, Sources, needing_a_restart};
pub(crate) use crons::CronOptions;
pub(crate) use fault::{Faults, FieldFaults, Position, Warnings, choices};
pub(crate) use limits::Limits;
pub(crate) use middleware::{MiddlewareEntry, MiddlewareOptions, middleware_key};
pub(crate) use node::Node;
pub(crate) use profiles::*;
pub(crate) use prompt::{ProgramFile, Prompt};
use schemars::JsonSchema;
use serde::Deserialize;
pub(crate) use server::{AuditOptions, BlobsOptions, DatabaseOptions, RunsOptions};
pub(crate) use shapes::{Either, Joined, Located, Named, OneOrList, names_in};
pub(crate) use webhooks::{ApprovalWebhook, Markup, WebhookOptions};
pub(crate) use writing::to_yaml;

use self::{expansions::Expansions, variables::Environment};
use crate::{
    base::Secret,
    domain::Quota,
    model::{Price, ProviderOptions},
    oauth::ConnectionOptions,
    python::PythonOptions,
    tools::{McpServerOptions, ToolOptions},
};

/// The config of a harnessd server.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// The address to serve on. Default: `127.0.0.1:8123`.
    pub listen: Option<String>,
    /// The URL at which others reach this server, which callbacks and sign-ins come back to.
    pub public_url: Option<Located<String>>,
    /// A `sqlite:` or `postgres:` URL. Default: a SQLite file. That is `harnessd.db`, and a relative path starts from
    /// the working directory.
    pub database_url: Option<Secret>,
    /// Who may use the server. Without it, the server is for this machine only.
    pub auth: Option<Auth>,
    /// Which other sites' pages may call the server.
    pub cors: CorsOptions,
    /// What a client may ask of the server.
    pub limits: Limits,
    /// What each tenant or each person may use, over all their runs.
    pub quotas: Vec<Located<Quota>>,
    /// How to use Postgres.
    pub database: DatabaseOptions,
    /// The object store for durable workspaces. Default: they are kept in the database.
    pub blobs: Option<BlobsOptions>,
    /// How this node works on runs.
    pub runs: RunsOptions,
    /// Where webhooks may go.
    pub webhooks: WebhookOptions,
    /// How long the audit record is kept.
    pub audit: AuditOptions,
    /// Where models are served, by the name before the colon in `provider:model`.
    pub providers: Named<ProviderOptions>,
    /// What a million tokens cost, by `provider:model`.
    pub prices: Named<Price>,
    /// How to build models, by `provider` or `provider:model`.
    pub provider_profiles: Named<ProviderProfile>,
    /// How agents behave on a model, by `provider` or `provider:model`. Where profiles merge, a later text wins,
    /// mappings merge by key, and lists are joined.
    pub harness_profiles: Named<HarnessProfile>,
    /// How Python tools and middleware are run.
    pub python: Option<Located<PythonOptions>>,
    /// The services that each person signs in to, by name. An HTTP tool names one as its `connection`.
    pub connections: Named<ConnectionOptions>,
    /// Tools that call a URL, run a program or Python code, or are run by the client, by name.
    pub tools: Named<ToolOptions>,
    /// MCP servers, by name. An agent gets a server's tools by listing it under `tools`. The key may be written
    /// `mcpServers`.
    #[serde(alias = "mcpServers")]
    pub mcp_servers: Named<McpServerOptions>,
    /// The agents, by name. It is required. A name is letters and digits, with `_`, `-` or `.` between them.
    pub agents: Named<AgentConfig>,
    /// Runs on a schedule, by name.
    pub crons: Named<CronOptions>,
    #[serde(skip)]
    pub expansions: Expansions,
    #[serde(skip)]
    pub warnings: Warnings,
    /// All of it, as it was written.
    #[serde(skip)]
    pub tree: Node,
}

/// Reads a file, or each one in a folder, by the same rules as a config.
pub(crate) fn read_each<T: serde::de::DeserializeOwned>(path: &Path, faults: &mut Faults) -> Vec<T> {
    let files = faults.accept(&Position::of_file(path), yaml::files_at(path)).unwrap_or_default();
    let read =
        |file: &std::path::PathBuf| reader::read(&yaml::read(file, &|name| std::env::var(name).ok(), faults)?, faults);
    files.iter().filter_map(read).collect()
}

impl Config {
    /// As much of a file or a folder of files as is sound, so that the compiler can add its own faults
    /// to the list. With no path, it is the built-in config.
    pub fn read(path: Option<&Path>) -> (Option<Self>, Faults) {
        let environment = |name: &str| std::env::var(name).ok();
        match path {
            Some(path) => Self::from_tree(&environment, |faults| yaml::read(path, &environment, faults)),
            None => Self::parse(include_str!("built_in.yaml"), &environment),
        }
    }

    pub fn parse(text: &str, environment: Environment<'_>) -> (Option<Self>, Faults) {
        Self::from_tree(environment, |faults| yaml::parse(text, Path::new("built-in"), environment, faults))
    }

    /// What is written for each agent, and for each subagent at any depth.
    pub fn behaviours(&self) -> impl Iterator<Item = &Behaviour> {
        let mut pending: Vec<_> = self.agents.iter().map(|(_, agent)| &agent.rest).collect();
        std::iter::from_fn(move || {
            let behaviour = pending.pop()?;
            pending.extend(behaviour.subagents.iter().map(|subagent| &subagent.rest));
            Some(behaviour)
        })
    }

    fn from_tree(
        environment: Environment<'_>,
        tree: impl FnOnce(&mut Faults) -> Option<Node>,
    ) -> (Option<Self>, Faults) {
        let mut faults = Faults::default();
        let Some(root) = tree(&mut faults) else { return (None, faults) };
        let config = reader::read::<Self>(&root, &mut faults);
        let config = config.map(|config| Self {
            expansions: Expansions::of(&root, environment),
            warnings: braces::idle_braces(&root, &config)
                .into_iter()
                .chain(claims::unknown_claims(&root, &config))
                .chain(tenants::mixed_tenants(&root, &config))
                .chain(tenants::unknown_tenants(&root, &config))
                .collect(),
            tree: root.clone(),
            ..config
        });
        if faults.is_empty() && config.iter().all(|config| config.agents.names().next().is_none()) {
            faults.add(root.under("agents").position(), "there are no agents; declare one under `agents`");
        }
        // A secret that is written but cannot be read has a fault of its own.
        let lacks_secret = root.under("webhooks").get("secret").is_none_or(Node::is_null);
        if lacks_secret && config.iter().any(|config| !config.webhooks.allow.is_empty()) {
            faults.add(root.under("webhooks").position(), "webhooks are signed; add the key as `secret`");
        }
        config.iter().for_each(|config| auth::check(config, &mut faults));
        (config, faults)
    }
}
