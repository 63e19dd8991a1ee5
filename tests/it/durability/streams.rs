//! Readers that are slow, late, or on another node.

use super::*;

#[tokio::test]
async fn a_reader_that_stops_reading_holds_no_one_up_and_then_gets_everything() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let stalled = rig.stream(&thread, streaming(&rig.mock.script([tokens(20_000).held(&gate)]))).await;
    let other = rig.rejoin(&thread, &stalled.run_id(), "-1").await;
    gate.open();

    assert!(streamed_text(&other.all().await) == numbered(20_000));
    assert_eq!(rig.run(&thread, &stalled.run_id()).await["status"], "success");
    assert!(streamed_text(&stalled.all().await) == numbered(20_000));
}

#[tokio::test]
async fn a_reader_too_far_behind_to_keep_events_for_is_told_of_the_gap_and_gets_the_end() {
    // More than the sockets and the run's queue hold together.
    let model = json!({ "name": "scripted:long", "steps": [{ "text": "y ".repeat(60_000) + "end" }] });
    let rig = Rig::start(Engine::Sqlite, &format!("agents: {{worker: {{model: {model}}}}}")).await;
    let thread = rig.thread().await;
    let stalled = rig.stream(&thread, streaming("hello")).await;
    let run = stalled.run_id();
    eventually("the run has ended", async || (rig.run(&thread, &run).await["status"] == "success").then_some(())).await;

    let frames = stalled.all().await;
    assert!(!payloads(&frames, "gap").is_empty());
    assert!(streamed_text(&frames).ends_with("y end"));
}

#[tokio::test]
async fn a_stalled_reader_gets_each_state_of_a_large_file_though_the_run_has_let_go_of_them() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, end) = (rig.thread().await, Gate::default());
    let edits = (0..50).map(|n| edit_file("/f", &format!("<{n}>"), &format!("<{}>", n + 1)));
    let script = rig.mock.script(edits.chain([say("done").held(&end)]));
    let input = json!({ "messages": script, "files": { "/f": format!("<0>\n{}", "x".repeat(1 << 20)) } });
    let body = json!({ "assistant_id": "worker", "input": input, "stream_mode": "updates" });
    let mut stalled = rig.stream(&thread, body).await;
    end.reached().await;

    for n in 1..=50 {
        let edit = stalled.until(|frame| frame.data.get("tools").is_some()).await;
        assert!(text(&edit.data["tools"]["files"]["/f"]["content"]).starts_with(&format!("<{n}>")), "edit {n}");
    }
}

#[tokio::test]
async fn a_long_run_neither_sends_nor_stores_its_history_at_each_step() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let steps = || rig.mock.script(vec![record("step {n}."); 50]);
    let body = with(request(&steps()), json!({ "stream_mode": ["updates", "messages-tuple"] }));
    let frames = rig.stream(&rig.thread().await, body).await.all().await;
    let repeats = |step| frames.iter().filter(|frame| frame.data.to_string().contains(step)).count();
    assert_eq!([repeats("recorded step 0."), repeats("recorded step 49.")], [2, 2], "once in each mode");

    let thread = rig.thread().await;
    let stream = rig.stream(&thread, with(request(&steps()), json!({ "stream_resumable": true }))).await;
    let (run, frames) = (stream.run_id(), stream.all().await);
    assert_eq!(payloads(&frames, "values").len(), 102);
    assert!(rig.rejoin(&thread, &run, "-1").await.all().await == frames);
    let sent: usize = frames.iter().map(|frame| frame.data.to_string().len()).sum();
    let stored = rig.site.database.number("SELECT sum(length(batch)) FROM events").await;
    assert!(stored < 100 * 1_000 && sent > 1_000_000, "{stored} bytes stored for {sent} sent");
}

#[tokio::test]
async fn a_reader_rejoins_on_another_node_after_the_end_until_the_events_expire() {
    let Some(site) = postgres_site("").await else { return };
    let (mut first, second) = two_nodes(&site).await;
    let (thread, script) = (first.thread().await, site.mock.script([tokens(3).and(record("k")), tokens(3)]));
    let modes = json!({ "stream_mode": ["messages-tuple", "updates", "values"] });
    let stream = first.stream(&thread, with(resumable(&script), modes)).await;
    let (run, frames) = (stream.run_id(), stream.all().await);
    first.kill().await;

    for had in 0..=frames.len() {
        assert_eq!(second.rejoin(&thread, &run, last_id(&frames[..had])).await.all().await, frames[had..]);
    }
    site.configure(&format!("{CONFIG}runs: {{keep_events: 0}}"));
    let _sweeper = site.node().await;
    let expired = async || (site.database.number("SELECT count(*) FROM events").await == 0).then_some(());
    eventually("the events have expired", expired).await;
    let late = second.rejoin(&thread, &run, last_id(&frames[..2])).await.all().await;
    assert_eq!((late.len(), payloads(&late, "gap")), (1, vec![&json!({ "reason": "expired" })]));
}

#[tokio::test]
async fn a_subagents_words_carry_its_namespace_on_any_node() {
    let Some(site) = postgres_site("").await else { return };
    let ((first, second), mock) = (two_nodes(&site).await, &site.mock);
    let (thread, aside) = (first.thread().await, mock.script([say("an aside")]));
    let script = mock.script([task("general-purpose", &aside), say("the answer")]);
    let stream = first.stream(&thread, with(resumable(&script), json!({ "stream_subgraphs": true }))).await;
    let relayed = second.rejoin(&thread, &stream.run_id(), "-1").await;
    let (relayed, frames) = tokio::join!(relayed.all(), stream.all());

    let inner = frames.iter().filter(|frame| frame.event.starts_with("messages|tools:"));
    assert_eq!(inner.map(|frame| text(&frame.data[0]["content"])).collect::<String>(), "an aside");
    assert_eq!(streamed_text(&frames), "the answer");
    assert_eq!(relayed, frames);
}
