//! A client of one thread's files.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};

use super::*;

#[derive(Clone)]
pub struct ThreadFiles {
    pub api: Api,
    pub thread: String,
    pub agent: String,
}

/// Bytes that do not compress, and share nothing with those of another seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl ThreadFiles {
    /// Of a new thread.
    pub async fn new(api: &Api, agent: &str) -> Self {
        Self { api: api.clone(), thread: api.thread().await, agent: agent.to_owned() }
    }

    /// The same thread, through another node.
    pub fn on(&self, api: &Api) -> Self {
        Self { api: api.clone(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let segments: Vec<_> =
            path.split('/').map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()).collect();
        self.api.request(
            method,
            &format!("/threads/{}/files{}?assistant_id={}", self.thread, segments.join("/"), self.agent),
        )
    }

    pub async fn put(&self, path: &str, bytes: &[u8]) -> Reply {
        Reply::of(self.request(Method::PUT, path).body(bytes.to_vec())).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path)).await
    }

    pub async fn bytes(&self, path: &str) -> Vec<u8> {
        let reply = self.request(Method::GET, path).send().await.unwrap();
        assert!(reply.status() == 200, "{path}: {}", reply.text().await.unwrap());
        reply.bytes().await.unwrap().into()
    }

    pub async fn list(&self, query: &str) -> Reply {
        self.api.get(&format!("/threads/{}/files?assistant_id={}&{query}", self.thread, self.agent)).await
    }

    /// Of all its files.
    pub async fn paths(&self) -> Vec<String> {
        let listed = self.list("recursive=1&limit=1000").await.ok();
        listed.as_array().unwrap().iter().map(|file| text(&file["path"])).collect()
    }

    /// Has the agent run one command.
    pub async fn run(&self, mock: &Mock, command: &str) -> Outcome {
        let [outcome] = outcomes(&self.api.ask(&self.thread, &self.agent, &mock.script([execute(command)])).await);
        outcome
    }

    /// Starts a command, and gives the run's stream once the command has said `ready`.
    pub async fn begin(&self, mock: &Mock, command: &str) -> Events {
        let input = user(mock.script([execute(command)]));
        let request =
            json!({ "assistant_id": self.agent, "input": input, "stream_mode": "custom", "on_disconnect": "continue" });
        let mut events = self.api.stream(&self.thread, request).await;
        events.until(|frame| frame.data["text"].as_str().is_some_and(|text| text.contains("ready"))).await;
        events
    }

    pub async fn copy(&self) -> Self {
        let copy = self.api.post(&format!("/threads/{}/copy", self.thread), json!({})).await.ok();
        Self { thread: text(&copy["thread_id"]), ..self.clone() }
    }

    pub async fn prune(&self) {
        self.api.post("/threads/prune", json!({ "thread_ids": [self.thread], "strategy": "keep_latest" })).await.ok();
    }

    pub async fn checkpoint(&self) -> Value {
        self.api.state(&self.thread).await["checkpoint_id"].take()
    }

    /// Goes on from an earlier checkpoint.
    pub async fn fork(&self, checkpoint: &Value) {
        let request = json!({ "assistant_id": self.agent, "input": user("again"), "checkpoint_id": checkpoint });
        self.api.wait(&self.thread, request).await;
    }
}
