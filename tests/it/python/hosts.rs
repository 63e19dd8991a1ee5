//! A host that goes wrong costs its calls and nothing else, and none outlives its server.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const CODE: &str = r#"
import re

def act(key: str, how: str = ""):
    "Records its call, and then misbehaves."
    record(key, child=subprocess.Popen(["sleep", "600"]).pid if how == "parent" else None)
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if how in ("hang", "parent"):
        re.match("(a+)+b", "a" * 100)  # It holds the GIL for ever.
    if how == "eat":
        eaten = []
        while True:
            eaten.append(bytearray(1 << 20))
    if how in ("rubbish", "flood"):
        while True:
            for descriptor in range(3, 10):
                try:
                    os.write(descriptor, b"\xff{]\n" if how == "rubbish" else b"x" * 65536)
                except OSError:
                    pass
    if how == "then":
        record(key + " went on")
    return "acted"

async def wait(key: str):
    "Waits for ever."
    try:
        await asyncio.to_thread(record, key)
        await asyncio.Event().wait()
    finally:
        record(key + " cleaned up")

tools = [act, wait]
"#;

fn act(key: &str, how: &str) -> Step {
    call("act", json!({ "key": key, "how": how }))
}

/// The process that made the first call with this key, or with `child` the one that it started.
async fn process_of(rig: &Rig, key: &str, field: &str) -> Pid {
    let id = eventually("the call is made", async || rig.mock.ledger(key).first()?.args[field].as_i64()).await;
    Pid::from_raw(id.try_into().unwrap()).unwrap()
}

async fn ended(process: Pid) {
    let status = || std::fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid())).unwrap_or_default();
    eventually("a process has ended", async || (!status().contains("VmRSS")).then_some(())).await;
}

#[tokio::test]
async fn a_host_that_goes_wrong_costs_only_its_own_call() {
    let config = "tools: {act: {python: 'shop:act'}, brief: {python: 'shop:act', timeout: 2}}
agents: {a: {model: 'mock:plain', tools: [act, brief], middleware: [{tool_retry: {initial_delay: 0, retry_on: [effect]}}]}}";
    let Some(site) = site_with(CODE, "max_memory_mb: 256", config).await else { return };
    let rig = Rig::on(site).await;
    let (thread, gate) = (rig.thread().await, rig.mock.hold("bystander"));
    let bystander = rig.begin(&thread, "a", &rig.mock.script([act("bystander", ""), echo()])).await;
    gate.reached().await;

    for (tool, how, cause) in [
        ("act", "die", "SIGKILL). It may have had an effect"),
        ("brief", "hang", "timed out after 2s"),
        ("act", "rubbish", "no answer. It may have had an effect"),
        ("act", "flood", "over 16 MiB"),
        ("act", "eat", "MemoryError"),
    ] {
        let result = error(&rig, tool, json!({ "key": how, "how": how })).await;
        assert!(result.contains(cause), "{result}");
        assert_eq!(success(&rig, "act", json!({ "key": "next" })).await, "acted");
        assert_eq!(rig.mock.ledger(how).len(), 1, "{how} was repeated");
        if how != "eat" {
            ended(process_of(&rig, how, "pid").await).await;
        }
    }
    gate.open();
    assert_eq!(answer(&rig.join(&thread, &bystander).await), "acted");
    assert_eq!(rig.mock.ledger("bystander").len(), 1);
}

#[tokio::test]
async fn slow_calls_hold_up_no_other_even_when_they_share_hosts() {
    let Some(site) = site_with(CODE, "hosts: 2, max_memory_mb: 128", LIST).await else { return };
    let rig = Rig::on(site).await;
    let (thread, gate) = (rig.thread().await, rig.mock.hold("slow"));
    let many = (1..60).fold(act("slow", ""), |step, _| step.and(act("slow", "")));
    let run = rig.begin(&thread, "a", &rig.mock.script([many, echo()])).await;
    gate.reached_by(60).await;
    assert_eq!(success(&rig, "act", json!({ "key": "quick" })).await, "acted");
    gate.open();
    assert_eq!(answer(&rig.join(&thread, &run).await), ["acted"; 60].join("\n"));
    let hosts: std::collections::BTreeSet<_> =
        rig.mock.ledger("slow").iter().map(|call| call.args["pid"].to_string()).collect();
    assert_eq!(hosts.len(), 2);
}

#[tokio::test]
async fn a_cancel_stops_a_call_and_spares_those_on_its_host() {
    let Some(site) = site_with(CODE, "hosts: 1", LIST).await else { return };
    let rig = Rig::on(site).await;
    let begin = async |step: Step, key: &str| {
        let thread = rig.thread().await;
        let run = rig.begin(&thread, "a", &rig.mock.script([step, echo()])).await;
        (thread, run, process_of(&rig, key, "pid").await)
    };
    let (spared_gate, blocked_gate) = (rig.mock.hold("spared"), rig.mock.hold("blocked"));
    let (spared_thread, spared_run, host) = begin(act("spared", ""), "spared").await;

    let (thread, run, _) = begin(call("wait", json!({ "key": "async" })), "async").await;
    rig.cancel(&thread, &run, "interrupt").await;
    assert_eq!(process_of(&rig, "async cleaned up", "pid").await, host);

    // A thread that is blocked cannot stop, so its host is replaced. It is ended only when it has no other call.
    let (thread, run, _) = begin(act("blocked", "then"), "blocked").await;
    rig.cancel(&thread, &run, "interrupt").await;
    eventually("another host takes the calls", async || {
        let key = unique();
        success(&rig, "act", json!({ "key": key })).await;
        (process_of(&rig, &key, "pid").await != host).then_some(())
    })
    .await;
    spared_gate.open();
    assert_eq!(answer(&rig.join(&spared_thread, &spared_run).await), "acted");
    ended(host).await;
    blocked_gate.open();
    assert!(rig.mock.ledger("blocked went on").is_empty());
}

#[tokio::test]
async fn no_host_outlives_its_server_and_its_call_is_not_repeated() {
    let Some(site) = site_with(CODE, "", &format!("runs: {{shutdown_grace: 0}}\n{LIST}")).await else { return };
    let mut rig = Rig::on(site).await;
    for signal in [Signal::KILL, Signal::TERM] {
        let (key, thread) = (unique(), rig.thread().await);
        let run = rig.begin(&thread, "a", &rig.mock.script([act(&key, "parent"), echo()])).await;
        let (host, child) = (process_of(&rig, &key, "pid").await, process_of(&rig, &key, "child").await);
        rig.node.signal(signal);
        rig.node.exited().await;
        ended(host).await;
        ended(child).await;
        rig.node = rig.site.node().await;
        assert!(answer(&rig.join(&thread, &run).await).contains("outcome of this call is unknown"));
        assert_eq!(rig.mock.ledger(&key).len(), 1);
    }
}

#[tokio::test]
async fn a_host_that_dies_while_idle_or_cannot_start_is_replaced_when_it_can_be() {
    let Some(site) = site_with(CODE, "hosts: 1", LIST).await else { return };
    let rig = Rig::on(site).await;
    success(&rig, "act", json!({ "key": "first" })).await;
    rig.site.write("config/shop.py", "import os; os._exit(7)");
    kill_process(process_of(&rig, "first", "pid").await, Signal::KILL).unwrap();
    eventually("the server has noticed", async || rig.node.log().contains("a Python host is gone").then_some(())).await;
    let refusal = error(&rig, "act", json!({ "key": "second" })).await;
    assert!(refusal.starts_with("The tool did not run") && refusal.contains("exit status: 7"), "{refusal}");

    rig.site.write("config/shop.py", "raise ImportError('half deployed')");
    assert!(error(&rig, "act", json!({ "key": "second" })).await.contains("no longer loads"));
    rig.site.write("config/shop.py", &format!("{PRELUDE}{CODE}"));
    assert_eq!(success(&rig, "act", json!({ "key": "second" })).await, "acted");
}

#[tokio::test]
async fn one_owners_blocking_code_leaves_a_host_for_the_others() {
    let code = "async def blocks(key: str):\n    'Blocks the event loop.'\n    return record(key)\ntools = [blocks]";
    let keys = ["ann", "bob"].map(|name| format!("{{identity: {name}, digest: '{}'}}", key_digest(name))).join(", ");
    let Some(site) = site_with(code, "hosts: 3", &format!("auth: {{keys: [{keys}]}}\n{LIST}")).await else { return };
    let rig = Rig::on(site).await;
    let [ann, bob] = ["ann", "bob"].map(|key| rig.with_header("x-api-key", key));
    let (blocks, gate) = (|key: &str| call("blocks", json!({ "key": key })), rig.mock.hold("slow"));
    let many = (1..6).fold(blocks("slow"), |step, _| step.and(blocks("slow")));
    let thread = ann.thread().await;
    let run = ann.begin(&thread, "a", &rig.mock.script([many, say("done")])).await;
    gate.reached_by(2).await;
    let values = bob.ask(&bob.thread().await, "a", &rig.mock.script([blocks("quick"), echo()])).await;
    assert_eq!((answer(&values), rig.mock.ledger("slow").len()), ("recorded quick".into(), 2));
    gate.open();
    assert_eq!(answer(&ann.join(&thread, &run).await), "done");
}

#[tokio::test]
async fn no_call_goes_to_a_host_that_is_still_stuck_in_a_cancelled_one() {
    let Some(site) = site_with(CODE, "hosts: 1", LIST).await else { return };
    let rig = Rig::on(site).await;
    let thread = rig.thread().await;
    let run = rig.begin(&thread, "a", &rig.mock.script([act("stuck", "hang")])).await;
    let host = process_of(&rig, "stuck", "pid").await;
    let status = || std::fs::read_to_string(format!("/proc/{}/stat", host.as_raw_pid())).unwrap();
    let user_ticks = || status().split(' ').nth(13).unwrap().parse::<u64>().unwrap();
    let before = user_ticks();
    eventually("it is spinning", async || (user_ticks() > before + 10).then_some(())).await;
    rig.cancel(&thread, &run, "interrupt").await;
    assert_eq!(success(&rig, "act", json!({ "key": "next" })).await, "acted");
    assert_ne!(process_of(&rig, "next", "pid").await, host);
}
