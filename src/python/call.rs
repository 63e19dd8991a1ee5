//! One call of a tool or a hook, from the server's side.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tokio::sync::mpsc;

use super::host::Host;
use crate::{
    base::{Owner, value_weight},
    fairness::{Turn, offload_if_large},
};

/// Dropping it before its end cancels it.
pub(crate) struct Call {
    host: Arc<Host>,
    id: u64,
    said: mpsc::Receiver<Box<RawValue>>,
    was_sent: bool,
    _turn: Turn,
}

/// What a host says of a call.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Said {
    Emit(Value),
    /// It waits for an answer.
    Read {
        path: String,
    },
    /// It waits for an answer.
    Write {
        path: String,
        base64: String,
    },
    Returned(Value),
    /// An exception, as the last line of its traceback.
    Raised(String),
}

#[derive(Serialize)]
struct Line<'a> {
    id: u64,
    kind: &'a str,
    body: &'a Value,
}

impl Call {
    pub(super) fn new(host: Arc<Host>, owner: Owner, turn: Turn) -> Self {
        let (id, said) = host.listen(owner);
        Self { host, id, said, was_sent: false, _turn: turn }
    }

    /// `kind` is `tool` or `hook` to begin, and then `answer`. If the host has ended, [`Self::next`] says so.
    pub async fn send(&mut self, kind: &str, body: &Value) {
        let line = Line { id: self.id, kind, body };
        let mut line = offload_if_large(value_weight(body), || serde_json::to_vec(&line)).await.unwrap_or_default();
        line.push(b'\n');
        self.was_sent |= self.host.lines.send(line).await.is_ok();
    }

    /// The error says why nobody knows how the call has ended.
    pub async fn next(&mut self) -> Result<Said, String> {
        let Some(said) = self.said.recv().await else {
            let cause = self.host.cause_of_end().unwrap_or_default();
            return Err(format!("its Python process was lost: {cause}"));
        };
        let read = offload_if_large(said.get().len(), || serde_json::from_str(said.get())).await;
        read.map_err(|fault| format!("what it sent cannot be read: {fault}"))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.host.forget(self.id, self.was_sent);
    }
}
