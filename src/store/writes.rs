//! Writes that are planned first and sent together, on a condition.
//!
//! On Postgres they make one statement, which costs one round trip where a transaction would cost
//! one for each write and two more, and which holds no lock while the node is thinking.

use super::{
    hints::Hint,
    sql::{Sql, sql},
};

/// Any more are sent one by one, since a statement's plan and parameters grow with its parts.
const MOST_JOINED: usize = 16;

/// Statements whose answers no one needs, and the hints that follow their commit.
#[derive(Default)]
pub(super) struct Writes {
    pub statements: Vec<Sql>,
    /// For those who wait on this node.
    pub hints: Vec<Hint>,
    /// Those of the hints that are for other nodes too.
    pub broadcasts: Vec<Hint>,
}

impl Writes {
    /// The statement must have `@allowed` among its conditions. Parts of one statement do not see each
    /// other's changes, so it must not read what the guard or an earlier write changes.
    pub fn push(&mut self, statement: Sql) {
        debug_assert!(statement.text.contains("@allowed"), "{}", statement.text);
        self.statements.push(statement);
    }

    pub fn hint_here(&mut self, hint: Hint) {
        self.hints.push(hint);
    }

    /// `NOTIFY` makes commits queue for one lock, so the usual run sends none.
    pub fn hint_everywhere(&mut self, hint: Hint) {
        self.hint_here(hint);
        self.broadcasts.push(hint);
    }

    pub fn can_be_joined(&self) -> bool {
        self.statements.len() <= MOST_JOINED
    }

    /// One statement for Postgres, which gives the guard's row and does the rest only if there is one.
    /// Each write waits for that row, so the guard takes its locks first. Only this node's hints are left.
    pub fn take_joined(&mut self, guard: Sql, channel: &str) -> Sql {
        let mut joined = sql!("WITH guard AS (").push_statement(guard).push(")");
        for (index, write) in self.statements.drain(..).enumerate() {
            let write = Sql { text: write.text.replace("@allowed", "EXISTS (SELECT FROM guard)").into(), ..write };
            joined = joined.push(&format!(", write{index} AS (")).push_statement(write).push(")");
        }
        let notify =
            |select: Sql, hint: Hint| select.push_with(", pg_notify(?", channel).push_with(", ?)", hint.text());
        self.broadcasts.drain(..).fold(joined.push(" SELECT *"), notify).push(" FROM guard")
    }
}
