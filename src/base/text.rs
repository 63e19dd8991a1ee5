//! Cutting text by characters.

/// The first `count` characters, and the rest.
pub(crate) fn split_chars(text: &str, count: usize) -> (&str, &str) {
    if text.len() <= count {
        return (text, "");
    }
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

/// The first `count` characters, and an ellipsis if there were more.
pub(crate) fn shortened(text: &str, count: usize) -> String {
    match split_chars(text, count) {
        (whole, "") => whole.to_owned(),
        (start, _) => format!("{start}…"),
    }
}
