//! Asking about many threads in one statement, for all the readers of a node together.

use std::time::Duration;

use super::{
    Result, Store, codec,
    sql::{Row, sql},
};
use crate::{
    base::{Epoch, EventId, ThreadId, ThreadKey, Timestamp},
    domain::Revision,
};

/// How long after a reader was last heard of that its thread's runs go on storing their events.
const WATCH: Duration = Duration::from_secs(60);

/// A watch with less than this left is renewed.
const RENEW_WITHIN: Duration = Duration::from_secs(30);

/// It differs once one of a thread's runs has been queued, has begun or ended, or has stored events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Activity {
    revision: Revision,
    epoch: Epoch,
    newest_event: Option<EventId>,
}

pub(crate) struct ThreadActivity {
    pub thread: ThreadKey,
    pub activity: Activity,
    /// Whether [`Store::watch_threads`] is due, if a reader follows all its runs.
    pub watch_is_due: bool,
}

impl Store {
    /// The activity of those of these threads that exist.
    pub async fn activity(&self, threads: &[ThreadKey]) -> Result<Vec<ThreadActivity>> {
        let select = "SELECT key, revision, epoch, watched_until, CASE WHEN active_runs > 0 THEN \
             (SELECT max(id) FROM @events WHERE run_id = \
             (SELECT run_id FROM @runs WHERE thread = threads.key AND ending IS NULL ORDER BY seq LIMIT 1)) \
             END AS newest_event FROM @threads WHERE key @among $1 @among_numbers";
        let renew_before = Timestamp::now() + RENEW_WITHIN;
        let read = |row: &Row| {
            let (revision, epoch) = (row.get("revision")?, row.get("epoch")?);
            Ok(ThreadActivity {
                thread: row.get("key")?,
                activity: Activity { revision, epoch, newest_event: row.optional("newest_event")? },
                watch_is_due: row.get::<Timestamp>("watched_until")? < renew_before,
            })
        };
        self.db.all(sql!(select, list(threads))).await?.iter().map(read).collect()
    }

    /// For each of these ids that some thread has, in whatever tenant, the key of the newest.
    pub async fn keys_of(&self, threads: &[ThreadId]) -> Result<Vec<(ThreadId, ThreadKey)>> {
        let ids = if self.is_shared() {
            "= ANY(ARRAY(SELECT json_array_elements_text($1::json)::uuid))"
        } else {
            "IN (SELECT unhex(value, '-') FROM json_each($1))"
        };
        let select =
            format!("SELECT thread_id, max(key) AS key FROM @threads WHERE thread_id {ids} GROUP BY thread_id");
        let rows = self.db.all(sql!(select, codec::to_json(threads))).await?;
        rows.iter().map(|row| Ok((row.get("thread_id")?, row.get("key")?))).collect()
    }

    /// For a while, every run that starts on the thread stores its events, for a reader of all of them.
    pub async fn watch_thread(&self, thread: ThreadKey) -> Result<()> {
        self.db.all(sql!(watching("= $3"), WATCH, RENEW_WITHIN, thread)).await.map(drop)
    }

    /// The same for many. Those that are locked are left for the next time, so that this cannot deadlock.
    pub async fn watch_threads(&self, threads: &[ThreadKey]) -> Result<()> {
        let unlocked = "IN (SELECT key FROM @threads WHERE key @among $3 @among_numbers @try_lock)";
        self.db.all(sql!(watching(unlocked), WATCH, RENEW_WITHIN, list(threads))).await.map(drop)
    }
}

/// Only the start of a watch changes the revision: it is what a run that is being planned must hear of.
fn watching(keys: &str) -> String {
    format!(
        "UPDATE @threads SET watched_until = @now + $1, \
         revision = CASE WHEN watched_until > @now THEN revision ELSE @new_revision END \
         WHERE watched_until < @now + $2 AND key {keys}"
    )
}

fn list(threads: &[ThreadKey]) -> String {
    codec::to_json(&threads.iter().map(|key| key.0).collect::<Vec<_>>())
}
