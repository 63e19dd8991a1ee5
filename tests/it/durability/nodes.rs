//! Several nodes on one Postgres: takeover, fencing, hand-over, and a node that is full.

use std::time::Instant;

use rustix::process::Signal;
use sqlx::{Connection, Executor, PgConnection};

use super::*;

#[tokio::test]
async fn a_dead_nodes_runs_are_taken_over_with_their_readers_and_their_cancels() {
    let Some(site) = postgres_site("").await else { return };
    let ((mut first, second), mock, gate) = (two_nodes(&site).await, &site.mock, Gate::default());
    let (thread, unwanted, stuck) = (first.thread().await, first.thread().await, mock.hold("stuck"));
    let script = mock.script([record("k"), tokens(9).held_after(3, &gate)]);
    let mut stream = first.stream(&thread, resumable(&script)).await;
    stream.until(|frame| frame.token() == Some("t2 ")).await;
    let cancelled = first.begin(&unwanted, "worker", &mock.script([record("stuck"), record("never")])).await;
    stuck.reached().await;

    first.kill().await;
    let died = Instant::now();
    let rejoined = second.rejoin(&thread, &stream.run_id(), last_id(&stream.seen)).await;
    tokio::join!(second.cancel(&unwanted, &cancelled, "interrupt"), gate.reached_by(2));
    println!("taken over after {:.1?}", died.elapsed());
    gate.open();

    let rest = rejoined.all().await;
    assert_eq!((attempts(&rest), kept_text(&rest)), (vec![2], numbered(9)));
    assert_eq!(texts(&second.values(&thread).await)[2..], ["recorded k", &numbered(9)]);
    assert_eq!(second.run(&unwanted, &cancelled).await["status"], "interrupted");
    assert_eq!(sent(mock, ["k", "stuck", "never"]), [1, 1, 0]);
}

#[tokio::test]
async fn a_dead_nodes_crons_expiries_and_webhooks_are_found_by_one_that_never_heard_of_them() {
    let settings = "  hasty: {model: 'mock:plain', tools: [record], interrupt_on: {record: {timeout: 2}}}
webhooks: {allow: ['${MOCK_URL}/nowhere'], secret: s}";
    let Some(site) = postgres_site(settings).await else { return };
    let (mut first, second) = two_nodes(&site).await;
    let (ticking, paused) = (first.thread().await, first.thread().await);
    let webhook = format!("{}/nowhere", site.mock.url);
    let script = site.mock.script([record("k"), say("done")]);
    first.wait(&paused, json!({ "assistant_id": "hasty", "input": user(script), "webhook": webhook })).await;
    let cron = json!({ "assistant_id": "worker", "schedule": "* * * * * *", "input": user("tick") });
    first.post(&format!("/threads/{ticking}/runs/crons"), cron).await.ok();
    first.kill().await;
    site.database.execute("UPDATE deliveries SET due_at = 0, attempts = 0").await;

    let ticks = async || second.get(&format!("/threads/{ticking}/runs")).await.ok().as_array().unwrap().len();
    let before = ticks().await;
    eventually("the cron fires", async || (ticks().await > before).then_some(())).await;
    let expired = "SELECT count(*) FROM approvals WHERE status = 'expired'";
    for query in [expired, "SELECT count(*) FROM deliveries WHERE attempts > 0"] {
        eventually(query, async || (site.database.number(query).await > 0).then_some(())).await;
    }
}

#[tokio::test]
async fn a_frozen_node_that_wakes_cannot_write() {
    let Some(site) = postgres_site("").await else { return };
    let ((first, second), mock, gate) = (two_nodes(&site).await, &site.mock, Gate::default());
    let (thread, tool) = (first.thread().await, mock.hold("k"));
    let script = mock.script([record("k"), record("next").held(&gate), say("done")]);
    let stream = first.stream(&thread, with(request(&script), json!({ "stream_resumable": true }))).await;
    tool.reached().await;

    first.signal(Signal::STOP);
    tool.open();
    gate.reached().await;
    // A heartbeat would tell the node that it has lost the run. Without any, only the fence stops it.
    let mut blocker = PgConnection::connect(&site.database.url).await.unwrap();
    blocker.execute("BEGIN; LOCK TABLE nodes").await.unwrap();
    first.signal(Signal::CONT);
    eventually("the woken node has stopped", async || {
        assert_eq!(mock.requests(&script).len(), 2, "the woken node has gone on with the run");
        first.log().contains("has been taken over").then_some(())
    })
    .await;
    blocker.close().await.unwrap();
    gate.open();

    // Its client now gets the successor's events through it, and never the result that it could not write.
    let (frames, values) = (stream.all().await, second.values(&thread).await);
    assert!(!ran_at_most_once(mock, "k", &results(&values)[0]) && ran_at_most_once(mock, "next", &results(&values)[1]));
    assert_eq!((attempts(&frames), &frames.last().unwrap().data), (vec![1, 2], &values));
    assert!(frames.iter().all(|frame| !frame.data.to_string().contains("recorded k")));
    assert_one_writer(&site.database).await;
}

#[tokio::test]
async fn a_call_that_outlasts_three_leases_runs_once() {
    let Some(site) = postgres_site("runs: {lease: 2}").await else { return };
    let ((first, second), tool) = (two_nodes(&site).await, site.mock.hold("k"));
    let thread = first.thread().await;
    let stream = first.stream(&thread, request(&site.mock.script([record("k")]))).await;
    tool.reached().await;
    heartbeats_for(3 * Duration::from_secs(2), &site.database).await;
    tool.open();

    assert_eq!(attempts(&stream.all().await), [1]);
    assert!(ran_at_most_once(&site.mock, "k", &results(&second.values(&thread).await)[0]));
}

#[tokio::test]
async fn a_node_that_is_told_to_stop_finishes_its_calls_and_hands_its_runs_over() {
    let Some(site) = postgres_site("runs: {shutdown_grace: 80}").await else { return };
    let ((mut first, second), mock, gate) = (two_nodes(&site).await, &site.mock, Gate::default());
    let (calling, talking, tool) = (first.thread().await, first.thread().await, mock.hold("k"));
    let run = first.begin(&calling, "worker", &mock.script([record("k"), record("next")])).await;
    let mut stream = first.stream(&talking, streaming(&mock.script([tokens(9).held_after(3, &gate)]))).await;
    stream.until(|frame| frame.token() == Some("t2 ")).await;
    tool.reached().await;

    first.signal(Signal::TERM);
    // The reply moves while the first node, which still renews its lease, waits for the call.
    gate.reached_by(2).await;
    tool.open();
    assert!(first.exited().await.success());
    let (talk, mut frames) = (stream.run_id(), stream.all().await);
    let rejoined = second.rejoin(&talking, &talk, last_id(&frames)).await;
    gate.open();
    frames.extend(rejoined.all().await);

    assert_eq!((attempts(&frames), kept_text(&frames)), (vec![1, 2], numbered(9)));
    assert_eq!(results(&second.join(&calling, &run).await), ["recorded k", "recorded next"]);
    assert_eq!(sent(mock, ["k", "next"]), [1, 1]);
}

#[tokio::test]
async fn a_full_node_queues_runs_for_whichever_has_room() {
    let Some(site) = postgres_site("runs: {max_concurrent: 1}").await else { return };
    let (first, mock, gate) = (site.node().await, &site.mock, Gate::default());
    let (busy, waiting) = (first.thread().await, first.thread().await);
    let long = first.begin(&busy, "worker", &mock.script([say("at last").held(&gate)])).await;
    gate.reached().await;
    // More than a node keeps in memory, so they must be relayed from the start.
    let stream = first.stream(&waiting, streaming(&mock.script([tokens(600)]))).await;
    assert_eq!(first.run(&waiting, &stream.run_id()).await["status"], "pending");

    let mut second = site.node().await;
    assert_eq!(streamed_text(&stream.all().await), numbered(600));
    assert_eq!(first.run(&busy, &long).await["status"], "running");

    second.terminate().await;
    let queued = first.begin(&waiting, "worker", "hello").await;
    gate.open();
    assert_eq!(answer(&first.join(&waiting, &queued).await), "ok");
}

#[tokio::test]
async fn a_reply_that_is_cancelled_through_another_node_keeps_its_text() {
    let Some(site) = postgres_site("").await else { return };
    let ((first, second), gate) = (two_nodes(&site).await, Gate::default());
    let thread = first.thread().await;
    let run = first.stream(&thread, streaming(&site.mock.script([tokens(200).held_after(50, &gate)]))).await.run_id();
    let mut stream = second.rejoin(&thread, &run, "-1").await;
    let last = stream.until(|frame| frame.token() == Some("t49 ")).await;
    second.cancel(&thread, &run, "interrupt").await;

    assert_eq!(streamed_text(&stream.all().await), numbered(50));
    let kept = &second.values(&thread).await["messages"][1];
    assert_eq!((&kept["id"], &kept["content"]), (&last.data[0]["id"], &json!(numbered(50))));
    assert_eq!(kept["response_metadata"]["finish_reason"], "cancelled");
}

#[tokio::test]
async fn a_second_run_through_another_node_follows_its_strategy() {
    let Some(site) = postgres_site("").await else { return };
    let (first, second) = two_nodes(&site).await;
    let cases: [(_, &[&str]); 4] = [
        ("reject", &["one", "a b"]),
        ("enqueue", &["one", "a b", "two", "ok"]),
        ("interrupt", &["one", "a ", "two", "ok"]),
        ("rollback", &["two", "ok"]),
    ];
    for (strategy, expected) in cases {
        let (thread, gate) = (first.thread().await, Gate::default());
        let script = site.mock.script([say("a b").held_after(1, &gate)]);
        let mut stream = first.stream(&thread, streaming(&script)).await;
        stream.until(|frame| frame.token() == Some("a ")).await;

        let body = with(request("two"), json!({ "multitask_strategy": strategy }));
        let reply = second.post(&format!("/threads/{thread}/runs"), body).await;
        if ["reject", "enqueue"].contains(&strategy) {
            gate.open();
        }
        stream.all().await;
        match strategy {
            "reject" => drop(reply.refused(409)),
            _ => drop(second.join(&thread, &text(&reply.ok()["run_id"])).await),
        }
        for node in [&first, &second] {
            let said: Vec<_> = texts(&node.values(&thread).await).iter().map(|it| it.replace(&script, "one")).collect();
            assert_eq!(said, expected, "{strategy}");
        }
    }
    assert_one_writer(&site.database).await;
}

#[tokio::test]
async fn of_simultaneous_decisions_on_two_nodes_one_counts() {
    let Some(site) = postgres_site("").await else { return };
    let ((first, second), mock) = (two_nodes(&site).await, &site.mock);
    for key in (0..10).map(|round| round.to_string()) {
        let thread = first.thread().await;
        first.ask(&thread, "worker", &mock.script([send("deploy", &key)])).await;
        let (approval, yes) = (second.approval(&thread).await, json!([{ "type": "approve" }]));
        let mut replies: [_; 2] =
            tokio::join!(first.try_decide(&approval, yes.clone()), second.try_decide(&approval, yes)).into();
        replies.sort_by_key(|reply| reply.status);

        assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 409]);
        let values = second.join(&thread, &text(&replies[0].body["resumed_run_id"])).await;
        assert!(ran_at_most_once(mock, &key, &results(&values)[0]));
    }
}

#[tokio::test]
async fn deleting_a_thread_stops_its_run_on_another_node() {
    let Some(site) = postgres_site("").await else { return };
    let ((first, second), tool) = (two_nodes(&site).await, site.mock.hold("k"));
    let thread = first.thread().await;
    let stream = first.stream(&thread, request(&site.mock.script([record("k"), record("never")]))).await;
    tool.reached().await;
    second.delete(&format!("/threads/{thread}")).await.ok();
    tool.open();

    stream.all().await;
    assert_eq!((sent(&site.mock, ["never"]), site.database.number("SELECT count(*) FROM commits").await), ([0], 0));
}
