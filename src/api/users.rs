//! Erasing a person.

use axum::{extract::State, http::StatusCode, response::IntoResponse};

use super::{Api, ApiResult, Caller, extract::Path, reply::no_content};
use crate::{
    base::Identity,
    service::{Erasure, ServiceError},
};

pub(super) async fn erase_user(State(api): State<Api>, caller: Caller, Path(identity): Path<String>) -> ApiResult {
    let identity = Identity::checked(&identity).map_err(ServiceError::invalid)?;
    match api.service.erase(&caller.scope, &identity).await? {
        Erasure::Finished => no_content(),
        Erasure::UnderWay => Ok(StatusCode::ACCEPTED.into_response()),
    }
}
