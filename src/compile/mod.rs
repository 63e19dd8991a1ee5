//! Config in, a registry of frozen agents out.
//!
//! Each agent passes five stages: [model], [profile], [subagents], [stack] and [prompt]. A stage
//! that finds a fault notes it and carries on with what it has, so that one run finds them all.

mod carried;
mod connections;
mod crons;
mod description;
mod disclosure;
mod extensions;
mod middleware;
mod model;
mod optional;
mod plan;
mod profile;
mod prompt;
mod python;
mod quotas;
mod registry;
mod stack;
mod state;
mod subagents;
mod toolset;
mod variants;
mod workflow;

use std::{collections::HashMap, path::Path, sync::Arc};

pub(crate) use description::{Description, Inspection};
pub(crate) use disclosure::{Audience, disclose, disclose_call};
pub use extensions::Extensions;
pub(crate) use extensions::Mocks;
pub(crate) use model::ResolvedModel;
pub(crate) use registry::{Registered, Registry, SharedRegistry};

use self::{
    carried::{Carried, NodeSettings},
    middleware::Parts,
    plan::Plan,
    profile::Exclusions,
    registry::Variant,
    toolset::Catalog,
};
use crate::{
    agent::{Agent, DEFAULT_RECURSION_LIMIT, Schema},
    base::{Object, Seconds, web_url},
    config::{Config, Faults, Located, ToolExecution},
    files::Access,
    model::{Price, Providers},
    python::Python,
};

/// Reads and compiles a config. Unlike doing one and then the other, it reports the faults of both.
pub(crate) fn load(path: Option<&Path>, extensions: &Extensions) -> Result<(Config, Registry), Faults> {
    load_after(None, path, extensions)
}

/// The same for a server that is running. The new registry shares the limits and connections of the one in use.
pub(crate) fn reload(
    path: Option<&Path>,
    extensions: &Extensions,
    in_use: &Registry,
) -> Result<(Config, Registry), Faults> {
    load_after(Some(in_use), path, extensions)
}

fn load_after(
    earlier: Option<&Registry>,
    path: Option<&Path>,
    extensions: &Extensions,
) -> Result<(Config, Registry), Faults> {
    match Config::read(path) {
        (Some(config), faults) => build(faults, &config, extensions, earlier).map(|registry| (config, registry)),
        (None, faults) => Err(faults),
    }
}

pub(crate) fn compile(config: &Config, extensions: &Extensions) -> Result<Registry, Faults> {
    build(Faults::default(), config, extensions, None)
}

/// `faults` are those that reading the config has found.
fn build(
    mut faults: Faults,
    config: &Config,
    extensions: &Extensions,
    earlier: Option<&Registry>,
) -> Result<Registry, Faults> {
    let carried = earlier.and_then(|earlier| earlier.carried.as_ref());
    let mut providers = model::providers(config, &mut faults);
    if let Some(carried) = carried {
        providers.share_limits_with(&carried.providers);
    }
    let python = python::load(config, extensions, &mut faults);
    let catalog = Catalog::new(config, extensions, python.as_ref(), carried, &mut faults);
    let prices = Arc::new(model::prices(config, &mut faults));
    config.webhooks.check(config, &mut faults);
    let public_url = config.public_url.as_ref().and_then(|url| faults.accept(url.position(), base_url(url)));
    let mut compiler = Compiler {
        config,
        extensions,
        providers,
        models: Vec::new(),
        prices,
        node: carried.map_or_else(|| NodeSettings::new(config), |carried| carried.node.clone()),
        public_url,
        catalog,
        python,
        exclusions: Exclusions::default(),
        faults,
    };
    subagents::check_cycles(config, &mut compiler.faults);
    let agents = config.agents.iter().map(|(name, declared)| {
        let plan = Plan::main(&mut compiler, name, declared);
        variants::main_agent(&mut compiler, &plan)
    });
    let mut registry: Registry = agents.collect();
    registry.models = std::mem::take(&mut compiler.models);
    let judge = extensions.mocks.as_ref().and_then(|mocks| mocks.judge.as_ref());
    registry.judge = judge.map(|choice| model::resolve(&mut compiler, Some(choice)).model);
    registry.python.clone_from(&compiler.python);
    registry.crons = crons::compile(config, &registry, &mut compiler.faults);
    registry.quotas = quotas::compile(config, &registry.models, &mut compiler.faults);
    registry.connections = connections::compile(config, earlier, &mut compiler.faults);
    registry.credentials.clone_from(&config.expansions.credentials);
    registry.public_url.clone_from(&compiler.public_url);
    registry.key_holders = config.key_holders();
    profile::check(&mut compiler);
    compiler.catalog.check_mentions(&mut compiler.faults);
    let Compiler { node, providers, catalog, faults, .. } = compiler;
    registry.carried = Some(Carried { node, providers, mcp_servers: catalog.mcp_servers });
    faults.or(registry)
}

/// A URL that a path can be appended to.
fn base_url(text: &str) -> Result<Arc<str>, String> {
    let url = web_url(text)?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err("paths are added to this URL, so it cannot have a `?` or a `#`".to_owned());
    }
    Ok(url.as_str().trim_end_matches('/').into())
}

/// What all the agents of a config share while they are compiled.
struct Compiler<'a> {
    config: &'a Config,
    extensions: &'a Extensions,
    providers: Providers,
    /// Those that have been built so far.
    models: Vec<ResolvedModel>,
    prices: Arc<HashMap<String, Price>>,
    node: NodeSettings,
    public_url: Option<Arc<str>>,
    catalog: Catalog<'a>,
    python: Option<Arc<Python>>,
    exclusions: Exclusions,
    faults: Faults,
}

impl Compiler<'_> {
    /// `variants` are only described, as what a run may pick instead.
    fn agent(&mut self, plan: &Plan, variants: &[Variant]) -> Registered {
        let mut model = match &plan.own.program {
            Some(program) => workflow::check(self, plan, program),
            None => model::of_agent(self, plan),
        };
        let profile = profile::look_up(self.config, &model.spec);
        let team = subagents::compile(self, plan, &profile);
        if plan.is_workflow() {
            model.unavailable = workflow::unavailable(&team);
        }
        let parts = Parts::new(self, plan, &model, &profile, &team);
        let stack = stack::assemble(self, &parts);
        let (tools, tool_sources) = toolset::gather(self, &parts, &stack);
        let prompt = prompt::assemble(plan, &profile, &stack, &tools);

        let mut agent = Agent {
            name: plan.name.clone(),
            model: model.model.clone(),
            workflow: plan.own.program.as_ref().map(|program| program.source.clone()),
            interpreters: self.node.interpreters.clone(),
            prompt: prompt.into(),
            prompt_slots: stack.prompt_slots(),
            run_prompt: prompt::run_prompt(self, plan),
            tools: tools.into(),
            tool_sources,
            takes_client_tools: plan.takes_client_tools(),
            public_url: self.public_url.clone(),
            stack: stack.middleware(),
            gate: parts.approvals.can_ask().then(|| parts.approvals.clone() as _),
            files: Access { files: plan.files.clone(), permissions: parts.approvals.permissions.clone() },
            state_keys: plan.inherited.state_keys.clone(),
            context_schema: plan.inherited.context_schema.clone(),
            recursion_limit: plan.own.recursion_limit.map_or(DEFAULT_RECURSION_LIMIT, Into::into),
            outage_timeout: Seconds::or(plan.own.outage_timeout, 0),
            call_limits: self.node.call_limits.clone(),
            budget: plan.own.budget.as_ref().map(|budget| budget.value),
            shares_budget: plan.async_subagents().iter().any(|subagent| subagent.shares_budget),
            prices: self.prices.clone(),
            serial: plan.own.tool_execution == Some(ToolExecution::Serial),
            debug: plan.inherited.main.debug,
            records_requests: self.node.records_requests,
            credentials: self.config.expansions.credentials.clone(),
            fingerprint: String::new(),
        };
        let explained = Description::new(self, &agent, &parts, &stack, variants);
        agent.fingerprint.clone_from(&explained.fingerprint);
        let (description, unavailable) = (plan.own.description.clone(), model.unavailable.clone());
        Registered {
            agent: Arc::new(agent),
            description,
            unavailable,
            explained: explained.into(),
            variants: Vec::new(),
        }
    }

    fn context_schema(&mut self, source: &Located<Object>) -> Option<Schema> {
        let schema = self.schema(source)?;
        if schema.has_stray_secret() {
            let remedy = "only `secret: true` on a top-level property seals it; mark the whole field that way";
            self.faults.add(source.position(), remedy);
        }
        Some(schema)
    }

    fn schema(&mut self, source: &Located<Object>) -> Option<Schema> {
        self.faults.accept(source.position(), Schema::new(source.value.clone().into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_damaged_config_compiles_or_says_what_is_wrong(at in any::<prop::sample::Index>(), gap in 0..40_usize, junk in "[-:&*${}\\[\\]\" a\n]{0,4}") {
            let mut text = include_str!("../../config/examples/operations/harnessd.yaml").to_owned();
            let start = at.index(text.len());
            text.replace_range(start..text.len().min(start + gap), &junk);
            let (config, faults) = Config::parse(&text, &|_| None);
            prop_assert!(config.is_some() || !faults.is_empty());
            if let Some(Err(faults)) = config.map(|config| compile(&config, &Extensions::default())) {
                prop_assert!(faults.to_string().lines().count() > 1);
            }
        }
    }
}
