//! Threads, their checkpoints and their messages.

use super::*;

on_both_databases!(
    threads_are_found_by_their_values,
    pruning_keeps_the_latest_state,
    messages_are_paged_both_ways_by_a_cursor_that_new_ones_do_not_move,
    threads_are_sorted_by_each_of_their_times,
    threads_and_items_expire
);

#[tokio::test]
async fn history_has_ten_by_default_and_takes_any_cursor() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    for turn in 0..4 {
        rig.wait(&thread, json!({ "assistant_id": "basic", "input": user("hi"), "metadata": { "turn": turn } })).await;
    }
    let (path, all) = (format!("/threads/{thread}/history"), rig.history(&thread).await);
    assert_eq!(all.len(), 12);
    assert_eq!(items(&rig.post(&path, json!({})).await.ok()), &all[..10]);

    let checkpoint = &all[1]["checkpoint"];
    for before in [checkpoint, &checkpoint["checkpoint_id"], &json!({ "configurable": checkpoint })] {
        assert_eq!(items(&rig.post(&path, json!({ "limit": 2, "before": before })).await.ok()), &all[2..4]);
    }
    assert_eq!(
        items(&rig.get(&format!("{path}?limit=2&before={}", text(&all[1]["checkpoint_id"]))).await.ok()),
        &all[2..4]
    );
    let filter = json!({ "metadata": { "turn": 1, "source": "input" } });
    assert_eq!(items(&rig.post(&path, filter).await.ok()), &all[8..9]);
}

#[tokio::test]
async fn an_unknown_checkpoint_is_not_found() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, other) = (rig.thread().await, rig.thread().await);
    rig.ask(&thread, "basic", "mine").await;
    rig.ask(&other, "basic", "theirs").await;
    for id in [NOBODY.to_owned(), text(&rig.state(&other).await["checkpoint_id"])] {
        let named = json!({ "assistant_id": "basic", "checkpoint": { "checkpoint_id": id } });
        assert!(rig.get(&format!("/threads/{thread}/state/{id}")).await.refused(404).contains(&id));
        for route in ["state/checkpoint", "state", "history", "runs"] {
            rig.post(&format!("/threads/{thread}/{route}"), named.clone()).await.refused(404);
        }
    }
    assert_eq!(texts(&rig.values(&thread).await), ["mine", "ok"]);
}

#[tokio::test]
async fn an_update_needs_no_earlier_run_and_may_stand_for_a_step() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let todos = json!([{ "content": "start", "status": "pending" }]);
    let seeded = json!({ "supersteps": [{ "updates": [{ "values": { "messages": "hi", "todos": todos } }] }] });
    let made = rig.post("/threads", seeded).await.ok();
    assert_eq!((&made["status"], &made["values"]["todos"]), (&json!("idle"), &todos));

    let thread = text(&made["thread_id"]);
    let path = format!("/threads/{thread}/state");
    let reply = json!({ "role": "ai", "tool_calls": [{ "name": "blob", "args": { "size": 1 } }] });
    for (node, values, next) in [
        ("model", json!({ "messages": reply }), json!(["tools"])),
        ("tools", Value::Null, json!(["model"])),
        ("__end__", Value::Null, json!([])),
    ] {
        rig.post(&path, json!({ "as_node": node, "values": values })).await.ok();
        assert_eq!(rig.state(&thread).await["next"], next);
    }
    assert!(rig.post(&path, json!({ "as_node": "agent" })).await.refused(400).contains("`agent`"));

    let spoilt = json!({ "thread_id": NOBODY, "supersteps": [{ "updates": [{ "as_node": "agent" }] }] });
    rig.post("/threads", spoilt).await.refused(400);
    rig.get(&format!("/threads/{NOBODY}")).await.refused(404);
}

async fn messages_are_paged_both_ways_by_a_cursor_that_new_ones_do_not_move(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let thread = rig.thread().await;
    let add = async |messages: Value| {
        rig.post(&format!("/threads/{thread}/state"), json!({ "values": { "messages": messages } })).await.ok()
    };
    let page = async |query: &str| rig.get(&format!("/threads/{thread}/messages?limit=2&{query}")).await;
    assert_eq!(page("").await.ok(), json!({ "messages": [], "next": null, "total": 0 }));
    add(json!(["a", "b", "c", "d"])).await;

    let newest = page("").await.ok();
    assert_eq!((texts(&newest), &newest["total"]), (vec!["c".into(), "d".into()], &json!(4)));
    add(json!("e")).await;
    let oldest = page(&format!("before={}", text(&newest["next"]))).await.ok();
    assert_eq!((texts(&oldest), &oldest["next"]), (vec!["a".into(), "b".into()], &Value::Null));

    let middle = page(&format!("after={}", each(&oldest, "id")[1])).await.ok();
    assert_eq!(texts(&middle), ["c", "d"]);
    let last = page(&format!("after={}", text(&middle["next"]))).await.ok();
    assert_eq!((texts(&last), &last["next"]), (vec!["e".into()], &Value::Null));
    assert!(page("before=gone").await.refused(404).contains("gone"));
}

async fn threads_are_found_by_their_values(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    for content in ["x", "y", "x"] {
        let values = json!({ "messages": ["first", content], "files": { "/f": content } });
        rig.post("/threads", json!({ "supersteps": [{ "updates": [{ "values": values }] }] })).await.ok();
    }
    let search = json!({
        "values": { "files": { "/f": { "content": "x" } } },
        "limit": 1,
        "select": ["status"],
        "extract": { "last": "values.messages[-1].content", "none": "values.messages[-3]" },
    });
    let found = rig.post("/threads/search", search.clone()).await;
    assert_eq!(found.headers["x-pagination-next"], "1");
    assert_eq!(found.ok(), json!([{ "status": "idle", "extracted": { "last": "x", "none": null } }]));
    assert_eq!(rig.post("/threads/count", search).await.ok(), 2);
}

async fn pruning_keeps_the_latest_state(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let thread = rig.thread().await;
    let values = rig.ask(&thread, "basic", "one").await;
    let prune = async |strategy: &str| {
        rig.post("/threads/prune", json!({ "thread_ids": [thread, NOBODY], "strategy": strategy })).await
    };
    assert_eq!(prune("keep_latest").await.ok(), json!({ "pruned_count": 1 }));
    assert_eq!(column(&rig.history(&thread).await.into(), "values"), json!([values]));
    assert_eq!(texts(&rig.ask(&thread, "basic", "two").await), ["one", "ok", "two", "ok"]);
    prune("temporary").await.refused(422);
    assert_eq!(prune("delete").await.ok(), json!({ "pruned_count": 1 }));
    rig.get(&format!("/threads/{thread}")).await.refused(404);
}

async fn threads_are_sorted_by_each_of_their_times(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let (a, b, c) = (rig.thread().await, rig.thread().await, rig.thread().await);
    rig.post(&format!("/threads/{a}/state"), json!({ "values": { "messages": "hi" }, "as_node": "tools" })).await.ok();
    let minimal = rig.with_header("prefer", "return=minimal");
    assert_eq!(minimal.send(reqwest::Method::PATCH, &format!("/threads/{b}"), json!({})).await.status, 204);

    for (sort_by, ascending) in [
        ("created_at", [&a, &b, &c]),
        ("thread_id", [&a, &b, &c]),
        ("state_updated_at", [&b, &c, &a]),
        ("updated_at", [&c, &a, &b]),
        ("status", [&b, &c, &a]),
    ] {
        let found = rig.post("/threads/search", json!({ "sort_by": sort_by, "sort_order": "asc" })).await.ok();
        assert_eq!(column(&found, "thread_id"), json!(ascending), "{sort_by}");
    }
    assert_eq!(rig.post("/threads/count", json!({ "ids": vec![&a; 10_000] })).await.ok(), 1);
    assert!(rig.post("/threads/search", json!({ "ids": vec![&a; 10_001] })).await.refused(422).contains("`ids`"));
}

async fn threads_and_items_expire(engine: Engine) {
    // Whatever has expired is looked for at least as often as events are kept.
    let rig = Rig::start(engine, &format!("runs: {{keep_events: 1}}{AGENTS}")).await;
    let mut threads = Vec::new();
    for minutes in [0.001, 60.0] {
        let new = json!({ "ttl": { "ttl": minutes, "strategy": "delete" } });
        threads.push(format!("/threads/{}", text(&rig.post("/threads", new).await.ok()["thread_id"])));
        let item = json!({ "namespace": ["a"], "key": minutes.to_string(), "value": {}, "ttl": minutes });
        rig.send(reqwest::Method::PUT, "/store/items", item).await.ok();
    }
    eventually("the brief ones are gone", async || {
        let kept = column(&rig.post("/store/items/search", json!({})).await.ok()["items"], "key");
        (rig.get(&threads[0]).await.status == 404 && kept == json!(["60"])).then_some(())
    })
    .await;
    rig.get(&threads[1]).await.ok();
}

#[tokio::test]
async fn calls_that_an_update_puts_in_the_models_mouth_are_run() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let reply = json!({ "role": "ai", "tool_calls": [{ "name": "record", "args": { "key": "k" } }] });
    let update = json!({ "as_node": "model", "values": { "messages": ["hi", reply] } });
    rig.post(&format!("/threads/{thread}/state"), update).await.ok();
    assert_eq!(texts(&rig.wait(&thread, json!({ "assistant_id": "basic" })).await), ["hi", "", "recorded k", "ok"]);
}
