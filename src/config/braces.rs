//! Finds names in braces where nothing fills them in, so that `check` can say so.

use std::collections::BTreeSet;

use super::{Behaviour, Config, Node, Warnings, node::Shape};
use crate::{
    agent::RunPrompt,
    domain::{is_variable, names_in_braces},
};

const FOR_A_PROMPT: &str = "put what varies in `run_prompt`";

/// Keys below which braces have a meaning, or are code. `system_prompt` is looked at apart, with its file.
const SKIPPED: [&str; 9] =
    ["run_prompt", "system_prompt", "save_to", "namespace", "when", "source", "steps", "retry_on", "detector"];

pub(super) fn idle_braces(root: &Node, config: &Config) -> Warnings {
    let mut warnings = Warnings::new();
    visit(root, &mut Vec::new(), root, &mut warnings);
    // A system prompt has no use for any name, known or not.
    for prompt in config.behaviours().filter_map(|Behaviour { system_prompt, .. }| system_prompt.as_ref()) {
        warnings.extend(prompt.position.clone().zip(warning(names_in_braces(&prompt.text), FOR_A_PROMPT)));
    }
    warnings
}

fn visit<'a>(root: &Node, path: &mut Vec<&'a str>, node: &'a Node, warnings: &mut Warnings) {
    match node.shape() {
        Shape::Mapping(entries) => {
            for (key, value) in entries {
                path.push(key.text());
                visit(root, path, value, warnings);
                path.pop();
            }
        }
        Shape::List(items) => items.iter().for_each(|item| visit(root, path, item, warnings)),
        Shape::Scalar(scalar) => {
            let names =
                names_in_braces(scalar.shown()).filter(|name| is_variable(name) || RunPrompt::CLOCK.contains(name));
            let found = remedy(root, path).and_then(|remedy| warning(names, remedy));
            warnings.extend(found.map(|warning| (node.position().clone(), warning)));
        }
        Shape::Faulty => {}
    }
}

/// What to do about braces at this path, or `None` if they work there.
fn remedy(root: &Node, path: &[&str]) -> Option<&'static str> {
    match path {
        ["tools", _, "http", ..] | ["tools", _, "command", "argv" | "env", ..] => None,
        ["mcp_servers" | "mcpServers", _, "headers", ..] => None,
        ["webhooks", "approvals", "body", ..] => None,
        [section @ "providers", name, "api_key" | "headers", ..]
        | [section @ ("mcp_servers" | "mcpServers"), name, "env", ..] => {
            let templates = root.under(section).under(name).get("templates").and_then(|it| it.scalar()?.boolean());
            (templates != Some(true)).then_some("add `templates: true` beside it")
        }
        [.., "middleware" | "extra_middleware", _, "system_prompt"] => Some(FOR_A_PROMPT),
        _ if path.iter().any(|key| SKIPPED.contains(key)) => None,
        ["crons", _, "input", ..] | ["harness_profiles", ..] => Some(FOR_A_PROMPT),
        _ => Some("this setting is used as it is written"),
    }
}

fn warning<'a>(names: impl Iterator<Item = &'a str>, remedy: &str) -> Option<String> {
    let names: Vec<_> = BTreeSet::from_iter(names).iter().map(|name| format!("`{{{name}}}`")).collect();
    (!names.is_empty()).then(|| format!("nothing fills in {} here; {remedy}", names.join(", ")))
}
