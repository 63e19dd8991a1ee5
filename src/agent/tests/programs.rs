//! Random programs, stopped at random points.

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc};

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Bench, fakes::FakeJournal, texts};
use crate::{
    agent::{
        CallLimits, Journal, Middleware, NextTool, RunError, Runtime, Tool, ToolEffect, ToolError, ToolOutput, WaitFor,
    },
    base::{CallId, Namespace, Object, Timestamp},
    model::ToolSpec,
    thread::{Decision, Entry, Message, ProgramStart, Record, Resolution, ToolCall, WaitOutcome},
};

const PROGRAMS: u64 = 120;

/// Each call's arguments depend on all that came before it, in order, and on the clock and the random numbers.
const PREAMBLE: &str = "
    const trace = [];
    let calls = 0;
    async function call(tool) {
        const n = calls++, args = { n, seen: trace.length, dice: Math.random() };
        trace.push({ tool, ...args });
        try {
            trace.push({ n, result: await tools[tool]({ ...args, now: Date.now() }) });
        } catch (error) {
            trace.push({ n, error: error.message });
            throw error;
        }
    }";

fn expression(rng: &mut Rng, depth: u32) -> String {
    let kind = if depth == 0 { 0 } else { rng.u8(..7) };
    if kind == 0 {
        return format!("call('{}')", rng.choice(["pay", "pay", "look", "gated", "deploy", "nap"]).unwrap());
    }
    let [a, b] = [(); 2].map(|()| expression(rng, depth - 1));
    match kind {
        1 => format!("{a}.then(() => {b})"),
        2 => format!("Promise.all([{a}, {b}])"),
        3 => format!("Promise.race([{a}, {b}])"),
        4 => format!("{a}.catch(() => {b})"),
        5 => format!("(async () => {{ for (let i = 0; i < 2; i++) await {a}.catch(() => {{}}) }})()"),
        _ => format!("(Math.random() < 0.5 === (trace.length % 2 === 0) ? {a} : {b})"),
    }
}

fn program(rng: &mut Rng) -> String {
    let steps: String = (0..3).map(|_| format!("await {}.catch(() => {{}});\n", expression(rng, 3))).collect();
    format!("{PREAMBLE}\nexport default async () => {{\n{steps}return trace }}")
}

struct Nap;

#[async_trait]
impl Tool for Nap {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("nap", "", json!({ "type": "object" }))
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, _: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::from(&*runtime.wait(WaitFor::Timer(Timestamp::now())).await?))
    }
}

/// Has results come in any order.
struct Jitter(Mutex<Rng>);

#[async_trait]
impl Middleware for Jitter {
    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        let (output, yields) = (next.run(call).await, self.0.lock().u8(..40));
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        output
    }
}

/// Gives each call the result that it had in another run, in that run's order, and calls no tool.
struct SameAnswers {
    answers: Vec<(Value, Arc<Message>)>,
    given: watch::Sender<usize>,
}

#[async_trait]
impl Middleware for SameAnswers {
    async fn wrap_tool_call(&self, call: ToolCall, _: NextTool<'_>) -> Result<ToolOutput, RunError> {
        let place = self.answers.iter().position(|(n, _)| *n == call.args["n"]).ok_or(RunError::Paused)?;
        self.given.subscribe().wait_for(|given| *given == place).await.unwrap();
        self.given.send_replace(place + 1);
        let result = &self.answers[place].1;
        Ok(ToolOutput { failed: result.has_failed(), ..ToolOutput::success(result.content.clone()) })
    }
}

fn workflow(source: &str, middleware: impl Middleware + 'static) -> Bench {
    let mut bench = Bench::with_stack(&[], vec![Arc::new(middleware)]);
    let agent = Arc::make_mut(&mut bench.agent);
    agent.workflow = Some(source.into());
    Arc::make_mut(&mut agent.tools).add(Arc::new(Nap), Nap.spec());
    bench
}

#[derive(Default)]
struct Stops {
    crashes: usize,
    pauses: usize,
    /// The calls that a person has allowed, each as often as they did.
    approved: Vec<Value>,
}

/// Crashes the run at random appends, and resolves one of its waits at each pause.
async fn run_with_stops(bench: &Bench, rng: &mut Rng, stops: &mut Stops) -> Arc<FakeJournal> {
    let mut records = bench.journal(None).records();
    loop {
        let journal = FakeJournal::new(records, rng.bool().then(|| rng.usize(..25)));
        let outcome = bench.attempt(&journal).await;
        records = if outcome.is_none() && rng.bool() { journal.committed_records() } else { journal.records() };
        match outcome {
            None => stops.crashes += 1,
            Some(Ok(())) => return journal,
            Some(Err(RunError::Paused)) => {
                stops.pauses += 1;
                records.push(resolve_any(&journal, rng, &mut stops.approved));
            }
            Some(Err(failure)) => panic!("{failure}"),
        }
    }
}

fn resolve_any(journal: &FakeJournal, rng: &mut Rng, approved: &mut Vec<Value>) -> Record {
    let state = journal.state();
    let (asker, wait) = rng.choice(state.waits().collect::<Vec<_>>()).expect("a run pauses only for a wait");
    let decisions = wait.requests().iter().map(|request| match rng.u8(..4) {
        0 => Decision::Reject(None),
        _ => {
            approved.push(request.action.args["n"].clone());
            Decision::Approve
        }
    });
    let resolution = match wait.approval() {
        Some(_) => Resolution::Decisions(decisions.collect()),
        None => Resolution::Outcome(WaitOutcome::Due),
    };
    Record(asker.clone(), Entry::Resolution { wait: wait.id.clone(), resolution })
}

/// The same program with the same seed, given the same results in one go.
async fn run_without_stops(stopped: &FakeJournal) -> Arc<FakeJournal> {
    let (mut start, mut calls, mut results, mut answered, mut given) =
        (None, HashMap::<CallId, Value>::new(), HashMap::new(), vec![], 0);
    for Record(_, entry) in stopped.records() {
        match entry {
            Entry::Program(program) => assert!(start.replace(program).is_none(), "it was started twice"),
            Entry::Finished { call, result, .. } => {
                assert!(results.insert(call, result).is_none(), "two results");
                answered.push(call);
            }
            Entry::Turn(turn) => {
                let made = turn.reply.iter().flat_map(|reply| reply.calls());
                calls.extend(made.map(|call| (call.id.clone(), call.args["n"].clone())));
                given += turn.given;
            }
            _ => {}
        }
    }
    let answer = |call: &usize| (calls[&results[call].answer().unwrap().call].clone(), results[call].clone());
    let answers = SameAnswers { answers: answered[..given].iter().map(answer).collect(), given: watch::Sender::new(0) };
    let start: Arc<ProgramStart> = start.unwrap();
    let mut bench = workflow(&start.source, answers);
    let agent = Arc::make_mut(&mut bench.agent);
    (agent.gate, agent.call_limits) = (None, CallLimits::new(NonZeroUsize::MAX, 1 << 20));
    let journal = bench.journal(None);
    let namespace = Namespace::ROOT.child(journal.state().main().model_call_key());
    journal.push(vec![Record(namespace, Entry::Program(start))]);
    bench.attempt(&journal).await.unwrap().unwrap();
    journal
}

#[tokio::test]
async fn a_program_that_is_stopped_anywhere_does_what_one_does_that_is_not() {
    let (mut crashes, mut pauses, mut in_doubt) = (0, 0, 0);
    for seed in 0..PROGRAMS {
        let (mut rng, mut stops) = (Rng::with_seed(seed), Stops::default());
        let source = program(&mut rng);
        let bench = workflow(&source, Jitter(rng.fork().into()));
        let stopped = run_with_stops(&bench, &mut rng, &mut stops).await;
        assert_eq!(texts(&stopped), texts(&*run_without_stops(&stopped).await), "seed {seed}: {source}");
        assert_eq!(stopped.state().waits().count(), 0, "seed {seed}");

        let trace: Vec<Value> = serde_json::from_str(&texts(&stopped)[1]).unwrap();
        let sent = bench.sent.lock().clone();
        for call in &sent {
            let (n, same) = (&call.args["n"], sent.iter().filter(|other| other.args["n"] == call.args["n"]));
            let approvals = stops.approved.iter().filter(|approved| *approved == n).count();
            let allowed = match call.tool {
                "look" => usize::MAX,
                "gated" => approvals.min(1),
                "deploy" => approvals + 1,
                _ => 1,
            };
            assert!(same.clone().count() <= allowed, "seed {seed}: {call:?} was sent too often");
            assert!(same.clone().all(|other| (&other.args, other.key) == (&call.args, call.key)), "seed {seed}");
            assert!(trace.iter().any(|made| made["n"] == *n && made["dice"] == call.args["dice"]), "seed {seed}");
        }
        for had_result in trace.iter().filter(|it| it["result"].as_str().is_some_and(|text| text.ends_with(" ran"))) {
            assert!(sent.iter().any(|call| call.args["n"] == had_result["n"]), "seed {seed}: {had_result}");
        }
        in_doubt += texts(&stopped)[1].matches("outcome of this call is unknown").count();
        (crashes, pauses) = (crashes + stops.crashes, pauses + stops.pauses);
    }
    assert!(crashes > 100 && pauses > 100 && in_doubt > 10, "{crashes} crashes, {pauses} pauses, {in_doubt} in doubt");
}

#[tokio::test]
async fn a_replay_that_asks_for_something_else_sends_nothing() {
    let source = "export default async () => { await tools.pay({ n: 1 }); await tools.gated({ n: 2 }) }";
    let bench = workflow(source, Jitter(Rng::with_seed(0).into()));
    let journal = bench.journal(None);
    let wait = bench.pause(&journal).await;
    let asker = journal.state().waits().next().unwrap().0.clone();
    let mut records = journal.records();
    for Record(_, entry) in &mut records {
        if let Entry::Program(start) = entry {
            let (tools, workflow_context) = (start.tools.clone(), start.workflow_context.clone());
            *start =
                ProgramStart { source: source.replace("n: 2", "n: 3").into(), tools, seed: 0, workflow_context }.into();
        }
    }
    let resolution = Resolution::Decisions(vec![Decision::Approve]);
    records.push(Record(asker, Entry::Resolution { wait: wait.id, resolution }));

    let failure = bench.attempt(&FakeJournal::new(records, None)).await.unwrap().unwrap_err().to_string();
    assert!(failure.contains("did not do what it had done before") && failure.contains(r#"- pay {"n":1} succeeded"#));
    assert_eq!(bench.sent_tools(), ["pay"]);
}
