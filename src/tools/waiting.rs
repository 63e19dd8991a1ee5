//! The tools that do nothing but wait: for the user, for their application, or for the clock.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    agent::{Offer, Runtime, Services, Tool, ToolEffect, ToolError, ToolOutput, ToolSource, WaitFor},
    base::{Object, Timestamp},
    domain::RunInfo,
    model::ToolSpec,
    thread::WaitOutcome,
};

const LONGEST_SLEEP: Duration = Duration::from_hours(366 * 24);

/// Those that an agent gets by listing them.
pub(crate) fn built_in() -> [(&'static str, Arc<dyn Tool>); 2] {
    [(AskUser::NAME, Arc::new(AskUser)), (Sleep::NAME, Arc::new(Sleep))]
}

struct AskUser;

impl AskUser {
    const NAME: &str = "ask_user";
}

#[async_trait]
impl Tool for AskUser {
    fn spec(&self) -> ToolSpec {
        let description = "Ask the user a question, and wait for the answer. Use it when you cannot go on without \
             them, and ask one question at a time.";
        let options = "Answers to choose from. The user may give another.";
        let parameters = json!({
            "type": "object",
            "properties": {
                "question": { "type": "string", "minLength": 1 },
                "options": { "type": "array", "items": { "type": "string" }, "description": options },
            },
            "required": ["question"],
        });
        ToolSpec::new(Self::NAME, description, parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let question = args.get("question").and_then(Value::as_str).unwrap_or_default().to_owned();
        let options = args.get("options").and_then(|options| Vec::deserialize(options).ok()).unwrap_or_default();
        let answer = runtime.wait(WaitFor::Question { question, options }).await?;
        // What a person has typed stays text for a program, even if it is "2024".
        let is_text = matches!(*answer, WaitOutcome::Message(_) | WaitOutcome::Result(Value::String(_)));
        Ok(ToolOutput { is_text, ..ToolOutput::from(&*answer) })
    }
}

struct Sleep;

impl Sleep {
    const NAME: &str = "sleep";

    fn end(args: &Object, now: Timestamp) -> Result<Timestamp, String> {
        let end = match (args.get("seconds").and_then(Value::as_f64), args.get("until").and_then(Value::as_str)) {
            (Some(seconds), None) => now + Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
            (None, Some(until)) => until
                .parse()
                .map_err(|_| format!("`until` needs a date and a time, such as {now}, which is the time now."))?,
            _ => return Err("Give exactly one of `seconds` and `until`.".to_owned()),
        };
        if end.since(now) > LONGEST_SLEEP {
            return Err(format!("You can sleep for a year at most. It is now {now}."));
        }
        Ok(end.max(now))
    }
}

#[async_trait]
impl Tool for Sleep {
    fn spec(&self) -> ToolSpec {
        let description = "Wait for some seconds, or until a time, and then go on. Give one of the two. A new message \
             from the user ends the wait early.";
        let parameters = json!({
            "type": "object",
            "properties": {
                "seconds": { "type": "number", "minimum": 0 },
                "until": { "type": "string", "description": "An RFC 3339 time, such as 2030-01-31T09:00:00Z." },
            },
        });
        ToolSpec::new(Self::NAME, description, parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let outcome = match Self::end(args, Timestamp::now()) {
            Ok(end) => runtime.wait(WaitFor::Timer(end)).await?,
            Err(fault) => return Ok(ToolOutput::refusal(fault)),
        };
        Ok(match &*outcome {
            WaitOutcome::Due => ToolOutput::success(format!("The wait is over. It is now {}.", Timestamp::now())),
            refused => refused.into(),
        })
    }
}

/// A tool that the owner's application runs.
pub(super) struct ClientTool(pub ToolSpec);

#[async_trait]
impl Tool for ClientTool {
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let wanted = WaitFor::ClientTool { name: self.0.name().to_owned(), args: args.clone() };
        Ok(ToolOutput::from(&*runtime.wait(wanted).await?))
    }
}

/// The client tools that a run has brought.
pub(crate) struct RunTools;

#[async_trait]
impl ToolSource for RunTools {
    async fn offer(&self, run: &RunInfo, _: &dyn Services) -> Offer {
        let specs =
            run.spec.tools.iter().map(|it| ToolSpec::new(&it.name, &it.description, it.parameters.clone().into()));
        Offer { tools: specs.map(|spec| Arc::new(ClientTool(spec)) as _).collect(), ..Offer::default() }
    }

    fn expect(&self, _: &str) -> bool {
        false
    }
}
