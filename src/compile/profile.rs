//! Stage two: how an agent behaves on its model.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Compiler, model::profile_keys};
use crate::{
    config::{
        Config, FieldFaults, GeneralPurposeOptions, HarnessProfile, Located, MiddlewareEntry, Position, choices,
        middleware_key,
    },
    model::ModelSpec,
};

const CLAUDE_SUFFIX: &str = "Make tool calls that do not depend on each other in one reply. Read a file before you \
     say anything about what it holds. After each result, consider what it means before you take the next step.";

const CODEX_SUFFIX: &str = "Work on until the task is done, and ask only when you are blocked. Decide which files \
     you need and read them in one reply. Before you finish, complete or remove every todo.";

/// The built-in harness profiles, which set only a suffix.
const SUFFIXES: [(&str, &str); 6] = [
    ("anthropic:claude-haiku-4-5", CLAUDE_SUFFIX),
    ("anthropic:claude-sonnet-4-6", CLAUDE_SUFFIX),
    ("anthropic:claude-opus-4-7", CLAUDE_SUFFIX),
    ("openai:gpt-5.1-codex", CODEX_SUFFIX),
    ("openai:gpt-5.2-codex", CODEX_SUFFIX),
    ("openai:gpt-5.3-codex", CODEX_SUFFIX),
];

/// Middleware that no profile may exclude, each with what to do instead.
const PROTECTED: [(&str, &str); 3] = [
    ("FilesystemMiddleware", "to hide its tools, list them under `excluded_tools`"),
    ("SubAgentMiddleware", "to hide `task`, list it under `excluded_tools`"),
    ("HumanInTheLoopMiddleware", "to do without approvals, change the agent's `interrupt_on` and `permissions`"),
];

/// All the harness profiles that apply to one model, merged.
#[derive(Default)]
pub(super) struct Profile {
    pub keys: Vec<String>,
    pub base: Option<String>,
    pub suffix: Option<String>,
    pub descriptions: HashMap<String, String>,
    pub excluded_tools: BTreeSet<String>,
    pub excluded_middleware: Vec<Located<String>>,
    pub extra_middleware: Vec<MiddlewareEntry>,
    pub general_purpose: GeneralPurposeOptions,
}

pub(super) fn look_up(config: &Config, spec: &ModelSpec) -> Profile {
    let mut profile = Profile::default();
    for key in profile_keys(spec) {
        if let Some((_, suffix)) = SUFFIXES.iter().find(|(model, _)| *model == key) {
            profile.merge(&key, &HarnessProfile { system_prompt_suffix: Some((*suffix).into()), ..Default::default() });
        }
        config.harness_profiles.all(&key).for_each(|over| profile.merge(&key, over));
    }
    profile.keys.dedup();
    profile
}

impl Profile {
    fn merge(&mut self, key: &str, over: &HarnessProfile) {
        fn later<T: Clone>(setting: &mut Option<T>, over: &Option<T>) {
            *setting = over.clone().or(setting.take());
        }

        self.keys.push(key.to_owned());
        later(&mut self.base, &over.base_system_prompt);
        later(&mut self.suffix, &over.system_prompt_suffix);
        later(&mut self.general_purpose.enabled, &over.general_purpose_subagent.enabled);
        later(&mut self.general_purpose.description, &over.general_purpose_subagent.description);
        later(&mut self.general_purpose.system_prompt, &over.general_purpose_subagent.system_prompt);
        let descriptions = over.tool_description_overrides.iter();
        self.descriptions.extend(descriptions.map(|(tool, text)| (tool.value.clone(), text.value.clone())));
        self.excluded_tools.extend(over.excluded_tools.iter().map(|tool| tool.value.clone()));
        self.excluded_middleware.extend(over.excluded_middleware.iter().cloned());
        for entry in &over.extra_middleware {
            match self.extra_middleware.iter_mut().find(|earlier| earlier.name() == entry.name()) {
                Some(earlier) => *earlier = entry.clone(),
                None => self.extra_middleware.push(entry.clone()),
            }
        }
    }
}

/// For each entry of `excluded_middleware` that applied to an agent, the middleware that it was tried on.
/// One agent of many that lacks the middleware is no fault, so they are judged only at the end.
#[derive(Default)]
pub(super) struct Exclusions(BTreeMap<Position, BTreeSet<String>>);

impl Exclusions {
    pub fn removes(&mut self, profile: &Profile, middleware: &str) -> bool {
        for exclusion in &profile.excluded_middleware {
            self.0.entry(exclusion.position().clone()).or_default().insert(middleware.to_owned());
        }
        profile.excluded_middleware.iter().any(|exclusion| middleware_key(exclusion) == middleware_key(middleware))
    }
}

/// Checks both registries, once every agent is compiled.
pub(super) fn check(compiler: &mut Compiler<'_>) {
    let config = compiler.config;
    for (key, profile) in config.provider_profiles.iter() {
        check_key(compiler, key);
        let settings = &profile.init_kwargs;
        settings.faults().report(&settings.node, &mut compiler.faults);
        if settings.name.is_some() {
            let message = "a profile cannot choose the model; put its name in the profile's key";
            compiler.faults.add(settings.node.under("name").position(), message);
        }
    }
    for (key, profile) in config.harness_profiles.iter() {
        check_key(compiler, key);
        let described = profile.tool_description_overrides.iter().map(|(tool, _)| tool);
        profile.excluded_tools.iter().chain(described).for_each(|tool| compiler.catalog.mention(tool));
        profile.excluded_middleware.iter().for_each(|exclusion| check_exclusion(compiler, exclusion));
    }
}

fn check_key(compiler: &mut Compiler<'_>, key: &Located<String>) {
    let registered = compiler.extensions.models.values().map(|model| model.info().provider.as_str());
    let providers: Vec<_> = compiler.providers.names().chain(registered).collect();
    let halves: Vec<_> = key.splitn(2, ':').collect();
    if halves.iter().any(|half| half.is_empty() || half.trim() != *half) {
        let message = format!("`{key}` is not a profile's key; write `provider` or `provider:model`, without spaces");
        compiler.faults.add(key.position(), message);
    } else if !providers.contains(&halves[0]) {
        compiler.faults.unknown("provider", &key.with(halves[0].to_owned()), providers);
    }
}

fn check_exclusion(compiler: &mut Compiler<'_>, name: &Located<String>) {
    let is_named = |middleware: &str| middleware_key(middleware) == middleware_key(name);
    if let Some((middleware, remedy)) = PROTECTED.iter().find(|(middleware, _)| is_named(middleware)) {
        compiler.faults.add(name.position(), format!("`{middleware}` cannot be excluded; {remedy}"));
    } else if let Some(names) = compiler.exclusions.0.get(name.position())
        && !names.iter().any(|middleware| is_named(middleware))
    {
        let remedy = choices(&format!("{}Middleware", middleware_key(name)), names.iter().map(String::as_str));
        compiler.faults.add(name.position(), format!("no agent with this profile has `{name}` in its stack; {remedy}"));
    }
}
