//! From an entry of a stack to its middleware.

use std::sync::Arc;

use super::{
    Compiler,
    model::{self, ResolvedModel},
    optional::Listed,
    plan::Plan,
    profile::Profile,
    subagents::{self, Team},
};
use crate::{
    agent::Middleware,
    config::{Either, Located, MiddlewareEntry, MiddlewareOptions, names_in},
    files::Permissions,
    middleware::{
        Approvals, Filesystem, InterruptOptions, Memory, ModelCallLimit, ModelRetry, PatchToolCalls, Pii, Refusing,
        ResponseCache, Skills, StructuredResponse, Summarization, TodoList, ToolExclusion,
    },
};

/// What the earlier stages have made, for middleware to be built from.
pub(super) struct Parts<'a> {
    pub plan: &'a Plan,
    pub model: &'a ResolvedModel,
    pub profile: &'a Profile,
    pub team: &'a Team,
    pub approvals: Arc<Approvals>,
}

impl<'a> Parts<'a> {
    pub fn new(
        compiler: &mut Compiler<'_>,
        plan: &'a Plan,
        model: &'a ResolvedModel,
        profile: &'a Profile,
        team: &'a Team,
    ) -> Self {
        Self { plan, model, profile, team, approvals: approvals(compiler, plan).into() }
    }
}

fn approvals(compiler: &mut Compiler<'_>, plan: &Plan) -> Approvals {
    let permissions = plan.own.permissions.as_ref().and_then(|rules| {
        let permissions = compiler.faults.accept_options(&rules.node, Permissions::new(rules))?;
        compiler.faults.accept_options(&rules.node, permissions.check_enforceable(&plan.files))?;
        Some(permissions)
    });
    let interrupt_on = plan.own.interrupt_on.iter().flat_map(|entries| entries.iter()).map(|(tool, setting)| {
        compiler.catalog.mention(tool);
        let options = match &setting.value {
            Either::Short(asks) => asks.then(InterruptOptions::default),
            Either::Mapping(options) => {
                compiler.faults.accept_options(&setting.node, options.check()).map(|()| options.clone())
            }
        };
        (tool.value.clone(), options)
    });
    let interrupt_on = interrupt_on.collect();
    Approvals {
        interrupt_on,
        permissions: permissions.unwrap_or_default().into(),
        files: plan.files.clone(),
        destinations: compiler.catalog.destinations.clone(),
    }
}

/// `None` if the agent has no work for this middleware, or its options have a fault.
///
/// The match names every kind, so a new one does not compile until it is built here.
#[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
pub(super) fn build(
    compiler: &mut Compiler<'_>,
    parts: &Parts<'_>,
    entry: &MiddlewareEntry,
) -> Option<Arc<dyn Middleware>> {
    let Parts { plan, model, profile, team, approvals } = parts;
    let is_listed = !entry.node.is(&plan.node);
    if let Some(registered) = compiler.extensions.middleware.get(&entry.node.head().value).filter(|_| is_listed) {
        if let Some(options) = entry.node.options() {
            compiler.faults.add(options.position(), "a middleware written in Rust takes no options; remove them");
        }
        return Some(registered.clone());
    }
    let at = entry.node.options().filter(|_| is_listed).unwrap_or(&entry.node);
    let files = plan.files.clone();
    let for_forks_too =
        |middleware: Arc<dyn Middleware>| if plan.fork.is_some() { Arc::new(Refusing(middleware)) } else { middleware };
    Some(match &entry.value {
        MiddlewareOptions::TodoList(options) => Arc::new(TodoList(options.clone())),
        MiddlewareOptions::Skills {} => {
            let sources = plan.own.skills.as_ref().filter(|sources| !sources.is_empty())?;
            Arc::new(compiler.faults.accept_options(&sources.node, Skills::new(files, sources))?)
        }
        MiddlewareOptions::Filesystem(options) => {
            Arc::new(Filesystem::new(files, approvals.permissions.clone(), options))
        }
        MiddlewareOptions::SubAgent {} if !team.middleware.roster.is_empty() => {
            for_forks_too(Arc::new(team.middleware.clone()))
        }
        MiddlewareOptions::Summarization(options) => {
            let writer = options.model.clone().map(|value| Located { value, node: at.under("model").clone() });
            let writer = writer.map(|name| model::named(compiler, &name).model);
            let middleware = Summarization::new(files, options, model.model.info(), writer);
            Arc::new(compiler.faults.accept_options(at, middleware)?)
        }
        MiddlewareOptions::PatchToolCalls {} => Arc::new(PatchToolCalls),
        MiddlewareOptions::AsyncSubAgent {} if !plan.async_subagents().is_empty() => {
            for_forks_too(Arc::new(subagents::in_background(compiler, plan)))
        }
        MiddlewareOptions::StructuredResponse(options) => {
            let schema = compiler.schema(plan.own.response_format.as_ref()?)?;
            Arc::new(match plan.is_workflow() {
                true => StructuredResponse::of_workflow(schema),
                false => StructuredResponse::new(schema, options, model.model.info()),
            })
        }
        MiddlewareOptions::ToolExclusion {} if !profile.excluded_tools.is_empty() => Arc::new(ToolExclusion),
        MiddlewareOptions::PromptCaching(middleware) => Arc::new(*middleware),
        MiddlewareOptions::Memory {} if !plan.memory().is_empty() => {
            let middleware = Memory::new(files, plan.memory());
            Arc::new(compiler.faults.accept_options(&plan.inherited.main.memory.node, middleware)?)
        }
        MiddlewareOptions::ResponseCache {} => Arc::new(ResponseCache { ttl: plan.own.cache?.ttl.0 }),
        MiddlewareOptions::HumanInTheLoop {} if approvals.can_ask() => approvals.clone(),
        MiddlewareOptions::SubAgent {}
        | MiddlewareOptions::AsyncSubAgent {}
        | MiddlewareOptions::ToolExclusion {}
        | MiddlewareOptions::Memory {}
        | MiddlewareOptions::HumanInTheLoop {} => return None,
        MiddlewareOptions::ModelCallLimit(options) => Listed { compiler, at }.accept(ModelCallLimit::new(options))?,
        MiddlewareOptions::ToolCallLimit(options) => Listed { compiler, at }.tool_call_limit(options)?,
        MiddlewareOptions::ModelRetry(options) => Listed { compiler, at }.accept(ModelRetry::new(options))?,
        MiddlewareOptions::ToolRetry(options) => Listed { compiler, at }.tool_retry(options)?,
        MiddlewareOptions::ModelFallback(options) => Listed { compiler, at }.model_fallback(options)?,
        MiddlewareOptions::Pii(options) => Listed { compiler, at }.accept(Pii::new(options))?,
        MiddlewareOptions::ContextEditing(options) => Listed { compiler, at }.context_editing(options)?,
        MiddlewareOptions::ToolSearch(options) => Listed { compiler, at }.tool_search(options)?,
        MiddlewareOptions::Rubric(options) => Listed { compiler, at }.rubric(options)?,
        MiddlewareOptions::Interpreter(options) => Listed { compiler, at }.interpreter(options)?,
        MiddlewareOptions::Script(options) => Listed { compiler, at }.script(options, approvals.clone())?,
        MiddlewareOptions::Webhook(options) => Listed { compiler, at }.webhook(options, approvals.clone())?,
        MiddlewareOptions::Python(options) => Listed { compiler, at }.python(options, approvals.clone())?,
        MiddlewareOptions::Registered => {
            let (name, registered) = (entry.node.head(), compiler.extensions.middleware.keys().map(String::as_str));
            let spelt_alike = |kind: &&str| kind.ends_with("Middleware") == name.ends_with("Middleware");
            let built_in = names_in::<MiddlewareOptions>().iter().copied().filter(|kind| *kind != "registered");
            compiler.faults.unknown("middleware", &name, built_in.filter(spelt_alike).chain(registered));
            return None;
        }
    })
}
