//! The work of a run that has begun and has no span in the journal yet.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use super::{activation::Execution, recording::SentRequest};
use crate::{
    base::Namespace,
    domain::Count,
    thread::{Entry, Record, Span, Tally},
};

#[derive(Default)]
pub(super) struct UnderWay {
    begun: AtomicU64,
    /// By the order in which they began.
    works: Mutex<BTreeMap<u64, OpenWork>>,
    /// What the model calls that were dropped halfway are taken to have used.
    pub stopped_calls: Mutex<Vec<Count>>,
    /// Held from reading the state for a span until that is appended. A request is recorded as its difference from the
    /// one before, and a span's end must not overtake its start.
    pub journal_turn: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub(super) struct OpenWork {
    pub namespace: Namespace,
    pub span: Span,
    pub request: Option<Arc<SentRequest>>,
    /// A reader has had its start journaled.
    is_shown: bool,
}

impl UnderWay {
    /// Gives the number by which it is found again.
    pub fn begin(&self, namespace: Namespace, span: Span, request: Option<Arc<SentRequest>>) -> u64 {
        let number = self.begun.fetch_add(1, Ordering::Relaxed);
        self.works.lock().insert(number, OpenWork { namespace, span, request, is_shown: false });
        number
    }

    /// Gives a copy of the work after the change, unless it has been removed.
    pub fn change(&self, number: u64, change: impl FnOnce(&mut OpenWork)) -> Option<OpenWork> {
        let mut works = self.works.lock();
        let work = works.get_mut(&number)?;
        change(work);
        Some(work.clone())
    }

    pub fn remove(&self, number: u64) {
        self.works.lock().remove(&number);
    }

    pub fn tally(&self, below: &Namespace) -> Tally {
        let mut tally = Tally::default();
        for work in self.works.lock().values().filter(|work| below.contains(&work.namespace)) {
            tally += Tally { micros: 0, ..Tally::from(&work.span) };
        }
        tally
    }
}

impl Execution {
    /// Commits the start of each call that is under way, for a reader of the run's timeline.
    pub async fn journal_work_under_way(&self) {
        let turn = self.under_way.journal_turn.lock().await;
        let mut unshown = Vec::new();
        for work in self.under_way.works.lock().values_mut().filter(|work| !work.is_shown) {
            work.is_shown = true;
            unshown.push(work.clone());
        }
        for work in unshown {
            self.journal.append(vec![Record(work.namespace.clone(), Entry::Begun(self.span_of(work)))]).await;
        }
        drop(turn);
        self.journal.committed().await;
    }

    /// Journals and charges the calls that were dropped halfway. Only for when the run's future is gone.
    pub async fn account_for_stopped_calls(&self) {
        let _turn = self.under_way.journal_turn.lock().await;
        let stopped = std::mem::take(&mut *self.under_way.works.lock());
        let stopped_calls = std::mem::take(&mut *self.under_way.stopped_calls.lock());
        for used in stopped_calls {
            self.charge(used).await;
        }
        for mut work in stopped.into_values() {
            work.span.error = Some(Span::STOPPED.to_owned());
            self.journal.append(vec![Record(work.namespace.clone(), Entry::Spent(self.span_of(work)))]).await;
        }
    }

    /// With the record of its request, which is good only for the next entry of its agent.
    pub(super) fn span_of(&self, OpenWork { namespace, mut span, request, .. }: OpenWork) -> Box<Span> {
        if let Some(request) = request {
            span.request = self.journal.state().agent(&namespace).map(|agent| request.record_in(agent).into());
        }
        span.into()
    }

    pub(super) async fn charge(&self, used: Count) {
        if used != Count::default() {
            self.services.charge(&self.run, used).await;
        }
    }
}
