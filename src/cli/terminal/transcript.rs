//! A run's events as a person follows them: the reply as it is written, and a line for each call and result.

use std::collections::HashMap;

use serde_json::Value;

use super::screen::{BOLD, CYAN, DIM, GREEN, PLAIN, RED, Screen, YELLOW};
use crate::{
    base::{MessageId, Object},
    domain::StateInput,
    thread::{Message, Role, ToolCall},
    wire::{self, StreamPart},
};

pub(super) struct Transcript<'a> {
    pub screen: &'a Screen,
    detail: Detail,
    /// What the main agent's unfinished reply last added.
    writing: Option<Piece>,
    /// The main agent's last reply whose text has been shown whole.
    shown: Option<MessageId>,
    /// By the namespace in the names of their events.
    subagents: HashMap<String, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Nothing,
    /// Calls and their results, but no reply's text.
    Calls,
    Everything,
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Reasoning,
    Text,
}

impl<'a> Transcript<'a> {
    pub fn new(screen: &'a Screen, detail: Detail) -> Self {
        Self { screen, detail, writing: None, shown: None, subagents: HashMap::new() }
    }

    pub fn add(&mut self, StreamPart { event, data, .. }: StreamPart) {
        let (kind, namespace) = event.split_once('|').unwrap_or((&event, ""));
        match (kind, data) {
            _ if self.detail == Detail::Nothing => {}
            ("messages", data) if namespace.is_empty() => self.add_chunk(&data[0]),
            ("messages", ref data) if let Some(name) = data[1]["lc_agent_name"].as_str() => {
                self.subagents.entry(namespace.to_owned()).or_insert_with(|| name.to_owned());
            }
            ("updates", Value::Object(steps)) => {
                let steps = steps.into_iter().filter(|(step, _)| ["model", "tools"].contains(&step.as_str()));
                for update in steps.filter_map(|(_, update)| wire::read::<StateInput>(update).ok()) {
                    update.put_messages().for_each(|message| self.add_message(namespace, message));
                }
            }
            ("custom", data) if self.detail == Detail::Everything && data["type"] == "command_output" => {
                self.screen.write(DIM, &data["text"].as_str().unwrap_or_default().replace('\r', ""));
            }
            ("metadata", _) if self.writing.take().is_some() => {
                self.screen.line(YELLOW, "(That reply broke off, and is being written again.)");
            }
            ("gap", _) => {
                self.writing = None;
                self.screen.line(DIM, "(Some of this run's activity was not kept.)");
            }
            _ => {}
        }
    }

    fn add_chunk(&mut self, chunk: &Value) {
        if self.detail != Detail::Everything || chunk["type"] != "AIMessageChunk" {
            return;
        }
        let reasoning = &chunk["additional_kwargs"]["reasoning_content"];
        for (piece, style, text) in [(Piece::Reasoning, DIM, reasoning), (Piece::Text, PLAIN, &chunk["content"])] {
            let Some(text) = text.as_str().filter(|text| !text.is_empty()) else { continue };
            if self.writing.replace(piece) != Some(piece) {
                self.screen.end_line();
            }
            self.screen.write(style, &text.replace('\r', ""));
        }
    }

    fn add_message(&mut self, namespace: &str, message: &Message) {
        let margin = match namespace {
            "" => String::new(),
            _ => {
                let name = self.subagents.get(namespace).map_or("subagent", |name| name);
                format!("{}{name} │ ", "  ".repeat(namespace.split('|').count()))
            }
        };
        match &message.role {
            Role::Ai(generation) => {
                if namespace.is_empty() {
                    self.finish_reply(message);
                }
                generation.calls.iter().for_each(|call| self.show_call(&margin, call));
            }
            Role::Tool(answer) if message.name.as_deref() == Some(TODOS) && !answer.failed => {}
            Role::Tool(answer) => {
                let (mark, style) = if answer.failed { ("  ✗ ", RED) } else { ("  ✓ ", GREEN) };
                let name = message.name.as_deref().unwrap_or_default();
                let text = message.text();
                self.screen.summary(&[(DIM, &margin), (style, mark), (DIM, name), (DIM, ": "), (DIM, text.trim())]);
            }
            Role::Human | Role::System => {}
        }
    }

    /// Shows a reply of the main agent, unless it has been shown.
    pub fn finish_reply(&mut self, reply: &Message) {
        let was_shown = self.shown.replace(reply.id.clone()).is_some_and(|shown| shown == reply.id);
        if self.writing.take().is_none() && self.detail == Detail::Everything && !was_shown {
            self.screen.end_line();
            self.screen.write(PLAIN, &reply.text().replace('\r', ""));
        }
        self.screen.end_line();
    }

    fn show_call(&self, margin: &str, call: &ToolCall) {
        let todos = call.args.get("todos").and_then(Value::as_array).filter(|_| call.name == TODOS);
        let arguments = if todos.is_some() { String::new() } else { in_brief(&call.args) };
        self.screen.summary(&[(DIM, margin), (CYAN, "● "), (BOLD, &call.name), (DIM, " "), (DIM, &arguments)]);
        for todo in todos.into_iter().flatten() {
            let (mark, style) = match todo["status"].as_str() {
                Some("completed") => ("  [x] ", DIM),
                Some("in_progress") => ("  [>] ", BOLD),
                _ => ("  [ ] ", PLAIN),
            };
            self.screen.summary(&[(DIM, margin), (style, mark), (style, todo["content"].as_str().unwrap_or_default())]);
        }
    }
}

const TODOS: &str = "write_todos";

/// Arguments on one line, with the long ones last so that they do not push the others off it.
pub(super) fn in_brief(args: &Object) -> String {
    let mut pairs: Vec<_> = args.iter().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.sort_by_key(|pair| pair.len() > 60);
    pairs.join(" ")
}
