//! Whom a server serves, from its config and its environment.

use std::net::SocketAddr;

use anyhow::{bail, ensure};

use crate::{
    api::{Credentials, Guard, Hosts},
    base::Owner,
    config::{Auth, AuthOptions, CorsOptions, NoAuth, Origin},
    domain::KeyHolders,
};

const ADMIN_KEY: &str = "HARNESSD_ADMIN_KEY";

/// These have no flags, since any user of the machine can read a command line.
pub(super) fn secret_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The config does not list that key, but it keeps its owner's crons firing as any other does.
pub(super) fn add_admin_key(holders: &mut KeyHolders) {
    holders.owners.extend(secret_variable(ADMIN_KEY).map(|_| Owner::admin()));
}

/// Whether anyone at all is served, and else the credentials that are accepted, if there are any.
pub(super) fn credentials(
    configured: Option<Auth>,
    flag: Option<NoAuth>,
) -> anyhow::Result<(bool, Option<Credentials>)> {
    let admin_key = secret_variable(ADMIN_KEY);
    let (is_open, options) = match configured {
        Some(Auth::Mapping(options)) => (flag.is_some(), Some(options)),
        none => (none.is_some() || flag.is_some(), admin_key.is_some().then(AuthOptions::default)),
    };
    ensure!(
        !is_open || options.is_none(),
        "`auth: none` (or HARNESSD_AUTH=none) would serve everyone, but credentials are configured too, \
         under `auth` or in HARNESSD_ADMIN_KEY; remove one or the other"
    );
    Ok((is_open, options.map(|options| Credentials::new(options, admin_key.as_deref())).transpose()?))
}

pub(super) fn guard(
    is_open: bool,
    has_credentials: bool,
    cors: CorsOptions,
    address: SocketAddr,
) -> anyhow::Result<Guard> {
    let hosts = match (is_open, has_credentials) {
        (true, _) => Hosts::Any,
        (false, true) => Hosts::Authenticated,
        (false, false) if address.ip().to_canonical().is_loopback() => Hosts::Loopback,
        (false, false) => bail!(
            "without `auth`, anyone who can reach {address} could run the agents; listen on 127.0.0.1, \
             set HARNESSD_ADMIN_KEY or `auth.keys`, or set `auth: none` (HARNESSD_AUTH=none) if the network is trusted"
        ),
    };
    ensure!(
        hosts == Hosts::Authenticated || !cors.origins.contains(&Origin::Any),
        "without credentials, `*` in `cors.origins` would let any page run the agents; list origins, or configure `auth`"
    );
    Ok(Guard { hosts, origins: cors.origins.into() })
}
