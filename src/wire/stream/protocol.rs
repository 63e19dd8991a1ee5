//! The events of the thread-centric protocol.

use std::{collections::BTreeMap, io::Write};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Frames, Render,
    chunks::{Draft, blocks_beside_text},
    write_json,
};
use crate::{
    base::{EventId, MessageId, Namespace, Object},
    domain::Run,
    thread::{self, Delta, Ending, Event, EventKind, Finish, Moment, Outcome, ReplyTag, View},
    wire::{InterruptValue, Message, ToolCall, UsageMetadata, Values, find_message},
};

/// Which of a thread's events a reader wants.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["channels"]))]
pub(crate) struct Subscription {
    /// Some of `values`, `messages`, `tools`, `lifecycle`, `input`, `checkpoints`, `updates`,
    /// `tasks`, `retries`, `custom` and `custom:NAME`.
    #[schemars(length(min = 1), skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<String>,
    /// Prefixes, where `[]` is the main agent. All, if absent.
    namespaces: Vec<Vec<String>>,
    /// How many segments below a prefix an event may lie. Any number, if absent.
    depth: Option<usize>,
    /// Only events with a greater `seq`. If absent, the newest run is replayed from its start.
    pub since: Option<i64>,
}

impl Subscription {
    pub fn check(&self) -> Result<(), String> {
        const KNOWN: [&str; 10] = [
            "values",
            "messages",
            "tools",
            "lifecycle",
            "input",
            "checkpoints",
            "updates",
            "tasks",
            "retries",
            "custom",
        ];
        let known = KNOWN.join(", ");
        match self.channels.iter().find(|name| !KNOWN.contains(&name.as_str()) && !name.starts_with("custom:")) {
            Some(name) => Err(format!("`channels`: there is no channel `{name}`; use some of: {known}")),
            None if self.channels.is_empty() => Err(format!("`channels` needs at least one of: {known}")),
            None => Ok(()),
        }
    }

    fn has(&self, channel: &str) -> bool {
        self.channels.iter().any(|name| name == channel)
    }

    fn covers(&self, namespace: &[String]) -> bool {
        let within = |prefix: &[String]| {
            let fits = |(wanted, segment): (&String, &String)| wanted == segment || wanted == "tools";
            let below = namespace.len().checked_sub(prefix.len());
            below.is_some_and(|below| self.depth.is_none_or(|depth| below <= depth))
                && prefix.iter().zip(namespace).all(fits)
        };
        if self.namespaces.is_empty() { within(&[]) } else { self.namespaces.iter().any(|prefix| within(prefix)) }
    }
}

pub(crate) struct ProtocolRenderer {
    subscription: Subscription,
    agent: String,
    running: bool,
    /// Each agent writes one reply at a time.
    replies: BTreeMap<Namespace, OpenReply>,
}

struct OpenReply {
    id: MessageId,
    /// In order of their first piece, which gives each its index.
    blocks: Vec<Block>,
    draft: Draft,
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Text,
    Reasoning,
    Call(usize),
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Data<'a> {
    MessageStart {
        role: &'static str,
        id: &'a str,
        metadata: Value,
    },
    ContentBlockStart {
        index: usize,
        content: Piece<'a>,
    },
    ContentBlockDelta {
        index: usize,
        delta: Piece<'a>,
    },
    ContentBlockFinish {
        index: usize,
        content: Piece<'a>,
    },
    MessageFinish {
        #[serde(skip_serializing_if = "Option::is_none")]
        finish_reason: Option<Finish>,
        #[serde(skip_serializing_if = "Option::is_none")]
        usage: Option<UsageMetadata>,
    },
    ToolStarted {
        tool_call_id: &'a str,
        tool_name: &'a str,
        input: &'a Object,
    },
    ToolFinished {
        tool_call_id: &'a str,
        output: Message<'a>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Piece<'a> {
    Text {
        text: &'a str,
    },
    TextDelta {
        text: &'a str,
    },
    Reasoning {
        reasoning: &'a str,
    },
    ReasoningDelta {
        reasoning: &'a str,
    },
    BlockDelta {
        fields: CallSoFar<'a>,
    },
    #[serde(untagged)]
    CallStart(CallSoFar<'a>),
    #[serde(untagged)]
    Call(ToolCall<'a>),
    /// A block that comes whole, such as a server tool's.
    #[serde(untagged)]
    Whole(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "tool_call_chunk")]
struct CallSoFar<'a> {
    id: &'a str,
    name: &'a str,
    /// All the text so far, since a client replaces fields and does not join them.
    args: &'a str,
}

impl ProtocolRenderer {
    pub fn new(run: &Run, subscription: Subscription) -> Self {
        Self { subscription, agent: run.spec.agent.clone(), running: false, replies: BTreeMap::new() }
    }
}

impl Render for ProtocolRenderer {
    fn shows_state(&self) -> bool {
        self.subscription.has("values")
    }

    fn render(&mut self, event: &Event, frames: &mut Frames) {
        let Self { subscription, agent, running, replies } = self;
        let namespace: Vec<_> = event.namespace.calls().iter().map(|task| format!("tools:{task}")).collect();
        if !subscription.covers(&namespace) {
            return;
        }
        let mut out = Out { subscription, event, namespace, next: event.id, frames };
        match &event.kind {
            EventKind::Attempt(_) => {
                replies.retain(|namespace, _| !event.namespace.contains(namespace));
                if event.namespace.is_root() && !std::mem::replace(running, true) {
                    out.send("lifecycle", || json!({ "event": "running", "graph_name": agent }));
                }
            }
            EventKind::Delta(tag, delta) if subscription.has("messages") => {
                if replies.get(&event.namespace).is_none_or(|reply| reply.id != tag.message) {
                    replies.insert(event.namespace.clone(), OpenReply::start(tag, &mut out));
                }
                if let Some(reply) = replies.get_mut(&event.namespace) {
                    reply.add(delta, &mut out);
                }
            }
            EventKind::Delta(..) => {}
            EventKind::Moment(moment, state_ref) => {
                if let Some(view) = &state_ref.view {
                    out.moment(moment, view, replies);
                }
            }
            EventKind::Retrying { error, pause } => {
                out.send("retries", || json!({ "error": error, "retry_in": pause.as_secs_f64() }));
            }
            EventKind::Custom(data) => {
                let name = data["name"].as_str();
                if subscription.has("custom") || name.is_some_and(|name| subscription.has(&format!("custom:{name}"))) {
                    out.write("custom", || json!({ "name": name, "payload": data }));
                }
            }
            EventKind::End(ending) => out.skip_one().send("lifecycle", || match ending {
                Ending::Finished => json!({ "event": "completed", "graph_name": agent }),
                Ending::Paused | Ending::Cancelled => json!({ "event": "interrupted", "graph_name": agent }),
                Ending::Failed(failure) => json!({ "event": "failed", "graph_name": agent, "error": failure.message }),
            }),
        }
    }
}

impl OpenReply {
    fn start(tag: &ReplyTag, out: &mut Out<'_>) -> Self {
        let metadata = json!({ "provider": tag.provider, "model": tag.model });
        out.message(Data::MessageStart { role: "ai", id: &tag.message, metadata });
        Self { id: tag.message.clone(), blocks: Vec::new(), draft: Draft::default() }
    }

    /// A block's index. It is opened with `content` if it is new.
    fn open(&mut self, block: Block, content: Piece<'_>, out: &mut Out<'_>) -> usize {
        self.blocks.iter().position(|open| *open == block).unwrap_or_else(|| {
            let index = self.blocks.len();
            self.blocks.push(block);
            out.message(Data::ContentBlockStart { index, content });
            index
        })
    }

    fn add(&mut self, delta: &Delta, out: &mut Out<'_>) {
        // The whole text comes with the finished reply, so only the rest need be gathered.
        if !matches!(delta, Delta::Text(_)) {
            self.draft.add(delta);
        }
        let (index, delta) = match delta {
            Delta::Text(text) => (self.open(Block::Text, Piece::Text { text: "" }, out), Piece::TextDelta { text }),
            Delta::Reasoning(reasoning) => {
                let index = self.open(Block::Reasoning, Piece::Reasoning { reasoning: "" }, out);
                (index, Piece::ReasoningDelta { reasoning })
            }
            Delta::Call { index, id, name } => {
                self.open(Block::Call(*index), Piece::CallStart(CallSoFar { id, name, args: "" }), out);
                return;
            }
            Delta::Arguments { index, text } => {
                let block = self.blocks.iter().position(|open| *open == Block::Call(*index));
                let Some((block, call)) = block.zip(self.draft.calls.iter().rfind(|call| call.index == *index)) else {
                    return;
                };
                if !has_grown_enough(call.arguments.len() - text.len(), call.arguments.len()) {
                    return;
                }
                (
                    block,
                    Piece::BlockDelta { fields: CallSoFar { id: &call.id, name: &call.name, args: &call.arguments } },
                )
            }
        };
        out.message(Data::ContentBlockDelta { index, delta });
    }

    fn finish(mut self, reply: &thread::Message, out: &mut Out<'_>) {
        let text = reply.text();
        if !text.is_empty() && !self.blocks.contains(&Block::Text) {
            self.add(&Delta::Text(text.to_string()), out);
        }
        for (index, call) in reply.calls().iter().enumerate() {
            self.open(
                Block::Call(index),
                Piece::CallStart(CallSoFar { id: &call.id, name: &call.name, args: "" }),
                out,
            );
        }
        for (index, block) in self.blocks.iter().enumerate() {
            let content = match *block {
                Block::Text => Some(Piece::Text { text: &text }),
                Block::Reasoning => Some(Piece::Reasoning { reasoning: &self.draft.reasoning }),
                Block::Call(call) => reply.calls().get(call).map(|call| Piece::Call(call.into())),
            };
            if let Some(content) = content {
                out.message(Data::ContentBlockFinish { index, content });
            }
        }
        for (index, block) in (self.blocks.len()..).zip(&blocks_beside_text(reply)) {
            out.message(Data::ContentBlockStart { index, content: Piece::Whole(block) });
            out.message(Data::ContentBlockFinish { index, content: Piece::Whole(block) });
        }
        let (finish_reason, usage) = reply.generation().map_or((None, None), |made| (made.finish, made.usage));
        out.message(Data::MessageFinish { finish_reason, usage: usage.map(Into::into) });
    }
}

/// Each delta repeats all of a call's arguments, so long ones get a delta about sixteen times as
/// they double. One for every piece would cost the square of their length.
fn has_grown_enough(before: usize, now: usize) -> bool {
    let stride = now.next_power_of_two() / 32;
    now <= 1024 || before / stride != now / stride
}

/// Writes the frames of one event. Those on other channels are counted, and cost nothing else.
struct Out<'a> {
    subscription: &'a Subscription,
    event: &'a Event,
    namespace: Vec<String>,
    next: EventId,
    frames: &'a mut Frames,
}

impl Out<'_> {
    fn send<T: Serialize>(&mut self, method: &str, data: impl FnOnce() -> T) {
        if self.subscription.has(method.trim_end_matches(".requested")) {
            self.write(method, data);
        }
        self.next.0 += 1;
    }

    fn skip_one(&mut self) -> &mut Self {
        self.next.0 += 1;
        self
    }

    fn write<T: Serialize>(&mut self, method: &str, data: impl FnOnce() -> T) {
        let (seq, timestamp) = (self.next.0, self.event.at.micros() / 1000);
        self.frames.push(self.next, method, |bytes| {
            // Writing to a vector cannot fail.
            let _ = write!(bytes, r#"{{"type":"event","event_id":"{seq}","seq":{seq},"method":"{method}","#);
            let _ = write!(bytes, r#""params":{{"timestamp":{timestamp},"namespace":"#);
            write_json(bytes, &self.namespace);
            bytes.extend_from_slice(br#","data":"#);
            write_json(bytes, &data());
            bytes.extend_from_slice(b"}}");
        });
    }

    fn message(&mut self, data: Data<'_>) {
        self.send("messages", || data);
    }

    fn update<'v>(&mut self, node: &str, values: impl FnOnce() -> Values<'v>) {
        #[derive(Serialize)]
        struct Update<'a, 'v> {
            node: &'a str,
            values: Values<'v>,
        }

        self.send("updates", || Update { node, values: values() });
    }

    fn values(&mut self, view: &View) {
        self.send("values", || Values::of(view));
    }

    fn checkpoint(&mut self, view: &View) {
        if let Some(thread::Checkpoint { id, parent, step, source, .. }) = &view.agent.checkpoint {
            self.send("checkpoints", || json!({ "id": id, "parent_id": parent, "step": step, "source": source }));
        }
    }

    fn moment(&mut self, moment: &Moment, view: &View, replies: &mut BTreeMap<Namespace, OpenReply>) {
        let call = |index: usize| view.agent.open_call(index);
        match moment {
            Moment::Entered(caller) => {
                if let Some(caller) = caller {
                    let cause = json!({ "type": "toolCall", "tool_call_id": caller.call });
                    self.send(
                        "lifecycle",
                        || json!({ "event": "started", "graph_name": caller.subagent, "cause": cause }),
                    );
                }
                self.checkpoint(view);
                self.values(view);
            }
            Moment::Left(caller, outcome) => {
                replies.remove(&self.event.namespace);
                let event = match outcome {
                    Outcome::Finished => "completed",
                    Outcome::Paused => "interrupted",
                    Outcome::Failed => "failed",
                };
                self.send("lifecycle", || json!({ "event": event, "graph_name": caller.subagent }));
            }
            Moment::ModelStarted(_) => {}
            Moment::Replied(tag) => {
                let streamed = replies.remove(&self.event.namespace).filter(|reply| reply.id == tag.message);
                let Some(reply) = find_message(view, &tag.message) else { return };
                if self.subscription.has("messages") {
                    streamed.unwrap_or_else(|| OpenReply::start(tag, self)).finish(reply, self);
                }
                // The last slot, since a reader without messages cannot know how many they took.
                self.next = EventId(self.event.id.0 + self.event.kind.width() - 1);
                self.update("model", || Values::message(reply));
            }
            Moment::ToolStarted(task) => {
                if let Some(thread::ToolCall { id, name, args, .. }) = call(task.1) {
                    self.send("tools", || Data::ToolStarted { tool_call_id: id, tool_name: name, input: args });
                }
            }
            Moment::ToolFinished { changed, .. } => {
                if let Some(result) = changed.messages.first().and_then(|id| find_message(view, id))
                    && let Some(answer) = result.answer()
                {
                    self.send("tools", || Data::ToolFinished { tool_call_id: &answer.call, output: result.into() });
                }
                self.update("tools", || Values::changed(view, changed));
            }
            // What the `before_agent` hooks change is in the first values, which are yet to come.
            Moment::Hooked { .. } if view.agent.unprepared => {}
            Moment::Hooked { node, changed } => {
                self.update(node, || Values::changed(view, changed));
                self.values(view);
            }
            Moment::Stepped { changed } => {
                self.checkpoint(view);
                if *changed {
                    self.values(view);
                }
            }
            Moment::Interrupted if self.event.namespace.is_root() => {
                for (_, wait) in &view.waits {
                    self.send(
                        "input.requested",
                        || json!({ "interrupt_id": wait.id, "payload": InterruptValue::from(wait) }),
                    );
                }
            }
            Moment::Interrupted => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::has_grown_enough;

    #[test]
    fn long_arguments_cost_a_multiple_of_their_length() {
        let sent: usize = (1..=200_000).map(|piece| piece * 5).filter(|now| has_grown_enough(now - 5, *now)).sum();
        assert!((1_000_000..30_000_000).contains(&sent), "{sent}");
    }
}
