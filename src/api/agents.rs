//! What each agent of the config was compiled to.

use axum::extract::State;

use super::{Api, ApiResult, Caller, extract::Path, reply::json};
use crate::compile::{Audience, disclose};

pub(super) async fn list_agents(State(api): State<Api>, caller: Caller) -> ApiResult {
    let audience = audience(&api, &caller);
    let agents =
        api.service.agents(&caller.scope).map(|known| disclose(&known.explained, audience, &known.credentials));
    json(agents.collect::<Vec<_>>())
}

pub(super) async fn get_agent(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    let known = api.service.agent(&caller.scope, &name)?;
    json(disclose(known.explained.inspect().await, audience(&api, &caller), &known.credentials))
}

/// Without credentials anyone may be asking, so nobody is an admin.
fn audience(api: &Api, caller: &Caller) -> Audience {
    api.credentials.as_ref().map_or(Audience::User, |credentials| credentials.audience_of(&caller.scope.who))
}
