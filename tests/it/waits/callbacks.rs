use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};

use super::*;

on_both_databases!(a_callback_outlasts_a_restart_and_its_url_stays_secret, an_answer_before_the_run_has_ended_is_kept);

fn exporting_to(url: &str) -> String {
    CONFIG.replace("'${MOCK_URL}/tools/record', headers: {x-callback", &format!("'{url}', headers: {{x-callback"))
}

async fn a_callback_outlasts_a_restart_and_its_url_stays_secret(engine: Engine) {
    let mut site = Site::new(engine, &CONFIG.replace("client_tools: true", "debug: true")).await;
    site.env.push(("HARNESSD_LOG".into(), "debug".into()));
    let mut rig = Rig::on(site).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([keyed("export", "k"), echo()]));
    let modes = ["values", "updates", "debug", "messages-tuple"];
    let frames =
        rig.stream(&thread, json!({ "assistant_id": "support", "input": user(script), "stream_mode": modes })).await;
    let mut shown = format!("{:?}{}", frames.all().await, rig.node.log());
    rig.restart().await;

    let (wait, path) = (rig.only_wait(&thread).await, rig.mock.callback_path("k"));
    assert_eq!(wait["value"], json!({ "type": "callback", "tool": "export", "expires_at": wait["expires_at"] }));
    let (id, url) = (text(&wait["wait_id"]), format!("https://agents.example.com/base{path}"));
    assert_eq!(rig.mock.ledger("k")[0].headers["x-callback"], url);
    rig.try_resolve(&wait, json!({ "result": "forged" })).await.refused(403);
    resume(&rig, &thread, json!({ &id: "forged" })).await.refused(403);
    resume(&rig, &thread, json!("forged")).await.refused(403);
    for wrong in [format!("/callbacks/{id}"), format!("{path}0"), "/callbacks/%00".to_owned()] {
        rig.call_back(&wrong, "forged").await.refused(404);
    }
    rig.call_back(&path, &"x".repeat((10 << 20) + 1)).await.refused(413);

    rig.call_back(&path, &format!("done, as told at {url}")).await.ok();
    rig.call_back(&path, "again").await.refused(409);
    let values = at_rest(&rig, &thread).await;
    assert_eq!(answer(&values), "done, as told at https://agents.example.com/base/callbacks/***");
    assert_eq!(rig.mock.ledger("k").len(), 1);
    shown += &format!("{wait}{:?}{}", rig.history(&thread).await, rig.node.log());
    assert!(!shown.contains(path.rsplit(&id).next().unwrap()));
}

async fn an_answer_before_the_run_has_ended_is_kept(engine: Engine) {
    let rig = start(engine).await;
    let (thread, sending) = (rig.thread().await, rig.mock.hold("k"));
    rig.begin(&thread, "support", &rig.mock.script([keyed("export", "k"), echo()])).await;
    sending.reached().await;
    rig.call_back(&rig.mock.callback_path("k"), "quick").await.ok();
    sending.open();
    assert_eq!(answer(&at_rest(&rig, &thread).await), "quick");
}

#[tokio::test]
async fn a_call_that_a_crash_caught_waits_and_is_resent_only_if_idempotent() {
    for (setting, sendings) in [("", 1), ("\n    idempotent: true", 2)] {
        let mut rig = Rig::start(Engine::Sqlite, &CONFIG.replace("7200}", &format!("7200}}{setting}"))).await;
        let (thread, sending) = (rig.thread().await, rig.mock.hold("k"));
        let run = rig.begin(&thread, "support", &rig.mock.script([keyed("export", "k"), echo()])).await;
        sending.reached().await;
        rig.restart().await;
        sending.open();
        rig.join(&thread, &run).await;
        // Going on by hand sends nothing more.
        rig.wait(&thread, json!({ "assistant_id": "support" })).await;

        let urls: Vec<_> = rig.mock.ledger("k").iter().map(|sent| sent.headers["x-callback"].clone()).collect();
        assert_eq!(urls, vec![urls[0].clone(); sendings]);
        rig.call_back(&rig.mock.callback_path("k"), "done").await.ok();
        assert_eq!(answer(&at_rest(&rig, &thread).await), "done");
    }
}

#[tokio::test]
async fn at_the_timeout_the_outcome_is_unknown() {
    let rig = Rig::start(Engine::Sqlite, &CONFIG.replace("7200", "0.2")).await;
    let (thread, _) = waiting(&rig, [keyed("export", "k"), echo()]).await;
    assert!(answer(&at_rest(&rig, &thread).await).starts_with("The outcome of this call is unknown"));
    assert!(rig.call_back(&rig.mock.callback_path("k"), "late").await.refused(409).contains("expired"));
    assert_eq!(rig.get("/waits?status=expired&kind=callback").await.ok()[0]["thread_id"], thread);
}

#[tokio::test]
async fn a_refused_request_is_the_result_and_nothing_waits() {
    let refuse = async |headers: HeaderMap| (StatusCode::BAD_REQUEST, format!("bad {:?}", headers["x-callback"]));
    let jobs = serve(Router::new().route("/", post(refuse))).await;
    let rig = Rig::start(Engine::Sqlite, &exporting_to(&jobs)).await;
    let (thread, values) = waiting(&rig, [keyed("export", "k"), echo()]).await;
    assert_eq!(answer(&values), "HTTP 400 Bad Request\nbad \"https://agents.example.com/base/callbacks/***\"");
    assert_eq!(rig.get(&format!("/waits?status=all&thread_id={thread}")).await.ok()[0]["status"], "abandoned");
}

#[tokio::test]
async fn a_temporary_thread_stays_while_it_waits() {
    let rig = Rig::start(Engine::Sqlite, &format!("{CONFIG}runs: {{keep_events: 0}}")).await;
    let input = user(rig.mock.script([keyed("export", "k"), echo()]));
    rig.post("/runs/wait", json!({ "assistant_id": "support", "input": input })).await.ok();
    rig.site.database.execute("UPDATE threads SET expires_at = 1, updated_at = 1").await;
    let passed_over = "SELECT count(*) FROM threads WHERE expires_at IS NULL";
    eventually("retention looks at it", async || (rig.site.database.number(passed_over).await == 1).then_some(()))
        .await;
    let wait = text(&rig.call_back(&rig.mock.callback_path("k"), "done").await.ok()["wait_id"]);
    let wait = rig.get(&format!("/waits/{wait}")).await.ok();
    assert_eq!(answer(&rig.join(&text(&wait["thread_id"]), &text(&wait["resumed_run_id"])).await), "done");
}

#[tokio::test]
async fn a_failed_request_still_waits_if_the_work_may_have_begun() {
    for (status, posts_first) in [(StatusCode::GATEWAY_TIMEOUT, false), (StatusCode::INTERNAL_SERVER_ERROR, true)] {
        let (replying, (tell, mut told)) = (Gate::default(), tokio::sync::mpsc::unbounded_channel());
        let gate = replying.clone();
        let fail = async move |headers: HeaderMap| {
            tell.send(headers["x-callback"].to_str().unwrap().replace("https://agents.example.com/base", "")).unwrap();
            gate.pass().await;
            status
        };
        let rig = Rig::start(Engine::Sqlite, &exporting_to(&serve(Router::new().route("/", post(fail))).await)).await;
        let thread = rig.thread().await;
        let run = rig.begin(&thread, "support", &rig.mock.script([keyed("export", "k"), echo()])).await;
        let path = told.recv().await.unwrap();
        if !posts_first {
            replying.open();
            rig.join(&thread, &run).await;
        }
        rig.call_back(&path, "done").await.ok();
        replying.open();
        assert_eq!(answer(&at_rest(&rig, &thread).await), "done");
    }
}

#[tokio::test]
async fn another_calls_result_does_not_show_the_url() {
    let rig = start(Engine::Sqlite).await;
    let (thread, _) = waiting(&rig, [keyed("export", "k").and(call("get_cart", json!({})))]).await;
    let cart = rig.waits(&thread).await.into_iter().find(|wait| wait["kind"] == "client_tool").unwrap();
    let values = rig.resolve(&cart, json!({ "result": rig.mock.callback_path("k") })).await;
    assert_eq!(results(&values), [success("/callbacks/***")]);
}
