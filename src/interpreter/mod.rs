//! JavaScript, run by QuickJS in a confined child process.
//!
//! A program and the server take turns. The server gives results, the program runs until it has to wait, and says what
//! it calls next. Nothing else reaches it, so the same turns always have the same effect.

mod confinement;
mod errors;
mod limits;
mod process;
mod protocol;
mod quickjs;
mod signatures;
#[cfg(test)]
mod tests;

pub(crate) use limits::ProgramLimits;
pub(crate) use process::{Interpreter, InterpreterFault, Interpreters, run_if_asked};
pub(crate) use protocol::{Call, CallResult, Delivery, Exit, Form, Reaction, Returned, Script};
pub(crate) use quickjs::check_workflow;
pub(crate) use signatures::signature;
