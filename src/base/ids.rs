//! The names of things. Each kind has a type of its own, so that one cannot be given for another.

use std::{fmt, ops::Deref, str::FromStr, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Timestamp;

macro_rules! uuid_id {
    ($(#[$doc:meta])* $vis:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(transparent)]
        $vis struct $name(pub(crate) Uuid);

        impl $name {
            pub(crate) fn generate() -> Self {
                Self(Uuid::now_v7())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

macro_rules! text_id {
    ($(#[$doc:meta])* $vis:vis $name:ident) => {
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
        $(#[$doc])*
        #[serde(transparent)]
        $vis struct $name(Arc<str>);

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

uuid_id!(
    /// Names a conversation.
    pub ThreadId
);
uuid_id!(
    /// Names one run of an agent on a thread.
    pub RunId
);
uuid_id!(pub(crate) AssistantId);
uuid_id!(pub(crate) CronId);
uuid_id!(
    /// Names a run together with all those that resume it.
    pub(crate) ChainId
);

/// Names an entry of the audit record. Ids sort by time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub(crate) struct AuditId(pub Uuid);

/// Names a stored prompt, list of tools or set of settings, by the first half of its text's SHA-256.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct PromptId(pub Uuid);

uuid_id!(
    /// Names one life of one server process.
    pub(crate) NodeId
);
uuid_id!(
    /// The same for every sending of one tool call, and for no other call.
    pub IdempotencyKey
);
text_id!(
    /// Names a message. Clients may choose their own.
    pub MessageId
);
text_id!(
    /// Pairs a tool call with its result. The model chooses it, so nothing else relies on it.
    pub CallId
);
text_id!(
    /// Names a wait, and the interrupt that it is to LangGraph's clients: 32 hex digits.
    pub(crate) WaitId
);
text_id!(
    /// Names a person, within their tenant if they have one.
    #[schemars(rename = "Owner")]
    pub(crate) Identity
);
text_id!(
    /// Names a customer, whose people and data are apart from all others'.
    pub(crate) Tenant
);

impl AssistantId {
    /// The id of the assistant that every agent has without being asked.
    pub(crate) fn built_in(agent: &str) -> Self {
        const NAMESPACE: Uuid = uuid::uuid!("6ba7b821-9dad-11d1-80b4-00c04fd430c8");
        Self(Uuid::new_v5(&NAMESPACE, agent.as_bytes()))
    }
}

impl CronId {
    /// The id of a cron that the config declares, which is the same on every node.
    pub(crate) fn declared(name: &str) -> Self {
        const NAMESPACE: Uuid = uuid::uuid!("0f6c1c0e-5b0a-4d57-9f0b-7c1d3a8e6b42");
        Self(Uuid::new_v5(&NAMESPACE, name.as_bytes()))
    }
}

impl AuditId {
    /// The time goes in as given, since this machine's own clock may be wrong.
    pub fn at(time: Timestamp) -> Self {
        Self(Uuid::from_u64_pair(time.micros().max(0).cast_unsigned(), Uuid::new_v4().as_u64_pair().1))
    }

    /// Comes before every id of this time, and after all earlier ones.
    pub fn first_at(time: Timestamp) -> Self {
        Self(Uuid::from_u64_pair(time.micros().max(0).cast_unsigned(), 0))
    }
}

impl PromptId {
    pub fn of(text: &str) -> Self {
        let digest = Sha256::digest(text);
        Self(Uuid::from_bytes(std::array::from_fn(|place| digest[place])))
    }
}

impl IdempotencyKey {
    /// To the millisecond.
    pub(crate) fn made_at(self) -> Timestamp {
        let (seconds, nanos) = self.0.get_timestamp().map(|time| time.to_unix()).unwrap_or_default();
        Timestamp::default() + Duration::new(seconds, nanos)
    }
}

impl MessageId {
    pub(crate) fn generate() -> Self {
        Uuid::now_v7().to_string().into()
    }

    /// For the result of a call whose id the server chose, and so is unique. It compresses to almost nothing beside that.
    pub(crate) fn answering(call: &CallId) -> Self {
        format!("result_{call}").into()
    }
}

impl CallId {
    /// An id that every provider accepts.
    pub fn generate() -> Self {
        format!("call_{}", Uuid::new_v4().simple()).into()
    }

    /// Ids for calls that are made together. They differ only in their ends, so that a journal stores the rest once.
    pub(crate) fn series() -> impl Iterator<Item = Self> {
        let (_, random) = Uuid::new_v4().as_u64_pair();
        (0_usize..).map(move |number| format!("call_{random:016x}_{number}").into())
    }
}

impl WaitId {
    pub(crate) fn generate() -> Self {
        Uuid::now_v7().simple().to_string().into()
    }

    pub(crate) fn is_well_formed(text: &str) -> bool {
        text.len() == uuid::fmt::Simple::LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

/// The database's own number for a thread. Unlike a client's id, it is never used twice, even after a failover.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ThreadKey(pub i64);

/// One writer's turn on a thread. Each claim of a run, and each state update, takes the next.
///
/// An epoch owns a block of entry ids and event ids. That is why ids grow whatever the clocks say,
/// survive a rollback unused, and cannot collide after a takeover.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Epoch(pub i64);

impl Epoch {
    /// Leaves 23 bits for epochs below 2^53, so that JavaScript reads event ids exactly.
    const BLOCK_BITS: u32 = 30;

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn first_entry(self) -> EntryId {
        EntryId(self.0 << Self::BLOCK_BITS)
    }

    pub fn first_event(self) -> EventId {
        EventId(self.0 << Self::BLOCK_BITS)
    }

    /// Where the end of a run is numbered, so that every node can work it out from the run's row.
    pub fn closing_event(self) -> EventId {
        EventId(self.next().first_event().0 - (1 << 16))
    }
}

/// An entry's place in its thread's journal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct EntryId(pub i64);

impl EntryId {
    pub fn plus(self, entries: usize) -> Self {
        Self(self.0 + entries as i64)
    }

    pub fn epoch(self) -> Epoch {
        Epoch(self.0 >> Epoch::BLOCK_BITS)
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for EntryId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// A random number that a writer draws with its epoch. A failover can make the database issue an epoch
/// and its entry ids a second time, but not with the same stamp.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp(pub i64);

impl Stamp {
    pub fn generate() -> Self {
        Self(Uuid::new_v4().as_u64_pair().1.cast_signed())
    }
}

/// The last entry of a commit, and its writer's stamp. Together they name one state of a thread for good.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Head {
    pub id: EntryId,
    pub stamp: Stamp,
}

/// An event's place among all the events of its thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct EventId(pub i64);

impl EventId {
    pub fn epoch(self) -> Epoch {
        Epoch(self.0 >> Epoch::BLOCK_BITS)
    }
}

/// A checkpoint as clients name it: a UUID that sorts in order of creation.
///
/// The time is part of it so that one thread's checkpoint is never mistaken for another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Uuid", into = "Uuid")]
pub(crate) struct CheckpointId {
    pub entry: EntryId,
    pub at: Timestamp,
}

impl From<Uuid> for CheckpointId {
    fn from(id: Uuid) -> Self {
        let (entry, at) = id.as_u64_pair();
        Self { entry: EntryId(entry.cast_signed()), at: Timestamp::from_micros(at.cast_signed()) }
    }
}

impl From<CheckpointId> for Uuid {
    fn from(id: CheckpointId) -> Self {
        Self::from_u64_pair(id.entry.0.cast_unsigned(), id.at.micros().cast_unsigned())
    }
}

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from(*self).fmt(f)
    }
}

/// One model call or tool call: the entry that made it due, and its place among its siblings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CallKey(pub EntryId, pub usize);

impl fmt::Display for CallKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_u64_pair(self.0.0.cast_unsigned(), self.1 as u64).fmt(f)
    }
}

impl FromStr for CallKey {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (entry, index) = text.parse::<Uuid>()?.as_u64_pair();
        Ok(Self(EntryId(entry.cast_signed()), index as usize))
    }
}

/// Which agent of a run: the `task` calls that lead from the main agent to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Namespace(Vec<CallKey>);

impl Namespace {
    pub const ROOT: Self = Self(Vec::new());

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn calls(&self) -> &[CallKey] {
        &self.0
    }

    pub fn child(&self, call: CallKey) -> Self {
        Self([self.0.as_slice(), &[call]].concat())
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.split_last().map(|(_, rest)| Self(rest.to_vec()))
    }

    /// Whether `other` is this namespace or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, call) in self.0.iter().enumerate() {
            write!(f, "{}tools:{call}", if depth == 0 { "" } else { "|" })?;
        }
        Ok(())
    }
}

impl FromStr for Namespace {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let segments = text.split('|').filter(|segment| !segment.is_empty());
        segments.map(|segment| segment.trim_start_matches("tools:").parse()).collect::<Result<_, _>>().map(Self)
    }
}
