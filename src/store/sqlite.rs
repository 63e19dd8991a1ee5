//! Connections to SQLite: one that writes and a few that read, which owners get in turn.

use std::{fs::File, path::Path, time::Duration};

use sqlx::{Sqlite, SqlitePool, pool::PoolConnection};
use tokio::time::timeout;

use super::Result;
use crate::fairness::{Turn, Turns};

pub(super) const READERS: u32 = 4;

const TURN_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct SqliteFile {
    pub writer: SharedPool,
    pub readers: SharedPool,
    /// Held for as long as this process may write.
    pub _lock: Option<File>,
}

pub(super) struct SharedPool {
    pub connections: SqlitePool,
    turns: Turns,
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
    pub fn new(connections: SqlitePool) -> Self {
        let size = connections.options().get_max_connections() as usize;
        Self { connections, turns: Turns::new(size, size.saturating_sub(1).max(1)) }
    }

    pub async fn turn(&self) -> Result<Turn> {
        Ok(timeout(TURN_TIMEOUT, self.turns.take()).await.map_err(|_| sqlx::Error::PoolTimedOut)?)
    }

    pub async fn borrow(&self) -> Result<(PoolConnection<Sqlite>, Turn)> {
        let turn = self.turn().await?;
        Ok((self.connections.acquire().await?, turn))
    }
}
