//! Another server's agent as an async subagent. The Python suite has one that is written with the official SDK.

use axum::{Json, Router, routing::get};

use super::*;

struct Boss {
    rig: Rig,
    thread: String,
}

impl Boss {
    async fn of(url: &str) -> Self {
        let worker =
            format!("{{name: far, description: Works., protocol: a2a, url: '{url}', headers: {{x-api-key: hush}}}}");
        let rig =
            Rig::start(Engine::Sqlite, &format!("agents: {{boss: {{model: 'mock:m', async_subagents: [{worker}]}}}}"))
                .await;
        Self { thread: rig.thread().await, rig }
    }

    /// The result of one call.
    async fn uses(&self, tool: &str, args: Value) -> String {
        let values = self.rig.ask(&self.thread, "boss", &self.rig.mock.script([call(tool, args)])).await;
        let mut messages = kinds(&values).into_iter().zip(texts(&values));
        messages.rfind(|(kind, _)| kind == "tool").unwrap().1
    }

    async fn starts(&self, description: &str) -> Value {
        let started =
            self.uses("start_async_task", json!({ "subagent_type": "far", "description": description })).await;
        started.parse::<Value>().unwrap_or_else(|_| panic!("{started}"))["task_id"].take()
    }

    async fn notices(&self, count: usize) -> Vec<String> {
        let told =
            async || Some(notices(&self.rig.ask(&self.thread, "boss", "News?").await)).filter(|it| it.len() >= count);
        eventually("the parent is told", told).await
    }
}

#[tokio::test]
async fn its_question_is_answered_and_its_result_is_told_once() {
    let far = Rig::start(Engine::Sqlite, CONFIG).await;
    let boss = Boss::of(&format!("{}/a2a/basic", far.url)).await;
    let write = call("write_file", json!({ "file_path": "/report.md", "content": "the <findings>" }));
    let task =
        boss.starts(&far.mock.script([write, call("ask_user", json!({ "question": "Which colour?" })), echo()])).await;

    assert!(boss.notices(1).await[0].contains("Which colour?"));
    boss.uses("update_async_task", json!({ "task_id": task, "message": "blue" })).await;
    boss.notices(2).await;
    let told = boss.notices(2).await;
    assert!(
        told.len() == 2 && told[1].contains("<result>blue") && told[1].contains("the &lt;findings&gt;"),
        "{told:?}"
    );

    boss.uses("update_async_task", json!({ "task_id": task, "message": "Thanks" })).await;
    assert!(boss.notices(3).await[2].contains("<result>ok"));
    assert_eq!(texts(&far.values(&only_thread(&far).await).await)[4..], ["blue", "blue", "Thanks", "ok"]);
}

#[tokio::test]
async fn it_is_stopped_by_an_update_or_a_cancel_and_its_failure_is_told() {
    let far = Rig::start(Engine::Sqlite, CONFIG).await;
    let (boss, gate) = (Boss::of(&format!("{}/a2a/basic/.well-known/agent-card.json", far.url)).await, Gate::default());
    let endless = || far.mock.script([say("never").held(&gate)]);
    let task = boss.starts(&endless()).await;
    gate.reached().await;
    boss.uses("update_async_task", json!({ "task_id": task, "message": endless() })).await;
    gate.reached_by(2).await;
    assert!(boss.uses("cancel_async_task", json!({ "task_id": task })).await.contains("cancelled"));
    let runs = far.get(&format!("/threads/{}/runs", only_thread(&far).await)).await.ok();
    assert_eq!([&runs[0]["status"], &runs[1]["status"]], ["interrupted"; 2]);

    boss.starts(&far.mock.script([say("").failing(400, 1)])).await;
    let told = boss.notices(1).await;
    assert!(told.len() == 1 && told[0].contains(r#"status="error""#) && told[0].contains("400"), "{told:?}");
}

#[tokio::test]
async fn a_card_cannot_lead_to_another_server() {
    let elsewhere = Rig::start(Engine::Sqlite, CONFIG).await;
    let interface = json!({ "url": format!("{}/a2a/basic", elsewhere.url), "protocolBinding": "JSONRPC", "protocolVersion": "1.0" });
    let routes = Router::new()
        .route("/moved.json", get(async move || Json(json!({ "supportedInterfaces": [interface] }))))
        .route("/old.json", get(async || Json(json!({ "url": "/", "protocolVersion": "0.3.0" }))));
    let cards = serve(routes).await;
    for (card, cause) in [("moved.json", "another scheme, host or port"), ("old.json", "A2A 1.0"), ("none", "404")] {
        let boss = Boss::of(&format!("{cards}/{card}")).await;
        let result = boss.uses("start_async_task", json!({ "subagent_type": "far", "description": "Go" })).await;
        assert!(result.contains(cause), "{result}");
    }
    assert!(all_threads(&elsewhere).await.is_empty());
}

#[tokio::test]
async fn keys_that_do_not_fit_the_protocol_are_faults() {
    let a2a = "description: x, protocol: a2a";
    let config = format!(
        "agents:\n  a:\n    model: 'mock:m'\n    async_subagents:
      - {{name: b, {a2a}}}
      - {{name: c, {a2a}, url: 'https://a.example', mode: fork}}
      - {{name: d, description: x}}"
    );
    let site = Site::new(Engine::Sqlite, &config).await;
    let faults = complaint(site.command().arg("check")).await;
    for fault in ["add its `url`", "A2A has nothing for this", "`graph_id` is missing"] {
        assert!(faults.contains(fault), "{faults}");
    }
}
