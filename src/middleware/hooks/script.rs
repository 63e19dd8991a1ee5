//! Hooks that are functions of a Rhai script.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Hooks, OnError, Point, Responder, Settings};
use crate::{
    agent::Gate,
    base::{OptionFault, Secret},
    fairness::offload_with_deadline,
    middleware::{
        ScriptFault, ToolNames,
        scripting::{Program, SCRIPT_TIME, until},
    },
};

/// A middleware whose hooks are the functions of a Rhai script.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScriptOptions {
    /// Its name in stacks and graphs.
    pub name: String,
    /// The script. Functions other than hooks must be `private`, so that a misspelt hook is a fault. Write Rhai's
    /// `${x}` as `$${x}`, or it is an environment variable.
    pub source: Option<Secret>,
    /// Or the file that holds it.
    pub file: Option<PathBuf>,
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

impl ScriptOptions {
    /// A relative path starts from `folder`, that of the config file.
    pub fn text(&self, folder: &Path) -> Result<String, OptionFault> {
        match (&self.source, &self.file) {
            (Some(source), None) => Ok(source.expose().to_owned()),
            (None, Some(file)) => std::fs::read_to_string(folder.join(file))
                .map_err(|cause| OptionFault::new("file", format!("cannot read {}: {cause}", file.display()))),
            _ => Err(OptionFault::new("", "a script needs exactly one of `source` and `file`")),
        }
    }

    pub fn build(&self, folder: &Path, gate: Arc<dyn Gate>) -> Result<Hooks, OptionFault> {
        let fault = |message| OptionFault::new(if self.file.is_some() { "file" } else { "source" }, message);
        let program = Program::compile(&self.text(folder)?).map_err(|cause| fault(cause.to_string()))?;
        let points = program.functions().map(|(name, parameters)| match Point::named(name) {
            Some(point) if parameters == 1 => Ok(point),
            Some(_) => Err(fault(format!("`{name}` must take one parameter, the run"))),
            None => Err(fault(format!("`{name}` is no hook; make it a `private fn`, or use: {}", Point::names()))),
        });
        let mut points = points.collect::<Result<Vec<_>, _>>()?;
        points.sort_by_key(|point| *point as u8);
        let Self { name, tools, last_messages, on_error, .. } = self.clone();
        Hooks::new(Settings { name, points, tools, last_messages, on_error }, Script(program.into()), gate)
    }
}

struct Script(Arc<Program>);

#[async_trait]
impl Responder for Script {
    /// Never tried on the spot first, since a script may print.
    async fn answer(&self, point: Point, input: Value) -> Result<Value, String> {
        let program = self.0.clone();
        let ran =
            offload_with_deadline(SCRIPT_TIME, move |deadline| until(deadline, || program.call(point.name(), &input)));
        ran.await.map_err(ScriptFault::from).flatten().map_err(|fault| fault.to_string())
    }
}
