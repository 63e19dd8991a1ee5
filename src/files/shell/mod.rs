//! Runs the model's commands, on the host or in a sandbox.

mod output;
mod sandbox;

use std::{
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use indexmap::IndexMap;
use output::Capture;
use rustix::process::{Pid, Signal, kill_process_group};
use sandbox::Sandbox;

use super::{BackendKind, BackendOptions, FileError, Host, backend::Root};
use crate::base::OptionFault;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_MAX_OUTPUT_BYTES: usize = 100_000;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How long output is awaited from a process that has left the command's group.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// What `timeout(1)` exits with.
const TIMED_OUT: i32 = 124;

pub(crate) struct Shell {
    root: Root,
    sandbox: Option<Sandbox>,
    timeout: Duration,
    max_output_bytes: usize,
    env: IndexMap<String, String>,
    inherit_env: bool,
}

/// What came of a command.
pub(crate) struct Executed {
    pub stdout: String,
    pub stderr: String,
    pub exit_code: i32,
    /// The middle of the output was left out.
    pub truncated: bool,
    /// The time that it ran out of, if it did.
    pub timed_out: Option<Duration>,
}

impl Shell {
    pub const MAX_TIMEOUT: Duration = Duration::from_secs(3_600);

    pub(super) fn new(root: Root, options: &BackendOptions, config_dir: &Path) -> Result<Self, OptionFault> {
        let timeout = options.timeout.map_or(Ok(DEFAULT_TIMEOUT), Duration::try_from_secs_f64).unwrap_or_default();
        if timeout.is_zero() || timeout > Self::MAX_TIMEOUT {
            let message = format!("it must be more than 0 and at most {} seconds", Self::MAX_TIMEOUT.as_secs());
            return Err(OptionFault::new("timeout", message));
        }
        Ok(Self {
            root,
            sandbox: (options.kind == BackendKind::Sandbox).then(|| Sandbox::new(options, config_dir)).transpose()?,
            timeout,
            max_output_bytes: options.max_output_bytes.unwrap_or(DEFAULT_MAX_OUTPUT_BYTES),
            env: options.env.clone().unwrap_or_default(),
            inherit_env: options.inherit_env.unwrap_or(false),
        })
    }

    pub fn default_timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether commands can read a directory of the host.
    pub(super) fn sees(&self, directory: &Path) -> bool {
        self.sandbox.as_ref().is_none_or(|sandbox| sandbox.sees(directory))
    }

    pub(super) fn notes(&self) -> String {
        let start = match &self.root {
            Root::Fixed(directory) => directory.display().to_string(),
            Root::Workspaces(_) => Root::WORKSPACE.to_owned(),
        };
        let confinement = self.sandbox.as_ref().map_or("", Sandbox::notes);
        format!(
            "## Shell\n\nCommands start in `{start}`, which is `/` to the file tools: their `/notes.md` is \
             `{start}/notes.md` in a command.{confinement}"
        )
    }

    /// Nothing that the command started outlives this call, even if its future is dropped.
    pub async fn execute(&self, host: &dyn Host, script: &str, timeout: Duration) -> Result<Executed, FileError> {
        let not_started = |cause: std::io::Error| FileError::Other(format!("the command did not start: {cause}"));
        let (root, directory) = (self.root.clone(), self.root.of(&host.run().owner, host.run().thread_id));
        let command = self.command(&directory, script);
        let prepared = tokio::task::spawn_blocking(move || root.prepare(&directory)).await;
        prepared.unwrap_or_else(|panic| Err(panic.into())).map_err(not_started)?;

        host.start_outside_call().await?;
        let mut child = tokio::process::Command::from(command).process_group(0).spawn().map_err(not_started)?;
        let group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let (stdout_pipe, stderr_pipe) = (child.stdout.take(), child.stderr.take());
        let (mut stdout, mut stderr) = (Capture::new(self.max_output_bytes), Capture::new(self.max_output_bytes));
        let status = {
            let reading = async { tokio::join!(stdout.drain(stdout_pipe), stderr.drain(stderr_pipe)) };
            let mut reading = std::pin::pin!(futures_util::future::maybe_done(reading));
            let mut waiting = std::pin::pin!(tokio::time::timeout(timeout, child.wait()));
            let status = tokio::select! {
                status = &mut waiting => status,
                () = &mut reading => waiting.await,
            };
            drop(group);
            let _still_open = tokio::time::timeout(LAST_OUTPUT, reading).await;
            status.ok().transpose()?
        };

        // The two share one allowance. Each may have half, and whatever the other leaves.
        let half = self.max_output_bytes / 2;
        let for_stdout = self.max_output_bytes - stderr.total().min(half);
        let for_stderr = self.max_output_bytes - stdout.total().min(for_stdout);
        let exit_code = |status: std::process::ExitStatus| status.code().unwrap_or(128 + status.signal().unwrap_or(0));
        Ok(Executed {
            truncated: stdout.total() > for_stdout || stderr.total() > for_stderr,
            stdout: stdout.into_text(for_stdout),
            stderr: stderr.into_text(for_stderr),
            exit_code: status.map_or(TIMED_OUT, exit_code),
            timed_out: status.is_none().then_some(timeout),
        })
    }

    fn command(&self, directory: &Path, script: &str) -> Command {
        let mut command = match &self.sandbox {
            Some(sandbox) => sandbox.command(Some(directory), script),
            None => {
                let mut command = Command::new("/bin/sh");
                command.args(["-c", "--", script]).current_dir(directory);
                if !self.inherit_env {
                    command.env_clear().env("PATH", DEFAULT_PATH);
                }
                command
            }
        };
        command.envs(&self.env).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// Kills every process in the group when it is dropped.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _may_have_ended = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}
