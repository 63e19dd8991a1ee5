//! Runs on a schedule.

use axum::extract::State;

use super::{
    Api, ApiResult, Caller,
    extract::{Body, Path},
    paging::{Paging, Selection},
    reply::{json, large_json, no_content},
};
use crate::{
    base::{CronId, ThreadId, object_weight},
    domain::CronQuery,
    service::CronChanges,
    wire::{self, CronSearch, CronWrite, OnCompletion},
};

pub(super) async fn create_cron(State(api): State<Api>, caller: Caller, Body(new): Body<CronWrite>) -> ApiResult {
    json(wire::Cron::from(&api.service.create_cron(&caller.scope, None, changes(new)).await?))
}

pub(super) async fn create_thread_cron(
    State(api): State<Api>,
    caller: Caller,
    Path(thread): Path<ThreadId>,
    Body(new): Body<CronWrite>,
) -> ApiResult {
    json(wire::Cron::from(&api.service.create_cron(&caller.scope, Some(thread), changes(new)).await?))
}

pub(super) async fn get_cron(State(api): State<Api>, caller: Caller, Path(id): Path<CronId>) -> ApiResult {
    let cron = api.service.cron(&caller.scope, id).await?;
    large_json(cron.weight(), || wire::Cron::from(&*cron)).await
}

pub(super) async fn patch_cron(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<CronId>,
    Body(patch): Body<CronWrite>,
) -> ApiResult {
    let cron = api.service.change_cron(&caller.scope, id, changes(patch)).await?;
    large_json(object_weight(&cron.payload) + object_weight(&cron.metadata), || wire::Cron::from(&cron)).await
}

pub(super) async fn delete_cron(State(api): State<Api>, caller: Caller, Path(id): Path<CronId>) -> ApiResult {
    api.service.delete_cron(&caller.scope, id).await?;
    no_content()
}

pub(super) async fn search_crons(State(api): State<Api>, caller: Caller, Body(search): Body<CronSearch>) -> ApiResult {
    let (crons, found) = api.service.search_crons(&caller.scope, &query(&search)).await?;
    let (page, fields) = (Paging::new(search.limit, search.offset).cut(found), Selection::new(search.select));
    page.reply(crons, move |cron| fields.encode(wire::Cron::from(cron))).await
}

pub(super) async fn count_crons(State(api): State<Api>, caller: Caller, Body(search): Body<CronSearch>) -> ApiResult {
    json(api.service.search_crons(&caller.scope, &query(&search)).await?.1.len())
}

fn changes(write: CronWrite) -> CronChanges {
    CronChanges {
        schedule: write.schedule,
        timezone: write.timezone,
        end_time: write.end_time.map(|time| time.0),
        enabled: write.enabled,
        keep_threads: write.on_run_completed.map(|fate| fate == OnCompletion::Keep),
        metadata: write.metadata,
        payload: write.payload,
    }
}

fn query(search: &CronSearch) -> CronQuery {
    CronQuery {
        assistant: search.assistant_id.clone(),
        thread: search.thread_id,
        enabled: search.enabled,
        metadata: search.metadata.clone(),
        sort_by: search.sort_by,
        order: search.sort_order,
    }
}
