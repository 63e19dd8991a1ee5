//! Telling several chats of approvals.

use axum::{Json, Router, extract::Path, routing::post};

use super::*;

#[tokio::test]
async fn each_webhook_gets_its_own_approvals_and_users_text_stays_text() {
    let (sender, mut received) = tokio::sync::mpsc::channel(16);
    let hook =
        post(async move |Path(name): Path<String>, Json(body): Json<Value>| sender.send((name, body)).await.unwrap());
    let url = serve(Router::new().route("/{name}", hook)).await;
    let webhooks = format!(
        "webhooks:
  secret: key
  approvals:
    - {{url: '{url}/slack', groups: [finance], markup: slack, body: {{text: '<!here> {{user}} of {{tenant}}: {{args}}'}}}}
    - {{url: '{url}/teams', agents: [guarded], markup: markdown, body: {{lines: ['**{{tools}}** {{args}}', 1]}}}}
    - {{url: '{url}/globex', tenants: [globex]}}"
    );
    let rig = Rig::on(site_with_tenants(Engine::Sqlite, &format!("{OFFICE}{webhooks}")).await).await;
    let trick = r#"<!channel> @here [a](b) {user} ""#;

    paused(&rig, &rig.by("alice"), "payer", trick).await;
    paused(&rig, &rig.by("alice"), "guarded", trick).await;
    let (_, approval) = paused(&rig, &rig.by("globex-alice"), "trusting", "k").await;

    let mut bodies = serde_json::Map::new();
    for _ in 0..3 {
        let (name, body) = with_timeout("a webhook", received.recv()).await.unwrap();
        bodies.insert(name, body);
    }
    let slack = "<!here> alice of acme: {\"key\":\"&lt;!channel&gt; @\u{200b}here [a](b) {user} \\\"\"}";
    let teams = r#"**record** {"key":"\<!channel\> @here \[a\](b) {user} \\""}"#;
    assert_eq!(
        json!(bodies),
        json!({ "slack": { "text": slack }, "teams": { "lines": [teams, 1] }, "globex": approval })
    );
    let is_done = async || (rig.site.database.number("SELECT count(*) FROM deliveries").await == 0).then_some(());
    eventually("all are delivered", is_done).await;
    assert!(received.is_empty());
}

#[tokio::test]
async fn what_a_removed_entry_was_owed_does_not_go_to_the_next_with_its_url() {
    let (sender, mut received) = tokio::sync::mpsc::channel(64);
    let hook = post(async move |Json(body): Json<Value>| {
        sender.send(body).await.ok();
        axum::http::StatusCode::SERVICE_UNAVAILABLE
    });
    let url = serve(Router::new().route("/", hook)).await;
    let config = |tenants: &[&str]| {
        let entry =
            |tenant| json!({ "url": url, "tenants": [tenant], "markup": "plain", "body": [tenant, "{tenant}"] });
        format!("{OFFICE}webhooks: {{secret: key, approvals: {}}}", Value::from_iter(tenants.iter().map(entry)))
    };
    let mut rig = Rig::on(site_with_tenants(Engine::Sqlite, &config(&["acme", "globex"])).await).await;
    paused(&rig, &rig.by("alice"), "payer", "k").await;
    assert_eq!(with_timeout("the webhook", received.recv()).await.unwrap(), json!(["acme", "acme"]));

    rig.node.kill().await;
    rig.site.configure(&config(&["globex"]));
    rig.site.database.execute("UPDATE deliveries SET due_at = 0").await;
    rig.node = rig.site.node().await;

    let is_done = async || (rig.site.database.number("SELECT count(*) FROM deliveries").await == 0).then_some(());
    eventually("it is dropped", is_done).await;
    assert!(std::iter::from_fn(|| received.try_recv().ok()).all(|body| body[0] == "acme"));
}

#[tokio::test]
async fn a_webhook_that_could_not_be_sent_is_a_fault() {
    let webhooks = "webhooks:
  secret: key
  approvals:
    - {url: nowhere, agents: [payr]}
    - {url: 'http://127.0.0.1/', body: {text: '{context.token}'}}
    - {url: 'http://127.0.0.1/', body: '{tools}', markup: plain}";
    let site = Site::new(Engine::Sqlite, &format!("{OFFICE}{webhooks}")).await;
    let said = complaint(site.command().arg("check")).await;
    for fault in
        ["5 faults", "did you mean `payer`", "must be one of: approval_id", "add `markup", "as a mapping or a list"]
    {
        assert!(said.contains(fault), "{fault}: {said}");
    }
}
