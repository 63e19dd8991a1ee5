//! The providers that need no entry in the config.

use super::{
    Api::{self, Anthropic, Gemini, OpenaiChat, OpenaiResponses, Scripted},
    Cloud, ModelOptions,
    catalog::{Family, is_claude},
};

pub(super) struct Preset {
    pub name: &'static str,
    pub api: Api,
    pub cloud: Option<Cloud>,
    /// Empty if only the user can know it, or if it depends on the region.
    pub base_url: &'static str,
    /// A variable that replaces the base URL, and the path to add to its value.
    pub url_variable: Option<(&'static str, &'static str)>,
    /// The first that is set holds the key. With none listed, no key is needed.
    pub key_variables: &'static [&'static str],
    pub key_header: Option<&'static str>,
    pub headers: &'static [(&'static str, &'static str)],
    /// For an agent that names no model.
    pub default_model: Option<&'static str>,
}

/// Holds a bearer token, where the other variable holds an API key.
pub(super) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

/// In the order in which they are tried for a default model.
pub(super) static PRESETS: &[Preset] = &[
    Preset {
        api: Anthropic,
        url_variable: Some(("ANTHROPIC_BASE_URL", "")),
        ..hosted("anthropic", "https://api.anthropic.com", &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN], "claude-sonnet-4-6")
    },
    Preset {
        api: OpenaiResponses,
        url_variable: Some(("OPENAI_BASE_URL", "")),
        ..hosted("openai", "https://api.openai.com/v1", &["OPENAI_API_KEY"], "gpt-5.4")
    },
    Preset { api: Gemini, ..hosted("gemini", GEMINI_URL, GEMINI_KEYS, "gemini-3.8-flash") },
    Preset {
        headers: &[("x-title", "harnessd")],
        ..hosted("openrouter", "https://openrouter.ai/api/v1", &["OPENROUTER_API_KEY"], "anthropic/claude-sonnet-4.6")
    },
    hosted("deepseek", "https://api.deepseek.com", &["DEEPSEEK_API_KEY"], "deepseek-flash"),
    hosted("qwen", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", &["DASHSCOPE_API_KEY"], "qwen-plus"),
    hosted("groq", "https://api.groq.com/openai/v1", &["GROQ_API_KEY"], "openai/gpt-oss-120b"),
    hosted("mistral", "https://api.mistral.ai/v1", &["MISTRAL_API_KEY"], "mistral-large-latest"),
    hosted("xai", "https://api.x.ai/v1", &["XAI_API_KEY"], "grok-4.7"),
    Preset { key_variables: &["FIREWORKS_API_KEY"], ..plain("fireworks", "https://api.fireworks.ai/inference/v1") },
    Preset {
        url_variable: Some(("AZURE_OPENAI_ENDPOINT", "/openai/v1")),
        key_variables: &["AZURE_OPENAI_API_KEY"],
        key_header: Some("api-key"),
        cloud: Some(Cloud::Azure),
        ..plain("azure_openai", "")
    },
    BEDROCK,
    VERTEX,
    // LangChain's names for them.
    Preset { name: "bedrock_converse", ..BEDROCK },
    Preset { name: "google_vertexai", ..VERTEX },
    Preset { name: "google_anthropic_vertex", ..VERTEX },
    Preset { api: Gemini, key_variables: GEMINI_KEYS, ..plain("google_genai", GEMINI_URL) },
    plain("ollama", "http://localhost:11434/v1"),
    plain("vllm", "http://localhost:8000/v1"),
    plain("llamacpp", "http://localhost:8080/v1"),
    Preset { api: Scripted, ..plain("scripted", "") },
];

const BEDROCK: Preset = Preset {
    api: Anthropic,
    cloud: Some(Cloud::Aws),
    url_variable: Some(("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "")),
    key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
    key_header: Some("authorization"),
    ..plain("bedrock", "")
};
const VERTEX: Preset = Preset { api: Gemini, cloud: Some(Cloud::Google), ..plain("vertex", "") };

const GEMINI_URL: &str = "https://generativelanguage.googleapis.com/v1beta";
const GEMINI_KEYS: &[&str] = &["GOOGLE_API_KEY", "GEMINI_API_KEY"];

const fn plain(name: &'static str, base_url: &'static str) -> Preset {
    Preset {
        name,
        api: OpenaiChat,
        cloud: None,
        base_url,
        url_variable: None,
        key_variables: &[],
        key_header: None,
        headers: &[],
        default_model: None,
    }
}

const fn hosted(name: &'static str, url: &'static str, keys: &'static [&'static str], model: &'static str) -> Preset {
    Preset { key_variables: keys, default_model: Some(model), ..plain(name, url) }
}

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name == name)
    }

    pub fn of_cloud(cloud: Cloud) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.cloud == Some(cloud))
    }

    /// The first of its names.
    pub fn usual_name(&self) -> &'static str {
        let is_same = |other: &&Self| (other.cloud, other.base_url, other.api) == (self.cloud, self.base_url, self.api);
        PRESETS.iter().find(is_same).map_or(self.name, |first| first.name)
    }

    /// Two clouds have models that their usual API does not serve.
    pub fn api_for(&self, model: &str, options: &ModelOptions) -> Api {
        // Chat Completions refuses tools while these reason, as they do by default from 5.6 on.
        let is_asked_to_reason = options.effort.as_ref().is_some_and(|effort| effort != "none");
        let reasons = Family::of(model).is_gpt_from(if is_asked_to_reason { (5, 4) } else { (5, 6) });
        match self.cloud {
            Some(Cloud::Google) if is_claude(model) => Anthropic,
            Some(Cloud::Azure) if reasons || options.server_tools.is_some() => OpenaiResponses,
            _ => self.api,
        }
    }

    /// The base URL of the company that made an API.
    pub fn home_of(api: Api) -> &'static str {
        let api = if api == OpenaiChat { OpenaiResponses } else { api };
        PRESETS.iter().find(|preset| preset.api == api).map_or("", |preset| preset.base_url)
    }
}
