//! The requests that LangGraph's `RemoteGraph` makes when its parent resumes.

use super::*;

fn input(id: &str, text: &str) -> Value {
    json!({ "messages": [{ "type": "human", "id": id, "content": text }] })
}

/// The node's input again, with the mark and with an approval for each of `ids`.
fn resuming(agent: &str, input: &Value, ids: &[&str]) -> Value {
    let mut configurable = json!({ "__pregel_resuming": true });
    for id in ids {
        configurable["__pregel_resume_map"][id] = json!({ "decisions": approve() });
    }
    json!({ "assistant_id": agent, "input": input, "config": { "configurable": configurable } })
}

/// A thread on which `agent` asks about `record`, the input that led there, and the interrupt's id.
async fn asking(rig: &Rig, who: &Api, agent: &str) -> (String, Value, String) {
    let (thread, input) = (who.thread().await, input("m1", &rig.mock.script([record("k"), say("done")])));
    let paused = who.wait(&thread, json!({ "assistant_id": agent, "input": input })).await;
    (thread, input, text(&paused["__interrupt__"][0]["id"]))
}

#[tokio::test]
async fn a_parents_approval_runs_the_call_once() {
    let rig = office(Engine::Sqlite).await;
    let alice = rig.by("alice");
    let (thread, input, id) = asking(&rig, &alice, "guarded").await;
    let (path, elsewhere) = (format!("/threads/{thread}/runs/wait"), "0".repeat(32));

    assert!(alice.post(&path, resuming("guarded", &input, &[])).await.refused(422).contains(&id));
    let still_paused = alice.wait(&thread, resuming("guarded", &input, &[&elsewhere])).await;
    assert_eq!(still_paused["__interrupt__"][0]["id"], id);

    let approved = alice.wait(&thread, resuming("guarded", &input, &[&elsewhere, &id])).await;
    assert_eq!(kinds(&approved), ["human", "ai", "tool", "ai"]);
    assert_eq!(alice.wait(&thread, resuming("guarded", &input, &[&id])).await, approved, "a retry changes nothing");
    assert_eq!(rig.mock.ledger("k").len(), 1);
}

#[tokio::test]
async fn a_parent_whose_messages_have_no_ids_gets_the_result_of_a_decision_made_elsewhere() {
    let rig = office(Engine::Sqlite).await;
    let alice = rig.by("alice");
    let (thread, mut input, id) = asking(&rig, &alice, "guarded").await;
    input["messages"][0]["id"] = Value::Null;
    let approved = alice.approve(&alice.approvals(&thread).await[0]).await;

    assert_eq!(alice.wait(&thread, resuming("guarded", &input, &[&id])).await, approved);
    assert_eq!(rig.mock.ledger("k").len(), 1);
}

#[tokio::test]
async fn a_parent_decides_only_what_its_credential_may() {
    let rig = office(Engine::Sqlite).await;
    let alice = rig.by("alice");
    let (thread, input, id) = asking(&rig, &alice, "payer").await;
    let path = format!("/threads/{thread}/runs/wait");

    alice.post(&path, resuming("payer", &input, &[&id])).await.refused(403);
    rig.by("mallory").post(&path, resuming("payer", &input, &[&id])).await.refused(404);
    assert!(rig.mock.ledger("k").is_empty());
    assert_eq!(answer(&rig.by("cfo").wait(&thread, resuming("payer", &input, &[&id])).await), "done");
    assert_eq!(rig.mock.ledger("k").len(), 1);
}

#[tokio::test]
async fn new_input_is_new_input_when_the_parent_had_paused_for_itself() {
    let rig = office(Engine::Sqlite).await;
    let alice = rig.by("alice");
    let thread = alice.thread().await;
    for id in ["m1", "m2"] {
        alice.wait(&thread, resuming("basic", &input(id, "yes"), &[&"0".repeat(32)])).await;
    }
    assert_eq!(texts(&alice.values(&thread).await), ["yes", "ok", "yes", "ok"]);
}
