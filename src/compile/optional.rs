//! The middleware that an agent has only if it lists them.

use std::sync::Arc;

use super::{Compiler, model};
use crate::{
    agent::{Gate, Middleware},
    base::OptionFault,
    config::{Located, Node},
    middleware::{
        ContextEditing, Eval, Grader, InterpreterOptions, ModelFallback, ModelFallbackOptions, PythonHookOptions,
        Rubric, RubricOptions, ScriptOptions, ToolCallLimit, ToolCallLimitOptions, ToolNames, ToolRetry,
        ToolRetryOptions, ToolSearch, WebhookHookOptions,
    },
    model::Model,
};

/// Builds one entry of a `middleware` list. Each method gives `None` if the options have a fault.
pub(super) struct Listed<'a, 'c> {
    pub compiler: &'a mut Compiler<'c>,
    /// Where the options are written.
    pub at: &'a Node,
}

type Built = Option<Arc<dyn Middleware>>;

impl Listed<'_, '_> {
    /// Reports a fault at its place in the options.
    pub fn accept(self, built: Result<impl Middleware + 'static, OptionFault>) -> Built {
        Some(Arc::new(self.compiler.faults.accept_options(self.at, built)?))
    }

    pub fn tool_call_limit(self, options: &ToolCallLimitOptions) -> Built {
        if let Some(tool) = &options.tool_name {
            self.compiler.catalog.mention(&located(tool, self.at.under("tool_name")));
        }
        self.accept(ToolCallLimit::new(options))
    }

    pub fn tool_retry(self, options: &ToolRetryOptions) -> Built {
        mention(self.compiler, options.tools.as_ref(), self.at.under("tools"));
        self.accept(ToolRetry::new(options))
    }

    pub fn model_fallback(self, options: &ModelFallbackOptions) -> Built {
        let names = items(&options.models, self.at.under("models"));
        let models = names.map(|name| model::named(self.compiler, &name).model).collect();
        self.accept(ModelFallback::new(options, models))
    }

    pub fn context_editing(self, editing: &ContextEditing) -> Built {
        mention(self.compiler, Some(&editing.exclude_tools), self.at.under("exclude_tools"));
        Some(Arc::new(editing.clone()))
    }

    pub fn tool_search(self, search: &ToolSearch) -> Built {
        mention(self.compiler, Some(&search.searchable_tools), self.at.under("searchable_tools"));
        self.accept(search.clone().checked())
    }

    pub fn rubric(self, options: &RubricOptions) -> Built {
        let model = model::named(self.compiler, &located(&options.model, self.at.under("model"))).model;
        Some(Arc::new(Rubric::new(options, grader(self.compiler, model, options, self.at))))
    }

    pub fn interpreter(self, options: &InterpreterOptions) -> Built {
        mention(self.compiler, Some(&options.tools), self.at.under("tools"));
        Some(Arc::new(Eval))
    }

    pub fn script(self, options: &ScriptOptions, gate: Arc<dyn Gate>) -> Built {
        mention(self.compiler, options.tools.as_ref(), self.at.under("tools"));
        let built = options.build(self.at.position().folder(), gate);
        self.accept(built)
    }

    pub fn webhook(self, options: &WebhookHookOptions, gate: Arc<dyn Gate>) -> Built {
        mention(self.compiler, options.tools.as_ref(), self.at.under("tools"));
        self.accept(options.build(gate))
    }

    pub fn python(self, options: &PythonHookOptions, gate: Arc<dyn Gate>) -> Built {
        mention(self.compiler, options.tools.as_ref(), self.at.under("tools"));
        let built = options.build(self.compiler.python.as_ref()?, gate);
        self.accept(built)
    }
}

fn grader(compiler: &mut Compiler<'_>, model: Arc<dyn Model>, options: &RubricOptions, at: &Node) -> Grader {
    let mut grader = Grader::new(model, options.system_prompt.as_deref());
    for name in items(&options.tools, at.under("tools")) {
        if !grader.add_tool(&name, compiler.catalog.tool(&name)) {
            let remedy = "use `ls`, `read_file`, `glob`, `grep` or a tool that is declared `idempotent`";
            compiler.faults.add(name.position(), format!("a grader cannot have `{name}`; {remedy}"));
        }
    }
    grader
}

/// Has the names without a wildcard checked for spelling.
fn mention(compiler: &mut Compiler<'_>, tools: Option<&ToolNames>, list: &Node) {
    let names = items(tools.map_or(&[], ToolNames::written), list);
    names.filter(|name| !name.contains(['*', '?', '[', '{'])).for_each(|name| compiler.catalog.mention(&name));
}

fn items<'a>(names: &'a [String], list: &'a Node) -> impl Iterator<Item = Located<String>> + 'a {
    names.iter().enumerate().map(|(index, name)| located(name, list.under(&index.to_string())))
}

fn located(name: &str, node: &Node) -> Located<String> {
    Located { value: name.to_owned(), node: node.clone() }
}
