//! Tool calls that a crash, a shutdown or a new config catches halfway.

use super::*;

on_both_databases!(
    a_crash_keeps_finished_results_and_resends_only_what_is_idempotent,
    a_person_decides_whether_a_call_in_doubt_is_sent_again,
    a_call_that_outlasts_the_grace_period_is_not_repeated,
    threads_go_on_under_a_config_that_lacks_their_tools,
    a_run_that_gets_nowhere_ends_as_an_error,
);

async fn a_crash_keeps_finished_results_and_resends_only_what_is_idempotent(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, held) = (rig.thread().await, ["once", "again"].map(|key| rig.mock.hold(key)));
    let script = rig.mock.script([record("once").and(record("done")).and(send("put", "again")), echo()]);
    let run = rig.begin(&thread, "worker", &script).await;
    tokio::join!(held[0].reached(), held[1].reached(), until_results(&rig, &thread, 1));

    crash(&mut rig).await;
    held.iter().for_each(Gate::open);

    let values = rig.join(&thread, &run).await;
    let [once, done, again] = results(&values).try_into().unwrap();
    assert!(!ran_at_most_once(&rig.mock, "once", &once) && ran_at_most_once(&rig.mock, "done", &done));
    assert_eq!(ran_under_one_key(&rig.mock, "again", &again), 2);
    assert_eq!(each(&values, "status")[2..5], ["error", "success", "success"]);
    assert!(answer(&values).starts_with(UNKNOWN), "the model must be told");
}

async fn a_person_decides_whether_a_call_in_doubt_is_sent_again(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, held) = (rig.thread().await, ["a", "b", "c"].map(|key| rig.mock.hold(key)));
    let script = rig.mock.script([send("pay", "a").and(send("pay", "b")).and(send("pay", "c"))]);
    let run = rig.begin(&thread, "worker", &script).await;
    tokio::join!(held[0].reached(), held[1].reached(), held[2].reached());
    crash(&mut rig).await;
    rig.join(&thread, &run).await;

    let asked = rig.approvals(&thread).await;
    let about = |key: &str| asked.iter().find(|it| it["action_requests"][0]["args"]["key"] == key).unwrap();
    assert_eq!((&about("a")["kind"], sent(&rig.mock, ["a", "b", "c"])), (&json!("unknown_outcome"), [1, 1, 1]));
    rig.decide(about("b"), json!([{ "type": "reject" }])).await;
    rig.decide(about("c"), json!([{ "type": "respond", "message": "It went through." }])).await;

    // Leave to send it again is good for one sending, so a second crash asks afresh.
    let resumed = rig.try_decide(about("a"), json!([{ "type": "approve" }])).await.ok();
    held[0].reached_by(2).await;
    crash(&mut rig).await;
    held[0].open();
    rig.join(&thread, &text(&resumed["resumed_run_id"])).await;
    assert_eq!(sent(&rig.mock, ["a"]), [2]);

    let [a, b, c] = results(&rig.approve(&rig.approval(&thread).await).await).try_into().unwrap();
    assert_eq!(ran_under_one_key(&rig.mock, "a", &a), 3);
    assert!(!ran_at_most_once(&rig.mock, "b", &b));
    assert_eq!((&*c, sent(&rig.mock, ["c"])), ("It went through.", [1]));
}

async fn a_call_that_outlasts_the_grace_period_is_not_repeated(engine: Engine) {
    let mut rig = Rig::start(engine, &format!("{CONFIG}runs: {{shutdown_grace: 0}}")).await;
    let (thread, tool) = (rig.thread().await, rig.mock.hold("k"));
    let run = rig.begin(&thread, "worker", &rig.mock.script([record("k")])).await;
    tool.reached().await;

    assert!(rig.node.terminate().await.success());
    tool.open();
    let next = rig.site.node().await;
    assert!(!ran_at_most_once(&rig.mock, "k", &results(&next.join(&thread, &run).await)[0]));
}

async fn threads_go_on_under_a_config_that_lacks_their_tools(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let [paused, crashed, orphaned] = [rig.thread().await, rig.thread().await, rig.thread().await];
    let (tool, gate) = (rig.mock.hold("p"), Gate::default());
    let before = rig.ask(&paused, "worker", &rig.mock.script([send("deploy", "d").and(record("r"))])).await;
    let caught = rig.begin(&crashed, "worker", &rig.mock.script([send("put", "p")])).await;
    let lost = rig.begin(&orphaned, "brief", &rig.mock.script([say("hello").held(&gate)])).await;
    tokio::join!(tool.reached(), gate.reached());

    rig.site.configure("agents: {worker: {model: 'mock-anthropic:claude-sonnet-4-6', tools: [record]}}");
    crash(&mut rig).await;

    assert_eq!(rig.values(&paused).await["messages"], before["messages"]);
    let values = rig.approve(&rig.approval(&paused).await).await;
    assert!(results(&values)[0].starts_with("There is no tool named `deploy`"), "{values}");
    assert_eq!(texts(&values)[3..], ["recorded r", "ok"]);
    let [result] = results(&rig.join(&crashed, &caught).await).try_into().unwrap();
    assert!(result.starts_with(UNKNOWN) && result.contains("no tool named `put`"), "{result}");
    assert_eq!(rig.join(&orphaned, &lost).await["__error__"]["error"], "AgentNotFoundError");
    assert_eq!(sent(&rig.mock, ["d", "r", "p"]), [0, 1, 1]);
}

async fn a_run_that_gets_nowhere_ends_as_an_error(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let run = rig.begin(&thread, "worker", &rig.mock.script([say("never").held(&gate)])).await;
    // The first attempt commits the input, and five more commit nothing.
    for attempt in 1..=6 {
        gate.reached_by(attempt).await;
        crash(&mut rig).await;
    }

    assert_eq!(rig.join(&thread, &run).await["__error__"]["error"], "RunStalledError");
    assert_eq!(answer(&rig.ask(&thread, "worker", "hello").await), "ok");
}
