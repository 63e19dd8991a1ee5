//! An agent that lets a run pick its model is compiled once for each, so that each has its own profile and window.

use std::sync::Arc;

use super::{Compiler, Registered, plan::Plan, registry::Variant};
use crate::config::{Either, ModelChoice};

pub(super) fn main_agent(compiler: &mut Compiler<'_>, plan: &Plan) -> Registered {
    let listed = &plan.inherited.main.models;
    let mut variants: Vec<Variant> = Vec::new();
    // Its own `model` is always allowed, and keeps its settings if `models` names it too.
    for choice in plan.own.model.iter().filter(|_| !listed.is_empty()).chain(listed) {
        let mut plan = plan.clone();
        plan.own.model = Some(choice.clone());
        let compiled = Arc::new(compiler.agent(&plan, &[]));
        let name = compiled.explained.design.model.name.clone();
        match variants.iter().position(|earlier| earlier.names[1] == name) {
            None => variants.push(Variant { names: [as_written(choice).unwrap_or(&name).clone(), name], compiled }),
            Some(0) => {}
            Some(_) => compiler.faults.add(choice.position(), format!("`{name}` is listed twice; keep one")),
        }
    }
    if let Some(schema) = plan.inherited.main.context_schema.as_ref().filter(|_| !variants.is_empty())
        && schema.get("additionalProperties") == Some(&false.into())
        && schema.get("properties").is_none_or(|properties| properties.get("model").is_none())
    {
        compiler.faults.add(schema.position(), "this would refuse `context.model`; add `model` to its `properties`");
    }
    let default = compiler.agent(plan, &variants);
    Registered { variants, ..default }
}

fn as_written(choice: &ModelChoice) -> Option<&String> {
    match &choice.value {
        Either::Short(name) => Some(name),
        Either::Mapping(options) => options.name.as_ref(),
    }
}
