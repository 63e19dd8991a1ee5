//! The tools that a config has, and those that one agent is given.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    Compiler, Extensions,
    carried::{Carried, McpServer},
    middleware::Parts,
    stack::Stack,
};
use crate::{
    agent::{Tool, ToolEffect, ToolSource, Toolbox},
    config::{Config, Faults, Located, MiddlewareOptions},
    files::SaveTo,
    middleware::{ConditionalTools, Guarded, Subagents},
    python::Python,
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
    /// Only a list of Python tools has more than one. Each has its name beside it, since `spec` copies a schema.
    Tools(Vec<(String, Arc<dyn Tool>)>),
    Server(Arc<dyn ToolSource>),
    Faulty,
}

impl Entry {
    fn of_tools(tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Self {
        Self::Tools(tools.into_iter().map(|tool| (tool.spec().name().to_owned(), tool)).collect())
    }

    fn tools(&self) -> &[(String, Arc<dyn Tool>)] {
        if let Self::Tools(tools) = self { tools } else { &[] }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.tools().iter().map(|(name, _)| name.as_str())
    }
}

/// What an agent's `tools` can name. Each is built once, and agents share it.
pub(super) struct Catalog<'a> {
    config: &'a Config,
    entries: IndexMap<&'a str, Entry>,
    /// The tools that middleware have given to any agent.
    from_middleware: BTreeSet<String>,
    mentions: Vec<Located<String>>,
    /// Where tools save their results, by the tools' names.
    pub destinations: HashMap<String, SaveTo>,
    pub mcp_servers: HashMap<String, McpServer>,
}

impl<'a> Catalog<'a> {
    pub fn new(
        config: &'a Config,
        extensions: &'a Extensions,
        python: Option<&Arc<Python>>,
        carried: Option<&Carried>,
        faults: &mut Faults,
    ) -> Self {
        let registered = extensions.tools.iter().map(|(name, tool)| (name.as_str(), Entry::of_tools([tool.clone()])));
        let mut entries: IndexMap<_, _> = registered.collect();
        let mut add = |name: &'a Located<String>, entry: Option<Entry>, faults: &mut Faults| {
            if entries.insert(name, entry.unwrap_or(Entry::Faulty)).is_some() {
                faults.add(name.position(), format!("another tool or MCP server is named `{name}`; rename one"));
            }
        };
        let mut destinations = HashMap::new();
        for (name, options) in config.tools.iter() {
            let tools = faults.accept_options(&options.node, options.build(name, name.position().folder(), python));
            for spec in tools.iter().flatten().map(|tool| tool.spec()) {
                destinations.extend(options.destination(&spec).map(|path| (spec.name().to_owned(), path)));
            }
            add(name, tools.map(Entry::of_tools), faults);
        }
        let mut mcp_servers = HashMap::new();
        for (name, options) in config.mcp_servers.iter() {
            let folder = name.position().folder();
            let source = match carried.and_then(|carried| carried.mcp_servers.get(name.as_str())) {
                Some(earlier) if earlier.options == options.value && earlier.folder == folder => {
                    Some(earlier.source.clone())
                }
                _ => faults.accept_options(&options.node, options.build(name, folder)),
            };
            if let Some(source) = source.clone() {
                let server = McpServer { options: options.value.clone(), folder: folder.to_owned(), source };
                mcp_servers.insert(name.value.clone(), server);
            }
            add(name, source.map(Entry::Server), faults);
        }
        // Last, so that they yield to the user's of the same name.
        for (name, tool) in tools::built_in() {
            entries.entry(name).or_insert(Entry::of_tools([tool]));
        }
        Self { config, entries, from_middleware: BTreeSet::new(), mentions: Vec::new(), destinations, mcp_servers }
    }

    /// A tool that the config declares or a Rust program has registered.
    pub fn tool(&self, name: &str) -> Option<Arc<dyn Tool>> {
        self.entries.values().flat_map(Entry::tools).find(|(own, _)| own == name).map(|(_, tool)| tool.clone())
    }

    /// Whether an entry gives the tool of this name.
    pub fn has(&self, entry: &str, tool: &str) -> bool {
        self.entries.get(entry).is_some_and(|entry| entry.names().any(|name| name == tool))
    }

    /// Notes a tool's name in a setting. A misspelt one would quietly leave that tool unguarded.
    pub fn mention(&mut self, tool: &Located<String>) {
        self.mentions.push(tool.clone());
    }

    /// For the end, since a parent's setting may be about a tool that only a subagent has.
    pub fn check_mentions(&self, faults: &mut Faults) {
        let servers = &self.config.mcp_servers;
        let is_faulty =
            |name: &&str| matches!(self.entries.get(name), Some(Entry::Faulty)) && servers.get(name).is_none();
        let faulty: Vec<_> = self.entries.keys().copied().filter(is_faulty).collect();
        // Python code that did not load may be a list, whose tools' names are then not known.
        let has_unread_code =
            faulty.iter().any(|name| self.config.tools.get(name).is_some_and(|it| it.python.is_some()));
        let known: BTreeSet<_> = (self.entries.values().flat_map(Entry::names))
            .chain(faulty)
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
            } else if let Some(list @ Entry::Tools(_)) = self.entries.get(tool.as_str()) {
                let names: Vec<_> = list.names().collect();
                faults.add(tool.position(), format!("`{tool}` is a list; name its tools: {}", names.join(", ")));
            } else if !has_unread_code && !may_be_served(tool) {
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
    let Compiler { catalog, faults, extensions, .. } = compiler;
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
        if let MiddlewareOptions::Interpreter(options) = &entry.value {
            toolbox.callable = Some(options.callable());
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
    for (index, entry) in listed.iter().enumerate() {
        let name = &entry.name();
        let guarded = |tools| Some(Arc::new(ConditionalTools { when: entry.condition()?.clone(), tools }) as _);
        match catalog.entries.get(name.as_str()) {
            _ if listed[..index].iter().any(|earlier| earlier.name().value == name.value) => {
                faults.add(name.position(), format!("`{name}` is listed twice; keep one"));
            }
            Some(Entry::Tools(tools)) => {
                let added = tools
                    .iter()
                    .filter_map(|(_, tool)| faults.accept(name.position(), add(tool, &mut toolbox, catalog)));
                sources.extend(guarded(Guarded::Compiled(added.collect())));
            }
            Some(Entry::Server(server)) => {
                sources.push(guarded(Guarded::Server(server.clone())).unwrap_or(server.clone()))
            }
            Some(Entry::Faulty) => {}
            None if BUILT_IN.contains(&name.as_str()) => {
                faults.add(name.position(), format!("`{name}` is built in and is not listed; remove it from `tools`"));
            }
            None if let Some(list) = catalog.entries.keys().find(|list| catalog.has(list, name)) => {
                faults.add(
                    name.position(),
                    format!("`{name}` is in the list `{list}`; name that, or declare it by itself"),
                );
            }
            None => faults.unknown("tool", name, catalog.entries.keys().copied()),
        }
    }
    // Last, so that a run's tool cannot take the name of a server's.
    if parts.plan.takes_client_tools() {
        sources.push(Arc::new(RunTools));
    }
    toolbox.describe_callable();
    check_callable(stack, &toolbox, catalog, faults);
    (toolbox, sources)
}

/// `interpreter` picks among the agent's tools, and a reader may well think that it adds to them.
fn check_callable(stack: &Stack, toolbox: &Toolbox, catalog: &Catalog<'_>, faults: &mut Faults) {
    for (entry, _) in &stack.0 {
        let MiddlewareOptions::Interpreter(options) = &entry.value else { continue };
        let is_missing = |name: &&String| toolbox.spec(name).is_none() && !toolbox.excluded.contains(*name);
        for name in options.tools.written().iter().filter(is_missing).filter(|name| catalog.tool(name).is_some()) {
            faults.add(
                entry.position(),
                format!("a program cannot call `{name}`, which its agent lacks; add it to `tools`"),
            );
        }
    }
}

/// Adds one of the agent's own tools, and gives its name.
fn add(tool: &Arc<dyn Tool>, toolbox: &mut Toolbox, catalog: &Catalog<'_>) -> Result<String, String> {
    let spec = tool.spec();
    let name = spec.name().to_owned();
    if matches!(tool.effect(), ToolEffect::Callback { .. }) && catalog.config.public_url.is_none() {
        let remedy = "set `public_url` to the URL at which its sender reaches this server";
        return Err(format!("`{name}` has a callback; {remedy}"));
    }
    match toolbox.add(tool.clone(), spec) {
        true => Ok(name),
        false if catalog.from_middleware.contains(&name) => {
            Err(format!("the agent has a built-in tool named `{name}`; rename this one"))
        }
        false => Err(format!("the agent has two tools named `{name}`; rename one")),
    }
}
