//! A client of one server.

use std::sync::LazyLock;

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use super::{Events, PATIENCE, user, with_timeout};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if it is empty, and a string if it is not JSON.
    pub body: Value,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        // A client that waits for a run is sent newlines, so its read never times out.
        let text = with_timeout("a reply", response.text()).await.unwrap();
        let body =
            serde_json::from_str(&text).unwrap_or_else(|_| if text.is_empty() { Value::Null } else { text.into() });
        Self { status, headers, body }
    }

    /// The body of a success.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "status {}: {}", self.status, self.body);
        self.body
    }

    /// The message of a refusal with this status.
    #[track_caller]
    pub fn refused(self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.body);
        self.body["detail"].as_str().unwrap_or_else(|| panic!("no detail in {}", self.body)).into()
    }
}

/// The text in a JSON value.
#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

impl Api {
    pub fn new(url: String) -> Self {
        Self { url, headers: Vec::new() }
    }

    /// The same client, sending one more header.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        Self { url: self.url.clone(), headers: [self.headers.clone(), vec![(name.into(), value.into())]].concat() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        // Each test has its own runtime, which a pooled connection would outlive.
        static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
            let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
            builder.read_timeout(PATIENCE).build().unwrap()
        });
        let request = CLIENT.request(method, format!("{}{path}", self.url));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body).await
    }

    pub async fn send(&self, method: Method, path: &str, body: Value) -> Reply {
        Reply::of(self.request(method, path).json(&body)).await
    }

    /// The id of a new thread.
    pub async fn thread(&self) -> String {
        text(&self.post("/threads", json!({})).await.ok()["thread_id"])
    }

    /// Makes a run from a request, and gives its result.
    pub async fn wait(&self, thread: &str, request: Value) -> Value {
        self.post(&format!("/threads/{thread}/runs/wait"), request).await.ok()
    }

    /// Sends an agent a message, and gives the run's result.
    pub async fn ask(&self, thread: &str, agent: &str, message: &str) -> Value {
        self.wait(thread, json!({ "assistant_id": agent, "input": user(message) })).await
    }

    /// Sends an agent a message, and gives the id of the background run.
    pub async fn begin(&self, thread: &str, agent: &str, message: &str) -> String {
        let request = json!({ "assistant_id": agent, "input": user(message) });
        text(&self.post(&format!("/threads/{thread}/runs"), request).await.ok()["run_id"])
    }

    pub async fn join(&self, thread: &str, run: &str) -> Value {
        self.get(&format!("/threads/{thread}/runs/{run}/join")).await.ok()
    }

    pub async fn run(&self, thread: &str, run: &str) -> Value {
        self.get(&format!("/threads/{thread}/runs/{run}")).await.ok()
    }

    pub async fn usage(&self, thread: &str, run: &str) -> Value {
        self.get(&format!("/threads/{thread}/runs/{run}/usage")).await.ok()
    }

    /// Each item of a run's timeline, with what it was sent and gave.
    pub async fn calls(&self, thread: &str, run: &str) -> Vec<Value> {
        let mut calls = Vec::new();
        for item in self.usage(thread, run).await["timeline"].as_array().unwrap() {
            calls.push(self.get(&format!("/threads/{thread}/runs/{run}/calls/{}", text(&item["call_id"]))).await.ok());
        }
        calls
    }

    /// Cancels a run, and waits until it has stopped.
    pub async fn cancel(&self, thread: &str, run: &str, action: &str) {
        self.post(&format!("/threads/{thread}/runs/{run}/cancel?wait=1&action={action}"), json!({})).await.ok();
    }

    /// Makes a run from a request, and follows it.
    pub async fn stream(&self, thread: &str, request: Value) -> Events {
        Events::open(self.request(Method::POST, &format!("/threads/{thread}/runs/stream")).json(&request)).await
    }

    pub async fn rejoin(&self, thread: &str, run: &str, last_event_id: &str) -> Events {
        let request = self.request(Method::GET, &format!("/threads/{thread}/runs/{run}/stream"));
        Events::open(request.header("last-event-id", last_event_id)).await
    }

    /// The newest checkpoint.
    pub async fn state(&self, thread: &str) -> Value {
        self.get(&format!("/threads/{thread}/state")).await.ok()
    }

    pub async fn values(&self, thread: &str) -> Value {
        self.state(thread).await["values"].take()
    }

    /// Newest first.
    pub async fn history(&self, thread: &str) -> Vec<Value> {
        serde_json::from_value(self.post(&format!("/threads/{thread}/history"), json!({ "limit": 1000 })).await.ok())
            .unwrap()
    }

    /// A thread's pending approvals, oldest first.
    pub async fn approvals(&self, thread: &str) -> Vec<Value> {
        serde_json::from_value(self.get(&format!("/approvals?thread_id={thread}")).await.ok()).unwrap()
    }

    /// A thread's one pending approval.
    pub async fn approval(&self, thread: &str) -> Value {
        let mut pending = self.approvals(thread).await;
        assert_eq!(pending.len(), 1, "{pending:?}");
        pending.remove(0)
    }

    pub async fn try_decide(&self, approval: &Value, decisions: Value) -> Reply {
        self.post(&format!("/approvals/{}/resume", text(&approval["approval_id"])), json!({ "decisions": decisions }))
            .await
    }

    /// Decides an approval, and gives the result of the run that acts on it.
    pub async fn decide(&self, approval: &Value, decisions: Value) -> Value {
        let decided = self.try_decide(approval, decisions).await.ok();
        self.join(&text(&decided["thread_id"]), &text(&decided["resumed_run_id"])).await
    }

    /// A thread's pending waits, oldest first.
    pub async fn waits(&self, thread: &str) -> Vec<Value> {
        serde_json::from_value(self.get(&format!("/waits?thread_id={thread}")).await.ok()).unwrap()
    }

    pub async fn only_wait(&self, thread: &str) -> Value {
        let mut pending = self.waits(thread).await;
        assert_eq!(pending.len(), 1, "{pending:?}");
        pending.remove(0)
    }

    pub async fn try_resolve(&self, wait: &Value, body: Value) -> Reply {
        self.post(&format!("/waits/{}/resolve", text(&wait["wait_id"])), body).await
    }

    /// Resolves a wait, and gives the result of the run that goes on.
    pub async fn resolve(&self, wait: &Value, body: Value) -> Value {
        let resolved = self.try_resolve(wait, body).await.ok();
        self.join(&text(&resolved["thread_id"]), &text(&resolved["resumed_run_id"])).await
    }

    pub async fn call_back(&self, path: &str, body: &str) -> Reply {
        Reply::of(self.request(Method::POST, path).body(body.to_owned())).await
    }

    pub async fn approve(&self, approval: &Value) -> Value {
        let requests = approval["action_requests"].as_array().unwrap();
        self.decide(approval, requests.iter().map(|_| json!({ "type": "approve" })).collect()).await
    }
}
