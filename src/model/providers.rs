//! From `provider:model` and its settings to a model that can be called.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use indexmap::IndexMap;

use super::{
    endpoint::{Endpoint, Environment},
    presets::{PRESETS, Preset},
    remote::Remote,
    scripted::Scripted,
    *,
};
use crate::base::OptionFault;

/// The declared providers and the presets.
pub(crate) struct Providers(IndexMap<String, Provider>);

pub(super) enum Provider {
    Scripted,
    Remote(Arc<Endpoint>),
    /// With the reason.
    Unavailable(String),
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

    /// Makes the calls in flight through an earlier config count against each limit that is the same in this one.
    pub fn share_limits_with(&mut self, earlier: &Self) {
        for (name, provider) in &mut self.0 {
            if let Provider::Remote(endpoint) = provider
                && let Some(own) = Arc::get_mut(endpoint).and_then(|endpoint| endpoint.turns.as_mut())
                && let Some(theirs) = earlier.endpoint(name).and_then(|endpoint| endpoint.turns.as_ref())
                && own.per_owner() == theirs.per_owner()
            {
                *own = theirs.clone();
            }
        }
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
            Some(Provider::Remote(endpoint)) => remote(endpoint, spec, options).map_err(|fault| fault.to_string()),
            Some(Provider::Unavailable(reason)) => Err(reason.clone()),
            None => Err(SpecError::UnknownProvider(spec.provider.clone()).to_string()),
        };
        match built {
            Ok(model) => BuiltModel { model, unavailable: None },
            Err(reason) => {
                // A config must compile to the same agent whether or not its key is set.
                let api = Preset::named(&spec.provider).map_or(Api::OpenaiChat, |it| it.api_for(&spec.model, options));
                let info = catalog::describe(spec, api, options);
                BuiltModel { model: Arc::new(Unavailable { info, reason: reason.clone() }), unavailable: Some(reason) }
            }
        }
    }
}

fn remote(endpoint: &Arc<Endpoint>, spec: &ModelSpec, options: &ModelOptions) -> Result<Arc<dyn Model>, OptionFault> {
    Ok(match endpoint.api_for(spec, options) {
        Api::Anthropic => Arc::new(Remote::<api::Anthropic>::new(endpoint, spec, options)?),
        Api::OpenaiChat => Arc::new(Remote::<api::Chat>::new(endpoint, spec, options)?),
        Api::OpenaiResponses => Arc::new(Remote::<api::Responses>::new(endpoint, spec, options)?),
        Api::Gemini => Arc::new(Remote::<api::Gemini>::new(endpoint, spec, options)?),
        Api::Scripted => Arc::new(Scripted::new(spec, options)),
    })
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
