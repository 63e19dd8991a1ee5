//! Connections to Postgres, which can all be given up at once.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use sqlx::{
    Connection as _, PgConnection, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Result, StoreError, primary::Primary};
use crate::fairness::{Turn, Turns};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection that has gone unused for this long is left to the driver, which closes it in time.
const STAYS_WARM: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    primary: Primary,
    generation: ArcSwap<Generation>,
}

pub(super) struct Generation {
    pub connections: PgPool,
    host: Arc<PgConnectOptions>,
    /// Newest last. The driver's pool spends a task and a round trip on each connection that comes
    /// back, and takes them in rotation, which keeps every server process's caches cold.
    warm: Mutex<Vec<(PoolConnection<Postgres>, Instant)>>,
    /// So that no one waits for the driver's pool while there is a warm connection. Owners get
    /// them in rotation, and none gets the last fifth.
    turns: Turns,
    retired: CancellationToken,
}

/// The use of one connection. Unless it is [released](Self::release), it is cleaned up before it is used again.
pub(super) struct Borrowed {
    pub pool: Arc<Generation>,
    held: Option<(PoolConnection<Postgres>, Turn)>,
    /// Set before `BEGIN` is sent, since the wait for its answer may be dropped.
    pub in_transaction: bool,
}

impl Pool {
    pub fn new(primary: Primary, size: u32) -> Self {
        Self { generation: Generation::new(primary.current(), size).into(), primary }
    }

    /// The connections to the host that is now the primary.
    pub fn current(&self) -> Arc<Generation> {
        let generation = self.generation.load_full();
        if Arc::ptr_eq(&generation.host, &self.primary.current()) {
            return generation;
        }
        self.replace(&generation);
        self.generation.load_full()
    }

    /// After a failover, the old connections may never answer and never close. Each would keep its
    /// place in the pool until the kernel gave up on it, a quarter of an hour later.
    pub fn renew(&self) {
        self.replace(&self.generation.load_full());
    }

    /// Does nothing if another caller has replaced `old` first.
    fn replace(&self, old: &Arc<Generation>) {
        let fresh = Generation::new(self.primary.current(), old.connections.options().get_max_connections());
        self.generation.compare_and_swap(old, fresh);
        old.retired.cancel();
    }
}

impl Generation {
    fn new(host: Arc<PgConnectOptions>, size: u32) -> Arc<Self> {
        let options = PgPoolOptions::new().max_connections(size).acquire_timeout(CONNECT_TIMEOUT);
        Arc::new(Self {
            connections: options.test_before_acquire(false).connect_lazy_with((*host).clone()),
            host,
            warm: Mutex::default(),
            turns: Turns::new(size as usize, (size - size / 5) as usize),
            retired: CancellationToken::new(),
        })
    }

    /// Waits for work on these connections, unless they are given up first.
    pub async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.retired.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(StoreError::Unavailable("it has stopped answering".into())))
    }

    pub async fn borrow(self: &Arc<Self>) -> Result<Borrowed> {
        let held = async {
            let turn = self.turns.take().await;
            let connection = match self.warmest() {
                Some(connection) => connection,
                None => Box::pin(self.connections.acquire()).await?,
            };
            Ok((connection, turn))
        };
        let held = timeout(CONNECT_TIMEOUT, held).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))?;
        Ok(Borrowed { pool: self.clone(), held: Some(held), in_transaction: false })
    }

    pub fn idle(&self) -> usize {
        self.warm.lock().len() + self.connections.num_idle()
    }

    pub async fn close(&self) {
        let closed = self.connections.close();
        self.warm.lock().clear();
        closed.await;
    }

    fn warmest(&self) -> Option<PoolConnection<Postgres>> {
        let mut warm = self.warm.lock();
        warm.retain(|(_, since)| since.elapsed() < STAYS_WARM);
        warm.pop().map(|(connection, _)| connection)
    }

    fn keep_warm(&self, mut connection: PoolConnection<Postgres>) {
        // Each would otherwise keep room for the largest statement that it has ever sent.
        connection.shrink_buffers();
        let mut warm = self.warm.lock();
        if !self.connections.is_closed() {
            warm.push((connection, Instant::now()));
        }
    }
}

impl Borrowed {
    pub fn connection(&mut self) -> &mut PgConnection {
        &mut self.held.as_mut().expect("only the end of a borrow takes its connection").0
    }

    /// For a connection that has answered all it was asked, and is in no transaction.
    pub fn release(mut self) {
        if let Some((connection, _turn)) = self.held.take() {
            self.pool.keep_warm(connection);
        }
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let Some((mut connection, turn)) = self.held.take() else { return };
        let (pool, in_transaction) = (self.pool.clone(), self.in_transaction);
        tokio::spawn(async move {
            let cleaning = async {
                match in_transaction {
                    true => sqlx::raw_sql("ROLLBACK").execute(&mut *connection).await.map(drop),
                    false => connection.ping().await,
                }
            };
            match timeout(CONNECT_TIMEOUT, cleaning).await {
                Ok(Ok(())) => pool.keep_warm(connection),
                _ => drop(connection.detach()),
            }
            drop(turn);
        });
    }
}
