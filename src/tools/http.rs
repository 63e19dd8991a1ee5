//! A tool that makes one HTTP request.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Seconds, Secret};

/// The request. In `url`, `query` and `headers`, `{name}` stands for an argument or for one of
/// `user`, `agent`, `assistant_id`, `thread_id`, `run_id` and `context.FIELD`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpOptions {
    /// Braces may stand in its path and query only.
    pub url: Secret,
    /// Default: `POST`. Arguments that no braces use are the JSON body, or for `GET` and `DELETE` the query.
    #[serde(default)]
    pub method: Method,
    /// Added to the URL's query. A pair whose argument was not given is left out.
    #[serde(default)]
    pub query: IndexMap<String, Secret>,
    /// Sent with the request. One whose argument was not given is left out.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// Seconds for the whole call. Default: 120.
    pub timeout: Option<Seconds>,
    /// The reply is cut after this many bytes. Default: 10 MiB.
    pub max_response_bytes: Option<usize>,
}

/// An HTTP method.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Method {
    Get,
    #[default]
    Post,
    Put,
    Patch,
    Delete,
}
