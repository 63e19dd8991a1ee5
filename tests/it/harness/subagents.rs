//! The `task` tool.

use super::*;

on_both_databases!(every_decision_works_two_levels_down_and_after_a_restart, a_person_decides_what_a_report_says);

const CONFIG: &str = "
agents:
  lead:
    model: mock:plain
    system_prompt: You lead.
    tools: [record, blob]
    memory: [/AGENTS.md]
    permissions: [{operations: [read], paths: ['/secrets/**'], mode: deny}]
    max_concurrent: 2
    backend:
      routes:
        /notes/: {type: store, namespace: [notes]}
        /handbook/: {type: filesystem, root_dir: ., read_only: true}
    subagents:
      - {name: helper, description: Helps.}
      - {name: twin, description: Forks., mode: fork, system_prompt: You are the twin.}
      - {name: scratch, description: Works apart., files: isolated}
      - {name: reviewed, description: Is reviewed., review: true}
      - {name: hasty, description: Has few steps., recursion_limit: 4}
      - {name: counsel, agent: lawyer}
      - {agent: clerk}
  lawyer:
    description: Reviews a contract.
    model: mock:legal
    system_prompt: You are the lawyer.
    tools: [blob]
  clerk:
    description: Files a case.
    model: mock:plain
    context_schema: {type: object, required: [case]}
  deep:
    model: mock:plain
    tools: [record]
    interrupt_on: {record: true}
    max_depth: 2
    max_concurrent: 1
    subagents:
      - name: middle
        description: Hands work on.
        subagents: [{name: leaf, description: Does the work.}, {agent: basic}]
  basic: {description: Asks nobody., model: 'mock:plain', tools: [record]}
  flat: {model: 'mock:plain', max_depth: 0}
";

#[tokio::test]
async fn a_fork_sees_the_conversation_with_the_same_tools_and_memory_but_cannot_delegate() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let forked = rig.mock.script([task("helper", "more"), echo()]);
    let script = rig.mock.script([write("/AGENTS.md", "new"), say("calling").and(task("twin", &forked))]);
    let values = send(&rig, &rig.thread().await, "lead", &script, json!({ "/AGENTS.md": "as-at-the-start" })).await;

    let (parent, fork) = (rig.mock.requests(&script).remove(1), rig.mock.requests(&forked).remove(0));
    let (briefing, shared) = fork["messages"].as_array().unwrap()[1..].split_last().unwrap();
    assert_eq!((shared, &fork["tools"]), (&parent["messages"].as_array().unwrap()[1..], &parent["tools"]));
    assert!(text(&briefing["content"]).contains("delegate"));
    assert_eq!(system(&fork).replace("\n\nYou are the twin.", ""), system(&parent));
    assert!(system(&fork).contains("You are the twin.") && system(&fork).ends_with("as-at-the-start"));
    let [report] = outcomes(&values);
    report.says("cannot hand work on");
    assert_eq!(kinds(&values), ["human", "ai", "tool", "ai", "tool", "ai"]);
}

#[tokio::test]
async fn a_reused_agent_is_itself_but_is_no_way_round_its_parents_rules() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let advice = rig.mock.script([read("/secrets/a").and(read("/notes/contract")), echo()]);
    let script = rig.mock.script([write("/notes/contract", "terms"), task("counsel", &advice), task("clerk", "file")]);
    let values = send(&rig, &rig.thread().await, "lead", &script, json!({ "/secrets/a": "hunter2" })).await;

    let request = rig.mock.requests(&advice).remove(0);
    assert!(request["model"] == "legal" && system(&request).starts_with("You are the lawyer."));
    assert_eq!(
        ["blob", "write_todos", "record", "task"].map(|tool| offers(&request, tool)),
        [true, true, false, false]
    );
    assert!(rig.mock.requests(&script)[0]["tools"].to_string().contains("- counsel: Reviews a contract."));
    let [report, filed] = outcomes(&values);
    assert!(report.ok().contains("is denied") && report.ok().ends_with("terms"), "{report:?}");
    filed.refused("\"case\" is a required property");
}

#[tokio::test]
async fn task_is_offered_only_above_max_depth() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let leaf = rig.mock.script([task("general-purpose", "deeper"), echo()]);
    let middle = rig.mock.script([task("leaf", &leaf), echo()]);
    let top = rig.mock.script([task("middle", &middle), echo()]);
    let values = rig.ask(&rig.thread().await, "deep", &top).await;
    rig.ask(&rig.thread().await, "flat", "hello").await;

    let has_task = [&*top, &middle, &leaf, ""].map(|script| offers(&rig.mock.requests(script)[0], "task"));
    assert_eq!(has_task, [true, true, false, false]);
    assert!(answer(&values).contains("no tool named `task`"), "{values}");
}

#[tokio::test]
async fn max_concurrent_makes_further_subagents_wait_their_turn() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, gates) = (rig.thread().await, [(); 3].map(|()| Gate::default()));
    let [a, b, c] = [0, 1, 2].map(|n| rig.mock.script([say(&n.to_string()).held(&gates[n])]));
    let sibling = rig.mock.hold("sibling");
    let script =
        rig.mock.script([task("helper", &a).and(task("helper", &b)).and(task("helper", &c)).and(record("sibling"))]);
    let run = rig.begin(&thread, "lead", &script).await;

    tokio::join!(gates[0].reached(), gates[1].reached(), sibling.reached());
    rig.state(&thread).await;
    assert!(rig.mock.requests(&c).is_empty());
    gates[1].open();
    gates[2].reached().await;
    gates.iter().chain([&sibling]).for_each(Gate::open);

    assert_eq!(outcomes(&rig.join(&thread, &run).await).map(|result| result.text), ["0", "1", "2", "recorded sibling"]);
}

#[tokio::test]
async fn isolated_files_start_empty_keep_read_only_routes_and_are_dropped() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let writes = write("/plan", "theirs").and(write("/notes/new", "x"));
    let apart = rig.mock.script([ls("/"), writes, read("/plan").and(read("/handbook/shared.yaml")), echo()]);
    let script = rig.mock.script([task("scratch", &apart), task("scratch", &apart), ls("/notes")]);
    let values = send(&rig, &rig.thread().await, "lead", &script, json!({ "/plan": "mine" })).await;

    let requests = rig.mock.requests(&apart);
    assert_eq!([&requests[1], &requests[5]].map(answer), ["/handbook/"; 2], "each task starts afresh");
    let [report, _, notes] = outcomes(&values);
    assert!(report.ok().contains("theirs") && report.ok().contains("providers:"), "{report:?}");
    notes.says("nothing in /notes");
    assert_eq!((values["files"].as_object().unwrap().len(), &values["files"]["/plan"]["content"]), (1, &json!("mine")));
}

#[tokio::test]
async fn siblings_keep_each_others_edits_and_outlive_one_that_fails_or_never_stops() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let first = rig.mock.script([edit("/list", "a", "A"), say("first")]);
    let long = rig.mock.script(vec![ls("/"); 30].into_iter().chain([edit("/list", "b", "B"), say("long")]));
    let (broken, endless) = (rig.mock.script([say("").failing(401, 9)]), rig.mock.script(vec![ls("/"); 9]));
    let tasks =
        task("helper", &first).and(task("helper", &broken)).and(task("hasty", &endless)).and(task("helper", &long));
    let values = send(&rig, &rig.thread().await, "lead", &rig.mock.script([tasks]), json!({ "/list": "a b" })).await;

    let [first, broken, endless, long] = outcomes(&values);
    assert_eq!([first.ok(), long.ok(), &text(&values["files"]["/list"]["content"])], ["first", "long", "A B"]);
    broken.refused("scripted failure");
    endless.refused("limit of 4 steps");
}

#[tokio::test]
async fn a_runs_step_limit_lowers_a_subagents_and_never_raises_it() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let endless = || rig.mock.script(vec![ls("/"); 9]);
    let script = rig.mock.script([task("hasty", &endless()).and(task("helper", &endless()))]);
    let request = json!({ "assistant_id": "lead", "input": user(script), "config": { "recursion_limit": 6 } });

    let [hasty, helper] = outcomes(&rig.wait(&rig.thread().await, request).await);
    hasty.refused("limit of 4 steps");
    helper.refused("limit of 6 steps");
}

#[tokio::test]
async fn cancelling_a_run_stops_its_subagents_and_the_next_run_is_told() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let work = rig.mock.script([record("late").held(&gate)]);
    let run = rig.begin(&thread, "lead", &rig.mock.script([task("helper", &work)])).await;
    gate.reached().await;
    rig.cancel(&thread, &run, "interrupt").await;
    gate.open();

    let [result] = outcomes(&rig.ask(&thread, "lead", "again").await);
    result.refused("under way");
    assert!(rig.mock.ledger("late").is_empty());
}

async fn every_decision_works_two_levels_down_and_after_a_restart(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    let leaf =
        rig.mock.script([record("approve").and(record("edit")).and(record("reject")).and(record("respond")), echo()]);
    let reused = rig.mock.script([record("reused"), echo()]);
    let middle = rig.mock.script([task("leaf", &leaf).and(task("basic", &reused)), echo()]);
    let top = rig.mock.script([task("middle", &middle), echo()]);
    let paused = rig.ask(&thread, "deep", &top).await;

    let approvals = rig.approvals(&thread).await;
    assert_eq!(paused["__interrupt__"].as_array().unwrap().len(), 2);
    rig.restart().await;
    assert_eq!(rig.approvals(&thread).await, approvals);
    let [of_leaf, of_reused] =
        ["leaf", "basic"].map(|name| approvals.iter().find(|it| it["subagent"] == name).unwrap());
    let decisions = json!([
        { "type": "approve" },
        { "type": "edit", "edited_action": { "name": "record", "args": { "key": "edited" } } },
        { "type": "reject", "message": "not-that" },
        { "type": "respond", "message": "in-its-place" },
    ]);
    rig.decide(of_leaf, decisions).await;
    assert_eq!(rig.approval(&thread).await, *of_reused);
    let report = answer(&rig.approve(of_reused).await);

    for part in ["recorded approve", "recorded edited", "not-that", "in-its-place", "recorded reused"] {
        assert!(report.contains(part), "{part}: {report}");
    }
    let keys = ["approve", "edited", "reused", "edit", "reject", "respond"];
    assert_eq!(keys.map(|key| rig.mock.ledger(key).len()), [1, 1, 1, 0, 0, 0]);
    assert_eq!([top, middle, leaf, reused].map(|script| rig.mock.requests(&script).len()), [2; 4]);
}

async fn a_person_decides_what_a_report_says(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    let drafts = [0, 1, 2].map(|n| rig.mock.script([say(&format!("draft-{n}"))]));
    let script = rig.mock.script(drafts.iter().map(|draft| task("reviewed", draft)));
    let paused = rig.ask(&thread, "lead", &script).await;

    let first = rig.approval(&thread).await;
    assert_eq!((&first["kind"], kinds(&paused)), (&json!("subagent_report"), vec!["human".into(), "ai".into()]));
    assert_eq!(
        first["action_requests"][0]["args"],
        json!({ "subagent": "reviewed", "task": drafts[0], "report": "draft-0" })
    );
    rig.restart().await;
    rig.approve(&first).await;
    let second = rig.approval(&thread).await;
    let edit = |args: Value| json!([{ "type": "edit", "edited_action": { "name": "subagent_report", "args": args } }]);
    assert!(rig.try_decide(&second, edit(json!({ "text": "x" }))).await.refused(422).contains("`report`"));
    rig.decide(&second, edit(json!({ "report": "mended" }))).await;
    let values = rig.decide(&rig.approval(&thread).await, json!([{ "type": "reject", "message": "unfit" }])).await;

    let [approved, edited, rejected] = outcomes(&values);
    assert_eq!([approved.ok(), edited.ok()], ["draft-0", "mended"]);
    rejected.refused("unfit");
    let seen = json!(rig.mock.requests(&script)).to_string();
    assert!(!seen.contains("draft-1") && !seen.contains("draft-2"));
    assert_eq!(drafts.map(|draft| rig.mock.requests(&draft).len()), [1; 3]);
}
