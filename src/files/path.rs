//! The one spelling of a path, which permissions, routing and storage all use.

use std::{fmt, ops::Deref, str::FromStr};

use crate::base::OptionFault;

/// An absolute path as the model knows it, with no empty, `.` or `..` segment.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FilePath(String);

/// Why a text is not a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    /// It has a `..` segment.
    #[error("a path may not have a `..` segment")]
    Parent,
    /// It starts with `~`.
    #[error("a path may not start with `~`; start it with `/`")]
    Home,
    /// It starts like `C:`.
    #[error("a path may not start with a drive letter; start it with `/`")]
    Drive,
    /// It holds U+0000.
    #[error("a path may not hold a NUL character")]
    Nul,
    /// It is too long.
    #[error("a path may have at most {} bytes", FilePath::MAX_BYTES)]
    TooLong,
}

impl FilePath {
    /// A store key must fit in a Postgres index entry, together with its owner and namespace.
    const MAX_BYTES: usize = 1024;

    /// `/`.
    pub fn root() -> Self {
        Self("/".to_owned())
    }

    /// Normalises any spelling of a path.
    ///
    /// # Errors
    /// If the text could mean something outside the root.
    pub fn parse(text: &str) -> Result<Self, PathError> {
        match text.as_bytes() {
            [b'~', ..] => return Err(PathError::Home),
            [letter, b':', ..] if letter.is_ascii_alphabetic() => return Err(PathError::Drive),
            bytes if bytes.contains(&0) => return Err(PathError::Nul),
            _ => {}
        }
        let mut path = Self::root();
        for segment in text.split(['/', '\\']) {
            match segment {
                "" | "." => {}
                ".." => return Err(PathError::Parent),
                name => path.push(name),
            }
        }
        if path.len() > Self::MAX_BYTES { Err(PathError::TooLong) } else { Ok(path) }
    }

    /// A list from the config. A fault's field is the index of its path.
    pub(crate) fn parse_options(texts: &[String]) -> Result<Vec<Self>, Vec<OptionFault>> {
        let parse = |(at, text): (usize, &String)| {
            Self::parse(text).map_err(|fault| OptionFault::new(at, format!("`{text}`: {fault}")))
        };
        OptionFault::gather(texts.iter().enumerate().map(parse))
    }

    /// A stored name, unless no call could reach it because it is not in the one spelling.
    pub(crate) fn exact(text: &str) -> Option<Self> {
        Self::parse(text).ok().filter(|path| path.0 == text)
    }

    fn push(&mut self, name: &str) {
        if !self.is_root() {
            self.0.push('/');
        }
        self.0.push_str(name);
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0 == "/"
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    /// The last segment, which is empty for the root.
    pub(crate) fn name(&self) -> &str {
        self.segments().last().unwrap_or_default()
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        let (parent, _) = self.0.rsplit_once('/').filter(|_| !self.is_root())?;
        Some(if parent.is_empty() { Self::root() } else { Self(parent.to_owned()) })
    }

    /// What lies at `below` when this path is taken as the root.
    pub(crate) fn join(&self, below: &Self) -> Self {
        let mut path = self.clone();
        below.segments().for_each(|name| path.push(name));
        path
    }

    /// The entry called `name`, if that is a single segment.
    pub(crate) fn child(&self, name: &str) -> Option<Self> {
        Self::exact(&format!("{}{name}", self.as_prefix())).filter(|_| !name.is_empty() && !name.contains('/'))
    }

    /// This path when `ancestor` is taken as the root.
    pub(crate) fn strip(&self, ancestor: &Self) -> Option<Self> {
        match self.0.strip_prefix(ancestor.0.trim_end_matches('/'))? {
            "" => Some(Self::root()),
            rest => rest.starts_with('/').then(|| Self(rest.to_owned())),
        }
    }

    /// Whether `other` is this path or lies below it.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(self.0.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// What every path below this one starts with.
    pub(crate) fn as_prefix(&self) -> String {
        format!("{}/", self.0.trim_end_matches('/'))
    }
}

impl Deref for FilePath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl FromStr for FilePath {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        Self::parse(text)
    }
}

impl From<FilePath> for String {
    fn from(path: FilePath) -> Self {
        path.0
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
