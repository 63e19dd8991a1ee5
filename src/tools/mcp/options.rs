//! What the config can say about an MCP server.

use std::{num::NonZeroUsize, path::PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    base::{Seconds, Secret},
    oauth::OauthOptions,
    tools::OnUnknown,
};

/// An MCP server, in the shape that other MCP clients use: a `command` to start, or a `url`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct McpServerOptions {
    /// Default: `stdio` with a `command`, and `http` with a `url`.
    #[serde(rename = "type", alias = "transport")]
    pub transport: Option<Transport>,
    /// The program that serves over its standard input and output. Its standard error goes to the log.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Vec<Secret>,
    /// Its environment, beside `HOME`, `LANG`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`.
    pub env: IndexMap<String, Secret>,
    /// Fill in `{user}`, `{context.FIELD}` and the run's other variables in `env`. Default: false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub templates: bool,
    /// Where it runs. Default: the folder of the config file.
    pub cwd: Option<PathBuf>,
    /// The address of a streamable HTTP server.
    pub url: Option<Secret>,
    /// Sent with every request. `{user}`, `{context.FIELD}` and the run's other variables are filled in.
    pub headers: IndexMap<String, Secret>,
    /// Each person signs in, and their own token is sent. `{}` discovers how, and with `client_id`, `authorize_url` and
    /// `token_url` nothing is discovered. If the authorization server has forgotten a node's registration, ask for a
    /// new link. Default: nobody signs in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OauthOptions>,
    /// It is never started and offers no tools. Default: false.
    pub disabled: bool,
    /// Only these tools are offered, by the server's names for them. `*` is a wildcard. Default: all.
    pub include_tools: Option<Vec<String>>,
    /// These tools are not offered.
    pub exclude_tools: Vec<String>,
    /// Put before each tool's name. Characters that providers refuse become `_`, and a name that is then too long or
    /// taken ends in a hash. Default: the server's name and `_`.
    pub prefix: Option<String>,
    /// Who shares one connection, and so whatever state the server keeps. Runs whose headers, tokens or `env` differ
    /// never share one. Default: `user`.
    pub scope: Sharing,
    /// Seconds to connect and list the tools, or to wait for a free connection. After that a run goes without the
    /// server's tools. A 2026-07-28 server that takes over 10 seconds to start is started twice, so give it twice as
    /// long. Default: 30.
    pub connect_timeout: Option<Seconds>,
    /// Seconds after which a call is cancelled. Default: 120.
    pub timeout: Option<Seconds>,
    /// Seconds until a connection that no run uses is closed. Default: 600.
    pub idle_timeout: Option<Seconds>,
    /// The most connections at once on one node. The longest idle one makes room for a new one. If none is idle, owners
    /// take turns, and one who holds more may lose a connection, with its state, between two calls. Default: 100.
    pub max_connections: Option<NonZeroUsize>,
    /// Tools whose calls are sent again after a crash, by the server's names. `*` is a wildcard. The server's own hints
    /// are not trusted.
    pub idempotent_tools: Vec<String>,
    /// What happens to another tool's call that a crash caught in flight. Default: `report`.
    pub on_unknown: OnUnknown,
    /// Its calls do not overlap with those of other serial tools in the run. Default: false.
    pub serial: bool,
}

/// How an MCP server is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Transport {
    Stdio,
    Http,
    /// The same as `http`.
    #[serde(alias = "streamable_http", alias = "streamableHttp")]
    StreamableHttp,
}

/// Who shares a connection.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Scope")]
pub(crate) enum Sharing {
    /// The runs of one thread.
    Thread,
    /// The runs of one user.
    #[default]
    User,
    /// Everyone. Only for a server that keeps no state.
    Shared,
}
