//! A run's journal: its live state, and the entries and events that wait for a commit.

use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedMutexGuard, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{CommitBuilder, Node, handle::WorkerHandle};
use crate::{
    agent::{Effect, Journal, Written},
    base::{EntryId, Namespace},
    domain::RunInfo,
    fairness::spawn_for,
    files::{ChunkStore, Unavailable},
    store::{Appended, Result, StoreError, retry_while_db_down},
    thread::{Changed, Commit, Entry, EventKind, Moment, Record, StateRef, ThreadState, Update, View},
};

/// The run waits for its commits once the events that they hold up keep this much of its old states.
const HELD_BYTES: usize = 8 << 20;

/// It also waits once this much is appended. Everyone's commits queue behind a large one in the database's log.
const PENDING_BYTES: usize = 2 << 20;

pub(super) struct Writer {
    node: Arc<Node>,
    handle: Arc<WorkerHandle>,
    run: Arc<RunInfo>,
    live: Mutex<Live>,
    /// The newest entry that is in the database.
    committed: watch::Sender<Option<EntryId>>,
    has_work: Notify,
    /// Held while a record with effects is written. That record joins the state only if it
    /// commits, so nothing else may be appended meanwhile.
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Live {
    state: ThreadState,
    /// What is appended and not yet being written. Unlike a real commit, it may be empty.
    pending: Commit,
    /// The weight of those of its entries that cannot wait.
    pending_bytes: usize,
    /// The newest entry that cannot wait.
    urgent: Option<EntryId>,
    /// Events that wait for the commit of the state that they show.
    held: VecDeque<HeldEvent>,
    /// The sum of what those have superseded.
    held_bytes: usize,
    last_view: Option<Arc<View>>,
    with_effects: Option<WithEffects>,
    has_begun_a_wait: bool,
    stopping: bool,
}

struct HeldEvent {
    namespace: Namespace,
    moment: Moment,
    state_ref: StateRef,
    /// The bytes that the view before it holds and its own does not.
    superseded: usize,
}

struct WithEffects {
    record: Record,
    effects: Vec<Effect>,
    outcome: oneshot::Sender<Written>,
    _turn: OwnedMutexGuard<()>,
}

/// What is left when a run stops, for the commit that ends it.
pub(super) struct Remainder {
    pub state: ThreadState,
    pub commit: Option<Commit>,
    pub events: Vec<(Namespace, EventKind)>,
}

impl Writer {
    /// Goes on from an opening, whose commit is yet to be written.
    pub fn new(node: Arc<Node>, handle: Arc<WorkerHandle>, run: RunInfo, opening: CommitBuilder) -> Arc<Self> {
        let CommitBuilder { state, commit: pending, .. } = opening;
        handle.feed.set_state_bytes(state.weight());
        let (committed, urgent) = (watch::Sender::new(pending.parent), state.head);
        let live = Live {
            state,
            pending,
            pending_bytes: 0,
            urgent,
            held: VecDeque::new(),
            held_bytes: 0,
            last_view: None,
            with_effects: None,
            has_begun_a_wait: false,
            stopping: false,
        };
        Arc::new(Self {
            node,
            handle,
            run: run.into(),
            live: live.into(),
            committed,
            has_work: Notify::new(),
            turn: Arc::default(),
        })
    }

    /// Commits what is appended, until told to stop. The worker polls this after the agent and in
    /// the same task, so it gets its turn only when the agent has to wait.
    pub async fn keep_committing(&self) -> Result<()> {
        loop {
            let (commit, with_effects) = {
                let mut live = self.live.lock();
                if live.stopping {
                    return Ok(());
                }
                let with_effects = live.with_effects.take();
                let due = with_effects.is_none() && live.urgent > *self.committed.borrow();
                (due.then(|| live.take_pending()).flatten(), with_effects)
            };
            match (commit, with_effects) {
                (_, Some(with_effects)) => self.commit_with(with_effects).await?,
                (Some(commit), None) => self.commit(commit).await?,
                (None, None) => self.has_work.notified().await,
            }
        }
    }

    /// Makes [`Self::keep_committing`] return, once any write in flight is over.
    pub fn stop(&self) {
        let mut live = self.live.lock();
        (live.stopping, live.with_effects) = (true, None);
        self.has_work.notify_one();
    }

    /// Commits all that is appended. Only for when [`Self::keep_committing`] has returned.
    pub async fn flush(&self) -> Result<()> {
        let pending = self.live.lock().take_pending();
        match pending {
            Some(commit) => self.commit(commit).await,
            None => Ok(()),
        }
    }

    async fn commit(&self, commit: Commit) -> Result<()> {
        let (commit, appended) = self.write(commit, None).await?;
        self.acknowledge(&commit, appended);
        Ok(())
    }

    /// Writes in a task of its own. Heavy work stops the run's task, which must not hold a lock or a connection then.
    async fn write(&self, commit: Commit, effects: Option<Vec<Effect>>) -> Result<(Commit, Appended)> {
        let (store, lease, run) = (self.node.store.clone(), self.handle.lease, self.run.clone());
        let write = async move {
            let appended = match &effects {
                // Boxed, so that the task of a plain commit stays small.
                Some(effects) => {
                    Box::pin(retry_while_db_down(|| store.append_with(&lease, &run, &commit, effects))).await?
                }
                None => retry_while_db_down(|| store.append(&lease, &commit)).await?,
            };
            Ok((commit, appended))
        };
        AbortOnDropHandle::new(spawn_for(self.run.owner.clone(), write.in_current_span())).await?
    }

    async fn commit_with(&self, WithEffects { record, effects, outcome, _turn }: WithEffects) -> Result<()> {
        let mut commit = self.live.lock().pending.clone();
        commit.records.push(record.clone());
        let (commit, appended) = self.write(commit, Some(effects)).await?;
        if appended == Appended::Conflict {
            outcome.send(Written::Conflict).ok();
            return Ok(());
        }
        {
            let mut live = self.live.lock();
            live.push(record);
            live.take_pending();
        }
        self.acknowledge(&commit, appended);
        outcome.send(Written::Yes).ok();
        Ok(())
    }

    fn acknowledge(&self, commit: &Commit, appended: Appended) {
        // Before the agent is woken, so that it starts no call for a run that is cancelled.
        self.handle.heed(appended);
        if commit.records.iter().any(|Record(_, entry)| matches!(entry, Entry::Reply(_) | Entry::Finished { .. })) {
            self.handle.progressed.notify_one();
        }
        let mut live = self.live.lock();
        self.handle.feed.set_state_bytes(live.state.weight());
        self.committed.send_replace(Some(commit.last()));
        self.release_events(&mut live);
    }

    fn release_events(&self, live: &mut Live) {
        let committed = *self.committed.borrow();
        while let Some(held) = live.held.pop_front_if(|held| held.state_ref.entry <= committed) {
            let HeldEvent { namespace, moment, state_ref, superseded } = held;
            live.held_bytes -= superseded;
            self.handle.feed.publish_superseding(namespace, EventKind::Moment(moment, state_ref), superseded);
        }
    }

    /// One reply can have a thousand large results or edits, and not wait for anything else in between.
    async fn wait_for_room(&self) {
        let is_full = || {
            let live = self.live.lock();
            (live.held_bytes > HELD_BYTES || live.pending_bytes > PENDING_BYTES) && !live.stopping
        };
        while is_full() {
            self.committed().await;
        }
    }

    pub fn has_begun_a_wait(&self) -> bool {
        self.live.lock().has_begun_a_wait
    }

    /// An id that no entry has had.
    pub fn next_entry(&self) -> EntryId {
        let pending = &self.live.lock().pending;
        pending.first.plus(pending.records.len())
    }

    /// A copy, since the run may turn out to have been steered, and go on.
    pub fn remainder(&self) -> Remainder {
        let live = self.live.lock();
        let event =
            |held: &HeldEvent| (held.namespace.clone(), EventKind::Moment(held.moment.clone(), held.state_ref.clone()));
        let events = live.held.iter().map(event);
        let commit = Some(live.pending.clone()).filter(|commit| !commit.records.is_empty());
        Remainder { events: events.collect(), commit, state: live.state.clone() }
    }

    /// Undoes [`Self::stop`].
    pub fn resume(&self) {
        self.live.lock().stopping = false;
    }

    /// Appends the inputs that the run has been steered with and has not taken.
    pub async fn append_steering(&self) -> Result<()> {
        let (run, inputs) = (self.run.id, retry_while_db_down(|| self.node.store.steering(&self.handle.lease)).await?);
        let (taken, mut input) = (inputs.len(), Update::default());
        inputs.into_iter().skip(self.state().steering_taken(run)).for_each(|more| input.extend(more));
        let changed = Changed::by(&input);
        // A run that found nothing to do has written nothing so far.
        let header = (!self.state().is_written_by(run)).then(|| Entry::Run(self.run.header().into()));
        self.append(header.into_iter().chain([Entry::Steered { run, taken, input }]).map(Record::root).collect()).await;
        self.announce(&Namespace::ROOT, Moment::Hooked { node: "steering".to_owned(), changed });
        Ok(())
    }
}

impl Live {
    fn push(&mut self, record: Record) {
        let id = self.pending.first.plus(self.pending.records.len());
        self.state.apply(id, &record);
        self.has_begun_a_wait |= matches!(record.1, Entry::Wait(_));
        if !record.1.can_wait() {
            self.urgent = Some(id);
            self.pending_bytes += record.1.weight();
        }
        self.pending.records.push(record);
    }

    fn take_pending(&mut self) -> Option<Commit> {
        let last = (!self.pending.records.is_empty()).then(|| self.pending.last())?;
        self.pending_bytes = 0;
        Some(std::mem::replace(
            &mut self.pending,
            Commit { parent: Some(last), first: last.plus(1), records: Vec::new() },
        ))
    }
}

#[async_trait]
impl Journal for Writer {
    fn state(&self) -> MappedMutexGuard<'_, ThreadState> {
        MutexGuard::map(self.live.lock(), |live| &mut live.state)
    }

    async fn append(&self, records: Vec<Record>) {
        self.wait_for_room().await;
        let _turn = self.turn.lock().await;
        let mut live = self.live.lock();
        let before = live.urgent;
        records.into_iter().for_each(|record| live.push(record));
        if live.urgent != before {
            self.has_work.notify_one();
        }
    }

    async fn append_with(&self, record: Record, effects: Vec<Effect>) -> Written {
        let (outcome, written) = oneshot::channel();
        let _turn = self.turn.clone().lock_owned().await;
        self.live.lock().with_effects = Some(WithEffects { record, effects, outcome, _turn });
        self.has_work.notify_one();
        match written.await {
            Ok(written) => written,
            // The write failed for good, and the worker is about to drop this future.
            Err(_) => std::future::pending().await,
        }
    }

    async fn committed(&self) {
        let urgent = self.live.lock().urgent;
        self.committed.subscribe().wait_for(|committed| *committed >= urgent).await.ok();
    }

    async fn cleared_to_send(&self) {
        self.committed().await;
        self.node.sure_of_lease().await;
        if self.handle.is_ordered_to_stop() {
            std::future::pending::<()>().await;
        }
    }

    fn is_steered(&self) -> bool {
        self.handle.steered() > self.state().steering_taken(self.run.id)
    }

    async fn take_steering(&self) -> Result<(), Unavailable> {
        Ok(self.append_steering().await?)
    }

    fn chunks(&self) -> Result<Arc<dyn ChunkStore>, Unavailable> {
        Ok(self.node.store.chunks_for_run(self.handle.lease.thread, self.run.owner.clone()))
    }

    fn emit(&self, namespace: &Namespace, event: EventKind) {
        self.handle.feed.publish(namespace.clone(), event);
    }

    fn announce(&self, namespace: &Namespace, moment: Moment) {
        let mut live = self.live.lock();
        let view = Arc::new(live.state.view(namespace));
        let superseded = live.last_view.replace(view.clone()).map_or(0, |last| last.weight_beyond(&view));
        let state_ref = StateRef { entry: live.urgent, view: Some(view) };
        live.held.push_back(HeldEvent { namespace: namespace.clone(), moment, state_ref, superseded });
        live.held_bytes += superseded;
        self.release_events(&mut live);
    }
}

impl From<StoreError> for Unavailable {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}
