//! A replica that lagged is promoted under nodes that stay up.

use rustix::process::Signal;

use super::{daemons::Postgres, *};
use crate::access::site_with_keys;

/// The lease is short, so that the tests need not wait long for the nodes to reconnect.
async fn site_on(postgres: &mut Postgres) -> Site {
    site_with_keys(postgres.start().await, &format!("{CONFIG}{SHORT_LEASE}")).await
}

async fn until_ready(node: &Node) {
    eventually("the node is ready", async || (node.get("/ready").await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn a_thread_that_was_lost_is_never_served_or_streamed_as_anothers() {
    let Some(mut postgres) = Postgres::create().await else { return };
    let site = site_on(&mut postgres).await;
    let (first, second) = two_nodes(&site).await;
    let alice = first.by("alice");
    postgres.replicate().await;
    let mut streams = Vec::new();
    for _ in 0..3 {
        let thread = alice.thread().await;
        alice.ask(&thread, "worker", "alice's secret").await;
        streams.push(Events::open(alice.request(reqwest::Method::GET, &format!("/threads/{thread}/stream"))).await);
    }

    postgres.fail_over().await;
    tokio::join!(until_ready(&first), until_ready(&second));

    for _ in 0..3 {
        let thread = second.by("mallory").thread().await;
        second.by("mallory").ask(&thread, "worker", "mallory's own").await;
        assert_eq!(texts(&first.by("mallory").values(&thread).await), ["mallory's own", "ok"]);
    }
    for stream in streams {
        assert_eq!(stream.all().await, [], "the stream of a lost thread just ends");
    }
}

#[tokio::test]
async fn a_turn_that_was_lost_does_not_come_back_in_place_of_the_next() {
    let Some(mut postgres) = Postgres::create().await else { return };
    let site = site_on(&mut postgres).await;
    let (first, second) = two_nodes(&site).await;
    let (here, there) = (first.by("alice"), second.by("alice"));
    let thread = here.thread().await;
    here.ask(&thread, "worker", "kept").await;
    postgres.replicate().await;
    here.ask(&thread, "worker", "lost").await;

    postgres.fail_over().await;
    tokio::join!(until_ready(&first), until_ready(&second));
    there.ask(&thread, "worker", "new").await;

    assert_eq!(texts(&here.ask(&thread, "worker", "last").await), ["kept", "ok", "new", "ok", "last", "ok"]);
}

#[tokio::test]
async fn a_run_that_was_lost_is_not_answered_with_the_turn_before() {
    let Some(mut postgres) = Postgres::create().await else { return };
    let site = site_on(&mut postgres).await;
    let node = site.node().await;
    let (alice, held) = (node.by("alice"), site.mock.hold("a"));
    let thread = alice.thread().await;
    alice.ask(&thread, "worker", "kept").await;
    postgres.replicate().await;
    let run = alice.begin(&thread, "worker", &site.mock.script([send("put", "a"), say("lost")])).await;
    held.reached().await;
    let open = |route| alice.request(reqwest::Method::GET, &format!("/threads/{thread}/runs/{run}/{route}"));
    let (waiting, stream) = (open("join").send().await.unwrap(), Events::open(open("stream")).await);

    postgres.fail_over().await;

    assert_eq!(waiting.json::<Value>().await.unwrap()["__error__"]["error"], "NotFoundError");
    let last = stream.all().await.pop().unwrap();
    assert_eq!((&*last.event, &last.data["error"]), ("error", &json!("NotFoundError")));
}

#[tokio::test]
async fn a_run_that_lost_a_step_goes_on_from_what_the_replica_has() {
    let Some(mut postgres) = Postgres::create().await else { return };
    let site = site_on(&mut postgres).await;
    let (mut node, mock) = (site.node().await, &site.mock);
    let (alice, replicated, lost) = (node.by("alice"), mock.hold("a"), mock.hold("b"));
    let thread = alice.thread().await;
    let input = json!({ "messages": "earlier", "files": { "/kept": "text" } });
    alice.wait(&thread, json!({ "assistant_id": "worker", "input": input })).await;
    let run = alice.begin(&thread, "worker", &mock.script([send("put", "a"), send("put", "b"), say("done")])).await;
    replicated.reached().await;
    postgres.replicate().await;
    replicated.open();
    lost.reached().await;

    postgres.fail_over().await;
    until_ready(&node).await;
    lost.open();
    let values = alice.join(&thread, &run).await;

    assert_eq!(results(&values), ["recorded a", "recorded b"]);
    assert_eq!((&*texts(&values)[0], &values["files"]["/kept"]["content"]), ("earlier", &json!("text")));
    node.kill().await;
    assert_eq!(site.node().await.by("alice").values(&thread).await, values);
}

/// The heartbeats are set back by hand, since a real failover is only sometimes over between two of them.
#[tokio::test]
async fn a_replicas_old_heartbeats_take_no_run_from_a_node_that_is_alive() {
    let Some(site) = postgres_site("").await else { return };
    let (first, second) = two_nodes(&site).await;
    let mut calls = Vec::new();
    for (node, key) in [(&first, "a"), (&second, "b")] {
        let (thread, gate) = (node.thread().await, site.mock.hold(key));
        let run = node.begin(&thread, "worker", &site.mock.script([record(key), say("done")])).await;
        gate.reached().await;
        calls.push((key, thread, run, gate));
    }
    assert_eq!(site.database.number("SELECT count(DISTINCT node) FROM runs").await, 2);
    // Until then, neither would take over anything.
    heartbeats_for(LEASE, &site.database).await;

    site.database.execute("UPDATE nodes SET seen_at = seen_at - 10 * lease").await;
    heartbeats_for(LEASE / 4, &site.database).await;

    for (key, thread, run, gate) in calls {
        gate.open();
        assert_eq!(results(&first.join(&thread, &run).await), [format!("recorded {key}")]);
    }
}

on_both_databases!(a_journal_with_a_missing_link_is_an_error_for_its_thread_alone);

async fn a_journal_with_a_missing_link_is_an_error_for_its_thread_alone(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (broken, whole) = (rig.thread().await, rig.thread().await);
    for (thread, text) in [(&broken, "one"), (&broken, "two"), (&whole, "three")] {
        rig.ask(thread, "worker", text).await;
    }
    let first = "(SELECT thread, id FROM commits ORDER BY thread, id LIMIT 1)";
    rig.site.database.execute(&format!("DELETE FROM commits WHERE (thread, id) IN {first}")).await;
    rig.restart().await;

    assert!(rig.get(&format!("/threads/{broken}/state")).await.refused(500).contains("damaged"));
    let run = rig.begin(&broken, "worker", "more").await;
    assert_eq!(rig.join(&broken, &run).await["__error__"]["error"], "UnreadableDataError");
    assert_eq!(texts(&rig.values(&whole).await), ["three", "ok"]);
    rig.delete(&format!("/threads/{broken}")).await.ok();
}

#[tokio::test]
async fn a_node_whose_clock_is_wrong_goes_by_the_databases() {
    let settings = "  patient: {model: 'mock:plain', tools: [record], interrupt_on: {record: {timeout: 86400}}}
runs: {keep_events: 1}";
    let (Some(site), Some(faketime)) = (postgres_site(settings).await, needs("faketime")) else { return };
    let library = std::process::Command::new(faketime).args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = String::from_utf8(library.unwrap().stdout).unwrap();
    let node_at = async |offset: &str| {
        let clock = [("LD_PRELOAD", library.trim()), ("FAKETIME", offset), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
        Node::start(site.command().envs(clock).args(["serve", "--listen", "127.0.0.1:0"])).await
    };
    let with_ttl = async |node: &Node, minutes: f64| {
        let made = node.post("/threads", json!({ "ttl": { "ttl": minutes, "strategy": "delete" } })).await.ok();
        format!("/threads/{}", text(&made["thread_id"]))
    };
    let mut behind = node_at("-40d").await;
    let (kept, paused) = (with_ttl(&behind, 600.0).await, behind.thread().await);
    behind.ask(&paused, "patient", &site.mock.script([record("k"), say("done")])).await;
    let cron = behind.post("/runs/crons", with(request("tick"), json!({ "schedule": "0 0 * * *" }))).await.ok();
    behind.signal(Signal::TERM);
    behind.exited().await;

    let ahead = node_at("+40d").await;
    let doomed = with_ttl(&ahead, 0.001).await;
    eventually("a sweep has been made", async || (ahead.get(&doomed).await.status == 404).then_some(())).await;

    ahead.get(&kept).await.ok();
    assert_eq!(answer(&ahead.approve(&ahead.approval(&paused).await).await), "done");
    let cron = ahead.get(&format!("/runs/crons/{}", text(&cron["cron_id"]))).await.ok();
    let due: jiff::Timestamp = text(&cron["next_run_date"]).parse().unwrap();
    assert!(due.duration_since(jiff::Timestamp::now()).abs() <= jiff::SignedDuration::from_hours(24), "{due}");
    assert!(ahead.log().contains("clock differs from the database's"));
}
