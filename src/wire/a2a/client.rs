//! Giving tasks to another A2A agent.

use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use url::Url;

use super::{
    BINDING, Method, RpcError, VERSION, VERSION_HEADER,
    types::{Configuration, Message, SendMessage, SendResult, Task, TaskQuery},
};
use crate::wire::{ClientError, client::fetch};

const CARD_PATH: &str = "/.well-known/agent-card.json";

pub(crate) struct Client {
    http: reqwest::Client,
    endpoint: Url,
    headers: HeaderMap,
    /// What the card says that every request must name.
    tenant: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Card {
    #[serde(default)]
    supported_interfaces: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    url: String,
    protocol_binding: String,
    protocol_version: String,
    tenant: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
struct Reply<T> {
    result: Option<T>,
    error: Option<RpcError>,
}

impl Client {
    /// Reads the agent's card, which is at `url` or below it. `headers` go with every request.
    pub async fn connect(http: reqwest::Client, url: &Url, headers: HeaderMap) -> Result<Self, String> {
        let mut card_url = url.clone();
        if !url.path().ends_with(".json") {
            card_url.set_path(&format!("{}{CARD_PATH}", url.path().trim_end_matches('/')));
        }
        let card = fetch::<Card>(http.get(card_url).headers(headers.clone())).await;
        let interfaces = card.map_err(|error| format!("its card could not be read: {error}"))?.supported_interfaces;
        let is_ours =
            |it: &Interface| it.protocol_binding == BINDING && it.protocol_version.split('.').next() == Some("1");
        let interface = interfaces.into_iter().find(is_ours);
        let Interface { url: endpoint, tenant, .. } =
            interface.ok_or(format!("its card offers no JSON-RPC interface of A2A {VERSION}"))?;
        // The card must not be able to send the headers, or a request from inside this network, to another host.
        let endpoint = endpoint.parse::<Url>().ok().filter(|endpoint| endpoint.origin() == url.origin());
        let endpoint = endpoint.ok_or("its card names another scheme, host or port than `url` does")?;
        Ok(Self { http, endpoint, headers, tenant })
    }

    /// Does not wait for the work.
    pub async fn send(&self, message: Message) -> Result<SendResult, String> {
        let configuration =
            Configuration { return_immediately: true, history_length: Some(0), ..Configuration::default() };
        let params = SendMessage { message, configuration, ..SendMessage::default() };
        self.call(Method::SendMessage, params).await?.map_err(refused)
    }

    /// `None` if the agent has forgotten it.
    pub async fn task(&self, id: &str) -> Result<Option<Task>, String> {
        match self.call(Method::GetTask, TaskQuery { id: id.to_owned(), history_length: Some(0) }).await? {
            Err(error) if error.is_task_not_found() => Ok(None),
            found => found.map(Some).map_err(refused),
        }
    }

    pub async fn cancel(&self, id: &str) -> Result<(), String> {
        let cancelled = self.call::<Task>(Method::CancelTask, TaskQuery { id: id.to_owned(), history_length: None });
        cancelled.await?.map(drop).map_err(refused)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        params: impl Serialize,
    ) -> Result<Result<T, RpcError>, String> {
        let mut body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        if !self.tenant.is_empty() {
            body["params"]["tenant"] = json!(self.tenant);
        }
        let request =
            self.http.post(self.endpoint.clone()).headers(self.headers.clone()).header(VERSION_HEADER, VERSION);
        match fetch(request.json(&body)).await.map_err(|error| error.to_string())? {
            Reply { error: Some(error), .. } => Ok(Err(error)),
            Reply { result: Some(result), .. } => Ok(Ok(result)),
            _ => Err(ClientError::Unreadable("it has neither `result` nor `error`".to_owned()).to_string()),
        }
    }
}

fn refused(error: RpcError) -> String {
    format!("the agent refused: {}", error.message.chars().take(1000).collect::<String>())
}
