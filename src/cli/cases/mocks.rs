//! What a case puts in place of models and of the world outside, and the calls that it sees.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{Case, Outside};
use crate::{
    agent::{Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::{Object, ThreadId},
    compile::Mocks,
    config::Either,
    model::ToolSpec,
};

/// A call that got past the gate and has a result.
pub(super) struct Call {
    pub name: String,
    pub args: Object,
    pub by: String,
    pub result: String,
    pub failed: bool,
}

pub(super) struct Recorder {
    pub thread: ThreadId,
    results: IndexMap<String, Either<String, Outside>>,
    pub calls: Mutex<Vec<Call>>,
    /// The tools with outside effects that were called, though the case says nothing of them.
    pub unprovided: Mutex<Vec<String>>,
}

impl Recorder {
    pub fn new(case: &Case) -> (Arc<Self>, Mocks) {
        let (calls, unprovided) = Default::default();
        let recorder = Arc::new(Self { thread: ThreadId::generate(), results: case.tools.clone(), calls, unprovided });
        let scripts = case.script.as_ref().map(|scripts| {
            scripts.iter().map(|(name, steps)| (name.value.clone(), steps.value.clone())).collect::<HashMap<_, _>>()
        });
        let shared = recorder.clone();
        let tools = Arc::new(move |tool| Arc::new(Watched { tool, recorder: shared.clone() }) as Arc<dyn Tool>);
        (recorder, Mocks { scripts, tools, python: None })
    }

    /// Gives the first call of a tool that lacks a result the one from its callback, which the tool never sees.
    pub fn note_callback(&self, tool: &str, result: &str, failed: bool) {
        if let Some(call) = self.calls.lock().iter_mut().find(|call| call.name == tool && call.result.is_empty()) {
            (call.result, call.failed) = (result.to_owned(), failed);
        }
    }
}

struct Watched {
    tool: Arc<dyn Tool>,
    recorder: Arc<Recorder>,
}

#[async_trait]
impl Tool for Watched {
    fn spec(&self) -> ToolSpec {
        self.tool.spec()
    }

    fn effect(&self) -> ToolEffect {
        let given = self.recorder.results.get(self.spec().name());
        let has_result = given.is_some_and(|given| !matches!(given, Either::Mapping(Outside { real: true, .. })));
        match self.tool.effect() {
            // The result under `tools` comes at once, in place of the callback.
            ToolEffect::Callback { .. } if has_result => ToolEffect::Unrepeatable,
            effect => effect,
        }
    }

    fn is_serial(&self) -> bool {
        self.tool.is_serial()
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let name = self.spec().name().to_owned();
        let outcome = match self.recorder.results.get(&name) {
            Some(Either::Short(text)) => Ok(ToolOutput::success(text.as_str())),
            Some(Either::Mapping(Outside { error: Some(text), .. })) => Ok(ToolOutput::error(text.as_str())),
            Some(Either::Mapping(Outside { real: true, .. })) => self.tool.call(args, runtime).await,
            _ if self.effect() == ToolEffect::Contained => self.tool.call(args, runtime).await,
            // Nothing is sent, and `answers` has the result.
            _ if matches!(self.effect(), ToolEffect::Callback { .. }) => Ok(ToolOutput::success("")),
            // A case that is about to miss must not restart a real service.
            _ => {
                self.recorder.unprovided.lock().push(name.clone());
                Ok(ToolOutput::error("This is a test, and it has no result for this tool."))
            }
        };
        let (result, failed) = match &outcome {
            Ok(output) => (output.content.text().into_owned(), output.failed),
            Err(ToolError::Failed(cause) | ToolError::InDoubt(cause)) => (cause.clone(), true),
            Err(ToolError::Run(_)) => return outcome,
        };
        // A background task's calls come at no set time.
        if runtime.thread_id() == self.recorder.thread {
            let by = runtime.agent().name.clone();
            self.recorder.calls.lock().push(Call { name, args: args.clone(), by, result, failed });
        }
        outcome
    }
}
