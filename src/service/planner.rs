//! From what a client asks for to what is queued. Routes, crons and the deploy check all come through here.

use std::sync::Arc;

use super::{
    Catalog, Result, ServiceError,
    catalog::{AgentFault, ContextFault},
    client_tools,
    error::if_found,
    stored,
    updates::{checked_update, settable, settable_by_input},
};
use crate::{
    agent::Agent,
    base::{AssistantId, Object, RunId, ThreadId},
    domain::{
        Assistant, Cron, IfMissing, InputKind, NewRun, Principal, RequestedWork, RunInput, RunRequest, RunSpec, Scope,
        Strategy,
    },
    store::{Resolutions, Resolver},
    thread::Resolution,
};

/// A request that has passed every check that can be made before it is accepted.
pub(super) struct Planned {
    pub run: NewRun,
    pub resolutions: Option<Resolutions>,
}

impl Catalog {
    pub(super) async fn plan(&self, scope: &Scope, request: RunRequest) -> Result<Planned> {
        let RunRequest {
            assistant,
            thread,
            if_missing,
            from,
            work,
            may_answer,
            parent_answers,
            mut context,
            metadata,
            options,
            tools,
            delay,
            idempotency,
        } = request;
        let work = match (thread, work, parent_answers) {
            (Some(thread), RequestedWork::Input(input), Some(answers)) => {
                self.work_for_parent(scope, thread, input, answers).await?
            }
            (_, work, _) => work,
        };
        let answered = match (thread, &work) {
            (Some(thread), RequestedWork::Resume(answers, _)) => self.answered(scope, thread, answers).await?,
            _ => Vec::new(),
        };
        let mut spec = self.spec_of_assistant(scope, thread, &assistant).await?;
        if let Some(first) = answered.first() {
            // Whichever agent is named, the one that asked goes on, with all that its run was given.
            spec = first.spec.clone();
        }
        if answered.iter().any(|it| it.kept) {
            // The request's context is for the conversation as it is now, which a kept call is no part of.
            context.clear();
        }
        let asked_budget = options.budget;
        self.secrets.seal_context(&mut context)?;
        spec.context.extend(context);
        spec.metadata.extend(metadata);
        spec.options = options.over(spec.options);
        if answered.iter().any(|it| matches!(it.resolution, Resolution::Outcome(_))) {
            // One `useStream` hook sends a tool's result with `interrupt`, which would stop a kept call in flight.
            spec.options.strategy = Strategy::Enqueue;
        }

        let agent = &self.agent_to_run(scope, &spec)?;
        self.check_spec(agent, &spec)?;
        if let Some((own, asked)) = agent.budget.zip(asked_budget) {
            own.admit(&asked).map_err(ServiceError::invalid)?;
        }
        if let Some(tools) = tools.filter(|_| agent.takes_client_tools) {
            spec.tools = tools.map_err(ServiceError::invalid)?;
            client_tools::check(agent, &spec.tools).await?;
        }
        let (id, kind) = (RunId::generate(), self.checked_work(agent, work)?);
        if agent.shares_budget && (agent.budget.is_some() || spec.options.budget.is_some()) {
            spec.options.shared_budget.get_or_insert(id);
        }
        let run = NewRun {
            may_answer: may_answer && matches!(&kind, InputKind::Input(input) if input.ends_with_users_message()),
            id,
            thread_id: thread.unwrap_or_else(ThreadId::generate),
            if_missing,
            spec,
            input: RunInput { from, kind },
            delay,
            idempotency,
        };
        let answers: Vec<_> = answered.into_iter().map(|it| (it.id, it.resolution)).collect();
        let by = Resolver::Person(scope.who.clone());
        Ok(Planned {
            run,
            resolutions: (!answers.is_empty()).then_some(Resolutions { answers, by, note: None, strict: false }),
        })
    }

    /// A cron's next run. The payload is read anew each time, so that each firing's messages get ids of their own.
    pub(super) async fn plan_firing(&self, cron: &Cron) -> Result<NewRun> {
        let mut request = self.cron_request(cron.payload.clone(), cron.thread_id)?;
        // A graph's node may have made the cron with its own config, but a firing resumes nothing.
        request.parent_answers = None;
        request.metadata = cron.metadata.clone();
        request.metadata.insert("cron_id".to_owned(), cron.id.to_string().into());
        if cron.thread_id.is_none() {
            request.if_missing = if cron.keep_threads { IfMissing::Create } else { IfMissing::CreateTemporary };
        }
        let owner = Principal { claims: cron.claims.clone(), ..Principal::new(cron.owner.clone(), Vec::new()) };
        let mut run = self.plan(&Scope::of_caller(owner.into()), request).await?.run;
        run.spec.options.started_by.clone_from(&cron.changed_by);
        Ok(NewRun { may_answer: false, ..run })
    }

    /// The request in a cron's payload, with its secrets opened as a client would have sent them.
    pub(super) fn cron_request(&self, mut payload: Object, thread: Option<ThreadId>) -> Result<RunRequest> {
        self.secrets.open_request(&mut payload)?;
        stored::cron_request(payload, thread).map_err(ServiceError::invalid)
    }

    async fn spec_of_assistant(&self, scope: &Scope, thread: Option<ThreadId>, name: &str) -> Result<RunSpec> {
        if self.agent(scope, name).is_none() && name.parse::<AssistantId>().is_err() {
            return Err(self.unknown_agent(scope, name));
        }
        let Assistant { id, owner, settings, .. } = self.assistant(scope, name).await?;
        let mut metadata = if owner.is_shared() { Object::new() } else { settings.metadata };
        if let Some(thread) = thread.filter(|_| !metadata.is_empty()) {
            // The store puts the thread's metadata beneath the run's, but it belongs above the assistant's.
            if let Some(thread) = if_found(self.store.thread(scope, thread).await)? {
                metadata.retain(|key, _| !thread.metadata.contains_key(key));
            }
        }
        let options = stored::assistant_options(settings.config).map_err(ServiceError::invalid)?;
        Ok(RunSpec {
            assistant_id: id,
            agent: settings.agent,
            metadata,
            context: settings.context,
            claims: self.owners_claims(scope, thread).await?,
            options,
            tools: Vec::new(),
        })
    }

    /// The caller's claims, unless the thread is someone else's. Only an admin can reach such a thread.
    pub(super) async fn owners_claims(&self, scope: &Scope, thread: Option<ThreadId>) -> Result<Object> {
        if let Some(thread) = thread.filter(|_| scope.everyone && !scope.who.claims.is_empty())
            && if_found(self.store.thread(scope, thread).await)?.is_some_and(|it| it.owner != scope.owner)
        {
            return Ok(Object::new());
        }
        Ok(scope.who.claims.clone())
    }

    pub(super) fn agent_to_run(&self, scope: &Scope, spec: &RunSpec) -> Result<Arc<Agent>> {
        let name = &spec.agent;
        match self.runnable(scope, name, &spec.context) {
            Ok(known) => Ok(known.agent.clone()),
            Err(AgentFault::Unknown) => Err(self.unknown_agent(scope, name)),
            Err(AgentFault::NoSuchModel(refusal)) => Err(ServiceError::invalid(refusal)),
            Err(AgentFault::Unavailable(reason)) => {
                Err(ServiceError::invalid(format!("the agent `{name}` is unavailable: {reason}")))
            }
        }
    }

    fn unknown_agent(&self, scope: &Scope, name: &str) -> ServiceError {
        let names: Vec<_> = self.agents(scope).iter().map(|known| known.agent.name.clone()).collect();
        ServiceError::invalid(format!("there is no agent named `{name}`; this server has: {}", names.join(", ")))
    }

    pub(super) fn check_spec(&self, agent: &Agent, spec: &RunSpec) -> Result<()> {
        self.check_context(agent.context_schema.as_ref(), &spec.context).map_err(|fault| match fault {
            ContextFault::Sealed(error) => error.into(),
            ContextFault::Misfit(fault) => {
                ServiceError::invalid(format!("`context` does not fit the schema of `{}`: {fault}", agent.name))
            }
        })?;
        self.check_webhook(spec).map_err(ServiceError::invalid)
    }

    fn checked_work(&self, agent: &Agent, work: RequestedWork) -> Result<InputKind> {
        let checked = |update| checked_update(&self.limits, update, |name| settable(agent, name));
        Ok(match work {
            RequestedWork::Input(input) => {
                InputKind::Input(checked_update(&self.limits, input, |name| settable_by_input(agent, name))?)
            }
            RequestedWork::Continue(update) => InputKind::Continue(checked(update)?),
            RequestedWork::Resume(_, update) => InputKind::Resume(checked(update)?),
            RequestedWork::Drop(update) => InputKind::Drop(checked(update)?),
        })
    }
}
