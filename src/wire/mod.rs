//! The API's JSON shapes, and a client for it.
//!
//! Replies borrow from the types in [`crate::thread`]. The doc comments here are also the
//! descriptions in `/openapi.json`.

pub(crate) mod a2a;
pub(crate) mod agui;
mod approval;
mod assistant;
mod audit;
mod body;
mod call;
mod change;
mod client;
mod client_files;
mod command;
mod conversation;
mod cron;
mod file;
mod input;
mod item;
mod message;
pub(crate) mod openai;
mod quota;
mod run;
mod run_search;
mod state;
pub(crate) mod stream;
mod threads;
mod turn;
mod usage;
mod wait;
mod wait_text;

pub(crate) use approval::*;
pub(crate) use assistant::*;
pub(crate) use audit::AuditEntry;
pub(crate) use body::*;
pub(crate) use call::{Call, TimelineItem, Visibility};
pub(crate) use change::Change;
pub(crate) use client::{Client, ClientError, ListedAgent, StreamPart};
pub(crate) use client_files::{FileDownload, ThreadFiles};
pub(crate) use command::*;
pub(crate) use conversation::{MessageVersions, QueuedMessage};
pub(crate) use cron::*;
pub(crate) use file::FileEntry;
pub(crate) use item::*;
pub(crate) use message::*;
pub(crate) use quota::QuotaStanding;
pub(crate) use run::*;
pub(crate) use run_search::*;
pub(crate) use state::*;
pub(crate) use threads::*;
pub(crate) use turn::*;
pub(crate) use usage::*;
pub(crate) use wait::*;
