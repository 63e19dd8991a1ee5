//! Finds what would let tenants mix, and names that no tenant has, so that `check` can say so.

use super::{Config, Either, Node, Warnings};
use crate::domain::names_in_braces;

pub(super) fn mixed_tenants(root: &Node, config: &Config) -> Warnings {
    let mut warnings = Warnings::new();
    if has_tenants(config) {
        visit(root, &mut warnings);
    }
    warnings
}

/// Only a token can bring a tenant that no key names.
pub(super) fn unknown_tenants(root: &Node, config: &Config) -> Warnings {
    let keys = match &config.auth {
        Some(Either::Mapping(auth)) if auth.jwt.iter().any(|jwt| jwt.tenant_claim.is_some()) => return Warnings::new(),
        Some(Either::Mapping(auth)) => &auth.keys[..],
        _ => &[],
    };
    let webhooks = root.get("webhooks").and_then(|webhooks| webhooks.get("approvals"));
    let entries = root.get("quotas").into_iter().chain(webhooks).flat_map(Node::items);
    let lists = entries.flat_map(|entry| ["tenants", "except_tenants"].map(|key| entry.get(key))).flatten();
    let names = lists.flat_map(|list| list.scalars()).map(|(_, name, at)| (name.shown(), at));
    let unknown = names.filter(|(name, _)| keys.iter().all(|key| key.tenant.as_deref() != Some(name)));
    unknown.map(|(name, at)| (at.clone(), format!("no key has the tenant `{name}`, so this matches nobody"))).collect()
}

fn has_tenants(config: &Config) -> bool {
    let Some(Either::Mapping(auth)) = &config.auth else { return false };
    auth.keys.iter().any(|key| key.tenant.is_some()) || auth.jwt.iter().any(|jwt| jwt.tenant_claim.is_some())
}

fn visit(node: &Node, warnings: &mut Warnings) {
    if let Some(parameter) = node.get("parameters").and_then(|schema| schema.get("properties")?.get("tenant"))
        && uses(node, "tenant")
    {
        let warning = "`{tenant}` is this parameter, so the model chooses it; rename it to use the run's tenant";
        warnings.insert((parameter.position().clone(), warning.to_owned()));
    }
    if let Some(namespace) = node.get("namespace")
        && node.get("shared").and_then(|shared| shared.scalar()?.boolean()) == Some(true)
        && let Some(name) = ["user", "thread_id", "assistant_id"].into_iter().find(|name| uses(namespace, name))
        && !uses(namespace, "tenant")
    {
        let warning =
            format!("two tenants may have the same `{{{name}}}`, and would share these files; add `{{tenant}}`");
        warnings.insert((namespace.position().clone(), warning));
    }
    let values = node.entries().iter().map(|(_, value)| value);
    values.chain(node.items()).for_each(|below| visit(below, warnings));
}

fn uses(node: &Node, name: &str) -> bool {
    node.scalars().any(|(_, scalar, _)| names_in_braces(scalar.shown()).any(|used| used == name))
}
