//! The commands that are clients of a server, and those that print for other programs.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use crate::{files::noise, support::*};

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// A command whose input and output are pipes.
struct Session {
    process: Child,
    seen: Vec<u8>,
}

impl Session {
    fn start(command: &mut Command) -> Self {
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { process, seen: Vec::new() }
    }

    async fn send(mut self, input: &str) -> Self {
        self.process.stdin.as_mut().unwrap().write_all(input.as_bytes()).await.unwrap();
        self
    }

    async fn shown(mut self, text: &str) -> Self {
        while !String::from_utf8_lossy(&self.seen).contains(text) {
            let read =
                with_timeout(text, self.process.stdout.as_mut().unwrap().read_buf(&mut self.seen)).await.unwrap();
            assert!(read > 0, "it ended without showing {text:?}: {}", String::from_utf8_lossy(&self.seen));
        }
        self
    }

    fn interrupt(&self) {
        kill_process(Pid::from_raw(self.process.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
    }

    async fn end(mut self) -> Ran {
        drop(self.process.stdin.take());
        let output = with_timeout("the command to end", self.process.wait_with_output()).await.unwrap();
        let [out, err] =
            [[self.seen, output.stdout].concat(), output.stderr].map(|text| String::from_utf8(text).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }
}

fn client(rig: &Rig, args: &[&str]) -> Session {
    Session::start(harnessd(rig.site.folder.path()).args(args).args(["--url", &rig.url]))
}

async fn ran(rig: &Rig, args: &[&str]) -> Ran {
    client(rig, args).end().await
}

#[tokio::test]
async fn run_prints_only_the_answer_and_its_exit_code_tells_endings_apart() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let script = rig.mock.script([say("working").and(record("k")), say("all done")]);
    let done = client(&rig, &["run", "basic"]).send(&script).await.end().await.exited(0);
    assert_eq!((&*done.out, &*done.err), ("all done\n", "● record key=\"k\"\n  ✓ record: recorded k\n"));

    let script = rig.mock.script([say("never").failing(400, 9)]);
    let failed = ran(&rig, &["run", "basic", &script, "--json"]).await.exited(1).json();
    assert_eq!((&failed["status"], &failed["error"]["error"]), (&json!("failed"), &json!("ModelError")));

    let thread = text(&failed["thread_id"]);
    let script = rig.mock.script([record("gated"), say("thanks")]);
    let waiting = ran(&rig, &["run", "guarded", &script, "--json", "--thread", &thread]).await.exited(3).json();
    assert_eq!(waiting["approvals"], json!([rig.approval(&thread).await]));

    assert!(ran(&rig, &["run", "basik", "hi"]).await.exited(1).err.contains("basik"));
    ran(&rig, &["run", "basic", "hi", "--context", "[]"]).await.exited(2);
}

#[tokio::test]
async fn run_sends_what_is_piped_after_its_message() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let sent = async |session: Session| {
        let thread = text(&session.end().await.exited(0).json()["thread_id"]);
        texts(&rig.values(&thread).await).remove(0)
    };
    let run = || client(&rig, &["run", "basic", "Explain:", "--json"]);
    assert_eq!(sent(run().send("\u{feff}a log\n").await).await, "Explain:\n\na log\n");
    assert_eq!(sent(run()).await, "Explain:");
    assert!(run().send("\0\0").await.end().await.exited(1).err.contains("--file"));

    let (silent, _kept_open) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut as_node_starts_it = harnessd(rig.site.folder.path());
    as_node_starts_it.args(["run", "basic", "hi", "--url", &rig.url]).stdin(std::os::fd::OwnedFd::from(silent));
    assert_eq!(with_timeout("the run", as_node_starts_it.output()).await.unwrap().stdout, b"ok\n");
}

#[tokio::test]
async fn files_are_attached_put_listed_and_got() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (here, binary) = (rig.site.folder.path(), noise(1, 300_000));
    std::fs::write(here.join("a b#.bin"), &binary).unwrap();
    rig.site.write("notes/n.txt", "noted");

    let attached = ran(&rig, &["run", "basic", "Look.", "--json", "-f", "a b#.bin", "--file", "notes/n.txt"]).await;
    let thread = text(&attached.exited(0).json()["thread_id"]);
    assert_eq!(texts(&rig.values(&thread).await)[0], "Look.\n\nAttached files: /a b#.bin, /n.txt");
    let files = async |args: &[&str]| ran(&rig, &[&["files", args[0], &thread], &args[1..]].concat()).await;

    files(&["put", "notes/n.txt", "/in/"]).await.exited(0);
    client(&rig, &["files", "put", &thread, "-", "/in/piped"]).send("piped").await.end().await.exited(0);
    let listed = files(&["ls"]).await.exited(0).out;
    assert!(listed.starts_with("      300000  20") && listed.contains("  /in/\n"), "{listed}");
    assert_eq!(files(&["ls", "/in", "-R", "--json"]).await.json()[1]["path"], "/in/piped");

    assert!(files(&["get", "/a b#.bin"]).await.exited(1).err.contains("exists"));
    files(&["get", "/a b#.bin", "notes"]).await.exited(0);
    assert!(std::fs::read(here.join("notes/a b#.bin")).unwrap() == binary);
    assert_eq!(files(&["get", "/in/piped", "-"]).await.exited(0).out, "piped");
    files(&["get", "/in"]).await.exited(0);
    assert_eq!(tar::Archive::new(std::fs::File::open(here.join("in.tar")).unwrap()).entries().unwrap().count(), 2);
    assert!(files(&["get", "/missing"]).await.exited(1).err.contains("404") && !here.join("missing").exists());

    assert!(ran(&rig, &["run", "basic", "hi", "-f", "nowhere"]).await.exited(1).err.contains("cannot read nowhere"));
    let chat = client(&rig, &["chat", "basic", "--thread", &thread, "-f", "in.tar"]).send("one\ntwo\n").await;
    chat.end().await.exited(0);
    assert_eq!(texts(&rig.values(&thread).await)[2..], ["one\n\nAttached files: /in.tar", "ok", "two", "ok"]);
}

#[tokio::test]
async fn approvals_are_listed_shown_and_decided() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let mut ids = Vec::new();
    for key in ["yes", "no", "later", "reviewed"] {
        let thread = rig.thread().await;
        rig.ask(&thread, "guarded", &rig.mock.script([record(key), echo()])).await;
        ids.push(text(&rig.approval(&thread).await["approval_id"]));
    }
    let listed = ran(&rig, &["approvals", "list"]).await.exited(0).out;
    let first = listed.lines().nth(1).unwrap();
    assert!(first.starts_with(&ids[0]) && first.ends_with("guarded  record key=\"yes\""), "{listed}");

    assert_eq!(ran(&rig, &["approvals", "approve", &ids[0], "--wait"]).await.exited(0).out, "recorded yes\n");
    let rejected = ran(&rig, &["approvals", "reject", &ids[1], "-m", "too dear", "--wait", "--json"]).await.exited(0);
    assert!(text(&rejected.json()["answer"]).contains("too dear") && rig.mock.ledger("no").is_empty());
    assert!(ran(&rig, &["approvals", "approve", &ids[1]]).await.exited(1).err.contains("409"));
    let shown = ran(&rig, &["approvals", "show", &ids[1]]).await.exited(0).out;
    assert!(shown.contains("decided by local: reject") && shown.contains("key: no"), "{shown}");

    assert!(ran(&rig, &["approvals", "review", "--json"]).await.exited(1).err.contains("no `--json`"));
    client(&rig, &["approvals", "review"]).send("l\napprove\n").await.end().await.exited(0);
    let pending = ran(&rig, &["approvals", "list", "--json"]).await.exited(0).json();
    assert_eq!(pending, json!([rig.get(&format!("/approvals/{}", ids[2])).await.ok()]));
}

#[tokio::test]
async fn chat_takes_all_four_decisions_and_asks_again_after_a_wrong_answer() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let calls = record("approved").and(record("original")).and(record("rejected")).and(record("answered"));
    let script = rig.mock.script([calls, echo()]);
    let typed = format!("{script}\n\nmaybe\na\ne\nedited\nr\nnot today\ns\nby hand\n");
    let chat = client(&rig, &["chat", "guarded"]).send(&typed).await.end().await.exited(0).out;

    let keys = ["approved", "original", "edited", "rejected", "answered"];
    assert_eq!(keys.map(|key| rig.mock.ledger(key).len()), [1, 0, 1, 0, 0], "{chat}");
    assert!(chat.contains("They said: not today\nby hand\n"), "{chat}");
}

#[tokio::test]
async fn chat_shows_a_diff_and_a_later_chat_learns_who_was_first_to_decide() {
    let rig =
        Rig::start(Engine::Sqlite, "agents: {editor: {model: 'mock:plain', interrupt_on: {edit_file: true}}}").await;
    let script = rig.mock.script([
        call("write_file", json!({ "file_path": "/a", "content": "same\nold\n" })),
        call("edit_file", json!({ "file_path": "/a", "old_string": "old", "new_string": "new" })),
        say("edited"),
    ]);
    let chat = client(&rig, &["chat"]).send(&format!("{script}\nl\n")).await.end().await.exited(0).out;
    assert!(chat.contains("│    same\n│   -old\n│   +new\n"), "{chat}");

    let thread = chat.split_whitespace().next_back().unwrap();
    let chat = client(&rig, &["chat", "--thread", thread]).shown("[a]pprove").await;
    rig.approve(&rig.approval(thread).await).await;
    let chat = chat.send("r\n\n").await.end().await.exited(0).out;
    assert!(chat.contains("was decided by local: approve") && chat.matches("edited\n").count() == 1, "{chat}");
}

#[tokio::test]
async fn no_text_of_a_model_or_a_tool_reaches_the_terminal_as_an_escape() {
    const TRICK: &str = "a\x1b]0;title\x07\x1b[2J\r\u{9b}2J\u{202e}\x08z";
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let script = || {
        let delegated = rig.mock.script([call("blob", json!({ "size": 3 })), say(TRICK)]);
        let tricks = say(TRICK).thinking(TRICK).and(call(TRICK, json!({ TRICK: TRICK })));
        rig.mock.script([tricks.and(task("general-purpose", &delegated)), record(TRICK), say(TRICK)])
    };
    let chat = client(&rig, &["chat", "guarded"]).send(&format!("{}\ne\n\n", script())).await.end().await.exited(0);
    assert!(chat.out.contains("  general-purpose │ ● blob size=3\n"), "{}", chat.out);
    assert_eq!(rig.mock.ledger(TRICK).len(), 1, "an edit that changes nothing keeps the argument");
    let exact = ran(&rig, &["run", "basic", &script(), "--json"]).await.exited(0);
    assert_eq!(exact.json()["answer"], TRICK);

    let plain = ran(&rig, &["run", "basic", &script()]).await.exited(0);
    let listed = ran(&rig, &["approvals", "list", "--status", "all"]).await.exited(0);
    for Ran { out, err, .. } in [chat, exact, plain, listed, ran(&rig, &["run", TRICK, "hi"]).await] {
        let all = [out, err].concat();
        assert!(all.contains("\\u001b]0;title"), "{all}");
        assert!(!all.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{all:?}");
    }
}

#[tokio::test]
async fn ctrl_c_cancels_the_run_and_a_chat_goes_on() {
    let (rig, gate) = (Rig::start(Engine::Sqlite, AGENTS).await, Gate::default());
    let endless = rig.mock.script([say("started never").held_after(1, &gate)]);
    let run = client(&rig, &["run", "basic", &endless, "--json"]);
    gate.reached().await;
    run.interrupt();
    let cancelled = run.end().await.exited(130).json();
    assert_eq!(rig.run(&text(&cancelled["thread_id"]), &text(&cancelled["run_id"])).await["status"], "interrupted");

    let chat = client(&rig, &["chat", "basic"]).send(&format!("{endless}\n")).await.shown("started").await;
    chat.interrupt();
    let chat = chat.shown("Cancelled.").await.send(&format!("{}\n", rig.mock.script([say("still here")]))).await;
    assert!(chat.end().await.exited(0).out.contains("still here"));
}

#[tokio::test]
async fn a_stream_is_rejoined_after_the_server_restarts() {
    let (mut rig, gate) = (Rig::start(Engine::Sqlite, AGENTS).await, Gate::default());
    let script = rig.mock.script([say("first").and(record("k")), say("second ends").held_after(1, &gate)]);
    let chat = client(&rig, &["chat", "basic"]).send(&format!("{script}\n")).await.shown("second").await;

    rig.node.kill().await;
    let chat = chat.shown("Reconnecting").await;
    gate.open();
    let address = rig.url.trim_start_matches("http://");
    rig.node = Node::start(rig.site.command().args(["serve", "--listen", address])).await;

    let chat = chat.end().await.exited(0).out;
    assert_eq!(
        ["first", "● record", "written again", "second ends"].map(|text| chat.matches(text).count()),
        [1; 4],
        "{chat}"
    );
}

#[tokio::test]
async fn a_key_comes_from_the_flag_or_the_variable_and_failures_name_their_remedy() {
    const KEY: &str = "an-admin-key-for-this-test";
    let mut site = Site::new(Engine::Sqlite, AGENTS).await;
    site.env.push(("HARNESSD_ADMIN_KEY".into(), KEY.into()));
    let mut rig = Rig::on(site).await;

    assert!(ran(&rig, &["approvals", "list"]).await.exited(1).err.contains("HARNESSD_API_KEY"));
    ran(&rig, &["approvals", "list", "--key", KEY]).await.exited(0);
    let mut command = harnessd(rig.site.folder.path());
    command
        .args(["run", "basic", &rig.mock.script([say("hi")])])
        .env("HARNESSD_URL", &rig.url)
        .env("HARNESSD_API_KEY", KEY);
    assert_eq!(Session::start(&mut command).end().await.exited(0).out, "hi\n");

    // Bound but not listening, so that the port is ours and refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    rig.node.api.url = format!("http://{}", closed.local_addr().unwrap());
    assert!(ran(&rig, &["chat"]).await.exited(1).err.contains(&format!("running at {}?", rig.url)));
}

#[tokio::test]
async fn init_writes_a_config_that_compiles_and_fits_the_schema() {
    let folder = tempfile::tempdir().unwrap();
    let offline = async |args: &[&str]| Session::start(harnessd(folder.path()).args(args)).end().await;
    offline(&["init", "agents"]).await.exited(0);
    assert!(offline(&["init", "agents"]).await.exited(1).err.contains("exists"));
    assert!(offline(&["check", "--config", "agents"]).await.exited(0).out.contains("demo"));

    let schema = jsonschema::validator_for(&offline(&["schema"]).await.exited(0).json()).unwrap();
    let written = std::fs::read_to_string(folder.path().join("agents/harnessd.yaml")).unwrap();
    let mut config: Value = serde_saphyr::from_str(&written).unwrap();
    schema.validate(&config).unwrap();
    config["agents"]["demo"]["sytem_prompt"] = "misspelt".into();
    assert!(!schema.is_valid(&config));
}

#[tokio::test]
async fn bash_completes_commands_and_each_is_in_the_manual() {
    let Some(bash) = needs("bash") else { return };
    let folder = tempfile::tempdir().unwrap();
    let script = Session::start(harnessd(folder.path()).args(["completions", "bash"])).end().await.exited(0).out;
    let asking = r#"COMP_WORDS=(harnessd ""); COMP_CWORD=1; _harnessd harnessd "" harnessd; echo "${COMPREPLY[@]}""#;
    let offered = Session::start(&mut Command::new(bash)).send(&format!("{script}\n{asking}\n")).await.end().await.out;

    let commands: Vec<_> =
        offered.split_whitespace().filter(|word| !word.starts_with('-') && *word != "help").collect();
    assert!(commands.contains(&"approvals"), "{offered}");
    for command in commands {
        assert!(include_str!("../../docs/cli.md").contains(&format!("`{command}")), "{command}");
    }
}
