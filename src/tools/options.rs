//! What the config can say about a tool, and the tool that comes of it.

use std::{path::Path, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Faults, OnUnknown, check_tool_name,
    command::{CommandOptions, Program},
    declared::{Action, CALLBACK_URL, Declared},
    http::{HttpOptions, Request},
    python::Function,
    waiting::ClientTool,
};
use crate::{
    agent::{Schema, Tool, ToolEffect},
    base::{Object, OptionFault, Seconds},
    files::SaveTo,
    model::{ToolSpec, portable_name},
    python::{FoundTools, Python},
};

const DEFAULT_CALLBACK_SECONDS: u64 = 24 * 3600;
const ONE_KIND: &str = "a tool needs exactly one of `http` and `command`, or else `python` or `client: true`";

/// A tool that calls a URL, runs a program or Python code, or is run by the client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolOptions {
    /// What it does and when to use it, for the model. A Python tool's default is its docstring.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub description: Option<String>,
    /// The JSON Schema of its arguments, an object. Default: it takes none.
    pub parameters: Option<Object>,
    /// The request that it makes.
    pub http: Option<HttpOptions>,
    /// With `http`: the entry of `connections` whose token for the run's owner is sent, as `Authorization: Bearer
    /// TOKEN`. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// The program that it runs.
    pub command: Option<CommandOptions>,
    /// The Python function, LangChain tool or list of them that it is, as `module:name`. It takes no `parameters`. For
    /// a list, the other keys apply to each tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<String>,
    /// With `python`: seconds until a call is stopped. Default: `python.timeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Seconds>,
    /// The user's application runs it, and the run waits for its result. Default: false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub client: bool,
    /// The request or the program only starts some work, whose result is posted to `{callback_url}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<CallbackOptions>,
    /// The agent's file that the result is written to, such as `/out/{name}.png`. The model gets the path. A result
    /// over the tool's size limit or the backend's `max_file_size_mb` is an error.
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

impl ToolOptions {
    /// Only a list of Python tools gives more than one. Relative paths start from `folder`, that of the config file.
    /// `python` is `None` if the interpreter has a fault of its own. A fault in the name has no field.
    pub fn build(
        &self,
        name: &str,
        folder: &Path,
        python: Option<&Arc<Python>>,
    ) -> Result<Vec<Arc<dyn Tool>>, Vec<OptionFault>> {
        let mut faults = Faults::default();
        faults.check("", check_tool_name(name));
        if self.idempotent && self.on_unknown == OnUnknown::Ask {
            faults.add("on_unknown", "an idempotent tool is sent again without asking; remove one of the two");
        }
        match (&self.connection, &self.http) {
            (Some(_), Some(http)) => faults.leave_authorization_out("http.headers", &http.headers),
            (Some(_), None) => faults.add("connection", "only an `http` tool is sent a token; remove this"),
            (None, _) => {}
        }
        let tools = match &self.python {
            Some(reference) => python.and_then(|python| self.written_in_python(name, reference, python, &mut faults)),
            None => self.described_here(name, folder, &mut faults).map(|tool| vec![tool]),
        };
        tools.filter(|_| faults.0.is_empty()).ok_or(faults.0)
    }

    fn described_here(&self, name: &str, folder: &Path, faults: &mut Faults) -> Option<Arc<dyn Tool>> {
        let parameters = self.parameters.clone().map_or(json!({ "type": "object", "properties": {} }), Value::from);
        if parameters.get("type").is_some_and(|kind| kind != "object") {
            faults.add("parameters.type", "a tool's arguments are an object, so this must be `object`");
        }
        faults.check("parameters", Schema::new(parameters.clone()));
        if self.description.is_none() {
            faults.add("description", "it is missing; add it, since the model chooses a tool by it");
        }
        if self.timeout.is_some() {
            faults.add("timeout", "this is for a Python tool; set it under `http` or `command`");
        }
        let spec = ToolSpec::new(name, self.description.as_deref().unwrap_or_default(), parameters);
        if self.client {
            self.check_for_client(faults);
            return Some(Arc::new(ClientTool(spec)));
        }
        let mut names = parameter_names(&spec);
        names.extend(self.callback.as_ref().map(|_| CALLBACK_URL));
        let action = match (&self.http, &self.command) {
            (Some(http), None) => Request::new(http, &names, self.callback.is_some(), faults).map(Action::Http),
            (None, Some(command)) => Program::new(command, &names, folder, faults).map(Action::Command),
            _ => {
                faults.add("", ONE_KIND);
                None
            }
        };
        self.declared(spec, action, faults)
    }

    fn written_in_python(
        &self,
        name: &str,
        reference: &str,
        python: &Arc<Python>,
        faults: &mut Faults,
    ) -> Option<Vec<Arc<dyn Tool>>> {
        if self.http.is_some() || self.command.is_some() || self.client {
            faults.add("", ONE_KIND);
        }
        if self.parameters.is_some() {
            faults.add("parameters", "a Python tool's parameters are read from its code; remove them");
        }
        let FoundTools { tools, own_names } = faults.check("python", python.tools(reference))?;
        if self.description.is_some() && tools.len() != 1 {
            faults.add("description", "the tools of a list each have their own; remove it");
        }
        let built = tools.iter().map(|found| {
            let name = if *own_names { portable_name(&found.name) } else { name.into() };
            let description = self.description.as_ref().unwrap_or(&found.description);
            if description.trim().is_empty() {
                faults
                    .add("python", format!("`{name}` has no docstring; add one, since the model chooses a tool by it"));
            }
            faults.check("python", Schema::new(found.parameters.clone()).map_err(|fault| format!("`{name}`: {fault}")));
            let timeout = self.timeout.map_or(python.timeout, |seconds| seconds.0);
            let function =
                Function { python: python.clone(), reference: reference.to_owned(), found: found.clone(), timeout };
            self.declared(
                ToolSpec::new(name, description, found.parameters.clone()),
                Some(Action::Python(function)),
                faults,
            )
        });
        built.collect()
    }

    /// Without an action, which has had a fault, it only looks for further faults.
    fn declared(&self, spec: ToolSpec, action: Option<Action>, faults: &mut Faults) -> Option<Arc<dyn Tool>> {
        let names = parameter_names(&spec);
        let save_to = self.save_to.as_ref().and_then(|path| faults.check("save_to", SaveTo::parse(path, &names)));
        if self.callback.is_some() {
            self.check_for_callback(&names, faults);
        }
        let (effect, serial, connection) = (self.effect(), self.serial, self.connection.clone());
        Some(Arc::new(Declared { spec, effect, serial, connection, action: action?, save_to }))
    }

    /// The `save_to` of one of its tools, if it has a sound one.
    pub fn destination(&self, tool: &ToolSpec) -> Option<SaveTo> {
        SaveTo::parse(self.save_to.as_ref()?, &parameter_names(tool)).ok()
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

fn parameter_names(tool: &ToolSpec) -> Vec<&str> {
    tool.parameters()["properties"].as_object().into_iter().flatten().map(|(name, _)| &**name).collect()
}
