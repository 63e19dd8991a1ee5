//! What a running agent may read beyond its own thread.

use std::time::Duration;

use async_trait::async_trait;

use super::{node::Node, retry_while_db_down};
use crate::{
    agent::Services,
    base::{AssistantId, Namespace, Object, Owner, ThreadId},
    domain::{Item, ItemKey, ItemName, Page, Run, RunOptions, RunSpec, Scope},
    files::Unavailable,
    store::StoreError,
    telemetry::Metrics,
    thread::View,
};

#[async_trait]
impl Services for Node {
    fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Unavailable> {
        Ok(retry_while_db_down(|| self.store.item(key)).await?)
    }

    async fn item_names(&self, prefix: &ItemKey) -> Result<Vec<ItemName>, Unavailable> {
        Ok(retry_while_db_down(|| self.store.item_names(prefix)).await?)
    }

    async fn runs_on(&self, owner: &Owner, thread: ThreadId, limit: usize) -> Result<Vec<Run>, Unavailable> {
        let scope = Scope::of(owner.clone());
        let runs = retry_while_db_down(|| async {
            self.store.runs(&self.store.thread(&scope, thread).await?, None, Page { limit, offset: 0 }).await
        });
        Ok(if_found(runs.await)?.unwrap_or_default())
    }

    async fn state_of(&self, owner: &Owner, thread: ThreadId) -> Result<Option<View>, Unavailable> {
        let scope = Scope::of(owner.clone());
        let state = retry_while_db_down(|| async {
            let thread = self.store.thread(&scope, thread).await?;
            Ok(self.state_at(thread.key, thread.head).await?.view(&Namespace::ROOT))
        });
        if_found(state.await)
    }

    async fn assistant(&self, owner: &Owner, name: &str) -> Result<Option<RunSpec>, Unavailable> {
        let spec = |assistant_id, agent, context| RunSpec {
            assistant_id,
            agent,
            context,
            metadata: Object::new(),
            options: RunOptions::default(),
        };
        let (id, scope) = (name.parse().ok(), Scope::of(owner.clone()));
        let mut agents =
            self.registry.iter().map(|known| (AssistantId::built_in(&known.agent.name), &known.agent.name));
        if let Some((id, agent)) = agents.find(|(built_in, agent)| *agent == name || Some(*built_in) == id) {
            return Ok(Some(spec(id, agent.clone(), Object::new())));
        }
        let Some(id) = id else { return Ok(None) };
        let assistant = if_found(retry_while_db_down(|| self.store.assistant(&scope, id)).await)?;
        Ok(assistant.map(|assistant| spec(id, assistant.settings.agent, assistant.settings.context)))
    }

    fn sealed(&self, context: &Object) -> Result<Object, Unavailable> {
        let mut context = context.clone();
        self.secrets.seal_context(&mut context)?;
        Ok(context)
    }

    fn secrets_in<'a>(&self, context: &'a Object) -> Vec<&'a str> {
        self.secrets.texts_in(context)
    }

    async fn recall(&self, owner: &Owner, key: &str) -> Result<Option<Vec<u8>>, Unavailable> {
        Ok(self.store.recall(owner, key).await?)
    }

    async fn remember(&self, owner: &Owner, key: &str, value: Vec<u8>, ttl: Duration) -> Result<(), Unavailable> {
        Ok(self.store.remember(owner, key, value, ttl).await?)
    }
}

fn if_found<T>(outcome: Result<T, StoreError>) -> Result<Option<T>, Unavailable> {
    match outcome {
        Err(StoreError::NotFound(_)) => Ok(None),
        other => Ok(Some(other?)),
    }
}

impl From<StoreError> for Unavailable {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}
