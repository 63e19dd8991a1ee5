//! A journal in memory, and a model, tools and a gate that note what they are asked.

use std::{future::pending, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    agent::RunError,
    agent::{Effect, Gate, Journal, Runtime, Services, Tool, ToolEffect, ToolError, ToolOutput, Written},
    base::{CallId, Epoch, IdempotencyKey, Namespace, Object, Owner, PromptId, Secret, ThreadId, WaitId},
    domain::{Count, Counter, Item, ItemKey, ItemName, Run, RunInfo, RunSpec},
    files::Unavailable,
    model::{Model, ModelError, ModelInfo, ModelRequest, ReplyStream, ToolSpec},
    telemetry::Metrics,
    thread::{Deciders, DecisionKind, EventKind, Message, Moment, Record, Review, SignIn, ThreadState, ToolCall, View},
};

/// It commits only when the loop waits for that, which is as late as the real one may.
#[derive(Default)]
pub struct FakeJournal {
    written: Mutex<Appended>,
    /// The loop hangs at the append with this number, as if its process had died.
    dies_at: Option<usize>,
    pub died: Notify,
}

#[derive(Default)]
struct Appended {
    state: ThreadState,
    records: Vec<Record>,
    /// How many of the records a crash would leave.
    committed: usize,
    appends: usize,
}

impl FakeJournal {
    pub fn new(records: Vec<Record>, dies_at: Option<usize>) -> Arc<Self> {
        let journal = Self { dies_at, ..Self::default() };
        journal.push(records);
        journal.commit();
        Arc::new(journal)
    }

    pub fn records(&self) -> Vec<Record> {
        self.written.lock().records.clone()
    }

    pub fn committed_records(&self) -> Vec<Record> {
        let written = self.written.lock();
        written.records[..written.committed].to_vec()
    }

    pub fn push(&self, records: Vec<Record>) {
        let mut written = self.written.lock();
        for record in records {
            let id = Epoch(1).first_entry().plus(written.records.len());
            written.state.apply(id, &record);
            written.records.push(record);
        }
    }

    fn commit(&self) {
        let mut written = self.written.lock();
        written.committed = written.records.len();
    }

    fn is_dead_at_next_append(&self) -> bool {
        let mut written = self.written.lock();
        written.appends += 1;
        self.dies_at.is_some_and(|fatal| written.appends > fatal)
    }
}

#[async_trait]
impl Journal for FakeJournal {
    fn state(&self) -> MappedMutexGuard<'_, ThreadState> {
        MutexGuard::map(self.written.lock(), |written| &mut written.state)
    }

    async fn append(&self, records: Vec<Record>) {
        if self.is_dead_at_next_append() {
            self.died.notify_one();
            pending::<()>().await;
        }
        self.push(records);
    }

    async fn append_with(&self, _: Record, effects: Vec<Effect>) -> Written {
        panic!("no tool here has effects, but got {effects:?}")
    }

    async fn committed(&self) {
        self.commit();
    }

    async fn cleared_to_send(&self) {
        self.commit();
    }

    fn is_steered(&self) -> bool {
        false
    }

    async fn take_steering(&self) -> Result<(), Unavailable> {
        Ok(())
    }

    fn chunks(&self) -> Result<Arc<dyn crate::files::ChunkStore>, Unavailable> {
        Err(Unavailable("there is no database".to_owned()))
    }

    fn emit(&self, _: &Namespace, _: EventKind) {}

    fn announce(&self, _: &Namespace, _: Moment) {}
}

/// A server with nothing in it.
#[derive(Default)]
pub struct NoServices(Metrics);

#[async_trait]
impl Services for NoServices {
    fn metrics(&self) -> &Metrics {
        &self.0
    }

    async fn item(&self, _: &ItemKey) -> Result<Option<Item>, Unavailable> {
        Ok(None)
    }

    async fn item_names(&self, _: &ItemKey) -> Result<Vec<ItemName>, Unavailable> {
        Ok(Vec::new())
    }

    async fn runs_on(&self, _: &Owner, _: ThreadId, _: usize) -> Result<Vec<Run>, Unavailable> {
        Ok(Vec::new())
    }

    async fn state_of(&self, _: &Owner, _: ThreadId) -> Result<Option<View>, Unavailable> {
        Ok(None)
    }

    async fn is_resolved(&self, _: &WaitId) -> Result<bool, Unavailable> {
        Ok(false)
    }

    async fn assistant(&self, _: &Owner, _: &str) -> Result<Option<RunSpec>, Unavailable> {
        Ok(None)
    }

    fn sealed(&self, context: &Object) -> Result<Object, Unavailable> {
        Ok(context.clone())
    }

    fn offers_model(&self, _: &str, _: &Object) -> bool {
        true
    }

    fn secrets_in<'a>(&self, _: &'a Object) -> Vec<&'a str> {
        Vec::new()
    }

    async fn count_model_call(&self, _: &RunInfo) -> Result<(), RunError> {
        Ok(())
    }

    async fn charge(&self, _: &RunInfo, _: Count) {}

    async fn count(&self, _: &Counter) -> Result<Count, Unavailable> {
        Ok(Count::default())
    }

    async fn access_token(&self, _: &RunInfo, _: &str, _: Option<&Secret>) -> Result<Option<Secret>, Unavailable> {
        Ok(None)
    }

    async fn begin_sign_in(&self, _: &RunInfo, connection: &str, _: &WaitId) -> Result<SignIn, Unavailable> {
        Err(Unavailable(format!("there is no connection `{connection}`")))
    }

    async fn keep_prompt(&self, _: &Owner, text: &str) -> PromptId {
        PromptId::of(text)
    }

    async fn recall(&self, _: &Owner, _: &str) -> Result<Option<Vec<u8>>, Unavailable> {
        Ok(None)
    }

    async fn remember(&self, _: &Owner, _: &str, _: Vec<u8>, _: Duration) -> Result<(), Unavailable> {
        Ok(())
    }
}

/// Its nth reply in a conversation calls the nth list of tools. After the last it says "done".
pub struct FakeModel {
    pub info: ModelInfo,
    pub replies: Vec<Vec<&'static str>>,
}

#[async_trait]
impl Model for FakeModel {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    async fn complete(&self, request: &ModelRequest, _: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        let so_far = request.messages.iter().filter(|message| message.generation().is_some()).count();
        let call = |name: &&str| ToolCall::new(CallId::generate(), *name, Object::new());
        Ok(match self.replies.get(so_far) {
            Some(tools) => Message::ai("", tools.iter().map(call).collect()),
            None => Message::ai("done", Vec::new()),
        })
    }
}

/// One call that reached a tool.
#[derive(Debug, Clone)]
pub struct Sent {
    pub tool: &'static str,
    pub args: Object,
    pub key: IdempotencyKey,
}

pub struct FakeTool {
    pub name: &'static str,
    pub effect: ToolEffect,
    pub sent: Arc<Mutex<Vec<Sent>>>,
}

#[async_trait]
impl Tool for FakeTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(self.name, "", json!({ "type": "object" }))
    }

    fn effect(&self) -> ToolEffect {
        self.effect
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let key = runtime.idempotency_key().expect("a call with outside effects has a key");
        self.sent.lock().push(Sent { tool: self.name, args: args.clone(), key });
        Ok(ToolOutput::success(format!("{} ran", self.name)))
    }
}

/// Asks about every call of one tool.
pub struct FakeGate(pub &'static str);

#[async_trait]
impl Gate for FakeGate {
    fn name(&self) -> &str {
        "gate"
    }

    fn deciders(&self, _: &str, _: &Runtime) -> Deciders {
        Deciders::default()
    }

    async fn review(&self, call: &ToolCall, runtime: &Runtime) -> Option<Review> {
        if call.name == self.0 { Some(self.review_regardless(call, runtime).await) } else { None }
    }

    async fn review_regardless(&self, _: &ToolCall, _: &Runtime) -> Review {
        Review::new("May it?".to_owned(), [DecisionKind::Approve, DecisionKind::Edit, DecisionKind::Reject])
    }

    fn terms(&self, _: &str) -> Option<Review> {
        None
    }
}
