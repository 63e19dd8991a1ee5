//! `outage_timeout`: a run outlasts a provider that is down for a while.

use super::*;

const CONFIG: &str = "
agents:
  patient: {model: 'mock:plain', tools: [record], outage_timeout: 600, subagents: [{agent: hasty}]}
  brief: {model: 'mock:plain', outage_timeout: 0.05}
  hasty: {model: 'mock:plain', tools: [record], description: Gives up at once.}
";

/// The provider's own retries make three attempts of each try.
const ONE_TRY: usize = 3;

async fn follow(rig: &Rig, thread: &str, agent: &str, script: &str) -> Events {
    let request = json!({ "assistant_id": agent, "input": user(script), "stream_mode": "custom" });
    rig.stream(thread, request).await
}

#[tokio::test]
async fn a_run_outlasts_an_outage_says_so_and_repeats_no_call() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([record("k"), say("done").failing(503, ONE_TRY)]));
    let frames = follow(&rig, &thread, "patient", &script).await.all().await;

    let [notice] = payloads(&frames, "custom")[..] else { panic!("{frames:?}") };
    assert_eq!((&notice["type"], &notice["attempt"]), (&json!("provider_outage"), &json!(1)));
    assert!(text(&notice["error"]).contains("503") && notice["retry_in"].is_number(), "{notice}");
    assert_eq!((&*answer(&rig.values(&thread).await), rig.mock.ledger("k").len()), ("done", 1));
}

#[tokio::test]
async fn every_pause_before_a_retry_is_told_to_those_who_ask() {
    let retrying = "  retrying: {model: 'mock:plain', middleware: [{model_retry: {initial_delay: 0.01}}]}";
    let rig = Rig::start(Engine::Sqlite, &format!("{CONFIG}{retrying}")).await;
    for agent in ["patient", "retrying"] {
        let (thread, script) = (rig.thread().await, rig.mock.script([say("done").failing(429, ONE_TRY)]));
        rig.wait(&thread, json!({ "assistant_id": agent, "input": user(&script), "stream_resumable": true })).await;
        let subscribe = rig.request(reqwest::Method::POST, &format!("/threads/{thread}/stream/events"));
        let mut events = Events::open(subscribe.json(&json!({ "channels": ["retries", "lifecycle"] }))).await;
        let mut next = async || events.next().await.unwrap().data["params"]["data"].take();
        assert_eq!(next().await["event"], "running");
        for _ in 0..ONE_TRY {
            let notice = next().await;
            assert!(text(&notice["error"]).contains("429") && notice["retry_in"].is_number(), "{notice}");
        }
        assert_eq!(next().await["event"], "completed");
    }
}

#[tokio::test]
async fn subagents_inherit_it() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let delegate = |name| task(name, &rig.mock.script([say("back").failing(429, ONE_TRY)]));
    let script = rig.mock.script([delegate("general-purpose").and(delegate("hasty")), echo()]);
    assert_eq!(answer(&rig.ask(&rig.thread().await, "patient", &script).await), "back\nback");
}

#[tokio::test]
async fn a_run_fails_without_it_once_it_is_over_and_when_the_error_would_last() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for (agent, status, requests) in [("hasty", 503, ONE_TRY), ("brief", 503, 2 * ONE_TRY), ("patient", 401, 1)] {
        let script = rig.mock.script([say("never").failing(status, usize::MAX)]);
        let values = rig.ask(&rig.thread().await, agent, &script).await;
        assert_eq!(values["__error__"]["error"], "ModelError", "{agent}");
        assert_eq!(rig.mock.requests(&script).len(), requests, "{agent}");
    }
}

#[tokio::test]
async fn a_cancel_and_a_shutdown_interrupt_the_pause() {
    let mut rig = Rig::start(Engine::Sqlite, &format!("runs: {{shutdown_grace: 600}}{CONFIG}")).await;
    let script = rig.mock.script([say("never").failing(503, usize::MAX)]);
    let mut runs = Vec::new();
    for thread in [rig.thread().await, rig.thread().await] {
        let mut events = follow(&rig, &thread, "patient", &script).await;
        events.until(|frame| frame.event == "custom").await;
        runs.push((thread, events.run_id(), events));
    }
    rig.cancel(&runs[0].0, &runs[0].1, "interrupt").await;
    assert_eq!(rig.run(&runs[0].0, &runs[0].1).await["status"], "interrupted");
    assert!(rig.node.terminate().await.success());
}

#[tokio::test]
async fn it_is_no_part_of_the_fingerprint() {
    let config = "agents: {with: {model: 'mock:plain', outage_timeout: 600}, without: {model: 'mock:plain'}}";
    let agents = Rig::start(Engine::Sqlite, config).await.get("/agents").await.ok();
    assert_eq!(agents[0]["fingerprint"], agents[1]["fingerprint"]);
    assert_eq!([&agents[0]["outage_timeout"], &agents[1]["outage_timeout"]], [600.0, 0.0]);
}
