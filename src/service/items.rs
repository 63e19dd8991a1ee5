//! The key-value store. Each key names its owner.

use std::time::Duration;

use super::{Listing, Result, Service};
use crate::{
    base::{Object, Owner},
    domain::{Expected, Item, ItemKey, ItemQuery, ItemWrite, Page},
    fairness::Held,
};

/// In `prefix` and `suffix`, the label `*` stands for any one.
pub(crate) struct NamespaceQuery {
    pub prefix: Vec<String>,
    pub suffix: Vec<String>,
    /// Longer namespaces are cut to this many labels.
    pub max_depth: Option<usize>,
}

impl Service {
    pub async fn item(&self, key: &ItemKey) -> Result<Option<Held<Item>>> {
        Ok(self.store().held_item(key).await?)
    }

    pub async fn put_item(&self, key: ItemKey, value: Object, ttl: Option<Duration>) -> Result<()> {
        self.store().write_item(&ItemWrite { key, value: Some(value), expected: Expected::Anything }, ttl).await?;
        Ok(())
    }

    pub async fn delete_item(&self, key: ItemKey) -> Result<()> {
        self.store().write_item(&ItemWrite { key, value: None, expected: Expected::Anything }, None).await?;
        Ok(())
    }

    pub async fn search_items(&self, query: &ItemQuery<'_>, page: Page) -> Result<Listing<Item>> {
        Ok(self.store().search_items(query, page).await?)
    }

    /// The first `count` namespaces that match.
    pub async fn namespaces(
        &self,
        owner: &Owner,
        query: &NamespaceQuery,
        count: usize,
    ) -> Result<Held<Vec<Vec<String>>>> {
        let NamespaceQuery { prefix, suffix, max_depth } = query;
        let literal = prefix.split(|label| label == "*").next().unwrap_or_default();
        let fits = |(wanted, label): (&String, &String)| wanted == "*" || wanted == label;
        let show = |mut namespace: Vec<String>| {
            let matches = namespace.len() >= prefix.len().max(suffix.len())
                && prefix.iter().zip(&namespace).all(fits)
                && suffix.iter().rev().zip(namespace.iter().rev()).all(fits);
            namespace.truncate(max_depth.unwrap_or(usize::MAX));
            matches.then_some(namespace)
        };
        Ok(self.store().namespaces(owner, literal, count, show).await?)
    }
}
