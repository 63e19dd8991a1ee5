//! A2A 1.0 over JSON-RPC, as this server speaks it and as it asks other agents. A task is a chain of runs.

mod card;
mod client;
mod renderer;
mod rpc;
mod task;
mod types;

pub(crate) use card::card;
pub(crate) use client::Client;
pub(crate) use renderer::Renderer;
pub(crate) use rpc::{Method, RpcError, RpcRequest, failure, success};
pub(crate) use task::TaskView;
pub(crate) use types::{Message, Part, SendMessage, SendResult, Task, TaskQuery, TaskState};

pub(crate) const VERSION: &str = "1.0";
pub(crate) const VERSION_HEADER: &str = "a2a-version";
const BINDING: &str = "JSONRPC";
