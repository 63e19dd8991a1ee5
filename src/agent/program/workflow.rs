//! A workflow: a program that stands where its agent's model would, and whose value is the reply.
//!
//! It runs past the last model wrapper, so that hooks, `pii` and `response_format` need no code for it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{NewProgram, Report};
use crate::{
    agent::{RunError, Runtime, ToolOutput, activation::Activation},
    base::JsonShape,
    fairness::offload_if_large,
    interpreter::Returned,
    thread::{AgentState, EventKind, Message, ParentCall, Program, Role, ToolCall},
    wire,
};

impl Activation {
    /// One that has begun is finished, whatever has become of its agent's config.
    pub(in crate::agent) fn runs_workflow(&self) -> bool {
        self.agent.workflow.is_some() || self.read(|state| state.workflow.is_some())
    }

    /// With `as_json`, the reply is JSON even if the value is a string, since it is to be held to a schema.
    pub(in crate::agent) async fn run_workflow(self: &Arc<Self>, as_json: bool) -> Result<Message, RunError> {
        let key = self.read(AgentState::model_call_key);
        let workflow = NewProgram {
            key,
            caller: ParentCall { subagent: self.agent.name.clone(), call: key.to_string().into() },
            source: self.agent.workflow.clone().unwrap_or_default(),
            workflow_context: Some(Runtime::new(self.clone(), None).context_to_show()),
        };
        let Report { outcome, remarks, .. } = self.run_program(workflow).await?;
        remarks.iter().for_each(|remark| self.show_output(&format!("{remark}\n")));
        let text = match outcome.map_err(failure)? {
            Returned::Nothing => String::new(),
            Returned::Text(text) if as_json => Value::from(text).to_string(),
            Returned::Text(text) | Returned::Json(text) => text,
        };
        let limits = self.agent.interpreters.limits;
        if as_json && JsonShape::parsed_weight(&text) > limits.memory_bytes() {
            return Err(failure(limits.too_much_data()));
        }
        Ok(Message::ai(text, Vec::new()))
    }

    /// In the agent's own namespace, so that a client need not ask for subgraphs to see a workflow's progress.
    pub(super) fn show_output(&self, text: &str) {
        let event = EventKind::Custom(json!({ "type": "program_output", "text": text }));
        self.execution.journal.emit(&self.agent_at_work().namespace, event);
    }
}

impl Runtime {
    /// A workflow's question and its answer are part of the conversation, where no call or result is there to show them.
    pub(in crate::agent) fn keep_workflows_question(&self, call: &ToolCall, answer: &ToolOutput) {
        let is_workflows = self.is_in_program() && self.read(|agent| agent.workflow.is_some());
        let question = call.args.get("question").and_then(Value::as_str);
        let Some(question) = question.filter(|_| is_workflows && !answer.failed && self.has_users_answer()) else {
            return;
        };
        let mut answer = Message::human(answer.content.clone());
        answer.extra.insert("answers_workflow".to_owned(), true.into());
        self.put_message(Message::ai(question, Vec::new()));
        self.put_message(Message { id: self.id_of_users_answer().unwrap_or(answer.id), ..answer });
    }
}

pub(super) fn failure(error: String) -> RunError {
    RunError::failed("ProgramError", format!("The workflow failed. {error}"))
}

/// The JSON that a program's function is called with, if it is a workflow.
pub(super) async fn input_of(program: &Program) -> Option<String> {
    let (context, conversation) = (program.start.workflow_context.as_ref()?, &program.conversation);
    let write = || {
        let text = conversation.iter().rfind(|message| message.role == Role::Human).map(|message| message.text());
        let messages: Vec<_> = conversation.iter().map(|message| wire::Message::from(&**message)).collect();
        json!({ "text": text.unwrap_or_default(), "messages": messages, "context": context }).to_string()
    };
    Some(offload_if_large(conversation.iter().map(|message| message.weight()).sum(), write).await)
}
