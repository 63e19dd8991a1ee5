//! Following all the runs of a thread, one after another.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Events, ReadFrom, Reader, Reading};
use crate::{
    base::{EventId, ThreadId, ThreadKey},
    domain::{Scope, Thread},
    store::{Result, RunRecord, StoreError, retry_while_db_down},
};

/// Where a reader joins a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadFrom {
    Now,
    /// The start of the oldest unfinished run, or else of the newest.
    CurrentRun,
    After(EventId),
}

pub(crate) struct ThreadReader {
    events: Arc<Events>,
    id: ThreadId,
    key: ThreadKey,
    /// The run that was read last, once it has ended.
    last: Option<RunRecord>,
    reader: Option<Reader>,
    hints: watch::Receiver<()>,
    /// The thread has no run after `last`, unless a hint has come since.
    is_up_to_date: bool,
    _followed: watch::Receiver<()>,
}

/// Waits for a thread that a client is about to create.
pub(crate) struct AwaitedThread {
    events: Arc<Events>,
    scope: Scope,
    id: ThreadId,
    created: watch::Receiver<()>,
    /// It is not there, unless a hint has come since.
    is_missing: bool,
}

impl Events {
    pub async fn read_thread(
        self: &Arc<Self>,
        Thread { id, key, .. }: Thread,
        from: ThreadFrom,
    ) -> Result<ThreadReader> {
        let store = &self.store;
        let (hints, _followed) = (store.hints().threads.subscribe(key), self.watchlist.followed.subscribe(key));
        store.watch_thread(key).await?;
        let first = match from {
            ThreadFrom::After(id) => store.run_at(key, id).await?,
            ThreadFrom::Now | ThreadFrom::CurrentRun => match store.current_run(key).await? {
                Some(current) => Some(current),
                None => store.latest_run(key).await?,
            },
        };
        let from = match from {
            ThreadFrom::Now => ReadFrom::Now,
            ThreadFrom::CurrentRun => ReadFrom::Start,
            ThreadFrom::After(id) => ReadFrom::After(id),
        };
        let reader = match first {
            Some(record) => Some(self.read(record, from).await?),
            None => None,
        };
        Ok(ThreadReader { events: self.clone(), id, key, last: None, reader, hints, is_up_to_date: false, _followed })
    }

    pub fn await_thread(self: &Arc<Self>, scope: Scope, id: ThreadId) -> AwaitedThread {
        let created = self.watchlist.awaited.subscribe(id);
        AwaitedThread { events: self.clone(), scope, id, created, is_missing: false }
    }
}

impl AwaitedThread {
    /// Waits until the thread exists and is within the caller's reach. Dropping the future loses nothing.
    pub async fn open(&mut self) -> Result<ThreadReader> {
        loop {
            if self.is_missing {
                self.events.wait_for_hint(&mut self.created).await?;
                self.is_missing = false;
            }
            match self.events.store.thread(&self.scope, self.id).await {
                Ok(thread) => return self.events.read_thread(thread, ThreadFrom::CurrentRun).await,
                Err(StoreError::NotFound(_)) => self.is_missing = true,
                Err(error) => return Err(error),
            }
        }
    }
}

impl ThreadReader {
    /// Waits for more of some run. It never ends, but fails once the thread has been deleted.
    ///
    /// Dropping the future loses nothing, and costs no query.
    pub async fn next(&mut self) -> Result<(RunRecord, Vec<Reading>)> {
        loop {
            if let Some(reader) = &mut self.reader {
                if let Some(readings) = reader.next().await? {
                    return Ok((reader.record().clone(), readings));
                }
                self.last = Some(reader.record().clone());
                self.reader = None;
            }
            if self.is_up_to_date {
                self.events.wait_for_hint(&mut self.hints).await?;
                self.is_up_to_date = false;
            }
            self.hints.mark_unchanged();
            let store = &self.events.store;
            if let Some(record) = retry_while_db_down(|| store.run_after(self.key, self.last.as_ref())).await? {
                self.reader = Some(self.events.read(record, ReadFrom::Start).await?);
            } else if retry_while_db_down(|| store.has_thread(self.key)).await? {
                self.is_up_to_date = true;
            } else {
                return Err(StoreError::not_found("thread", self.id));
            }
        }
    }
}
