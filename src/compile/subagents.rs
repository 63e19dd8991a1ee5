//! Stage three: the agents that an agent can hand work to. Each passes all five stages itself.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{
    Compiler,
    description::SubagentDesign,
    plan::{Fork, Plan, Role},
    profile::Profile,
    stack,
};
use crate::{
    base::AssistantId,
    config::{AgentConfig, Behaviour, Config, Delegation, Faults, Located, SubagentConfig, names_in},
    middleware::{
        AsyncSubagent, AsyncSubagentOptions, AsyncSubagents, Delegate, FileAccess, Roster, SubagentMode, Subagents,
    },
};

const GENERAL_PURPOSE: &str = "general-purpose";

const GENERAL_DESCRIPTION: &str =
    "Has your tools. Use it for searches and multi-step work whose details you need not see.";

const GENERAL_PROMPT: &str = "You are doing a task for another agent. Finish it with the tools that you have. Only \
     your last message reaches that agent, so it must hold the whole answer.";

/// The middleware that runs an agent's subagents, and their descriptions.
pub(super) struct Team {
    pub middleware: Subagents,
    pub designs: Vec<SubagentDesign>,
}

struct Member {
    plan: Plan,
    delegation: Delegation,
}

pub(super) fn compile(compiler: &mut Compiler<'_>, parent: &Plan, profile: &Profile) -> Team {
    let members = members(compiler, parent, profile);
    let mut roster = parent.fork.as_ref().map(|fork| fork.roster.clone()).unwrap_or_default();
    for Member { plan, delegation } in &members {
        roster.add(&plan.name, plan.own.description.as_deref().unwrap_or_default(), delegation.mode);
    }
    let (mut delegates, mut designs) = (IndexMap::new(), Vec::new());
    for Member { mut plan, delegation: Delegation { agent: reuses, mode, files, review, .. } } in members {
        if let Some(fork) = &mut plan.fork {
            fork.roster = roster.clone();
        }
        if files == FileAccess::Isolated {
            plan.isolate_files(compiler);
        }
        let compiled = compiler.agent(&plan, &[]);
        let agent = reuses.map(|agent| agent.value);
        designs.push(SubagentDesign {
            agent,
            mode,
            files,
            review,
            built: compiled.agent.clone(),
            compiled: compiled.explained,
        });
        delegates.insert(plan.name, Delegate { agent: compiled.agent, mode, files, review });
    }
    let (max_concurrent, takes_schema) = (parent.max_concurrent, parent.has_programs());
    Team { middleware: Subagents { roster, delegates: Arc::new(delegates), max_concurrent, takes_schema }, designs }
}

fn members(compiler: &mut Compiler<'_>, parent: &Plan, profile: &Profile) -> Vec<Member> {
    if parent.depth_left == 0 {
        // A model can do without the subagents that it has elsewhere, and a workflow cannot.
        if !parent.own.subagents.is_empty() && (parent.role != Role::Reused || parent.is_workflow()) {
            let message = "these subagents are too deep to be reached; raise the main agent's `max_depth`";
            compiler.faults.add(parent.node.under("subagents").position(), message);
        }
        return Vec::new();
    }
    let mut members: Vec<Member> = Vec::new();
    for declared in &parent.own.subagents {
        let Some(plan) = plan(compiler, parent, declared) else { continue };
        if members.iter().any(|member| member.plan.name == plan.name) {
            compiler.faults.add(declared.position(), format!("two subagents are named `{}`; rename one", plan.name));
        }
        members.push(Member { plan, delegation: declared.own.clone() });
    }
    let is_declared = members.iter().any(|member| member.plan.name == GENERAL_PURPOSE);
    if !is_declared && !parent.is_workflow() && profile.general_purpose.enabled.unwrap_or(true) {
        members.insert(0, Member { plan: general_purpose(parent, profile), delegation: Delegation::default() });
    }
    members
}

fn general_purpose(parent: &Plan, profile: &Profile) -> Plan {
    let options = &profile.general_purpose;
    let prompt = options.system_prompt.as_deref().or(profile.base.as_deref()).unwrap_or(GENERAL_PROMPT);
    let given = Behaviour {
        description: Some(options.description.as_deref().unwrap_or(GENERAL_DESCRIPTION).to_owned()),
        system_prompt: Some(prompt.into()),
        skills: parent.own.skills.clone(),
        middleware: parent.own.middleware.iter().filter(|entry| stack::is_replacement(entry)).cloned().collect(),
        ..Behaviour::default()
    };
    parent.child(GENERAL_PURPOSE, &parent.node, Role::GeneralPurpose, given)
}

fn plan(compiler: &mut Compiler<'_>, parent: &Plan, declared: &Located<SubagentConfig>) -> Option<Plan> {
    let Delegation { name, agent, mode, .. } = &declared.own;
    let Some(name) = name.as_ref().or(agent.as_ref()).filter(|name| !name.trim().is_empty()) else {
        compiler.faults.add(declared.position(), "this subagent has no `name`; add one");
        return None;
    };
    let plan = match (agent, mode) {
        (Some(agent), _) => reused(compiler, parent, name, agent, declared)?,
        (None, SubagentMode::Isolated) => parent.child(name, &declared.node, Role::Subagent, declared.rest.clone()),
        (None, SubagentMode::Fork) => fork(compiler, parent, name, declared),
    };
    if plan.own.description.as_ref().is_none_or(|text| text.trim().is_empty()) {
        let message = format!("`{name}` has no `description`; add one, since its parent chooses by it");
        compiler.faults.add(declared.position(), message);
    }
    Some(plan)
}

fn fork(compiler: &mut Compiler<'_>, parent: &Plan, name: &str, declared: &Located<SubagentConfig>) -> Plan {
    refuse_keys(compiler, declared, &["skills", "subagents"], "a fork has its parent's; remove it, or `mode: fork`");
    refuse_keys(compiler, declared, &["program"], "a workflow cannot be a fork; remove it, or `mode: fork`");
    let own = &declared.rest;
    let mut middleware = parent.own.middleware.clone();
    middleware.retain(|inherited| own.middleware.iter().all(|entry| entry.name() != inherited.name()));
    middleware.extend(own.middleware.iter().cloned());
    let given = Behaviour {
        system_prompt: parent.own.system_prompt.clone(),
        skills: parent.own.skills.clone(),
        subagents: Vec::new(),
        middleware,
        ..own.clone()
    };
    let fork = Fork { roster: Roster::default(), system_prompt: own.system_prompt.clone() };
    Plan { depth_left: 0, fork: Some(fork), ..parent.child(name, &declared.node, parent.role, given) }
}

/// The agent is compiled again rather than shared, since its depth decides whether it has `task`.
fn reused(
    compiler: &mut Compiler<'_>,
    parent: &Plan,
    name: &str,
    agent: &Located<String>,
    declared: &Located<SubagentConfig>,
) -> Option<Plan> {
    let settings: Vec<_> = names_in::<Behaviour>().iter().copied().filter(|key| *key != "description").collect();
    refuse_keys(compiler, declared, &settings, "the agent in `agent` is used as it is; set this there");
    if declared.own.mode == SubagentMode::Fork {
        refuse_keys(compiler, declared, &["mode"], "a fork is a copy of its parent; remove this, or `agent`");
    }
    let config = compiler.config;
    let Some((key, original)) = config.agents.iter().find(|(key, _)| key.value == agent.value) else {
        compiler.faults.unknown("agent", agent, config.agents.names());
        return None;
    };
    let mut plan = Plan::main(compiler, key, original);
    plan.own.description = declared.rest.description.clone().or(plan.own.description);
    if original.node.get("backend").is_none() {
        (plan.backend, plan.files) = (parent.backend.clone(), parent.files.clone());
    }
    // Or else delegating would be a way round them. No rule can bind a shell of the agent's own.
    let can_be_bound = plan.files.shell().is_none() || Arc::ptr_eq(&plan.files, &parent.files);
    plan.own.permissions = plan.own.permissions.or_else(|| parent.own.permissions.clone().filter(|_| can_be_bound));
    plan.own.interrupt_on = plan.own.interrupt_on.or_else(|| parent.own.interrupt_on.clone());
    plan.own.outage_timeout = plan.own.outage_timeout.or(parent.own.outage_timeout);
    plan.own.timezone = plan.own.timezone.or_else(|| parent.own.timezone.clone());
    plan.cost_cap_above = parent.cost_cap().cloned();
    plan.own.middleware = parent.with_guards(plan.own.middleware);
    let depth_left = plan.depth_left.min(parent.depth_left - 1);
    Some(Plan { name: name.to_owned(), role: Role::Reused, depth_left, max_concurrent: parent.max_concurrent, ..plan })
}

fn refuse_keys(compiler: &mut Compiler<'_>, declared: &Located<SubagentConfig>, keys: &[&str], reason: &str) {
    for (key, node) in keys.iter().filter_map(|key| Some((key, declared.node.get(key)?))) {
        compiler.faults.add(node.position(), format!("`{key}`: {reason}"));
    }
}

pub(super) fn in_background(compiler: &mut Compiler<'_>, parent: &Plan) -> AsyncSubagents {
    let declared = parent.async_subagents();
    let subagents = declared.iter().enumerate().filter_map(|(index, options)| {
        if declared[..index].iter().any(|earlier| earlier.name == options.name) {
            let message = format!("two async subagents are named `{}`; rename one", options.name);
            compiler.faults.add(options.position(), message);
        }
        let worker = if options.url.is_none() { local_worker(compiler, options) } else { None };
        let context_schema = worker.and_then(|agent| compiler.schema(agent.own.context_schema.as_ref()?));
        compiler.faults.accept_options(&options.node, AsyncSubagent::new(options, context_schema))
    });
    AsyncSubagents::new(subagents.collect(), parent.max_concurrent)
}

/// Checks an async subagent on this server, and gives its agent unless it names an assistant.
fn local_worker<'a>(compiler: &mut Compiler<'a>, options: &Located<AsyncSubagentOptions>) -> Option<&'a AgentConfig> {
    let config = compiler.config;
    if let Some(url) = &options.webhook {
        compiler.faults.accept(options.node.under("webhook").position(), config.webhooks.admit(url.expose()));
    }
    let graph = Located { value: options.graph_id.clone()?, node: options.node.under("graph_id").clone() };
    let agent = config.agents.get(&graph);
    if agent.is_none() && graph.parse::<AssistantId>().is_err() {
        compiler.faults.unknown("agent", &graph, config.agents.names());
    }
    agent.map(|agent| &agent.value)
}

/// Finds agents that reach themselves through `agent`. Depth would end such a tree, but by accident.
pub(super) fn check_cycles(config: &Config, faults: &mut Faults) {
    let mut sound = Vec::new();
    config.agents.names().for_each(|name| visit(config, name, &mut Vec::new(), &mut sound, faults));
}

fn visit<'a>(config: &'a Config, name: &'a str, path: &mut Vec<&'a str>, done: &mut Vec<&'a str>, faults: &mut Faults) {
    let Some(agent) = config.agents.get(name).filter(|_| !done.contains(&name)) else { return };
    path.push(name);
    let mut below: Vec<_> = agent.rest.subagents.iter().collect();
    while let Some(subagent) = below.pop() {
        below.extend(&subagent.rest.subagents);
        let Some(target) = &subagent.own.agent else { continue };
        match path.iter().position(|name| *name == target.value) {
            None => visit(config, target, path, done, faults),
            Some(start) => {
                let cycle = path[start..].join(" -> ");
                faults.add(target.position(), format!("subagents form a cycle ({cycle} -> {target}); remove a link"));
            }
        }
    }
    done.extend(path.pop());
}
