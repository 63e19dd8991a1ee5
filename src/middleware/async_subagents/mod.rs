//! Subagents that work in the background, each task on a thread of its own.

mod a2a;
mod server;
mod task;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use task::is_news;

use self::{
    server::Server,
    task::{News, Standing, Task},
    tools::Verb,
};
use super::{Roster, SubagentMode};
use crate::{
    agent::{Flow, Hook, Middleware, RunError, Runtime, Schema, Tool},
    base::{OptionFault, Secret, is_default},
    domain::{BACKGROUND_TASKS_KEY, Strategy},
};

/// An agent that takes tasks in the background.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AsyncSubagentOptions {
    /// What its parent calls it.
    pub name: String,
    /// What it is for. Its parent chooses by this.
    pub description: String,
    /// The name of an agent, or the id of an assistant. An A2A agent has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub graph_id: Option<String>,
    /// The server that has it. Only a task on this server gets its parent's context. Default: this one.
    pub url: Option<Secret>,
    /// What the server at `url` speaks. Default: `langgraph`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: SubagentProtocol,
    /// Sent with every request to `url`.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// A URL that is sent each of its runs when it ends. For a task on this server, `webhooks.allow` must cover it. Not
    /// for an A2A agent.
    pub webhook: Option<Secret>,
    /// What `update_async_task` does to work in progress. Not for an A2A agent. Default: `interrupt`.
    #[serde(default)]
    pub update_strategy: UpdateStrategy,
    /// Tell the parent when a task ends or waits for a person. Default: true.
    #[serde(default = "notifies")]
    pub notify_parent: bool,
    /// Whether a task starts with its parent's conversation. Not for an A2A agent. Default: `isolated`.
    #[serde(default)]
    pub mode: SubagentMode,
    /// Its tasks' model calls, and those of tasks that they start, count against its parent's `tokens`, `cost` and
    /// `model_calls`. A task's notice does not renew that count, and ends any raise. Only for this server. Default:
    /// false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_budget: bool,
}

impl AsyncSubagentOptions {
    /// Empty for an A2A agent.
    pub fn graph(&self) -> &str {
        self.graph_id.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SubagentProtocol {
    /// The API that this server has.
    #[default]
    Langgraph,
    /// A2A 1.0. The agent's card is read once: at `url` if that ends in `.json`, or else at
    /// `/.well-known/agent-card.json` below it.
    A2a,
}

fn notifies() -> bool {
    true
}

/// What a follow-up does to work in progress.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UpdateStrategy {
    /// Stops it.
    #[default]
    Interrupt,
    /// Waits for it. A task takes one update for each reply.
    Enqueue,
}

impl From<UpdateStrategy> for Strategy {
    fn from(strategy: UpdateStrategy) -> Self {
        match strategy {
            UpdateStrategy::Interrupt => Self::Interrupt,
            UpdateStrategy::Enqueue => Self::Enqueue,
        }
    }
}

pub(crate) struct AsyncSubagent {
    options: AsyncSubagentOptions,
    server: Server,
    /// That of the agent that does the work, if it is one of this config.
    context_schema: Option<Schema>,
}

impl AsyncSubagent {
    pub fn new(options: &AsyncSubagentOptions, context_schema: Option<Schema>) -> Result<Self, OptionFault> {
        Ok(Self { options: options.clone(), server: Server::new(options)?, context_schema })
    }
}

#[derive(Clone)]
pub(crate) struct AsyncSubagents {
    subagents: Arc<[AsyncSubagent]>,
    /// How many unfinished tasks a thread may have.
    max_concurrent: usize,
}

impl AsyncSubagents {
    pub const KEY: &str = BACKGROUND_TASKS_KEY;

    pub fn new(subagents: Vec<AsyncSubagent>, max_concurrent: usize) -> Self {
        Self { subagents: subagents.into(), max_concurrent }
    }

    fn subagent(&self, name: &str) -> Result<&AsyncSubagent, String> {
        self.subagents.iter().find(|subagent| subagent.options.name == name).ok_or_else(|| {
            let valid: Vec<_> = self.subagents.iter().map(|subagent| subagent.options.name.as_str()).collect();
            format!("There is no async subagent named `{name}`. Use one of: {}.", valid.join(", "))
        })
    }

    fn roster(&self) -> Roster {
        let mut roster = Roster::default();
        for AsyncSubagent { options, .. } in self.subagents.iter() {
            roster.add(&options.name, &options.description, options.mode);
        }
        roster
    }

    async fn standing(&self, task: &Task, runtime: &Runtime) -> Result<Standing, String> {
        self.subagent(&task.record.agent_name)?.server.standing(task, runtime).await
    }

    /// Gives the agent a message for each thing that has become of its tasks, and says if there was any.
    async fn deliver_news(&self, runtime: &Runtime) -> bool {
        let watched: Vec<_> = Task::all(runtime).into_iter().filter(Task::is_watched).collect();
        let standings = join_all(watched.iter().map(|task| self.standing(task, runtime))).await;
        let mut news: Vec<News> = Vec::new();
        for (before, standing) in watched.into_iter().zip(standings) {
            let mut task = before.clone();
            match standing {
                Ok(standing) => news.extend(task.take_news(standing)),
                Err(cause) => tracing::warn!(task = %task.record.task_id, cause, "could not poll a background task"),
            }
            if task != before {
                task.save(runtime);
            }
        }
        news.iter().for_each(|news| runtime.put_message(news.notice()));
        !news.is_empty()
    }
}

#[async_trait]
impl Middleware for AsyncSubagents {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeModel, Hook::AfterAgent]
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Verb::ALL.into_iter().map(|verb| verb.tool(self.clone())).collect()
    }

    async fn before_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        self.deliver_news(runtime).await;
        Ok(Flow::Continue)
    }

    async fn after_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        Ok(if self.deliver_news(runtime).await { Flow::Model } else { Flow::Continue })
    }
}
