//! The agents and assistants that there are, and whether one can run with a given context.

use std::sync::Arc;

use super::Result;
use crate::{
    agent::Schema,
    base::{AssistantId, Object, Owner, Timestamp},
    compile::{Registered, Registry, SharedRegistry},
    config::{Limits, WebhookOptions},
    domain::{Assistant, AssistantSettings, RunSpec, Scope, Thread},
    engine::{SecretError, Secrets},
    history::Journals,
    store::{Store, StoreError},
    thread::ThreadState,
};

/// A compiled config beside a database. It only reads and needs no node, so the deploy check has one too.
pub(crate) struct Catalog {
    pub store: Store,
    pub journals: Journals,
    pub registry: SharedRegistry,
    pub secrets: Arc<Secrets>,
    pub limits: Limits,
    pub webhooks: WebhookOptions,
}

/// Why an agent cannot run.
pub(super) enum AgentFault {
    Unknown,
    Unavailable(String),
    /// The context picks a model that the agent does not have.
    NoSuchModel(String),
}

/// Why an agent cannot take a context.
pub(super) enum ContextFault {
    Sealed(SecretError),
    Misfit(String),
}

impl Catalog {
    pub fn registry(&self) -> Arc<Registry> {
        self.registry.load_full()
    }

    /// An agent, unless the caller may not use it.
    pub(super) fn agent(&self, scope: &Scope, name: &str) -> Option<Arc<Registered>> {
        self.registry().get(name).filter(|_| scope.may_use(name)).cloned()
    }

    /// The agents that the caller may use.
    pub(super) fn agents(&self, scope: &Scope) -> Vec<Arc<Registered>> {
        self.registry().iter().filter(|known| scope.may_use(&known.agent.name)).cloned().collect()
    }

    /// An assistant by its id, or an agent's built-in one by the agent's name.
    pub(super) async fn assistant(&self, scope: &Scope, name: &str) -> Result<Assistant, StoreError> {
        if let Some(known) = self.agent(scope, name) {
            return Ok(built_in_assistant(&known));
        }
        let id = name.parse().map_err(|_| StoreError::not_found("assistant or agent", name))?;
        match self.agents(scope).iter().find(|known| AssistantId::built_in(&known.agent.name) == id) {
            Some(known) => Ok(built_in_assistant(known)),
            None => self.store.assistant(scope, id).await,
        }
    }

    /// A thread's newest state, for a caller that does not keep it.
    pub(super) async fn state(&self, thread: &Thread) -> Result<Arc<ThreadState>, StoreError> {
        self.journals.state_at(thread.key, thread.head).await
    }

    /// An agent, on the model that the context picks.
    pub(super) fn runnable(&self, scope: &Scope, name: &str, context: &Object) -> Result<Arc<Registered>, AgentFault> {
        let known = self.agent(scope, name).ok_or(AgentFault::Unknown)?;
        let known = known.for_context(context).map_err(AgentFault::NoSuchModel)?;
        known.unavailable.clone().map_or(Ok(known.clone()), |reason| Err(AgentFault::Unavailable(reason)))
    }

    /// Checks a sealed context as its agent would get it.
    pub(super) fn check_context(&self, schema: Option<&Schema>, context: &Object) -> Result<(), ContextFault> {
        let Some(schema) = schema else { return Ok(()) };
        schema.check(&self.opened(context).map_err(ContextFault::Sealed)?.into()).map_err(ContextFault::Misfit)
    }

    pub(super) fn opened(&self, context: &Object) -> Result<Object, SecretError> {
        let mut context = context.clone();
        self.secrets.open_context(&mut context)?;
        Ok(context)
    }

    /// Why the config does not allow a run's webhook, if it does not.
    pub(super) fn check_webhook(&self, spec: &RunSpec) -> Result<(), String> {
        spec.options.webhook.as_deref().map_or(Ok(()), |url| self.webhooks.admit(url).map(drop))
    }
}

/// It is the same on every node and after every restart, so it has no time of creation.
pub(super) fn built_in_assistant(known: &Registered) -> Assistant {
    let name = &known.agent.name;
    let mut metadata = Object::from_iter([("created_by".to_owned(), "system".into())]);
    metadata.extend(known.unavailable.clone().map(|reason| ("unavailable".to_owned(), reason.into())));
    Assistant {
        id: AssistantId::built_in(name),
        owner: Owner::shared(),
        version: 1,
        settings: AssistantSettings {
            agent: name.clone(),
            name: name.clone(),
            description: known.description.clone(),
            metadata,
            ..AssistantSettings::default()
        },
        created_at: Timestamp::default(),
        updated_at: Timestamp::default(),
    }
}
