//! Reading the journal. A chain with a missing link is an error, never a shorter thread.

use super::{
    Result, Store, StoreError,
    db::Tx,
    sql::{Row, sql},
};
use crate::thread::{Commit, EntryId, Head, Record, ThreadKey, Tree};

/// The columns that [`head_from`] reads, for a statement about `threads`.
macro_rules! head_columns {
    () => {
        "(SELECT max(id) FROM @commits WHERE thread = threads.key) AS head, \
         (SELECT stamp FROM @commits WHERE thread = threads.key ORDER BY id DESC LIMIT 1) AS head_stamp"
    };
}
pub(super) use head_columns;

/// Some commits of a thread, up to its newest.
pub(crate) struct Stored {
    pub tree: Tree,
    /// The thread's head when they were read.
    pub head: Option<Head>,
}

impl Store {
    /// All of a thread's commits, on all branches.
    pub async fn commits(&self, thread: ThreadKey) -> Result<Stored> {
        let select = "SELECT id, stamp, parent, entries FROM @commits WHERE thread = $1 ORDER BY id";
        let stored = stored_from(&self.db.all(sql!(select, thread)).await?)?;
        match stored.tree.missing_link() {
            Some(missing) => Err(StoreError::Unreadable(format!("the thread's journal lacks entry {}", missing.0))),
            None => Ok(stored),
        }
    }

    /// The commits that were written after a head. `None` if the journal no longer has that head, since
    /// it was rolled back, pruned or lost in a failover.
    pub async fn commits_after(&self, thread: ThreadKey, known: Head) -> Result<Option<Stored>> {
        let select = "SELECT id, stamp, parent, CASE WHEN id > $2 THEN entries END AS entries FROM @commits \
             WHERE thread = $1 AND id >= $2 ORDER BY id";
        let rows = self.db.all(sql!(select, thread, known.id)).await?;
        match rows.split_first() {
            Some((first, newer)) if end_of(first)? == known => {
                let Stored { tree, head } = stored_from(newer)?;
                Ok(Some(Stored { tree, head: head.or(Some(known)) }))
            }
            _ => Ok(None),
        }
    }
}

pub(super) async fn head(tx: &mut Tx, thread: ThreadKey) -> Result<Option<Head>> {
    let newest = sql!("SELECT id, stamp FROM @commits WHERE thread = $1 ORDER BY id DESC LIMIT 1", thread);
    tx.one(newest).await?.as_ref().map(end_of).transpose()
}

pub(super) fn head_from(row: &Row) -> Result<Option<Head>> {
    Ok(row.optional("head")?.zip(row.optional("head_stamp")?).map(|(id, stamp)| Head { id, stamp }))
}

fn end_of(commit: &Row) -> Result<Head> {
    Ok(Head { id: commit.get("id")?, stamp: commit.get("stamp")? })
}

fn stored_from(rows: &[Row]) -> Result<Stored> {
    let commits = rows.iter().map(commit_from).collect::<Result<_>>()?;
    Ok(Stored { tree: Tree::new(commits), head: rows.last().map(end_of).transpose()? })
}

fn commit_from(row: &Row) -> Result<Commit> {
    let (last, records): (EntryId, Vec<Record>) = (row.get("id")?, row.unpack("entries")?);
    Ok(Commit { parent: row.optional("parent")?, first: EntryId(last.0 + 1 - records.len() as i64), records })
}
