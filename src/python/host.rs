//! One host: its process, and the calls that it has in flight.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::{
    io::AsyncWriteExt,
    process::ChildStdin,
    sync::{Notify, Semaphore, mpsc},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Launch, Loaded,
    interpreter::{Interpreter, Output},
};
use crate::{base::Owner, fairness::offload_if_large};

/// How long a cancelled call gets to stop. After that its host takes no more calls, and ends with the last that it has.
pub(super) const GRACE: Duration = Duration::from_secs(1);
const QUEUED_LINES: usize = 16;

/// What all hosts are started with.
pub(super) struct Settings {
    pub launch: Launch,
    pub request: Value,
    pub start_timeout: Duration,
}

impl Settings {
    pub async fn start(&self) -> Result<(Interpreter, Loaded), String> {
        let started = timeout(self.start_timeout, Interpreter::start(&self.launch, "_harnessd.host", &self.request));
        started.await.map_err(|_| format!("it was not ready in {:?}, its `start_timeout`", self.start_timeout))?
    }
}

pub(super) struct Host {
    pub lines: mpsc::Sender<Vec<u8>>,
    state: Mutex<State>,
    /// Shared by the hosts of a pool. Some host's phase or load has changed.
    changed: Arc<Notify>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Phase {
    Starting,
    Ready,
    /// With the cause.
    Ended(String),
}

struct State {
    phase: Phase,
    calls_begun: u64,
    /// Whose each call is, and where to pass what the host says of it.
    listeners: HashMap<u64, (Owner, mpsc::Sender<Box<RawValue>>)>,
    /// The calls that are to stop, each with the time by which it should have.
    cancelled: HashMap<u64, Instant>,
}

/// What a host writes. A call reads its own part, so that one which cannot be read costs no other.
#[derive(Deserialize)]
struct Line {
    id: u64,
    says: Box<RawValue>,
    is_last: bool,
}

impl Host {
    /// The host is at work for as long as the future is polled. `processes` has a permit for each that may exist.
    pub fn new(
        settings: Arc<Settings>,
        processes: Arc<Semaphore>,
        changed: Arc<Notify>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (lines, to_write) = mpsc::channel(QUEUED_LINES);
        let state =
            State { phase: Phase::Starting, calls_begun: 0, listeners: HashMap::new(), cancelled: HashMap::new() };
        let host = Arc::new(Self { lines, state: state.into(), changed });
        (host.clone(), async move {
            let _process = processes.acquire().await;
            let cause = match settings.start().await {
                // It is no use to keep, and the next call starts another.
                Ok((_, ref loaded)) if let Some(fault) = loaded.first_fault() => {
                    format!("the code no longer loads: {fault}")
                }
                Ok((interpreter, _)) => host.serve(interpreter, to_write).await,
                Err(cause) => cause,
            };
            tracing::warn!("a Python host is gone: {cause}");
            host.change(|state| {
                state.phase = Phase::Ended(cause);
                state.listeners.clear();
            });
        })
    }

    /// Gives the cause of its end.
    async fn serve(&self, Interpreter { input, output }: Interpreter, to_write: mpsc::Receiver<Vec<u8>>) -> String {
        self.change(|state| state.phase = Phase::Ready);
        tokio::select! {
            cause = self.read(output) => cause,
            // It outlasts the other two: the output says better why a write has failed.
            () = write(input, to_write) => String::new(),
            () = self.stuck_and_unused() => "a call that was cancelled or timed out did not stop".to_owned(),
        }
    }

    async fn read(&self, mut output: Output) -> String {
        loop {
            let line = match output.next_line().await {
                Ok(line) => line,
                Err(cause) => return cause,
            };
            let Ok(Line { id, says, is_last }) = offload_if_large(line.len(), || serde_json::from_slice(&line)).await
            else {
                return "it wrote something that is no answer".to_owned();
            };
            let listener = match is_last {
                true => self.change(|state| state.finish(id)),
                false => self.state.lock().listeners.get(&id).cloned(),
            };
            if let Some((_, listener)) = listener {
                listener.send(says).await.ok();
            }
        }
    }

    /// Until a cancelled call is overdue, and no other call would be lost with the process.
    async fn stuck_and_unused(&self) {
        loop {
            let changed = self.changed.notified();
            let deadline = {
                let state = self.state.lock();
                state.cancelled.values().min().copied().filter(|_| state.listeners.is_empty())
            };
            match deadline {
                Some(deadline) if deadline <= Instant::now() => return,
                Some(deadline) => tokio::select! { () = sleep_until(deadline) => {}, () = changed => {} },
                None => changed.await,
            }
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.changed.notify_waiters();
        outcome
    }

    pub fn phase(&self) -> Phase {
        self.state.lock().phase.clone()
    }

    pub fn cause_of_end(&self) -> Option<String> {
        if let Phase::Ended(cause) = self.phase() { Some(cause) } else { None }
    }

    /// How many calls it is running, or `None` if it is to get no more.
    pub fn load(&self) -> Option<usize> {
        let (state, now) = (self.state.lock(), Instant::now());
        let is_stuck = state.cancelled.values().any(|deadline| *deadline <= now);
        (!is_stuck && !matches!(state.phase, Phase::Ended(_))).then(|| state.listeners.len() + state.cancelled.len())
    }

    /// Whether it is ready, and has no cancelled call that may turn out to hold it up.
    pub fn takes_calls(&self) -> bool {
        let state = self.state.lock();
        state.phase == Phase::Ready && state.cancelled.is_empty()
    }

    pub fn works_for(&self, owner: &Owner) -> bool {
        self.state.lock().listeners.values().any(|(theirs, _)| theirs == owner)
    }

    /// Gives a new call its id, and what the host will say of it.
    pub fn listen(&self, owner: Owner) -> (u64, mpsc::Receiver<Box<RawValue>>) {
        let (state, (listener, said)) = (&mut *self.state.lock(), mpsc::channel(1));
        state.calls_begun += 1;
        if state.phase == Phase::Ready {
            state.listeners.insert(state.calls_begun, (owner, listener));
        }
        (state.calls_begun, said)
    }

    /// Nobody waits for this call any more. If it `was_sent` and has not ended, it is told to stop.
    pub fn forget(&self, id: u64, was_sent: bool) {
        self.change(|state| {
            if state.listeners.remove(&id).is_some() && was_sent {
                state.cancelled.insert(id, Instant::now() + GRACE);
                // A host that does not read its input becomes overdue like any other.
                self.lines.try_send(format!("{{\"id\": {id}, \"kind\": \"cancel\"}}\n").into()).ok();
            }
        });
    }
}

impl State {
    fn finish(&mut self, id: u64) -> Option<(Owner, mpsc::Sender<Box<RawValue>>)> {
        self.cancelled.remove(&id);
        self.listeners.remove(&id)
    }
}

async fn write(mut input: ChildStdin, mut lines: mpsc::Receiver<Vec<u8>>) {
    while let Some(line) = lines.recv().await {
        input.write_all(&line).await.ok();
    }
}
