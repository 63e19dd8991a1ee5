//! An agent that has a `program` in place of a model.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Compiler, ResolvedModel, plan::Plan, subagents::Team};
use crate::{
    config::{MiddlewareOptions, Position, ProgramFile},
    interpreter::check_workflow,
    model::{Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, ModelSpec, ReplyStream},
    thread::Message,
};

/// The settings that only a model has any use for. `model` is allowed, since its subagents inherit it.
const FOR_MODELS: [&str; 7] = ["system_prompt", "run_prompt", "skills", "memory", "cache", "models", "async_subagents"];

/// Finds a workflow's faults, and gives what stands for its model wherever one is named.
pub(super) fn check(compiler: &mut Compiler<'_>, plan: &Plan, program: &ProgramFile) -> ResolvedModel {
    if let Err(fault) = check_workflow(&program.source) {
        let (line, column) = fault.place.unwrap_or_default();
        compiler.faults.add(&Position { line, column, ..Position::of_file(&program.path) }, fault.message);
    }
    for (key, node) in FOR_MODELS.iter().filter_map(|key| Some((key, plan.node.get(key)?))) {
        let message = format!("`{key}`: a workflow has no model of its own; move this to an agent that has");
        compiler.faults.add(node.position(), message);
    }
    for entry in plan.own.middleware.iter().filter(|entry| needs_model(entry)) {
        let message = format!("`{}` needs a model, which a workflow lacks; move it to a subagent", entry.name());
        compiler.faults.add(entry.position(), message);
    }
    let spec = ModelSpec { provider: "workflow".to_owned(), model: "javascript".to_owned() };
    let model = Arc::new(NoModel(ModelInfo::new(&spec.provider, &spec.model)));
    ResolvedModel { spec, model, settings: Default::default(), profiles: Vec::new(), unavailable: None }
}

/// Why a workflow cannot run, if none of its subagents can. It would otherwise begin, and fail after its first effects.
pub(super) fn unavailable(team: &Team) -> Option<String> {
    let reasons = team.designs.iter().map(|subagent| subagent.compiled.unavailable.as_ref());
    reasons.collect::<Option<Vec<_>>>()?.first().copied().cloned()
}

/// Whether a middleware is about what a model is sent, or how often. A rubric would run the whole workflow again.
pub(super) fn needs_model(middleware: &MiddlewareOptions) -> bool {
    use MiddlewareOptions as Kind;
    matches!(
        middleware,
        Kind::Skills {}
            | Kind::Summarization(_)
            | Kind::PromptCaching(_)
            | Kind::Memory {}
            | Kind::ResponseCache {}
            | Kind::ModelCallLimit(_)
            | Kind::ModelRetry(_)
            | Kind::ModelFallback(_)
            | Kind::ContextEditing(_)
            | Kind::ToolSearch(_)
            | Kind::Rubric(_)
            | Kind::Interpreter(_)
    )
}

/// The loop runs the program where it would call this. Only a middleware written in Rust could call it itself.
struct NoModel(ModelInfo);

#[async_trait]
impl Model for NoModel {
    fn info(&self) -> &ModelInfo {
        &self.0
    }

    async fn complete(&self, _: &ModelRequest, _: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        Err(ModelError::new(ModelErrorKind::Refused, "a workflow has no model"))
    }
}
