//! Where webhooks may go, how they are signed, and which are told of approvals.

use std::collections::HashMap;

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::{Config, Faults, Located, Node, OneOrList};
use crate::{
    base::{Secret, web_url},
    domain::{Announcing, Template},
};

const STANDARD_PREFIX: &str = "whsec_";

/// Where webhooks may go, and how they are signed.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WebhookOptions {
    /// A webhook must have the origin of one of these URLs, and a path at or below its path. A run or cron with any
    /// other gets 422. Default: none.
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<Url>,
    /// The key that signs them. Required with any of the other keys. It is used as it stands, unless it is `whsec_`
    /// followed by the key in base64.
    pub secret: Option<Secret>,
    /// A URL that is sent each new approval, or a list of those that are sent some. They need not be in `allow`.
    /// Default: none.
    approvals: Option<OneOrList<Located<Secret>, Located<ApprovalWebhook>>>,
    /// A URL that is told when 80% of a quota is used. It need not be in `allow`. Default: none.
    pub quotas: Option<Located<Secret>>,
}

impl WebhookOptions {
    pub fn check(&self, config: &Config, faults: &mut Faults) {
        if let Some(url) = &self.quotas {
            faults.accept(url.position(), self.sign_for(url));
        }
        match &self.approvals {
            Some(OneOrList::One(url)) => drop(faults.accept(url.position(), self.sign_for(url))),
            Some(OneOrList::List(list)) => list.iter().for_each(|webhook| webhook.check(&webhook.node, config, faults)),
            None => {}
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

    /// Each webhook that is told of approvals, with which ones those are.
    pub fn for_approvals(&self) -> Vec<(Announcing, ApprovalWebhook)> {
        let list = match &self.approvals {
            None => return Vec::new(),
            Some(OneOrList::List(list)) => list,
            Some(OneOrList::One(url)) => {
                let (agents, groups, tenants, body, markup) = Default::default();
                let webhook = ApprovalWebhook { url: url.value.clone(), agents, groups, tenants, body, markup };
                return vec![(Announcing::default(), webhook)];
            }
        };
        // A key is made of where an entry leads and what for, so that no delivery goes astray when entries are moved.
        let mut uses = HashMap::<_, usize>::new();
        let keyed = list.iter().map(|webhook| {
            let agents: Vec<_> = webhook.agents.iter().map(|agent| agent.value.clone()).collect();
            let (groups, tenants) = (webhook.groups.clone(), webhook.tenants.clone());
            let purpose = json!([webhook.url.expose(), agents, groups, tenants]).to_string();
            let count = uses.entry(purpose.clone()).or_default();
            *count += 1;
            let key = Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("{count} {purpose}").as_bytes()).to_string();
            (Announcing { key, agents, groups, tenants }, webhook.value.clone())
        });
        keyed.collect()
    }

    /// An address from the config, parsed, and the key to sign with.
    pub fn sign_for(&self, url: &Secret) -> Result<(Url, &str), String> {
        Ok((web_url(url.expose())?, self.key()?))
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

/// A URL that is told of some approvals.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApprovalWebhook {
    /// It need not be in `allow`.
    pub url: Secret,
    /// Only those of these agents' runs. Default: all.
    #[serde(default)]
    agents: Vec<Located<String>>,
    /// Only those whose `approvers` name one of these groups. Default: all.
    #[serde(default)]
    groups: Vec<String>,
    /// Only those of these tenants. Default: all.
    #[serde(default)]
    tenants: Vec<String>,
    /// JSON to send instead of the approval. Its texts take `{approval_id}`, `{tools}`, `{args}`, `{description}`,
    /// `{expires_at}`, `{user}`, `{tenant}`, `{agent}`, `{thread_id}` and `{run_id}`, each cut at 500 characters.
    /// Default: the approval, as its route shows it.
    pub body: Option<Value>,
    /// Required with `body`: what values are escaped for, so that a user's text cannot mention anyone or put words over
    /// a link. A chat may still turn a bare address into a link. Use `markdown` for Teams.
    pub markup: Option<Markup>,
}

/// What a receiver makes of special characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Markup {
    Slack,
    Markdown,
    /// It shows them as they are.
    Plain,
}

/// Its body may hold a key too.
impl std::fmt::Debug for ApprovalWebhook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}

impl ApprovalWebhook {
    /// One of the texts of a body.
    pub fn template(text: &str) -> Result<Template, String> {
        const OF_APPROVAL: [&str; 5] = ["approval_id", "tools", "args", "description", "expires_at"];
        const OF_RUN: [&str; 5] = ["user", "tenant", "agent", "thread_id", "run_id"];
        let unknown = || format!("a name in braces must be one of: {}", [OF_APPROVAL, OF_RUN].concat().join(", "));
        let template = Template::parse(text, &OF_APPROVAL).map_err(|_| unknown())?;
        if template.variables().all(|name| OF_RUN.contains(&name)) { Ok(template) } else { Err(unknown()) }
    }

    fn check(&self, node: &Node, config: &Config, faults: &mut Faults) {
        faults.accept(node.under("url").position(), config.webhooks.sign_for(&self.url));
        for agent in self.agents.iter().filter(|agent| config.agents.get(agent).is_none()) {
            faults.unknown("agent", agent, config.agents.names());
        }
        let Some(body) = node.get("body") else { return };
        if !matches!(self.body, Some(Value::Object(_) | Value::Array(_))) {
            faults.add(body.position(), "write the body as a mapping or a list, so that values are escaped in it");
        }
        if self.markup.is_none() {
            faults.add(body.position(), "add `markup: slack`, `markdown` or `plain`, for how the receiver reads this");
        }
        for (_, scalar, at) in body.scalars() {
            faults.accept(at, Self::template(scalar.shown()));
        }
    }
}
