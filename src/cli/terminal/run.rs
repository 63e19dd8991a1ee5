//! `harnessd run`

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::Args;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{
    Remote,
    files::Attachments,
    follow::{self, Ending, Followed, Outcome, Turn},
    piped::piped_text,
    screen::{PLAIN, RED, Screen, YELLOW, print},
    transcript::{Detail, Transcript},
    waits,
};
use crate::{
    base::{Object, ThreadId},
    wire::{Client, Interrupt, InterruptValue},
};

/// Clap takes 2, for a wrong command line.
const WAITING: u8 = 3;
/// As a shell reports SIGINT.
const CANCELLED: u8 = 130;

#[derive(Args)]
#[command(after_help = "Exits with 0 if the run finished, 1 if it failed, 3 if it waits, and 130 if it was cancelled.")]
pub(in crate::cli) struct Options {
    /// An agent's name, or an assistant's id.
    agent: String,
    /// The message. What is piped in follows it, or is the message if this is absent or `-`.
    text: Option<String>,
    /// Go on with this thread.
    #[arg(long, short, value_name = "ID")]
    thread: Option<ThreadId>,
    /// Print the outcome as one JSON object, and no activity.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    attachments: Attachments,
    #[command(flatten)]
    context: ContextOption,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub(super) struct ContextOption {
    /// The run's context, as a JSON object.
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Object>(text))]
    context: Option<Object>,
}

impl ContextOption {
    pub fn into_object(self) -> Object {
        self.context.unwrap_or_default()
    }
}

pub(in crate::cli) async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { agent, text, mut thread, json, attachments, context, remote } = options;
    attachments.check()?;
    let text = match text {
        Some(text) if text != "-" => match piped_text().await? {
            Some(piped) => format!("{text}\n\n{piped}"),
            None => text,
        },
        None if io::stdin().is_terminal() => anyhow::bail!("give the message as an argument, or pipe it in"),
        _ => io::read_to_string(io::stdin()).context("cannot read the message from standard input")?,
    };
    ensure!(!text.trim().is_empty(), "the message is empty");
    let context = context.into_object();
    let work = async |client: &Client| {
        let text = attachments.send(client, &agent, &mut thread, &text).await?;
        let turn = Turn { agent: &agent, thread, text: &text, context: &context };
        report(client, follow::start(client, turn).await?, json).await
    };
    remote.with(work).await
}

/// Follows a run. A terminal is shown it live, and anything else gets only the answer on standard output.
pub(super) async fn report(client: &Client, run: Followed<'_>, json: bool) -> anyhow::Result<ExitCode> {
    let live = io::stdout().is_terminal() && !json;
    let screen = if live { Screen::stdout() } else { Screen::stderr() };
    let detail = match (json, live) {
        (true, _) => Detail::Nothing,
        (_, true) => Detail::Everything,
        _ => Detail::Calls,
    };
    let outcome = run.until_end(Transcript::new(&screen, detail)).await?;
    match &outcome.ending {
        _ if json => print(&as_json(client, &outcome).await?.to_string())?,
        Ending::Finished { structured: Some(value), .. } => print(&format!("{value:#}"))?,
        Ending::Finished { .. } if live => {}
        Ending::Finished { answer, .. } => print(&answer.replace('\r', ""))?,
        Ending::Failed(failure) => Screen::stderr().line(RED, &format!("{}: {}", failure.error, failure.message)),
        Ending::Cancelled => screen.line(YELLOW, "Cancelled."),
        Ending::Waiting(interrupts) => show_waits(&screen, outcome.thread, interrupts),
    }
    if let Ending::Finished { shortfall: Some(why), .. } = &outcome.ending {
        Screen::stderr().line(YELLOW, &format!("Not a finished answer: {why}."));
    }
    Ok(match outcome.ending {
        Ending::Finished { .. } => ExitCode::SUCCESS,
        Ending::Failed(_) => ExitCode::FAILURE,
        Ending::Waiting(_) => WAITING.into(),
        Ending::Cancelled => CANCELLED.into(),
    })
}

fn show_waits(screen: &Screen, thread: ThreadId, interrupts: &[Interrupt]) {
    for Interrupt { id, value } in interrupts {
        match value {
            InterruptValue::Approval(_) => {
                screen.line(YELLOW, "The run waits for approval:");
                screen.line(PLAIN, &format!("  harnessd approvals review {id}"));
            }
            InterruptValue::Other(value) => {
                waits::show(screen, value);
                screen.line(PLAIN, &format!("  harnessd chat --thread {thread}"));
            }
        }
    }
}

async fn as_json(client: &Client, Outcome { thread, run, ending }: &Outcome) -> anyhow::Result<Value> {
    let mut report = json!({ "status": null, "thread_id": thread, "run_id": run });
    report["status"] = json!(match ending {
        Ending::Finished { answer, structured, shortfall } => {
            if let Some(why) = shortfall {
                report["incomplete"] = json!(why);
            }
            (report["answer"], report["structured_response"]) = (json!(answer), json!(structured));
            "finished"
        }
        Ending::Waiting(interrupts) => {
            let approvals = interrupts.iter().filter(|it| matches!(it.value, InterruptValue::Approval(_)));
            report["approvals"] = json!(try_join_all(approvals.map(|it| client.approval(&it.id))).await?);
            report["interrupts"] = json!(interrupts);
            "waiting"
        }
        Ending::Failed(failure) => {
            report["error"] = json!(failure);
            "failed"
        }
        Ending::Cancelled => "cancelled",
    });
    Ok(report)
}
