//! From what a client asks for to what is queued. Routes and crons both come through here.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Runs;
use crate::{
    agent::{Agent, Schema, StateKey},
    base::{ApprovalId, AssistantId, CallId, MessageId, Namespace, Object, Owner, RunId, ThreadId, Timestamp},
    compile::Registered,
    config::Limits,
    domain::{
        Approval, Assistant, AssistantSettings, IfMissing, InputKind, NewRun, RunInput, RunOptions, RunSpec, Scope,
        StreamMode, Thread,
    },
    files::FilePath,
    store::{Decisions, Result, StoreError},
    thread::{
        Action, Changed, Decision, FileChange, FileData, MessageChange, Misfit, PauseKind, Role, ToolCall, Update,
    },
    wire::{self, IfNotExists, OnCompletion, Resume, RunCreate, StateInput},
};

/// A request that has passed every check that can be made before it is accepted.
pub(crate) struct Planned {
    pub run: NewRun,
    pub decisions: Option<Decisions>,
}

type Answer = (ApprovalId, Vec<Decision>);

impl Runs {
    /// An agent, unless the caller may not use it.
    pub fn agent(&self, scope: &Scope, name: &str) -> Option<&Registered> {
        self.registry().get(name).filter(|_| scope.may_use(name))
    }

    /// The agents that the caller may use.
    pub fn agents(&self, scope: &Scope) -> impl Iterator<Item = &Registered> {
        self.registry().iter().filter(|known| scope.may_use(&known.agent.name))
    }

    /// An assistant by its id, or an agent's built-in one by the agent's name.
    pub async fn assistant(&self, scope: &Scope, name: &str) -> Result<Assistant> {
        if let Some(known) = self.agent(scope, name) {
            return Ok(built_in(known));
        }
        let id = name.parse().map_err(|_| StoreError::not_found("assistant or agent", name))?;
        match self.agents(scope).find(|known| AssistantId::built_in(&known.agent.name) == id) {
            Some(known) => Ok(built_in(known)),
            None => self.store().assistant(scope, id).await,
        }
    }

    /// The built-in assistants of the agents that the caller may use.
    pub fn built_in_assistants(&self, scope: &Scope) -> Vec<Assistant> {
        self.agents(scope).map(built_in).collect()
    }

    /// Checks a request for a run. Without a thread, the run gets a new one.
    pub async fn plan(&self, scope: &Scope, thread: Option<ThreadId>, mut request: RunCreate) -> Result<Planned> {
        let command = request.command.take().filter(|command| *command != wire::Command::default());
        let resume = command.as_ref().and_then(|command| command.resume.clone());
        let answered = match thread.zip(resume) {
            Some((thread, resume)) => self.answers(scope, thread, resume).await?,
            None => Vec::new(),
        };
        let mut spec = self.spec_of_assistant(scope, thread, request.assistant_id.as_deref()).await?;
        if let Some((_, paused)) = answered.first() {
            // Whichever agent is named, the one that asked goes on, with all that its run was given.
            spec = paused.clone();
        }
        for context in [Some(&mut request.context), request.config.configurable.as_mut()].into_iter().flatten() {
            self.secrets().seal_context(context)?;
        }
        let named_in_config = apply(&request, &mut spec);
        let agent = self.runnable(scope, &spec.agent)?;
        self.check(agent, &spec)?;
        if let Some((own, asked)) = agent.budget.zip(request.budget.or(request.config.budget)) {
            own.admit(&asked).map_err(invalid)?;
        }

        let kind = match (command, request.input) {
            (Some(wire::Command { resume, update, goto }), _) => {
                let update = checked_update(self.limits(), update.unwrap_or_default(), |name| settable(agent, name))?;
                match (goto.is_some_and(|goto| !goto.0.is_empty()), resume) {
                    (true, None) => InputKind::Drop(update),
                    (true, Some(_)) => return Err(invalid("a command cannot both `resume` and `goto` the end")),
                    (false, Some(_)) => InputKind::Resume(update),
                    (false, None) => InputKind::Continue(update),
                }
            }
            (None, Some(input)) => InputKind::Input(checked_update(self.limits(), input, |name| {
                settable(agent, name).filter(|(_, key)| key.input)
            })?),
            (None, None) => InputKind::default(),
        };
        let named_in_config = Option::deserialize(named_in_config)
            .map_err(|_| invalid("`config.configurable.checkpoint_id` is not a checkpoint id"))?;
        let run = NewRun {
            id: RunId::generate(),
            thread_id: thread.unwrap_or_else(ThreadId::generate),
            if_missing: match (thread, request.if_not_exists, request.on_completion) {
                (Some(_), IfNotExists::Reject, _) => IfMissing::Reject,
                (Some(_), IfNotExists::Create, _) | (None, _, OnCompletion::Keep) => IfMissing::Create,
                (None, _, OnCompletion::Delete) => IfMissing::CreateTemporary,
            },
            spec,
            input: RunInput {
                from: request.checkpoint.and_then(|it| it.id).or(request.checkpoint_id).or(named_in_config),
                kind,
            },
            delay: request.after_seconds.0,
            idempotency: None,
        };
        let answers: Vec<_> = answered.into_iter().map(|(answer, _)| answer).collect();
        let by = Some(scope.who.clone());
        Ok(Planned { run, decisions: (!answers.is_empty()).then_some(Decisions { answers, by, strict: false }) })
    }

    /// Adds the user's messages to a run that has not ended, and gives their ids.
    pub async fn steer(
        &self,
        scope: &Scope,
        thread: ThreadId,
        run: RunId,
        input: StateInput,
    ) -> Result<Vec<MessageId>> {
        let agent = self.store().run(scope, thread, run).await?.run.spec.agent;
        let is_users = |change: &_| matches!(change, MessageChange::Put(message) if message.role == Role::Human);
        if input.messages.is_empty() || !input.messages.iter().all(is_users) {
            return Err(invalid("`input.messages` must have at least one message, and only the user's"));
        }
        let agent = self.registry().get(&agent);
        let input =
            checked_update(self.limits(), input, |name| settable(&agent?.agent, name).filter(|(_, key)| key.input))?;
        if !input.files.is_empty() {
            let mut files = self.state(&self.store().thread(scope, thread).await?).await?.files(&Namespace::ROOT);
            let before = files.len();
            input.files.iter().for_each(|change| files.apply(change));
            self.limits().check_file_count(before, files.len()).map_err(invalid)?;
        }
        let ids = Changed::by(&input).messages;
        self.store().steer(scope, thread, run, input).await.map(|()| ids)
    }

    /// Checks a state update against the agent that last ran on the thread, or else against any.
    pub fn plan_update(&self, thread: &Thread, values: StateInput) -> Result<Update> {
        let own = thread.metadata.get("graph_id").and_then(|name| self.registry().get(name.as_str()?));
        checked_update(self.limits(), values, |name| match own {
            Some(known) => settable(&known.agent, name),
            None => self.registry().iter().find_map(|known| settable(&known.agent, name)),
        })
    }

    /// Refuses decisions that do not answer an approval, or that its agent could not act on.
    pub fn check_decisions(&self, approval: &Approval, decisions: &[Decision]) -> Result<()> {
        approval.pause.check(decisions)?;
        let tools = &self.runnable(&Scope::system(), &approval.agent)?.tools;
        let answered = approval.pause.requests.iter().zip(decisions);
        for (request, decision) in answered.filter(|_| approval.pause.kind == PauseKind::ToolCalls) {
            let Decision::Edit(Action { name, args }) = decision else { continue };
            // An edit into a call of a tool that neither of these has is checked when it is called.
            if let Some(parameters) = request.review.parameters.clone().filter(|_| *name == request.action.name) {
                let checked = Schema::new(parameters).and_then(|schema| schema.check(&args.clone().into()));
                checked.map_err(|fault| Misfit::Edit(format!("bad arguments for `{name}`: {fault}")))?;
            } else if tools.spec(name).is_some() {
                tools.check(&ToolCall::new(CallId::generate(), name, args.clone())).map_err(Misfit::Edit)?;
            }
        }
        Ok(())
    }

    /// Pairs answers with the thread's pending approvals, and the specs of the runs that asked. An answer
    /// to any other approval is passed over.
    async fn answers(&self, scope: &Scope, thread: ThreadId, resume: Resume) -> Result<Vec<(Answer, RunSpec)>> {
        let pending = self.store().pending_approvals(scope, thread).await?;
        let mut by_id = match (resume, pending.as_slice()) {
            (Resume::ById(by_id), _) => by_id,
            (Resume::Only(_), []) => Default::default(),
            (Resume::Only(answer), [(only, _)]) => [(only.pause.id.clone(), answer)].into(),
            (Resume::Only(_), several) => {
                let ids: Vec<_> = several.iter().map(|(approval, _)| &*approval.pause.id).collect();
                return Err(invalid(format!(
                    "several interrupts are pending; answer each by its id: {}",
                    ids.join(", ")
                )));
            }
        };
        let answered = pending.into_iter().filter_map(|(approval, spec)| {
            let decisions: Vec<_> = by_id.swap_remove(&approval.pause.id)?.into();
            Some(self.check_decisions(&approval, &decisions).map(|()| ((approval.pause.id, decisions), spec)))
        });
        answered.collect()
    }

    pub async fn pending_approvals(&self, scope: &Scope, thread: ThreadId) -> Result<Vec<Approval>> {
        Ok(self.store().pending_approvals(scope, thread).await?.into_iter().map(|(approval, _)| approval).collect())
    }

    async fn spec_of_assistant(&self, scope: &Scope, thread: Option<ThreadId>, name: Option<&str>) -> Result<RunSpec> {
        let name =
            name.ok_or_else(|| invalid("`assistant_id` is missing; give an agent's name or an assistant's id"))?;
        if self.agent(scope, name).is_none() && name.parse::<AssistantId>().is_err() {
            return Err(self.unknown_agent(scope, name));
        }
        let Assistant { id, owner, settings, .. } = self.assistant(scope, name).await?;
        let mut metadata = if owner == Owner::shared() { Object::new() } else { settings.metadata };
        if let Some(thread) = thread.filter(|_| !metadata.is_empty()) {
            // The store puts the thread's metadata beneath the run's, but it belongs above the assistant's.
            match self.store().thread(scope, thread).await {
                Ok(thread) => metadata.retain(|key, _| !thread.metadata.contains_key(key)),
                Err(StoreError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let config: wire::Config = wire::read(settings.config.into()).map_err(invalid)?;
        let options = RunOptions {
            recursion_limit: config.recursion_limit.map(Into::into),
            budget: config.budget.map(Box::new),
            tags: config.tags.unwrap_or_default(),
            ..RunOptions::default()
        };
        Ok(RunSpec { assistant_id: id, agent: settings.agent, metadata, context: settings.context, options })
    }

    fn runnable(&self, scope: &Scope, name: &str) -> Result<&Agent> {
        let known = self.agent(scope, name).ok_or_else(|| self.unknown_agent(scope, name))?;
        match &known.unavailable {
            Some(reason) => Err(invalid(format!("the agent `{name}` is unavailable: {reason}"))),
            None => Ok(&known.agent),
        }
    }

    fn unknown_agent(&self, scope: &Scope, name: &str) -> StoreError {
        let names: Vec<_> = self.agents(scope).map(|known| known.agent.name.as_str()).collect();
        invalid(format!("there is no agent named `{name}`; this server has: {}", names.join(", ")))
    }

    fn check(&self, agent: &Agent, spec: &RunSpec) -> Result<()> {
        if let Some(schema) = &agent.context_schema {
            let misfit = |fault| invalid(format!("`context` does not fit the schema of `{}`: {fault}", agent.name));
            let mut context = spec.context.clone();
            self.secrets().open_context(&mut context)?;
            schema.check(&context.into()).map_err(misfit)?;
        }
        spec.options.webhook.as_deref().map_or(Ok(()), |url| self.check_webhook(url).map_err(invalid))
    }
}

/// Lays a request over what its assistant or the paused run gave. Gives back the checkpoint id that
/// it has in `configurable`, or null.
pub(super) fn apply(request: &RunCreate, spec: &mut RunSpec) -> Value {
    let mut configurable = request.config.configurable.clone().unwrap_or_default();
    // These say where the run goes, and are no part of its context.
    let [checkpoint, ..] = ["checkpoint_id", "checkpoint_ns", "thread_id"].map(|key| configurable.shift_remove(key));
    spec.context.extend(configurable.into_iter().chain(request.context.clone()));
    spec.metadata.extend(request.metadata.clone());
    let (inherited, modes) = (std::mem::take(&mut spec.options), &request.stream_mode.0);
    spec.options = RunOptions {
        recursion_limit: request.config.recursion_limit.map(Into::into).or(inherited.recursion_limit),
        budget: match (inherited.budget, request.budget.or(request.config.budget)) {
            (Some(inherited), Some(own)) => Some(inherited.lowered(own).into()),
            (inherited, own) => inherited.or(own.map(Box::new)),
        },
        tags: request.config.tags.clone().unwrap_or(inherited.tags),
        strategy: request.multitask_strategy,
        modes: if modes.is_empty() { vec![StreamMode::Values] } else { modes.clone() },
        subgraphs: request.stream_subgraphs,
        resumable: request.stream_resumable,
        interrupt_before: request.interrupt_before.clone().into(),
        interrupt_after: request.interrupt_after.clone().into(),
        started_by: inherited.started_by,
        webhook: request.webhook.clone(),
        traceparent: inherited.traceparent,
    };
    checkpoint.unwrap_or_default()
}

/// It is the same on every node and after every restart, so it has no time of creation.
fn built_in(known: &Registered) -> Assistant {
    let name = &known.agent.name;
    let mut metadata = Object::from_iter([("created_by".to_owned(), "system".into())]);
    metadata.extend(known.unavailable.clone().map(|reason| ("unavailable".to_owned(), reason.into())));
    Assistant {
        id: AssistantId::built_in(name),
        owner: Owner::shared(),
        version: 1,
        settings: AssistantSettings {
            agent: name.clone(),
            name: name.clone(),
            description: known.description.clone(),
            metadata,
            ..AssistantSettings::default()
        },
        created_at: Timestamp::default(),
        updated_at: Timestamp::default(),
    }
}

fn settable<'a>(agent: &'a Agent, name: &str) -> Option<(&'a Agent, &'a StateKey)> {
    agent.state_keys.0.get(name).map(|key| (agent, key))
}

/// Keys that `find` does not know are dropped, because chat UIs send some of their own.
fn checked_update<'a>(
    limits: &Limits,
    input: StateInput,
    find: impl Fn(&str) -> Option<(&'a Agent, &'a StateKey)>,
) -> Result<Update> {
    limits.check_file_count(0, input.files.iter().filter(|(_, file)| file.is_some()).count()).map_err(invalid)?;
    let files = input.files.into_iter().map(|(given, file)| {
        let path = FilePath::parse(&given).map_err(|fault| invalid(format!("the file `{given}`: {fault}")))?;
        match file.map(Arc::<FileData>::from) {
            Some(_) if path.is_root() => Err(invalid(format!("the file `{given}`: a file needs a name"))),
            Some(file) => {
                limits.check_file(&given, file.size()).map_err(invalid)?;
                Ok(FileChange::Put(path.to_string(), file))
            }
            None => Ok(FileChange::Remove(path.to_string())),
        }
    });
    let keys = (input.keys.into_iter())
        .filter_map(|(name, value)| Some(find(&name)?.0.state_keys.change(&name, value).map_err(invalid)));
    Ok(Update { messages: input.messages, files: files.collect::<Result<_>>()?, keys: keys.collect::<Result<_>>()? })
}

fn invalid(message: impl Into<String>) -> StoreError {
    StoreError::Invalid(message.into())
}
