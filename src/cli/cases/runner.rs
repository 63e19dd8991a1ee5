//! Running one case, on an empty database, through the same code as a server.

use std::sync::Arc;

use super::{
    case::{Case, SeedItem, Turn, turns_of},
    comparison,
    expectations::{Expectations, Observed, differs, missed_ending},
    judge,
    mocks::Recorder,
    vacuous_checks,
    waits::Responder,
};
use crate::{
    base::{Namespace, Owner, Seconds},
    cli::launch::{Launched, Settings, launch},
    compile::{self, Extensions, Registry},
    config::{Config, DatabaseOptions, Either, RunsOptions},
    domain::{ItemKey, Principal, RunRequest, Scope, StateInput},
    engine::Secrets,
    model::Model,
    service::{Result, Service, ServiceError},
    store::Store,
    thread::{Ending, Role, ThreadState},
    wire::{self, ClientTool},
};

const DEFAULT_TIMEOUT_SECONDS: u64 = 300;

/// What came of running a case once.
#[derive(Default)]
pub(super) struct Outcome {
    /// All the ways in which the agent missed.
    pub misses: Vec<String>,
    /// How it compares with the thread that the case was made from.
    pub notes: Vec<String>,
}

pub(super) async fn run(
    case: &Case,
    config: &Config,
    unmocked: &Registry,
    extensions: &Extensions,
) -> anyhow::Result<Outcome> {
    let owner = Owner::new(case.own.tenant.as_ref(), &case.own.user.clone().unwrap_or(Owner::local().identity()));
    let misses = vacuous_checks::find(case, &owner, config, unmocked).await;
    if !misses.is_empty() {
        return Ok(Outcome { misses, ..Outcome::default() });
    }
    let (recorder, mut mocks) = Recorder::new(case);
    mocks.python.clone_from(&unmocked.python);
    let mut registry = compile::compile(config, &extensions.clone().with_mocks(mocks))?;
    registry.crons.clear();
    let own_model = unmocked.get(&case.own.agent).map(|known| known.agent.model.clone());
    let judge = registry.judge.clone().or(own_model);
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}", folder.path().join("case.db").display());
    let store = Store::open(&url, &DatabaseOptions::default()).await?;
    let secrets = Secrets::new(&registry, Some(&uuid::Uuid::new_v4().to_string())).map_err(anyhow::Error::msg)?;
    // Without the config's webhooks, so that no approver hears of a test.
    let options = RunsOptions { shutdown_grace: 0, ..RunsOptions::default() };
    let settings = Settings { runs: options, ..Settings::default() };
    let Launched { service, node, store } = launch(store, registry, secrets, settings).await?;

    let who = Principal { claims: case.own.claims.clone(), ..Principal::new(owner, Vec::new()) };
    let runner = Runner { case, service, scope: Scope::of_caller(who.into()), recorder, judge };
    let outcome = runner.run().await;
    // Which also removes its workspace.
    runner.service.delete_thread(&Scope::system(), runner.recorder.thread).await.ok();
    node.shut_down().await;
    store.close().await;
    Ok(outcome)
}

struct Runner<'a> {
    case: &'a Case,
    service: Service,
    scope: Scope,
    recorder: Arc<Recorder>,
    judge: Option<Arc<dyn Model>>,
}

impl Runner<'_> {
    async fn run(&self) -> Outcome {
        let (limit, mut misses) = (Seconds::or(self.case.own.timeout, DEFAULT_TIMEOUT_SECONDS), Vec::new());
        match tokio::time::timeout(limit, self.play(&mut misses)).await {
            Ok(Ok(())) => {}
            Ok(Err(refusal)) => misses.push(refusal.cause().to_owned()),
            Err(_) => misses.push(format!("it did not end within {} s; see `timeout`", limit.as_secs_f64())),
        }
        misses.extend(self.recorder.unprovided());
        let recorded: Option<Vec<_>> = turns_of(self.case).iter().map(|turn| turn.recorded.as_ref()).collect();
        let notes = match recorded {
            Some(recorded) => comparison::compare(&recorded, &self.turns().await.unwrap_or_default()),
            None => Vec::new(),
        };
        Outcome { misses, notes }
    }

    /// An error is a miss after which the case cannot go on.
    async fn play(&self, misses: &mut Vec<String>) -> Result<()> {
        for item in &self.case.own.store {
            self.seed(item).await?;
        }
        let turns = turns_of(self.case);
        let of_all_turns = self.case.rest.expect.as_ref().filter(|_| !self.case.own.turns.is_empty());
        let mut responder = Responder::new(&self.service, &self.scope, &self.recorder);
        for (number, turn) in (1..).zip(&turns) {
            let in_turn = |miss| if turns.len() > 1 { format!("turn {number}: {miss}") } else { miss };
            let earlier_calls = self.recorder.calls().len();
            responder.begin_turn(turn);
            let played = self.play_turn(turn, &mut responder).await;
            let (ending, state) = played.map_err(|error| ServiceError::invalid(in_turn(error.cause().to_owned())))?;

            if let Some(expected) = &turn.expect {
                misses.extend(self.check(expected, &state, earlier_calls).await?.into_iter().map(in_turn));
            }
            let of_all_turns = of_all_turns.filter(|_| number == turns.len());
            let error = turn.expect.iter().chain(of_all_turns).find_map(|expected| expected.error.as_ref());
            misses.extend(missed_ending(error, &ending).into_iter().chain(responder.unused()).map(in_turn));
            if let Some(expected) = of_all_turns {
                misses.extend(self.check(expected, &state, 0).await?);
            }
        }
        Ok(())
    }

    async fn seed(&self, SeedItem { namespace, key, value, shared }: &SeedItem) -> Result<()> {
        let namespace = namespace.iter().map(|label| label.0.clone()).collect();
        let key = ItemKey { owner: shared.owner_for(&self.scope.owner), namespace, key: key.clone() };
        self.service.put_item(key, value.clone(), None).await
    }

    /// Goes on until the agent has ended, or waits only for what the case leaves open.
    async fn play_turn(&self, turn: &Turn, responder: &mut Responder<'_>) -> Result<(Ending, Arc<ThreadState>)> {
        let (service, scope) = (&self.service, &self.scope);
        let mut record = service.start_run(scope, self.request_for(turn)?).await?;
        'runs: loop {
            let (ending, state) = service.wait_for_run(&record).await?;
            let state = state.release();
            for (_, wait) in state.waits() {
                if matches!(ending, Ending::Paused | Ending::Finished) {
                    responder.resolve(wait, &state).await?;
                }
                let verdict = service.wait(scope, &wait.id).await?.release().verdict;
                if let Some(verdict) = verdict.filter(|verdict| verdict.resumed_run != record.run.id) {
                    record = service.run(scope, self.recorder.thread, verdict.resumed_run).await?;
                    continue 'runs;
                }
            }
            return Ok((ending, state));
        }
    }

    fn request_for(&self, turn: &Turn) -> Result<RunRequest> {
        let input = match turn.input.clone() {
            Some(Either::Short(text)) => StateInput::text(&text),
            Some(Either::Mapping(input)) => {
                input.try_into().map_err(|fault| ServiceError::invalid(format!("`input`: {fault}")))?
            }
            None => StateInput::default(),
        };
        Ok(RunRequest {
            context: turn.context.clone().or(self.case.rest.context.clone()).unwrap_or_default(),
            tools: self.case.own.client_tools.clone().map(|tools| ClientTool::read_list(tools.into())),
            ..RunRequest::new(&*self.case.own.agent, Some(self.recorder.thread), input)
        })
    }

    /// It leaves out so many of the calls, which are those of earlier turns.
    async fn check(&self, expected: &Expectations, state: &ThreadState, earlier_calls: usize) -> Result<Vec<String>> {
        let (calls, view, turns) = (self.recorder.calls(), state.view(&Namespace::ROOT), self.turns().await?);
        // A turn that has no reply of its own must not pass on an earlier one's.
        let has_replied = turns.last().is_none_or(|turn| turn.reply.is_some() || turn.finished);
        let last = view.agent.messages.iter().rfind(|message| matches!(message.role, Role::Ai(_)));
        let reply = last.filter(|_| has_replied).map(|reply| reply.text());
        let calls = calls.get(earlier_calls..).unwrap_or_default();
        let mut misses = expected.misses(&Observed { calls, reply: reply.as_deref(), view: &view });
        for (path, pattern) in &expected.files {
            let text = self.service.text_of_any_file(&self.scope, self.recorder.thread, path).await?;
            misses.extend(differs(&format!("the file {path}"), pattern.as_ref(), text.as_deref()));
        }
        if let Some((rubric, model)) = expected.rubric.as_ref().zip(self.judge.clone()) {
            misses.extend(judge::miss(model, rubric, &turns).await);
        }
        Ok(misses)
    }

    async fn turns(&self) -> Result<Vec<wire::Turn>> {
        let conversation = self.service.conversation(&self.scope, self.recorder.thread).await?;
        Ok(conversation.turns.iter().map(|turn| wire::Turn::new(turn, &conversation.owner, None, true)).collect())
    }
}
