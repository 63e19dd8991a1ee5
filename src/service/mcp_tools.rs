//! The tools that an agent's MCP servers have just now, which no compiled description can know.

use std::sync::Arc;

use super::{Result, Service};
use crate::{
    base::{RunId, ThreadId},
    domain::{RunInfo, RunSpec, Scope},
    model::ToolSpec,
};

pub(crate) struct McpTools {
    pub offered: Vec<Arc<ToolSpec>>,
    /// Those that the model must search for.
    pub hidden: Vec<Arc<ToolSpec>>,
    /// The servers that list nothing until the caller has signed in.
    pub needs_sign_in: Vec<String>,
}

impl Service {
    /// What a run of the caller's would get, if it had no context.
    pub async fn mcp_tools(&self, scope: &Scope, agent: &str) -> Result<McpTools> {
        let agent = self.agent(scope, agent)?.agent.clone();
        let spec = RunSpec { claims: scope.who.claims.clone(), ..RunSpec::of_agent(&agent.name) };
        // Always the same thread, so that a server with a session for each thread gets one more at most.
        let thread_id = ThreadId(uuid::Uuid::nil());
        let run = RunInfo { id: RunId::generate(), thread_id, owner: scope.owner.clone(), spec };
        let (tools, locked) = agent.tools_for(&run, self.node.services()).await;
        let is_added = |spec: &&Arc<ToolSpec>| agent.tools.spec(spec.name()).is_none();
        Ok(McpTools {
            offered: tools.offered().filter(is_added).cloned().collect(),
            hidden: tools.hidden().filter(is_added).cloned().collect(),
            needs_sign_in: locked.into_iter().map(|locked| locked.connection).collect(),
        })
    }
}
