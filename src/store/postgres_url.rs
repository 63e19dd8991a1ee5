//! A Postgres URL, read as libpq reads it where the driver would differ.

use anyhow::{Context, ensure};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

/// The driver logs any other parameter with its value, which may be a secret.
const DRIVERS_PARAMETERS: [&str; 18] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "statement-cache-capacity",
    "user",
];
const INVALID: &str = "the Postgres URL is not valid";

/// How to connect to each of the hosts that a URL names, in its order.
pub(super) fn parse(url: &str) -> anyhow::Result<Vec<PgConnectOptions>> {
    let mut urls = one_for_each_host(url)?;
    let ignored = urls.first().map(ignored_parameters).unwrap_or_default();
    for name in ignored {
        tracing::warn!("the Postgres URL's parameter `{name}` is not supported, and is ignored");
    }
    urls.iter_mut().map(options).collect()
}

/// Hosts are listed as `a:5432,b:5433` in place of one, or in the parameters `host` and `port`.
fn one_for_each_host(url: &str) -> anyhow::Result<Vec<Url>> {
    let Some((scheme, rest)) = url.split_once("://") else { return Ok(vec![Url::parse(url).context(INVALID)?]) };
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let mut urls = Vec::new();
    for host in hosts.split(',') {
        let url = Url::parse(&format!("{scheme}://{credentials}{host}{tail}")).context(INVALID)?;
        urls.extend(split_parameters(url)?);
    }
    Ok(urls)
}

fn split_parameters(url: Url) -> anyhow::Result<Vec<Url>> {
    let Some(hosts) = parameter(&url, &["host"]).filter(|hosts| hosts.contains(',')) else { return Ok(vec![url]) };
    let hosts: Vec<_> = hosts.split(',').collect();
    let ports = parameter(&url, &["port"]).unwrap_or_default();
    let ports: Vec<_> = ports.split(',').collect();
    ensure!(ports.len() == 1 || ports.len() == hosts.len(), "{INVALID}: give one `port`, or one for each `host`");
    let for_host = |(host, port): (&&str, &&str)| {
        let mut url = url.clone();
        retain_parameters(&mut url, |name| name != "host" && name != "port");
        url.query_pairs_mut().append_pair("host", host);
        if !port.is_empty() {
            url.query_pairs_mut().append_pair("port", port);
        }
        url
    };
    Ok(hosts.iter().zip(ports.iter().cycle()).map(for_host).collect())
}

fn options(url: &mut Url) -> anyhow::Result<PgConnectOptions> {
    retain_parameters(url, is_for_driver);
    let setting = |names, variable| parameter(url, names).or_else(|| std::env::var(variable).ok());
    let root = setting(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT").unwrap_or_default();
    let mode = setting(&["sslmode", "ssl-mode"], "PGSSLMODE").filter(|mode| !mode.is_empty());
    // The driver ignores a misspelt variable. Of a parameter it quotes the value, which a misplaced `?` may end with a secret.
    ensure!(
        mode.iter().all(|mode| mode.parse::<PgSslMode>().is_ok()),
        "`sslmode` or PGSSLMODE must be disable, allow, prefer, require, verify-ca or verify-full"
    );
    let names_a_mode = mode.is_some();
    let options = PgConnectOptions::from_url(url).context(INVALID)?;
    let options = match (&*root, options.get_ssl_mode()) {
        ("system", mode) => {
            // Anyone can get a certificate from a public authority, so only the host's name makes it a check.
            ensure!(
                !names_a_mode || matches!(mode, PgSslMode::VerifyFull),
                "`sslrootcert=system` needs `sslmode=verify-full`"
            );
            // The driver always trusts the system's roots, so there is nothing to add to them.
            options.ssl_root_cert_from_pem(Vec::new()).ssl_mode(PgSslMode::VerifyFull)
        }
        (root, PgSslMode::Require) if !root.is_empty() => options.ssl_mode(PgSslMode::VerifyCa),
        _ => options,
    };
    if matches!(options.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull) && names_a_file(&root) {
        std::fs::metadata(&root).context("the file that `sslrootcert` names cannot be read")?;
    }
    // PgBouncer refuses a connection that sets the float digits.
    Ok(options.extra_float_digits(None).application_name("harnessd").disable_statement_logging())
}

/// The driver also takes the certificate itself.
fn names_a_file(root: &str) -> bool {
    !root.is_empty() && root != "system" && !root.contains("-----BEGIN")
}

fn is_for_driver(name: &str) -> bool {
    DRIVERS_PARAMETERS.contains(&name) || name.starts_with("options[")
}

fn ignored_parameters(url: &Url) -> Vec<String> {
    // Only a host that takes writes is of any use, so there is nothing for this one to choose.
    let is_ignored = |name: &str| !is_for_driver(name) && name != "target_session_attrs";
    // A name without a value may be the end of a password that has an unescaped `&`.
    let named = url.query_pairs().filter(|(name, value)| is_ignored(name) && !value.is_empty());
    named.map(|(name, _)| name.into_owned()).collect()
}

/// The last value under any of these names, which is the one that counts.
fn parameter(url: &Url, names: &[&str]) -> Option<String> {
    url.query_pairs().filter(|(name, _)| names.contains(&&**name)).last().map(|(_, value)| value.into_owned())
}

fn retain_parameters(url: &mut Url, keep: impl Fn(&str) -> bool) {
    let kept: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| keep(name)).collect();
    url.query_pairs_mut().clear().extend_pairs(kept);
}

#[cfg(test)]
#[test]
fn several_hosts_are_read_in_both_spellings() {
    let places = |url| -> Vec<_> {
        let place = |it: &PgConnectOptions| format!("{}@{}:{}", it.get_username(), it.get_host(), it.get_port());
        parse(url).unwrap().iter().map(place).collect()
    };
    assert_eq!(places("postgres://u:p,w@a:1,b:2/db?sslmode=require"), ["u@a:1", "u@b:2"]);
    assert_eq!(places("postgres:///db?user=u&host=a,b&port=1,2"), ["u@a:1", "u@b:2"]);
    assert_eq!(places("postgres:///db?user=u&host=a,b&port=1"), ["u@a:1", "u@b:1"]);
    assert!(parse("postgres:///db?host=a,b,c&port=1,2").is_err());
}
