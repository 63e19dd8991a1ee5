//! Connections to SQLite: one that writes and a few that read, which owners get in turn.

use std::{fs::File, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::{Sqlite, SqliteConnection, SqlitePool, pool::PoolConnection};
use tokio::time::timeout;

use super::Result;
use crate::fairness::{Turn, Turns};

pub(super) const READERS: u32 = 4;

const TURN_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct SqliteFile {
    pub writer: Arc<SharedPool>,
    pub readers: Arc<SharedPool>,
    /// Held for as long as this process may write.
    pub _lock: Option<File>,
}

pub(super) struct SharedPool {
    pub connections: SqlitePool,
    /// Newest last. The driver's pool would start a task for each connection that comes back, and wake its thread.
    warm: Mutex<Vec<PoolConnection<Sqlite>>>,
    turns: Turns,
}

/// The use of one connection. Unless it is [released](Self::release), it is cleaned up before it is used again.
pub(super) struct Borrowed {
    pool: Arc<SharedPool>,
    held: Option<(PoolConnection<Sqlite>, Turn)>,
    /// Set before `BEGIN` is sent, since the wait for its answer may be dropped.
    pub in_transaction: bool,
}

impl SqliteFile {
    /// The room that is left on the file's disk.
    pub fn free_bytes(&self) -> Option<u64> {
        let options = self.writer.connections.connect_options();
        let disk = rustix::fs::statvfs::<&Path>(options.get_filename()).ok()?;
        // Some file systems report no size at all.
        (disk.f_blocks > 0).then(|| disk.f_bfree.saturating_mul(disk.f_frsize))
    }
}

impl SharedPool {
    /// If there are several connections, one owner cannot have them all.
    pub fn new(connections: SqlitePool) -> Arc<Self> {
        let size = connections.options().get_max_connections() as usize;
        Arc::new(Self { connections, warm: Mutex::default(), turns: Turns::new(size, size.saturating_sub(1).max(1)) })
    }

    pub async fn borrow(self: &Arc<Self>) -> Result<Borrowed> {
        let turn = timeout(TURN_TIMEOUT, self.turns.take()).await.map_err(|_| sqlx::Error::PoolTimedOut)?;
        let warm = self.warm.lock().pop();
        let connection = match warm {
            Some(connection) => connection,
            None => Box::pin(self.connections.acquire()).await?,
        };
        Ok(Borrowed { pool: self.clone(), held: Some((connection, turn)), in_transaction: false })
    }

    pub fn idle(&self) -> usize {
        self.warm.lock().len() + self.connections.num_idle()
    }

    pub async fn close(&self) {
        let closed = self.connections.close();
        self.warm.lock().clear();
        closed.await;
    }

    fn keep_warm(&self, connection: PoolConnection<Sqlite>) {
        let mut warm = self.warm.lock();
        if !self.connections.is_closed() {
            warm.push(connection);
        }
    }
}

impl Borrowed {
    pub fn connection(&mut self) -> &mut SqliteConnection {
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
    /// The connection goes back to the driver's pool, which waits until its thread is free.
    fn drop(&mut self) {
        let Some((mut connection, turn)) = self.held.take().filter(|_| self.in_transaction) else { return };
        tokio::spawn(async move {
            // It fails only if there is no transaction left, as after a full disk or a `COMMIT` that no one waited for.
            sqlx::query("ROLLBACK").execute(&mut *connection).await.ok();
            drop((connection, turn));
        });
    }
}
