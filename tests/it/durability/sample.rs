//! One of each kind of thread, to be found as it was left wherever its database goes.

use serde::{Deserialize, Serialize};

use super::*;

/// The threads' ids, and what the API said of each. Fixtures store this, so its shape must stay.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    finished: Seen,
    forked: Seen,
    summarized: Seen,
    pruned: Seen,
    paused: Seen,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    thread: String,
    /// The ids of its checkpoints, newest first, each with the ids of its messages.
    history: Vec<(String, String)>,
    texts: Vec<String>,
    files: Vec<(String, String)>,
    approvals: Vec<String>,
    runs: Vec<(String, String)>,
}

impl Seen {
    async fn of(api: &Api, thread: &str) -> Self {
        let (values, runs) = (api.values(thread).await, api.get(&format!("/threads/{thread}/runs")).await.ok());
        let checkpoint =
            |state: &Value| (text(&state["checkpoint"]["checkpoint_id"]), each(&state["values"], "id").join(" "));
        let files = values["files"].as_object().into_iter().flatten();
        Self {
            thread: thread.into(),
            history: api.history(thread).await.iter().map(checkpoint).collect(),
            texts: texts(&values),
            files: files.map(|(path, file)| (path.clone(), text(&file["content"]))).collect(),
            approvals: api.approvals(thread).await.iter().map(|approval| text(&approval["approval_id"])).collect(),
            runs: runs.as_array().unwrap().iter().map(|run| (text(&run["run_id"]), text(&run["status"]))).collect(),
        }
    }
}

impl Sample {
    pub async fn write(api: &Api, mock: &Mock) -> Self {
        let finished =
            text(&api.post("/threads", json!({ "metadata": { "kind": "finished" } })).await.ok()["thread_id"]);
        let [forked, summarized, pruned, paused] =
            [api.thread().await, api.thread().await, api.thread().await, api.thread().await];

        let files = write_file("/plan", "a\0draft").and(write_file("/memories/note", "remembered"));
        let work = mock.script([files.thinking("First a plan."), edit_file("/plan", "draft", "plan"), say("Planned.")]);
        api.wait(&finished, resumable(&work)).await;

        api.ask(&forked, "worker", "trunk").await;
        let trunk = api.state(&forked).await["checkpoint"].take();
        api.ask(&forked, "worker", "left").await;
        api.wait(&forked, with(request("right"), json!({ "checkpoint": trunk }))).await;

        for turn in ["the first words", "two", "three", "four"] {
            api.ask(&summarized, "brief", turn).await;
        }

        api.ask(&pruned, "worker", &mock.script([write_file("/kept", "kept")])).await;
        api.post("/threads/prune", json!({ "thread_ids": [pruned], "strategy": "keep_latest" })).await.ok();

        let reply = record("beside").and(task("general-purpose", &mock.script([send("deploy", "gated")])));
        api.ask(&paused, "worker", &mock.script([reply])).await;

        Self {
            finished: Seen::of(api, &finished).await,
            forked: Seen::of(api, &forked).await,
            summarized: Seen::of(api, &summarized).await,
            pruned: Seen::of(api, &pruned).await,
            paused: Seen::of(api, &paused).await,
        }
    }

    /// The mock need not be the one that it was written with.
    pub async fn check_and_continue(&self, api: &Api, mock: &Mock) {
        let Self { finished, forked, summarized, pruned, paused } = self;
        for seen in [finished, forked, summarized, pruned, paused] {
            assert_eq!(&Seen::of(api, &seen.thread).await, seen);
        }
        let found = api.post("/threads/search", json!({ "metadata": { "kind": "finished" } })).await.ok();
        assert_eq!(found[0]["thread_id"], finished.thread);
        eventually("a thread is found by its first message", async || {
            let found = api.post("/threads/search", json!({ "text": "the first WORDS" })).await.ok();
            (found[0]["thread_id"] == summarized.thread).then_some(())
        })
        .await;
        let found = api.post("/store/items/search", json!({ "namespace_prefix": ["worker"] })).await.ok();
        assert_eq!(found["items"][0]["value"]["content"], "remembered");

        for (seen, agent) in [(finished, "worker"), (forked, "worker"), (pruned, "worker"), (summarized, "brief")] {
            let said = texts(&api.ask(&seen.thread, agent, "again").await);
            assert_eq!(said, [&seen.texts[..], &["again".into(), "ok".into()]].concat());
        }
        let last = mock.requests("").pop().unwrap().to_string();
        assert!(last.contains("<summary>") && !last.contains("the first words"), "{last}");

        let left = json!({ "checkpoint_id": forked.history[3].0 });
        let said = texts(&api.wait(&forked.thread, with(request("back"), left)).await);
        assert_eq!(said, ["trunk", "ok", "left", "ok", "back", "ok"]);

        let before = sent(mock, ["beside"]);
        let values = api.approve(&api.approval(&paused.thread).await).await;
        assert_eq!(texts(&values)[2..], ["recorded beside", "ok", "ok"]);
        assert_eq!((sent(mock, ["beside"]), sent(mock, ["gated"])), (before, [1]));
        assert_eq!(answer(&api.ask(&api.thread().await, "worker", "new").await), "ok");
    }
}
