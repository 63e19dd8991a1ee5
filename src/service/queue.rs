//! The messages that a thread has accepted, and that are not in its conversation yet.

use std::{collections::HashSet, sync::Arc};

use super::{Listing, Result, Service};
use crate::{
    base::{RunId, ThreadId},
    domain::{Page, Scope},
    fairness::Held,
    store::AcceptedInput,
    thread::{Message, MessageChange, ThreadState, Update},
};

/// How many of a thread's runs are looked at.
const RUNS: Page = Page { limit: 100, offset: 0 };

pub(crate) struct QueuedMessage {
    pub run: RunId,
    /// If not, it is the run's own input.
    pub steers: bool,
    pub message: Arc<Message>,
}

/// A thread's runs that have not ended, in the order that they will be taken.
pub(crate) struct Queue {
    runs: Listing<AcceptedInput>,
    state: Held<Arc<ThreadState>>,
}

impl Service {
    pub async fn queue(&self, scope: &Scope, id: ThreadId) -> Result<Queue> {
        let runs = self.store().accepted_inputs(self.thread(scope, id).await?.key, RUNS).await?;
        // The state is read second, so that it has whatever those runs have taken.
        let state = self.held_state(&self.thread(scope, id).await?).await?;
        Ok(Queue { runs, state })
    }
}

impl Queue {
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    /// The messages that the run at a place is yet to take. One run's are read at a time, since each may be large.
    pub async fn messages_of(&self, place: usize) -> Result<Held<Vec<QueuedMessage>>> {
        let Some(accepted) = self.runs.readable(place).await? else { return Ok(Held::default()) };
        Ok(accepted.map(|AcceptedInput { run, input, steering }| {
            let input = input.filter(|_| !self.state.is_written_by(run)).map(|input| (input, false));
            let steering = steering.into_iter().skip(self.state.steering_taken(run)).map(|input| (input, true));
            input
                .into_iter()
                .chain(steering)
                .flat_map(|(input, steers)| self.new_messages(run, input, steers))
                .collect()
        }))
    }

    /// Some clients send the whole conversation again, so those that the thread has are left out.
    fn new_messages(&self, run: RunId, input: Update, steers: bool) -> Vec<QueuedMessage> {
        let known: HashSet<_> = self.state.main().messages.iter().map(|message| &message.id).collect();
        let new = input.messages.into_iter().filter_map(|change| match change {
            MessageChange::Put(message) if !known.contains(&message.id) => Some(QueuedMessage { run, steers, message }),
            _ => None,
        });
        new.collect()
    }
}
