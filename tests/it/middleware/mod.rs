//! The middleware that an agent lists: the optional built-in ones, and a user's own.

mod asking;
mod hooks;
mod limits;
mod pii;
mod requests;
mod retries;
mod rubric;

use crate::support::*;

/// An agent's config, with the mock's model and tools and these middleware.
fn agent(name: &str, middleware: &str, more: &str) -> String {
    format!("  {name}: {{model: 'mock:plain', tools: [record, blob, fail], middleware: [{middleware}], {more}}}\n")
}

async fn rig_of(agents: &[String]) -> Rig {
    Rig::start(Engine::Sqlite, &format!("agents:\n{}", agents.concat())).await
}

/// The result of a run on a new thread.
async fn play<const N: usize>(rig: &Rig, agent: &str, steps: [Step; N]) -> Value {
    rig.ask(&rig.thread().await, agent, &rig.mock.script(steps)).await
}

/// A failed run's error, as `kind: message`.
#[track_caller]
fn failure(values: &Value) -> String {
    assert!(values.get("__error__").is_some(), "{values}");
    format!("{}: {}", text(&values["__error__"]["error"]), text(&values["__error__"]["message"]))
}

#[tokio::test]
async fn faults_in_middleware_are_all_found_before_the_server_starts() {
    let cases = [
        ("model_call_limit", "this limits nothing"),
        ("{tool_call_limit: {run_limit: 3, thread_limit: 2}}", "above `thread_limit`"),
        ("{tool_call_limit: {tool_name: recrod, run_limit: 3}}", "did you mean `record`?"),
        ("{tool_retry: {retry_on: ['(']}}", "unclosed group"),
        ("{model_retry: {retry_on: [transeint]}}", "did you mean `transient`?"),
        ("{model_fallback: {models: ['mokc:m']}}", "did you mean `mock`?"),
        ("{pii: {pii_type: phone}}", "give `phone` a `detector`"),
        ("{pii: {pii_type: ip}}, {PIIMiddleware: {pii_type: ip}}", "`PIIMiddleware[ip]` is listed twice"),
        ("{tool_search: {searchable_tools: ['*']}}", "would hide `call_tool` too"),
        ("{rubric: {model: 'mock:m', tools: [record]}}", "a grader cannot have `record`"),
        ("{script: {name: s, source: 'fn before_model(run) { let }'}}", "line 1 of the script"),
        ("{script: {name: s, source: 'fn befor_tool(run) {}'}}", "`befor_tool` is no hook"),
        ("{script: {name: s, file: absent.rhai}}", "cannot read absent.rhai"),
        ("{webhook: {name: w, url: '${MOCK_URL}', hooks: []}}", "`w` has no hook"),
        ("{webhook: {name: w, url: '${MOCK_URL}', hooks: [before_tool], tools: [blbo]}}", "did you mean `blob`?"),
    ];
    let agents: String =
        cases.iter().enumerate().map(|(at, (middleware, _))| agent(&format!("a{at}"), middleware, "")).collect();
    let site = Site::new(Engine::Sqlite, &format!("agents:\n{agents}")).await;
    let said = String::from_utf8(site.command().arg("check").output().await.unwrap().stderr).unwrap();
    for (at, (_, fault)) in cases.iter().enumerate() {
        let (_, rest) = said.split_once(&format!("test.yaml:{}:", at + 2)).unwrap_or_else(|| panic!("{fault}: {said}"));
        assert!(rest.split("test.yaml").next().unwrap().contains(fault), "{fault}: {said}");
    }
}
