//! Loads all the Python code that a config names, in one process and before any agent is compiled.

use std::sync::Arc;

use super::Extensions;
use crate::{
    config::{Config, Faults, MiddlewareOptions},
    python::{Code, Python, PythonOptions},
};

/// `None` if the config has no Python code, and then no interpreter is looked for. Or if the interpreter has a fault.
pub(super) fn load(config: &Config, extensions: &Extensions, faults: &mut Faults) -> Option<Arc<Python>> {
    if let Some(mocks) = &extensions.mocks {
        return mocks.python.clone();
    }
    let tools = config.tools.iter().filter_map(|(_, tool)| Some((tool.python.clone()?, tool.node.under("python"))));
    let of_profiles = config.harness_profiles.iter().flat_map(|(_, profile)| &profile.extra_middleware);
    let entries = config.behaviours().flat_map(|agent| &agent.middleware).chain(of_profiles);
    let hooks = entries.filter_map(|entry| match &entry.value {
        MiddlewareOptions::Python(options) => Some((options.module.clone(), &entry.node)),
        _ => None,
    });
    let (tools, hooks): (Vec<_>, Vec<_>) = (tools.collect(), hooks.collect());
    let (_, first_use) = tools.first().or(hooks.first())?;
    let defaults = PythonOptions::default();
    let (options, at) = config.python.as_ref().map_or((&defaults, *first_use), |given| (&given.value, &given.node));
    let code = Code {
        tools: tools.into_iter().map(|(reference, _)| reference).collect(),
        hooks: hooks.into_iter().map(|(module, _)| module).collect(),
    };
    faults.accept_options(at, Python::load(options, at.position().folder(), &code)).map(Arc::new)
}
