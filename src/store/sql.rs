//! Statements, parameters and rows that are the same for both engines.
//!
//! In a statement's text, `@name` is a table in the configured schema, or one of the words in
//! [`SqlDialect::word`] for what the engines spell differently.
//!
//! Table names are qualified because a pooler would lose a search path.

use std::{borrow::Cow, collections::HashSet, fmt::Write, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use sqlx::{Row as _, postgres::PgRow, sqlite::SqliteRow};
use uuid::Uuid;

use super::{Result, StoreError, codec};
use crate::{
    base::{
        AssistantId, AuditId, ChainId, ChunkId, CronId, EntryId, Epoch, EventId, NodeId, Object, Owner, PromptId,
        RunId, Stamp, ThreadId, ThreadKey, Timestamp, WaitId,
    },
    domain::{
        AuditKind, CancelAction, Page, Pruning, Revision, RunStatus, Score, ThreadName, ThreadStatus, WaitStatus,
    },
    thread::{Party, WaitKind},
};

/// A statement with its parameters, `$1` onward.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::sql::Sql { text: $text.into(), values: vec![$($crate::store::sql::Param::value(&$value)),*] }
    };
}
pub(super) use sql;

#[derive(Debug, Clone)]
pub(super) struct Sql {
    pub text: Cow<'static, str>,
    pub values: Vec<Value>,
}

impl Sql {
    pub fn push(mut self, text: &str) -> Self {
        self.text.to_mut().push_str(text);
        self
    }

    /// Appends text in which `?` stands for a new parameter.
    pub fn push_with(mut self, text: &'static str, value: impl Param) -> Self {
        self.values.push(value.value());
        let text = text.replace('?', &format!("${}", self.values.len()));
        self.push(&text)
    }

    /// Appends a condition on a value, if there is one.
    pub fn and(self, condition: &'static str, value: Option<impl Param>) -> Self {
        match value {
            Some(value) => self.push(" AND ").push_with(condition, value),
            None => self,
        }
    }

    /// Appends conditions that only test the rows found by the earlier ones. A plan that is made while a
    /// table is small may otherwise prefer an index on these, and is kept as the table grows.
    pub fn and_test(self, conditions: impl FnOnce(Self) -> Self) -> Self {
        conditions(self.push(" AND coalesce(true")).push(", false)")
    }

    /// Appends a condition that a column is among some values.
    pub fn and_in(self, column: &'static str, values: impl IntoIterator<Item = impl Param>) -> Self {
        let list = self.push(" AND ").push(column).push(" IN (NULL");
        values.into_iter().fold(list, |list, value| list.push_with(", ?", value)).push(")")
    }

    /// Appends a condition that the `terms` column has all of these.
    ///
    /// An index lookup, and the test that goes with it, take the product of both lengths. So only a few
    /// terms are looked up, and the rows that have those are tested for the rest by hashing.
    pub fn and_terms(self, Terms(mut looked_up): Terms) -> Self {
        const LOOKED_UP: usize = 8;
        let rest = looked_up.split_off(looked_up.len().min(LOOKED_UP));
        let unless_empty = |terms: Vec<i64>| (!terms.is_empty()).then_some(Terms(terms));
        self.and("@terms_include ? @terms_end", unless_empty(looked_up))
            .and("@terms_hold ? @terms_hold_end", unless_empty(rest))
    }

    pub fn page(self, page: Page) -> Self {
        self.push_with(" LIMIT ?", page.limit).push_with(" OFFSET ?", page.offset)
    }

    /// Appends another statement, whose parameters then follow this one's.
    pub fn push_statement(mut self, other: Self) -> Self {
        let mut pieces = other.text.split('$');
        let text = self.text.to_mut();
        text.extend(pieces.next());
        for piece in pieces {
            let (number, rest) = piece.split_at(piece.find(|c: char| !c.is_ascii_digit()).unwrap_or(piece.len()));
            write!(text, "${}{rest}", number.parse().unwrap_or(0) + self.values.len()).ok();
        }
        self.values.extend(other.values);
        self
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum SqlDialect {
    /// With the quoted schema and a dot, or nothing.
    Postgres(String),
    Sqlite,
}

impl SqlDialect {
    /// SQLite has one writer at a time, so it needs no row locks.
    fn word(&self, word: &str) -> Option<&'static str> {
        let (postgres, sqlite) = match word {
            "now" => {
                ("(extract(epoch FROM now()) * 1000000)::bigint", "cast(unixepoch('subsec') * 1000000 AS INTEGER)")
            }
            // Unless `Writes::join` has put a condition in its place.
            "allowed" => ("true", "true"),
            // For a run that is found by its id. Given `ending IS NULL`, Postgres walks the index of active
            // runs instead, which was nearly empty when it was last analyzed.
            "unended" => ("coalesce(ending, '') = ''", "ending IS NULL"),
            // Always true of a run. It lets a statement use the indexes that are for the list of runs.
            "listed" => ("created_at > 0", "created_at > 0"),
            // A counter would repeat its values after a failover.
            "new_revision" => ("(random() * 9e18)::bigint", "random()"),
            "lock" => ("FOR NO KEY UPDATE", ""),
            "try_lock" => ("FOR NO KEY UPDATE SKIP LOCKED", ""),
            "position" => ("strpos", "instr"),
            // A row's `Tenant::prefix_of`, spelt as the indexes have it.
            "tenant" => ("substr(owner, 1, strpos(owner, chr(31)))", "substr(owner, 1, instr(owner, char(31)))"),
            "has_tenant" => ("strpos(owner, chr(31)) > 0", "instr(owner, char(31)) > 0"),
            "share" => ("FOR SHARE", ""),
            "terms_include" => ("terms @>", "NOT EXISTS (SELECT value FROM json_each("),
            "terms_end" => ("", ") EXCEPT SELECT value FROM json_each(terms))"),
            "terms_hold" => ("NOT EXISTS (SELECT unnest(", "NOT EXISTS (SELECT value FROM json_each("),
            "terms_hold_end" => (") EXCEPT SELECT unnest(terms))", ") EXCEPT SELECT value FROM json_each(terms))"),
            // Around a JSON array.
            "among" => ("= ANY(ARRAY(SELECT json_array_elements_text(", "IN (SELECT value FROM json_each("),
            "among_numbers" => ("::json)::bigint))", "))"),
            "among_texts" => ("::json)))", "))"),
            // Around a JSON array of texts, as a table with the column `value`.
            "each_text" => ("json_array_elements_text(", "json_each("),
            "each_text_end" => ("::json)", ")"),
            "terms_meet" => ("terms &&", "EXISTS (SELECT value FROM json_each("),
            "terms_meet_end" => ("", ") INTERSECT SELECT value FROM json_each(terms))"),
            _ => return None,
        };
        Some(if *self == Self::Sqlite { sqlite } else { postgres })
    }

    pub fn spell(&self, text: &str) -> String {
        let mut pieces = text.split('@');
        let mut spelt = String::with_capacity(text.len() + 64) + pieces.next().unwrap_or_default();
        for piece in pieces {
            let (word, rest) = first_word(piece);
            match (self.word(word), self) {
                (Some(spelling), _) => spelt.extend([spelling, rest]),
                (None, Self::Postgres(schema)) => spelt.extend([schema, piece]),
                (None, Self::Sqlite) => spelt.push_str(piece),
            }
        }
        spelt
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(text.len()))
}

/// A parameter. Nulls have a type, because Postgres wants one.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Uuid(Option<Uuid>),
    Terms(Vec<i64>),
}

pub(super) trait Param {
    const NULL: Value;

    fn value(&self) -> Value;
}

pub(super) trait Column: Sized {
    /// `None` for a null.
    fn read(row: &Row, name: &str) -> Result<Option<Self>>;
}

pub(super) enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl Row {
    pub fn get<T: Column>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| StoreError::Broken(format!("column `{name}` is null")))
    }

    pub fn optional<T: Column>(&self, name: &str) -> Result<Option<T>> {
        T::read(self, name)
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        codec::from_json(self.get::<String>(name)?.as_bytes())
    }

    pub fn optional_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.optional::<String>(name)?.map(|text| codec::from_json(text.as_bytes())).transpose()
    }

    pub fn unpack<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        codec::unpack(&self.get::<Vec<u8>>(name)?)
    }
}

impl<T: Param + ?Sized> Param for &T {
    const NULL: Value = T::NULL;

    fn value(&self) -> Value {
        (**self).value()
    }
}

impl<T: Param> Param for Option<T> {
    const NULL: Value = T::NULL;

    fn value(&self) -> Value {
        self.as_ref().map_or(T::NULL, T::value)
    }
}

macro_rules! params {
    ($($type:ty => $variant:ident, $convert:expr;)*) => {$(
        impl Param for $type {
            const NULL: Value = Value::$variant(None);

            fn value(&self) -> Value {
                let convert: fn(&$type) -> _ = $convert;
                Value::$variant(Some(convert(self)))
            }
        }
    )*};
}

/// Types that the driver reads as they are.
macro_rules! plain {
    ($($type:ty => $variant:ident),*) => {$(
        params!($type => $variant, Clone::clone;);

        impl Column for $type {
            fn read(row: &Row, name: &str) -> Result<Option<Self>> {
                Ok(match row {
                    Row::Postgres(row) => row.try_get(name)?,
                    Row::Sqlite(row) => row.try_get(name)?,
                })
            }
        }
    )*};
}

/// Types that are stored as a plain one.
macro_rules! stored_as {
    ($($type:ty => $variant:ident, $to:expr, $from:expr;)*) => {$(
        params!($type => $variant, $to;);

        impl Column for $type {
            fn read(row: &Row, name: &str) -> Result<Option<Self>> {
                Ok(row.optional(name)?.map($from))
            }
        }
    )*};
}

/// Enums that are stored as their serde names.
macro_rules! named {
    ($($type:ty),*) => {$(
        params!($type => Text, name_of;);

        impl Column for $type {
            fn read(row: &Row, name: &str) -> Result<Option<Self>> {
                let parse = |text: String| serde_json::from_value(text.into()).map_err(codec::unreadable);
                row.optional(name)?.map(parse).transpose()
            }
        }
    )*};
}

plain!(i64 => Int, String => Text, Vec<u8> => Bytes, Uuid => Uuid);
named!(RunStatus, ThreadStatus, WaitStatus, CancelAction, Pruning, WaitKind, AuditKind);
params! {
    str => Text, str::to_owned;
    usize => Int, |count| i64::try_from(*count).unwrap_or(i64::MAX);
}
params!(ChunkId => Text, ChunkId::to_string;);

impl Column for ChunkId {
    fn read(row: &Row, name: &str) -> Result<Option<Self>> {
        row.optional::<String>(name)?.map(|text| text.parse().map_err(codec::unreadable)).transpose()
    }
}

stored_as! {
    ThreadId => Uuid, |id| id.0, ThreadId;
    RunId => Uuid, |id| id.0, RunId;
    NodeId => Uuid, |id| id.0, NodeId;
    AssistantId => Uuid, |id| id.0, AssistantId;
    AuditId => Uuid, |id| id.0, AuditId;
    PromptId => Uuid, |id| id.0, PromptId;
    ChainId => Uuid, |id| id.0, ChainId;
    ThreadName => Uuid, |name| name.0, ThreadName;
    Score => Int, |score| score.0, Score;
    CronId => Uuid, |id| id.0, CronId;
    bool => Int, |flag| i64::from(*flag), |number: i64| number != 0;
    ThreadKey => Int, |key| key.0, ThreadKey;
    Epoch => Int, |epoch| epoch.0, Epoch;
    Stamp => Int, |stamp| stamp.0, Stamp;
    EntryId => Int, |id| id.0, EntryId;
    EventId => Int, |id| id.0, EventId;
    Revision => Int, |revision| revision.0, Revision;
    Timestamp => Int, |time| time.micros(), Timestamp::from_micros;
    Owner => Text, |owner| owner.key().to_owned(), |key: String| Owner::from_key(key);
    WaitId => Text, |id| id.to_string(), <WaitId as From<String>>::from;
    // Capped at some 3,000 years, so that adding it to a time cannot overflow.
    Duration => Int, |span| span.as_micros().min(10u128.pow(17)) as i64, |micros: i64| Duration::from_micros(micros.unsigned_abs());
}

pub(super) fn name_of(variant: &impl Serialize) -> String {
    codec::to_json(variant).trim_matches('"').to_owned()
}

/// Hashes of the facts that a JSON object states: one for each leaf and each nested object.
///
/// An object contains a filter just when it has all the filter's terms. So one index serves every
/// filter, and the object itself can be stored as opaque text.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Terms(pub Vec<i64>);

impl Terms {
    pub fn of(object: &Object) -> Self {
        let mut terms = HashSet::new();
        Self::collect(object, &Sha256::new(), &mut terms);
        let mut terms: Vec<_> = terms.into_iter().collect();
        terms.sort_unstable();
        Self(terms)
    }

    pub fn of_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(&names.into_iter().map(|name| (name.to_owned(), Json::Null)).collect())
    }

    /// None of them is the term of a name, and no identity has that of a group or a role.
    pub fn of_parties(parties: impl IntoIterator<Item = Party>) -> Self {
        let facts = parties.into_iter().map(|party| match party {
            Party::Identity(identity) => format!("identity:{identity}"),
            other => other.to_string(),
        });
        Self::of(&facts.map(|fact| (fact, Json::Bool(true))).collect())
    }

    fn collect(object: &Object, parents: &Sha256, terms: &mut HashSet<i64>) {
        for (key, value) in object {
            let path = parents.clone().chain_update(codec::to_json(key));
            let fact = match value {
                Json::Object(nested) => {
                    Self::collect(nested, &path, terms);
                    "{}".to_owned()
                }
                // 1 and 1.0 are one number in JSON.
                Json::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
                leaf => {
                    let mut leaf = leaf.clone();
                    leaf.sort_all_objects();
                    leaf.to_string()
                }
            };
            let digest = path.chain_update("=").chain_update(fact).finalize();
            terms.insert(digest.iter().take(8).fold(0, |term, byte| term << 8 | i64::from(*byte)));
        }
    }
}

impl Param for Terms {
    const NULL: Value = Value::Terms(Vec::new());

    fn value(&self) -> Value {
        Value::Terms(self.0.clone())
    }
}

impl Column for Terms {
    fn read(row: &Row, name: &str) -> Result<Option<Self>> {
        Ok(match row {
            Row::Postgres(row) => row.try_get::<Option<_>, _>(name)?.map(Self),
            Row::Sqlite(_) => row.optional_json(name)?.map(Self),
        })
    }
}
