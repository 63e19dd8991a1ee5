//! A case, as its file has it.

use std::{collections::BTreeMap, path::PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{expectations::Expectations, patterns::ArgumentPatterns};
use crate::{
    base::{Identity, Object, Seconds, Tenant, is_default},
    compile::Registry,
    config::{self, Either, Faults, Joined, Located, ModelChoice, Named, OneOrList},
    files::Shared,
    model::Step,
    thread::{Content, Party},
    wire::{InputFile, Label},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    cases: Vec<Case>,
}

/// A case of one turn has that turn's keys beside its own.
pub(super) type Case = Located<Joined<Setting, Turn>>;

/// What holds for all the turns of a case.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Setting {
    pub name: String,
    pub agent: Located<String>,
    pub user: Option<Identity>,
    pub tenant: Option<Tenant>,
    /// What that user's credential would say of them.
    #[serde(default)]
    pub claims: Object,
    /// The replies of each agent and subagent. Without it, they use their own models.
    pub script: Option<Named<Vec<Step>>>,
    #[serde(default)]
    pub tools: IndexMap<String, OneOrList<ToolResult, ToolResult>>,
    /// Those that its runs bring.
    pub client_tools: Option<Vec<Value>>,
    #[serde(default)]
    pub store: Vec<SeedItem>,
    /// The model that judges a `rubric`. Default: the agent's own.
    pub judge: Option<ModelChoice>,
    pub timeout: Option<Seconds>,
    #[serde(default)]
    pub turns: Vec<Located<Turn>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Turn {
    /// The user's message, or a run's whole input.
    pub input: Option<Either<String, Object>>,
    pub context: Option<Object>,
    #[serde(default)]
    pub decisions: Vec<Answer>,
    #[serde(default)]
    pub answers: Vec<AwaitedResult>,
    pub expect: Option<Expectations>,
    pub recorded: Option<Recorded>,
}

pub(super) type ToolResult = Either<String, Outside>;

/// What a call of a tool with outside effects gives.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Outside {
    /// It is only for a call that has these among its arguments.
    #[serde(default)]
    pub args: ArgumentPatterns,
    pub result: Option<Value>,
    /// A message's blocks, for a result that has images or files.
    pub content: Option<Content>,
    pub error: Option<String>,
    /// Those that the call writes.
    #[serde(default)]
    pub files: WrittenFiles,
    /// The tool is really called.
    #[serde(default)]
    pub real: bool,
}

/// By path, as a run's input has them.
pub(super) type WrittenFiles = BTreeMap<String, InputFile>;

/// An item that the store has from the start.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SeedItem {
    pub namespace: Vec<Label>,
    pub key: String,
    pub value: Object,
    /// As a store backend's `shared`.
    #[serde(default)]
    pub shared: Shared,
}

/// A call that must wait, and what it gets: exactly one of the four.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AwaitedResult {
    pub tool: String,
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The deadline comes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: bool,
    /// It stays open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leave: bool,
}

/// An approval that the agent must ask for, and its decision.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    pub tool: String,
    /// It is only for a request that has these among its arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub asked: ArgumentPatterns,
    pub r#type: AnswerKind,
    #[serde(skip_serializing_if = "is_default")]
    pub args: Option<Object>,
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_thread: bool,
    /// Default: someone who may decide.
    #[serde(skip_serializing)]
    pub by: Option<Party>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AnswerKind {
    Approve,
    Edit,
    Reject,
    Respond,
    /// Nobody answers in time.
    Timeout,
    /// It stays open.
    Leave,
}

/// What happened in a turn of a real thread.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Recorded {
    pub calls: Vec<RecordedCall>,
    /// `None` if the turn was cut short.
    #[serde(skip_serializing_if = "is_default")]
    pub reply: Option<String>,
    pub model_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// `None` unless it is whole.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
}

/// One that left the server has its result, or its error.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordedCall {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub args: Option<Object>,
    #[serde(skip_serializing_if = "is_default")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<Content>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: WrittenFiles,
}

pub(super) fn turns_of(case: &Case) -> Vec<&Turn> {
    if case.own.turns.is_empty() { vec![&case.rest] } else { case.own.turns.iter().map(|turn| &turn.value).collect() }
}

/// Those of each turn, and those that are about all its turns together.
pub(super) fn expectations_of(case: &Case) -> impl Iterator<Item = &Expectations> {
    let turns = case.own.turns.iter().map(|turn| &turn.value).chain([&case.rest]);
    turns.filter_map(|turn| turn.expect.as_ref())
}

pub(super) fn read(places: &[PathBuf], registry: &Registry) -> Result<Vec<Case>, Faults> {
    let mut faults = Faults::default();
    let files = places.iter().flat_map(|place| config::read_each::<File>(place, &mut faults));
    let cases: Vec<_> = files.flat_map(|file| file.cases).collect();
    for case in &cases {
        check_agents(&case.own, registry, &mut faults);
        check_turns(case, &mut faults);
        check_for_blanks(case, &mut faults);
        for item in case.own.store.iter().filter(|item| item.namespace.is_empty() || item.key.contains('\0')) {
            let fault = format!("the item {:?} needs a namespace, and a key without a NUL", item.key);
            faults.add(case.node.under("store").position(), fault);
        }
    }
    faults.or(cases)
}

fn check_agents(setting: &Setting, registry: &Registry, faults: &mut Faults) {
    let agents = registry.iter().flat_map(|known| known.explained.with_subagents());
    let (workflows, with_models): (Vec<_>, Vec<_>) = agents.partition(|agent| agent.design.program.is_some());
    let scriptable: IndexSet<_> = with_models.iter().map(|agent| agent.name.as_str()).collect();
    if registry.get(&setting.agent).is_none() {
        faults.unknown("agent", &setting.agent, registry.iter().map(|known| known.agent.name.as_str()));
    }
    for (name, _) in setting.script.iter().flat_map(Named::iter).filter(|(name, _)| !scriptable.contains(name.as_str()))
    {
        if workflows.iter().any(|workflow| workflow.name == name.value) {
            faults.add(name.position(), format!("`{name}` is a workflow, which has no model; script its subagents"));
        } else {
            faults.unknown("agent or subagent", name, scriptable.iter().copied());
        }
    }
}

/// `calls:` with its items commented out would check nothing, and look as if it allowed no call. `calls: []`
/// does say that, but the other lists check nothing when they are empty.
fn check_for_blanks(case: &Case, faults: &mut Faults) {
    let turns = case.own.turns.iter().map(|turn| &turn.node).chain([&case.node]);
    let checks = turns.filter_map(|turn| turn.get("expect")).flat_map(config::Node::entries);
    let is_blank = |(key, value): &&(config::Node, config::Node)| match key.text() {
        "error" => false,
        "includes" | "order" | "never" | "files" | "state" => value.items().is_empty() && value.entries().is_empty(),
        _ => value.is_null(),
    };
    for (key, _) in checks.filter(is_blank) {
        faults.add(
            key.position(),
            format!("`{}` has no value, and so checks nothing; give one, or remove it", key.text()),
        );
    }
}

fn check_turns(case: &Case, faults: &mut Faults) {
    let is_set = |key: &&str| case.node.get(key).is_some_and(|node| !node.is_null());
    if case.own.turns.is_empty() {
        for key in ["input", "expect"].into_iter().filter(|key| !is_set(key)) {
            faults.add(case.position(), format!("`{key}` is missing; add it, or list `turns`"));
        }
        return;
    }
    for key in ["input", "decisions", "answers", "recorded"].into_iter().filter(is_set) {
        faults.add(case.node.under(key).position(), format!("this case has `turns`, so move `{key}` into one of them"));
    }
    for turn in case.own.turns.iter().filter(|turn| turn.node.get("input").is_none_or(config::Node::is_null)) {
        faults.add(turn.position(), "`input` is missing; add it");
    }
}
