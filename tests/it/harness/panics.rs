//! A panic in a part that is written in Rust costs one call, and never the worker.

use std::io;

use harnessd::{
    Extensions, FileBackend, FilePath, FileScope, Flow, Hook, Message, Middleware, Model, ModelError, ModelInfo,
    ModelRequest, NextModel, NextTool, Object, ReplyStream, RunError, Runtime, Tool, ToolCall, ToolEffect, ToolError,
    ToolOutput, ToolSpec, async_trait,
};

use super::*;

struct BrokenTool(&'static str, ToolEffect);

#[async_trait]
impl Tool for BrokenTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(self.0, "Panics.", json!({ "type": "object" }))
    }

    fn effect(&self) -> ToolEffect {
        self.1
    }

    async fn call(&self, _: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        runtime.set("note", json!("half done"))?;
        panic!("hunter2")
    }
}

/// Panics in the place that it names.
struct BrokenMiddleware(&'static str);

#[async_trait]
impl Middleware for BrokenMiddleware {
    fn hooks(&self) -> &[Hook] {
        &[Hook::AfterModel]
    }

    async fn after_model(&self, _: &Runtime) -> Result<Flow, RunError> {
        assert_ne!(self.0, "hook", "hunter2");
        Ok(Flow::Continue)
    }

    async fn wrap_model_call(&self, request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        assert_ne!(self.0, "around_model", "hunter2");
        next.run(request).await
    }

    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        assert_ne!(self.0, "before_tool", "hunter2");
        let output = next.run(call).await;
        assert_ne!(self.0, "after_tool", "hunter2");
        output
    }
}

struct BrokenModel(ModelInfo);

#[async_trait]
impl Model for BrokenModel {
    fn info(&self) -> &ModelInfo {
        &self.0
    }

    async fn complete(&self, _: &ModelRequest, _: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        panic!("hunter2")
    }
}

struct BrokenBackend;

#[async_trait]
impl FileBackend for BrokenBackend {
    async fn read(&self, _: FileScope<'_>, path: &FilePath) -> io::Result<Option<Vec<u8>>> {
        assert_ne!(&**path, "/unreadable", "hunter2");
        Ok(None)
    }

    async fn list(&self, _: FileScope<'_>, _: &FilePath) -> io::Result<Vec<FilePath>> {
        Ok(Vec::new())
    }

    async fn write(&self, _: FileScope<'_>, _: &FilePath, _: Vec<u8>) -> io::Result<()> {
        panic!("hunter2")
    }

    async fn remove(&self, _: FileScope<'_>, _: &FilePath) -> io::Result<()> {
        panic!("hunter2")
    }
}

const CONFIG: &str = "
agents:
  tools: {model: 'mock:plain', tools: [once, again, record], state: {note: {}}}
  files: {model: 'mock:plain', backend: {type: custom, name: broken}}
  model: {model: broken}
  hook: {model: 'mock:plain', middleware: [hook]}
  around_model: {model: 'mock:plain', middleware: [around_model]}
  before_tool: {model: 'mock:plain', tools: [record], middleware: [before_tool]}
  after_tool: {model: 'mock:plain', tools: [record], middleware: [after_tool]}
";

/// The result of a run, which must not repeat what a panic said.
async fn run(agent: &str, step: Step) -> Value {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    let extensions = Extensions::default()
        .tool(BrokenTool("once", ToolEffect::Unrepeatable))
        .tool(BrokenTool("again", ToolEffect::Idempotent))
        .model("broken", BrokenModel(ModelInfo::new("mine", "broken")))
        .file_backend("broken", BrokenBackend);
    let places = ["hook", "around_model", "before_tool", "after_tool"];
    let extensions = places.into_iter().fold(extensions, |all, place| all.middleware(place, BrokenMiddleware(place)));
    let api = site.embedded(&extensions).await;
    let values = api.ask(&api.thread().await, agent, &site.mock.script([step, say("done")])).await;
    assert!(!values.to_string().contains("hunter2"), "{values}");
    values
}

const IN_DOUBT: &str = "may have had its effect";

#[tokio::test]
async fn a_tools_panic_is_its_result_and_the_run_goes_on() {
    let values = run("tools", call("once", json!({})).and(call("again", json!({}))).and(record("k"))).await;
    let [once, again, beside] = outcomes(&values);
    once.refused(IN_DOUBT);
    again.refused("panicked");
    assert!(!again.text.contains(IN_DOUBT));
    assert_eq!((beside.ok(), &*answer(&values), values.get("note")), ("recorded k", "done", None));
}

#[tokio::test]
async fn a_wrappers_panic_says_whether_the_call_was_sent() {
    for (agent, was_sent) in [("before_tool", false), ("after_tool", true)] {
        let [result] = outcomes(&run(agent, record("k")).await);
        result.refused(&format!("`{agent}` panicked"));
        assert_eq!(result.text.contains(IN_DOUBT), was_sent, "{result:?}");
    }
}

#[tokio::test]
async fn a_backends_panic_is_the_file_tools_error() {
    let [reading, writing] = outcomes(&run("files", read("/unreadable").and(write("/new", "text"))).await);
    reading.refused("backend panicked");
    writing.refused(IN_DOUBT);
}

#[tokio::test]
async fn a_panic_of_a_hook_or_a_model_fails_the_run_and_names_it() {
    for (agent, kind, culprit) in [
        ("hook", "MiddlewareError", "`hook.after_model` panicked"),
        ("around_model", "MiddlewareError", "`around_model.wrap_model_call` panicked"),
        ("model", "ModelError", "`mine:broken` panicked"),
    ] {
        let failure = run(agent, say("hello")).await["__error__"].take();
        assert!(failure["error"] == kind && text(&failure["message"]).contains(culprit), "{failure}");
    }
}
