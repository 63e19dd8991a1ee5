//! Connections to Postgres, which can all be given up at once.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use sqlx::{
    PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio_util::sync::CancellationToken;

use super::{Result, StoreError};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Pool(ArcSwap<Generation>);

pub(super) struct Generation {
    pub connections: PgPool,
    retired: CancellationToken,
}

impl Pool {
    pub fn new(target: PgConnectOptions, size: u32) -> Self {
        Self(Generation::new(target, size).into())
    }

    pub fn current(&self) -> Arc<Generation> {
        self.0.load_full()
    }

    /// After a failover, the old connections may never answer and never close. Each would keep its
    /// place in the pool until the kernel gave up on it, a quarter of an hour later.
    pub fn renew(&self) {
        let old = &self.current().connections;
        let fresh = Generation::new((*old.connect_options()).clone(), old.options().get_max_connections());
        self.0.swap(fresh).retired.cancel();
    }
}

impl Generation {
    fn new(target: PgConnectOptions, size: u32) -> Arc<Self> {
        let options = PgPoolOptions::new().max_connections(size).acquire_timeout(CONNECT_TIMEOUT);
        let connections = options.test_before_acquire(false).connect_lazy_with(target);
        Arc::new(Self { connections, retired: CancellationToken::new() })
    }

    /// Waits for work on these connections, unless they are given up first.
    pub async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.retired.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(StoreError::Unavailable("it has stopped answering".into())))
    }
}
