//! Text that goes between tags in a message to a model.

/// Text from outside must not be able to close the notice that it is in, and speak as the user.
pub(crate) fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
