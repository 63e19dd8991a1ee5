//! `harnessd test`: cases written in YAML, run against the compiled agents by a node of their own.

mod case;
mod comparison;
mod expectations;
mod from_thread;
mod judge;
mod mocks;
mod patterns;
mod report;
mod runner;
mod vacuous_checks;
mod waits;

use std::{
    io::stdout,
    num::NonZeroU32,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, anyhow, ensure};
use clap::Args;

use self::report::CaseReport;
use super::{ConfigPath, terminal::Remote};
use crate::{
    base::ThreadId,
    compile::{self, Extensions},
};

#[derive(Args)]
pub(super) struct Options {
    /// Files of cases, or folders of them [default: the folder `cases` beside the config].
    cases: Vec<PathBuf>,
    /// Run only the cases whose names contain this.
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Run each case this many times.
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// The share of those runs that must pass, above 0 and up to 1.
    #[arg(long, value_name = "SHARE", default_value = "1", value_parser = share)]
    pass_rate: f64,
    /// Also write the results to this file, as JUnit XML.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Run nothing, and write a case from this thread of a running server.
    #[arg(long, value_name = "ID", conflicts_with_all = ["cases", "only", "repeat", "pass_rate", "junit"])]
    from_thread: Option<ThreadId>,
    /// The file for that case, or `-` for standard output [default: a new one in `cases`].
    #[arg(long, value_name = "FILE", requires = "from_thread")]
    out: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigPath,
    #[command(flatten)]
    remote: Remote,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).ok_or("it must be above 0, and at most 1")
}

pub(super) async fn run(options: Options, extensions: &Extensions) -> anyhow::Result<ExitCode> {
    let path = options.config.config.as_deref();
    if let Some(thread) = options.from_thread {
        let in_usual_folder = || usual_folder(path.unwrap_or(Path::new("."))).join(format!("{thread}.yaml"));
        from_thread::write(&options.remote, thread, &options.out.unwrap_or_else(in_usual_folder)).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let (config, registry) = compile::load(path, extensions)?;
    let places = if options.cases.is_empty() { vec![usual_place(path)?] } else { options.cases };
    let mut cases = case::read(&places, &registry).map_err(|faults| anyhow!("the cases have {}", faults.listed()))?;
    cases.retain(|case| options.only.as_ref().is_none_or(|text| case.own.name.contains(text)));
    ensure!(!cases.is_empty(), "there are no cases to run");

    let mut reports = Vec::new();
    for case in &cases {
        let (began, mut outcomes) = (Instant::now(), Vec::new());
        for _ in 0..options.repeat.get() {
            let outcome = runner::run(case, &config, &registry, extensions).await;
            outcomes.push(outcome.with_context(|| case.own.name.clone())?);
        }
        let report = CaseReport::new(case, outcomes, options.pass_rate, began.elapsed());
        report.print(&mut stdout().lock())?;
        reports.push(report);
    }
    if let Some(file) = &options.junit {
        std::fs::write(file, report::junit(&reports)).with_context(|| format!("cannot write {}", file.display()))?;
    }
    report::print_total(&reports, &mut stdout().lock())?;
    Ok(if reports.iter().all(|report| report.has_passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn usual_folder(config: &Path) -> PathBuf {
    if config.is_dir() { config.join("cases") } else { config.with_file_name("cases") }
}

fn usual_place(config: Option<&Path>) -> anyhow::Result<PathBuf> {
    let folder = usual_folder(config.context("give `--config`, or the path of some cases")?);
    ensure!(folder.is_dir(), "there is no folder {}; put cases there, or give their path", folder.display());
    Ok(folder)
}
