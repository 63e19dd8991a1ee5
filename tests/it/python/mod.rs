//! Python tools and hooks, with nothing but the standard library. `tests/deepagents/` has those that need LangChain.

mod hooks;
mod hosts;
mod tools;

use crate::support::*;

/// Every test's code begins with this. `record` is the mock's tool, so a test can count calls and hold them.
const PRELUDE: &str = r#"
import asyncio, json, os, signal, subprocess, sys, time, urllib.request

def record(key, **more):
    body = json.dumps({"key": key, "pid": os.getpid(), **more}).encode()
    request = urllib.request.Request(os.environ["MOCK_URL"] + "/tools/record", body, {"content-type": "application/json"})
    return urllib.request.urlopen(request).read().decode()
"#;

/// A site with this code as the module `shop`. `python` holds further settings of that section.
async fn site_with(code: &str, python: &str, config: &str) -> Option<Site> {
    needs("python3")?;
    let site = Site::new(Engine::Sqlite, &format!("python: {{pass_env: [MOCK_URL], {python}}}\n{config}")).await;
    site.write("config/shop.py", &format!("{PRELUDE}{code}"));
    Some(site)
}

/// A config whose agent `a` has the list `shop:tools`.
const LIST: &str = "tools: {all: {python: 'shop:tools'}}\nagents: {a: {model: 'mock:plain', tools: [all]}}";

/// The message that answers one call of agent `a`.
async fn result_of(rig: &Rig, tool: &str, args: Value) -> Value {
    let mut values = rig.ask(&rig.thread().await, "a", &rig.mock.script([call(tool, args), say("done")])).await;
    assert_eq!(answer(&values), "done");
    values["messages"][2].take()
}

async fn success(rig: &Rig, tool: &str, args: Value) -> String {
    let result = result_of(rig, tool, args).await;
    assert_eq!(result["status"], "success", "{result}");
    text(&result["content"])
}

async fn error(rig: &Rig, tool: &str, args: Value) -> String {
    let result = result_of(rig, tool, args).await;
    assert_eq!(result["status"], "error", "{result}");
    text(&result["content"])
}
