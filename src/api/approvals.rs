//! The inbox of questions that agents have for people.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Path, Query},
    paging::Paging,
    reply::{json, large_json},
    sse::{self, Source},
};
use crate::{
    base::{ThreadId, WaitId},
    domain::{SortOrder, WaitQuery, WaitSort, WaitStatus},
    events::ApprovalReader,
    service::ServiceError,
    thread::WaitKind,
    wire::{self, Limit, Time, stream::Frames},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ApprovalsQuery {
    /// `ended` is any but `pending`.
    status: StatusFilter,
    thread_id: Option<ThreadId>,
    agent: Option<String>,
    /// The name of one of its action requests.
    tool: Option<String>,
    /// Only those whose deadline is before this time.
    expires_before: Option<Time>,
    /// Only those whose `approvers` and `self_approval` let the caller decide. It does not know who started a run on
    /// another's thread, and passes over at most 1,000 that the caller may not decide.
    may_decide: bool,
    sort_by: WaitSort,
    /// `asc`, if absent.
    sort_order: Option<SortOrder>,
    limit: Limit<100>,
    offset: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum StatusFilter {
    #[default]
    Pending,
    Decided,
    Expired,
    Abandoned,
    Ended,
    All,
}

pub(super) async fn list_approvals(
    State(api): State<Api>,
    caller: Caller,
    Query(asked): Query<ApprovalsQuery>,
) -> ApiResult {
    let status = match asked.status {
        StatusFilter::Pending => Some(WaitStatus::Pending),
        StatusFilter::Decided => Some(WaitStatus::Decided),
        StatusFilter::Expired => Some(WaitStatus::Expired),
        StatusFilter::Abandoned => Some(WaitStatus::Abandoned),
        StatusFilter::Ended | StatusFilter::All => None,
    };
    let paging = Paging::new(asked.limit, asked.offset);
    let query = WaitQuery {
        kind: Some(WaitKind::Approval),
        status,
        thread_id: asked.thread_id,
        agent: asked.agent,
        tool: asked.tool,
        has_ended: asked.status == StatusFilter::Ended,
        expires_before: asked.expires_before.map(|time| time.0),
        addressees: Vec::new(),
        order: asked.sort_by,
        descending: asked.sort_order == Some(SortOrder::Desc),
    };
    let (approvals, places) = if asked.may_decide {
        api.service.approvals_to_decide(&caller.scope, query, paging.probe()).await?
    } else {
        let approvals = api.service.list_waits(&caller.scope, &query, paging.probe()).await?;
        let places = (0..approvals.len()).collect();
        (approvals, places)
    };
    paging.found(places).reply(approvals, |approval| serde_json::to_vec(&wire::Approval::from(approval))).await
}

pub(super) async fn get_approval(State(api): State<Api>, caller: Caller, Path(id): Path<WaitId>) -> ApiResult {
    let approval = api.service.approval(&caller.scope, &id).await?;
    large_json(approval.weight(), || wire::Approval::from(&*approval)).await
}

pub(super) async fn get_approval_details(State(api): State<Api>, caller: Caller, Path(id): Path<WaitId>) -> ApiResult {
    let details = api.service.approval_details(&caller.scope, &id).await?;
    large_json(details.weight(), || wire::ApprovalDetails::from(&*details)).await
}

pub(super) async fn decide_approval(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<WaitId>,
    Body(wire::NotedDecisions { decisions, note }): Body<wire::NotedDecisions>,
) -> ApiResult {
    let decisions = decisions.into_iter().map(|decision| decision.0).collect();
    json(wire::Approval::from(&api.service.decide(&caller.scope, &id, decisions, note).await?))
}

pub(super) async fn stream_approvals(State(api): State<Api>, caller: Caller) -> ApiResult {
    let reader = api.service.read_approvals(caller.scope).await?;
    // Some browsers and proxies hold the headers back until there is a first byte.
    let mut frames = Frames::default();
    frames.comment("listening");
    Ok(sse::events(reader, frames))
}

impl Source for ApprovalReader {
    async fn fill(&mut self, frames: &mut Frames) -> Result<bool, ServiceError> {
        frames.notice("approval", &wire::Approval::from(&self.next().await?));
        Ok(true)
    }
}
