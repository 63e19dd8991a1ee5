//! API keys, stream tokens and other sites' pages.

use super::*;

#[tokio::test]
async fn a_new_key_works_once_its_entry_is_in_the_config() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let arguments = ["keys", "new", "zoë: #1", "--role", "user,approver", "--group", "a b"];
    let printed = String::from_utf8(site.command().args(arguments).output().await.unwrap().stdout).unwrap();
    let (key, entry) = printed.split_once('\n').unwrap();
    assert!(!entry.contains(key));
    site.write("config/auth.yaml", entry);
    let node = site.node().await;

    let me = json!({ "identity": "zoë: #1", "roles": ["user", "approver"], "auth": true });
    let (by_header, by_bearer) =
        (node.with_header("x-api-key", key), node.with_header("authorization", &format!("bearer {key}")));
    assert_eq!(by_header.get("/me").await.ok(), me);
    assert_eq!(by_bearer.with_header("host", "agents.example").get("/me").await.ok(), me);
    assert_eq!(by_bearer.with_header("x-api-key", "an SDK's own").get("/me").await.ok(), me);
    let reply = node.with_header("x-api-key", entry.split("digest: ").nth(1).unwrap().lines().next().unwrap());
    let reply = reply.get("/me").await;
    assert_eq!(reply.headers["www-authenticate"], "Bearer");
    assert!(reply.refused(401).contains("does not know"));
    assert!(node.get("/me").await.refused(401).contains("x-api-key"));
    assert!(!node.log().contains(key));
}

#[tokio::test]
async fn one_admin_key_can_come_from_the_environment() {
    let mut site = Site::new(Engine::Sqlite, AGENTS).await;
    let open = json!({ "identity": "local", "roles": ["user", "approver", "admin"], "auth": false });
    let mut node = site.node().await;
    assert_eq!(node.get("/me").await.ok(), open);
    node.kill().await;

    site.env.push(("HARNESSD_ADMIN_KEY".into(), "short".into()));
    assert!(refusal_to_start(&site).await.contains("at least 16"));
    site.env.push(("HARNESSD_ADMIN_KEY".into(), key_of("the-operator")));
    let node = site.node().await;
    let admin = json!({ "identity": "admin", "roles": ["admin"], "auth": true });
    assert_eq!(node.by("the-operator").get("/me").await.ok(), admin);
    node.get("/me").await.refused(401);

    site.env.push(("HARNESSD_AUTH".into(), "none".into()));
    assert!(refusal_to_start(&site).await.contains("remove one or the other"));
}

#[tokio::test]
async fn a_config_that_would_not_guard_the_server_is_refused() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    for (yaml, cause) in [
        ("auth: {}", "would let nobody in"),
        ("auth: {keys: [{identity: a, digest: hd_pasted_by_mistake}]}", "not the key itself"),
        ("auth: {jwt: {issuer: 'https://id.example', audience: a}, agents: {basik: [a]}}", "did you mean `basic`"),
        ("auth: {jwt: {issuer: 'https://id.example', audience: a, algorithms: [HS256]}}", "public-key algorithms"),
        ("auth: {agents: {basic: ['role:boss']}}", "no role `boss`"),
        ("agents: {a: {interrupt_on: {ls: {approvers: [b], timeout: 1, on_timeout: approve}}}}", "by waiting"),
        ("agents: {a: {context_schema: {properties: {b: {properties: {c: {secret: true}}}}}}}", "top-level property"),
        ("cors: {origins: ['*']}", "any page"),
        ("cors: {origins: ['https://app.example/chat']}", "a scheme and a host"),
    ] {
        site.write("config/auth.yaml", yaml);
        let said = refusal_to_start(&site).await;
        assert!(said.contains(cause) && !said.contains("hd_pasted"), "{yaml}: {said}");
    }
}

#[tokio::test]
async fn only_listed_pages_may_read_replies() {
    let yaml = format!("cors: {{origins: ['https://App.example/']}}{AGENTS}");
    let rig = Rig::on(site_with_keys(Engine::Sqlite, &yaml).await).await;
    let (listed, other) =
        ["https://app.example", "https://app.example.net"].map(|it| rig.with_header("origin", it)).into();
    let asking = |page: &Api| {
        let request = page.request(Method::OPTIONS, "/threads").header("access-control-request-method", "POST");
        Reply::of(request.header("access-control-request-headers", "x-api-key"))
    };
    let allowed = asking(&listed).await.headers;
    assert_eq!(allowed["access-control-allow-origin"], "https://app.example");
    assert_eq!(allowed["access-control-allow-headers"], "x-api-key");
    assert!(!asking(&other).await.headers.contains_key("access-control-allow-origin"));
    // A page must be able to read why it was refused.
    assert_eq!(listed.get("/me").await.headers["access-control-allow-origin"], "https://app.example");

    let open = Rig::start(Engine::Sqlite, &yaml).await;
    open.with_header("origin", "https://app.example").get("/me").await.ok();
    open.with_header("origin", "https://app.example.net").get("/me").await.refused(403);
}

#[tokio::test]
async fn a_stream_token_opens_one_stream_for_a_while() {
    let mut rig = office(Engine::Sqlite).await;
    let alice = rig.by("alice");
    let (thread, other) = (alice.thread().await, alice.thread().await);
    let path = format!("/threads/{thread}/stream");
    let mint = async |who: &Api, request| text(&who.post("/stream-tokens", request).await.ok()["token"]);
    let token = mint(&alice, json!({ "path": path, "expires_in": 600 })).await;
    let (stale, stranger) = (
        mint(&alice, json!({ "path": path, "expires_in": 0 })).await,
        mint(&rig.by("mallory"), json!({ "path": path })).await,
    );
    let writing = mint(&alice, json!({ "path": "/runs/stream" })).await;
    alice.post("/stream-tokens", json!({ "path": path, "expires_in": 601 })).await.refused(422);
    alice.post("/stream-tokens", json!({ "path": "/threads" })).await.refused(422);

    // Any process with the same secret key honours it.
    rig.restart().await;
    let mut events = Events::open(rig.request(Method::GET, &format!("{path}?token={token}"))).await;
    rig.by("alice").ask(&thread, "basic", "hi").await;
    events.until(|frame| frame.event == "values").await;

    assert!(rig.get(&format!("{path}?token={stale}")).await.refused(401).contains("expired"));
    rig.get(&format!("{path}?token={stranger}")).await.refused(404);
    rig.get(&format!("{path}?token={}", &token[1..])).await.refused(401);
    rig.get(&format!("{path}?token={token}&cancel_on_disconnect=1")).await.refused(403);
    rig.get(&format!("/threads/{other}/stream?token={token}")).await.refused(401);
    rig.get(&format!("/threads/{thread}?token={token}")).await.refused(401);
    rig.with_header("x-api-key", &token).get(&path).await.refused(401);
    rig.post(&format!("/runs/stream?token={writing}"), json!({ "assistant_id": "basic" })).await.refused(401);
    assert!(!rig.node.log().contains(&token));
}
