//! The loop. It keeps no position of its own: it looks at the state and does what is due.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    Agent, Flow, Hook, Journal, Locked, NamedMiddleware, NextModel, RunError, Runtime, Services, ToolError, Toolbox,
    Written,
    kept::AfterKeptCalls,
    limits::ResultBytes,
    outage::Outage,
    reply::{Attempts, ReplyWriter},
    under_way::UnderWay,
};
use crate::{
    base::{CallKey, Namespace, Timestamp, redact},
    domain::RunInfo,
    fairness::catch_panic,
    model::{ModelErrorKind, ModelRequest, PromptPart},
    thread::{
        AgentState, Entry, Message, MessageChange, Moment, Next, Outcome, ParentCall, PromptSlot, Record, Source,
        Update, Work, Workspace,
    },
};

/// How often a hook or call is done again because another thread changed an item that it wrote.
/// One writer wins each round, so this is also how many can change one item at once.
pub(super) const CONFLICT_ROUNDS: usize = 200;

/// One attempt at a run: what all its agents share.
pub(crate) struct Execution {
    pub(super) run: Arc<RunInfo>,
    pub(super) journal: Arc<dyn Journal>,
    pub(super) services: Arc<dyn Services>,
    /// Once cancelled, model calls are dropped and no tool call is started.
    pub(super) draining: CancellationToken,
    pub(super) attempts: Attempts,
    pub(super) file_turn: Arc<tokio::sync::Mutex<()>>,
    /// What the holder of that turn has made of the durable workspace, and is yet to journal.
    pub(super) staged_workspace: Mutex<Weak<Workspace>>,
    pub(super) serial_turn: tokio::sync::Mutex<()>,
    /// Held from counting the open waits until one more is appended.
    pub(super) wait_turn: tokio::sync::Mutex<()>,
    /// Turns for subagents, by depth, so that no parent holds a turn that its child waits for.
    pub(super) delegation_turns: Mutex<HashMap<usize, Arc<Semaphore>>>,
    pub(super) under_way: UnderWay,
    pub(super) result_bytes: ResultBytes,
    /// The reply that each agent is writing.
    writing: Mutex<BTreeMap<Namespace, Arc<ReplyWriter>>>,
}

impl Execution {
    pub fn new(
        run: RunInfo,
        attempt: u32,
        journal: Arc<dyn Journal>,
        services: Arc<dyn Services>,
        draining: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            run: run.into(),
            journal,
            services,
            draining,
            attempts: Attempts::from(attempt),
            file_turn: Arc::default(),
            staged_workspace: Mutex::default(),
            serial_turn: tokio::sync::Mutex::default(),
            wait_turn: tokio::sync::Mutex::default(),
            delegation_turns: Mutex::default(),
            under_way: UnderWay::default(),
            result_bytes: ResultBytes::default(),
            writing: Mutex::default(),
        })
    }

    /// Runs the main agent until it has finished or must stop. The future may be dropped at any point.
    pub async fn run(self: &Arc<Self>, agent: Arc<Agent>) -> Result<(), RunError> {
        let run = async {
            let kept: Vec<_> = self.journal.state().kept_steps_of(self.run.id).cloned().collect();
            for step in kept {
                Box::pin(self.run_kept_calls(agent.clone(), step)).await?;
            }
            Activation::new(self.clone(), agent, Namespace::ROOT, None).await.run().await
        };
        // Calls and hooks catch their own. This is for the rest, such as a middleware's list of its hooks.
        let ran = catch_panic(run, || "the agent".to_owned()).await;
        ran.map_err(|panic| RunError::failed("InternalError", panic))?
    }

    /// The text that clients have been sent of each reply that was never finished, with its writer.
    pub fn unfinished_replies(&self) -> Vec<(Namespace, Message)> {
        let writing = std::mem::take(&mut *self.writing.lock());
        writing.into_iter().filter_map(|(agent, writer)| Some((agent, writer.cut_short()?))).collect()
    }

    /// The highest attempt number that clients have been told.
    pub fn attempt(&self) -> u32 {
        self.attempts.current()
    }
}

/// One agent at work in a run, or a program that one runs.
pub(super) struct Activation {
    pub execution: Arc<Execution>,
    pub agent: Arc<Agent>,
    pub tools: Arc<Toolbox>,
    /// The servers whose tools are missing from those.
    pub locked: Vec<Locked>,
    has_asked_for_sign_ins: AtomicBool,
    pub namespace: Namespace,
    pub caller: Option<ParentCall>,
    pub parent: Option<Arc<Self>>,
    /// Held while a call is checked. A check that has to wait would otherwise let later calls overtake it.
    pub check_turn: tokio::sync::Mutex<()>,
    /// A program has its parent's agent, and only makes calls.
    pub is_program: bool,
    /// Set once a program has ended, while calls that it has sent are still finishing.
    pub has_ended: AtomicBool,
}

impl Activation {
    pub async fn new(
        execution: Arc<Execution>,
        agent: Arc<Agent>,
        namespace: Namespace,
        called_by: Option<(Arc<Self>, ParentCall)>,
    ) -> Arc<Self> {
        let (tools, locked) = agent.tools_for(&execution.run, &*execution.services).await;
        let (parent, caller) = called_by.unzip();
        let (has_asked_for_sign_ins, check_turn, has_ended) = Default::default();
        Arc::new(Self {
            execution,
            agent,
            tools,
            locked,
            has_asked_for_sign_ins,
            namespace,
            caller,
            parent,
            check_turn,
            is_program: false,
            has_ended,
        })
    }

    /// For a program that this agent runs under this key.
    pub fn for_program(self: &Arc<Self>, key: CallKey, caller: ParentCall) -> Arc<Self> {
        Arc::new(Self {
            execution: self.execution.clone(),
            agent: self.agent.clone(),
            tools: self.tools.for_program(),
            locked: self.locked.clone(),
            has_asked_for_sign_ins: AtomicBool::default(),
            namespace: self.namespace.child(key),
            caller: Some(caller),
            parent: Some(self.clone()),
            check_turn: tokio::sync::Mutex::default(),
            is_program: true,
            has_ended: AtomicBool::default(),
        })
    }

    /// This one, or for a program the agent that runs it.
    pub fn agent_at_work(&self) -> &Self {
        self.parent.as_deref().filter(|_| self.is_program).unwrap_or(self)
    }

    /// The agent at work, and then each that is above it.
    pub fn agents_upward(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |agent| agent.parent.as_deref()).filter(|it| !it.is_program)
    }

    /// Who is named as doing the work, unless that is the main agent.
    pub fn subagent_name(&self) -> Option<String> {
        self.agent_at_work().caller.as_ref().map(|caller| caller.subagent.clone())
    }

    pub async fn run(self: &Arc<Self>) -> Result<(), RunError> {
        let after_kept_calls = self.after_kept_calls();
        if after_kept_calls == AfterKeptCalls::Stay {
            self.announce(Moment::Entered(None));
            return Err(RunError::Paused);
        }
        self.drop_unfinished_report().await;
        let mut jump = Flow::Continue;
        if self.read(|state| state.unprepared && state.next() == Next::Model) {
            jump = self.run_hooks(Hook::BeforeAgent).await?;
            self.fill_in_run_prompt().await;
            self.append(Entry::Prepared).await;
        }
        self.announce(Moment::Entered(self.caller.clone()));
        if jump != Flow::Continue {
            self.follow(jump).await?;
        } else if after_kept_calls == AfterKeptCalls::Wake {
            self.close_step(Next::Model, false).await;
        }
        loop {
            match self.read(|state| (state.replied, state.next())) {
                (true, _) => self.finish_model_step().await?,
                (_, Next::End) if self.is_steered() => self.close_step(Next::Model, false).await,
                (_, Next::End) => return Ok(()),
                (_, next) if self.is_at_breakpoint(next) => return Err(RunError::Paused),
                _ if self.read(|state| state.steps) >= self.step_limit() => return Err(self.out_of_steps()),
                (_, Next::Start | Next::Model) => self.start_model_step().await?,
                (_, Next::Tools) => {
                    self.run_calls().await?;
                    self.close_step(Next::Model, true).await;
                }
            }
        }
    }

    /// A subagent's last reply is all that its parent gets, so one that a cancel cut short is written again from its start.
    async fn drop_unfinished_report(&self) {
        let cut_short =
            |state: &AgentState| Some(state.messages.last().filter(|last| last.was_cancelled())?.id.clone());
        if let Some(reply) = self.read(cut_short).filter(|_| !self.namespace.is_root()) {
            self.append(Entry::Change(Update { messages: vec![MessageChange::Remove(reply)], ..Update::default() }))
                .await;
        }
    }

    /// It goes by the time of the input, so an attempt after a crash makes the same text.
    async fn fill_in_run_prompt(self: &Arc<Self>) {
        let Some(prompt) = &self.agent.run_prompt else { return };
        let at = self.read(|state| state.checkpoint.as_ref().map_or_else(Timestamp::now, |input| input.id.at));
        let mut run = RunInfo::clone(&self.execution.run);
        run.spec.context = Runtime::new(self.clone(), None).context_to_show();
        self.append(Entry::RunPrompt(prompt.fill(&run, at).into())).await;
    }

    async fn start_model_step(self: &Arc<Self>) -> Result<(), RunError> {
        if self.read(|state| !state.waits.is_empty()) {
            return Err(RunError::Paused);
        }
        self.ask_for_sign_ins().await?;
        self.take_notices().await;
        if self.is_steered() {
            let taken = self.execution.journal.take_steering().await;
            taken.map_err(|cause| RunError::failed("SteeringError", cause.to_string()))?;
        }
        let runs_workflow = self.runs_workflow();
        if !runs_workflow {
            self.check_budgets(Work::Model, None).await?;
        }
        let jump = self.run_hooks(Hook::BeforeModel).await?;
        if jump != Flow::Continue {
            return self.follow(jump).await;
        }
        self.announce(Moment::ModelStarted(self.read(AgentState::model_call_key)));
        // Tokens go out at once, so whatever clients must see ahead of them has to be committed.
        self.execution.journal.committed().await;
        if self.is_steered() {
            // The commit has brought word of it. The step begins again, so that the hooks see it too.
            return Ok(());
        }

        let writer = Arc::new(ReplyWriter::new(self));
        // A cancel keeps the text of an unfinished reply, and closes its step. That would make a workflow start again.
        if !runs_workflow {
            self.execution.writing.lock().insert(self.namespace.clone(), writer.clone());
        }
        let asking = self.ask_model(&writer);
        // A shutdown drops a model call, but lets a workflow's calls finish.
        let asked =
            if runs_workflow { Some(asking.await) } else { self.execution.draining.run_until_cancelled(asking).await };
        let (reply, runtime) = asked.ok_or(RunError::Suspended)??;
        let reply = writer.complete(reply)?;
        runtime.save_whatever_changed().await;
        self.append(Entry::Reply(reply.into())).await;
        self.execution.writing.lock().remove(&self.namespace);
        Ok(())
    }

    /// The model is not asked without a server's tools, unless the owner has declined to sign in to it, or cannot.
    async fn ask_for_sign_ins(self: &Arc<Self>) -> Result<(), RunError> {
        self.locked.iter().try_for_each(Locked::check)?;
        // Once is enough: a server that cannot be signed in to would otherwise hold up every step.
        if self.has_asked_for_sign_ins.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let mut outcome = Ok(());
        for Locked { connection, .. } in &self.locked {
            match Runtime::new(self.clone(), None).wait_for_sign_in(connection, false).await {
                ToolError::Run(paused) => outcome = Err(paused),
                cause => tracing::warn!(server = connection, "the run goes on without an MCP server's tools: {cause}"),
            }
        }
        outcome
    }

    /// Goes through the whole stack, and again while the provider is down and `outage_timeout` allows.
    /// The runtime holds what the wrappers of the try that worked have changed.
    async fn ask_model(self: &Arc<Self>, writer: &Arc<ReplyWriter>) -> Result<(Message, Runtime), RunError> {
        let mut outage = None;
        loop {
            let runtime = Runtime::new(self.clone(), None);
            let inward = NextModel { stack: &self.agent.stack, runtime: &runtime, writer: Some(writer) };
            let request = self.request();
            self.log_input("model", request.messages.rsplit(|message| message.generation().is_some()).next());
            let error = match inward.run(request).await {
                Err(RunError::Model(error)) if error.kind == ModelErrorKind::Transient && !error.is_fluke => error,
                settled => return settled.map(|reply| (reply, runtime)),
            };
            let outage = outage.get_or_insert_with(|| Outage::begin(self.agent.outage_timeout));
            let Some(pause) = outage.pause_after_failure() else { return Err(error.into()) };
            tracing::warn!(agent = self.agent.name, ?pause, "{error}; waiting for the outage to end");
            writer.restart();
            runtime.emit(outage.event(&error, pause));
            self.retry_notices().send(&error, pause);
            // It may hold the turn to change files, which other agents of the run need meanwhile.
            drop(runtime);
            tokio::time::sleep(pause).await;
        }
    }

    async fn finish_model_step(self: &Arc<Self>) -> Result<(), RunError> {
        let jump = self.run_hooks(Hook::AfterModel).await?;
        let reply = self.read(|state| state.messages.iter().rfind(|message| message.generation().is_some()).cloned());
        if let Some(reply) = &reply {
            self.announce(Moment::Replied(ReplyWriter::tag_of(self, reply)));
        }
        self.follow(match jump {
            Flow::Continue if reply.is_some_and(|reply| !reply.calls().is_empty()) => Flow::Tools,
            Flow::Continue if self.is_steered() => Flow::Model,
            Flow::Continue => Flow::End,
            jump => jump,
        })
        .await
    }

    /// Closes the model step, so that the next thing due is where the flow leads.
    async fn follow(self: &Arc<Self>, mut flow: Flow) -> Result<(), RunError> {
        if flow == Flow::End {
            flow = self.run_hooks(Hook::AfterAgent).await?;
        }
        let next = match flow {
            Flow::Model => Next::Model,
            Flow::Tools => Next::Tools,
            Flow::Continue | Flow::End => Next::End,
        };
        self.close_step(next, self.read(|state| state.replied)).await;
        Ok(())
    }

    async fn close_step(&self, next: Next, changed: bool) {
        self.append(Entry::checkpoint(Source::Loop, next)).await;
        self.announce(Moment::Stepped { changed });
        // Hooks that only jump never wait, and would otherwise keep a cancel from being seen.
        tokio::task::consume_budget().await;
    }

    async fn run_hooks(self: &Arc<Self>, hook: Hook) -> Result<Flow, RunError> {
        for middleware in hook.implementers(&self.agent.stack) {
            let flow = self.run_hook(hook, middleware).await?;
            if flow != Flow::Continue {
                return Ok(flow);
            }
        }
        Ok(Flow::Continue)
    }

    async fn run_hook(self: &Arc<Self>, hook: Hook, middleware: &NamedMiddleware) -> Result<Flow, RunError> {
        for _ in 0..CONFLICT_ROUNDS {
            let runtime = Runtime::new(self.clone(), None);
            let flow = hook.call(middleware, &runtime).await?;
            let changed = runtime.visible_changes();
            if runtime.save().await == Written::Yes {
                if let Some(changed) = changed {
                    self.announce(Moment::Hooked { node: middleware.node(hook), changed });
                }
                return Ok(flow);
            }
        }
        Err(RunError::failed(
            "StoreConflictError",
            format!("{} kept losing a race for a store item", middleware.node(hook)),
        ))
    }

    fn request(&self) -> ModelRequest {
        let part = |(slot, text)| PromptPart { text, memory: slot == Some(PromptSlot::Memory) };
        let transcript = self.read(|state| state.messages.clone());
        ModelRequest {
            system: self.system_parts().into_iter().map(part).collect(),
            tools: self.tools.offered().cloned().collect(),
            with_server_tools: true,
            transcript: transcript.clone(),
            ..ModelRequest::new(self.agent.model.clone(), transcript.to_vec())
        }
    }

    /// The system prompt before any middleware has had it. A part that varies between runs comes with its slot.
    pub(super) fn system_parts(&self) -> Vec<(Option<PromptSlot>, Arc<str>)> {
        self.read(|state| {
            let fixed = [&self.agent.prompt].into_iter().chain(&self.tools.instructions).map(|text| (None, text));
            let slots = self.agent.prompt_slots.iter();
            let varying = slots.filter_map(|slot| Some((Some(*slot), state.prompt.get(slot)?)));
            let parts = fixed.chain(varying).filter(|(_, text)| !text.is_empty());
            parts.map(|(slot, text)| (slot, text.clone())).collect()
        })
    }

    /// A run stops only at checkpoints of its own making, so the next run passes the breakpoint.
    fn is_at_breakpoint(&self, next: Next) -> bool {
        let spec = &self.execution.run.spec;
        let done = if next == Next::Tools { Next::Model } else { Next::Tools };
        self.namespace.is_root()
            && self.read(|state| {
                self.made_checkpoint_of(state)
                    && (spec.options.interrupt_before.contains(&next)
                        || state.steps > 0 && spec.options.interrupt_after.contains(&done))
            })
    }

    pub(super) fn made_checkpoint_of(&self, state: &AgentState) -> bool {
        let maker = state.checkpoint.as_ref().and_then(|checkpoint| checkpoint.run.as_ref());
        maker.is_some_and(|maker| maker.run_id == self.execution.run.id)
    }

    /// A workflow has read its input by then, so what it is steered with waits for its answer.
    fn is_steered(&self) -> bool {
        self.namespace.is_root() && self.execution.journal.is_steered() && self.read(|state| state.workflow.is_none())
    }

    /// Chat UIs send a limit with every run, which must not lift the one that keeps a subagent short.
    fn step_limit(&self) -> u32 {
        match self.execution.run.spec.options.recursion_limit {
            Some(asked) if self.namespace.is_root() => asked,
            asked => self.agent.recursion_limit.min(asked.unwrap_or(u32::MAX)),
        }
    }

    fn out_of_steps(&self) -> RunError {
        let (name, limit) = (&self.agent.name, self.step_limit());
        let message = format!("`{name}` reached its limit of {limit} steps without finishing; see `recursion_limit`");
        RunError::failed("GraphRecursionError", message)
    }

    pub fn read<T>(&self, look: impl FnOnce(&AgentState) -> T) -> T {
        look(&self.execution.journal.state().agent_as_seen(&self.namespace).unwrap_or_default())
    }

    /// A model step's input is logged without the messages that earlier steps have logged.
    pub fn log_input(&self, node: &str, input: impl serde::Serialize) {
        if self.agent.debug {
            let input = serde_json::to_string(&input).unwrap_or_default();
            tracing::info!(agent = self.agent.name, namespace = %self.namespace, node, %input, "step input");
        }
    }

    pub fn record(&self, entry: Entry) -> Record {
        if self.agent.debug {
            let callback = if let Entry::Wait(wait) = &entry { wait.callback() } else { None };
            let secret = callback.map(|callback| callback.secret.expose());
            let entry = redact(serde_json::to_string(&entry).unwrap_or_default(), secret);
            tracing::info!(agent = self.agent.name, namespace = %self.namespace, %entry, "step");
        }
        Record(self.namespace.clone(), entry)
    }

    pub async fn append(&self, entry: Entry) {
        self.execution.journal.append(vec![self.record(entry)]).await;
    }

    /// Tells clients how a subagent or a program has stopped. At a shutdown it has not, since another attempt goes on.
    pub fn announce_leaving(&self, caller: ParentCall, ended: Result<Outcome, &RunError>) {
        let outcome = match ended {
            Ok(outcome) => outcome,
            Err(RunError::Suspended) => return,
            Err(RunError::Paused) => {
                self.announce(Moment::Interrupted);
                Outcome::Paused
            }
            Err(_) => Outcome::Failed,
        };
        self.announce(Moment::Left(caller, outcome));
    }

    /// Kept calls belong to no step that clients know. They see the notice.
    pub fn announce(&self, moment: Moment) {
        let runs_kept_calls = !self.namespace.is_root() && self.caller.is_none();
        if !runs_kept_calls {
            self.execution.journal.announce(&self.namespace, moment);
        }
    }
}
