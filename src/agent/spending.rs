//! Measuring calls, and holding them to the budgets of their agent and of all above it.

use std::{sync::Arc, time::Instant};

use tracing::Instrument;

use super::{
    RunError,
    activation::{Activation, Execution},
    model_call::ModelCall,
    recording::SentRequest,
    spawn::spawn_scoped,
    under_way::OpenWork,
};
use crate::{
    base::Timestamp,
    domain::{Count, Counter, ParentBudget},
    fairness::catch_panic,
    model::{ModelError, ModelErrorKind, ModelInfo, ModelRequest, ReplyStream, UsageLog},
    telemetry::call_model,
    thread::{
        Action, ActionRequest, ApprovalKind, Budget, DecisionKind, Entry, Message, Purpose, Resource, Review, Span,
        SpanEnd, Work,
    },
};

/// Times one piece of work, which counts against budgets from the start.
pub(super) struct Stopwatch<'a> {
    activation: &'a Activation,
    number: u64,
    began: Instant,
    model_call: Option<ModelCall<'a>>,
}

impl Stopwatch<'_> {
    fn stop(&self) -> Option<OpenWork> {
        self.activation.execution.under_way.change(self.number, |OpenWork { span, .. }| {
            span.micros = self.began.elapsed().as_micros().try_into().unwrap_or(u64::MAX);
            if let Some(call) = &self.model_call {
                (span.usage, span.cost) = call.reported();
                span.retries = call.retries();
            }
        })
    }

    pub async fn finish(self, error: Option<&str>) {
        self.finish_with(error, |_| {}).await;
    }

    /// For a subagent or a program, which may also have paused, or been handed back.
    pub async fn finish_or_pause(self, stop: Option<&RunError>, error: Option<&str>) {
        match stop {
            Some(RunError::Paused) => self.finish_with(None, |span| span.end = SpanEnd::Waiting).await,
            Some(RunError::Suspended) => self.finish(Some(Span::STOPPED)).await,
            _ => self.finish(error).await,
        }
    }

    pub async fn finish_with(self, error: Option<&str>, amend: impl FnOnce(&mut Span)) {
        let (activation, under_way) = (self.activation, &self.activation.execution.under_way);
        let Some(mut work) = self.stop() else { return };
        work.span.error = error.map(Span::start_of_error);
        amend(&mut work.span);
        let used = self.model_call.as_ref().map(|call| call.charge(error.is_none())).unwrap_or_default();
        work.span.unmeasured = self.model_call.as_ref().is_some_and(|call| !call.is_measured(error.is_none()));

        let turn = under_way.journal_turn.lock().await;
        activation.append(Entry::Spent(activation.execution.span_of(work))).await;
        // From here on it is no stopped call, so it is charged once.
        self.discard();
        drop(turn);
        activation.execution.charge(used).await;
    }

    /// For a call that is going to be entered again, and is counted then.
    pub fn discard(self) {
        self.activation.execution.under_way.remove(self.number);
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        // One that has been finished or discarded is no longer under way.
        let was_stopped = self.stop().is_some();
        if let Some(call) = self.model_call.as_ref().filter(|_| was_stopped) {
            self.activation.execution.under_way.stopped_calls.lock().push(call.estimate());
        }
    }
}

/// A cap that has been reached.
struct Reached {
    resource: Resource,
    cap: f64,
    used: f64,
}

impl Activation {
    pub(super) fn time(&self, kind: Work, name: String) -> Stopwatch<'_> {
        self.time_span(Span::new(kind, name, Timestamp::now()), None)
    }

    pub(super) fn time_span(&self, span: Span, request: Option<Arc<SentRequest>>) -> Stopwatch<'_> {
        let span = Span { by: self.subagent_name(), ..span };
        let number = self.execution.under_way.begin(self.namespace.clone(), span, request);
        Stopwatch { activation: self, number, began: Instant::now(), model_call: None }
    }

    /// Calls a model, unless a quota or a parent's budget is used up, and journals what that took.
    pub(super) async fn complete(
        &self,
        request: ModelRequest,
        sent: Option<Arc<SentRequest>>,
        purpose: Option<Purpose>,
        stream: impl ReplyStream + 'static,
    ) -> Result<Message, RunError> {
        let name = request.model.info().full_name();
        let price = self.agent.prices.get(&name);
        let request = ModelRequest { usage_log: UsageLog::default(), run: Some(self.execution.run.clone()), ..request };
        let mut stopwatch =
            self.time_span(Span { purpose, ..Span::new(Work::Model, name, Timestamp::now()) }, sent.clone());
        let services = self.execution.services.clone();
        // With the stopwatch running, so that calls which are checked meanwhile count this one against their budgets.
        if let Err(refusal) = services.count_model_call(&self.execution.run).await {
            stopwatch.discard();
            return Err(refusal);
        }
        let request = Arc::new(request);
        let stream =
            stopwatch.model_call.insert(ModelCall::new(request.clone(), price)).measure(stream, self.retry_notices());
        let call = async move {
            let culprit = || format!("the model `{}`", request.model.info().full_name());
            let called = catch_panic(call_model(services.metrics(), &request, stream), culprit).await;
            called.unwrap_or_else(|panic| Err(ModelError::new(ModelErrorKind::Refused, panic)))
        };
        let reply = spawn_scoped(call.in_current_span()).await;
        let error = reply.as_ref().err().map(|error| error.message.as_str());
        let to_keep = sent.zip(reply.as_ref().ok()).filter(|_| purpose.is_some());
        let kept_reply = to_keep.map(|(sent, reply)| sent.to_store(&reply.clone().into()));
        stopwatch.finish_with(error, |span| span.reply = kept_reply).await;
        Ok(reply?)
    }

    /// This agent and those above it that have a budget, the main agent first.
    fn budgets(&self) -> Vec<(&Self, Budget)> {
        let mut budgets: Vec<_> = self.agents_upward().filter_map(|agent| Some((agent, agent.budget()?))).collect();
        budgets.reverse();
        budgets
    }

    fn budget(&self) -> Option<Budget> {
        let of_run = self.execution.run.spec.options.budget.as_deref().filter(|_| self.namespace.is_root());
        self.agent.budget.into_iter().chain(of_run.copied()).reduce(Budget::lowered)
    }

    /// The budgets that a background task shares if this agent starts it: those above, and its own if it has one.
    pub(super) fn budgets_for_task(&self) -> Vec<ParentBudget> {
        let options = &self.execution.run.spec.options;
        let holder = self.agent_at_work();
        let own = options.shared_budget.zip(holder.budget()).map(|(id, budget)| ParentBudget {
            id,
            agent: self.agent.name.clone(),
            caps: holder.read(|state| state.account.raised(budget)),
        });
        options.parent_budgets.iter().cloned().chain(own).collect()
    }

    /// What the main agent and the background tasks that share its budget have spent together.
    async fn spent_with_tasks(&self, work: Work) -> Result<Count, RunError> {
        let Execution { run, services, .. } = &*self.execution;
        let Some(id) = run.spec.options.shared_budget.filter(|_| work == Work::Model) else {
            return Ok(Count::default());
        };
        let count = services.count(&Counter::of_budget(&run.owner, id)).await;
        count.map_err(|cause| RunError::failed("BudgetError", cause.to_string()))
    }

    /// Refuses a model that would spend money unseen.
    pub(super) fn check_price(&self, model: &ModelInfo) -> Result<(), RunError> {
        let of_parents = self.execution.run.spec.options.parent_budgets.iter().map(|parent| parent.caps);
        let caps_cost = self.budgets().into_iter().map(|(_, own)| own).chain(of_parents).any(|it| it.cost.is_some());
        if caps_cost && !self.agent.prices.contains_key(&model.full_name()) {
            let message = format!("the budget caps cost, but `prices` has no entry for `{}`", model.full_name());
            return Err(RunError::failed("BudgetError", message));
        }
        Ok(())
    }

    /// Permission to begin some work, for the call at this place in the open reply if there is one. It waits for
    /// nothing between reading the tallies and agreeing, so no other call can be given the same permission.
    pub(super) async fn check_budgets(&self, work: Work, call: Option<usize>) -> Result<(), RunError> {
        let with_tasks = self.spent_with_tasks(work).await?;
        let mut questions = Vec::new();
        for (holder, budget) in self.budgets() {
            let account = holder.read(|state| Arc::clone(&state.account));
            let (mut tally, raised) = (account.spent.tally, account.raised(budget));
            tally += self.execution.under_way.tally(&holder.namespace);
            let caps = Resource::ALL.into_iter().filter_map(|resource| {
                let shared = with_tasks.of(resource).filter(|_| holder.namespace.is_root());
                let used = resource.used(&tally).max(shared.unwrap_or_default());
                Some(Reached { resource, cap: raised.cap(resource)?, used })
            });
            let reached: Vec<_> = caps.filter(|cap| cap.used >= cap.cap).collect();
            if !reached.iter().any(|cap| cap.resource.is_spent_by(work)) {
                continue;
            }
            let news = holder.describe(&reached);
            if account.refused || !budget.asks() {
                let remark = if account.refused { ", and a person refused more" } else { "" };
                return Err(RunError::failed(RunError::OVER_BUDGET, format!("{news}{remark}")));
            }
            // Below the holder, what waits is its `task` call.
            let waiting = self.namespace.calls().get(holder.namespace.calls().len()).map(|key| key.1).or(call);
            questions.push((holder, holder.request_for_more(&budget, &reached, &news, waiting)));
        }
        match questions.into_iter().next() {
            Some((holder, request)) => Err(holder.pause(ApprovalKind::Budget, vec![request]).await),
            None => Ok(()),
        }
    }

    fn describe(&self, reached: &[Reached]) -> String {
        let caps = reached.iter().map(|Reached { resource, cap, used }| resource.standing(*used, *cap));
        format!("`{}` has used up its budget: {}", self.agent.name, caps.collect::<Vec<_>>().join(", "))
    }

    /// Proposes as much again, on top of what has been used.
    fn request_for_more(&self, budget: &Budget, reached: &[Reached], news: &str, call: Option<usize>) -> ActionRequest {
        let raised = reached.iter().map(|Reached { resource, used, .. }| {
            (resource.name().to_owned(), resource.written(used + budget.cap(*resource).unwrap_or_default()))
        });
        let terms = self.agent.gate.as_ref().and_then(|gate| gate.terms(Budget::ACTION));
        let mut review = terms.unwrap_or_else(|| Review::new("", DecisionKind::ALL));
        review.allowed.retain(|kind| *kind != DecisionKind::Respond);
        review.description = format!("{news}. Approve to go on with these caps, or reject to stop it.");
        let action = Action { name: Budget::ACTION.to_owned(), args: raised.collect() };
        ActionRequest { call, call_id: None, action, review }
    }
}
