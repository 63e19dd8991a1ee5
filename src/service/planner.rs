//! From what a client asks for to what is queued. Routes, crons and the deploy check all come through here.

use super::{
    Catalog, Result, ServiceError,
    catalog::{AgentFault, ContextFault},
    error::if_found,
    stored,
    updates::{checked_update, settable, settable_by_input},
};
use crate::{
    agent::{Agent, Schema},
    base::{AssistantId, CallId, Object, RunId, ThreadId, WaitId},
    domain::{
        Answers, Assistant, Cron, IfMissing, InputKind, NewRun, RequestedWork, RunInput, RunRequest, RunSpec, Scope,
        WaitRecord,
    },
    store::Decisions,
    thread::{Action, ApprovalKind, Decision, Misfit, ToolCall},
};

/// A request that has passed every check that can be made before it is accepted.
pub(super) struct Planned {
    pub run: NewRun,
    pub decisions: Option<Decisions>,
}

type Answer = (WaitId, Vec<Decision>);

impl Catalog {
    pub(super) async fn plan(&self, scope: &Scope, request: RunRequest) -> Result<Planned> {
        let RunRequest {
            assistant,
            thread,
            if_missing,
            from,
            work,
            mut context,
            metadata,
            options,
            delay,
            idempotency,
        } = request;
        let answered = match (thread, &work) {
            (Some(thread), RequestedWork::Resume(answers, _)) => self.answers(scope, thread, answers.clone()).await?,
            _ => Vec::new(),
        };
        let mut spec = self.spec_of_assistant(scope, thread, &assistant).await?;
        if let Some((_, paused)) = answered.first() {
            // Whichever agent is named, the one that asked goes on, with all that its run was given.
            spec = paused.clone();
        }
        let asked_budget = options.budget;
        self.secrets.seal_context(&mut context)?;
        spec.context.extend(context);
        spec.metadata.extend(metadata);
        spec.options = options.over(spec.options);

        let agent = self.agent_to_run(scope, &spec.agent)?;
        self.check_spec(agent, &spec)?;
        if let Some((own, asked)) = agent.budget.zip(asked_budget) {
            own.admit(&asked).map_err(ServiceError::invalid)?;
        }
        let run = NewRun {
            id: RunId::generate(),
            thread_id: thread.unwrap_or_else(ThreadId::generate),
            if_missing,
            spec,
            input: RunInput { from, kind: self.checked_work(agent, work)? },
            delay,
            idempotency,
        };
        let answers: Vec<_> = answered.into_iter().map(|(answer, _)| answer).collect();
        let by = Some(scope.who.clone());
        Ok(Planned { run, decisions: (!answers.is_empty()).then_some(Decisions { answers, by, strict: false }) })
    }

    /// A cron's next run. The payload is read anew each time, so that each firing's messages get ids of their own.
    pub(super) async fn plan_firing(&self, cron: &Cron) -> Result<NewRun> {
        let mut request = self.cron_request(cron.payload.clone(), cron.thread_id)?;
        request.metadata = cron.metadata.clone();
        request.metadata.insert("cron_id".to_owned(), cron.id.to_string().into());
        if cron.thread_id.is_none() {
            request.if_missing = if cron.keep_threads { IfMissing::Create } else { IfMissing::CreateTemporary };
        }
        Ok(self.plan(&Scope::of(cron.owner.clone()), request).await?.run)
    }

    /// The request in a cron's payload, with its secrets opened as a client would have sent them.
    pub(super) fn cron_request(&self, mut payload: Object, thread: Option<ThreadId>) -> Result<RunRequest> {
        self.secrets.open_request(&mut payload)?;
        stored::cron_request(payload, thread).map_err(ServiceError::invalid)
    }

    /// Refuses decisions that do not answer an approval, or that its agent could not act on.
    pub(super) fn check_decisions(&self, approval: &WaitRecord, decisions: &[Decision]) -> Result<()> {
        approval.wait.check(decisions)?;
        let tools = &self.agent_to_run(&Scope::system(), &approval.agent)?.tools;
        let answered = approval.wait.requests.iter().zip(decisions);
        for (request, decision) in answered.filter(|_| approval.wait.kind == ApprovalKind::ToolCalls) {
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
    async fn answers(&self, scope: &Scope, thread: ThreadId, answers: Answers) -> Result<Vec<(Answer, RunSpec)>> {
        let pending = self.store.pending_approvals(scope, thread).await?;
        let mut by_id = match (answers, pending.as_slice()) {
            (Answers::ById(by_id), _) => by_id,
            (Answers::Only(_), []) => Default::default(),
            (Answers::Only(answer), [(only, _)]) => [(only.wait.id.clone(), answer)].into(),
            (Answers::Only(_), several) => {
                let ids: Vec<_> = several.iter().map(|(approval, _)| &*approval.wait.id).collect();
                return Err(ServiceError::invalid(format!(
                    "several interrupts are pending; answer each by its id: {}",
                    ids.join(", ")
                )));
            }
        };
        let answered = pending.into_iter().filter_map(|(approval, spec)| {
            let decisions = by_id.swap_remove(&approval.wait.id)?;
            Some(self.check_decisions(&approval, &decisions).map(|()| ((approval.wait.id, decisions), spec)))
        });
        answered.collect()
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
        Ok(RunSpec { assistant_id: id, agent: settings.agent, metadata, context: settings.context, options })
    }

    fn agent_to_run(&self, scope: &Scope, name: &str) -> Result<&Agent> {
        match self.runnable(scope, name) {
            Ok(known) => Ok(&known.agent),
            Err(AgentFault::Unknown) => Err(self.unknown_agent(scope, name)),
            Err(AgentFault::Unavailable(reason)) => {
                Err(ServiceError::invalid(format!("the agent `{name}` is unavailable: {reason}")))
            }
        }
    }

    fn unknown_agent(&self, scope: &Scope, name: &str) -> ServiceError {
        let names: Vec<_> = self.agents(scope).map(|known| known.agent.name.as_str()).collect();
        ServiceError::invalid(format!("there is no agent named `{name}`; this server has: {}", names.join(", ")))
    }

    fn check_spec(&self, agent: &Agent, spec: &RunSpec) -> Result<()> {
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
