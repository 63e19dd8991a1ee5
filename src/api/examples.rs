//! A body for each route that takes JSON. Without one, the page at `/docs` makes up a value for every optional field.

use serde_json::{Value, json};

/// By the route's name. Each is accepted as it stands, given an agent of the server's.
pub(super) fn body_for(route: &str, agent: &str) -> Option<Value> {
    let messages = json!([{ "role": "user", "content": "Hello" }]);
    let run = json!({ "assistant_id": agent, "input": { "messages": messages } });
    let call = |method: &str, params: Value| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    Some(match route {
        "create_thread" | "patch_thread" => json!({ "metadata": { "title": "A first thread" } }),
        "search_threads" | "search_history" | "search_assistants" | "list_versions" | "search_crons" => {
            json!({ "limit": 10 })
        }
        "count_threads" | "count_assistants" | "count_crons" | "find_state" => json!({}),
        "prune_threads" => json!({ "thread_ids": [], "strategy": "keep_latest" }),
        "update_state" => json!({ "values": { "files": { "/notes.md": "Ship it." } } }),

        "create_run" | "wait_for_run" | "stream_run" => run,
        "create_stateless_run" | "wait_for_stateless_run" | "stream_stateless_run" => run,
        "create_runs" => json!([run]),
        // With a `status` it would cancel everything within the reach of whoever only meant to try it.
        "cancel_runs" => json!({ "thread_id": "00000000-0000-0000-0000-000000000000", "run_ids": [] }),
        "steer_run" => json!({ "input": { "messages": messages } }),
        "give_feedback" => json!({ "score": 1, "note": "Just right." }),
        "send_command" => json!({ "id": 1, "method": "run.start", "params": run }),
        "stream_thread_events" => json!({ "channels": ["messages", "lifecycle"] }),
        "decide_approval" => json!({ "decisions": [{ "type": "approve" }] }),
        "resolve_wait" => json!({ "result": "The blue one." }),

        "answer_mcp" => call("tools/list", json!({})),
        "answer_a2a" => call(
            "SendMessage",
            json!({ "message": { "messageId": "m1", "role": "ROLE_USER", "parts": [{ "text": "Hello" }] } }),
        ),
        "run_agent" => json!({
            "threadId": "t1",
            "runId": "r1",
            "messages": [{ "id": "m1", "role": "user", "content": "Hello" }],
        }),
        "create_completion" => json!({ "model": agent, "messages": messages }),

        "create_assistant" => json!({ "graph_id": agent, "name": "A first assistant" }),
        "patch_assistant" => json!({ "name": "Renamed" }),
        "choose_version" => json!({ "version": 1 }),

        "put_item" => json!({ "namespace": ["notes"], "key": "first", "value": { "text": "Ship it." } }),
        "delete_item" => json!({ "namespace": ["notes"], "key": "first" }),
        "search_items" => json!({ "namespace_prefix": ["notes"] }),
        "list_namespaces" => json!({ "max_depth": 2 }),

        "create_cron" | "create_thread_cron" => {
            json!({ "assistant_id": agent, "input": run["input"], "schedule": "30 9 1 1 *", "enabled": false })
        }
        "patch_cron" => json!({ "schedule": "30 9 2 1 *" }),

        "create_sso_token" => json!({ "grant_type": "refresh_token", "refresh_token": "TOKEN" }),
        "create_stream_token" => json!({ "path": "/approvals/stream" }),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::routes;

    #[test]
    fn every_route_that_takes_json_has_one_and_no_other() {
        for route in routes::table() {
            assert_eq!(body_for(route.name, "demo").is_some(), route.body.is_some(), "{}", route.name);
        }
    }
}
