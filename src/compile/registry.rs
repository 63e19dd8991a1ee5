//! The compiled agents.

use std::sync::Arc;

use arc_swap::ArcSwap;
use indexmap::IndexMap;
use serde_json::Value;

use super::{Description, carried::Carried};
use crate::{
    agent::Agent,
    base::{Object, Secret},
    domain::{Cron, KeyHolders, Quota},
    model::Model,
    oauth::Connection,
    python::Python,
};

/// The registry in use, which a reload replaces. Whoever loads it keeps that one for as long as they hold it.
pub(crate) type SharedRegistry = Arc<ArcSwap<Registry>>;

/// The agents that a server has, in the order of the config.
#[derive(Default)]
pub(crate) struct Registry {
    agents: IndexMap<String, Arc<Registered>>,
    /// Each model that the agents, their subagents and their middleware use, once for each set of settings.
    pub models: Vec<super::ResolvedModel>,
    /// Those that the config declares.
    pub crons: Vec<Cron>,
    pub quotas: Arc<[Quota]>,
    pub connections: IndexMap<String, Arc<Connection>>,
    pub key_holders: KeyHolders,
    /// Without a slash at its end.
    pub public_url: Option<Arc<str>>,
    /// What the config took from the environment that only admins may see.
    pub credentials: Vec<Secret>,
    /// `None` if the config has no Python code.
    pub python: Option<Arc<Python>>,
    /// The one that a test's mocks name.
    pub judge: Option<Arc<dyn Model>>,
    pub(super) carried: Option<Carried>,
}

pub(crate) struct Registered {
    pub agent: Arc<Agent>,
    pub description: Option<String>,
    /// Why it cannot run, such as a key that is not set. It is listed and described all the same.
    pub unavailable: Option<String>,
    /// What was compiled, as `harnessd explain` and `GET /agents` show it.
    pub explained: Arc<Description>,
    /// Empty unless it has `models`.
    pub variants: Vec<Variant>,
}

/// An agent as it is compiled for one of the models that a run may pick.
pub(crate) struct Variant {
    /// As the config has it, and as `provider:model`.
    pub names: [String; 2],
    pub compiled: Arc<Registered>,
}

impl Registry {
    pub fn get(&self, name: &str) -> Option<&Arc<Registered>> {
        self.agents.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Registered>> {
        self.agents.values()
    }
}

impl Registered {
    /// The agent on the model that a run's context picks. Without `models`, `model` is a field like any other.
    pub fn for_context<'a>(self: &'a Arc<Self>, context: &Object) -> Result<&'a Arc<Self>, String> {
        let Some(picked) = context.get("model").filter(|picked| !picked.is_null() && !self.variants.is_empty()) else {
            return Ok(self);
        };
        let is_picked = |variant: &&Variant| variant.names.iter().any(|name| picked == name);
        self.variants.iter().find(is_picked).map(|variant| &variant.compiled).ok_or_else(|| self.refusal_of(picked))
    }

    fn refusal_of(&self, picked: &Value) -> String {
        const LONGEST_SHOWN: usize = 100;
        let picked: String = picked.to_string().chars().take(LONGEST_SHOWN).collect();
        let allowed: Vec<_> = self.variants.iter().map(|variant| &*variant.names[1]).collect();
        format!(
            "`context.model` is {picked}, which `{}` does not have; use one of: {}",
            self.agent.name,
            allowed.join(", ")
        )
    }
}

impl FromIterator<Registered> for Registry {
    fn from_iter<I: IntoIterator<Item = Registered>>(agents: I) -> Self {
        let agents = agents.into_iter().map(|registered| (registered.agent.name.clone(), registered.into()));
        Self { agents: agents.collect(), ..Self::default() }
    }
}
