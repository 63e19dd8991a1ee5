//! Who the clients are. Every tenant has the same identities, and namesakes use the same thread ids, so a
//! query or a cache that forgot the tenant would give one of them the other's transcript.

use uuid::Uuid;

use super::*;

const TENANTS: usize = 4;
const IDENTITIES: usize = 6;

#[derive(Clone, Copy)]
pub struct Person {
    tenant: usize,
    identity: usize,
}

impl Person {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..IDENTITIES).flat_map(|identity| (0..TENANTS).map(move |tenant| Self { tenant, identity }))
    }

    pub fn key(self) -> String {
        format!("key-{}-{}", self.tenant, self.identity)
    }

    /// Someone else in the same tenant.
    pub fn colleague(self) -> Self {
        Self { identity: (self.identity + 1) % IDENTITIES, ..self }
    }

    pub fn thread_id(self, number: u64) -> Uuid {
        Uuid::from_u64_pair(self.identity as u64, number)
    }
}

/// The config that gives each of them a key.
pub fn auth() -> String {
    let keys = Person::all().map(|person| {
        let (identity, tenant) = (format!("user{}", person.identity), format!("tenant{}", person.tenant));
        json!({ "identity": identity, "tenant": tenant, "digest": key_digest(&person.key()) })
    });
    json!({ "auth": { "keys": keys.collect::<Vec<_>>() } }).to_string()
}
