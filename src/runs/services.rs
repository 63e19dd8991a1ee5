//! What a running agent may read beyond its own thread.

use std::time::Duration;

use async_trait::async_trait;

use super::{node::Node, patiently};
use crate::{
    agent::Services,
    files::Unavailable,
    store::{Scope, StoreError},
    thread::*,
};

#[async_trait]
impl Services for Node {
    async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Unavailable> {
        Ok(patiently(|| self.store.item(key)).await?)
    }

    async fn items(&self, prefix: &ItemKey) -> Result<Vec<Item>, Unavailable> {
        Ok(patiently(|| self.store.items(prefix)).await?)
    }

    async fn report(&self, owner: &Owner, thread: ThreadId, run: RunId) -> Result<Option<TaskReport>, Unavailable> {
        let scope = Scope::of(owner.clone());
        let report = patiently(|| async {
            let run = self.store.run(&scope, thread, run).await?.run;
            let thread = self.store.thread(&scope, thread).await?;
            Ok(TaskReport { run, state: self.state_at(thread.key, thread.head).await?.view(&Namespace::ROOT) })
        });
        match report.await {
            Err(StoreError::NotFound(_)) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    async fn recall(&self, owner: &Owner, key: &str) -> Result<Option<Vec<u8>>, Unavailable> {
        Ok(self.store.recall(owner, key).await?)
    }

    async fn remember(&self, owner: &Owner, key: &str, value: Vec<u8>, ttl: Duration) -> Result<(), Unavailable> {
        Ok(self.store.remember(owner, key, value, ttl).await?)
    }
}

impl From<StoreError> for Unavailable {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}
