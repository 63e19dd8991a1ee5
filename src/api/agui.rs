//! `/agui/{assistant_id}`: runs for front ends that speak AG-UI.

use axum::{
    extract::{Request, State},
    http::header::CONTENT_LOCATION,
    response::IntoResponse,
};

use super::{
    Api, ApiResult, Caller,
    event_writer::written_events,
    extract::{Path, Query, parse_body},
    runs::{CancelOnDisconnect, DisconnectQuery, address, traceparent},
};
use crate::{
    agent::Agent,
    base::Namespace,
    domain::{RunRequest, RunResult, Scope, StateInput, Thread},
    fairness::{Held, offload_if_large},
    service::{Resend, Service, ServiceError},
    thread::{Ending, Usage},
    wire::{
        OnDisconnect,
        agui::{Renderer, RunAgentInput, Wish},
    },
};

pub(super) async fn run_agent(
    State(api): State<Api>,
    caller: Caller,
    Path(assistant): Path<String>,
    Query(query): Query<DisconnectQuery>,
    sent: Request,
) -> ApiResult {
    let (service, scope) = (&api.service, &caller.scope.only_own());
    let agent = service.agent_of_assistant(scope, &assistant).await?;
    let traceparent = traceparent(sent.headers());
    let input = parse_body(sent, RunAgentInput::read).await?;
    let thread = service.named_thread(scope, &input.thread_id).await?;
    let mut request = RunRequest::new(assistant, Some(thread.id), StateInput::default());
    request.options.traceparent = traceparent;
    let wish = fill(service, scope, &thread, &agent, &input, &mut request).await?;
    let cancels = query.on_disconnect == Some(OnDisconnect::Cancel) && !matches!(wish, Wish::Look);
    let may_be_said_twice = matches!(wish, Wish::SetState { .. });
    let reader = match wish {
        Wish::Look => service.read_latest_run(&thread).await?,
        Wish::Run { digest } | Wish::SetState { digest } => {
            Some(service.start_or_rejoin(scope, request, Resend { digest, key: None, may_be_said_twice }).await?)
        }
    };
    let renderer = Renderer::new(input, |name| agent.state_keys.0.contains_key(name));
    let Some(reader) = reader else { return show_without_a_run(service, &thread, renderer).await };

    let record = reader.record().clone();
    let mut cancel_guard = CancelOnDisconnect::new(&api, &caller, &record.run, cancels);
    let location = [(CONTENT_LOCATION, address(&record.run))];
    let events = written_events(async move |out| {
        out.write(0, |frames| renderer.start(frames)).await?;
        let followed = out.follow(reader, renderer).await;
        cancel_guard.disarm();
        let (renderer, result) = (followed?, api.service.result_of(&record).await?);
        out.write(Held::weight(&result), |frames| renderer.finish(&result, frames)).await
    });
    Ok((location, events).into_response())
}

async fn fill(
    service: &Service,
    scope: &Scope,
    thread: &Thread,
    agent: &Agent,
    input: &RunAgentInput,
    request: &mut RunRequest,
) -> ApiResult<Wish> {
    let pending: Vec<_> = service.pending_waits(scope, thread.id).await?.into_iter().map(|it| it.wait).collect();
    let state = service.held_state(thread).await?;
    let reducer_of = |name: &str| agent.state_keys.0.get(name).filter(|key| key.input).map(|key| key.reducer);
    let fill = || input.fill(request, &state.view(&Namespace::ROOT), &pending, reducer_of);
    offload_if_large(Held::weight(&state), fill).await.map_err(ServiceError::invalid)
}

async fn show_without_a_run(service: &Service, thread: &Thread, renderer: Renderer) -> ApiResult {
    let state = service.held_state(thread).await?;
    let result = state.map(|state| RunResult {
        ending: Ending::Finished,
        view: state.view(&Namespace::ROOT),
        usage: Usage::default(),
    });
    Ok(written_events(async move |out| {
        out.write(0, |frames| renderer.start(frames)).await?;
        out.write(Held::weight(&result), |frames| renderer.finish(&result, frames)).await
    }))
}
