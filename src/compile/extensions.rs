use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;

use crate::{
    agent::{Middleware, Tool, WrapTool},
    config::ModelChoice,
    files::{CustomBackends, FileBackend},
    model::{Model, Step},
    python::Python,
};

/// Parts written in Rust, under the names by which a config can use them.
#[derive(Clone, Default)]
pub struct Extensions {
    pub(super) tools: IndexMap<String, Arc<dyn Tool>>,
    pub(super) middleware: IndexMap<String, Arc<dyn Middleware>>,
    pub(super) models: IndexMap<String, Arc<dyn Model>>,
    pub(super) file_backends: CustomBackends,
    pub(super) mocks: Option<Mocks>,
}

/// What a test of an agent has in place of the real parts.
#[derive(Clone)]
pub(crate) struct Mocks {
    /// The steps that replace the model of each agent or subagent. `None` keeps the models.
    pub scripts: Option<HashMap<String, Vec<Step>>>,
    pub tools: WrapTool,
    /// The config's own, so that each case does not load the code again.
    pub python: Option<Arc<Python>>,
    /// Files on a shared disk or in a custom backend are read, and changed only in memory.
    pub spares_files: bool,
    /// The model that judges a rubric, if the test names one.
    pub judge: Option<ModelChoice>,
}

impl Extensions {
    pub(crate) fn with_mocks(self, mocks: Mocks) -> Self {
        Self { mocks: Some(mocks), ..self }
    }

    /// Adds a tool, which an agent lists under `tools` by the name in its spec.
    #[must_use]
    pub fn tool(mut self, tool: impl Tool + 'static) -> Self {
        self.tools.insert(tool.spec().name().to_owned(), Arc::new(tool));
        self
    }

    /// Adds a middleware, which an agent lists under `middleware`. With the name of a built-in one,
    /// it takes that one's place in the agents that list it.
    #[must_use]
    pub fn middleware(mut self, name: impl Into<String>, middleware: impl Middleware + 'static) -> Self {
        self.middleware.insert(name.into(), Arc::new(middleware));
        self
    }

    /// Adds a model, which an agent names as its `model`, or a middleware wherever it names one.
    #[must_use]
    pub fn model(mut self, name: impl Into<String>, model: impl Model + 'static) -> Self {
        self.models.insert(name.into(), Arc::new(model));
        self
    }

    /// Adds a file backend, which an agent or a route uses as `{type: custom, name: NAME}`.
    #[must_use]
    pub fn file_backend(mut self, name: impl Into<String>, backend: impl FileBackend + 'static) -> Self {
        self.file_backends.insert(name.into(), Arc::new(backend));
        self
    }
}
