//! What a running agent may read beyond its own thread.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use quick_cache::sync::Cache;

use super::{Catalog, ServiceError, counting::Counting, error::if_found};
use crate::{
    agent::{RunError, Services},
    base::{Namespace, Object, Owner, PromptId, RunId, Secret, ThreadId, WaitId},
    domain::{Assistant, Count, Counter, Item, ItemKey, ItemName, Page, Run, RunInfo, RunOptions, RunSpec, Scope},
    files::Unavailable,
    store::{PROMPT_TRUSTED_FOR, retry_while_db_down},
    telemetry::Metrics,
    thread::{SignIn, View},
};

const REMEMBERED_PROMPTS: usize = 10_000;

pub(crate) struct AgentServices {
    catalog: Arc<Catalog>,
    metrics: Arc<Metrics>,
    /// The texts that this node has stored, each with when.
    stored_prompts: Cache<(Owner, PromptId), Instant>,
}

impl AgentServices {
    pub fn new(catalog: Arc<Catalog>, metrics: Arc<Metrics>) -> Self {
        Self { catalog, metrics, stored_prompts: Cache::new(REMEMBERED_PROMPTS) }
    }
}

#[async_trait]
impl Services for AgentServices {
    fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Unavailable> {
        Ok(retry_while_db_down(|| self.catalog.store.item(key)).await?)
    }

    async fn item_names(&self, prefix: &ItemKey) -> Result<Vec<ItemName>, Unavailable> {
        Ok(retry_while_db_down(|| self.catalog.store.item_names(prefix)).await?)
    }

    async fn runs_on(&self, owner: &Owner, thread: ThreadId, limit: usize) -> Result<Vec<Run>, Unavailable> {
        let scope = Scope::of(owner.clone());
        let runs = retry_while_db_down(|| async {
            self.catalog
                .store
                .runs(&self.catalog.store.thread(&scope, thread).await?, None, Page { limit, offset: 0 })
                .await
        });
        Ok(if_found(runs.await)?.unwrap_or_default())
    }

    async fn state_of(&self, owner: &Owner, thread: ThreadId) -> Result<Option<View>, Unavailable> {
        let scope = Scope::of(owner.clone());
        let state = retry_while_db_down(|| async {
            let thread = self.catalog.store.thread(&scope, thread).await?;
            Ok(self.catalog.state(&thread).await?.view(&Namespace::ROOT))
        });
        Ok(if_found(state.await)?)
    }

    async fn is_resolved(&self, wait: &WaitId) -> Result<bool, Unavailable> {
        Ok(!retry_while_db_down(|| self.catalog.store.verdicts(std::slice::from_ref(wait))).await?.is_empty())
    }

    async fn assistant(&self, owner: &Owner, name: &str) -> Result<Option<RunSpec>, Unavailable> {
        let scope = Scope::of(owner.clone());
        let assistant = if_found(retry_while_db_down(|| self.catalog.assistant(&scope, name)).await)?;
        let Some(Assistant { id, settings, .. }) = assistant else { return Ok(None) };
        let shares_budget = self
            .catalog
            .registry()
            .get(&settings.agent)
            .is_some_and(|known| known.agent.shares_budget && known.agent.budget.is_some());
        Ok(Some(RunSpec {
            assistant_id: id,
            context: settings.context,
            options: RunOptions { shared_budget: shares_budget.then(RunId::generate), ..RunOptions::default() },
            ..RunSpec::of_agent(&settings.agent)
        }))
    }

    fn sealed(&self, context: &Object) -> Result<Object, Unavailable> {
        let mut context = context.clone();
        self.catalog.secrets.seal_context(&mut context).map_err(|error| Unavailable(error.to_string()))?;
        Ok(context)
    }

    fn secrets_in<'a>(&self, context: &'a Object) -> Vec<&'a str> {
        self.catalog.secrets.texts_in(context)
    }

    fn offers_model(&self, agent: &str, context: &Object) -> bool {
        self.catalog.registry().get(agent).is_none_or(|known| known.for_context(context).is_ok())
    }

    async fn count_model_call(&self, run: &RunInfo) -> Result<(), RunError> {
        match Counting::new(&self.catalog, run).begin_call(run).await {
            Ok(counted) => counted.map_err(|refusal| RunError::failed(refusal.error, refusal.message)),
            Err(error) => Err(RunError::failed("QuotaError", format!("the model call cannot be counted: {error}"))),
        }
    }

    async fn charge(&self, run: &RunInfo, used: Count) {
        if let Err(error) = Counting::new(&self.catalog, run).end_call(run, used).await {
            tracing::error!(%error, "a model call's tokens and cost are missing from its quotas");
        }
    }

    async fn count(&self, counter: &Counter) -> Result<Count, Unavailable> {
        Ok(retry_while_db_down(|| self.catalog.store.count(counter)).await?)
    }

    async fn access_token(
        &self,
        run: &RunInfo,
        connection: &str,
        turned_away: Option<&Secret>,
    ) -> Result<Option<Secret>, Unavailable> {
        run.check_may_use_tokens().map_err(Unavailable)?;
        Ok(self.catalog.access_token(&run.owner, connection, turned_away).await?)
    }

    async fn begin_sign_in(&self, run: &RunInfo, connection: &str, wait: &WaitId) -> Result<SignIn, Unavailable> {
        Ok(self.catalog.begin_sign_in(&run.owner, connection, wait).await?)
    }

    async fn keep_prompt(&self, owner: &Owner, text: &str) -> PromptId {
        let (id, now) = (PromptId::of(text), Instant::now());
        let key = (owner.clone(), id);
        if self.stored_prompts.get(&key).is_none_or(|at| at.elapsed() > PROMPT_TRUSTED_FOR) {
            match self.catalog.store.keep_prompt(owner, id, text).await {
                Ok(()) => self.stored_prompts.insert(key, now),
                Err(error) => tracing::warn!(%error, "a part of a request's record is not stored"),
            }
        }
        id
    }

    async fn recall(&self, owner: &Owner, key: &str) -> Result<Option<Vec<u8>>, Unavailable> {
        Ok(self.catalog.store.recall(owner, key).await?)
    }

    async fn remember(&self, owner: &Owner, key: &str, value: Vec<u8>, ttl: Duration) -> Result<(), Unavailable> {
        Ok(self.catalog.store.remember(owner, key, value, ttl).await?)
    }
}

impl From<ServiceError> for Unavailable {
    fn from(error: ServiceError) -> Self {
        Self(error.cause().to_owned())
    }
}
