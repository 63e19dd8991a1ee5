//! Skills and memory.

use std::fs;

use super::*;

const CONFIG: &str = "
agents:
  learner:
    model: {name: 'mock-anthropic:claude-sonnet-4-6', context_window: 40000}
    tools: [record, blob]
    skills: [/team/skills/, /own/]
    memory: [/team/AGENTS.md, /me/AGENTS.md]
    interrupt_on: {blob: true}
    backend:
      routes:
        /team/: {type: filesystem, root_dir: ../team, read_only: true}
        /me/: {type: store, namespace: [me]}
";

fn skill(name: &str, more: &str) -> String {
    format!("---\nname: {name}\ndescription: about-{name}\n{more}---\nbody-{name}\n")
}

async fn start() -> Rig {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    site.write("team/AGENTS.md", "team-rule <!-- aside -->");
    site.write("team/skills/ship/SKILL.md", &skill("ship", "metadata: {include_tools: record read_file}\n"));
    Rig::on(site).await
}

/// The first request of a run that does nothing.
async fn request(rig: &Rig, thread: &str) -> Value {
    let script = rig.mock.script([say("done")]);
    assert_eq!(answer(&rig.ask(thread, "learner", &script).await), "done");
    rig.mock.requests(&script).remove(0)
}

fn mentions<const N: usize>(value: &Value, words: [&str; N]) -> [bool; N] {
    words.map(|word| value.to_string().contains(word))
}

fn offers(request: &Value, tool: &str) -> bool {
    request["tools"].as_array().unwrap().iter().any(|offered| offered["name"] == tool)
}

#[tokio::test]
async fn each_run_sees_the_skills_that_are_on_disk_now() {
    let rig = start().await;
    let thread = rig.thread().await;
    let first = request(&rig, &thread).await;
    assert_eq!(
        mentions(&first["system"], ["about-ship", "team-rule", "body-ship", "aside"]),
        [true, true, false, false]
    );
    assert_eq!(request(&rig, &thread).await["system"], first["system"]);

    fs::remove_dir_all(rig.site.folder.path().join("team/skills/ship")).unwrap();
    rig.site.write("team/skills/lint/SKILL.md", &format!("\u{feff}{}", skill("lint", "").replace('\n', " \r\n")));
    fs::write(rig.site.write("team/skills/latin/SKILL.md", ""), b"---\nname: latin\ndescription: \xe9\n---").unwrap();

    let later = request(&rig, &thread).await;
    assert_eq!(mentions(&later["system"], ["about-ship", "about-lint", "latin"]), [false, true, true]);
    assert!(rig.node.log().contains("/team/skills/latin/SKILL.md"));
}

#[tokio::test]
async fn a_run_that_resumes_keeps_its_prompt() {
    let mut rig = start().await;
    let (thread, script) = (rig.thread().await, rig.mock.script([call("blob", json!({ "size": 1 }))]));
    rig.ask(&thread, "learner", &script).await;
    rig.site.write("team/AGENTS.md", "changed");
    rig.site.write("team/skills/lint/SKILL.md", &skill("lint", ""));

    rig.restart().await;
    rig.approve(&rig.approval(&thread).await).await;

    let [before, after] = rig.mock.requests(&script).try_into().unwrap();
    assert_eq!((&before["system"], &before["tools"]), (&after["system"], &after["tools"]));
}

#[tokio::test]
async fn new_memory_changes_only_the_end_of_the_prompt() {
    let rig = start().await;
    let (thread, script) = (rig.thread().await, rig.mock.script([write("/me/AGENTS.md", "likes-tea")]));
    rig.ask(&thread, "learner", &script).await;

    let (before, after) = (rig.mock.requests(&script).remove(0), request(&rig, &thread).await);
    let [(old, fixed), (new, still_fixed)] =
        [&before, &after].map(|r| r["system"].as_array().unwrap().split_last().unwrap());
    assert_eq!((fixed, &before["tools"]), (still_fixed, &after["tools"]));
    assert!(text(&new["text"]).ends_with("likes-tea") && !text(&old["text"]).contains("likes-tea"));
}

#[tokio::test]
async fn memory_that_would_fill_the_window_is_cut_and_one_that_cannot_be_read_fails_the_run() {
    let rig = start().await;
    let memory = rig.site.write("team/AGENTS.md", &"a long rule\n".repeat(20_000));
    assert_eq!(mentions(&request(&rig, &rig.thread().await).await["system"], ["Cut here"]), [true]);

    fs::write(memory, b"\xff\0").unwrap();
    let failure = &rig.ask(&rig.thread().await, "learner", "hello").await["__error__"];
    assert_eq!(mentions(failure, ["MemoryError", "/team/AGENTS.md"]), [true, true]);
}

#[tokio::test]
async fn a_skills_tools_are_held_back_until_it_is_read() {
    let rig = start().await;
    let script = rig.mock.script([
        record("early"),
        call("unknown", json!({})),
        read("team/skills/ship/SKILL.md"),
        record("late"),
    ]);
    let [early, unknown, _, late] = outcomes(&rig.ask(&rig.thread().await, "learner", &script).await);

    let offered: Vec<_> = rig.mock.requests(&script).iter().map(|request| offers(request, "record")).collect();
    assert_eq!(offered, [false, false, false, true, true]);
    early.refused("no tool named `record`");
    assert!(unknown.failed && !unknown.text.contains("record"), "{unknown:?}");
    assert_eq!((rig.mock.ledger("early").len(), late.ok()), (0, "recorded late"));
}

#[tokio::test]
async fn a_pinned_skill_is_added_once_and_brings_its_tools() {
    let rig = start().await;
    let (thread, mut input) = (rig.thread().await, user("hello"));
    input["pinned_skills"] = json!(["ship", "unknown", "ship"]);
    rig.wait(&thread, json!({ "assistant_id": "learner", "input": input })).await;

    let [first] = rig.mock.requests("").try_into().unwrap();
    assert_eq!(mentions(&first["messages"], ["body-ship", "about-ship"]), [true, false]);
    assert!(offers(&first, "record"));
    assert_eq!(request(&rig, &thread).await.to_string().matches("body-ship").count(), 1);
}

#[tokio::test]
async fn a_skill_with_loose_front_matter_is_offered() {
    let rig = start().await;
    let loose = "\u{feff}---\r\nname: tag\r\ndescription: Use when: asked\r\ncompatibility: {git: 2}\r\n---\r\n";
    rig.site.write("team/skills/tag/SKILL.md", loose);
    let system = &request(&rig, &rig.thread().await).await["system"];
    assert_eq!(mentions(system, ["tag: Use when: asked", "Compatibility: git: 2"]), [true, true]);
}
