//! AG-UI 1.0. Its client keeps a copy of the conversation and the state, and sends all of both with each request.

mod input;
mod interrupt;
mod message;
mod renderer;
mod state;
mod transcript;

pub(crate) use input::{RunAgentInput, Wish};
pub(crate) use renderer::Renderer;

/// The id of the system message that holds the front end's `context`. The front end is not shown it.
const CONTEXT_MESSAGE: &str = "ag-ui-context";
