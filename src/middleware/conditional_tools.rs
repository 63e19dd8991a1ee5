//! Tools that a run gets only if a condition holds.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, ScriptFault};
use crate::{
    agent::{Offer, Services, ToolSource},
    domain::RunInfo,
};

/// A condition on a run, with its source.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub(crate) struct RunCondition(String, Arc<Condition>);

impl TryFrom<String> for RunCondition {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        match Condition::compile(&source, &["claims", "context", "tenant", "user"]) {
            Ok(condition) => Ok(Self(source, condition.into())),
            Err(ScriptFault { message, .. }) => Err(format!(
                r#"{message}; write a condition on `claims`, `context`, `tenant` and `user`, such as `claims.plan == "pro"`"#
            )),
        }
    }
}

impl From<RunCondition> for String {
    fn from(condition: RunCondition) -> Self {
        condition.0
    }
}

/// An entry of an agent's `tools` that has a `when`.
pub(crate) struct ConditionalTools {
    pub when: RunCondition,
    pub tools: Guarded,
}

pub(crate) enum Guarded {
    /// They are in the agent's toolbox, so that they keep their place in it.
    Compiled(Vec<String>),
    /// It is not even asked unless the condition holds.
    Server(Arc<dyn ToolSource>),
}

#[async_trait]
impl ToolSource for ConditionalTools {
    async fn offer(&self, run: &RunInfo, services: &dyn Services) -> Offer {
        let RunCondition(source, condition) = &self.when;
        let holds = condition.holds_in_time(run.condition_variables()).await;
        // A field that a run's context lacks is the usual cause, and no fault.
        let holds = holds.inspect_err(|fault| tracing::debug!(run = %run.id, "`{source}` counts as false: {fault}"));
        match (&self.tools, holds.unwrap_or(false)) {
            (Guarded::Server(server), true) => server.offer(run, services).await,
            (Guarded::Compiled(names), false) => Offer { withheld: names.clone(), ..Offer::default() },
            (Guarded::Server(_), false) | (Guarded::Compiled(_), true) => Offer::default(),
        }
    }

    fn expect(&self, name: &str) -> bool {
        matches!(&self.tools, Guarded::Server(server) if server.expect(name))
    }
}
