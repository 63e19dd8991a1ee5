use std::sync::Arc;

use crate::{
    agent::Middleware,
    files::{Files, OptionFault},
};

/// An agent with this ring needs `PromptSlot::Skills` among its prompt slots.
pub(crate) struct Skills;

impl Skills {
    /// A fault's field is the index of its source.
    pub fn new(_files: Arc<Files>, _sources: &[String]) -> Result<Self, OptionFault> {
        Ok(Self)
    }
}

impl Middleware for Skills {}
