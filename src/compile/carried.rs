//! What a reloaded registry takes over from the one before, because it counts or connects across runs.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use crate::{
    agent::{CallLimits, ToolSource},
    config::{Auth, Config},
    interpreter::Interpreters,
    model::Providers,
    tools::McpServerOptions,
};

pub(super) struct Carried {
    pub node: NodeSettings,
    pub providers: Providers,
    /// By name.
    pub mcp_servers: HashMap<String, McpServer>,
}

/// What agents take from the settings that change only at a restart.
#[derive(Clone)]
pub(super) struct NodeSettings {
    pub call_limits: CallLimits,
    pub interpreters: Arc<Interpreters>,
    pub records_requests: bool,
}

pub(super) struct McpServer {
    pub options: McpServerOptions,
    /// That of the file that declares it.
    pub folder: PathBuf,
    /// It holds the connections.
    pub source: Arc<dyn ToolSource>,
}

impl NodeSettings {
    pub fn new(config: &Config) -> Self {
        let has_identities = matches!(config.auth, Some(Auth::Mapping(_)));
        Self {
            call_limits: CallLimits::new(config.limits.parallel_calls, config.limits.memory_bytes() / 2),
            interpreters: Interpreters::new(config.limits.programs, has_identities).into(),
            records_requests: config.runs.record_requests,
        }
    }
}
