//! What the mock model is to say, step by step.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::watch;

use super::with_timeout;

/// One reply.
#[derive(Clone, Default)]
pub struct Step {
    pub(super) words: Vec<String>,
    pub(super) echo: bool,
    /// Names, and arguments as text.
    pub(super) calls: Vec<(String, String)>,
    pub(super) thinking: Option<String>,
    /// After how many words it waits for a gate.
    pub(super) hold: Option<(usize, Gate)>,
    /// The status that the first so many attempts get.
    pub(super) fail: Option<(u16, usize)>,
    /// After how many words the first so many attempts break off.
    pub(super) cut: Option<(usize, usize)>,
    pub(super) out_of_tokens: bool,
    pub(super) pace: Option<Duration>,
}

/// A reply with this text, streamed word by word.
pub fn say(text: &str) -> Step {
    Step { words: text.split_inclusive(' ').map(Into::into).collect(), ..Step::default() }
}

/// A reply of `t0 t1 ...`.
pub fn tokens(count: usize) -> Step {
    say(&numbered(count))
}

pub fn numbered(count: usize) -> String {
    (0..count).map(|n| format!("t{n} ")).collect()
}

/// A reply with the tool results that end the request, one a line.
pub fn echo() -> Step {
    Step { echo: true, ..Step::default() }
}

/// A reply that calls a tool. `{n}` in the arguments becomes the step's number.
pub fn call(tool: &str, args: Value) -> Step {
    raw_call(tool, &args.to_string())
}

pub fn raw_call(tool: &str, args: &str) -> Step {
    Step { calls: vec![(tool.into(), args.into())], ..Step::default() }
}

/// A call of the tool that counts its executions under a key.
pub fn record(key: &str) -> Step {
    call("record", serde_json::json!({ "key": key }))
}

/// A call that hands a script to a subagent.
pub fn task(subagent: &str, script: &str) -> Step {
    call("task", serde_json::json!({ "description": script, "subagent_type": subagent }))
}

impl Step {
    /// One reply with the words and calls of both.
    pub fn and(mut self, other: Self) -> Self {
        self.words.extend(other.words);
        self.calls.extend(other.calls);
        self
    }

    pub fn thinking(self, text: &str) -> Self {
        Self { thinking: Some(text.into()), ..self }
    }

    /// Waits at a gate before the first word.
    pub fn held(self, gate: &Gate) -> Self {
        self.held_after(0, gate)
    }

    pub fn held_after(self, words: usize, gate: &Gate) -> Self {
        Self { hold: Some((words, gate.clone())), ..self }
    }

    /// Waits this long before each event.
    pub fn paced(self, pace: Duration) -> Self {
        Self { pace: Some(pace), ..self }
    }

    pub fn failing(self, status: u16, times: usize) -> Self {
        Self { fail: Some((status, times)), ..self }
    }

    pub fn cut_after(self, words: usize, times: usize) -> Self {
        Self { cut: Some((words, times)), ..self }
    }

    pub fn out_of_tokens(self) -> Self {
        Self { out_of_tokens: true, ..self }
    }
}

/// Holds a reply or a tool call until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<watch::Sender<GateState>>);

#[derive(Default)]
struct GateState {
    open: bool,
    arrivals: usize,
}

impl Gate {
    pub fn open(&self) {
        self.0.send_modify(|gate| gate.open = true);
    }

    /// Waits until something is at the gate.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    pub async fn reached_by(&self, arrivals: usize) {
        with_timeout("a gate to be reached", self.0.subscribe().wait_for(|gate| gate.arrivals >= arrivals))
            .await
            .unwrap();
    }

    pub async fn pass(&self) {
        self.0.send_modify(|gate| gate.arrivals += 1);
        self.0.subscribe().wait_for(|gate| gate.open).await.unwrap();
    }
}
