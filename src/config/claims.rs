//! Finds claims that the config uses and no credential gives, so that `check` can say so.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use super::{Config, Either, Node, Warnings, choices};
use crate::domain::names_in_braces;

const PREFIX: &str = "claims.";

pub(super) fn unknown_claims(root: &Node, config: &Config) -> Warnings {
    let given = given_claims(config);
    let mut warnings = Warnings::new();
    for (key, scalar, at) in root.scalars() {
        let used = if key == "when" { in_condition(scalar.shown()) } else { in_template(scalar.shown()) };
        for name in used.into_iter().filter(|name| !given.contains(name)) {
            let remedy = match given.is_empty() {
                true => "list it under `claims`, in `auth.jwt` or in a key".to_owned(),
                false => choices(name, given.iter().copied()),
            };
            warnings.insert((at.clone(), format!("no credential gives the claim `{name}`; {remedy}")));
        }
    }
    warnings
}

fn given_claims(config: &Config) -> BTreeSet<&str> {
    let Some(Either::Mapping(auth)) = &config.auth else { return BTreeSet::new() };
    let by_keys = auth.keys.iter().flat_map(|key| key.claims.keys());
    let by_tokens = auth.jwt.iter().flat_map(|jwt| &jwt.claims);
    by_keys.chain(by_tokens).map(String::as_str).collect()
}

fn in_template(text: &str) -> Vec<&str> {
    names_in_braces(text).filter_map(|name| name.strip_prefix(PREFIX)).collect()
}

/// The `plan` of `claims.plan.len()`, `claims["plan"]` and `"plan" in claims`, but nothing of `claims.len()`,
/// `args.claims.total` or `"claims.plan"`.
fn in_condition(source: &str) -> Vec<&str> {
    // The last two choices only consume a string or another path, so that nothing inside is taken for a claim.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let choices = [
            r"claims\??\.\w+\(",
            r"claims\??\.(\w+)[\w.]*",
            r#"claims\??\[\s*["`]([^"`$]*)["`]"#,
            r#""([^"]*)"\s+in\s+claims(?:[^\w.?\[]|$)"#,
            r#""(?:[^"\\]|\\.)*""#,
            r"[\w.?]+",
        ];
        Regex::new(&choices.join("|")).expect("the pattern is valid")
    });
    TOKEN.captures_iter(source).filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str())).collect()
}
