//! The server as its users meet it: a real process, over HTTP, on real databases.

#![allow(clippy::unwrap_used)]

#[macro_use]
mod support;

mod files;
mod readme;
mod scale;
mod spine;
mod startup;
mod mcp_client;
mod providers;
mod spine;
mod tools;
