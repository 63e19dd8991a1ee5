//! A run that kills its node, a row that cannot be decoded, a failing disk and a schema that has moved on.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

on_both_databases!(
    the_run_that_kills_its_node_fails_and_the_one_beside_it_does_not,
    a_run_that_gets_somewhere_between_crashes_goes_on,
    a_queued_run_that_cannot_be_decoded_fails_alone,
    a_cron_that_cannot_be_decoded_stops_no_other,
    a_node_stops_taking_runs_once_a_newer_release_has_migrated,
);

async fn the_run_that_kills_its_node_fails_and_the_one_beside_it_does_not(engine: Engine) {
    let mut rig = Rig::start(engine, &format!("{CONFIG}{SHORT_LEASE}")).await;
    let (bystander, poisoned, reply) = (rig.thread().await, rig.thread().await, Gate::default());
    let innocent = rig.begin(&bystander, "worker", &rig.mock.script([say("hello").held(&reply)])).await;
    reply.reached().await;
    // Each attempt commits the call's start, and then the node dies.
    let (_fatal, script) = (rig.mock.hold("fatal"), rig.mock.script([send("put", "fatal")]));
    let guilty = rig.begin(&poisoned, "worker", &script).await;

    let mut deaths = 0;
    loop {
        let strikes = eventually("the run strikes or ends", async || {
            let has_ended = rig.run(&poisoned, &guilty).await["status"] == "error";
            (has_ended || rig.mock.ledger("fatal").len() > deaths).then_some(!has_ended)
        });
        if !strikes.await {
            break;
        }
        deaths += 1;
        assert!(deaths <= 10, "the run is never given up");
        crash(&mut rig).await;
    }

    assert_eq!(rig.join(&poisoned, &guilty).await["__error__"]["error"], "RunStalledError");
    reply.open();
    assert_eq!(answer(&rig.join(&bystander, &innocent).await), "hello");
}

async fn a_run_that_gets_somewhere_between_crashes_goes_on(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, keys) = (rig.thread().await, ["a", "b", "c", "d", "e", "f", "g"]);
    let tools = keys.map(|key| rig.mock.hold(key));
    let run = rig.begin(&thread, "worker", &rig.mock.script(keys.map(record).into_iter().chain([say("done")]))).await;
    for tool in tools {
        tool.reached().await;
        let stalls = async || rig.site.database.number("SELECT stalls FROM runs").await;
        eventually("its progress is on record", async || (stalls().await == 0).then_some(())).await;
        crash(&mut rig).await;
    }

    assert_eq!(answer(&rig.join(&thread, &run).await), "done");
}

async fn a_queued_run_that_cannot_be_decoded_fails_alone(engine: Engine) {
    let rig = Rig::start(engine.clone(), CONFIG).await;
    let (gate, database) = (Gate::default(), &rig.site.database);
    let threads = [rig.thread().await, rig.thread().await, rig.thread().await];
    let (held, mut queued) = (rig.mock.script([say("first").held(&gate)]), Vec::new());
    for thread in &threads {
        rig.begin(thread, "worker", &held).await;
        queued.push(rig.begin(thread, "worker", "second").await);
    }
    let unknown_format = if engine == Engine::Sqlite { "x'ff5b5d'" } else { r"'\xff5b5d'" };
    for (place, damage) in ["spec = '{'".to_owned(), format!("task = {unknown_format}")].iter().enumerate() {
        let run = format!("SELECT seq FROM runs WHERE status = 'pending' ORDER BY seq LIMIT 1 OFFSET {place}");
        database.execute(&format!("UPDATE runs SET {damage} WHERE seq = ({run})")).await;
    }
    gate.open();

    assert_eq!(answer(&rig.join(&threads[2], &queued[2]).await), "ok");
    for thread in &threads[..2] {
        let shown = eventually("the thread shows the failure", async || {
            Some(rig.get(&format!("/threads/{thread}")).await.ok()).filter(|thread| thread["status"] == "error")
        });
        assert_eq!(shown.await["error"]["error"], "UnreadableDataError");
        assert_eq!(answer(&rig.ask(thread, "worker", "third").await), "ok");
    }
}

async fn a_cron_that_cannot_be_decoded_stops_no_other(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let cron = |schedule| with(request("tick"), json!({ "schedule": schedule }));
    rig.post("/runs/crons", cron("0 0 1 1 *")).await.ok();
    rig.site.database.execute("UPDATE crons SET cron = '{', due_at = 0").await;
    let thread = rig.thread().await;
    rig.post(&format!("/threads/{thread}/runs/crons"), cron("* * * * * *")).await.ok();

    let runs = async || rig.get(&format!("/threads/{thread}/runs")).await.ok();
    eventually("the other cron fires", async || (runs().await != json!([])).then_some(())).await;
}

async fn a_node_stops_taking_runs_once_a_newer_release_has_migrated(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    rig.site.database.execute("INSERT INTO harnessd_migrations SELECT max(version) + 1 FROM harnessd_migrations").await;

    let refusal = eventually("it is not ready", async || Some(rig.get("/ready").await).filter(|it| it.status != 200));
    assert!(refusal.await.refused(503).contains("a newer release has migrated"));
    let run = rig.post("/runs", request("hello")).await.ok();
    assert_eq!(run["status"], "pending");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn results_outlast_a_passing_fault_of_the_disk_and_the_node_is_not_ready_meanwhile() {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    let (server, mut shell) = (site.command(), tokio::process::Command::new("sh"));
    let (server, tool) = (server.as_std(), site.mock.hold("k"));
    // With the signal ignored, a write past the limit on a file's size fails as an I/O error.
    shell.args(["-c", "trap '' XFSZ; exec \"$0\" serve --listen 127.0.0.1:0"]).arg(server.get_program());
    shell.env_clear().envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let node = Node::start(shell.current_dir(site.folder.path()).kill_on_drop(true)).await;
    let limit_files = |bytes| {
        prlimit(Pid::from_raw(node.pid().cast_signed()), Resource::Fsize, Rlimit { current: bytes, maximum: None })
    };
    let until_ready_is = async |status| {
        eventually("readiness follows the disk", async || (node.get("/ready").await.status == status).then_some(()))
            .await
    };
    let thread = node.thread().await;
    let run = node.begin(&thread, "worker", &site.mock.script([record("k"), say("done")])).await;
    tool.reached().await;

    limit_files(Some(20_000)).unwrap();
    tool.open();
    until_ready_is(503).await;
    node.post("/threads", json!({})).await.refused(503);
    limit_files(None).unwrap();

    assert_eq!(results(&node.join(&thread, &run).await), ["recorded k"]);
    until_ready_is(200).await;
}

#[tokio::test]
async fn the_heartbeat_goes_on_while_every_async_worker_is_blocked() {
    let Some(site) = postgres_site("").await else { return };
    // The server shares this test's one thread, which the scope below blocks.
    site.embedded(&harnessd::Extensions::default()).await;
    let database = &site.database;
    let elsewhere = || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let seen_at = async || database.number("SELECT seen_at FROM nodes").await;
            for _ in 0..2 {
                let before = seen_at().await;
                eventually("a heartbeat", async || (seen_at().await > before).then_some(())).await;
            }
        });
    };
    std::thread::scope(|scope| drop(scope.spawn(elsewhere)));
}
