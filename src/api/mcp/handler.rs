//! What `rmcp` asks of a server: who it is, its tools, and their calls.

use std::{borrow::Cow, sync::Arc};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use serde_json::json;
use tokio::sync::mpsc;

use super::call::{self, Call};
use crate::{
    api::{Api, ApiResult, Caller, error::is_mendable},
    compile::Registered,
    fairness::RequestScope,
    model::set_property,
    service::ServiceError,
};

/// The revision in which each request stands alone.
pub(super) const CURRENT: ProtocolVersion = ProtocolVersion::V_2026_07_28;
/// Newest first. Older ones had no streamable HTTP.
pub(super) static VERSIONS: [ProtocolVersion; 4] =
    [CURRENT, ProtocolVersion::V_2025_11_25, ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2025_03_26];

/// Serves one request.
#[derive(Clone)]
pub(super) struct Handler {
    pub api: Api,
    pub caller: Caller,
    /// `rmcp` calls from a task of its own, whose work must still count as the caller's.
    pub request: Arc<RequestScope>,
    /// Tells the route that a call has its run, or of a refusal that needs an HTTP status, such as a quota's.
    pub began: mpsc::Sender<ApiResult<()>>,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("harnessd", env!("CARGO_PKG_VERSION")))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(&VERSIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let agents = self.api.service.agents(&self.caller.scope);
        let available = agents.iter().filter(|known| known.unavailable.is_none());
        Ok(ListToolsResult::with_all_items(available.map(|known| tool_of(known)).collect()))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if self.api.service.agent(&self.caller.scope, &params.name).is_err() {
            return Err(ErrorData::invalid_params(format!("there is no tool named `{}`", params.name), None));
        }
        // In the current revision, a client cancels a call by hanging up.
        let cancels = context.protocol_version() == Some(CURRENT);
        let result = context.ct.run_until_cancelled(self.request.enter(self.call(params, cancels))).await;
        result.unwrap_or_else(|| Err(ErrorData::internal_error("the client has gone", None))).map(Into::into)
    }
}

impl Handler {
    async fn call(&self, params: CallToolRequestParams, cancels: bool) -> Result<CallToolResult, ErrorData> {
        let arguments = params.arguments.unwrap_or_default();
        let call = match Call::begin(self.api.clone(), &self.caller, &params.name, arguments, cancels).await {
            Ok(call) => call,
            // The model that made the call can mend these, so they are its result.
            Err(fault) if is_mendable(&fault) => return Ok(call::failure(&fault.to_string())),
            Err(refusal) => {
                let error = ErrorData::internal_error(refusal.to_string(), None);
                self.began.try_send(Err(refusal)).ok();
                return Err(error);
            }
        };
        self.began.try_send(Ok(())).ok();
        let thread = call.thread();
        call.result().await.inspect_err(ServiceError::log).map_err(|error| {
            let advice = "the run goes on, and a call with only its `thread_id` gets the result";
            ErrorData::internal_error(format!("{error}; {advice}: {thread}"), Some(json!({ "thread_id": thread })))
        })
    }
}

fn tool_of(Registered { agent, description, .. }: &Registered) -> Tool {
    let mut schema = json!({
        "type": "object",
        "properties": {
            "message": {
                "type": "string",
                "description": "What to say to the agent. Leave it out to get the thread's latest result.",
            },
            "thread_id": {
                "type": "string",
                "description": "The UUID of a conversation to go on with. Leave it out to start one.",
            },
        },
        "additionalProperties": false,
    });
    if let Some(context) = &agent.context_schema {
        set_property(&mut schema, "context", context.source());
    }
    let description = description.clone().unwrap_or_else(|| format!("Ask the agent `{}`.", agent.name));
    Tool::new(agent.name.clone(), description, rmcp::model::object(schema))
}
