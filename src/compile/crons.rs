//! The crons that a config declares. What would make every firing fail is a fault here.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Registered, Registry};
use crate::{
    base::{AssistantId, CronId, Identity, Object, Owner, Tenant, Timestamp},
    config::{Config, CronOptions, Either, Faults, Located},
    domain::{Cron, RequestedWork},
    wire::{self, OnCompletion},
};

pub(super) fn compile(config: &Config, registry: &Registry, faults: &mut Faults) -> Vec<Cron> {
    config.crons.iter().filter_map(|(name, options)| cron(name, options, registry, faults)).collect()
}

fn cron(name: &str, options: &Located<CronOptions>, registry: &Registry, faults: &mut Faults) -> Option<Cron> {
    let at = |field| options.node.under(field).position();
    let input = match &options.input {
        Either::Short(text) => json!({ "messages": [{ "role": "user", "content": text }] }),
        Either::Mapping(input) => input.clone().into(),
    };
    let fields = [("assistant_id", json!(options.agent)), ("input", input), ("context", json!(options.context))];
    let payload: Object = fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    match registry.get(&options.agent) {
        Some(known) => {
            faults.accept(at("input"), check_input(known, payload.clone()));
            faults.accept(at("context"), check_context(known, &options.context));
        }
        None => faults.unknown("agent", &options.agent, registry.iter().map(|known| &*known.agent.name)),
    }
    let identity = options.owner.as_deref().map_or(Ok(Owner::local().identity()), Identity::checked);
    let identity = faults.accept(at("owner"), identity);
    let tenant = faults.accept(at("tenant"), options.tenant.as_deref().map(Tenant::checked).transpose());
    let now = Timestamp::now();
    let mut cron = Cron {
        id: CronId::declared(name),
        declared_as: Some(name.to_owned()),
        owner: Owner::new(tenant?.as_ref(), &identity?),
        claims: Object::new(),
        made_with: None,
        changed_by: None,
        assistant_id: AssistantId::built_in(&options.agent),
        thread_id: None,
        schedule: options.schedule.clone(),
        timezone: options.timezone.clone(),
        end_time: None,
        enabled: options.enabled.unwrap_or(true),
        keep_threads: options.on_run_completed != Some(OnCompletion::Delete),
        metadata: options.metadata.clone(),
        payload,
        next_run: None,
        created_at: now,
        updated_at: now,
    };
    cron.metadata.insert("cron_name".to_owned(), name.into());
    cron.next_run = faults.accept(at("schedule"), cron.next_after(now))?;
    Some(cron)
}

fn check_input(known: &Registered, payload: Object) -> Result<(), String> {
    let request = wire::read::<wire::RunCreate>(payload.into())?.into_request(None)?;
    let RequestedWork::Input(input) = request.work else { return Err("give it a message".to_owned()) };
    // A client's unknown keys are dropped, but here one is a misspelling.
    input.keys.into_iter().try_for_each(|(key, value)| known.agent.state_keys.change(&key, value).map(drop))
}

fn check_context(known: &Arc<Registered>, context: &Object) -> Result<(), String> {
    known.for_context(context)?;
    let checked = known.agent.context_schema.iter().try_for_each(|schema| schema.check(&Value::from(context.clone())));
    checked.map_err(|fault| format!("this does not fit the `context_schema` of `{}`: {fault}", known.agent.name))
}
