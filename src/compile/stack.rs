//! Stage four: which rings an agent has, and in what order.

use super::{
    Compiler,
    rings::{self, Parts},
};
use crate::{
    agent::Ring,
    config::{Located, RingEntry, RingOptions},
    thread::PromptSlot,
};

/// The rings, outermost first, each with the entry that it was built from.
pub(super) struct Stack(pub Vec<(RingEntry, Ring)>);

impl Stack {
    pub fn rings(&self) -> Vec<Ring> {
        self.0.iter().map(|(_, ring)| ring.clone()).collect()
    }

    pub fn prompt_slots(&self) -> Vec<PromptSlot> {
        let slots = self.0.iter().filter_map(|(entry, _)| match entry.value {
            RingOptions::Skills {} => Some(PromptSlot::Skills),
            RingOptions::Memory {} => Some(PromptSlot::Memory),
            _ => None,
        });
        slots.collect()
    }
}

fn base() -> [RingOptions; 8] {
    [
        RingOptions::TodoList(Default::default()),
        RingOptions::Skills {},
        RingOptions::Filesystem(Default::default()),
        RingOptions::SubAgent {},
        RingOptions::Summarization(Default::default()),
        RingOptions::PatchToolCalls {},
        RingOptions::AsyncSubAgent {},
        RingOptions::StructuredResponse(Default::default()),
    ]
}

fn tail() -> [RingOptions; 5] {
    [
        RingOptions::ToolExclusion {},
        RingOptions::PromptCaching(Default::default()),
        RingOptions::Memory {},
        RingOptions::ResponseCache {},
        RingOptions::HumanInTheLoop {},
    ]
}

fn is_same_kind(one: &RingOptions, other: &RingOptions) -> bool {
    std::mem::discriminant(one) == std::mem::discriminant(other)
}

fn has_fixed_place(entry: &RingEntry) -> bool {
    base().iter().chain(&tail()).any(|built_in| is_same_kind(built_in, entry))
}

/// Whether an entry only changes a ring that a subagent would have without it.
pub(super) fn is_replacement(entry: &RingEntry) -> bool {
    has_fixed_place(entry) && !matches!(entry.value, RingOptions::TodoList(_))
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
    let place = |value: RingOptions| {
        let replacement = replacements.iter().find(|entry| is_same_kind(entry, &value)).cloned();
        let is_unasked = matches!(value, RingOptions::TodoList(_)) && !plan.is_full();
        replacement.or_else(|| (!is_unasked).then(|| Located { value, node: plan.node.clone() }))
    };
    let entries = base().into_iter().filter_map(place).chain(added).chain(tail().into_iter().filter_map(place));
    let rings = entries.filter_map(|entry| {
        let ring = Ring { name: entry.name(), middleware: rings::build(compiler, parts, &entry)? };
        (!compiler.exclusions.removes(profile, &ring.name)).then_some((entry, ring))
    });
    Stack(rings.collect())
}
