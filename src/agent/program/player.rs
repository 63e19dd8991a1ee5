//! Takes a program through its turns: first those that the journal has, and then new ones, which it journals.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{End, workflow};
use crate::{
    agent::{RunError, Runtime, activation::Activation},
    base::{CallId, JsonShape, Timestamp},
    fairness::offload_if_large,
    interpreter::{Call, CallResult, Delivery, Exit, Form, Interpreter, InterpreterFault, Reaction, Script},
    thread::{Content, Entry, Message, OpenCalls, Program, ProgramTurn, ToolCall},
};

/// An interpreter keeps its place for this long, and then makes room if another waits. Its program is replayed later.
const TIME_SLICE: Duration = Duration::from_secs(1);

const DIVERGED: &str = "It was run again from the top to resume it, and did not do what it had done before, so it was \
     stopped and nothing more was sent.";

pub(super) struct Player {
    program: Arc<Activation>,
    /// If there is one, it has been through all the turns so far.
    interpreter: Option<Interpreter>,
    /// When it is next asked whether that has to make room.
    slice_ends: Instant,
    pub printed: String,
    /// The calls that the program no longer wants, until they have a result.
    pub cancelled: BTreeSet<usize>,
    /// The calls whose results the program ended without.
    pub unsettled: BTreeSet<usize>,
    /// How many calls the program made in the turn that ended it, and so did not wait for.
    pub calls_made_at_exit: usize,
}

/// Why a turn is not followed by another.
enum Halt {
    End(End),
    Run(RunError),
}

impl From<InterpreterFault> for Halt {
    fn from(fault: InterpreterFault) -> Self {
        Self::End(match fault {
            InterpreterFault::Limit(limit) => End::Stopped(limit),
            lost @ InterpreterFault::Lost(_) => End::Lost(lost.to_string()),
        })
    }
}

impl From<Exit> for Halt {
    fn from(exit: Exit) -> Self {
        Self::End(match exit {
            Exit::Returned(value) => End::Returned(value),
            Exit::Failed(error) => End::Threw(error),
        })
    }
}

fn stopped(reason: impl Into<String>) -> Halt {
    Halt::End(End::Stopped(reason.into()))
}

impl Player {
    pub fn new(program: Arc<Activation>) -> Self {
        let (interpreter, printed, cancelled, unsettled, calls_made_at_exit) = Default::default();
        Self { program, interpreter, slice_ends: Instant::now(), printed, cancelled, unsettled, calls_made_at_exit }
    }

    /// Gives the program all the results that are ready, and says how it ended if it did.
    pub async fn play(&mut self) -> Result<Option<End>, RunError> {
        match self.take_turns().await {
            Ok(()) => Ok(None),
            Err(Halt::End(end)) => Ok(Some(end)),
            Err(Halt::Run(stop)) => Err(stop),
        }
    }

    /// Returns only if it has given up its interpreter.
    pub async fn give_way_when_wanted(&mut self) {
        while self.interpreter.is_some() {
            sleep_until(self.slice_ends).await;
            self.slice_ends = Instant::now() + TIME_SLICE;
            if self.program.agent.interpreters.are_wanted() {
                self.interpreter = None;
                return;
            }
        }
        std::future::pending().await
    }

    async fn take_turns(&mut self) -> Result<(), Halt> {
        let (journaled, open) = self.program.read(|state| (state.program.clone(), state.open.clone()));
        let journaled = journaled.ok_or_else(|| stopped("Its record is gone."))?;
        let limits = self.program.agent.interpreters.limits;
        if journaled.bytes > limits.memory_bytes() {
            self.interpreter = None;
            return Err(stopped(limits.too_much_data()));
        }
        let mut interpreter = match self.interpreter.take() {
            Some(interpreter) => interpreter,
            None => self.replay(&journaled, open.as_ref()).await?,
        };
        if journaled.turns.is_empty() || !journaled.ready().is_empty() {
            self.new_turn(&mut interpreter, &journaled, open.as_ref()).await?;
        }
        self.interpreter = Some(interpreter);
        Ok(())
    }

    /// A new interpreter, brought to where the journal leaves the program.
    async fn replay(&mut self, journaled: &Program, open: Option<&OpenCalls>) -> Result<Interpreter, Halt> {
        let (Program { start, turns, .. }, execution) = (journaled, self.program.execution.clone());
        let input = workflow::input_of(journaled).await;
        let script = Script { source: (*start.source).into(), input, tools: (&start.tools).into(), seed: start.seed };
        let started = execution.draining.run_until_cancelled(self.program.agent.interpreters.start(&script)).await;
        let mut interpreter = started.ok_or(Halt::Run(RunError::Suspended))??;
        self.printed.clear();
        let mut answered = &journaled.answered[..];
        for (number, turn) in turns.iter().enumerate() {
            let given = answered.split_off(..turn.given).ok_or_else(|| stopped(DIVERGED))?;
            let reaction = interpreter.deliver(&delivery(given, turn.at, open)).await?;
            let Reaction { calls, printed, exit, .. } = self.note(reaction);
            self.add_printed(&printed);
            let ended_here_before = number + 1 == turns.len() && turn.reply.is_none();
            match exit {
                Some(exit) if ended_here_before => return Err(self.exit(exit, &calls)),
                // Such as for a limit that has since been lowered.
                Some(Exit::Failed(error)) => return Err(stopped(error)),
                None if is_repeated(turn, &calls).await => {}
                _ => return Err(stopped(DIVERGED)),
            }
        }
        self.slice_ends = Instant::now() + TIME_SLICE;
        Ok(interpreter)
    }

    /// Takes what a reaction says of earlier calls. The interpreter is not trusted to name only calls that can exist.
    fn note(&mut self, reaction: Reaction) -> Reaction {
        let most = usize::from(self.program.agent.interpreters.limits.calls.get());
        self.cancelled.extend(reaction.cancelled.iter().filter(|call| **call < most));
        self.unsettled.extend(reaction.unsettled.iter().filter(|call| **call < most));
        reaction
    }

    async fn new_turn(
        &mut self,
        interpreter: &mut Interpreter,
        journaled: &Program,
        open: Option<&OpenCalls>,
    ) -> Result<(), Halt> {
        // Nodes' clocks differ a little, and a program's must not go back.
        let at = journaled.turns.last().map_or(Timestamp::now(), |last| last.at.max(Timestamp::now()));
        let turn = ProgramTurn { given: journaled.ready().len(), at, reply: None };
        let reaction = interpreter.deliver(&delivery(journaled.ready(), at, open)).await?;
        let Reaction { calls, printed, exit, .. } = self.note(reaction);
        if self.add_printed(&printed) && journaled.start.workflow_context.is_some() {
            self.program.show_output(&printed);
        }
        if let Some(exit) = exit {
            self.program.append(Entry::Turn(turn.into())).await;
            return Err(self.exit(exit, &calls));
        }
        let (made, limits) = (open.map_or(0, |open| open.progress.len()), self.program.agent.interpreters.limits);
        if made + calls.len() > usize::from(limits.calls.get()) {
            return Err(stopped(limits.too_many_calls()));
        }
        let bytes = weight_of(&calls).await;
        if journaled.bytes + bytes > limits.memory_bytes() {
            return Err(stopped(limits.too_much_data()));
        }
        if calls.is_empty() && open.is_none_or(|open| open.unanswered().next().is_none()) {
            return Err(stopped("It waits, though it has had the result of every call."));
        }
        let calls = offload_if_large(bytes, || parse(&calls).collect()).await;
        self.journal_turn(turn, calls, made).await.map_err(Halt::Run)
    }

    /// Middleware may refuse some of the calls, the first of which has the place `first`.
    async fn journal_turn(&self, turn: ProgramTurn, calls: Vec<ToolCall>, first: usize) -> Result<(), RunError> {
        let Some(agent) = self.program.parent.as_ref().filter(|_| !calls.is_empty()) else {
            self.program.append(Entry::Turn(turn.into())).await;
            return Ok(());
        };
        // Otherwise two programs of one agent could both count on from the same number.
        let _one_at_a_time = agent.check_turn.lock().await;
        let (runtime, mut refusals) = (Runtime::new(self.program.clone(), None), vec![None; calls.len()]);
        for middleware in self.program.agent.stack.iter().rev() {
            middleware.inner.screen_program_calls(&calls, &mut refusals, &runtime)?;
        }
        let refused = calls.iter().zip(refusals).zip(first..);
        let results = refused.filter_map(|((call, why), index)| Some((index, Message::failure(call, why?)))).collect();
        let turn = Entry::Turn(ProgramTurn { reply: Some(Message::ai("", calls).into()), ..turn }.into());
        let changes = Some(runtime.into_update()).filter(|update| !update.is_empty()).map(Entry::Change);
        self.program.append_with_results([turn].into_iter().chain(changes).collect(), results).await;
        Ok(())
    }

    fn exit(&mut self, exit: Exit, calls: &[Call]) -> Halt {
        self.calls_made_at_exit = calls.len();
        exit.into()
    }

    /// False if nothing was added. The interpreter cuts output itself, but is not trusted to.
    fn add_printed(&mut self, more: &str) -> bool {
        let most = self.program.agent.interpreters.limits.output_bytes();
        let has_room = !more.is_empty() && self.printed.len() + more.len() <= most;
        if has_room {
            self.printed += more;
        }
        has_room
    }
}

fn delivery<'a>(calls: &[usize], at: Timestamp, open: Option<&'a OpenCalls>) -> Delivery<'a> {
    let results = calls.iter().filter_map(|&call| {
        let (form, text) = form_of(open?.result(call)?);
        Some(CallResult { call, form, text })
    });
    Delivery { now: at.micros() / 1000, results: results.collect() }
}

fn form_of(result: &Message) -> (Form, Cow<'_, str>) {
    match &result.content {
        _ if result.answer().is_some_and(|answer| answer.in_doubt) => (Form::UnknownOutcome, result.text()),
        _ if result.has_failed() => (Form::Error, result.text()),
        Content::Blocks(blocks) if result.content.media().next().is_some() => {
            (Form::ValueOrText, json!(blocks).to_string().into())
        }
        _ if result.answer().is_some_and(|answer| answer.is_text) => (Form::Text, result.text()),
        _ => (Form::ValueOrText, result.text()),
    }
}

fn parse(calls: &[Call]) -> impl Iterator<Item = ToolCall> {
    calls.iter().zip(CallId::series()).map(|(call, id)| ToolCall::parse(id, &call.tool, &call.args))
}

async fn weight_of(calls: &[Call]) -> usize {
    let weigh = || calls.iter().map(|call| call.tool.len() + JsonShape::parsed_weight(&call.args)).sum();
    offload_if_large(calls.iter().map(|call| call.args.len()).sum(), weigh).await
}

/// Whether these are the calls that the program made in this turn before.
async fn is_repeated(turn: &ProgramTurn, calls: &[Call]) -> bool {
    let before = turn.reply.as_ref().map_or(&[][..], |reply| reply.calls());
    let is_same = |(before, now): (&ToolCall, ToolCall)| {
        (&before.name, &before.args, &before.malformed) == (&now.name, &now.args, &now.malformed)
    };
    let compare = || before.len() == calls.len() && before.iter().zip(parse(calls)).all(is_same);
    offload_if_large(calls.iter().map(|call| call.args.len()).sum(), compare).await
}
