//! Noting what a model or a tool is sent, so that the journal can have it with the call's span.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use serde::Serialize;
use serde_json::{Value, value::RawValue};

use super::Runtime;
use crate::{
    base::{Owner, PromptId, Secret, redact, redact_in},
    files::Host,
    model::{ModelRequest, ToolSpec},
    thread::{
        AgentState, ApprovalKind, ChangedArgs, Decision, Message, RequestRecord, Ruling, Setup, Splice, SystemPart,
        ToolCall,
    },
};

/// A request as it left the last middleware.
pub(super) struct SentRequest {
    setup: Arc<Setup>,
    messages: Vec<Arc<Message>>,
    /// A middleware may have put these into it, and the journal must not have them.
    secrets: Vec<String>,
}

impl SentRequest {
    pub fn record_in(&self, state: &AgentState) -> RequestRecord {
        state.record_request(&self.setup, &self.messages, |message| self.to_store(message))
    }

    pub fn to_store(&self, message: &Arc<Message>) -> Arc<Message> {
        if self.secrets.is_empty() { message.clone() } else { message.without(&self.secrets).into() }
    }
}

#[derive(Serialize)]
struct OfferedTool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
}

/// Stores texts for one request. Only what the config itself says is shared between owners.
struct PromptWriter<'a> {
    runtime: &'a Runtime,
    /// The run's and the config's.
    secrets: &'a [String],
}

impl Runtime {
    /// `None` if the config turns these records off.
    pub(super) async fn note_request(&self, request: &ModelRequest) -> Option<Arc<SentRequest>> {
        if !self.agent().records_requests {
            return None;
        }
        let secrets = self.secrets_to_keep_from_records();
        let setup = PromptWriter { runtime: self, secrets: &secrets }.setup_of(request).await;
        Some(Arc::new(SentRequest { setup: setup.into(), messages: request.messages.clone(), secrets }))
    }

    /// `None` if a call has the arguments that it was made with.
    pub(super) fn changed_arguments(&self, call: &ToolCall) -> Option<ChangedArgs> {
        let index = self.call_index()?;
        let is_as_made = self.read_calls(|state| Some(state.open_call(index)?.args == call.args))?;
        if is_as_made {
            return None;
        }
        let (mut args, secrets) = (call.args.clone(), self.secrets_to_keep_from_records());
        args.values_mut().for_each(|value| redact_in(value, &secrets));
        let is_edit = |ruling: &Ruling| matches!(&ruling.decision, Decision::Edit(action) if action.is(call));
        Some(if self.rulings(ApprovalKind::ToolCalls).iter().any(is_edit) {
            ChangedArgs::ByPerson(args.into())
        } else if self.agent().records_requests {
            ChangedArgs::ByMiddleware(args.into())
        } else {
            ChangedArgs::Unrecorded
        })
    }

    fn secrets_to_keep_from_records(&self) -> Vec<String> {
        let of_config = self.agent().credentials.iter().map(|credential| credential.expose().to_owned());
        self.secrets().into_iter().chain(of_config).collect()
    }
}

impl PromptWriter<'_> {
    async fn setup_of(&self, request: &ModelRequest) -> Setup {
        let (system, system_edit) = self.system_of(request).await;
        let response_schema = match request.response_schema.as_deref().map(Value::to_string) {
            Some(schema) => Some(self.keep_for_owner(schema).await),
            None => None,
        };
        Setup {
            system,
            system_edit,
            tools: self.tools_of(request).await,
            settings: self.keep_for_all(&request.model.info().settings).await,
            response_schema,
            must_call_tool: request.must_call_tool,
        }
    }

    async fn system_of(&self, request: &ModelRequest) -> (Vec<SystemPart>, Option<Splice>) {
        let activation = self.runtime.activation();
        let own = if request.system.is_empty() { Vec::new() } else { activation.system_parts() };
        let (mut parts, mut stored_texts) = (Vec::new(), Vec::new());
        for (slot, text) in &own {
            let (part, stored) = match slot {
                Some(slot) => (SystemPart::Slot(*slot), Cow::Borrowed(&**text)),
                None if *text == activation.agent.prompt => {
                    (SystemPart::Stored(self.keep_for_all(text).await), self.without_credentials(text))
                }
                None => {
                    let stored = self.redacted(text.to_string());
                    (SystemPart::Stored(self.keep_for_owner(stored.clone()).await), stored.into())
                }
            };
            parts.push(part);
            stored_texts.push(stored);
        }
        let sent: Vec<_> = request.system.iter().map(|part| &*part.text).collect();
        if own.iter().map(|(_, text)| &**text).eq(sent.iter().copied()) {
            return (parts, None);
        }
        (parts, Some(Splice::between(&stored_texts.join("\n\n"), &self.redacted(sent.join("\n\n")))))
    }

    async fn tools_of(&self, request: &ModelRequest) -> Vec<PromptId> {
        let compiled: HashSet<_> = self.runtime.agent().tools.offered().map(|spec| Arc::as_ptr(spec).addr()).collect();
        let is_compiled = |spec: &Arc<ToolSpec>| compiled.contains(&Arc::as_ptr(spec).addr());
        let groups: Vec<_> = request.tools.chunk_by(|one, next| is_compiled(one) == is_compiled(next)).collect();
        let mut lists = Vec::new();
        for group in groups {
            let offered = group.iter().map(|spec| OfferedTool {
                name: spec.name(),
                description: spec.description(),
                parameters: spec.parameters_json(),
            });
            let json = serde_json::to_string(&Vec::from_iter(offered)).unwrap_or_default();
            lists.push(match group.iter().all(is_compiled) {
                true => self.keep_for_all(&json).await,
                false => self.keep_for_owner(json).await,
            });
        }
        lists
    }

    async fn keep_for_all(&self, text: &str) -> PromptId {
        self.runtime.services().keep_prompt(&Owner::shared(), &self.without_credentials(text)).await
    }

    async fn keep_for_owner(&self, text: String) -> PromptId {
        self.runtime.services().keep_prompt(&self.runtime.run().owner, &self.redacted(text)).await
    }

    /// Not without the run's secrets too, or a caller could choose those so as to store a new shared text each time.
    fn without_credentials<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut found =
            self.runtime.agent().credentials.iter().map(Secret::expose).filter(|it| text.contains(it)).peekable();
        if found.peek().is_some() { redact(text.to_owned(), found).into() } else { text.into() }
    }

    fn redacted(&self, text: String) -> String {
        redact(text, self.secrets.iter().map(String::as_str))
    }
}

/// The system prompt that a setup stands for, from the text of each of its parts.
pub(crate) fn system_prompt(setup: &Setup, parts: &[&str]) -> Option<String> {
    Splice::apply(setup.system_edit.as_slice(), &parts.join("\n\n"))
}
