//! Middleware whose hooks are Python functions.

use super::*;

const POLICY: &str = r#"
def note(run):
    return {"update": {"seen": [run["hook"]]}}

before_agent = before_model = after_model = after_agent = note

async def before_tool(run):
    key = run["tool_call"]["args"]["key"]
    if key == "crash":
        os._exit(1)
    if key == "hang":
        time.sleep(600)
    return {"refuse": "not that one"} if key == "bad" else {"ask": "Sure?"} if key == "doubt" else note(run)

def after_tool(run):
    return {**note(run), "result": run["result"]["content"].upper()}
"#;

const CONFIG: &str = "
agents:
  a:
    model: mock:plain
    tools: [record]
    state: {seen: {reducer: append}}
    middleware: [{python: {name: policy, module: shop, timeout: 5}}]";

#[tokio::test]
async fn all_six_hooks_are_called_and_one_that_fails_refuses() {
    let Some(site) = site_with(POLICY, "", CONFIG).await else { return };
    let rig = Rig::on(site).await;
    let values = rig.ask(&rig.thread().await, "a", &rig.mock.script([record("good"), echo()])).await;
    assert_eq!(answer(&values), "RECORDED GOOD");
    let seen = "before_agent before_model after_model before_tool after_tool before_model after_model after_agent";
    assert_eq!(values["seen"], json!(Vec::from_iter(seen.split(' '))));

    for (key, cause) in [("bad", "not that one"), ("crash", "process was lost"), ("hang", "timed out")] {
        assert!(error(&rig, "record", json!({ "key": key })).await.contains(cause));
        assert!(rig.mock.ledger(key).is_empty());
    }
    let thread = rig.thread().await;
    rig.ask(&thread, "a", &rig.mock.script([record("doubt"), echo()])).await;
    assert_eq!(answer(&rig.approve(&rig.approval(&thread).await).await), "RECORDED DOUBT");
}

#[tokio::test]
async fn a_module_without_sound_hooks_is_a_fault() {
    for (code, fault) in [
        ("def check(run): ...", "has no hook"),
        ("def before_tool(run): ...\ndef after_tools(run): ...", "name it `after_tool`"),
        ("def before_tool(state, runtime): ...", "one parameter"),
    ] {
        let Some(site) = site_with(code, "", CONFIG).await else { return };
        assert!(printed(site.command().arg("check")).await.unwrap_err().contains(fault));
    }
}
