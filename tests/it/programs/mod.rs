//! Programs that models and authors write, as docs/programs.md has them.

mod calls;
mod limits;
mod waits;
mod workflows;

use crate::support::*;

/// `record`, `refund` and `export` write to the mock's ledger.
const CONFIG: &str = "
public_url: https://agents.example.com
tools:
  refund: {description: Refund., parameters: {type: object}, http: {url: '${MOCK_URL}/tools/record'}}
  get-order:
    description: Get an order.
    parameters: {type: object, properties: {id: {type: integer}, fields: {type: array, items: {enum: [a, b]}}}, required: [id]}
    command: {argv: [echo, '{\"id\": {id}, \"total\": 5}']}
  export:
    description: Export.
    parameters: {type: object}
    http: {url: '${MOCK_URL}/tools/record', headers: {x-callback: '{callback_url}'}}
    callback: {timeout: 7200}
agents:
  analyst:
    model: mock:plain
    tools: [record, blob, fail, refund, get-order, export, ask_user, sleep]
    interrupt_on: {refund: true}
    permissions: [{operations: [write], paths: [/locked/**], mode: deny}]
    middleware:
      - interpreter: {tools: [record, blob, fail, refund, get-order, export, ask_user, sleep, read_file, write_file]}
";

async fn start(engine: Engine, more: &str) -> Rig {
    Rig::start(engine, &format!("{CONFIG}{more}")).await
}

fn eval(code: &str) -> Step {
    call("eval", json!({ "code": code }))
}

/// A new thread on which an agent runs this code and then repeats its result, and what the run gave.
async fn run_as(rig: &Rig, agent: &str, code: &str) -> (String, Value) {
    let thread = rig.thread().await;
    let values = rig.ask(&thread, agent, &rig.mock.script([eval(code), echo()])).await;
    (thread, values)
}

async fn run(rig: &Rig, code: &str) -> (String, Value) {
    run_as(rig, "analyst", code).await
}

async fn result_of(rig: &Rig, code: &str) -> String {
    answer(&run(rig, code).await.1)
}

/// The process ids of a node's interpreters that have not ended.
fn interpreters(node: &Node) -> Vec<u32> {
    let command = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    node.children().into_iter().filter(|pid| command(pid).contains("--as-interpreter")).collect()
}

fn kill(pid: u32) {
    let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
}
