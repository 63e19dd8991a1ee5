//! `execute`, which an agent has if its default backend can run commands.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::json;

use super::tools::{integer, text};
use crate::{
    agent::{Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::Object,
    files::{Executed, FileError, Files, LiveOutput, Mishap, Shell},
    model::ToolSpec,
};

const DESCRIPTION: &str = "Run a command with `sh -c`, and get its output and exit code. Quote paths that have \
    spaces, and chain steps with `&&`. Each call has a new shell: no directory, variable or background process \
    carries over. Prefer `read_file`, `glob` and `grep` to `cat`, `find` and the shell's `grep`.";

pub(super) struct Execute(Arc<Shell>);

impl Execute {
    pub fn on(files: &Files) -> Option<Arc<dyn Tool>> {
        Some(Arc::new(Self(files.shell()?.clone())))
    }
}

#[async_trait]
impl Tool for Execute {
    fn spec(&self) -> ToolSpec {
        let timeout = json!({
            "type": ["integer", "null"],
            "minimum": 0,
            "maximum": Shell::MAX_TIMEOUT.as_secs(),
            "description": format!("Seconds. Default: {}", self.0.default_timeout().as_secs_f64()),
        });
        let properties = json!({ "command": { "type": "string" }, "timeout": timeout });
        ToolSpec::new(
            "execute",
            DESCRIPTION,
            json!({ "type": "object", "properties": properties, "required": ["command"] }),
        )
    }

    /// The shell records the start itself, once it is the command's turn.
    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        // A reply may write a script and run it.
        runtime.files_settled().await;
        let seconds = integer(args, "timeout").filter(|seconds| *seconds > 0);
        let timeout = seconds.map_or(self.0.default_timeout(), |seconds| Duration::from_secs(seconds.cast_unsigned()));
        let send = |stream, text| {
            let call = runtime.call_id();
            runtime
                .emit_output(json!({ "type": "command_output", "tool_call_id": call, "stream": stream, "text": text }));
        };
        let live = LiveOutput { send: &send, secrets: &runtime.secrets() };
        match self.0.execute(runtime, text(args, "command"), timeout, live).await {
            Ok(executed) => Ok(output_of(&executed)),
            Err(FileError::Suspended(suspended)) => Err(ToolError::Run(suspended.into())),
            Err(cause) => Err(ToolError::Failed(format!("Cannot execute: {cause}."))),
        }
    }
}

fn output_of(executed: &Executed) -> ToolOutput {
    let report = report(executed);
    let output = match &executed.mishap {
        None => ToolOutput::success(report),
        Some(Mishap::SetupFailed) => ToolOutput::error(format!(
            "The workspace's setup failed, so the command did not run. Its output:\n{report}"
        )),
        // A refusal, since the command may have had effects elsewhere, and is not to be retried.
        Some(Mishap::Undone(cause)) => ToolOutput::refusal(format!(
            "{report}\n[The command ran, but all its changes to files are undone: {cause}.]"
        )),
    };
    ToolOutput { artifact: Some(json!({ "exit_code": executed.exit_code, "truncated": executed.truncated })), ..output }
}

fn report(Executed { stdout, stderr, exit_code, timed_out, refusals, .. }: &Executed) -> String {
    let mut lines: Vec<_> = stdout.lines().map(str::to_owned).collect();
    lines.extend(stderr.lines().map(|line| format!("[stderr] {line}")));
    if lines.is_empty() {
        lines.push("[no output]".to_owned());
    }
    lines.extend(refusals.iter().map(|refusal| format!("[refused: {refusal}]")));
    lines.extend(timed_out.map(|after| format!("[stopped after its timeout of {} s]", after.as_secs_f64())));
    lines.push(format!("[exit code {exit_code}]"));
    lines.join("\n")
}
