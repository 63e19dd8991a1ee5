//! Stage five: the fixed part of the system prompt. Skills and memory follow it in each run.

use jiff::tz::TimeZone;

use super::{
    Compiler,
    plan::{Plan, Role},
    profile::Profile,
    stack::Stack,
};
use crate::agent::{NamedMiddleware, RunPrompt, Schema, Toolbox};

const BASE: &str = "\
You are an agent that gets work done with tools.

- Be direct and brief, with no preamble. If a request is ambiguous, ask before you act. If you are asked how to do \
something, explain before you do it.
- Put accuracy before agreement. When the user is mistaken, say so and say why.
- Understand first, then do the work, then check the result against what was asked. When something fails, find the \
cause before you try again.
- On long work, say briefly from time to time what is done and what comes next.";

pub(super) fn assemble(plan: &Plan, profile: &Profile, stack: &Stack, toolbox: &Toolbox) -> String {
    if plan.is_workflow() {
        return String::new();
    }
    let (own, base) = (plan.own.system_prompt.as_ref().map(|prompt| &*prompt.text), profile.base.as_deref());
    let opening = match plan.role {
        Role::Main | Role::Reused => [own, base.or(Some(BASE))],
        Role::Subagent => [base.or(own), None],
        Role::GeneralPurpose => [own, None],
    };
    let members =
        stack.0.iter().map(|(_, middleware)| middleware).filter(|middleware| !has_lost_its_tools(middleware, toolbox));
    let from_middleware: Vec<_> = members.filter_map(|middleware| middleware.inner.prompt()).collect();
    let from_fork = plan.fork.as_ref().and_then(|fork| Some(&*fork.system_prompt.as_ref()?.text));

    let parts = opening.into_iter().chain([profile.suffix.as_deref()]).flatten();
    let parts = parts.chain(from_middleware.iter().map(String::as_str)).chain(from_fork);
    parts.map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub(super) fn run_prompt(compiler: &mut Compiler<'_>, plan: &Plan) -> Option<RunPrompt> {
    let zone = plan.own.timezone.as_ref().and_then(|name| {
        let zone =
            TimeZone::get(name).map_err(|_| format!("`{name}` is not an IANA time zone, such as `Europe/Paris`"));
        compiler.faults.accept(name.position(), zone)
    });
    let source = plan.own.run_prompt.as_ref().filter(|source| !source.text.trim().is_empty())?;
    let prompt =
        compiler.faults.accept(source.position(), RunPrompt::new(&source.text, zone.unwrap_or(TimeZone::UTC)))?;
    let secrets: Vec<_> = plan.inherited.context_schema.iter().flat_map(Schema::secret_fields).collect();
    for field in prompt.context_fields().filter(|field| secrets.iter().any(|secret| secret == field)) {
        let message = format!("`context.{field}` is secret, and a prompt is stored and sent to the model; remove it");
        compiler.faults.add(source.position(), message);
    }
    Some(prompt)
}

/// Advice on tools that are all excluded would only mislead the model.
fn has_lost_its_tools(middleware: &NamedMiddleware, toolbox: &Toolbox) -> bool {
    let tools = if toolbox.excluded.is_empty() { Vec::new() } else { middleware.inner.tools() };
    !tools.is_empty() && tools.iter().all(|tool| toolbox.excluded.contains(tool.spec().name()))
}
