//! Folds the journal alongside stored events, which hold only the id of the state that they show.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::{
    base::{EntryId, EventId, ThreadKey},
    fairness::{LARGE, in_same_request},
    history::{History, Journals},
    store::{EventBatch, Result, retry_while_db_down},
    thread::{EventKind, StateRef, ThreadState},
};

/// A reader is given no more events at once than show this many bytes of changes, beside the first.
const CHANGED_BYTES: usize = 1 << 20;

type Filled = (Option<History>, Result<Vec<EventBatch>>);

#[derive(Default)]
pub(super) struct Replay {
    history: Option<History>,
    /// In a task of its own: a reader's future may be dropped, or left unpolled while its client has no
    /// room, and this holds its owner's turn and a database connection.
    filling: Option<AbortOnDropHandle<Filled>>,
}

impl Replay {
    pub fn is_filling(&self) -> bool {
        self.filling.is_some()
    }

    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    pub fn is_needed_for(batches: &[EventBatch], cursor: EventId) -> bool {
        let mut unread = batches.iter().flat_map(|batch| &batch.events).filter(|event| event.id > cursor);
        unread.any(|event| matches!(event.kind, EventKind::Moment(_, StateRef { view: None, .. })))
    }

    /// For a reader that has caught up, and may now wait for hours. It must not keep its owner's replies waiting.
    pub fn release_memory(&mut self) {
        self.history = self.history.take().filter(|history| history.weight() < LARGE).map(History::uncharged);
    }

    /// Starts to give the events after `cursor` their views.
    pub fn begin(&mut self, batches: Vec<EventBatch>, cursor: EventId, journals: &Journals, thread: ThreadKey) {
        let (journals, mut history) = (journals.clone(), self.history.take());
        let filling = in_same_request(async move {
            let filled = fill(batches, cursor, &mut history, &journals, thread).await;
            (history, filled)
        });
        self.filling = Some(AbortOnDropHandle::new(tokio::spawn(filling)));
    }

    /// The first of those events, or all. One whose entry has been rolled back or pruned is left without a view.
    pub async fn finish(&mut self) -> Result<Vec<EventBatch>> {
        let Some(filling) = &mut self.filling else { return Ok(Vec::new()) };
        let outcome = filling.await;
        self.filling = None;
        let batches;
        (self.history, batches) = outcome?;
        batches
    }
}

async fn fill(
    mut batches: Vec<EventBatch>,
    cursor: EventId,
    history: &mut Option<History>,
    journals: &Journals,
    thread: ThreadKey,
) -> Result<Vec<EventBatch>> {
    let (mut previous, mut changed) = (None::<Arc<ThreadState>>, 0);
    for batch in 0..batches.len() {
        for (place, event) in batches[batch].events.iter_mut().enumerate().filter(|(_, event)| event.id > cursor) {
            let EventKind::Moment(_, StateRef { entry, view: None }) = event.kind else { continue };
            if changed > CHANGED_BYTES {
                // The reader's next fetch brings the rest again.
                batches[batch].events.truncate(place);
                batches.truncate(batch + usize::from(place > 0));
                return Ok(batches);
            }
            if let Some(entry) = entry
                && !reach(history, entry, journals, thread).await?
            {
                continue;
            }
            let mut state = Arc::default();
            if let Some(history) = history {
                state = history.state_at(entry).await?;
                history.forget_earlier_states();
            }
            changed += previous.as_ref().map_or(0, |previous| state.weight_beyond(previous));
            let view = state.view(&event.namespace).into();
            if let EventKind::Moment(_, state_ref) = &mut Arc::make_mut(event).kind {
                state_ref.view = Some(view);
            }
            previous = Some(state);
        }
    }
    Ok(batches)
}

/// Reads on in the journal, if what has been read does not lead to an entry. False if the journal lacks it.
async fn reach(history: &mut Option<History>, entry: EntryId, journals: &Journals, thread: ThreadKey) -> Result<bool> {
    if let Some(known) = history.take() {
        *history = match known.leads_to(entry) {
            true => Some(known),
            false => retry_while_db_down(|| known.read_on_to(entry, journals)).await?,
        };
    }
    match history {
        Some(history) => history.has(entry).await,
        None => history.insert(retry_while_db_down(|| journals.history(thread)).await?).has(entry).await,
    }
}
