//! Estimates tokens. It counts in place, since it runs before every model call.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    base::Object,
    model::{Attachment, ModelInfo, ToolSpec},
    thread::{Content, Message},
};

const PER_MESSAGE: f64 = 3.0;
const PER_MEDIA_BLOCK: f64 = 85.0;
const MAX_SCALE: f64 = 1.25;
/// Counting characters is at least this many times as fast as writing them as JSON.
const SPEEDUP: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(in crate::middleware) struct Meter {
    chars_per_token: f64,
    /// The system prompt and the tools.
    fixed_chars: usize,
    scale: f64,
}

impl Meter {
    pub fn new<'a>(
        model: &ModelInfo,
        system: impl Iterator<Item = &'a str>,
        tools: impl Iterator<Item = &'a Arc<ToolSpec>>,
    ) -> Self {
        let tools = tools.flat_map(|tool| [tool.name(), tool.description(), tool.parameters_json().get()]);
        Self { chars_per_token: model.chars_per_token, fixed_chars: system.chain(tools).map(chars).sum(), scale: 1.0 }
    }

    /// For deciding whether to count these on the spot.
    pub fn cost(messages: &[Arc<Message>]) -> usize {
        messages.iter().map(|message| message.weight()).sum::<usize>() / SPEEDUP
    }

    /// Corrects for a provider that counted `reported` tokens in these messages.
    pub fn calibrate(&mut self, messages: &[Arc<Message>], reported: u64) {
        self.scale = (self.scale * reported as f64 / self.request(messages).max(1) as f64).clamp(1.0, MAX_SCALE);
    }

    pub fn request(&self, messages: &[Arc<Message>]) -> u64 {
        let fixed = (self.fixed_chars as f64 / self.chars_per_token * self.scale) as u64;
        fixed + messages.iter().map(|message| self.message(message)).sum::<u64>()
    }

    pub fn message(&self, message: &Message) -> u64 {
        let text = match &message.content {
            Content::Text(text) => chars(text),
            Content::Blocks(blocks) => blocks.iter().filter_map(Content::text_of).map(chars).sum(),
        };
        let text = text + message.run_prompt.as_deref().map_or(0, chars);
        let calls: usize = message.calls().iter().map(|call| call.name.len() + object_chars(&call.args)).sum();
        let files: usize = message.content.media().map(|block| Attachment::new(block, None).inlined_bytes()).sum();
        let media = message.content.media().count() as f64 * PER_MEDIA_BLOCK;
        (((text + files + calls) as f64 / self.chars_per_token + media + PER_MESSAGE) * self.scale).ceil() as u64
    }
}

fn chars(text: &str) -> usize {
    // Testing for ASCII is quicker than counting, and a long thread is counted whole at every call.
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

fn object_chars(object: &Object) -> usize {
    object.iter().map(|(name, value)| name.len() + 4 + json_chars(value)).sum::<usize>() + 2
}

/// About how long a value is as JSON.
fn json_chars(value: &Value) -> usize {
    match value {
        Value::String(text) => chars(text) + 2,
        Value::Array(items) => items.iter().map(|item| json_chars(item) + 1).sum::<usize>() + 2,
        Value::Object(object) => object_chars(object),
        Value::Null | Value::Bool(_) | Value::Number(_) => 5,
    }
}
