//! Webhooks that tell of a run's end.

use aws_lc_rs::hmac;
use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use tokio::sync::{mpsc, oneshot};

use super::*;

on_both_databases!(
    a_webhook_is_signed_and_sent_until_it_is_taken,
    every_ending_is_told,
    a_burst_of_webhooks_holds_nothing_up
);

const KEY: &[u8] = b"a key that only the two ends have";

/// An endpoint whose every answer the test chooses.
struct Receiver {
    url: String,
    requests: mpsc::Receiver<Hook>,
}

struct Hook {
    path: String,
    headers: HeaderMap,
    body: String,
    status: oneshot::Sender<StatusCode>,
}

impl Receiver {
    async fn start() -> Self {
        let (arrivals, requests) = mpsc::channel(8);
        let routes = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
            let (status, chosen) = oneshot::channel();
            arrivals.send(Hook { path: uri.to_string(), headers, body, status }).await.ok();
            (chosen.await.unwrap_or(StatusCode::GONE), [("location", "/elsewhere")])
        });
        Self { url: serve(routes).await, requests }
    }

    fn config(&self) -> String {
        format!("webhooks: {{allow: ['{}/hooks'], secret: 'whsec_{}'}}{AGENTS}", self.url, BASE64_STANDARD.encode(KEY))
    }

    /// Checks the next request's signature and answers it. Gives its id and its body.
    async fn take(&mut self, status: StatusCode) -> (String, Value) {
        let hook = with_timeout("a webhook", self.requests.recv()).await.unwrap();
        let header = |name: &str| hook.headers[name].to_str().unwrap();
        assert_eq!((hook.path.as_str(), header("content-type")), ("/hooks/runs?job=7", "application/json"));
        let signed = [header("webhook-id"), header("webhook-timestamp"), &hook.body].join(".");
        let signature = BASE64_STANDARD.decode(header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, KEY), signed.as_bytes(), &signature).unwrap();
        hook.status.send(status).unwrap();
        (header("webhook-id").to_owned(), hook.body.parse().unwrap())
    }

    fn request(&self, agent: &str, message: &str) -> Value {
        json!({ "assistant_id": agent, "input": user(message), "webhook": format!("{}/hooks/runs?job=7", self.url) })
    }
}

async fn a_webhook_is_signed_and_sent_until_it_is_taken(engine: Engine) {
    let mut receiver = Receiver::start().await;
    let mut rig = Rig::start(engine, &receiver.config()).await;
    let thread = rig.thread().await;
    let values = rig.wait(&thread, receiver.request("basic", "hi")).await;
    rig.ask(&thread, "basic", "a later turn").await;

    // A redirect is a failure like any other, and is not followed.
    let (id, body) = receiver.take(StatusCode::FOUND).await;
    assert_eq!((&body["status"], &body["thread_id"], &body["values"]), (&json!("success"), &json!(thread), &values));
    assert!(["run_started_at", "run_ended_at", "webhook_sent_at"].map(|time| text(&body[time])).is_sorted());
    assert_eq!(receiver.take(StatusCode::INTERNAL_SERVER_ERROR).await.0, id);

    // The node dies in the middle of the third attempt. The test does not wait for its hold to lapse.
    let unanswered = with_timeout("a third attempt", receiver.requests.recv()).await;
    rig.node.kill().await;
    drop(unanswered);
    rig.site.database.execute("UPDATE deliveries SET due_at = 0").await;
    rig.node = rig.site.node().await;

    let (again, repeated) = receiver.take(StatusCode::NO_CONTENT).await;
    assert_eq!((again, &repeated["values"]), (id, &values));
    let owed = async || rig.site.database.number("SELECT count(*) FROM deliveries").await;
    eventually("nothing is owed", async || (owed().await == 0).then_some(())).await;
}

async fn a_burst_of_webhooks_holds_nothing_up(engine: Engine) {
    const RUNS: usize = 100;
    let mut receiver = Receiver::start().await;
    let rig = Rig::start(engine, &format!("database: {{pool_size: 1}}\n{}", receiver.config())).await;
    let request = receiver.request("basic", "hi");
    let starting = async {
        for _ in 0..RUNS {
            rig.post("/runs", request.clone()).await.ok();
        }
    };
    let taking = async {
        let mut ids = std::collections::HashSet::new();
        while ids.len() < RUNS {
            ids.insert(receiver.take(StatusCode::OK).await.0);
        }
    };
    tokio::join!(starting, taking);
    assert!(!rig.node.log().contains("no connection could be had"), "{}", rig.node.log());
}

async fn every_ending_is_told(engine: Engine) {
    let mut receiver = Receiver::start().await;
    let rig = Rig::start(engine, &receiver.config()).await;
    let thread = rig.thread().await;

    let failed = rig.wait(&thread, receiver.request("basic", &rig.mock.script([say("no").failing(400, 9)]))).await;
    let (_, body) = receiver.take(StatusCode::OK).await;
    assert_eq!((&body["status"], &body["error"]), (&json!("error"), &failed["__error__"]));

    let paused = rig.wait(&thread, receiver.request("guarded", &rig.mock.script([record("k"), say("done")]))).await;
    assert_eq!(receiver.take(StatusCode::OK).await.1["values"]["__interrupt__"], paused["__interrupt__"]);
    rig.approve(&rig.approval(&thread).await).await;
    assert_eq!(
        answer(&receiver.take(StatusCode::OK).await.1["values"]),
        "done",
        "the inbox's run inherits the webhook"
    );

    let mut delayed = receiver.request("basic", "never");
    delayed["after_seconds"] = 3600.into();
    let run = text(&rig.post(&format!("/threads/{thread}/runs"), delayed).await.ok()["run_id"]);
    rig.cancel(&thread, &run, "interrupt").await;
    let (_, body) = receiver.take(StatusCode::OK).await;
    assert_eq!((&body["status"], &body["run_started_at"]), (&json!("interrupted"), &Value::Null));
}

#[tokio::test]
async fn only_addresses_that_the_config_allows_are_accepted() {
    let receiver = Receiver::start().await;
    let rig = Rig::start(Engine::Sqlite, &receiver.config()).await;
    let (allowed, other) = (&receiver.url, &rig.mock.url);
    for address in [
        format!("{other}/hooks"),
        format!("{allowed}/"),
        format!("{allowed}/hooksmith"),
        format!("{allowed}/hooks/../admin"),
        format!("{allowed}/hooks/%2e%2e/admin"),
        format!("{allowed}/hooks/..%2Fadmin"),
        format!("{allowed}/hooks/a\0b"),
        format!("{allowed}@{}/hooks", other.trim_start_matches("http://")),
        format!("{}/hooks", allowed.replace("http", "https")),
    ] {
        let mut request = json!({ "assistant_id": "basic", "input": user("hi"), "webhook": address });
        assert!(rig.post("/runs", request.clone()).await.refused(422).contains("webhooks.allow"), "{address}");
        request["schedule"] = "0 0 1 1 *".into();
        assert!(rig.post("/runs/crons", request).await.refused(422).contains("webhooks.allow"), "{address}");
    }
    assert_eq!(rig.post("/threads/count", json!({})).await.ok(), 0);
}

#[tokio::test]
async fn allowing_webhooks_without_a_secret_is_a_fault() {
    let site = Site::new(Engine::Sqlite, &format!("webhooks: {{allow: ['${{MOCK_URL}}']}}{AGENTS}")).await;
    let checked = with_timeout("the check", site.command().arg("check").output()).await.unwrap();
    let said = String::from_utf8_lossy(&checked.stderr);
    assert!(!checked.status.success() && said.contains("test.yaml:1:") && said.contains("`secret`"), "{said}");
}

#[tokio::test]
async fn a_secret_needs_no_padding_and_a_receiver_that_is_gone_is_not_tried_again() {
    let mut receiver = Receiver::start().await;
    // A zero byte at its end gives the key's base64 some padding, and HMAC treats the two keys as one.
    let padded = BASE64_STANDARD.encode([KEY, b"\0"].concat());
    assert!(padded.ends_with('='));
    let config = receiver.config().replace(&BASE64_STANDARD.encode(KEY), padded.trim_end_matches('='));
    let rig = Rig::start(Engine::Sqlite, &config).await;
    rig.wait(&rig.thread().await, receiver.request("basic", "hi")).await;

    receiver.take(StatusCode::GONE).await;
    let owed = async || rig.site.database.number("SELECT count(*) FROM deliveries").await;
    eventually("nothing is owed", async || (owed().await == 0).then_some(())).await;
    assert!(receiver.requests.is_empty());
}

#[tokio::test]
async fn a_receiver_is_left_alone_for_as_long_as_it_asks_up_to_an_hour() {
    let busy = async |uri: Uri| {
        let wait = if uri.path() == "/seconds" { "600" } else { "Fri, 01 Jan 2100 00:00:00 GMT" };
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", wait)])
    };
    let url = serve(Router::new().fallback(busy)).await;
    let rig = Rig::start(Engine::Sqlite, &format!("webhooks: {{allow: ['{url}'], secret: s}}{AGENTS}")).await;
    for (path, seconds) in [("seconds", 600), ("date", 3600)] {
        let due = jiff::Timestamp::now().as_second() + seconds;
        let request = json!({ "assistant_id": "basic", "input": user("hi"), "webhook": format!("{url}/{path}") });
        rig.wait(&rig.thread().await, request).await;
        let put_off = format!("SELECT count(*) FROM deliveries WHERE due_at / 1000000 BETWEEN {due} AND {due} + 100");
        eventually("it is put off", async || (rig.site.database.number(&put_off).await == 1).then_some(())).await;
    }
}
