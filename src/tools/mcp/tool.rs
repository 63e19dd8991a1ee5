//! Turns what an MCP server lists into tools.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use async_trait::async_trait;
use globset::{Glob, GlobSet};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    McpServerOptions,
    connection::Listed,
    output::{output, output_for_program},
    pool::Lease,
    session::CallFault,
};
use crate::{
    agent::{Runtime, TokenReply, Tool, ToolEffect, ToolError, ToolOutput},
    base::{Object, value_weight},
    fairness::offload_if_large,
    files::Host,
    model::{ToolSpec, digest, portable_name},
    tools::{Faults, OnUnknown, intake::SMALL_RESULT},
};

/// A server's instructions are part of every request.
const MAX_INSTRUCTIONS_BYTES: usize = 16 << 10;

/// Which of a server's tools are offered, and as what.
pub(super) struct Catalog {
    pub prefix: String,
    /// Set if people sign in to it.
    pub connection: Option<String>,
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
            connection: options.oauth.as_ref().map(|_| server.to_owned()),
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

    /// A server's instructions as a part of the system prompt. They know its tools only by its own names for them.
    pub fn prompt(&self, server: &str, instructions: &str) -> String {
        let naming = match &*self.prefix {
            "" => String::new(),
            prefix => format!(" Here their names start with `{prefix}`."),
        };
        let instructions = instructions.trim();
        let (shown, rest) = instructions.split_at(instructions.floor_char_boundary(MAX_INSTRUCTIONS_BYTES));
        let cut = if rest.is_empty() { "" } else { "\n\n[Cut here for its length.]" };
        format!("## The MCP server `{server}`\n\nThe server says this about its tools.{naming}\n\n{shown}{cut}")
    }

    /// Sorted by name, so that a server that shuffles its list does not spoil the prompt cache.
    pub fn offer(&self, listed: &[Listed], lease: &Arc<Lease>) -> Vec<Arc<dyn Tool>> {
        let lease = Arc::new(ArcSwap::new(lease.clone()));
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
            Arc::new(McpTool {
                spec: ToolSpec::new(name, &tool.description, parameters_of(tool)),
                name_at_server: tool.name.clone(),
                effect: self.on_unknown.effect(self.idempotent.is_match(&tool.name)),
                serial: self.serial,
                connection: self.connection.clone(),
                lease: lease.clone(),
                large_results: self.large_results.clone(),
            }) as Arc<dyn Tool>
        });
        tools.collect()
    }
}

/// Arguments are always an object, whatever the server has left out or miswritten of that.
fn parameters_of(tool: &Listed) -> Value {
    let mut schema = tool.parameters.clone();
    schema.insert("type".to_owned(), "object".into());
    // PHP writes an empty map as `[]`, and Go an empty map or list as null.
    schema.retain(|keyword, value| match &**keyword {
        "properties" => value.is_object(),
        "required" => value.is_array(),
        "nullable" => false,
        _ => true,
    });
    let mut schema = schema.into();
    fit_to_our_checks(&mut schema);
    schema
}

fn fit_to_our_checks(schema: &mut Value) {
    let looks_around = |pattern: &str| ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|mark| pattern.contains(mark));
    match schema {
        Value::Object(fields) => {
            // Our checks take linear time and so cannot look around. The server checks these itself.
            fields.retain(|keyword, value| keyword != "pattern" || !value.as_str().is_some_and(looks_around));
            // OpenAPI's way to allow null, which JSON Schema does not know.
            if fields.get("nullable") == Some(&Value::Bool(true))
                && let Some(kind) = fields.get_mut("type").filter(|kind| kind.is_string() && **kind != "null")
            {
                *kind = json!([kind.take(), "null"]);
            }
            fields.values_mut().for_each(fit_to_our_checks);
        }
        Value::Array(items) => items.iter_mut().for_each(fit_to_our_checks),
        _ => {}
    }
}

struct McpTool {
    spec: ToolSpec,
    name_at_server: String,
    effect: ToolEffect,
    serial: bool,
    connection: Option<String>,
    /// Shared by the run's tools. A new token replaces it, which frees the old token's session.
    lease: Arc<ArcSwap<Lease>>,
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

    async fn send(&self, lease: Arc<Lease>, args: &Object, runtime: &Runtime) -> Result<TokenReply, ToolError> {
        let result = match lease.session().await.map_err(not_sent)?.session.call(&self.name_at_server, args).await {
            Ok(result) => result,
            Err(CallFault::Unauthorized(cause)) => return Ok(TokenReply::Unauthorized(ToolOutput::error(cause))),
            Err(CallFault::Other(error)) => return Err(error),
        };
        let bytes = value_weight(&result);
        self.note_size(bytes);
        let convert = if runtime.is_in_program() { output_for_program } else { output };
        Ok(TokenReply::Result(offload_if_large(bytes, || convert(result)).await))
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

    fn connection(&self) -> Option<&str> {
        self.connection.as_deref()
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        self.make_room(runtime).await.map_err(not_sent)?;
        let Some(connection) = &self.connection else {
            return self.send(self.lease.load_full(), args, runtime).await.map(TokenReply::output);
        };
        let send = |token| {
            let lease = Arc::new(self.lease.load().with_token(&token));
            self.lease.store(lease.clone());
            self.send(lease, args, runtime)
        };
        runtime.with_token(connection, send).await
    }
}

fn not_sent(cause: String) -> ToolError {
    ToolError::Failed(format!("The call was not sent to its MCP server: {cause}."))
}
