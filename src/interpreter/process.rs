//! An interpreter's process: the server's end of it, and its `main`.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::unix::process::ExitStatusExt,
    process::{ExitCode, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use rustix::process::Signal;
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    process::{Child, Command},
    time::timeout,
};

use super::{Delivery, ProgramLimits, Reaction, Script, confinement::confine, quickjs::serve};
use crate::{
    base::helper_program,
    fairness::{Turn, Turns, offload_if_large},
};

/// The first argument that makes this program an interpreter. The second has its limits.
const ARGUMENT: &str = "--as-interpreter";

/// An interpreter has a low priority, so a turn may take this many times its processor time on a busy machine.
const SLOWDOWN: u32 = 60;

/// Call it first in `main`. If this process was started as an interpreter, it does that work, and gives its exit code.
pub(crate) fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ARGUMENT)?;
    let limits = serde_json::from_slice(arguments.next()?.as_encoded_bytes()).ok()?;
    let served = confine(&limits).and_then(|()| serve(limits, io::stdin().lock(), io::stdout().lock()));
    // The server shows a line that is not a reaction.
    Some(served.inspect_err(|cause| println!("{cause}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// Why an interpreter gave no reaction.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InterpreterFault {
    /// The program passed a limit, and would again.
    #[error("{0}")]
    Limit(String),
    /// It may be no fault of the program's.
    #[error("The interpreter stopped: {0}.")]
    Lost(String),
}

impl From<io::Error> for InterpreterFault {
    fn from(cause: io::Error) -> Self {
        Self::Lost(cause.to_string())
    }
}

/// Starts the interpreters of a node, and bounds their number.
pub(crate) struct Interpreters {
    pub limits: ProgramLimits,
    places: Turns,
    /// How many programs wait for a place.
    waiting: AtomicUsize,
}

impl Interpreters {
    /// `has_identities` says whether there can be more than one owner. If so, none gets more than half of the places.
    pub fn new(limits: ProgramLimits, has_identities: bool) -> Self {
        let most = usize::from(limits.processes.get());
        let per_owner = if has_identities { most.div_ceil(2) } else { most };
        Self { limits, places: Turns::new(most, per_owner), waiting: AtomicUsize::new(0) }
    }

    /// Waits for a place. None of the script runs before its first delivery.
    pub async fn start(&self, script: &Script<'_>) -> Result<Interpreter, InterpreterFault> {
        let place = {
            let _counted = Waiting::among(&self.waiting);
            self.places.take().await
        };
        let ((its_input, input), (output, its_output)) = (io::pipe()?, io::pipe()?);
        let mut interpreter = Interpreter {
            process: launch(self.limits, its_input, its_output)?,
            input: pipe::Sender::from_owned_fd(input.into())?,
            output: BufReader::new(pipe::Receiver::from_owned_fd(output.into())?),
            limits: self.limits,
            _place: place,
        };
        interpreter.send(script, script.source.len() + script.input.as_ref().map_or(0, String::len)).await?;
        Ok(interpreter)
    }

    /// Whether an interpreter of the current owner's should give up its place. Those who wait for one may be what its
    /// own program waits for.
    pub fn are_wanted(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0 && self.places.is_full()
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn among(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn launch(limits: ProgramLimits, input: PipeReader, output: PipeWriter) -> io::Result<Option<Child>> {
    // The binary of the unit tests has no `main` of ours.
    if cfg!(test) {
        let thread = std::thread::Builder::new().stack_size(8 << 20);
        return thread.spawn(move || serve(limits, io::BufReader::new(input), output)).map(|_| None);
    }
    let program = helper_program().ok_or_else(|| io::Error::other("`harnessd` is not on the PATH"))?;
    // This name still leads to the running binary once an upgrade has replaced its file.
    let is_this_one = cfg!(target_os = "linux") && std::env::current_exe().is_ok_and(|own| own == program);
    let mut command = Command::new(if is_this_one { "/proc/self/exe".into() } else { program });
    command.arg0("harnessd").args([ARGUMENT, &serde_json::to_string(&limits)?]).env_clear().current_dir("/");
    // In a group of its own, so that Ctrl-C is for the server to deal with.
    command.stdin(input).stdout(output).stderr(Stdio::null()).process_group(0).kill_on_drop(true);
    command.spawn().map(Some)
}

/// One program's process. Dropping this kills it.
pub(crate) struct Interpreter {
    process: Option<Child>,
    input: pipe::Sender,
    output: BufReader<pipe::Receiver>,
    limits: ProgramLimits,
    _place: Turn,
}

impl Interpreter {
    pub async fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Reaction, InterpreterFault> {
        self.send(delivery, delivery.results.iter().map(|result| result.text.len()).sum()).await?;
        let (mut line, most) = (Vec::new(), self.limits.memory_bytes());
        let (patience, mut output) = (self.patience(), (&mut self.output).take(most as u64));
        timeout(patience, output.read_until(b'\n', &mut line)).await.map_err(|_| Self::hung())??;
        match line.last() {
            Some(b'\n') => offload_if_large(line.len(), || serde_json::from_slice(&line)).await.map_err(|_| {
                InterpreterFault::Lost(String::from_utf8_lossy(&line[..line.len().min(200)]).trim().to_owned())
            }),
            _ if line.len() == most => Err(InterpreterFault::Limit(self.limits.too_much_data())),
            _ => Err(self.cause_of_death().await),
        }
    }

    async fn send(&mut self, message: &(impl Serialize + Sync), bytes: usize) -> Result<(), InterpreterFault> {
        let mut line = offload_if_large(bytes, || serde_json::to_vec(message)).await.map_err(io::Error::from)?;
        line.push(b'\n');
        // If it has died, the next read finds out why.
        timeout(self.patience(), self.input.write_all(&line)).await.map(drop).map_err(|_| Self::hung())
    }

    fn patience(&self) -> Duration {
        self.limits.cpu_time() * SLOWDOWN
    }

    fn hung() -> InterpreterFault {
        InterpreterFault::Lost("it did not answer".to_owned())
    }

    async fn cause_of_death(&mut self) -> InterpreterFault {
        let patience = self.patience();
        let Some(process) = &mut self.process else { return Self::hung() };
        match timeout(patience, process.wait()).await {
            Ok(Ok(status)) if status.signal() == Some(Signal::XCPU.as_raw()) => {
                InterpreterFault::Limit(self.limits.out_of_time())
            }
            Ok(Ok(status)) => InterpreterFault::Lost(status.to_string()),
            Ok(Err(cause)) => cause.into(),
            Err(_) => Self::hung(),
        }
    }
}
