//! Lines and lengths as a model is shown them. Lengths count characters, and no cut falls inside one.

use std::borrow::Cow;

use crate::base::split_chars;

/// The text with CRLF and CR as LF.
pub(super) fn with_lf(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}

/// The first `count` characters, and a mark if there were more.
pub(super) fn abridged(text: &str, count: usize) -> Cow<'_, str> {
    match split_chars(text, count) {
        (whole, "") => whole.into(),
        (start, rest) => format!("{start}[... {} more characters]", rest.chars().count()).into(),
    }
}
