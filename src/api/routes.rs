//! Every route. The router and `/openapi.json` are both made from this table.

use axum::http::StatusCode;
use schemars::SchemaGenerator;

use super::{
    a2a,
    access::{self, Access::*},
    agents, agui, approvals, assistants, audit, calls, commands, console, conversation, crons, files, info, items, mcp,
    monitoring, openai, openapi,
    route::{Refusals, Reply, Route, delete, get, patch, post, put},
    runs, sign_ins, state, streams, threads, usage, users, waits,
};
use crate::{
    base::Object,
    compile::{Description, Inspection},
    oauth::{Grant, LoginTokens, RETURN_PATH},
    wire::{self, *},
};

const IDEMPOTENCY_KEY: (&str, &str) =
    ("Idempotency-Key", "A repeat of a request with this key gets the first one's run.");
const LAST_EVENT_ID: (&str, &str) =
    ("Last-Event-ID", "Send the events after this one. -1 sends all, and none only new ones.");
const RANGE: (&str, &str) = ("Range", "One range of a file's bytes, such as `bytes=1000-`.");
const THREAD_ID: (&str, &str) =
    ("X-Thread-Id", "Any text that names a thread of the caller's, which is made if need be and is kept.");
const PREFER: (&str, &str) = ("Prefer", "`return=minimal` answers 204.");

#[rustfmt::skip]
pub(super) fn table() -> Vec<Route> {
    let outcome = || Reply::Json(SchemaGenerator::subschema_for::<CommandOutcome>);
    let starting = |route: Route| route.header(IDEMPOTENCY_KEY).body::<RunCreate>();
    vec![
        post(User, "/threads", threads::create_thread, "Create a thread").body::<ThreadCreate>().json::<Thread>(),
        post(AnyRole, "/threads/search", threads::search_threads, "Search threads")
            .body::<ThreadSearch>().selection::<Thread>(),
        post(AnyRole, "/threads/count", threads::count_threads, "Count threads").body::<ThreadSearch>().json::<u64>(),
        post(User, "/threads/prune", threads::prune_threads, "Delete threads, or their old checkpoints")
            .body::<ThreadPrune>().json::<Pruned>(),
        get(AnyRole, "/threads/{thread_id}", threads::get_thread, "Get a thread").json::<Thread>(),
        patch(User, "/threads/{thread_id}", threads::patch_thread, "Change a thread's metadata or lifetime")
            .header(PREFER).body::<ThreadPatch>().json::<Thread>().no_content(),
        delete(User, "/threads/{thread_id}", threads::delete_thread, "Delete a thread and its runs").no_content(),
        post(User, "/threads/{thread_id}/copy", threads::copy_thread, "Copy a thread").json::<Thread>(),

        get(AnyRole, "/threads/{thread_id}/state", state::get_state, "Get the newest state")
            .query::<state::StateQuery>().json::<State>(),
        post(User, "/threads/{thread_id}/state", state::update_state, "Update the state")
            .body::<StateUpdate>().json::<StateUpdated>(),
        get(AnyRole, "/threads/{thread_id}/state/{checkpoint_id}", state::get_old_state,
            "Get the state at a checkpoint").json::<State>(),
        post(AnyRole, "/threads/{thread_id}/state/checkpoint", state::find_state,
            "Get a state of the agent or a subagent").body::<StateRequest>().json::<State>(),
        get(AnyRole, "/threads/{thread_id}/history", state::list_history, "List checkpoints, newest first")
            .query::<state::HistoryParameters>().json::<Vec<State>>(),
        post(AnyRole, "/threads/{thread_id}/history", state::search_history, "Search checkpoints, newest first")
            .body::<HistoryRequest>().json::<Vec<State>>(),
        get(AnyRole, "/threads/{thread_id}/changes", state::list_changes,
            "List what each checkpoint changed, newest first").query::<state::ChangesParameters>().json::<Vec<Change>>(),
        get(AnyRole, "/threads/{thread_id}/messages", conversation::list_messages, "Get a page of the conversation")
            .query::<conversation::MessagesQuery>().query::<conversation::BranchQuery>().json::<MessagePage>(),
        get(AnyRole, "/threads/{thread_id}/versions", conversation::list_message_versions,
            "List the messages that have other versions")
            .query::<conversation::BranchQuery>().json::<Vec<MessageVersions>>(),
        get(User, "/threads/{thread_id}/queue", conversation::list_queue,
            "List the messages that are yet to join the conversation").json::<Vec<QueuedMessage>>(),
        get(User, "/threads/{thread_id}/turns", calls::list_turns, "Get each input, with the calls and answers after it")
            .json::<Vec<Turn>>(),

        get(User, "/threads/{thread_id}/files", files::list_files, "List a directory of a thread's files")
            .query::<files::ListQuery>().query::<files::AgentQuery>().json::<Vec<FileEntry>>(),
        get(User, "/threads/{thread_id}/files/", files::get_file, "Get all of a thread's files as a tar archive")
            .named("get_all_files").query::<files::AgentQuery>().reply(StatusCode::OK, Reply::Text(files::TAR)),
        get(User, "/threads/{thread_id}/files/{path}", files::get_file, "Get a file, or a directory as a tar archive")
            .query::<files::AgentQuery>().header(RANGE).reply(StatusCode::OK, Reply::Text("application/*"))
            .reply(StatusCode::PARTIAL_CONTENT, Reply::Text(files::BYTES)),
        put(User, "/threads/{thread_id}/files/{path}", files::put_file, "Create or replace a file")
            .query::<files::AgentQuery>().file_body().no_content(),
        delete(User, "/threads/{thread_id}/files/{path}", files::delete_file, "Delete a file or a directory")
            .query::<files::AgentQuery>().no_content(),

        starting(post(User, "/threads/{thread_id}/runs", runs::create_run, "Start a run")).json::<Run>(),
        starting(post(User, "/threads/{thread_id}/runs/wait", runs::wait_for_run,
            "Start a run and wait for its result")).waits().json::<Values>(),
        starting(post(User, "/threads/{thread_id}/runs/stream", streams::stream_run, "Start a run and stream it"))
            .events(),
        starting(post(User, "/runs", runs::create_run, "Start a run on a temporary thread"))
            .named("create_stateless_run").json::<Run>(),
        starting(post(User, "/runs/wait", runs::wait_for_run, "Wait for a run on a temporary thread"))
            .named("wait_for_stateless_run").waits().json::<Values>(),
        starting(post(User, "/runs/stream", streams::stream_run, "Stream a run on a temporary thread"))
            .named("stream_stateless_run").events(),
        post(User, "/runs/batch", runs::create_runs, "Start runs on temporary threads")
            .header(IDEMPOTENCY_KEY).body::<Vec<RunCreate>>().json::<Vec<Run>>(),
        post(User, "/runs/cancel", runs::cancel_runs, "Cancel several runs")
            .query::<runs::CancelQuery>().body::<RunsCancel>().no_content(),
        get(AnyRole, "/threads/{thread_id}/runs", runs::list_runs, "List runs, newest first")
            .query::<runs::RunsQuery>().selection::<Run>(),
        get(AnyRole, "/threads/{thread_id}/runs/{run_id}", runs::get_run, "Get a run").json::<Run>(),
        delete(User, "/threads/{thread_id}/runs/{run_id}", runs::delete_run, "Forget a run that has ended")
            .no_content(),
        get(AnyRole, "/threads/{thread_id}/runs/{run_id}/join", runs::join_run, "Wait for a run's result")
            .query::<runs::JoinQuery>().waits().json::<Values>(),
        post(User, "/threads/{thread_id}/runs/{run_id}/cancel", runs::cancel_run, "Cancel a run")
            .query::<runs::CancelQuery>().json::<Empty>().reply(StatusCode::ACCEPTED, Reply::Nothing),
        post(User, "/threads/{thread_id}/runs/{run_id}/steer", runs::steer_run, "Add a message to a run in progress")
            .body::<RunSteer>().json::<Steered>(),
        get(AnyRole, "/threads/{thread_id}/runs/{run_id}/stream", streams::join_run_stream,
            "Join or rejoin a run's stream")
            .header(LAST_EVENT_ID).query::<streams::JoinStreamQuery>().events().no_content(),
        get(AnyRole, "/threads/{thread_id}/stream", streams::stream_thread, "Stream all the runs of a thread")
            .header(LAST_EVENT_ID).query::<streams::ThreadStreamQuery>().events(),

        post(User, "/threads/{thread_id}/commands", commands::send_command,
            "Send a command of the thread-centric protocol")
            .body::<ThreadCommand>().reply(StatusCode::OK, outcome()).reply(StatusCode::BAD_REQUEST, outcome()),
        post(AnyRole, "/threads/{thread_id}/stream/events", streams::stream_thread_events,
            "Stream the thread-centric protocol").body::<stream::Subscription>().events(),

        get(AnyRole, "/approvals", approvals::list_approvals, "List approvals, oldest first")
            .query::<approvals::ApprovalsQuery>().json::<Vec<Approval>>(),
        get(AnyRole, "/approvals/stream", approvals::stream_approvals, "Stream approvals as they are made and change")
            .events(),
        get(AnyRole, "/approvals/{approval_id}", approvals::get_approval, "Get an approval").json::<Approval>(),
        get(AnyRole, "/approvals/{approval_id}/details", approvals::get_approval_details,
            "Get an approval's context, whether the caller may decide it, and what came of its calls")
            .json::<ApprovalDetails>(),
        post(AnyRole, "/approvals/{approval_id}/resume", approvals::decide_approval,
            "Decide an approval and resume its thread").body::<NotedDecisions>().json::<Approval>(),

        get(AnyRole, "/waits", waits::list_waits, "List waits of every kind, oldest first")
            .query::<waits::WaitsQuery>().json::<Vec<Wait>>(),
        get(AnyRole, "/waits/{wait_id}", waits::get_wait, "Get a wait").json::<Wait>(),
        post(User, "/waits/{wait_id}/resolve", waits::resolve_wait,
            "Answer a question or a client tool's call or finish a sign-in, and resume its thread")
            .body::<WaitResolve>().json::<Wait>(),
        post(Public, "/callbacks/{token}", waits::call_back, "Give a tool call its result, which is the body")
            .json::<CalledBack>(),

        get(User, "/connections", sign_ins::list_connections, "List the connections that the caller is signed in to")
            .json::<Vec<sign_ins::Connection>>(),
        delete(User, "/connections/{name}", sign_ins::delete_connection, "End the caller's sign-in").no_content(),

        get(AnyRole, "/threads/{thread_id}/runs/{run_id}/usage", usage::get_run_usage, "Get what a run has spent")
            .json::<RunUsage>(),
        get(User, "/threads/{thread_id}/runs/{run_id}/calls/{call_id}", calls::get_call,
            "Get what a call was sent and gave").json::<Call<'_>>(),
        post(User, "/threads/{thread_id}/runs/{run_id}/feedback", calls::give_feedback, "Give a run a score and a note")
            .body::<FeedbackCreate>().json::<Feedback>(),
        get(User, "/runs", calls::search_runs, "List the runs of all threads, newest first")
            .query::<calls::RunFilter>().json::<Vec<RunSummary>>(),
        get(User, "/usage", usage::list_usage, "Sum what runs have spent, by day, tenant, owner, agent or model")
            .query::<usage::UsageFilter>().json::<Vec<UsageSum>>(),
        get(User, "/quotas", usage::list_quotas, "Get the caller's standing against each quota")
            .query::<usage::QuotasQuery>().json::<Vec<QuotaStanding>>(),

        get(AnyRole, "/agents", agents::list_agents, "List the compiled agents").json::<Vec<Description>>(),
        get(AnyRole, "/agents/{name}", agents::get_agent, "Get an agent's model, stack, tools, prompt and graph")
            .json::<Inspection<'_>>(),
        get(User, "/agents/{name}/mcp_tools", agents::list_mcp_tools, "Ask an agent's MCP servers for their tools")
            .json::<agents::McpTools<'_>>(),

        post(User, "/mcp", mcp::answer_mcp, "Call agents as tools, by the Model Context Protocol")
            .body::<mcp::McpRequest>().waits().json::<Object>().reply(StatusCode::ACCEPTED, Reply::Nothing)
            .reply(StatusCode::BAD_REQUEST, Reply::Json(SchemaGenerator::subschema_for::<Object>)).refusals(Refusals::Mcp),
        get(Public, "/.well-known/oauth-protected-resource/mcp", mcp::get_protected_resource,
            "Get where an MCP client signs in").json::<mcp::ProtectedResource>(),
        post(User, "/agui/{assistant_id}", agui::run_agent, "Run an agent, by the AG-UI protocol")
            .query::<runs::DisconnectQuery>().body::<wire::agui::RunAgentInput>().events(),
        post(User, "/v1/chat/completions", openai::create_completion, "Ask an agent, by OpenAI's Chat Completions")
            .header(THREAD_ID).header(IDEMPOTENCY_KEY).query::<runs::DisconnectQuery>()
            .body::<wire::openai::ChatRequest>().json::<Object>().events().refusals(Refusals::Openai),
        get(AnyRole, "/v1/models", openai::list_models, "List the agents as OpenAI's API lists models")
            .json::<wire::openai::Models>().refusals(Refusals::Openai),
        get(AnyRole, "/v1/models/{name}", openai::get_model, "Get an agent as OpenAI's API gets a model")
            .json::<wire::openai::Model>().refusals(Refusals::Openai),
        post(User, "/a2a/{assistant_id}", a2a::answer_a2a, "Give an agent tasks, by the A2A protocol")
            .body::<wire::a2a::RpcRequest>().json::<Object>().events(),
        get(AnyRole, "/a2a/{assistant_id}/.well-known/agent-card.json", a2a::get_card, "Get an agent's A2A card")
            .json::<Object>(),

        post(User, "/assistants", assistants::create_assistant, "Create an assistant")
            .body::<AssistantWrite>().json::<Assistant>(),
        post(AnyRole, "/assistants/search", assistants::search_assistants, "Search assistants")
            .body::<AssistantSearch>().selection::<Assistant>(),
        post(AnyRole, "/assistants/count", assistants::count_assistants, "Count assistants")
            .body::<AssistantSearch>().json::<u64>(),
        get(AnyRole, "/assistants/{assistant_id}", assistants::get_assistant, "Get an assistant").json::<Assistant>(),
        patch(User, "/assistants/{assistant_id}", assistants::patch_assistant, "Make a new version of an assistant")
            .body::<AssistantWrite>().json::<Assistant>(),
        delete(User, "/assistants/{assistant_id}", assistants::delete_assistant, "Delete an assistant")
            .query::<assistants::DeleteQuery>().no_content(),
        post(AnyRole, "/assistants/{assistant_id}/versions", assistants::list_versions, "List versions, newest first")
            .body::<VersionSearch>().json::<Vec<Assistant>>(),
        post(User, "/assistants/{assistant_id}/latest", assistants::choose_version, "Put a version in use")
            .body::<VersionChoice>().json::<Assistant>(),
        get(AnyRole, "/assistants/{assistant_id}/schemas", assistants::get_schemas, "Get the agent's schemas")
            .json::<Schemas>(),
        get(AnyRole, "/assistants/{assistant_id}/graph", assistants::get_graph, "Get the agent's graph")
            .json::<Graph>(),
        get(AnyRole, "/assistants/{assistant_id}/subgraphs", assistants::get_subgraphs,
            "List subgraphs; agents have none").json::<Empty>(),
        get(AnyRole, "/assistants/{assistant_id}/subgraphs/{namespace}", assistants::get_subgraphs_below,
            "List the subgraphs in a namespace; agents have none").json::<Empty>(),

        put(User, "/store/items", items::put_item, "Store an item")
            .query::<items::Whose>().body::<ItemPut>().no_content(),
        get(User, "/store/items", items::get_item, "Get an item")
            .query::<items::Whose>().query::<items::ItemAddress>().json::<Option<Item>>(),
        delete(User, "/store/items", items::delete_item, "Delete an item")
            .query::<items::Whose>().body::<ItemDelete>().no_content(),
        post(User, "/store/items/search", items::search_items, "Search items")
            .query::<items::Whose>().body::<ItemSearch>().json::<Items>(),
        post(User, "/store/namespaces", items::list_namespaces, "List namespaces")
            .query::<items::Whose>().body::<NamespaceSearch>().json::<Namespaces>(),

        post(User, "/runs/crons", crons::create_cron, "Schedule runs on new threads")
            .body::<CronWrite>().json::<Cron>(),
        post(User, "/threads/{thread_id}/runs/crons", crons::create_thread_cron, "Schedule runs on a thread")
            .body::<CronWrite>().json::<Cron>(),
        post(User, "/runs/crons/search", crons::search_crons, "Search crons").body::<CronSearch>().selection::<Cron>(),
        post(User, "/runs/crons/count", crons::count_crons, "Count crons").body::<CronSearch>().json::<u64>(),
        get(User, "/runs/crons/{cron_id}", crons::get_cron, "Get a cron").json::<Cron>(),
        patch(User, "/runs/crons/{cron_id}", crons::patch_cron, "Change a cron").body::<CronWrite>().json::<Cron>(),
        delete(User, "/runs/crons/{cron_id}", crons::delete_cron, "Delete a cron").no_content(),

        get(Admin, "/audit", audit::list_audit, "List or export the audit record")
            .query::<audit::AuditFilter>().json::<Vec<AuditEntry>>()
            .reply(StatusCode::OK, Reply::Text(audit::JSON_LINES)),
        delete(Admin, "/users/{identity}", users::erase_user, "Erase all that a person has")
            .no_content().reply(StatusCode::ACCEPTED, Reply::Nothing),

        get(Public, "/sso", access::get_sso, "Get the link at which a person signs in to the console")
            .json::<access::SsoLink>(),
        post(Public, "/sso/token", access::create_sso_token, "Finish or renew a sign-in to the console")
            .body::<Grant>().json::<LoginTokens>(),
        get(AnyRole, "/me", access::get_me, "Get the caller's identity and roles").json::<access::Me>(),
        post(AnyRole, "/stream-tokens", access::create_stream_token, "Make a short-lived token that opens one stream")
            .body::<access::StreamTokenRequest>().json::<access::StreamToken>(),

        get(Public, "/", console::open_console, "Open the web console").reply(StatusCode::OK, Reply::Text("text/html")),
        get(Public, RETURN_PATH, console::open_console, "Open the console's page that finishes a sign-in")
            .named("open_sign_in_page").reply(StatusCode::OK, Reply::Text("text/html")),
        get(Public, "/console/{folder}/{file}", console::get_console_file, "Get a file of the console")
            .reply(StatusCode::OK, Reply::Text("*/*")),

        get(Public, "/ok", info::check_health, "Check that the server answers")
            .query::<info::HealthQuery>().json::<info::Health>(),
        get(Public, "/ready", monitoring::check_readiness, "Check that this node can take work")
            .json::<info::Health>(),
        get(Admin, "/metrics", monitoring::get_metrics, "Get this node's metrics, for Prometheus")
            .reply(StatusCode::OK, Reply::Text(monitoring::OPEN_METRICS)),
        get(AnyRole, "/info", info::get_info, "Get the version and the features").json::<info::Info>(),
        get(Public, "/openapi.json", openapi::get_openapi, "Get this document").json::<Object>(),
        get(Public, "/docs", openapi::open_docs, "Read this document in a browser")
            .reply(StatusCode::SEE_OTHER, Reply::Nothing).reply(StatusCode::OK, Reply::Text("text/html")),
        get(Public, "/docs/{file}", openapi::get_docs_file, "Get a file of that page")
            .reply(StatusCode::OK, Reply::Text("*/*")),
    ]
}
