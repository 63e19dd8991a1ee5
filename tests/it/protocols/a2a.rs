use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::*;
use crate::access::site_with_keys;

on_both_databases!(a_task_is_its_owners_and_follows_a_decision_made_on_another_node, a_task_outlasts_a_crash);

fn request(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}

async fn rpc(api: &Api, agent: &str, method: &str, params: Value) -> Value {
    api.post(&format!("/a2a/{agent}"), request(method, params)).await.ok()
}

fn saying(words: &str) -> Value {
    json!({ "message": { "messageId": unique(), "role": "ROLE_USER", "parts": [{ "text": words }] } })
}

fn with(mut params: Value, key: &str, value: &Value) -> Value {
    params["message"][key] = value.clone();
    params
}

async fn send(api: &Api, agent: &str, params: Value) -> Value {
    let mut reply = rpc(api, agent, "SendMessage", params).await;
    assert!(reply["result"]["task"].is_object(), "{reply}");
    reply["result"]["task"].take()
}

async fn again(api: &Api, method: &str, task: &Value) -> Value {
    let mut reply = rpc(api, "basic", method, json!({ "id": task["id"] })).await;
    if reply["error"].is_null() { reply["result"].take() } else { reply["error"]["code"].take() }
}

fn state(task: &Value) -> String {
    text(&task["status"]["state"]).replace("TASK_STATE_", "")
}

async fn a_task_is_its_owners_and_follows_a_decision_made_on_another_node(engine: Engine) {
    let rig = Rig::on(site_with_keys(engine.clone(), CONFIG).await).await;
    let second = other_node(&rig, &engine).await;
    let (alice, elsewhere) = (rig.by("alice"), second.as_ref().unwrap_or(&rig.node).by("alice"));
    let params = with(saying(&rig.mock.script([record("k"), say("paid")])), "contextId", &json!("order 7"));
    let task = send(&alice, "guarded", params.clone()).await;
    assert_eq!((state(&task), &task["contextId"]), ("INPUT_REQUIRED".into(), &json!("order 7")));
    assert_eq!(send(&elsewhere, "guarded", params.clone()).await, task);

    let mallory = rig.by("mallory");
    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(again(&mallory, method, &task).await, -32001);
    }
    assert_eq!(
        rpc(&mallory, "guarded", "SendMessage", with(saying("Hi"), "taskId", &task["id"])).await["error"]["code"],
        -32001
    );
    assert_ne!(send(&mallory, "guarded", params).await["metadata"], task["metadata"]);

    let subscribe = request("SubscribeToTask", json!({ "id": task["id"] }));
    let mut updates = Events::open(alice.request(Method::POST, "/a2a/guarded").json(&subscribe)).await;
    assert_eq!(updates.next().await.unwrap().data["result"]["task"], task);
    elsewhere.approve(&alice.approval(&text(&task["metadata"]["thread_id"])).await).await;
    assert_eq!(state(&updates.all().await.pop().unwrap().data["result"]["statusUpdate"]), "COMPLETED");
    assert_eq!(again(&alice, "GetTask", &task).await["artifacts"][0]["parts"][0]["text"], "paid");
    assert_eq!(sent(&rig.mock, ["k"]), [1]);
}

async fn a_task_outlasts_a_crash(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let gate = Gate::default();
    let mut params = saying(&rig.mock.script([record("k"), say("done").held(&gate)]));
    params["configuration"] = json!({ "returnImmediately": true });
    let task = send(&rig, "basic", params.clone()).await;
    gate.reached().await;
    rig.restart().await;
    gate.open();
    params["configuration"] = json!({});
    let ended = send(&rig, "basic", params).await;
    assert_eq!((&ended["id"], state(&ended)), (&task["id"], "COMPLETED".into()));
    assert_eq!(sent(&rig.mock, ["k"]), [1]);
}

#[tokio::test]
async fn a_timer_needs_nobody_and_so_is_work() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let nap = |seconds| saying(&rig.mock.script([call("sleep", json!({ "seconds": seconds })), say("awake")]));
    assert_eq!(send(&rig, "basic", nap(0.2)).await["artifacts"][0]["parts"][0]["text"], "awake");

    let streaming = request("SendStreamingMessage", nap(3600.0));
    let mut updates = Events::open(rig.request(Method::POST, "/a2a/basic").json(&streaming)).await;
    let task = updates.next().await.unwrap().data["result"]["task"].take();
    eventually("it sleeps", async || again(&rig, "GetTask", &task).await.to_string().contains("sleeps").then_some(()))
        .await;
    assert_eq!(state(&again(&rig, "GetTask", &task).await), "WORKING");
    assert_eq!(state(&again(&rig, "CancelTask", &task).await), "CANCELED");
    assert_eq!(state(&updates.all().await.pop().unwrap().data["result"]["statusUpdate"]), "CANCELED");
    assert_eq!(rig.get("/waits").await.ok(), json!([]));
}

#[tokio::test]
async fn a_new_task_in_the_context_ends_a_waiting_one_unless_its_call_is_kept() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for (agent, fate) in [("guarded", "CANCELED"), ("keeper", "INPUT_REQUIRED")] {
        let first = send(&rig, agent, saying(&rig.mock.script([record(agent), say("paid")]))).await;
        let second = send(&rig, agent, with(saying("Hello"), "contextId", &first["contextId"])).await;
        assert_eq!((state(&second), second["history"].as_array().unwrap().len()), ("COMPLETED".into(), 2));
        assert_eq!(state(&again(&rig, "GetTask", &first).await), fate);
        if agent == "keeper" {
            assert_eq!(again(&rig, "CancelTask", &first).await, -32002);
            rig.approve(&rig.approval(&text(&first["metadata"]["thread_id"])).await).await;
            assert_eq!(state(&again(&rig, "GetTask", &first).await), "COMPLETED");
        }
    }
    assert_eq!(sent(&rig.mock, ["guarded", "keeper"]), [0, 1]);

    let asking =
        send(&rig, "basic", saying(&rig.mock.script([call("ask_user", json!({ "question": "Which?" })), echo()])))
            .await;
    let other = send(&rig, "basic", with(saying("Hello"), "contextId", &asking["contextId"])).await;
    assert_eq!(other["artifacts"][0]["parts"][0]["text"], "ok");
}

#[tokio::test]
async fn a_decision_reaches_only_what_its_own_task_waits_for() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (paying, gate) = (|key| saying(&rig.mock.script([record(key), say("paid")])), rig.mock.hold("second"));
    let kept = send(&rig, "keeper", paying("first")).await;
    let newer = send(&rig, "keeper", with(paying("second"), "contextId", &kept["contextId"])).await;
    let approve = json!({ "decisions": [{ "type": "approve" }] });
    let answer =
        |task: &Value, data: &Value| with(with(saying(""), "parts", &json!([{ "data": data }])), "taskId", &task["id"]);
    let refusal = async |params| text(&rpc(&rig, "keeper", "SendMessage", params).await["error"]["message"]);

    let of_newer = text(&newer["status"]["message"]["parts"][1]["data"]["interrupts"][0]["id"]);
    assert!(refusal(answer(&kept, &json!({ of_newer: approve }))).await.contains("does not wait for"));
    let mut deciding = answer(&kept, &approve);
    deciding["configuration"] = json!({ "returnImmediately": true });
    send(&rig, "keeper", deciding).await;
    eventually("the kept call runs", async || rig.mock.ledger("first").pop()).await;
    assert_eq!(sent(&rig.mock, ["first", "second"]), [1, 0]);

    rig.try_decide(&rig.approval(&text(&newer["metadata"]["thread_id"])).await, approve["decisions"].clone())
        .await
        .ok();
    gate.reached().await;
    assert!(refusal(answer(&newer, &approve)).await.contains("waits for no answer now"));
}

#[tokio::test]
async fn a_tasks_artifacts_are_the_files_that_it_wrote() {
    let disk = "backend: {type: filesystem, root_dir: work";
    let config = format!(
        "agents:
  basic: {{model: 'mock:m', tools: [blob], permissions: [{{operations: [read], paths: [/secret], mode: deny}}]}}
  disk: {{model: 'mock:m', {disk}, expose: true}}}}
  hidden: {{model: 'mock:m', {disk}}}}}"
    );
    let site = Site::new(Engine::Sqlite, &config).await;
    site.write("config/work/old.txt", "from before");
    let rig = Rig::on(site).await;
    let write = |path: &str, content: &str| call("write_file", json!({ "file_path": path, "content": content }));
    let files =
        |task: &Value| Vec::from_iter(task["artifacts"].as_array().unwrap()[1..].iter().map(|it| text(&it["name"])));

    let large = "x".repeat(5 << 20);
    let steps =
        [write("/a b.md", "Ünï").and(write("/secret", "s")).and(call("blob", json!({ "size": 200_000 }))), say("done")];
    let first = send(&rig, "basic", saying(&rig.mock.script(steps))).await;
    assert_eq!(files(&first), ["/a b.md"]);
    assert_eq!(first["artifacts"][1]["parts"][0]["raw"], BASE64_STANDARD.encode("Ünï"));
    let next =
        with(saying(&rig.mock.script([write("/large #1", &large), say("done")])), "contextId", &first["contextId"]);
    let second = send(&rig, "basic", next).await;
    assert_eq!(files(&second), ["/large #1"]);
    let url = text(&second["artifacts"][1]["parts"][0]["url"]);
    assert!(reqwest::get(url).await.unwrap().text().await.unwrap() == large);
    assert_eq!(files(&again(&rig, "GetTask", &first).await), ["/a b.md"]);

    for (agent, expected) in [("disk", &["/disk.txt"][..]), ("hidden", &[])] {
        // A file's time has steps of some milliseconds.
        let script =
            rig.mock.script([write(&format!("/{agent}.txt"), "new").paced(std::time::Duration::from_millis(10))]);
        assert_eq!(files(&send(&rig, agent, saying(&script)).await), expected);
    }
}

#[tokio::test]
async fn mistakes_are_answered_in_the_protocols_own_terms() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let done = send(&rig, "basic", saying("Hi")).await;
    let parts = |parts: Value| with(saying(""), "parts", &parts);
    for (method, params, code) in [
        ("Dance", json!({}), -32601),
        ("message/send", saying("Hi"), -32009),
        ("ListTasks", json!({}), -32004),
        ("CreateTaskPushNotificationConfig", json!({}), -32003),
        ("GetTask", json!({}), -32602),
        ("GetTask", json!({ "id": "first" }), -32001),
        ("CancelTask", json!({ "id": done["id"] }), -32002),
        ("SubscribeToTask", json!({ "id": done["id"] }), -32004),
        ("SendMessage", with(saying("More"), "taskId", &done["id"]), -32004),
        ("SendMessage", with(saying("Hi"), "messageId", &json!("")), -32602),
        ("SendMessage", parts(json!([])), -32602),
        ("SendMessage", with(saying("Hi"), "contextId", &json!("x".repeat(2000))), -32602),
        ("SendStreamingMessage", parts(json!([{ "raw": "not base64!" }])), -32602),
    ] {
        assert_eq!(rpc(&rig, "basic", method, params).await["error"]["code"], code, "{method}");
    }
    assert_eq!(
        rpc(&rig.with_header("a2a-version", "2.0"), "basic", "SendMessage", saying("Hi")).await["error"]["code"],
        -32009
    );
    assert_eq!(rig.post("/a2a/basic", json!([])).await.ok()["error"]["code"], -32600);
    assert_eq!(rig.post("/a2a/basic", json!({ "id": {}, "method": "GetTask" })).await.ok()["error"]["code"], -32600);
    only_thread(&rig).await;
}
