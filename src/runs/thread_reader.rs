//! Following all the runs of a thread, one after another.

use std::time::Duration;

use tokio::sync::watch;

use super::{POLL, ReadFrom, Reader, Reading, Runs, patiently};
use crate::{
    store::{Result, RunRecord, Scope},
    thread::*,
};

/// How long after a reader was last heard of that the thread's runs go on storing their events.
const WATCH: Duration = Duration::from_secs(60);

/// Where a reader joins a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadFrom {
    Now,
    /// The start of the oldest unfinished run, or else of the newest.
    CurrentRun,
    After(EventId),
}

pub(crate) struct ThreadReader {
    runs: Runs,
    thread: Thread,
    /// The place in the queue of the run that is being read, or was read last.
    seq: i64,
    reader: Option<Reader>,
    hints: watch::Receiver<()>,
    renew_at: Timestamp,
}

impl Runs {
    pub async fn read_thread(&self, thread: Thread, from: ThreadFrom) -> Result<ThreadReader> {
        let (store, key) = (self.store(), thread.key);
        let hints = store.hints().thread(key);
        let mut reader =
            ThreadReader { runs: self.clone(), thread, seq: 0, reader: None, hints, renew_at: Timestamp::now() };
        reader.keep_watching().await?;
        let first = match from {
            ThreadFrom::After(id) => store.run_at(key, id).await?,
            ThreadFrom::Now | ThreadFrom::CurrentRun => match store.current_run(key).await? {
                Some(current) => Some(current),
                None => store.latest_run(key).await?,
            },
        };
        if let Some(record) = first {
            let from = match from {
                ThreadFrom::Now => ReadFrom::Now,
                ThreadFrom::CurrentRun => ReadFrom::Start,
                ThreadFrom::After(id) => ReadFrom::After(id),
            };
            reader.open(record, from).await?;
        }
        Ok(reader)
    }
}

impl ThreadReader {
    /// Waits for more of some run. It never ends, but fails once the thread has been deleted.
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<(RunRecord, Vec<Reading>)> {
        loop {
            self.keep_watching().await?;
            if let Some(reader) = &mut self.reader {
                let Ok(read) = tokio::time::timeout(WATCH / 4, reader.next()).await else { continue };
                match read? {
                    Some(readings) => return Ok((reader.record().clone(), readings)),
                    None => self.reader = None,
                }
            }
            self.hints.mark_unchanged();
            let node = self.runs.0.clone();
            match patiently(|| node.store.run_after(self.thread.key, self.seq)).await? {
                Some(record) => self.open(record, ReadFrom::Start).await?,
                None => node.pause(&mut self.hints, 2 * POLL).await?,
            }
        }
    }

    async fn open(&mut self, record: RunRecord, from: ReadFrom) -> Result<()> {
        let seq = record.seq;
        self.reader = Some(self.runs.read(record, from).await?);
        self.seq = seq;
        Ok(())
    }

    async fn keep_watching(&mut self) -> Result<()> {
        let (store, now, scope) = (self.runs.store(), Timestamp::now(), Scope::system());
        if now >= self.renew_at {
            patiently(|| store.thread(&scope, self.thread.id)).await?;
            patiently(|| store.watch_thread(self.thread.key, now + WATCH)).await?;
            self.renew_at = now + WATCH / 2;
        }
        Ok(())
    }
}
