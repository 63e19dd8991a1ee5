//! Who may decide an approval. It is stored with the wait.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::base::{Identity, is_default};

/// What a credential lets its holder do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AccessRole {
    /// Runs agents, and sees only their own data.
    User,
    /// Reads and decides the approvals addressed to them, and reads those threads.
    Approver,
    /// Sees and changes everyone's data, within their tenant if they have one.
    Admin,
    /// Acts as a user for the person that `X-Act-As` names.
    Service,
}

impl AccessRole {
    /// All but `service`, which by itself reaches nothing.
    pub const OF_PEOPLE: [Self; 3] = [Self::User, Self::Approver, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Approver => "approver",
            Self::Admin => "admin",
            Self::Service => "service",
        }
    }
}

/// Whom a rule is about: `alice`, `group:finance` or `role:admin`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Party {
    Identity(Identity),
    Group(String),
    Role(AccessRole),
}

impl TryFrom<String> for Party {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("group", "")) => Err("`group:` needs the name of a group after it".to_owned()),
            Some(("group", group)) => Ok(Self::Group(group.to_owned())),
            Some(("role", name)) => {
                (AccessRole::OF_PEOPLE.into_iter().find(|role| role.name() == name).map(Self::Role))
                    .ok_or_else(|| format!("there is no role `{name}`; use user, approver or admin"))
            }
            _ => Identity::checked(&text).map(Self::Identity),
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
}
