//! Files, and all that rests on them: backends, permissions, the sandbox, context, skills and memory.

mod backends;
mod client;
mod commands;
mod contents;
mod context;
mod disk;
mod durable;
mod durable_model;
mod network;
mod objects;
mod routes;
mod sandbox;
mod saving;
mod skills;
mod tools;

pub use client::{ThreadFiles, noise};

use crate::support::*;

/// What a tool call gave the model.
#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub text: String,
    pub failed: bool,
}

impl Outcome {
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert!(!self.failed, "{}", self.text);
        &self.text
    }

    #[track_caller]
    pub fn says(&self, expected: &str) {
        assert!(self.ok().contains(expected), "{}", self.text);
    }

    #[track_caller]
    pub fn refused(&self, reason: &str) {
        assert!(self.failed && self.text.contains(reason), "{self:?}");
    }
}

/// The last `N` tool results of some state values.
#[track_caller]
pub fn outcomes<const N: usize>(values: &Value) -> [Outcome; N] {
    let messages = kinds(values).into_iter().zip(texts(values)).zip(each(values, "status"));
    let results = messages.filter(|((kind, _), _)| kind == "tool");
    let results: Vec<_> = results.map(|((_, text), status)| Outcome { text, failed: status == "error" }).collect();
    results.last_chunk().unwrap_or_else(|| panic!("fewer than {N} results in {values}")).clone()
}

/// Sends a message together with some files, and gives the run's result.
pub async fn send(api: &Api, thread: &str, agent: &str, message: &str, files: Value) -> Value {
    let mut input = user(message);
    input["files"] = files;
    api.wait(thread, json!({ "assistant_id": agent, "input": input })).await
}

/// Makes the calls one after another, on a new thread that has these files.
async fn attempt<const N: usize>(rig: &Rig, agent: &str, files: Value, calls: [Step; N]) -> [Outcome; N] {
    outcomes(&send(rig, &rig.thread().await, agent, &rig.mock.script(calls), files).await)
}

/// What the server says when it refuses to start.
async fn start_up_fault(site: &Site) -> String {
    let mut command = site.command();
    let output = with_timeout("a refusal", command.args(["serve", "--listen", "127.0.0.1:0"]).output()).await.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

pub fn ls(path: &str) -> Step {
    call("ls", json!({ "path": path }))
}

pub fn read(path: &str) -> Step {
    call("read_file", json!({ "file_path": path }))
}

pub fn write(path: &str, content: &str) -> Step {
    call("write_file", json!({ "file_path": path, "content": content }))
}

pub fn edit(path: &str, old: &str, new: &str) -> Step {
    call("edit_file", json!({ "file_path": path, "old_string": old, "new_string": new }))
}

fn execute(command: &str) -> Step {
    call("execute", json!({ "command": command }))
}

fn delete(path: &str) -> Step {
    call("delete", json!({ "file_path": path }))
}

fn glob(pattern: &str) -> Step {
    call("glob", json!({ "pattern": pattern }))
}

fn grep(pattern: &str) -> Step {
    call("grep", json!({ "pattern": pattern }))
}
