//! Every route. The router and `/openapi.json` are both made from this table.

use axum::http::StatusCode;
use schemars::SchemaGenerator;

use super::{
    agents, approvals, assistants, commands, crons, items, mcp, openapi,
    route::{Reply, Route, delete, get, patch, post, put},
    runs, service, state, streams, threads,
};
use crate::{thread::Object, wire::*};

const IDEMPOTENCY_KEY: (&str, &str) =
    ("Idempotency-Key", "A repeat of a request with this key gets the first one's run.");
const LAST_EVENT_ID: (&str, &str) =
    ("Last-Event-ID", "Send the events after this one. -1 sends all, and none only new ones.");
const PREFER: (&str, &str) = ("Prefer", "`return=minimal` answers 204.");

#[rustfmt::skip]
pub(super) fn table() -> Vec<Route> {
    let outcome = || Reply::Json(SchemaGenerator::subschema_for::<CommandOutcome>);
    let starting = |route: Route| route.header(IDEMPOTENCY_KEY).body::<RunCreate>();
    vec![
        post("/threads", threads::create_thread, "Create a thread").body::<ThreadCreate>().json::<Thread>(),
        post("/threads/search", threads::search_threads, "Search threads").body::<ThreadSearch>().selection::<Thread>(),
        post("/threads/count", threads::count_threads, "Count threads").body::<ThreadSearch>().json::<u64>(),
        post("/threads/prune", threads::prune_threads, "Delete threads, or their old checkpoints")
            .body::<ThreadPrune>().json::<Pruned>(),
        get("/threads/{thread_id}", threads::get_thread, "Get a thread").json::<Thread>(),
        patch("/threads/{thread_id}", threads::patch_thread, "Change a thread's metadata or lifetime")
            .header(PREFER).body::<ThreadPatch>().json::<Thread>().no_content(),
        delete("/threads/{thread_id}", threads::delete_thread, "Delete a thread and its runs").no_content(),
        post("/threads/{thread_id}/copy", threads::copy_thread, "Copy a thread").json::<Thread>(),

        get("/threads/{thread_id}/state", state::get_state, "Get the newest state").json::<State>(),
        post("/threads/{thread_id}/state", state::update_state, "Update the state")
            .body::<StateUpdate>().json::<StateUpdated>(),
        get("/threads/{thread_id}/state/{checkpoint_id}", state::get_old_state, "Get the state at a checkpoint")
            .json::<State>(),
        post("/threads/{thread_id}/state/checkpoint", state::find_state, "Get a state of the agent or a subagent")
            .body::<StateRequest>().json::<State>(),
        get("/threads/{thread_id}/history", state::list_history, "List checkpoints, newest first")
            .query::<state::HistoryParameters>().json::<Vec<State>>(),
        post("/threads/{thread_id}/history", state::search_history, "Search checkpoints, newest first")
            .body::<HistoryRequest>().json::<Vec<State>>(),
        get("/threads/{thread_id}/messages", state::list_messages, "Get a page of the conversation")
            .query::<state::MessagesQuery>().json::<MessagePage>(),

        starting(post("/threads/{thread_id}/runs", runs::create_run, "Start a run")).json::<Run>(),
        starting(post("/threads/{thread_id}/runs/wait", runs::wait_for_run, "Start a run and wait for its result"))
            .json::<Values>(),
        starting(post("/threads/{thread_id}/runs/stream", streams::stream_run, "Start a run and stream it")).events(),
        starting(post("/runs", runs::create_run, "Start a run on a temporary thread"))
            .named("create_stateless_run").json::<Run>(),
        starting(post("/runs/wait", runs::wait_for_run, "Wait for a run on a temporary thread"))
            .named("wait_for_stateless_run").json::<Values>(),
        starting(post("/runs/stream", streams::stream_run, "Stream a run on a temporary thread"))
            .named("stream_stateless_run").events(),
        post("/runs/batch", runs::create_runs, "Start runs on temporary threads")
            .header(IDEMPOTENCY_KEY).body::<Vec<RunCreate>>().json::<Vec<Run>>(),
        post("/runs/cancel", runs::cancel_runs, "Cancel several runs")
            .query::<runs::CancelQuery>().body::<RunsCancel>().no_content(),
        get("/threads/{thread_id}/runs", runs::list_runs, "List runs, newest first")
            .query::<runs::RunsQuery>().selection::<Run>(),
        get("/threads/{thread_id}/runs/{run_id}", runs::get_run, "Get a run").json::<Run>(),
        delete("/threads/{thread_id}/runs/{run_id}", runs::delete_run, "Forget a run that has ended").no_content(),
        get("/threads/{thread_id}/runs/{run_id}/join", runs::join_run, "Wait for a run's result")
            .query::<runs::JoinQuery>().json::<Values>(),
        post("/threads/{thread_id}/runs/{run_id}/cancel", runs::cancel_run, "Cancel a run")
            .query::<runs::CancelQuery>().json::<Empty>().reply(StatusCode::ACCEPTED, Reply::Nothing),
        get("/threads/{thread_id}/runs/{run_id}/stream", streams::join_run_stream, "Join or rejoin a run's stream")
            .header(LAST_EVENT_ID).query::<streams::JoinStreamQuery>().events().no_content(),
        get("/threads/{thread_id}/stream", streams::stream_thread, "Stream all the runs of a thread")
            .header(LAST_EVENT_ID).query::<streams::ThreadStreamQuery>().events(),

        post("/threads/{thread_id}/commands", commands::send_command, "Send a command of the thread-centric protocol")
            .body::<ThreadCommand>().reply(StatusCode::OK, outcome()).reply(StatusCode::BAD_REQUEST, outcome()),
        post("/threads/{thread_id}/stream/events", streams::stream_thread_events, "Stream the thread-centric protocol")
            .body::<stream::Subscription>().events(),

        get("/approvals", approvals::list_approvals, "List approvals, oldest first")
            .query::<approvals::ApprovalsQuery>().json::<Vec<Approval>>(),
        get("/approvals/stream", approvals::stream_approvals, "Stream approvals as they are made and change").events(),
        get("/approvals/{approval_id}", approvals::get_approval, "Get an approval").json::<Approval>(),
        post("/approvals/{approval_id}/resume", approvals::decide_approval, "Decide an approval and resume its thread")
            .body::<Decisions>().json::<Approval>(),

        get("/agents", agents::list_agents, "List the compiled agents").json::<Vec<Object>>(),
        get("/agents/{name}", agents::get_agent, "Get an agent's model, stack, tools, prompt and graph")
            .json::<Object>(),

        post("/mcp", mcp::answer_mcp, "Call agents as tools, by the Model Context Protocol")
            .body::<mcp::McpRequest>().json::<Object>()
            .reply(StatusCode::ACCEPTED, Reply::Nothing)
            .reply(StatusCode::BAD_REQUEST, Reply::Json(SchemaGenerator::subschema_for::<Object>)),

        post("/assistants", assistants::create_assistant, "Create an assistant")
            .body::<AssistantWrite>().json::<Assistant>(),
        post("/assistants/search", assistants::search_assistants, "Search assistants")
            .body::<AssistantSearch>().selection::<Assistant>(),
        post("/assistants/count", assistants::count_assistants, "Count assistants")
            .body::<AssistantSearch>().json::<u64>(),
        get("/assistants/{assistant_id}", assistants::get_assistant, "Get an assistant").json::<Assistant>(),
        patch("/assistants/{assistant_id}", assistants::patch_assistant, "Make a new version of an assistant")
            .body::<AssistantWrite>().json::<Assistant>(),
        delete("/assistants/{assistant_id}", assistants::delete_assistant, "Delete an assistant")
            .query::<assistants::DeleteQuery>().no_content(),
        post("/assistants/{assistant_id}/versions", assistants::list_versions, "List versions, newest first")
            .body::<VersionSearch>().json::<Vec<Assistant>>(),
        post("/assistants/{assistant_id}/latest", assistants::choose_version, "Put a version in use")
            .body::<VersionChoice>().json::<Assistant>(),
        get("/assistants/{assistant_id}/schemas", assistants::get_schemas, "Get the agent's schemas").json::<Schemas>(),
        get("/assistants/{assistant_id}/graph", assistants::get_graph, "Get the agent's graph").json::<Graph>(),
        get("/assistants/{assistant_id}/subgraphs", assistants::get_subgraphs, "List subgraphs; agents have none")
            .json::<Empty>(),

        put("/store/items", items::put_item, "Store an item").body::<ItemPut>().no_content(),
        get("/store/items", items::get_item, "Get an item").query::<items::ItemAddress>().json::<Option<Item>>(),
        delete("/store/items", items::delete_item, "Delete an item").body::<ItemDelete>().no_content(),
        post("/store/items/search", items::search_items, "Search items").body::<ItemSearch>().json::<Items>(),
        post("/store/namespaces", items::list_namespaces, "List namespaces")
            .body::<NamespaceSearch>().json::<Namespaces>(),

        post("/runs/crons", crons::create_cron, "Schedule runs on new threads").body::<CronWrite>().json::<Cron>(),
        post("/threads/{thread_id}/runs/crons", crons::create_thread_cron, "Schedule runs on a thread")
            .body::<CronWrite>().json::<Cron>(),
        post("/runs/crons/search", crons::search_crons, "Search crons").body::<CronSearch>().selection::<Cron>(),
        post("/runs/crons/count", crons::count_crons, "Count crons").body::<CronSearch>().json::<u64>(),
        get("/runs/crons/{cron_id}", crons::get_cron, "Get a cron").json::<Cron>(),
        patch("/runs/crons/{cron_id}", crons::patch_cron, "Change a cron").body::<CronWrite>().json::<Cron>(),
        delete("/runs/crons/{cron_id}", crons::delete_cron, "Delete a cron").no_content(),

        get("/ok", service::check_health, "Check that the server answers")
            .query::<service::HealthQuery>().json::<service::Health>(),
        get("/info", service::get_info, "Get the version and the features").json::<service::Info>(),
        get("/openapi.json", openapi::get_openapi, "Get this document").json::<Object>(),
        get("/docs", openapi::open_docs, "Read this document in a browser")
            .reply(StatusCode::SEE_OTHER, Reply::Nothing).reply(StatusCode::OK, Reply::Text("text/html")),
        get("/docs/{file}", openapi::get_docs_file, "Get a file of that page").reply(StatusCode::OK, Reply::Text("*/*")),
    ]
}
