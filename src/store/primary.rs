//! Which of a URL's hosts is the one to use.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream::FuturesUnordered};
use sqlx::{ConnectOptions, PgConnection, Row, postgres::PgConnectOptions};
use tokio::time::{sleep, timeout};

use super::pool::CONNECT_TIMEOUT;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The host that takes writes. Of several, it follows whichever does after a failover.
#[derive(Clone)]
pub(super) struct Primary(Arc<ArcSwap<PgConnectOptions>>);

impl Primary {
    /// A single host is taken at its word.
    pub async fn among(hosts: Vec<PgConnectOptions>) -> anyhow::Result<Self> {
        let hosts: Vec<_> = hosts.into_iter().map(Arc::new).collect();
        if let [only] = &hosts[..] {
            return Ok(Self(Arc::new(only.clone().into())));
        }
        let (host, connection) = find(&hosts).await?;
        let primary = Self(Arc::new(host.into()));
        tokio::spawn(follow(Arc::downgrade(&primary.0), hosts, connection));
        Ok(primary)
    }

    pub fn current(&self) -> Arc<PgConnectOptions> {
        self.0.load_full()
    }
}

pub(super) fn address(host: &PgConnectOptions) -> String {
    format!("{}:{}", host.get_host(), host.get_port())
}

/// Asks all hosts at once, so that one that is silent delays nothing.
async fn find(hosts: &[Arc<PgConnectOptions>]) -> anyhow::Result<(Arc<PgConnectOptions>, PgConnection)> {
    let mut attempts: FuturesUnordered<_> = hosts.iter().cloned().map(try_host).collect();
    let mut causes = Vec::new();
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(found) => return Ok(found),
            Err(cause) => causes.push(format!("{cause:#}")),
        }
    }
    bail!("none of the Postgres hosts takes writes: {}", causes.join("; "))
}

async fn try_host(host: Arc<PgConnectOptions>) -> anyhow::Result<(Arc<PgConnectOptions>, PgConnection)> {
    let connected = async {
        let mut connection = timeout(CONNECT_TIMEOUT, host.connect()).await.context("no answer")??;
        check_writable(&mut connection).await?;
        anyhow::Ok(connection)
    };
    let connection = connected.await.with_context(|| address(&host))?;
    Ok((host, connection))
}

async fn check_writable(connection: &mut PgConnection) -> anyhow::Result<()> {
    let asking = sqlx::Executor::fetch_one(connection, sqlx::raw_sql("SHOW transaction_read_only"));
    let read_only: String = timeout(CONNECT_TIMEOUT, asking).await.context("no answer")??.try_get(0)?;
    ensure!(read_only == "off", "it is read-only");
    Ok(())
}

/// Stays with a host for as long as it takes writes, and ends when the store is dropped.
async fn follow(primary: Weak<ArcSwap<PgConnectOptions>>, hosts: Vec<Arc<PgConnectOptions>>, first: PgConnection) {
    let mut watched = Some(first);
    loop {
        sleep(CHECK_INTERVAL).await;
        let Some(primary) = primary.upgrade() else { return };
        if let Some(connection) = &mut watched
            && check_writable(connection).await.is_ok()
        {
            continue;
        }
        // The same host comes first, since it may be only this connection that was lost.
        let current = primary.load_full();
        let found = match watched.take() {
            Some(_) => try_host(current.clone()).await,
            None => find(&hosts).await,
        };
        let Ok((host, connection)) = found else { continue };
        if !Arc::ptr_eq(&host, &current) {
            tracing::warn!("the database is now at {}", address(&host));
            primary.store(host);
        }
        watched = Some(connection);
    }
}
