//! What a config would do to the work that a database holds. It only reads.

use std::{fmt, sync::Arc};

use super::{
    Catalog, Result,
    catalog::{AgentFault, ContextFault},
    error::if_found,
};
use crate::{
    agent::{Agent, Schema},
    base::{Namespace, Object, Owner},
    compile::{Description, Registered},
    domain::{
        Assistant, AssistantSettings, ClientToolSpec, Cron, Page, Run, RunSpec, RunStatus, Scope, Thread, ThreadQuery,
        ThreadStatus, WaitRecord,
    },
    thread::{Ending, ThreadState, Wait, WaitKind},
};

/// How one thread, assistant or cron would be affected.
pub(crate) struct Impact {
    pub subject: String,
    pub owner: Owner,
    pub effects: Vec<Consequence>,
}

pub(crate) enum Consequence {
    /// Some work would fail or be lost.
    Breaks(String),
    Changes(String),
}

use Consequence::{Breaks, Changes};

impl Impact {
    pub fn breaks(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect, Breaks(_)))
    }
}

impl fmt::Display for Consequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Breaks(how) => write!(f, "breaks: {how}"),
            Changes(how) => write!(f, "changes: {how}"),
        }
    }
}

/// A config that is about to be served from a database.
pub(crate) struct Deploy<'a> {
    pub catalog: &'a Catalog,
}

impl Deploy<'_> {
    pub async fn impacts(&self) -> Result<Vec<Impact>> {
        let (scope, mut impacts) = (Scope::system(), Vec::new());
        let mut note = |subject, owner: &Owner, effects: Vec<_>| {
            impacts.extend((!effects.is_empty()).then(|| Impact { subject, owner: owner.clone(), effects }));
        };
        for run in self.catalog.store.active_runs(&scope, None, Page::ALL).await? {
            let stage = if run.status == RunStatus::Pending { "queued" } else { "running" };
            note(format!("thread {}, {stage} run {}", run.thread_id, run.id), &run.owner, self.on_run(&run).await?);
        }
        let stopped = ThreadQuery { status: Some(ThreadStatus::Interrupted), ..ThreadQuery::default() };
        for thread in self.catalog.store.search_threads(&scope, &stopped, Page::ALL).await? {
            note(format!("thread {}, paused", thread.id), &thread.owner, self.on_paused(&thread).await?);
        }
        // A database that this release has yet to migrate has no kept calls, nor the column that marks them.
        let store = &self.catalog.store;
        for id in if store.needs_migration().await? { Vec::new() } else { store.kept_waits().await? } {
            let Some((kept, spec)) = if_found(store.wait_with_spec(&id).await)? else { continue };
            let subject = format!("thread {}, kept {} {id}", kept.thread_id, kept.wait.kind().noun());
            note(subject, &kept.owner, self.on_kept(&kept, &spec).await?);
        }
        for Assistant { id, owner, settings, .. } in &self.catalog.store.assistants(&scope).await?.all().await? {
            note(format!("assistant {id} ({:?})", settings.name), owner, self.on_assistant(settings));
        }
        let crons = self.catalog.store.crons(&scope).await?.all().await?;
        // The config's own are replaced when it is deployed.
        for cron in crons.iter().filter(|cron| cron.declared_as.is_none() && cron.enabled && cron.next_run.is_some()) {
            note(format!("cron {} ({})", cron.id, cron.schedule), &cron.owner, self.on_cron(cron).await?);
        }
        Ok(impacts)
    }

    fn agent(&self, name: &str, context: &Object) -> Result<Arc<Registered>, String> {
        self.catalog.runnable(&Scope::system(), name, context).map_err(|fault| match fault {
            AgentFault::NoSuchModel(refusal) => refusal,
            AgentFault::Unknown => format!("there is no agent `{name}`"),
            AgentFault::Unavailable(reason) => format!("`{name}` is unavailable ({reason})"),
        })
    }

    /// It is planned as its next firing will be.
    async fn on_cron(&self, cron: &Cron) -> Result<Vec<Consequence>> {
        if self.catalog.registry().key_holders.stops(cron) {
            return Ok(vec![Changes("the key that made it is gone, so it is disabled".to_owned())]);
        }
        match self.catalog.plan_firing(cron).await {
            Ok(_) => Ok(Vec::new()),
            Err(error) if error.is_outage() => Err(error),
            Err(refusal) => Ok(vec![Breaks(format!("{}; so it is skipped", refusal.cause()))]),
        }
    }

    async fn on_run(&self, run: &Run) -> Result<Vec<Consequence>> {
        let known = match self.agent(&run.spec.agent, &run.spec.context) {
            Ok(known) => known,
            Err(why) => return Ok(vec![Breaks(format!("{why}, so the run fails"))]),
        };
        let mut effects = self.on_spec(&known, &run.spec, run.fingerprint.as_deref());
        if run.status == RunStatus::Running && !effects.is_empty() {
            let Some(thread) = if_found(self.catalog.store.thread(&Scope::of(run.owner.clone()), run.thread_id).await)?
            else {
                return Ok(Vec::new());
            };
            effects.extend(on_calls(&known, &*self.catalog.state(&thread).await?, Namespace::ROOT, &run.spec.tools));
        }
        Ok(effects)
    }

    async fn on_paused(&self, thread: &Thread) -> Result<Vec<Consequence>> {
        let run = self.catalog.store.latest_run(thread.key).await?.map(|latest| latest.run);
        let by_run = run.as_ref().map(|run| {
            self.agent(&run.spec.agent, &run.spec.context)
                .map(|known| self.on_spec(&known, &run.spec, run.fingerprint.as_deref()))
        });
        // Most threads are done with here, without reading their journals.
        if by_run.as_ref().is_some_and(|effects| effects.as_ref().is_ok_and(Vec::is_empty)) {
            return Ok(Vec::new());
        }
        let state = self.catalog.state(thread).await?;
        let waits = state.is_held_up() || run.as_ref().is_some_and(|run| run.ending == Some(Ending::Paused));
        let Some(header) = state.run.as_ref().filter(|_| waits) else { return Ok(Vec::new()) };
        let run_tools = run.as_ref().map_or(&[][..], |run| &run.spec.tools);
        let context = run.as_ref().map(|run| run.spec.context.clone()).unwrap_or_default();
        Ok(match self.agent(&header.agent, &context) {
            Ok(known) => by_run
                .into_iter()
                .flatten()
                .flatten()
                .chain(on_calls(&known, &state, Namespace::ROOT, run_tools))
                .collect(),
            Err(why) => vec![Breaks(format!("{why}, so it cannot be resumed"))],
        })
    }

    async fn on_kept(&self, kept: &WaitRecord, spec: &RunSpec) -> Result<Vec<Consequence>> {
        let known = match self.agent(&spec.agent, &spec.context) {
            Ok(known) => known,
            Err(why) => return Ok(vec![Breaks(format!("{why}, so the call cannot finish"))]),
        };
        let Some(thread) = if_found(self.catalog.store.thread(&Scope::of(kept.owner.clone()), kept.thread_id).await)?
        else {
            return Ok(Vec::new());
        };
        let state = self.catalog.state(&thread).await?;
        let asker = state.waits().find(|(_, wait)| wait.id == kept.wait.id).map(|(asker, _)| asker);
        let step = asker.and_then(|asker| state.kept_step_of(asker));
        let on_calls = step.into_iter().flat_map(|step| on_calls(&known, &state, step, &spec.tools));
        Ok(self.on_spec(&known, spec, None).into_iter().chain(on_calls).collect())
    }

    fn on_spec(&self, known: &Registered, spec: &RunSpec, fingerprint: Option<&str>) -> Vec<Consequence> {
        // A run has the fingerprint that covers all of its agent's models.
        let registry = self.catalog.registry();
        let Agent { name, fingerprint: new, .. } = &*registry.get(&spec.agent).map_or(known, Arc::as_ref).agent;
        let changed = fingerprint.filter(|old| old != new).map(|old| format!("`{name}` goes from {old} to {new}"));
        // Even without a schema, since a worker opens every run's context.
        if let Err(error) = self.catalog.opened(&spec.context) {
            return vec![Breaks(error.to_string())];
        }
        let misfit = self.catalog.check_context(known.agent.context_schema.as_ref(), &spec.context).err();
        let misfit = misfit.map(|fault| format!("{}, but is used as it is", describe(fault)));
        let unsent = self.catalog.check_webhook(spec).err().map(Breaks);
        changed.into_iter().chain(misfit).map(Changes).chain(unsent).collect()
    }

    fn on_assistant(&self, settings: &AssistantSettings) -> Vec<Consequence> {
        let checked = self.agent(&settings.agent, &settings.context).and_then(|known| {
            let Some(schema) = &known.agent.context_schema else { return Ok(()) };
            // A run can add the fields that its assistant lacks.
            let mut partial = (**schema.source()).clone();
            partial.as_object_mut().map(|keywords| keywords.shift_remove("required"));
            self.catalog.check_context(Some(&Schema::new(partial)?), &settings.context).map_err(describe)
        });
        checked.err().map(|why| Breaks(format!("{why}, so its runs are refused"))).into_iter().collect()
    }
}

fn describe(fault: ContextFault) -> String {
    match fault {
        ContextFault::Sealed(error) => error.to_string(),
        ContextFault::Misfit(fault) => format!("its context does not fit the schema ({fault})"),
    }
}

/// What becomes of the calls that have no result yet, in subagents and programs too. `step` is the main agent's, or a kept one.
fn on_calls(
    known: &Registered,
    state: &ThreadState,
    step: Namespace,
    run_tools: &[ClientToolSpec],
) -> Vec<Consequence> {
    let mut effects = Vec::new();
    let mut agents: Vec<(Namespace, &Agent, &Description)> = vec![(step, &known.agent, &known.explained)];
    while let Some((namespace, agent, description)) = agents.pop() {
        let workflow = state.agent(&namespace).and_then(|own| own.workflow);
        agents.extend(workflow.map(|key| (namespace.child(key), agent, description)));
        let Some((own, open)) = state.agent(&namespace).and_then(|own| Some((own, own.open.as_ref()?))) else {
            continue;
        };
        for (index, call) in open.unanswered().filter(|(_, call)| call.malformed.is_none()) {
            let (tool, below) = (&call.name, namespace.child(open.key_of(index)));
            let was_asked = own.waits.iter().any(|wait| wait.holds(index))
                || own.rulings.iter().any(|ruling| ruling.request.call == Some(index));
            let kind = own.waits.iter().find(|wait| wait.holds(index)).map(Wait::kind);
            let is_brought = agent.takes_client_tools && run_tools.iter().any(|brought| brought.name == *tool);
            // What is posted to a callback is the result, whatever has become of its tool.
            if kind == Some(WaitKind::Callback) || is_brought && agent.tools.spec(tool).is_none() {
                continue;
            }
            let awaits_outcome = kind.is_some_and(|kind| !matches!(kind, WaitKind::Approval | WaitKind::Authorization));
            if awaits_outcome && agent.tools.get(tool).is_some_and(|tool| !tool.effect().allows_waiting()) {
                effects
                    .push(Breaks(format!("`{tool}` no longer waits, so the waiting call is sent and its answer lost")));
            } else if let Some(name) = state.agent(&below).and_then(|subagent| subagent.name.as_ref()) {
                match description.subagents.iter().find(|subagent| subagent.compiled.name == *name) {
                    Some(subagent) => agents.push((below, &subagent.built, &subagent.compiled)),
                    None => effects.push(Breaks(format!("there is no subagent `{name}`, so its work is dropped"))),
                }
            } else if state.is_program(&below) && agent.tools.spec(tool).is_some() {
                agents.push((below, agent, description));
            } else if agent.tools.spec(tool).is_none() {
                effects.push(match description.design.mcp_servers.is_empty() {
                    true => Breaks(format!("`{}` has no tool `{tool}`, so the waiting call cannot run", agent.name)),
                    false => Changes(format!("the waiting call of `{tool}` runs only if an MCP server offers it")),
                });
            } else if agent.tools.check(call).is_err() {
                effects.push(Breaks(format!(
                    "the waiting call of `{tool}` does not fit its parameters, so it cannot run"
                )));
            } else if !was_asked && description.design.interrupt_on.get(tool).is_some_and(Option::is_some) {
                effects.push(Changes(format!("the waiting call of `{tool}` may need an approval of its own")));
            }
        }
    }
    effects
}
