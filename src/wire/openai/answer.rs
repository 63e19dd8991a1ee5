//! A run as a completion, whole or in chunks.

use serde_json::{Value, json};

use super::{CALL_PREFIX, ErrorReply, WAIT_MARK};
use crate::{
    base::MessageId,
    domain::{Run, RunResult},
    thread::{Awaited, Delta, Ending, Finish, Moment, ReplyTag, Role, Usage, View, Wait, last_answer},
    wire::{
        stream::{Follower, Frames, arguments_text},
        wait_text,
    },
};

const BROKEN_OFF: &str = "\n\n[This reply broke off.]";

pub(crate) struct Completion {
    /// The fields that all its chunks have.
    head: Value,
    /// The state key that has the answer, if the agent answers in JSON. None of its other words are sent then.
    json_key: Option<&'static str>,
    /// The reply whose text was sent last, and that text.
    sent: Option<(MessageId, String)>,
    is_in_reply: bool,
}

/// What a run that did not fail leaves the client with.
struct Answer {
    /// The last reply's.
    text: String,
    /// What the agent waits for.
    notice: String,
    calls: Vec<Value>,
    finish_reason: &'static str,
}

impl Completion {
    pub fn new(run: &Run, model: &str, json_key: Option<&'static str>) -> Self {
        let created = jiff::Timestamp::from(run.created_at).as_second();
        let head = json!({ "id": format!("chatcmpl-{}", run.id), "created": created, "model": model });
        Self { head, json_key, sent: None, is_in_reply: false }
    }

    /// Why a run has no completion, if it has none.
    pub fn error(ending: &Ending) -> Option<ErrorReply> {
        match ending {
            Ending::Finished | Ending::Paused => None,
            Ending::Failed(failure) => Some(ErrorReply::new("run_error", &failure.error, &failure.message)),
            Ending::Cancelled => Some(ErrorReply::new("run_error", "cancelled", "the run was cancelled")),
        }
    }

    pub fn whole(&self, result: &RunResult) -> Value {
        let Answer { text, notice, calls, finish_reason } = self.answer(&result.view);
        let paragraphs: Vec<_> = [text, notice].into_iter().filter(|text| !text.is_empty()).collect();
        let content = (calls.is_empty() || !paragraphs.is_empty()).then(|| paragraphs.join("\n\n"));
        let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        let choice = json!({ "index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason });
        let mut whole = self.object("chat.completion", json!([choice]));
        whole["usage"] = usage(&result.usage);
        whole
    }

    pub fn start(&self, out: &mut Frames) {
        self.send(json!({ "role": "assistant", "content": "" }), None, out);
    }

    pub fn finish(mut self, result: &RunResult, with_usage: bool, out: &mut Frames) {
        if let Some(error) = Self::error(&result.ending) {
            return out.data(&error);
        }
        let Answer { text, notice, calls, finish_reason } = self.answer(&result.view);
        // The answer may have its sources after what was sent, or some of the run may have been missed.
        match self.sent.as_ref().and_then(|(_, sent)| text.strip_prefix(&**sent)) {
            Some(rest) => self.send_text(rest, out),
            None => self.send_paragraph(MessageId::generate(), &text, out),
        }
        self.send_paragraph(MessageId::generate(), &notice, out);
        for (index, mut call) in calls.into_iter().enumerate() {
            call["index"] = index.into();
            self.send(json!({ "tool_calls": [call] }), None, out);
        }
        self.send(json!({}), Some(finish_reason), out);
        if with_usage {
            let mut last = self.object("chat.completion.chunk", json!([]));
            last["usage"] = usage(&result.usage);
            out.data(&last);
        }
        out.line("[DONE]");
    }

    fn answer(&self, view: &View) -> Answer {
        let (mut calls, mut notices) = (Vec::new(), Vec::new());
        for wait in view.open_waits() {
            match wait.awaited() {
                Some(Awaited::ClientTool(call)) => {
                    let function = json!({ "name": call.name, "arguments": arguments_text(call) });
                    calls.push(
                        json!({ "id": format!("{CALL_PREFIX}{}", wait.id), "type": "function", "function": function }),
                    );
                }
                _ => notices.push(notice(wait)),
            }
        }
        let mut turn = view.agent.messages.iter().rev().take_while(|message| message.role != Role::Human);
        let reply = turn.find(|message| message.generation().is_some());
        let said = reply.map(|reply| reply.content.text_with_sources().into_owned()).unwrap_or_default();
        let text = match self.json_key {
            Some(_) if !view.waits.is_empty() => String::new(),
            Some(key) if let Some(value) = view.key(key) => value.to_string(),
            _ if view.waits.is_empty() && said.trim().is_empty() => last_answer(&view.agent.messages),
            _ => said,
        };
        let finish_reason = match reply.and_then(|reply| reply.generation()?.finish) {
            _ if !calls.is_empty() => "tool_calls",
            Some(Finish::Length) => "length",
            Some(Finish::ContentFilter) => "content_filter",
            _ => "stop",
        };
        Answer { text, notice: notices.join("\n\n"), calls, finish_reason }
    }

    /// The first text of a reply or a notice.
    fn send_paragraph(&mut self, message: MessageId, text: &str, out: &mut Frames) {
        if text.is_empty() {
            return;
        }
        let gap = if self.sent.is_some() { "\n\n" } else { "" };
        self.send_text(&format!("{gap}{text}"), out);
        self.sent = Some((message, text.to_owned()));
    }

    fn send_text(&self, text: &str, out: &mut Frames) {
        if !text.is_empty() {
            self.send(json!({ "content": text }), None, out);
        }
    }

    fn send(&self, delta: Value, finish_reason: Option<&str>, out: &mut Frames) {
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": finish_reason }]);
        out.data(&self.object("chat.completion.chunk", choices));
    }

    fn object(&self, kind: &str, choices: Value) -> Value {
        let mut object = self.head.clone();
        object["object"] = kind.into();
        object["choices"] = choices;
        object
    }
}

impl Follower for Completion {
    fn delta(&mut self, tag: &ReplyTag, delta: &Delta, out: &mut Frames) {
        match delta {
            Delta::Reasoning(text) => self.send(json!({ "reasoning_content": text }), None, out),
            Delta::Text(text) if self.json_key.is_none() && !text.is_empty() => {
                self.is_in_reply = true;
                match &mut self.sent {
                    Some((message, sent)) if *message == tag.message => {
                        sent.push_str(text);
                        self.send_text(text, out);
                    }
                    _ => self.send_paragraph(tag.message.clone(), text, out),
                }
            }
            // The agent runs its own calls. A client would take them for its own to run.
            _ => {}
        }
    }

    /// This protocol cannot take text back.
    fn break_off(&mut self, out: &mut Frames) {
        if std::mem::take(&mut self.is_in_reply) {
            self.send_text(BROKEN_OFF, out);
            self.sent.iter_mut().for_each(|(_, sent)| sent.push_str(BROKEN_OFF));
        }
    }

    fn moment(&mut self, moment: &Moment, _: &View, _: &mut Frames) {
        self.is_in_reply &= !matches!(moment, Moment::Replied(_));
    }
}

fn notice(wait: &Wait) -> String {
    format!("{}\n\n{WAIT_MARK}{})", wait_text::describe_with_warning(wait), wait.id)
}

fn usage(usage: &Usage) -> Value {
    json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.total(),
        "prompt_tokens_details": { "cached_tokens": usage.cache_read },
        "completion_tokens_details": { "reasoning_tokens": usage.reasoning },
    })
}
