//! `harnessd check`

use std::{
    collections::BTreeSet,
    io::{Write, stdout},
    path::Path,
    process::ExitCode,
};

use anyhow::Context;

use crate::{
    compile::{self, Description, Extensions, Registry, ResolvedModel},
    config::Config,
    engine::Secrets,
    history::Journals,
    model,
    service::{Catalog, Deploy},
    store::Store,
};

/// Compiles the config and lists its agents. The error holds every fault.
pub(super) async fn check(
    config: Option<&Path>,
    database: Option<&str>,
    live: bool,
    extensions: &Extensions,
) -> anyhow::Result<ExitCode> {
    let (loaded, registry) = compile::load(config, extensions)?;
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
    for (at, variable) in &loaded.expansions.in_prompts {
        let risk = "which any user may get to see; keep secrets out of those";
        writeln!(out, "{at}: warning: the variable `{variable}` is expanded into a prompt or a description, {risk}")?;
    }
    for (at, warning) in &loaded.warnings {
        writeln!(out, "{at}: warning: {warning}")?;
    }
    if let Some(warning) = loaded.webhooks.secret_warning() {
        writeln!(out, "webhooks: warning: {warning}")?;
    }
    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    for ResolvedModel { spec, settings, .. } in &registry.models {
        for warning in model::warnings(spec, settings, today) {
            writeln!(out, "{spec}: warning: {warning}")?;
        }
    }
    let calls_work = !live || super::live::check(&loaded, &registry).await?;
    let work_is_safe = match database {
        Some(url) => list_impacts(url, loaded, registry).await?,
        None => true,
    };
    Ok(if calls_work && work_is_safe { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says whether all the work in the database could go on.
async fn list_impacts(url: &str, config: Config, mut registry: Registry) -> anyhow::Result<bool> {
    super::access::add_admin_key(&mut registry.key_holders);
    let key = super::access::secret_variable("HARNESSD_SECRET_KEY");
    let secrets = Secrets::new(&registry, key.as_deref()).map_err(anyhow::Error::msg)?;
    let store = Store::inspect(url, &config.database).await?;
    let catalog = Catalog {
        store: store.clone(),
        journals: Journals::new(store.clone(), config.runs.cache_mb),
        registry: arc_swap::ArcSwap::from_pointee(registry).into(),
        secrets: secrets.into(),
        limits: config.limits,
        webhooks: config.webhooks,
    };
    let impacts = Deploy { catalog: &catalog }.impacts().await.map_err(|error| anyhow::anyhow!("{}", error.cause()));
    let needs_migration = store.needs_migration().await;
    store.close().await;
    let impacts = impacts.context("cannot read the database as one of harnessd's")?;
    let mut out = stdout().lock();
    if needs_migration? {
        writeln!(out, "\nThis release will migrate the database. Back it up, and stop the older nodes first.")?;
    } else {
        writeln!(out, "\nThe database needs no migration.")?;
    }
    for impact in &impacts {
        writeln!(out, "\n{}, of {}", impact.subject, impact.owner)?;
        impact.effects.iter().try_for_each(|effect| writeln!(out, "  {effect}"))?;
    }
    let broken = impacts.iter().filter(|impact| impact.breaks()).count();
    match impacts.len() {
        0 => writeln!(out, "\nNothing in the database is affected.")?,
        affected => writeln!(out, "\n{affected} affected, of which {broken} would break.")?,
    }
    Ok(broken == 0)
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
