//! The file tools and `execute`, and the eviction of large texts to files.

mod diff;
mod edit;
pub(super) mod eviction;
mod execute;
mod grep;
mod hidden;
mod matcher;
mod read;
mod search;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use execute::Execute;
pub(super) use read::MEDIA_TYPES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use tools::FileTool;

use crate::{
    agent::{Middleware, NextModel, NextTool, RunError, Runtime, Tool, ToolOutput},
    fairness::offload_if_large,
    files::{Access, Files, Permissions},
    model::ModelRequest,
    thread::{FileSeen, Message, Role, ToolCall},
};

/// When a text is moved to a file, and the model gets a preview in its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct FilesystemOptions {
    /// The most tokens that a tool result may have, at four characters each. Null turns this off.
    /// Default: 20,000.
    pub tool_token_limit_before_evict: Option<usize>,
    /// The same for a user's message. Default: 50,000.
    pub human_message_token_limit_before_evict: Option<usize>,
}

impl Default for FilesystemOptions {
    fn default() -> Self {
        Self { tool_token_limit_before_evict: Some(20_000), human_message_token_limit_before_evict: Some(50_000) }
    }
}

pub(crate) struct Filesystem {
    access: Access,
    max_result_chars: Option<usize>,
    max_message_chars: Option<usize>,
}

impl Filesystem {
    pub fn new(files: Arc<Files>, permissions: Arc<Permissions>, options: &FilesystemOptions) -> Self {
        let chars = |tokens: Option<usize>| tokens.map(|tokens| tokens.saturating_mul(4));
        Self {
            access: Access { files, permissions },
            max_result_chars: chars(options.tool_token_limit_before_evict),
            max_message_chars: chars(options.human_message_token_limit_before_evict),
        }
    }

    /// Whether a call is to a file tool and falls under an `interrupt` rule.
    pub fn needs_approval(permissions: &Permissions, call: &ToolCall) -> bool {
        FileTool::named(&call.name).is_some_and(|tool| tool.needs_approval(permissions, &call.args))
    }

    /// The unified diff of what a call would do to a file, if it is such a call, and the file that it is against.
    pub async fn diff(
        files: Arc<Files>,
        permissions: Arc<Permissions>,
        call: &ToolCall,
        runtime: &Runtime,
    ) -> Option<(String, FileSeen)> {
        diff::of_call(&Access { files, permissions }, call, runtime).await
    }
}

fn is_longer(message_text: &str, max_chars: Option<usize>) -> bool {
    max_chars.is_some_and(|max| message_text.len() > max && message_text.chars().count() > max)
}

#[async_trait]
impl Middleware for Filesystem {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        let file_tools = FileTool::ALL.into_iter().map(|tool| tool.on(self.access.clone()));
        file_tools.chain(Execute::on(&self.access.files)).collect()
    }

    fn prompt(&self) -> Option<String> {
        self.access.files.shell_notes()
    }

    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        let runtime = next.runtime();
        // A workflow reads its input whole.
        if runtime.agent().workflow.is_some() {
            return next.run(request).await;
        }
        for message in request.messages.iter_mut().filter(|message| message.role == Role::Human) {
            if eviction::evicted_to(message).is_none() && is_longer(&message.text(), self.max_message_chars) {
                eviction::evict_user_message(&self.access.files, runtime, message).await;
            }
        }
        let evicted = request.messages.iter().filter(|message| eviction::evicted_to(message).is_some());
        let bytes = evicted.map(|message| message.weight()).sum();
        offload_if_large(bytes, || eviction::preview_user_messages(&mut request.messages, request.model.info())).await;
        next.run(request).await
    }

    async fn wrap_tool_call(&self, call: ToolCall, next: NextTool<'_>) -> Result<ToolOutput, RunError> {
        let (id, limits_itself) = (call.id.clone(), FileTool::named(&call.name).is_some());
        let mut output = next.run(call).await?;
        if !limits_itself {
            eviction::save_binary_blocks(&self.access.files, next.runtime(), &id, &mut output.content).await;
        }
        if !limits_itself
            && !next.runtime().is_in_program()
            && is_longer(&output.content.text(), self.max_result_chars)
            && let Some(path) = eviction::save_result(&self.access.files, next.runtime(), &id, &output.content).await
        {
            let stub = || eviction::result_stub(&output.content, Some(&path), eviction::PREVIEW_WIDTH);
            output.content = offload_if_large(output.weight(), stub).await;
        }
        Ok(output)
    }
}
