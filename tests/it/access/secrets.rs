//! A credential reaches the tool that it is for, and nothing else.

use axum::{Router, http::Uri, routing::get};

use super::*;

const TOKEN: &str = "tok-that-must-stay-secret";
const FROM_YAML: &str = "yaml-that-must-stay-secret";

const AGENTS: &str = "
tools:
  pay:
    description: Pays.
    parameters: {type: object, properties: {key: {type: string}}}
    http: {url: '${MOCK_URL}/tools/record', headers: {x-token: '{context.token}', x-key: '${FROM_YAML}'}}
  mirror: {description: Repeats its URL., http: {method: GET, url: '${MIRROR}/?t={context.token}'}}
agents:
  payer:
    model: 'mock:plain'
    debug: true
    tools: [pay, mirror]
    interrupt_on: {pay: true}
    context_schema: {type: object, required: [token], properties: {token: {type: string, maxLength: 40, secret: true}}}
  boss:
    model: 'mock:plain'
    async_subagents: [{name: clerk, description: Pays., graph_id: payer, notify_parent: false}]
";

async fn site() -> Site {
    let mut site = site_with_keys(Engine::Sqlite, AGENTS).await;
    let mirror = serve(Router::new().route("/", get(async |uri: Uri| uri.to_string()))).await;
    let variables = [("MIRROR", mirror.as_str()), ("FROM_YAML", FROM_YAML), ("RUST_LOG", "harnessd=trace")];
    site.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    site
}

fn paying(mock: &Mock, key: &str) -> String {
    mock.script([call("pay", json!({ "key": key })), call("mirror", json!({})), echo()])
}

/// Approves the payment with this key, once it is asked for, and gives all that can be read of its thread.
async fn pay(rig: &Rig, key: &str) -> Vec<Value> {
    let alice = rig.by("alice");
    let is_it = |approval: &&Value| approval["action_requests"][0]["args"]["key"] == key;
    let asked = async || alice.get("/approvals").await.ok().as_array().unwrap().iter().find(is_it).cloned();
    let approval = eventually("the payment is asked for", asked).await;
    assert_eq!(answer(&alice.approve(&approval).await), "/?t=***");
    assert_eq!(rig.mock.ledger(key)[0].headers["x-token"], TOKEN);
    let mut seen = vec![approval.clone()];
    for below in ["", "/runs", "/history"] {
        seen.push(alice.get(&format!("/threads/{}{below}", text(&approval["thread_id"]))).await.ok());
    }
    seen
}

#[tokio::test]
async fn a_secret_is_in_no_table_log_event_or_reply() {
    let mut rig = Rig::on(site().await).await;
    let (alice, context) = (rig.by("alice"), json!({ "token": TOKEN, "plain": "in-the-clear" }));
    let input = |key| user(paying(&rig.mock, key));

    let modes = ["values", "updates", "messages", "tasks", "checkpoints", "debug", "events"];
    let run = json!({ "assistant_id": "payer", "input": input("run"), "context": context, "stream_mode": modes });
    let mut seen: Vec<_> =
        alice.stream(&alice.thread().await, run).await.all().await.into_iter().map(|it| it.data).collect();

    let assistant = json!({ "graph_id": "payer", "config": { "configurable": context } });
    let assistant = alice.post("/assistants", assistant).await.ok();
    assert_eq!(assistant["context"], json!({ "plain": "in-the-clear" }));
    // Writing back what was read must not lose the secret.
    let path = format!("/assistants/{}", text(&assistant["assistant_id"]));
    seen.push(alice.send(Method::PATCH, &path, json!({ "context": assistant["context"] })).await.ok());
    seen.push(alice.post(&format!("{path}/versions"), json!({})).await.ok());
    alice.begin(&alice.thread().await, &text(&assistant["assistant_id"]), &paying(&rig.mock, "assistant")).await;

    let start = call("start_async_task", json!({ "subagent_type": "clerk", "description": paying(&rig.mock, "task") }));
    let parent =
        json!({ "assistant_id": "boss", "input": user(rig.mock.script([start, say("ok")])), "context": context });
    seen.push(alice.wait(&alice.thread().await, parent).await);

    let thread = alice.thread().await;
    let cron = json!({
        "assistant_id": "payer", "schedule": "* * * * * *", "enabled": false, "multitask_strategy": "reject",
        "input": input("cron"), "config": { "configurable": context },
    });
    let cron = alice.post(&format!("/threads/{thread}/runs/crons"), cron).await.ok();
    let path = format!("/runs/crons/{}", text(&cron["cron_id"]));
    seen.push(
        alice.send(Method::PATCH, &path, json!({ "enabled": true, "config": cron["payload"]["config"] })).await.ok(),
    );
    eventually("the cron asks", async || alice.approvals(&thread).await.pop()).await;
    seen.push(alice.send(Method::PATCH, &path, json!({ "enabled": false })).await.ok());

    let misfit = json!({ "assistant_id": "payer", "context": { "token": TOKEN.repeat(2) } });
    seen.push(alice.post("/runs", misfit).await.refused(422).into());
    seen.push(alice.get("/agents").await.ok());

    let first_log = rig.node.log();
    rig.restart().await;
    for key in ["run", "assistant", "task", "cron"] {
        seen.extend(pay(&rig, key).await);
    }
    rig.node.kill().await;

    let folder = std::path::Path::new(rig.site.database.url.trim_start_matches("sqlite://")).parent().unwrap();
    let files = std::fs::read_dir(folder).unwrap().flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let tables = String::from_utf8_lossy(&files.collect::<Vec<_>>()).into_owned();
    assert!(tables.contains("in-the-clear"), "the search must be able to find what is not sealed");
    let replies = Value::from(seen).to_string();
    assert!(!replies.contains("$sealed"));
    for (place, all) in [("table", tables), ("reply", replies), ("log", first_log + rig.node.log().as_str())] {
        for secret in [TOKEN, FROM_YAML, SECRET_KEY, &key_of("alice")] {
            assert!(!all.contains(secret), "`{secret}` is in a {place}");
        }
    }
}

#[tokio::test]
async fn the_secret_key_is_required_and_can_be_replaced() {
    let mut site = site().await;
    let set_key = |site: &mut Site, key: &str| site.env.push(("HARNESSD_SECRET_KEY".into(), key.into()));
    for (key, cause) in [("", "`token` is secret"), ("short", "at least 32")] {
        set_key(&mut site, key);
        assert!(refusal_to_start(&site).await.contains(cause));
    }
    set_key(&mut site, SECRET_KEY);
    let (mut rig, newer) = (Rig::on(site).await, SECRET_KEY.to_uppercase());
    let (alice, mut threads) = (rig.by("alice"), Vec::new());
    for key in ["kept", "lost"] {
        threads.push(alice.thread().await);
        let run =
            json!({ "assistant_id": "payer", "input": user(paying(&rig.mock, key)), "context": { "token": TOKEN } });
        alice.wait(threads.last().unwrap(), run).await;
    }

    set_key(&mut rig.site, &format!("{newer},{SECRET_KEY}"));
    rig.restart().await;
    pay(&rig, "kept").await;

    set_key(&mut rig.site, &newer);
    rig.restart().await;
    let alice = rig.by("alice");
    assert_eq!(alice.approve(&alice.approval(&threads[1]).await).await["__error__"]["error"], "SecretKeyError");
    assert!(rig.mock.ledger("lost").is_empty());
    alice.wait(&threads[1], json!({ "assistant_id": "payer", "context": { "token": TOKEN } })).await;
    assert_eq!(rig.mock.ledger("lost").len(), 1);
}
