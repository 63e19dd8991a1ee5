//! A case that is written from a real thread.

use super::*;
use crate::access::site_with_tenants;

const CONFIG: &str = "
agents:
  support:
    model: 'mock:plain'
    run_prompt: '{user} of {tenant} in {context.city}'
    context_schema: {type: object, properties: {city: {type: string}, token: {type: string, secret: true}}}
    tools: [record, blob, fail, ask_user]
    interrupt_on: {record: {when: 'args.key != \"free\"'}}
    subagents: [{name: helper, description: Helps.}]
";

async fn keep(site: &Site, api: &Api, thread: &str) -> String {
    let (kept, output) = test(site, &["--from-thread", thread, "--url", &api.url]).await;
    assert!(kept, "{output}");
    std::fs::read_to_string(site.folder.path().join(format!("config/cases/{thread}.yaml"))).unwrap()
}

#[tokio::test]
async fn a_thread_with_decisions_answers_and_subagents_passes_as_a_case_and_sends_nothing() {
    let mut site = site_with_tenants(Engine::Sqlite, &format!("{PRICES}{CONFIG}")).await;
    site.env.push(("HARNESSD_API_KEY".into(), "the-key-of-alice".into()));
    let rig = Rig::on(site).await;
    let (alice, mock) = (rig.by("alice"), &rig.mock);
    let thread = alice.thread().await;
    let send = async |script: String| {
        let input = json!({ "messages": format!("{script} costs ${{5}}: \"a\"\n"), "files": { "/in.txt": "given" } });
        let context = json!({ "city": "Oslo", "token": "context-secret" });
        alice.wait(&thread, json!({ "assistant_id": "support", "input": input, "context": context })).await
    };
    let read = call("read_file", json!({ "file_path": "/in.txt" }));
    let large = call("blob", json!({ "size": 100_000 }));
    send(mock.script([record("a").and(record("b")), call("fail", json!({})), large, read, echo()])).await;
    let edit = json!({ "type": "edit", "edited_action": { "name": "record", "args": { "key": "edited" } } });
    alice.decide(&alice.approval(&thread).await, json!([edit, { "type": "reject", "message": "No." }])).await;
    let ask = call("ask_user", json!({ "question": "Which?" }));
    send(mock.script([task("helper", &mock.script([record("free"), echo()])), ask, echo()])).await;
    assert_eq!(answer(&alice.resolve(&alice.only_wait(&thread).await, json!({ "result": "blue" })).await), "blue");
    send(mock.script([record("left")])).await;

    let case = keep(&rig.site, &rig, &thread).await;
    assert_has(&case, &["user: alice", "tenant: acme", "city: Oslo", "type: edit", "type: leave", "result: blue"]);
    assert!(!case.contains("context-secret"));
    let (passed, output) = test(&rig.site, &[]).await;
    assert!(passed && output.contains("it made the recorded calls, and gave the recorded replies"), "{output}\n{case}");
    assert_eq!(sent(mock, ["a", "b", "edited", "free", "left"]), [0, 0, 1, 1, 0]);
    let spent = |label| output.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap().trim();
    assert!(
        spent("recorded:").starts_with("11 model calls") && spent("now:").starts_with("11 model calls"),
        "{output}"
    );
    assert!(!output.contains("cost unknown"));

    let (is_replaced, output) = test(&rig.site, &["--from-thread", &thread, "--url", &rig.url]).await;
    assert!(!is_replaced && output.contains("exists"), "{output}");
    let others = rig.by("mallory").thread().await;
    assert!(test(&rig.site, &["--from-thread", &others, "--url", &rig.url]).await.1.contains("not found"));
}

#[tokio::test]
async fn against_another_model_it_shows_where_the_run_first_differs_and_calls_no_tool() {
    let config = |model: &str| {
        format!(
            "{PRICES}agents: {{a: {{model: {model}, tools: [record, blob], backend: {{type: filesystem, root_dir: disk}}}}}}"
        )
    };
    let site = Site::new(Engine::Sqlite, &config("'mock:plain'")).await;
    let on_disk = site.write("config/disk/report.md", "real work");
    let rig = Rig::on(site).await;
    let (thread, _) = run_to_end(&rig, "a", &rig.mock.script([record("one"), record("two"), say("Sent both.")])).await;
    keep(&rig.site, &rig, &thread).await;

    let calls = [
        ("record", json!({ "key": "one" })),
        ("record", json!({ "key": "three" })),
        ("blob", json!({ "size": 1 })),
        ("delete", json!({ "file_path": "/report.md" })),
    ];
    let steps = calls.map(|(name, args)| json!({ "tool_calls": [{ "name": name, "args": args }] }));
    rig.site.configure(&config(&json!({ "name": "scripted:new", "steps": steps }).to_string()));
    let (passed, output) = test(&rig.site, &[]).await;
    assert!(!passed);
    assert_has(
        &output,
        &[
            "it first differs in turn 1, after 1 of its calls:",
            "recorded: record {\"key\":\"two\"}",
            "now:      record {\"key\":\"three\"}",
            "`blob` was called, but has no result",
            "recorded: 3 model calls, ",
            "4 out, cost 0.00",
            // A script reports no tokens.
            "now:      5 model calls, 0 tokens in, 0 out, cost unknown",
        ],
    );
    assert_eq!(sent(&rig.mock, ["one", "two", "three"]), [1, 1, 0]);
    assert!(on_disk.exists());
}

#[tokio::test]
async fn a_turn_that_failed_becomes_a_case_that_passes_only_once_it_is_mended() {
    let config =
        |limit| format!("agents: {{a: {{model: 'mock:plain', tools: [record], budget: {{model_calls: {limit}}}}}}}");
    let rig = Rig::start(Engine::Sqlite, &config(1)).await;
    let (thread, _) = run_to_end(&rig, "a", &rig.mock.script([record("k"), say("done")])).await;
    keep(&rig.site, &rig, &thread).await;

    let (passed, output) = test(&rig.site, &[]).await;
    assert!(!passed && output.contains("used up its budget"), "{output}");
    rig.site.configure(&config(2));
    let (passed, output) = test(&rig.site, &[]).await;
    assert!(passed && output.contains("now:      the reply \"done\""), "{output}");
    let empty = rig.thread().await;
    assert!(test(&rig.site, &["--from-thread", &empty, "--url", &rig.url]).await.1.contains("has had no input"));
}
