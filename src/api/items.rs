//! The key-value store. Each user has their own, whatever namespace they name.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiError, ApiResult, Caller,
    extract::{Body, Query},
    reply::{Paging, json, no_content},
};
use crate::{
    store::ItemQuery,
    thread::{Expected, ItemKey, ItemWrite},
    wire::{self, Label},
};

pub(super) async fn put_item(State(api): State<Api>, caller: Caller, Body(put): Body<wire::ItemPut>) -> ApiResult {
    let key = address(&caller, put.namespace, put.key)?;
    let write = ItemWrite { key, value: Some(put.value), expected: Expected::Anything };
    api.store().write_item(&write, put.ttl.map(|ttl| ttl.0)).await?;
    no_content()
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ItemAddress {
    /// The labels, joined by dots.
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    key: String,
}

pub(super) async fn get_item(State(api): State<Api>, caller: Caller, Query(query): Query<ItemAddress>) -> ApiResult {
    let namespace = query.namespace.split_terminator('.').map(|label| Label::try_from(label.to_owned()));
    let namespace = namespace.collect::<Result<_, _>>().map_err(ApiError::Invalid)?;
    let item = api.store().item(&address(&caller, namespace, query.key)?).await?;
    json(item.as_ref().map(wire::Item::from))
}

pub(super) async fn delete_item(
    State(api): State<Api>,
    caller: Caller,
    Body(item): Body<wire::ItemDelete>,
) -> ApiResult {
    let key = address(&caller, item.namespace, item.key)?;
    api.store().write_item(&ItemWrite { key, value: None, expected: Expected::Anything }, None).await?;
    no_content()
}

pub(super) async fn search_items(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<wire::ItemSearch>,
) -> ApiResult {
    let (paging, prefix) = (Paging::new(search.limit, search.offset), labels(search.namespace_prefix));
    let query = ItemQuery { owner: caller.identity(), prefix: &prefix, filter: &|value| search.filter.matches(value) };
    let found = paging.found(api.store().search_items(&query, paging.probe()).await?);
    found.reply(wire::Items { items: found.items.iter().map(Into::into).collect() })
}

pub(super) async fn list_namespaces(
    State(api): State<Api>,
    caller: Caller,
    Body(search): Body<wire::NamespaceSearch>,
) -> ApiResult {
    let (prefix, suffix) = (labels(search.prefix), labels(search.suffix));
    let literal = prefix.split(|label| label == "*").next().unwrap_or_default();
    let mut namespaces = api.store().namespaces(caller.identity(), literal).await?;
    let fits = |(wanted, label): (&String, &String)| wanted == "*" || wanted == label;
    namespaces.retain(|namespace| {
        namespace.len() >= prefix.len().max(suffix.len())
            && prefix.iter().zip(namespace).all(fits)
            && suffix.iter().rev().zip(namespace.iter().rev()).all(fits)
    });
    if let Some(depth) = search.max_depth {
        namespaces.iter_mut().for_each(|namespace| namespace.truncate(depth as usize));
        namespaces.dedup();
    }
    let found = Paging::new(search.limit, search.offset).cut(namespaces);
    found.reply(wire::Namespaces { namespaces: &found.items })
}

fn labels(namespace: Vec<Label>) -> Vec<String> {
    namespace.into_iter().map(|label| label.0).collect()
}

fn address(caller: &Caller, namespace: Vec<Label>, key: String) -> ApiResult<ItemKey> {
    if namespace.is_empty() {
        return Err(ApiError::BadRequest("`namespace` needs at least one label".to_owned()));
    }
    Ok(ItemKey { owner: caller.identity().clone(), namespace: labels(namespace), key })
}
