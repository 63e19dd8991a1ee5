//! The server as its users meet it: a real process, over HTTP, on real databases.

#![allow(clippy::unwrap_used)]

#[macro_use]
mod support;

mod access;
mod api;
mod authoring;
mod compatibility;
mod control;
mod deploy;
mod durability;
mod extending;
mod fairness;
mod files;
mod harness;
mod layering;
mod manual;
mod mcp_client;
mod mcp_quirks;
mod mcp_server;
mod middleware;
mod monitoring;
mod programs;
mod protocols;
mod providers;
mod python;
mod real_model;
mod scale;
mod spine;
mod startup;
mod terminal;
mod tools;
mod waits;
