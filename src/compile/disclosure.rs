//! What clients are shown of a compiled agent, and of what it sent.
//!
//! URLs, headers, environments and scripts are `Secret`s, which no description holds. The rest is taken
//! out here, from a copy, because the fingerprint is made from the description as it is.

use serde::Serialize;
use serde_json::{Value, json};

use crate::base::{Secret, redact};

/// Who is looking at an agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Admin,
    User,
    /// A user of a server that keeps prompts and rules for admins.
    RestrictedUser,
}

/// A `Description` or an `Inspection` as JSON. Every field keeps its shape, whatever is taken out of it.
pub(crate) fn disclose(agent: impl Serialize, audience: Audience, credentials: &[Secret]) -> Value {
    let mut agent = json!(agent);
    hide_in_agent(&mut agent, audience);
    hide_credentials(&mut agent, audience, credentials);
    agent
}

/// A call as JSON. A run's prompt is in the journal as it was sent, and may hold what the config took from the environment.
pub(crate) fn disclose_call(call: impl Serialize, audience: Audience, credentials: &[Secret]) -> Value {
    let mut call = json!(call);
    hide_credentials(&mut call["request"], audience, credentials);
    call
}

fn hide_credentials(value: &mut Value, audience: Audience, credentials: &[Secret]) {
    if audience != Audience::Admin {
        for_each_leaf(value, &|leaf| {
            if let Value::String(text) = leaf {
                *text = redact(std::mem::take(text), credentials.iter().map(Secret::expose));
            }
        });
    }
}

fn hide_in_agent(agent: &mut Value, audience: Audience) {
    // Gateways take their keys there, under names that nobody can know.
    if let Some(extra_body) = agent.pointer_mut("/model/settings/extra_body") {
        for_each_leaf(extra_body, &|leaf| *leaf = "***".into());
    }
    if audience == Audience::RestrictedUser {
        hide_details(agent);
    }
    items(agent, "/subagents").for_each(|subagent| hide_in_agent(subagent, audience));
}

/// Leaves what a client needs to pick an agent, send it input and show its work.
fn hide_details(agent: &mut Value) {
    agent["details_hidden"] = true.into();
    agent["budget"] = Value::Null;
    let whole = ["/prompt", "/program", "/permissions", "/interrupt_on", "/skills", "/memory", "/model/provider"];
    for field in whole.into_iter().chain(["/run_prompt", "/tool_conditions", "/on_disk/skills", "/on_disk/warnings"]) {
        agent.pointer_mut(field).map(empty);
    }
    items(agent, "/stack").for_each(|middleware| empty(&mut middleware["options"]));
    for list in ["/tools", "/hidden_tools"] {
        for tool in items(agent, list) {
            keep_only(tool, &["name", "description", "parameters"]);
            empty(&mut tool["description"]);
        }
    }
    items(agent, "/mcp_servers").for_each(empty);
    items(agent, "/async_subagents").for_each(|subagent| keep_only(subagent, &["name", "description", "graph_id"]));
    keep_only(&mut agent["backend"], &["type", "routes"]);
    items(agent, "/backend/routes").for_each(|route| keep_only(route, &["type"]));
    // A scripted model's cues are what a user types to try it.
    keep_only(&mut agent["model"]["settings"], &["steps"]);
    items(agent, "/model/settings/steps").for_each(|step| keep_only(step, &["when"]));
}

/// The items of the list, or the values of the object, at a JSON pointer.
fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let found: Vec<_> = match value.pointer_mut(pointer) {
        Some(Value::Array(items)) => items.iter_mut().collect(),
        Some(Value::Object(fields)) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    found.into_iter()
}

/// Null is no leaf: it holds nothing, and in `extra_body` it removes a field.
fn for_each_leaf(value: &mut Value, change: &impl Fn(&mut Value)) {
    match value {
        Value::Null => {}
        Value::Array(_) | Value::Object(_) => items(value, "").for_each(|item| for_each_leaf(item, change)),
        leaf => change(leaf),
    }
}

fn empty(value: &mut Value) {
    match value {
        Value::String(text) => text.clear(),
        Value::Array(items) => items.clear(),
        Value::Object(fields) => fields.clear(),
        _ => {}
    }
}

fn keep_only(object: &mut Value, names: &[&str]) {
    if let Value::Object(fields) = object {
        fields.retain(|name, _| names.contains(&name.as_str()));
    }
}
