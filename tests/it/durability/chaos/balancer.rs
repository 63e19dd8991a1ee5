//! Sends each request to the next node, and again when a node or its database fails it.

use std::{cell::Cell, rc::Rc};

use reqwest::{Method, RequestBuilder, Response, StatusCode};

use super::*;

pub struct Balancer {
    nodes: Vec<Api>,
    turn: Rc<Cell<usize>>,
    avoided: Rc<Cell<Option<usize>>>,
}

impl Balancer {
    pub fn new(nodes: impl Iterator<Item = Api>) -> Self {
        Self { nodes: nodes.collect(), turn: Rc::default(), avoided: Rc::default() }
    }

    /// The same balancer, for requests with this person's key.
    pub fn signed_in(&self, person: Person) -> Self {
        let nodes = self.nodes.iter().map(|node| node.with_header("x-api-key", &person.key()));
        Self { nodes: nodes.collect(), turn: self.turn.clone(), avoided: self.avoided.clone() }
    }

    /// A frozen node accepts connections, and would soon hold every client. Those that it has, it keeps.
    pub fn avoid(&self, node: Option<usize>) {
        self.avoided.set(node);
    }

    pub async fn send(&self, request: impl Fn(&Api) -> RequestBuilder) -> Response {
        loop {
            let node = self.turn.replace(self.turn.get() + 1) % self.nodes.len();
            if Some(node) == self.avoided.get() {
                continue;
            }
            match request(&self.nodes[node]).send().await {
                Ok(response) if response.status() != StatusCode::SERVICE_UNAVAILABLE => return response,
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// All sendings of the request have one idempotency key.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> (u16, Value) {
        let key = unique();
        loop {
            let response =
                self.send(|api| api.request(method.clone(), path).header("idempotency-key", &key).json(body));
            let response = response.await;
            let status = response.status().as_u16();
            if let Ok(body) = response.text().await {
                assert!(status < 500, "{path}: {body}");
                return (status, serde_json::from_str(&body).unwrap_or(Value::String(body)));
            }
        }
    }

    pub async fn get(&self, path: &str) -> Value {
        self.succeed(Method::GET, path, &Value::Null).await
    }

    pub async fn succeed(&self, method: Method, path: &str, body: &Value) -> Value {
        let (status, answer) = self.call(method, path, body).await;
        assert!(status == 200 && answer.get("__error__").is_none(), "{path}: {status} {answer}");
        answer
    }
}
