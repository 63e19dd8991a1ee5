//! What a parent knows of a task, and what it has yet to be told.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AsyncSubagents, a2a::A2aWork};
use crate::{
    agent::Runtime,
    base::{MessageId, RunId, ThreadId, Timestamp, escape_markup},
    domain::RunStatus,
    thread::{AgentState, KeyChange, Message, NOTICE_MARK, Reducer, last_answer},
    wire::Time,
};

/// Whole tasks, by id. The public key only mirrors this one, so that no client can plant an id and
/// have the server read another server's thread with its own credentials.
const PRIVATE_KEY: &str = "_async_tasks";
const MAX_RESULT_CHARS: usize = 80_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Pending,
    Running,
    /// For a person, who answers on the task's thread.
    Waiting,
    Success,
    Error,
    Timeout,
    Cancelled,
}

impl Status {
    pub fn is_at_work(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    pub fn is_over(self) -> bool {
        !self.is_at_work() && self != Self::Waiting
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Success => "success",
            Self::Error => "error",
            Self::Timeout => "timeout",
            Self::Cancelled => "cancelled",
        }
    }
}

impl From<RunStatus> for Status {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Pending => Self::Pending,
            RunStatus::Running => Self::Running,
            RunStatus::Success => Self::Success,
            RunStatus::Error => Self::Error,
            RunStatus::Timeout => Self::Timeout,
            RunStatus::Interrupted => Self::Cancelled,
        }
    }
}

/// An entry of `async_tasks`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub task_id: ThreadId,
    pub agent_name: String,
    pub thread_id: ThreadId,
    pub run_id: RunId,
    pub status: Status,
    pub created_at: Time,
    pub last_checked_at: Time,
    pub last_updated_at: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    pub record: Record,
    notifies: bool,
    /// The latest run whose end the parent knows of.
    told: Option<RunId>,
    /// Runs that an update overtook before the parent knew their end, each with that update's message.
    superseded: Vec<(RunId, MessageId)>,
    /// Set if an A2A agent does the work. The task then has no thread, and its runs are stand-ins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub a2a: Option<A2aWork>,
}

/// One run on a task's thread.
#[derive(Debug, Clone)]
pub(super) struct Attempt {
    pub run: RunId,
    pub status: Status,
    pub error: Option<String>,
}

/// A task's thread, just now.
#[derive(Debug)]
pub(super) struct Standing {
    /// A task follows its thread's newest run, since a person's decision goes on in a new one.
    pub newest: Attempt,
    pub earlier: Vec<Attempt>,
    /// This and the interrupts are read only when a run has ended.
    pub messages: Vec<Arc<Message>>,
    pub interrupts: Vec<Value>,
}

impl Standing {
    pub fn status(&self) -> Status {
        let is_unattended =
            |interrupt: &Value| matches!(interrupt["value"]["type"].as_str(), Some("timer" | "callback"));
        if self.newest.status.is_at_work() || self.interrupts.is_empty() {
            self.newest.status
        } else if self.newest.status == Status::Success && self.interrupts.iter().all(is_unattended) {
            Status::Running
        } else {
            Status::Waiting
        }
    }

    /// As `check_async_task` gives it: a field's name and its value.
    pub fn detail(&self) -> Option<(&'static str, Value)> {
        match self.status() {
            Status::Waiting => Some(("interrupts", self.interrupts.clone().into())),
            Status::Running => None,
            _ => detail(&self.newest, &self.messages),
        }
    }
}

fn detail(attempt: &Attempt, messages: &[Arc<Message>]) -> Option<(&'static str, Value)> {
    match attempt.status {
        Status::Success => Some(("result", last_answer(messages).into())),
        Status::Error | Status::Timeout => {
            Some(("error", attempt.error.as_deref().unwrap_or("no cause is known").into()))
        }
        _ => None,
    }
}

impl Task {
    pub fn new(thread: ThreadId, run: RunId, agent_name: &str, notifies: bool) -> Self {
        let now = Time(Timestamp::now());
        let record = Record {
            task_id: thread,
            agent_name: agent_name.to_owned(),
            thread_id: thread,
            run_id: run,
            status: Status::Running,
            created_at: now,
            last_checked_at: now,
            last_updated_at: now,
        };
        Self { record, notifies, told: None, superseded: Vec::new(), a2a: None }
    }

    pub fn with_a2a(self, work: A2aWork) -> Self {
        Self { a2a: Some(work), ..self }
    }

    /// Whether the parent knows of the end of this run.
    pub fn has_told(&self, run: RunId) -> bool {
        self.told == Some(run)
    }

    pub fn all(runtime: &Runtime) -> Vec<Self> {
        runtime.read(|state| Self::all_in(state).collect())
    }

    /// A client that removes a task from `async_tasks` makes the agent forget it.
    fn all_in(state: &AgentState) -> impl Iterator<Item = Self> {
        let is_listed = |id: &String| state.keys.get(AsyncSubagents::KEY).is_some_and(|tasks| tasks.get(id).is_some());
        let tasks = state.private.get(PRIVATE_KEY).and_then(Value::as_object).into_iter().flatten();
        tasks.filter(move |(id, _)| is_listed(id)).filter_map(|(_, task)| Self::deserialize(task).ok())
    }

    pub fn save(&self, runtime: &Runtime) {
        let id = self.record.task_id.to_string();
        runtime.change_key(KeyChange::public(AsyncSubagents::KEY, Reducer::Merge, json!({ &id: self.record })));
        runtime.change_key(KeyChange::private(PRIVATE_KEY, Reducer::Merge, json!({ id: self })));
    }

    /// Whether it may yet bring news.
    pub fn is_watched(&self) -> bool {
        self.notifies && !(self.is_settled() && self.superseded.is_empty())
    }

    /// It is over, and the parent knows.
    pub fn is_settled(&self) -> bool {
        self.record.status.is_over() && self.told == Some(self.record.run_id)
    }

    pub fn has_superseded(&self, run: RunId) -> bool {
        self.superseded.iter().any(|(superseded, _)| *superseded == run)
    }

    pub fn follow(&mut self, run: RunId, status: Status) {
        if (self.record.run_id, self.record.status) != (run, status) {
            let now = Time(Timestamp::now());
            self.record =
                Record { run_id: run, status, last_checked_at: now, last_updated_at: now, ..self.record.clone() };
        }
    }

    /// The parent now knows how the run that it follows stands, so its end is no news.
    pub fn acknowledge(&mut self) {
        if !self.record.status.is_at_work() {
            self.told = Some(self.record.run_id);
        }
    }

    pub fn supersede(&mut self, by: RunId, message: MessageId) {
        if self.notifies && self.told != Some(self.record.run_id) {
            self.superseded.push((self.record.run_id, message));
        }
        self.follow(by, Status::Running);
    }

    pub fn cancel(&mut self) {
        self.follow(self.record.run_id, Status::Cancelled);
        self.superseded.clear();
        self.acknowledge();
    }

    pub fn take_news(&mut self, standing: Standing) -> Vec<News> {
        let mut news = Vec::new();
        for (run, update) in std::mem::take(&mut self.superseded) {
            match standing.earlier.iter().find(|attempt| attempt.run == run) {
                Some(attempt) if attempt.status.is_at_work() => self.superseded.push((run, update)),
                Some(attempt) if attempt.status != Status::Cancelled => {
                    let end = standing.messages.iter().position(|message| message.id == update);
                    let detail = detail(attempt, &standing.messages[..end.unwrap_or(standing.messages.len())]);
                    news.push(News { task: self.clone(), status: attempt.status, detail, superseded: true });
                }
                // The update stopped it, as the parent meant it to.
                _ => {}
            }
        }
        let status = standing.status();
        // Going from queued to running is not worth an entry in the parent's journal.
        if !(status.is_at_work() && self.record.status.is_at_work()) {
            self.follow(standing.newest.run, status);
        }
        if !status.is_at_work() && self.told != Some(standing.newest.run) {
            news.push(News { task: self.clone(), status, detail: standing.detail(), superseded: false });
            self.acknowledge();
        }
        news
    }
}

/// Whether the end of a run on a task's thread is something that this parent has yet to be told.
pub(crate) fn is_news(parent: &AgentState, thread: ThreadId, run: RunId) -> bool {
    let task = Task::all_in(parent).find(|task| task.record.task_id == thread);
    task.is_some_and(|task| task.is_watched() && task.told != Some(run))
}

pub(super) struct News {
    task: Task,
    status: Status,
    detail: Option<(&'static str, Value)>,
    superseded: bool,
}

impl News {
    pub fn notice(&self) -> Message {
        let (Record { task_id, agent_name, .. }, status) = (&self.task.record, self.status.name());
        let remark = match self.status {
            _ if self.superseded => " It is about earlier work, which your update has superseded.",
            Status::Waiting if self.task.a2a.is_some() => {
                " If it asks something that you know, answer with `update_async_task`."
            }
            Status::Waiting => " The user must answer on the task's thread. You cannot.",
            _ => "",
        };
        let detail = self.detail.iter().map(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("<{name}>{}</{name}>\n", escape_markup(&shortened(text)))
        });
        Message::human(format!(
            "{NOTICE_MARK} This is an automatic notice about a background task.{remark}\n\
             <task id=\"{task_id}\" agent=\"{}\" status=\"{status}\">\n{}</task>",
            escape_markup(agent_name),
            detail.collect::<String>(),
        ))
    }
}

fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_RESULT_CHARS) {
        text.replace_range(end.., "\n[Cut short. `check_async_task` gives all of it.]");
    }
    text
}
