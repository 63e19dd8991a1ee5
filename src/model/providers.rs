//! From `provider:model` and its settings to a model that can be called.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use indexmap::IndexMap;
use reqwest::header::HeaderMap;
use url::Url;

use super::{
    presets::{ANTHROPIC_TOKEN, PRESETS, Preset},
    remote::Remote,
    scripted::Scripted,
    *,
};
use crate::{
    base::{OptionFault, Seconds, Secret, header, header_map, web_url},
    fairness::Turns,
};

/// The declared providers and the presets.
pub(crate) struct Providers(IndexMap<String, Provider>);

enum Provider {
    Scripted,
    Remote(Arc<Endpoint>),
    /// With the reason.
    Unavailable(String),
}

/// A provider's server. All of its models share this, and so its limit on calls.
pub(super) struct Endpoint {
    pub api: Api,
    pub vendor: Vendor,
    pub base_url: Url,
    /// The key is among them.
    pub headers: HeaderMap,
    /// To take out of whatever the provider says back.
    pub key: Option<Secret>,
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    pub max_retries: u32,
    pub turns: Option<Turns>,
    pub max_tokens_field: MaxTokensField,
}

/// The providers whose servers need something of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Vendor {
    Openai,
    DeepSeek,
    Mistral,
    OpenRouter,
    Other,
}

impl Vendor {
    fn of(name: &str, url: &Url) -> Self {
        match (name, url.host_str().unwrap_or_default()) {
            ("openai" | "azure_openai", _) | (_, "api.openai.com") => Self::Openai,
            (_, host) if host.ends_with(".openai.azure.com") => Self::Openai,
            ("deepseek", _) | (_, "api.deepseek.com") => Self::DeepSeek,
            ("mistral", _) | (_, "api.mistral.ai") => Self::Mistral,
            ("openrouter", _) | (_, "openrouter.ai") => Self::OpenRouter,
            _ => Self::Other,
        }
    }
}

impl Endpoint {
    fn model(self: &Arc<Self>, spec: &ModelSpec, options: &ModelOptions) -> Result<Arc<dyn Model>, OptionFault> {
        Ok(match self.api {
            Api::Anthropic => Arc::new(Remote::<api::Anthropic>::new(self, spec, options)?),
            Api::OpenaiChat => Arc::new(Remote::<api::Chat>::new(self, spec, options)?),
            Api::OpenaiResponses => Arc::new(Remote::<api::Responses>::new(self, spec, options)?),
            Api::Gemini => Arc::new(Remote::<api::Gemini>::new(self, spec, options)?),
            Api::Scripted => Arc::new(Scripted::new(spec, options)),
        })
    }
}

/// A model of a provider that exists. It is shown as `provider:model`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ModelSpec {
    pub provider: String,
    pub model: String,
}

impl fmt::Display for ModelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.provider, self.model)
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum SpecError {
    #[error("`{0}` does not name a model; write it as `provider:model`")]
    Malformed(String),
    #[error("there is no provider named `{0}`")]
    UnknownProvider(String),
}

pub(crate) struct BuiltModel {
    pub model: Arc<dyn Model>,
    /// Why every call of it will fail, in words that say what to set.
    pub unavailable: Option<String>,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Providers {
    /// Reads keys from the environment. An entry that has [faults](ProviderOptions::faults) is unavailable.
    pub fn new(declared: &IndexMap<String, ProviderOptions>) -> Self {
        Self::in_environment(declared, &|name| std::env::var(name).ok())
    }

    pub fn in_environment(declared: &IndexMap<String, ProviderOptions>, environment: Environment) -> Self {
        let environment = |name: &str| environment(name).filter(|value| !value.trim().is_empty());
        let unset = ProviderOptions::default();
        let presets = PRESETS.iter().filter(|preset| !declared.contains_key(preset.name));
        let entries = declared.iter().map(|(name, options)| (&**name, options));
        let providers = entries.chain(presets.map(|preset| (preset.name, &unset))).map(|(name, options)| {
            let provider = options.resolve(name, &environment).unwrap_or_else(|fault| {
                Provider::Unavailable(format!("the provider `{name}` is set up wrongly: {fault}"))
            });
            (name.to_owned(), provider)
        });
        Self(providers.collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn endpoint(&self, name: &str) -> Option<&Arc<Endpoint>> {
        match self.0.get(name)? {
            Provider::Remote(endpoint) => Some(endpoint),
            _ => None,
        }
    }

    /// For an agent that names no model: that of the first well-known provider that has a key.
    pub fn default_model(&self) -> ModelSpec {
        let usable = |preset: &&Preset| self.endpoint(preset.name).is_some();
        let preset = PRESETS.iter().filter(|preset| preset.default_model.is_some()).find(usable).unwrap_or(&PRESETS[0]);
        ModelSpec { provider: preset.name.to_owned(), model: preset.default_model.unwrap_or_default().to_owned() }
    }

    /// Reads `provider:model`, or a bare name that implies its provider.
    pub fn resolve(&self, spec: &str) -> Result<ModelSpec, SpecError> {
        const FAMILIES: [(&str, &str); 3] = [("claude-", "anthropic"), ("gpt-", "openai"), ("gemini-", "gemini")];
        let implied = || FAMILIES.iter().find(|(prefix, _)| spec.starts_with(prefix)).map(|family| (family.1, spec));
        let is_sound = |half: &str| !half.is_empty() && half.trim() == half;
        match spec.split_once(':').or_else(implied).filter(|(provider, model)| is_sound(provider) && is_sound(model)) {
            None => Err(SpecError::Malformed(spec.to_owned())),
            Some((provider, _)) if !self.0.contains_key(provider) => Err(SpecError::UnknownProvider(provider.into())),
            Some((provider, model)) => Ok(ModelSpec { provider: provider.to_owned(), model: model.to_owned() }),
        }
    }

    /// Makes no connection. Settings that have [faults](ModelOptions::faults) make it unavailable.
    pub fn build(&self, spec: &ModelSpec, options: &ModelOptions) -> BuiltModel {
        let built: Result<Arc<dyn Model>, String> = match self.0.get(&spec.provider) {
            Some(Provider::Scripted) => Ok(Arc::new(Scripted::new(spec, options))),
            Some(Provider::Remote(endpoint)) => endpoint.model(spec, options).map_err(|fault| fault.to_string()),
            Some(Provider::Unavailable(reason)) => Err(reason.clone()),
            None => Err(SpecError::UnknownProvider(spec.provider.clone()).to_string()),
        };
        match built {
            Ok(model) => BuiltModel { model, unavailable: None },
            Err(reason) => {
                // A config must compile to the same agent whether or not its key is set.
                let api = Preset::named(&spec.provider).map_or(Api::OpenaiChat, |preset| preset.api);
                let info = catalog::describe(spec, api, options);
                BuiltModel { model: Arc::new(Unavailable { info, reason: reason.clone() }), unavailable: Some(reason) }
            }
        }
    }
}

impl ProviderOptions {
    /// What is wrong with the entry that has this name. A missing key is no fault.
    pub fn faults(&self, name: &str) -> Vec<OptionFault> {
        let url = self.base_url.as_ref().and_then(|url| web_url(url.expose()).err());
        let api = self.api_of(name).err();
        let key = self.api_key.as_ref().and_then(|key| self.key_header("authorization", key).err());
        [api, url.map(|fault| OptionFault::new("base_url", fault)), key, header_map(&self.headers).err()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn api_of(&self, name: &str) -> Result<Api, OptionFault> {
        let remedy = "say which API it speaks: anthropic, openai-chat, openai-responses, gemini or scripted";
        self.api.or(Preset::named(name).map(|preset| preset.api)).ok_or_else(|| OptionFault::new("api", remedy))
    }

    fn key_header(&self, usual: &str, key: &Secret) -> Result<HeaderMap, OptionFault> {
        let name = self.api_key_header.as_deref().unwrap_or(usual);
        let scheme = if name.eq_ignore_ascii_case("authorization") { "Bearer " } else { "" };
        header(name, "").map_err(|fault| OptionFault::new("api_key_header", fault.message))?;
        let header = header(name, &format!("{scheme}{}", key.expose().trim()));
        Ok(HeaderMap::from_iter([header.map_err(|fault| OptionFault::new("api_key", fault.message))?]))
    }

    fn resolve(&self, name: &str, environment: Environment) -> Result<Provider, OptionFault> {
        let (api, preset) = (self.api_of(name)?, Preset::named(name));
        if api == Api::Scripted {
            return Ok(Provider::Scripted);
        }
        let unavailable = |what, variable, field| {
            let remedy = format!("set {variable}, or `providers.{name}.{field}` in the config");
            Ok(Provider::Unavailable(format!("the provider `{name}` has no {what}: {remedy}")))
        };

        let url_variable = preset.and_then(|preset| preset.url_variable);
        let from_variable =
            url_variable.and_then(|(name, path)| Some(format!("{}{path}", environment(name)?.trim_end_matches('/'))));
        let usual_url = preset.map_or(Preset::home_of(api), |preset| preset.base_url);
        let url = self.base_url.as_ref().map(Secret::expose).or(from_variable.as_deref()).unwrap_or(usual_url);
        if let ("", Some((variable, _))) = (url, url_variable) {
            return unavailable("address", variable, "base_url");
        }
        let base_url = web_url(url).map_err(|fault| OptionFault::new("base_url", fault))?;

        let variables = preset.map_or(&[][..], |preset| preset.key_variables);
        let (variable, key) = match self.api_key.clone().filter(|key| !key.expose().trim().is_empty()) {
            Some(key) => (None, Some(key)),
            None => variables.iter().find_map(|&name| Some((name, Secret::from(environment(name)?)))).unzip(),
        };
        let usual_header = preset.and_then(|preset| preset.key_header).unwrap_or(match api {
            Api::Anthropic if variable != Some(ANTHROPIC_TOKEN) => "x-api-key",
            Api::Gemini => "x-goog-api-key",
            _ => "authorization",
        });
        let usual_headers = preset.iter().flat_map(|preset| preset.headers);
        let mut headers: HeaderMap =
            usual_headers.map(|(name, value)| header(name, value)).collect::<Result<_, _>>()?;
        match (&key, variables.first()) {
            (Some(key), _) => headers.extend(self.key_header(usual_header, key)?),
            // A preset that is pointed at a gateway may need no key.
            (None, Some(variable)) if self.base_url.is_none() => return unavailable("API key", variable, "api_key"),
            (None, _) => {}
        }
        headers.extend(header_map(&self.headers)?);

        let vendor = Vendor::of(name, &base_url);
        let is_openai = vendor == Vendor::Openai;
        let usual_field = if is_openai { MaxTokensField::MaxCompletionTokens } else { MaxTokensField::MaxTokens };
        Ok(Provider::Remote(Arc::new(Endpoint {
            api,
            vendor,
            base_url,
            headers,
            key,
            connect_timeout: Seconds::or(self.connect_timeout, 5),
            read_timeout: Seconds::or(self.read_timeout, 300),
            max_retries: self.max_retries.unwrap_or(2),
            turns: self.max_concurrent.map(|most| Turns::new(most.get() as usize, most.get() as usize)),
            max_tokens_field: self.max_tokens_field.unwrap_or(usual_field),
        })))
    }
}

/// Stands in for a model that cannot be called, so that the other agents can serve.
struct Unavailable {
    info: ModelInfo,
    reason: String,
}

#[async_trait]
impl Model for Unavailable {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    async fn complete(&self, _: &ModelRequest, _: &mut dyn ReplyStream) -> Result<Message, ModelError> {
        Err(ModelError::new(ModelErrorKind::Refused, &self.reason))
    }
}
