//! `harnessd explain`

use std::{
    fmt::{self, Display, Formatter},
    io::{Write, stdout},
    path::Path,
};

use anyhow::anyhow;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    compile::{self, Description, Extensions, Inspection},
    config::choices,
};

/// Prints what was compiled for an agent, or for a subagent as in `lead/researcher`.
pub(super) async fn explain(
    config: Option<&Path>,
    path: &str,
    json: bool,
    extensions: &Extensions,
) -> anyhow::Result<()> {
    let (_, registry) = compile::load(config, extensions)?;
    let mut names = path.split('/');
    let mut agent = pick(names.next().unwrap_or(path), registry.iter().map(|agent| &*agent.explained).collect())?;
    for name in names {
        agent = pick(name, agent.subagents.iter().map(|subagent| &*subagent.compiled).collect())?;
    }
    let agent = agent.inspect().await;
    if json { writeln!(stdout(), "{:#}", json!(agent)) } else { write!(stdout(), "{}", AsText(agent)) }?;
    Ok(())
}

fn pick<'a>(name: &str, agents: Vec<&'a Description>) -> anyhow::Result<&'a Description> {
    let remedy = || choices(name, agents.iter().map(|agent| agent.name.as_str()));
    let found = agents.iter().find(|agent| agent.name == name);
    found.copied().ok_or_else(|| anyhow!("there is no agent named `{name}`; {}", remedy()))
}

struct AsText<'a>(Inspection<'a>);

impl Display for AsText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Inspection { compiled, on_disk } = &self.0;
        let Description { name, description, fingerprint, unavailable, design, subagents, graph, .. } = compiled;
        let facts = [
            ("agent", json!(name)),
            ("description", json!(description)),
            ("fingerprint", json!(fingerprint)),
            ("unavailable", json!(unavailable)),
            ("model", json!(design.model.name)),
            ("models", json!(design.models.iter().map(|model| &model.name).collect::<Vec<_>>())),
            ("model settings", json!(design.model.settings)),
            ("context window", json!(design.model.context_window)),
            ("provider profiles", json!(design.profiles.provider)),
            ("harness profiles", json!(design.profiles.harness)),
            ("time zone", json!(design.timezone)),
            ("backend", json!(design.backend)),
            ("skills", json!(design.skills)),
            ("memory", json!(design.memory)),
            ("state", json!(design.state)),
            ("context schema", json!(design.context_schema)),
            ("response format", json!(design.response_format)),
            ("tool execution", json!(design.tool_execution)),
            ("cache", json!(design.cache)),
            ("max depth", json!(design.max_depth)),
            ("max concurrent", json!(design.max_concurrent)),
            ("recursion limit", json!(design.recursion_limit)),
            ("outage timeout", json!(Some(compiled.outage_timeout).filter(|timeout| !timeout.0.is_zero()))),
            (
                "fixed tokens",
                json!(design.program.is_none().then(|| format!("about {} a call", design.fixed_tokens()))),
            ),
        ];
        for (label, value) in facts.map(|(label, value)| (label, brief(value))) {
            if !value.is_empty() {
                writeln!(f, "{label:18} {value}")?;
            }
        }

        let members = design
            .stack
            .iter()
            .map(|middleware| (&*middleware.name, [brief(&middleware.hooks), brief(&middleware.options)].join(" ")));
        section(f, "Stack, outermost first", members)?;
        section(f, "Tools", design.tools.iter().map(|tool| (tool.spec.name(), opening(tool.spec.description()))))?;
        section(f, "MCP servers", design.mcp_servers.keys().map(|name| (&**name, String::new())))?;
        let conditions = design.tool_conditions.iter().map(|(tool, when)| (tool, String::from(when.clone())));
        section(f, "Only when", conditions)?;
        let subagents = subagents.iter().map(|subagent| {
            let (agent, review) = (&subagent.compiled, if subagent.review { ", reviewed" } else { "" });
            let (mode, files) = (brief(subagent.mode), brief(subagent.files));
            (&*agent.name, format!("{}, {mode} conversation, {files} files{review}", agent.design.model.name))
        });
        section(f, "Subagents", subagents)?;
        let in_background = design.async_subagents.iter().map(|subagent| {
            let place = if subagent.get("url").is_some() { "another server" } else { "this server" };
            let agent = subagent["graph_id"].as_str().unwrap_or("an A2A agent");
            (subagent["name"].as_str().unwrap_or_default(), format!("{agent} on {place}"))
        });
        section(f, "Async subagents", in_background)?;
        section(f, "Skills on disk", on_disk.skills.iter().map(|skill| (&skill.name, skill.description.clone())))?;
        section(f, "Warnings", on_disk.warnings.iter().map(|warning| ("", warning.clone())))?;
        let rules = design.permissions.iter();
        let rules =
            rules.map(|rule| (brief(rule.mode), format!("{}: {}", brief(&rule.operations), brief(&rule.paths))));
        section(f, "Permissions, the first match decides", rules)?;
        let approvals = design.interrupt_on.iter().map(|(tool, options)| {
            (&**tool, options.as_ref().map_or("never asks".to_owned(), |options| brief(&options.allowed_decisions)))
        });
        section(f, "Approvals", approvals)?;
        section(f, "Prompt", design.prompt.lines().map(|line| ("", line.to_owned())))?;
        let program = design.program.iter().flat_map(|source| source.lines());
        section(f, "Program", program.map(|line| ("", line.to_owned())))?;
        let run_prompt = design.run_prompt.iter().flat_map(|text| text.lines());
        section(f, "Run prompt", run_prompt.map(|line| ("", line.to_owned())))?;
        write!(f, "\nGraph\n```mermaid\n{}```\n", graph.mermaid())
    }
}

/// Two columns under a title, or nothing if there are no rows.
fn section(f: &mut Formatter<'_>, title: &str, rows: impl Iterator<Item = (impl AsRef<str>, String)>) -> fmt::Result {
    let rows: Vec<_> = rows.collect();
    let Some(width) = rows.iter().map(|(name, _)| name.as_ref().len()).max() else { return Ok(()) };
    writeln!(f, "\n{title}")?;
    let width = if width == 0 { 0 } else { width + 2 };
    rows.iter().try_for_each(|(name, text)| {
        writeln!(
            f,
            "{}",
            format!("  {:width$}{}", name.as_ref(), if width == 0 { text } else { text.trim() }).trim_end()
        )
    })
}

/// A value on one line, without what is not set.
fn brief(value: impl Serialize) -> String {
    match json!(value) {
        Value::Null => String::new(),
        Value::String(text) => text.trim().replace('\n', " "),
        Value::Array(items) => items.iter().map(brief).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let set = fields.iter().filter_map(|(key, value)| match brief(value) {
                text if text.is_empty() => None,
                text if value.is_object() => Some(format!("{key}: {{{text}}}")),
                text if value.is_array() => Some(format!("{key}: [{text}]")),
                text => Some(format!("{key}: {text}")),
            });
            set.collect::<Vec<_>>().join(", ")
        }
        plain => plain.to_string(),
    }
}

/// The first sentence.
fn opening(text: &str) -> String {
    text.split_inclusive(". ").next().and_then(|sentence| sentence.lines().next()).unwrap_or_default().to_owned()
}
