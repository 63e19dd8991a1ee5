//! Whom data belongs to: an identity, and the tenant that it is in.
//!
//! [`Owner`] has no `Deref`, so that each use chooses between its key and the name that people see.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Identity, Tenant};

/// No identity or tenant has a control character, so no two owners have the same key.
const SEPARATOR: char = '\u{1f}';

const MAX_NAME_BYTES: usize = 255;

/// A tenant and an identity in one text, so that whatever is keyed by an owner applies both. Without a tenant the
/// text is just the identity, as it was stored before there were tenants.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Owner(Arc<str>);

impl Owner {
    pub fn new(tenant: Option<&Tenant>, identity: &Identity) -> Self {
        Self(format!("{}{identity}", Tenant::prefix_of(tenant)).into())
    }

    /// From what [`Self::key`] gave.
    pub fn from_key(key: impl Into<Arc<str>>) -> Self {
        Self(key.into())
    }

    /// Everyone, when the server has no authentication.
    pub fn local() -> Self {
        Self::from_key("local")
    }

    /// Whoever has `HARNESSD_ADMIN_KEY`.
    pub fn admin() -> Self {
        Self::from_key("admin")
    }

    /// Holds what all users share. No identity is empty, so no user can be this one.
    pub fn shared() -> Self {
        Self::shared_within(None)
    }

    /// Holds what one tenant's users share.
    pub fn shared_within(tenant: Option<&Tenant>) -> Self {
        Self::from_key(Tenant::prefix_of(tenant))
    }

    pub fn is_shared(&self) -> bool {
        self.name().is_empty()
    }

    /// For a column, a folder or a cache. It is not for people to read.
    pub fn key(&self) -> &str {
        &self.0
    }

    /// The identity, as text. Another tenant may have the same one.
    pub fn name(&self) -> &str {
        self.0.split_once(SEPARATOR).map_or(&self.0, |(_, identity)| identity)
    }

    pub fn tenant_name(&self) -> Option<&str> {
        self.0.split_once(SEPARATOR).map(|(tenant, _)| tenant)
    }

    pub fn identity(&self) -> Identity {
        self.name().into()
    }

    pub fn tenant(&self) -> Option<Tenant> {
        self.tenant_name().map(Tenant::from)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tenant_name() {
            Some(tenant) => write!(f, "{} of {tenant}", self.name()),
            None => f.write_str(self.name()),
        }
    }
}

impl Identity {
    /// For one from a config, a token or a request.
    pub fn checked(identity: &str) -> Result<Self, String> {
        check_name(identity, "an identity").map(Self::from)
    }
}

impl Tenant {
    /// For one from a config, a token or a request.
    pub fn checked(tenant: &str) -> Result<Self, String> {
        check_name(tenant, "a tenant").map(Self::from)
    }

    /// What the keys of a tenant's owners start with. It is empty for those who have none.
    pub fn prefix_of(tenant: Option<&Self>) -> String {
        tenant.map(|tenant| format!("{tenant}{SEPARATOR}")).unwrap_or_default()
    }
}

fn check_name<'a>(name: &'a str, kind: &str) -> Result<&'a str, String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("{kind} has 1 to {MAX_NAME_BYTES} bytes and no control character"));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn an_owner_gives_back_its_parts_and_no_two_have_one_key() {
        let names = ["a", "b", "a/b", "a b", "a of b", "é"];
        let tenants = names.map(|name| Tenant::checked(name).ok());
        let mut keys = HashSet::new();
        for tenant in tenants.iter().chain([&None]) {
            assert!(keys.insert(Owner::shared_within(tenant.as_ref())));
            for identity in names.map(Identity::from) {
                let owner = Owner::new(tenant.as_ref(), &identity);
                assert_eq!((&owner.tenant(), owner.identity(), owner.is_shared()), (tenant, identity, false));
                assert!(keys.insert(owner));
            }
        }
        let forged = Owner::new(Some(&"a".into()), &"b".into());
        assert!(Identity::checked(forged.key()).is_err() && Tenant::checked(forged.key()).is_err());
    }
}
