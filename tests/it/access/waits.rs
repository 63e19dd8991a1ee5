//! Waits are their owner's, and a kept call gives no way round its approver.

use super::*;

/// `record` and the client's `charge` need bob, and are kept.
const CONFIG: &str = "
tools:
  charge: {description: Charge the card., parameters: {type: object}, client: true}
agents:
  basic: {model: 'mock:plain', tools: [record, charge, ask_user]}
  payer:
    model: 'mock:plain'
    tools: [record, charge, ask_user]
    interrupt_on:
      record: {approvers: [bob], on_new_input: keep}
      charge: {approvers: [bob]}
";

struct Attempt {
    rig: Rig,
    alice: Api,
    bob: Api,
    thread: String,
    approval: Value,
}

impl Attempt {
    /// With a kept call of `record`, and a thread that has gone on with an agent that gates nothing.
    async fn new() -> Self {
        let rig = Rig::on(site_with_keys(Engine::Sqlite, CONFIG).await).await;
        let (alice, bob) = (rig.by("alice"), rig.by("bob"));
        let (thread, approval) = paused(&rig, &alice, "payer", "k").await;
        alice.ask(&thread, "basic", "any news?").await;
        Self { rig, alice, bob, thread, approval }
    }

    async fn go_on(&self, thread: &str, mut request: Value) -> Reply {
        request["assistant_id"] = "basic".into();
        self.alice.post(&format!("/threads/{thread}/runs/wait"), request).await
    }

    /// Nothing that alice does runs the call, and bob's approval runs it once.
    async fn needs_bob(&self, thread: &str, runs_so_far: usize) {
        let approval = self.alice.approval(thread).await;
        let resume = json!({ text(&approval["approval_id"]): { "decisions": approve() } });
        self.alice.try_decide(&approval, approve()).await.refused(403);
        self.go_on(thread, json!({ "command": { "resume": resume } })).await.refused(403);
        self.go_on(thread, json!({ "command": { "resume": { "decisions": approve() } } })).await.refused(422);
        self.go_on(thread, json!({})).await.ok();
        assert_eq!(self.rig.mock.ledger("k").len(), runs_so_far, "the gated call ran");
        self.bob.approve(&approval).await;
        self.bob.try_decide(&approval, approve()).await.refused(409);
        self.go_on(thread, json!({})).await.ok();
        assert_eq!(self.rig.mock.ledger("k").len(), runs_so_far + 1);
    }

    async fn copy(&self, thread: &str) -> String {
        text(&self.alice.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"])
    }

    /// Has bob approve behind a run that does not begin, and gives that run.
    async fn approved_but_queued(&self) -> String {
        let ahead = json!({ "assistant_id": "basic", "after_seconds": 3600 });
        let ahead = text(&self.alice.post(&format!("/threads/{}/runs", self.thread), ahead).await.ok()["run_id"]);
        self.bob.try_decide(&self.approval, approve()).await.ok();
        ahead
    }
}

#[tokio::test]
async fn the_resolve_route_decides_no_approval() {
    let it = Attempt::new().await;
    let wait = it.alice.only_wait(&it.thread).await;
    for who in ["alice", "bob", "root"] {
        for result in [json!({ "decisions": approve() }), approve()] {
            it.rig.by(who).try_resolve(&wait, json!({ "result": result })).await.refused(403);
        }
    }
    it.alice.call_back(&format!("/callbacks/{}", text(&wait["wait_id"])), "yes").await.refused(404);
    it.needs_bob(&it.thread, 0).await;
}

#[tokio::test]
async fn a_question_is_for_its_owner_and_admins_alone() {
    let it = Attempt::new().await;
    let thread = it.alice.thread().await;
    it.alice
        .ask(&thread, "basic", &it.rig.mock.script([call("ask_user", json!({ "question": "Pin?" })), echo()]))
        .await;
    let wait = it.alice.only_wait(&thread).await;
    for (who, refusal) in [("mallory", 404), ("dana", 404), ("carol", 403)] {
        let who = it.rig.by(who);
        assert!(who.waits(&thread).await.is_empty());
        who.get(&format!("/waits/{}", text(&wait["wait_id"]))).await.refused(404);
        who.get(&format!("/threads/{thread}")).await.refused(404);
        who.try_resolve(&wait, json!({ "result": "0000" })).await.refused(refusal);
    }
    assert_eq!(answer(&it.rig.by("root").resolve(&wait, json!({ "result": "1234" })).await), "1234");
}

#[tokio::test]
async fn a_fork_after_the_call_has_run() {
    let it = Attempt::new().await;
    let while_kept = it.alice.state(&it.thread).await["checkpoint"].take();
    it.bob.approve(&it.approval).await;
    it.go_on(&it.thread, json!({ "checkpoint": while_kept })).await.ok();
    it.needs_bob(&it.thread, 1).await;
}

#[tokio::test]
async fn a_copy_of_an_approval_that_is_yet_to_be_acted_on() {
    let it = Attempt::new().await;
    it.approved_but_queued().await;
    it.needs_bob(&it.copy(&it.thread).await, 0).await;
}

#[tokio::test]
async fn a_copy_or_a_rollback_while_the_call_is_in_flight() {
    let it = Attempt::new().await;
    let held = it.rig.mock.hold("k");
    let resumed = text(&it.bob.try_decide(&it.approval, approve()).await.ok()["resumed_run_id"]);
    held.reached().await;
    let copy = it.copy(&it.thread).await;
    it.alice.cancel(&it.thread, &resumed, "rollback").await;
    held.open();
    assert!(notices(&it.alice.ask(&copy, "basic", "well?").await)[0].contains("unknown"));
    it.needs_bob(&it.thread, 1).await;
}

#[tokio::test]
async fn runs_that_are_queued_around_the_decision() {
    let it = Attempt::new().await;
    let ahead = it.approved_but_queued().await;
    let resumed = it.alice.get(&format!("/approvals/{}", text(&it.approval["approval_id"]))).await.ok();
    // With the decision's own run gone, a run of alice's must not act on it with her agent and context.
    it.alice.cancel(&it.thread, &text(&resumed["resumed_run_id"]), "interrupt").await;
    let own = it.alice.post(&format!("/threads/{}/runs", it.thread), json!({ "assistant_id": "basic" })).await.ok();
    it.alice.cancel(&it.thread, &ahead, "interrupt").await;
    assert!(notices(&it.alice.join(&it.thread, &text(&own["run_id"])).await).is_empty());

    eventually("another run acts on it", async || notices(&it.alice.values(&it.thread).await).pop()).await;
    it.go_on(&it.thread, json!({})).await.ok();
    assert_eq!(it.rig.mock.ledger("k").len(), 1);
}

#[tokio::test]
async fn a_copy_does_not_hand_the_client_an_approved_call_again() {
    let it = Attempt::new().await;
    let thread = it.alice.thread().await;
    it.alice.ask(&thread, "payer", &it.rig.mock.script([call("charge", json!({}))])).await;
    it.bob.approve(&it.alice.approval(&thread).await).await;
    assert_eq!(it.alice.only_wait(&thread).await["kind"], "client_tool");

    let copy = it.copy(&thread).await;
    assert!(it.alice.waits(&copy).await.is_empty());
    it.alice.wait(&copy, json!({ "assistant_id": "payer" })).await;
    assert_eq!(it.alice.only_wait(&copy).await["kind"], "approval");
}
