//! Moves a large text to a file, and gives the model a preview and the path.

use std::sync::Arc;

use serde_json::json;
use uuid::Uuid;

use crate::{
    agent::{Runtime, Written},
    base::{CallId, from_base64, sha256},
    fairness::offload_if_large,
    files::{Author, FileError, FilePath, Files, Host},
    middleware::text::{abridged, with_lf},
    model::{Attachment, ModelInfo},
    thread::{CONVERSATION_HISTORY, Content, FileData, LARGE_RESULTS, Message, Role},
};

/// Where an evicted user message says that its text is, among its `additional_kwargs`.
const EVICTED_TO: &str = "lc_evicted_to";
/// How many lines a preview shows from each end.
const PREVIEW_LINES: usize = 5;
/// How many characters it shows of each.
pub(in crate::middleware) const PREVIEW_WIDTH: usize = 1_000;
const MAX_NAME_BYTES: usize = 128;

/// Where the text of a result now is, unless it could not be written.
pub(in crate::middleware) async fn save_result(
    files: &Files,
    host: &dyn Host,
    call: &CallId,
    content: &Content,
) -> Option<FilePath> {
    save(files, host, call, FileData::text(content.text())).await
}

/// Saves each block of a result that no model could take, such as an archive, and puts its path in its place.
pub(super) async fn save_binary_blocks(files: &Files, host: &dyn Host, call: &CallId, content: &mut Content) {
    let Content::Blocks(blocks) = content else { return };
    let mut has_saved = false;
    for block in blocks.iter_mut() {
        let Some((mime_type, base64)) = Attachment::new(block, None).unreadable_data() else { continue };
        let Some(bytes) = offload_if_large(base64.len(), || from_base64(base64)).await else { continue };
        let what =
            format!("The tool gave {} bytes of binary data ({})", bytes.len(), abridged(mime_type, MAX_NAME_BYTES));
        let data = offload_if_large(bytes.len(), || FileData::from_bytes(bytes)).await;
        let text = match save(files, host, call, data).await {
            Some(path) => format!("[{what}, which cannot be shown, so it was saved to {path}]"),
            None => format!("[{what}, which cannot be shown, and could not be saved to a file.]"),
        };
        (*block, has_saved) = (json!({ "type": "text", "text": text }), true);
    }
    if let Some(texts) = blocks.iter().map(Content::text_of).collect::<Option<Vec<_>>>().filter(|_| has_saved) {
        *content = texts.join("\n").into();
    }
}

async fn save(files: &Files, host: &dyn Host, call: &CallId, data: FileData) -> Option<FilePath> {
    let name = match call.len() {
        1..=MAX_NAME_BYTES => call.replace(['.', '/', '\\', '\0'], "_"),
        _ => format!("call-{}", sha256(call.as_bytes())),
    };
    let saved = async {
        host.lock_files().await;
        let mut path = files.artifact(&format!("{LARGE_RESULTS}/{name}"))?;
        // Some models use the same call ids over and over.
        if files.is_file(host, &path).await? {
            path = files.artifact(&format!("{LARGE_RESULTS}/{name}-{}", Uuid::new_v4().simple()))?;
        }
        files.write(host, &path, data, Author::Harness).await?;
        Ok::<_, FileError>(path)
    };
    saved.await.inspect_err(|cause| tracing::warn!(%cause, "a large tool result could not be saved")).ok()
}

/// What stands for a result. Blocks that are not text stay.
pub(in crate::middleware) fn result_stub(content: &Content, saved_to: Option<&str>, width: usize) -> Content {
    stub("result", content, saved_to, width)
}

pub(in crate::middleware) fn evicted_to(message: &Message) -> Option<&str> {
    message.extra.get(EVICTED_TO)?.as_str().filter(|_| message.role == Role::Human)
}

/// Saves a user's message, and marks it here and in the thread. The thread keeps its text.
pub(in crate::middleware) async fn evict_user_message(files: &Files, runtime: &Runtime, message: &mut Arc<Message>) {
    let saved = async {
        let path = files.artifact(&format!("{CONVERSATION_HISTORY}/{}.md", Uuid::new_v4()))?;
        files.write(runtime, &path, FileData::text(message.text()), Author::Harness).await?;
        Ok::<_, FileError>(path)
    };
    match saved.await {
        Ok(path) => {
            let mut marked = Message::clone(message);
            marked.extra.insert(EVICTED_TO.to_owned(), String::from(path).into());
            runtime.put_message(marked.clone());
            if runtime.save().await == Written::Yes {
                *message = marked.into();
            }
        }
        Err(cause) => {
            tracing::warn!(%cause, "a large user message could not be saved");
            let _only_gives_up_the_turn = runtime.save().await;
        }
    }
}

/// Puts a stub in place of each user message that was evicted.
pub(in crate::middleware) fn preview_user_messages(messages: &mut [Arc<Message>], model: &ModelInfo) {
    for message in messages.iter_mut().filter(|message| evicted_to(message).is_some()) {
        *message = user_stub(message, model).into();
    }
}

pub(in crate::middleware) fn user_stub(message: &Message, model: &ModelInfo) -> Message {
    // The preview takes about a sixth of a small window at most.
    let width = model.context_window.map_or(PREVIEW_WIDTH, |window| PREVIEW_WIDTH.min(window as usize / 16));
    message.with_content(stub("message", &message.content, evicted_to(message), width))
}

fn stub(what: &str, content: &Content, saved_to: Option<&str>, width: usize) -> Content {
    let text = content.text();
    let text = with_lf(&text);
    let total = text.lines().count();
    let mut stub = match saved_to {
        Some(path) => format!(
            "This {what} is too large to show, so it was saved to {path}\n\
             Page through it with `read_file`, using `offset` and `limit`, or search it with `grep`. A preview:\n"
        ),
        None => format!("This {what} is too large to show, and could not be saved to a file. A preview:\n"),
    };
    let left_out = PREVIEW_LINES..total.saturating_sub(PREVIEW_LINES);
    for (at, line) in text.lines().enumerate() {
        if !left_out.contains(&at) {
            stub += &format!("\n{}: {}", at + 1, abridged(line, width));
        } else if at == left_out.start {
            stub += &format!("\n[{} lines left out]", left_out.len());
        }
    }
    content.with_text(stub)
}
