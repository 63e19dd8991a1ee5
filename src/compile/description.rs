//! What was compiled, in a form for people. The fingerprint is made from it, and clients get it through `disclosure`.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Compiler, middleware::Parts, registry::Variant, stack::Stack};
use crate::{
    agent::{Agent, Graph, digest},
    base::{Object, Seconds},
    config::{CacheOptions, MiddlewareEntry, MiddlewareOptions, StateKeyOptions, ToolEntry, ToolExecution},
    files::{BackendOptions, Files, PermissionRule},
    middleware::{FileAccess, InterruptOptions, RunCondition, SkillSurvey, SubagentMode},
    model::ToolSpec,
    thread::Budget,
};

const FINGERPRINT_DIGITS: usize = 16;

/// What an agent was compiled to.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Agent")]
pub(crate) struct Description {
    pub name: String,
    pub description: Option<String>,
    /// A digest of all that shapes its behaviour.
    pub fingerprint: String,
    /// Why it cannot run, such as a key that is not set.
    pub unavailable: Option<String>,
    /// Whether its prompts and rules are left empty, because they are for admins.
    pub details_hidden: bool,
    #[serde(flatten)]
    pub design: Design,
    /// Seconds for which a provider's outage is waited out. It changes no request, so it is not in the fingerprint.
    pub outage_timeout: Seconds,
    pub subagents: Vec<SubagentDesign>,
    #[serde(serialize_with = "with_mermaid")]
    #[schemars(with = "DrawnGraph<'static>")]
    pub graph: Graph,
    #[serde(skip)]
    files: Arc<Files>,
}

/// What an agent was compiled to, and what it would find on disk just now.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AgentInspection")]
pub(crate) struct Inspection<'a> {
    #[serde(flatten)]
    pub compiled: &'a Description,
    pub on_disk: SkillSurvey,
}

/// All that shapes an agent's behaviour, apart from its subagents.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Design {
    pub model: ModelDesign,
    /// Those that a run may pick with `context.model`, its own first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<VariantDesign>,
    pub profiles: Profiles,
    pub stack: Vec<MiddlewareDesign>,
    pub tools: Vec<ToolDesign>,
    /// Those that the model must search for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hidden_tools: Vec<ToolDesign>,
    pub mcp_servers: Object,
    /// The `when` of each entry of its `tools` that has one.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub tool_conditions: IndexMap<String, RunCondition>,
    /// Whether a run may bring tools of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub client_tools: bool,
    pub async_subagents: Vec<Value>,
    pub backend: BackendOptions,
    pub permissions: Vec<PermissionRule>,
    pub interrupt_on: IndexMap<String, Option<InterruptOptions>>,
    pub skills: Vec<String>,
    pub memory: Vec<String>,
    pub state: IndexMap<String, StateKeyOptions>,
    pub context_schema: Option<Object>,
    pub response_format: Option<Object>,
    pub tool_execution: ToolExecution,
    pub cache: Option<CacheOptions>,
    pub recursion_limit: u32,
    pub budget: Option<Budget>,
    pub max_depth: u8,
    pub max_concurrent: usize,
    pub prompt: Arc<str>,
    /// A workflow's source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<Arc<str>>,
    /// Before it is filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct VariantDesign {
    /// As `provider:model`.
    pub name: String,
    /// Of the agent on this model.
    pub fingerprint: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ModelDesign {
    /// As `provider:model`.
    pub name: String,
    pub context_window: Option<u64>,
    pub settings: Value,
    pub provider: Value,
}

/// The keys of the profiles that applied, the later on top.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Profiles {
    pub provider: Vec<String>,
    pub harness: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RingDesign")]
pub(crate) struct MiddlewareDesign {
    pub name: String,
    pub hooks: Vec<&'static str>,
    pub options: Value,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ToolDesign {
    #[serde(flatten, serialize_with = "as_offered")]
    #[schemars(with = "OfferedTool<'static>")]
    pub spec: Arc<ToolSpec>,
    /// How a tool that the config declares is called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared: Option<Value>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct SubagentDesign {
    /// The agent that it reuses.
    pub agent: Option<String>,
    pub mode: SubagentMode,
    pub files: FileAccess,
    pub review: bool,
    #[serde(skip)]
    pub built: Arc<Agent>,
    #[serde(flatten)]
    pub compiled: Arc<Description>,
}

impl Description {
    pub(super) fn new(
        compiler: &Compiler<'_>,
        agent: &Agent,
        parts: &Parts<'_>,
        stack: &Stack,
        variants: &[Variant],
    ) -> Self {
        let (design, subagents) = (Design::new(compiler, agent, parts, stack, variants), parts.team.designs.clone());
        let below: Vec<_> = subagents.iter().map(|s| (s.mode, s.files, s.review, &s.compiled.fingerprint)).collect();
        let mut fingerprint = digest(&(&design, below));
        fingerprint.truncate(FINGERPRINT_DIGITS);
        Self {
            name: agent.name.clone(),
            description: parts.plan.own.description.clone(),
            fingerprint,
            unavailable: parts.model.unavailable.clone(),
            details_hidden: false,
            design,
            outage_timeout: Seconds(agent.outage_timeout),
            subagents,
            graph: Graph::of(agent),
            files: parts.plan.files.clone(),
        }
    }

    pub async fn inspect(&self) -> Inspection<'_> {
        Inspection { compiled: self, on_disk: SkillSurvey::of(&self.name, &self.files, &self.design.skills).await }
    }

    /// This agent, and its subagents at every depth.
    pub fn with_subagents(&self) -> Vec<&Self> {
        [self]
            .into_iter()
            .chain(self.subagents.iter().flat_map(|subagent| subagent.compiled.with_subagents()))
            .collect()
    }
}

impl Design {
    /// What the fixed prompt and the tools add to every request, at four characters a token.
    pub fn fixed_tokens(&self) -> usize {
        let tools = self.tools.iter().map(|tool| &tool.spec);
        let texts = tools.flat_map(|spec| [spec.name(), spec.description(), spec.parameters_json().get()]);
        texts.chain([&*self.prompt]).map(|text| text.chars().count()).sum::<usize>().div_ceil(4)
    }

    fn new(compiler: &Compiler<'_>, agent: &Agent, parts: &Parts<'_>, stack: &Stack, variants: &[Variant]) -> Self {
        let (Parts { plan, model, profile, approvals, .. }, config) = (parts, compiler.config);
        let models = variants.iter().map(|Variant { compiled, .. }| VariantDesign {
            name: compiled.explained.design.model.name.clone(),
            fingerprint: compiled.explained.fingerprint.clone(),
        });
        let members = stack.0.iter().map(|(entry, middleware)| MiddlewareDesign {
            name: middleware.name.clone(),
            hooks: middleware.inner.hooks().iter().map(|hook| hook.name()).collect(),
            options: options_of(entry),
        });
        let listed = plan.own.tools.as_deref().unwrap_or_default();
        let tool = |spec: &Arc<ToolSpec>| {
            let entry = listed.iter().map(ToolEntry::name).find(|entry| compiler.catalog.has(entry, spec.name()));
            let options = config.tools.get(entry.as_ref().map_or(spec.name(), |entry| entry));
            let declared = options.map(|options| without(&["description", "parameters"], options));
            ToolDesign { spec: spec.clone(), declared }
        };
        let names = listed.iter().map(|entry| entry.name().value);
        let servers = names.filter_map(|name| Some((name.clone(), without(&[], config.mcp_servers.get(&name)?))));
        let conditions = listed.iter().filter_map(|entry| Some((entry.name().value, entry.condition()?.clone())));
        Self {
            model: ModelDesign {
                name: model.spec.to_string(),
                context_window: model.model.info().context_window,
                settings: without(&[], &model.settings),
                provider: without(&[], config.providers.get(&model.spec.provider)),
            },
            models: models.collect(),
            profiles: Profiles { provider: model.profiles.clone(), harness: profile.keys.clone() },
            stack: members.collect(),
            tools: agent.tools.offered().map(tool).collect(),
            hidden_tools: agent.tools.hidden().map(tool).collect(),
            mcp_servers: servers.collect(),
            tool_conditions: conditions.collect(),
            client_tools: agent.takes_client_tools,
            async_subagents: plan.async_subagents().iter().map(|options| without(&[], options)).collect(),
            backend: plan.backend.value.clone(),
            permissions: plan.own.permissions.iter().flat_map(|rules| rules.value.clone()).collect(),
            interrupt_on: approvals.interrupt_on.clone(),
            skills: plan.skills().to_vec(),
            memory: plan.memory().to_vec(),
            state: plan
                .inherited
                .main
                .state
                .iter()
                .map(|(name, key)| (name.value.clone(), key.value.clone()))
                .collect(),
            context_schema: plan.inherited.main.context_schema.as_ref().map(|schema| schema.value.clone()),
            response_format: plan.own.response_format.as_ref().map(|schema| schema.value.clone()),
            tool_execution: plan.own.tool_execution.unwrap_or_default(),
            cache: plan.own.cache,
            recursion_limit: agent.recursion_limit,
            budget: agent.budget,
            max_depth: plan.depth_left,
            max_concurrent: plan.max_concurrent,
            prompt: agent.prompt.clone(),
            program: agent.workflow.clone(),
            run_prompt: plan.own.run_prompt.as_ref().map(|prompt| prompt.text.clone()),
            timezone: plan.own.timezone.as_ref().map(|zone| zone.value.clone()),
        }
    }
}

fn options_of(entry: &MiddlewareEntry) -> Value {
    let mut options =
        json!(entry).as_object().and_then(|tagged| tagged.values().next()).map_or(json!({}), Value::clone);
    // A script is not shown, since it may hold a secret, but a change to it is a change to the agent.
    if let MiddlewareOptions::Script(script) = &entry.value {
        options["digest"] = digest(&script.text(entry.position().folder()).ok())[..FINGERPRINT_DIGITS].into();
    }
    options
}

/// The options that are set, other than those named.
fn without(shown_elsewhere: &[&str], options: impl Serialize) -> Value {
    let Ok(Value::Object(mut options)) = serde_json::to_value(options) else { return json!({}) };
    options.retain(|key, value| !shown_elsewhere.contains(&key.as_str()) && !value.is_null() && *value != json!({}));
    options.into()
}

#[derive(Serialize, JsonSchema)]
struct OfferedTool<'a> {
    name: &'a str,
    description: &'a str,
    /// The JSON Schema of its arguments.
    parameters: &'a Value,
}

fn as_offered<S: Serializer>(spec: &ToolSpec, out: S) -> Result<S::Ok, S::Error> {
    OfferedTool { name: spec.name(), description: spec.description(), parameters: spec.parameters() }.serialize(out)
}

#[derive(Serialize, JsonSchema)]
struct DrawnGraph<'a> {
    #[serde(flatten)]
    graph: &'a Graph,
    /// The same, as a Mermaid flowchart.
    mermaid: String,
}

fn with_mermaid<S: Serializer>(graph: &Graph, out: S) -> Result<S::Ok, S::Error> {
    DrawnGraph { graph, mermaid: graph.mermaid() }.serialize(out)
}
