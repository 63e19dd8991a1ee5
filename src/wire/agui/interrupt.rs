//! Waits as AG-UI's interrupts, and the answers to them.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    base::WaitId,
    thread::{Awaited, Subject, ToolCall, View, Wait, WaitKind},
    wire::{InterruptValue, Resume, wait_text},
};

const DECLINED: &str = "The user declined to answer.";

pub(super) fn interrupt_of(wait: &Wait, view: &View) -> Value {
    let reason = match wait.kind() {
        WaitKind::Approval => json!("tool_call"),
        WaitKind::Question => json!("input_required"),
        other => json!(other),
    };
    let mut interrupt = json!({
        "id": wait.id,
        "reason": reason,
        "message": wait_text::describe(wait),
        "metadata": { "value": InterruptValue::from(wait) },
    });
    if let [call] = calls_of_main_agent(wait, view).as_slice() {
        interrupt["toolCallId"] = json!(call.id);
    }
    match wait.awaited() {
        None if wait.kind() == WaitKind::Approval => {
            let properties = json!({ "approved": { "type": "boolean" }, "reason": { "type": "string" } });
            interrupt["responseSchema"] =
                json!({ "type": "object", "properties": properties, "required": ["approved"] });
        }
        Some(Awaited::Question { options, .. }) => {
            interrupt["responseSchema"] = json!({ "type": "string", "examples": options })
        }
        _ => {}
    }
    interrupt
}

/// The calls that wait, if they are in the conversation that the client has, and not a subagent's or a program's.
pub(super) fn calls_of_main_agent<'a>(wait: &Wait, view: &'a View) -> Vec<&'a ToolCall> {
    let open = view.agent.open.as_ref().filter(|_| view.agent.waits.iter().any(|own| own.id == wait.id));
    wait.calls().filter_map(|place| open?.call(place)).collect()
}

/// The answer to one interrupt.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AguiResume")]
pub(super) struct ResumeEntry {
    pub interrupt_id: WaitId,
    pub status: Status,
    /// For an approval, `{"approved": true}` or `{"decisions": […]}`. Without one, the wait is left as it is.
    #[serde(default)]
    payload: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(super) enum Status {
    Resolved,
    Cancelled,
}

impl ResumeEntry {
    pub fn says_nothing(&self) -> bool {
        self.status == Status::Resolved && self.payload.is_null()
    }

    /// As `command.resume` takes it, under the wait's id. `None` if it resolves nothing: the client must name every
    /// interrupt, even one that is for an approver or the clock.
    pub fn answer(&self, wait: &Wait) -> Result<Option<(String, Value)>, String> {
        let given = Some(self.payload.clone()).filter(|_| self.status == Status::Resolved);
        if wait.kind().is_unattended() || self.says_nothing() {
            return Ok(None);
        }
        let value = match &wait.subject {
            Subject::Approval(_) => decisions(wait, given.unwrap_or(json!({ "approved": false })))?,
            Subject::SignIn { .. } => given.unwrap_or(json!({ "error": DECLINED })),
            Subject::Call { awaited: Awaited::ClientTool(call), .. } => {
                return Ok(Some(Resume::client_result(&wait.id, &call.id, given.ok_or_else(|| DECLINED.to_owned()))));
            }
            Subject::Call { .. } => given.unwrap_or(json!(DECLINED)),
        };
        Ok(Some((wait.id.to_string(), value)))
    }
}

fn decisions(approval: &Wait, payload: Value) -> Result<Value, String> {
    let decisions = match (
        payload["approved"].as_bool(),
        payload.get("editedArgs").filter(|args| !args.is_null()),
        approval.requests(),
    ) {
        _ if payload.get("decisions").is_some() => return Ok(payload),
        (Some(true), None, all) => vec![json!({ "type": "approve" }); all.len()],
        (Some(true), Some(args), [only]) => {
            vec![json!({ "type": "edit", "edited_action": { "name": only.action.name, "args": args } })]
        }
        (Some(true), Some(_), _) => {
            return Err("`editedArgs` is for one call; for several, send `decisions`".to_owned());
        }
        (Some(false), _, all) => vec![json!({ "type": "reject", "message": payload["reason"] }); all.len()],
        (None, ..) => return Err(r#"for an approval, `payload` is {"approved": true}, or false"#.to_owned()),
    };
    Ok(json!({ "decisions": decisions }))
}
