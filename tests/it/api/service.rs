//! Who is answered, what a refusal says, and the document that describes the routes.

use reqwest::Method;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::*;

#[tokio::test]
async fn without_auth_only_this_machine_and_its_pages_are_answered() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    for host in ["localhost:8123", "app.localhost", "[::1]:80", "127.0.0.2"] {
        rig.with_header("host", host).get("/info").await.ok();
    }
    for host in ["rebound.example", "localhost.example", "127.0.0.1.example:8123"] {
        assert!(rig.with_header("host", host).get("/info").await.refused(403).contains(host));
    }
    for origin in ["https://site.example", "null", "http://localhost.example"] {
        let reply = rig.with_header("origin", origin).post("/threads", json!({})).await;
        assert!(!reply.headers.contains_key("access-control-allow-origin"));
        assert!(reply.refused(403).contains(origin));
    }
    assert_eq!(rig.post("/threads/count", json!({})).await.ok(), 0);

    let headers = rig.with_header("origin", "http://localhost:3000").get("/nowhere").await.headers;
    assert_eq!(headers["access-control-allow-origin"], "http://localhost:3000");
    assert_eq!(
        headers["access-control-expose-headers"],
        "content-disposition,content-location,content-range,etag,location,x-pagination-next,x-request-id,retry-after,www-authenticate"
    );
}

#[tokio::test]
async fn without_auth_a_public_address_is_refused() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let ran = with_timeout("an exit", site.command().args(["serve", "--listen", "0.0.0.0:0"]).output()).await.unwrap();
    assert!(!ran.status.success());
    assert!(String::from_utf8_lossy(&ran.stderr).contains("`auth: none`"));
}

#[tokio::test]
async fn auth_none_admits_any_host_and_only_its_own_pages() {
    let by_config = Site::new(Engine::Sqlite, &format!("auth: none{AGENTS}")).await;
    let mut by_variable = Site::new(Engine::Sqlite, AGENTS).await;
    by_variable.env.push(("HARNESSD_AUTH".into(), "none".into()));
    for site in [by_config, by_variable] {
        let node = site.node().await;
        let api = node.with_header("host", "agents.example");
        api.get("/info").await.ok();
        api.with_header("origin", "https://agents.example").get("/info").await.ok();
        api.with_header("origin", "https://other.example").get("/info").await.refused(403);
    }
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_leaves_the_thread_usable() {
    let rig = Rig::start(Engine::Sqlite, &format!("{AGENTS}  keyless: {{model: 'anthropic:claude-sonnet-4-6'}}")).await;
    let thread = rig.thread().await;
    let path = format!("/threads/{thread}/runs/wait");
    let raw = async |body: String| Reply::of(rig.request(Method::POST, &path).body(body)).await;
    assert!(raw("{\"assistant_id\": ".into()).await.refused(422).contains("not valid JSON"));
    assert!(raw("[".repeat(10_000)).await.refused(422).contains("`limits.json_depth`"));
    assert!(raw("[]".into()).await.refused(422).contains("JSON object"));

    for (fields, cause) in [
        (json!({ "assistant_id": null }), "`assistant_id` is missing"),
        (json!({ "assistant_id": "basik" }), "no agent named `basik`; this server has: basic, claude"),
        (json!({ "assistant_id": "keyless" }), "ANTHROPIC_API_KEY"),
        (json!({ "stream_mode": ["values", "nonsense"] }), "`stream_mode`: unknown variant `nonsense`"),
        (json!({ "config": { "recursion_limit": 0 } }), "`config.recursion_limit`"),
        (json!({ "after_seconds": -1 }), "`after_seconds`"),
        (json!({ "input": "hi" }), "`input`"),
        (
            json!({ "input": { "messages": ["hi", { "role": "wizard", "content": "" }] } }),
            "`messages[1]`: unknown role",
        ),
        (json!({ "input": { "messages": { "role": "user" } } }), "`content` is missing"),
        (json!({ "input": { "files": { "/../x": "" } } }), "`/../x`"),
        (json!({ "input": { "files": { "/x": { "content": "!", "encoding": "base64" } } } }), "base64"),
        (json!({ "command": { "goto": "tools" } }), "`command.goto`"),
        (json!({ "command": { "resume": "yes" } }), "an answer looks like"),
        (json!({ "checkpoint_id": "latest" }), "`checkpoint_id`"),
        (json!({ "webhook": format!("{}/hook", rig.mock.url) }), "webhooks.allow"),
    ] {
        let mut request = json!({ "assistant_id": "basic" });
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let detail = rig.post(&path, request).await.refused(422);
        assert!(detail.contains(cause), "{fields}: {detail}");
    }
    assert!(rig.post(&path, json!({ "assistant_id": NOBODY })).await.refused(404).contains(NOBODY));
    assert!(rig.get("/threads/one").await.refused(422).contains("thread_id"));
    assert!(rig.get(&format!("/threads/{thread}/runs?limit=0")).await.refused(422).contains("`limit`"));
    assert!(rig.get("/nowhere").await.refused(404).contains("/nowhere"));
    rig.get("/threads/search/").await.refused(404);
    rig.delete("/info").await.refused(405);

    assert_eq!(rig.get(&format!("/threads/{thread}/runs")).await.ok(), json!([]));
    assert_eq!(answer(&rig.ask(&thread, "basic", "hi").await), "ok");
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let body = " ".repeat((32 << 20) + 1);
    assert!(Reply::of(rig.request(Method::POST, "/threads").body(body)).await.refused(413).contains("32 MiB"));
}

#[tokio::test]
async fn null_and_an_empty_query_value_mean_absent() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let document = rig.get("/openapi.json").await.ok();
    let all_null = |schema: &str| -> Value {
        let fields = document["components"]["schemas"][schema]["properties"].as_object().unwrap();
        fields.keys().map(|field| (field.clone(), Value::Null)).collect()
    };
    let thread = text(&rig.post("/threads", all_null("ThreadCreate")).await.ok()["thread_id"]);
    let mut run = all_null("RunCreate");
    (run["assistant_id"], run["input"]) = (json!("basic"), user("hi"));
    assert_eq!(answer(&rig.wait(&thread, run).await), "ok");
    assert_eq!(items(&rig.post("/threads/search", all_null("ThreadSearch")).await.ok()).len(), 1);
    assert_eq!(items(&rig.get(&format!("/threads/{thread}/runs?status=&limit=&select=")).await.ok()).len(), 1);
}

#[tokio::test]
async fn every_operation_in_the_document_is_served_and_every_reference_resolves() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let document = rig.get("/openapi.json").await.ok();
    let mut names = std::collections::HashSet::new();
    for (template, operations) in document["paths"].as_object().unwrap() {
        let path: Vec<_> = template.split('/').map(|part| if part.starts_with('{') { NOBODY } else { part }).collect();
        for (method, operation) in operations.as_object().unwrap() {
            assert!(names.insert(text(&operation["operationId"])), "{operation}");
            let request = rig.request(method.to_uppercase().parse().unwrap(), &path.join("/"));
            let response = request.send().await.unwrap();
            let status = response.status().as_u16();
            assert!(status < 500 && status != 405, "{method} {template}: {status}");
            assert!(status != 404 || !response.text().await.unwrap().contains("no route"), "{method} {template}");
        }
    }
    assert!(names.contains("create_thread") && names.contains("decide_approval"));
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[tokio::test]
async fn the_docs_page_needs_nothing_from_elsewhere() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let page = text(&rig.get("/docs").await.ok());
    let links = page.split('"').collect::<Vec<_>>();
    let links: Vec<_> =
        links.windows(2).filter(|pair| pair[0].ends_with("src=") || pair[0].ends_with("href=")).collect();
    assert!(links.len() >= 3, "{page}");
    for link in links {
        rig.get(&format!("/docs/{}", link[1])).await.ok();
    }
    let settings = text(&rig.get("/docs/swagger-initializer.js").await.ok());
    assert!(settings.contains(r#""../openapi.json""#) && settings.contains(r#""validatorUrl": "none""#), "{settings}");
}

#[tokio::test]
async fn a_database_that_is_cut_off_is_named_and_nothing_is_lost() {
    let Some(engine) = Engine::postgres() else { return };
    let site = Site::new(engine, AGENTS).await;
    let mut url = url::Url::parse(&site.database.url).unwrap();
    let postgres = format!("{}:{}", url.host().unwrap(), url.port().unwrap_or(5432));
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_ip_host(relay.local_addr().unwrap().ip())
        .and(url.set_port(Some(relay.local_addr().unwrap().port())))
        .unwrap();
    let (cut, is_cut) = watch::channel(false);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = relay.accept().await {
            let (mut server, mut is_cut) = (TcpStream::connect(&postgres).await.unwrap(), is_cut.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_cut.wait_for(|cut| *cut) => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    let node =
        Node::start(site.command().args(["serve", "--listen", "127.0.0.1:0", "--database-url", url.as_str()])).await;
    let thread = node.thread().await;
    node.ask(&thread, "basic", "before").await;

    cut.send_replace(true);
    let (path, request) =
        (format!("/threads/{thread}/runs"), json!({ "assistant_id": "basic", "input": user("during") }));
    let (health, run) = tokio::join!(node.get("/ok?check_db=1"), node.post(&path, request));
    for reply in [health, run] {
        assert!(reply.headers.contains_key("retry-after"));
        assert!(reply.refused(503).contains("database is unavailable"));
    }
    node.get("/ok").await.ok();

    cut.send_replace(false);
    assert_eq!(texts(&node.ask(&thread, "basic", "after").await), ["before", "ok", "after", "ok"]);
}
