//! A tool that runs one program, without a shell.

use std::{
    convert::identity,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{DEFAULT_OUTPUT_BYTES, DEFAULT_TIMEOUT_SECONDS, Faults, body::Body, intake::Intake, saving::Destination};
use crate::{
    agent::{ToolError, ToolOutput},
    base::{IdempotencyKey, Launcher, Process, Seconds, Secret},
    domain::{Template, Unfilled, Values},
    fairness::offload_if_large,
};

/// How long output may go on after the program has ended, from a process that left its group.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// The program. It reads the arguments as JSON on its standard input, and its output is the result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CommandOptions {
    /// The program and its arguments. After the program, `{name}` stands for an argument of the call or a variable of
    /// the run, as in an HTTP tool. A list gives an item for each of its own, and an item whose argument was not given
    /// is left out, so write an optional flag as `--max-count={limit}`. A program with a `/` in its name is relative to
    /// the config file.
    pub argv: Vec<Secret>,
    /// Its environment, beside `HOME`, `LANG`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`. Values may use braces.
    #[serde(default)]
    pub env: IndexMap<String, Secret>,
    /// Where it runs. Default: the folder of the config file.
    pub cwd: Option<PathBuf>,
    /// Seconds until it is killed. Whatever it started is killed too, also when it exits or is cancelled. Default: 120.
    pub timeout: Option<Seconds>,
    /// Each of its two outputs is cut after this many bytes. Default: 10 MiB.
    pub max_output_bytes: Option<usize>,
}

pub(super) struct Program {
    launcher: Launcher,
    args: Vec<Template>,
    env: Vec<(String, Template)>,
    timeout: Duration,
    limit: usize,
}

impl Program {
    pub fn new(options: &CommandOptions, parameters: &[&str], folder: &Path, faults: &mut Faults) -> Option<Self> {
        let mut parse = |text: &Secret| faults.check("command.argv", Template::parse(text.expose(), parameters));
        let mut args: Vec<_> = options.argv.iter().map(&mut parse).collect::<Option<_>>()?;
        if !args.first().is_some_and(|program| program.is_fixed() && !program.prefix().is_empty()) {
            faults.add("command.argv", "the first item must name the program, without braces");
            return None;
        }
        Some(Self {
            launcher: Launcher::new(args.remove(0).prefix(), options.cwd.as_deref(), folder),
            args,
            env: faults.templates("command.env", &options.env, parameters),
            timeout: Seconds::or(options.timeout, DEFAULT_TIMEOUT_SECONDS),
            limit: options.max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES),
        })
    }

    pub async fn run(
        &self,
        values: Values<'_>,
        key: Option<IdempotencyKey>,
        intake: &Intake<'_>,
        destination: &Destination<'_>,
    ) -> Result<ToolOutput, ToolError> {
        let mut env: Vec<_> = key.iter().map(|key| ("HARNESSD_IDEMPOTENCY_KEY", key.to_string())).collect();
        for (name, template) in &self.env {
            env.extend(template.fill(values)?.map(|value| (&**name, value)));
        }
        let process = self.launcher.start(self.arguments(values)?, env);
        let process = process.map_err(|cause| ToolError::Failed(format!("The tool did not run: {cause}.")))?;

        let (mut stdout, mut stderr) = (Captured::new(self.limit), Captured::new(self.limit));
        let input = serde_json::to_vec(values.args).unwrap_or_default();
        let ended = intake.within(self.timeout, converse(process, &input, &mut stdout, &mut stderr, intake)).await;
        let exited = matches!(&ended, Some(Ok(status)) if status.code().is_some());
        let ending = match ended {
            Some(Ok(status)) if status.success() => return Ok(destination.take(stdout.body(), identity).await),
            Some(Ok(status)) => format!("The command failed, with {status}."),
            Some(Err(fault)) => format!("The command was lost: {fault}."),
            None => {
                format!("The command timed out after {:?} and was killed. It may have had an effect.", self.timeout)
            }
        };
        let parts = [ending, stdout.text().await, stderr.text().await];
        let parts: Vec<_> = parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect();
        Err(if exited { ToolError::Failed } else { ToolError::InDoubt }(parts.join("\n")))
    }

    fn arguments(&self, values: Values) -> Result<Vec<String>, Unfilled> {
        let mut args = Vec::new();
        let mut options_ended = false;
        for template in &self.args {
            for arg in template.spread(values)? {
                let is_option =
                    arg.starts_with('-') && !arg[1..].chars().all(|char| char.is_ascii_digit() || char == '.');
                if is_option && template.prefix().is_empty() && !options_ended {
                    return Err(Unfilled::Unfit(arg, "starts with `-`, so the program would take it for an option"));
                }
                args.push(arg);
            }
            options_ended |= template.is_fixed() && template.prefix() == "--";
        }
        Ok(args)
    }
}

/// Gives a process its input and reads its output until it ends. What it leaves running is killed.
async fn converse(
    process: Process,
    input: &[u8],
    stdout: &mut Captured,
    stderr: &mut Captured,
    intake: &Intake<'_>,
) -> std::io::Result<ExitStatus> {
    let Process { mut group, mut stdin, stdout: out, stderr: err } = process;
    // A program need not read its input.
    let writing = async move { stdin.write_all(input).await.ok() };
    let mut pipes = std::pin::pin!(async { tokio::join!(writing, stdout.read(out, intake), stderr.read(err, intake)) });
    tokio::select! {
        _ = &mut pipes => group.wait().await,
        status = group.wait() => {
            drop(group);
            intake.within(LAST_OUTPUT, pipes).await;
            status
        }
    }
}

/// The start of what a pipe carried.
struct Captured {
    bytes: Vec<u8>,
    limit: usize,
    cut: bool,
}

impl Captured {
    fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, cut: false }
    }

    /// Reads on past the limit, or the program would block.
    async fn read(&mut self, mut pipe: impl AsyncRead + Unpin, intake: &Intake<'_>) {
        let mut chunk = vec![0; 16 << 10];
        while let Ok(read @ 1..) = pipe.read(&mut chunk).await {
            let room = self.limit - self.bytes.len();
            self.bytes.extend_from_slice(&chunk[..read.min(room)]);
            self.cut |= read > room;
            // For both of the program's outputs.
            intake.make_room(self.bytes.len(), self.limit.saturating_mul(2)).await;
        }
    }

    fn body(&self) -> Body<'_> {
        Body { bytes: &self.bytes, cut: self.cut, content_type: "" }
    }

    async fn text(&self) -> String {
        offload_if_large(self.bytes.len(), || self.body().text_or_note()).await
    }
}
