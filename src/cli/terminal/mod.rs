//! The commands that are clients of a server: `chat`, `run`, `runs`, `approvals` and `files`.

pub(super) mod approvals;
pub(super) mod chat;
pub(super) mod files;
mod follow;
mod keyboard;
mod piped;
mod review;
pub(super) mod run;
pub(super) mod runs;
mod screen;
mod transcript;
mod waits;

use std::time::Duration;

use anyhow::Context;
use clap::Args;
use reqwest::{
    StatusCode,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
pub(super) use screen::inert;
use url::Url;

use crate::{
    base::http_client,
    wire::{Client, ClientError},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub(super) struct Remote {
    /// The server's address.
    #[arg(long, env = "HARNESSD_URL", default_value = "http://127.0.0.1:8123", global = true, value_parser = http_url)]
    url: Url,
    /// An API key or a JWT. Prefer the variable, since other users can read a command line.
    #[arg(long, env = "HARNESSD_API_KEY", hide_env_values = true, global = true)]
    key: Option<String>,
    /// For an admin or an approver who has no tenant: reach only this one.
    #[arg(long, global = true)]
    tenant: Option<String>,
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("it must be a URL that starts with http:// or https://")
}

impl Remote {
    /// Runs a command with a client, and adds the remedy to the failures that have a usual one.
    pub async fn with<T>(&self, command: impl AsyncFnOnce(&Client) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut headers = HeaderMap::new();
        if let Some(key) = self.key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            let mut bearer = HeaderValue::try_from(format!("Bearer {key}")).context("the key is not plain text")?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let http = http_client(&self.url, CONNECT_TIMEOUT).await.map_err(anyhow::Error::msg)?;
        let mut url = self.url.clone();
        if let Some(tenant) = &self.tenant {
            url.query_pairs_mut().append_pair("tenant", tenant);
        }
        command(&Client::new(http, url, headers)).await.map_err(|error| {
            let remedy = match error.chain().next().and_then(|first| first.downcast_ref::<ClientError>()) {
                Some(ClientError::Unreachable(_)) => {
                    format!("Is `harnessd serve` running at {}? See --url.", self.url.origin().ascii_serialization())
                }
                Some(ClientError::Refused { status: StatusCode::UNAUTHORIZED, .. }) => {
                    "Set HARNESSD_API_KEY, or pass --key.".to_owned()
                }
                _ => return error,
            };
            anyhow::anyhow!("{error}\n{remedy}")
        })
    }
}
