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

/// Whom a server serves. A reload cannot change this.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AuthMode {
    Anyone,
    ThisMachine,
    WithCredentials,
}

pub(super) fn credentials(
    configured: Option<Auth>,
    flag: Option<NoAuth>,
) -> anyhow::Result<(AuthMode, Option<Credentials>)> {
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
    let Some(options) = options else {
        return Ok((if is_open { AuthMode::Anyone } else { AuthMode::ThisMachine }, None));
    };
    Ok((AuthMode::WithCredentials, Some(Credentials::new(options, admin_key.as_deref())?)))
}

pub(super) fn guard(mode: AuthMode, cors: CorsOptions, address: SocketAddr) -> anyhow::Result<Guard> {
    let hosts = match mode {
        AuthMode::Anyone => Hosts::Any,
        AuthMode::WithCredentials => Hosts::Authenticated,
        AuthMode::ThisMachine if address.ip().to_canonical().is_loopback() => Hosts::Loopback,
        AuthMode::ThisMachine => bail!(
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
