//! `harnessd approvals`

use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Subcommand};
use serde_json::json;

use super::{
    Remote,
    follow::Followed,
    keyboard::Keyboard,
    review::{Reviewer, asker, between, show_request, standing},
    run,
    screen::{BOLD, DIM, PLAIN, Screen, print},
    transcript::in_brief,
};
use crate::{
    base::{Timestamp, WaitId},
    domain::WaitStatus,
    thread::Decision,
    wire::{self, Approval, Client, Decisions},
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
    /// List approvals, oldest first.
    List(Filters),
    /// Show an approval, with its arguments and diffs in full.
    Show { id: String },
    /// Let every call of an approval run.
    Approve(Verdict),
    /// Refuse every call of an approval.
    Reject {
        #[command(flatten)]
        verdict: Verdict,
        /// Tell the agent why.
        #[arg(long, short)]
        message: Option<String>,
    },
    /// Approve, edit, reject or respond to each call, at a prompt.
    Review {
        /// If absent, each pending approval in turn.
        id: Option<String>,
    },
}

#[derive(Args)]
struct Filters {
    #[arg(long, default_value = "pending", value_parser = ["pending", "decided", "expired", "abandoned", "all"])]
    status: String,
    /// Only those of this thread.
    #[arg(long, short, value_name = "ID")]
    thread: Option<String>,
    /// Only those of this agent.
    #[arg(long)]
    agent: Option<String>,
    /// Only those about this tool.
    #[arg(long)]
    tool: Option<String>,
    /// The most to list, up to 1000.
    #[arg(long, default_value_t = 100)]
    limit: usize,
}

#[derive(Args)]
struct Verdict {
    id: String,
    /// Follow the resumed run, and end as `harnessd run` does.
    #[arg(long)]
    wait: bool,
}

pub(in crate::cli) async fn run(Options { command, json, remote }: Options) -> anyhow::Result<ExitCode> {
    remote
        .with(async |client| {
            match command {
                Command::List(filters) => list(client, filters, json).await?,
                Command::Show { id } if json => print(&json!(client.approval(&id.into()).await?).to_string())?,
                Command::Show { id } => show(&client.approval(&id.into()).await?),
                Command::Review { .. } if json => anyhow::bail!("`review` talks with a person, so it has no `--json`"),
                Command::Review { id } => review(client, id.map(Into::into)).await?,
                Command::Approve(verdict) => return decide(client, verdict, Decision::Approve, json).await,
                Command::Reject { verdict, message } => {
                    return decide(client, verdict, Decision::Reject(message), json).await;
                }
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
}

async fn list(client: &Client, filters: Filters, json: bool) -> anyhow::Result<()> {
    let Filters { status, thread, agent, tool, limit } = filters;
    let given = [
        ("status", Some(status.clone())),
        ("thread_id", thread),
        ("agent", agent),
        ("tool", tool),
        ("limit", Some(limit.to_string())),
    ];
    let query: Vec<_> = given.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    let approvals = client.approvals(&query).await?;
    if json {
        return Ok(print(&json!(approvals).to_string())?);
    }
    if approvals.is_empty() {
        Screen::stderr()
            .line(DIM, if status == "pending" { "Nothing waits for a decision." } else { "There are none." });
        return Ok(());
    }
    let row = |approval: &Approval| {
        let requests = approval.question.action_requests.iter();
        let calls: Vec<_> = requests.map(|request| format!("{} {}", request.name, in_brief(&request.args))).collect();
        let status = format!("{:?}", approval.status).to_lowercase();
        let age = between(approval.created_at.0, Timestamp::now());
        [
            approval.approval_id.to_string(),
            status,
            age,
            format!("{}{}", asker(approval), in_tenant(approval)),
            calls.join("; "),
        ]
    };
    Screen::stdout().table(["ID", "STATUS", "AGE", "AGENT", "CALLS"], approvals.iter().map(row));
    if approvals.len() == limit {
        Screen::stderr().line(DIM, "There may be more; see --limit.");
    }
    Ok(())
}

fn show(approval: &Approval) {
    let screen = Screen::stdout();
    introduce(&screen, approval);
    screen.line(PLAIN, &format!("It {}.", standing(approval)));
    for request in &approval.question.action_requests {
        screen.line(PLAIN, "");
        show_request(&screen, request);
    }
}

fn introduce(screen: &Screen, approval: &Approval) {
    let Approval { approval_id, thread_id, requested_by, created_at, .. } = approval;
    screen.line(BOLD, &format!("Approval {approval_id}"));
    let (asker, age) = (asker(approval), between(created_at.0, Timestamp::now()));
    let tenant = in_tenant(approval);
    screen.line(DIM, &format!("{asker} asked {age} ago, for {requested_by}{tenant}, on thread {thread_id}."));
}

fn in_tenant(approval: &Approval) -> String {
    approval.tenant.as_ref().map(|tenant| format!(" in {tenant}")).unwrap_or_default()
}

async fn decide(client: &Client, verdict: Verdict, decision: Decision, json: bool) -> anyhow::Result<ExitCode> {
    let id = WaitId::from(verdict.id);
    let count = client.approval(&id).await?.question.action_requests.len();
    let decided = client.decide(&id, &Decisions { decisions: vec![wire::Decision(decision); count] }).await?;
    if verdict.wait {
        let resumed = decided.resumed_run_id.context("the server named no resumed run")?;
        return run::report(client, Followed::new(client, decided.thread_id, resumed), json).await;
    }
    print(&if json { json!(decided).to_string() } else { format!("Approval {id} {}.", standing(&decided)) })?;
    Ok(ExitCode::SUCCESS)
}

async fn review(client: &Client, id: Option<WaitId>) -> anyhow::Result<()> {
    let approvals = match id {
        Some(id) => vec![client.approval(&id).await?],
        None => client.approvals(&[]).await?,
    };
    let screen = &Screen::stdout();
    if approvals.is_empty() {
        screen.line(DIM, "Nothing waits for a decision.");
    }
    let reviewer = Reviewer { client, screen, keyboard: &Keyboard::new(screen) };
    for approval in approvals {
        introduce(screen, &approval);
        let Some(approval) = reviewer.review(approval).await? else { break };
        let after = match approval.status {
            WaitStatus::Decided => format!("To follow the thread: harnessd chat --thread {}\n", approval.thread_id),
            _ => format!("It {}.\n", standing(&approval)),
        };
        screen.line(DIM, &after);
    }
    Ok(())
}
