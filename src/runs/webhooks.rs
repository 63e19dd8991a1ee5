//! Delivering webhooks: at least once, signed, and only where the config allows.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use tokio::{
    task::{self, JoinSet},
    time::timeout,
};
use url::Url;

use super::{Runs, UNTIL_HINTED, node::Node};
use crate::{
    base::{ApprovalId, Namespace, RunId, ThreadId, Timestamp, cause_of, http_client_without_redirects},
    domain::Scope,
    fairness::{Allowance, Charge, LARGE, giving_way, offload_if_large, on_behalf_of},
    store::{Delivery, Receiver, StoreError, Subject},
    wire::{self, Time, Values},
};

/// How many may be in flight in each of a receiver's [groups](Receiver::groups). The config's list of
/// addresses bounds the origins, and so the sum.
const AT_ONCE: [usize; 3] = [256, 64, 32];

const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// If this node dies in mid-delivery, another tries after this long.
const HOLD: Duration = Duration::from_secs(30);

/// The waits double from a second to an hour, so the last attempt is about a day after the first.
const MAX_ATTEMPTS: u32 = 36;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

impl Runs {
    /// Why the config does not allow a webhook to this address, if it does not.
    pub fn check_webhook(&self, url: &str) -> Result<(), String> {
        self.0.webhooks.admit(url).map(drop)
    }
}

pub(super) async fn deliver_for_ever(node: Arc<Node>) {
    let bodies = Allowance::new(node.limits.memory_bytes() / 4);
    let mut sender = Sender { node, attempts: JoinSet::new(), receivers: HashMap::new(), bodies };
    let mut wait = Duration::ZERO;
    loop {
        tokio::select! {
            Some(ended) = sender.attempts.join_next_with_id() => {
                let (task, retry_in) = ended.unwrap_or_else(|panic| (panic.id(), None));
                sender.receivers.remove(&task);
                wait = retry_in.unwrap_or(wait).min(wait);
            }
            _ = timeout(wait, sender.node.store.hints().deliveries.notified()) => wait = UNTIL_HINTED,
        }
        if let Err(error) = sender.start_due().await {
            tracing::warn!(%error, "cannot read the webhooks that are due");
        }
    }
}

struct Sender {
    node: Arc<Node>,
    /// Tasks, since an attempt may hold the database connection that taking more has to wait for.
    attempts: JoinSet<Option<Duration>>,
    /// Where each of those goes.
    receivers: HashMap<task::Id, Receiver>,
    /// The bytes of the large bodies that are being sent for each owner.
    bodies: Allowance,
}

impl Sender {
    /// Goes through the receivers that are owed something. One that hangs fills only its own groups.
    async fn start_due(&mut self) -> Result<(), StoreError> {
        let mut passed: Option<String> = None;
        while let Some(receiver) = self.node.store.next_receiver(passed.as_deref()).await? {
            let room = receiver.groups().zip(AT_ONCE).map(|(group, most)| most.saturating_sub(self.in_flight(group)));
            if let Some(room @ 1..) = room.min() {
                for delivery in self.node.store.take_deliveries(&receiver, room, HOLD).await? {
                    let attempt = attempt(self.node.clone(), self.bodies.clone(), delivery);
                    let task = self.attempts.spawn(giving_way(attempt));
                    self.receivers.insert(task.id(), receiver.clone());
                }
            }
            let full = receiver.groups().zip(AT_ONCE).find(|(group, most)| self.in_flight(group) >= *most);
            passed = Some(full.map_or(receiver.as_str(), |(group, _)| group).to_owned());
        }
        Ok(())
    }

    fn in_flight(&self, group: &str) -> usize {
        self.receivers.values().filter(|receiver| receiver.as_str().starts_with(group)).count()
    }
}

/// Says when the next attempt is due, if there is to be one.
async fn attempt(node: Arc<Node>, bodies: Allowance, delivery: Delivery) -> Option<Duration> {
    let Delivery { id, attempts, .. } = delivery;
    let sent = timeout(HOLD, send(&node, &bodies, &delivery)).await;
    let retry_in = match sent.unwrap_or_else(|_| Err("it could not be sent in time".to_owned())) {
        Ok(()) => None,
        Err(cause) if attempts >= MAX_ATTEMPTS => {
            tracing::error!(%id, attempts, cause, "giving up on a webhook");
            None
        }
        Err(cause) => {
            tracing::warn!(%id, attempts, cause, "a webhook failed, and will be sent again");
            Some(Duration::from_secs(1 << attempts.saturating_sub(1).min(12)).min(LONGEST_WAIT))
        }
    };
    let noted = match retry_in {
        Some(wait) => node.store.retry_delivery(id, wait).await,
        None => node.store.drop_delivery(id).await,
    };
    noted.inspect_err(|error| tracing::warn!(%id, %error, "a webhook may be sent again")).ok().and(retry_in)
}

async fn send(node: &Node, bodies: &Allowance, delivery: &Delivery) -> Result<(), String> {
    // The config may have changed since it was accepted.
    let ((url, secret), body) = match delivery.subject.as_ref().ok_or("its row cannot be read")? {
        Subject::Run(thread, run) => (node.webhooks.admit(&delivery.url)?, run_body(node, bodies, *thread, *run).await),
        Subject::Approval(id) => {
            let Some(target) = node.webhooks.for_approvals() else { return Ok(()) };
            (target?, approval_body(node, id).await.map(|body| (body, None)))
        }
    };
    let (body, _charge) = match body {
        Err(StoreError::NotFound(_)) => return Ok(()),
        body => body.map_err(|error| error.to_string())?,
    };
    let answer = signed(&url, secret, &delivery.id.to_string(), body).await?.send().await.map_err(cause_of)?;
    if answer.status().is_success() { Ok(()) } else { Err(format!("status {}", answer.status())) }
}

/// A request with the three headers of Standard Webhooks.
async fn signed(url: &Url, secret: &str, id: &str, body: String) -> Result<reqwest::RequestBuilder, String> {
    let key = secret.strip_prefix("whsec_").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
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

async fn approval_body(node: &Node, id: &ApprovalId) -> Result<String, StoreError> {
    let approval = node.store.approval(&Scope::system(), id).await?;
    serde_json::to_string(&wire::Approval::from(&approval)).map_err(|error| StoreError::Broken(error.to_string()))
}

async fn run_body(
    node: &Node,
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

    let record = node.store.run(&Scope::system(), thread, run).await?;
    let owner = &record.run.owner;
    on_behalf_of(owner.clone(), async {
        let load = || node.state_at(record.thread, record.head);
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
