//! An agent's settings once inheritance is worked out: what the five stages start from.

use std::{rc::Rc, sync::Arc};

use super::{Compiler, state};
use crate::{
    agent::{Schema, StateKeys},
    config::{AgentConfig, Behaviour, Located, MainAgent, MiddlewareEntry, MiddlewareOptions, Node, Prompt},
    files::{BackendOptions, Files},
    middleware::{AsyncSubagentOptions, Roster},
};

const DEFAULT_MAX_CONCURRENT: usize = 16;
/// Each level is compiled ahead of time, so the tree must stay small.
const DEEPEST: u8 = 5;

#[derive(Clone)]
pub(super) struct Plan {
    pub name: String,
    /// Where it is declared.
    pub node: Node,
    pub role: Role,
    pub own: Behaviour,
    pub inherited: Rc<Inherited>,
    pub backend: Located<BackendOptions>,
    pub files: Arc<Files>,
    /// How many levels of subagents may still be below it.
    pub depth_left: u8,
    pub max_concurrent: usize,
    /// Where an agent above it caps cost.
    pub cost_cap_above: Option<Node>,
    /// What a fork has from its parent beyond its settings.
    pub fork: Option<Fork>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Main,
    /// A main agent at work as another's subagent.
    Reused,
    Subagent,
    GeneralPurpose,
}

/// A fork keeps its parent's role, since it must look the same to the model.
#[derive(Clone)]
pub(super) struct Fork {
    pub roster: Roster,
    pub system_prompt: Option<Prompt>,
}

/// What a main agent declares for all of its subagents too.
pub(super) struct Inherited {
    pub main: MainAgent,
    pub state_keys: StateKeys,
    pub context_schema: Option<Schema>,
}

impl Plan {
    pub fn main(compiler: &mut Compiler<'_>, name: &Located<String>, declared: &Located<AgentConfig>) -> Self {
        let is_allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_allowed) {
            let message = "an agent's name is part of URLs; use letters and digits, with `_`, `-` or `.` between them";
            compiler.faults.add(name.position(), message);
        }
        let main = &declared.own;
        if let Some(depth) = main.max_depth.as_ref().filter(|depth| depth.value > DEEPEST) {
            compiler.faults.add(depth.position(), format!("`max_depth` is too high; use {DEEPEST} or less"));
        }
        let inherited = Inherited {
            main: main.clone(),
            state_keys: state::keys(compiler, &main.state),
            context_schema: main.context_schema.as_ref().and_then(|source| compiler.context_schema(source)),
        };
        let model = declared.rest.model.as_ref().or(main.models.first()).cloned();
        Self {
            name: name.value.clone(),
            node: declared.node.clone(),
            role: Role::Main,
            own: Behaviour { model, ..declared.rest.clone() },
            inherited: inherited.into(),
            files: files(compiler, &main.backend),
            backend: main.backend.clone(),
            depth_left: main.max_depth.as_ref().map_or(1, |depth| depth.value.min(DEEPEST)),
            max_concurrent: main.max_concurrent.map_or(DEFAULT_MAX_CONCURRENT, |most| most.get() as usize),
            cost_cap_above: None,
            fork: None,
        }
    }

    pub fn takes_client_tools(&self) -> bool {
        self.role == Role::Main && self.inherited.main.client_tools
    }

    /// A subagent of this agent. A setting that it gives replaces the inherited one whole.
    pub fn child(&self, name: &str, node: &Node, role: Role, given: Behaviour) -> Self {
        let parent = &self.own;
        let own = Behaviour {
            model: given.model.or_else(|| parent.model.clone()),
            tools: given.tools.or_else(|| parent.tools.clone()),
            permissions: given.permissions.or_else(|| parent.permissions.clone()),
            interrupt_on: given.interrupt_on.or_else(|| parent.interrupt_on.clone()),
            tool_execution: given.tool_execution.or(parent.tool_execution),
            timezone: given.timezone.or_else(|| parent.timezone.clone()),
            cache: given.cache.or(parent.cache),
            recursion_limit: given.recursion_limit.or(parent.recursion_limit),
            outage_timeout: given.outage_timeout.or(parent.outage_timeout),
            middleware: self.with_guards(given.middleware),
            ..given
        };
        Self {
            name: name.to_owned(),
            node: node.clone(),
            role,
            own,
            inherited: self.inherited.clone(),
            backend: self.backend.clone(),
            files: self.files.clone(),
            depth_left: self.depth_left.saturating_sub(1),
            max_concurrent: self.max_concurrent,
            cost_cap_above: self.cost_cap().cloned(),
            fork: None,
        }
    }

    /// A subagent's middleware, inside those of this agent's that apply to subagents.
    pub fn with_guards(&self, own: Vec<MiddlewareEntry>) -> Vec<MiddlewareEntry> {
        let is_missing = |guard: &&MiddlewareEntry| own.iter().all(|entry| entry.name() != guard.name());
        let guards = self.own.middleware.iter().filter(|entry| entry.applies_to_subagents()).filter(is_missing);
        guards.chain(&own).cloned().collect()
    }

    /// Leaves it a scratch tree in state, and those routes through which nothing can change.
    pub fn isolate_files(&mut self, compiler: &mut Compiler<'_>) {
        let mut routes = self.backend.routes.clone();
        routes.retain(|_, route| route.read_only);
        self.backend = self.backend.with(BackendOptions { routes, ..BackendOptions::default() });
        self.files = files(compiler, &self.backend);
    }

    /// Where a cap on cost that covers it is written.
    pub fn cost_cap(&self) -> Option<&Node> {
        let own = self.own.budget.as_ref().filter(|budget| budget.cost.is_some());
        own.map(|budget| budget.node.under("cost")).or(self.cost_cap_above.as_ref())
    }

    pub fn is_workflow(&self) -> bool {
        self.own.program.is_some()
    }

    pub fn has_programs(&self) -> bool {
        let has_eval = self.own.middleware.iter().any(|entry| matches!(entry.value, MiddlewareOptions::Interpreter(_)));
        has_eval || self.is_workflow()
    }

    /// Whether it has the stack and prompt of a main agent.
    pub fn is_full(&self) -> bool {
        matches!(self.role, Role::Main | Role::Reused)
    }

    pub fn memory(&self) -> &[String] {
        if self.is_full() { &self.inherited.main.memory } else { &[] }
    }

    /// A subagent has none: it is gone before a background task could report to it.
    pub fn async_subagents(&self) -> &[Located<AsyncSubagentOptions>] {
        if self.role == Role::Main { &self.inherited.main.async_subagents } else { &[] }
    }

    pub fn skills(&self) -> &[String] {
        self.own.skills.as_ref().map_or(&[], |skills| skills)
    }
}

fn files(compiler: &mut Compiler<'_>, backend: &Located<BackendOptions>) -> Arc<Files> {
    let files = Files::new(backend, backend.position().folder(), &compiler.extensions.file_backends);
    let files = compiler.faults.accept_options(&backend.node, files).unwrap_or_default();
    let is_spared = compiler.extensions.mocks.as_ref().is_some_and(|mocks| mocks.spares_files);
    Arc::new(if is_spared { files.with_overlays() } else { files })
}
