//! Signing in to connections, against `oidc-provider` and the official MCP server.

use std::{path::Path, process::Stdio};

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

on_both_databases!(
    a_sign_in_outlasts_a_restart_and_no_token_shows_anywhere,
    a_token_is_refreshed_and_a_revoked_one_is_asked_for_again,
    an_mcp_server_is_discovered_and_no_run_goes_on_without_it_unasked,
    tokens_that_come_after_a_sign_out_or_an_erasure_are_revoked,
);

/// Nothing is sent there: the test reads the redirect that a browser would follow.
const PUBLIC_URL: &str = "https://agents.example.test";

const CONFIG: &str = "
public_url: https://agents.example.test
connections:
  crm:
    oauth:
      client_id: harnessd
      client_secret: 'a secret: with+marks'
      authorize_url: ${AUTH_URL}/auth
      token_url: ${AUTH_URL}/token
      revoke_url: ${AUTH_URL}/token/revocation
      scopes: [read]
mcp_servers:
  docs: {url: '${API_URL}/mcp', oauth: {}, max_connections: 2}
tools:
  whoami: {description: Who asks., http: {url: '${API_URL}/whoami'}, connection: crm}
  order: {description: Orders., http: {url: '${API_URL}/orders'}, connection: crm}
  forbidden: {description: Gets a 401., http: {url: '${API_URL}/forbidden'}, connection: crm}
  export: {description: Starts a job., http: {url: '${API_URL}/whoami'}, connection: crm, callback: {}}
agents:
  sales: {model: 'mock:plain', tools: [whoami, order, forbidden, export, ask_user, record], debug: true}
  serial: {model: 'mock:plain', tools: [whoami, forbidden, record], tool_execution: serial}
  careful: {model: 'mock:plain', tools: [whoami], interrupt_on: {whoami: true}}
  reader: {model: 'mock:plain', tools: [docs, record]}
  keeper: {model: 'mock:plain', tools: [docs], interrupt_on: {docs_whoami: {on_new_input: keep}}}
  careful-reader: {model: 'mock:plain', tools: [docs], interrupt_on: {docs_whoami: true}}
";

/// A node, and the services of `tests/browser/oauth-services.js`.
struct World {
    rig: Rig,
    services: Api,
    _process: tokio::process::Child,
}

impl World {
    async fn start(engine: Engine) -> Option<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/browser");
        if !folder.join("node_modules/oidc-provider").exists() {
            left_out("the tests of sign-ins", "run `npm --prefix tests/browser ci`");
            return None;
        }
        let mut command = tokio::process::Command::new(needs("node")?);
        command.arg(folder.join("oauth-services.js")).arg(format!("{PUBLIC_URL}/signed-in")).env_clear();
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = with_timeout("the services to listen", lines.next_line()).await.unwrap().unwrap();
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        let [_, auth, api] = <[&str; 3]>::try_from(Vec::from_iter(line.split(' '))).unwrap();

        let mut site = site_with_tenants(engine, CONFIG).await;
        let variables = [("AUTH_URL", auth), ("API_URL", api), ("HARNESSD_LOG", "debug")];
        site.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Some(Self { rig: Rig::on(site).await, services: Api::new(api.to_owned()), _process: process })
    }

    async fn control(&self, name: &str, body: Value) -> Value {
        self.services.post(&format!("/control/{name}"), body).await.ok()
    }

    async fn log(&self) -> Value {
        self.control("log", json!({})).await
    }

    /// What a browser comes back with from a wait's link.
    async fn consent(&self, wait: &Value, login: &str) -> Value {
        self.control("consent", json!({ "url": wait["value"]["url"], "login": login })).await
    }

    /// Finishes the sign-in that a thread waits for, and gives the result of the run that goes on.
    async fn sign_in(&self, who: &Api, thread: &str, login: &str) -> Value {
        let wait = who.only_wait(thread).await;
        who.resolve(&wait, json!({ "result": self.consent(&wait, login).await })).await
    }

    fn asking(&self, tool: &str) -> String {
        self.rig.mock.script([call(tool, json!({})), echo()])
    }

    /// A thread of alice's, who has signed in to `crm` on it as `ann`.
    async fn signed_in(&self) -> (Api, String) {
        let alice = self.rig.by("alice");
        let thread = alice.thread().await;
        alice.ask(&thread, "sales", &self.asking("whoami")).await;
        assert_eq!(answer(&self.sign_in(&alice, &thread, "ann").await), "ann with ***");
        (alice, thread)
    }

    /// Every row of every table, with what is compressed unpacked.
    async fn dump(&self) -> String {
        let database = &self.rig.site.database;
        let (program, args) = match database.engine {
            Engine::Sqlite => ("sqlite3", [database.url.trim_start_matches("sqlite://"), ".dump"]),
            Engine::Postgres(_) => ("pg_dump", ["--data-only", &database.url]),
        };
        let Some(program) = needs(program) else { return String::new() };
        let dump = printed(tokio::process::Command::new(program).args(args)).await.unwrap();
        let blobs = regex::Regex::new(r"(?:X'|\\\\x)([0-9a-fA-F]+)").unwrap();
        let unpacked = blobs.captures_iter(&dump).map(|found| {
            let bytes = hex::decode(&found[1]).unwrap();
            String::from_utf8_lossy(&zstd::decode_all(&bytes[1..]).unwrap_or(bytes)).into_owned()
        });
        let dump = [unpacked.collect(), dump.clone()].concat();
        assert!(dump.contains("with ***"), "the journal is among it");
        dump
    }

    async fn assert_no_secret_in(&self, shown: &str) {
        let places = [shown.to_owned(), self.dump().await, self.rig.node.log()].concat();
        let secrets = self.log().await["secrets"].take();
        assert!(secrets[3].is_string(), "two tokens, a code and a verifier");
        for secret in secrets.as_array().unwrap() {
            assert!(!places.contains(&text(secret)), "{secret}");
        }
    }
}

fn awaited(values: &Value) -> Vec<String> {
    let interrupts = values["__interrupt__"].as_array().into_iter().flatten();
    interrupts.map(|it| format!("{} {}", text(&it["value"]["type"]), text(&it["value"]["connection"]))).collect()
}

async fn a_sign_in_outlasts_a_restart_and_no_token_shows_anywhere(engine: Engine) {
    let Some(mut world) = World::start(engine).await else { return };
    let thread = world.rig.by("alice").thread().await;
    let twice = call("whoami", json!({})).and(record("beside")).and(call("whoami", json!({})));
    let script = world.rig.mock.script([twice, echo()]);
    assert_eq!(awaited(&world.rig.by("alice").ask(&thread, "sales", &script).await), ["authorization crm"]);
    let wait = world.rig.by("alice").only_wait(&thread).await;
    assert_eq!(wait["kind"], "authorization");
    let returned = world.consent(&wait, "ann").await;

    let first_log = world.rig.node.log();
    world.rig.restart().await;
    let (rig, body) = (&world.rig, json!({ "result": returned }));
    for (stranger, status) in [("mallory", 404), ("globex-alice", 404), ("root", 403), ("staff-root", 403)] {
        rig.by(stranger).try_resolve(&wait, body.clone()).await.refused(status);
    }
    let alice = rig.by("alice");
    for (result, complaint) in [
        (json!("yes"), "`code`"),
        (json!({ "code": returned["code"], "state": "another" }), "`state`"),
        (json!({ "code": "guessed", "state": wait["wait_id"] }), "invalid_grant"),
    ] {
        let refusal = alice.try_resolve(&wait, json!({ "result": result })).await.refused(422);
        assert!(refusal.replace('"', "`").contains(complaint), "{refusal}");
    }
    let resume = json!({ "assistant_id": "sales", "command": { "resume": returned }, "stream_mode": ["debug", "values", "messages"] });
    let stream = alice.request(Method::POST, &format!("/threads/{thread}/runs/stream")).json(&resume);
    let streamed = text(&Reply::of(stream).await.ok());
    assert_eq!(answer(&alice.values(&thread).await), "ann with ***\nrecorded beside\nann with ***");
    assert_eq!(rig.mock.ledger("beside").len(), 1);
    alice.try_resolve(&wait, body).await.refused(409);

    let listed = alice.get("/connections").await.ok();
    assert_eq!((&listed[0]["name"], &listed[0]["scopes"], listed.get(1)), (&json!("crm"), &json!(["read"]), None));
    for other in ["mallory", "globex-alice"].map(|name| rig.by(name)) {
        assert_eq!(other.get("/connections").await.ok(), json!([]));
        other.delete("/connections/crm").await.refused(404);
        let values = other.ask(&other.thread().await, "sales", &world.asking("whoami")).await;
        assert_eq!(awaited(&values), ["authorization crm"]);
    }
    let by_admin = rig.by("root").ask(&thread, "sales", &world.asking("whoami")).await;
    assert!(answer(&by_admin).contains("other than the thread's owner"), "{by_admin}");
    let sent_to_model = json!(rig.mock.requests(&script));
    let waits = alice.get("/waits?status=all").await.ok();
    world.assert_no_secret_in(&format!("{first_log}{streamed}{sent_to_model}{waits}{listed}")).await;

    assert_eq!(world.control("live", json!({})).await, 1);
    alice.delete("/connections/crm").await.ok();
    assert_eq!(world.control("live", json!({})).await, 0, "it is revoked");
    assert_eq!(awaited(&alice.ask(&thread, "sales", &world.asking("whoami")).await), ["authorization crm"]);
    let audit = rig.by("root").get("/audit").await.ok();
    let entries =
        audit.as_array().unwrap().iter().map(|it| ["kind", "user", "by", "connection"].map(|key| text(&it[key])));
    assert_eq!(Vec::from_iter(entries), [["sign_in", "alice", "alice", "crm"], ["sign_out", "alice", "alice", "crm"]]);
}

async fn a_token_is_refreshed_and_a_revoked_one_is_asked_for_again(engine: Engine) {
    let Some(world) = World::start(engine).await else { return };
    let (alice, thread) = world.signed_in().await;
    let ask = async || alice.ask(&thread, "sales", &world.asking("whoami")).await;

    world.control("expire", json!({})).await;
    // Neither of these ends the sign-in.
    for (status, error, told) in [(503, "down", "HTTP 503"), (401, "invalid_client", "invalid_client")] {
        world.control("fault", json!({ "status": status, "body": { "error": error } })).await;
        assert!(answer(&ask().await).contains(told));
    }
    world.control("fault", json!({})).await;
    assert_eq!(answer(&ask().await), "ann with ***");

    // The call has been approved, and sent with a token that is turned away. It is neither asked about again nor in doubt.
    world.control("revoke", json!({})).await;
    alice.ask(&thread, "careful", &world.asking("whoami")).await;
    assert_eq!(awaited(&alice.approve(&alice.approval(&thread).await).await), ["authorization crm"]);
    assert_eq!(alice.get("/connections").await.ok(), json!([]));
    world.control("short-lived", json!({})).await;
    assert_eq!(answer(&world.sign_in(&alice, &thread, "ann-again").await), "ann-again with ***");
    let log = world.log().await;
    assert_eq!(log["calls"], json!(["ann", "ann", "ann-again"]));

    eventually("a token is replaced for its age", async || {
        assert_eq!(answer(&ask().await), "ann-again with ***");
        (world.log().await["refreshes"].as_u64() > log["refreshes"].as_u64()).then_some(())
    })
    .await;
    assert_eq!(world.log().await["turnedAway"], log["turnedAway"]);
    world.assert_no_secret_in("").await;

    world.rig.by("root").delete("/users/alice").await.ok();
    assert_eq!(world.rig.site.database.number("SELECT count(*) FROM sign_ins").await, 0);
    assert_eq!(world.control("live", json!({})).await, 0);
}

#[tokio::test]
async fn two_nodes_that_need_a_fresh_token_at_once_make_one_refresh() {
    const RUNS: usize = 8;
    let Some(engine) = Engine::postgres() else { return };
    let Some(world) = World::start(engine).await else { return };
    let (second, (alice, _)) = tokio::join!(world.rig.site.node(), world.signed_in());

    world.control("expire", json!({ "holdFor": RUNS })).await;
    let nodes = [alice, second.by("alice")];
    let asks = nodes
        .iter()
        .cycle()
        .take(RUNS)
        .map(async |node| node.ask(&node.thread().await, "sales", &world.asking("whoami")).await);
    for values in futures_util::future::join_all(asks).await {
        assert_eq!(answer(&values), "ann with ***");
    }
    assert_eq!(world.log().await["refreshes"], 1);
}

async fn an_mcp_server_is_discovered_and_no_run_goes_on_without_it_unasked(engine: Engine) {
    let Some(mut world) = World::start(engine).await else { return };
    let (thread, script) = (world.rig.by("alice").thread().await, world.asking("docs_whoami"));
    assert_eq!(awaited(&world.rig.by("alice").ask(&thread, "reader", &script).await), ["authorization docs"]);
    assert!(world.rig.mock.requests(&script).is_empty());

    world.rig.restart().await;
    let (alice, mallory) = (world.rig.by("alice"), world.rig.by("mallory"));
    let wait = alice.only_wait(&thread).await;
    let foreign = json!({ "result": { "code": "a", "state": wait["wait_id"], "iss": "https://other.example.test" } });
    assert!(alice.try_resolve(&wait, foreign).await.refused(422).contains("not from the authorization server"));
    assert_eq!(answer(&world.sign_in(&alice, &thread, "ann").await), "ann with ***");
    let other = mallory.thread().await;
    mallory.ask(&other, "reader", &world.asking("docs_whoami")).await;
    assert_eq!(answer(&world.sign_in(&mallory, &other, "mal").await), "mal with ***");

    // Before a run, and then in the middle of one.
    world.control("expire", json!({})).await;
    let gate = Gate::default();
    let script = world.rig.mock.script([call("docs_whoami", json!({})).held(&gate), echo()]);
    let run = alice.begin(&thread, "reader", &script).await;
    gate.reached().await;
    world.control("expire", json!({})).await;
    gate.open();
    assert_eq!(answer(&alice.join(&thread, &run).await), "ann with ***");
    assert_eq!(world.log().await["refreshes"], 2);

    // No token can be had just now. The approved call is kept for when one can.
    alice.ask(&thread, "careful-reader", &world.asking("docs_whoami")).await;
    world.control("expire", json!({})).await;
    world.control("fault", json!({ "status": 503, "body": "down" })).await;
    assert_eq!(alice.approve(&alice.approval(&thread).await).await["__error__"]["error"], "ConnectionError");
    assert_eq!(mallory.ask(&other, "reader", "hi").await["__error__"]["error"], "ConnectionError");
    world.control("fault", json!({})).await;
    assert_eq!(answer(&alice.wait(&thread, json!({ "assistant_id": "careful-reader" })).await), "ann with ***");

    // While a call waits for its approval.
    alice.ask(&thread, "careful-reader", &world.asking("docs_whoami")).await;
    world.control("revoke", json!({})).await;
    assert_eq!(awaited(&alice.approve(&alice.approval(&thread).await).await), ["authorization docs"]);
    assert_eq!(answer(&world.sign_in(&alice, &thread, "ann").await), "ann with ***");
    assert_eq!(world.log().await["calls"], json!(["ann", "mal", "ann", "ann", "ann"]));

    let script = world.rig.mock.script([record("k"), say("done")]);
    assert_eq!(awaited(&mallory.ask(&other, "reader", &script).await), ["authorization docs"]);
    assert_eq!(answer(&mallory.resolve(&mallory.only_wait(&other).await, json!({ "error": "no" })).await), "done");
    assert!(!json!(world.rig.mock.requests(&script)[0]["tools"]).to_string().contains("docs_whoami"));
    world.assert_no_secret_in("").await;
}

#[tokio::test]
async fn a_sign_in_can_be_declined_or_passed_by_and_serves_all_of_its_threads_subagents() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let (alice, mock) = (world.rig.by("alice"), &world.rig.mock);
    let (thread, whoami) = (alice.thread().await, || call("whoami", json!({})));

    alice.ask(&thread, "sales", &mock.script([whoami(), whoami(), echo()])).await;
    let declined = alice.resolve(&alice.only_wait(&thread).await, json!({ "error": "access_denied" })).await;
    assert_eq!(answer(&declined), "There is no access to `crm`: the user did not sign in (access_denied).");

    alice.ask(&thread, "sales", &world.asking("whoami")).await;
    let passed_by = alice.only_wait(&thread).await;
    assert!(
        texts(&alice.ask(&thread, "sales", "never mind").await)
            .iter()
            .any(|it| it.contains("needed the user to sign in"))
    );
    alice.try_resolve(&passed_by, json!({ "result": world.consent(&passed_by, "ann").await })).await.refused(409);

    let elsewhere = alice.thread().await;
    alice.ask(&elsewhere, "sales", &world.asking("whoami")).await;
    let delegate = || task("general-purpose", &world.asking("whoami"));
    alice.ask(&thread, "sales", &mock.script([delegate().and(delegate()), echo()])).await;
    let waits = alice.waits(&thread).await;
    assert_eq!(waits.len(), 2);
    let values = alice.resolve(&waits[1], json!({ "result": world.consent(&waits[1], "ann").await })).await;
    assert_eq!(answer(&values), "ann with ***\nann with ***");
    assert_eq!(
        answer(&alice.resolve(&alice.only_wait(&elsewhere).await, json!({ "result": null })).await),
        "ann with ***"
    );
}

async fn tokens_that_come_after_a_sign_out_or_an_erasure_are_revoked(engine: Engine) {
    let Some(world) = World::start(engine).await else { return };
    let (alice, thread) = world.signed_in().await;
    let meanwhile = async |who: &Api, path: &str| {
        world.control("delayed", json!({})).await;
        who.delete(path).await.ok();
        world.control("release", json!({})).await;
    };
    let assert_newest_are_revoked = async || {
        let log = world.log().await;
        assert!(log["revoked"].as_array().unwrap().contains(&log["newest"]), "{log}");
        assert_eq!(world.rig.site.database.number("SELECT count(*) FROM sign_ins").await, 0);
    };

    world.control("expire", json!({})).await;
    world.control("delay", json!({})).await;
    let script = world.asking("whoami");
    let (values, ()) = tokio::join!(alice.ask(&thread, "sales", &script), meanwhile(&alice, "/connections/crm"));
    assert_eq!(
        (awaited(&values), &world.log().await["calls"]),
        (vec!["authorization crm".to_owned()], &json!(["ann"]))
    );
    assert_newest_are_revoked().await;

    let (wait, root) = (alice.only_wait(&thread).await, world.rig.by("root"));
    let returned = json!({ "result": world.consent(&wait, "ann").await });
    world.control("delay", json!({})).await;
    tokio::join!(alice.try_resolve(&wait, returned), meanwhile(&root, "/users/alice")).0.refused(409);
    assert_newest_are_revoked().await;
}

#[tokio::test]
async fn a_401_repeats_no_effect_and_leads_to_one_sign_in() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let (alice, thread) = world.signed_in().await;
    let ask = async |tool| alice.ask(&thread, "sales", &world.asking(tool)).await;

    assert!(answer(&ask("order").await).contains("HTTP 303"));
    assert_eq!(world.log().await["calls"], json!(["ann", "ann"]));

    // Not every service says `invalid_grant`.
    let refusing = json!({ "status": 200, "body": { "error": "invalid_refresh_token" } });
    world.control("fault", refusing.clone()).await;
    assert_eq!(awaited(&ask("export").await), ["authorization crm"]);
    world.control("fault", json!({})).await;
    assert_eq!(world.sign_in(&alice, &thread, "ann").await["__interrupt__"][0]["value"]["type"], "callback");
    assert_eq!(world.log().await["calls"], json!(["ann", "ann", "ann"]));

    let (other, gate) = (alice.thread().await, world.rig.mock.hold("first"));
    alice.delete("/connections/crm").await.ok();
    alice
        .ask(
            &other,
            "serial",
            &world
                .rig
                .mock
                .script([call("whoami", json!({})).and(record("first")).and(call("forbidden", json!({}))), echo()]),
        )
        .await;
    let (values, ()) = tokio::join!(world.sign_in(&alice, &other, "ann"), async {
        gate.reached().await;
        world.control("fault", refusing).await;
        gate.open();
    });
    assert!(answer(&values).ends_with("HTTP 401 Unauthorized"), "{values}");
}

#[tokio::test]
async fn a_code_is_used_once_and_only_for_its_own_wait() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let alice = world.rig.by("alice");
    let thread = alice.thread().await;
    alice.ask(&thread, "sales", &world.asking("whoami")).await;
    let late = world.consent(&alice.only_wait(&thread).await, "ann").await;
    alice.ask(&thread, "sales", &world.rig.mock.script([call("ask_user", json!({ "question": "Which?" }))])).await;
    let resume = json!({ "assistant_id": "sales", "command": { "resume": late } });
    alice.post(&format!("/threads/{thread}/runs/wait"), resume).await.refused(409);
    assert_eq!(alice.only_wait(&thread).await["kind"], "question");

    let thread = alice.thread().await;
    alice.ask(&thread, "sales", &world.asking("whoami")).await;
    let wait = alice.only_wait(&thread).await;
    let body = json!({ "result": world.consent(&wait, "ann").await });
    let (one, other) = tokio::join!(alice.try_resolve(&wait, body.clone()), alice.try_resolve(&wait, body));
    assert_eq!([one.status.min(other.status), one.status.max(other.status)], [200, 409]);
    assert_eq!(world.control("live", json!({})).await, 1);
}

#[tokio::test]
async fn more_scopes_need_another_sign_in_and_the_old_one_can_still_be_ended() {
    let Some(mut world) = World::start(Engine::Sqlite).await else { return };
    let (_, thread) = world.signed_in().await;
    world.rig.site.configure(&CONFIG.replace("[read]", "[read, openid]"));
    world.rig.restart().await;
    let alice = world.rig.by("alice");
    assert_eq!(awaited(&alice.ask(&thread, "sales", &world.asking("whoami")).await), ["authorization crm"]);
    assert_eq!(alice.get("/connections").await.ok()[0]["scopes"], json!(["read"]));
    alice.delete("/connections/crm").await.ok();
    assert_eq!(world.control("live", json!({})).await, 0);
}

#[tokio::test]
async fn asking_for_a_new_link_registers_a_new_client() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let alice = world.rig.by("alice");
    let thread = alice.thread().await;
    let client_of = |values: Value| {
        let link = url::Url::parse(&text(&values["__interrupt__"][0]["value"]["url"])).unwrap();
        link.query_pairs().find(|(name, _)| name == "client_id").unwrap().1.into_owned()
    };
    let first = client_of(alice.ask(&thread, "reader", &world.asking("docs_whoami")).await);
    eventually("the link has another client", async || {
        let values = alice.resolve(&alice.only_wait(&thread).await, json!({ "result": null })).await;
        (client_of(values) != first).then_some(())
    })
    .await;
    assert_eq!(answer(&world.sign_in(&alice, &thread, "ann").await), "ann with ***");
}

#[tokio::test]
async fn a_cron_that_an_admin_has_rewritten_gets_no_token() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let (alice, thread) = world.signed_in().await;
    let cron = json!({ "assistant_id": "sales", "schedule": "* * * * * *", "enabled": false });
    let cron = alice.post(&format!("/threads/{thread}/runs/crons"), cron).await.ok();
    let path = format!("/runs/crons/{}", text(&cron["cron_id"]));
    let (root, refused) = (world.rig.by("root"), "other than the thread's owner");
    for (editor, result) in [(&alice, "ann with ***"), (&root, refused), (&alice, refused)] {
        let script = world.asking("whoami");
        editor.send(Method::PATCH, &path, json!({ "enabled": true, "input": user(&script) })).await.ok();
        let request = eventually("it has fired", async || world.rig.mock.requests(&script).get(1).cloned()).await;
        assert!(request["messages"].as_array().unwrap().last().unwrap().to_string().contains(result), "{request}");
    }
}

#[tokio::test]
async fn a_kept_call_shares_its_threads_sign_in_and_says_why_it_could_not_run() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let alice = world.rig.by("alice");
    let thread = alice.thread().await;
    let keep_a_call = async || {
        alice.ask(&thread, "keeper", &world.asking("docs_whoami")).await;
        alice.ask(&thread, "keeper", "meanwhile").await;
        alice.approval(&thread).await
    };
    alice.ask(&thread, "keeper", "hi").await;
    world.sign_in(&alice, &thread, "ann").await;

    let approval = keep_a_call().await;
    world.control("revoke", json!({})).await;
    alice.approve(&approval).await;
    alice.ask(&thread, "keeper", "and now?").await;
    let waits = alice.waits(&thread).await;
    assert_eq!(json!([waits[0]["kept"], waits[1]["kept"]]), json!([true, false]));
    let values = alice.resolve(&waits[1], json!({ "result": world.consent(&waits[1], "ann").await })).await;
    assert!(notices(&values)[0].contains("ann with ***") && answer(&values) == "ok", "{values}");
    assert!(alice.waits(&thread).await.is_empty());

    let approval = keep_a_call().await;
    world.control("expire", json!({})).await;
    world.control("fault", json!({ "status": 503, "body": "down" })).await;
    assert_eq!(alice.approve(&approval).await["__error__"]["error"], "ConnectionError");
    world.control("fault", json!({})).await;
    let values = alice.wait(&thread, json!({ "assistant_id": "keeper" })).await;
    assert!(notices(&values)[1].contains("HTTP 503"), "{values}");
}

#[tokio::test]
async fn a_sign_in_is_finished_though_its_client_hangs_up() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let alice = world.rig.by("alice");
    let thread = alice.thread().await;
    alice.ask(&thread, "sales", &world.asking("whoami")).await;
    let wait = alice.only_wait(&thread).await;
    let returned = json!({ "result": world.consent(&wait, "ann").await });
    world.control("delay", json!({})).await;
    tokio::select! {
        reply = alice.try_resolve(&wait, returned) => panic!("{reply:?}"),
        _ = world.control("delayed", json!({})) => {}
    }
    alice.get("/ok").await.ok();
    world.control("release", json!({})).await;
    eventually("the call is made", async || (answer(&alice.values(&thread).await) == "ann with ***").then_some(()))
        .await;
}

#[tokio::test]
async fn a_crons_run_waits_for_a_sign_in() {
    let Some(world) = World::start(Engine::Sqlite).await else { return };
    let alice = world.rig.by("alice");
    let cron = json!({ "assistant_id": "sales", "schedule": "* * * * * *", "input": user(world.asking("whoami")) });
    let cron = text(&alice.post("/runs/crons", cron).await.ok()["cron_id"]);
    let wait =
        eventually("a firing waits", async || alice.get("/waits?kind=authorization").await.ok().get(0).cloned()).await;
    alice.delete(&format!("/runs/crons/{cron}")).await.ok();
    assert_eq!(answer(&world.sign_in(&alice, &text(&wait["thread_id"]), "ann").await), "ann with ***");
}

#[tokio::test]
async fn a_connection_that_could_not_work_is_a_fault() {
    let yaml = "
connections:
  crm: {oauth: {client_id: a, token_url: 'ftp://id.example.test', params: {state: fixed}}}
mcp_servers:
  local: {command: cat, oauth: {}}
tools:
  misspelt: {description: A., http: {url: 'https://api.example.test'}, connection: cmr}
  doubled: {description: B., http: {url: 'https://api.example.test', headers: {Authorization: x}}, connection: crm}
  program: {description: C., command: {argv: [cat]}, connection: crm}
agents: {a: {model: 'mock:plain'}}
";
    let faults = complaint(Site::new(Engine::Sqlite, yaml).await.command().arg("check")).await;
    for fault in [
        "`authorize_url` is missing",
        "must start with http",
        "the server sets this one",
        "set `public_url`",
        "only for a server with a `url`",
        "`cmr`",
        "own token is sent as this header",
        "only an `http` tool",
    ] {
        assert!(faults.contains(fault), "{fault}: {faults}");
    }
    let sound = "{public_url: 'https://a.example.test', mcp_servers: {docs: {url: 'https://b.example.test', oauth: {}}}, \
        agents: {a: {model: 'mock:plain'}}}";
    assert!(refusal_to_start(&Site::new(Engine::Sqlite, sound).await).await.contains("HARNESSD_SECRET_KEY"));
}
