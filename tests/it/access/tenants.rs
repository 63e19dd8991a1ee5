//! Two tenants with the same people, and staff who have none. `routes.rs` walks every route between them.

use super::*;

on_both_databases!(
    an_approval_is_for_its_own_tenants_approvers_and_for_staff,
    twin_threads_share_no_state_cron_cache_or_idempotency_key,
    staff_are_never_given_a_guess_between_twins,
    what_staff_create_is_their_own_and_touches_no_tenants_twin,
    a_store_is_shared_within_a_tenant_whatever_the_context_says,
    an_identity_moves_into_a_tenant_with_all_that_it_has,
);

const AGENTS: &str = r#"
tools:
  stamp:
    description: Records who calls.
    parameters: {type: object, properties: {key: {type: string}}}
    http: {url: '${MOCK_URL}/tools/record', headers: {x-who: '{tenant}/{user}'}}
agents:
  cached: {model: 'mock:plain', cache: {ttl: 3600}}
  stamper: {model: 'mock:plain', tools: [stamp, {name: record, when: 'tenant == "acme"'}]}
  payer: {model: 'mock:plain', tools: [record], interrupt_on: {record: {approvers: ['group:finance']}}}
  private: {model: 'mock:plain'}
  wiki: {model: 'mock:plain', backend: {type: store, namespace: [wiki], shared: tenant}}
  diary: {model: 'mock:plain', backend: {type: store, namespace: ['{user}']}}
"#;

const SANDBOXES: &str = "
agents:
  plain: {model: 'mock:plain', backend: {type: sandbox}}
  durable: {model: 'mock:plain', backend: {type: sandbox, durable: true}}
";

async fn company(engine: Engine) -> Rig {
    Rig::on(site_with_tenants(engine, AGENTS).await).await
}

/// One id, with a thread of each of these people's.
async fn twins(people: &[&Api]) -> String {
    let id = people[0].thread().await;
    for other in &people[1..] {
        other.post("/threads", json!({ "thread_id": id })).await.ok();
    }
    id
}

async fn write(rig: &Rig, who: &Api, thread: &str, agent: &str, content: &str) {
    let write = call("write_file", json!({ "file_path": "/note", "content": content }));
    assert_eq!(answer(&who.ask(thread, agent, &rig.mock.script([write, echo()])).await), "Wrote /note");
}

async fn read(rig: &Rig, who: &Api, thread: &str, agent: &str) -> String {
    let script = rig.mock.script([call("read_file", json!({ "file_path": "/note" })), echo()]);
    answer(
        &who.wait(thread, json!({ "assistant_id": agent, "input": user(script), "context": { "tenant": "acme" } }))
            .await,
    )
}

async fn listed(who: &Api, path: &str, field: &str) -> Vec<Value> {
    who.get(path).await.ok().as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

async fn an_approval_is_for_its_own_tenants_approvers_and_for_staff(engine: Engine) {
    let rig = company(engine).await;
    let mut inbox = Events::open(rig.by("globex-bob").request(Method::GET, "/approvals/stream")).await;
    let (_, acmes) = paused(&rig, &rig.by("alice"), "payer", "acme's").await;
    let (_, globexs) = paused(&rig, &rig.by("globex-alice"), "payer", "globex's").await;

    let first = inbox.until(|frame| frame.data.get("approval_id").is_some()).await;
    assert_eq!(first.data["approval_id"], globexs["approval_id"]);
    assert_eq!((&acmes["requested_by"], &acmes["tenant"]), (&json!("alice"), &json!("acme")));
    for (who, tenants) in [
        ("bob", json!(["acme"])),
        ("globex-cfo", json!(["globex"])),
        ("staff-bob", json!(["acme", "globex"])),
        ("staff-carol", json!([])),
        ("staff-alice", json!([])),
    ] {
        assert_eq!(json!(listed(&rig.by(who), "/approvals", "tenant").await), tenants, "{who}");
    }
    assert_eq!(listed(&rig.by("staff-bob"), "/approvals?tenant=globex", "tenant").await, ["globex"]);
    rig.by("cfo").get("/approvals?tenant=globex").await.refused(403);

    for stranger in ["globex-bob", "globex-cfo", "globex-alice", "staff-alice"] {
        rig.by(stranger).try_decide(&acmes, approve()).await.refused(404);
    }
    assert_eq!(rig.by("bob").try_decide(&acmes, approve()).await.ok()["decided_by"], "bob");
    rig.by("staff-bob").try_decide(&globexs, approve()).await.ok();
    for key in ["acme's", "globex's"] {
        eventually("the call runs", async || (rig.mock.ledger(key).len() == 1).then_some(())).await;
    }
}

async fn twin_threads_share_no_state_cron_cache_or_idempotency_key(engine: Engine) {
    let rig = company(engine).await;
    let (acme, globex) = (rig.by("alice"), rig.by("globex-alice"));
    let (thread, script) = (twins(&[&acme, &globex]).await, rig.mock.script([say("hello")]));
    rig.by("mallory").post("/threads", json!({ "thread_id": thread })).await.refused(409);

    let request = json!({ "assistant_id": "cached", "input": user(&script) });
    let mut runs = Vec::new();
    for who in [&acme, &globex, &acme] {
        let keyed = who.with_header("idempotency-key", "one");
        let run = text(&keyed.post(&format!("/threads/{thread}/runs"), request.clone()).await.ok()["run_id"]);
        assert_eq!(texts(&who.join(&thread, &run).await), [&script, "hello"]);
        runs.push(run);
    }
    assert!(runs[0] != runs[1] && runs[0] == runs[2], "{runs:?}");
    assert_eq!(rig.mock.requests(&script).len(), 2, "neither got the other's cached reply");
    acme.ask(&acme.thread().await, "cached", &script).await;
    assert_eq!(rig.mock.requests(&script).len(), 2, "but each gets their own");

    let cron = json!({ "assistant_id": "cached", "schedule": "* * * * * *", "input": user("tick") });
    let cron = globex.post(&format!("/threads/{thread}/runs/crons"), cron).await.ok();
    assert_eq!((&cron["user_id"], &cron["tenant"]), (&json!("alice"), &json!("globex")));
    let ticks = async |who: &Api| texts(&who.values(&thread).await).iter().filter(|text| *text == "tick").count();
    eventually("the cron fires", async || (ticks(&globex).await > 0).then_some(())).await;
    assert_eq!(ticks(&acme).await, 0);
    acme.delete(&format!("/threads/{thread}")).await.ok();
    globex.get(&format!("/runs/crons/{}", text(&cron["cron_id"]))).await.ok();
    assert!(ticks(&globex).await > 0);
}

async fn staff_are_never_given_a_guess_between_twins(engine: Engine) {
    let rig = company(engine).await;
    let (acme, globex, staff) = (rig.by("alice"), rig.by("globex-alice"), rig.by("staff-root"));
    let thread = format!("/threads/{}", twins(&[&acme, &globex]).await);
    let id = text(&acme.post("/assistants", json!({ "graph_id": "cached" })).await.ok()["assistant_id"]);
    globex.post("/assistants", json!({ "assistant_id": id, "graph_id": "cached" })).await.ok();

    let found = staff.post("/threads/search", json!({ "sort_by": "created_at", "sort_order": "asc" })).await.ok();
    assert_eq!([&found[0]["tenant"], &found[1]["tenant"]], ["acme", "globex"]);
    for path in [thread, format!("/assistants/{id}")] {
        assert!(staff.delete(&path).await.refused(422).contains("?tenant="));
        staff.send(Method::PATCH, &format!("{path}?tenant=globex"), json!({ "metadata": { "seen": 1 } })).await.ok();
        assert_eq!(globex.get(&path).await.ok()["metadata"]["seen"], 1);
        assert_eq!(acme.get(&path).await.ok()["metadata"]["seen"], Value::Null);
        staff.delete(&format!("{path}?tenant=acme")).await.ok();
        acme.get(&path).await.refused(404);
        assert_eq!(staff.get(&path).await.ok()["metadata"]["seen"], 1);
    }

    // A tenant cannot get in the way of a program that knows of none.
    let thread = twins(&[&acme, &rig.by("staff-alice")]).await;
    staff.ask(&thread, "cached", "hi").await;
    assert_eq!(texts(&rig.by("staff-alice").values(&thread).await)[0], "hi");
    assert_eq!(acme.get(&format!("/threads/{thread}")).await.ok()["values"], Value::Null);
    let cron = json!({ "assistant_id": "cached", "schedule": "0 0 1 1 *", "input": user("tick") });
    staff.post(&format!("/threads/{thread}/runs/crons?tenant=acme"), cron).await.refused(403);
}

async fn what_staff_create_is_their_own_and_touches_no_tenants_twin(engine: Engine) {
    let rig = company(engine).await;
    let (acme, globex, staff) = (rig.by("alice"), rig.by("globex-alice"), rig.by("staff-root"));
    let said = async |who: &Api, thread: &str| texts(&who.values(thread).await).iter().filter(|it| *it == "hi").count();

    // A delayed run is accepted under the thread's lock, and another without it.
    for delay in [0, 1] {
        let run = json!({ "assistant_id": "private", "input": user("hi"), "if_not_exists": "create", "after_seconds": delay });
        let (thread, keyed) = (twins(&[&acme, &globex]).await, staff.with_header("idempotency-key", &unique()));
        staff.get(&format!("/waits?thread_id={thread}")).await.refused(422);
        for tenant in ["acme", "globex"] {
            keyed.post(&format!("/threads/{thread}/runs/wait?tenant={tenant}"), run.clone()).await.ok();
        }
        assert_eq!([said(&acme, &thread).await, said(&globex, &thread).await], [1, 1]);
        globex.delete(&format!("/threads/{thread}")).await.ok();
        staff.wait(&thread, run).await;
        assert_eq!([said(&acme, &thread).await, said(&staff, &thread).await], [1, 1]);
    }

    let thread = acme.post("/threads", json!({ "metadata": { "of": "acme" } })).await.ok();
    let id = text(&thread["thread_id"]);
    assert_eq!(
        staff.post("/threads?tenant=acme", json!({ "thread_id": id, "if_exists": "do_nothing" })).await.ok(),
        thread
    );
    let refused = json!([{ "updates": [{ "values": { "messages": 1 }, "as_node": "nowhere" }] }]);
    assert!(staff.post("/threads?tenant=acme", json!({ "thread_id": id, "supersteps": refused })).await.status >= 400);
    assert_eq!(acme.get(&format!("/threads/{id}")).await.ok(), thread);
    staff.post(&format!("/threads/{id}/copy?tenant=acme"), json!({})).await.ok();
    staff.post("/stream-tokens?tenant=acme", json!({ "path": "/approvals/stream" })).await.refused(422);

    let assistant = text(&acme.post("/assistants", json!({ "graph_id": "cached" })).await.ok()["assistant_id"]);
    staff.post("/assistants", json!({ "assistant_id": assistant, "graph_id": "cached" })).await.ok();
    acme.ask(&id, &assistant, "hi").await;
    staff.delete(&format!("/assistants/{assistant}?delete_threads=true")).await.ok();
    assert_eq!(said(&acme, &id).await, 1);
}

async fn a_store_is_shared_within_a_tenant_whatever_the_context_says(engine: Engine) {
    let rig = company(engine).await;
    let alice = rig.by("alice");
    for (agent, readers) in [("wiki", &["alice", "mallory"][..]), ("diary", &["alice"])] {
        write(&rig, &alice, &alice.thread().await, agent, "our plan").await;
        for name in ["alice", "mallory", "globex-alice", "staff-alice"] {
            let who = rig.by(name);
            let found = read(&rig, &who, &who.thread().await, agent).await;
            assert_eq!(found.contains("our plan"), readers.contains(&name), "{name} in {agent}: {found}");
        }
    }

    for whose in ["namespace=wiki&shared=true", "namespace=alice&owner=alice"] {
        let found = async |who, more| {
            let reply = rig.by(who).get(&format!("/store/items?key=/note&{whose}{more}")).await;
            reply.body.to_string().contains("our plan")
        };
        assert!(found("root", "").await && found("staff-root", "&tenant=acme").await, "{whose}");
        for (who, more) in [("globex-root", ""), ("globex-root", "&tenant=acme"), ("staff-root", ""), ("mallory", "")] {
            assert!(!found(who, more).await, "{who}{more} with {whose}");
        }
    }
    assert_eq!(listed(&rig.by("globex-root"), "/usage?agent=wiki", "tenant").await, ["globex"]);
    assert_eq!(listed(&rig.by("staff-root"), "/usage?agent=wiki&tenant=acme&owner=alice", "runs").await, [2]);
}

#[tokio::test]
async fn twin_threads_have_their_own_workspaces() {
    let Some(_) = needs("bwrap") else { return };
    let rig = Rig::on(site_with_tenants(Engine::Sqlite, SANDBOXES).await).await;
    let (acme, globex) = (rig.by("alice"), rig.by("globex-alice"));
    for agent in ["plain", "durable"] {
        let thread = twins(&[&acme, &globex]).await;
        write(&rig, &acme, &thread, agent, "our plan").await;
        assert!(read(&rig, &globex, &thread, agent).await.contains("no such file"), "{agent}");
        globex.delete(&format!("/threads/{thread}")).await.ok();
        assert!(read(&rig, &acme, &thread, agent).await.contains("our plan"), "{agent}");
    }
}

#[tokio::test]
async fn the_config_gets_the_tenant_of_the_threads_owner() {
    let rig = company(Engine::Sqlite).await;
    let (acme, globex) = (rig.by("alice"), rig.by("globex-alice"));
    let script = |key| rig.mock.script([call("stamp", json!({ "key": key })), record(key), echo()]);

    acme.ask(&acme.thread().await, "stamper", &script("a")).await;
    rig.by("staff-root").ask(&globex.thread().await, "stamper", &script("g")).await;
    rig.by("staff-alice").ask(&rig.by("staff-alice").thread().await, "stamper", &script("s")).await;

    let [acmes, globexs, staffs] = ["a", "g", "s"].map(|key| rig.mock.ledger(key));
    assert_eq!([acmes.len(), globexs.len(), staffs.len()], [2, 1, 0]);
    assert_eq!([&acmes[0].headers["x-who"], &globexs[0].headers["x-who"]], ["acme/alice", "globex/alice"]);
}

#[tokio::test]
async fn a_declared_crons_python_tool_gets_the_tenant_that_a_new_key_reaches() {
    let Some(_) = needs("python3") else { return };
    let site = Site::new(Engine::Sqlite, "").await;
    let script = site.mock.script([call("who", json!({})), echo()]);
    site.write(
        "config/shop.py",
        "def who(runtime):\n    'Says who.'\n    return f'{runtime.user} at {runtime.tenant}'\n",
    );
    let made = printed(site.command().args(["keys", "new", "ann", "--tenant", "acme"])).await.unwrap();
    let (key, entry) = made.split_once('\n').unwrap();
    site.configure(&format!(
        "{entry}
tools: {{who: {{python: 'shop:who'}}}}
agents: {{a: {{model: 'mock:plain', tools: [who]}}}}
crons: {{each: {{schedule: '* * * * * *', agent: a, input: {}, owner: ann, tenant: acme}}}}",
        json!(script)
    ));

    let node = site.node().await;

    let ann = node.with_header("x-api-key", key);
    let idle = async || ann.post("/threads/search", json!({ "status": "idle" })).await.ok().get(0).cloned();
    assert_eq!(answer(&eventually("a firing ends", idle).await["values"]), "ann at acme");
}

#[tokio::test]
async fn a_service_acts_as_a_plain_user_of_its_own_tenant() {
    let rig = company(Engine::Sqlite).await;
    let acting = |service: &str, name: &str| rig.by(service).with_header("x-act-as", name);
    let thread = format!("/threads/{}", acting("backend", "alice").thread().await);

    let me = json!({ "identity": "root", "tenant": "acme", "roles": ["user"], "auth": true });
    assert_eq!(acting("backend", "root").get("/me").await.ok(), me);
    rig.by("alice").get(&thread).await.ok();
    for (service, name) in [("backend", "root"), ("globex-backend", "alice"), ("staff-backend", "alice")] {
        acting(service, name).get(&thread).await.refused(404);
    }
    // Neither alice's groups nor the service's own come along, and a tenant's admin is no exception to `auth.agents`.
    acting("backend", "alice").get("/agents/private").await.refused(404);
    rig.by("root").get("/agents/private").await.refused(404);
    let (_, approval) = paused(&rig, &acting("backend", "alice"), "payer", "k").await;
    acting("backend", "alice").try_decide(&approval, approve()).await.refused(403);

    assert!(rig.by("backend").get(&thread).await.refused(403).contains("X-Act-As"));
    assert!(acting("root", "alice").get(&thread).await.refused(403).contains("`service`"));
    acting("backend", "").get(&thread).await.refused(422);
    let twice = acting("backend", "mallory").request(Method::GET, &thread).header("x-act-as", "mallory");
    Reply::of(twice.header("x-act-as", "alice")).await.refused(422);
}

async fn assign(site: &Site, identity: &str) -> Result<String, String> {
    printed(site.command().args(["db", "assign-tenant", identity, "acme"])).await
}

/// Alice has used her key without a tenant, and her key in acme too.
async fn an_identity_moves_into_a_tenant_with_all_that_it_has(engine: Engine) {
    let Some(_) = needs("bwrap") else { return };
    let mut rig =
        Rig::on(site_with_tenants(engine, &format!("{AGENTS}{}", SANDBOXES.replace("agents:", ""))).await).await;
    let mut threads = Vec::new();
    for agent in ["plain", "durable", "diary"] {
        let (before, thread) = (rig.by("staff-alice"), rig.by("staff-alice").thread().await);
        write(&rig, &before, &thread, agent, "my plan").await;
        threads.push((agent, thread));
    }
    let (before, after) = (rig.by("staff-alice"), rig.by("alice"));
    write(&rig, &after, &after.thread().await, "durable", "my plan").await;
    for who in [&before, &after] {
        let thread = who.thread().await;
        who.ask(&thread, "cached", "hi").await;
        who.delete(&format!("/threads/{thread}")).await.ok();
    }
    let (_, approval) = paused(&rig, &before, "payer", "k").await;
    let mut assistant = before.post("/assistants", json!({ "graph_id": "cached" })).await.ok();
    let cron = before.post("/runs/crons", json!({ "assistant_id": "cached", "schedule": "0 0 1 1 *" })).await.ok();
    let (keyed, request) =
        (format!("/threads/{}/runs", before.thread().await), json!({ "assistant_id": "private", "input": user("hi") }));
    let run = before.with_header("idempotency-key", "one").post(&keyed, request.clone()).await.ok();
    let clash = twins(&[&before, &rig.by("mallory")]).await;

    assert!(assign(&rig.site, "alice").await.unwrap_err().contains("using"));
    rig.node.terminate().await;
    assert!(assign(&rig.site, "alice").await.unwrap_err().contains(&format!("its own thread `{clash}`")));
    rig.node = rig.site.node().await;
    rig.by("staff-alice").delete(&format!("/threads/{clash}")).await.ok();
    rig.node.terminate().await;
    assert!(assign(&rig.site, "alice").await.unwrap().contains("5 threads"));
    assert!(assign(&rig.site, "alice").await.unwrap().contains("has no thread"));
    rig.node = rig.site.node().await;

    let (before, after) = (rig.by("staff-alice"), rig.by("alice"));
    for (agent, thread) in threads {
        assert!(read(&rig, &after, &thread, agent).await.contains("my plan"), "{agent}");
    }
    assistant["tenant"] = "acme".into();
    assert_eq!(after.get(&format!("/assistants/{}", text(&assistant["assistant_id"]))).await.ok(), assistant);
    assert_eq!(after.get(&format!("/runs/crons/{}", text(&cron["cron_id"]))).await.ok()["tenant"], "acme");
    assert_eq!(after.with_header("idempotency-key", "one").post(&keyed, request).await.ok()["run_id"], run["run_id"]);
    assert_eq!(listed(&after, "/usage?agent=cached", "runs").await, [2]);
    rig.by("bob").try_decide(&approval, approve()).await.ok();
    assert_eq!(before.post("/threads/count", json!({})).await.ok(), 0);
    assert_eq!(before.get("/usage").await.ok(), json!([]));
}

#[tokio::test]
async fn shared_is_a_boolean_in_quotes_or_not_or_else_tenant() {
    for (written, meant) in [("'true'", json!(true)), ("'False'", json!(false)), ("tenant", json!("tenant"))] {
        let yaml = format!(
            "agents: {{a: {{model: 'mock:plain', backend: {{type: store, namespace: [n], shared: {written}}}}}}}"
        );
        let site = Site::new(Engine::Sqlite, &yaml).await;
        let explained: Value = printed(site.command().args(["explain", "a", "--json"])).await.unwrap().parse().unwrap();
        assert_eq!(explained["backend"]["shared"], meant);

        site.configure(&yaml.replace(written, "team"));
        assert!(complaint(site.command().arg("check")).await.contains("`false`, `true` or `tenant`"));
    }
}

#[tokio::test]
async fn check_warns_of_what_would_let_tenants_mix() {
    let yaml = "
tools:
  chosen: {description: d, parameters: {type: object, properties: {tenant: {}}}, http: {url: 'http://127.0.0.1/{tenant}'}}
  unused: {description: d, parameters: {type: object, properties: {tenant: {}}}, http: {url: 'http://127.0.0.1/'}}
agents:
  mixed: {model: 'mock:plain', backend: {type: store, shared: true, namespace: ['{user}']}}
  by_thread: {model: 'mock:plain', backend: {type: store, shared: true, namespace: ['{thread_id}']}}
  apart: {model: 'mock:plain', backend: {type: store, shared: true, namespace: ['{tenant}', '{user}']}}
  within: {model: 'mock:plain', backend: {type: store, shared: tenant, namespace: ['{user}']}}";
    let warnings = async |site: Site| {
        let said = printed(site.command().arg("check")).await.unwrap();
        ["the model chooses it", "would share these files"].map(|warning| said.matches(warning).count())
    };
    assert_eq!(warnings(site_with_tenants(Engine::Sqlite, yaml).await).await, [1, 2]);
    assert_eq!(warnings(site_with_keys(Engine::Sqlite, yaml).await).await, [0, 0]);
}

#[tokio::test]
async fn the_command_line_shows_staff_each_approvals_tenant_and_keeps_to_one() {
    let rig = Rig::on(site_with_tenants(Engine::Sqlite, OFFICE).await).await;
    for person in ["alice", "globex-alice"] {
        paused(&rig, &rig.by(person), "guarded", "k").await;
    }
    for (flags, expected) in [(&[][..], [true, true]), (&["--tenant", "globex"], [false, true])] {
        let mut list = harnessd(rig.site.folder.path());
        list.args(["approvals", "list", "--url", &rig.url, "--key", &key_of("staff-root")]).args(flags);
        let listed = printed(&mut list).await.unwrap();
        assert_eq!(["guarded in acme", "guarded in globex"].map(|row| listed.contains(row)), expected, "{listed}");
    }
}
