//! A call of an agent as a tool. It is an ordinary run, and can carry neither a command nor a decision.

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::{Api, ApiResult, Caller, runs::CancelOnDisconnect},
    base::{Namespace, Object, ThreadId},
    domain::{ErrorCode, RunRequest, StateInput},
    middleware::StructuredResponse,
    service::{RunRecord, ServiceError},
    thread::{Approval, Awaited, Ending, SignIn, View, last_answer},
    wire,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    message: Option<String>,
    thread_id: Option<ThreadId>,
    #[serde(default)]
    context: Object,
}

/// A run that a client waits for.
pub(super) struct Call {
    api: Api,
    record: RunRecord,
    cancel_guard: CancelOnDisconnect,
}

impl Call {
    /// With `cancels`, a run that this starts is cancelled if the call is dropped.
    pub async fn begin(api: Api, caller: &Caller, agent: &str, arguments: Object, cancels: bool) -> ApiResult<Self> {
        let Arguments { message, thread_id, context } = wire::read(arguments.into()).map_err(ServiceError::invalid)?;
        let (record, cancels) = match (message, thread_id) {
            (Some(message), _) => {
                let request = RunRequest { context, ..RunRequest::new(agent, thread_id, StateInput::text(&message)) };
                (api.service.start_run(&caller.scope, request).await?, cancels)
            }
            (None, Some(id)) => {
                let latest = api.service.latest_run(&caller.scope, id).await?;
                (latest.ok_or_else(|| ServiceError::invalid("the thread has had no run; give a `message`"))?, false)
            }
            (None, None) => return Err(ServiceError::invalid("give a `message`")),
        };
        Ok(Self { cancel_guard: CancelOnDisconnect::new(&api, caller, &record.run, cancels), api, record })
    }

    pub fn thread(&self) -> ThreadId {
        self.record.run.thread_id
    }

    pub async fn result(mut self) -> ApiResult<CallToolResult> {
        let ended = self.api.service.wait_for_run(&self.record).await;
        self.cancel_guard.disarm();
        let (ending, view) = match ended {
            Ok((ending, state)) => (ending, state.view(&Namespace::ROOT)),
            Err(gone) if gone.code == ErrorCode::NotFound => return Ok(failure(&gone.to_string())),
            Err(error) => return Err(error),
        };
        let waits = || view.waits.iter().map(|(_, wait)| wait);
        let approvals: Vec<_> = waits().filter(|wait| wait.approval().is_some()).map(|wait| &*wait.id).collect();
        let others: Vec<_> = waits().filter(|wait| wait.approval().is_none()).map(wire::Interrupt::from).collect();
        let (status, text) = match &ending {
            Ending::Finished => ("finished", answer(&view)),
            Ending::Paused => ("paused", what_it_waits_for(&view)),
            Ending::Failed(failure) => ("failed", format!("The run failed: {}", failure.message)),
            Ending::Cancelled => ("cancelled", "The run was cancelled.".to_owned()),
        };
        let run = &self.record.run;
        let mut details = json!({ "status": status, "thread_id": run.thread_id, "run_id": run.id });
        if !approvals.is_empty() {
            details["approval_ids"] = approvals.into();
        }
        if !others.is_empty() {
            details["interrupts"] = json!(others);
        }
        // Some clients show their model only `content`, and some only `structuredContent`.
        let content = vec![ContentBlock::text(&text), ContentBlock::text(details.to_string())];
        details["text"] = text.into();
        if let Some(value) = view.key(StructuredResponse::KEY) {
            details[StructuredResponse::KEY] = value.clone();
        }
        let mut result = match ending {
            Ending::Finished | Ending::Paused => CallToolResult::success(content),
            Ending::Failed(_) | Ending::Cancelled => CallToolResult::error(content),
        };
        result.structured_content = Some(details);
        Ok(result)
    }
}

fn what_it_waits_for(view: &View) -> String {
    if let Some(SignIn { connection, url, .. }) = view.waits.iter().find_map(|(_, wait)| wait.sign_in()) {
        return format!(
            "The user has to sign in to `{connection}` at {url}\n\nOnce they have, call this tool again with only the \
             `thread_id` to get the result."
        );
    }
    let awaited: Vec<_> = view.waits.iter().filter_map(|(_, wait)| wait.awaited()).collect();
    match awaited.as_slice() {
        [Awaited::Question { question, .. }] => {
            format!(
                "The agent asks: {question}\n\nCall this tool again with the `thread_id`, and the answer as `message`."
            )
        }
        [] => {
            let is_kept = view
                .waits
                .iter()
                .all(|(_, wait)| wait.subagent.is_none() && wait.approval().is_some_and(Approval::is_kept));
            let fate = if is_kept { "leaves the call waiting" } else { "would drop what is waiting" };
            format!(
                "The agent waits for a person's decision. Once that is made, call this tool again with only the \
                 `thread_id` to get the result. A new message {fate}."
            )
        }
        _ => "The agent waits for what `interrupts` lists. Later, call this tool again with only the `thread_id` to \
              get the result."
            .to_owned(),
    }
}

fn answer(view: &View) -> String {
    view.key(StructuredResponse::KEY).map_or_else(|| last_answer(&view.agent.messages), |value| value.to_string())
}

/// The result of a call that has no run to show.
pub(super) fn failure(cause: &str) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(cause)])
}
