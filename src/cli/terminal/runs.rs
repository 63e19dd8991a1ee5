//! `harnessd runs`

use anyhow::Context;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{
    Remote,
    review::between,
    screen::{BOLD, DIM, PLAIN, RED, Screen, print},
};
use crate::{
    base::{RunId, Timestamp},
    wire::{self, Client, RunSummary, TimelineItem, Totals},
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, as the API gives it.
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// List runs, newest first. A partial cost has a `+`, and an unknown one is `?`.
    List(Filters),
    /// Show a run with its timeline, or one of its calls.
    Show {
        id: RunId,
        /// A call of the timeline, to show what it was sent and gave.
        call: Option<String>,
    },
}

#[derive(Args)]
struct Filters {
    #[arg(long, value_parser = ["pending", "running", "success", "error", "interrupted"])]
    status: Option<String>,
    /// Only those of this agent.
    #[arg(long)]
    agent: Option<String>,
    /// For an admin: only this person's.
    #[arg(long)]
    owner: Option<String>,
    /// The first day or time, such as 2026-01-31 or 2026-01-31T09:30:00Z.
    #[arg(long, value_name = "WHEN")]
    from: Option<String>,
    /// The last day, or the time that they are before.
    #[arg(long, value_name = "WHEN")]
    to: Option<String>,
    /// Only those that have feedback.
    #[arg(long)]
    has_feedback: bool,
    /// Only those whose feedback has at least this score.
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    min_score: Option<f64>,
    /// Only those whose feedback has at most this score.
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    max_score: Option<f64>,
    /// The most to list, up to 1000.
    #[arg(long, default_value_t = 20)]
    limit: usize,
    /// How many to skip.
    #[arg(long, default_value_t = 0)]
    offset: usize,
}

pub(in crate::cli) async fn run(Options { command, json, remote }: Options) -> anyhow::Result<()> {
    let work = async |client: &Client| match command {
        Command::List(filters) => list(client, filters, json).await,
        Command::Show { id, call } => show(client, id, call.as_deref(), json).await,
    };
    remote.with(work).await
}

async fn list(client: &Client, filters: Filters, json: bool) -> anyhow::Result<()> {
    let Filters { status, agent, owner, from, to, has_feedback, min_score, max_score, limit, offset } = filters;
    let given = [
        ("status", status),
        ("agent", agent),
        ("owner", owner),
        ("from", from),
        ("to", to),
        ("has_feedback", has_feedback.then(|| true.to_string())),
        ("min_score", min_score.map(|score| score.to_string())),
        ("max_score", max_score.map(|score| score.to_string())),
        ("limit", Some(limit.to_string())),
        ("offset", Some(offset.to_string())),
    ];
    let query: Vec<_> = given.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    let listed = client.search_runs(&query).await?;
    if json {
        return Ok(print(&json!(listed).to_string())?);
    }
    if listed.is_empty() {
        Screen::stderr().line(DIM, "There are none.");
        return Ok(());
    }
    let runs = listed.into_iter().map(read::<RunSummary>).collect::<anyhow::Result<Vec<_>>>()?;
    let row = |RunSummary { run, agent, duration, usage, feedback, .. }: &RunSummary| {
        [
            run.run_id.to_string(),
            name_of(run.status),
            between(run.created_at.0, Timestamp::now()),
            agent.clone(),
            duration.map(seconds).unwrap_or_default(),
            usage.map(|usage| usage.tokens.total_tokens.to_string()).unwrap_or_default(),
            usage.map(cost).unwrap_or_default(),
            feedback.as_ref().map(|feedback| feedback.score.to_string()).unwrap_or_default(),
            run.error.as_ref().map(|failure| failure.message.clone()).unwrap_or_default(),
        ]
    };
    let heading = ["ID", "STATUS", "AGE", "AGENT", "TOOK", "TOKENS", "COST", "SCORE", "ERROR"];
    Screen::stdout().table(heading, runs.iter().map(row));
    if runs.len() == limit {
        Screen::stderr().line(DIM, "There may be more; see --limit and --offset.");
    }
    Ok(())
}

async fn show(client: &Client, id: RunId, call: Option<&str>, json: bool) -> anyhow::Result<()> {
    let found = client.search_runs(&[("run_id", &id.to_string())]).await?.pop();
    let mut listed = found.with_context(|| format!("run `{id}` not found"))?;
    let summary: RunSummary = read(listed.clone())?;
    let thread = summary.run.thread_id;
    if let Some(call) = call {
        let call = client.call(thread, id, call).await?;
        return Ok(print(&if json { call.to_string() } else { format!("{call:#}") })?);
    }
    let mut usage = client.run_usage(thread, id).await?;
    if json {
        listed["timeline"] = usage["timeline"].take();
        return Ok(print(&listed.to_string())?);
    }
    let screen = Screen::stdout();
    show_summary(&screen, &summary, read(usage["total"].take())?);
    let timeline: Vec<TimelineItem> = read(usage["timeline"].take())?;
    if !timeline.is_empty() {
        screen.line(PLAIN, "");
        let heading = ["CALL", "KIND", "NAME", "AGENT", "STATUS", "TRIES", "TOOK", "TOKENS", "ERROR"];
        screen.table(heading, timeline.iter().map(timeline_row));
    }
    if usage["pruned"] == true {
        screen.line(DIM, "Pruning has dropped some of its calls.");
    }
    Ok(())
}

fn show_summary(screen: &Screen, summary: &RunSummary, total: Totals) {
    let RunSummary { run, agent, owner, tenant, duration, feedback, .. } = summary;
    screen.line(BOLD, &format!("Run {} on thread {}", run.run_id, run.thread_id));
    let tenant = tenant.as_ref().map(|tenant| format!(" of {tenant}")).unwrap_or_default();
    let fingerprint = run.fingerprint.as_ref().map(|fingerprint| format!(" ({fingerprint})")).unwrap_or_default();
    screen.line(PLAIN, &format!("{agent}{fingerprint}, for {owner}{tenant}, created {}", run.created_at.0));
    let took = duration.map(|duration| format!(" after {}", seconds(duration))).unwrap_or_default();
    let (input, output) = (total.tokens.input_tokens, total.tokens.output_tokens);
    screen
        .line(PLAIN, &format!("{}{took}: {input} tokens in, {output} out, cost {}", name_of(run.status), cost(total)));
    if summary.paused {
        screen.line(PLAIN, "It ended to wait. What resolves the wait starts another run.");
    }
    if let Some(failure) = &run.error {
        screen.line(RED, &format!("{}: {}", failure.error, failure.message));
    }
    if let Some(wire::Feedback { score, note, by, .. }) = feedback {
        screen.line(PLAIN, format!("Score {score} from {by}. {}", note.as_deref().unwrap_or_default()).trim_end());
    }
}

fn timeline_row(item: &TimelineItem) -> [String; 9] {
    [
        item.call_id.0.to_string(),
        item.purpose.map_or_else(|| name_of(item.kind), name_of),
        item.name.clone(),
        item.agent.clone(),
        name_of(item.status),
        item.attempts.to_string(),
        item.seconds.map(seconds).unwrap_or_default(),
        Some(item.tokens.total_tokens)
            .filter(|tokens| *tokens > 0)
            .map(|tokens| tokens.to_string())
            .unwrap_or_default(),
        item.error.clone().unwrap_or_default(),
    ]
}

fn read<T: serde::de::DeserializeOwned>(value: Value) -> anyhow::Result<T> {
    serde_json::from_value(value).context("the server's answer could not be read")
}

/// As the API spells it.
fn name_of(variant: impl serde::Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}

fn seconds(seconds: f64) -> String {
    format!("{seconds:.2}s")
}

/// A cost that is not whole has a `+`.
fn cost(totals: Totals) -> String {
    match (totals.cost_is_whole, totals.cost > 0.0) {
        (true, _) => format!("{:.4}", totals.cost),
        (false, true) => format!("{:.4}+", totals.cost),
        (false, false) => "?".to_owned(),
    }
}
