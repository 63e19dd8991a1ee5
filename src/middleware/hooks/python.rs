//! Hooks that are functions of a Python module.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Hooks, OnError, Point, Responder, Settings};
use crate::{
    agent::Gate,
    base::{OptionFault, Seconds},
    middleware::ToolNames,
    python::{Python, Said},
};

/// A middleware whose hooks are the functions of a Python module.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PythonHookOptions {
    /// Its name in stacks and graphs.
    pub name: String,
    /// The module, such as `shop.policy`. Its functions that are named like hooks are the hooks. Each takes the run as
    /// a dict, and returns a dict or `None`.
    pub module: String,
    /// Seconds to wait for an answer. Default: 10.
    pub timeout: Option<Seconds>,
    /// The tools that `before_tool` and `after_tool` are asked about. Default: all.
    pub tools: Option<ToolNames>,
    /// How many of the newest messages a hook is given. Default: all.
    pub last_messages: Option<usize>,
    /// What a hook's failure means. Default: `refuse`.
    #[serde(default)]
    pub on_error: OnError,
    /// Every subagent has it too, at any depth, other than async subagents. Default: false.
    #[serde(default)]
    pub apply_to_subagents: bool,
}

impl PythonHookOptions {
    pub fn build(&self, python: &Arc<Python>, gate: Arc<dyn Gate>) -> Result<Hooks, OptionFault> {
        let names = python.hooks(&self.module).map_err(|fault| OptionFault::new("module", fault))?;
        let points = names.iter().filter_map(|name| Point::named(name)).collect();
        let Self { name, module, tools, last_messages, on_error, .. } = self.clone();
        let module = Module { python: python.clone(), name: module, timeout: Seconds::or(self.timeout, 10) };
        Hooks::new(Settings { name, points, tools, last_messages, on_error }, module, gate)
    }
}

struct Module {
    python: Arc<Python>,
    name: String,
    timeout: Duration,
}

#[async_trait]
impl Responder for Module {
    async fn answer(&self, point: Point, input: Value) -> Result<Value, String> {
        let mut order = json!({ "module": self.name, "name": point.name() });
        order["input"] = input;
        let mut call = self.python.begin().await?;
        let exchange = async {
            call.send("hook", &order).await;
            call.next().await
        };
        match timeout(self.timeout, exchange).await.map_err(|_| format!("it timed out after {:?}", self.timeout))?? {
            Said::Returned(answer) => Ok(answer),
            Said::Raised(exception) => Err(exception),
            Said::Emit(_) | Said::Read { .. } | Said::Write { .. } => Err("it gave no answer".to_owned()),
        }
    }
}
