//! Running one case, on an empty database, through the same code as a server.

use std::sync::Arc;

use serde_json::json;

use super::{Answer, AnswerKind, AwaitedResult, Case, mocks::Recorder};
use crate::{
    base::{Owner, Seconds, WaitId},
    cli::launch::{Launched, Settings, launch},
    compile::{self, Extensions, Registry},
    config::{Config, DatabaseOptions, Either, RunsOptions},
    domain::{ErrorCode, Principal, RunRequest, Scope, StateInput, WaitRecord},
    engine::Secrets,
    service::{Result, Service, ServiceError},
    store::Store,
    thread::{Action, ActionRequest, Approval, Decision, Ending, Party, ThreadState, Wait, WaitKind, WaitOutcome},
};

const DEFAULT_TIMEOUT_SECONDS: u64 = 300;

/// Gives all the ways in which the agent missed.
pub(super) async fn run(
    case: &Case,
    config: &Config,
    unmocked: &Registry,
    extensions: &Extensions,
) -> anyhow::Result<Vec<String>> {
    let (recorder, mut mocks) = Recorder::new(case);
    mocks.python.clone_from(&unmocked.python);
    let mut registry = compile::compile(config, &extensions.clone().with_mocks(mocks))?;
    registry.crons.clear();
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}", folder.path().join("case.db").display());
    let store = Store::open(&url, &DatabaseOptions::default()).await?;
    let secrets = Secrets::new(&registry, Some(&uuid::Uuid::new_v4().to_string())).map_err(anyhow::Error::msg)?;
    // Without the config's webhooks, so that no approver hears of a test.
    let options = RunsOptions { shutdown_grace: 0, ..RunsOptions::default() };
    let settings = Settings { runs: options, ..Settings::default() };
    let Launched { service, node, store } = launch(store, registry, secrets, settings).await?;

    let owner = Owner::new(case.tenant.as_ref(), &case.user.clone().unwrap_or(Owner::local().identity()));
    let (answers, results) = (case.decisions.iter().collect(), case.answers.iter().collect());
    let who = Principal { claims: case.claims.clone(), ..Principal::new(owner, Vec::new()) };
    let mut runner = Runner { service, scope: Scope::of_caller(who.into()), recorder, answers, results };
    let limit = Seconds::or(case.timeout, DEFAULT_TIMEOUT_SECONDS);
    let mut misses = match tokio::time::timeout(limit, runner.play(case)).await {
        Ok(Ok((ending, state))) => {
            let mut misses = case.expect.misses(&ending, &state, &runner.recorder.calls.lock());
            misses.extend(runner.answers.iter().map(|answer| format!("nobody was asked about `{}`", answer.tool)));
            misses.extend(runner.results.iter().map(|result| format!("no call of `{}` waited", result.tool)));
            misses
        }
        Ok(Err(refusal)) => vec![refusal.cause().to_owned()],
        Err(_) => vec![format!("it did not end within {} s; see `timeout`", limit.as_secs_f64())],
    };
    let Runner { service, recorder, .. } = runner;
    let unprovided = std::mem::take(&mut *recorder.unprovided.lock());
    misses.extend(unprovided.iter().map(|tool| format!("`{tool}` was called, but has no result under `tools`")));
    // Which also removes its workspace.
    service.delete_thread(&Scope::system(), recorder.thread).await.ok();
    node.shut_down().await;
    store.close().await;
    Ok(misses)
}

struct Runner<'a> {
    service: Service,
    scope: Scope,
    recorder: Arc<Recorder>,
    /// Those that have not been asked for yet.
    answers: Vec<&'a Answer>,
    /// Likewise.
    results: Vec<&'a AwaitedResult>,
}

impl Runner<'_> {
    async fn play(&mut self, case: &Case) -> Result<(Ending, Arc<ThreadState>)> {
        let input = match &case.input {
            Either::Short(text) => StateInput::text(text),
            Either::Mapping(input) => {
                input.clone().try_into().map_err(|fault| ServiceError::invalid(format!("`input`: {fault}")))?
            }
        };
        let (service, scope, thread) = (self.service.clone(), self.scope.clone(), self.recorder.thread);
        let request =
            RunRequest { context: case.context.clone(), ..RunRequest::new(&*case.agent, Some(thread), input) };
        let mut record = service.start_run(&scope, request).await?;
        loop {
            let (ending, state) = service.wait_for_run(&record).await?;
            let ended = (ending, state.release());
            let Some(id) = ended.1.waits().next().map(|(_, wait)| wait.id.clone()) else { return Ok(ended) };
            if ended.0 == Ending::Paused {
                self.resolve(&id, &ended.1).await?;
            }
            match service.wait(&scope, &id).await?.release().verdict {
                Some(verdict) if verdict.resumed_run != record.run.id => {
                    record = service.run(&scope, thread, verdict.resumed_run).await?;
                }
                _ => return Ok(ended),
            }
        }
    }

    async fn resolve(&mut self, id: &WaitId, state: &ThreadState) -> Result<()> {
        let record = self.service.wait(&self.scope, id).await?.release();
        let resolved = match record.wait.approval() {
            Some(approval) => self.decide(id, approval).await,
            None => self.give_result(&record.wait, waiting_tool(state, id).unwrap_or_default()).await,
        };
        match resolved {
            // A short deadline has come first.
            Err(error) if error.code == ErrorCode::NotPending => Ok(()),
            resolved => resolved.map(drop),
        }
    }

    /// A timer needs no answer, and never takes its time.
    async fn give_result(&mut self, wait: &Wait, tool: &str) -> Result<WaitRecord> {
        let given = self.results.iter().position(|result| result.tool == tool).map(|at| self.results.remove(at));
        let given = given.map(|given| (&given.result, &given.error, given.timeout));
        let (service, id) = (&self.service, &wait.id);
        match (wait.kind(), given) {
            (WaitKind::Timer, None | Some((None, None, true))) => service.reach_deadline(id).await,
            (WaitKind::Callback, Some((None, None, true))) => {
                self.recorder.note_callback(tool, "The outcome of this call is unknown.", true);
                service.reach_deadline(id).await
            }
            (WaitKind::Callback, Some((Some(result), None, false))) => {
                let body = result.as_str().map_or_else(|| result.to_string(), str::to_owned);
                self.recorder.note_callback(tool, &body, false);
                let callback = service.open_callback(&wait.callback_token().unwrap_or_default()).await?;
                service.call_back(callback, body.as_bytes()).await
            }
            (kind, Some((Some(result), None, false))) if kind.is_for_owner() => {
                service.answer(&self.scope, id, WaitOutcome::Result(result.clone())).await
            }
            (kind, Some((None, Some(error), false))) if kind.is_for_owner() => {
                service.answer(&self.scope, id, WaitOutcome::Error(error.clone())).await
            }
            (kind, None) => {
                Err(ServiceError::invalid(format!("`{tool}` waits as a {}, which `answers` lacks", kind.noun())))
            }
            (kind, Some(_)) => {
                let fields = match kind {
                    WaitKind::Timer => "only `timeout: true`",
                    WaitKind::Callback => "either `result` or `timeout: true`",
                    _ => "either `result` or `error`",
                };
                Err(ServiceError::invalid(format!("`{tool}` waits as a {}, so its answer has {fields}", kind.noun())))
            }
        }
    }

    async fn decide(&mut self, id: &WaitId, approval: &Approval) -> Result<WaitRecord> {
        let mut answers = Vec::new();
        for ActionRequest { action: Action { name, args }, .. } in &approval.requests {
            let unexpected = format!("a person was asked about `{name}` {}, which `decisions` lacks", json!(args));
            let at = self.answers.iter().position(|answer| answer.tool == *name);
            answers.push(self.answers.remove(at.ok_or(ServiceError::invalid(unexpected))?));
        }
        if let Some(silent) = answers.iter().find(|answer| answer.r#type == AnswerKind::Timeout) {
            approval.timeout().ok_or_else(|| ServiceError::invalid(format!("`{}` has no `timeout`", silent.tool)))?;
            return self.service.reach_deadline(id).await;
        }
        let decisions = answers.iter().map(|answer| answer.decision()).collect::<Result<Vec<_>>>()?;
        let addressees = approval.requests.iter().flat_map(|request| request.review.deciders.addressees());
        let by = answers.iter().filter_map(|answer| answer.by.as_ref()).chain(addressees).next();
        let reviewer = Scope { everyone: true, ..Scope::of_caller(someone(by).into()) };
        self.service.decide(&reviewer, id, decisions, None).await
    }
}

/// The name of the tool whose call a wait is for.
fn waiting_tool<'a>(state: &'a ThreadState, id: &WaitId) -> Option<&'a str> {
    let (asker, wait) = state.waits().find(|(_, wait)| wait.id == *id)?;
    Some(&state.agent(asker)?.open.as_ref()?.call(wait.calls().next()?)?.name)
}

impl Answer {
    fn decision(&self) -> Result<Decision> {
        let lacks = |field| ServiceError::invalid(format!("the decision about `{}` needs `{field}`", self.tool));
        Ok(match self.r#type {
            AnswerKind::Approve if self.for_thread => Decision::ApproveForThread,
            AnswerKind::Approve => Decision::Approve,
            AnswerKind::Edit => Decision::Edit(Action {
                name: self.tool.clone(),
                args: self.args.clone().ok_or_else(|| lacks("args"))?,
            }),
            AnswerKind::Reject => Decision::Reject(self.message.clone()),
            AnswerKind::Respond => Decision::Respond(self.message.clone().ok_or_else(|| lacks("message"))?),
            AnswerKind::Timeout => Decision::Lapsed,
        })
    }
}

fn someone(party: Option<&Party>) -> Principal {
    let mut who = Principal::new(Owner::new(None, &"reviewer".into()), Vec::new());
    match party.cloned() {
        Some(Party::Identity(identity)) => who.owner = Owner::new(None, &identity),
        Some(Party::Group(group)) => who.groups.push(group),
        Some(Party::Role(role)) => who.roles.push(role),
        None => {}
    }
    who
}
