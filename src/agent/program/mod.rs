//! Programs: JavaScript whose calls go through the loop like any others, and that resumes by being replayed.
//!
//! A turn has no effect until it is journaled, so one that is lost is just taken again. Since any program can give up
//! its process, nested ones cannot deadlock over `limits.programs.processes`.
//!
//! Waiting programs replay through `prelude.js`. How it orders promises and makes random numbers, and how a result
//! becomes a value, must never change.

mod callable;
mod driver;
mod player;
mod workflow;

use std::sync::Arc;

pub(crate) use self::callable::Callable;
use self::driver::Driver;
use super::{RunError, activation::Activation, reply::ReplyWriter};
use crate::{
    base::{CallKey, Object},
    interpreter::Returned,
    thread::{
        Abandoned, Changed, Entry, Message, Moment, Outcome, PROGRAM_ENDED_FIRST, ParentCall, ProgramStart, ReplyTag,
        Work,
    },
};

/// The tool with which a model runs a program.
pub(crate) const EVAL_TOOL: &str = "eval";

/// How a program ended.
enum End {
    Returned(Returned),
    /// It threw, or passed a limit that the interpreter enforces.
    Threw(String),
    /// The server stopped it, and would again.
    Stopped(String),
    /// Its interpreter was lost. Another could take it further.
    Lost(String),
}

/// What came of a program.
pub(crate) struct Report {
    pub printed: String,
    /// An error also says which calls were made.
    pub outcome: Result<Returned, String>,
    /// What a program that returned may have missed about its calls.
    pub remarks: Vec<String>,
}

/// A program that is to run, unless it has begun already.
pub(super) struct NewProgram {
    pub key: CallKey,
    pub caller: ParentCall,
    pub source: Arc<str>,
    pub workflow_context: Option<Object>,
}

impl Activation {
    /// Takes one of this agent's programs as far as it goes. One that has begun goes on with the code that it began with.
    pub(super) async fn run_program(self: &Arc<Self>, new: NewProgram) -> Result<Report, RunError> {
        let NewProgram { key, caller, source, workflow_context } = new;
        let is_workflow = workflow_context.is_some();
        let program = self.for_program(key, caller.clone());
        if !self.execution.journal.state().is_program(&program.namespace) {
            let (tools, seed) = (program.tools.names().map(str::to_owned).collect(), random_seed());
            program.append(Entry::Program(ProgramStart { source, tools, seed, workflow_context }.into())).await;
        }
        program.announce(Moment::Entered(Some(caller.clone())));
        let stopwatch = program.time(Work::Program, caller.subagent.clone());
        let report = program.drive(is_workflow).await;
        let error = match &report {
            Ok(report) => report.outcome.as_ref().err().cloned(),
            Err(stop) => stop.failure().map(|failure| failure.message),
        };
        stopwatch.finish_or_pause(report.as_ref().err(), error.as_deref()).await;
        let outcome = if error.is_some() { Outcome::Failed } else { Outcome::Finished };
        program.announce_leaving(caller, report.as_ref().map(|_| outcome));
        report
    }

    async fn drive(self: &Arc<Self>, is_workflow: bool) -> Result<Report, RunError> {
        let (end, player) = Driver::new(self).run().await?;
        let calls_made = || self.execution.journal.state().calls_made_by(&self.namespace);
        let with_calls = |error: &str| calls_made().map_or(error.to_owned(), |made| format!("{error}\n\n{made}"));
        let outcome = match end {
            End::Returned(value) => Ok(value),
            // Whatever is stopping the server may have stopped it too.
            End::Lost(_) if self.execution.draining.is_cancelled() => return Err(RunError::Suspended),
            // No model is there to make up for it, so it stays as it is, for a run that continues the thread.
            End::Lost(error) if is_workflow => return Err(workflow::failure(with_calls(&error))),
            End::Threw(error) | End::Stopped(error) | End::Lost(error) => Err(with_calls(&error)),
        };
        let abandoned = player.calls_made_at_exit + self.abandon_open_calls().await;
        let mut remarks = Vec::new();
        if outcome.is_ok() {
            let state = self.execution.journal.state();
            remarks.extend(state.calls_overruled_in(&self.namespace));
            remarks.extend(state.failures_among(&self.namespace, &player.unsettled));
            if abandoned > 0 {
                remarks.push(format!("[It ended without waiting for {abandoned} of its calls, which were dropped.]"));
            }
        }
        Ok(Report { printed: player.printed, outcome, remarks })
    }

    /// Gives each call that is still open a result, which ends its waits and its subagent. It says how many there were.
    async fn abandon_open_calls(&self) -> usize {
        let results: Vec<_> = {
            let state = self.execution.journal.state();
            let open = state.agent(&self.namespace).and_then(|program| program.open.as_ref());
            let cause = |index| match state.has_begun(&self.namespace, index) {
                true => Abandoned::UnderWay.cause(),
                false => PROGRAM_ENDED_FIRST,
            };
            let unanswered = open.into_iter().flat_map(|open| open.unanswered());
            unanswered.map(|(index, call)| (index, Message::failure(call, cause(index)))).collect()
        };
        let count = results.len();
        self.append_with_results(Vec::new(), results).await;
        count
    }

    /// Appends some entries, and in the same commit the results of calls that no tool is to answer.
    async fn append_with_results(&self, entries: Vec<Entry>, results: Vec<(usize, Message)>) {
        let finished: Vec<_> = results.iter().map(|(index, result)| (*index, result.id.clone())).collect();
        let reply =
            entries.iter().find_map(|entry| if let Entry::Turn(turn) = entry { turn.reply.clone() } else { None });
        let results = results.into_iter().map(|(index, result)| Entry::finished(index, result));
        let records = entries.into_iter().chain(results).map(|entry| self.record(entry));
        self.execution.journal.append(records.collect()).await;
        if let Some(reply) = reply {
            self.announce_calls(&reply);
        }
        for (index, result) in finished {
            let Some(key) = self.read(|state| Some(state.open.as_ref()?.key_of(index))) else { return };
            let changed = Changed { messages: vec![result], ..Changed::default() };
            self.announce(Moment::ToolFinished { key, caller: self.caller.clone(), changed });
        }
    }

    /// Clients see a turn's calls as they would a model's reply that has no text.
    fn announce_calls(&self, reply: &Message) {
        let key = self.read(|state| state.program.as_ref().map(|it| CallKey(it.since, it.turns.len())));
        let tag = ReplyWriter::tag_of(self, reply);
        self.announce(Moment::Replied(ReplyTag { key: key.unwrap_or(tag.key), ..Arc::unwrap_or_clone(tag) }.into()));
    }
}

fn random_seed() -> u32 {
    uuid::Uuid::new_v4().as_fields().0
}
