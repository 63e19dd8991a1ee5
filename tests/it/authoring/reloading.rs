//! A running server takes a new config.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use futures_util::future::join_all;
use rustix::process::Signal;

use super::*;

on_both_databases!(a_run_keeps_the_agent_that_it_started_with_and_the_next_gets_the_new_one);

async fn reload(rig: &Rig, yaml: &str) -> String {
    rig.site.configure(yaml);
    after_reload(&rig.node, || rig.node.signal(Signal::HUP)).await
}

fn system_prompts(mock: &Mock, script: &str) -> Vec<String> {
    let first_line = |request: &Value| text(&request["messages"][0]["content"]).lines().next().unwrap().to_owned();
    mock.requests(script).iter().map(first_line).collect()
}

async fn prompt_in_use(api: &Api, mock: &Mock) -> String {
    let script = mock.script([say("hi")]);
    run_to_end(api, "a", &script).await;
    system_prompts(mock, &script).remove(0)
}

fn agent_with(prompt: &str) -> String {
    format!("agents: {{a: {{model: 'mock:plain', system_prompt: {prompt}}}}}\n")
}

async fn a_run_keeps_the_agent_that_it_started_with_and_the_next_gets_the_new_one(engine: Engine) {
    let old = "agents:
  a: {model: 'mock:plain', system_prompt: Old., tools: [record], subagents: [{name: helper, description: Helps., system_prompt: Old helper.}]}
  gone: {model: 'mock:plain'}
  same: {model: 'mock:plain', tools: [record], interrupt_on: {record: true}}";
    let new = "agents:
  a: {model: 'mock:plain', system_prompt: New.}
  added: {model: 'mock:plain'}
  same: {model: 'mock:plain', tools: [record], interrupt_on: {record: true}}
crons: {yearly: {agent: added, schedule: '0 0 1 1 *', input: hi}}";
    let rig = Rig::start(engine, old).await;
    let (paused, _) = run_to_end(&rig, "same", &rig.mock.script([record("gated"), say("approved")])).await;
    let (thread, gate, inner) = (rig.thread().await, rig.mock.hold("k"), rig.mock.script([say("helped")]));
    let script = rig.mock.script([record("k"), task("helper", &inner), record("again"), say("done")]);
    let stream = rig.stream(&thread, json!({ "assistant_id": "a", "input": user(&script) })).await;
    gate.reached().await;

    assert_has(&reload(&rig, new).await, &["the config is reloaded", "a, added, gone"]);
    assert_eq!(prompt_in_use(&rig, &rig.mock).await, "New.");
    assert_eq!(answer(&rig.ask(&rig.thread().await, "added", "hi").await), "ok");
    rig.post("/runs/wait", json!({ "assistant_id": "gone", "input": user("hi") })).await.refused(422);
    let assistants = rig.post("/assistants/search", json!({ "graph_id": "added" })).await.ok();
    let crons = rig.post("/runs/crons/search", json!({})).await.ok();
    assert_eq!([assistants.as_array().unwrap().len(), crons.as_array().unwrap().len()], [1, 1]);

    gate.open();
    assert_eq!(answer(payloads(&stream.all().await, "values").last().unwrap()), "done");
    assert_eq!(
        [system_prompts(&rig.mock, &script), system_prompts(&rig.mock, &inner)],
        [vec!["Old."; 4], vec!["Old helper."]]
    );
    assert_eq!(answer(&rig.approve(&rig.approval(&paused).await).await), "approved");
    assert_eq!(sent(&rig.mock, ["k", "again", "gated"]), [1; 3]);
}

#[tokio::test]
async fn a_run_of_a_new_agent_is_left_to_the_node_that_has_reloaded() {
    let Some(engine) = Engine::postgres() else { return };
    let config = |agents| format!("runs: {{max_concurrent: 1}}\nagents: {{a: {{model: 'mock:plain'}}, {agents}}}");
    let mut rig = Rig::start(engine, &config("")).await;
    let behind = rig.site.node().await;
    reload(&rig, &config("new: {model: 'mock:plain'}")).await;
    // The node that has the agent is full, so only the other can take the next run from the queue.
    let (gate, [first, second]) = (Gate::default(), [rig.thread().await, rig.thread().await]);
    rig.begin(&first, "new", &rig.mock.script([say("first").held(&gate)])).await;
    gate.reached().await;
    let run = rig.begin(&second, "new", "hi").await;
    let was_taken = async || rig.run(&second, &run).await["status"] != "pending";
    eventually("the other node has taken it", async || was_taken().await.then_some(())).await;
    let stream = behind.rejoin(&second, &run, "-1").await;

    gate.open();
    assert_eq!(texts(&behind.join(&second, &run).await), ["hi", "ok"]);
    assert!(stream.all().await.iter().all(|frame| frame.event != "error"));

    // With no other node to leave it to, such a run fails at once.
    let later = json!({ "assistant_id": "new", "input": user("hi"), "after_seconds": 3600 });
    let doomed = text(&rig.post(&format!("/threads/{second}/runs"), later).await.ok()["run_id"]);
    rig.node.terminate().await;
    rig.site.database.execute("UPDATE runs SET not_before = 0; UPDATE threads SET queued_at = 0").await;
    assert_eq!(behind.join(&second, &doomed).await["__error__"]["error"], "AgentNotFoundError");
}

#[tokio::test]
async fn a_config_with_faults_changes_nothing_and_a_setting_that_needs_a_restart_is_named() {
    let rig = Rig::start(Engine::Sqlite, &agent_with("First.")).await;
    let log = reload(&rig, &agent_with("Second., tools: [recrod]")).await;
    assert_has(&log, &["the config is not reloaded", "test.yaml:1:", "`record`?"]);
    let key = format!("auth: {{keys: [{{identity: ann, digest: '{}'}}]}}", key_digest("k"));
    assert_has(&reload(&rig, &(agent_with("Third.") + key.as_str())).await, &["is not reloaded", "`auth` on or off"]);
    assert_eq!(prompt_in_use(&rig, &rig.mock).await, "First.");

    let log = reload(&rig, &(agent_with("Fourth.") + "listen: 127.0.0.1:0\nruns: {lease: 9}")).await;
    assert_has(&log, &["`listen` has changed, and that needs a restart", "`runs.lease` has changed"]);
    assert_eq!(prompt_in_use(&rig, &rig.mock).await, "Fourth.");
    assert!(!reload(&rig, &agent_with("Fifth.")).await.contains("restart"));
    let metrics = text(&rig.get("/metrics").await.ok());
    assert_eq!(metrics.lines().filter(|it| it.starts_with("harnessd_config_reloads") && it.ends_with(" 2")).count(), 2);
}

#[tokio::test]
async fn keys_and_who_may_use_an_agent_change_with_a_reload() {
    let config = |people: &[&str], may_use: &str| {
        let keys = people.iter().map(|name| json!({ "identity": name, "digest": key_digest(name) }));
        format!("{}auth: {}", agent_with("Hi."), json!({ "keys": Vec::from_iter(keys), "agents": { "a": [may_use] } }))
    };
    let rig = Rig::start(Engine::Sqlite, &config(&["ann", "bob"], "ann")).await;
    let statuses = async || {
        let ask = async |key| rig.with_header("x-api-key", key).get("/agents/a").await.status;
        [ask("ann").await, ask("bob").await, ask("eve").await]
    };
    assert_eq!(statuses().await, [200, 404, 401]);
    reload(&rig, &config(&["bob", "eve"], "eve")).await;
    assert_eq!(statuses().await, [401, 404, 200]);
    assert_has(&reload(&rig, &agent_with("Hi.")).await, &["is not reloaded"]);
    assert_eq!(rig.get("/agents/a").await.status, 401);
}

#[tokio::test]
async fn a_providers_limit_counts_the_calls_from_before_a_reload() {
    let config = |prompt| {
        let provider = "providers: {narrow: {api: openai-chat, base_url: '${MOCK_URL}/v1', max_concurrent: 1}}";
        format!(
            "{provider}\nagents: {{a: {{model: 'narrow:m', system_prompt: {prompt}}}, free: {{model: 'mock:plain'}}}}"
        )
    };
    let (rig, gate) = (Rig::start(Engine::Sqlite, &config("Old.")).await, Gate::default());
    rig.begin(&rig.thread().await, "a", &rig.mock.script([say("late").held(&gate)])).await;
    gate.reached().await;
    reload(&rig, &config("New.")).await;

    let (thread, script) = (rig.thread().await, rig.mock.script([say("next")]));
    let run = rig.begin(&thread, "a", &script).await;
    eventually("its call has begun", async || rig.calls(&thread, &run).await.pop()).await;
    run_to_end(&rig, "free", "hi").await;
    assert!(rig.mock.requests(&script).is_empty());
    gate.open();
    assert_eq!(answer(&rig.join(&thread, &run).await), "next");
}

#[tokio::test]
async fn watching_follows_each_way_of_saving_a_file() {
    let site = Site::new(Engine::Sqlite, &agent_with("{file: prompt.md}")).await;
    let prompt = site.write("config/prompt.md", "First.");
    let (node, beside) = (watching(&site).await, |name| prompt.with_file_name(name));
    let replace_by_rename = || fs::rename(site.write("config/.prompt.md.swp", "Renamed."), &prompt).unwrap();
    let link_elsewhere = || {
        std::os::unix::fs::symlink(site.write("elsewhere/target.md", "Linked."), beside("link")).unwrap();
        fs::rename(beside("link"), &prompt).unwrap();
    };
    let edits: [(&dyn Fn(), &str); 7] = [
        (&|| drop(site.write("config/prompt.md", "Other.")), "Other."),
        (&replace_by_rename, "Renamed."),
        (&link_elsewhere, "Linked."),
        (&|| drop(site.write("elsewhere/target.md", "\u{feff}Behind it.\r\n")), "Behind it."),
        // A fault, which is then mended by making the file that it names.
        (&|| site.configure(&agent_with("{file: next.md}")), "Behind it."),
        (&|| drop(site.write("config/next.md", "Made later.")), "Made later."),
        (&|| drop(site.write("config/more.yaml", "agents: {b: {model: 'mock:plain'}}")), "Made later."),
    ];
    for (edit, expected) in edits {
        after_reload(&node, edit).await;
        assert_eq!(prompt_in_use(&node, &site.mock).await, expected);
    }
    node.get("/agents/b").await.ok();
}

#[tokio::test]
async fn python_code_is_read_anew_even_if_its_size_and_time_are_the_same() {
    let Some(_) = needs("python3") else { return };
    let config =
        "tools: {version: {python: 'shop.tools:version'}}\nagents: {a: {model: 'mock:plain', tools: [version]}}";
    let site = Site::new(Engine::Sqlite, config).await;
    let write_code = |version| {
        let code = format!("def version():\n    'Says which it is.'\n    return '{version}'\n");
        let file = fs::File::open(site.write("config/shop/tools.py", &code)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    write_code("old");
    let node = watching(&site).await;
    after_reload(&node, || write_code("new")).await;
    let script = site.mock.script([call("version", json!({})), echo()]);
    assert_eq!(answer(&node.ask(&node.thread().await, "a", &script).await), "new");
}

/// An MCP server whose one tool gives its process id.
const MCP_SERVER: &str = r#"
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "pid", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
    }.get(request.get("method"))
    if "id" in request:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"#;

const RELOADS: usize = 100;

const PYTHON_HOSTS: usize = 2;

/// The Python hosts and the two MCP servers of one version.
const MOST_PROCESSES: usize = PYTHON_HOSTS + 2;

/// Large enough that an agent that is never freed would show.
const PROMPT_BYTES: usize = 1 << 20;

/// In each version the prompts, the Python code and one of two MCP servers differ.
fn write_version(site: &Site, version: usize) {
    // By a rename, since a host may start at any moment.
    let code = format!("def version():\n    'Says which it is.'\n    return '{version}'\n");
    fs::rename(site.write("next.py", &code), site.folder.path().join("config/shop.py")).unwrap();
    site.write("config/large.md", &format!("{version} {}", "x".repeat(PROMPT_BYTES)));
    site.configure(&format!(
        "
python: {{hosts: {PYTHON_HOSTS}}}
tools: {{version: {{python: 'shop:version'}}}}
mcp_servers:
  kept: {{command: python3, args: [-S, mcp.py]}}
  changed: {{command: python3, args: [-S, mcp.py, 'v{version}']}}
agents:
  a: {{model: 'mock:plain', system_prompt: v{version}, tools: [record, version, kept, changed]}}
  large: {{model: 'mock:plain', system_prompt: {{file: large.md}}}}"
    ));
}

#[tokio::test]
async fn a_hundred_reloads_under_load_lose_no_run_and_leak_nothing() {
    let Some(_) = needs("python3") else { return };
    let site = Site::new(Engine::Sqlite, "").await;
    site.write("config/mcp.py", MCP_SERVER);
    write_version(&site, 0);
    let rig = Rig::on(site).await;
    let tools = ["version", "kept_pid", "changed_pid"].map(|tool| call(tool, json!({})));
    let tools = tools.into_iter().reduce(Step::and).unwrap();
    // Gives the results of the three tools.
    let run_once = async || {
        let key = unique();
        let script = rig.mock.script([record(&key), tools.clone(), echo()]);
        let values = rig.ask(&rig.thread().await, "a", &script).await;
        let results: Vec<u32> = answer(&values).lines().map(|line| line.parse().expect(line)).collect();
        let prompts = system_prompts(&rig.mock, &script);
        assert_eq!((sent(&rig.mock, [&key]), &prompts), ([1], &vec![prompts[0].clone(); 3]));
        assert!(results[0] >= prompts[0][1..].parse().unwrap(), "{prompts:?} had the older code of {results:?}");
        results
    };
    let first = run_once().await;
    let descriptors = rig.node.open_files();

    let is_over = AtomicBool::new(false);
    let load = join_all([(); 2].map(async |()| {
        let mut runs = 0;
        while !is_over.load(Ordering::Relaxed) {
            assert_eq!(run_once().await[1], first[1], "the server that has not changed keeps its process");
            runs += 1;
        }
        runs
    }));
    let reloads = async {
        let mut memory = Vec::new();
        for version in 1..=RELOADS {
            write_version(&rig.site, version);
            assert_has(&after_reload(&rig.node, || rig.node.signal(Signal::HUP)).await, &["the config is reloaded"]);
            // Not `VmRSS`, which also counts the binary's pages. The kernel drops and reloads those as it likes.
            memory.push(rig.node.memory("RssAnon"));
        }
        is_over.store(true, Ordering::Relaxed);
        memory
    };
    let (runs, memory) = tokio::join!(load, reloads);

    let last = run_once().await;
    assert!(last[0] as usize == RELOADS && last[2] != first[2], "{last:?}");
    let runs = runs.iter().sum::<usize>() + 2;
    assert_eq!(list(&rig, "status=success&limit=1000").await.len(), runs.min(1000));
    let only_the_last_are_left = async || (rig.node.children().len() <= MOST_PROCESSES).then_some(());
    eventually("the old processes have ended", only_the_last_are_left).await;
    // The pools of the database and of the HTTP client have filled up.
    assert!(rig.node.open_files() < descriptors + 30, "{descriptors} became {}", rig.node.open_files());
    let [early, late] = [&memory[20..40], &memory[80..]].map(|part| *part.iter().min().unwrap());
    assert!(late < early + 20 * PROMPT_BYTES, "60 reloads took its memory from {early} to {late}");
}
