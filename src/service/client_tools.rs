//! Checking the tools that a run brings.

use super::{Result, ServiceError};
use crate::{
    agent::{Agent, Schema},
    domain::{ClientToolSpec, json_bytes},
    fairness::offload_if_large,
    tools::check_tool_name,
};

/// As many as the strictest provider takes in one request.
const MAX_TOOLS: usize = 128;

/// Each run that resumes this one stores them again, and so does each of its waits.
const MAX_BYTES: usize = 256 << 10;

pub(super) async fn check(agent: &Agent, tools: &[ClientToolSpec]) -> Result<()> {
    let bytes = json_bytes(&tools);
    if tools.len() > MAX_TOOLS || bytes > MAX_BYTES {
        let most = MAX_BYTES >> 10;
        return Err(ServiceError::invalid(format!("`tools` can have at most {MAX_TOOLS} tools and {most} KiB")));
    }
    let check_each = || {
        (tools.iter().enumerate()).try_for_each(|(at, tool)| {
            check_one(agent, tool, &tools[..at])
                .map_err(|fault| ServiceError::invalid(format!("`tools[{at}]`: {fault}")))
        })
    };
    offload_if_large(bytes, check_each).await
}

fn check_one(agent: &Agent, tool: &ClientToolSpec, earlier: &[ClientToolSpec]) -> Result<(), String> {
    let ClientToolSpec { name, parameters, .. } = tool;
    check_tool_name(name)?;
    if agent.tools.spec(name).is_some() || agent.tools.excluded.contains(name) {
        Err(format!("`{}` has a tool named `{name}`; rename this one", agent.name))
    } else if earlier.iter().any(|other| other.name == *name) {
        Err(format!("`{name}` is listed twice; keep one"))
    } else if parameters.get("type").is_some_and(|kind| kind != "object") {
        Err("a tool's arguments are an object, so `parameters.type` must be `object`".to_owned())
    } else {
        Schema::new(parameters.clone().into()).map(drop).map_err(|fault| format!("`parameters`: {fault}"))
    }
}
