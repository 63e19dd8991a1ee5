//! `execute`, in a sandbox and in a local shell.

use std::{fs, path::Path};

use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::*;

const SANDBOXES: &str = "
agents:
  boxed:
    model: mock:plain
    backend:
      type: sandbox
      root_dir: ../work
      max_memory_mb: 64
      max_output_bytes: 1000
      env: {GREETING: hello}
      mounts: [../mounted]
  careful:
    model: mock:plain
    backend: {type: sandbox, root_dir: ../work, routes: {/memories/: {type: store, namespace: [m]}}}
    interrupt_on: {execute: true}
  online:
    model: mock:plain
    backend: {type: sandbox, root_dir: ../work, network: true}
";

const LOCAL: &str = "
agents:
  local:
    model: mock:plain
    backend: {type: local_shell, root_dir: ../mounted}
  inheriting:
    model: mock:plain
    backend: {type: local_shell, root_dir: ../mounted, inherit_env: true}
";

async fn site(config: &str) -> Site {
    let mut site = Site::new(Engine::Sqlite, config).await;
    site.write("mounted/data", "shared data");
    site.env.push(("SERVER_SECRET".into(), "hunter2".into()));
    site
}

async fn sandboxes() -> Option<Rig> {
    needs("bwrap")?;
    Some(Rig::on(site(SANDBOXES).await).await)
}

#[tokio::test]
async fn an_agent_writes_a_script_and_runs_it_after_an_approval() {
    let Some(mut rig) = sandboxes().await else { return };
    let thread = rig.thread().await;
    let source = "echo $((6 * 7)) | tee answer; echo careful >&2; exit 3";
    let script =
        rig.mock.script([write("/sum.sh", source), execute("sh sum.sh"), read("/answer"), read("/workspace/answer")]);
    rig.ask(&thread, "careful", &script).await;
    let workspace = rig.site.folder.path().join("work/local").join(&thread);
    assert!(workspace.join("sum.sh").exists() && !workspace.join("answer").exists());

    rig.restart().await;
    let values = rig.approve(&rig.approval(&thread).await).await;

    let [ran, by_tool_path, by_shell_path] = outcomes(&values);
    assert_eq!(ran.ok(), "42\n[stderr] careful\n[exit code 3]");
    assert_eq!(values["messages"][4]["artifact"], json!({ "exit_code": 3, "truncated": false }));
    assert_eq!([by_tool_path.ok(), by_shell_path.ok()], ["@@ lines 1-1 of 1 @@\n42"; 2]);
    assert!(rig.mock.requests(&script)[0].to_string().contains("Commands cannot see `/memories/`"));
    let [elsewhere] = attempt(&rig, "boxed", json!({}), [execute("ls -A")]).await;
    assert_eq!(elsewhere.ok(), "[no output]\n[exit code 0]", "each thread has its own workspace");
}

#[tokio::test]
async fn what_an_approved_script_wrote_is_read_by_a_real_mcp_server() {
    let (Some(_), Some(program)) = (needs("bwrap"), needs("mcp-server-filesystem")) else { return };
    let config = json!({
        "mcp_servers": { "host": { "command": program, "args": ["../work"], "include_tools": ["read_*"] } },
        "agents": { "a": {
            "model": "mock:plain",
            "tools": ["host"],
            "backend": { "type": "sandbox", "root_dir": "../work" },
            "interrupt_on": { "execute": true },
        } },
    });
    let rig = Rig::on(site(&format!("{config:#}")).await).await;
    let thread = rig.thread().await;
    let product = rig.site.write("work/readme", "").with_file_name("local").join(&thread).join("product");
    let fetch = call("host_read_text_file", json!({ "path": product }));
    let script = rig.mock.script([write("/job.sh", "echo $((6 * 7)) > product"), execute("sh job.sh"), fetch, echo()]);
    rig.ask(&thread, "a", &script).await;
    assert!(!product.exists());

    assert_eq!(answer(&rig.approve(&rig.approval(&thread).await).await), "42\n");
}

#[tokio::test]
async fn a_command_has_none_of_the_servers_secrets_files_or_privileges() {
    let Some(rig) = sandboxes().await else { return };
    let folder = rig.site.folder.path().display();
    let places = format!("/ /usr /etc /dev /proc/sys/kernel/core_pattern {folder}/mounted /tmp /workspace");
    let [environment, visible, writable, capabilities, _, linked] = attempt(
        &rig,
        "boxed",
        json!({}),
        [
            execute("cat /proc/[0-9]*/environ | tr '\\0' '\\n' | sort -u"),
            execute(&format!("ls {folder}; cat {folder}/mounted/data")),
            execute(&format!("for place in {places}; do test -w $place && echo $place; done")),
            execute("grep ^Cap /proc/self/status | cut -f2 | sort -u"),
            execute(&format!("ln -s {folder}/config/test.yaml config")),
            read("/config"),
        ],
    )
    .await;

    environment.says("GREETING=hello");
    assert!(!environment.text.contains("hunter2") && !environment.text.contains("HARNESSD"), "{environment:?}");
    assert_eq!(visible.ok(), "mounted\nshared data\n[exit code 0]");
    assert_eq!(writable.ok(), "/tmp\n/workspace\n[exit code 0]");
    assert_eq!(capabilities.ok(), "0000000000000000\n[exit code 0]");
    linked.refused("outside the root");
}

#[tokio::test]
async fn the_network_is_there_only_if_it_is_allowed() {
    let (Some(rig), Some(_)) = (sandboxes().await, needs("bash")) else { return };
    let mock = rig.mock.url.trim_start_matches("http://").replace(':', "/");
    let connect = || [execute(&format!("bash -c ': </dev/tcp/{mock}'"))];

    attempt(&rig, "online", json!({}), connect()).await[0].says("[exit code 0]");
    attempt(&rig, "boxed", json!({}), connect()).await[0].says("[exit code 1]");
}

#[tokio::test]
async fn memory_output_and_time_are_limited() {
    let Some(rig) = sandboxes().await else { return };
    let allocate = |megabytes: u32| execute(&format!("dd if=/dev/zero of=/dev/null count=1 bs={megabytes}M"));
    let [modest, greedy, temporary, loud, slow, patient] = attempt(
        &rig,
        "boxed",
        json!({}),
        [
            allocate(8),
            allocate(100),
            execute("head -c 70M /dev/zero > /tmp/fill"),
            execute("seq 100000; echo last >&2"),
            call("execute", json!({ "command": "sleep 600", "timeout": 1 })),
            call("execute", json!({ "command": "true", "timeout": 3_601 })),
        ],
    )
    .await;

    modest.says("[exit code 0]");
    greedy.says("[exit code 1]");
    temporary.says("No space left");
    assert!(loud.ok().starts_with("1\n2\n") && loud.text.len() < 1_100, "{loud:?}");
    loud.says("100000\n[stderr] last");
    slow.says("[exit code 124]");
    patient.refused("timeout");
}

#[tokio::test]
async fn a_workspace_goes_when_its_thread_is_deleted_or_expires() {
    let Some(_) = needs("bwrap") else { return };
    let rig = Rig::on(site(&format!("runs: {{keep_events: 1}}{SANDBOXES}")).await).await;
    let (workspaces, thread) = (rig.site.folder.path().join("work/local"), rig.thread().await);
    let script =
        rig.mock.script([execute(&format!("mkdir a; ln -s {}/mounted a/link", rig.site.folder.path().display()))]);
    rig.ask(&thread, "boxed", &script).await;
    assert!(workspaces.join(&thread).join("a/link/data").exists());

    rig.delete(&format!("/threads/{thread}")).await.ok();
    assert!(!workspaces.join(&thread).exists() && rig.site.folder.path().join("mounted/data").exists());

    let temporary = rig.post("/runs/wait", json!({ "assistant_id": "boxed", "input": user(&script) })).await.ok();
    outcomes::<1>(&temporary)[0].says("[exit code 0]");
    eventually("no workspace is left", async || fs::read_dir(&workspaces).unwrap().next().is_none().then_some(()))
        .await;
}

/// A server to which file modes apply. Root passes over them, unless it gives up two capabilities.
pub(super) async fn node_bound_by_modes(site: &Site) -> Option<Node> {
    if !rustix::process::geteuid().is_root() {
        return Some(site.node().await);
    }
    let (usual, mut command) = (site.command(), tokio::process::Command::new(needs("setpriv")?));
    let variables = usual.as_std().get_envs().filter_map(|(name, value)| Some((name, value?)));
    command.current_dir(site.folder.path()).env_clear().envs(variables).kill_on_drop(true);
    command.args(["--bounding-set", "-dac_override,-dac_read_search", "--inh-caps", "-all"]);
    Some(Node::start(command.arg(usual.as_std().get_program()).args(["serve", "--listen", "127.0.0.1:0"])).await)
}

#[tokio::test]
async fn a_workspace_goes_whatever_its_modes_and_its_depth() {
    let Some(_) = needs("bwrap") else { return };
    let site = site(SANDBOXES).await;
    let Some(node) = node_bound_by_modes(&site).await else { return };
    let outside = site.folder.path().join("mounted");
    let mode_outside = fs::metadata(&outside).unwrap().permissions();
    let locked = format!(
        "mkdir -p a/b/c && touch a/f a/b/f a/b/c/f && ln -s {} a/link && chmod 0 a/b/c && chmod 111 a/b && chmod 555 a .",
        outside.display()
    );
    for command in [locked, format!("mkdir -p {}", "d/".repeat(300))] {
        let thread = node.thread().await;
        outcomes::<1>(&node.ask(&thread, "boxed", &site.mock.script([execute(&command)])).await)[0].says("code 0]");
        node.delete(&format!("/threads/{thread}")).await.ok();
        assert!(!site.folder.path().join("work/local").join(&thread).exists(), "{command}");
    }
    assert!(outside.join("data").exists());
    assert_eq!(fs::metadata(&outside).unwrap().permissions(), mode_outside);
}

#[tokio::test]
async fn directories_nested_without_end_give_an_error_and_not_a_crash() {
    let Some(rig) = sandboxes().await else { return };
    let calls = [execute(&format!("mkdir -p {}", "d/".repeat(300))), delete("/d"), glob("*")];
    let [_, deleted, searched] = attempt(&rig, "boxed", json!({}), calls).await;
    deleted.refused("nested too deeply");
    searched.says("No files");
}

/// A named pipe that a command and its children hold open. It reads to its end once all are gone.
pub(super) struct Lifeline(pipe::Receiver);

impl Lifeline {
    pub fn new(directory: &Path) -> Self {
        let path = directory.join("lifeline");
        fs::create_dir_all(directory).unwrap();
        fs::remove_file(&path).ok();
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        Self(pipe::OpenOptions::new().open_receiver(path).unwrap())
    }

    pub async fn held(&mut self) {
        with_timeout("the command to start", self.0.read_u8()).await.unwrap();
    }

    pub async fn released(mut self) {
        with_timeout("every process to end", self.0.read_to_end(&mut Vec::new())).await.unwrap();
    }
}

/// Ends a command by its own exit, a timeout and a cancel. `detach` is what starts its child.
async fn no_process_outlives_its_command(rig: &Rig, agent: &str, thread: &str, directory: &Path, detach: &str) {
    for (rest, timeout, cancels) in [("true", 600, false), ("sleep 600", 3, false), ("sleep 600", 600, true)] {
        let mut lifeline = Lifeline::new(directory);
        let command = format!("exec 3>lifeline; ({detach} sleep 600 &); echo >&3; {rest}");
        let script = rig.mock.script([call("execute", json!({ "command": command, "timeout": timeout }))]);
        let run = rig.begin(thread, agent, &script).await;
        lifeline.held().await;
        if cancels {
            rig.cancel(thread, &run, "interrupt").await;
        }
        lifeline.released().await;
        rig.join(thread, &run).await;
    }
}

#[tokio::test]
async fn the_whole_process_tree_of_a_sandbox_ends() {
    let Some(rig) = sandboxes().await else { return };
    let thread = rig.thread().await;
    let workspace = rig.site.folder.path().join("work/local").join(&thread);
    no_process_outlives_its_command(&rig, "boxed", &thread, &workspace, "setsid").await;
}

#[tokio::test]
async fn a_command_dies_with_the_server_and_is_not_run_again() {
    let Some(mut rig) = sandboxes().await else { return };
    let thread = rig.thread().await;
    let mut lifeline = Lifeline::new(&rig.site.folder.path().join("work/local").join(&thread));
    let script = rig.mock.script([execute("echo ran >> log; exec 3>lifeline; echo >&3; sleep 600"), read("/log")]);
    let run = rig.begin(&thread, "boxed", &script).await;
    lifeline.held().await;

    rig.restart().await;
    lifeline.released().await;

    let [command, log] = outcomes(&rig.join(&thread, &run).await);
    command.refused("outcome of this call is unknown");
    assert_eq!(log.ok(), "@@ lines 1-1 of 1 @@\nran");
}

#[tokio::test]
async fn without_bubblewrap_the_server_says_so_and_does_not_start() {
    let mut site = site(SANDBOXES).await;
    site.env.push(("PATH".into(), site.folder.path().display().to_string()));
    assert!(start_up_fault(&site).await.contains("`bwrap` is not on the PATH"));
}

#[tokio::test]
async fn a_local_shell_runs_in_its_directory_and_gets_the_environment_only_on_request() {
    let rig = Rig::on(site(LOCAL).await).await;
    let reply = || write("/show.sh", "cat data - ; echo \" $SERVER_SECRET.\"").and(execute("sh show.sh"));
    for (agent, expected) in [("local", "shared data ."), ("inheriting", "shared data hunter2.")] {
        let [shown] = outcomes(&rig.ask(&rig.thread().await, agent, &rig.mock.script([reply()])).await);
        shown.says(expected);
    }
    let directory = rig.site.folder.path().join("mounted");
    no_process_outlives_its_command(&rig, "local", &rig.thread().await, &directory, "").await;
}
