//! Takes personal data out of messages.

mod detector;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use detector::Detector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    agent::{Flow, Hook, Middleware, NextModel, NextTool, RunError, Runtime, ToolOutput},
    base::OptionFault,
    fairness::{Deadline, TimedOut, offload_if_slow},
    model::ModelRequest,
    thread::{Content, Message, Role, ToolCall},
};

/// For one check. After it the run fails, since what was not checked must not pass.
const CHECK_TIME: Duration = Duration::from_secs(30);

/// One kind of personal data, and what to do about it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PiiOptions {
    /// `email`, `credit_card`, `ip`, `mac_address`, `url`, or a name of your own with a `detector`. Card numbers must
    /// pass the Luhn check.
    pub pii_type: String,
    /// A regular expression that finds it.
    pub detector: Option<String>,
    /// Default: `redact`.
    #[serde(default)]
    pub strategy: PiiStrategy,
    /// Checks the user's messages, and their answers to questions. Default: true.
    pub apply_to_input: Option<bool>,
    /// Checks the model's text, which clients then get whole and not token by token. Default: false.
    #[serde(default)]
    pub apply_to_output: bool,
    /// Checks the results of tools, with their artifacts. Default: false.
    #[serde(default)]
    pub apply_to_tool_results: bool,
    /// Every subagent has it too, at any depth, other than async subagents. Default: false.
    #[serde(default)]
    pub apply_to_subagents: bool,
}

/// What takes the place of personal data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PiiStrategy {
    /// The name of its type, as in `[REDACTED_EMAIL]`.
    #[default]
    Redact,
    /// Stars, and a small part of it, as in `a****@****.com`.
    Mask,
    /// Eight digits of its SHA-256, as in `<email_hash:…>`.
    Hash,
    /// The run fails with `PIIDetectionError`. A user's message is kept, redacted.
    Block,
}

#[derive(Clone)]
pub(crate) struct Pii {
    options: Arc<PiiOptions>,
    detector: Arc<Detector>,
}

impl Pii {
    pub fn new(options: &PiiOptions) -> Result<Self, OptionFault> {
        Ok(Self {
            detector: Detector::new(&options.pii_type, options.detector.as_deref())?.into(),
            options: options.clone().into(),
        })
    }

    fn stand_in(&self, found: &str) -> String {
        let kind = &self.options.pii_type;
        match self.options.strategy {
            PiiStrategy::Redact | PiiStrategy::Block => format!("[REDACTED_{}]", kind.to_uppercase()),
            PiiStrategy::Mask => self.detector.mask(found),
            PiiStrategy::Hash => {
                let digest: String = Sha256::digest(found)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
                format!("<{kind}_hash:{digest}>")
            }
        }
    }

    /// Says whether there was anything to replace.
    fn clean_text(&self, text: &mut String, deadline: &Deadline) -> Result<bool, TimedOut> {
        let found = self.detector.find(text, deadline)?;
        if found.is_empty() {
            return Ok(false);
        }
        let (mut clean, mut copied) = (String::with_capacity(text.len()), 0);
        for range in found {
            clean.extend([&text[copied..range.start], &self.stand_in(&text[range.clone()])]);
            copied = range.end;
        }
        *text = clean + &text[copied..];
        Ok(true)
    }

    fn clean_each<'a>(
        &self,
        mut values: impl Iterator<Item = &'a mut Value>,
        deadline: &Deadline,
    ) -> Result<bool, TimedOut> {
        values.try_fold(false, |any, value| Ok(self.clean_json(value, deadline)? | any))
    }

    fn clean_json(&self, value: &mut Value, deadline: &Deadline) -> Result<bool, TimedOut> {
        match value {
            Value::String(text) => self.clean_text(text, deadline),
            Value::Array(items) => self.clean_each(items.iter_mut(), deadline),
            Value::Object(fields) => self.clean_each(fields.values_mut(), deadline),
            _ => Ok(false),
        }
    }

    fn clean(&self, content: &mut Content, deadline: &Deadline) -> Result<bool, TimedOut> {
        match content {
            Content::Text(text) => self.clean_text(text, deadline),
            Content::Blocks(blocks) => self.clean_each(blocks.iter_mut().flat_map(words_of), deadline),
        }
    }

    fn holds_any(&self, message: &Message, deadline: &Deadline) -> Result<bool, TimedOut> {
        let holds = |text| Ok(!self.detector.find(text, deadline)?.is_empty());
        match &message.content {
            Content::Text(text) => holds(text.as_str()),
            Content::Blocks(blocks) => {
                blocks.iter().filter_map(Content::text_of).try_fold(false, |any, text| Ok(any || holds(text)?))
            }
        }
    }

    /// Clean copies of those messages that need cleaning.
    fn cleaned(&self, messages: &[Arc<Message>], deadline: &Deadline) -> Result<Vec<Message>, TimedOut> {
        let mut cleaned = Vec::new();
        for message in messages {
            if self.holds_any(message, deadline)? {
                let mut message = Message::clone(message);
                self.clean(&mut message.content, deadline)?;
                cleaned.push(message);
            }
        }
        Ok(cleaned)
    }

    /// Runs a check of so many bytes where it holds up nobody. It may be begun twice, so it works on a copy.
    async fn check<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl Fn(&Self, &Deadline) -> Result<T, TimedOut> + Send + 'static,
    ) -> Result<T, RunError> {
        let pii = self.clone();
        offload_if_slow(bytes, CHECK_TIME, move |deadline| work(&pii, deadline)).await.map_err(|TimedOut| {
            let message = format!(
                "the search for `{}` was stopped after {CHECK_TIME:?} of processor time",
                self.options.pii_type
            );
            RunError::failed("PIIDetectionError", message)
        })
    }

    fn judge(&self, was_found: bool, place: &str) -> Result<(), RunError> {
        if was_found && self.options.strategy == PiiStrategy::Block {
            let message = format!("{place} holds personal data of the type `{}`", self.options.pii_type);
            return Err(RunError::failed("PIIDetectionError", message));
        }
        Ok(())
    }
}

/// The parts of a content block that can hold words. Citations and server tools repeat what a reply says.
fn words_of(block: &mut Value) -> Vec<&mut Value> {
    const FIELDS: [&str; 5] = ["text", "annotations", "args", "output", "extras"];
    match block {
        Value::Object(fields) => {
            fields.iter_mut().filter(|(name, _)| FIELDS.contains(&name.as_str())).map(|it| it.1).collect()
        }
        text => vec![text],
    }
}

#[async_trait]
impl Middleware for Pii {
    fn hooks(&self) -> &[Hook] {
        if self.options.apply_to_input.unwrap_or(true) { &[Hook::BeforeModel] } else { &[] }
    }

    /// Looks at every message of the user's, since an input or an update may bring or replace any.
    async fn before_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let inputs: Vec<_> = runtime.messages().iter().filter(|message| message.role == Role::Human).cloned().collect();
        let bytes = inputs.iter().map(|message| message.weight()).sum();
        let cleaned = self.check(bytes, move |pii, deadline| pii.cleaned(&inputs, deadline)).await?;
        let verdict = self.judge(!cleaned.is_empty(), "the input");
        cleaned.into_iter().for_each(|message| runtime.put_message(message));
        if let Err(blocked) = verdict {
            // Left as it was, the message would fail every later run on the thread.
            let _never_a_conflict = runtime.save().await;
            return Err(blocked);
        }
        Ok(Flow::Continue)
    }

    async fn wrap_model_call(&self, request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        if !self.options.apply_to_output {
            return next.run(request).await;
        }
        // A match may span any number of tokens, and a token that was sent cannot be taken back.
        let reply = next.without_streaming().run(request).await?;
        let checked = self.check(reply.weight(), move |pii, deadline| {
            let mut reply = reply.clone();
            Ok((pii.clean(&mut reply.content, deadline)?, reply))
        });
        let (was_found, reply) = checked.await?;
        self.judge(was_found, "the model's reply")?;
        Ok(reply)
    }

    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        if self.options.apply_to_tool_results {
            next.runtime().withhold_output();
        }
        let output = next.run(call).await?;
        let is_input = self.options.apply_to_input.unwrap_or(true) && next.runtime().has_users_answer();
        if !self.options.apply_to_tool_results && !is_input {
            return Ok(output);
        }
        let checked = self.check(output.weight(), move |pii, deadline| {
            let mut output = output.clone();
            let in_artifact = pii.clean_each(output.artifact.iter_mut(), deadline)?;
            Ok((pii.clean(&mut output.content, deadline)? || in_artifact, output))
        });
        let (was_found, output) = checked.await?;
        self.judge(was_found, if is_input { "the answer" } else { "a tool's result" })?;
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Also checks that cleaning it again changes nothing.
    fn cleaned(options: Value, text: &str) -> String {
        let (middleware, mut text) = (Pii::new(&serde_json::from_value(options).unwrap()).unwrap(), text.to_owned());
        let deadline = Deadline::after(CHECK_TIME);
        middleware.clean_text(&mut text, &deadline).unwrap();
        assert!(!middleware.clean_text(&mut text.clone(), &deadline).unwrap(), "{text}");
        text
    }

    #[test]
    fn each_type_is_found_and_its_look_alikes_are_not() {
        for (kind, text, masked) in [
            ("email", "to ann.b+x@mail.example.com, not @ann", "to a****@****.com, not @ann"),
            ("credit_card", "4111 1111 1111 1111 123", "****-****-****-1111 123"),
            ("credit_card", "2024 4111-1111-1111-1111", "2024 ****-****-****-1111"),
            ("credit_card", "卡378282246310005号", "卡****-****-****-0005号"),
            ("credit_card", "4111 1111 1111 1112", "4111 1111 1111 1112"),
            ("ip", "10.0.0.17:80, not 999.1.1.1", "*.*.*.17:80, not 999.1.1.1"),
            ("ip", "2001:db8::8a2e. Face::add at 12:30:45", "*:*:8a2e. Face::add at 12:30:45"),
            ("mac_address", "00:1A:2b:3c:4D:5e", "**:**:**:**:**:5e"),
            ("url", "(https://example.com/a?b=c), www.example.org.", "([MASKED_URL]), [MASKED_URL]."),
        ] {
            assert_eq!(cleaned(json!({ "pii_type": kind, "strategy": "mask" }), text), masked);
        }
    }

    #[test]
    fn a_detector_does_not_find_its_own_stand_ins() {
        let digits = |strategy| json!({ "pii_type": "id2", "detector": r"\d*", "strategy": strategy });
        assert_eq!(cleaned(digits("redact"), "a 123456789 b"), "a [REDACTED_ID2] b");
        assert_eq!(cleaned(digits("mask"), "a 123456789 b 1234"), "a ****6789 b ****");
        assert_eq!(cleaned(digits("hash"), "123456789"), "<id2_hash:15e2b0d3>");
    }
}
