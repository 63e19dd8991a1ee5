//! Finding the expectations that would hold whatever the agent did, such as a `never` with a misspelt name.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    case::{Case, expectations_of},
    patterns::{CallPattern, regex_in},
};
use crate::{
    agent::Schema,
    base::{Owner, RunId, ThreadId},
    compile::{Description, Registered, Registry},
    config::{Config, choices},
    domain::{RunInfo, RunSpec},
    wire::ClientTool,
};

/// A tool that some agent of the case has.
struct KnownTool<'a> {
    agent: &'a str,
    name: String,
    parameters: Value,
}

/// Each is a miss.
pub(super) async fn find(case: &Case, owner: &Owner, config: &Config, registry: &Registry) -> Vec<String> {
    let Some(known) = registry.get(&case.own.agent) else { return Vec::new() };
    let agents = agents_of(known);
    let never: Vec<_> = expectations_of(case).flat_map(|expected| &expected.never.0).collect();
    let mut tools = compiled_tools(case, &agents);
    let mut unlisted = Vec::new();
    if never.iter().any(|pattern| tools.iter().all(|tool| tool.name != pattern.name)) {
        unlisted = add_served_tools(&mut tools, &agents, &run_of(case, owner), config).await;
    }
    let faults = never.iter().filter_map(|pattern| fault_in(pattern, &tools, &unlisted));
    let mut misses: IndexSet<_> = faults.map(|fault| format!("this `never` cannot fail: {fault}")).collect();

    let callers = never.iter().flat_map(|pattern| pattern.by.iter().chain([&case.own.agent.value]));
    for caller in callers.filter(|caller| lacks_steps(case, &agents, caller)) {
        misses.insert(format!("this `never` cannot fail: `script` has no steps for `{caller}`"));
    }

    let keys = &known.agent.state_keys.0;
    for expected in expectations_of(case) {
        for key in expected.state.keys().filter(|key| !keys.contains_key(*key)) {
            let remedy = choices(key, keys.keys().map(String::as_str));
            misses.insert(format!("`{}` has no state key `{key}`; {remedy}", known.agent.name));
        }
        for (path, _) in expected.files.iter().filter(|(path, text)| text.is_none() && path.contains('*')) {
            misses.insert(format!("the check of `{path}` cannot fail, since `files` takes no wildcards"));
        }
        if expected.text.as_ref().is_some_and(|pattern| pattern.matches_anything()) {
            misses.insert("this `text` cannot fail, since any reply fits it".to_owned());
        }
        if expected.rubric.as_ref().is_some_and(|rubric| rubric.trim().is_empty()) {
            misses.insert("this `rubric` is empty".to_owned());
        }
    }
    misses.into_iter().collect()
}

/// Whether the case scripts its models, and leaves this agent's out.
fn lacks_steps(case: &Case, agents: &[&Description], name: &str) -> bool {
    let has_a_model = agents.iter().any(|agent| agent.name == name && agent.design.program.is_none());
    has_a_model && case.own.script.as_ref().is_some_and(|scripts| scripts.iter().all(|(own, _)| own.value != name))
}

/// On each model that a run may pick, and with its subagents.
fn agents_of(known: &Registered) -> Vec<&Description> {
    let variants = known.variants.iter().map(|variant| &*variant.compiled);
    [known].into_iter().chain(variants).flat_map(|variant| variant.explained.with_subagents()).collect()
}

fn compiled_tools<'a>(case: &'a Case, agents: &[&'a Description]) -> Vec<KnownTool<'a>> {
    let mut tools = Vec::new();
    for Description { name: agent, design, .. } in agents {
        let specs = design.tools.iter().chain(&design.hidden_tools).map(|tool| &tool.spec);
        tools.extend(specs.map(|it| KnownTool {
            agent,
            name: it.name().to_owned(),
            parameters: it.parameters().clone(),
        }));
    }
    let brought = ClientTool::read_list(case.own.client_tools.clone().unwrap_or_default().into()).unwrap_or_default();
    let agent = &case.own.agent;
    tools.extend(brought.into_iter().map(|it| KnownTool { agent, name: it.name, parameters: it.parameters.into() }));
    tools
}

fn run_of(case: &Case, owner: &Owner) -> RunInfo {
    let (claims, context) = (case.own.claims.clone(), case.rest.context.clone().unwrap_or_default());
    let spec = RunSpec { claims, context, ..RunSpec::of_agent(&case.own.agent) };
    RunInfo { id: RunId::generate(), thread_id: ThreadId::generate(), owner: owner.clone(), spec }
}

/// Says why any MCP server has not listed its tools.
async fn add_served_tools<'a>(
    tools: &mut Vec<KnownTool<'a>>,
    agents: &[&'a Description],
    run: &RunInfo,
    config: &Config,
) -> Vec<String> {
    let mut unlisted = Vec::new();
    for (name, options) in config.mcp_servers.iter().filter(|(_, options)| !options.disabled) {
        let users: Vec<_> =
            agents.iter().filter(|agent| agent.design.mcp_servers.contains_key(name.as_str())).collect();
        if users.is_empty() {
            continue;
        }
        match options.try_listing(name, name.position().folder(), run).await {
            Ok(specs) => tools.extend(users.iter().flat_map(|user| {
                let agent = user.name.as_str();
                specs.iter().map(move |it| KnownTool {
                    agent,
                    name: it.name().to_owned(),
                    parameters: it.parameters().clone(),
                })
            })),
            Err(cause) => unlisted.push(format!("the MCP server `{name}` does not list its tools: {cause}")),
        }
    }
    unlisted
}

fn fault_in(pattern: &CallPattern, tools: &[KnownTool<'_>], unlisted: &[String]) -> Option<String> {
    let name = &pattern.name;
    let mut same: Vec<_> = tools.iter().filter(|tool| tool.name == *name).collect();
    if same.is_empty() {
        let names: IndexSet<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
        let remedy = if unlisted.is_empty() { choices(name, names) } else { unlisted.join("; ") };
        return Some(format!("the agent has no tool named `{name}`; {remedy}"));
    }
    if let Some(by) = &pattern.by {
        let holders: IndexSet<_> = same.iter().map(|tool| tool.agent).collect();
        same.retain(|tool| tool.agent == by);
        if same.is_empty() {
            return Some(format!("no agent named `{by}` has `{name}`; {}", choices(by, holders)));
        }
    }
    let mut faults = same.iter().map(|tool| fault_in_value(name, &json!(pattern.args), &tool.parameters));
    faults.try_fold(String::new(), |_, fault| fault)
}

/// A call whose arguments do not fit the schema never reaches its tool. `place` is the tool, or a path from it.
fn fault_in_value(place: &str, wanted: &Value, schema: &Value) -> Option<String> {
    match wanted {
        _ if regex_in(wanted).is_some() || !schema.is_object() => None,
        Value::Object(fields) if let Some(declared) = schema["properties"].as_object() => {
            let takes_others = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf"]
                .iter()
                .any(|keyword| schema.get(keyword).is_some_and(|value| value != false));
            fields.iter().find_map(|(name, wanted)| match declared.get(name) {
                Some(own) => fault_in_value(&format!("{place}.{name}"), wanted, own),
                None if takes_others || declared.is_empty() => None,
                None => {
                    Some(format!("`{place}` has no `{name}`; {}", choices(name, declared.keys().map(String::as_str))))
                }
            })
        }
        Value::Array(items) if schema["type"] == "array" => {
            items.iter().find_map(|item| fault_in_value(&format!("{place}[]"), item, &schema["items"]))
        }
        // Only a part of such a value is given, so its type is all that can be held against the schema.
        Value::Object(_) | Value::Array(_) => misfit(place, wanted, json!({ "type": schema.get("type")? })),
        _ => misfit(place, wanted, schema.clone()),
    }
}

fn misfit(place: &str, value: &Value, schema: Value) -> Option<String> {
    let cause = Schema::new(schema).ok()?.check(value).err()?;
    Some(format!("`{place}` can never be {value}: {cause}"))
}
