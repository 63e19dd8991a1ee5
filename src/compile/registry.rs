use std::sync::Arc;

use indexmap::IndexMap;

use super::Description;
use crate::{agent::Agent, base::Secret};

/// The agents that a server has, in the order of the config.
#[derive(Default)]
pub(crate) struct Registry {
    agents: IndexMap<String, Registered>,
    /// Each model that the agents, their subagents and their middleware use, once for each set of settings.
    pub models: Vec<super::ResolvedModel>,
}

pub(crate) struct Registered {
    pub agent: Arc<Agent>,
    pub description: Option<String>,
    /// Why it cannot run, such as a key that is not set. It is listed and described all the same.
    pub unavailable: Option<String>,
    /// What was compiled, as `harnessd explain` and `GET /agents` show it.
    pub explained: Arc<Description>,
    /// What the config took from the environment that must not show in that.
    pub credentials: Vec<Secret>,
}

impl Registry {
    pub fn get(&self, name: &str) -> Option<&Registered> {
        self.agents.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Registered> {
        self.agents.values()
    }
}

impl FromIterator<Registered> for Registry {
    fn from_iter<I: IntoIterator<Item = Registered>>(agents: I) -> Self {
        let agents = agents.into_iter().map(|registered| (registered.agent.name.clone(), registered));
        Self { agents: agents.collect(), models: Vec::new() }
    }
}
