//! Makes a failed model call or tool call again, after a wait that grows.

use std::time::Duration;

use async_trait::async_trait;
use regex::RegexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ToolNames;
use crate::{
    agent::{Middleware, NextModel, NextTool, RunError, ToolEffect, ToolOutput},
    base::{OptionFault, Seconds},
    model::{ModelErrorKind, ModelRequest},
    thread::{Message, ToolCall},
};

/// Retries of model calls, each of which has had its provider's own `max_retries` first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelRetryOptions {
    /// Attempts after the first. Default: 2.
    pub max_retries: Option<u32>,
    /// Seconds before the first retry. Default: 1.
    pub initial_delay: Option<Seconds>,
    /// Each wait is this many times the one before. Default: 2.
    pub backoff_factor: Option<f64>,
    /// The longest wait, in seconds. Default: 60.
    pub max_delay: Option<Seconds>,
    /// Varies each wait by up to a quarter. Default: true.
    pub jitter: Option<bool>,
    /// The kinds of error to retry. Default: `[transient]`.
    pub retry_on: Option<Vec<ModelErrorKind>>,
    /// What happens after the last attempt. Default: `continue`.
    pub on_failure: OnFailure,
}

/// Retries of tool calls, under the same idempotency key.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolRetryOptions {
    /// Attempts after the first. Default: 2.
    pub max_retries: Option<u32>,
    /// Seconds before the first retry. Default: 1.
    pub initial_delay: Option<Seconds>,
    /// Each wait is this many times the one before. Default: 2.
    pub backoff_factor: Option<f64>,
    /// The longest wait, in seconds. Default: 60.
    pub max_delay: Option<Seconds>,
    /// Varies each wait by up to a quarter. Default: true.
    pub jitter: Option<bool>,
    /// Regular expressions, of which an error's text must match one. Default: any error that may pass.
    pub retry_on: Option<Vec<String>>,
    /// What happens after the last attempt. Default: `continue`.
    pub on_failure: OnFailure,
    /// The tools to retry. Default: all but the built-in ones.
    pub tools: Option<ToolNames>,
}

/// What happens once every attempt has failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnFailure {
    /// The failure becomes the model's reply, or the tool's result.
    #[default]
    Continue,
    /// The run fails.
    Error,
}

struct Backoff {
    retries: u32,
    first: Duration,
    factor: f64,
    longest: Duration,
    jitter: bool,
}

impl Backoff {
    fn new(
        retries: Option<u32>,
        first: Option<Seconds>,
        factor: Option<f64>,
        longest: Option<Seconds>,
        jitter: Option<bool>,
    ) -> Result<Self, OptionFault> {
        if factor.is_some_and(|factor| factor < 1.0) {
            return Err(OptionFault::new("backoff_factor", "the waits would shrink; use 1 or more"));
        }
        Ok(Self {
            retries: retries.unwrap_or(2),
            first: Seconds::or(first, 1),
            factor: factor.unwrap_or(2.0),
            longest: Seconds::or(longest, 60),
            jitter: jitter.unwrap_or(true),
        })
    }

    /// The wait after this many failed attempts, unless they were all.
    fn after(&self, attempts: u32) -> Option<Duration> {
        let growth = self.factor.powf(f64::from(attempts - 1)).min(f64::MAX);
        let wait = (self.first.as_secs_f64() * growth).min(self.longest.as_secs_f64());
        let chance = f64::from(uuid::Uuid::new_v4().as_fields().0) / f64::from(u32::MAX);
        let spread = if self.jitter { 0.75 + chance / 2.0 } else { 1.0 };
        (attempts <= self.retries).then(|| Duration::from_secs_f64(wait * spread))
    }
}

fn counted(attempts: u32) -> String {
    format!("{attempts} attempt{}", if attempts == 1 { "" } else { "s" })
}

pub(crate) struct ModelRetry {
    backoff: Backoff,
    kinds: Vec<ModelErrorKind>,
    on_failure: OnFailure,
}

impl ModelRetry {
    pub fn new(options: &ModelRetryOptions) -> Result<Self, OptionFault> {
        let &ModelRetryOptions { max_retries, initial_delay, backoff_factor, max_delay, jitter, .. } = options;
        Ok(Self {
            backoff: Backoff::new(max_retries, initial_delay, backoff_factor, max_delay, jitter)?,
            kinds: options.retry_on.clone().unwrap_or(vec![ModelErrorKind::Transient]),
            on_failure: options.on_failure,
        })
    }
}

#[async_trait]
impl Middleware for ModelRetry {
    async fn wrap_model_call(&self, request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        let mut attempts = 1;
        loop {
            let error = match next.run(request.clone()).await {
                Err(RunError::Model(error)) if self.kinds.contains(&error.kind) => error,
                settled => return settled,
            };
            match (self.backoff.after(attempts), self.on_failure) {
                (Some(wait), _) => next.pause_before_retry(&error, wait).await,
                (None, OnFailure::Error) => return Err(error.into()),
                (None, OnFailure::Continue) => {
                    let text = format!("The model call failed after {}: {error}", counted(attempts));
                    return Ok(Message::ai(text, Vec::new()));
                }
            }
            attempts += 1;
        }
    }
}

pub(crate) struct ToolRetry {
    backoff: Backoff,
    errors: Option<RegexSet>,
    tools: Option<ToolNames>,
    on_failure: OnFailure,
}

impl ToolRetry {
    pub fn new(options: &ToolRetryOptions) -> Result<Self, OptionFault> {
        let &ToolRetryOptions { max_retries, initial_delay, backoff_factor, max_delay, jitter, .. } = options;
        let errors = options.retry_on.as_ref().map(RegexSet::new).transpose();
        Ok(Self {
            backoff: Backoff::new(max_retries, initial_delay, backoff_factor, max_delay, jitter)?,
            errors: errors.map_err(|fault| OptionFault::new("retry_on", fault.to_string()))?,
            tools: options.tools.clone(),
            on_failure: options.on_failure,
        })
    }

    fn may_pass(&self, output: &ToolOutput) -> bool {
        output.failed && !output.refused && self.errors.as_ref().is_none_or(|any| any.is_match(&output.content.text()))
    }
}

#[async_trait]
impl Middleware for ToolRetry {
    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        let runtime = next.runtime();
        let applies = match &self.tools {
            Some(tools) => tools.has(&call.name),
            None => runtime.tools().get(&call.name).is_some_and(|tool| tool.effect() != ToolEffect::Contained),
        };
        let mut attempts = 1;
        loop {
            let output = next.run(call.clone()).await?;
            if !applies || !self.may_pass(&output) {
                return Ok(output);
            }
            let wait = self.backoff.after(attempts);
            if let Some(wait) = wait
                && runtime.wait_to_resend(wait).await
            {
                attempts += 1;
                continue;
            }
            let text = format!("`{}` failed after {}: {}", call.name, counted(attempts), output.content.text());
            // A shutdown only cuts the retries short, and is no reason to fail the run.
            return match self.on_failure == OnFailure::Error && wait.is_none() {
                true => Err(RunError::failed("ToolError", text)),
                false => Ok(ToolOutput { content: output.content.with_text(text), ..output }),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_their_cap_and_then_run_out() {
        let backoff = Backoff::new(Some(8), None, None, None, Some(false)).unwrap();
        let waits: Vec<_> = (1..).map_while(|attempts| backoff.after(attempts)).map(|wait| wait.as_secs()).collect();
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn jitter_stays_within_a_quarter() {
        let backoff = Backoff::new(Some(u32::MAX), None, None, None, None).unwrap();
        let waits: Vec<_> = (5000..5200).map(|attempts| backoff.after(attempts).unwrap().as_secs_f64()).collect();
        assert!(waits.iter().all(|wait| (45.0..=75.0).contains(wait)));
        assert!(waits.iter().any(|wait| *wait < 60.0) && waits.iter().any(|wait| *wait > 60.0));
    }
}
