//! Lists the agent's skills in its prompt, and holds back the tools that come with one until it is read.

mod catalog;
mod front_matter;
pub(super) mod manifest;
mod survey;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use catalog::{Catalog, Skill};
use serde_json::{Value, json};
pub(crate) use survey::SkillSurvey;

use super::filesystem::FileTool;
use crate::{
    agent::{Flow, Hook, Middleware, NextModel, NextTool, RunError, Runtime, ToolOutput},
    base::{Object, OptionFault},
    files::{FilePath, Files},
    model::ModelRequest,
    thread::{AgentState, KeyChange, Message, PromptSlot, Reducer, ToolCall},
};

/// The state key with the names of skills to put in the conversation.
const PINNED: &str = "pinned_skills";
/// The private key with the tools that each skill brings, by the path of its file.
const SKILL_TOOLS: &str = "_skill_tools";
/// Marks the message of a pinned skill with the path of its file.
const PINNED_FROM: &str = "pinned_skill";

/// An agent with this middleware needs `PromptSlot::Skills` among its prompt slots.
pub(crate) struct Skills {
    files: Arc<Files>,
    sources: Vec<FilePath>,
}

impl Skills {
    /// A fault's field is the index of its source.
    pub fn new(files: Arc<Files>, sources: &[String]) -> Result<Self, Vec<OptionFault>> {
        Ok(Self { files, sources: FilePath::parse_options(sources)? })
    }
}

#[async_trait]
impl Middleware for Skills {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeAgent]
    }

    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let catalog = Catalog::load(&self.files, runtime, &self.sources).await;
        catalog.warnings.iter().for_each(|warning| tracing::warn!(warning, "a skill needs attention"));
        runtime.set_prompt(PromptSlot::Skills, &catalog.prompt(&self.sources)).await;
        note_tools(&catalog, runtime);
        pin(&catalog, runtime);
        Ok(Flow::Continue)
    }

    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        let runtime = next.runtime();
        let SkillTools { released, withheld } = runtime.read(SkillTools::of);
        request
            .tools
            .retain(|tool| !withheld.contains(tool.name()) && !released.iter().any(|name| name == tool.name()));
        // Last, so that the tools before them stay the same bytes.
        request.tools.extend(released.iter().filter_map(|name| runtime.tools().spec(name)).cloned());
        next.run(request).await
    }

    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        let tools = next.runtime().tools();
        let SkillTools { withheld, .. } = next.runtime().read(SkillTools::of);
        if withheld.is_empty() || !withheld.contains(&call.name) && tools.spec(&call.name).is_some() {
            return next.run(call).await;
        }
        let offered: Vec<_> =
            tools.offered().map(|tool| tool.name()).filter(|name| !withheld.contains(*name)).collect();
        let (name, offered) = (call.name, offered.join(", "));
        Ok(ToolOutput::refusal(format!("There is no tool named `{name}`. The tools on offer are: {offered}.")))
    }
}

/// A run that resumes does not read the skills again, so what it needs of them is kept in the state.
fn note_tools(catalog: &Catalog, runtime: &Runtime) {
    let with_tools = catalog.skills.values().filter(|skill| !skill.manifest.include_tools.is_empty());
    let tools: Object = with_tools.map(|skill| (skill.path.to_string(), json!(skill.manifest.include_tools))).collect();
    let tools = if tools.is_empty() { Value::Null } else { tools.into() };
    if runtime.get(SKILL_TOOLS).unwrap_or_default() != tools {
        runtime.change_key(KeyChange::private(SKILL_TOOLS, Reducer::Replace, tools));
    }
}

fn pin(catalog: &Catalog, runtime: &Runtime) {
    let Some(Value::Array(names)) = runtime.get(PINNED) else { return };
    let mut seen = HashSet::new();
    let names = names.iter().filter_map(Value::as_str).filter(|name| seen.insert(*name));
    for Skill { path, manifest } in names.filter_map(|name| catalog.skills.get(name)) {
        let mut message =
            Message::human(format!("Follow the skill `{}`, from {path}:\n\n{}", manifest.name, manifest.body));
        message.extra.insert(PINNED_FROM.to_owned(), path.to_string().into());
        runtime.put_message(message);
    }
    runtime.change_key(KeyChange::public(PINNED, Reducer::Replace, Value::Null));
}

/// The tools that skills name in `include_tools`.
#[derive(Default)]
struct SkillTools {
    /// Those of skills that are in the model's view.
    released: Vec<String>,
    withheld: HashSet<String>,
}

impl SkillTools {
    fn of(state: &AgentState) -> Self {
        let mut tools = Self::default();
        let Some(Value::Object(by_skill)) = state.private.get(SKILL_TOOLS) else { return tools };
        let cutoff = state.summary.as_ref().map_or(0, |summary| summary.cutoff);
        let in_view = files_shown(state.messages.get(cutoff..).unwrap_or_default());
        for (path, names) in by_skill {
            // Without the file tools, no skill could be read.
            let names = names.as_array().into_iter().flatten().filter_map(Value::as_str);
            for name in names.filter(|name| FileTool::named(name).is_none()).map(str::to_owned) {
                if !in_view.contains(path) {
                    tools.withheld.insert(name);
                } else if !tools.released.contains(&name) {
                    tools.released.push(name);
                }
            }
        }
        tools.withheld.retain(|name| !tools.released.contains(name));
        tools
    }
}

/// The files that these messages show, because they were read or pinned.
fn files_shown(messages: &[Arc<Message>]) -> HashSet<String> {
    let (mut shown, mut calls) = (HashSet::new(), &[][..]);
    for message in messages {
        if let Some(answer) = message.answer() {
            let is_read = |call: &&ToolCall| call.id == answer.call && call.name == FileTool::Read.name();
            let read = calls.iter().find(is_read).filter(|_| !answer.failed);
            shown.extend(read.and_then(|call| FileTool::Read.path(&call.args).ok()).map(String::from));
        } else if message.generation().is_some() {
            calls = message.calls();
        } else {
            shown.extend(message.extra.get(PINNED_FROM).and_then(Value::as_str).map(str::to_owned));
        }
    }
    shown
}
