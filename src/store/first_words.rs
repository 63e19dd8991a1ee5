//! The start of each thread's first message, by which a thread without a title is found.

use super::{
    Result, Store, commits,
    sql::{Row, sql},
    threads::searchable,
};
use crate::{
    base::{Head, Owner, ThreadKey},
    thread::ThreadState,
};

const CHARACTERS: usize = 200;

/// A thread from before first words were stored.
pub(crate) struct Unindexed {
    pub key: ThreadKey,
    pub owner: Owner,
    pub head: Option<Head>,
}

/// As they are stored: empty if the user has said nothing.
pub(super) fn of(state: &ThreadState) -> String {
    let first = state.main().messages.iter().find(|message| message.is_from_the_user());
    let text = first.map(|message| message.text()).unwrap_or_default();
    let spaced = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    searchable(spaced.take(CHARACTERS).collect::<String>().trim_end())
}

impl Store {
    /// The newest first.
    pub async fn threads_without_first_words(&self, most: usize) -> Result<Vec<Unindexed>> {
        let select = concat!(
            "SELECT key, owner, ",
            commits::head_columns!(),
            " FROM @threads WHERE first_words IS NULL ORDER BY key DESC LIMIT $1"
        );
        let rows = self.db.all(sql!(select, most)).await?;
        let thread = |row: &Row| {
            Ok(Unindexed { head: commits::head_from(row)?, key: row.get("key")?, owner: row.get("owner")? })
        };
        rows.iter().map(thread).collect()
    }

    /// Does nothing if a run has stored them meanwhile, from a newer state.
    pub async fn fill_in_first_words(&self, thread: ThreadKey, state: &ThreadState) -> Result<()> {
        let update = "UPDATE @threads SET first_words = $2 WHERE key = $1 AND first_words IS NULL";
        self.db.one(sql!(update, thread, of(state))).await.map(drop)
    }
}
