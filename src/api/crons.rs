//! Runs on a schedule.

use axum::extract::State;
use uuid::Uuid;

use super::{
    Api, ApiError, ApiResult, Caller,
    extract::{Body, Path},
    paging::{Paging, Selection},
    reply::{json, large_json, no_content},
};
use crate::{
    base::{AssistantId, CronId, Object, ThreadId, Timestamp, object_weight},
    domain::{Cron, MetadataLimit, Sealed},
    store::Listing,
    wire::{self, CronSearch, CronSort, CronWrite, OnCompletion},
};

pub(super) async fn create_cron(State(api): State<Api>, caller: Caller, Body(new): Body<CronWrite>) -> ApiResult {
    create(&api, &caller, None, new).await
}

pub(super) async fn create_thread_cron(
    State(api): State<Api>,
    caller: Caller,
    Path(thread): Path<ThreadId>,
    Body(new): Body<CronWrite>,
) -> ApiResult {
    create(&api, &caller, Some(thread), new).await
}

async fn create(api: &Api, caller: &Caller, thread_id: Option<ThreadId>, mut new: CronWrite) -> ApiResult {
    api.runs.secrets().seal_request(&mut new.payload)?;
    let now = Timestamp::now();
    let mut cron = Cron {
        id: CronId::generate(),
        owner: caller.identity().clone(),
        assistant_id: check_payload(api, caller, new.payload.clone()).await?,
        thread_id,
        schedule: new.schedule.clone().ok_or_else(|| ApiError::Invalid("`schedule` is missing".to_owned()))?,
        timezone: None,
        end_time: None,
        enabled: true,
        keep_threads: false,
        metadata: Object::new(),
        payload: Object::new(),
        next_run: None,
        created_at: now,
        updated_at: now,
    };
    apply(new, &mut cron, api.metadata_limit()).map_err(ApiError::Invalid)?;
    api.store().create_cron(&caller.scope, &cron, api.runs.limits().crons).await?;
    json(wire::Cron::from(&cron))
}

/// Refuses now what every firing would fail on. Gives the assistant that is to run.
async fn check_payload(api: &Api, caller: &Caller, payload: Object) -> ApiResult<AssistantId> {
    let request = api.runs.request_of_cron(payload)?;
    if request.command.as_ref().is_some_and(|command| command.resume.is_some()) {
        return Err(ApiError::Invalid("a cron cannot answer an interrupt".to_owned()));
    }
    Ok(api.runs.plan(&caller.scope, None, request).await?.run.spec.assistant_id)
}

fn apply(write: CronWrite, cron: &mut Cron, limit: MetadataLimit) -> Result<(), String> {
    if let Some(schedule) = write.schedule {
        cron.schedule = schedule;
    }
    cron.timezone = write.timezone.or(cron.timezone.take());
    cron.end_time = write.end_time.map(|time| time.0).or(cron.end_time);
    cron.enabled = write.enabled.unwrap_or(cron.enabled);
    cron.keep_threads = write.on_run_completed.map_or(cron.keep_threads, |fate| fate == OnCompletion::Keep);
    limit.merge(&mut cron.metadata, write.metadata)?;
    cron.payload.extend(write.payload);
    cron.next_run = cron.next_after(Timestamp::now())?;
    Ok(())
}

pub(super) async fn get_cron(State(api): State<Api>, caller: Caller, Path(id): Path<CronId>) -> ApiResult {
    let cron = api.store().cron(&caller.scope, id).await?;
    large_json(cron.weight(), || wire::Cron::from(&*cron)).await
}

pub(super) async fn patch_cron(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<CronId>,
    Body(mut patch): Body<CronWrite>,
) -> ApiResult {
    patch.payload.shift_remove("assistant_id");
    // A cron whose agent has gone can still be paused.
    if !patch.payload.is_empty() {
        let old = api.store().cron(&caller.scope, id).await?.release().payload;
        api.runs.secrets().seal_request(&mut patch.payload)?;
        Sealed::carry_over(&old, &mut patch.payload);
        check_payload(&api, &caller, old.into_iter().chain(patch.payload.clone()).collect()).await?;
    }
    let cron = api.store().change_cron(&caller.scope, id, |cron| apply(patch, cron, api.metadata_limit())).await?;
    large_json(object_weight(&cron.payload) + object_weight(&cron.metadata), || wire::Cron::from(&cron)).await
}

pub(super) async fn delete_cron(State(api): State<Api>, caller: Caller, Path(id): Path<CronId>) -> ApiResult {
    api.store().delete_cron(&caller.scope, id).await?;
    no_content()
}

pub(super) async fn search_crons(State(api): State<Api>, caller: Caller, Body(search): Body<CronSearch>) -> ApiResult {
    let (crons, mut found) = matching(&api, &caller, &search).await?;
    found.sort_by(|(_, a), (_, b)| search.sort_order.apply(a.cmp(b)));
    let page = Paging::new(search.limit, search.offset).cut(found.into_iter().map(|(place, _)| place));
    let fields = Selection::new(search.select);
    page.reply(crons, move |cron| fields.encode(wire::Cron::from(cron))).await
}

pub(super) async fn count_crons(State(api): State<Api>, caller: Caller, Body(search): Body<CronSearch>) -> ApiResult {
    json(matching(&api, &caller, &search).await?.1.len())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Time(Option<Timestamp>),
    Id(Option<Uuid>),
}

/// All the crons within reach, and the place and sort key of each that a search finds.
async fn matching(
    api: &Api,
    caller: &Caller,
    search: &CronSearch,
) -> ApiResult<(Listing<Cron>, Vec<(usize, SortKey)>)> {
    api.check_metadata(&search.metadata)?;
    let assistant =
        search.assistant_id.as_ref().map(|name| name.parse().unwrap_or_else(|_| AssistantId::built_in(name)));
    let matches = |cron: &Cron| {
        assistant.is_none_or(|assistant| assistant == cron.assistant_id)
            && search.thread_id.is_none_or(|thread| Some(thread) == cron.thread_id)
            && search.enabled.is_none_or(|enabled| enabled == cron.enabled)
            && wire::contains(&cron.metadata, &search.metadata)
    };
    let key = |cron: &Cron| match search.sort_by {
        CronSort::CreatedAt => SortKey::Time(Some(cron.created_at)),
        CronSort::UpdatedAt => SortKey::Time(Some(cron.updated_at)),
        CronSort::NextRunDate => SortKey::Time(cron.next_run),
        CronSort::EndTime => SortKey::Time(cron.end_time),
        CronSort::CronId => SortKey::Id(Some(cron.id.0)),
        CronSort::AssistantId => SortKey::Id(Some(cron.assistant_id.0)),
        CronSort::ThreadId => SortKey::Id(cron.thread_id.map(|thread| thread.0)),
    };
    let crons = api.store().crons(&caller.scope).await?;
    let found = crons.pick(usize::MAX, |cron| matches(cron).then(|| key(cron))).await?;
    Ok((crons, found))
}
