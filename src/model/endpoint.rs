//! From a provider's entry, its preset and the environment to the address and the credentials of its server.

use std::{sync::Arc, time::Duration};

use reqwest::header::{HeaderMap, HeaderValue};
use url::Url;

use super::{
    Api, Cloud, MaxTokensField, ModelOptions, ModelSpec, ProviderOptions,
    catalog::is_claude,
    cloud::{Credentials, Location},
    presets::{ANTHROPIC_TOKEN, Preset},
    providers::Provider,
    run_headers::RunHeaders,
};
use crate::{
    base::{OptionFault, Seconds, Secret, header, header_map, web_url},
    domain::Template,
    fairness::Turns,
};

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A provider's server. All of its models share this, and so its limit on calls.
pub(super) struct Endpoint {
    pub api: Api,
    /// The preset that may choose another API for some models.
    api_chooser: Option<&'static Preset>,
    pub vendor: Vendor,
    pub cloud: Option<Cloud>,
    pub base_url: Url,
    /// The key is among them.
    pub headers: HeaderMap,
    /// They replace those of `headers` that have braces.
    pub run_headers: RunHeaders,
    /// To take out of whatever the provider says back.
    pub key: Option<Secret>,
    /// In place of a key.
    pub credentials: Option<Credentials>,
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    pub reply_timeout: Duration,
    pub max_retries: u32,
    pub turns: Option<Arc<Turns>>,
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
    pub fn api_for(&self, spec: &ModelSpec, options: &ModelOptions) -> Api {
        self.api_chooser.map_or(self.api, |preset| preset.api_for(&spec.model, options))
    }

    /// The clouds also have other makers' models, which speak other APIs.
    pub fn check_serves(&self, api: Api, model: &str) -> Result<(), OptionFault> {
        let fault = match (self.cloud, api) {
            (Some(Cloud::Aws), Api::Anthropic) if !is_claude(model) && !model.starts_with("arn:") => {
                "of Bedrock's models, only Claude is supported"
            }
            (Some(Cloud::Google), Api::Gemini) if model.trim_start_matches("models/").contains('/') => {
                "of Vertex's models, only Gemini and Claude are supported"
            }
            _ => return Ok(()),
        };
        Err(OptionFault::new("name", fault))
    }
}

/// A setting that a provider needs, and that neither the config nor the environment has.
pub(super) struct Missing {
    pub what: &'static str,
    pub variable: &'static str,
    pub field: &'static str,
}

impl Missing {
    fn in_provider(self, name: &str) -> Provider {
        let Self { what, variable, field } = self;
        let remedy = format!("set {variable}, or `providers.{name}.{field}` in the config");
        Provider::Unavailable(format!("the provider `{name}` has no {what}: {remedy}"))
    }
}

impl ProviderOptions {
    /// What is wrong with the entry that has this name. A missing key is no fault.
    pub fn faults(&self, name: &str) -> Vec<OptionFault> {
        let url = self.base_url.as_ref().and_then(|url| web_url(url.expose()).err());
        let api = self.api_of(name).err();
        let key = self.api_key.as_ref().and_then(|key| self.key_header("authorization", key).err());
        let is_in_cloud = self.preset(name).is_some_and(|preset| preset.cloud.is_some());
        let place = (self.names_a_place() && !is_in_cloud)
            .then(|| OptionFault::new("cloud", "`region` and `project` need this too: `aws` or `google`"));
        [api, place, url.map(|fault| OptionFault::new("base_url", fault)), key, header_map(&self.headers).err()]
            .into_iter()
            .flatten()
            .chain(self.template_faults())
            .collect()
    }

    fn template_faults(&self) -> impl Iterator<Item = OptionFault> {
        let fault = |text: &Secret| Template::parse(text.expose(), &[]).err().filter(|_| self.templates);
        let key = self.api_key.as_ref().and_then(fault).map(|message| OptionFault::new("api_key", message));
        let headers = self.headers.iter().filter_map(move |(name, text)| Some(OptionFault::new(name, fault(text)?)));
        key.into_iter().chain(headers.map(|fault| fault.under("headers")))
    }

    /// Whether its key or one of its headers can only be made for a run.
    pub fn varies_by_run(&self) -> bool {
        let has_braces = |text: &Secret| Template::parse(text.expose(), &[]).is_ok_and(|template| !template.is_fixed());
        self.templates && self.api_key.iter().chain(self.headers.values()).any(has_braces)
    }

    /// `headers` are all that it sends, with the key.
    fn run_headers(&self, headers: &HeaderMap) -> RunHeaders {
        let with_braces = headers.iter().filter(|(_, value)| self.templates && value.as_bytes().contains(&b'{'));
        let parse = |value: &HeaderValue| Template::parse(&String::from_utf8_lossy(value.as_bytes()), &[]).ok();
        RunHeaders(with_braces.filter_map(|(name, value)| Some((name.to_string(), parse(value)?))).collect())
    }

    /// An entry with its own `api` and `base_url` is a gateway that happens to have a cloud's name.
    fn preset(&self, name: &str) -> Option<&'static Preset> {
        let is_gateway = self.api.is_some() && self.base_url.is_some() && !self.names_a_place();
        let yields = |preset: &Preset| is_gateway && matches!(preset.cloud, Some(Cloud::Aws | Cloud::Google));
        self.cloud.and_then(Preset::of_cloud).or(Preset::named(name).filter(|preset| !yields(preset)))
    }

    fn names_a_place(&self) -> bool {
        self.region.is_some() || self.project.is_some()
    }

    fn api_of(&self, name: &str) -> Result<Api, OptionFault> {
        let remedy = "say which API it speaks: anthropic, openai-chat, openai-responses, gemini or scripted";
        self.api.or(self.preset(name).map(|preset| preset.api)).ok_or_else(|| OptionFault::new("api", remedy))
    }

    fn key_header(&self, usual: &str, key: &Secret) -> Result<HeaderMap, OptionFault> {
        let name = self.api_key_header.as_deref().unwrap_or(usual);
        let scheme = if name.eq_ignore_ascii_case("authorization") { "Bearer " } else { "" };
        header(name, "").map_err(|fault| OptionFault::new("api_key_header", fault.message))?;
        let header = header(name, &format!("{scheme}{}", key.expose().trim()));
        Ok(HeaderMap::from_iter([header.map_err(|fault| OptionFault::new("api_key", fault.message))?]))
    }

    /// The base URL, before a cloud adds to it.
    fn address(&self, preset: Option<&Preset>, usual: &str, environment: Environment) -> Result<String, Missing> {
        let url_variable = preset.and_then(|preset| preset.url_variable);
        let from_variable =
            url_variable.and_then(|(name, path)| Some(format!("{}{path}", environment(name)?.trim_end_matches('/'))));
        match (self.base_url.as_ref().map(Secret::expose).or(from_variable.as_deref()).unwrap_or(usual), url_variable) {
            ("", Some((variable, _))) => Err(Missing { what: "address", variable, field: "base_url" }),
            (url, _) => Ok(url.to_owned()),
        }
    }

    /// The key, with the variable that it came from. An entry that names a cloud asks for that cloud's credentials.
    fn key(&self, preset: Option<&Preset>, environment: Environment) -> Option<(Secret, Option<&'static str>)> {
        let variables = preset.filter(|_| self.cloud.is_none()).map_or(&[][..], |preset| preset.key_variables);
        let given = self.api_key.clone().filter(|key| !key.expose().trim().is_empty());
        let from_variable = || variables.iter().find_map(|&name| Some((environment(name)?.into(), Some(name))));
        given.map(|key| (key, None)).or_else(from_variable)
    }

    pub(super) fn resolve(&self, name: &str, environment: Environment) -> Result<Provider, OptionFault> {
        let (api, preset) = (self.api_of(name)?, self.preset(name));
        if api == Api::Scripted {
            return Ok(Provider::Scripted);
        }
        let cloud = preset.and_then(|preset| preset.cloud);
        let location = match cloud.map(|cloud| Location::find(cloud, self, environment)).transpose() {
            Ok(location) => location,
            Err(missing) => return Ok(missing.in_provider(name)),
        };
        let regional_url = location.as_ref().and_then(Location::base_url);
        let usual_url = regional_url.as_deref().unwrap_or(preset.map_or(Preset::home_of(api), |it| it.base_url));
        let mut base_url = match self.address(preset, usual_url, environment) {
            Ok(url) => web_url(&url).map_err(|fault| OptionFault::new("base_url", fault))?,
            Err(missing) => return Ok(missing.in_provider(name)),
        };
        if let Some(location) = &location {
            location.extend_url(&mut base_url);
        }

        let usual_headers = preset.iter().flat_map(|preset| preset.headers);
        let mut headers: HeaderMap =
            usual_headers.map(|(name, value)| header(name, value)).collect::<Result<_, _>>()?;
        let (key, mut credentials) = (self.key(preset, environment), None);
        match (&key, location, preset.and_then(|preset| preset.key_variables.first())) {
            (Some((key, variable)), ..) => {
                headers.extend(self.key_header(usual_key_header(preset, api, *variable), key)?);
            }
            // A preset that is pointed at a gateway may need no key.
            (None, Some(Location::Azure), _) if self.base_url.is_some() && self.cloud.is_none() => {}
            (None, Some(location), _) => credentials = Some(Credentials::new(&location)),
            (None, None, Some(variable)) if self.base_url.is_none() => {
                return Ok(Missing { what: "API key", variable, field: "api_key" }.in_provider(name));
            }
            (None, None, _) => {}
        }
        headers.extend(header_map(&self.headers)?);

        let vendor = Vendor::of(preset.map_or(name, |preset| preset.name), &base_url);
        let is_openai = vendor == Vendor::Openai;
        let usual_field = if is_openai { MaxTokensField::MaxCompletionTokens } else { MaxTokensField::MaxTokens };
        // The URL of one Azure deployment has only Chat Completions below it.
        let api_chooser = preset.filter(|_| self.api.is_none() && !base_url.path().contains("/deployments/"));
        Ok(Provider::Remote(Arc::new(Endpoint {
            api,
            api_chooser,
            vendor,
            cloud,
            base_url,
            run_headers: self.run_headers(&headers),
            headers,
            key: key.map(|(key, _)| key),
            credentials,
            connect_timeout: Seconds::or(self.connect_timeout, 5),
            read_timeout: Seconds::or(self.read_timeout, 300),
            reply_timeout: Seconds::or(self.reply_timeout, 3600),
            max_retries: self.max_retries.unwrap_or(2),
            turns: self.max_concurrent.map(|most| Turns::new(most.get() as usize, most.get() as usize).into()),
            max_tokens_field: self.max_tokens_field.unwrap_or(usual_field),
        })))
    }
}

fn usual_key_header(preset: Option<&Preset>, api: Api, variable: Option<&str>) -> &'static str {
    preset.and_then(|preset| preset.key_header).unwrap_or(match api {
        Api::Anthropic if variable != Some(ANTHROPIC_TOKEN) => "x-api-key",
        Api::Gemini => "x-goog-api-key",
        _ => "authorization",
    })
}
