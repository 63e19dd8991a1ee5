//! The file tools, on the thread's own files.

use super::*;

const CONFIG: &str = "
agents:
  basic: {model: 'mock:plain'}
  claude: {model: 'mock-anthropic:claude-sonnet-4-6'}
  small:
    model: mock:plain
    backend: {max_file_size_mb: 0.001, max_files: 2}
  guarded:
    model: mock:plain
    permissions:
      - {operations: [read, write], paths: ['/secrets/**', '/**/*.key'], mode: deny}
      - {operations: [read, write], paths: ['/prod/**'], mode: interrupt}
";

#[tokio::test]
async fn grep_takes_a_regex_ignores_case_and_shows_context() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let files = json!({
        "/log": "one\r\nERROR 1\r\ntwo\r\nthree\r\nfour\r\nerror 22\r\nÉchec\r\n",
        "/long": format!("{}needle{}", "é".repeat(9_000), "x".repeat(9_000)),
        "/binary": { "content": "error000", "encoding": "base64" },
    });
    let search = |args: Value| call("grep", args);
    let [regex, folded, context, literal, broken, capped, exact, long] = attempt(
        &rig,
        "basic",
        files,
        [
            search(json!({ "pattern": r"^error \d{2}$", "regex": true, "output_mode": "content" })),
            search(json!({ "pattern": "éCHEC", "ignore_case": true, "output_mode": "count", "path": "/log" })),
            search(json!({ "pattern": "error", "ignore_case": true, "context": 1, "output_mode": "content" })),
            search(json!({ "pattern": "one|two", "path": null, "glob": null })),
            search(json!({ "pattern": "(", "regex": true })),
            search(json!({ "pattern": "t", "max_count": 1, "output_mode": "content" })),
            search(json!({ "pattern": "t", "max_count": 2, "output_mode": "count" })),
            search(json!({ "pattern": "needle", "output_mode": "content" })),
        ],
    )
    .await;

    assert_eq!(regex.ok(), "/log:\n  6: error 22");
    assert_eq!(folded.ok(), "/log: 1");
    assert_eq!(context.ok(), "/log:\n  1- one\n  2: ERROR 1\n  3- two\n  --\n  5- four\n  6: error 22\n  7- Échec");
    literal.says("The search was literal");
    broken.refused("`pattern` is not valid");
    capped.says("3: two\n\n[More lines match");
    assert_eq!(exact.ok(), "/log: 2");
    long.says("éneedlex");
    assert!(long.text.chars().count() < 2_100);
}

#[tokio::test]
async fn the_changes_of_one_reply_apply_in_call_order() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let reply = write("/a", "1").and(edit("/a", "1", "2")).and(read("/a")).and(delete("/a")).and(write("/a/b", "3"));
    let values = rig.ask(&rig.thread().await, "basic", &rig.mock.script([reply])).await;

    let results: [_; 5] = outcomes(&values);
    assert!(results.iter().all(|result| !result.failed), "{results:?}");
    assert_eq!(results[2].ok(), "@@ lines 1-1 of 1 @@\n2");
    assert_eq!(values["files"].as_object().unwrap().keys().collect::<Vec<_>>(), ["/a/b"]);
}

#[tokio::test]
async fn all_of_a_very_long_line_can_be_read() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let line: String = (0..20_000).map(|n| format!("{n:04}é")).collect();
    let rest = call("read_file", json!({ "file_path": "/big", "offset": 0, "column": 79_800 }));
    let script = rig.mock.script([read("/big"), rest]);
    let values = send(&rig, &rig.thread().await, "basic", &script, json!({ "/big": line })).await;

    let [first, second] = outcomes(&values);
    first.says("read with offset 0 and column 79800 @@");
    assert!(first.text.chars().count() <= 80_000);
    assert_eq!([first, second].map(|page| page.ok().split_once('\n').unwrap().1.to_owned()).concat(), line);
    assert_eq!(values["files"].as_object().unwrap().len(), 1, "a page is not saved again");
}

#[tokio::test]
async fn limits_on_size_and_number_give_errors_that_name_them() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let large = "x".repeat(1_049);
    let calls = [
        write("/a", &large),
        edit("/a", "a", &large),
        write("/b", "b"),
        write("/c", "c"),
        write("/b", "again"),
        read("/a"),
    ];
    let [written, grown, second, third, replaced, kept] = attempt(&rig, "small", json!({ "/a": "a" }), calls).await;

    written.refused("at most 1048 bytes");
    grown.refused("at most 1048 bytes");
    third.refused("at most 2 files");
    assert_eq!([second.ok(), replaced.ok(), kept.ok()], ["Wrote /b", "Wrote /b", "@@ lines 1-1 of 1 @@\na"]);
}

#[tokio::test]
async fn no_result_depends_on_what_is_denied() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let calls = || {
        let search = call("grep", json!({ "pattern": "x", "path": "/data", "max_count": 1 }));
        let find = call("glob", json!({ "pattern": "*", "path": "/data" }));
        [ls("/data"), search, find, read("/data/a.key"), delete("/data/keys"), edit("/secrets/a", "x", "y")]
    };
    let hidden = json!({ "/data/z": "x", "/data/a.key": "x\nx", "/data/keys/b.key": "x", "/secrets/a": "x" });

    let with = attempt(&rig, "guarded", hidden, calls()).await;
    assert_eq!(with, attempt(&rig, "guarded", json!({ "/data/z": "x" }), calls()).await);
    assert_eq!(with.map(|result| result.failed), [false, false, false, true, true, true]);
}

#[tokio::test]
async fn a_search_that_could_reach_a_gated_path_asks_and_no_edit_lifts_a_denial() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let thread = rig.thread().await;
    let script = rig.mock.script([ls("/dev"), grep("x"), read("prod//a")]);
    send(&rig, &thread, "guarded", &script, json!({ "/prod/a": "x", "/secrets/a": "x" })).await;

    let search = rig.approval(&thread).await;
    assert_eq!(search["action_requests"][0]["name"], "grep");
    rig.approve(&search).await;
    let instead = json!({ "name": "read_file", "args": { "file_path": "/secrets/a" } });
    let values = rig.decide(&rig.approval(&thread).await, json!([{ "type": "edit", "edited_action": instead }])).await;

    let [found, edited] = outcomes(&values);
    assert_eq!(found.ok(), "/prod/a");
    edited.refused("permission to read it is denied");
}

#[tokio::test]
async fn an_image_is_shown_whole_and_one_that_the_provider_refuses_becomes_a_note() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, data) = (rig.thread().await, "iVBORw0KGgo=");
    let script = rig.mock.script([read("/a.PNG"), say("seen").failing(400, 1)]);
    let values =
        send(&rig, &thread, "claude", &script, json!({ "/a.PNG": { "content": data, "encoding": "base64" } })).await;

    let sent: Vec<_> = rig.mock.requests(&script).iter().map(|request| request.to_string().contains(data)).collect();
    assert_eq!(sent, [false, true, false]);
    assert_eq!(answer(&values), "seen");
    assert_eq!(
        values["messages"][2]["content"],
        json!([{ "type": "image", "base64": data, "mime_type": "image/png" }])
    );
    assert!(rig.mock.requests(&script)[2].to_string().contains("/a.PNG (image/png)"));
}
