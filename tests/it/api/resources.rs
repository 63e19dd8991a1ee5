//! Assistants and the store.

use reqwest::Method;

use super::*;

on_both_databases!(an_assistant_gives_its_runs_their_defaults, items_are_replaced_and_filtered);

#[tokio::test]
async fn an_agents_name_stands_for_its_built_in_assistant() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let assistant = rig.get("/assistants/basic").await.ok();
    assert_eq!(assistant["assistant_id"], "e50987df-a1cf-5045-882a-ec38b4f2c149");
    for part in ["schemas", "graph", "subgraphs"] {
        rig.get(&format!("/assistants/basic/{part}")).await.ok();
    }
    assert_eq!(column(&rig.post("/assistants/basic/versions", json!({})).await.ok(), "version"), json!([1]));
    assert!(rig.delete("/assistants/basic").await.refused(409).contains("config"));
    rig.post("/assistants", json!({ "graph_id": "claude", "assistant_id": assistant["assistant_id"] }))
        .await
        .refused(409);
    rig.post("/assistants/search", json!({ "graph_id": "nobody" })).await.refused(404);
    assert_eq!(rig.post("/assistants/count", json!({ "name": "AUD" })).await.ok(), 1);
}

async fn an_assistant_gives_its_runs_their_defaults(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let config = json!({ "recursion_limit": 2, "configurable": { "tenant": "a" } });
    let mut new = json!({ "graph_id": "basic", "config": config, "metadata": { "a": "assistant", "b": "assistant", "c": "assistant" } });
    let made = rig.post("/assistants", new.clone()).await.ok();
    assert_eq!((&made["config"], &made["context"]), (&config, &config["configurable"]));
    new["context"] = json!({ "tenant": "b" });
    rig.post("/assistants", new).await.refused(400);

    let thread =
        text(&rig.post("/threads", json!({ "metadata": { "b": "thread", "c": "thread" } })).await.ok()["thread_id"]);
    let script = rig.mock.script([call("ls", json!({})), say("too late")]);
    let request = json!({ "assistant_id": made["assistant_id"], "input": user(script), "metadata": { "c": "run" } });
    assert_eq!(rig.wait(&thread, request).await["__error__"]["error"], "GraphRecursionError");
    let runs = rig.get(&format!("/threads/{thread}/runs?select=metadata")).await.ok();
    assert_eq!(runs, json!([{ "metadata": { "a": "assistant", "b": "thread", "c": "run" } }]));

    let bystander = rig.thread().await;
    rig.delete(&format!("/assistants/{}?delete_threads=true", text(&made["assistant_id"]))).await.ok();
    assert_eq!(column(&rig.post("/threads/search", json!({})).await.ok(), "thread_id"), json!([bystander]));
}

async fn items_are_replaced_and_filtered(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let put = async |namespace: Value, key: &str, value: Value| {
        rig.send(Method::PUT, "/store/items", json!({ "namespace": namespace, "key": key, "value": value })).await
    };
    put(json!(["a_b", "x"]), "one", json!({})).await.ok();
    let first = rig.get("/store/items?namespace=a_b.x&key=one").await.ok();
    put(json!(["a_b", "x"]), "one", json!({ "n": 1, "by": { "name": "ann" } })).await.ok();
    let second = rig.get("/store/items?namespace=a_b.x&key=one").await.ok();
    assert!(second["created_at"] == first["created_at"] && second["updated_at"] != first["updated_at"]);

    put(json!(["a_b", "y"]), "two", json!({ "n": 2.5 })).await.ok();
    for near in ["a-b", "a_bc"] {
        put(json!([near, "x"]), "near", json!({ "n": 1 })).await.ok();
    }
    let search = async |filter: Value| {
        rig.post("/store/items/search", json!({ "namespace_prefix": ["a_b"], "filter": filter })).await
    };
    for (filter, keys) in [
        (json!({}), json!(["one", "two"])),
        (json!({ "n": 1.0 }), json!(["one"])),
        (json!({ "n": "1" }), json!([])),
        (json!({ "n": { "$gt": 1, "$lte": 2.5 } }), json!(["two"])),
        (json!({ "by": { "name": { "$ne": "ann" } } }), json!(["two"])),
    ] {
        assert_eq!(column(&search(filter.clone()).await.ok()["items"], "key"), keys, "{filter}");
    }
    assert!(search(json!({ "n": { "$in": [] } })).await.refused(422).contains("`$in`"));
    let namespaces = rig.post("/store/namespaces", json!({ "prefix": ["*", "x"], "offset": 1 })).await.ok();
    assert_eq!(namespaces["namespaces"], json!([["a_b", "x"], ["a_bc", "x"]]));
    assert!(put(json!(["a.b"]), "k", json!({})).await.refused(422).contains("`namespace[0]`"));
    put(json!([]), "k", json!({})).await.refused(400);
}
