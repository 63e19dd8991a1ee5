//! Agents, and the assistants that give them defaults.

use std::sync::Arc;

use super::{Listing, Result, Service, ServiceError, catalog::built_in_assistant, error::if_found};
use crate::{
    agent::Agent,
    base::{AssistantId, Object, Timestamp, contains},
    compile::Registered,
    domain::{
        Assistant, AssistantQuery, AssistantSettings, AssistantSort, ErrorCode, MetadataLimit, Page, Scope, Sealed,
        Thread, ThreadQuery,
    },
    store::StoreError,
};

/// Names are sorted by this many characters, so that sorting holds little of each assistant.
const SORTED_CHARS: usize = 256;

/// What to set in a new assistant, or in its next version. `metadata` merges.
pub(crate) struct AssistantChanges {
    pub agent: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub config: Option<Object>,
    pub context: Option<Object>,
    pub metadata: Object,
}

/// Where an assistant that a search found is.
pub(crate) enum AssistantPlace {
    BuiltIn(Box<Assistant>),
    /// In the listing that came with it.
    Created(usize),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Time(Timestamp),
    Text(String),
    Id(AssistantId),
}

impl Service {
    /// An agent that the caller may not use is not found.
    pub fn agent(&self, scope: &Scope, name: &str) -> Result<Arc<Registered>> {
        self.catalog.agent(scope, name).ok_or_else(|| ServiceError::not_found("agent", name))
    }

    /// The agents that the caller may use.
    pub fn agents(&self, scope: &Scope) -> Vec<Arc<Registered>> {
        self.catalog.agents(scope)
    }

    /// An assistant by its id, or an agent's built-in one by the agent's name.
    pub async fn assistant(&self, scope: &Scope, name: &str) -> Result<Assistant> {
        Ok(self.catalog.assistant(scope, name).await?)
    }

    pub async fn agent_of_assistant(&self, scope: &Scope, name: &str) -> Result<Arc<Agent>> {
        let assistant = self.assistant(scope, name).await?;
        Ok(self.agent(scope, &assistant.settings.agent)?.agent.clone())
    }

    pub async fn create_assistant(&self, scope: &Scope, id: AssistantId, new: AssistantChanges) -> Result<Assistant> {
        if new.agent.is_none() {
            return Err(ServiceError::invalid("`graph_id` is missing; give the name of an agent"));
        }
        let mut settings = AssistantSettings { name: "Untitled".to_owned(), ..AssistantSettings::default() };
        self.checked_changes(scope, new)?.apply(&mut settings, self.metadata_limit()).map_err(ServiceError::invalid)?;
        if self.registry().iter().any(|known| AssistantId::built_in(&known.agent.name) == id) {
            return Err(StoreError::Exists(format!("assistant `{id}`")).into());
        }
        Ok(self.store().create_assistant(scope, id, settings).await?)
    }

    /// The same, but if the id is taken by an assistant within reach, gives that one unchanged.
    pub async fn ensure_assistant(&self, scope: &Scope, id: AssistantId, new: AssistantChanges) -> Result<Assistant> {
        if scope.is_visiting()
            && let Some(tenants) = if_found(self.assistant(scope, &id.to_string()).await)?
        {
            return Ok(tenants);
        }
        match self.create_assistant(scope, id, new).await {
            Err(taken) if taken.code == ErrorCode::AlreadyExists => {
                if_found(self.assistant(scope, &id.to_string()).await)?.ok_or(taken)
            }
            created => created,
        }
    }

    /// Makes the next version, and puts it in use.
    pub async fn revise_assistant(&self, scope: &Scope, name: &str, changes: AssistantChanges) -> Result<Assistant> {
        let id = self.changeable_assistant(scope, name).await?;
        let (changes, limit) = (self.checked_changes(scope, changes)?, self.metadata_limit());
        Ok(self.store().revise_assistant(scope, id, move |settings| changes.apply(settings, limit)).await?)
    }

    pub async fn choose_assistant_version(&self, scope: &Scope, name: &str, version: i64) -> Result<Assistant> {
        let id = self.changeable_assistant(scope, name).await?;
        Ok(self.store().set_assistant_version(scope, id, version).await?)
    }

    /// The versions of an assistant that is not built in.
    pub async fn assistant_versions(&self, scope: &Scope, id: AssistantId) -> Result<Listing<Assistant>> {
        Ok(self.store().assistant_versions(scope, id).await?)
    }

    pub async fn delete_assistant(&self, scope: &Scope, name: &str) -> Result<()> {
        let id = self.changeable_assistant(scope, name).await?;
        Ok(self.store().delete_assistant(scope, id).await?)
    }

    /// Also deletes the threads that it was the last to run on.
    pub async fn delete_assistant_and_threads(&self, scope: &Scope, name: &str) -> Result<()> {
        let id = self.changeable_assistant(scope, name).await?;
        let tenant = self.store().assistant(scope, id).await?.owner.tenant();
        let metadata = Object::from_iter([("assistant_id".into(), id.to_string().into())]);
        let threads =
            self.store().list_threads(scope, &ThreadQuery { metadata, ..Default::default() }, Page::ALL).await?;
        // In another tenant the same id is another assistant's.
        let in_tenant = |thread: &Thread| (thread.owner.tenant() == tenant).then(|| (thread.owner.clone(), thread.id));
        for (_, (owner, thread)) in threads.pick(usize::MAX, in_tenant).await? {
            if_found(self.delete_thread(&Scope::of(owner), thread).await)?;
        }
        Ok(self.store().delete_assistant(scope, id).await?)
    }

    /// All the created assistants within reach, and the places of the assistants that a search finds, in its order.
    pub async fn search_assistants(
        &self,
        scope: &Scope,
        query: &AssistantQuery,
    ) -> Result<(Listing<Assistant>, Vec<AssistantPlace>)> {
        self.check_metadata(&query.metadata)?;
        query.agent.as_deref().map(|name| self.agent(scope, name)).transpose()?;
        let part = query.name.to_lowercase();
        let key_if_found = |assistant @ Assistant { settings, .. }: &Assistant| {
            let matches = query.agent.as_ref().is_none_or(|agent| *agent == settings.agent)
                && settings.name.to_lowercase().contains(&part)
                && contains(&settings.metadata, &query.metadata);
            matches.then(|| SortKey::of(assistant, query.sort_by))
        };
        let built_in = self.agents(scope).into_iter().map(|known| built_in_assistant(&known));
        let mut found: Vec<_> =
            built_in.filter_map(|it| key_if_found(&it).map(|key| (AssistantPlace::BuiltIn(it.into()), key))).collect();
        let created = self.store().assistants(scope).await?;
        let picked = created.pick(usize::MAX, key_if_found).await?;
        found.extend(picked.into_iter().map(|(place, key)| (AssistantPlace::Created(place), key)));
        found.sort_by(|(_, a), (_, b)| query.order.apply(a.cmp(b)));
        Ok((created, found.into_iter().map(|(place, _)| place).collect()))
    }

    async fn changeable_assistant(&self, scope: &Scope, name: &str) -> Result<AssistantId> {
        let assistant = self.assistant(scope, name).await?;
        if assistant.owner.is_shared() {
            let detail = format!(
                "the built-in assistant of `{}` comes from the config; change that, or create an assistant of your own",
                assistant.settings.agent
            );
            return Err(ServiceError::new(ErrorCode::ReadOnly, detail));
        }
        Ok(assistant.id)
    }

    /// Checks that the agent is there, and seals the context's secrets.
    fn checked_changes(&self, scope: &Scope, mut changes: AssistantChanges) -> Result<AssistantChanges> {
        if let Some(name) = &changes.agent {
            self.agent(scope, name)?;
        }
        if let Some(context) = &mut changes.context {
            self.secrets().seal_context(context)?;
        }
        Ok(changes)
    }
}

impl AssistantChanges {
    fn apply(mut self, settings: &mut AssistantSettings, limit: MetadataLimit) -> Result<(), String> {
        let old = std::mem::take(settings);
        if let Some(context) = &mut self.context {
            Sealed::carry_over(&old.context, context);
        }
        *settings = AssistantSettings {
            agent: self.agent.unwrap_or(old.agent),
            name: self.name.unwrap_or(old.name),
            description: self.description.or(old.description),
            config: self.config.unwrap_or(old.config),
            context: self.context.unwrap_or(old.context),
            metadata: old.metadata,
        };
        limit.merge(&mut settings.metadata, self.metadata)
    }
}

impl SortKey {
    fn of(assistant: &Assistant, field: AssistantSort) -> Self {
        match field {
            AssistantSort::CreatedAt => Self::Time(assistant.created_at),
            AssistantSort::UpdatedAt => Self::Time(assistant.updated_at),
            AssistantSort::Name => Self::Text(assistant.settings.name.chars().take(SORTED_CHARS).collect()),
            AssistantSort::GraphId => Self::Text(assistant.settings.agent.clone()),
            AssistantSort::AssistantId => Self::Id(assistant.id),
        }
    }
}
