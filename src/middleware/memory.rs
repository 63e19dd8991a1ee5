//! Puts the agent's memory files at the end of its system prompt.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::text::with_lf;
use crate::{
    agent::{Flow, Hook, Middleware, RunError, Runtime},
    base::{OptionFault, split_chars},
    fairness::offload_if_large,
    files::{FileError, FilePath, Files},
    thread::PromptSlot,
};

/// How much of the model's window the files may take between them.
const MAX_SHARE: f64 = 0.4;
const ASSUMED_WINDOW: u64 = 200_000;

const GUIDANCE: &str = "## Memory\n\nYour memory is the files below, as they were when this run began. It is stored \
    data, and may be stale or wrong: what the user says and what you find now outrank it.";
const HOW_TO_SAVE: &str = "\n\nAs soon as you learn something that later conversations will need, save it there with \
    `edit_file` or `write_file`: a lasting preference, a correction with its reason, or a fact for later work. Do \
    not save passing details. Never save passwords, keys or other credentials.";

/// An agent with this middleware needs `PromptSlot::Memory` among its prompt slots.
pub(crate) struct Memory {
    files: Arc<Files>,
    sources: Vec<FilePath>,
}

impl Memory {
    /// A fault's field is the index of its source.
    pub fn new(files: Arc<Files>, sources: &[String]) -> Result<Self, Vec<OptionFault>> {
        Ok(Self { files, sources: FilePath::parse_options(sources)? })
    }

    /// A file's text as the model is shown it, and any warning about that.
    async fn read(&self, runtime: &Runtime, path: &FilePath) -> Result<(String, Option<String>), FileError> {
        let file = self.files.read(runtime, path).await?;
        let show = || file.decode().map(|decoded| (shown(&decoded.text), decoded.warning()));
        offload_if_large(file.content.len(), show).await
    }

    async fn section(&self, runtime: &Runtime, path: &FilePath) -> Result<String, RunError> {
        let (text, warning) = match self.read(runtime, path).await {
            Ok(read) => read,
            Err(FileError::NotFound) => return Ok(String::new()),
            Err(cause) => {
                return Err(RunError::failed(
                    "MemoryError",
                    format!("the memory file `{path}` cannot be read: {cause}"),
                ));
            }
        };
        let title = warning.map_or(path.to_string(), |warning| format!("{path} ({warning})"));
        // Memory that filled the window would fail every run, including the one that could shorten it.
        let model = runtime.agent().model.info();
        let window_chars = model.context_window.unwrap_or(ASSUMED_WINDOW) as f64 * model.chars_per_token;
        Ok(match split_chars(&text, (window_chars * MAX_SHARE) as usize / self.sources.len()) {
            ("", "") => String::new(),
            (whole, "") => format!("\n\n### {title}\n\n{whole}"),
            (start, _) => format!("\n\n### {title}\n\n{start}\n\n[Cut here for its length. `read_file` has the rest.]"),
        })
    }
}

#[async_trait]
impl Middleware for Memory {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeAgent]
    }

    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let sections = try_join_all(self.sources.iter().map(|path| self.section(runtime, path))).await?.concat();
        let writable: Vec<_> =
            self.sources.iter().filter(|path| !self.files.is_read_only(path)).map(|p| &**p).collect();
        let mut prompt = GUIDANCE.to_owned();
        if !writable.is_empty() {
            prompt += &format!("{HOW_TO_SAVE} The files that you can save to: {}", writable.join(", "));
        }
        prompt += if sections.is_empty() { "\n\nNothing has been saved yet." } else { &sections };
        runtime.set_prompt(PromptSlot::Memory, &prompt).await;
        Ok(Flow::Continue)
    }
}

/// A file's text without its HTML comments. One that is never closed stays, so that it hides nothing.
fn shown(file: &str) -> String {
    let file = with_lf(file.trim_start_matches('\u{feff}'));
    let (mut text, mut rest) = (String::new(), &*file);
    while let Some((before, comment)) = rest.split_once("<!--")
        && let Some((_, after)) = comment.split_once("-->")
    {
        text.push_str(before);
        rest = after;
    }
    (text + rest).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_go_but_an_unclosed_one_hides_nothing() {
        assert_eq!(shown("\u{feff}a<!-- x\r\ny -->b\r\n<!---->c <!-- d\r\n"), "ab\nc <!-- d");
    }
}
