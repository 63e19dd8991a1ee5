//! What a thread costs to keep, that it reads back as it was, and how it goes.

use super::*;

on_both_databases!(
    pruning_frees_space_and_what_is_kept_can_be_read_and_forked,
    a_fork_has_nothing_of_the_branch_that_it_left,
    results_are_in_call_order_live_and_reloaded,
    a_nul_survives_in_replies_results_files_and_items,
    what_has_expired_is_dropped_and_nothing_else,
    a_database_or_a_row_from_a_newer_release_is_refused,
);

async fn journal_bytes(rig: &Rig) -> i64 {
    rig.site.database.number("SELECT coalesce(sum(length(entries)), 0) FROM commits").await
}

async fn prune(api: &Api, thread: &str) {
    let pruned = api.post("/threads/prune", json!({ "thread_ids": [thread], "strategy": "keep_latest" })).await.ok();
    assert_eq!(pruned["pruned_count"], 1);
}

async fn ask_from(api: &Api, thread: &str, checkpoint: &Value, script: &str) -> Value {
    api.wait(thread, with(request(script), json!({ "checkpoint": checkpoint }))).await
}

/// Text that does not compress to nothing.
fn noise(bytes: usize) -> String {
    (0..bytes / 34).map(|_| unique() + "\n").collect()
}

#[tokio::test]
async fn twice_the_steps_take_twice_the_bytes_and_an_edit_does_not_store_its_file_again() {
    // A summary bounds the requests, which would make this slow. The transcript stays whole.
    let config = CONFIG.replace("{messages: 6}", "{messages: 40}");
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let mut costs = Vec::new();
    for steps in [200, 400] {
        let edits = (0..steps).map(|n| edit_file("/notes", &format!("<{n}>"), &format!("<{}>", n + 1)));
        let (thread, script, before) = (rig.thread().await, rig.mock.script(edits), journal_bytes(&rig).await);
        let input = json!({ "messages": script, "files": { "/notes": noise(50_000) + "<0>" } });
        let values = rig.wait(&thread, json!({ "assistant_id": "brief", "input": input })).await;

        assert!(text(&values["files"]["/notes"]["content"]).ends_with(&format!("<{steps}>")));
        costs.push(journal_bytes(&rig).await - before);
    }
    assert!(costs[1] * 10 < costs[0] * 21 && costs[1] < 400 * 2_000, "{costs:?}");
}

async fn pruning_frees_space_and_what_is_kept_can_be_read_and_forked(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    for _ in 0..10 {
        let input = json!({ "messages": "Read this.", "files": { "/draft": noise(50_000) } });
        rig.wait(&thread, json!({ "assistant_id": "worker", "input": input })).await;
    }
    let (newest, before) = (rig.state(&thread).await, journal_bytes(&rig).await);
    let dropped = rig.history(&thread).await.pop().unwrap();

    prune(&rig, &thread).await;
    rig.restart().await;

    assert!(journal_bytes(&rig).await * 5 < before);
    if rig.site.database.engine == Engine::Sqlite {
        assert_eq!(rig.site.database.number("PRAGMA freelist_count").await, 0, "the file must shrink too");
    }
    let [kept] = rig.history(&thread).await.try_into().unwrap();
    assert_eq!((&kept["checkpoint"], &kept["values"]), (&newest["checkpoint"], &newest["values"]));
    rig.get(&format!("/threads/{thread}/state/{}", text(&dropped["checkpoint"]["checkpoint_id"]))).await.refused(404);
    rig.ask(&thread, "worker", "onward").await;
    let forked = ask_from(&rig, &thread, &kept["checkpoint"], "aside").await;
    assert_eq!(texts(&forked)[19..], ["ok", "aside", "ok"]);
    assert_eq!(forked["files"], newest["values"]["files"]);

    let script = rig.mock.script([record("beside").and(delegated(&rig.mock, send("deploy", "gated")))]);
    rig.ask(&thread, "worker", &script).await;
    prune(&rig, &thread).await;
    rig.restart().await;
    assert_eq!(results(&rig.approve(&rig.approval(&thread).await).await), ["recorded beside", "recorded gated"]);
    assert_eq!(sent(&rig.mock, ["beside", "gated"]), [1, 1]);
}

#[tokio::test]
async fn a_node_that_had_a_thread_in_memory_sees_that_another_has_pruned_it() {
    let Some(site) = postgres_site("").await else { return };
    let (first, second) = two_nodes(&site).await;
    let thread = first.thread().await;
    first.ask(&thread, "worker", "one").await;
    prune(&second, &thread).await;

    assert_eq!(first.state(&thread).await, second.state(&thread).await);
    assert_eq!(texts(&first.ask(&thread, "worker", "two").await), ["one", "ok", "two", "ok"]);
    assert_eq!(first.state(&thread).await, second.state(&thread).await);
}

async fn a_fork_has_nothing_of_the_branch_that_it_left(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    let [a, b, c] = ["a", "b", "c"].map(|turn| rig.mock.script([write_file(&format!("/{turn}"), turn), say(turn)]));
    rig.ask(&thread, "worker", &a).await;
    let after_a = rig.state(&thread).await;
    rig.ask(&thread, "worker", &b).await;
    let after_b = rig.state(&thread).await;
    let forked = ask_from(&rig, &thread, &after_a["checkpoint"], &c).await;

    assert_eq!(texts(&forked).into_iter().step_by(4).collect::<Vec<_>>(), [a, c]);
    assert_eq!(forked["files"].as_object().unwrap().keys().collect::<Vec<_>>(), ["/a", "/c"]);
    let old_branch = format!("/threads/{thread}/state/{}", text(&after_b["checkpoint"]["checkpoint_id"]));
    for _ in 0..2 {
        assert_eq!(rig.values(&thread).await, forked);
        assert_eq!(rig.get(&old_branch).await.ok()["values"], after_b["values"]);
        rig.restart().await;
    }
}

async fn results_are_in_call_order_live_and_reloaded(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, held) = (rig.thread().await, ["a", "b", "c"].map(|key| rig.mock.hold(key)));
    let run = rig.begin(&thread, "worker", &rig.mock.script([record("a").and(record("b")).and(record("c"))])).await;
    for (earlier, tool) in held.iter().rev().enumerate() {
        tool.open();
        until_results(&rig, &thread, earlier + 1).await;
    }

    assert_eq!(results(&rig.join(&thread, &run).await), ["recorded a", "recorded b", "recorded c"]);
    let live = rig.state(&thread).await;
    rig.restart().await;
    assert_eq!(rig.state(&thread).await, live);
}

async fn a_nul_survives_in_replies_results_files_and_items(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, odd) = (rig.thread().await, "a\0b");
    let reply = say(odd).and(send("deploy", odd)).and(write_file("/f", odd)).and(write_file("/memories/m", odd));
    let body = with(resumable(&rig.mock.script([reply])), json!({ "metadata": { "note": odd } }));
    let run = rig.stream(&thread, body).await.run_id();
    rig.join(&thread, &run).await;
    rig.approve(&rig.approval(&thread).await).await;
    rig.restart().await;

    let values = rig.values(&thread).await;
    assert_eq!(texts(&values)[1..3], [odd, "recorded a\0b"]);
    assert_eq!(values["files"]["/f"]["content"], odd);
    assert_eq!(rig.run(&thread, &run).await["metadata"]["note"], odd);
    assert_eq!(streamed_text(&rig.rejoin(&thread, &run, "-1").await.all().await), odd);
    let found = rig.post("/store/items/search", json!({ "namespace_prefix": ["worker"] })).await.ok();
    assert_eq!(found["items"][0]["value"]["content"], odd);
}

async fn what_has_expired_is_dropped_and_nothing_else(engine: Engine) {
    let rig = Rig::start(engine, &format!("{CONFIG}runs: {{keep_events: 1}}")).await;
    let (gate, database) = (Gate::default(), &rig.site.database);
    let [deleted, pruned, busy, kept] =
        [rig.thread().await, rig.thread().await, rig.thread().await, rig.thread().await];
    let body = with(request(&rig.mock.script([send("deploy", "k")])), json!({ "on_completion": "delete" }));
    let asking = rig.post("/runs", body).await.ok();
    let temporary = text(&rig.post("/runs", request("hello")).await.ok()["thread_id"]);
    rig.begin(&busy, "worker", &rig.mock.script([say("late").held(&gate)])).await;
    for thread in [&deleted, &pruned, &kept] {
        rig.wait(thread, resumable("hello")).await;
    }
    for (thread, strategy) in [(&busy, "delete"), (&deleted, "delete"), (&pruned, "keep_latest")] {
        let ttl = json!({ "ttl": { "ttl": 0.01, "strategy": strategy } });
        rig.send(reqwest::Method::PATCH, &format!("/threads/{thread}"), ttl).await.ok();
    }

    let exists = async |thread: &str| rig.get(&format!("/threads/{thread}")).await.status == 200;
    eventually("all that is due has gone", async || {
        let gone = !exists(&deleted).await && !exists(&temporary).await && rig.history(&pruned).await.len() == 1;
        (gone && database.number("SELECT count(*) FROM events").await == 0).then_some(())
    })
    .await;
    assert_eq!(texts(&rig.values(&pruned).await), ["hello", "ok"]);
    assert!(exists(&busy).await && rig.history(&kept).await.len() == 3);
    assert_eq!(database.number("SELECT count(DISTINCT thread) FROM commits").await, 4);
    rig.join(&text(&asking["thread_id"]), &text(&asking["run_id"])).await;
    assert_eq!(results(&rig.approve(&rig.approval(&text(&asking["thread_id"])).await).await), ["recorded k"]);
}

async fn a_database_or_a_row_from_a_newer_release_is_refused(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "worker", "hello").await;
    let unknown_format = if rig.site.database.engine == Engine::Sqlite { "x'ff5b5d'" } else { r"'\xff5b5d'" };
    rig.site.database.execute(&format!("UPDATE commits SET entries = {unknown_format}")).await;
    rig.restart().await;
    rig.get(&format!("/threads/{thread}/state")).await.refused(500);
    assert!(rig.node.log().contains("a format that this release does not know"));

    rig.node.kill().await;
    rig.site.database.execute("INSERT INTO harnessd_migrations SELECT max(version) + 1 FROM harnessd_migrations").await;
    let said = complaint(rig.site.command().args(["serve", "--listen", "127.0.0.1:0"])).await;
    assert!(said.contains("the database is from a newer release"), "{said}");
}
