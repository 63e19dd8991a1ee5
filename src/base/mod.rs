//! What every other module builds on: ids, time, secrets, JSON and the HTTP client.

mod bytes;
mod chunk_id;
mod fault;
mod headers;
mod http;
mod ids;
mod json;
mod json_shape;
mod keyring;
mod markup;
mod owner;
mod process;
mod seconds;
mod secret;
mod text;
mod time;

pub(crate) use bytes::{Decoded, PDF, UNKNOWN_TYPE, binary_type, from_base64, sha256, unmistakable_type};
pub(crate) use chunk_id::ChunkId;
pub(crate) use fault::OptionFault;
pub(crate) use headers::{credentials, header, header_map, names_a_credential, web_url};
pub(crate) use http::{
    cause_of, http_client, http_client_without_proxy, http_client_without_redirects, read_capped, retry_after,
};
pub use ids::*;
pub use json::*;
pub(crate) use json_shape::JsonShape;
pub(crate) use keyring::Keyring;
pub(crate) use markup::escape_markup;
pub(crate) use owner::Owner;
pub(crate) use process::{
    Group, Launcher, Process, find_program, helper_program, offer_this_program_as_helper, relay_log,
};
pub(crate) use seconds::Seconds;
pub(crate) use secret::{Secret, redact, redact_in, redact_so_far};
pub(crate) use text::{shortened, split_chars};
pub use time::Timestamp;
