//! `harnessd keys`: making API keys.

use std::io::Write;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use clap::Subcommand;
use serde_json::json;

use crate::{
    base::{Identity, Tenant},
    config::KeyDigest,
    thread::AccessRole,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print a new key, and the entry that makes a server accept it.
    New {
        /// Whose key it is.
        #[arg(default_value = "me", value_parser = Identity::checked)]
        identity: Identity,
        /// The tenant that they are in.
        #[arg(long, value_parser = Tenant::checked)]
        tenant: Option<Tenant>,
        /// What it may do. Repeat this for several.
        #[arg(long = "role", value_name = "ROLE", default_value = "user", value_delimiter = ',')]
        roles: Vec<AccessRole>,
        /// A group that rules can name. Repeat this for several.
        #[arg(long = "group", value_name = "GROUP", value_delimiter = ',')]
        groups: Vec<String>,
    },
}

pub(super) fn new_key() -> anyhow::Result<String> {
    let mut random = [0; 32];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| anyhow::anyhow!("the system has no random numbers to give"))?;
    Ok(format!("hd_{}", BASE64_URL_SAFE_NO_PAD.encode(random)))
}

pub(super) fn run(Command::New { identity, tenant, roles, groups }: Command) -> anyhow::Result<()> {
    let key = new_key()?;
    let roles: Vec<_> = roles.iter().map(|role| role.name()).collect();
    let mut entry = format!("identity: {}\n      digest: {}\n", json!(identity), KeyDigest::of(&key));
    entry += &format!("      roles: [{}]\n", roles.join(", "));
    if let Some(tenant) = tenant {
        entry += &format!("      tenant: {}\n", json!(tenant));
    }
    if !groups.is_empty() {
        entry += &format!("      groups: {}\n", json!(groups));
    }
    let advice = "# The line above is the key. It is stored nowhere, so hand it over now.\n# Add this to the config:";
    Ok(write!(std::io::stdout(), "{key}\n\n{advice}\nauth:\n  keys:\n    - {entry}")?)
}
