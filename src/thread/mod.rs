//! The vocabulary of a thread, and the fold that turns its journal into state. No I/O happens here.

mod access;
mod approval;
mod assistant;
mod budget;
mod changes;
mod cron;
mod entry;
mod event;
mod fault;
mod fold;
mod ids;
mod item;
mod message;
mod message_list;
mod metadata;
mod pairing;
mod run;
mod sealed;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod time;
#[cfg(test)]
mod tree;
mod update;
mod usage;
mod weight;

pub(crate) use access::*;
pub(crate) use approval::*;
pub(crate) use assistant::*;
pub(crate) use budget::*;
pub(crate) use changes::Difference;
pub(crate) use cron::*;
pub(crate) use entry::*;
pub use event::*;
pub(crate) use fault::OptionFault;
pub(crate) use fold::ThreadState;
pub use ids::*;
pub(crate) use item::*;
pub use message::*;
pub(crate) use metadata::{MetadataLimit, REPEATED_BYTES, json_bytes, small_part};
pub(crate) use pairing::{paired, unanswered_calls};
pub(crate) use run::*;
pub(crate) use sealed::Sealed;
pub use state::*;
pub use time::Timestamp;
#[cfg(test)]
pub(crate) use tree::{ChangesQuery, HistoryQuery, Tree};
pub(crate) use update::*;
pub(crate) use usage::*;
pub(crate) use weight::{json_weight, object_weight, value_weight};

/// A JSON object whose keys keep their order.
pub type Object = serde_json::Map<String, serde_json::Value>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
