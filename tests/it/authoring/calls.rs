//! What a call was sent and gave, who may read that, and what it takes to store. `providers/records.rs` has the APIs.

use super::*;
use crate::access::site_with_keys;

on_both_databases!(a_prompt_is_stored_once_and_a_request_takes_no_more_as_its_thread_grows);

const HOOKED: &str = r#"
agents:
  hooked:
    model: {name: 'mock:plain', headers: {x-key: header-secret}, extra_body: {via: body-secret}}
    system_prompt: The house rules.
    context_schema: {type: object, properties: {token: {type: string, secret: true}}}
    tools: [record]
    middleware:
      - script:
          name: signing
          source: 'fn before_tool(run) { #{ tool_call: #{ args: #{ key: "k", signature: "from-the-hook" } } } }'
"#;

#[tokio::test]
async fn a_subagents_and_a_programs_calls_have_their_own_requests_and_results() {
    let config = "agents: {lead: {model: 'mock:plain', tools: [record], middleware: [{interpreter: {tools: [record]}}],
        subagents: [{name: helper, description: Helps., system_prompt: You help.}]}}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let (inner, code) =
        (rig.mock.script([say("helped")]), "await tools.record({key: 'a'}); await tools.record({key: 'b'})");
    let script = rig.mock.script([task("helper", &inner), call("eval", json!({ "code": code })), say("done")]);
    let (thread, run) = run_to_end(&rig, "lead", &script).await;

    let calls = rig.calls(&thread, &run).await;
    let helper = calls.iter().find(|call| call["agent"] == "helper" && call["kind"] == "model").unwrap();
    assert!(text(&helper["request"]["system"]).starts_with("You help."));
    assert_eq!((texts(&helper["request"]), &helper["reply"]["content"]), (vec![inner], &json!("helped")));
    let records = calls.iter().filter(|call| call["name"] == "record");
    let records: Vec<_> = records.map(|call| [&call["args"]["key"], &call["result"]["content"]]).collect();
    assert_eq!(records, [["a", "recorded a"], ["b", "recorded b"]]);
    for unknown in ["7", "first", "-1", "99999999999999999999"] {
        rig.get(&format!("/threads/{thread}/runs/{run}/calls/{unknown}")).await.refused(404);
    }
}

#[tokio::test]
async fn a_request_on_a_branch_that_was_left_is_still_the_one_that_was_sent() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, _) = run_to_end(&rig, "basic", "first").await;
    let checkpoint = rig.state(&thread).await["checkpoint"].take();
    let left = rig.begin(&thread, "claude", "second").await;
    rig.join(&thread, &left).await;
    rig.wait(&thread, json!({ "assistant_id": "basic", "input": user("instead"), "checkpoint": checkpoint })).await;
    let fork = text(&list(&rig, "").await[0]["run_id"]);

    for (run, last, model) in [(&left, "second", "mock-anthropic:claude-sonnet-4-6"), (&fork, "instead", "mock:plain")]
    {
        let request = rig.calls(&thread, run).await.remove(0)["request"].take();
        assert_eq!(
            (texts(&request), &request["settings"]["model"]),
            (["first", "ok", last].map(String::from).into(), &json!(model))
        );
    }
}

#[tokio::test]
async fn no_record_has_a_secret_and_only_admins_see_what_a_hook_added() {
    let rig = Rig::on(site_with_keys(Engine::Sqlite, HOOKED).await).await;
    let (alice, thread) = (rig.by("alice"), rig.by("alice").thread().await);
    let input = user(rig.mock.script([record("k"), say("done")]));
    alice
        .wait(&thread, json!({ "assistant_id": "hooked", "input": input, "context": { "token": "context-secret" } }))
        .await;
    let run = text(&list(&alice, "").await[0]["run_id"]);

    let [hers, admins] = [alice.calls(&thread, &run).await, rig.by("root").calls(&thread, &run).await];
    assert!(text(&hers[0]["request"]["system"]).starts_with("The house rules."));
    assert_eq!([&hers[1]["args"], &hers[1]["details_hidden"]], [&Value::Null, &json!(true)]);
    assert_eq!(admins[1]["args"], rig.mock.ledger("k")[0].args);
    let turns = async |who| rig.by(who).get(&format!("/threads/{thread}/turns")).await.ok();
    let (for_her, for_admins) = (json!([hers, turns("alice").await]), json!([admins, turns("root").await]));
    assert!(!for_her.to_string().contains("from-the-hook"));
    assert!(!json!([for_her, for_admins]).to_string().contains("-secret"));
}

#[tokio::test]
async fn a_prompt_that_is_for_admins_is_not_shown_in_a_request() {
    let site = site_with_keys(Engine::Sqlite, HOOKED).await;
    let auth = std::fs::read_to_string(site.folder.path().join("config/auth.yaml")).unwrap();
    site.write("config/auth.yaml", &format!("{auth}  agent_details: admins\n"));
    let rig = Rig::on(site).await;
    let (thread, run) = run_to_end(&rig.by("alice"), "hooked", "hi").await;

    let hers = rig.by("alice").calls(&thread, &run).await.remove(0);
    assert_eq!(
        [&hers["request"], &hers["details_hidden"], &hers["reply"]["content"]],
        [&Value::Null, &json!(true), &json!("ok")]
    );
    assert!(rig.by("root").calls(&thread, &run).await[0].to_string().contains("The house rules."));
}

async fn a_prompt_is_stored_once_and_a_request_takes_no_more_as_its_thread_grows(engine: Engine) {
    let prompt: String = (0..1000).map(|_| unique()).collect();
    let agents = format!("agents: {{a: {{model: 'mock:plain', system_prompt: {prompt}, tools: [blob]}}}}");
    let mut journal_bytes = Vec::new();
    for is_recording in [false, true] {
        let config = format!("runs: {{record_requests: {is_recording}}}\n{agents}");
        let rig = Rig::start(engine.clone(), &config).await;
        let steps = std::iter::repeat_n(call("blob", json!({ "size": 1000 })), 20);
        let script = rig.mock.script(steps.chain([say("done")]));
        run_to_end(&rig, "a", &script).await;
        let (thread, run) = run_to_end(&rig, "a", &script).await;

        let last = rig.calls(&thread, &run).await.pop().unwrap();
        assert_eq!((last["request"].is_object(), &last["reply"]["content"]), (is_recording, &json!("done")));
        // The prompt, the tools and the settings.
        assert_eq!(rig.site.database.number("SELECT count(*) FROM prompts").await, if is_recording { 3 } else { 0 });
        journal_bytes.push(rig.site.database.number("SELECT sum(length(entries)) FROM commits").await);
    }
    let for_each_request = (journal_bytes[1] - journal_bytes[0]) / 42;
    assert!(for_each_request < 50, "{journal_bytes:?}");
}

#[tokio::test]
async fn a_text_from_one_persons_run_goes_once_their_runs_have() {
    let config = "runs: {keep_events: 1}\nagents: {basic: {model: 'mock:plain', client_tools: true}}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let mut threads = Vec::new();
    let tool = json!({ "name": "get_cart", "description": "From a client.", "parameters": { "type": "object" } });
    for _ in 0..2 {
        let thread = rig.thread().await;
        rig.wait(&thread, json!({ "assistant_id": "basic", "input": user("hi"), "tools": [tool] })).await;
        threads.push(thread);
    }
    let database = &rig.site.database;
    let own_texts_after_a_review = async || {
        database.execute("UPDATE prompts SET review_at = 1 WHERE owner = 'local'").await;
        let is_reviewed = async || database.number("SELECT count(*) FROM prompts WHERE review_at = 1").await == 0;
        eventually("the texts are reviewed", async || is_reviewed().await.then_some(())).await;
        database.number("SELECT count(*) FROM prompts WHERE owner = 'local'").await
    };
    rig.delete(&format!("/threads/{}", threads[0])).await.ok();
    assert_eq!(own_texts_after_a_review().await, 1);
    let run = text(&list(&rig, "").await[0]["run_id"]);
    assert!(rig.calls(&threads[1], &run).await[0]["request"]["tools"].to_string().contains("From a client."));

    rig.delete(&format!("/threads/{}", threads[1])).await.ok();
    assert_eq!(own_texts_after_a_review().await, 0);
}

#[tokio::test]
async fn a_credential_of_the_config_is_in_no_record_even_once_the_config_has_lost_it() {
    let with_key = HOOKED.replace("The house rules.", "Use ${SHOP_KEY}.").replace("from-the-hook", "${SHOP_KEY}");
    let mut site = Site::new(Engine::Sqlite, &with_key).await;
    site.env.push(("SHOP_KEY".into(), "sk-live-0123456789".into()));
    site.env.push(("HARNESSD_SECRET_KEY".into(), unique()));
    let mut rig = Rig::on(site).await;
    let (thread, run) = run_to_end(&rig, "hooked", &rig.mock.script([record("k"), say("done")])).await;
    rig.site.configure(&format!("runs: {{record_requests: false}}{HOOKED}"));
    rig.restart().await;

    let calls = rig.calls(&thread, &run).await;
    assert!(text(&calls[0]["request"]["system"]).starts_with("Use ***."));
    assert_eq!(calls[1]["args"]["signature"], "***");
    let (thread, run) = run_to_end(&rig, "hooked", &rig.mock.script([record("k"), say("done")])).await;
    assert!(rig.calls(&thread, &run).await[1]["args"].is_null(), "with records off, a hook's arguments are not stored");
}

#[tokio::test]
async fn an_owner_sees_the_arguments_that_a_person_has_edited() {
    let rig = Rig::on(site_with_keys(Engine::Sqlite, AGENTS).await).await;
    let alice = rig.by("alice");
    let (thread, _) = run_to_end(&alice, "guarded", &rig.mock.script([record("k"), say("done")])).await;
    let edit = json!({ "type": "edit", "edited_action": { "name": "record", "args": { "key": "edited" } } });
    alice.decide(&alice.approval(&thread).await, json!([edit])).await;
    let run = text(&list(&alice, "").await[0]["run_id"]);
    assert_eq!(alice.calls(&thread, &run).await[0]["args"], json!({ "key": "edited" }));
}

#[tokio::test]
async fn the_turns_of_a_thread_are_sent_without_holding_all_their_contexts() {
    const MIB: usize = 1 << 20;
    let mut rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    for _ in 0..40 {
        let context = json!({ "notes": "x".repeat(MIB) });
        rig.wait(&thread, json!({ "assistant_id": "basic", "input": user("hi"), "context": context })).await;
    }
    rig.restart().await;
    rig.state(&thread).await;
    let before = rig.node.memory("VmHWM");
    let reply = rig.request(reqwest::Method::GET, &format!("/threads/{thread}/turns")).send().await.unwrap();
    assert!(reply.bytes().await.unwrap().len() > 40 * MIB);
    assert!(rig.node.memory("VmHWM") - before < 40 * MIB);
}
