//! A second run on a busy thread.

use super::*;

on_both_databases!(
    enqueued_runs_go_in_order_and_a_rejected_one_is_not_made,
    interrupting_keeps_finished_steps_and_cancels_the_queue,
    rolling_back_erases_the_runs_ahead,
);

/// A thread with one finished turn, a run that has written a file and waits for the model, and a run behind that.
struct Busy {
    rig: Rig,
    thread: String,
    gate: Gate,
    running: String,
}

impl Busy {
    async fn new(engine: Engine) -> Self {
        let rig = Rig::start(engine, AGENTS).await;
        let (thread, gate) = (rig.thread().await, Gate::default());
        rig.ask(&thread, "basic", "first").await;
        let write = call("write_file", json!({ "file_path": "/a", "content": "x" }));
        let running = rig.begin(&thread, "basic", &rig.mock.script([write, say("slow").held(&gate)])).await;
        gate.reached().await;
        rig.begin(&thread, "basic", "queued").await;
        Self { rig, thread, gate, running }
    }

    async fn submit(&self, strategy: &str) -> Reply {
        let request = json!({ "assistant_id": "basic", "input": user("new"), "multitask_strategy": strategy });
        self.rig.post(&format!("/threads/{}/runs", self.thread), request).await
    }

    async fn result(&self, run: Reply) -> Value {
        self.rig.join(&self.thread, &text(&run.ok()["run_id"])).await
    }

    /// Newest first.
    async fn statuses(&self) -> Value {
        column(&self.rig.get(&format!("/threads/{}/runs", self.thread)).await.ok(), "status")
    }
}

async fn enqueued_runs_go_in_order_and_a_rejected_one_is_not_made(engine: Engine) {
    let busy = Busy::new(engine).await;
    assert!(busy.submit("reject").await.refused(409).contains(&busy.thread));
    let last = busy.submit("enqueue").await;
    assert_eq!(busy.statuses().await, json!(["pending", "pending", "running", "success"]));
    let count = busy.rig.post("/threads/count", json!({ "status": "busy" })).await;
    assert_eq!(
        (count.ok(), busy.rig.post("/threads/count", json!({ "status": "idle" })).await.ok()),
        (json!(1), json!(0))
    );

    busy.gate.open();
    assert_eq!(texts(&busy.result(last).await)[5..], ["slow", "queued", "ok", "new", "ok"]);
    busy.submit("reject").await.ok();
}

async fn interrupting_keeps_finished_steps_and_cancels_the_queue(engine: Engine) {
    let busy = Busy::new(engine).await;
    let values = busy.result(busy.submit("interrupt").await).await;

    assert_eq!(kinds(&values), ["human", "ai", "human", "ai", "tool", "human", "ai"]);
    assert_eq!((&values["messages"][5]["content"], &values["files"]["/a"]["content"]), (&json!("new"), &json!("x")));
    assert_eq!(busy.statuses().await, json!(["success", "interrupted", "interrupted", "success"]));
}

async fn rolling_back_erases_the_runs_ahead(engine: Engine) {
    let busy = Busy::new(engine).await;
    let values = busy.result(busy.submit("rollback").await).await;

    assert_eq!(texts(&values), ["first", "ok", "new", "ok"]);
    assert_eq!((&values["files"], busy.statuses().await), (&json!({}), json!(["success", "success"])));
    assert!(busy.rig.history(&busy.thread).await.iter().all(|state| state["metadata"]["run_id"] != busy.running));
}
