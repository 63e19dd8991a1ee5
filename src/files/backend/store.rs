//! One store item for each file, so that threads share them and the store API reaches them.

use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{Backend, File, Listed, Listing, Walk};
use crate::{
    base::{Object, OptionFault, Timestamp},
    domain::{Expected, Item, ItemKey, ItemName, ItemWrite, RunInfo, VARIABLES, is_variable},
    files::{FileError, FilePath, Host, options::Shared},
    thread::{Encoding, FileData, Splice},
};

/// What a variable's value may not bring into a namespace. `%` is among it, so two values never
/// give the same part.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'@').remove(b'+').remove(b':').remove(b'~');

pub(in crate::files) struct Store {
    namespace: Vec<Vec<Piece>>,
    shared: Shared,
}

enum Piece {
    Text(String),
    Variable(String),
}

impl Store {
    pub fn new(namespace: &[String], shared: Shared) -> Result<Self, OptionFault> {
        if namespace.is_empty() {
            return Err(OptionFault::new("namespace", "a `store` backend needs a namespace, such as `[memories]`"));
        }
        let parts = namespace.iter().enumerate().map(|(at, part)| {
            pieces(part).map_err(|fault| OptionFault::new(at, format!("`{part}`: {fault}")).under("namespace"))
        });
        Ok(Self { namespace: parts.collect::<Result<_, _>>()?, shared })
    }

    fn key(&self, run: &RunInfo, key: &str) -> Result<ItemKey, FileError> {
        let fill = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Variable(name) => match run.variable(name).filter(|value| !value.is_empty()) {
                Some(value) => Ok(utf8_percent_encode(&value, ESCAPED).to_string()),
                None => Err(FileError::NoNamespace(name.clone())),
            },
        };
        Ok(ItemKey {
            owner: self.shared.owner_for(&run.owner),
            namespace: self.namespace.iter().map(|part| part.iter().map(fill).collect()).collect::<Result<_, _>>()?,
            key: key.to_owned(),
        })
    }

    fn put(&self, host: &dyn Host, path: &FilePath, data: FileData, expected: Expected) -> Result<(), FileError> {
        host.write_item(ItemWrite { key: self.key(host.run(), path)?, value: Some(as_value(data)), expected });
        Ok(())
    }
}

fn pieces(part: &str) -> Result<Vec<Piece>, String> {
    // The store API joins parts with dots, so a dot is escaped here as it is in a value.
    let text = |text: &str| match text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@+:~".contains(c)) {
        true => Ok(Piece::Text(utf8_percent_encode(text, ESCAPED).to_string())),
        false => Err("a part may hold only letters, digits, `- _ . @ + : ~` and names in braces".to_owned()),
    };
    if part.is_empty() {
        return Err("a part may not be empty".to_owned());
    }
    let (mut pieces, mut rest) = (Vec::new(), part);
    while let Some((before, after)) = rest.split_once('{') {
        let (name, after) = after.split_once('}').ok_or("a brace is not closed")?;
        if !is_variable(name) || name.ends_with('.') {
            return Err(format!("`{name}` is not one of {}, claims.NAME or context.FIELD", VARIABLES.join(", ")));
        }
        pieces.extend([text(before)?, Piece::Variable(name.to_owned())]);
        rest = after;
    }
    pieces.push(text(rest)?);
    Ok(pieces)
}

fn as_value(data: FileData) -> Object {
    let encoding = if data.encoding == Encoding::Base64 { "base64" } else { "utf-8" };
    let fields = [
        ("content", data.content),
        ("encoding", encoding.to_owned()),
        ("created_at", data.created_at.to_string()),
        ("modified_at", data.modified_at.to_string()),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}

/// Clients write items too, so only `content` is required.
fn as_file(mut item: Item) -> Option<FileData> {
    let content = match item.value.remove("content")? {
        Value::String(text) => text,
        Value::Array(lines) => lines.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join("\n"),
        _ => return None,
    };
    let field = |name: &str| item.value.get(name).and_then(Value::as_str);
    let time = |name: &str| field(name).and_then(|text| text.parse::<Timestamp>().ok());
    Some(FileData {
        content,
        encoding: if field("encoding") == Some("base64") { Encoding::Base64 } else { Encoding::Utf8 },
        created_at: time("created_at").unwrap_or(item.created_at),
        modified_at: time("modified_at").unwrap_or(item.updated_at),
    })
}

#[async_trait]
impl Backend for Store {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError> {
        let Some(item) = host.item(&self.key(host.run(), path)?).await? else { return Ok(None) };
        let version = Expected::At(item.revision);
        let data =
            as_file(item).ok_or_else(|| FileError::Other("its store item has no text in `content`".to_owned()))?;
        Ok(Some(File { data: data.into(), version }))
    }

    async fn list(&self, host: &dyn Host, directory: &FilePath, _: &Walk) -> Result<Listing, FileError> {
        let items = host.item_names(&self.key(host.run(), &directory.as_prefix())?).await?;
        let listed = |item: ItemName| {
            Some(Listed { modified_at: Some(item.modified_at), ..Listed::file(FilePath::exact(&item.key)?, None) })
        };
        Ok(items.into_iter().filter_map(listed).collect())
    }

    async fn write(&self, host: &dyn Host, path: &FilePath, mut data: FileData) -> Result<(), FileError> {
        let old = host.item(&self.key(host.run(), path)?).await?;
        let expected = old.as_ref().map_or(Expected::Absent, |item| Expected::At(item.revision));
        data.created_at = old.and_then(as_file).map_or(data.created_at, |old| old.created_at);
        self.put(host, path, data, expected)
    }

    async fn edit(&self, host: &dyn Host, path: &FilePath, old: &File, splices: Vec<Splice>) -> Result<(), FileError> {
        self.put(host, path, old.spliced(&splices)?, old.version)
    }

    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        let (below, own) = (self.key(host.run(), &path.as_prefix())?, self.key(host.run(), path)?);
        let mut items =
            Vec::from_iter(host.item_names(&below).await?.into_iter().map(|item| (item.key, item.revision)));
        items.extend(host.item(&own).await?.map(|item| (item.key.key, item.revision)));
        let found = !items.is_empty();
        for (key, revision) in items {
            host.write_item(ItemWrite {
                key: ItemKey { key, ..own.clone() },
                value: None,
                expected: Expected::At(revision),
            });
        }
        Ok(found)
    }

    async fn is_file(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(host.item(&self.key(host.run(), path)?).await?.is_some())
    }
}
