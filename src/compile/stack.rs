//! Stage four: which middleware an agent has, and in what order.

use super::{
    Compiler,
    middleware::{self, Parts},
    workflow,
};
use crate::{
    agent::NamedMiddleware,
    config::{Located, MiddlewareEntry, MiddlewareOptions},
    thread::PromptSlot,
};

/// The middleware, outermost first, each with the entry that it was built from.
pub(super) struct Stack(pub Vec<(MiddlewareEntry, NamedMiddleware)>);

impl Stack {
    pub fn middleware(&self) -> Vec<NamedMiddleware> {
        self.0.iter().map(|(_, middleware)| middleware.clone()).collect()
    }

    pub fn prompt_slots(&self) -> Vec<PromptSlot> {
        let slots = self.0.iter().filter_map(|(entry, _)| match entry.value {
            MiddlewareOptions::Skills {} => Some(PromptSlot::Skills),
            MiddlewareOptions::Memory {} => Some(PromptSlot::Memory),
            _ => None,
        });
        slots.collect()
    }
}

fn base() -> [MiddlewareOptions; 8] {
    [
        MiddlewareOptions::TodoList(Default::default()),
        MiddlewareOptions::Skills {},
        MiddlewareOptions::Filesystem(Default::default()),
        MiddlewareOptions::SubAgent {},
        MiddlewareOptions::Summarization(Default::default()),
        MiddlewareOptions::PatchToolCalls {},
        MiddlewareOptions::AsyncSubAgent {},
        MiddlewareOptions::StructuredResponse(Default::default()),
    ]
}

fn tail() -> [MiddlewareOptions; 5] {
    [
        MiddlewareOptions::ToolExclusion {},
        MiddlewareOptions::PromptCaching(Default::default()),
        MiddlewareOptions::Memory {},
        MiddlewareOptions::ResponseCache {},
        MiddlewareOptions::HumanInTheLoop {},
    ]
}

fn is_same_kind(one: &MiddlewareOptions, other: &MiddlewareOptions) -> bool {
    std::mem::discriminant(one) == std::mem::discriminant(other)
}

fn has_fixed_place(entry: &MiddlewareEntry) -> bool {
    base().iter().chain(&tail()).any(|built_in| is_same_kind(built_in, entry))
}

/// Whether an entry only changes a middleware that a subagent would have without it.
pub(super) fn is_replacement(entry: &MiddlewareEntry) -> bool {
    has_fixed_place(entry) && !matches!(entry.value, MiddlewareOptions::TodoList(_))
}

pub(super) fn assemble(compiler: &mut Compiler<'_>, parts: &Parts<'_>) -> Stack {
    let (plan, profile) = (parts.plan, parts.profile);
    let own = &plan.own.middleware;
    for (index, entry) in own.iter().enumerate() {
        if own[..index].iter().any(|earlier| earlier.name() == entry.name()) {
            compiler.faults.add(entry.position(), format!("`{}` is listed twice; keep one entry", entry.name()));
        }
    }
    let extra = profile.extra_middleware.iter().filter(|extra| own.iter().all(|entry| entry.name() != extra.name()));
    let (replacements, added): (Vec<_>, Vec<_>) = own.iter().chain(extra).cloned().partition(has_fixed_place);
    let place = |value: MiddlewareOptions| {
        let replacement = replacements.iter().find(|entry| is_same_kind(entry, &value)).cloned();
        let is_unasked = matches!(value, MiddlewareOptions::TodoList(_)) && (!plan.is_full() || plan.is_workflow());
        replacement.or_else(|| (!is_unasked).then(|| Located { value, node: plan.node.clone() }))
    };
    let entries = base().into_iter().filter_map(place).chain(added).chain(tail().into_iter().filter_map(place));
    let entries = entries.filter(|entry| !(plan.is_workflow() && workflow::needs_model(entry)));
    let members = entries.filter_map(|entry| {
        let middleware = NamedMiddleware { name: entry.name(), inner: middleware::build(compiler, parts, &entry)? };
        (!compiler.exclusions.removes(profile, &middleware.name)).then_some((entry, middleware))
    });
    Stack(members.collect())
}
