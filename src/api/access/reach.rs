//! The two ways in which a request changes whom it is about: `X-Act-As`, and `?tenant=`.

use std::sync::Arc;

use axum::http::{HeaderMap, Uri};

use crate::{
    api::ApiResult,
    base::{Identity, Owner, Tenant},
    domain::Principal,
    service::ServiceError,
    thread::AccessRole,
};

const ACT_AS: &str = "x-act-as";

/// The person whom a service acts for, or else the credential's holder.
pub(super) fn acting(holder: Arc<Principal>, headers: &HeaderMap) -> ApiResult<Arc<Principal>> {
    let mut names = headers.get_all(ACT_AS).into_iter();
    let Some(name) = names.next() else { return Ok(holder) };
    if !holder.has(AccessRole::Service) {
        return Err(ServiceError::forbidden(format!(
            "`{}` lacks the role `service`, which `X-Act-As` needs",
            holder.owner
        )));
    }
    // A proxy that adds its own after a client's would otherwise act for whomever the client names.
    if names.next().is_some() {
        return Err(ServiceError::invalid("`X-Act-As` is given twice"));
    }
    let name = str::from_utf8(name.as_bytes()).map_err(|_| ServiceError::invalid("`X-Act-As` must be UTF-8"))?;
    let identity = Identity::checked(name).map_err(|fault| ServiceError::invalid(format!("`X-Act-As`: {fault}")))?;
    let person = Principal::new(Owner::new(holder.owner.tenant().as_ref(), &identity), vec![AccessRole::User]);
    Ok(Principal { service: Some(holder.owner.clone()), ..person }.into())
}

/// The tenant to which a request is held: the caller's own, or else the one that its query names.
pub(super) fn tenant(who: &Principal, uri: &Uri) -> ApiResult<Option<Tenant>> {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let named = query.find(|(name, _)| name == "tenant").map(|(_, tenant)| Tenant::checked(&tenant));
    let named = named.transpose().map_err(|fault| ServiceError::invalid(format!("`tenant`: {fault}")))?;
    match (who.owner.tenant(), named) {
        (Some(own), Some(named)) if own != named => {
            Err(ServiceError::forbidden(format!("this credential reaches only the tenant `{own}`")))
        }
        (own, named) => Ok(own.or(named)),
    }
}
