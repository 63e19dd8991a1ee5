//! What a module says of options that it cannot use. The config reader adds their positions.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{}`: {message}", field.join("."))]
pub(crate) struct OptionFault {
    /// The keys and list indexes that lead to it, from the options that were passed.
    pub field: Vec<String>,
    pub message: String,
}

impl OptionFault {
    /// `field` is a path such as `http.url`, or empty for the options as a whole.
    pub fn new(field: impl Display, message: impl Into<String>) -> Self {
        Self { field: field.to_string().split_terminator('.').map(str::to_owned).collect(), message: message.into() }
    }

    /// `parent` is one key, whatever dots it has.
    pub fn under(mut self, parent: impl Display) -> Self {
        self.field.insert(0, parent.to_string());
        self
    }

    /// Every value, or else every fault.
    pub fn gather<T>(results: impl IntoIterator<Item = Result<T, Self>>) -> Result<Vec<T>, Vec<Self>> {
        let mut faults = Vec::new();
        let values = results.into_iter().filter_map(|result| result.map_err(|fault| faults.push(fault)).ok()).collect();
        if faults.is_empty() { Ok(values) } else { Err(faults) }
    }
}
