//! What a hook or a tool can see and do.

mod delegation;
mod host;
mod sign_ins;
mod waits;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{MutexGuard, OwnedMutexGuard},
    task::unconstrained,
};

pub(crate) use self::sign_ins::TokenReply;
pub use self::waits::WaitFor;
use super::{Agent, Effect, RunError, Schema, Services, Toolbox, Written, activation::Activation};
use crate::{
    base::{CallId, CallKey, IdempotencyKey, Namespace, Object, RunId, Secret, ThreadId, object_weight},
    domain::{Expected, ParentBudget, Sealed},
    fairness::{Charge, offload_if_large},
    files::Host,
    model::{ModelInfo, ModelRequest, Unwatched},
    thread::{
        Action, ActionRequest, AgentState, ApprovalKind, Changed, Deciders, Decision, Entry, EventKind, KeyChange,
        Message, Moment, OpenCalls, Progress, PromptSlot, Purpose, Review, Ruling, Summary, ToolCall, Update, View,
        Work, Workspace,
    },
    wire,
};

/// The run, as one hook or tool call sees it.
///
/// Changes are held until the hook returns or the call has its result, and are stored with it.
pub struct Runtime {
    activation: Arc<Activation>,
    call: Option<CallSite>,
    draft: Mutex<Draft>,
    /// The room for a large result, held until that is in the journal.
    memory: Mutex<Option<Charge>>,
    /// A middleware is to see the call's result before any client sees its output.
    withholds_output: AtomicBool,
    /// The access tokens that the call has been given, each with its connection.
    tokens: Mutex<Vec<(String, Secret)>>,
}

/// Which call of the open reply a runtime is for.
pub(super) struct CallSite {
    key: CallKey,
    id: CallId,
    idempotency_key: IdempotencyKey,
    /// It was sent by an earlier attempt or run, and no result was recorded.
    in_doubt: bool,
}

impl CallSite {
    pub fn new(open: &OpenCalls, index: usize, id: CallId) -> Self {
        let (idempotency_key, in_doubt) = match open.progress[index] {
            Progress::Started(key) => (key, true),
            _ => (IdempotencyKey::generate(), false),
        };
        Self { key: open.key_of(index), id, idempotency_key, in_doubt }
    }
}

/// The turn to change files.
struct FileTurn {
    /// The durable workspace as it now is on disk. Other calls read that version, until this is dropped.
    staged_workspace: Option<Arc<Workspace>>,
    _turn: OwnedMutexGuard<()>,
}

#[derive(Default)]
struct Draft {
    update: Update,
    effects: Vec<Effect>,
    file_turn: Option<FileTurn>,
    /// Something has been done that cannot be done again.
    sent: bool,
    /// How often a tool has been called that would not be called again after a wait.
    unrepeatable_sendings: usize,
    /// How often the call has asked to wait.
    waits: usize,
}

impl Runtime {
    /// The thread that the run is on.
    pub fn thread_id(&self) -> ThreadId {
        self.run().thread_id
    }

    /// The run.
    pub fn run_id(&self) -> RunId {
        self.run().id
    }

    /// Who the run belongs to: `local` on a server without authentication. Two tenants may each have a user of this name.
    pub fn user(&self) -> &str {
        self.run().owner.name()
    }

    /// That user's tenant, if they have one.
    pub fn tenant(&self) -> Option<&str> {
        self.run().owner.tenant_name()
    }

    /// The run's context.
    pub fn context(&self) -> &Object {
        &self.run().spec.context
    }

    /// In a tool call, a key that is the same each time that this call is sent.
    pub fn idempotency_key(&self) -> Option<IdempotencyKey> {
        self.call.as_ref().map(|call| call.idempotency_key)
    }

    /// This agent's conversation.
    pub fn messages(&self) -> Arc<Vec<Arc<Message>>> {
        self.read(|state| state.messages.clone())
    }

    /// Appends a message, or replaces the one that has its id.
    pub fn put_message(&self, message: Message) {
        self.update(Update::message(message));
    }

    /// A state key other than `messages` and `files`.
    pub fn get(&self, key: &str) -> Option<Value> {
        self.view().key(key).cloned()
    }

    /// Merges a value into a declared state key, by that key's reducer.
    ///
    /// # Errors
    /// If the agent has no such key, or the value does not fit its schema.
    pub fn set(&self, key: &str, value: Value) -> Result<(), RunError> {
        let change =
            self.agent().state_keys.change(key, value).map_err(|fault| RunError::failed("StateError", fault))?;
        self.change_key(change);
        Ok(())
    }

    /// Sends a `custom` event to the run's readers, at once.
    pub fn emit(&self, data: Value) {
        self.activation.execution.journal.emit(&self.activation.namespace, EventKind::Custom(data));
    }
}

impl Runtime {
    pub(super) fn new(activation: Arc<Activation>, call: Option<CallSite>) -> Self {
        let (draft, memory, withholds_output, tokens) = Default::default();
        Self { activation, call, draft, memory, withholds_output, tokens }
    }

    pub(super) fn activation(&self) -> &Arc<Activation> {
        &self.activation
    }

    pub(crate) fn agent(&self) -> &Arc<Agent> {
        &self.activation.agent
    }

    /// The agent's tools, with those that its sources gave for this run.
    pub(crate) fn tools(&self) -> &Toolbox {
        &self.activation.tools
    }

    pub(crate) fn services(&self) -> &dyn Services {
        &*self.activation.execution.services
    }

    /// For handing work to another agent, which may ask more of the context than this one does.
    pub(crate) async fn check_context(&self, schema: Option<&Schema>) -> Result<(), String> {
        let Some(schema) = schema else { return Ok(()) };
        let checked =
            offload_if_large(object_weight(self.context()), || schema.check(&self.context().clone().into())).await;
        checked.map_err(|fault| format!("this run's context does not fit its `context_schema`: {fault}"))
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        &self.activation.namespace
    }

    /// The model's id for the call, in a tool call.
    pub(crate) fn call_id(&self) -> Option<&CallId> {
        self.call.as_ref().map(|call| &call.id)
    }

    /// Sends a `custom` event with a part of the call's output, unless a middleware has withheld that.
    pub(crate) fn emit_output(&self, data: Value) {
        if !self.withholds_output.load(Ordering::Relaxed) {
            self.emit(data);
        }
    }

    /// What no output may show: the context's secrets, the call's access tokens, and the tokens of all callbacks,
    /// which a report on jobs may repeat.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let of_context = self.services().secrets_in(self.context()).into_iter().map(str::to_owned);
        let access_tokens: Vec<_> = self.tokens.lock().iter().map(|(_, token)| token.expose().to_owned()).collect();
        of_context.chain(access_tokens).chain(self.callback_tokens()).collect()
    }

    pub(crate) fn withhold_output(&self) {
        self.withholds_output.store(true, Ordering::Relaxed);
    }

    /// Looks at this agent's state. `look` must not use the runtime, which is locked meanwhile.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&AgentState) -> T) -> T {
        self.activation.agent_at_work().read(look)
    }

    /// The same for the open calls and their waits, which a program has apart from its agent's.
    pub(crate) fn read_calls<T>(&self, look: impl FnOnce(&AgentState) -> T) -> T {
        self.activation.read(look)
    }

    pub(crate) fn view(&self) -> View {
        self.activation.execution.journal.state().view(&self.activation.agent_at_work().namespace)
    }

    pub(crate) fn update(&self, update: Update) {
        self.draft.lock().update.extend(update);
    }

    pub(crate) fn change_key(&self, change: KeyChange) {
        self.draft.lock().update.keys.push(change);
    }

    pub(crate) fn add_effect(&self, effect: Effect) {
        self.draft.lock().effects.push(effect);
    }

    /// Sets a varying part of the system prompt. Text that has not changed is not stored again, and a
    /// fork keeps the text that it took over from its parent.
    pub(crate) async fn set_prompt(&self, slot: PromptSlot, text: &str) {
        let is_due = |state: &AgentState| match state.prompt.get(&slot) {
            Some(old) => self.namespace().is_root() && **old != *text,
            None => !text.is_empty(),
        };
        if self.read(is_due) {
            self.activation.append(Entry::Prompt { slot, text: text.into() }).await;
        }
    }

    pub(crate) async fn set_summary(&self, summary: Summary) {
        self.activation.agent_at_work().append(Entry::Summary(summary)).await;
    }

    /// Calls a model for a middleware's own ends, such as a summary. It counts toward usage, budgets and quotas.
    pub(crate) async fn consult(&self, request: &ModelRequest, purpose: Purpose) -> Result<Message, RunError> {
        let sent = self.note_request(request).await;
        self.activation.complete(request.clone(), sent, Some(purpose), Unwatched).await
    }

    /// Those that a background task counts against, if it shares this agent's.
    pub(crate) fn budgets_for_task(&self) -> Vec<ParentBudget> {
        self.activation.budgets_for_task()
    }

    /// Notes that a reply came from the response cache.
    pub(crate) async fn count_cached_reply(&self, model: &ModelInfo) {
        self.activation.time(Work::CachedReply, model.full_name()).finish(None).await;
    }

    /// Whether one of these deciders has allowed a tool for the rest of the thread.
    pub(crate) fn is_allowed_for_thread(&self, tool: &str, deciders: &Deciders) -> bool {
        self.activation.execution.journal.state().allowed.iter().any(|(allowed, by)| allowed == tool && by == deciders)
    }

    /// Journals the changes so far and gives up the turn to change files. A middleware that has changed
    /// files calls this before it waits for a model, so that other agents are not held up.
    pub(crate) async fn save(&self) -> Written {
        let Draft { update, effects, file_turn: _held_until_written, .. } = self.take_draft();
        if update.is_empty() && effects.is_empty() {
            return Written::Yes;
        }
        self.write(Entry::Change(update), effects).await
    }

    /// Waits for the changes to files that earlier calls have begun, so that this one sees them.
    pub(crate) async fn files_settled(&self) {
        if self.draft.lock().file_turn.is_none() {
            drop(self.file_turn().await);
        }
    }

    /// Unconstrained, because a call that yielded before it had joined the line would lose its place in call order.
    async fn file_turn(&self) -> OwnedMutexGuard<()> {
        unconstrained(self.activation.execution.file_turn.clone().lock_owned()).await
    }

    pub(super) fn release_memory(&self) {
        self.memory.lock().take();
    }

    pub(super) fn discard_changes(&self) {
        drop(self.take_draft());
    }

    /// Drops the changes that a panic may have left half made, and gives what to tell the model.
    pub(super) fn recover_from(&self, panic: String) -> String {
        self.discard_changes();
        match self.draft.lock().sent || self.is_in_doubt() {
            true => format!("{panic}. The call may have had its effect, so check before you repeat it."),
            false => format!("{panic}."),
        }
    }

    /// The changes so far, for a caller that journals them itself.
    pub(super) fn into_update(self) -> Update {
        self.draft.into_inner().update
    }

    pub(super) fn note_sent(&self) {
        self.draft.lock().sent = true;
    }

    /// For after a model call, which is too dear to make again over a conflict.
    pub(super) async fn save_whatever_changed(&self) {
        self.note_sent();
        let _never_a_conflict = self.save().await;
    }

    pub(super) fn visible_changes(&self) -> Option<Changed> {
        let update = &self.draft.lock().update;
        update.is_visible().then(|| Changed::by(update))
    }

    /// Journals a call's result together with its changes.
    pub(super) async fn finish(&self, key: CallKey, result: Message) -> Written {
        // A client that shows the message it sent replaces that by id.
        let result = Message { id: self.id_of_users_answer().unwrap_or(result.id), ..result };
        let Draft { update, effects, file_turn: _held_until_written, .. } = self.take_draft();
        let mut changed = Changed::by(&update);
        // A workflow also puts that message into its conversation.
        changed.messages.retain(|id| *id != result.id);
        changed.messages.insert(0, result.id.clone());
        let written = self.write(Entry::Finished { call: key.1, result: result.into(), update }, effects).await;
        if written == Written::Yes {
            self.activation.announce(Moment::ToolFinished { key, caller: self.activation.caller.clone(), changed });
        }
        written
    }

    fn take_draft(&self) -> Draft {
        let mut draft = self.draft.lock();
        let Draft { sent, unrepeatable_sendings, waits, .. } = *draft;
        let mut taken =
            std::mem::replace(&mut *draft, Draft { sent, unrepeatable_sendings, waits, ..Draft::default() });
        // What cannot be done again cannot be allowed to conflict.
        for effect in taken.effects.iter_mut().filter(|_| sent) {
            if let Effect::Item(write) = effect {
                write.expected = Expected::Anything;
            }
        }
        taken
    }

    async fn write(&self, entry: Entry, effects: Vec<Effect>) -> Written {
        if effects.is_empty() {
            self.activation.append(entry).await;
            return Written::Yes;
        }
        self.activation.execution.journal.append_with(self.activation.record(entry), effects).await
    }

    /// Waits before a failed call is sent again. False if the server is shutting down, and it must not be.
    pub(crate) async fn wait_to_resend(&self, wait: Duration) -> bool {
        let execution = &self.activation.execution;
        let waiting = async {
            tokio::time::sleep(wait).await;
            execution.journal.cleared_to_send().await;
        };
        execution.draining.run_until_cancelled(waiting).await.is_some()
    }

    /// The context without its secret fields.
    pub(crate) fn context_to_show(&self) -> Object {
        Sealed::left_out_of(&self.services().sealed(self.context()).unwrap_or_default())
    }

    /// The state, for code outside the server. A key without a value is there as null, so that a script can tell it from
    /// a misspelt one.
    pub(crate) fn state_as_json(&self, last_messages: Option<usize>) -> Value {
        let view = self.view();
        let keys =
            self.agent().state_keys.0.keys().map(|key| (key.clone(), view.key(key).cloned().unwrap_or_default()));
        let mut state: Value = keys.collect();
        let messages = self.messages_to_show();
        let shown = &messages[last_messages.map_or(0, |count| messages.len().saturating_sub(count))..];
        state["messages"] = shown.iter().map(|message| json!(wire::Message::from(&**message))).collect();
        state
    }

    /// The conversation. A program's calls and results follow it, so that a hook which counts calls sees those too.
    pub(crate) fn messages_to_show(&self) -> Arc<Vec<Arc<Message>>> {
        if !self.is_in_program() {
            return self.messages();
        }
        [&self.messages()[..], &self.read_calls(|program| program.messages.clone())[..]].concat().into()
    }

    /// Roughly how many bytes the thread's state takes.
    pub(crate) fn state_weight(&self) -> usize {
        self.activation.execution.journal.state().weight()
    }

    /// Whether the agent would have to ask a person about this call.
    pub(crate) async fn needs_decision(&self, call: &ToolCall) -> bool {
        let Some(gate) = &self.agent().gate else { return false };
        gate.review(call, self).await.is_some()
    }

    /// Whether an earlier attempt or run sent this call, and recorded no result.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.in_doubt)
    }

    /// Whether an earlier attempt or run has sent this call, started a subagent or a program for it, or waited in it.
    pub(crate) fn has_begun(&self) -> bool {
        let has_subagent = |call: &CallSite| {
            self.activation.execution.journal.state().agent(&self.namespace().child(call.key)).is_some()
        };
        self.is_in_doubt() || self.has_waited() || self.call.as_ref().is_some_and(has_subagent)
    }

    pub(super) fn is_kept(&self) -> bool {
        self.activation.execution.journal.state().is_kept(self.namespace())
    }

    pub(super) async fn serial_turn(&self) -> MutexGuard<'_, ()> {
        self.activation.execution.serial_turn.lock().await
    }

    pub(crate) fn call_index(&self) -> Option<usize> {
        self.call.as_ref().map(|call| call.key.1)
    }

    /// The decisions of one kind about this call, oldest first.
    pub(super) fn rulings(&self, kind: ApprovalKind) -> Vec<Ruling> {
        let about_this = |ruling: &&Ruling| ruling.kind == kind && ruling.request.call == self.call_index();
        self.read_calls(|state| state.rulings.iter().filter(about_this).cloned().collect())
    }

    pub(super) async fn pause(&self, kind: ApprovalKind, action: Action, review: Review) -> RunError {
        let request = ActionRequest { call: self.call_index(), call_id: self.call_id().cloned(), action, review };
        self.activation.pause(kind, vec![request]).await
    }

    /// A person's decision about an action. Until there is one this pauses the run, and the call or
    /// hook is entered again once there is.
    pub(crate) async fn ask(&self, kind: ApprovalKind, action: Action, review: Review) -> Result<Decision, RunError> {
        let is_this = |asked: &ActionRequest| asked.action == action && asked.review.deciders == review.deciders;
        match self.rulings(kind).into_iter().rfind(|ruling| is_this(&ruling.request)) {
            Some(ruling) => Ok(ruling.decision),
            None => Err(self.pause(kind, action, review).await),
        }
    }

    /// Whether the reply being answered calls this tool more than once.
    pub(crate) fn is_called_twice(&self, tool: &str) -> bool {
        self.reply().is_some_and(|reply| reply.calls().iter().filter(|call| call.name == tool).nth(1).is_some())
    }

    /// The reply that made this call. A program's has the calls of one turn.
    pub(crate) fn reply(&self) -> Option<Arc<Message>> {
        let call = self.call_index()?;
        self.read_calls(|state| Some(state.open.as_ref()?.reply_with(call).1.clone()))
    }
}
