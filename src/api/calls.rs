//! Finding out what runs did: the list of them, their calls, and people's feedback.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Path, Query},
    paging::Paging,
    reply::{json, large_json, streamed_json},
};
use crate::{
    base::{EntryId, Identity, RunId, ThreadId},
    compile::{Audience, disclose_call},
    domain::{RunQuery, RunSpec, RunStatus, Score},
    service::ServiceError,
    wire::{Call, DayOrTime, Feedback, FeedbackCreate, Limit, RunSummary, ScoreBound, Turn, Visibility},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct RunFilter {
    run_id: Option<RunId>,
    status: Option<RunStatus>,
    agent: Option<String>,
    /// An admin without a tenant adds `tenant` to find a tenant's person.
    owner: Option<Identity>,
    /// Only those created on or after this day in UTC, or from this time on.
    from: Option<DayOrTime>,
    /// Only those created up to the end of this day, or before this time.
    to: Option<DayOrTime>,
    has_feedback: Option<bool>,
    min_score: Option<ScoreBound>,
    max_score: Option<ScoreBound>,
    limit: Limit<100>,
    offset: u32,
}

pub(super) async fn search_runs(State(api): State<Api>, caller: Caller, Query(filter): Query<RunFilter>) -> ApiResult {
    let RunFilter { run_id, status, agent, owner, from, to, has_feedback, min_score, max_score, limit, offset } =
        filter;
    let query = RunQuery {
        id: run_id,
        status,
        agent,
        owner: owner.map(|identity| caller.scope.person(&identity)),
        from: from.map(DayOrTime::start),
        until: to.map(DayOrTime::end),
        has_feedback,
        min_score: min_score.map(|bound| bound.0),
        max_score: max_score.map(|bound| bound.0),
    };
    let paging = Paging::new(limit, offset);
    let runs = api.service.search_runs(&caller.scope, &query, paging.probe()).await?;
    paging.found(0..runs.len()).reply(runs, |run| serde_json::to_vec(&RunSummary::from(run))).await
}

pub(super) async fn get_call(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run, call)): Path<(ThreadId, RunId, String)>,
) -> ApiResult {
    let id: EntryId = call.parse().map_err(|_| ServiceError::not_found("call", &call))?;
    let record = api.service.call(&caller.scope, thread, run, id).await?;
    let (audience, may_see, registry) = (api.audience_of(&caller), visibility(&api, &caller), api.service.registry());
    large_json(record.weight(), || disclose_call(Call::new(&record, may_see), audience, &registry.credentials)).await
}

pub(super) async fn list_turns(State(api): State<Api>, caller: Caller, Path(thread): Path<ThreadId>) -> ApiResult {
    let conversation = api.service.conversation(&caller.scope, thread).await?;
    let may_see = visibility(&api, &caller);
    streamed_json(|mut out| async move {
        out.punctuation("[");
        for turn in &conversation.turns {
            // One at a time, since each may be as large as a request.
            let spec = api.service.spec_of_turn(&caller.scope, thread, turn).await?;
            let weight = turn.weight() + spec.as_ref().map_or(0, RunSpec::weight);
            let shown = || Turn::new(turn, &conversation.owner, spec.as_ref(), may_see.changed_args);
            out.element(weight, || serde_json::to_vec(&shown())).await?;
        }
        out.punctuation("]");
        Ok(out)
    })
    .await
}

fn visibility(api: &Api, caller: &Caller) -> Visibility {
    let audience = api.audience_of(caller);
    // A hook may have added a credential, which no model ever saw.
    let changed_args = api.credentials.is_none() || audience == Audience::Admin;
    Visibility { requests: audience != Audience::RestrictedUser, changed_args }
}

pub(super) async fn give_feedback(
    State(api): State<Api>,
    caller: Caller,
    Path((thread, run)): Path<(ThreadId, RunId)>,
    Body(FeedbackCreate { score, note }): Body<FeedbackCreate>,
) -> ApiResult {
    let score = Score::new(score).map_err(|fault| ServiceError::invalid(format!("`score`: {fault}")))?;
    json(Feedback::from(api.service.give_feedback(&caller.scope, thread, run, score, note).await?))
}
