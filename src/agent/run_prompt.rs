//! The part of a prompt that varies by run. It goes in the user's turn, so that the system prompt stays cached.
//!
//! It is made from the input's time, so a second attempt makes the same text, and it needs no commit of its own.

use std::sync::Arc;

use jiff::tz::TimeZone;
use serde_json::json;

use crate::{
    base::{Object, Timestamp},
    domain::{RunInfo, Template, Values},
    thread::{Content, Message, Role, paired},
};

/// Stands for a field that the run's context lacks.
const MISSING: &str = "unknown";

#[derive(Clone)]
pub(crate) struct RunPrompt {
    template: Template,
    zone: TimeZone,
}

impl RunPrompt {
    /// The names that it has beside the run's variables.
    pub const CLOCK: [&str; 2] = ["date", "time"];

    pub fn new(text: &str, zone: TimeZone) -> Result<Self, String> {
        Ok(Self { template: Template::parse(text.trim(), &Self::CLOCK)?, zone })
    }

    pub fn context_fields(&self) -> impl Iterator<Item = &str> {
        self.template.variables().filter_map(|name| name.strip_prefix("context."))
    }

    pub(super) fn fill(&self, run: &RunInfo, at: Timestamp) -> String {
        let local = self.zone.to_datetime(at.into());
        let readings = ["%Y-%m-%d", "%H:%M"].map(|format| local.strftime(format).to_string());
        let args: Object =
            Self::CLOCK.into_iter().zip(readings).map(|(name, it)| (name.to_owned(), it.into())).collect();
        self.template.fill_or(Values { args: &args, run }, MISSING)
    }
}

/// What the loop makes of the messages that leave the last middleware. `transcript` is the whole conversation.
///
/// A recorded request goes through this again as it is read, so that the journal need not have the result.
pub(crate) fn messages_as_sent(messages: Vec<Arc<Message>>, transcript: &[Arc<Message>]) -> Vec<Arc<Message>> {
    paired(with_run_prompts(messages, transcript))
}

/// Puts each input's text after its message. Earlier ones stay as they were sent, so each request extends the last.
fn with_run_prompts(mut messages: Vec<Arc<Message>>, transcript: &[Arc<Message>]) -> Vec<Arc<Message>> {
    let Some(latest) = transcript.iter().rev().find_map(|message| message.run_prompt.as_ref()) else { return messages };
    // A summary has taken the place of the message that had it.
    if messages.iter().all(|message| message.run_prompt.is_none())
        && let Some(first) = messages.first_mut()
    {
        Arc::make_mut(first).run_prompt = Some(latest.clone());
    }
    let mut sent = Vec::with_capacity(messages.len());
    for message in messages {
        match (&message.run_prompt, &message.role) {
            (None, _) => sent.push(message),
            (Some(text), Role::Human) => sent.push(message.with_content(followed_by(&message.content, text)).into()),
            (Some(text), _) => sent.extend([message.clone(), Message::human(&**text).into()]),
        }
    }
    sent
}

fn followed_by(content: &Content, more: &str) -> Content {
    match content {
        Content::Text(text) => Content::Text(format!("{text}\n\n{more}")),
        Content::Blocks(blocks) => {
            let more = json!({ "type": "text", "text": format!("\n\n{more}") });
            Content::Blocks(blocks.iter().cloned().chain([more]).collect())
        }
    }
}
