//! The `code` of a refusal, which programs rely on where they cannot on its text.

use reqwest::Method;

use super::*;
use crate::access::site_with_keys;

#[track_caller]
fn assert_code(reply: Reply, status: u16, code: &str) {
    assert_eq!(reply.body["code"], code, "{}", reply.body);
    assert!(!reply.refused(status).is_empty());
}

#[tokio::test]
async fn refusals_with_one_status_are_told_apart_by_their_codes() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = paused(&rig, "once").await;
    assert_code(rig.post("/threads", json!({ "thread_id": thread })).await, 409, "already_exists");
    assert_code(rig.delete("/assistants/basic").await, 409, "read_only");

    let approval = rig.approval(&thread).await;
    let run = text(&approval["run_id"]);
    let steering = json!({ "input": user("too late") });
    assert_code(rig.post(&format!("/threads/{thread}/runs/{run}/steer"), steering).await, 409, "run_ended");
    rig.approve(&approval).await;
    assert_code(rig.try_decide(&approval, json!([{ "type": "approve" }])).await, 409, "not_pending");

    let runs = format!("/threads/{}/runs", rig.thread().await);
    let later =
        json!({ "assistant_id": "basic", "input": user("hi"), "after_seconds": 600, "multitask_strategy": "reject" });
    rig.post(&runs, later.clone()).await.ok();
    assert_code(rig.post(&runs, later).await, 409, "thread_busy");
}

#[tokio::test]
async fn refusals_by_the_router_the_guards_and_the_operations_all_have_codes() {
    let rig = Rig::start(Engine::Sqlite, &format!("{AGENTS}limits: {{crons: 1, json_values: 1000}}")).await;
    assert_code(rig.get("/nowhere").await, 404, "not_found");
    assert_code(rig.get(&format!("/threads/{NOBODY}")).await, 404, "not_found");
    assert_code(rig.send(Method::PUT, "/threads", json!({})).await, 405, "method_not_allowed");
    assert_code(rig.with_header("host", "rebound.example").get("/info").await, 403, "forbidden");
    assert_code(rig.post("/runs", json!({ "assistant_id": "nobody" })).await, 422, "invalid");
    assert_code(rig.post("/threads", json!({ "metadata": { "a": vec![0; 2000] } })).await, 413, "too_large");

    let state = format!("/threads/{}/state", rig.thread().await);
    assert_code(rig.post(&state, json!({ "as_node": "nowhere" })).await, 400, "bad_request");

    let cron = json!({ "assistant_id": "basic", "schedule": "0 0 1 1 *", "input": user("hi") });
    rig.post("/runs/crons", cron.clone()).await.ok();
    assert_code(rig.post("/runs/crons", cron).await, 429, "over_limit");

    let guarded = Rig::on(site_with_keys(Engine::Sqlite, AGENTS).await).await;
    assert_code(guarded.with_header("x-api-key", "unknown").get("/me").await, 401, "unauthorized");
}

#[tokio::test]
async fn a_bad_first_update_leaves_no_thread_and_is_not_looked_at_if_the_thread_is_there() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let create = async |id: &str| {
        let supersteps = json!([{ "updates": [{ "as_node": "nowhere" }] }]);
        rig.post("/threads", json!({ "thread_id": id, "if_exists": "do_nothing", "supersteps": supersteps })).await
    };
    assert_code(create(NOBODY).await, 400, "bad_request");
    assert_code(rig.get(&format!("/threads/{NOBODY}")).await, 404, "not_found");
    create(&rig.thread().await).await.ok();
}
