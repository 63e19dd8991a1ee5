//! Where tasks run: on this server, through the run's own commits, or on another, through its API or A2A.

use std::{sync::Arc, time::Duration};

use reqwest::{StatusCode, header::HeaderMap};
use serde_json::{Value, json};
use url::Url;

use super::{
    AsyncSubagentOptions, SubagentProtocol, UpdateStrategy,
    a2a::{A2aAgent, A2aWork},
    task::{Attempt, Standing, Status, Task},
};
use crate::{
    agent::{Effect, Runtime},
    base::{Object, OptionFault, RunId, ThreadId, header_map, http_client, web_url},
    domain::{IfMissing, InputKind, NewRun, RunInfo, RunOptions, RunSpec, Strategy},
    files::Host,
    middleware::SubagentMode,
    thread::{Message, MessageChange, Update},
    wire::{self, Client, ClientError},
};

/// A slow server must not hold up the parent's model calls for long.
pub(super) const POLL_DEADLINE: Duration = Duration::from_secs(5);
/// How many of a thread's newest runs are looked at.
const RUNS_READ: usize = 20;
/// How long a chain of tasks that start tasks may get, since an agent may name itself.
const MAX_DEPTH: u64 = 5;
const DEPTH_KEY: &str = "task_depth";

pub(super) enum Server {
    Local,
    Remote { url: Url, headers: HeaderMap },
    A2a(Box<A2aAgent>),
}

impl Server {
    pub fn new(options: &AsyncSubagentOptions) -> Result<Self, OptionFault> {
        let parse = |field, url: &str| web_url(url).map_err(|fault| OptionFault::new(field, fault));
        options.webhook.as_ref().map(|url| parse("webhook", url.expose())).transpose()?;
        check_protocol(options)?;
        match &options.url {
            Some(_) if options.shares_budget => {
                Err(OptionFault::new("shares_budget", "what another server spends is not known here; remove this"))
            }
            Some(url) if options.protocol == SubagentProtocol::A2a => {
                Ok(Self::A2a(A2aAgent::new(parse("url", url.expose())?, header_map(&options.headers)?).into()))
            }
            Some(url) => Ok(Self::Remote { url: parse("url", url.expose())?, headers: header_map(&options.headers)? }),
            None if options.headers.is_empty() => Ok(Self::Local),
            None => Err(OptionFault::new("headers", "they are for another server; add its `url`, or remove them")),
        }
    }

    async fn client(&self) -> Result<Option<Client>, String> {
        let Self::Remote { url, headers } = self else { return Ok(None) };
        Ok(Some(Client::new(http_client(url, POLL_DEADLINE).await?, url.clone(), headers.clone())))
    }

    /// Gives a task its first messages.
    pub async fn start(
        &self,
        options: &AsyncSubagentOptions,
        thread: ThreadId,
        messages: Vec<Arc<Message>>,
        runtime: &Runtime,
    ) -> Result<Task, String> {
        let new_task = |run| Task::new(thread, run, &options.name, options.notify_parent);
        match (self, messages.last()) {
            (Self::A2a(agent), Some(message)) => {
                let work = agent.send(None, message).await?;
                Ok(new_task(work.run()).with_a2a(work))
            }
            _ => self.send(options, thread, messages, runtime).await.map(new_task),
        }
    }

    /// Starts a run on a task's thread, and the thread too if it is new.
    pub async fn send(
        &self,
        options: &AsyncSubagentOptions,
        thread: ThreadId,
        messages: Vec<Arc<Message>>,
        runtime: &Runtime,
    ) -> Result<RunId, String> {
        let (metadata, strategy) = (metadata(options, runtime.run())?, Strategy::from(options.update_strategy));
        let webhook = options.webhook.as_ref().map(|url| url.expose().to_owned());
        let Some(client) = self.client().await? else {
            let started_by = runtime.run().spec.options.started_by.clone();
            // Every task stays under the budgets that its parent shares, or it could start one to get out of them.
            let parent_budgets = match options.shares_budget {
                true => runtime.budgets_for_task(),
                false => runtime.run().spec.options.parent_budgets.clone(),
            };
            let mut spec = RunSpec { metadata, ..local_spec(options, runtime).await? };
            spec.options =
                RunOptions { strategy, webhook, started_by, parent_budgets, resumable: true, ..spec.options };
            let input =
                Update { messages: messages.into_iter().map(MessageChange::Put).collect(), ..Update::default() };
            let run = NewRun { if_missing: IfMissing::Create, ..NewRun::new(thread, spec, InputKind::Input(input)) };
            let id = run.id;
            runtime.add_effect(Effect::StartRun(run.into()));
            return Ok(id);
        };
        let messages: Vec<_> = messages.iter().map(|message| wire::Message::from(&**message)).collect();
        let mut run = json!({
            "assistant_id": options.graph(),
            "input": { "messages": messages },
            "metadata": metadata,
            "multitask_strategy": strategy,
        });
        webhook.into_iter().for_each(|url| run["webhook"] = url.into());
        let key = runtime.idempotency_key().map(|key| key.to_string());
        client.create_thread(thread, &metadata).await.map_err(told)?;
        Ok(client.create_run(thread, &run, key.as_deref()).await.map_err(told)?.run_id)
    }

    /// Stops a task's runs. A question that it has open is dropped, so that no late answer revives it.
    pub async fn cancel(
        &self,
        options: &AsyncSubagentOptions,
        task: &Task,
        standing: &Standing,
        runtime: &Runtime,
    ) -> Result<(), String> {
        if let Some((agent, work)) = self.a2a_work(task)? {
            return agent.cancel(work).await;
        }
        let thread = task.record.thread_id;
        let is_waiting = !standing.newest.status.is_at_work() && !standing.interrupts.is_empty();
        let Some(client) = self.client().await? else {
            runtime.add_effect(Effect::CancelRuns(thread));
            // One that is at work may have a wait open too, whose resolution would start it again.
            let state = runtime.services().state_of(&runtime.run().owner, thread).await.map_err(told)?;
            if state.is_some_and(|state| !state.waits.is_empty()) {
                let run = NewRun::new(thread, local_spec(options, runtime).await?, InputKind::Drop(Update::default()));
                runtime.add_effect(Effect::StartRun(run.into()));
            }
            return Ok(());
        };
        // Newest first, so that no queued run starts when the one before it stops.
        for attempt in [&standing.newest].into_iter().chain(&standing.earlier).filter(|run| run.status.is_at_work()) {
            match client.cancel(thread, attempt.run).await {
                Ok(()) | Err(ClientError::Refused { status: StatusCode::NOT_FOUND, .. }) => {}
                Err(error) => return Err(told(error)),
            }
        }
        if is_waiting {
            let run = json!({ "assistant_id": options.graph(), "command": { "goto": "__end__" } });
            client.create_run(thread, &run, None).await.map_err(told)?;
        }
        Ok(())
    }

    pub async fn standing(&self, task: &Task, runtime: &Runtime) -> Result<Standing, String> {
        let reading = tokio::time::timeout(POLL_DEADLINE, self.read(task, runtime));
        reading.await.map_err(|_| "the task's server did not answer in time".to_owned())?
    }

    /// `None` if the task is on a thread.
    pub fn a2a_work<'a>(&'a self, task: &'a Task) -> Result<Option<(&'a A2aAgent, &'a A2aWork)>, String> {
        match (self, &task.a2a) {
            (Self::A2a(agent), Some(work)) => Ok(Some((agent, work))),
            (Self::Local | Self::Remote { .. }, None) => Ok(None),
            _ => Err("its subagent's `protocol` has changed since it was started".to_owned()),
        }
    }

    async fn read(&self, task: &Task, runtime: &Runtime) -> Result<Standing, String> {
        if let Some((agent, work)) = self.a2a_work(task)? {
            return agent.standing(work).await;
        }
        let (client, thread) = (self.client().await?, task.record.thread_id);
        let (services, owner) = (runtime.services(), &runtime.run().owner);
        let runs = match &client {
            None => services.runs_on(owner, thread, RUNS_READ).await.map_err(told)?.iter().map(Into::into).collect(),
            Some(client) => match client.runs(thread, RUNS_READ).await {
                Err(ClientError::Refused { status: StatusCode::NOT_FOUND, .. }) => Vec::new(),
                runs => runs.map_err(told)?,
            },
        };
        let mut attempts = runs.into_iter().map(|run: wire::Run| Attempt {
            run: run.run_id,
            status: run.status.into(),
            error: run.error.map(|failure| failure.message),
        });
        let (messages, interrupts) = Default::default();
        let Some(newest) = attempts.next() else {
            let error = Some("the task's thread or run has been deleted".to_owned());
            let newest = Attempt { run: task.record.run_id, status: Status::Error, error };
            return Ok(Standing { newest, earlier: Vec::new(), messages, interrupts });
        };
        let mut standing = Standing { newest, earlier: attempts.collect(), messages, interrupts };
        let has_ended = |run: &Attempt| task.has_superseded(run.run) && !run.status.is_at_work();
        if standing.newest.status.is_at_work() && !standing.earlier.iter().any(has_ended) {
            return Ok(standing);
        }
        if let Some(client) = client {
            let state = client.state(thread).await.map_err(told)?;
            standing.messages = state.messages().cloned().collect();
            standing.interrupts = state.interrupts;
        } else if let Some(state) = services.state_of(owner, thread).await.map_err(told)? {
            standing.messages = state.agent.messages.to_vec();
            standing.interrupts = state.waits.iter().map(|(_, wait)| json!(wire::Interrupt::from(wait))).collect();
        }
        Ok(standing)
    }
}

fn check_protocol(options: &AsyncSubagentOptions) -> Result<(), OptionFault> {
    if options.protocol == SubagentProtocol::Langgraph {
        let missing = || OptionFault::new("", "`graph_id` is missing; give an agent's name or an assistant's id");
        return options.graph_id.as_ref().map(drop).ok_or_else(missing);
    }
    let unfit = [
        ("graph_id", options.graph_id.is_some()),
        ("webhook", options.webhook.is_some()),
        ("update_strategy", options.update_strategy != UpdateStrategy::Interrupt),
        ("mode", options.mode != SubagentMode::Isolated),
    ];
    match unfit.into_iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(OptionFault::new(key, "A2A has nothing for this; remove it")),
        None if options.url.is_none() => {
            Err(OptionFault::new("protocol", "an A2A agent is on another server; add its `url`"))
        }
        None => Ok(()),
    }
}

fn told(error: impl ToString) -> String {
    error.to_string()
}

fn metadata(options: &AsyncSubagentOptions, parent: &RunInfo) -> Result<Object, String> {
    let depth = parent.spec.metadata.get(DEPTH_KEY).and_then(Value::as_u64).unwrap_or(0);
    if depth >= MAX_DEPTH {
        return Err(format!("tasks are already nested {MAX_DEPTH} deep, so do this one yourself"));
    }
    let entries = [
        ("subagent_name", Some(json!(options.name))),
        (RunSpec::PARENT_THREAD, Some(json!(parent.thread_id))),
        (RunSpec::PARENT_ASSISTANT, options.notify_parent.then(|| json!(parent.spec.assistant_id))),
        (DEPTH_KEY, Some(json!(depth + 1))),
    ];
    Ok(entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
}

/// A run of the subagent, with the parent's context over its own, and its claims.
async fn local_spec(options: &AsyncSubagentOptions, runtime: &Runtime) -> Result<RunSpec, String> {
    let found = runtime.services().assistant(&runtime.run().owner, options.graph()).await.map_err(told)?;
    let mut spec = found.ok_or_else(|| format!("this server has no assistant `{}`", options.graph()))?;
    let mut inherited = runtime.services().sealed(runtime.context()).map_err(told)?;
    // The user picked it among the parent's.
    if !runtime.services().offers_model(&spec.agent, &inherited) {
        inherited.shift_remove("model");
    }
    spec.context.extend(inherited);
    spec.claims.clone_from(&runtime.run().spec.claims);
    Ok(spec)
}
