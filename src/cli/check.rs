//! `harnessd check`

use std::{
    collections::BTreeSet,
    io::{Write, stdout},
    path::Path,
};

use crate::compile::{self, Description, Extensions};

/// Compiles the config and lists its agents. The error holds every fault.
pub(super) async fn check(config: Option<&Path>, extensions: &Extensions) -> anyhow::Result<()> {
    let (_, registry) = compile::load(config, extensions)?;
    let mut out = stdout();
    match config {
        Some(path) => writeln!(out, "{} has no faults.", path.display())?,
        None => writeln!(out, "No config was given, so these are the built-in agents.")?,
    }
    let width = registry.iter().map(|registered| registered.agent.name.len()).max().unwrap_or(0);
    for agent in registry.iter().map(|registered| &registered.explained) {
        writeln!(out, "  {:width$}  {}  {}", agent.name, agent.fingerprint, agent.design.model.name)?;
        if let Some(reason) = &agent.unavailable {
            writeln!(out, "  {:width$}  unavailable: {reason}", "")?;
        }
        for warning in warnings(agent).await {
            writeln!(out, "  {:width$}  warning: {warning}", "")?;
        }
    }
    Ok(())
}

/// What does not keep an agent from running, but will disappoint.
async fn warnings(agent: &Description) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    for member in agent.with_subagents() {
        warnings.extend(member.inspect().await.on_disk.warnings);
        let own_reason = member.unavailable.as_ref().filter(|_| member.unavailable != agent.unavailable);
        warnings.extend(own_reason.map(|reason| format!("the subagent `{}` is unavailable: {reason}", member.name)));
    }
    warnings
}
