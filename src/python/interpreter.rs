//! One Python process, which is sent the package that it is to run.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use indexmap::IndexMap;
use rust_embed::Embed;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout},
    task::JoinHandle,
    time::timeout,
};

use crate::base::{Group, Launcher, Process, Secret, names_a_credential, relay_log};

/// It has room for 10 MiB of bytes in base64.
pub(super) const LONGEST_LINE: usize = 16 << 20;
/// How long a process gets to be seen to exit once its output has ended, and the other way round.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Embed)]
#[folder = "src/python/_harnessd"]
struct Package;

/// How Python is started.
pub(crate) struct Launch {
    pub launcher: Launcher,
    pub env: IndexMap<String, Secret>,
    /// Is given each line that the code prints.
    pub log: fn(&str),
}

/// Dropping it kills the process, with all that it started.
pub(crate) struct Interpreter {
    pub(super) input: ChildStdin,
    pub(super) output: Output,
}

pub(super) struct Output {
    group: Group,
    lines: BufReader<ChildStdout>,
    /// It ends with the last line of the log.
    logging: JoinHandle<String>,
}

impl Interpreter {
    /// Runs a module of the package until its first answer. The error says why there is none.
    pub async fn start<T: DeserializeOwned>(launch: &Launch, main: &str, request: &Value) -> Result<(Self, T), String> {
        let env = launch.env.iter().map(|(name, value)| (&**name, value.expose()));
        let Process { group, mut stdin, stdout, stderr } =
            launch.launcher.start(["-u", "-X", "utf8", "-c", include_str!("bootstrap.py")], env)?;
        let secrets = launch.env.iter().filter(|(name, _)| names_a_credential(name)).map(|(_, value)| value.clone());
        let logging = tokio::spawn(log_to_end(stderr, secrets.collect(), launch.log));
        let mut output = Output { group, lines: BufReader::new(stdout), logging };
        let opening = json!({ "sources": sources(), "main": main, "request": request });
        // If it has ended already, its output says why.
        stdin.write_all(format!("{opening}\n").as_bytes()).await.ok();
        loop {
            let line = match output.next_line().await {
                Ok(line) => line,
                Err(cause) => return Err(output.with_last_words(cause).await),
            };
            match serde_json::from_slice(&line) {
                Ok(answer) => return Ok((Self { input: stdin, output }, answer)),
                Err(fault) if line.starts_with(b"{\"") => return Err(format!("its answer cannot be read: {fault}")),
                // A wrapper script or `sitecustomize` has printed it, before the package could take the pipe.
                Err(_) => (launch.log)(String::from_utf8_lossy(&line).trim_end()),
            }
        }
    }
}

impl Output {
    /// The error says why there will be no more.
    pub async fn next_line(&mut self) -> Result<Vec<u8>, String> {
        let mut line = Vec::new();
        let mut limited = (&mut self.lines).take(LONGEST_LINE as u64);
        // A process that the code has started may keep the pipe open.
        let has_long_ended = async {
            self.group.wait().await.ok();
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            biased;
            _ = limited.read_until(b'\n', &mut line) => {}
            () = has_long_ended => {}
        }
        if line.ends_with(b"\n") {
            return Ok(line);
        } else if line.len() == LONGEST_LINE {
            return Err(format!("it wrote a line of over {} MiB", LONGEST_LINE >> 20));
        }
        Err(match timeout(LAST_WORDS, self.group.wait()).await {
            Ok(Ok(status)) => format!("it ended, with {status}"),
            _ => "it closed its output".to_owned(),
        })
    }

    async fn with_last_words(self, cause: String) -> String {
        drop(self.group);
        match timeout(LAST_WORDS, self.logging).await {
            Ok(Ok(line)) if !line.is_empty() => format!("{cause}: {line}"),
            _ => cause,
        }
    }
}

/// By their paths.
fn sources() -> BTreeMap<String, String> {
    let source = |name: Cow<str>| {
        let text = String::from_utf8_lossy(&Package::get(&name)?.data).into_owned();
        Some((format!("_harnessd/{name}"), text))
    };
    Package::iter().filter(|name| name.ends_with(".py")).filter_map(source).collect()
}

/// Logs what the code prints, and gives the last line.
async fn log_to_end(stderr: ChildStderr, secrets: Vec<Secret>, log: fn(&str)) -> String {
    let mut last = String::new();
    let log_and_keep = |line: String| {
        if !line.is_empty() {
            log(&line);
            last = line;
        }
    };
    relay_log(stderr, secrets, log_and_keep).await;
    last
}
