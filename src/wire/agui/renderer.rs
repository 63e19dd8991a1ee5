//! A run as AG-UI's events.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    CONTEXT_MESSAGE, RunAgentInput,
    interrupt::{calls_of_main_agent, interrupt_of},
    message::{Message, Role},
    state::ClientState,
    transcript::Transcript,
};
use crate::{
    base::{CallId, MessageId},
    domain::RunResult,
    thread::{self, Delta, Ending, Moment, ReplyTag, View, WaitKind},
    wire::{
        find_message,
        stream::{Draft, Follower, Frames},
    },
};

pub(crate) struct Renderer {
    thread: String,
    run: String,
    /// The client speaks 1.0. Earlier ones refuse any outcome but an interrupt or a bare success.
    is_current: bool,
    transcript: Transcript,
    /// The client's transcript is to be checked at the next chance.
    is_in_doubt: bool,
    state: ClientState,
    /// No snapshot corrects reasoning, so what a client that rejoins has of it is not sent again.
    has_reasoning: HashSet<MessageId>,
    /// The calls that the client has run, and has the results of.
    has_results: HashSet<CallId>,
    reply: Option<OpenReply>,
}

struct OpenReply {
    tag: ReplyTag,
    draft: Draft,
    is_reasoning: bool,
}

impl OpenReply {
    fn reasoning_id(&self) -> MessageId {
        format!("{}-reasoning", self.tag.message).into()
    }
}

impl Renderer {
    /// `is_agents` says whether the agent has a state key.
    pub fn new(input: RunAgentInput, is_agents: impl Fn(&str) -> bool) -> Self {
        let mut transcript = Transcript::default();
        input.conversation.iter().for_each(|message| transcript.push(message));
        let reasoning = input.messages.iter().filter(|message| message.role == Role::Reasoning);
        Self {
            has_reasoning: reasoning.map(|message| message.id.clone()).collect(),
            has_results: input.results_of_last_reply().filter_map(|result| result.tool_call_id.clone()).collect(),
            is_current: input.protocol_version.is_some(),
            thread: input.thread_id,
            run: input.run_id,
            state: ClientState::new(input.state, is_agents),
            is_in_doubt: true,
            reply: None,
            transcript,
        }
    }

    pub fn start(&self, out: &mut Frames) {
        out.data(
            &json!({ "type": "RUN_STARTED", "threadId": self.thread, "runId": self.run, "protocolVersion": "1.0" }),
        );
    }

    pub fn finish(mut self, RunResult { ending, view, usage }: &RunResult, out: &mut Frames) {
        self.close_reply(out);
        self.send_state(view, out);
        self.send_messages(view, out);
        let mut last = match ending {
            Ending::Failed(failure) => {
                json!({ "type": "RUN_ERROR", "message": failure.message, "code": failure.error })
            }
            _ => json!({ "type": "RUN_FINISHED", "threadId": self.thread, "runId": self.run }),
        };
        if let Some(outcome) = self.outcome(ending, view) {
            last["outcome"] = outcome;
        }
        if usage.total() > 0 {
            last["usage"] =
                json!([{ "inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": usage.total() }]);
        }
        out.data(&last);
    }

    /// A front end runs its own tools after a run that has succeeded, so a wait for one is no interrupt.
    fn outcome(&self, ending: &Ending, view: &View) -> Option<Value> {
        match ending {
            Ending::Failed(_) => return None,
            Ending::Cancelled => return self.is_current.then(|| json!({ "type": "cancelled" })),
            Ending::Finished | Ending::Paused => {}
        }
        let (mut calls, mut interrupts) = (Vec::new(), Vec::new());
        for wait in view.open_waits() {
            match calls_of_main_agent(wait, view).first() {
                Some(call) if wait.kind() == WaitKind::ClientTool => calls.push(&call.id),
                _ => interrupts.push(interrupt_of(wait, view)),
            }
        }
        if interrupts.is_empty() {
            (self.is_current && !calls.is_empty()).then(|| json!({ "type": "success", "pendingToolCallIds": calls }))
        } else {
            Some(json!({ "type": "interrupt", "interrupts": interrupts }))
        }
    }

    fn send_state(&mut self, view: &View, out: &mut Frames) {
        if let Some(event) = self.state.update(view) {
            out.data(&event);
        }
    }

    fn send_messages(&mut self, view: &View, out: &mut Frames) {
        #[derive(serde::Serialize)]
        #[serde(tag = "type", rename = "MESSAGES_SNAPSHOT")]
        struct Snapshot {
            messages: Vec<Message>,
        }

        let shown: Vec<_> =
            view.agent.messages.iter().map(|it| &**it).filter(|it| &*it.id != CONTEXT_MESSAGE).collect();
        for length in self.transcript.correct(&shown) {
            out.data(&Snapshot { messages: shown[..length].iter().map(|message| Message::from(*message)).collect() });
        }
        self.is_in_doubt = false;
    }

    fn send_result(&mut self, result: &thread::Message, out: &mut Frames) {
        let Some(answer) = result.answer() else { return };
        if self.has_results.remove(&answer.call) {
            return;
        }
        out.data(&json!({
            "type": "TOOL_CALL_RESULT", "messageId": result.id, "toolCallId": answer.call, "content": result.text(), "role": "tool",
        }));
        // The event cannot say that the call failed. The run's last snapshot will.
        let as_sent = thread::Role::Tool(thread::Answer::new(answer.call.clone(), false));
        self.transcript.push(&thread::Message::new(as_sent, result.text().into_owned()));
    }

    fn close_reply(&mut self, out: &mut Frames) {
        let Some(mut reply) = self.reply.take() else { return };
        end_reasoning(&mut reply, out);
        if !reply.draft.text.is_empty() {
            out.data(&json!({ "type": "TEXT_MESSAGE_END", "messageId": reply.tag.message }));
        }
        for call in &reply.draft.calls {
            out.data(&json!({ "type": "TOOL_CALL_END", "toolCallId": call.id }));
        }
        if !reply.draft.text.is_empty() || !reply.draft.calls.is_empty() {
            self.transcript.push(&reply.draft.message(&reply.tag));
        }
    }
}

fn end_reasoning(reply: &mut OpenReply, out: &mut Frames) {
    if std::mem::take(&mut reply.is_reasoning) {
        for kind in ["REASONING_MESSAGE_END", "REASONING_END"] {
            out.data(&json!({ "type": kind, "messageId": reply.reasoning_id() }));
        }
    }
}

impl Follower for Renderer {
    const READS_STATE: bool = true;

    fn delta(&mut self, tag: &ReplyTag, delta: &Delta, out: &mut Frames) {
        let reply = self.reply.get_or_insert_with(|| OpenReply {
            tag: tag.clone(),
            draft: Draft::default(),
            is_reasoning: false,
        });
        let message = &tag.message;
        match delta {
            Delta::Text(text) | Delta::Reasoning(text) | Delta::Arguments { text, .. } if text.is_empty() => return,
            Delta::Reasoning(text) => {
                let id = reply.reasoning_id();
                if self.has_reasoning.contains(&id) {
                    return;
                }
                if !std::mem::replace(&mut reply.is_reasoning, true) {
                    out.data(&json!({ "type": "REASONING_START", "messageId": id }));
                    out.data(&json!({ "type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning" }));
                }
                return out.data(&json!({ "type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": text }));
            }
            Delta::Text(text) => {
                end_reasoning(reply, out);
                if reply.draft.text.is_empty() {
                    out.data(&json!({ "type": "TEXT_MESSAGE_START", "messageId": message, "role": "assistant" }));
                }
                out.data(&json!({ "type": "TEXT_MESSAGE_CONTENT", "messageId": message, "delta": text }));
            }
            // The client fails at a second call of one id. The run's last snapshot has them all.
            Delta::Call { id, .. } if reply.draft.calls.iter().any(|call| call.id == *id) => return,
            Delta::Call { id, name, .. } => {
                end_reasoning(reply, out);
                out.data(&json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name, "parentMessageId": message }));
            }
            Delta::Arguments { index, text } => {
                let Some(call) = reply.draft.calls.iter().rfind(|call| call.index == *index) else { return };
                out.data(&json!({ "type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": text }));
            }
        }
        reply.draft.add(delta);
    }

    fn break_off(&mut self, out: &mut Frames) {
        self.close_reply(out);
        self.is_in_doubt = true;
    }

    fn moment(&mut self, moment: &Moment, view: &View, out: &mut Frames) {
        match moment {
            Moment::Replied(_) => self.close_reply(out),
            Moment::ToolFinished { changed, .. } => {
                // Before the result, so that a client which has the last message also has the state that goes with it.
                if !changed.keys.is_empty() {
                    self.send_state(view, out);
                }
                if let Some(result) = changed.messages.first().and_then(|id| find_message(view, id)) {
                    self.send_result(result, out);
                }
            }
            Moment::Entered(_) | Moment::Hooked { .. } | Moment::Stepped { .. } => {
                self.is_in_doubt |= matches!(moment, Moment::Hooked { changed, .. } if !changed.messages.is_empty());
                self.send_state(view, out);
                if self.is_in_doubt && self.reply.is_none() {
                    self.send_messages(view, out);
                }
            }
            _ => {}
        }
    }

    fn custom(&mut self, data: &Value, out: &mut Frames) {
        out.data(&json!({ "type": "CUSTOM", "name": "custom", "value": data }));
    }
}
