use std::path::Path;

use super::printed;
use crate::support::*;

#[tokio::test]
async fn the_cases_of_every_example_pass() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let examples = std::fs::read_dir(root.join("examples")).unwrap().map(|entry| entry.unwrap().path());
    for config in examples.chain([root.join("harnessd.yaml")]) {
        let folder = tempfile::tempdir().unwrap();
        let (passed, output) = printed(harnessd(folder.path()).args(["test", "--config"]).arg(&config)).await;
        assert!(passed && output.ends_with(" 0 failed\n"), "{}:\n{output}", config.display());
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0, "it leaves nothing behind");
    }
}

#[tokio::test]
async fn each_miss_is_named_and_no_tool_is_called_unless_the_case_says_so() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let cases = "
x-steps: &steps
  - tool_calls: [{name: record, args: {key: k}}, {name: write_file, args: {file_path: /a, content: one}}]
  - text: done
cases:
  - name: wrong
    agent: basic
    input: hi
    script: {basic: *steps}
    decisions: [{tool: record, type: approve}]
    expect: {calls: [ls, write_file], never: [write_file], files: {/a: two, /b: x}, text: bye, error: boom}
  - {name: ungated, agent: guarded, input: hi, script: {guarded: *steps}, expect: {}}
  - name: overlapping patterns
    agent: basic
    input: hi
    script: {basic: [tool_calls: [{name: record, args: {key: a}}, {name: record, args: {key: b}}]]}
    tools: {record: fine}
    expect: {calls: [record, {name: record, args: {key: a}}]}
  - name: real
    agent: guarded
    input: 'SCRIPT'
    tools: {record: {real: true}}
    decisions: [{tool: record, type: edit, args: {key: edited}}]
    expect: {calls: [{name: record, result: recorded edited}], text: finished}
";
    site.write("config/cases/a.yaml", &cases.replace("SCRIPT", &site.mock.script([record("k"), say("finished")])));

    let (passed, output) = printed(site.command().arg("test")).await;
    assert!(!passed);
    for line in [
        "FAILED  wrong (config/cases/a.yaml:6:",
        "missing call: ls {}",
        r#"unexpected call: record {"key":"k"} by "basic" failing with"#,
        "forbidden call: write_file",
        r#"the file /a should contain "two", but is "one""#,
        r#"the file /b should contain "x", but there is none"#,
        r#"the last reply should contain "bye", but is "done""#,
        r#"the run's error should contain "boom""#,
        "nobody was asked about `record`",
        "`record` was called, but has no result under `tools`",
        r#"a person was asked about `record` {"key":"k"}"#,
        "ok      overlapping patterns\nok      real\n\n2 passed, 2 failed",
    ] {
        assert!(output.contains(line), "{line} is not in:\n{output}");
    }
    assert_eq!(["k", "a", "edited"].map(|key| site.mock.ledger(key).len()), [0, 0, 1]);
    assert!(printed(site.command().args(["test", "--only", "overlap"])).await.0);
    assert!(!printed(site.command().args(["test", "--only", "nothing"])).await.0, "no cases is no pass");

    let typos = "cases:\n  - {name: a, agent: basik, input: hi, script: {guardd: []}, expect: {txet: x}}";
    let (passed, output) = printed(site.command().arg("test").arg(site.write("typos.yaml", typos))).await;
    assert!(
        !passed && ["basic", "guarded", "text"].iter().all(|name| output.contains(&format!("`{name}`?"))),
        "{output}"
    );
    assert!(output.contains("the cases have 3 faults"), "{output}");
}

#[tokio::test]
async fn a_case_gives_its_user_claims() {
    let site = Site::new(Engine::Sqlite, "agents: {a: {model: 'mock:plain', run_prompt: 'On {claims.plan}.'}}").await;
    let cases = "cases:
  - {name: pro, agent: a, input: hi, claims: {plan: pro}, script: {a: [text: '{input}']}, expect: {text: On pro.}}
  - {name: none, agent: a, input: hi, script: {a: [text: '{input}']}, expect: {text: On unknown.}}";
    let (passed, output) = printed(site.command().arg("test").arg(site.write("claims.yaml", cases))).await;
    assert!(passed && output.ends_with("2 passed, 0 failed\n"), "{output}");
}
