//! Runs the model's commands, on the host or in a sandbox.

mod layout;
mod network;
mod output;
mod sandbox;

use std::{
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use indexmap::IndexMap;
use network::Proxy;
pub(crate) use network::bridge;
#[cfg(any(test, fuzzing))]
pub(crate) use network::check_allow_list;
use output::{Capture, Relay};
pub(crate) use output::{LiveOutput, Pipe};
use rustix::process::{Pid, Signal, kill_process_group};
use sandbox::Sandbox;

use super::{
    BackendKind, BackendOptions, FileError, Host,
    backend::{OpenRoot, Root},
};
use crate::base::OptionFault;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// Unless `timeout` is longer.
const SETUP_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_MAX_OUTPUT_BYTES: usize = 100_000;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How long output is awaited from a process that has left the command's group.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// What `timeout(1)` exits with.
const TIMED_OUT: i32 = 124;

pub(crate) struct Shell {
    root: Root,
    sandbox: Option<Sandbox>,
    setup: Option<String>,
    /// What a durable workspace leaves out.
    excluded: Vec<String>,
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
    /// The hosts that the allow-list refused it, each with the reason.
    pub refusals: Vec<String>,
    pub mishap: Option<Mishap>,
}

pub(crate) enum Mishap {
    /// The output is that of `setup`, and the command did not run.
    SetupFailed,
    /// What the command changed could not be stored, and is undone.
    Undone(FileError),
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
            setup: options.setup.clone(),
            excluded: options.exclude.clone().unwrap_or_default(),
            timeout,
            max_output_bytes: options.max_output_bytes.unwrap_or(DEFAULT_MAX_OUTPUT_BYTES),
            env: options.env.clone().unwrap_or_default(),
            inherit_env: options.inherit_env.unwrap_or(false),
        })
    }

    pub fn default_timeout(&self) -> Duration {
        self.timeout
    }

    /// Where commands see a directory of the host, if they do.
    pub(super) fn path_of(&self, directory: &Path) -> Option<PathBuf> {
        self.sandbox.as_ref().map_or_else(|| Some(directory.to_owned()), |sandbox| sandbox.layout.path_of(directory))
    }

    pub(super) fn notes(&self) -> String {
        let start = match &self.root {
            Root::Fixed(directory) => directory.display().to_string(),
            Root::Workspaces(_) | Root::Durable(_) => Root::WORKSPACE.to_owned(),
        };
        let mut confinement = self.sandbox.as_ref().map(Sandbox::notes).unwrap_or_default();
        if !self.excluded.is_empty() {
            confinement +=
                &format!(" What matches these may be gone at any later command: {}.", self.excluded.join(", "));
        }
        format!(
            "## Shell\n\nCommands start in `{start}`, which is `/` to the file tools: their `/notes.md` is \
             `{start}/notes.md` in a command.{confinement}"
        )
    }

    /// Nothing that the command started outlives this call, even if its future is dropped.
    pub async fn execute(
        &self,
        host: &dyn Host,
        script: &str,
        timeout: Duration,
        live: LiveOutput<'_>,
    ) -> Result<Executed, FileError> {
        let root = self.root.open_to_change(host).await?;
        let setup = self.due_setup(host, &root).await;
        host.start_outside_call().await?;
        if let Some(setup) = setup {
            let executed = self.run(&root.path, setup, self.timeout.max(SETUP_TIMEOUT), live).await?;
            if executed.exit_code != 0 {
                return Ok(Executed { mishap: Some(Mishap::SetupFailed), ..executed });
            }
            root.mark_set_up(setup).await?;
        }
        let executed = self.run(&root.path, script, timeout, live).await?;
        Ok(Executed { mishap: root.commit(host).await.err().map(Mishap::Undone), ..executed })
    }

    async fn due_setup(&self, host: &dyn Host, root: &OpenRoot) -> Option<&str> {
        let setup = self.setup.as_deref()?;
        if root.is_set_up(setup).await {
            return None;
        }
        // Commands in a plain workspace run side by side, and only the first is to do it.
        host.lock_files().await;
        (!root.is_set_up(setup).await).then_some(setup)
    }

    async fn run(
        &self,
        directory: &Path,
        script: &str,
        timeout: Duration,
        live: LiveOutput<'_>,
    ) -> Result<Executed, FileError> {
        let not_started = |cause: std::io::Error| FileError::Other(format!("the command did not start: {cause}"));
        let proxy = self.sandbox.as_ref().map_or(Ok(None), Sandbox::start_proxy).map_err(not_started)?;
        let command = self.command(directory, proxy.as_ref(), script);
        let mut child = tokio::process::Command::from(command).process_group(0).spawn().map_err(not_started)?;
        let group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let (stdout_pipe, stderr_pipe) = (child.stdout.take(), child.stderr.take());
        let (mut stdout, mut stderr) = (Capture::new(self.max_output_bytes), Capture::new(self.max_output_bytes));
        let status = {
            let [to_stdout, to_stderr] = [Pipe::Stdout, Pipe::Stderr].map(|pipe| Relay::new(pipe, live));
            let reading =
                async { tokio::join!(stdout.drain(stdout_pipe, to_stdout), stderr.drain(stderr_pipe, to_stderr)) };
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
        Ok(Executed {
            truncated: stdout.total() > for_stdout || stderr.total() > for_stderr,
            stdout: stdout.into_text(for_stdout),
            stderr: stderr.into_text(for_stderr),
            exit_code: status.map_or(TIMED_OUT, exit_code),
            timed_out: status.is_none().then_some(timeout),
            refusals: proxy.map(Proxy::into_refusals).unwrap_or_default(),
            mishap: None,
        })
    }

    fn command(&self, directory: &Path, proxy: Option<&Proxy>, script: &str) -> Command {
        let mut command = match &self.sandbox {
            Some(sandbox) => sandbox.command(Some(directory), proxy, script),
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

/// As a shell reports it.
fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

/// Kills every process in the group when it is dropped.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _may_have_ended = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}
