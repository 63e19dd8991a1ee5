use std::sync::Arc;

use crate::{
    agent::Middleware,
    files::{Files, OptionFault},
};

/// An agent with this ring needs `PromptSlot::Memory` among its prompt slots.
pub(crate) struct Memory;

impl Memory {
    /// A fault's field is the index of its source.
    pub fn new(_files: Arc<Files>, _sources: &[String]) -> Result<Self, OptionFault> {
        Ok(Self)
    }
}

impl Middleware for Memory {}
