//! The settings of the parts of a server that sit above the config.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

use super::{Faults, Located};
use crate::base::{Seconds, Secret, web_url};

/// How to use the database. Only Postgres has settings.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DatabaseOptions {
    /// The schema that holds the tables. It is created if need be. Default: the connection's own.
    pub schema: Option<String>,
    /// How many connections requests and runs share. A node opens two more. Default: 10.
    pub pool_size: NonZeroU32,
    /// A URL that bypasses a pooler, for `LISTEN`. Without one, nodes behind a pooler poll.
    pub listen_url: Option<Secret>,
    /// Whether to prepare statements, which not every pooler can follow. Default: unless a pooler is found.
    pub prepared_statements: Option<bool>,
}

impl Default for DatabaseOptions {
    fn default() -> Self {
        Self { schema: None, pool_size: NonZeroU32::MIN.saturating_add(9), listen_url: None, prepared_statements: None }
    }
}

/// Where the chunks of durable workspaces are kept.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct BlobsOptions {
    /// `s3://BUCKET/PREFIX`. Credentials, the region and the endpoint come from the `AWS_` variables.
    #[schemars(with = "String")]
    pub url: BucketUrl,
    /// Seconds that a chunk outlives its last use, so that a restored backup finds it. Default: 30 days.
    keep: Option<u32>,
}

impl BlobsOptions {
    pub fn keep(&self) -> Duration {
        self.keep.map_or(Duration::from_hours(30 * 24), |seconds| Duration::from_secs(seconds.into()))
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct BucketUrl {
    pub bucket: String,
    pub prefix: String,
}

impl TryFrom<String> for BucketUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = text.strip_prefix("s3://").unwrap_or_default();
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        if bucket.is_empty() || path.contains(['@', ':', '?']) {
            return Err("write `s3://BUCKET` or `s3://BUCKET/PREFIX`, and put the rest in the `AWS_` variables");
        }
        Ok(Self { bucket: bucket.to_owned(), prefix: prefix.to_owned() })
    }
}

/// How a node works on runs.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RunsOptions {
    /// How many runs this node executes at once. Others wait in the queue. Default: 10,000.
    pub max_concurrent: NonZeroUsize,
    /// Seconds that tool calls in flight get to finish at shutdown. Default: 20.
    pub shutdown_grace: u32,
    /// Megabytes of threads' state to keep in memory. Default: 64.
    pub cache_mb: u32,
    /// Seconds after a run's end that its events can still be read. Default: 120.
    pub keep_events: u32,
    /// Seconds that this node may be silent before others take its runs, from 1 to 600. Default: 6.
    #[serde(deserialize_with = "lease")]
    #[schemars(with = "f64", range(min = 1, max = 600))]
    pub lease: Seconds,
}

fn lease<'de, D: Deserializer<'de>>(input: D) -> Result<Seconds, D::Error> {
    let lease = Seconds::deserialize(input)?;
    match lease.0.as_secs_f64() {
        1.0..=600.0 => Ok(lease),
        _ => Err(D::Error::custom("expected a number of seconds, from 1 to 600")),
    }
}

impl Default for RunsOptions {
    fn default() -> Self {
        Self {
            max_concurrent: NonZeroUsize::MIN.saturating_add(9_999),
            shutdown_grace: 20,
            cache_mb: 64,
            keep_events: 120,
            lease: Seconds(Duration::from_secs(6)),
        }
    }
}

const STANDARD_PREFIX: &str = "whsec_";

/// Where webhooks may go, and how they are signed.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WebhookOptions {
    /// A webhook must have the origin of one of these URLs, and a path at or below its path. Default: none.
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<Url>,
    /// The key that signs them. Required if any address is allowed.
    pub secret: Option<Secret>,
    /// A URL that is sent each new approval. It need not be in `allow`. Default: none.
    pub approvals: Option<Located<Secret>>,
}

impl WebhookOptions {
    pub fn check(&self, faults: &mut Faults) {
        if let Some((url, usable)) = self.approvals.as_ref().zip(self.for_approvals()) {
            faults.accept(url.position(), usable);
        }
    }

    /// The key in a secret of the form that the Standard Webhooks libraries take. It is as lenient as they are.
    pub fn standard_key(secret: &str) -> Option<Vec<u8>> {
        let base64 = GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
        base64.decode(secret.strip_prefix(STANDARD_PREFIX)?.trim_end().trim_end_matches('=')).ok()
    }

    /// For a secret that looks as if it had that form, and has not.
    pub fn secret_warning(&self) -> Option<&'static str> {
        let secret = self.key().ok().filter(|secret| secret.starts_with(STANDARD_PREFIX))?;
        let has_key = Self::standard_key(secret).is_some_and(|key| !key.is_empty());
        (!has_key).then_some("`secret` starts with `whsec_`, but no key in base64 follows; receivers cannot verify it")
    }

    /// Where approvals are announced, and the key to sign with.
    pub fn for_approvals(&self) -> Option<Result<(Url, &str), String>> {
        self.approvals.as_ref().map(|url| Ok((web_url(url.expose())?, self.key()?)))
    }

    fn key(&self) -> Result<&str, String> {
        let missing = || "the server's config has no `webhooks.secret` to sign webhooks with".to_owned();
        self.secret.as_ref().map(Secret::expose).ok_or_else(missing)
    }

    /// The address, parsed, and the key to sign with. Or else why nothing may be sent there.
    pub fn admit(&self, address: &str) -> Result<(Url, &str), String> {
        let url = Url::parse(address).map_err(|fault| format!("the webhook is not a URL: {fault}"))?;
        // A proxy that decodes `..%2F` would take it out of the allowed path.
        let hides_slash = |rest: &str| ["%2f", "%5c"].iter().any(|slash| rest.to_ascii_lowercase().contains(slash));
        let covers = |allowed: &Url| {
            let below = url.path().strip_prefix(allowed.path().trim_end_matches('/')).filter(|rest| !hides_slash(rest));
            allowed.origin() == url.origin() && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        // The parser drops or encodes control characters, but it is the address as given that is stored.
        if address.contains(char::is_control) || !self.allow.iter().any(covers) {
            return Err("the server's config does not allow a webhook to that address; see `webhooks.allow`".into());
        }
        Ok((url, self.key()?))
    }
}
