//! One attempt at one webhook: signed, and only where the config allows.

use super::announcement;
use crate::{
    base::{Namespace, RunId, ThreadId, Timestamp, WaitId, cause_of, http_client_without_redirects, retry_after},
    config::{ApprovalWebhook, WebhookOptions},
    domain::Scope,
    fairness::{Allowance, Charge, LARGE, offload_if_large, on_behalf_of},
    service::Catalog,
    store::{Delivery, StoreError, Subject},
    wire::{self, Time, Values},
};
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::StatusCode;
use serde::Serialize;
use std::time::Duration;
use url::Url;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// Why a webhook was not delivered.
pub(super) enum Undelivered {
    /// The receiver wants no more of it.
    Gone,
    Failed {
        cause: String,
        /// How long the receiver has asked to be left alone.
        retry_after: Option<Duration>,
    },
}

impl From<String> for Undelivered {
    fn from(cause: String) -> Self {
        Self::Failed { cause, retry_after: None }
    }
}

pub(super) async fn send(catalog: &Catalog, bodies: &Allowance, delivery: &Delivery) -> Result<(), Undelivered> {
    // The config may have changed since it was accepted.
    let ((url, secret), body) = match delivery.subject.as_ref().ok_or_else(|| "its row cannot be read".to_owned())? {
        Subject::Run(thread, run) => {
            (catalog.webhooks.admit(&delivery.url)?, run_body(catalog, bodies, *thread, *run).await)
        }
        Subject::Approval(id) => {
            let mut webhooks = catalog.webhooks.for_approvals().into_iter();
            let Some((_, webhook)) = webhooks.find(|(announcing, _)| announcing.key == delivery.url) else {
                tracing::warn!(approval_id = %id, "an approval is not announced, since its webhook has left the config");
                return Ok(());
            };
            (
                catalog.webhooks.sign_for(&webhook.url)?,
                approval_body(catalog, &webhook, id).await.map(|body| (body, None)),
            )
        }
        Subject::Quota(standing) => {
            let Some(url) = &catalog.webhooks.quotas else { return Ok(()) };
            let body = serde_json::json!(wire::QuotaStanding::from(&**standing));
            (catalog.webhooks.sign_for(url)?, Ok((body.to_string(), None)))
        }
    };
    let (body, _charge) = match body {
        Err(StoreError::NotFound(_)) => return Ok(()),
        body => body.map_err(|error| error.to_string())?,
    };
    let answer = signed(&url, secret, &delivery.id.to_string(), body).await?.send().await.map_err(cause_of)?;
    match answer.status() {
        status if status.is_success() => Ok(()),
        StatusCode::GONE => Err(Undelivered::Gone),
        status => {
            Err(Undelivered::Failed { cause: format!("status {status}"), retry_after: retry_after(answer.headers()) })
        }
    }
}

/// A request with the three headers of Standard Webhooks.
async fn signed(url: &Url, secret: &str, id: &str, body: String) -> Result<reqwest::RequestBuilder, String> {
    let key = WebhookOptions::standard_key(secret);
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_deref().unwrap_or(secret.as_bytes()));
    let seconds = Timestamp::now().micros() / 1_000_000;
    let signature = BASE64_STANDARD.encode(hmac::sign(&key, format!("{id}.{seconds}.{body}").as_bytes()));
    // A redirect could lead off the allowed paths, or turn the request into a GET that delivers nothing.
    let client = http_client_without_redirects(url, ANSWER_TIMEOUT).await?;
    Ok((client.post(url.clone()).timeout(ANSWER_TIMEOUT))
        .header("content-type", "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", format!("v1,{signature}"))
        .body(body))
}

async fn approval_body(catalog: &Catalog, webhook: &ApprovalWebhook, id: &WaitId) -> Result<String, StoreError> {
    let approval = catalog.store.approval(&Scope::system(), id).await?;
    if let Some((body, markup)) = webhook.body.as_ref().zip(webhook.markup) {
        return Ok(announcement::fill(body, markup, &approval).to_string());
    }
    serde_json::to_string(&wire::Approval::from(&approval)).map_err(|error| StoreError::Broken(error.to_string()))
}

async fn run_body(
    catalog: &Catalog,
    bodies: &Allowance,
    thread: ThreadId,
    run: RunId,
) -> Result<(String, Option<Charge>), StoreError> {
    #[derive(Serialize)]
    struct Body<'a> {
        #[serde(flatten)]
        run: wire::Run,
        values: Values<'a>,
        run_started_at: Option<Time>,
        run_ended_at: Time,
        webhook_sent_at: Time,
    }

    let record = catalog.store.run(&Scope::system(), thread, run).await?;
    let owner = &record.run.owner;
    on_behalf_of(owner.clone(), async {
        let load = || catalog.journals.state_at(record.thread, record.head);
        let mut state = load().await?;
        let (bytes, mut charge) = (state.weight(), None);
        if bytes >= LARGE {
            // A delivery that waits for room must not hold the state.
            drop(state);
            charge = Some(bodies.reserve(owner, bytes).await);
            state = load().await?;
        }
        let view = state.view(&Namespace::ROOT);
        let body = Body {
            run: (&record.run).into(),
            values: Values::with_interrupts(&view),
            run_started_at: record.started_at.map(Time),
            run_ended_at: Time(record.run.updated_at),
            webhook_sent_at: Time(Timestamp::now()),
        };
        let text = offload_if_large(bytes, || serde_json::to_string(&body)).await;
        Ok((text.map_err(|error| StoreError::Broken(error.to_string()))?, charge))
    })
    .await
}
