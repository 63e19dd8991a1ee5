//! The five tools with which an agent looks after its background tasks.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    AsyncSubagents, UpdateStrategy,
    a2a::{A2aAgent, A2aWork},
    server::Server,
    task::{Standing, Status, Task},
};
use crate::{
    agent::{Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::{MessageId, Object, ThreadId, Timestamp},
    files::Host,
    middleware::SubagentMode,
    model::ToolSpec,
    thread::{AgentState, Message, Role, ToolCall},
    wire::Time,
};

#[derive(Clone, Copy)]
pub(super) enum Verb {
    Start,
    Check,
    Update,
    Cancel,
    List,
}

impl Verb {
    pub const ALL: [Self; 5] = [Self::Start, Self::Check, Self::Update, Self::Cancel, Self::List];

    pub fn tool(self, middleware: AsyncSubagents) -> Arc<dyn Tool> {
        Arc::new(TaskTool { verb: self, middleware })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Start => "start_async_task",
            Self::Check => "check_async_task",
            Self::Update => "update_async_task",
            Self::Cancel => "cancel_async_task",
            Self::List => "list_async_tasks",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Start => {
                "Start a task in the background and get its id at once. Do not poll it: go on with other work or end \
                 your turn. Tasks may run side by side, and share no files with you, so give all that is needed in \
                 `description`. Keep task ids out of your replies to the user. The subagents:\n{available_agents}"
            }
            Self::Check => "Get a task's status now, and its result if it has one. Any earlier status is stale.",
            Self::Update => "Send a task further instructions. It keeps its id and its conversation.",
            Self::Cancel => "Stop a task that is no longer needed.",
            Self::List => "List your tasks, each with its status now.",
        }
    }

    fn parameters(self) -> Value {
        let required: &[&str] = match self {
            Self::Start => &["description", "subagent_type"],
            Self::Check | Self::Cancel => &["task_id"],
            Self::Update => &["task_id", "message"],
            Self::List => {
                let statuses = ["running", "pending", "waiting", "success", "error", "cancelled", "all"];
                return json!({ "type": "object", "properties": { "status_filter": { "type": "string", "enum": statuses } } });
            }
        };
        let properties: Object =
            required.iter().map(|name| ((*name).to_owned(), json!({ "type": "string" }))).collect();
        json!({ "type": "object", "properties": properties, "required": required })
    }
}

struct TaskTool {
    verb: Verb,
    middleware: AsyncSubagents,
}

#[async_trait]
impl Tool for TaskTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(self.verb.name(), self.middleware.roster().fill(self.verb.description()), self.verb.parameters())
    }

    fn effect(&self) -> ToolEffect {
        let servers = || self.middleware.subagents.iter().map(|subagent| &subagent.server);
        let is_remote = servers().any(|server| !matches!(server, Server::Local));
        match self.verb {
            // An A2A agent need not notice that it has had a message before.
            Verb::Start | Verb::Update if servers().any(|server| matches!(server, Server::A2a(_))) => {
                ToolEffect::Unrepeatable
            }
            Verb::Start | Verb::Update | Verb::Cancel if is_remote => ToolEffect::Idempotent,
            _ => ToolEffect::Contained,
        }
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let text = |key| args.get(key).and_then(Value::as_str).unwrap_or_default();
        let middleware = &self.middleware;
        let result = match self.verb {
            Verb::Start => middleware.start(text("subagent_type"), text("description"), runtime).await,
            Verb::Check => middleware.check(text("task_id"), runtime).await,
            Verb::Update => middleware.update(text("task_id"), text("message"), runtime).await,
            Verb::Cancel => middleware.cancel(text("task_id"), runtime).await,
            Verb::List => Ok(middleware.list(text("status_filter"), runtime).await),
        };
        result.map(|value| ToolOutput::success(value.to_string())).map_err(ToolError::Failed)
    }
}

impl AsyncSubagents {
    async fn start(&self, name: &str, description: &str, runtime: &Runtime) -> Result<Value, String> {
        let subagent = self.subagent(name)?;
        runtime.check_context(subagent.context_schema.as_ref()).await.map_err(|fault| failed("started", &fault))?;
        self.check_room(runtime).await?;
        let options = &subagent.options;
        // A call that is sent again after a crash must find the thread that it made the first time.
        let thread = runtime.idempotency_key().map_or_else(ThreadId::generate, |key| ThreadId(key.0));
        let mut messages = if options.mode == SubagentMode::Fork { runtime.read(conversation) } else { Vec::new() };
        messages.push(once_only(options.mode.briefing(description), runtime).into());
        let task = subagent.server.start(options, thread, messages, runtime).await;
        task.map_err(|cause| failed("started", &cause))?.save(runtime);
        Ok(json!({ "task_id": thread, "status": Status::Running }))
    }

    /// Counts the starts before this one in the same reply too, since they run side by side.
    async fn check_room(&self, runtime: &Runtime) -> Result<(), String> {
        let ahead = calls_ahead(runtime, |call| call.name == Verb::Start.name());
        let mut open: Vec<_> = Task::all(runtime).into_iter().filter(|task| !task.record.status.is_over()).collect();
        if open.len() + ahead >= self.max_concurrent {
            let standings = join_all(open.iter().map(|task| self.standing(task, runtime))).await;
            let mut still_open = standings.into_iter().map(|now| !now.is_ok_and(|now| now.status().is_over()));
            open.retain(|_| still_open.next().unwrap_or(true));
        }
        if open.len() + ahead >= self.max_concurrent {
            return Err(failed("started", &format!("{} are unfinished, which is the limit", self.max_concurrent)));
        }
        Ok(())
    }

    async fn check(&self, id: &str, runtime: &Runtime) -> Result<Value, String> {
        let seen = find(id, runtime)?;
        let mut result = json!({ "status": Status::Cancelled, "thread_id": seen.record.thread_id });
        if seen.is_settled() && seen.record.status == Status::Cancelled {
            return Ok(result);
        }
        let standing = self.standing(&seen, runtime).await.map_err(|cause| failed("checked", &cause))?;
        if let Some(mut task) = refreshed(&seen, &standing, runtime).await {
            task.acknowledge();
            task.save(runtime);
        }
        result["status"] = json!(standing.status());
        standing.detail().into_iter().for_each(|(name, value)| result[name] = value);
        Ok(result)
    }

    async fn update(&self, id: &str, text: &str, runtime: &Runtime) -> Result<Value, String> {
        let seen = find(id, runtime)?;
        let subagent = self.subagent(&seen.record.agent_name)?;
        let is_rival =
            |call: &ToolCall| call.name == Verb::Update.name() && call.args.get("task_id") == Some(&json!(id));
        let takes_one = subagent.options.update_strategy == UpdateStrategy::Enqueue || seen.a2a.is_some();
        if takes_one && !is_first(runtime, is_rival) {
            return Err(failed("updated", "it takes one update per reply, so send this in your next"));
        }
        let message = Arc::new(once_only(Message::human(text), runtime));
        if let Some(on_a2a) = subagent.server.a2a_work(&seen).map_err(|cause| failed("updated", &cause))? {
            return self.update_a2a(&seen, on_a2a, &message, runtime).await.map_err(|cause| failed("updated", &cause));
        }
        let run = subagent.server.send(&subagent.options, seen.record.thread_id, vec![message.clone()], runtime).await;
        let run = run.map_err(|cause| failed("updated", &cause))?;
        let mut task = locked(id, runtime).await?;
        task.supersede(run, message.id.clone());
        task.save(runtime);
        Ok(json!({ "task_id": id, "status": Status::Running }))
    }

    /// Only the newest work of an A2A agent is followed, so an end of the old that is still news comes with the result.
    async fn update_a2a(
        &self,
        seen: &Task,
        (agent, work): (&A2aAgent, &A2aWork),
        message: &Message,
        runtime: &Runtime,
    ) -> Result<Value, String> {
        let (id, before) = (seen.record.task_id, self.standing(seen, runtime).await?);
        let work = agent.send(Some((work, before.status())), message).await?;
        let mut task = locked(&id.to_string(), runtime).await?;
        task.follow(work.run(), Status::Running);
        task.with_a2a(work).save(runtime);
        let mut result = json!({ "task_id": id, "status": Status::Running });
        if let Some((name, value)) =
            before.detail().filter(|_| before.status().is_over() && !seen.has_told(before.newest.run))
        {
            result[format!("earlier_{name}")] = value;
        }
        Ok(result)
    }

    async fn cancel(&self, id: &str, runtime: &Runtime) -> Result<Value, String> {
        let seen = find(id, runtime)?;
        let subagent = self.subagent(&seen.record.agent_name)?;
        let standing = self.standing(&seen, runtime).await.map_err(|cause| failed("cancelled", &cause))?;
        if standing.status().is_over() {
            let status = if seen.is_settled() { seen.record.status } else { standing.status() };
            return Ok(json!({ "task_id": id, "status": status, "note": "It had already ended." }));
        }
        let cancelled = subagent.server.cancel(&subagent.options, &seen, &standing, runtime).await;
        cancelled.map_err(|cause| failed("cancelled", &cause))?;
        let mut task = locked(id, runtime).await?;
        task.cancel();
        task.save(runtime);
        Ok(json!({ "task_id": id, "status": Status::Cancelled }))
    }

    async fn list(&self, filter: &str, runtime: &Runtime) -> Value {
        let tasks = Task::all(runtime);
        let read = async |task| if Task::is_settled(task) { None } else { Some(self.standing(task, runtime).await) };
        let standings = join_all(tasks.iter().map(read)).await;
        let mut rows = Vec::new();
        for (seen, standing) in tasks.iter().zip(standings) {
            let record = &seen.record;
            let mut row = json!({ "task_id": record.task_id, "agent": record.agent_name, "status": record.status });
            match standing {
                Some(Ok(standing)) => {
                    row["status"] = json!(standing.status());
                    refreshed(seen, &standing, runtime).await.inspect(|task| task.save(runtime));
                }
                Some(Err(cause)) => row["note"] = format!("This is the last status known: {cause}.").into(),
                None => {}
            }
            rows.extend((matches!(filter, "" | "all") || row["status"] == filter).then_some(row));
        }
        json!({ "tasks": rows })
    }
}

fn failed(verb: &str, cause: &str) -> String {
    format!("The task could not be {verb}: {cause}.")
}

fn find(id: &str, runtime: &Runtime) -> Result<Task, String> {
    let (id, tasks) = (id.trim().parse().ok(), Task::all(runtime));
    let task = tasks.into_iter().find(|task| Some(task.record.task_id) == id);
    task.ok_or_else(|| "You have no task with that id. `list_async_tasks` gives their ids.".to_owned())
}

/// A task, to be changed. The turn that orders file changes keeps sibling calls from undoing it.
async fn locked(id: &str, runtime: &Runtime) -> Result<Task, String> {
    runtime.lock_files().await;
    find(id, runtime)
}

/// A task brought up to date, unless a sibling call has changed it since it was `seen`.
async fn refreshed(seen: &Task, standing: &Standing, runtime: &Runtime) -> Option<Task> {
    let mut task = locked(&seen.record.task_id.to_string(), runtime).await.ok().filter(|task| task == seen)?;
    task.follow(standing.newest.run, standing.status());
    task.record.last_checked_at = Time(Timestamp::now());
    Some(task)
}

/// Gives a message an id that a second sending of this call repeats, so that a thread has it once.
fn once_only(message: Message, runtime: &Runtime) -> Message {
    let id = runtime.idempotency_key().map_or(message.id.clone(), |key| MessageId::from(key.to_string()));
    Message { id, ..message }
}

/// How many calls that `pick` picks come before this one in its reply and have no result yet.
fn calls_ahead(runtime: &Runtime, pick: impl Fn(&ToolCall) -> bool) -> usize {
    runtime.read_calls(|state| {
        let open = state.open.iter().flat_map(|open| open.unanswered()).map(|(_, call)| call);
        open.take_while(|call| Some(&call.id) != runtime.call_id()).filter(|call| pick(call)).count()
    })
}

fn is_first(runtime: &Runtime, pick: impl Fn(&ToolCall) -> bool) -> bool {
    let reply = runtime.reply();
    let first = reply.iter().flat_map(|reply| reply.calls()).find(|call| pick(call));
    first.is_none_or(|first| Some(&first.id) == runtime.call_id())
}

/// The conversation as the model sees it, up to the reply being answered.
fn conversation(state: &AgentState) -> Vec<Arc<Message>> {
    let end = state.open.as_ref().and_then(|open| state.position(&open.reply.id)).unwrap_or(state.messages.len());
    let start = state.summary.as_ref().map_or(0, |summary| summary.cutoff.min(end));
    let kept = state.summary.iter().map(|summary| &summary.message).chain(&state.messages[start..end]);
    kept.map(|message| {
        let mut message = Message::clone(message);
        // The task has another prompt, for which signed reasoning does not hold, and has spent nothing yet.
        if let Role::Ai(generation) = &mut message.role {
            (generation.reasoning, generation.usage) = (None, None);
        }
        message.into()
    })
    .collect()
}
