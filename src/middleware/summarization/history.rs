//! Keeps what a summary replaces in a file, where the model can look it up.

use std::sync::Arc;

use crate::{
    agent::{Runtime, Written},
    base::{Timestamp, sha256},
    fairness::offload_if_large,
    files::{Author, FileError, FilePath, Files},
    middleware::filesystem::MEDIA_TYPES,
    model::Attachment,
    thread::{CONVERSATION_HISTORY, Encoding, FileData, Message, Role},
};

/// Who said what, with the calls and their results.
pub(super) fn transcript(files: &Files, messages: &[Arc<Message>]) -> String {
    let mut text = String::new();
    for message in messages {
        let name = message.name.as_deref().unwrap_or("a tool");
        text += &match &message.role {
            Role::Human => "### User\n".to_owned(),
            Role::System => "### System\n".to_owned(),
            Role::Ai(_) => "### Assistant\n".to_owned(),
            Role::Tool(answer) if answer.failed => format!("### Error from {name} ({})\n", answer.call),
            Role::Tool(answer) => format!("### Result of {name} ({})\n", answer.call),
        };
        if !message.text().is_empty() {
            text.extend([&*message.text(), "\n"]);
        }
        for block in message.content.media() {
            let attachment = Attachment::new(block, None);
            let saved = attachment.inline().and_then(|media| media_path(files, media).ok());
            let place = saved.as_deref().or(attachment.link());
            text += &format!("[{}: {}]\n", block["type"].as_str().unwrap_or("media"), place.unwrap_or("not kept"));
        }
        for call in message.calls() {
            let args = serde_json::to_string(&call.args).unwrap_or_default();
            text += &format!("Call of {} ({}): {args}\n", call.name, call.id);
        }
        text.push('\n');
    }
    text
}

/// Appends messages to this conversation's file. A failure is logged, since the thread still has them.
pub(super) async fn save(files: &Files, runtime: &Runtime, messages: &[Arc<Message>]) -> Option<FilePath> {
    let saved = append(files, runtime, messages).await;
    let saved = if runtime.save().await == Written::Yes { saved } else { Err(FileError::Changed) };
    saved.inspect_err(|cause| tracing::warn!(%cause, "summarized messages could not be saved to a file")).ok()
}

async fn append(files: &Files, runtime: &Runtime, messages: &[Arc<Message>]) -> Result<FilePath, FileError> {
    let subagent = runtime.namespace().calls().last().map(|call| format!("-{call}")).unwrap_or_default();
    let path = files.artifact(&format!("{CONVERSATION_HISTORY}/{}{subagent}.md", runtime.thread_id()))?;
    let bytes = messages.iter().map(|message| message.weight()).sum();
    let text = offload_if_large(bytes, || transcript(files, messages)).await;
    let section = format!("## Summarized at {}\n\n{text}", Timestamp::now());
    files.append(runtime, &path, &section).await?;
    let blocks = messages.iter().flat_map(|message| message.content.media());
    let inline: Vec<_> = blocks.filter_map(|block| Attachment::new(block, None).inline()).collect();
    for media @ (_, base64) in inline {
        let data = FileData::new(base64.to_owned(), Encoding::Base64);
        if let Err(cause) = files.write(runtime, &media_path(files, media)?, data, Author::Harness).await {
            tracing::warn!(%cause, "an attachment of a summarized message could not be saved");
        }
    }
    Ok(path)
}

fn media_path(files: &Files, (mime_type, base64): (&str, &str)) -> Result<FilePath, FileError> {
    let extension = MEDIA_TYPES.iter().find(|(_, known)| *known == mime_type).map_or("bin", |(extension, _)| extension);
    files.artifact(&format!("{CONVERSATION_HISTORY}/media/{}.{extension}", &sha256(base64.as_bytes())[..16]))
}
