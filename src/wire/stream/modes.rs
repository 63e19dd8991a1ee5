//! The stream of one run, in the modes that its reader chose.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::json;

use super::{
    Frames, Render,
    callbacks::{Call, Callback, MOST_CALLBACKS},
    chunks::{Chunks, Draft},
    write_json,
};
use crate::{
    base::{CallKey, EventId, Namespace, Object, RunId, ThreadId},
    domain::{REPEATED_BYTES, Run, StreamMode, json_bytes, small_part},
    thread::{self, Delta, Ending, Event, EventKind, Moment, ParentCall, ReplyTag, View},
    wire::{Interrupt, Message, State, Text, Time, ToolCall, Values, find_message, interrupts, interrupts_of},
};

pub(crate) struct ModeRenderer {
    reader: Reader,
    /// Each agent writes one reply at a time.
    replies: BTreeMap<Namespace, (Chunks, Draft)>,
    /// The tasks that have started and not ended, with their step's name and number.
    tasks: BTreeMap<(Namespace, CallKey), (&'static str, i64)>,
}

struct Reader {
    run: RunId,
    thread: ThreadId,
    /// What the metadata of all the run's messages has in common.
    metadata: Object,
    modes: Vec<StreamMode>,
    subgraphs: bool,
    /// Whether the run has the `events` mode, whatever this reader wants.
    has_callbacks: bool,
}

/// The frames that one event can become, in the order that they are sent.
#[derive(Clone, Copy)]
enum Slot {
    Chunk,
    MessageMetadata,
    Message,
    /// Takes two, the second for `debug`, as do `Checkpoint` and `Paused`.
    Task,
    Updates = 5,
    Values,
    /// For an event that is one frame, or ends with one: `metadata`, `custom` and `error`.
    Notice,
    Checkpoint,
    /// Is repeated for each task that waits.
    Paused = 10,
}

impl ModeRenderer {
    /// Sends those of the run's modes that are in `only`, or all if that is empty.
    pub fn new(run: &Run, only: &[StreamMode]) -> Self {
        let options = &run.spec.options;
        let modes = if options.modes.is_empty() { &[StreamMode::Values][..] } else { &options.modes };
        // Every token repeats this.
        let mut metadata = small_part(&run.spec.metadata);
        let tags = if json_bytes(&options.tags) <= REPEATED_BYTES { &options.tags[..] } else { &[] };
        metadata.extend(
            [
                ("run_id", json!(run.id)),
                ("thread_id", json!(run.thread_id)),
                ("graph_id", json!(run.spec.agent)),
                ("assistant_id", json!(run.spec.assistant_id)),
                ("tags", json!(tags)),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        );
        let reader = Reader {
            run: run.id,
            thread: run.thread_id,
            metadata,
            modes: modes.iter().copied().filter(|mode| only.is_empty() || only.contains(mode)).collect(),
            subgraphs: options.subgraphs,
            has_callbacks: modes.contains(&StreamMode::Events),
        };
        Self { reader, replies: BTreeMap::new(), tasks: BTreeMap::new() }
    }

    fn delta(&mut self, tag: &Arc<ReplyTag>, delta: &Delta, event: &Event, frames: &mut Frames) {
        let mut out = Out { reader: &self.reader, event, frames };
        let (tuples, partials) = (out.wants(StreamMode::MessagesTuple), out.wants(StreamMode::Messages));
        if !tuples && !partials {
            return;
        }
        let first = self.replies.get(&event.namespace).is_none_or(|(chunks, _)| chunks.tag.message != tag.message);
        if first {
            self.replies.insert(event.namespace.clone(), (out.chunks(tag), Draft::default()));
        }
        let Some((chunks, draft)) = self.replies.get_mut(&event.namespace) else { return };
        if tuples {
            out.frames.push(out.id(Slot::Chunk), &chunks.event, |bytes| chunks.write(delta, bytes));
        }
        if first {
            out.introduce(&tag.message, &chunks.metadata);
        }
        if partials {
            draft.add(delta);
            let write = |bytes: &mut _| write_json(bytes, &[Message::from(&draft.message(tag))]);
            out.frames.push(out.id(Slot::Message), "messages/partial", write);
        }
    }

    fn moment(&mut self, moment: &Moment, view: &View, event: &Event, frames: &mut Frames) {
        let mut out = Out { reader: &self.reader, event, frames };
        let step = view.agent.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.step + 1);
        let key = |task: &CallKey| (event.namespace.clone(), *task);
        match moment {
            Moment::Entered(_) => out.checkpoint(view, true),
            Moment::Stepped { changed } => out.checkpoint(view, *changed),
            Moment::ModelStarted(task) => {
                self.tasks.insert(key(task), ("model", step));
                out.task_started(*task, "model", step, || Values::of(view));
            }
            Moment::Replied(tag) => {
                self.tasks.remove(&key(&tag.key));
                let streamed =
                    self.replies.remove(&event.namespace).filter(|(sent, _)| sent.tag.message == tag.message);
                let Some(reply) = find_message(view, &tag.message) else { return };
                out.reply(tag, reply, streamed.map(|(chunks, _)| chunks));
                out.task_finished(tag.key, "model", step, || Values::message(reply));
            }
            Moment::ToolStarted(task) => {
                self.tasks.insert(key(task), ("tools", step));
                let call = view.agent.open.as_ref().and_then(|open| open.call(task.1));
                out.task_started(*task, "tools", step, || Vec::from_iter(call.map(ToolCall::from)));
            }
            Moment::ToolFinished { key: task, caller, changed } => {
                self.tasks.remove(&key(task));
                if let Some(result) = changed.messages.first().and_then(|id| find_message(view, id)) {
                    out.tool_result(result, *task, step, caller.as_ref());
                }
                out.task_finished(*task, "tools", step, || Values::changed(view, changed));
            }
            Moment::Hooked { node, changed } => {
                out.update(node, || Values::changed(view, changed));
                // What the `before_agent` hooks change is in the first values, which are yet to come.
                if !view.agent.unprepared {
                    out.send(StreamMode::Values, Slot::Values, "values", || Values::of(view));
                }
            }
            Moment::Interrupted => {
                out.update("__interrupt__", || interrupts(view));
                if !view.waits.is_empty() {
                    out.send(StreamMode::Values, Slot::Values, "values", || Values::with_interrupts(view));
                }
                let waiting = self.tasks.extract_if(.., |(namespace, _), _| *namespace == event.namespace);
                for (((_, task), (name, step)), offset) in waiting.zip((0..).step_by(2)) {
                    let end = TaskEnd { interrupts: interrupts_of(view, task), ..TaskEnd::new(task, name) };
                    out.traced(
                        StreamMode::Tasks,
                        EventId(out.id(Slot::Paused).0 + offset),
                        "task_result",
                        step,
                        || end,
                    );
                }
            }
            Moment::Left(..) => self.forget(&event.namespace),
        }
    }

    /// Drops what was under way in an agent and those below it.
    fn forget(&mut self, agent: &Namespace) {
        self.replies.retain(|namespace, _| !agent.contains(namespace));
        self.tasks.retain(|(namespace, _), _| !agent.contains(namespace));
    }
}

impl Render for ModeRenderer {
    fn shows_state(&self) -> bool {
        use StreamMode::{Checkpoints, Debug, Tasks, Values};
        self.reader.modes.iter().any(|mode| matches!(mode, Values | Tasks | Checkpoints | Debug))
    }

    fn render(&mut self, event: &Event, frames: &mut Frames) {
        if !event.namespace.is_root() && !self.reader.subgraphs {
            return;
        }
        let mut out = Out { reader: &self.reader, event, frames };
        out.callbacks();
        match &event.kind {
            EventKind::Delta(tag, delta) => self.delta(tag, delta, event, frames),
            EventKind::Moment(moment, state_ref) => {
                if let Some(view) = &state_ref.view {
                    self.moment(moment, view, event, frames);
                }
            }
            EventKind::Attempt(attempt) => {
                out.unsuffixed(Slot::Notice, "metadata", &json!({ "run_id": self.reader.run, "attempt": attempt }));
                self.replies.retain(|namespace, _| !event.namespace.contains(namespace));
            }
            EventKind::Retrying { .. } => {}
            EventKind::Custom(data) => out.send(StreamMode::Custom, Slot::Notice, "custom", || data),
            EventKind::End(Ending::Failed(failure)) => {
                if let Some(((_, task), (name, step))) = self.tasks.pop_first() {
                    let end = TaskEnd { error: Some(&failure.message), ..TaskEnd::new(task, name) };
                    out.traced(StreamMode::Tasks, out.id(Slot::Task), "task_result", step, || end);
                }
                out.unsuffixed(Slot::Notice, "error", failure);
            }
            EventKind::End(_) => {}
        }
    }
}

#[derive(Serialize)]
struct TaskStart<T> {
    id: Text<CallKey>,
    name: &'static str,
    input: T,
    triggers: [&'static str; 1],
}

#[derive(Serialize)]
struct TaskEnd<'a> {
    id: Text<CallKey>,
    name: &'static str,
    error: Option<&'a str>,
    result: Values<'a>,
    interrupts: Vec<Interrupt>,
}

impl TaskEnd<'_> {
    fn new(task: CallKey, name: &'static str) -> Self {
        Self { id: Text(task), name, error: None, result: Values::default(), interrupts: Vec::new() }
    }
}

/// Writes the frames of one event. Data comes as closures, so a mode that is not wanted costs nothing.
struct Out<'a> {
    reader: &'a Reader,
    event: &'a Event,
    frames: &'a mut Frames,
}

impl Out<'_> {
    fn wants(&self, mode: StreamMode) -> bool {
        self.reader.modes.contains(&mode)
    }

    /// Callbacks take the first numbers, since a client that has had one ignores the `messages` frames after it.
    fn id(&self, slot: Slot) -> EventId {
        let is_about_a_call = matches!(self.event.kind, EventKind::Delta(..) | EventKind::Moment(..));
        let taken = if self.reader.has_callbacks && is_about_a_call { MOST_CALLBACKS } else { 0 };
        EventId(self.event.id.0 + taken + slot as i64)
    }

    fn callbacks(&mut self) {
        if !self.wants(StreamMode::Events) {
            return;
        }
        for (callback, id) in Callback::all_of(self.event).into_iter().zip(self.event.id.0..) {
            let metadata = match callback.call {
                Some(Call { reply: Some(tag), .. }) => self.origin_of_reply(tag),
                Some(Call { node, key, step, caller, .. }) => self.origin(node, key, step, caller),
                None => self.reader.metadata.clone(),
            };
            let frame = callback.frame(self.reader.run, self.event, metadata);
            self.frames.push(EventId(id), &self.suffixed("events"), |bytes| write_json(bytes, &frame));
        }
    }

    fn suffixed(&self, name: &str) -> String {
        let namespace = &self.event.namespace;
        if namespace.is_root() { name.to_owned() } else { format!("{name}|{namespace}") }
    }

    fn unsuffixed(&mut self, slot: Slot, name: &str, data: &impl Serialize) {
        self.frames.push(self.id(slot), name, |bytes| write_json(bytes, data));
    }

    fn send<T: Serialize>(&mut self, mode: StreamMode, slot: Slot, name: &str, data: impl FnOnce() -> T) {
        if self.wants(mode) {
            self.frames.push(self.id(slot), &self.suffixed(name), |bytes| write_json(bytes, &data()));
        }
    }

    /// Sends a frame of `tasks` or `checkpoints`, and the same wrapped for `debug`.
    fn traced<T: Serialize>(&mut self, mode: StreamMode, id: EventId, kind: &str, step: i64, data: impl FnOnce() -> T) {
        #[derive(Serialize)]
        struct Trace<'a, T> {
            step: i64,
            timestamp: Time,
            r#type: &'a str,
            payload: T,
        }

        if !self.wants(mode) && !self.wants(StreamMode::Debug) {
            return;
        }
        let trace = Trace { step, timestamp: Time(self.event.at), r#type: kind, payload: data() };
        if self.wants(mode) {
            let name = self.suffixed(if mode == StreamMode::Tasks { "tasks" } else { "checkpoints" });
            self.frames.push(id, &name, |bytes| write_json(bytes, &trace.payload));
        }
        if self.wants(StreamMode::Debug) {
            self.frames.push(EventId(id.0 + 1), &self.suffixed("debug"), |bytes| write_json(bytes, &trace));
        }
    }

    fn update<T: Serialize>(&mut self, node: &str, change: impl FnOnce() -> T) {
        self.send(StreamMode::Updates, Slot::Updates, "updates", || BTreeMap::from([(node, change())]));
    }

    fn task_started<T: Serialize>(&mut self, task: CallKey, name: &'static str, step: i64, input: impl FnOnce() -> T) {
        let triggers = [if name == "model" { "branch:to:model" } else { "__pregel_push" }];
        let start = || TaskStart { id: Text(task), name, input: input(), triggers };
        self.traced(StreamMode::Tasks, self.id(Slot::Task), "task", step, start);
    }

    fn task_finished<'v>(&mut self, task: CallKey, name: &'static str, step: i64, result: impl Fn() -> Values<'v>) {
        let end = || TaskEnd { result: result(), ..TaskEnd::new(task, name) };
        self.traced(StreamMode::Tasks, self.id(Slot::Task), "task_result", step, end);
        self.update(name, result);
    }

    fn checkpoint(&mut self, view: &View, values_changed: bool) {
        #[derive(Serialize)]
        struct Configured<C, M, T, V> {
            config: C,
            parent_config: C,
            values: V,
            metadata: M,
            next: Vec<&'static str>,
            tasks: T,
        }

        if values_changed {
            self.send(StreamMode::Values, Slot::Values, "values", || Values::of(view));
        }
        let Some(checkpoint) = &view.agent.checkpoint else { return };
        let thread = self.reader.thread;
        self.traced(StreamMode::Checkpoints, self.id(Slot::Checkpoint), "checkpoint", checkpoint.step, || {
            let State { values, next, tasks, metadata, checkpoint, parent_checkpoint, .. } = State::new(thread, view);
            let [config, parent_config] =
                [checkpoint, parent_checkpoint].map(|named| Some(BTreeMap::from([("configurable", named?)])));
            Configured { config, parent_config, values, metadata, next, tasks }
        });
    }

    /// Where a message comes from.
    fn origin(&self, node: &str, task: CallKey, step: i64, caller: Option<&ParentCall>) -> Object {
        let (namespace, own) = (&self.event.namespace, format!("{node}:{task}"));
        let (path, agent) = if namespace.is_root() {
            (own.clone(), own)
        } else {
            (format!("{namespace}|{own}"), namespace.to_string())
        };
        let mut origin = self.reader.metadata.clone();
        let mut set = |key: &str, value| origin.insert(key.to_owned(), value);
        set("langgraph_node", node.into());
        set("langgraph_step", step.into());
        set("langgraph_checkpoint_ns", path.into());
        set("checkpoint_ns", agent.into());
        if let Some(caller) = caller {
            set("lc_agent_name", json!(caller.subagent));
            set("lc_tool_call_id", json!(caller.call));
        }
        origin
    }

    /// Tells a reader of the `messages` mode where a message comes from, ahead of the message.
    fn introduce(&mut self, message: &str, origin: &impl Serialize) {
        if self.wants(StreamMode::Messages) {
            let entry = BTreeMap::from([(message, BTreeMap::from([("metadata", origin)]))]);
            self.unsuffixed(Slot::MessageMetadata, "messages/metadata", &entry);
        }
    }

    fn origin_of_reply(&self, tag: &ReplyTag) -> Object {
        let mut origin = self.origin("model", tag.key, tag.step, tag.caller.as_ref());
        origin.insert("ls_provider".to_owned(), json!(tag.provider));
        origin.insert("ls_model_name".to_owned(), json!(tag.model));
        origin
    }

    fn chunks(&self, tag: &Arc<ReplyTag>) -> Chunks {
        let origin = serde_json::value::to_raw_value(&self.origin_of_reply(tag)).unwrap_or_default();
        Chunks::new(tag.clone(), self.suffixed("messages"), origin)
    }

    fn reply(&mut self, tag: &Arc<ReplyTag>, reply: &thread::Message, streamed: Option<Chunks>) {
        let (tuples, partials) = (self.wants(StreamMode::MessagesTuple), self.wants(StreamMode::Messages));
        if !tuples && !partials {
            return;
        }
        let whole = streamed.is_none();
        let chunks = streamed.unwrap_or_else(|| self.chunks(tag));
        if tuples {
            let write = if whole { Chunks::write_whole } else { Chunks::write_last };
            self.frames.push(self.id(Slot::Chunk), &chunks.event, |bytes| write(&chunks, reply, bytes));
        }
        if whole {
            self.introduce(&reply.id, &chunks.metadata);
        }
        if partials {
            let name = if whole { "messages/complete" } else { "messages/partial" };
            self.unsuffixed(Slot::Message, name, &[Message::from(reply)]);
        }
    }

    fn tool_result(&mut self, result: &thread::Message, task: CallKey, step: i64, caller: Option<&ParentCall>) {
        if !self.wants(StreamMode::MessagesTuple) && !self.wants(StreamMode::Messages) {
            return;
        }
        let origin = self.origin("tools", task, step, caller);
        self.send(StreamMode::MessagesTuple, Slot::Chunk, "messages", || (Message::from(result), &origin));
        self.introduce(&result.id, &origin);
        if self.wants(StreamMode::Messages) {
            self.unsuffixed(Slot::Message, "messages/complete", &[Message::from(result)]);
        }
    }
}
