//! Which of its agent's tools a model's program may call, and how the model is told of them.

use globset::GlobSet;

use super::EVAL_TOOL;
use crate::{
    agent::{TASK_TOOL, Toolbox},
    interpreter::signature,
};

const OF_TOOLS: &str = "A program can `await` these tools, also by their names in camel case. A result that is JSON \
     comes already parsed, and any other as a string. `read_file` gives the whole text. A call that fails or is refused \
     throws. Start independent calls together. When the program ends, calls that have not begun are dropped, so use \
     `Promise.allSettled` for calls with side effects. A call that loses a `Promise.race` may still run, unless you \
     `.cancel()` its promise.";

const OF_SUBAGENTS: &str = "`await task({ description: string, subagentType: string, responseSchema?: object })` runs a \
     subagent. It gives the report as a string, or a value that fits the JSON Schema if there is one.";

#[derive(Clone)]
pub(crate) struct Callable {
    pub tools: GlobSet,
    pub subagents: bool,
}

impl Callable {
    pub(in crate::agent) fn has(&self, tool: &str) -> bool {
        match tool {
            EVAL_TOOL => false,
            TASK_TOOL => self.subagents,
            _ => self.tools.is_match(tool),
        }
    }

    /// What follows the description of `eval`.
    pub(in crate::agent) fn describe(&self, toolbox: &Toolbox) -> String {
        let names = toolbox.names().filter(|name| self.has(name) && *name != TASK_TOOL);
        let specs = names.filter_map(|name| toolbox.spec(name));
        let signatures: Vec<_> = specs.map(|spec| signature(spec.name(), spec.parameters())).collect();
        let mut text = String::new();
        if !signatures.is_empty() {
            text += &format!("\n\n{OF_TOOLS}\n{}", signatures.join("\n"));
        }
        if self.subagents && toolbox.spec(TASK_TOOL).is_some() {
            text += &format!("\n\n{OF_SUBAGENTS}");
        }
        text
    }
}
