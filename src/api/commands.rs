//! The commands of the thread-centric protocol, each of which starts a run.

use axum::{extract::State, http::StatusCode, response::IntoResponse};

use super::{
    Api, ApiResult, Caller,
    extract::{AnyBody, Path},
    reply::json,
};
use crate::{
    base::{Epoch, ThreadId},
    domain::ErrorCode,
    service::ServiceError,
    wire::{
        self, CommandFault, CommandMeta, CommandOutcome, CommandResult, InputRespond, RunCreate, RunStart,
        ThreadCommand,
    },
};

/// Why a command did nothing. The protocol answers that with status 200.
struct Refusal(CommandFault, String);

impl From<ServiceError> for Refusal {
    fn from(error: ServiceError) -> Self {
        let fault = match error.code {
            ErrorCode::NotPending => CommandFault::NoSuchInterrupt,
            ErrorCode::NotFound | ErrorCode::Forbidden | ErrorCode::Invalid => CommandFault::InvalidArgument,
            _ => CommandFault::UnknownError,
        };
        error.log();
        Self(fault, error.to_string())
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal(CommandFault::InvalidArgument, message.into())
}

pub(super) async fn send_command(
    State(api): State<Api>,
    caller: Caller,
    Path(thread): Path<ThreadId>,
    AnyBody(body): AnyBody,
) -> ApiResult {
    let id = body["id"].as_i64();
    let refused = |Refusal(error, message)| CommandOutcome::Error { id, error, message };
    match wire::read(body) {
        Ok(command) => json(execute(&api, &caller, thread, command).await.unwrap_or_else(refused)),
        Err(fault) => Ok((StatusCode::BAD_REQUEST, json(refused(invalid(fault)))?).into_response()),
    }
}

async fn execute(
    api: &Api,
    caller: &Caller,
    thread: ThreadId,
    command: ThreadCommand,
) -> Result<CommandOutcome, Refusal> {
    let ThreadCommand { id, method, params } = command;
    let request: RunCreate = match method.as_str() {
        "run.start" => wire::read::<RunStart>(params.into()).map_err(invalid)?.into(),
        "input.respond" => answering(api, caller, thread, wire::read(params.into()).map_err(invalid)?).await?,
        _ => return Err(Refusal(CommandFault::UnknownCommand, format!("there is no command `{method}`"))),
    };
    let request = request.into_request(Some(thread)).map_err(invalid)?;
    // The run will have a later epoch, and so will its events.
    let applied_through_seq = match api.service.find_thread(&caller.scope, thread).await? {
        Some(thread) if thread.epoch != Epoch::default() => thread.epoch.next().first_event().0 - 1,
        _ => 0,
    };
    let run_id = api.service.start_run_strictly(&caller.scope, request).await?.run.id;
    Ok(CommandOutcome::Success { id, result: CommandResult { run_id }, meta: CommandMeta { applied_through_seq } })
}

async fn answering(api: &Api, caller: &Caller, thread: ThreadId, answer: InputRespond) -> Result<RunCreate, Refusal> {
    let pending = api.service.pending_waits(&caller.scope, thread).await?;
    let mut agent = Err(invalid("give `interrupt_id` and `response`, or `responses`"));
    for id in answer.interrupts() {
        let asked = pending.iter().find(|record| record.wait.id == *id);
        let asked =
            asked.ok_or_else(|| Refusal(CommandFault::NoSuchInterrupt, format!("interrupt `{id}` is not pending")))?;
        agent = Ok(asked.agent.clone());
    }
    answer.into_run(agent?).map_err(invalid)
}
