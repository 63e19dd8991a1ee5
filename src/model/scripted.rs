//! A stand-in for a model, which replays steps written in the config.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;
use crate::{
    base::{CallId, Object, Seconds},
    thread::{Finish, Generation, Role, ToolCall},
};

const OUT_OF_STEPS: &str = "I am a script, not a model, and I have no more steps for this message.";

/// One scripted reply. In its text and arguments, `{input}` stands for the user's last message and
/// `{results}` for the results of the calls in the step before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Step {
    /// Steps with the same `when` are played when the user's message contains it, in any case. The
    /// first that matches wins. Steps without it are played when none matches.
    pub when: Option<String>,
    /// What it says.
    pub text: String,
    /// The tools that it calls.
    pub tool_calls: Vec<ScriptedCall>,
}

/// A call in a scripted reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScriptedCall {
    /// The tool.
    pub name: String,
    /// Its arguments. Default: none.
    #[serde(default)]
    pub args: Object,
}

/// It keeps no state, so it plays the same on any node, after any pause.
pub(crate) struct Scripted {
    info: ModelInfo,
    steps: Vec<Step>,
    pace: Duration,
}

impl Scripted {
    pub fn new(spec: &ModelSpec, options: &ModelOptions) -> Self {
        let info = ModelInfo {
            context_window: options.context_window.map(|tokens| tokens.get().into()),
            native_structured_output: options.structured_output.unwrap_or(false),
            ..ModelInfo::new(&spec.provider, &spec.model)
        };
        Self { info, steps: options.steps.clone().unwrap_or_default(), pace: Seconds::or(options.pace, 0) }
    }

    fn step(&self, cue: &Cue) -> Option<&Step> {
        let input = cue.input.to_lowercase();
        let mut conditions = self.steps.iter().filter_map(|step| step.when.as_ref());
        let chosen = conditions.find(|when| input.contains(&when.to_lowercase()));
        self.steps.iter().filter(|step| step.when.as_ref() == chosen).nth(cue.replies)
    }
}

#[async_trait]
impl Model for Scripted {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    async fn complete(&self, request: &ModelRequest, stream: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        let cue = Cue::new(&request.messages);
        let step = self.step(&cue);
        let text = step.map_or_else(|| OUT_OF_STEPS.to_owned(), |step| cue.fill(&step.text));
        for word in text.split_inclusive(char::is_whitespace) {
            stream.push(Delta::Text(word.to_owned()));
            if !self.pace.is_zero() {
                tokio::time::sleep(self.pace).await;
            }
        }
        let mut calls = Vec::new();
        for (index, call) in step.iter().flat_map(|step| &step.tool_calls).enumerate() {
            let call = ToolCall::new(CallId::generate(), &call.name, cue.fill_object(&call.args));
            stream.push(Delta::Call { index, id: call.id.clone(), name: call.name.clone() });
            stream.push(Delta::Arguments { index, text: serde_json::to_string(&call.args).unwrap_or_default() });
            calls.push(call);
        }
        let generation = Generation {
            finish: Some(if calls.is_empty() { Finish::Stop } else { Finish::ToolCalls }),
            calls,
            provider: Some(self.info.provider.clone()),
            model: Some(self.info.name.clone()),
            ..Generation::default()
        };
        Ok(Message::new(Role::Ai(generation), text))
    }
}

/// Where the conversation stands.
struct Cue {
    input: String,
    results: String,
    /// How many there have been since the input.
    replies: usize,
}

impl Cue {
    fn new(messages: &[Arc<Message>]) -> Self {
        let asked = messages.iter().rposition(|message| message.role == Role::Human);
        let since = &messages[asked.map_or(0, |index| index + 1)..];
        let results = since.rsplit(|message| message.answer().is_none()).next().unwrap_or_default();
        Self {
            input: asked.map(|index| messages[index].text().into_owned()).unwrap_or_default(),
            results: results.iter().map(|result| result.text()).collect::<Vec<_>>().join("\n"),
            replies: since.iter().filter(|message| message.generation().is_some()).count(),
        }
    }

    /// What is filled in is not searched again, so a user's own braces stay as they are.
    fn fill(&self, text: &str) -> String {
        let parts: Vec<_> = text.split("{input}").map(|part| part.replace("{results}", &self.results)).collect();
        parts.join(&self.input)
    }

    fn fill_object(&self, object: &Object) -> Object {
        object.iter().map(|(key, value)| (key.clone(), self.fill_value(value))).collect()
    }

    fn fill_value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.fill(text).into(),
            Value::Array(items) => items.iter().map(|item| self.fill_value(item)).collect(),
            Value::Object(object) => self.fill_object(object).into(),
            other => other.clone(),
        }
    }
}
