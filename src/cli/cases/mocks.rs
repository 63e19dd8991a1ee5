//! What a case puts in place of models and of the world outside, and the calls that it sees.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use async_trait::async_trait;
use indexmap::IndexSet;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    case::{Case, Outside, ToolResult, WrittenFiles, turns_of},
    patterns::{ArgumentPatterns, start_of},
};
use crate::{
    agent::{Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::{Object, ThreadId},
    compile::Mocks,
    config::{Either, OneOrList},
    files::{Author, FilePath},
    middleware::FileTool,
    model::ToolSpec,
};

/// It counts as contained only because it records its own start.
pub(super) const EXECUTE: &str = "execute";

/// A call that got past the gate and has a result.
#[derive(Clone)]
pub(super) struct Call {
    pub name: String,
    pub args: Object,
    pub by: String,
    pub result: String,
    pub failed: bool,
}

impl Call {
    pub fn is_of_a_file_tool(&self) -> bool {
        FileTool::named(&self.name).is_some()
    }

    /// A file tool takes `out/a` for `/out/a`.
    pub fn args_with_whole_paths(&self) -> Object {
        let mut args = self.args.clone();
        let paths = args.iter_mut().filter(|(name, _)| self.is_of_a_file_tool() && name.ends_with("path"));
        for (_, value) in paths {
            if let Some(path) = value.as_str().and_then(|path| FilePath::parse(path).ok()) {
                *value = path.to_string().into();
            }
        }
        args
    }
}

/// A result that the case has for a tool.
struct Given {
    tool: String,
    outside: Outside,
    origin: Origin,
    is_used: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// For every call.
    Single,
    /// For one call.
    Listed,
    /// From a real thread, and so for the nearest call that there now is.
    Recorded,
}

/// How well a result suits a call, from the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Declared,
    RecordedForTheseArguments,
    RecordedAndUsed,
    /// Given so that the run goes on, and can be compared.
    RecordedForOthers,
}

pub(super) struct Recorder {
    pub thread: ThreadId,
    given: Mutex<Vec<Given>>,
    /// The case was made from a real thread.
    is_replay: bool,
    begun: AtomicUsize,
    /// By the order in which they began.
    calls: Mutex<BTreeMap<usize, Call>>,
    /// The misses for calls with outside effects that the case has no result for.
    unprovided: Mutex<IndexSet<String>>,
}

impl Recorder {
    pub fn new(case: &Case) -> (Arc<Self>, Mocks) {
        let is_replay = turns_of(case).iter().any(|turn| turn.recorded.is_some());
        let (given, (begun, calls, unprovided)) = (results_of(case).into(), Default::default());
        let recorder = Arc::new(Self { thread: ThreadId::generate(), given, is_replay, begun, calls, unprovided });
        let scripts = case.own.script.as_ref().map(|scripts| {
            scripts.iter().map(|(name, steps)| (name.value.clone(), steps.value.clone())).collect::<HashMap<_, _>>()
        });
        let shared = recorder.clone();
        let tools = Arc::new(move |tool| Arc::new(Watched { tool, recorder: shared.clone() }) as Arc<dyn Tool>);
        (recorder, Mocks { scripts, tools, python: None, spares_files: is_replay, judge: case.own.judge.clone() })
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().values().cloned().collect()
    }

    pub fn unprovided(&self) -> Vec<String> {
        self.unprovided.lock().iter().cloned().collect()
    }

    /// Gives the first call of a tool that lacks a result the one from its callback, which the tool never sees.
    pub fn note_callback(&self, tool: &str, result: &str, failed: bool) {
        if let Some(call) = self.calls.lock().values_mut().find(|call| call.name == tool && call.result.is_empty()) {
            (call.result, call.failed) = (result.to_owned(), failed);
        }
    }

    fn has_mock_for(&self, tool: &str) -> bool {
        self.given.lock().iter().any(|given| given.tool == tool && !given.outside.real)
    }

    fn take_result(&self, tool: &str, args: &Object, is_outside: bool) -> Option<Outside> {
        let mut all = self.given.lock();
        let rank = |given: &Given| match (given.origin, given.outside.args.fit(args), given.is_used) {
            (Origin::Single, true, _) | (Origin::Listed, true, false) => Some(Fit::Declared),
            (Origin::Recorded, true, false) if is_outside => Some(Fit::RecordedForTheseArguments),
            (Origin::Recorded, true, true) if is_outside => Some(Fit::RecordedAndUsed),
            (Origin::Recorded, false, false) if is_outside => Some(Fit::RecordedForOthers),
            _ => None,
        };
        let candidates = all.iter_mut().filter(|given| given.tool == tool && rank(given).is_some());
        let best = candidates.min_by_key(|given| rank(given))?;
        best.is_used = true;
        Some(best.outside.clone())
    }

    fn note_unprovided(&self, tool: &str, args: &Object) {
        let miss = match self.given.lock().iter().any(|given| given.tool == tool) {
            true => format!("`{tool}` was called with {}, but has no result left", start_of(&json!(args).to_string())),
            false => format!("`{tool}` was called, but has no result under `tools`"),
        };
        self.unprovided.lock().insert(miss);
    }
}

fn results_of(case: &Case) -> Vec<Given> {
    let mut all = Vec::new();
    let mut add =
        |tool: &str, outside, origin| all.push(Given { tool: tool.to_owned(), outside, origin, is_used: false });
    let in_full = |result: &ToolResult| match result {
        Either::Short(text) => Outside { result: Some(text.as_str().into()), ..Outside::default() },
        Either::Mapping(outside) => outside.clone(),
    };
    for (tool, results) in &case.own.tools {
        match results {
            OneOrList::One(result) => add(tool, in_full(result), Origin::Single),
            OneOrList::List(results) => results.iter().for_each(|result| add(tool, in_full(result), Origin::Listed)),
        }
    }
    let recorded = turns_of(case).into_iter().flat_map(|turn| &turn.recorded).flat_map(|recorded| &recorded.calls);
    for call in recorded.filter(|call| call.result.is_some() || call.error.is_some()) {
        let outside = Outside {
            args: call.args.as_ref().map(ArgumentPatterns::of).unwrap_or_default(),
            content: call.result.clone(),
            error: call.error.clone(),
            files: call.files.clone(),
            ..Outside::default()
        };
        add(&call.name, outside, Origin::Recorded);
    }
    all
}

struct Watched {
    tool: Arc<dyn Tool>,
    recorder: Arc<Recorder>,
}

async fn write_files(files: &WrittenFiles, runtime: &Runtime) -> Result<(), ToolError> {
    for (path, file) in files {
        let failed =
            |cause: String| ToolError::Failed(format!("This is a test, and it cannot write `{path}`: {cause}"));
        let path = FilePath::parse(path).map_err(|fault| failed(fault.to_string()))?;
        let written = runtime.agent().files.files.write(runtime, &path, file.to_data(), Author::Harness).await;
        written.map_err(|fault| failed(fault.to_string()))?;
    }
    Ok(())
}

#[async_trait]
impl Tool for Watched {
    fn spec(&self) -> ToolSpec {
        self.tool.spec()
    }

    fn effect(&self) -> ToolEffect {
        match self.tool.effect() {
            // The case's result comes at once, in place of the callback.
            ToolEffect::Callback { .. } if self.recorder.has_mock_for(self.spec().name()) => ToolEffect::Unrepeatable,
            effect => effect,
        }
    }

    fn is_serial(&self) -> bool {
        self.tool.is_serial()
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let (name, number) = (self.spec().name().to_owned(), self.recorder.begun.fetch_add(1, Ordering::Relaxed));
        let is_outside = self.tool.effect() != ToolEffect::Contained || name == EXECUTE;
        // A background task's calls come at no set time, so no verdict depends on them.
        let is_in_background = runtime.thread_id() != self.recorder.thread;
        let given = self.recorder.take_result(&name, args, is_outside);
        if let Some(given) = &given {
            write_files(&given.files, runtime).await?;
        }
        let outcome = match given {
            Some(Outside { error: Some(text), .. }) => Ok(ToolOutput::error(text)),
            Some(Outside { content: Some(content), .. }) => Ok(ToolOutput::success(content)),
            Some(Outside { result: Some(Value::String(text)), .. }) => Ok(ToolOutput::success(text)),
            Some(Outside { result: Some(value), .. }) => Ok(ToolOutput::success(value.to_string())),
            Some(Outside { real: true, .. }) => self.tool.call(args, runtime).await,
            _ if !is_outside => self.tool.call(args, runtime).await,
            // Nothing is sent, and `answers` has the result.
            _ if matches!(self.effect(), ToolEffect::Callback { .. }) => Ok(ToolOutput::success("")),
            // A case that is about to miss must not restart a real service.
            _ => {
                if !is_in_background {
                    self.recorder.note_unprovided(&name, args);
                }
                Ok(ToolOutput::error("This is a test, and it has no result for this tool."))
            }
        };
        let (result, failed) = match &outcome {
            Ok(output) => (output.content.text().into_owned(), output.failed),
            Err(ToolError::Failed(cause) | ToolError::InDoubt(cause)) => (cause.clone(), true),
            Err(ToolError::Run(_)) => return outcome,
        };
        // A thread has no record of the calls that a middleware makes for itself, such as a grader's.
        let is_unrecorded = self.recorder.is_replay && runtime.call_index().is_none();
        if !is_in_background && !is_unrecorded {
            let by = runtime.agent().name.clone();
            self.recorder.calls.lock().insert(number, Call { name, args: args.clone(), by, result, failed });
        }
        outcome
    }
}
