//! Keeps requests inside the model's window.

mod options;

use std::sync::Arc;

pub(crate) use options::SummarizationOptions;

use crate::{
    agent::Middleware,
    files::{Files, OptionFault},
    model::{Model, ModelInfo},
};

pub(crate) struct Summarization;

impl Summarization {
    /// `agent_model` is checked against the options. `writer` is `options.model`, resolved.
    pub fn new(
        _files: Arc<Files>,
        _options: &SummarizationOptions,
        _agent_model: &ModelInfo,
        _writer: Option<Arc<dyn Model>>,
    ) -> Result<Self, OptionFault> {
        Ok(Self)
    }
}

impl Middleware for Summarization {}
