//! Wake-ups for those who wait on the database. A hint may be lost, so a poll stands behind each.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, postgres::PgListener};
use tokio::sync::{Notify, watch};

use super::{Result, Store, Watchers, codec, pool::Pool, sql::sql};
use crate::base::{RunId, ThreadKey};

/// The least time between two notifications of a hint that goes out [`Reach::Soon`].
const SHARING_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Hint {
    /// A run may be waiting for a node.
    Queue,
    /// Some run's flags have changed.
    Signals,
    Crons,
    Deliveries,
    Approvals,
    /// A wait has a deadline, or may be owed a run.
    Deadlines,
    /// One of the thread's runs has begun, ended or stored events.
    Thread(i64),
    /// Someone wants the run's timeline to have the calls that are under way.
    WorkWanted(RunId),
    WorkJournaled(RunId),
}

/// Who is given a hint, once what it tells of has committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Here,
    /// Other nodes too, in a notification that it shares with any repeats.
    Soon,
    /// Other nodes too, with the commit. `NOTIFY` makes commits queue for one lock, so the usual run has none.
    Everywhere,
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
    pub deadlines: Notify,
    /// A background task has ended on this node, or a run of a thread that has some.
    pub notices: Notify,
    approvals: watch::Sender<()>,
    /// For other nodes, each at most once.
    unshared: Mutex<Vec<Hint>>,
    has_unshared: Notify,
    pub threads: Watchers<ThreadKey>,
    asked_about: Mutex<HashSet<RunId>>,
    is_asked: Notify,
    pub journaled_work: Watchers<RunId>,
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
            deadlines: Notify::new(),
            notices: Notify::new(),
            approvals: watch::Sender::new(()),
            unshared: Mutex::default(),
            has_unshared: Notify::new(),
            threads: Watchers::default(),
            asked_about: Mutex::default(),
            is_asked: Notify::new(),
            journaled_work: Watchers::default(),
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

    /// Waits until some node's reader wants a run's work under way, and gives all such runs.
    pub async fn runs_asked_about(&self) -> HashSet<RunId> {
        self.is_asked.notified().await;
        std::mem::take(&mut self.asked_about.lock())
    }

    /// Does this node's part with some hints whose commit has been made.
    pub(super) fn raise(&self, hints: impl IntoIterator<Item = (Hint, Reach)>) {
        for (hint, reach) in hints {
            self.deliver(hint);
            if reach == Reach::Soon {
                let mut unshared = self.unshared.lock();
                unshared.retain(|other| *other != hint);
                unshared.push(hint);
                self.has_unshared.notify_one();
            }
        }
    }

    fn deliver(&self, hint: Hint) {
        match hint {
            Hint::Queue => self.queue.notify_one(),
            Hint::Signals => self.signals.notify_one(),
            Hint::Crons => self.crons.notify_one(),
            Hint::Deliveries => self.deliveries.notify_one(),
            Hint::Deadlines => self.deadlines.notify_one(),
            Hint::Approvals => self.approvals.send_replace(()),
            Hint::Thread(key) => self.threads.wake(ThreadKey(key)),
            Hint::WorkWanted(run) => {
                self.asked_about.lock().insert(run);
                self.is_asked.notify_one();
            }
            Hint::WorkJournaled(run) => self.journaled_work.wake(run),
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

impl Store {
    /// Passes this node's hints on to the others, for ever.
    pub async fn share_hints(&self) {
        if !self.is_shared() {
            return;
        }
        loop {
            self.hints.has_unshared.notified().await;
            let unshared = std::mem::take(&mut *self.hints.unshared.lock());
            for hint in unshared {
                self.notify(hint).await;
            }
            tokio::time::sleep(SHARING_PAUSE).await;
        }
    }

    pub async fn ask_for_work_under_way(&self, run: RunId) {
        self.notify(Hint::WorkWanted(run)).await;
    }

    pub async fn tell_of_journaled_work(&self, run: RunId) {
        self.notify(Hint::WorkJournaled(run)).await;
    }

    async fn notify(&self, hint: Hint) {
        self.db.all(sql!("SELECT pg_notify($1, $2)", self.hints.channel, hint.text())).await.ok();
    }
}
