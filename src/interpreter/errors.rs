//! Exceptions, as text for whoever is to mend the program.

use std::{
    cell::RefCell,
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use indexmap::IndexMap;
use regex::Regex;
use rquickjs::{CaughtError, Exception, Value};

/// What the program's own code is called in a stack trace.
pub(super) const FILE: &str = "program";

const MAX_SUMMARY_CHARS: usize = 2_000;
const MAX_UNHANDLED: usize = 5;

pub(super) struct Thrown {
    pub summary: String,
    /// The lines and columns of the program's own frames, innermost first.
    pub places: Vec<(usize, usize)>,
}

impl Thrown {
    const OUT_OF_MEMORY: &str = "InternalError: out of memory";

    pub fn is_out_of_memory(&self) -> bool {
        self.summary == Self::OUT_OF_MEMORY
    }

    fn of(error: &Exception<'_>) -> Self {
        static PLACE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("[ (]{FILE}:([0-9]+):([0-9]+)")).expect("the pattern is valid"));
        let field = |name| error.get::<_, String>(name).unwrap_or_default();
        let culprit = match field("tool") {
            tool if tool.is_empty() => field("name"),
            tool => format!("{} in `{tool}`", field("name")),
        };
        let stack = field("stack");
        let places = PLACE.captures_iter(&stack).filter_map(|it| it[1].parse().ok().zip(it[2].parse().ok()));
        let mut places: Vec<_> = places.collect();
        places.dedup_by_key(|(line, _)| *line);
        Self { summary: format!("{culprit}: {}", field("message")).chars().take(MAX_SUMMARY_CHARS).collect(), places }
    }
}

impl From<CaughtError<'_>> for Thrown {
    fn from(error: CaughtError<'_>) -> Self {
        match error {
            CaughtError::Exception(error) => Self::of(&error),
            // The prelude makes an `Error` of anything else that a program throws.
            _ => Self { summary: Self::OUT_OF_MEMORY.to_owned(), places: Vec::new() },
        }
    }
}

/// The first few errors of promises that nothing has awaited so far, by the promise.
#[derive(Default)]
pub(super) struct Unhandled(RefCell<IndexMap<u64, Thrown>>);

impl Unhandled {
    /// QuickJS reports a promise as it is rejected, and again if it is awaited after all.
    pub fn note(&self, promise: &Value<'_>, reason: &Value<'_>, is_handled: bool) {
        let mut identity = DefaultHasher::new();
        promise.hash(&mut identity);
        if is_handled {
            self.0.borrow_mut().shift_remove(&identity.finish());
            return;
        }
        let has_room = self.0.borrow().len() < MAX_UNHANDLED;
        if let Some(thrown) = reason.as_exception().filter(|_| has_room).map(Thrown::of) {
            self.0.borrow_mut().insert(identity.finish(), thrown);
        }
    }

    pub fn take(&self) -> impl Iterator<Item = Thrown> {
        self.0.take().into_values()
    }
}
