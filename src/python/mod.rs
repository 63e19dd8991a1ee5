//! Running users' Python: a few warm processes, called hosts, that have loaded the config's code.
//!
//! The hosts' own code is the package `_harnessd` beside this file. They and the server exchange one JSON value a line.
//!
//! Hosts are not forked from one that has the code, because modules open connections as they load. A cancelled call is
//! told to stop, and not killed, because a host takes seconds to start and may have other calls.

mod call;
mod host;
mod interpreter;
mod options;
mod pool;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::{
    call::{Call, Said},
    interpreter::{Interpreter, Launch},
    options::{PythonOptions, read_env_file},
};
use self::{
    host::Settings,
    pool::{MOST_CALLS, Pool},
};
use crate::base::{OptionFault, Seconds};

/// The code that a config names.
pub(crate) struct Code {
    /// Each as `module:name`.
    pub tools: BTreeSet<String>,
    /// Modules.
    pub hooks: BTreeSet<String>,
}

/// What a host found in the code. An error is for the code's author.
#[derive(Deserialize)]
struct Loaded {
    tools: HashMap<String, Result<FoundTools, String>>,
    hooks: HashMap<String, Result<Vec<String>, String>>,
}

impl Loaded {
    fn first_fault(&self) -> Option<&String> {
        let of_tools = self.tools.values().filter_map(|outcome| outcome.as_ref().err());
        of_tools.chain(self.hooks.values().filter_map(|outcome| outcome.as_ref().err())).next()
    }
}

/// What one reference names.
#[derive(Deserialize)]
pub(crate) struct FoundTools {
    pub tools: Vec<FoundTool>,
    /// They go by their names in the code, as those of a list do.
    pub own_names: bool,
}

#[derive(Clone, Deserialize)]
pub(crate) struct FoundTool {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    pub takes_runtime: bool,
    pub takes_state: bool,
}

pub(crate) struct Python {
    loaded: Loaded,
    pool: Pool,
    /// For a tool that sets none.
    pub timeout: Duration,
}

impl Python {
    /// Reads the code in a host that is then ended. It blocks until that is done. Relative paths start from `folder`.
    pub fn load(options: &PythonOptions, folder: &Path, code: &Code) -> Result<Self, OptionFault> {
        let request = json!({
            "path": options.path(folder)?,
            "tools": code.tools,
            "hooks": code.hooks,
            "max_memory_mb": options.max_memory_mb(),
            "most_calls": MOST_CALLS,
            "longest_line": interpreter::LONGEST_LINE,
        });
        let settings = Settings { launch: options.launch(folder)?, request, start_timeout: options.start_timeout() };
        let loaded = on_its_own_runtime(async { settings.start().await.map(|(_, loaded)| loaded) });
        Ok(Self {
            loaded: loaded
                .map_err(|cause| OptionFault::new("", format!("the Python code cannot be loaded: {cause}")))?,
            pool: Pool::new(settings, options.hosts()),
            timeout: Seconds::or(options.timeout, 120),
        })
    }

    pub fn tools(&self, reference: &str) -> Result<&FoundTools, String> {
        found(&self.loaded.tools, reference)
    }

    /// The names of the hooks that a module has.
    pub fn hooks(&self, module: &str) -> Result<&Vec<String>, String> {
        found(&self.loaded.hooks, module)
    }

    /// Starts a host, so that the first call does not wait for one.
    pub fn warm_up(&self) {
        self.pool.keep_a_spare();
    }

    /// Waits for the owner's turn and for a host. The error says why there is none.
    pub async fn begin(&self) -> Result<Call, String> {
        self.pool.begin().await
    }
}

fn found<'a, T>(outcomes: &'a HashMap<String, Result<T, String>>, name: &str) -> Result<&'a T, String> {
    outcomes.get(name).ok_or("it was not loaded")?.as_ref().map_err(Clone::clone)
}

/// The compiler is not async, though it may be called from a task.
fn on_its_own_runtime<T: Send>(work: impl Future<Output = Result<T, String>> + Send) -> Result<T, String> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|fault| fault.to_string())?.block_on(work)
    };
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
