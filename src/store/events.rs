//! The short-lived table through which events reach readers on other nodes, and readers who rejoin.

use std::sync::Arc;

use super::{
    Result, Store, codec,
    hints::{Hint, Reach},
    sql::sql,
    writes::Writes,
};
use crate::{
    base::{EventId, RunId, ThreadKey},
    fairness::offload,
    thread::Event,
};

/// Well under either engine's limit on parameters.
const ROWS_PER_INSERT: usize = 200;

/// This much is decoded in its owner's turn. It is not slow by itself, but hundreds of readers can rejoin at once.
const LARGE_READ: usize = 8 << 10;

/// A reader decodes whole rows, so these bound what each one holds.
const EVENTS_PER_ROW: usize = 256;
const ROWS_PER_READ: usize = 16;
const BYTES_PER_READ: usize = 128 << 10;

/// Events of one run that follow one another.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct EventBatch {
    pub run: RunId,
    /// The event before them, unless an attempt starts with them.
    pub follows: Option<EventId>,
    /// Never empty.
    pub events: Vec<Arc<Event>>,
}

impl Store {
    /// Stores the events of many runs in one commit, and wakes the readers of these threads.
    pub async fn store_events(&self, batches: &[EventBatch], wake: &[ThreadKey]) -> Result<()> {
        let mut writes = Writes::default();
        add(&mut writes, batches);
        wake.iter().for_each(|thread| writes.hint(Hint::Thread(thread.0), Reach::Everywhere));
        let mut tx = self.db.begin().await?;
        tx.apply(writes).await?;
        tx.commit().await
    }

    /// The first few batches that end after an event. They may overlap, and begin before it.
    pub async fn events(&self, run: RunId, after: EventId) -> Result<Vec<EventBatch>> {
        let select = "SELECT follows, batch FROM @events WHERE run_id = $1 AND id > $2 ORDER BY id LIMIT $3";
        let (mut stored, mut bytes) = (Vec::new(), 0);
        for row in self.db.all(sql!(select, run, after, ROWS_PER_READ)).await? {
            let packed: Vec<u8> = row.get("batch")?;
            bytes += codec::unpacked_size(&packed);
            stored.push((row.optional("follows")?, packed));
            if bytes >= BYTES_PER_READ {
                break;
            }
        }
        let decode = || {
            let batch =
                |(follows, packed): (_, Vec<u8>)| Ok(EventBatch { run, follows, events: codec::unpack(&packed)? });
            stored.into_iter().map(batch).collect()
        };
        if bytes < LARGE_READ { decode() } else { offload(decode).await }
    }
}

impl EventBatch {
    /// Takes off its first events, as a batch of their own. What is left may be empty.
    pub fn split_front(&mut self, count: usize) -> Self {
        let events: Vec<_> = self.events.drain(..count.min(self.events.len())).collect();
        let follows = self.follows;
        self.follows = events.last().map(|event| event.id).or(follows);
        Self { run: self.run, follows, events }
    }

    fn into_rows(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!self.events.is_empty()).then(|| self.split_front(EVENTS_PER_ROW)))
    }
}

pub(super) fn add<'a>(writes: &mut Writes, batches: impl IntoIterator<Item = &'a EventBatch>) {
    let batches: Vec<_> = batches.into_iter().cloned().flat_map(EventBatch::into_rows).collect();
    for chunk in batches.chunks(ROWS_PER_INSERT) {
        let mut insert = sql!("INSERT INTO @events (run_id, id, follows, batch) SELECT * FROM (VALUES");
        for (index, batch) in chunk.iter().enumerate() {
            insert = (insert.push(if index == 0 { "" } else { "," }).push_with(" (?", batch.run))
                .push_with(", ?", batch.events.last().map(|event| event.id))
                .push_with(", ?", batch.follows)
                .push_with(", ?)", codec::pack(&batch.events));
        }
        writes.push(insert.push(") AS batches WHERE @allowed ON CONFLICT DO NOTHING"));
    }
}
