//! What a run asks of the database. These counts guard the figures of docs/performance.md.

use super::{postgres::reach_database_at, proxy::Proxy, *};

#[tokio::test]
async fn runs_take_no_more_round_trips_commits_or_bytes_than_they_need() {
    let Some(mut site) = postgres_site("").await else { return };
    let proxy = Proxy::before(&site.database).await;
    reach_database_at(&mut site, &proxy.url);
    let (node, mock) = (site.node().await, &site.mock);
    let approve =
        json!({ "assistant_id": "worker", "command": { "resume": { "decisions": [{ "type": "approve" }] } } });
    let steps = |count| (0..count).map(|_| record("k")).chain([say("done")]).collect::<Vec<_>>();

    for (name, steps, resume, most_round_trips, commits, most_bytes) in [
        ("a plain turn", steps(0), None, 3, 2, 1_200),
        ("ten tool steps", steps(10), None, 23, 22, 9_000),
        // Two of these are notifications, which approvals share when they come close together.
        ("an approval", vec![send("deploy", "k"), say("done")], Some(&approve), 12, 5, 3_000),
    ] {
        // The node's own polls, and statements that are new to a connection, only ever add to a try's count.
        eventually(&format!("{name} takes {most_round_trips} round trips"), async || {
            let (thread, script) = (node.thread().await, mock.script(steps.clone()));
            let before = proxy.round_trips();
            for body in [&request(&script)].into_iter().chain(resume) {
                node.stream(&thread, body.clone()).await.all().await;
            }
            let round_trips = proxy.round_trips() - before;

            assert_eq!(answer(&node.values(&thread).await), "done");
            let journal = format!("FROM commits WHERE thread = (SELECT key FROM threads WHERE thread_id = '{thread}')");
            let bytes = site.database.number(&format!("SELECT sum(length(entries)) {journal}")).await;
            println!("{name}: {round_trips} round trips, {bytes} bytes");
            assert_eq!(site.database.number(&format!("SELECT count(*) {journal}")).await, commits, "{name}");
            assert!(bytes <= most_bytes, "{name} stored {bytes} bytes");
            (round_trips <= most_round_trips).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn an_idle_node_sends_only_its_heartbeat_and_one_poll() {
    let Some(mut site) = postgres_site("").await else { return };
    let proxy = Proxy::before(&site.database).await;
    reach_database_at(&mut site, &proxy.url);
    let _node = site.node().await;
    let next_beat = async || {
        let seen = async || site.database.number("SELECT seen_at FROM nodes").await;
        let before = seen().await;
        eventually("a heartbeat", async || (seen().await > before).then_some(())).await;
    };

    // A try lasts six seconds, so any other poll would show. It may take in a sweep for expired data, which is rarer.
    eventually("four heartbeats and two polls take six round trips", async || {
        next_beat().await;
        let before = proxy.round_trips();
        for _ in 0..4 {
            next_beat().await;
        }
        (proxy.round_trips() - before <= 6).then_some(())
    })
    .await;
}
