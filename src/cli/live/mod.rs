//! `harnessd check --live`: a few real calls that prove a setup.

mod probes;

use std::{
    fmt,
    io::{self, Write, stdout},
};

use futures_util::{FutureExt, StreamExt, stream};

use crate::{
    base::{Owner, RunId, ThreadId},
    compile::{Registry, ResolvedModel},
    config::{Config, Located},
    domain::{RunInfo, RunSpec},
    tools::McpServerOptions,
};

/// How many models and servers are tried side by side.
const AT_ONCE: usize = 4;
const NAMES_SHOWN: usize = 8;

/// What one probe found.
enum Finding {
    Works(String),
    Skipped(String),
    /// Runs will work, but not as well as they could.
    Doubtful(String, &'static str),
    /// With what failed, and the remedy.
    Failed(String, &'static str),
}

/// The findings about one model or server, each under its probe's name.
struct Report {
    subject: String,
    findings: Vec<(&'static str, Finding)>,
}

/// Prints the findings, and says whether nothing failed.
pub(super) async fn check(config: &Config, registry: &Registry) -> io::Result<bool> {
    let models: Vec<_> =
        registry.models.iter().filter(|it| it.spec.provider != "scripted" && it.settings.steps.is_none()).collect();
    let servers = config.mcp_servers.iter().filter(|(_, options)| !options.disabled);
    let mut out = stdout();
    writeln!(out, "\nThis will spend tokens: up to about 20,000 for each model, of which there are {}.", models.len())?;
    let of_models = models.into_iter().map(|model| try_model(model, config).boxed_local());
    let of_servers = servers.map(|(name, options)| try_server(name, options).boxed_local());
    let (mut reports, mut failures) = (stream::iter(of_models.chain(of_servers)).buffered(AT_ONCE), 0);
    while let Some(Report { subject, findings }) = reports.next().await {
        writeln!(out, "\n{subject}")?;
        for (probe, finding) in &findings {
            writeln!(out, "  {probe:<17}  {finding}")?;
        }
        failures += findings.iter().filter(|(_, finding)| matches!(finding, Finding::Failed(..))).count();
    }
    match failures {
        0 => writeln!(out, "\nNo live check failed.")?,
        _ => writeln!(out, "\n{failures} of the live checks failed.")?,
    }
    Ok(failures == 0)
}

async fn try_model(model: &ResolvedModel, config: &Config) -> Report {
    let findings = match config.providers.get(&model.spec.provider).is_some_and(|provider| provider.varies_by_run()) {
        true => vec![("text", Finding::Skipped("its provider's key or headers come from each run".into()))],
        false => probes::run_all(model).await,
    };
    Report { subject: model.spec.to_string(), findings }
}

async fn try_server(name: &Located<String>, options: &McpServerOptions) -> Report {
    let subject = format!("MCP server {name}");
    if options.oauth.is_some() {
        return Report { subject, findings: vec![("tools", Finding::Skipped("each person signs in to it".into()))] };
    }
    let finding = match options.try_listing(name, name.position().folder(), &anonymous_run()).await {
        Ok(tools) if tools.is_empty() => {
            Finding::Doubtful("it offers no tools".into(), "check the filters on its tools, and the server's own setup")
        }
        Ok(tools) => {
            let tools: Vec<_> = tools.iter().map(|tool| tool.name()).collect();
            let more = if tools.len() > NAMES_SHOWN { ", …" } else { "" };
            Finding::Works(format!("{}: {}{more}", tools.len(), tools[..tools.len().min(NAMES_SHOWN)].join(", ")))
        }
        Err(cause) => Finding::Failed(cause, "check its `command` and `env`, or its `url` and `headers`"),
    };
    Report { subject, findings: vec![("tools", finding)] }
}

/// For the names in a server's headers.
fn anonymous_run() -> RunInfo {
    let spec = RunSpec::of_agent("check");
    RunInfo { id: RunId::generate(), thread_id: ThreadId::generate(), owner: Owner::shared(), spec }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verdict, detail, remedy) = match self {
            Self::Works(detail) => ("ok", detail, None),
            Self::Skipped(why) => ("skipped", why, None),
            Self::Doubtful(what, remedy) => ("warning", what, Some(remedy)),
            Self::Failed(what, remedy) => ("FAILED", what, Some(remedy)),
        };
        // A provider's words must not break the line, or steer the terminal.
        write!(f, "{verdict:<7}  {}", detail.trim_end_matches('.').replace(char::is_control, " "))?;
        remedy.map_or(Ok(()), |remedy| write!(f, ". Remedy: {remedy}."))
    }
}
