//! A sandbox's way to the hosts on its allow-list.

mod allow;
pub(crate) mod bridge;
mod proxy;

use std::{fs::Permissions, io, os::unix::fs::PermissionsExt, path::PathBuf};

pub(super) use allow::AllowList;
#[cfg(any(test, fuzzing))]
pub(crate) use allow::check_allow_list;
pub(super) use proxy::Proxy;
use tempfile::TempDir;

/// Of one command. Any more wait.
const MAX_CONNECTIONS: usize = 128;

fn private_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("harnessd-").permissions(Permissions::from_mode(0o700)).tempdir()
}

fn socket_in(folder: &TempDir) -> PathBuf {
    folder.path().join("proxy")
}

/// What points programs to the proxy. They differ in the spelling that they read.
pub(super) fn environment(allow: &AllowList) -> Vec<(&'static str, String)> {
    let proxy = format!("http://{}", bridge::ADDRESS);
    let to_proxy = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, proxy.clone()));
    // Loopback is the sandbox's own, for a server that a command starts, unless the list names the host's.
    let direct = if allow.names_loopback() { "" } else { "localhost,127.0.0.1,::1" };
    let around_it = ["NO_PROXY", "no_proxy"].map(|name| (name, direct.to_owned()));
    to_proxy.into_iter().chain(around_it).chain([("NODE_USE_ENV_PROXY", "1".to_owned())]).collect()
}
