//! What is known of well-known models. Such tables go stale, so every fact here yields to the config.

use super::{Api, ModelInfo, ModelOptions, ModelSpec};

/// A model's family and version, read from its name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Known<'a> {
    /// With its line, such as `sonnet`.
    Claude(&'a str, Version),
    Gpt(Version),
    Gemini(Version),
    Other,
}

type Version = (u32, u32);

impl<'a> Known<'a> {
    pub fn of(model: &'a str) -> Self {
        // Gateways put the maker first, as in `anthropic/claude-sonnet-4.6`.
        let mut words = model.rsplit('/').next().unwrap_or(model).split(['-', '.', ':', '@']);
        let version = |major: Option<&str>, minor: Option<&str>| {
            // A longer number is a date.
            let minor = minor.filter(|minor| minor.len() == 1).and_then(|minor| minor.parse().ok());
            Some((major?.trim_end_matches('o').parse().ok()?, minor.unwrap_or(0)))
        };
        let known = match (words.next(), words.next(), words.next()) {
            (Some("claude"), Some(line), major) => version(major, words.next()).map(|at| Self::Claude(line, at)),
            (Some("gpt"), major, minor) => version(major, minor).map(Self::Gpt),
            (Some("gemini"), major, minor) => version(major, minor).map(Self::Gemini),
            _ => None,
        };
        known.unwrap_or(Self::Other)
    }

    fn context_window(self, model: &str) -> Option<u64> {
        let is_small = ["-mini", "-nano", "-codex"].iter().any(|size| model.contains(size));
        Some(match self {
            Self::Claude(_, version) if version >= (4, 6) => 1_000_000,
            Self::Claude(..) => 200_000,
            _ if model.contains("-chat") => return None,
            // Of the window of 1,050,000 or 400,000, the last 128,000 are kept for the reply.
            Self::Gpt(version) if version >= (5, 4) && !is_small => 922_000,
            Self::Gpt((5.., _)) => 272_000,
            Self::Gpt((4, 1)) => 1_047_576,
            Self::Gpt((4, 0)) if model.contains("gpt-4o") => 128_000,
            Self::Gemini(version) if version >= (2, 5) && !model.contains("-image") => 1_048_576,
            _ => return None,
        })
    }

    /// Whether it chooses how long to think, where older ones need a budget.
    pub fn thinks_adaptively(self) -> bool {
        !matches!(self, Self::Claude(_, version) if version < (4, 6))
    }

    fn holds_to_a_schema(self, api: Api, model: &str) -> bool {
        match (self, api) {
            (Self::Claude(_, version), Api::Anthropic) => version >= (4, 5),
            (Self::Gpt(version), Api::OpenaiChat | Api::OpenaiResponses) => version > (4, 0) || model.contains("4o"),
            (Self::Gemini((major, _)), Api::Gemini) => major >= 3,
            _ => false,
        }
    }

    fn can_be_forced(self, options: &ModelOptions) -> bool {
        match self {
            Self::Claude(_, (major, _)) => major < 5 && !options.asks_to_think(),
            Self::Gpt(_) | Self::Gemini(_) => true,
            Self::Other => false,
        }
    }
}

pub(super) fn describe(spec: &ModelSpec, api: Api, options: &ModelOptions) -> ModelInfo {
    let known = Known::of(&spec.model);
    let is_claude = matches!(known, Known::Claude(..));
    let context_window = options.context_window.map(|tokens| tokens.get().into()).or(known.context_window(&spec.model));
    let required_limit = (api == Api::Anthropic).then(|| {
        let usual = if is_claude { 32_000 } else { 4_096 };
        let room_to_think = options.thinking_budget.map_or(0, |budget| u64::from(budget) + 4_096);
        context_window.map_or(usual, |window| usual.min(window.div_ceil(4))).max(room_to_think)
    });
    ModelInfo {
        context_window,
        max_output_tokens: options.max_tokens.map(|tokens| tokens.get().into()).or(required_limit),
        chars_per_token: if is_claude { 3.3 } else { 4.0 },
        native_structured_output: options.structured_output.unwrap_or(known.holds_to_a_schema(api, &spec.model)),
        forced_tool_choice: options.forced_tool_choice.unwrap_or(known.can_be_forced(options)),
        ..ModelInfo::new(&spec.provider, &spec.model)
    }
}
