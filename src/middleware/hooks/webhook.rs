//! Hooks that a server answers over HTTP.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use indexmap::IndexMap;
use reqwest::header::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{Hooks, OnError, Point, Responder, Settings};
use crate::{
    agent::Gate,
    base::{OptionFault, Seconds, Secret, cause_of, header_map, http_client, read_capped, value_weight, web_url},
    fairness::offload_if_large,
    middleware::ToolNames,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: usize = 10 << 20;

/// A middleware whose hooks are answered over HTTP.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "WebhookRingOptions")]
pub(crate) struct WebhookHookOptions {
    /// Its name in stacks and graphs.
    pub name: String,
    /// Where each hook is posted.
    pub url: Secret,
    /// The hooks that it answers.
    pub hooks: Vec<Point>,
    /// Sent with each request.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// Seconds to wait for an answer. Default: 10.
    pub timeout: Option<Seconds>,
    /// The tools that `before_tool` and `after_tool` are asked about. Default: all.
    pub tools: Option<ToolNames>,
    /// How many of the newest messages a hook is sent. Default: all.
    pub last_messages: Option<usize>,
    /// What a hook's failure or silence means. Default: `refuse`.
    #[serde(default)]
    pub on_error: OnError,
    /// Every subagent has it too, at any depth, other than async subagents. Default: false.
    #[serde(default)]
    pub apply_to_subagents: bool,
}

impl WebhookHookOptions {
    pub fn build(&self, gate: Arc<dyn Gate>) -> Result<Hooks, OptionFault> {
        let endpoint = Endpoint {
            url: web_url(self.url.expose()).map_err(|fault| OptionFault::new("url", fault))?,
            headers: header_map(&self.headers)?,
            timeout: Seconds::or(self.timeout, 10),
        };
        let Self { name, hooks: points, tools, last_messages, on_error, .. } = self.clone();
        Hooks::new(Settings { name, points, tools, last_messages, on_error }, endpoint, gate)
    }
}

struct Endpoint {
    url: Url,
    headers: HeaderMap,
    timeout: Duration,
}

#[async_trait]
impl Responder for Endpoint {
    async fn answer(&self, _: Point, input: Value) -> Result<Value, String> {
        let client = http_client(&self.url, CONNECT_TIMEOUT).await?;
        let request = offload_if_large(value_weight(&input), move || client.post(self.url.clone()).json(&input)).await;
        let request = request.headers(self.headers.clone()).timeout(self.timeout);
        let response = request.send().await.map_err(cause_of)?;
        if !response.status().is_success() {
            return Err(format!("its server answered {}", response.status()));
        }
        match read_capped(response, LONGEST_ANSWER).await.map_err(cause_of)? {
            (_, true) => Err(format!("its answer is over {} MiB", LONGEST_ANSWER >> 20)),
            (body, _) if body.trim_ascii().is_empty() => Ok(Value::Null),
            (body, _) => {
                let parsed = offload_if_large(body.len(), || serde_json::from_slice(&body)).await;
                parsed.map_err(|fault| format!("its answer is not JSON: {fault}"))
            }
        }
    }
}
