//! Runs a program's calls side by side as it makes them, and gives it its turns as their results come.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, atomic::Ordering},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::task::consume_budget;

use super::{End, player::Player};
use crate::{
    agent::{RunError, Runtime, activation::Activation},
    thread::{ActionRequest, CALL_CANCELLED, Message},
};

pub(super) struct Driver<'a> {
    program: &'a Arc<Activation>,
    /// Turns are in here with the calls. A call that was not polled meanwhile could hold a lock that a turn needs.
    under_way: FuturesUnordered<BoxFuture<'a, Done>>,
    /// `None` while it takes a turn.
    player: Option<Box<Player>>,
    /// The calls that wait for room among those in flight.
    due: VecDeque<usize>,
    in_flight: usize,
    /// The calls that need a decision. No one can be asked before the run pauses, so they are asked about together then.
    gated: Vec<ActionRequest>,
    /// How many of the program's calls have been sorted into those two. `None` if all are yet to be.
    sorted: Option<usize>,
    end: Option<End>,
    /// Why the whole run stops.
    stop: Option<RunError>,
}

enum Done {
    Turn(Box<Player>, Result<Option<End>, RunError>, NewCalls),
    Call(Result<(), RunError>),
}

#[derive(Default)]
struct NewCalls {
    due: Vec<usize>,
    gated: Vec<ActionRequest>,
    /// How many calls the program has made in all.
    total: usize,
}

impl<'a> Driver<'a> {
    pub fn new(program: &'a Arc<Activation>) -> Self {
        let (under_way, due, in_flight, gated, sorted, end, stop) = Default::default();
        Self {
            program,
            player: Some(Player::new(program.clone()).into()),
            under_way,
            due,
            in_flight,
            gated,
            sorted,
            end,
            stop,
        }
    }

    /// However it returns, the calls that were sent have finished.
    pub async fn run(mut self) -> Result<(End, Box<Player>), RunError> {
        loop {
            self.begin_turn();
            // The room that a result leaves is filled only once the program has seen it, since it may end there.
            if self.player.is_some() {
                self.begin_calls();
            }
            let done = tokio::select! {
                biased;
                done = self.under_way.next() => done,
                () = give_way_when_wanted(&mut self.player) => continue,
            };
            match done {
                Some(Done::Turn(player, played, calls)) => self.end_turn(player, played, calls),
                Some(Done::Call(ran)) => self.end_call(ran),
                None if self.drop_cancelled_calls().await => {}
                None => break,
            }
            consume_budget().await;
        }
        match (self.stop, self.end.zip(self.player)) {
            (Some(stop), _) => Err(stop),
            (None, Some(ended)) => Ok(ended),
            (None, None) => {
                self.program.ask_about(self.gated).await;
                Err(RunError::Paused)
            }
        }
    }

    fn begin_turn(&mut self) {
        let program = self.program;
        let has_results = || program.read(|state| state.program.as_ref().is_some_and(|it| !it.ready().is_empty()));
        let is_due = self.end.is_none() && self.stop.is_none() && (self.sorted.is_none() || has_results());
        let Some(mut player) = self.player.take_if(|_| is_due) else { return };
        let first_new_call = self.sorted.unwrap_or(0);
        let turn = async move {
            let played = player.play().await;
            Done::Turn(player, played, sort_calls(program, first_new_call).await)
        };
        self.under_way.push(turn.boxed());
    }

    fn end_turn(&mut self, player: Box<Player>, played: Result<Option<End>, RunError>, calls: NewCalls) {
        self.player = Some(player);
        self.sorted = Some(calls.total);
        self.due.extend(calls.due);
        self.gated.extend(calls.gated);
        self.hold_back_cancelled_calls();
        match played {
            Ok(None) => {}
            Ok(Some(end)) => self.wind_down(end),
            Err(stop) => self.note_stop(stop),
        }
        self.begin_calls();
    }

    /// The calls that the program has cancelled, and that have neither begun nor a result.
    fn cancelled_calls(&mut self) -> BTreeSet<usize> {
        let Some(player) = &mut self.player else { return BTreeSet::new() };
        let (state, namespace) = (self.program.execution.journal.state(), &self.program.namespace);
        let open = state.agent(namespace).and_then(|own| own.open.as_ref());
        player.cancelled.retain(|call| open.is_some_and(|open| open.awaits(open.key_of(*call))));
        player.cancelled.iter().copied().filter(|call| !state.has_begun(namespace, *call)).collect()
    }

    fn hold_back_cancelled_calls(&mut self) {
        let cancelled = self.cancelled_calls();
        self.due.retain(|call| !cancelled.contains(call));
    }

    /// Gives those calls their results, which withdraws their waits. It is done once no call is in flight, since one that
    /// is might yet be sent. False if there were none.
    async fn drop_cancelled_calls(&mut self) -> bool {
        let cancelled = self.cancelled_calls();
        if cancelled.is_empty() || self.end.is_some() || self.stop.is_some() {
            return false;
        }
        let results = self.program.read(|state| {
            let result = |index| Some((index, Message::failure(state.open_call(index)?, CALL_CANCELLED)));
            cancelled.into_iter().filter_map(result).collect()
        });
        self.program.append_with_results(Vec::new(), results).await;
        // An approval is withdrawn whole, so its other calls have to be asked about again.
        self.sorted = None;
        self.gated.clear();
        true
    }

    /// No call begins from here on. Those that an earlier attempt began are still seen to their results, unless the
    /// program was stopped, which may be because it no longer does what it did.
    fn wind_down(&mut self, end: End) {
        self.program.has_ended.store(true, Ordering::Relaxed);
        let state = self.program.execution.journal.state();
        let ended_by_itself = matches!(end, End::Returned(_) | End::Threw(_));
        self.due.retain(|index| ended_by_itself && state.has_begun(&self.program.namespace, *index));
        self.end = Some(end);
    }

    fn begin_calls(&mut self) {
        let program = self.program;
        let most = if program.agent.serial { 1 } else { program.agent.call_limits.parallel_calls };
        let count = self.due.len().min(most - self.in_flight);
        if count == 0 || self.stop.is_some() {
            return;
        }
        let Some(open) = program.read(|state| state.open.clone().map(Arc::new)) else { return };
        for index in self.due.drain(..count) {
            let open = open.clone();
            self.under_way.push(async move { Done::Call(program.run_call(&open, index).await) }.boxed());
        }
        self.in_flight += count;
    }

    fn end_call(&mut self, ran: Result<(), RunError>) {
        self.in_flight -= 1;
        match ran {
            // A call that waits holds up only what awaits it.
            Ok(()) | Err(RunError::Paused) => {}
            Err(stop) => self.note_stop(stop),
        }
    }

    /// The first failure counts, and any failure before a shutdown.
    fn note_stop(&mut self, stop: RunError) {
        if matches!(self.stop, None | Some(RunError::Suspended)) {
            self.stop = Some(stop);
        }
    }
}

async fn give_way_when_wanted(player: &mut Option<Box<Player>>) {
    match player {
        Some(player) => player.give_way_when_wanted().await,
        None => std::future::pending().await,
    }
}

/// Sorts the open calls from this place on. One that has been asked about, or has begun, is left to the usual checks.
async fn sort_calls(program: &Arc<Activation>, first: usize) -> NewCalls {
    let Some(open) = program.read(|state| state.open.clone()) else { return NewCalls::default() };
    let mut calls = NewCalls { total: open.progress.len(), ..NewCalls::default() };
    let runtime = Runtime::new(program.clone(), None);
    for index in (first..calls.total).filter(|index| open.awaits(open.key_of(*index))) {
        let request = match open.call(index) {
            Some(call) if is_untouched(program, index) => program.request_about(index, call, &runtime).await,
            _ => None,
        };
        match request {
            Some(request) => calls.gated.push(request),
            None => calls.due.push(index),
        }
        consume_budget().await;
    }
    calls
}

fn is_untouched(program: &Activation, call: usize) -> bool {
    let state = program.execution.journal.state();
    let was_asked_about = state.agent(&program.namespace).is_some_and(|own| {
        own.waits.iter().any(|wait| wait.holds(call)) || own.rulings.iter().any(|it| it.request.call == Some(call))
    });
    !was_asked_about && !state.has_begun(&program.namespace, call)
}
