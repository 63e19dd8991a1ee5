//! Every public item of the library at 0.1.0, used as a program might. It stops compiling if one is gone or
//! has changed, if a trait needs a new method, or if an enum that can be matched whole has a new variant.

#![allow(dead_code, clippy::type_complexity, reason = "compiling is the test, and the types are its subject")]

use std::{
    borrow::Cow,
    error::Error,
    fmt::{Debug, Display},
    hash::Hash,
    io,
    net::SocketAddr,
    ops::{Add, AddAssign, Deref},
    path::PathBuf,
    process::ExitCode,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use harnessd::*;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// Each type has all the traits after it, and can be sent and shared.
macro_rules! implements {
    ($($($type:ty),+ => [$($bounds:tt)+];)+) => {
        $(const _: fn() = || {
            fn check<T: Send + Sync + $($bounds)+>() {}
            $(check::<$type>();)+
        };)+
    };
}

implements! {
    RunError, ToolError, ModelError => [Error + Clone + PartialEq];
    RunError => [From<ModelError>];
    ToolError => [From<RunError>];
    PathError => [Error + Copy + Eq];
    Hook, Flow, ToolEffect => [Debug + Copy + Eq];
    NextModel<'_>, NextTool<'_> => [Copy];
    FileScope<'_> => [Debug + Copy];
    ToolOutput, ModelInfo, PromptPart => [Debug + Clone + PartialEq];
    ModelRequest => [Clone];
    ToolSpec => [Debug + Clone];
    Runtime => [Sized];
    Extensions, ServeOptions => [Clone + Default];
    ServeOptions => [clap::Args];
    FilePath => [Debug + Display + Clone + Ord + Hash + Deref<Target = str> + FromStr<Err = PathError> + Into<String>];
    Delta, Message, Role, Generation, Answer, ToolCall, Content, FileData
        => [Debug + Clone + PartialEq + Serialize + DeserializeOwned];
    ModelErrorKind, Finish, Usage, Encoding, Timestamp => [Debug + Copy + Eq + Serialize + DeserializeOwned];
    ModelErrorKind, Encoding => [JsonSchema];
    Generation, Usage, Content, Encoding, Timestamp => [Default];
    Usage => [AddAssign];
    Content, MessageId, CallId => [From<String> + for<'a> From<&'a str>];
    ThreadId, RunId, IdempotencyKey, MessageId, CallId
        => [Debug + Display + Clone + Ord + Hash + Serialize + DeserializeOwned + JsonSchema];
    ThreadId, RunId, IdempotencyKey => [Copy + FromStr<Err = uuid::Error>];
    MessageId, CallId => [Deref<Target = str>];
    Timestamp => [Ord + Display + FromStr<Err = String> + Add<Duration, Output = Timestamp>];
    Timestamp => [From<jiff::Timestamp> + Into<jiff::Timestamp>];
}

fn functions() {
    let _: fn(&Extensions) -> ExitCode = run_cli;
    let _: fn(ServeOptions, PathBuf) -> ServeOptions = ServeOptions::config;
    let _: [fn(ServeOptions, String) -> ServeOptions; 2] = [ServeOptions::listen, ServeOptions::database_url];
    let _: fn(&Server) -> SocketAddr = Server::address;
    let _: fn(Extensions, Least) -> Extensions = Extensions::tool;
    let _: [fn(Extensions, String, Least) -> Extensions; 3] =
        [Extensions::middleware, Extensions::model, Extensions::file_backend];
    let _: fn(String, String) -> RunError = RunError::failed;
    let _: fn(&Runtime) -> ThreadId = Runtime::thread_id;
    let _: fn(&Runtime) -> RunId = Runtime::run_id;
    let _: fn(&Runtime) -> &str = Runtime::user;
    let _: fn(&Runtime) -> &Object = Runtime::context;
    let _: fn(&Runtime) -> Option<IdempotencyKey> = Runtime::idempotency_key;
    let _: fn(&Runtime) -> Arc<Vec<Arc<Message>>> = Runtime::messages;
    let _: fn(&Runtime, Message) = Runtime::put_message;
    let _: fn(&Runtime, &str) -> Option<Value> = Runtime::get;
    let _: fn(&Runtime, &str, Value) -> Result<(), RunError> = Runtime::set;
    let _: fn(&Runtime, Value) = Runtime::emit;
    let _: [fn(Content) -> ToolOutput; 2] = [ToolOutput::success, ToolOutput::error];
    let _: fn() -> FilePath = FilePath::root;
    let _: fn(&str) -> Result<FilePath, PathError> = FilePath::parse;
    let _: fn(String, String) -> ModelInfo = ModelInfo::new;
    let _: fn(ModelErrorKind, String) -> ModelError = ModelError::new;
    let _: fn(Arc<dyn Model>, Vec<Arc<Message>>) -> ModelRequest = ModelRequest::new;
    let _: fn(Arc<str>) -> PromptPart = PromptPart::new;
    let _: fn(String, String, Value) -> ToolSpec = ToolSpec::new;
    let _: [fn(&ToolSpec) -> &str; 2] = [ToolSpec::name, ToolSpec::description];
    let _: fn(&ToolSpec) -> &Value = ToolSpec::parameters;
    let _: fn() -> CallId = CallId::generate;
    let _: fn(&Usage) -> u64 = Usage::total;
    let _: fn(CallId, String, serde_json::Map<String, Value>) -> ToolCall = ToolCall::new;
    let _: fn(CallId, String, &str) -> ToolCall = ToolCall::parse;
    let _: fn(&Content) -> Cow<'_, str> = Content::text;
    let _: fn(Role, Content) -> Message = Message::new;
    let _: fn(Content) -> Message = Message::human;
    let _: fn(Content, Vec<ToolCall>) -> Message = Message::ai;
    let _: fn(&ToolCall, Content) -> Message = Message::failure;
    let _: fn(&Message) -> Cow<'_, str> = Message::text;
    let _: fn(&Message) -> &[ToolCall] = Message::calls;
    let _: fn(String, Encoding) -> FileData = FileData::new;
    let _: fn() -> Timestamp = Timestamp::now;
}

async fn serving(options: ServeOptions, extensions: &Extensions) -> anyhow::Result<()> {
    Server::start(options, extensions).await?.serve_until(async {}).await;
    Ok(())
}

fn fields() {
    let _ = |it: ToolOutput| -> (Content, bool, Option<Value>) { (it.content, it.failed, it.artifact) };
    let _ = |it: FileScope<'static>| -> (&str, ThreadId, &Object) { (it.user, it.thread_id, it.context) };
    let _ = |it: ModelInfo| -> (String, String, f64) { (it.provider, it.name, it.chars_per_token) };
    let _ = |it: ModelInfo| -> [Option<u64>; 2] { [it.context_window, it.max_output_tokens] };
    let _ = |it: ModelInfo| -> [bool; 2] { [it.native_structured_output, it.forced_tool_choice] };
    let _ = |it: ModelError| -> (ModelErrorKind, String) { (it.kind, it.message) };
    let _ = |it: ModelRequest| -> (Arc<dyn Model>, Vec<PromptPart>, bool) { (it.model, it.system, it.must_call_tool) };
    let _ = |it: ModelRequest| -> (Vec<Arc<Message>>, Vec<Arc<ToolSpec>>) { (it.messages, it.tools) };
    let _ = |it: ModelRequest| -> Option<Arc<Value>> { it.response_schema };
    let _ = |it: PromptPart| -> Arc<str> { it.text };
    let _ = |it: Message| -> (MessageId, Role, Content) { (it.id, it.role, it.content) };
    let _ = |it: Message| -> (Option<String>, Object) { (it.name, it.extra) };
    let _ = |it: Generation| -> (Vec<ToolCall>, Option<Usage>, Option<Finish>) { (it.calls, it.usage, it.finish) };
    let _ = |it: Generation| -> [Option<String>; 2] { [it.provider, it.model] };
    let _ = |it: Usage| -> [u64; 5] { [it.input, it.output, it.cache_read, it.cache_write, it.reasoning] };
    let _ = |it: Answer| -> (CallId, bool, Option<Value>) { (it.call, it.failed, it.artifact) };
    let _ = |it: ToolCall| -> (CallId, String, Object) { (it.id, it.name, it.args) };
    let _ = |it: FileData| -> (String, Encoding) { (it.content, it.encoding) };
    let _ = |it: FileData| -> [Timestamp; 2] { [it.created_at, it.modified_at] };
}

fn variants(text: fn() -> String, error: ModelError, id: CallId, answer: Answer) {
    let _ = [RunError::Model(error), RunError::Failed { kind: text(), message: text() }, RunError::Suspended];
    let _ = [ToolError::Failed(text()), ToolError::InDoubt(text()), ToolError::Run(RunError::Paused)];
    let _ = [ToolEffect::Contained, ToolEffect::Idempotent, ToolEffect::Unrepeatable, ToolEffect::AskToRepeat];
    let _ = [PathError::Parent, PathError::Home, PathError::Drive, PathError::Nul, PathError::TooLong];
    let _ = [ModelErrorKind::Transient, ModelErrorKind::ContextOverflow, ModelErrorKind::Refused];
    let _ = [Finish::Stop, Finish::ToolCalls, Finish::Length, Finish::ContentFilter, Finish::Cancelled];
    let _ = [Delta::Text(text()), Delta::Reasoning(text())];
    let _ = [Delta::Call { index: 0_usize, id, name: text() }, Delta::Arguments { index: 0_usize, text: text() }];
    let _ = [Role::Ai(Generation::default()), Role::Tool(answer)];
    let _ = [Content::Text(text()), Content::Blocks(Vec::<Value>::new())];
}

fn whole_matches(hook: Hook, flow: Flow, role: Role, content: Content, encoding: Encoding) {
    let (Hook::BeforeAgent | Hook::BeforeModel | Hook::AfterModel | Hook::AfterAgent) = hook;
    let (Flow::Continue | Flow::Model | Flow::Tools | Flow::End) = flow;
    let (Role::Human | Role::System | Role::Ai(_) | Role::Tool(_)) = role;
    let (Content::Text(_) | Content::Blocks(_)) = content;
    let (Encoding::Utf8 | Encoding::Base64) = encoding;
}

/// Has only the methods that each trait requires.
struct Least(ModelInfo);

impl Middleware for Least {}

#[async_trait]
impl Tool for Least {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("", "", Value::Null)
    }

    async fn call(&self, _: &Object, _: &Runtime) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::success(""))
    }
}

#[async_trait]
impl Model for Least {
    fn info(&self) -> &ModelInfo {
        &self.0
    }

    async fn complete(&self, _: &ModelRequest, _: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        Ok(Message::ai("", Vec::new()))
    }
}

impl ReplyStream for Least {
    fn push(&mut self, _: Delta) {}

    fn restart(&mut self) {}
}

#[async_trait]
impl FileBackend for Least {
    async fn read(&self, _: FileScope<'_>, _: &FilePath) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn list(&self, _: FileScope<'_>, _: &FilePath) -> io::Result<Vec<FilePath>> {
        Ok(Vec::new())
    }

    async fn write(&self, _: FileScope<'_>, _: &FilePath, _: Vec<u8>) -> io::Result<()> {
        Ok(())
    }

    async fn remove(&self, _: FileScope<'_>, _: &FilePath) -> io::Result<()> {
        Ok(())
    }
}

fn provided_by_a_tool(tool: &dyn Tool) -> (ToolEffect, bool) {
    (tool.effect(), tool.is_serial())
}

async fn provided_by_a_middleware(
    it: &dyn Middleware,
    (request, model): (ModelRequest, NextModel<'_>),
    (call, tool): (ToolCall, NextTool<'_>),
) -> Result<(), RunError> {
    let _: (&[Hook], Vec<Arc<dyn Tool>>, Option<String>) = (it.hooks(), it.tools(), it.prompt());
    let [first, second]: [&Runtime; 2] = [model.runtime(), tool.runtime()];
    let _: [Flow; 2] = [it.before_agent(first).await?, it.before_model(first).await?];
    let _: [Flow; 2] = [it.after_model(second).await?, it.after_agent(second).await?];
    let _: [Message; 2] =
        [it.wrap_model_call(request.clone(), model).await?, model.without_streaming().run(request).await?];
    let _: [ToolOutput; 2] = [it.wrap_tool_call(call.clone(), tool).await?, tool.run(call).await?];
    Ok(())
}
