//! What runs have done, turn by turn and call by call.

use std::sync::Arc;

use serde_json::Value;

use super::Run;
use crate::{
    base::{Object, Owner, object_weight, value_weight},
    thread::{ChangedArgs, ConversationTurn, Message, Tally, Timeline, TimelineItem, ToolCall},
};

/// A thread's current branch.
pub(crate) struct Conversation {
    pub owner: Owner,
    pub turns: Vec<ConversationTurn>,
}

pub(crate) struct RunSpending {
    pub run: Run,
    pub timeline: Timeline,
    /// It outlasts the pruning of the timeline.
    pub total: Tally,
    /// Some of its calls are no longer in its thread's journal.
    pub is_pruned: bool,
}

/// One item of a timeline, with what it was sent and gave.
pub(crate) struct CallRecord {
    pub run: Run,
    pub item: TimelineItem,
    /// The items that tried the same call, this one among them.
    pub tries: Vec<TimelineItem>,
    pub details: CallDetails,
}

pub(crate) enum CallDetails {
    /// Of a subagent or a program, whose own calls are items too.
    None,
    Model {
        request: Option<Box<RecordedRequest>>,
        reply: Option<Arc<Message>>,
    },
    Tool {
        /// As the model or the program made it.
        made: Option<ToolCall>,
        changed_args: Option<ChangedArgs>,
        result: Option<Arc<Message>>,
    },
}

/// A part that is `None`, but for the schema, is one whose stored text the database has lost.
pub(crate) struct RecordedRequest {
    pub system: Option<String>,
    pub tools: Option<Vec<Value>>,
    pub messages: Vec<Arc<Message>>,
    pub settings: Option<Object>,
    pub response_schema: Option<Value>,
    pub must_call_tool: bool,
}

impl CallDetails {
    /// Roughly how many bytes of memory they take.
    pub fn weight(&self) -> usize {
        let of_message = |message: &Option<Arc<Message>>| message.as_deref().map_or(0, Message::weight);
        match self {
            Self::None => 0,
            Self::Model { request, reply } => request.as_deref().map_or(0, RecordedRequest::weight) + of_message(reply),
            Self::Tool { made, changed_args, result } => {
                let args =
                    made.iter().map(|call| &call.args).chain(changed_args.iter().flat_map(ChangedArgs::recorded));
                args.map(object_weight).sum::<usize>() + of_message(result)
            }
        }
    }
}

impl RecordedRequest {
    fn weight(&self) -> usize {
        let tools = self.tools.iter().flatten().map(value_weight);
        let messages = self.messages.iter().map(|message| message.weight());
        self.system.as_ref().map_or(0, String::len) + tools.chain(messages).sum::<usize>()
    }
}
