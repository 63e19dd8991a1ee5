//! Writes that are planned first and sent together, on a condition.
//!
//! On Postgres they make one statement, which costs one round trip where a transaction would cost
//! one for each write and two more, and which holds no lock while the node is thinking.

use super::{
    hints::{Hint, Reach},
    sql::{Sql, SqlDialect, sql},
};

/// Any more are sent one by one, since a statement's plan and parameters grow with its parts.
const MOST_JOINED: usize = 16;

/// Statements whose answers no one needs, and the hints that follow their commit.
#[derive(Default)]
pub(super) struct Writes {
    pub statements: Vec<Sql>,
    pub hints: Vec<(Hint, Reach)>,
}

impl Writes {
    /// The statement must have `@allowed` among its conditions, which is true unless a guard says no. Parts
    /// of one statement do not see each other's changes, so a write goes before any that changes what it reads.
    pub fn push(&mut self, statement: Sql) {
        debug_assert!(statement.text.contains("@allowed"), "{}", statement.text);
        self.statements.push(statement);
    }

    pub fn hint(&mut self, hint: Hint, reach: Reach) {
        self.hints.push((hint, reach));
    }

    pub fn can_be_joined(&self, dialect: &SqlDialect) -> bool {
        *dialect != SqlDialect::Sqlite && self.statements.len() <= MOST_JOINED
    }

    /// One statement for Postgres, which gives the guard's row and does the rest only if there is one.
    /// Each write waits for that row, so the guard takes its locks first. What is left to do is given back.
    pub fn join(mut self, guard: Sql, channel: &str) -> (Sql, Self) {
        let mut joined = sql!("WITH guard AS (").push_statement(guard).push(")");
        for (index, write) in self.statements.drain(..).enumerate() {
            let write = Sql { text: write.text.replace("@allowed", "EXISTS (SELECT FROM guard)").into(), ..write };
            joined = joined.push(&format!(", write{index} AS (")).push_statement(write).push(")");
        }
        joined = joined.push(" SELECT *");
        for (hint, reach) in self.hints.iter_mut().filter(|(_, reach)| *reach == Reach::Everywhere) {
            joined = joined.push_with(", pg_notify(?", channel).push_with(", ?)", hint.text());
            *reach = Reach::Here;
        }
        (joined.push(" FROM guard"), self)
    }
}

/// The same statements in fewer texts. SQLite runs those of one text in turn, and its thread is woken once for them.
pub(super) fn in_scripts(statements: Vec<Sql>) -> Vec<Sql> {
    if statements.len() > MOST_JOINED {
        return statements;
    }
    Vec::from_iter(statements.into_iter().reduce(|script, next| script.push("; ").push_statement(next)))
}
