//! The ways to reach Postgres, and the ways that it goes away.

use futures_util::future::join_all;
use rustix::process::Signal;

use super::{
    daemons::{Pooler, Postgres},
    proxy::Proxy,
    sample::Sample,
    *,
};

pub fn reach_database_at(site: &mut Site, url: &str) {
    site.env.retain(|(name, _)| name != "HARNESSD_DATABASE_URL");
    site.env.push(("HARNESSD_DATABASE_URL".into(), url.into()));
}

#[tokio::test]
async fn runs_ride_out_a_database_outage_and_stay_on_their_nodes() {
    let Some(mut postgres) = Postgres::create().await else { return };
    let site = Site::new(postgres.start().await, CONFIG).await;
    let ((first, second), mock) = (two_nodes(&site).await, &site.mock);
    let (reply, tool, end) = (Gate::default(), mock.hold("during"), Gate::default());
    let (thinking, calling) = (first.thread().await, second.thread().await);
    let one = first.stream(&thinking, resumable(&mock.script([record("after").held(&reply), say("a").held(&end)])));
    let other = second.stream(&calling, resumable(&mock.script([record("during"), say("b").held(&end)])));
    let (one, other, (), ()) = tokio::join!(one, other, reply.reached(), tool.reached());

    postgres.stop(Signal::QUIT).await;
    reply.open();
    tool.open();
    let (refused, ()) = tokio::join!(first.post("/threads", json!({})), tokio::time::sleep(LEASE));
    assert!(refused.refused(503).contains("the database is unavailable"));
    assert_eq!(sent(mock, ["after"]), [0], "a call is not sent until its start is recorded");
    postgres.start().await;
    end.reached_by(2).await;
    end.open();

    for (stream, thread, key) in [(one, thinking, "after"), (other, calling, "during")] {
        assert_eq!(attempts(&stream.all().await), [1]);
        assert!(ran_at_most_once(mock, key, &results(&first.values(&thread).await)[0]));
    }
}

#[tokio::test]
async fn connections_that_the_database_closes_cost_no_request_and_no_run() {
    let Some(site) = postgres_site("").await else { return };
    let (node, gate) = (site.node().await, Gate::default());
    let thread = join_all((0..10).map(|_| node.thread())).await.remove(0);
    let stream = node.stream(&thread, request(&site.mock.script([record("k").held(&gate)]))).await;
    gate.reached().await;

    let close = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity \
         WHERE datname = current_database() AND application_name = 'harnessd'";
    site.database.execute(close).await;
    node.thread().await;
    gate.open();

    assert_eq!(attempts(&stream.all().await), [1]);
    assert_eq!(texts(&node.values(&thread).await)[2..], ["recorded k", "ok"]);
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_is_not_made_twice() {
    let Some(mut site) = postgres_site("").await else { return };
    let proxy = Proxy::before(&site.database).await;
    reach_database_at(&mut site, &proxy.url);
    let (node, mock) = (site.node().await, &site.mock);
    let (note, thread) = ("/memories/note", node.thread().await);
    let edits = [write_file(note, "<>"), edit_file(note, ">", "x>"), edit_file(note, ">", "y>")];
    let script = mock.script(edits.into_iter().chain([record("k"), send("deploy", "gated")]));

    proxy.lose_answers();
    node.ask(&thread, "worker", &script).await;
    let approval = node.get(&format!("/threads/{thread}/state")).await.ok()["interrupts"][0]["id"].take();
    proxy.lose_answers();
    let values = node.decide(&json!({ "approval_id": approval }), json!([{ "type": "approve" }])).await;

    assert!(proxy.answers_lost() >= 11, "{}", proxy.answers_lost());
    assert_eq!(results(&values)[3..], ["recorded k", "recorded gated"]);
    assert_eq!((sent(mock, ["k", "gated"]), mock.requests(&script).len()), ([1, 1], 6));
    assert_eq!(site.database.number("SELECT count(*) FROM runs").await, 2);
    assert_one_writer(&site.database).await;
    let direct = site.database.url.clone();
    reach_database_at(&mut site, &direct);
    let fresh = site.node().await;
    assert_eq!(fresh.values(&thread).await, values);
    let found = fresh.post("/store/items/search", json!({ "namespace_prefix": ["worker"] })).await.ok();
    assert_eq!(found["items"][0]["value"]["content"], "<xy>");
}

#[tokio::test]
async fn connections_that_go_silent_are_replaced() {
    let Some(mut site) = postgres_site("").await else { return };
    let proxy = Proxy::before(&site.database).await;
    reach_database_at(&mut site, &proxy.url);
    let (node, gate) = (site.node().await, Gate::default());
    let thread = join_all((0..10).map(|_| node.thread())).await.remove(0);
    let stream = node.stream(&thread, request(&site.mock.script([record("k").held(&gate)]))).await;
    gate.reached().await;

    proxy.silence_open_connections();
    gate.open();

    assert_eq!(attempts(&stream.all().await), [1]);
    assert!(ran_at_most_once(&site.mock, "k", &results(&node.values(&thread).await)[0]));
}

#[tokio::test]
async fn connections_that_can_only_read_are_replaced() {
    let Some(site) = postgres_site("").await else { return };
    let (node, name) = (site.node().await, &site.database.name);
    let read_only =
        |state| format!("BEGIN READ WRITE; ALTER DATABASE {name} SET default_transaction_read_only = {state}; COMMIT");
    site.database.execute(&read_only("on")).await;
    let ours = "pg_stat_activity WHERE datname = current_database() AND application_name = 'harnessd'";
    site.database.execute(&format!("SELECT pg_terminate_backend(pid) FROM {ours}")).await;
    let refused = async || node.post("/threads", json!({})).await.body.to_string().contains("unavailable");
    eventually("the heartbeat is refused", async || node.log().contains("read-only").then_some(())).await;
    assert!(refused().await);

    site.database.execute(&read_only("off")).await;
    eventually("the node can write", async || (!refused().await).then_some(())).await;
    assert_eq!(answer(&node.ask(&node.thread().await, "worker", "hello").await), "ok");
}

#[tokio::test]
async fn two_hundred_open_streams_hold_none_of_five_connections() {
    let Some(site) = postgres_site("database: {pool_size: 5}").await else { return };
    let (node, model, tool) = (site.node().await, Gate::default(), site.mock.hold("k"));
    let scripts = [site.mock.script([say("ok").held(&model)]), site.mock.script([record("k")])];
    let mut streams = Vec::new();
    for script in scripts.iter().cycle().take(200) {
        streams.push(node.stream(&node.thread().await, streaming(script)).await);
    }
    tokio::join!(model.reached_by(100), tool.reached_by(100));

    assert_eq!(answer(&node.ask(&node.thread().await, "worker", "hello").await), "ok");
    let open =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'harnessd'";
    assert!(site.database.number(open).await <= 5 + 2);
    model.open();
    tool.open();
    for frames in join_all(streams.into_iter().map(Events::all)).await {
        assert_eq!(streamed_text(&frames), "ok");
    }
}

#[tokio::test]
async fn all_works_through_a_transaction_pooler_without_being_told_of_it() {
    let Some(mut site) = postgres_site("database: {schema: pooled}").await else { return };
    let Some(pooler) = Pooler::before(&site.database).await else { return };
    reach_database_at(&mut site, &pooler.url);
    let ((mut first, second), mock) = (two_nodes(&site).await, &site.mock);
    Sample::write(&first, mock).await.check_and_continue(&second, mock).await;

    let turns = (0..20).map(|turn| {
        let (node, script) = ([&first, &second][turn % 2], mock.script([record(&turn.to_string())]));
        async move { node.ask(&node.thread().await, "worker", &script).await }
    });
    for (turn, values) in join_all(turns).await.iter().enumerate() {
        assert!(ran_at_most_once(mock, &turn.to_string(), &results(values)[0]));
    }

    // No hint passes the pooler, so a stream, a cancel and a hand-over all have to be found by polling.
    let (thread, gate) = (first.thread().await, Gate::default());
    let run = first.stream(&thread, streaming(&mock.script([tokens(9).held_after(3, &gate)]))).await.run_id();
    let mut stream = second.rejoin(&thread, &run, "-1").await;
    stream.until(|frame| frame.token() == Some("t2 ")).await;
    second.cancel(&thread, &run, "interrupt").await;
    let run = first.begin(&thread, "worker", &mock.script([say("moved").held(&gate)])).await;
    gate.reached_by(2).await;
    first.terminate().await;
    gate.open();
    assert_eq!(answer(&second.join(&thread, &run).await), "moved");
    for node in [first, second] {
        assert!(node.log().contains("transaction pooler") && !node.log().contains("ERROR"));
    }
}

#[tokio::test]
async fn tls_is_used_and_the_certificate_is_checked() {
    let (Some(openssl), Some(mut postgres)) = (needs("openssl"), Postgres::create().await) else { return };
    let (ours, other) = (postgres.certificate(&openssl, "ours").await, postgres.certificate(&openssl, "other").await);
    postgres.require_tls("ours");
    let mut site = Site::new(postgres.start().await, CONFIG).await;
    let verifying = |root: &std::path::Path| format!("sslmode=verify-full&sslrootcert={}", root.display());

    for (settings, cause) in [
        ("sslmode=disable".into(), "no encryption"),
        (verifying(&other), "certificate"),
        (format!("sslmode=require&sslrootcert={}", other.display()), "certificate"),
        ("sslrootcert=system".into(), "certificate"),
        ("sslrootcert=system&sslmode=require".into(), "needs `sslmode=verify-full`"),
        ("sslmode=require&sslrootcert=missing.crt".into(), "`sslrootcert` names cannot be read"),
        ("sslmode=require?sslpassword=not-for-logs".into(), "must be disable, allow"),
    ] {
        let url = format!("{}?{settings}", site.database.url);
        let said = complaint(site.command().args(["serve", "--listen", "127.0.0.1:0", "--database-url", &url])).await;
        assert!(said.contains(cause) && !said.contains("not-for-logs"), "{said}");
    }
    let said =
        complaint(site.command().env("PGSSLMODE", "verify_full").args(["serve", "--listen", "127.0.0.1:0"])).await;
    assert!(said.contains("PGSSLMODE"), "{said}");
    let starts_with = async |site: &mut Site, settings: &str| {
        let url = format!("{}?{settings}&sslpassword=not-for-logs", site.database.url);
        reach_database_at(site, &url);
        let node = site.node().await;
        assert_eq!(answer(&node.ask(&node.thread().await, "worker", "hello").await), "ok");
        assert!(node.log().contains("`sslpassword`") && !node.log().contains("not-for-logs"), "{}", node.log());
    };
    starts_with(&mut site, &verifying(&ours)).await;
    starts_with(&mut site, &format!("sslmode=require&sslrootcert={}", ours.display())).await;
    starts_with(&mut site, "sslmode=require").await;
    site.env.push(("SSL_CERT_FILE".into(), ours.display().to_string()));
    starts_with(&mut site, "sslrootcert=system").await;
}

#[tokio::test]
async fn of_several_hosts_the_one_that_takes_writes_is_used_and_followed() {
    let Some(mut first) = Postgres::create().await else { return };
    let mut site = Site::new(first.start().await, CONFIG).await;
    site.node().await.terminate().await;
    first.replicate().await;
    let mut second = first.split_off_replica();
    second.start().await;
    let url = site.database.url.replace(&first.address(), &format!("{},{}", second.address(), first.address()));
    reach_database_at(&mut site, &format!("{url}?target_session_attrs=read-write"));
    let node = site.node().await;
    assert_eq!(answer(&node.ask(&node.thread().await, "worker", "hello").await), "ok");

    first.stop(Signal::QUIT).await;
    second.promote().await;
    eventually("the node has moved", async || node.log().contains("is now at").then_some(())).await;
    eventually("the node is ready", async || (node.get("/ready").await.status == 200).then_some(())).await;
    assert_eq!(answer(&node.ask(&node.thread().await, "worker", "hello").await), "ok");
}

#[tokio::test]
async fn nodes_that_start_at_once_migrate_once_and_keep_to_their_schema() {
    let Some(site) = postgres_site("database: {schema: Agents}").await else { return };
    let strict = format!("ALTER DATABASE {} SET default_transaction_isolation = serializable", site.database.name);
    site.database.execute(&format!("CREATE TABLE runs (theirs text); {strict}")).await;
    let nodes = join_all((0..5).map(|_| site.node())).await;

    let thread = nodes[0].thread().await;
    join_all(nodes.iter().map(|node| node.ask(&thread, "worker", "hello"))).await;
    assert_eq!(texts(&nodes[0].values(&thread).await), ["hello", "ok"].repeat(5));
    assert_eq!(site.database.number("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await, 1);
    assert!(nodes.iter().all(|node| !node.log().contains("pooler")));

    site.configure(&format!("{CONFIG}database: {{schema: neighbours}}"));
    site.node().await.get(&format!("/threads/{thread}")).await.refused(404);
    site.configure(CONFIG);
    let said = complaint(site.command().args(["serve", "--listen", "127.0.0.1:0"])).await;
    assert!(said.contains("set `database.schema`"), "{said}");
}
