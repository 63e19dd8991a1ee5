//! Starts a program apart from the server's secrets, and ends it with all that it started.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};

use super::{Secret, redact};

/// All that a program gets of the server's environment, which holds provider keys.
const INHERITED: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];
const LONGEST_LOG_LINE: u64 = 2_000;

/// A program that embeds the server may have a command line of its own.
static THIS_PROGRAM_HELPS: AtomicBool = AtomicBool::new(false);

/// For a `main` that does a helper's work when it is started as one.
pub(crate) fn offer_this_program_as_helper() {
    THIS_PROGRAM_HELPS.store(true, Ordering::Relaxed);
}

/// What to start as an interpreter, or as a sandbox's bridge.
pub(crate) fn helper_program() -> Option<PathBuf> {
    if THIS_PROGRAM_HELPS.load(Ordering::Relaxed) { std::env::current_exe().ok() } else { find_program("harnessd") }
}

pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let directories = std::env::var_os("PATH")?;
    std::env::split_paths(&directories)
        .map(|directory| directory.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}

pub(crate) struct Launcher {
    program: PathBuf,
    cwd: PathBuf,
}

pub(crate) struct Process {
    pub group: Group,
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// A process and those that it started. Dropping this kills them, so a cancel does too.
pub(crate) struct Group {
    leader: Child,
    id: Option<Pid>,
}

impl Launcher {
    /// A bare program name is looked up in `PATH`. Other paths start from `folder`.
    pub fn new(program: &str, cwd: Option<&Path>, folder: &Path) -> Self {
        let folder = std::path::absolute(Path::new(".").join(folder)).unwrap_or_else(|_| folder.to_owned());
        let program = if program.contains('/') { folder.join(program) } else { program.into() };
        Self { program, cwd: cwd.map_or(folder.clone(), |cwd| folder.join(cwd)) }
    }

    pub fn start<'a>(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        env: impl IntoIterator<Item = (&'a str, impl AsRef<OsStr>)>,
    ) -> Result<Process, String> {
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(&self.cwd).env_clear().envs(inherited).envs(env).process_group(0);
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut leader = started.map_err(|fault| match self.cwd.is_dir() {
            true => format!("`{}` could not be started: {fault}", self.program.display()),
            false => format!("its folder, `{}`, does not exist", self.cwd.display()),
        })?;
        let pipes = leader.stdin.take().zip(leader.stdout.take()).zip(leader.stderr.take());
        let group = Group { id: leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), leader };
        let ((stdin, stdout), stderr) = pipes.ok_or("its pipes could not be opened")?;
        Ok(Process { group, stdin, stdout, stderr })
    }
}

impl Group {
    /// Until the first process ends.
    pub async fn wait(&mut self) -> std::io::Result<ExitStatus> {
        self.leader.wait().await
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if all have ended already.
        self.id.and_then(|id| kill_process_group(id, signal).ok());
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Gives `log` each line of a process's log, with secrets starred out. A process whose log is not read blocks.
pub(crate) async fn relay_log(stderr: ChildStderr, secrets: Vec<Secret>, mut log: impl FnMut(String)) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while let Ok(1..) = (&mut stderr).take(LONGEST_LOG_LINE).read_until(b'\n', &mut line).await {
        log(redact(String::from_utf8_lossy(line.trim_ascii_end()).into(), secrets.iter().map(Secret::expose)));
        line.clear();
        // A buffered read never waits, so a flood of lines would keep the worker.
        tokio::task::consume_budget().await;
    }
}
