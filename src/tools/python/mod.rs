//! A tool that is Python code.

mod files;

use std::{convert::identity, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::files::CallFiles;
use super::{body::Body, saving::Destination};
use crate::{
    agent::{Runtime, ToolError, ToolOutput},
    base::{Object, object_weight, redact_in},
    fairness::offload_if_large,
    files::Host,
    python::{Call, FoundTool, Python, Said},
    thread::Content,
    wire,
};

const IN_DOUBT: &str = "It may have had an effect.";

pub(super) struct Function {
    pub python: Arc<Python>,
    /// As the config has it.
    pub reference: String,
    pub found: FoundTool,
    pub timeout: Duration,
}

/// What the code returned. It has `base64` or `content`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Returned {
    base64: Option<String>,
    content: Content,
    /// The content is what it returned, and not the JSON of that.
    is_string: bool,
    artifact: Option<Value>,
    failed: bool,
    /// The keys that its `Command` updates.
    state: Object,
}

impl Function {
    pub async fn call(
        &self,
        args: &Object,
        runtime: &Runtime,
        destination: &Destination<'_>,
    ) -> Result<ToolOutput, ToolError> {
        if self.found.takes_runtime {
            runtime.files_settled().await;
        }
        let begun = self.python.begin().await;
        let call = begun.map_err(|cause| ToolError::Failed(format!("The tool did not run: {cause}.")))?;
        let state_bytes = if self.found.takes_state { runtime.state_weight() } else { 0 };
        let bytes = object_weight(args) + object_weight(runtime.context()) + state_bytes;
        let order = offload_if_large(bytes, || self.order(args, runtime)).await;

        let mut files = CallFiles::new(runtime);
        let ended = timeout(self.timeout, converse(call, order, &mut files, runtime)).await;
        let timed_out = |_| format!("The tool timed out after {:?} and was stopped. {IN_DOUBT}", self.timeout);
        let lost = |cause| format!("The tool gave no result: {cause}. {IN_DOUBT}");
        let returned = ended.map_err(timed_out).and_then(|ended| ended.map_err(lost)).map_err(ToolError::InDoubt)?;

        let mut failures = files.save().await;
        let Returned { base64, content, is_string, artifact, failed, state } = returned;
        for (key, value) in state {
            failures.extend(
                runtime
                    .set(&key, without_secrets(value, runtime))
                    .err()
                    .map(|fault| format!("The state was not updated: {fault}")),
            );
        }
        let output = match (base64, content) {
            (_, content) if failed => ToolOutput::error(content),
            (Some(base64), _) => {
                let bytes =
                    offload_if_large(base64.len(), || BASE64_STANDARD.decode(&base64)).await.unwrap_or_default();
                destination.take(whole(&bytes), identity).await
            }
            (None, content) if matches!(destination, Destination::Model) => match is_string {
                true => ToolOutput::of_string(content),
                false => ToolOutput::success(content),
            },
            (None, content) => destination.take(whole(content.text().as_bytes()), identity).await,
        };
        Ok(with_failures(ToolOutput { artifact, ..output }, &failures))
    }

    fn order(&self, args: &Object, runtime: &Runtime) -> Value {
        let run = runtime.run();
        let mut order = json!({
            "reference": self.reference,
            "name": self.found.name,
            "args": args,
            "call_id": runtime.call_id(),
            "idempotency_key": runtime.idempotency_key(),
            "callback_url": runtime.callback_url(),
            "run": {
                "user": runtime.user(),
                "tenant": runtime.tenant(),
                "agent": run.spec.agent,
                "assistant_id": run.spec.assistant_id,
                "thread_id": run.thread_id,
                "run_id": run.id,
                "context": run.spec.context,
                "claims": run.spec.claims,
                "metadata": run.spec.metadata,
                "tags": run.spec.options.tags,
            },
            "secrets": runtime.secrets(),
            "state": null,
        });
        if self.found.takes_state {
            order["state"] = runtime.state_as_json(None);
            let files = runtime.state_files();
            order["state"]["files"] =
                files.iter().map(|(path, file)| (path.as_str(), json!(wire::File::from(&**file)))).collect();
        }
        order
    }
}

/// Sends the call, and does what it asks until it ends. An exception is a result that has `failed`.
async fn converse(
    mut call: Call,
    order: Value,
    files: &mut CallFiles<'_>,
    runtime: &Runtime,
) -> Result<Returned, String> {
    call.send("tool", &order).await;
    drop(order);
    loop {
        match call.next().await? {
            Said::Emit(event) => runtime.emit(without_secrets(event, runtime)),
            Said::Read { path } => call.send("answer", &files.read(&path).await).await,
            Said::Write { path, base64 } => call.send("answer", &files.write(&path, &base64).await).await,
            Said::Returned(returned) => return serde_json::from_value(returned).map_err(|fault| fault.to_string()),
            Said::Raised(exception) => {
                return Ok(Returned { content: exception.into(), failed: true, ..Returned::default() });
            }
        }
    }
}

fn without_secrets(mut value: Value, runtime: &Runtime) -> Value {
    redact_in(&mut value, &runtime.secrets());
    value
}

fn whole(bytes: &[u8]) -> Body<'_> {
    Body { bytes, cut: false, content_type: "" }
}

/// The code has run, so this is a refusal, which no middleware tries again.
fn with_failures(output: ToolOutput, failures: &[String]) -> ToolOutput {
    if failures.is_empty() {
        return output;
    }
    let text = format!("{}\n\n[The tool ran. {}.]", output.content.text(), failures.join(". "));
    ToolOutput { artifact: output.artifact, ..ToolOutput::refusal(output.content.with_text(text)) }
}
