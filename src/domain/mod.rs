//! What the server keeps beside journals: runs, waits, assistants, crons and items, and who may reach them.
//! No I/O happens here.

mod access;
mod announcing;
mod assistant;
mod audit;
mod call;
mod chain;
mod counter;
mod cron;
mod error_code;
mod item;
mod metadata;
mod query;
mod quota;
mod request;
mod run;
mod run_search;
mod sealed;
mod template;
mod thread;
mod usage;
mod wait;

pub(crate) use access::*;
pub(crate) use announcing::Announcing;
pub(crate) use assistant::*;
pub(crate) use audit::*;
pub(crate) use call::*;
pub(crate) use chain::*;
pub(crate) use counter::*;
pub(crate) use cron::*;
pub(crate) use error_code::ErrorCode;
pub(crate) use item::*;
pub(crate) use metadata::{MetadataLimit, REPEATED_BYTES, json_bytes, small_part};
pub(crate) use query::*;
pub(crate) use quota::*;
pub(crate) use request::*;
pub(crate) use run::*;
pub(crate) use run_search::*;
pub(crate) use sealed::Sealed;
pub(crate) use template::{Template, Unfilled, VARIABLES, Values, as_text, is_variable, names_in_braces};
pub(crate) use thread::*;
pub(crate) use usage::*;
pub(crate) use wait::*;
