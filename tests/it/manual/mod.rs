//! That the manual is true: its links lead somewhere, its YAML is valid, and its commands do what it says.

mod guides;
mod pages;
mod readme;
mod templates;
mod tutorial;

use std::{fs, path::Path};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The code blocks of a page that are in one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let (mut blocks, mut events) = (Vec::new(), Parser::new(page));
    while let Some(event) = events.next() {
        if matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(own))) if *own == *language) {
            let lines = events.by_ref().map_while(|event| match event {
                Event::Text(text) => Some(text.to_string()),
                _ => None,
            });
            blocks.push(lines.collect());
        }
    }
    blocks
}

/// Runs commands as a reader would, with `harnessd` on the `PATH`, and gives their standard output. Exit code 3 is a run
/// that waits, and any other failure fails the test.
async fn type_in(folder: &Path, server: &Api, commands: &str) -> String {
    let script = format!("harnessd() {{ \"$BINARY\" \"$@\" || [ $? = 3 ]; }}\n{commands}");
    let mut shell = tokio::process::Command::new("bash");
    shell.args(["-eo", "pipefail", "-c", &script]).current_dir(folder).stdin(std::process::Stdio::null());
    shell.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    shell.env("BINARY", env!("CARGO_BIN_EXE_harnessd")).env("HARNESSD_URL", &server.url);
    let output = with_timeout("the commands", shell.output()).await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{commands}\n{printed}\n{}", String::from_utf8_lossy(&output.stderr));
    printed
}

/// Starts the server that a block's last line does, on a free port. It gives the lines before that too.
async fn serve_as_in<'a>(folder: &Path, block: &'a str) -> (Node, &'a str) {
    let (before, serve) = block.trim_end().rsplit_once("\nharnessd ").unwrap();
    let mut command = harnessd(folder);
    (Node::start(command.args(serve.split(' ')).env("HARNESSD_LISTEN", "127.0.0.1:0")).await, before)
}
