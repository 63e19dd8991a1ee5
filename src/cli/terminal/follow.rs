//! Starting a run and following it to its end, through dropped connections and Ctrl-C.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures_util::TryStreamExt;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{
    screen::{Screen, YELLOW},
    transcript::Transcript,
};
use crate::{
    base::{Object, RunId, ThreadId},
    domain::{RunStatus, StateInput},
    thread::Failure,
    wire::{Client, ClientError, Interrupt, Run},
};

/// Long enough for a server to restart.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Outcome {
    pub thread: ThreadId,
    pub run: RunId,
    pub ending: Ending,
}

pub(super) enum Ending {
    Finished {
        answer: String,
        structured: Option<Value>,
        /// Why the answer is not a whole one.
        shortfall: Option<&'static str>,
    },
    /// With at least one interrupt.
    Waiting(Vec<Interrupt>),
    Failed(Failure),
    Cancelled,
}

pub(super) struct Turn<'a> {
    pub agent: &'a str,
    /// `None` starts one.
    pub thread: Option<ThreadId>,
    pub text: &'a str,
    pub context: &'a Object,
}

pub(super) async fn start<'a>(client: &'a Client, turn: Turn<'_>) -> anyhow::Result<Followed<'a>> {
    // Before the request, so that no Ctrl-C leaves a run going.
    let interrupts = signal(SignalKind::interrupt())?;
    let request = json!({
        "assistant_id": turn.agent,
        "input": { "messages": [{ "role": "user", "content": turn.text }] },
        "context": turn.context,
        "if_not_exists": if turn.thread.is_some() { "reject" } else { "create" },
        "stream_mode": ["messages-tuple", "updates", "custom"],
        "stream_subgraphs": true,
        "stream_resumable": true,
    });
    let run = client.create_run(turn.thread.unwrap_or_else(ThreadId::generate), &request, None).await?;
    Ok(Followed { client, thread: run.thread_id, run: run.run_id, interrupts: Some(interrupts) })
}

pub(super) struct Followed<'a> {
    client: &'a Client,
    pub thread: ThreadId,
    run: RunId,
    /// If Ctrl-C is being listened for already.
    interrupts: Option<Signal>,
}

impl<'a> Followed<'a> {
    pub fn new(client: &'a Client, thread: ThreadId, run: RunId) -> Self {
        Self { client, thread, run, interrupts: None }
    }

    pub async fn until_end(mut self, mut transcript: Transcript<'_>) -> anyhow::Result<Outcome> {
        let Self { thread, run, .. } = self;
        let mut interrupts = self.interrupts.take().map_or_else(|| signal(SignalKind::interrupt()), Ok)?;
        let screen = transcript.screen;
        let cancelling = async {
            interrupts.recv().await;
            let explaining = async {
                // Most runs have stopped by then, and the note would split their last words.
                tokio::time::sleep(Duration::from_secs(1)).await;
                screen.line(YELLOW, "Cancelling. Press Ctrl-C again to stop waiting for that.");
                std::future::pending().await
            };
            tokio::select! {
                never = explaining => never,
                Err(error) = self.cancel(screen) => anyhow::Error::from(error),
                _ = interrupts.recv() => anyhow::anyhow!("interrupted"),
            }
        };
        let ending = tokio::select! {
            ending = self.watch(&mut transcript) => ending.map_err(Into::into),
            error = cancelling => Err(error),
        };
        screen.end_line();
        Ok(Outcome { thread, run, ending: ending.with_context(|| format!("the run may go on, on thread {thread}"))? })
    }

    async fn cancel(&self, screen: &Screen) -> Result<(), ClientError> {
        let mut outage = Outage::default();
        loop {
            match self.client.cancel(self.thread, self.run).await {
                Ok(()) | Err(ClientError::Refused { status: StatusCode::NOT_FOUND, .. }) => return Ok(()),
                Err(error) => outage.wait_out(error, screen).await?,
            }
        }
    }

    async fn watch(&self, transcript: &mut Transcript<'_>) -> Result<Ending, ClientError> {
        let (mut cursor, mut outage) = (None, Outage::default());
        loop {
            match self.connect(&mut cursor, &mut outage, transcript).await {
                Ok(Some(ending)) => return Ok(ending),
                Ok(None) => tokio::time::sleep(RETRY_PAUSE).await,
                // It has been rolled back, or its thread deleted.
                Err(ClientError::Refused { status: StatusCode::NOT_FOUND, .. }) if cursor.is_some() => {
                    return Ok(Ending::Cancelled);
                }
                Err(error) => outage.wait_out(error, transcript.screen).await?,
            }
        }
    }

    /// `None` if the stream closes while the run goes on, as it does when a node shuts down.
    async fn connect(
        &self,
        cursor: &mut Option<String>,
        outage: &mut Outage,
        transcript: &mut Transcript<'_>,
    ) -> Result<Option<Ending>, ClientError> {
        let mut read = async || {
            let mut parts = pin!(self.client.join_stream(self.thread, self.run, cursor.as_deref()).await?);
            while let Some(part) = parts.try_next().await? {
                *outage = Outage::default();
                *cursor = part.id.clone().or(cursor.take());
                transcript.add(part);
            }
            Ok::<_, ClientError>(())
        };
        read().await?;
        let run = self.client.run(self.thread, self.run).await?;
        if matches!(run.status, RunStatus::Pending | RunStatus::Running) {
            return Ok(None);
        }
        // It may have ended on another node since the stream closed.
        read().await?;
        self.ending(run, transcript).await.map(Some)
    }

    async fn ending(&self, run: Run, transcript: &mut Transcript<'_>) -> Result<Ending, ClientError> {
        match run.status {
            RunStatus::Success => {}
            RunStatus::Interrupted => return Ok(Ending::Cancelled),
            _ => return Ok(Ending::Failed(run.error.unwrap_or_else(|| Failure::new("Error", "the run failed")))),
        }
        let mut values: StateInput = self.client.result(self.thread, self.run).await?;
        let interrupts = values.keys.shift_remove("__interrupt__").unwrap_or_default();
        let interrupts: Vec<Interrupt> = serde_json::from_value(interrupts).unwrap_or_default();
        if !interrupts.is_empty() {
            return Ok(Ending::Waiting(interrupts));
        }
        let structured = values.keys.shift_remove("structured_response").filter(|value| !value.is_null());
        // A run that another client started may stream in modes that show nothing here.
        let reply = values.put_messages().rfind(|message| message.generation().is_some());
        reply.inspect(|reply| transcript.finish_reply(reply));
        let answer = reply.map(|reply| reply.content.text_with_sources().into_owned()).unwrap_or_default();
        let shortfall = reply.filter(|_| structured.is_none()).and_then(|reply| reply.shortfall());
        Ok(Ending::Finished { answer, structured, shortfall })
    }
}

/// Since when requests have been failing.
#[derive(Default)]
struct Outage(Option<Instant>);

impl Outage {
    /// Gives the error back if trying again is of no use.
    async fn wait_out(&mut self, error: ClientError, screen: &Screen) -> Result<(), ClientError> {
        if !error.is_transient() || self.0.is_some_and(|since| since.elapsed() > PATIENCE) {
            return Err(error);
        }
        if self.0.is_none() {
            screen.line(YELLOW, "(The connection was lost. Reconnecting…)");
            self.0 = Some(Instant::now());
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(())
    }
}
