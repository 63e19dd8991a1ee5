//! Turns what an MCP server lists into tools, and what it answers into results.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use globset::{Glob, GlobSet};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{McpServerOptions, connection::Listed, pool::Lease};
use crate::{
    agent::{Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::{Object, value_weight},
    fairness::offload_if_large,
    files::Host,
    model::{ToolSpec, digest, portable_name},
    thread::Content,
    tools::{Faults, OnUnknown, intake::SMALL_RESULT},
};

/// Which of a server's tools are offered, and as what.
pub(super) struct Catalog {
    prefix: String,
    included: Option<GlobSet>,
    excluded: GlobSet,
    idempotent: GlobSet,
    on_unknown: OnUnknown,
    serial: bool,
    large_results: LargeResults,
}

/// The size of the last result of each tool whose last result was large, by the server's name for it.
type LargeResults = Arc<Mutex<HashMap<String, usize>>>;

impl Catalog {
    pub fn new(server: &str, options: &McpServerOptions, faults: &mut Faults) -> Self {
        let prefix = options.prefix.clone().unwrap_or_else(|| format!("{server}_"));
        if !prefix.is_empty() && portable_name(&prefix) != prefix {
            let rule = "is made of letters, digits, `_` and `-`, and starts with a letter or `_`";
            faults.add("prefix", format!("`{prefix}` cannot start a tool's name; set a `prefix` that {rule}"));
        }
        let mut patterns = |field, patterns: &[String]| {
            let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
            faults.check(field, globs.and_then(GlobSet::new).map_err(|fault| fault.to_string())).unwrap_or_default()
        };
        Self {
            prefix,
            included: options.include_tools.as_ref().map(|included| patterns("include_tools", included)),
            excluded: patterns("exclude_tools", &options.exclude_tools),
            idempotent: patterns("idempotent_tools", &options.idempotent_tools),
            on_unknown: options.on_unknown,
            serial: options.serial,
            large_results: Arc::default(),
        }
    }

    pub fn could_offer(&self, name: &str) -> bool {
        name.starts_with(&self.prefix) && portable_name(name) == name
    }

    /// Sorted by name, so that a server that shuffles its list does not spoil the prompt cache.
    pub fn offer(&self, listed: &[Listed], lease: &Arc<Lease>) -> Vec<Arc<dyn Tool>> {
        let is_included = |tool: &&Listed| self.included.as_ref().is_none_or(|included| included.is_match(&tool.name));
        let mut wanted: Vec<_> =
            listed.iter().filter(is_included).filter(|t| !self.excluded.is_match(&t.name)).collect();
        wanted.sort_by_key(|tool| &tool.name);
        wanted.dedup_by_key(|tool| &tool.name);

        // A tool whose name needs no change keeps it, since approval rules go by name.
        let full_name = |tool: &Listed| format!("{}{}", self.prefix, tool.name);
        let mut taken: HashSet<_> = wanted.iter().map(|tool| full_name(tool)).collect();
        let tools = wanted.into_iter().map(|tool| {
            let full = full_name(tool);
            let mut name = portable_name(&full).into_owned();
            if name != full && !taken.insert(name.clone()) {
                name = portable_name(&format!("{name}_{}", digest(&full, 8))).into_owned();
            }
            let mut parameters = tool.parameters.clone().into();
            drop_lookarounds(&mut parameters);
            Arc::new(McpTool {
                spec: ToolSpec::new(name, &tool.description, parameters),
                name_at_server: tool.name.clone(),
                effect: self.on_unknown.effect(self.idempotent.is_match(&tool.name)),
                serial: self.serial,
                lease: lease.clone(),
                large_results: self.large_results.clone(),
            }) as Arc<dyn Tool>
        });
        tools.collect()
    }
}

/// Our checks of arguments take linear time and so cannot look around. The server checks these itself.
fn drop_lookarounds(schema: &mut Value) {
    let looks_around = |pattern: &str| ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|mark| pattern.contains(mark));
    match schema {
        Value::Object(fields) => {
            fields.retain(|keyword, value| keyword != "pattern" || !value.as_str().is_some_and(looks_around));
            fields.values_mut().for_each(drop_lookarounds);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_lookarounds),
        _ => {}
    }
}

struct McpTool {
    spec: ToolSpec,
    name_at_server: String,
    effect: ToolEffect,
    serial: bool,
    lease: Arc<Lease>,
    large_results: LargeResults,
}

impl McpTool {
    /// The SDK reads each result whole, so the room is taken before the call, for as much as came last time.
    async fn make_room(&self, runtime: &Runtime) -> Result<(), String> {
        let Some(bytes) = self.large_results.lock().get(&self.name_at_server).copied() else { return Ok(()) };
        runtime.reserve_memory(bytes).await;
        // The wait may have been long, and the run may no longer be this node's.
        runtime.wait_to_resend(Duration::ZERO).await.then_some(()).ok_or("the server is shutting down".to_owned())
    }

    fn note_size(&self, bytes: usize) {
        let mut large = self.large_results.lock();
        match bytes > SMALL_RESULT {
            true => large.insert(self.name_at_server.clone(), bytes),
            false => large.remove(&self.name_at_server),
        };
    }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effect(&self) -> ToolEffect {
        self.effect
    }

    fn is_serial(&self) -> bool {
        self.serial
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let not_sent = |cause| ToolError::Failed(format!("The call was not sent to its MCP server: {cause}."));
        self.make_room(runtime).await.map_err(not_sent)?;
        let result = self.lease.session().await.map_err(not_sent)?.session.call(&self.name_at_server, args).await?;
        let bytes = value_weight(&result);
        self.note_size(bytes);
        Ok(offload_if_large(bytes, || output(result)).await)
    }
}

fn output(mut result: Value) -> ToolOutput {
    let structured = result.get_mut("structuredContent").map(Value::take).filter(|value| !value.is_null());
    let blocks: Vec<_> = result["content"].as_array().into_iter().flatten().map(block).collect();
    let content = match blocks.iter().map(Content::text_of).collect::<Option<Vec<_>>>() {
        None => Content::Blocks(blocks),
        Some(texts) if texts.is_empty() => structured.as_ref().map(Value::to_string).unwrap_or_default().into(),
        Some(texts) => texts.join("\n").into(),
    };
    let artifact = structured.map(|value| json!({ "structured_content": value }));
    ToolOutput { failed: result["isError"] == true, artifact, ..ToolOutput::success(content) }
}

fn block(content: &Value) -> Value {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let media = |kind: &str, data: &Value, mime: &Value| json!({ "type": kind, "base64": data, "mime_type": mime });
    let resource = &content["resource"];
    match (content["type"].as_str(), content["text"].as_str().or(resource["text"].as_str())) {
        (_, Some(given)) => text(given),
        (Some(kind @ ("image" | "audio")), _) => media(kind, &content["data"], &content["mimeType"]),
        (Some("resource"), _) => media("file", &resource["blob"], &resource["mimeType"]),
        // Such as a link to a resource, which reads well enough as it is.
        _ => text(&content.to_string()),
    }
}
