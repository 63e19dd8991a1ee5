//! Relays a reply to clients while it is written, and keeps what they were sent true to what is stored.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    Journal, RunError,
    activation::{Activation, Execution},
};
use crate::{
    base::{MessageId, Namespace},
    model::{ModelError, ModelInfo, ReplyStream},
    thread::{Delta, EventKind, Finish, Generation, Message, ReplyTag, Role},
};

/// Counts the times that clients were told to discard unfinished replies.
pub(super) struct Attempts(AtomicU32);

impl From<u32> for Attempts {
    fn from(first: u32) -> Self {
        Self(first.into())
    }
}

impl Attempts {
    pub fn current(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    fn next(&self) -> u32 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// Tells clients why an agent's reply is not coming yet.
pub(super) struct RetryNotices {
    journal: Arc<dyn Journal>,
    namespace: Namespace,
}

impl RetryNotices {
    pub fn send(&self, error: &ModelError, pause: Duration) {
        self.journal.emit(&self.namespace, EventKind::Retrying { error: error.message.clone(), pause });
    }
}

impl Activation {
    pub(super) fn retry_notices(&self) -> RetryNotices {
        RetryNotices { journal: self.execution.journal.clone(), namespace: self.namespace.clone() }
    }
}

pub(super) struct ReplyWriter {
    /// Weak, because the execution holds its agents' writers.
    execution: Weak<Execution>,
    namespace: Namespace,
    sent: Mutex<Sent>,
}

struct Sent {
    tag: Arc<ReplyTag>,
    text: String,
    anything: bool,
    /// A middleware may yet change the calls, so none is sent before the reply is complete.
    holds_calls: bool,
}

impl ReplyWriter {
    pub fn new(activation: &Activation) -> Self {
        let tag = Self::tag(activation, MessageId::generate(), activation.agent.model.info()).into();
        Self {
            execution: Arc::downgrade(&activation.execution),
            namespace: activation.namespace.clone(),
            sent: Mutex::new(Sent { tag, text: String::new(), anything: false, holds_calls: false }),
        }
    }

    fn tag(activation: &Activation, message: MessageId, model: &ModelInfo) -> ReplyTag {
        activation.read(|state| ReplyTag {
            message,
            key: state.model_call_key(),
            step: state.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.step + 1),
            provider: model.provider.clone(),
            model: model.name.clone(),
            caller: activation.caller.clone(),
        })
    }

    pub fn tag_of(activation: &Activation, reply: &Message) -> Arc<ReplyTag> {
        Self::tag(activation, reply.id.clone(), activation.agent.model.info()).into()
    }

    /// For one call of a model. A retry or a fallback makes another, which voids what this one sent.
    pub fn stream(self: &Arc<Self>, model: &ModelInfo) -> Arc<Self> {
        Self::restart(self);
        let mut sent = self.sent.lock();
        let tag = Arc::make_mut(&mut sent.tag);
        tag.provider.clone_from(&model.provider);
        tag.model.clone_from(&model.name);
        self.clone()
    }

    /// Gives the reply the id that it was streamed under. If it is not the one that was streamed,
    /// because a middleware replaced it or held it back, it is sent now.
    pub fn complete(&self, mut reply: Message) -> Result<Message, RunError> {
        if reply.generation().is_none() {
            return Err(RunError::failed("MiddlewareError", "a model call must give an AI message"));
        }
        let (streamed, held_calls) = {
            let mut sent = self.sent.lock();
            (sent.anything && sent.text == reply.text(), std::mem::take(&mut sent.holds_calls))
        };
        if !streamed {
            self.restart();
            if !reply.text().is_empty() {
                self.push(Delta::Text(reply.text().into_owned()));
            }
        }
        if !streamed || held_calls {
            self.push_calls(&reply);
        }
        reply.id = self.sent.lock().tag.message.clone();
        Ok(reply)
    }

    pub fn hold_calls(&self) {
        self.sent.lock().holds_calls = true;
    }

    fn push_calls(&self, reply: &Message) {
        for (index, call) in reply.calls().iter().enumerate() {
            self.push(Delta::Call { index, id: call.id.clone(), name: call.name.clone() });
            self.push(Delta::Arguments { index, text: serde_json::to_string(&call.args).unwrap_or_default() });
        }
    }

    /// The text sent so far, as a message that says it was cut short.
    pub fn cut_short(&self) -> Option<Message> {
        let Sent { tag, text, .. } = &*self.sent.lock();
        let generation = Generation {
            finish: Some(Finish::Cancelled),
            provider: Some(tag.provider.clone()),
            model: Some(tag.model.clone()),
            ..Generation::default()
        };
        (!text.is_empty()).then(|| Message { id: tag.message.clone(), ..Message::new(Role::Ai(generation), &**text) })
    }

    fn push(&self, delta: Delta) {
        let Some(execution) = self.execution.upgrade() else { return };
        let mut sent = self.sent.lock();
        if sent.holds_calls && matches!(delta, Delta::Call { .. } | Delta::Arguments { .. }) {
            return;
        }
        sent.anything = true;
        if let Delta::Text(text) = &delta {
            sent.text.push_str(text);
        }
        execution.journal.emit(&self.namespace, EventKind::Delta(sent.tag.clone(), delta));
    }

    /// Tells clients to discard what they have been sent of this reply, if anything.
    pub fn restart(&self) {
        let mut sent = self.sent.lock();
        let Some(execution) = self.execution.upgrade().filter(|_| sent.anything) else { return };
        // A new id, so that even a client that ignores the attempt never joins the two texts.
        Arc::make_mut(&mut sent.tag).message = MessageId::generate();
        sent.text.clear();
        sent.anything = false;
        execution.journal.emit(&self.namespace, EventKind::Attempt(execution.attempts.next()));
    }
}

impl ReplyStream for Arc<ReplyWriter> {
    fn push(&mut self, delta: Delta) {
        ReplyWriter::push(self, delta);
    }

    fn restart(&mut self) {
        ReplyWriter::restart(self);
    }
}
