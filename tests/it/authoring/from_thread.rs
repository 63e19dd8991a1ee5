//! A case that is written from a real thread.

use axum::{Router, routing::post};
use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::*;
use crate::access::site_with_tenants;

const CONFIG: &str = "
agents:
  support:
    model: 'mock:plain'
    run_prompt: '{user} of {tenant} in {context.city}'
    context_schema: {type: object, properties: {city: {type: string}, token: {type: string, secret: true}}, required: [token]}
    tools: [record, blob, fail, ask_user]
    interrupt_on: {record: {when: 'args.key != \"free\"'}}
    subagents: [{name: helper, description: Helps.}]
";

/// Makes a case of a thread, and runs it with nothing changed.
async fn assert_passes_again(rig: &Rig, thread: &str) -> String {
    let case = keep(&rig.site, rig, thread).await;
    let (passed, output) = test(&rig.site, &[&format!("config/cases/{thread}.yaml")]).await;
    assert!(passed, "{output}\n{case}");
    case
}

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
    assert!(passed && output.contains("are the recorded ones"), "{output}\n{case}");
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
            "unexpected call: delete",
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

#[tokio::test]
async fn a_call_that_a_crash_or_a_cancel_left_in_doubt_is_shown_as_sent_and_fails_again_in_the_case() {
    let config =
        "agents: {a: {model: 'mock:plain', tools: [record], subagents: [{name: helper, description: Helps.}]}}";
    let mut rig = Rig::start(Engine::Sqlite, config).await;
    for key in ["crashed", "cancelled", "overtaken", "within"] {
        let (thread, gate) = (rig.thread().await, rig.mock.hold(key));
        let script = rig.mock.script([record(key), say("done")]);
        let script = if key == "within" { rig.mock.script([task("helper", &script)]) } else { script };
        let run = rig.begin(&thread, "a", &script).await;
        gate.reached().await;
        match key {
            "crashed" => rig.restart().await,
            _ => rig.cancel(&thread, &run, "interrupt").await,
        }
        rig.join(&thread, &run).await;
        if key == "overtaken" {
            rig.ask(&thread, "a", "Never mind.").await;
        }

        let turns = rig.get(&format!("/threads/{thread}/turns")).await.ok();
        let call = turns[0]["calls"].as_array().unwrap().last().unwrap();
        assert_eq!([&call["args"]["key"], &call["sent"]], [&json!(key), &json!(true)], "{turns}");
        assert_has(&assert_passes_again(&rig, &thread).await, &["unknown"]);
        assert_eq!(sent(&rig.mock, [key]), [1]);
    }
}

#[tokio::test]
async fn a_rerun_gets_the_images_and_files_that_tools_gave_and_leaves_the_disk_alone() {
    const PIXEL: &str =
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
    let picture = serve(Router::new().route("/", post(async || BASE64_STANDARD.decode(PIXEL).unwrap()))).await;
    let config = format!(
        "tools:
  look: {{description: Looks., http: {{url: '{picture}'}}}}
  fetch: {{description: Fetches., parameters: {{type: object}}, http: {{url: '${{MOCK_URL}}/tools/record'}}, save_to: /out/a.txt}}
agents:
  a:
    model: 'mock:plain'
    tools: [look, fetch, blob]
    backend: {{type: state, artifacts_root: /disk, routes: {{/disk/: {{type: filesystem, root_dir: disk}}}}}}"
    );
    let site = Site::new(Engine::Sqlite, &config).await;
    let disk = site.write("config/disk/old.md", "old").parent().unwrap().to_owned();
    let rig = Rig::on(site).await;
    let on_file = |tool, path| call(tool, json!({ "file_path": path }));
    let script = rig.mock.script([
        call("look", json!({})).and(call("fetch", json!({ "key": "k", "odd": { "matches": "(" } }))),
        call("write_file", json!({ "file_path": "/disk/new/b.md", "content": "written" })),
        on_file("delete", "/disk/old.md"),
        on_file("read_file", "/out/a.txt")
            .and(on_file("read_file", "/disk/new/b.md"))
            .and(call("ls", json!({ "path": "/disk" }))),
        echo(),
    ]);
    let (thread, _) = run_to_end(&rig, "a", &script).await;
    assert_has(&answer(&rig.values(&thread).await), &["recorded k", "written", "/disk/new"]);
    let (large, _) =
        run_to_end(&rig, "a", &rig.mock.script([call("blob", json!({ "size": 100_000 })), say("done")])).await;
    std::fs::remove_dir_all(&disk).unwrap();
    rig.site.write("config/disk/old.md", "old");

    assert_passes_again(&rig, &thread).await;
    assert!(rig.mock.requests(&script).last().unwrap().to_string().contains(PIXEL));
    keep(&rig.site, &rig, &large).await;
    let case = std::fs::read_to_string(disk.with_file_name(format!("cases/{large}.yaml"))).unwrap();
    // The result that the thread has is only a stub, since its text went to the disk.
    let whole = case.replace("  turns:", &format!("  tools: {{blob: {}}}\n  turns:", "x".repeat(100_000)));
    assert!(whole.len() > case.len());
    rig.site.write(&format!("config/cases/{large}.yaml"), &whole);
    assert!(test(&rig.site, &[]).await.0);
    assert_eq!(Vec::from_iter(std::fs::read_dir(&disk).unwrap().map(|entry| entry.unwrap().file_name())), ["old.md"]);
    assert_eq!(sent(&rig.mock, ["k"]), [1]);
}

#[tokio::test]
async fn callbacks_are_replayed_whether_or_not_they_outlast_their_turn() {
    let config = "public_url: http://127.0.0.1
tools:
  export:
    description: Exports.
    parameters: {type: object}
    http: {url: '${MOCK_URL}/tools/record', headers: {x-callback: '{callback_url}'}}
    callback: {}
agents: {a: {model: 'mock:plain', tools: [export]}}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    for key in ["prompt", "late"] {
        let (thread, _) =
            run_to_end(&rig, "a", &rig.mock.script([call("export", json!({ "key": key })), echo()])).await;
        let wait = text(&rig.only_wait(&thread).await["wait_id"]);
        if key == "late" {
            rig.ask(&thread, "a", "Any news?").await;
        }
        rig.call_back(&rig.mock.callback_path(key), "orders.csv").await.ok();
        rig.join(&thread, &text(&rig.get(&format!("/waits/{wait}")).await.ok()["resumed_run_id"])).await;

        assert_has(&assert_passes_again(&rig, &thread).await, &["result: orders.csv"]);
        assert_eq!(sent(&rig.mock, [key]), [1]);
    }
}

#[tokio::test]
async fn a_request_that_was_left_open_is_held_to_its_arguments() {
    let config = |key| {
        let steps = json!([{ "tool_calls": [{ "name": "record", "args": { "key": key } }] }]);
        let model = json!({ "name": "scripted:s", "steps": steps });
        json!({ "agents": { "a": { "model": model, "tools": ["record"], "interrupt_on": { "record": true } } } })
            .to_string()
    };
    let rig = Rig::start(Engine::Sqlite, &config("small")).await;
    let (thread, _) = run_to_end(&rig, "a", "hi").await;
    assert_eq!(list(&rig, "").await[0]["paused"], true);
    assert_passes_again(&rig, &thread).await;

    rig.site.configure(&config("large"));
    let (passed, output) = test(&rig.site, &[]).await;
    assert!(!passed && output.contains("a person was asked about `record` {\"key\":\"large\"}"), "{output}");
}

#[tokio::test]
async fn a_message_that_is_sent_again_or_edited_is_no_new_input() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, _) = run_to_end(&rig, "basic", "first").await;
    let mut messages = rig.values(&thread).await["messages"].take();
    messages.as_array_mut().unwrap().push(json!({ "role": "user", "content": "second" }));
    rig.wait(&thread, json!({ "assistant_id": "basic", "input": { "messages": messages } })).await;
    let edit = json!({ "role": "user", "id": messages[0]["id"], "content": "edited" });
    rig.post(&format!("/threads/{thread}/state"), json!({ "values": { "messages": [edit] } })).await.ok();
    rig.ask(&thread, "basic", "third").await;

    let (_, output) = test(&rig.site, &["--from-thread", &thread, "--url", &rig.url, "--out", "-"]).await;
    assert_has(&output, &["input: first", "input: second", "input: third", "Before turn 3, messages were changed"]);
    assert!(!output.contains("edited") && !output.contains("Before turn 2"), "{output}");
}

#[tokio::test]
async fn a_refused_budget_and_a_graders_own_calls_do_not_fail_the_case() {
    let config = "agents:
  capped: {model: 'mock:plain', tools: [record], budget: {model_calls: 1, on_exceeded: ask}}
  graded:
    model: 'mock:plain'
    middleware: [{rubric: {model: 'scripted:g', tools: [ls]}}]
provider_profiles: {'scripted:g': {init_kwargs: {steps: [tool_calls: [{name: ls, args: {path: /}}]]}}}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let (capped, _) = run_to_end(&rig, "capped", &rig.mock.script([record("k"), say("done")])).await;
    rig.decide(&rig.approval(&capped).await, json!([{ "type": "reject" }])).await;
    assert_has(&assert_passes_again(&rig, &capped).await, &["error: has used up its budget"]);

    let graded = rig.thread().await;
    rig.wait(&graded, json!({ "assistant_id": "graded", "input": { "messages": "hi", "rubric": "Polite." } })).await;
    let calls = rig.calls(&graded, &text(&list(&rig, "").await[0]["run_id"])).await;
    assert!(calls[2]["purpose"] == "grade" && kinds(&calls[2]["request"]).contains(&"tool".into()), "{calls:?}");
    assert_passes_again(&rig, &graded).await;
}

#[tokio::test]
async fn a_real_difference_is_shown_before_a_turn_that_only_goes_further() {
    let config = |reply| {
        let steps =
            json!([{ "when": "one", "tool_calls": [{ "name": "ls", "args": { "path": "/" } }] }, { "text": reply }]);
        json!({ "model": { "name": "scripted:s", "steps": steps } })
    };
    let mut capped = config("Old.");
    capped["budget"] = json!({ "model_calls": 1 });
    let rig = Rig::start(Engine::Sqlite, &json!({ "agents": { "a": capped } }).to_string()).await;
    let (thread, _) = run_to_end(&rig, "a", "one").await;
    rig.ask(&thread, "a", "two").await;
    keep(&rig.site, &rig, &thread).await;
    rig.site.configure(&json!({ "agents": { "a": config("New.") } }).to_string());
    assert_has(&test(&rig.site, &[]).await.1, &["it first differs in turn 2", "the reply \"New.\""]);
}
