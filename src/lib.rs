//! A durable server for long-running AI agents.
//!
//! Most users run the `harnessd` binary with a YAML config. The library is for adding a [`Tool`],
//! a [`Middleware`] or a [`Model`] written in Rust, and serving it beside the built-in ones.
//!
//! Every node of a cluster must register the same parts. Their futures must not block, and may be dropped when a run is
//! cancelled. What a panic in one of them said goes only to the log.

mod agent;
mod api;
mod base;
mod cli;
mod compile;
mod config;
mod console;
mod domain;
mod engine;
mod events;
mod fairness;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod history;
mod interpreter;
mod jobs;
mod middleware;
mod model;
mod oauth;
mod python;
mod service;
mod store;
mod telemetry;
mod thread;
mod tools;
mod wire;

pub use agent::{
    Flow, Hook, Middleware, NextModel, NextTool, RunError, Runtime, Tool, ToolEffect, ToolError, ToolOutput, WaitFor,
};
pub use async_trait::async_trait;
pub use base::{CallId, IdempotencyKey, MessageId, Object, RunId, ThreadId, Timestamp};
pub use cli::{ServeOptions, Server, run_cli};
pub use compile::Extensions;
pub use files::{FileBackend, FilePath, FileScope, PathError};
pub use model::{Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, PromptPart, ReplyStream, ToolSpec};
pub use thread::{
    Answer, Content, Delta, Encoding, FileData, Finish, Generation, Message, Role, ToolCall, Usage, WaitOutcome,
};
