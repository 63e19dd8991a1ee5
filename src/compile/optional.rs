//! The middleware that an agent has only if it lists them.

use std::sync::Arc;

use super::{Compiler, model};
use crate::{
    agent::Middleware,
    base::OptionFault,
    config::{Located, MiddlewareOptions, Node},
    middleware::{
        Grader, ModelCallLimit, ModelFallback, ModelRetry, Pii, Rubric, RubricOptions, ToolCallLimit, ToolNames,
        ToolRetry,
    },
    model::Model,
};

/// `at` is where the options are written. `None` if they have a fault, or are of another kind of middleware.
pub(super) fn build(
    compiler: &mut Compiler<'_>,
    options: &MiddlewareOptions,
    at: &Node,
) -> Option<Arc<dyn Middleware>> {
    fn shared(built: Result<impl Middleware + 'static, OptionFault>) -> Result<Arc<dyn Middleware>, OptionFault> {
        built.map(|middleware| Arc::new(middleware) as _)
    }

    let built = match options {
        MiddlewareOptions::ModelCallLimit(options) => shared(ModelCallLimit::new(options)),
        MiddlewareOptions::ToolCallLimit(options) => {
            options.tool_name.iter().for_each(|tool| compiler.catalog.mention(&located(tool, at.under("tool_name"))));
            shared(ToolCallLimit::new(options))
        }
        MiddlewareOptions::ModelRetry(options) => shared(ModelRetry::new(options)),
        MiddlewareOptions::ToolRetry(options) => {
            mention(compiler, options.tools.as_ref(), at.under("tools"));
            shared(ToolRetry::new(options))
        }
        MiddlewareOptions::ModelFallback(options) => {
            let models = items(&options.models, at.under("models")).map(|name| model::named(compiler, &name).model);
            shared(ModelFallback::new(options, models.collect()))
        }
        MiddlewareOptions::Pii(options) => shared(Pii::new(options)),
        MiddlewareOptions::ContextEditing(editing) => {
            mention(compiler, Some(&editing.exclude_tools), at.under("exclude_tools"));
            shared(Ok(editing.clone()))
        }
        MiddlewareOptions::ToolSearch(search) => {
            mention(compiler, Some(&search.searchable_tools), at.under("searchable_tools"));
            shared(search.clone().checked())
        }
        MiddlewareOptions::Rubric(options) => {
            let model = model::named(compiler, &located(&options.model, at.under("model"))).model;
            shared(Ok(Rubric::new(options, grader(compiler, model, options, at))))
        }
        MiddlewareOptions::Script(options) => {
            mention(compiler, options.tools.as_ref(), at.under("tools"));
            shared(options.build(at.position().folder()))
        }
        MiddlewareOptions::Webhook(options) => {
            mention(compiler, options.tools.as_ref(), at.under("tools"));
            shared(options.build())
        }
        _ => return None,
    };
    compiler.faults.accept_options(at, built)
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
