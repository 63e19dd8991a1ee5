//! What an agent waits for, in words, for protocols that show a person text.

use crate::thread::{ApprovalKind, Awaited, Subject, Wait};

pub(super) fn describe(wait: &Wait) -> String {
    match &wait.subject {
        Subject::Approval(approval) => {
            let names: Vec<_> = approval.requests.iter().map(|request| format!("`{}`", request.action.name)).collect();
            let names = names.join(", ");
            match approval.kind {
                ApprovalKind::ToolCalls => format!("The agent waits for approval to call {names}."),
                ApprovalKind::SubagentReport => "The agent waits for approval of a subagent's report.".to_owned(),
                ApprovalKind::Budget => {
                    "The agent has used up its budget, and waits for approval to spend more.".to_owned()
                }
                ApprovalKind::UnknownOutcome => {
                    format!(
                        "It is not known whether the call of {names} had its effect. The agent waits for approval to send it again."
                    )
                }
            }
        }
        Subject::SignIn { sign_in } => {
            format!("The agent waits for you to sign in to `{}`: {}", sign_in.connection, sign_in.url)
        }
        Subject::Call { awaited, .. } => match awaited {
            Awaited::Question { question, options } => {
                options.iter().fold(question.clone(), |text, option| format!("{text}\n- {option}"))
            }
            Awaited::ClientTool(call) => format!("The agent waits for the application to run `{}`.", call.name),
            Awaited::Callback(callback) => format!("The agent waits for the result of `{}`.", callback.tool),
            Awaited::Timer { until } => format!("The agent sleeps until {until}."),
        },
    }
}

/// The same, with what a new message would do to the wait, if that is a loss.
pub(super) fn describe_with_warning(wait: &Wait) -> String {
    let is_dropped = match &wait.subject {
        Subject::Approval(approval) => wait.subagent.is_some() || !approval.is_kept(),
        Subject::SignIn { .. } => true,
        Subject::Call { .. } => false,
    };
    let warning = if is_dropped { " A new message before then drops the request." } else { "" };
    describe(wait) + warning
}
