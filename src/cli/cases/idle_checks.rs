//! Finding the expectations that would hold whatever the agent did, such as a `never` with a misspelt name.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{
    case::{Case, expectations_of},
    patterns::CallPattern,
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

    let keys = &known.agent.state_keys.0;
    for expected in expectations_of(case) {
        for key in expected.state.keys().filter(|key| !keys.contains_key(*key)) {
            let remedy = choices(key, keys.keys().map(String::as_str));
            misses.insert(format!("`{}` has no state key `{key}`; {remedy}", known.agent.name));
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
    let mut faults = same.iter().map(|tool| fault_in_arguments(pattern, &tool.parameters));
    faults.try_fold(String::new(), |_, fault| fault)
}

/// A call whose arguments do not fit the schema never reaches its tool.
fn fault_in_arguments(pattern: &CallPattern, schema: &Value) -> Option<String> {
    let declared: IndexMap<_, _> =
        schema["properties"].as_object()?.iter().map(|(name, it)| (name.as_str(), it)).collect();
    let takes_others = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some_and(|value| value != false));
    pattern.args.iter().find_map(|(name, wanted)| match declared.get(name.as_str()) {
        None if takes_others || declared.is_empty() => None,
        None => {
            Some(format!("`{}` has no argument `{name}`; {}", pattern.name, choices(name, declared.keys().copied())))
        }
        Some(_) if wanted.has_regex() => None,
        Some(own) => {
            let misfit = Schema::new(Value::clone(own)).ok()?.check(&wanted.0).err()?;
            Some(format!("the `{name}` of `{}` can never be {}: {misfit}", pattern.name, wanted.0))
        }
    })
}
