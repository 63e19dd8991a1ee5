//! Shrinks single messages, for when a summary is not enough.

use std::{cmp::Reverse, sync::Arc};

use super::window::Window;
use crate::{
    agent::{Runtime, Written},
    base::split_chars,
    files::Files,
    middleware::filesystem::{FileTool, eviction},
    model::ModelInfo,
    thread::{Content, Role},
};

/// How much of a `read_file` result stays. Nothing shorter is worth moving to a file.
const KEPT_CHARS: usize = 4_000;
/// Narrow, because all the results of one reply may have to fit.
const PREVIEW_WIDTH: usize = 200;

pub(super) struct Clipper<'a> {
    pub files: &'a Files,
    pub runtime: &'a Runtime,
    pub model: &'a ModelInfo,
}

impl Clipper<'_> {
    /// Shrinks the largest messages until the estimate is within the budget, or none is left.
    pub async fn to_fit(&self, window: &mut Window, budget: u64) {
        let mut by_size: Vec<_> = (0..window.kept.len()).collect();
        by_size.sort_by_cached_key(|at| Reverse(window.meter.message(&window.kept[*at])));
        let mut tokens = window.tokens();
        for at in by_size {
            if tokens <= budget {
                return;
            }
            tokens -= window.meter.message(&window.kept[at]);
            self.shrink(window, at).await;
            tokens += window.meter.message(&window.kept[at]);
        }
        if tokens > budget {
            window.shorten_arguments(window.kept.len(), KEPT_CHARS);
        }
    }

    /// The provider has refused a request of about `refused` tokens, so the estimate is no guide.
    /// Shrinks the results that end it, and any message that made up half of it.
    pub async fn after_overflow(&self, window: &mut Window, refused: u64) {
        let last_turn = window.kept.iter().rposition(|message| message.answer().is_none()).unwrap_or(0);
        for at in 0..window.kept.len() {
            if at > last_turn || window.meter.message(&window.kept[at]) > refused / 2 {
                self.shrink(window, at).await;
            }
        }
        window.shorten_arguments(window.kept.len(), KEPT_CHARS);
    }

    /// The thread changes too, but only once the whole text is safe in a file.
    async fn shrink(&self, window: &mut Window, at: usize) {
        tokio::task::consume_budget().await;
        let message = window.kept[at].clone();
        let text = message.text();
        let (start, rest) = split_chars(&text, KEPT_CHARS);
        let (content, is_safe): (Content, _) = match (&message.role, file_read(window, at)) {
            (Role::Tool(_), Some(path)) if message.content.media().next().is_some() => {
                (format!("[{path} is too large for the model's context, so it is not shown.]").into(), true)
            }
            _ if rest.is_empty() || eviction::evicted_to(&message).is_some() => return,
            (Role::Tool(_), Some(path)) => {
                let note = format!(
                    "[Cut here to fit the model's context, whatever the first line says. Read the rest of {path} in \
                     smaller parts, with `offset`, `limit` and `column`.]"
                );
                // A result that was cut before is as short as it gets.
                if rest.len() < 2 * note.len() {
                    return;
                }
                (format!("{start}\n{note}").into(), true)
            }
            (Role::Tool(answer), None) => {
                let path = eviction::save_result(self.files, self.runtime, &answer.call, &message.content).await;
                (eviction::result_stub(&message.content, path.as_deref(), PREVIEW_WIDTH), path.is_some())
            }
            (Role::Human, _) => {
                eviction::evict_user_message(self.files, self.runtime, &mut window.kept[at]).await;
                window.kept[at] = eviction::user_stub(&window.kept[at], self.model).into();
                return;
            }
            (Role::Ai(_) | Role::System, _) => return,
        };
        let shrunk = message.with_content(content);
        if is_safe {
            self.runtime.put_message(shrunk.clone());
        }
        if self.runtime.save().await == Written::Yes {
            window.kept[at] = Arc::new(shrunk);
        }
    }
}

/// The file that a result shows, if it is one of `read_file`.
fn file_read(window: &Window, at: usize) -> Option<String> {
    let answer = window.kept[at].answer()?;
    let reply = window.kept[..at].iter().rfind(|message| message.generation().is_some())?;
    let call = reply.calls().iter().find(|call| call.id == answer.call && call.name == FileTool::Read.name())?;
    FileTool::Read.path(&call.args).ok().map(String::from)
}
