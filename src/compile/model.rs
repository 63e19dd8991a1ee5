//! Stage one: from `provider:model`, through the provider profiles, to a model.

use std::{collections::HashMap, sync::Arc};

use super::{Compiler, plan::Plan};
use crate::{
    config::{Config, Either, Faults, FieldFaults, Located},
    model::{BuiltModel, Model, ModelOptions, ModelSpec, Price, Providers, Scripted, SpecError},
};

#[derive(Clone)]
pub(crate) struct ResolvedModel {
    pub spec: ModelSpec,
    pub model: Arc<dyn Model>,
    pub settings: ModelOptions,
    /// The keys of the provider profiles that applied.
    pub profiles: Vec<String>,
    pub unavailable: Option<String>,
}

pub(super) fn providers(config: &Config, faults: &mut Faults) -> Providers {
    let declared = config.providers.iter().map(|(name, options)| {
        options.faults(name).report(&options.node, faults);
        (name.value.clone(), options.value.clone())
    });
    Providers::new(&declared.collect())
}

pub(super) fn prices(config: &Config, faults: &mut Faults) -> HashMap<String, Price> {
    for (name, _) in config.prices.iter().filter(|(name, _)| !name.contains(':')) {
        faults.add(name.position(), format!("`{name}` names no provider; write it as `provider:model`"));
    }
    config.prices.iter().map(|(name, price)| (name.value.clone(), price.value.clone())).collect()
}

pub(super) fn of_agent(compiler: &mut Compiler<'_>, plan: &Plan) -> ResolvedModel {
    let mut model = resolve(compiler, plan.own.model.as_ref());
    mock(compiler, &plan.name, &mut model);
    check_price(compiler, plan, &model);
    model
}

/// A cap on cost would not hold back a model that has no price.
fn check_price(compiler: &mut Compiler<'_>, plan: &Plan, model: &ResolvedModel) {
    let name = model.spec.to_string();
    if let Some(cap) = plan.cost_cap()
        && !compiler.prices.contains_key(&name)
        && !compiler.faults.is_left_out(&name)
    {
        compiler.faults.add(cap.position(), format!("`cost`: `{name}` has no price; add it under `prices`"));
    }
}

/// The keys under which a registry may hold a profile for a model. The later goes on top.
pub(super) fn profile_keys(spec: &ModelSpec) -> [String; 2] {
    [spec.provider.clone(), spec.to_string()]
}

pub(super) fn resolve(
    compiler: &mut Compiler<'_>,
    choice: Option<&Located<Either<String, ModelOptions>>>,
) -> ResolvedModel {
    let Some(choice) = choice else { return build(compiler, None, &ModelOptions::default()) };
    match &choice.value {
        Either::Short(name) => named(compiler, &choice.with(name.clone())),
        Either::Mapping(own) => {
            own.faults().report(&choice.node, &mut compiler.faults);
            let name = own.name.clone().map(|value| Located { value, node: choice.node.under("name").clone() });
            build(compiler, name.as_ref(), own)
        }
    }
}

/// In a scripted test, replaces the model but not its name, so that its profiles and price still apply.
fn mock(compiler: &Compiler<'_>, agent: &str, resolved: &mut ResolvedModel) {
    if let Some(scripts) = compiler.extensions.mocks.as_ref().and_then(|mocks| mocks.scripts.as_ref()) {
        let options = ModelOptions { steps: scripts.get(agent).cloned(), pace: None, ..resolved.settings.clone() };
        (resolved.model, resolved.unavailable) = (Arc::new(Scripted::new(&resolved.spec, &options)), None);
    }
}

/// A model with no settings but those of its profiles, such as one that a middleware uses.
pub(super) fn named(compiler: &mut Compiler<'_>, name: &Located<String>) -> ResolvedModel {
    build(compiler, Some(name), &ModelOptions::default())
}

fn build(compiler: &mut Compiler<'_>, name: Option<&Located<String>>, own: &ModelOptions) -> ResolvedModel {
    if let Some(model) = name.and_then(|name| compiler.extensions.models.get(&name.value)).cloned() {
        let spec = ModelSpec { provider: model.info().provider.clone(), model: model.info().name.clone() };
        return ResolvedModel {
            spec,
            model,
            settings: ModelOptions::default(),
            profiles: Vec::new(),
            unavailable: None,
        };
    }
    let spec = name.and_then(|name| spec_of(compiler, name)).unwrap_or_else(|| compiler.providers.default_model());
    let (mut settings, mut profiles) = (ModelOptions::default(), Vec::new());
    for key in profile_keys(&spec) {
        for profile in compiler.config.provider_profiles.all(&key) {
            settings = settings.merge(&profile.init_kwargs);
            profiles.push(key.clone());
        }
    }
    profiles.dedup();
    let settings = ModelOptions { name: None, ..settings.merge(own) };
    let BuiltModel { model, unavailable } = compiler.providers.build(&spec, &settings);
    let resolved = ResolvedModel { spec, model, settings, profiles, unavailable };
    if !compiler.models.iter().any(|known| (&known.spec, &known.settings) == (&resolved.spec, &resolved.settings)) {
        compiler.models.push(resolved.clone());
    }
    resolved
}

fn spec_of(compiler: &mut Compiler<'_>, name: &Located<String>) -> Option<ModelSpec> {
    match compiler.providers.resolve(name) {
        Err(SpecError::UnknownProvider(provider)) => {
            compiler.faults.unknown("provider", &name.with(provider), compiler.providers.names());
            None
        }
        resolved => compiler.faults.accept(name.position(), resolved),
    }
}
