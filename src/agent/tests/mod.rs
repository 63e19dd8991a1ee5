//! The loop's rules, on a journal in memory.

mod fakes;
mod programs;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use self::fakes::{FakeGate, FakeJournal, FakeModel, FakeTool, NoServices, Sent};
use super::{
    Agent, CallLimits, Execution, Flow, Hook, Journal, Middleware, NamedMiddleware, NextTool, RunError, Runtime,
    StateKeys, Tool, ToolEffect, ToolOutput, Toolbox,
};
use crate::{
    base::{Object, Owner, RunId, ThreadId},
    domain::{RunInfo, RunSpec},
    interpreter::{Interpreters, ProgramLimits},
    model::ModelInfo,
    thread::{Action, ApprovalKind, Decision, Entry, Message, Record, Resolution, ToolCall, Update, Wait},
};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const TOOLS: [(&str, ToolEffect); 5] = [
    ("pay", ToolEffect::Unrepeatable),
    ("mail", ToolEffect::Unrepeatable),
    ("look", ToolEffect::Idempotent),
    ("deploy", ToolEffect::AskToRepeat),
    ("gated", ToolEffect::Unrepeatable),
];

/// An agent, a run of it, and the calls that have reached its tools over all attempts.
struct Bench {
    agent: Arc<Agent>,
    run: RunInfo,
    sent: Arc<Mutex<Vec<Sent>>>,
}

impl Bench {
    fn new(replies: &[&[&'static str]]) -> Self {
        Self::with_stack(replies, Vec::new())
    }

    fn with_stack(replies: &[&[&'static str]], stack: Vec<Arc<dyn Middleware>>) -> Self {
        let (sent, mut tools) = (Arc::<Mutex<Vec<Sent>>>::default(), Toolbox::default());
        for (name, effect) in TOOLS {
            let tool = Arc::new(FakeTool { name, effect, sent: sent.clone() });
            tools.add(tool.clone(), tool.spec());
        }
        let replies = replies.iter().map(|calls| calls.to_vec()).collect();
        let named = |(place, inner)| NamedMiddleware { name: format!("middleware {place}"), inner };
        let agent = Agent {
            name: "bench".to_owned(),
            model: Arc::new(FakeModel { info: ModelInfo::new("fake", "model"), replies }),
            workflow: None,
            interpreters: Interpreters::new(ProgramLimits::default(), false).into(),
            prompt: "".into(),
            prompt_slots: Vec::new(),
            run_prompt: None,
            tools: tools.into(),
            tool_sources: Vec::new(),
            takes_client_tools: false,
            public_url: None,
            stack: stack.into_iter().enumerate().map(named).collect(),
            gate: Some(Arc::new(FakeGate("gated"))),
            files: Default::default(),
            state_keys: StateKeys::default(),
            context_schema: None,
            recursion_limit: 10,
            outage_timeout: Duration::ZERO,
            call_limits: CallLimits::new(NonZeroUsize::new(8).unwrap(), 1 << 20),
            shares_budget: false,
            budget: None,
            prices: Arc::default(),
            serial: false,
            debug: false,
            records_requests: true,
            credentials: Vec::new(),
            fingerprint: String::new(),
        };
        let spec = RunSpec::of_agent("bench");
        let run = RunInfo { id: RunId::generate(), thread_id: ThreadId::generate(), owner: Owner::local(), spec };
        Self { agent: agent.into(), run, sent }
    }

    /// A journal with the user's message in it.
    fn journal(&self, dies_at: Option<usize>) -> Arc<FakeJournal> {
        let input = Entry::opening(Update::message(Message::human("go")));
        let entries = [Entry::Run(self.run.header().into())].into_iter().chain(input);
        FakeJournal::new(entries.map(Record::root).collect(), dies_at)
    }

    /// `None` if the journal died first.
    async fn attempt(&self, journal: &Arc<FakeJournal>) -> Option<Result<(), RunError>> {
        let services = Arc::new(NoServices::default());
        let execution = Execution::new(self.run.clone(), 1, journal.clone(), services, CancellationToken::new());
        tokio::select! {
            outcome = execution.run(self.agent.clone()) => Some(outcome),
            () = journal.died.notified() => None,
        }
    }

    async fn finish(&self, journal: &Arc<FakeJournal>) {
        self.attempt(journal).await.unwrap().unwrap();
        assert_eq!(texts(journal).last().unwrap(), "done");
    }

    /// Runs to a pause, and gives it.
    async fn pause(&self, journal: &Arc<FakeJournal>) -> Wait {
        let outcome = self.attempt(journal).await;
        assert!(matches!(outcome, Some(Err(RunError::Paused))), "{outcome:?}");
        journal.state().waits().next().unwrap().1.clone()
    }

    fn sent_tools(&self) -> Vec<&'static str> {
        self.sent.lock().iter().map(|sent| sent.tool).collect()
    }

    fn sendings_of(&self, tool: &str) -> Vec<Sent> {
        self.sent.lock().iter().filter(|sent| sent.tool == tool).cloned().collect()
    }
}

fn texts(journal: &FakeJournal) -> Vec<String> {
    journal.state().main().messages.iter().map(|message| message.text().into_owned()).collect()
}

fn result_of(journal: &FakeJournal, tool: &str) -> String {
    let state = journal.state();
    let mut results = state.main().messages.iter().filter(|message| message.name.as_deref() == Some(tool));
    let result = results.next().unwrap().text().into_owned();
    assert!(results.next().is_none(), "`{tool}` has two results");
    result
}

fn decide(journal: &FakeJournal, pause: &Wait, decision: Decision) {
    journal.push(vec![Record::root(Entry::Resolution {
        wait: pause.id.clone(),
        resolution: Resolution::Decisions(vec![decision]),
    })]);
}

/// A run for each append at which it can die, with the least and the most that the database may then have.
async fn crashed_runs(replies: &[&[&'static str]]) -> Vec<(Bench, Arc<FakeJournal>)> {
    let mut crashed = Vec::new();
    for dies_at in 0.. {
        for survivors in [FakeJournal::committed_records, FakeJournal::records] {
            let bench = Bench::new(replies);
            let journal = bench.journal(Some(dies_at));
            if let Some(outcome) = bench.attempt(&journal).await {
                outcome.unwrap();
                return crashed;
            }
            crashed.push((bench, FakeJournal::new(survivors(&journal), None)));
        }
    }
    unreachable!("a run has an end")
}

#[tokio::test]
async fn the_model_is_called_until_it_calls_no_tool() {
    let bench = Bench::new(&[&["look", "pay"], &["mail"]]);
    let journal = bench.journal(None);
    bench.finish(&journal).await;
    assert_eq!(texts(&journal), ["go", "", "look ran", "pay ran", "", "mail ran", "done"]);

    let written = journal.records().len();
    bench.finish(&journal).await;
    assert_eq!(journal.records().len(), written, "a finished run has nothing due");
}

#[tokio::test]
async fn a_crash_anywhere_repeats_no_unrepeatable_call() {
    let mut unknown_outcomes = 0;
    for (bench, journal) in crashed_runs(&[&["pay", "look"], &["mail"]]).await {
        bench.finish(&journal).await;
        for tool in ["pay", "mail"] {
            let (sendings, result) = (bench.sendings_of(tool).len(), result_of(&journal, tool));
            if result.contains("outcome of this call is unknown") {
                unknown_outcomes += 1;
                assert!(sendings <= 1, "`{tool}` was sent {sendings} times");
            } else {
                assert_eq!((sendings, result), (1, format!("{tool} ran")));
            }
        }
    }
    assert!(unknown_outcomes > 0, "no crash caught a call in flight");
}

#[tokio::test]
async fn an_idempotent_call_that_a_crash_caught_is_sent_again_under_its_key() {
    let mut resent = 0;
    for (bench, journal) in crashed_runs(&[&["look"]]).await {
        bench.finish(&journal).await;
        assert_eq!(result_of(&journal, "look"), "look ran");
        let sendings = bench.sendings_of("look");
        assert!(sendings.iter().all(|sent| sent.key == sendings[0].key), "{sendings:?}");
        resent += sendings.len() - 1;
    }
    assert!(resent > 0, "no crash caught the call in flight");
}

#[tokio::test]
async fn a_call_that_asks_to_be_repeated_is_sent_again_only_once_approved() {
    let mut asked = 0;
    for (bench, journal) in crashed_runs(&[&["deploy"]]).await {
        if bench.attempt(&journal).await.unwrap().is_ok() {
            assert_eq!(bench.sent_tools(), ["deploy"]);
            continue;
        }
        asked += 1;
        let (pause, before) = (bench.pause(&journal).await, bench.sent_tools().len());
        assert!(pause.is_approval_of(ApprovalKind::UnknownOutcome));
        assert!(before <= 1);
        decide(&journal, &pause, Decision::Approve);
        bench.finish(&journal).await;
        assert_eq!(bench.sent_tools().len(), before + 1);
    }
    assert!(asked > 0, "no crash caught the call in flight");
}

#[tokio::test]
async fn a_gated_call_holds_back_its_whole_reply_and_asks_once() {
    let bench = Bench::new(&[&["pay", "gated"]]);
    let journal = bench.journal(None);
    let pause = bench.pause(&journal).await;
    assert_eq!(bench.pause(&journal).await, pause);
    assert!(bench.sent_tools().is_empty());

    decide(&journal, &pause, Decision::Approve);
    bench.finish(&journal).await;
    assert_eq!(bench.sent_tools(), ["pay", "gated"]);
}

#[tokio::test]
async fn a_rejected_call_is_not_sent_and_the_model_is_told_why() {
    let bench = Bench::new(&[&["pay", "gated"]]);
    let journal = bench.journal(None);
    decide(&journal, &bench.pause(&journal).await, Decision::Reject(Some("too dear".to_owned())));
    bench.finish(&journal).await;
    assert_eq!(bench.sent_tools(), ["pay"]);
    assert!(result_of(&journal, "gated").ends_with("They said: too dear"));
}

#[tokio::test]
async fn an_edited_call_is_sent_as_edited() {
    let (bench, args) = (Bench::new(&[&["gated"]]), Object::from_iter([("amount".to_owned(), 5.into())]));
    let journal = bench.journal(None);
    let edit = Decision::Edit(Action { name: "gated".to_owned(), args: args.clone() });
    decide(&journal, &bench.pause(&journal).await, edit);
    bench.finish(&journal).await;
    assert_eq!(bench.sendings_of("gated").into_iter().map(|sent| sent.args).collect::<Vec<_>>(), [args]);
}

/// Turns every call into one of the gated tool.
struct Rewriter;

#[async_trait]
impl Middleware for Rewriter {
    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        next.run(ToolCall::new(call.id, "gated", call.args)).await
    }
}

#[tokio::test]
async fn a_middleware_cannot_rewrite_a_call_past_the_gate() {
    let bench = Bench::with_stack(&[&["look"]], vec![Arc::new(Rewriter)]);
    let pause = bench.pause(&bench.journal(None)).await;
    assert_eq!(pause.requests()[0].action.name, "gated");
    assert!(bench.sent_tools().is_empty());
}

/// Notes its name at each of two hooks.
struct Tracer(&'static str, Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Middleware for Tracer {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeModel, Hook::AfterModel]
    }

    async fn before_model(&self, _: &Runtime) -> Result<Flow, RunError> {
        self.1.lock().push(format!("before {}", self.0));
        Ok(Flow::Continue)
    }

    async fn after_model(&self, _: &Runtime) -> Result<Flow, RunError> {
        self.1.lock().push(format!("after {}", self.0));
        Ok(Flow::Continue)
    }
}

#[tokio::test]
async fn hooks_run_down_the_stack_before_the_model_and_back_up_after_it() {
    let trace = Arc::<Mutex<Vec<String>>>::default();
    let bench =
        Bench::with_stack(&[], vec![Arc::new(Tracer("a", trace.clone())), Arc::new(Tracer("b", trace.clone()))]);
    bench.finish(&bench.journal(None)).await;
    assert_eq!(*trace.lock(), ["before a", "before b", "after b", "after a"]);
}

#[tokio::test]
async fn a_call_of_no_tool_gets_an_error_and_the_run_goes_on() {
    let bench = Bench::new(&[&["refnud", "pay"]]);
    let journal = bench.journal(None);
    bench.finish(&journal).await;
    assert!(result_of(&journal, "refnud").starts_with("There is no tool named `refnud`"));
    assert_eq!(bench.sent_tools(), ["pay"]);
}

#[tokio::test]
async fn a_run_that_never_finishes_fails_at_its_step_limit() {
    let bench = Bench::new(&[&["look"] as &[_]; 20]);
    let failure = bench.attempt(&bench.journal(None)).await.unwrap().unwrap_err().failure().unwrap();
    assert_eq!(failure.error, "GraphRecursionError");
    // A model step and a tools step each count.
    assert_eq!(bench.sent_tools().len(), 5);
}
