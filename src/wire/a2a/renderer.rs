//! A chain as the updates of a task.

use serde_json::{Value, json};

use super::{
    rpc::success,
    task::{TaskView, agents_message, answer_artifact, status_of},
    types::{Artifact, Message, Part, TaskState, TaskStatus},
};
use crate::{
    base::{MessageId, Timestamp},
    domain::{Chain, ChainStatus},
    thread::{Delta, Moment, ReplyTag, View},
    wire::stream::{Follower, Frames},
};

pub(crate) struct Renderer {
    /// Of the JSON-RPC request.
    id: Value,
    chain: Chain,
    /// The reply that the client's `answer` artifact holds, and its text. Each reply takes the place of the one before.
    sent: Option<(MessageId, String)>,
}

impl Renderer {
    pub fn new(id: Value, chain: &Chain) -> Self {
        Self { id, chain: Chain { status: ChainStatus::Running, ..chain.clone() }, sent: None }
    }

    pub fn start(&self, task: &TaskView<'_>, history_length: Option<usize>, out: &mut Frames) {
        out.data(&success(&self.id, json!({ "task": task.task(history_length) })));
    }

    /// Tells how the task stands, now that a run of it has ended.
    pub fn update(&mut self, task: &TaskView<'_>, out: &mut Frames) {
        if let Some(answer) = task.answer() {
            let sent = self.sent.take().map(|(_, text)| text);
            let rest =
                answer.parts.first().and_then(|part| part.text.as_ref()?.strip_prefix(sent.as_ref()?.trim_end()));
            match rest {
                Some(rest) => self.send_artifact(&answer_artifact(Part::text(rest)), Piece::Last, out),
                None => self.send_artifact(&answer, Piece::Whole, out),
            }
        }
        task.files().for_each(|file| self.send_artifact(&file, Piece::Whole, out));
        self.send_status(&status_of(task.chain), out);
    }

    fn send_artifact(&self, artifact: &Artifact, piece: Piece, out: &mut Frames) {
        let (append, last) = (matches!(piece, Piece::Next | Piece::Last), matches!(piece, Piece::Last | Piece::Whole));
        self.send("artifactUpdate", json!({ "artifact": artifact, "append": append, "lastChunk": last }), out);
    }

    fn send_status(&self, status: &TaskStatus, out: &mut Frames) {
        self.send("statusUpdate", json!({ "status": status }), out);
    }

    fn send_progress(&self, text: Option<String>, out: &mut Frames) {
        let message = text.map(|text| Message {
            message_id: MessageId::generate().to_string(),
            ..agents_message(&self.chain, vec![Part::text(text)])
        });
        let timestamp = jiff::Timestamp::from(Timestamp::now()).to_string();
        self.send_status(&TaskStatus { state: TaskState::Working, message, timestamp }, out);
    }

    fn send(&self, kind: &str, mut update: Value, out: &mut Frames) {
        update["taskId"] = json!(self.chain.id);
        update["contextId"] = json!(self.chain.thread_name);
        out.data(&success(&self.id, json!({ kind: update })));
    }
}

/// How much of an artifact an update has.
#[derive(Clone, Copy)]
enum Piece {
    First,
    Next,
    Last,
    Whole,
}

impl Follower for Renderer {
    fn delta(&mut self, tag: &ReplyTag, delta: &Delta, out: &mut Frames) {
        let Delta::Text(text) = delta else { return };
        let piece = match &mut self.sent {
            Some((message, sent)) if *message == tag.message => {
                sent.push_str(text);
                Piece::Next
            }
            other => {
                *other = Some((tag.message.clone(), text.clone()));
                Piece::First
            }
        };
        self.send_artifact(&answer_artifact(Part::text(text)), piece, out);
    }

    /// What has been sent stays until the next reply or the answer takes its place.
    fn break_off(&mut self, _: &mut Frames) {}

    fn moment(&mut self, moment: &Moment, view: &View, out: &mut Frames) {
        match moment {
            Moment::Entered(_) => self.send_progress(None, out),
            Moment::ToolStarted(key) => {
                let call = view.agent.open_call(key.1);
                self.send_progress(call.map(|call| format!("Calling `{}`.", call.name)), out);
            }
            _ => {}
        }
    }
}
