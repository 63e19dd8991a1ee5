//! Workspaces that follow their threads.

use std::fs;

use super::{sandbox::node_bound_by_modes, *};
use crate::access::site_with_keys;

on_both_databases!(
    a_report_that_a_skill_made_from_an_upload_is_had_from_another_node,
    chunks_go_once_no_checkpoint_needs_them,
    owners_share_no_chunks,
);

pub const CONFIG: &str = "
runs: {keep_events: 1, lease: 2}
x-backend: &backend {type: sandbox, durable: true, root_dir: '../${DISK:-disk}'}
agents:
  coder: {model: 'mock:plain', backend: *backend}
  small:
    model: mock:plain
    backend: {<<: *backend, max_size_mb: 1, exclude: [cache/, '*.log'], setup: 'test ! -e broken && mkdir cache && echo x >> cache/setups'}
  analyst:
    model: mock:plain
    skills: [/skills/]
    interrupt_on: {execute: true}
    backend:
      <<: *backend
      routes: {/skills/: {type: filesystem, root_dir: ../skills, read_only: true, mount: true}}
";

pub async fn start(site: Site) -> Option<Rig> {
    needs("bwrap")?;
    site.write(
        "skills/report/SKILL.md",
        "---\nname: report\ndescription: Packs a CSV.\n---\nRun /skills/report/pack.sh",
    );
    site.write(
        "skills/report/pack.sh",
        "mkdir -p out; printf '\\0\\377' > out/report.bin; sort \"$1\" >> out/report.bin",
    );
    Some(Rig::on(site).await)
}

async fn sqlite_rig() -> Option<Rig> {
    start(Site::new(Engine::Sqlite, CONFIG).await).await
}

/// Kills the node, and starts another whose disk is empty.
pub async fn move_to_new_disk(rig: &mut Rig) {
    rig.site.env.push(("DISK".into(), unique()));
    rig.restart().await;
}

pub async fn count(rig: &Rig, table: &str) -> i64 {
    rig.site.database.number(&format!("SELECT count(*) FROM {table}")).await
}

async fn stored_bytes(rig: &Rig) -> i64 {
    rig.site.database.number("SELECT coalesce(sum(length(data)), 0) FROM chunks").await
}

async fn a_report_that_a_skill_made_from_an_upload_is_had_from_another_node(engine: Engine) {
    let Some(mut rig) = start(Site::new(engine, CONFIG).await).await else { return };
    let files = ThreadFiles::new(&rig, "analyst").await;
    files.put("/sales.csv", b"b,2\na,1\n").await.ok();
    let script = rig.mock.script([read("/skills/report/SKILL.md"), execute("sh /skills/report/pack.sh sales.csv")]);
    rig.ask(&files.thread, "analyst", &script).await;
    files.get("/out/report.bin").await.refused(404);
    outcomes::<1>(&rig.approve(&rig.approval(&files.thread).await).await)[0].says("[exit code 0]");

    move_to_new_disk(&mut rig).await;

    assert_eq!(files.on(&rig).bytes("/out/report.bin").await, b"\0\xffa,1\nb,2\n");
}

#[tokio::test]
async fn a_workspace_is_rebuilt_with_its_modes_links_times_and_odd_names() {
    let Some(rig) = sqlite_rig().await else { return };
    let (Rig { mut node, mut site, mock }, outside) = (rig, tempfile::tempdir().unwrap());
    node.kill().await;
    let Some(mut node) = node_bound_by_modes(&site).await else { return };
    let files = ThreadFiles::new(&node, "coder").await;
    let make = format!(
        r#"mkdir -p empty shut/in && seq 200000 > big && echo a > "$(printf 'caf\351')" && echo b > 'back\slash' &&
        echo c > "$(printf 'new\nline')" && echo d > shut/in/f && ln big hard && ln -s {} out && ln -s ../../.. up &&
        ln -s nowhere dangling && touch -d 2001-02-03 big && touch -d 1960-01-01 old && chmod 751 big &&
        chmod 0 shut/in/f shut/in && chmod 500 shut && chmod 500 ."#,
        outside.path().display()
    );
    files.run(&mock, &make).await.says("[exit code 0]");
    let look = r"find . -mindepth 1 -printf '%p %y %m %l\n' 2>/dev/null | sort | od -c | cksum; date -r big; date -r old; cksum big hard";
    let before = files.run(&mock, look).await;

    node.kill().await;
    site.env.push(("DISK".into(), "other".into()));
    let node = node_bound_by_modes(&site).await.unwrap();
    let files = files.on(&node);

    assert_eq!(files.run(&mock, look).await, before);
    let open = "stat -c %a shut/in; chmod 700 shut/in; stat -c %a shut/in/f; chmod 600 shut/in/f; cat shut/in/f caf* back* new*";
    assert_eq!(files.run(&mock, open).await.ok(), "0\n0\nd\na\nb\nc\n[exit code 0]");
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_process_that_swaps_a_directory_for_a_link_gets_nothing_outside_into_a_snapshot() {
    let Some(rig) = sqlite_rig().await else { return };
    let outside = rig.site.write("outside/key", "hunter2").with_file_name("");
    let files = ThreadFiles::new(&rig, "coder").await;
    files.run(&rig.mock, "mkdir d; echo own > d/key").await.ok();
    // A command's processes end with it, so the race is run from here, where it can last through any snapshot.
    let folder = fs::read_dir(rig.site.folder.path().join("disk/.durable/0")).unwrap().next().unwrap().unwrap().path();
    let (workspace, (stop, stopped)) = (folder.join("workspace"), std::sync::mpsc::channel::<()>());
    let racer = std::thread::spawn(move || {
        while stopped.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
            std::os::unix::fs::symlink(&outside, workspace.join("link")).ok();
            for (from, to) in [("d", "aside"), ("link", "d"), ("d", "link"), ("aside", "d")] {
                fs::rename(workspace.join(from), workspace.join(to)).ok();
            }
        }
    });
    for _ in 0..20 {
        files.run(&rig.mock, "true").await;
        assert!(!String::from_utf8_lossy(&files.bytes("/").await).contains("hunter2"));
    }
    drop(stop);
    racer.join().unwrap();
    assert_eq!(fs::read_dir(rig.site.folder.path().join("outside")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_command_that_is_cut_off_or_makes_too_much_leaves_no_change() {
    let Some(mut rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "small").await;
    files.run(&rig.mock, "echo good > a; head -c 3M /dev/zero > not-counted.log").await.says("[exit code 0]");
    let spoil = "echo bad > a; touch b cache/half; echo ready";
    let is_as_it_was = async |files: &ThreadFiles, mock: &Mock| {
        assert_eq!(files.bytes("/a").await, b"good\n");
        assert_eq!(
            files.run(mock, "cat a; ls . cache").await.ok(),
            "good\n.:\na\ncache\n\ncache:\nsetups\n[exit code 0]"
        );
    };

    let too_much = files.run(&rig.mock, &format!("{spoil}; head -c 2M /dev/zero > big")).await;
    too_much.refused("all its changes to files are undone: the workspace would hold 2097156 bytes");
    is_as_it_was(&files, &rig.mock).await;
    files.run(&rig.mock, &format!("{spoil}; mkdir -p {}", "d/".repeat(300))).await.refused("over 256 directories");
    is_as_it_was(&files, &rig.mock).await;

    let run = files.begin(&rig.mock, &format!("{spoil}; sleep 600")).await.run_id();
    assert_eq!(files.bytes("/a").await, b"good\n", "a client sees nothing of a command that is under way");
    rig.cancel(&files.thread, &run, "interrupt").await;
    is_as_it_was(&files, &rig.mock).await;

    let run = files.begin(&rig.mock, &format!("{spoil}; sleep 600")).await.run_id();
    rig.restart().await;
    outcomes::<1>(&rig.join(&files.thread, &run).await)[0].refused("unknown");
    is_as_it_was(&files.on(&rig), &rig.mock).await;
}

#[tokio::test]
async fn an_upload_that_no_disk_could_hold_is_refused() {
    let Some(rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    assert!(files.put(&format!("/{}", "\u{5831}".repeat(86)), b"").await.refused(422).contains("at most 255 bytes"));
    assert!(files.put(&"/d".repeat(257), b"").await.refused(413).contains("over 256 directories"));

    files.put(&format!("/{}", "\u{5831}".repeat(85)), b"").await.ok();
    files.put(&"/d".repeat(256), b"").await.ok();
    assert_eq!(files.run(&rig.mock, "find . -type f | wc -l").await.ok(), "2\n[exit code 0]");
}

#[tokio::test]
async fn what_one_agent_has_stored_outlives_another_that_excludes_it() {
    let Some(rig) = sqlite_rig().await else { return };
    let keeping = ThreadFiles::new(&rig, "coder").await;
    let excluding = ThreadFiles { agent: "small".into(), ..keeping.clone() };
    keeping.run(&rig.mock, "mkdir -p a/cache b/cache; touch a/cache/x b/cache/x kept.log gone.log").await.ok();

    excluding.run(&rig.mock, "rm -r b gone.log; touch a/cache/new").await.says("[exit code 0]");
    let [written] = outcomes(&rig.ask(&keeping.thread, "small", &rig.mock.script([write("/new.log", "x")])).await);

    written.says("excluded from storage");
    assert_eq!(keeping.paths().await, ["/a/cache/x", "/kept.log"]);
    assert_eq!(keeping.run(&rig.mock, "find . -type f | sort").await.ok(), "./a/cache/x\n./kept.log\n[exit code 0]");
}

#[tokio::test]
async fn setup_runs_once_for_each_time_that_the_workspace_is_built() {
    let Some(mut rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "small").await;
    files.put("/broken", b"").await.ok();
    files.run(&rig.mock, "touch ran").await.refused("setup failed, so the command did not run");
    assert_eq!(files.paths().await, ["/broken"]);
    files.delete("/broken").await.ok();
    files.run(&rig.mock, "touch cache/mine gone").await.says("[exit code 0]");

    files.put("/new/upload", b"up\n").await.ok();
    files.delete("/gone").await.ok();
    rig.restart().await;
    let kept = files.on(&rig).run(&rig.mock, "cat cache/setups new/upload; ls . cache").await;
    assert_eq!(kept.ok(), "x\nup\n.:\ncache\nnew\n\ncache:\nmine\nsetups\n[exit code 0]", "uploads do not rebuild it");

    move_to_new_disk(&mut rig).await;
    assert_eq!(files.on(&rig).run(&rig.mock, "cat cache/setups; ls cache").await.ok(), "x\nsetups\n[exit code 0]");
}

#[tokio::test]
async fn what_else_happens_to_a_nodes_disk_is_no_change_to_the_thread() {
    let Some(rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    files.run(&rig.mock, "echo 1 > a; echo 2 > b").await.ok();
    let cache = rig.site.folder.path().join("disk/.durable/0");
    let folder = fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();

    fs::remove_file(folder.join("workspace/a")).unwrap();
    assert_eq!(files.run(&rig.mock, "cat a b").await.ok(), "1\n2\n[exit code 0]");
    fs::remove_file(folder.join("index")).unwrap();
    assert_eq!(files.run(&rig.mock, "cat a b").await.ok(), "1\n2\n[exit code 0]");

    rig.delete(&format!("/threads/{}", files.thread)).await.ok();
    eventually("the disk is empty", async || (fs::read_dir(&cache).unwrap().count() == 0).then_some(())).await;
}

#[tokio::test]
async fn a_node_removes_the_copies_that_it_has_not_used_for_long() {
    let Some(mut rig) = sqlite_rig().await else { return };
    let (old, recent) = (ThreadFiles::new(&rig, "coder").await, ThreadFiles::new(&rig, "coder").await);
    for files in [&old, &recent] {
        files.run(&rig.mock, "echo 1 > a").await.ok();
    }
    let cache = rig.site.folder.path().join("disk/.durable/0");
    let folders = || fs::read_dir(&cache).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let of = |files: &ThreadFiles| folders().into_iter().find(|path| path.to_str().unwrap().contains(&files.thread));
    // As a process that has gone leaves one, and as a stop during a removal does.
    let abandoned = cache.with_file_name("1/thread");
    for folder in [&abandoned, &cache.join("discarded.1")] {
        fs::create_dir_all(folder.join("workspace")).unwrap();
    }
    for folder in [&of(&old).unwrap(), &abandoned] {
        fs::File::open(folder).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }

    rig.restart().await;

    eventually("one is left", async || (folders().len() == 1 && !abandoned.exists()).then_some(())).await;
    assert!(of(&recent).is_some());
    old.on(&rig).run(&rig.mock, "cat a").await.says("1\n");
}

#[tokio::test]
async fn calls_side_by_side_and_in_subagents_lose_none_of_each_others_changes() {
    let Some(mut rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    let add = || execute("n=$(cat count); echo $((n + 1)) > count");
    let inner = rig.mock.script([add().and(read("/count")), add().and(grep("1")), say("done")]);
    let delegate = || task("general-purpose", &inner);
    let script = rig.mock.script([write("/count", "0").and(add()).and(delegate()).and(delegate()).and(add())]);
    rig.ask(&files.thread, "coder", &script).await;

    move_to_new_disk(&mut rig).await;
    assert_eq!(files.on(&rig).bytes("/count").await, b"6\n");
}

#[tokio::test]
async fn the_files_of_an_input_go_to_a_durable_workspace_alone() {
    let Some(rig) = sqlite_rig().await else { return };
    let (thread, cat) = (rig.thread().await, rig.mock.script([execute("cat in/*")]));
    let values = send(
        &rig,
        &thread,
        "small",
        &cat,
        json!({ "/in/a": "A", "/in/b": { "content": "Qg==", "encoding": "base64" } }),
    )
    .await;
    outcomes::<1>(&values)[0].says("AB");
    assert_eq!(values["files"], json!({}));
    outcomes::<1>(&send(&rig, &thread, "small", &cat, json!({ "/in/a": null, "/in/c": "C" })).await)[0].says("BC");

    for (files, cause) in
        [(json!({ "/in": "x" }), "it is a directory"), (json!({ "/z": "z".repeat(2 << 20) }), "max_size_mb")]
    {
        let refused = send(&rig, &thread, "small", &cat, files).await;
        assert!(text(&refused["__error__"]["message"]).contains(cause), "{refused}");
    }
    outcomes::<1>(&rig.ask(&thread, "small", &cat).await)[0].says("BC");
}

#[tokio::test]
async fn a_change_stores_little_more_than_itself() {
    let Some(rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    files.put("/large", &noise(5, 3_000_000)).await.ok();
    files.run(&rig.mock, "for n in $(seq 3000); do echo $n > file-$n; done").await.ok();

    for (command, most) in [("true", 0), ("echo more >> file-1500", 20_000), ("(echo x; cat large) > moved", 100_000)] {
        let before = stored_bytes(&rig).await;
        files.run(&rig.mock, command).await.says("[exit code 0]");
        let added = stored_bytes(&rig).await - before;
        assert!(added <= most, "`{command}` stored {added} bytes");
    }
}

async fn chunks_go_once_no_checkpoint_needs_them(engine: Engine) {
    const SIZE: i64 = 500_000;
    let Some(rig) = start(Site::new(engine, CONFIG).await).await else { return };
    let holds = async |files: i64| {
        eventually(&format!("{files} files are stored"), async || {
            (stored_bytes(&rig).await / SIZE == files).then_some(())
        })
        .await;
    };
    let files = ThreadFiles::new(&rig, "coder").await;
    let replace = format!("head -c {SIZE} /dev/urandom > data");
    for _ in 0..2 {
        files.run(&rig.mock, &replace).await.ok();
    }
    let (copy, bytes) = (files.copy().await, files.bytes("/data").await);

    let gate = Gate::default();
    let run = rig.begin(&files.thread, "coder", &rig.mock.script([execute(&replace), say("done").held(&gate)])).await;
    gate.reached().await;
    holds(3).await;
    rig.cancel(&files.thread, &run, "rollback").await;
    holds(2).await;

    rig.delete(&format!("/threads/{}", files.thread)).await.ok();
    copy.prune().await;
    holds(1).await;
    assert!(copy.bytes("/data").await == bytes);

    rig.delete(&format!("/threads/{}", copy.thread)).await.ok();
    eventually("nothing is left", async || {
        (count(&rig, "chunks").await + count(&rig, "pins").await == 0).then_some(())
    })
    .await;
}

async fn owners_share_no_chunks(engine: Engine) {
    let Some(rig) = start(site_with_keys(engine, CONFIG).await).await else { return };
    let (bytes, mut threads) = (noise(6, 400_000), Vec::new());
    for (who, copies) in [("alice", 1), ("alice", 1), ("mallory", 2)] {
        let files = ThreadFiles::new(&rig.by(who), "coder").await;
        files.put("/data", &bytes).await.ok();
        assert_eq!(stored_bytes(&rig).await / 400_000, copies);
        threads.push(files);
    }
    let admins = threads[0].on(&rig.by("root")).copy().await;
    for files in threads {
        files.api.delete(&format!("/threads/{}", files.thread)).await.ok();
    }
    eventually("only the admin's are left", async || {
        (count(&rig, "chunks WHERE owner <> 'root'").await == 0).then_some(())
    })
    .await;
    assert!(admins.bytes("/data").await == bytes);
}

#[tokio::test]
async fn a_version_is_not_committed_if_the_database_has_lost_its_chunks() {
    let Some(rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    files.run(&rig.mock, "echo good > a").await.ok();
    // As a failover does to what was written just before it.
    let lose = "CREATE TRIGGER lose AFTER INSERT ON pins BEGIN DELETE FROM pins WHERE digest = NEW.digest; END";
    rig.site.database.execute(lose).await;

    files.run(&rig.mock, "echo lost > a").await.refused("unknown");
    files.put("/a", b"lost too").await.refused(409);

    assert_eq!(files.bytes("/a").await, b"good\n");
}

#[tokio::test]
async fn a_damaged_chunk_is_an_error_and_never_other_bytes() {
    let Some(mut rig) = sqlite_rig().await else { return };
    let files = ThreadFiles::new(&rig, "coder").await;
    files.put("/a", b"right").await.ok();
    files.put("/b", b"other").await.ok();
    rig.site.database.execute("UPDATE chunks SET data = x'0177726f6e67' WHERE data = x'017269676874'").await;
    move_to_new_disk(&mut rig).await;
    let files = files.on(&rig);

    let download = async { files.request(reqwest::Method::GET, "/a").send().await?.error_for_status()?.bytes().await };
    assert!(download.await.is_err());
    files.run(&rig.mock, "cat a").await.refused("the stored workspace is damaged");
    files.delete("/a").await.ok();
    files.run(&rig.mock, "cat b").await.says("other");
}

#[tokio::test]
async fn a_copy_of_the_database_has_the_workspaces() {
    let (Some(postgres), Some(mut rig)) = (Engine::postgres(), sqlite_rig().await) else { return };
    let (files, bytes, target) =
        (ThreadFiles::new(&rig, "coder").await, noise(7, 2_500_000), Database::new(postgres).await);
    files.put("/data", &bytes).await.ok();
    rig.node.kill().await;

    let mut copy = harnessd(rig.site.folder.path());
    assert!(copy.args(["db", "copy", &rig.site.database.url, &target.url]).output().await.unwrap().status.success());
    rig.site.database = target;

    let node = rig.site.node().await;
    assert!(files.on(&node).bytes("/data").await == bytes);
}
