//! The files in `deploy/` and the commands in `docs/backup.md`, run for real.

use std::net::TcpListener;

use tokio::{net::TcpStream, process::Command};

use crate::support::*;

const KEY: &str = "an-admin-key-for-this-test";

on_both_databases!(a_backup_of_a_live_server_restores_its_approvals_and_runs);

/// nginx with our config, but for its addresses and its folder. It is stopped when dropped.
async fn nginx(site: &Site, nodes: [&Node; 2]) -> Option<(tokio::process::Child, Api)> {
    let program = needs("nginx")?;
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut config = include_str!("../../deploy/nginx.conf").to_owned();
    for (ours, here) in [
        ("/tmp/", &*format!("{}/", site.folder.path().display())),
        ("harnessd:8123", nodes[0].url.trim_start_matches("http://")),
        ("harnessd-2:8123", nodes[1].url.trim_start_matches("http://")),
        ("listen 8080", &format!("listen {address}")),
    ] {
        assert!(config.contains(ours), "{ours}");
        config = config.replace(ours, here);
    }
    let mut command = Command::new(program);
    command
        .args(["-e", "stderr", "-g", "daemon off; master_process off;", "-c"])
        .arg(site.write("nginx.conf", &config));
    let mut process = command.kill_on_drop(true).spawn().unwrap();
    eventually("nginx listens", async || {
        assert_eq!(process.try_wait().unwrap(), None);
        TcpStream::connect(address).await.ok()
    })
    .await;
    Some((process, Api::new(format!("http://{address}"))))
}

#[tokio::test]
async fn the_proxy_streams_from_two_nodes_and_outlasts_one() {
    let Some(engine) = Engine::postgres() else { return };
    let mut site = Site::new(engine, AGENTS).await;
    site.env.push(("HARNESSD_ADMIN_KEY".into(), KEY.into()));
    let mut nodes = [site.node().await, site.node().await];
    let Some((_nginx, proxy)) = nginx(&site, [&nodes[0], &nodes[1]]).await else { return };
    proxy.get("/agents").await.refused(401);
    let proxy = proxy.with_header("x-api-key", KEY).with_header("origin", &proxy.url);

    let large = json!({ "namespace": ["n"], "key": "k", "value": { "text": "x".repeat(2 << 20) } });
    proxy.send(reqwest::Method::PUT, "/store/items", large).await.ok();
    let (thread, gate) = (proxy.thread().await, Gate::default());
    let script = site.mock.script([say("one two").held_after(1, &gate)]);
    let request = json!({
        "assistant_id": "basic", "input": user(&script), "stream_mode": "messages-tuple", "stream_resumable": true,
    });
    let mut events = proxy.stream(&thread, request).await;
    // The model has not finished, so a proxy that buffered would hold this back.
    let last_seen = events.until(|frame| frame.token() == Some("one ")).await.id.unwrap();

    let mut at_work = Vec::new();
    for node in &mut nodes {
        let metrics = text(&node.with_header("x-api-key", KEY).get("/metrics").await.ok());
        assert!(metrics.contains("harnessd_http_responses_total{"), "the proxy has not used {}", node.url);
        at_work.extend(metrics.contains("harnessd_active_runs 1").then_some(node));
    }
    assert!(at_work[0].terminate().await.success());
    gate.open();
    let rest = proxy.rejoin(&thread, &events.run_id(), &last_seen).await.all().await;
    assert_eq!(streamed_text(&rest), "one two");
    for _ in 0..4 {
        proxy.thread().await;
    }
}

#[tokio::test]
async fn a_node_starts_on_the_manifests_config_and_passes_their_probes() {
    let read = |yaml| serde_saphyr::from_str::<Value>(yaml).unwrap();
    let config = read(include_str!("../../deploy/kubernetes/config.yaml"));
    let deployment = read(include_str!("../../deploy/kubernetes/deployment.yaml"));
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let config = site.write("harnessd.yaml", &text(&config["data"]["harnessd.yaml"]));
    let mut command = site.command();
    command.args(["serve", "--listen", "127.0.0.1:0"]).env("HARNESSD_CONFIG", config).env("HARNESSD_ADMIN_KEY", KEY);
    let kubelet = Node::start(&mut command).await;

    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let path = &deployment["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"]["path"];
        assert_eq!(kubelet.with_header("host", "pod.example:8123").get(&text(path)).await.ok(), json!({ "ok": true }));
    }
}

/// Runs the block of the page that starts with these words, in the site's folder.
async fn as_documented(site: &Site, start: &str) {
    let mut blocks = include_str!("../../docs/backup.md").split("```sh\n").filter_map(|rest| rest.split("```").next());
    let mut shell = Command::new("sh");
    shell.args(["-ec", blocks.find(|block| block.starts_with(start)).unwrap()]).current_dir(site.folder.path());
    let output = with_timeout(start, shell.env("HARNESSD_DATABASE_URL", &site.database.url).output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

async fn a_backup_of_a_live_server_restores_its_approvals_and_runs(engine: Engine) {
    let (backup, restore) = if engine == Engine::Sqlite { ("sqlite3", "rm") } else { ("pg_dump", "pg_restore") };
    let Some(_program) = needs(backup) else { return };
    let mut site = Site::new(engine.clone(), AGENTS).await;
    if engine == Engine::Sqlite {
        site.database.url = "sqlite://harnessd.db".into();
    }
    let mut rig = Rig::on(site).await;
    let (paused, running, gate) = (rig.thread().await, rig.thread().await, Gate::default());
    rig.ask(&paused, "guarded", &rig.mock.script([record("gated"), say("approved")])).await;
    let run = rig.begin(&running, "basic", &rig.mock.script([record("once"), say("resumed").held(&gate)])).await;
    gate.reached().await;

    as_documented(&rig.site, backup).await;
    let later = rig.thread().await;
    rig.node.kill().await;
    if engine != Engine::Sqlite {
        rig.site.database = Database::new(engine).await;
    }
    as_documented(&rig.site, restore).await;
    rig.node = rig.site.node().await;
    gate.open();

    rig.get(&format!("/threads/{later}")).await.refused(404);
    assert_eq!(answer(&rig.approve(&rig.approval(&paused).await).await), "approved");
    assert_eq!(answer(&rig.join(&running, &run).await), "resumed");
    assert_eq!(answer(&rig.ask(&rig.thread().await, "basic", &rig.mock.script([say("new")])).await), "new");
    assert_eq!(["gated", "once"].map(|key| rig.mock.ledger(key).len()), [1, 1]);
}
