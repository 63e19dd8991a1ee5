//! `harnessd test`: cases written in YAML, run against the compiled agents by a node of their own.

mod expectations;
mod mocks;
mod runner;

use std::{
    io::{Write, stdout},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;

use self::expectations::Expectations;
use super::ConfigPath;
use crate::{
    base::{Identity, Object, Seconds, Tenant},
    compile::{self, Extensions, Registry},
    config::{self, Either, Faults, Located, Named},
    model::Step,
    thread::Party,
};

#[derive(Args)]
pub(super) struct Options {
    /// Files of cases, or folders of them [default: the folder `cases` beside the config].
    cases: Vec<PathBuf>,
    /// Run only the cases whose names contain this.
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    #[command(flatten)]
    config: ConfigPath,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    cases: Vec<Located<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    agent: Located<String>,
    /// The user's message, or a run's whole input.
    input: Either<String, Object>,
    #[serde(default)]
    context: Object,
    user: Option<Identity>,
    tenant: Option<Tenant>,
    /// What that user's credential would say of them.
    #[serde(default)]
    claims: Object,
    /// The replies of each agent and subagent. Without it, they use their own models.
    script: Option<Named<Vec<Step>>>,
    #[serde(default)]
    tools: IndexMap<String, Either<String, Outside>>,
    #[serde(default)]
    decisions: Vec<Answer>,
    #[serde(default)]
    answers: Vec<AwaitedResult>,
    timeout: Option<Seconds>,
    expect: Expectations,
}

/// What a call of a tool with outside effects gives.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Outside {
    error: Option<String>,
    /// The tool is really called.
    #[serde(default)]
    real: bool,
}

/// A call that must wait, and what it gets: exactly one of the three.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AwaitedResult {
    tool: String,
    result: Option<serde_json::Value>,
    error: Option<String>,
    /// The deadline comes.
    #[serde(default)]
    timeout: bool,
}

/// An approval that the agent must ask for, and its decision.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    tool: String,
    r#type: AnswerKind,
    args: Option<Object>,
    message: Option<String>,
    #[serde(default)]
    for_thread: bool,
    /// Default: someone who may decide.
    by: Option<Party>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AnswerKind {
    Approve,
    Edit,
    Reject,
    Respond,
    /// Nobody answers in time.
    Timeout,
}

pub(super) async fn run(options: Options, extensions: &Extensions) -> anyhow::Result<ExitCode> {
    let path = options.config.config.as_deref();
    let (config, registry) = compile::load(path, extensions)?;
    let places = if options.cases.is_empty() { vec![usual_place(path)?] } else { options.cases };
    let mut cases = read(&places, &registry).map_err(|faults| anyhow!("the cases have {}", faults.listed()))?;
    cases.retain(|case| options.only.as_ref().is_none_or(|text| case.name.contains(text)));
    ensure!(!cases.is_empty(), "there are no cases to run");

    let mut failed = 0;
    for case in &cases {
        let misses = runner::run(case, &config, &registry, extensions).await.with_context(|| case.name.clone())?;
        let mut out = stdout().lock();
        if misses.is_empty() {
            writeln!(out, "ok      {}", case.name)?;
        } else {
            failed += 1;
            writeln!(out, "FAILED  {} ({})", case.name, case.position())?;
            misses.iter().try_for_each(|miss| writeln!(out, "        {miss}"))?;
        }
    }
    writeln!(stdout(), "\n{} passed, {failed} failed", cases.len() - failed)?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn usual_place(config: Option<&Path>) -> anyhow::Result<PathBuf> {
    let config = config.context("give `--config`, or the path of some cases")?;
    let folder = if config.is_dir() { config.join("cases") } else { config.with_file_name("cases") };
    ensure!(folder.is_dir(), "there is no folder {}; put cases there, or give their path", folder.display());
    Ok(folder)
}

fn read(places: &[PathBuf], registry: &Registry) -> Result<Vec<Located<Case>>, Faults> {
    let mut faults = Faults::default();
    let files = places.iter().flat_map(|place| config::read_each::<File>(place, &mut faults));
    let cases: Vec<_> = files.flat_map(|file| file.cases).collect();
    let agents = registry.iter().flat_map(|known| known.explained.with_subagents());
    let (workflows, with_models): (Vec<_>, Vec<_>) = agents.partition(|agent| agent.design.program.is_some());
    let scriptable: IndexSet<_> = with_models.iter().map(|agent| agent.name.as_str()).collect();
    for case in &cases {
        if registry.get(&case.agent).is_none() {
            faults.unknown("agent", &case.agent, registry.iter().map(|known| known.agent.name.as_str()));
        }
        for (name, _) in case.script.iter().flat_map(Named::iter) {
            if scriptable.contains(name.as_str()) {
                continue;
            }
            if workflows.iter().any(|workflow| workflow.name == name.value) {
                faults
                    .add(name.position(), format!("`{name}` is a workflow, which has no model; script its subagents"));
            } else {
                faults.unknown("agent or subagent", name, scriptable.iter().copied());
            }
        }
    }
    faults.or(cases)
}
