//! What a config makes of an agent: its stack, profiles, subagents, state and other options.

mod arguments;
mod background;
mod by_run;
mod config;
mod onion;
mod options;
mod outages;
mod panics;
mod profiles;
mod structured;
mod subagents;

use crate::{
    files::{edit, ls, outcomes, read, send, write},
    support::*,
};

/// A field of each item of a list.
fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|item| text(&item[field])).collect()
}

/// The names of the middleware of an agent as `/agents` describes it, without their common suffix.
fn stack(agent: &Value) -> Vec<String> {
    column(&agent["stack"], "name").iter().map(|name| name.trim_end_matches("Middleware").to_owned()).collect()
}

/// The tools that a Chat Completions request offers.
fn offered(request: &Value) -> Vec<String> {
    request["tools"].as_array().into_iter().flatten().map(|tool| text(&tool["function"]["name"])).collect()
}

fn offers(request: &Value, tool: &str) -> bool {
    offered(request).iter().any(|name| name == tool)
}

/// The system prompt of a Chat Completions request.
fn system(request: &Value) -> String {
    assert_eq!(request["messages"][0]["role"], "system");
    text(&request["messages"][0]["content"])
}
