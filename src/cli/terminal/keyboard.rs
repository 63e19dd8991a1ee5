//! Reading lines: with editing and history from a terminal, and plainly from a pipe.

use std::io::{self, IsTerminal};

use rustix::termios::{QueueSelector, tcflush};
use rustyline::{Config, DefaultEditor, error::ReadlineError};
use tokio::task::spawn_blocking;

use super::screen::{PLAIN, Screen, inert};

pub(super) enum Typed {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of a pipe.
    End,
}

pub(super) struct Keyboard<'a> {
    screen: &'a Screen,
    history: Vec<String>,
}

impl<'a> Keyboard<'a> {
    pub fn new(screen: &'a Screen) -> Self {
        Self { screen, history: Vec::new() }
    }

    pub fn is_terminal() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    /// So that nothing typed before a question was shown can answer it.
    pub fn forget_typing(&self) {
        tcflush(io::stdin(), QueueSelector::IFlush).ok();
    }

    /// A message, which goes on past each line that ends in a backslash.
    pub async fn message(&mut self) -> anyhow::Result<Typed> {
        let mut message = String::new();
        loop {
            match self.read(if message.is_empty() { "> " } else { "  " }, "", self.history.clone()).await? {
                Typed::Line(ref line) if let Some(start) = line.strip_suffix('\\') => message.extend([start, "\n"]),
                Typed::Line(line) => break message.push_str(&line),
                other => return Ok(other),
            }
        }
        self.history.push(message.clone());
        Ok(Typed::Line(message))
    }

    /// A line that starts out as `initial`, or `None` if the person backs out. In a pipe, an empty line keeps `initial`.
    pub async fn answer(&self, prompt: &str, initial: &str) -> anyhow::Result<Option<String>> {
        Ok(match self.read(prompt, initial, Vec::new()).await? {
            Typed::Line(line) => Some(line),
            Typed::Interrupt | Typed::End => None,
        })
    }

    async fn read(&self, prompt: &str, initial: &str, history: Vec<String>) -> anyhow::Result<Typed> {
        self.screen.end_line();
        let (prompt, initial) = (inert(prompt), initial.to_owned());
        if Self::is_terminal() {
            return Ok(spawn_blocking(move || edit(&prompt, &initial, history)).await??);
        }
        self.screen.write(PLAIN, &prompt);
        let line = tokio::select! {
            line = spawn_blocking(|| io::stdin().lines().next().transpose()) => line??,
            // The read cannot be called off, so there is no going on from here.
            _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
        };
        self.screen.write(PLAIN, line.as_deref().unwrap_or_default());
        self.screen.end_line();
        Ok(line.map_or(Typed::End, |line| Typed::Line(if line.is_empty() { initial } else { line })))
    }
}

/// An editor takes over SIGINT while it exists, so each line has one of its own.
fn edit(prompt: &str, initial: &str, history: Vec<String>) -> rustyline::Result<Typed> {
    let mut editor = DefaultEditor::with_config(Config::default())?;
    for line in history {
        editor.add_history_entry(line)?;
    }
    match editor.readline_with_initial(prompt, (initial, "")) {
        Ok(line) => Ok(Typed::Line(line)),
        Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
        Err(ReadlineError::Eof) => Ok(Typed::End),
        Err(fault) => Err(fault),
    }
}
