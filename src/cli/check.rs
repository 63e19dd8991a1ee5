//! `harnessd check`

use std::{
    io::{Write, stdout},
    path::Path,
};

use crate::compile::{self, Extensions};

/// Compiles the config and lists its agents. The error holds every fault.
pub(super) fn check(config: Option<&Path>, extensions: &Extensions) -> anyhow::Result<()> {
    let (_, registry) = compile::load(config, extensions)?;
    let mut out = stdout().lock();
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
    }
    Ok(())
}
