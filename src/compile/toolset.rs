//! The tools that a config has, and those that one agent is given.

use std::{collections::BTreeSet, sync::Arc};

use indexmap::IndexMap;

use super::{Compiler, Extensions, middleware::Parts, stack::Stack};
use crate::{
    agent::{Tool, ToolEffect, ToolSource, Toolbox},
    config::{Config, Faults, Located, MiddlewareOptions},
    middleware::Subagents,
    thread::Budget,
    tools::{self, RunTools},
};

/// Tools that a config may speak of even if none of its agents has them, as a shared profile does.
const BUILT_IN: [&str; 11] = [
    "ls",
    "read_file",
    "write_file",
    "edit_file",
    "delete",
    "glob",
    "grep",
    "execute",
    "task",
    "write_todos",
    "compact_conversation",
];

enum Entry {
    Tool(Arc<dyn Tool>),
    Server(Arc<dyn ToolSource>),
    Faulty,
}

/// What an agent's `tools` can name. Each is built once, and agents share it.
pub(super) struct Catalog<'a> {
    config: &'a Config,
    entries: IndexMap<&'a str, Entry>,
    /// The tools that middleware have given to any agent.
    from_middleware: BTreeSet<String>,
    mentions: Vec<Located<String>>,
}

impl<'a> Catalog<'a> {
    pub fn new(config: &'a Config, extensions: &'a Extensions, faults: &mut Faults) -> Self {
        let registered = extensions.tools.iter().map(|(name, tool)| (name.as_str(), Entry::Tool(tool.clone())));
        let mut entries: IndexMap<_, _> = registered.collect();
        let mut add = |name: &'a Located<String>, entry: Option<Entry>, faults: &mut Faults| {
            if entries.insert(name, entry.unwrap_or(Entry::Faulty)).is_some() {
                faults.add(name.position(), format!("another tool or MCP server is named `{name}`; rename one"));
            }
        };
        for (name, options) in config.tools.iter() {
            let tool = faults.accept_options(&options.node, options.build(name, name.position().folder()));
            add(name, tool.map(Entry::Tool), faults);
        }
        for (name, options) in config.mcp_servers.iter() {
            let server = faults.accept_options(&options.node, options.build(name, name.position().folder()));
            add(name, server.map(Entry::Server), faults);
        }
        // Last, so that they yield to the user's of the same name.
        for (name, tool) in tools::built_in() {
            entries.entry(name).or_insert(Entry::Tool(tool));
        }
        Self { config, entries, from_middleware: BTreeSet::new(), mentions: Vec::new() }
    }

    /// A tool that the config declares or a Rust program has registered.
    pub fn tool(&self, name: &str) -> Option<Arc<dyn Tool>> {
        if let Entry::Tool(tool) = self.entries.get(name)? { Some(tool.clone()) } else { None }
    }

    /// Notes a tool's name in a setting. A misspelt one would quietly leave that tool unguarded.
    pub fn mention(&mut self, tool: &Located<String>) {
        self.mentions.push(tool.clone());
    }

    /// For the end, since a parent's setting may be about a tool that only a subagent has.
    pub fn check_mentions(&self, faults: &mut Faults) {
        let servers = &self.config.mcp_servers;
        let declared = self.entries.keys().copied().filter(|name| servers.get(name).is_none());
        let known: BTreeSet<_> = declared
            .chain(BUILT_IN)
            .chain([Budget::ACTION])
            .chain(self.from_middleware.iter().map(String::as_str))
            .collect();
        let may_be_served = |tool: &str| {
            servers.iter().any(|(name, _)| match self.entries.get(name.as_str()) {
                Some(Entry::Server(server)) => server.expect(tool),
                // Its own fault has been reported, and its tools' names would only add to that.
                _ => true,
            })
        };
        for tool in self.mentions.iter().filter(|tool| !known.contains(tool.as_str())) {
            if tool.contains('*') {
                faults.add(
                    tool.position(),
                    format!("`{tool}` is a pattern, which this setting does not take; name each tool"),
                );
            } else if !may_be_served(tool) {
                faults.unknown("tool", tool, known.iter().copied());
            }
        }
    }
}

/// In the order that they are offered: the file tools, `task`, those of other middleware, the agent's own.
pub(super) fn gather(
    compiler: &mut Compiler<'_>,
    parts: &Parts<'_>,
    stack: &Stack,
) -> (Toolbox, Vec<Arc<dyn ToolSource>>) {
    let Compiler { catalog, faults, extensions, config, .. } = compiler;
    let mut toolbox = Toolbox::default();
    toolbox.wrap = extensions.mocks.as_ref().map(|mocks| mocks.tools.clone());
    toolbox.excluded.extend(parts.profile.excluded_tools.iter().cloned());
    toolbox.descriptions.clone_from(&parts.profile.descriptions);
    if let Some(description) = toolbox.descriptions.get_mut(Subagents::TOOL) {
        *description = parts.team.middleware.roster.fill(description);
    }

    let mut members: Vec<_> = stack.0.iter().collect();
    members.sort_by_key(|(entry, _)| {
        !matches!(entry.value, MiddlewareOptions::Filesystem(_) | MiddlewareOptions::SubAgent {})
    });
    for (entry, middleware) in members {
        if let MiddlewareOptions::ToolSearch(search) = &entry.value {
            toolbox.hidden = search.searchable_tools.patterns().clone();
        }
        for tool in middleware.inner.tools() {
            let spec = tool.spec();
            let name = spec.name().to_owned();
            if !toolbox.add(tool, spec) {
                faults.add(
                    entry.position(),
                    format!("{} adds a second tool named `{name}`; rename one", middleware.name),
                );
            }
            catalog.from_middleware.insert(name);
        }
    }

    let (listed, mut sources) = (parts.plan.own.tools.as_deref().unwrap_or_default(), Vec::new());
    for (index, name) in listed.iter().enumerate() {
        match catalog.entries.get(name.as_str()) {
            _ if listed[..index].iter().any(|earlier| earlier.value == name.value) => {
                faults.add(name.position(), format!("`{name}` is listed twice; keep one"));
            }
            Some(Entry::Tool(tool)) => {
                if matches!(tool.effect(), ToolEffect::Callback { .. }) && config.public_url.is_none() {
                    let remedy = "set `public_url` to the URL at which its sender reaches this server";
                    faults.add(name.position(), format!("`{name}` has a callback; {remedy}"));
                }
                if !toolbox.add(tool.clone(), tool.spec()) {
                    let remedy = "rename this one";
                    faults.add(name.position(), format!("the agent has a built-in tool named `{name}`; {remedy}"));
                }
            }
            Some(Entry::Server(server)) => sources.push(server.clone()),
            Some(Entry::Faulty) => {}
            None if BUILT_IN.contains(&name.as_str()) => {
                faults.add(name.position(), format!("`{name}` is built in and is not listed; remove it from `tools`"));
            }
            None => faults.unknown("tool", name, catalog.entries.keys().copied()),
        }
    }
    // Last, so that a run's tool cannot take the name of a server's.
    if parts.plan.takes_client_tools() {
        sources.push(Arc::new(RunTools));
    }
    (toolbox, sources)
}
