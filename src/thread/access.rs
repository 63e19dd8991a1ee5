//! Who someone is, and how a rule names them.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::{Owner, is_default};

/// What a credential lets its holder do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AccessRole {
    /// Runs agents, and sees only their own data.
    User,
    /// Reads and decides the approvals addressed to them, and reads those threads.
    Approver,
    /// Sees and changes everyone's data.
    Admin,
}

impl AccessRole {
    pub const ALL: [Self; 3] = [Self::User, Self::Approver, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Approver => "approver",
            Self::Admin => "admin",
        }
    }
}

/// Someone whose credential has been checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Principal {
    pub identity: Owner,
    pub roles: Vec<AccessRole>,
    pub groups: Vec<String>,
}

impl Principal {
    pub fn has(&self, role: AccessRole) -> bool {
        self.roles.contains(&role)
    }

    pub fn is_among(&self, parties: &[Party]) -> bool {
        parties.iter().any(|party| match party {
            Party::Identity(identity) => *identity == self.identity,
            Party::Group(group) => self.groups.contains(group),
            Party::Role(role) => self.has(*role),
        })
    }

    /// Every way in which a rule can name them.
    pub fn parties(&self) -> impl Iterator<Item = Party> {
        let (groups, roles) = (self.groups.iter().cloned(), self.roles.iter().copied());
        [Party::Identity(self.identity.clone())]
            .into_iter()
            .chain(groups.map(Party::Group))
            .chain(roles.map(Party::Role))
    }
}

impl Owner {
    const MAX_BYTES: usize = 255;

    /// An identity from a config or a token. It can never be [`Self::shared`].
    pub(crate) fn checked(identity: &str) -> Result<Self, String> {
        if identity.is_empty() || identity.len() > Self::MAX_BYTES || identity.contains(char::is_control) {
            return Err(format!("an identity has 1 to {} bytes and no control character", Self::MAX_BYTES));
        }
        Ok(identity.into())
    }
}

/// Whom a rule is about: `alice`, `group:finance` or `role:admin`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Party {
    Identity(Owner),
    Group(String),
    Role(AccessRole),
}

impl TryFrom<String> for Party {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("group", "")) => Err("`group:` needs the name of a group after it".to_owned()),
            Some(("group", group)) => Ok(Self::Group(group.to_owned())),
            Some(("role", name)) => (AccessRole::ALL.into_iter().find(|role| role.name() == name).map(Self::Role))
                .ok_or_else(|| format!("there is no role `{name}`; use user, approver or admin")),
            _ => Owner::checked(&text).map(Self::Identity),
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity(identity) => identity.fmt(f),
            Self::Group(group) => write!(f, "group:{group}"),
            Self::Role(role) => write!(f, "role:{}", role.name()),
        }
    }
}

impl From<Party> for String {
    fn from(party: Party) -> Self {
        party.to_string()
    }
}

impl JsonSchema for Party {
    fn schema_name() -> Cow<'static, str> {
        "Party".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "type": "string", "description": "An identity, `group:NAME` or `role:NAME`." })
    }
}

/// Who may answer a question.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Deciders {
    /// If there are none, anyone who can see it: its owner, any approver and any admin.
    #[serde(skip_serializing_if = "is_default")]
    pub named: Vec<Party>,
    /// Whoever the run is for may not, even if they are named.
    #[serde(skip_serializing_if = "is_default")]
    pub others_only: bool,
    /// With either of those, a digest of the agent and the context. The owner chooses both anew for
    /// each run, and must not be able to spend a decision on others than it was made for.
    #[serde(skip_serializing_if = "is_default")]
    pub circumstances: String,
}

impl Deciders {
    /// The approvers in whose inbox the question is.
    pub fn addressees(&self) -> &[Party] {
        if self.named.is_empty() { &[Party::Role(AccessRole::Approver)] } else { &self.named }
    }

    /// `requesters` are the thread's owner and whoever else started the run.
    pub fn admit<'a>(&self, who: &Principal, mut requesters: impl Iterator<Item = &'a Owner>) -> Result<(), String> {
        if !self.named.is_empty() && !who.is_among(&self.named) {
            let named: Vec<_> = self.named.iter().map(Party::to_string).collect();
            return Err(format!("`{}` may not decide this approval; it is for {}", who.identity, named.join(", ")));
        }
        if self.others_only && requesters.any(|requester| *requester == who.identity) {
            return Err(format!("`{}` may not decide on their own run; another approver must", who.identity));
        }
        Ok(())
    }
}
