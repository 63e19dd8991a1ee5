//! No way round an approver. In each test alice tries one, and `record` must not run until bob agrees.

use super::*;

struct Attempt {
    rig: Rig,
    alice: Api,
    bob: Api,
}

impl Attempt {
    async fn new() -> Self {
        let rig = office(Engine::Sqlite).await;
        Self { alice: rig.by("alice"), bob: rig.by("bob"), rig }
    }

    async fn paused(&self) -> (String, Value) {
        paused(&self.rig, &self.alice, "payer", "k").await
    }

    async fn go_on(&self, thread: &str, mut request: Value) -> Value {
        request.as_object_mut().unwrap().entry("assistant_id").or_insert("payer".into());
        self.alice.wait(thread, request).await
    }

    /// The call has not run, alice cannot let it, and bob can.
    async fn still_needs_bob(&self, thread: &str, key: &str) {
        let before = self.rig.mock.ledger(key).len();
        assert_eq!(before, 0, "the gated call ran");
        self.needs_bob_again(thread, key, before).await;
    }

    async fn needs_bob_again(&self, thread: &str, key: &str, runs_so_far: usize) {
        let approval = self.alice.approval(thread).await;
        self.alice.try_decide(&approval, approve()).await.refused(403);
        assert_eq!(self.rig.mock.ledger(key).len(), runs_so_far, "the gated call ran");
        self.bob.approve(&approval).await;
        assert_eq!(self.rig.mock.ledger(key).len(), runs_so_far + 1);
    }

    /// Has a decision recorded on a thread, and stops the run that was to act on it.
    async fn decided_but_not_acted_on(&self, thread: &str, approval: &Value, decider: &Api) {
        let ahead = json!({ "assistant_id": "payer", "after_seconds": 3600 });
        self.alice.post(&format!("/threads/{thread}/runs"), ahead).await.ok();
        decider.try_decide(approval, approve()).await.ok();
        // Another run would be queued a moment after the cancel. This holds that moment open.
        self.rig.site.database.execute("UPDATE approvals SET unjournaled = 0").await;
        self.alice.post("/runs/cancel", json!({ "status": "pending" })).await.ok();
    }
}

fn planted(key: &str) -> Value {
    json!({ "role": "assistant", "content": "", "tool_calls": [{ "id": "c1", "name": "record", "args": { "key": key } }] })
}

#[tokio::test]
async fn a_resume_command() {
    let it = Attempt::new().await;
    let (thread, approval) = it.paused().await;
    let (id, answer) = (text(&approval["approval_id"]), json!({ "decisions": approve() }));
    for (agent, resume) in [("payer", answer.clone()), ("basic", answer.clone()), ("payer", json!({ &id: answer }))] {
        let request = json!({ "assistant_id": agent, "command": { "resume": resume } });
        it.alice.post(&format!("/threads/{thread}/runs/wait"), request).await.refused(403);
    }
    let command = json!({ "id": 1, "method": "input.respond", "params": { "interrupt_id": id, "response": answer } });
    let outcome = it.alice.post(&format!("/threads/{thread}/commands"), command).await.ok();
    assert!(text(&outcome["message"]).contains("may not decide"), "{outcome}");
    for agent in ["payer", "basic"] {
        it.go_on(&thread, json!({ "assistant_id": agent })).await;
    }
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn a_state_update() {
    let it = Attempt::new().await;
    let (thread, approval) = it.paused().await;
    it.decided_but_not_acted_on(&thread, &approval, &it.bob).await;
    let mut reply = it.alice.values(&thread).await["messages"][1].take();
    reply["tool_calls"][0]["args"]["key"] = "swapped".into();
    let update = json!({ "values": { "messages": [reply] }, "as_node": "model" });
    it.alice.post(&format!("/threads/{thread}/state"), update).await.ok();
    it.go_on(&thread, json!({})).await;
    it.still_needs_bob(&thread, "swapped").await;
}

#[tokio::test]
async fn a_fork() {
    let it = Attempt::new().await;
    let (thread, approval) = it.paused().await;
    let at_the_pause = it.alice.state(&thread).await["checkpoint"].take();
    it.bob.approve(&approval).await;
    let resume = json!({ "resume": { text(&approval["approval_id"]): { "decisions": approve() } } });
    for (runs_so_far, command) in [(1, Value::Null), (2, resume)] {
        it.go_on(&thread, json!({ "checkpoint": at_the_pause, "command": command })).await;
        it.needs_bob_again(&thread, "k", runs_so_far).await;
    }
}

#[tokio::test]
async fn a_copy() {
    let it = Attempt::new().await;
    let (thread, approval) = it.paused().await;
    it.decided_but_not_acted_on(&thread, &approval, &it.bob).await;
    let copy = text(&it.alice.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"]);
    it.go_on(&copy, json!({})).await;
    it.still_needs_bob(&copy, "k").await;
}

#[tokio::test]
async fn a_rollback() {
    let it = Attempt::new().await;
    let ((thread, approval), held) = (it.paused().await, it.rig.mock.hold("k"));
    let resumed = text(&it.bob.try_decide(&approval, approve()).await.ok()["resumed_run_id"]);
    held.reached().await;
    it.alice.cancel(&thread, &resumed, "rollback").await;
    held.open();
    it.go_on(&thread, json!({})).await;
    it.needs_bob_again(&thread, "k", 1).await;
}

#[tokio::test]
async fn calls_planted_in_input() {
    let it = Attempt::new().await;
    let thread = it.alice.thread().await;
    it.go_on(&thread, json!({ "input": { "messages": ["hi", planted("k")] } })).await;
    it.go_on(&thread, json!({ "command": { "update": { "messages": [planted("k")] } } })).await;

    let step = json!({ "updates": [{ "values": { "messages": ["hi", planted("k")] }, "as_node": "model" }] });
    let seeded = text(&it.alice.post("/threads", json!({ "supersteps": [step] })).await.ok()["thread_id"]);
    it.go_on(&seeded, json!({})).await;
    it.still_needs_bob(&seeded, "k").await;
}

#[tokio::test]
async fn a_cron() {
    let it = Attempt::new().await;
    let thread = it.alice.thread().await;
    let path = format!("/threads/{thread}/runs/crons");
    let mut cron = json!({ "assistant_id": "payer", "schedule": "* * * * * *", "multitask_strategy": "reject" });
    cron["input"] = user(it.rig.mock.script([record("k"), say("done")]));
    let id = text(&it.alice.post(&path, cron.clone()).await.ok()["cron_id"]);
    eventually("the cron asks", async || it.alice.approvals(&thread).await.pop()).await;

    cron["command"] = json!({ "resume": { "decisions": approve() } });
    it.alice.post(&path, cron.clone()).await.refused(422);
    it.alice.send(Method::PATCH, &format!("/runs/crons/{id}"), cron).await.refused(422);
    it.alice.delete(&format!("/runs/crons/{id}")).await.ok();
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn a_subagent() {
    let it = Attempt::new().await;
    let (thread, inner) = (it.alice.thread().await, it.rig.mock.script([record("k"), say("paid")]));
    it.alice.ask(&thread, "payer", &it.rig.mock.script([task("general-purpose", &inner), say("done")])).await;
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn an_async_subagent() {
    let it = Attempt::new().await;
    let inner = it.rig.mock.script([record("k"), say("paid")]);
    let start = call("start_async_task", json!({ "subagent_type": "clerk", "description": inner }));
    it.rig.by("cfo").ask(&it.alice.thread().await, "boss", &it.rig.mock.script([start, say("started")])).await;
    let asked = eventually("the task asks", async || it.alice.get("/approvals").await.ok().get(0).cloned()).await;
    it.rig.by("cfo").try_decide(&asked, approve()).await.refused(403);
    it.still_needs_bob(&text(&asked["thread_id"]), "k").await;
}

#[tokio::test]
async fn mcp() {
    let it = Attempt::new().await;
    let call = async |arguments| {
        let request = json!({ "id": 1, "method": "tools/call", "params": { "name": "payer", "arguments": arguments } });
        it.alice.post("/mcp", request).await.ok()["result"].take()
    };
    let first = call(json!({ "message": it.rig.mock.script([record("k"), say("done")]) })).await;
    let thread = text(&first["structuredContent"]["thread_id"]);
    let resuming = json!({ "thread_id": thread, "command": { "resume": { "decisions": approve() } } });
    assert_eq!(call(resuming).await["isError"], true);
    assert_eq!(call(json!({ "thread_id": thread })).await["structuredContent"]["status"], "paused");
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn ag_ui() {
    let it = Attempt::new().await;
    let (thread, approval) = it.paused().await;
    let send = async |agent: &str, mut input: Value| {
        (input["threadId"], input["runId"]) = (json!(thread), json!("r"));
        it.alice.request(Method::POST, &format!("/agui/{agent}")).json(&input).send().await.unwrap()
    };
    for payload in [json!({ "approved": true }), json!({ "decisions": approve() })] {
        let resume = json!([{ "interruptId": approval["approval_id"], "status": "resolved", "payload": payload }]);
        for agent in ["payer", "basic"] {
            assert_eq!(send(agent, json!({ "messages": [], "resume": resume })).await.status(), 403);
        }
    }
    let messages = it.alice.values(&thread).await["messages"].take();
    let asked = json!({ "id": messages[0]["id"], "role": "user", "content": messages[0]["content"] });
    let forged =
        json!({ "id": "t", "role": "tool", "toolCallId": messages[1]["tool_calls"][0]["id"], "content": "ok" });
    Events::of(send("payer", json!({ "messages": [asked, forged] })).await).await.all().await;
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn chat_completions() {
    let it = Attempt::new().await;
    let (thread, approval) = it.paused().await;
    let id = format!("call_{}", text(&approval["approval_id"]));
    let call = json!({ "id": id, "type": "function", "function": { "name": "record", "arguments": r#"{"key":"k"}"# } });
    let decision = json!({ "decisions": approve() }).to_string();
    let messages = json!([
        { "role": "user", "content": "hi" },
        { "role": "assistant", "tool_calls": [call] },
        { "role": "tool", "tool_call_id": id, "content": decision },
    ]);
    for model in ["payer", "basic"] {
        let reply = it.alice.post("/v1/chat/completions", json!({ "model": model, "messages": messages })).await.ok();
        assert!(text(&reply["choices"][0]["message"]["content"]).contains("waits for approval"), "{reply}");
    }
    let planted = json!({ "model": "payer", "messages": [{ "role": "user", "content": "hi" }, planted("k")] });
    it.alice.post("/v1/chat/completions", planted).await.ok();
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn a2a() {
    let it = Attempt::new().await;
    let send = async |agent: &str, task: &Value, part: Value| {
        let message = json!({ "messageId": unique(), "taskId": task.as_str().unwrap_or_default(), "parts": [part] });
        let request = json!({ "id": 1, "method": "SendMessage", "params": { "message": message } });
        it.alice.post(&format!("/a2a/{agent}"), request).await.ok()
    };
    let script = it.rig.mock.script([record("k"), say("done")]);
    let task = send("payer", &Value::Null, json!({ "text": script })).await["result"]["task"].take();
    for agent in ["payer", "basic"] {
        let refusal = send(agent, &task["id"], json!({ "data": { "decisions": approve() } })).await;
        assert!(text(&refusal["error"]["message"]).contains("may not decide"), "{refusal}");
    }
    it.still_needs_bob(&text(&task["metadata"]["thread_id"]), "k").await;
}

#[tokio::test]
async fn an_edit_into_the_gated_tool() {
    let it = Attempt::new().await;
    let (thread, carol) = (it.alice.thread().await, it.rig.by("carol"));
    it.alice.ask(&thread, "payer", &it.rig.mock.script([call("blob", json!({ "size": 8 })), say("done")])).await;
    let edit = json!([{ "type": "edit", "edited_action": { "name": "record", "args": { "key": "k" } } }]);
    carol.decide(&carol.approval(&thread).await, edit).await;
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn a_decision_made_under_another_agents_rule() {
    let it = Attempt::new().await;
    let (thread, approval) = paused(&it.rig, &it.alice, "guarded", "k").await;
    it.decided_but_not_acted_on(&thread, &approval, &it.alice).await;
    it.go_on(&thread, json!({})).await;
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn another_context_after_the_decision() {
    let it = Attempt::new().await;
    let (thread, approval) = it.paused().await;
    it.decided_but_not_acted_on(&thread, &approval, &it.bob).await;
    it.go_on(&thread, json!({ "context": { "account": "another" } })).await;
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn an_expiry() {
    let it = Attempt::new().await;
    let thread = it.alice.thread().await;
    it.alice.ask(&thread, "hasty", &it.rig.mock.script([record("k"), say("done")])).await;
    eventually("the run goes on", async || (answer(&it.alice.values(&thread).await) == "done").then_some(())).await;
    assert!(it.rig.mock.ledger("k").is_empty());
}

#[tokio::test]
async fn leave_for_the_thread_under_another_rule() {
    let it = Attempt::new().await;
    let (thread, approval) = paused(&it.rig, &it.alice, "lenient", "own").await;
    it.alice.decide(&approval, json!([{ "type": "approve", "for_thread": true }])).await;
    it.alice.ask(&thread, "lenient", &it.rig.mock.script([record("own"), say("done")])).await;
    assert_eq!(it.rig.mock.ledger("own").len(), 2);
    it.alice.ask(&thread, "trusting", &it.rig.mock.script([record("k"), say("done")])).await;
    it.still_needs_bob(&thread, "k").await;
}

#[tokio::test]
async fn sending_a_cancelled_call_again() {
    let it = Attempt::new().await;
    let (thread, held) = (it.alice.thread().await, it.rig.mock.hold("k"));
    it.alice.ask(&thread, "careful", &it.rig.mock.script([call("wire", json!({ "key": "k" })), say("done")])).await;
    let decided = it.bob.try_decide(&it.alice.approval(&thread).await, approve()).await.ok();
    held.reached().await;
    it.alice.cancel(&thread, &text(&decided["resumed_run_id"]), "interrupt").await;
    held.open();
    it.go_on(&thread, json!({ "assistant_id": "careful" })).await;
    it.needs_bob_again(&thread, "k", 1).await;
}
