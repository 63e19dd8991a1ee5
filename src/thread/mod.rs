//! The vocabulary of a thread, and the fold that turns its journal into state. No I/O happens here.
//!
//! Entries are a stored format, so their serialized names never change: a wait is still a `pause`, and a resolution a
//! `decision`. The journal has only the root digest of a workspace, so forks, rollbacks and copies need no code for it.

mod approval;
mod budget;
mod changes;
mod conversation;
mod deciders;
mod ending;
mod entry;
mod event;
mod fold;
mod fold_agent;
mod kept;
mod message;
mod message_list;
mod overtaking;
mod pairing;
mod program;
mod program_report;
mod request;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod timeline;
#[cfg(test)]
mod tree;
mod turn_input;
mod update;
mod usage;
mod versions;
mod wait;
mod weight;

pub(crate) use approval::*;
pub(crate) use budget::*;
pub(crate) use changes::Difference;
pub(crate) use conversation::{
    CONVERSATION_HISTORY, ConversationReader, ConversationTurn, EDIT_NOTE_END, LARGE_RESULTS, MadeCall,
};
pub(crate) use deciders::*;
pub(crate) use ending::*;
pub(crate) use entry::*;
pub use event::*;
pub(crate) use fold::ThreadState;
pub use message::*;
pub(crate) use pairing::{paired, unanswered_calls};
pub(crate) use program::{Program, ProgramStart, ProgramTurn};
pub(crate) use program_report::{CALL_CANCELLED, PROGRAM_ENDED_FIRST};
pub(crate) use request::{LastRequest, RequestRecord, Setup, SystemPart};
pub use state::*;
pub(crate) use timeline::{CallStatus, Timeline, TimelineBuilder, TimelineItem};
#[cfg(test)]
pub(crate) use tree::{ChangesQuery, HistoryQuery, Tree};
pub(crate) use turn_input::TurnInput;
pub(crate) use update::*;
pub(crate) use usage::*;
pub(crate) use versions::{MessageTree, Versions};
pub use wait::*;
