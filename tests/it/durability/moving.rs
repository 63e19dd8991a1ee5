//! Data that moves: from SQLite to Postgres, and from one release to the next.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use super::{sample::Sample, *};

on_both_databases!(
    every_releases_database_opens_and_goes_on,
    the_first_releases_data_moves_into_a_tenant,
    a_releases_database_is_checked_without_being_migrated
);

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/databases");

#[tokio::test]
async fn a_copy_to_postgres_takes_everything_and_overwrites_nothing() {
    let Some(engine) = Engine::postgres() else { return };
    let (mut rig, target) = (Rig::start(Engine::Sqlite, CONFIG).await, Database::new(engine).await);
    let sample = Sample::write(&rig, &rig.mock).await;
    let assistant = rig.post("/assistants", json!({ "graph_id": "worker", "name": "kept" })).await.ok();
    let cron = rig.post("/runs/crons", with(request("yearly"), json!({ "schedule": "0 0 1 1 *" }))).await.ok();
    let (thread, tool) = (rig.thread().await, rig.mock.hold("k"));
    let run = rig.begin(&thread, "worker", &rig.mock.script([record("k")])).await;
    tool.reached().await;
    let copy = |from: &str| {
        let mut command = harnessd(rig.site.folder.path());
        command.args(["db", "copy", from, &target.url, "--schema", "moved"]);
        command
    };
    let source = rig.site.database.url.clone();

    assert!(complaint(&mut copy(&source)).await.contains("another harnessd is using"));
    assert!(complaint(&mut copy("sqlite://missing.db")).await.contains("missing.db"));
    rig.node.kill().await;
    tool.open();
    let copied = copy(&source).output().await.unwrap();
    assert!(String::from_utf8_lossy(&copied.stdout).contains("Copied and verified"), "{copied:?}");
    assert!(complaint(&mut copy(&source)).await.contains("the target already has data"));

    rig.site.database = target;
    rig.site.configure(&format!("{CONFIG}database: {{schema: moved}}"));
    let node = rig.site.node().await;
    assert!(!ran_at_most_once(&rig.mock, "k", &results(&node.join(&thread, &run).await)[0]));
    assert!(node.calls(&thread, &run).await[0]["request"]["system"].is_string());
    sample.check_and_continue(&node, &rig.mock).await;
    assert_eq!(node.get(&format!("/assistants/{}", text(&assistant["assistant_id"]))).await.ok(), assistant);
    assert_eq!(node.post("/runs/crons/search", json!({})).await.ok()[0]["cron_id"], cron["cron_id"]);
}

/// A release's database for an engine, and what it holds.
fn fixture(release: &Path, engine: &Engine) -> (PathBuf, PathBuf) {
    let database = release.join(if *engine == Engine::Sqlite { "sqlite.sqlite3" } else { "postgres.sql" });
    (database.clone(), database.with_extension("json"))
}

async fn site_from(release: &Path, engine: &Engine) -> Site {
    let (site, (database, _)) = (Site::new(engine.clone(), CONFIG).await, fixture(release, engine));
    match site.database.url.strip_prefix("sqlite://") {
        Some(path) => drop(fs::copy(database, path).unwrap()),
        None => site.database.execute(&fs::read_to_string(database).unwrap()).await,
    }
    site
}

async fn a_releases_database_is_checked_without_being_migrated(engine: Engine) {
    let site = site_from(&Path::new(FIXTURES).join("0.1.0"), &engine).await;
    site.configure("agents: {other: {model: 'mock:plain'}}");

    let checked = site.command().args(["check", "--database-url", &site.database.url]).output().await.unwrap();

    let said = String::from_utf8_lossy(&checked.stdout);
    assert!(said.contains("there is no agent `worker`") && said.contains("will migrate the database"), "{checked:?}");
    assert_eq!(site.database.number("SELECT max(version) FROM harnessd_migrations").await, 1);
}

#[tokio::test]
async fn a_database_that_a_node_of_the_first_release_is_using_is_not_migrated() {
    let Some(engine) = Engine::postgres() else { return };
    let site = site_from(&Path::new(FIXTURES).join("0.1.0"), &engine).await;
    let in_an_hour = "(extract(epoch FROM now()) + 3600) * 1000000";
    site.database.execute(&format!("INSERT INTO nodes VALUES (gen_random_uuid(), {in_an_hour})")).await;

    let said = complaint(site.command().args(["serve", "--listen", "127.0.0.1:0"])).await;

    assert!(said.contains("stop all such nodes first"), "{said}");
    assert_eq!(site.database.number("SELECT max(version) FROM harnessd_migrations").await, 1);
}

async fn every_releases_database_opens_and_goes_on(engine: Engine) {
    let releases: Vec<_> = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        println!("opening {}", release.display());
        let (site, (_, contents)) = (site_from(&release, &engine).await, fixture(&release, &engine));
        let sample: Sample = serde_json::from_slice(&fs::read(contents).unwrap()).unwrap();
        let node = site.node().await;
        assert_runs_can_be_read(&node).await;
        sample.check_and_continue(&node, &site.mock).await;
    }
}

/// Old runs have no records of requests, but are listed with their agents, and have their timelines and turns.
async fn assert_runs_can_be_read(api: &Api) {
    let runs = api.get("/runs?agent=worker").await.ok();
    let (mut calls, mut turn_calls) = (Vec::new(), 0);
    for run in runs.as_array().unwrap() {
        let thread = text(&run["thread_id"]);
        calls.extend(api.calls(&thread, &text(&run["run_id"])).await);
        let turns = api.get(&format!("/threads/{thread}/turns")).await.ok();
        turn_calls += turns.as_array().unwrap().iter().filter(|turn| turn["calls"][0]["result"].is_string()).count();
    }
    assert!(calls.iter().all(|call| call["status"] != "running" && call["name"] != ""), "{calls:?}");
    assert!(calls.iter().any(|call| call["reply"].is_object()) && turn_calls > 0, "{calls:?}");
}

async fn the_first_releases_data_moves_into_a_tenant(engine: Engine) {
    let release = Path::new(FIXTURES).join("0.1.0");
    let (site, (_, contents)) = (site_from(&release, &engine).await, fixture(&release, &engine));
    let sample: Sample = serde_json::from_slice(&fs::read(contents).unwrap()).unwrap();

    printed(site.command().args(["db", "assign-tenant", "local", "acme"])).await.unwrap();
    let keys = [("acme", "user"), ("globex", "admin"), ("null", "user")].map(|(tenant, role)| {
        format!("{{identity: local, tenant: {tenant}, roles: [{role}], digest: '{}'}}", key_digest(tenant))
    });
    site.write("config/auth.yaml", &format!("auth: {{keys: [{}]}}", keys.join(", ")));

    let node = site.node().await;
    for stranger in ["globex", "null"].map(|key| node.with_header("x-api-key", key)) {
        assert_eq!(stranger.post("/threads/count", json!({})).await.ok(), 0);
        assert_eq!(stranger.post("/store/namespaces", json!({})).await.ok()["namespaces"], json!([]));
        for list in ["/approvals", "/usage"] {
            assert_eq!(stranger.get(list).await.ok(), json!([]), "{list}");
        }
    }
    sample.check_and_continue(&node.with_header("x-api-key", "acme"), &site.mock).await;
}

#[tokio::test]
#[ignore = "it replaces this version's fixtures, which must stay as they are once it is released"]
async fn write_fixtures() {
    let release = Path::new(FIXTURES).join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(&release).unwrap();
    for engine in [Engine::postgres().unwrap(), Engine::Sqlite] {
        let (database, contents) = fixture(&release, &engine);
        let mut rig = Rig::start(engine.clone(), CONFIG).await;
        let sample = Sample::write(&rig, &rig.mock).await;
        assert!(rig.node.terminate().await.success());
        fs::write(contents, serde_json::to_string_pretty(&sample).unwrap() + "\n").unwrap();
        if engine == Engine::Sqlite {
            fs::remove_file(&database).ok();
            rig.site.database.execute(&format!("VACUUM INTO '{}'", database.display())).await;
        } else {
            fs::write(database, dump(&rig.site.database.url).await).unwrap();
        }
    }
}

/// Plain SQL, without what only `psql` or one version of Postgres understands.
async fn dump(url: &str) -> String {
    let dump =
        Command::new("pg_dump").args(["--inserts", "--no-owner", "--no-privileges", url]).output().await.unwrap();
    assert!(dump.status.success(), "{dump:?}");
    let is_portable = |line: &&str| !["\n", "--", "\\", "SET "].iter().any(|start| line.starts_with(start));
    String::from_utf8(dump.stdout).unwrap().split_inclusive('\n').filter(is_portable).collect()
}
