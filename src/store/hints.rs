//! Wake-ups for those who wait on the database. A hint may be lost, so a poll stands behind each.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, postgres::PgListener};
use tokio::sync::{Notify, watch};

use super::{Result, codec, pool::Pool};
use crate::thread::ThreadKey;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Hint {
    /// A run may be waiting for a node.
    Queue,
    /// Some run's flags have changed.
    Signals,
    Crons,
    Deliveries,
    /// Some approval has been made or changed.
    Approvals,
    /// The same, by this node, which has yet to tell the others.
    OwnApprovals,
    /// An approval that expires has been made.
    Expiries,
    /// One of the thread's runs has begun, ended or stored events.
    Thread(i64),
}

impl Hint {
    /// As a notification's payload.
    pub fn text(self) -> String {
        codec::to_json(&self)
    }
}

pub(crate) struct Hints {
    channel: String,
    pub queue: Notify,
    pub signals: Notify,
    pub crons: Notify,
    pub deliveries: Notify,
    pub expiries: Notify,
    approvals: watch::Sender<()>,
    pub(super) own_approvals: Notify,
    threads: Mutex<HashMap<ThreadKey, watch::Sender<()>>>,
    /// On Postgres, where to listen.
    listen: Option<Pool>,
}

impl Hints {
    pub(super) fn new(schema: Option<&str>, listen: Option<Pool>) -> Arc<Self> {
        Arc::new(Self {
            channel: schema.map_or("harnessd".to_owned(), |schema| format!("harnessd_{schema}")),
            queue: Notify::new(),
            signals: Notify::new(),
            crons: Notify::new(),
            deliveries: Notify::new(),
            expiries: Notify::new(),
            approvals: watch::Sender::new(()),
            own_approvals: Notify::new(),
            threads: Mutex::default(),
            listen,
        })
    }

    pub(super) fn channel(&self) -> &str {
        &self.channel
    }

    pub(super) fn pool(&self) -> Option<&Pool> {
        self.listen.as_ref()
    }

    /// Subscribe before querying, so that a change between the two is not missed.
    pub fn approvals(&self) -> watch::Receiver<()> {
        self.approvals.subscribe()
    }

    pub fn thread(&self, thread: ThreadKey) -> watch::Receiver<()> {
        let mut threads = self.threads.lock();
        if threads.len() == threads.capacity() {
            threads.retain(|_, watchers| !watchers.is_closed());
        }
        threads.entry(thread).or_default().subscribe()
    }

    pub(super) fn deliver(&self, hint: Hint) {
        match hint {
            Hint::Queue => self.queue.notify_one(),
            Hint::Signals => self.signals.notify_one(),
            Hint::Crons => self.crons.notify_one(),
            Hint::Deliveries => self.deliveries.notify_one(),
            Hint::Expiries => self.expiries.notify_one(),
            Hint::Approvals => self.approvals.send_replace(()),
            Hint::OwnApprovals => {
                self.approvals.send_replace(());
                self.own_approvals.notify_one();
            }
            Hint::Thread(key) => {
                self.threads.lock().get(&ThreadKey(key)).map_or((), |watchers| watchers.send_replace(()))
            }
        }
    }

    /// Passes on the hints of other nodes, for ever.
    pub async fn listen(&self) {
        let Some(pool) = &self.listen else { return };
        loop {
            let pool = pool.current();
            if let Err(error) = pool.attend(self.relay(&pool.connections)).await {
                tracing::debug!(%error, "not listening to other nodes for now; polling goes on");
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn relay(&self, pool: &PgPool) -> Result<()> {
        let mut listener = PgListener::connect_with(pool).await?;
        listener.listen(&self.channel).await?;
        loop {
            if let Ok(hint) = serde_json::from_str(listener.recv().await?.payload()) {
                self.deliver(hint);
            }
        }
    }
}
