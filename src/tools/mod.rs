//! Tools that the config declares: HTTP, command, client and MCP. And those that only wait.

mod body;
mod command;
mod http;
mod intake;
mod mcp;
mod saving;
mod waiting;

use std::{borrow::Cow, path::Path, sync::Arc};

use async_trait::async_trait;
use indexmap::IndexMap;
pub(crate) use mcp::McpServerOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::waiting::{RunTools, built_in};
use self::{
    command::{CommandOptions, Program},
    http::{HttpOptions, Request},
    intake::Intake,
    saving::Destination,
    waiting::ClientTool,
};
use crate::{
    agent::{Runtime, Schema, Tool, ToolEffect, ToolError, ToolOutput},
    base::{Object, OptionFault, Seconds, Secret, header},
    domain::{Template, Unfilled, Values},
    files::{Host, SaveTo},
    model::{ToolSpec, portable_name},
};

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const DEFAULT_OUTPUT_BYTES: usize = 10 << 20;
const DEFAULT_CALLBACK_SECONDS: u64 = 24 * 3600;

/// The argument that a tool with a callback is given beside the model's.
const CALLBACK_URL: &str = "callback_url";

/// A tool that calls a URL, runs a program, or is run by the client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolOptions {
    /// What it does and when to use it, for the model.
    pub description: String,
    /// The JSON Schema of its arguments, an object. Default: it takes none.
    pub parameters: Option<Object>,
    /// The request that it makes.
    pub http: Option<HttpOptions>,
    /// The program that it runs.
    pub command: Option<CommandOptions>,
    /// The user's application runs it, and the run waits for its result. Default: false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub client: bool,
    /// The request or the program only starts some work, whose result is posted to `{callback_url}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<CallbackOptions>,
    /// The agent's file that the result is written to, such as `/out/{name}.png`. The model gets the path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save_to: Option<String>,
    /// A call that a crash caught in flight is sent again, under the same key. Default: false.
    #[serde(default)]
    pub idempotent: bool,
    /// What happens to such a call if the tool is not idempotent. Default: `report`.
    #[serde(default)]
    pub on_unknown: OnUnknown,
    /// Its calls do not overlap with those of other serial tools in the run. Default: false.
    #[serde(default)]
    pub serial: bool,
}

/// How a tool's result comes back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CallbackOptions {
    /// Seconds after which the model is told that the outcome is unknown. Default: a day.
    pub timeout: Option<Seconds>,
}

/// What to do about a call that may or may not have had its effect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnUnknown {
    /// Tell the model that the outcome is unknown.
    #[default]
    Report,
    /// Ask a person whether to send it again.
    Ask,
}

impl OnUnknown {
    fn effect(self, idempotent: bool) -> ToolEffect {
        match self {
            _ if idempotent => ToolEffect::Idempotent,
            Self::Report => ToolEffect::Unrepeatable,
            Self::Ask => ToolEffect::AskToRepeat,
        }
    }
}

/// Refuses a name that some provider would.
pub(crate) fn check_tool_name(name: &str) -> Result<(), String> {
    if portable_name(name) != name {
        return Err(
            "a tool's name is up to 64 letters, digits, `_` and `-`, and starts with a letter or `_`".to_owned()
        );
    }
    Ok(())
}

impl ToolOptions {
    /// Relative paths start from `folder`, that of the config file. A fault in the name has no field.
    pub fn build(&self, name: &str, folder: &Path) -> Result<Arc<dyn Tool>, Vec<OptionFault>> {
        let mut faults = Faults::default();
        faults.check("", check_tool_name(name));
        let parameters = self.parameters.clone().map_or(json!({ "type": "object", "properties": {} }), Value::from);
        if parameters.get("type").is_some_and(|kind| kind != "object") {
            faults.add("parameters.type", "a tool's arguments are an object, so this must be `object`");
        }
        faults.check("parameters", Schema::new(parameters.clone()));
        if self.idempotent && self.on_unknown == OnUnknown::Ask {
            faults.add("on_unknown", "an idempotent tool is sent again without asking; remove one of the two");
        }
        if self.client {
            self.check_for_client(&mut faults);
            let tool = ClientTool(ToolSpec::new(name, &self.description, parameters));
            return if faults.0.is_empty() { Ok(Arc::new(tool)) } else { Err(faults.0) };
        }
        let mut names = self.parameter_names();
        let save_to = self.save_to.as_ref().and_then(|path| faults.check("save_to", SaveTo::parse(path, &names)));
        if self.callback.is_some() {
            self.check_for_callback(&names, &mut faults);
            names.push(CALLBACK_URL);
        }
        let action = match (&self.http, &self.command) {
            (Some(http), None) => Request::new(http, &names, self.callback.is_some(), &mut faults).map(Action::Http),
            (None, Some(command)) => Program::new(command, &names, folder, &mut faults).map(Action::Command),
            _ => {
                faults.add("", "a tool needs exactly one of `http` and `command`, or else `client: true`");
                None
            }
        };
        let Some(action) = action.filter(|_| faults.0.is_empty()) else { return Err(faults.0) };
        let spec = ToolSpec::new(name, &self.description, parameters);
        Ok(Arc::new(Declared { spec, effect: self.effect(), serial: self.serial, action, save_to }))
    }

    /// Its `save_to`, if it has a sound one.
    pub fn destination(&self) -> Option<SaveTo> {
        SaveTo::parse(self.save_to.as_ref()?, &self.parameter_names()).ok()
    }

    fn parameter_names(&self) -> Vec<&str> {
        let properties = self.parameters.as_ref().and_then(|schema| schema.get("properties")?.as_object());
        properties.into_iter().flatten().map(|(name, _)| &**name).collect()
    }

    fn effect(&self) -> ToolEffect {
        match &self.callback {
            Some(callback) => ToolEffect::Callback {
                timeout: Seconds::or(callback.timeout, DEFAULT_CALLBACK_SECONDS),
                idempotent: self.idempotent,
            },
            None => self.on_unknown.effect(self.idempotent),
        }
    }

    fn check_for_client(&self, faults: &mut Faults) {
        let about_sending = [
            ("http", self.http.is_some()),
            ("command", self.command.is_some()),
            ("callback", self.callback.is_some()),
            ("save_to", self.save_to.is_some()),
            ("idempotent", self.idempotent),
            ("on_unknown", self.on_unknown == OnUnknown::Ask),
            ("serial", self.serial),
        ];
        for (field, _) in about_sending.into_iter().filter(|(_, is_set)| *is_set) {
            faults.add(field, format!("the client runs this tool, so `{field}` does not apply; remove one of the two"));
        }
    }

    fn check_for_callback(&self, parameters: &[&str], faults: &mut Faults) {
        if parameters.contains(&CALLBACK_URL) {
            faults.add(
                "parameters",
                format!("with `callback`, the server fills in `{CALLBACK_URL}`; rename the parameter"),
            );
        }
        if self.save_to.is_some() {
            faults.add("save_to", "a result that comes by a callback cannot be saved; remove one of the two");
        }
        if self.on_unknown == OnUnknown::Ask {
            faults.add("on_unknown", "a call that a crash caught in flight waits for its callback; remove this");
        }
    }
}

struct Declared {
    spec: ToolSpec,
    effect: ToolEffect,
    serial: bool,
    action: Action,
    save_to: Option<SaveTo>,
}

enum Action {
    Http(Request),
    Command(Program),
}

#[async_trait]
impl Tool for Declared {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effect(&self) -> ToolEffect {
        self.effect
    }

    fn is_serial(&self) -> bool {
        self.serial
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let destination = Destination::new(self.save_to.as_ref(), args, runtime).await?;
        let mut args = Cow::Borrowed(args);
        if let Some(url) = runtime.callback_url() {
            args.to_mut().insert(CALLBACK_URL.to_owned(), url.into());
        }
        let (values, key) = (Values { args: &args, run: runtime.run() }, runtime.idempotency_key());
        let intake = Intake::new(runtime);
        match &self.action {
            Action::Http(request) => request.send(values, key, &intake, &destination).await,
            Action::Command(program) => program.run(values, key, &intake, &destination).await,
        }
    }
}

impl From<Unfilled> for ToolError {
    fn from(cause: Unfilled) -> Self {
        Self::Failed(format!("The tool did not run: {cause}."))
    }
}

/// Collects every fault of one entry.
#[derive(Default)]
struct Faults(Vec<OptionFault>);

impl Faults {
    fn add(&mut self, field: &str, message: impl Into<String>) {
        self.0.push(OptionFault::new(field, message));
    }

    fn check<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(field, message)).ok()
    }

    fn templates(&mut self, field: &str, texts: &IndexMap<String, Secret>, names: &[&str]) -> Vec<(String, Template)> {
        let parsed = texts.iter().filter_map(|(key, text)| {
            Some((key.clone(), self.check(&format!("{field}.{key}"), Template::parse(text.expose(), names))?))
        });
        parsed.collect()
    }

    fn headers(&mut self, field: &str, headers: &IndexMap<String, Secret>, names: &[&str]) -> Vec<(String, Template)> {
        for (name, value) in headers {
            self.check(&format!("{field}.{name}"), header(name, value.expose()).map_err(|fault| fault.message));
        }
        self.templates(field, headers, names)
    }
}
