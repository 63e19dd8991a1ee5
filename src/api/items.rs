//! The key-value store. Each user has their own, whatever namespace they name, and an admin can reach any.

use axum::{
    extract::{FromRequestParts, State},
    http::request::Parts,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Query},
    paging::Paging,
    reply::{json, large_json, no_content},
};
use crate::{
    base::{Identity, Object, Owner},
    domain::{ItemKey, ItemQuery},
    service::{NamespaceQuery, ServiceError},
    thread::AccessRole,
    wire::{self, Label},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Whose {
    /// For an admin: the identity whose items these are, if not their own.
    owner: Option<String>,
    /// For an admin: the items of the backends that have `shared: true`, or within a tenant `shared: tenant`.
    shared: bool,
}

/// The owner of the items that a request is about.
pub(super) struct Holder(Owner);

impl FromRequestParts<Api> for Holder {
    type Rejection = ServiceError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> ApiResult<Self> {
        let Caller { scope } = Caller::from_request_parts(parts, api).await?;
        let owner = match Query::<Whose>::from_request_parts(parts, api).await?.0 {
            Whose { owner: None, shared: false } => return Ok(Self(scope.owner)),
            Whose { owner: None, shared: true } => Owner::shared_within(scope.within.as_ref()),
            Whose { owner: Some(name), shared: false } => {
                scope.person(&Identity::checked(&name).map_err(ServiceError::invalid)?)
            }
            _ => return Err(ServiceError::invalid("give `owner` or `shared`, not both")),
        };
        if owner != scope.owner && !scope.who.has(AccessRole::Admin) {
            return Err(ServiceError::forbidden("only an admin can name another `owner`, or `shared`"));
        }
        Ok(Self(owner))
    }
}

pub(super) async fn put_item(
    State(api): State<Api>,
    Holder(owner): Holder,
    Body(put): Body<wire::ItemPut>,
) -> ApiResult {
    let key = address(owner, put.namespace, put.key)?;
    api.service.put_item(key, put.value, put.ttl.map(|ttl| ttl.0)).await?;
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

pub(super) async fn get_item(
    State(api): State<Api>,
    Holder(owner): Holder,
    Query(query): Query<ItemAddress>,
) -> ApiResult {
    let namespace = query.namespace.split_terminator('.').map(|label| Label::try_from(label.to_owned()));
    let namespace = namespace.collect::<Result<_, _>>().map_err(ServiceError::invalid)?;
    match api.service.item(&address(owner, namespace, query.key)?).await? {
        Some(item) => large_json(item.weight(), || wire::Item::from(&*item)).await,
        None => json(()),
    }
}

pub(super) async fn delete_item(
    State(api): State<Api>,
    Holder(owner): Holder,
    Body(item): Body<wire::ItemDelete>,
) -> ApiResult {
    let key = address(owner, item.namespace, item.key)?;
    api.service.delete_item(key).await?;
    no_content()
}

pub(super) async fn search_items(
    State(api): State<Api>,
    Holder(owner): Holder,
    Body(search): Body<wire::ItemSearch>,
) -> ApiResult {
    let (paging, prefix) = (Paging::new(search.limit, search.offset), labels(search.namespace_prefix));
    let matches = |value: &Object| search.filter.matches(value);
    let query = ItemQuery { owner: &owner, prefix: &prefix, filter: (!search.filter.is_empty()).then_some(&matches) };
    let items = api.service.search_items(&query, paging.probe()).await?;
    let page = paging.found(0..items.len());
    page.reply_between([r#"{"items":["#, "]}"], items, |item| serde_json::to_vec(&wire::Item::from(item))).await
}

pub(super) async fn list_namespaces(
    State(api): State<Api>,
    Holder(owner): Holder,
    Body(search): Body<wire::NamespaceSearch>,
) -> ApiResult {
    let max_depth = search.max_depth.map(|depth| depth as usize);
    let query = NamespaceQuery { prefix: labels(search.prefix), suffix: labels(search.suffix), max_depth };
    let paging = Paging::new(search.limit, search.offset);
    let first = api.service.namespaces(&owner, &query, paging.probe().offset + paging.probe().limit).await?;
    let found = first.map(|first| paging.cut(first));
    found.next.tell(large_json(found.weight(), || wire::Namespaces { namespaces: &found.items }).await)
}

fn labels(namespace: Vec<Label>) -> Vec<String> {
    namespace.into_iter().map(|label| label.0).collect()
}

fn address(owner: Owner, namespace: Vec<Label>, key: String) -> ApiResult<ItemKey> {
    if namespace.is_empty() {
        return Err(ServiceError::bad_request("`namespace` needs at least one label"));
    }
    Ok(ItemKey { owner, namespace: labels(namespace), key })
}
