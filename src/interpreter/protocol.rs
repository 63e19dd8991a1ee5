//! What the server and an interpreter say to each other, one line of JSON at a time: a [`Script`], and then a
//! [`Reaction`] to each [`Delivery`].

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// A program, with all that it knows before its first result.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Script<'a> {
    pub source: Cow<'a, str>,
    /// The JSON that a workflow's function is called with. Without it, the source is a model's.
    pub input: Option<String>,
    pub tools: Cow<'a, [String]>,
    /// For `Math.random`.
    pub seed: u32,
}

/// The first starts the program, and has no results.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Delivery<'a> {
    /// What the program's clock shows until the next delivery, in milliseconds since 1970.
    pub now: i64,
    /// The program runs as far as it can on each before it gets the next.
    pub results: Vec<CallResult<'a>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CallResult<'a> {
    /// How many calls the program had made before this one.
    pub call: usize,
    pub form: Form,
    pub text: Cow<'a, str>,
}

/// What the program gets for a result's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Form {
    Text,
    /// Its value if it is JSON, and else the text.
    ValueOrText,
    /// An exception.
    Error,
    /// An exception that says that the call may have had its effect.
    UnknownOutcome,
}

/// What the program did before it had to wait again.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reaction {
    pub calls: Vec<Call>,
    /// The calls that it no longer wants, unless they have been sent.
    pub cancelled: Vec<usize>,
    /// Once it has ended, the calls whose results it never got.
    pub unsettled: Vec<usize>,
    pub printed: String,
    pub exit: Option<Exit>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub tool: String,
    /// As JSON.
    pub args: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Returned(Returned),
    /// What went wrong and where, for whoever is to mend it.
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Returned {
    Nothing,
    Text(String),
    Json(String),
}
