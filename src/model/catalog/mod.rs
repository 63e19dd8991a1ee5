//! What is known of well-known models. Such tables go stale, so every fact here yields to the config.

mod family;
mod table;
mod warnings;

pub(super) use family::{Family, Line, is_claude};
use table::Listed;
pub(super) use table::Trait;
pub(crate) use warnings::warnings;

use super::{Api, MediaKind, ModelInfo, ModelOptions, ModelSpec, presets::Preset};

/// All that a model's name and the table say of it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Facts {
    pub family: Family,
    pub is_claude: bool,
    pub listed: Option<Listed>,
}

/// What a model should be able to do. `None` where nothing is known.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Abilities {
    pub sees: Option<bool>,
    pub reasons: Option<bool>,
    pub caches: Option<bool>,
}

impl Facts {
    pub fn of(spec: &ModelSpec) -> Self {
        let provider = Preset::named(&spec.provider).map_or(&*spec.provider, |preset| preset.usual_name());
        Self {
            family: Family::of(&spec.model),
            is_claude: is_claude(&spec.model),
            listed: Listed::find(provider, &spec.model),
        }
    }

    pub fn has(&self, wanted: Trait) -> bool {
        self.listed.is_some_and(|listed| listed.has(wanted))
    }

    pub fn always_thinks(&self) -> bool {
        let is_new_claude = matches!(self.family, Family::Claude(Line::Sonnet | Line::Other, at) if at >= (5, 5));
        self.has(Trait::AlwaysThinks) || is_new_claude
    }

    fn holds_to_a_schema(&self, api: Api, model: &str) -> bool {
        match (self.family, api) {
            (Family::Claude(_, version), Api::Anthropic) => version >= (4, 5),
            (Family::Gpt(version), Api::OpenaiChat | Api::OpenaiResponses) => version > (4, 0) || model.contains("4o"),
            (Family::Gemini((major, _)), Api::Gemini) => major >= 3,
            _ => false,
        }
    }

    fn can_be_forced(&self, options: &ModelOptions) -> bool {
        match self.family {
            _ if self.has(Trait::NoForcedTools) => false,
            Family::Claude(_, (major, _)) => major < 5 && !options.asks_to_think(),
            Family::Gpt(_) | Family::Gemini(_) => true,
            Family::Other => false,
        }
    }

    /// The output limit for an API that needs one.
    fn usual_limit(&self, context_window: Option<u64>, options: &ModelOptions) -> u64 {
        let usual = if self.is_claude { 32_000 } else { 4_096 };
        let room_to_think = options.thinking_budget.map_or(0, |budget| u64::from(budget) + 4_096);
        let wanted = context_window.map_or(usual, |window| usual.min(window.div_ceil(4))).max(room_to_think);
        self.listed.and_then(|listed| listed.max_output_tokens).map_or(wanted, |most| wanted.min(most))
    }
}

pub(super) fn describe(spec: &ModelSpec, api: Api, options: &ModelOptions) -> ModelInfo {
    let facts = Facts::of(spec);
    let context_window = (options.context_window.map(|tokens| tokens.get().into()))
        .or(facts.listed.and_then(|listed| listed.context_window))
        .or(facts.family.context_window(&spec.model));
    let required_limit = (api == Api::Anthropic).then(|| facts.usual_limit(context_window, options));
    let max_output_tokens = options.max_tokens.map(|tokens| tokens.get().into()).or(required_limit);
    ModelInfo {
        context_window,
        max_output_tokens,
        settings: options.to_record(max_output_tokens).into(),
        chars_per_token: if facts.is_claude { 3.3 } else { 4.0 },
        native_structured_output: options.structured_output.unwrap_or(facts.holds_to_a_schema(api, &spec.model)),
        forced_tool_choice: options.forced_tool_choice.unwrap_or(facts.can_be_forced(options)),
        needs_closed_schemas: api == Api::Anthropic,
        ..ModelInfo::new(&spec.provider, &spec.model)
    }
}

pub(crate) fn abilities(spec: &ModelSpec, options: &ModelOptions) -> Abilities {
    let listed = |wanted| Facts::of(spec).listed.map(|listed| listed.has(wanted));
    Abilities {
        sees: options.media.as_ref().map(|kinds| kinds.contains(&MediaKind::Image)).or(listed(Trait::Sees)),
        reasons: listed(Trait::Reasons),
        caches: listed(Trait::Caches),
    }
}
