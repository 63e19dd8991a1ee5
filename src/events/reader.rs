//! Following one run's events: from memory while it runs here, and from the database otherwise.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Events, Tap, replay::Replay};
use crate::{
    base::EventId,
    store::{EventBatch, ReaderInterest, Result, RunRecord, StoreError, retry_while_db_down},
    thread::{Ending, Event, EventKind, StateRef},
};

/// Where a reader joins a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadFrom {
    Start,
    /// The client has every frame up to this id.
    After(EventId),
    Now,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reading {
    /// After [`ReadFrom::After`], earlier events come too, so that a renderer can catch up. It is for
    /// the route to drop the frames that the client has.
    Event(Arc<Event>),
    /// From before [`ReadFrom::Now`]: for the renderer to see, but not to be sent.
    Past(Arc<Event>),
    /// Events that the client has not had are no longer kept.
    Gap,
}

/// Which events had happened before a reader joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Past {
    Nothing,
    Through(EventId),
    /// The run executes elsewhere, so all events count as past until the reader has caught up with the stored ones.
    UntilCaughtUp,
    /// The run had ended.
    Everything,
}

impl Past {
    fn includes(self, event: EventId) -> bool {
        match self {
            Self::Nothing => false,
            Self::Through(last) => event <= last,
            Self::UntilCaughtUp | Self::Everything => true,
        }
    }
}

pub(crate) struct Reader {
    events: Arc<Events>,
    record: RunRecord,
    from: ReadFrom,
    tap: Option<Tap>,
    /// The last event read.
    cursor: EventId,
    past: Past,
    attempt: u32,
    hints: Option<watch::Receiver<()>>,
    /// The database has nothing after the cursor, unless a hint has come since.
    is_up_to_date: bool,
    replay: Replay,
    ended: bool,
}

impl Events {
    /// From now on the run's events are stored, so that this reader can rejoin too.
    pub async fn read(self: &Arc<Self>, record: RunRecord, from: ReadFrom) -> Result<Reader> {
        let feed = self.feed_of(record.run.id);
        let tap = feed.as_ref().filter(|feed| feed.is_first).map(|feed| feed.tap());
        let past = match (&record.run.ending, &feed) {
            _ if from != ReadFrom::Now => Past::Nothing,
            (Some(_), _) => Past::Everything,
            (None, Some(feed)) => feed.newest().map_or(Past::Nothing, Past::Through),
            (None, None) => Past::UntilCaughtUp,
        };
        if record.run.ending.is_none() && record.interest < ReaderInterest::Events {
            feed.inspect(|feed| feed.raise_interest(ReaderInterest::Events));
            self.store.raise_interest(record.run.id, ReaderInterest::Events).await?;
        }
        Ok(Reader { from, past, ..Reader::new(self.clone(), record, tap) })
    }

    /// A reader for a run that has just been accepted. It has a tap if the run executes here.
    pub fn read_new(self: &Arc<Self>, record: RunRecord, tap: Option<Tap>) -> Reader {
        Reader::new(self.clone(), record, tap)
    }
}

impl Reader {
    fn new(events: Arc<Events>, record: RunRecord, tap: Option<Tap>) -> Self {
        let (cursor, replay) = Default::default();
        Self {
            events,
            record,
            from: ReadFrom::Start,
            tap,
            cursor,
            past: Past::Nothing,
            attempt: 0,
            hints: None,
            is_up_to_date: false,
            replay,
            ended: false,
        }
    }

    pub fn record(&self) -> &RunRecord {
        &self.record
    }

    /// Waits for more, and gives all that is ready. The last event is always an `End`, and after it
    /// comes `None`. An error means that the client should rejoin, here or elsewhere.
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Vec<Reading>>> {
        while !self.ended {
            if self.replay.has_history() && self.tap.as_ref().is_some_and(|tap| tap.feed.newest() <= Some(self.cursor))
            {
                self.replay.release_memory();
            }
            let readings = match self.live().await {
                Some(batch) => self.admit([batch]),
                // Boxed, so that this future, which is made anew for each token, stays small.
                None => Box::pin(self.catch_up()).await?,
            };
            if !readings.is_empty() {
                return Ok(Some(readings));
            }
        }
        Ok(None)
    }

    /// The usual way: the run executes here, and this reader has kept up with it.
    async fn live(&self) -> Option<EventBatch> {
        let tap = self.tap.as_ref().filter(|_| !self.replay.is_filling())?;
        let has_views = |batch: &EventBatch| !Replay::is_needed_for(std::slice::from_ref(batch), self.cursor);
        tap.read(self.cursor).await.filter(|batch| batch.follows <= Some(self.cursor) && has_views(batch))
    }

    async fn catch_up(&mut self) -> Result<Vec<Reading>> {
        if !self.replay.is_filling() {
            let batches = self.fetch().await?;
            if !Replay::is_needed_for(&batches, self.cursor) {
                return Ok(self.admit(batches));
            }
            self.replay.begin(batches, self.cursor, &self.events.journals, self.record.thread);
        }
        // All waiting is done before anything is marked as read.
        let batches = self.replay.finish().await?;
        Ok(self.admit(batches))
    }

    async fn fetch(&mut self) -> Result<Vec<EventBatch>> {
        let (events, run) = (self.events.clone(), self.record.run.id);
        loop {
            if let Some(tap) = &self.tap {
                match tap.read(self.cursor).await {
                    Some(batch) if batch.follows <= Some(self.cursor) => return Ok(vec![batch]),
                    Some(batch) => {
                        return Ok(Some(self.stored().await?).filter(|older| !older.is_empty()).unwrap_or(vec![batch]));
                    }
                    None => self.tap = None,
                }
            }
            let hints = self.hints.get_or_insert_with(|| events.store.hints().threads.subscribe(self.record.thread));
            if self.is_up_to_date {
                events.wait_for_hint(hints).await?;
                self.is_up_to_date = false;
            }
            hints.mark_unchanged();
            // The row is read first: if it says that the run has ended, all its events are stored by then.
            let (current, feed) = (events.reread(&self.record).await?, events.feed_of(run));
            if let Some(current) = &current {
                self.check_for_failover(current)?;
            }
            let stored = self.stored().await?;
            if !stored.is_empty() {
                return Ok(stored);
            }
            if self.past == Past::UntilCaughtUp {
                self.past = Past::Through(self.cursor);
            }
            match (current, feed) {
                (_, Some(feed)) => self.tap = Some(feed.tap()),
                (Some(current), None) if current.run.ending.is_none() => {
                    if current.interest < ReaderInterest::Live {
                        retry_while_db_down(|| events.store.raise_interest(run, ReaderInterest::Live)).await?;
                    } else {
                        self.is_up_to_date = true;
                        self.replay.release_memory();
                    }
                }
                (ended, None) => return Ok(vec![self.ending_of(ended).await?]),
            }
        }
    }

    /// If the database has lost a claim of the run, its next attempt numbers its events as the lost one did.
    fn check_for_failover(&mut self, current: &RunRecord) -> Result<()> {
        let latest = |record: &RunRecord| record.epochs.map(|(_, latest)| latest);
        let (known, now) = (latest(&self.record), latest(current));
        if known.is_some() && (now < known || now == known && current.stamp != self.record.stamp) {
            return Err(StoreError::Unavailable("it has lost the attempt that was being read".into()));
        }
        (self.record.epochs, self.record.stamp) = (current.epochs, current.stamp);
        Ok(())
    }

    async fn stored(&self) -> Result<Vec<EventBatch>> {
        retry_while_db_down(|| self.events.store.events(self.record.run.id, self.cursor)).await
    }

    /// The last event of a run whose own is not stored: it never began, was rolled back, or has none kept.
    async fn ending_of(&self, record: Option<RunRecord>) -> Result<EventBatch> {
        let epochs = record.as_ref().and_then(|record| record.epochs);
        let ending = match record.and_then(|record| record.run.ending) {
            Some(ending) => ending,
            None => match self.events.ending_without_result(&self.record.run).await {
                // The streams of a thread that is gone just end.
                Err(StoreError::NotFound(_)) => Ending::Cancelled,
                found => found?.0,
            },
        };
        let end = Event::end(epochs.map_or(self.cursor.epoch(), |(_, last)| last), ending);
        Ok(EventBatch { run: self.record.run.id, follows: epochs.map(|_| end.id), events: vec![end.into()] })
    }

    /// Whether an event that is no longer kept is one that the client wanted and has not had.
    fn has_missed(&self, event: EventId) -> bool {
        let has_read_nothing = self.cursor == EventId::default();
        let is_wanted = match self.from {
            ReadFrom::After(last_had) => event > last_had,
            ReadFrom::Now if has_read_nothing => false,
            ReadFrom::Now | ReadFrom::Start => !self.past.includes(event),
        };
        is_wanted && event > self.cursor
    }

    fn admit(&mut self, batches: impl IntoIterator<Item = EventBatch>) -> Vec<Reading> {
        let mut readings = Vec::new();
        for EventBatch { follows, events: batch, .. } in batches {
            if follows.is_some_and(|previous| self.has_missed(previous)) {
                readings.push(Reading::Gap);
            }
            for mut event in batch {
                if event.id <= self.cursor || self.ended {
                    continue;
                }
                self.cursor = event.id;
                match event.kind {
                    // A node that took over cannot know how often its predecessor retried a reply.
                    EventKind::Attempt(told) => {
                        self.attempt = told.max(self.attempt + 1);
                        Arc::make_mut(&mut event).kind = EventKind::Attempt(self.attempt);
                    }
                    EventKind::Moment(_, StateRef { view: None, .. }) => continue,
                    EventKind::End(_) => self.ended = true,
                    _ => {}
                }
                let is_past = self.past.includes(event.id);
                readings.push(if is_past { Reading::Past(event) } else { Reading::Event(event) });
            }
        }
        readings
    }
}
