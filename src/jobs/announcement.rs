//! The `body` of a webhook that tells a chat of an approval. No value can change its structure or its markup.

use serde_json::{Value, json};

use crate::{
    base::{escape_markup, shortened},
    config::{ApprovalWebhook, Markup},
    domain::WaitRecord,
};

/// Chats refuse a long message. Slack takes 3,000 characters in a block.
const LONGEST_VALUE: usize = 500;

pub(super) fn fill(body: &Value, markup: Markup, approval: &WaitRecord) -> Value {
    match body {
        // The config was checked, so each text is a template.
        Value::String(text) => ApprovalWebhook::template(text)
            .map_or_else(|_| body.clone(), |it| it.fill_by(|name| escaped(&value(name, approval), markup)).into()),
        Value::Array(items) => items.iter().map(|item| fill(item, markup, approval)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), fill(field, markup, approval))).collect()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => body.clone(),
    }
}

fn value(name: &str, approval: &WaitRecord) -> String {
    let requests = approval.wait.requests().iter();
    let text = match name {
        "approval_id" => approval.wait.id.to_string(),
        "tools" => requests.map(|request| &*request.action.name).collect::<Vec<_>>().join(", "),
        "args" => requests.map(|request| json!(request.action.args).to_string()).collect::<Vec<_>>().join(", "),
        "description" => requests.map(|request| &*request.review.description).collect::<Vec<_>>().join("\n"),
        "expires_at" => approval.expires_at.map(|time| time.to_string()).unwrap_or_default(),
        "user" => approval.owner.name().to_owned(),
        "tenant" => approval.owner.tenant_name().unwrap_or_default().to_owned(),
        "agent" => approval.agent.clone(),
        "thread_id" => approval.thread_id.to_string(),
        "run_id" => approval.run_id.to_string(),
        _ => String::new(),
    };
    shortened(&text, LONGEST_VALUE)
}

fn escaped(text: &str, markup: Markup) -> String {
    match markup {
        Markup::Plain => text.to_owned(),
        // Links and mentions are in angle brackets. In a block, a bare `@here` is one too, unless something parts it.
        Markup::Slack => escape_markup(text).replace('@', "@\u{200b}"),
        Markup::Markdown => {
            let backslash = |char: char| "\\`*_~[]<>#|&".contains(char).then_some('\\');
            text.chars().flat_map(|char| backslash(char).into_iter().chain([char])).collect()
        }
    }
}
