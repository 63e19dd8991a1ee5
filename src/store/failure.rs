//! What the drivers' errors mean: whether trying again may work, and whether the disk is to blame.

use sqlx::{Error, postgres::PgDatabaseError};

use super::StoreError;

/// Classes and codes of Postgres: connection, rollback, resources, shutdown, system, closed, idle, read-only.
const POSTGRES_PASSING: [&str; 8] = ["08", "40", "53", "57", "58", "55000", "25P03", "25006"];
/// Disk full, and I/O error.
const POSTGRES_STORAGE: [&str; 2] = ["53100", "58030"];

/// Primary codes of SQLite: busy, locked, out of memory, and a lost race for the log.
const SQLITE_PASSING: [u8; 4] = [5, 6, 7, 15];
/// Read-only, I/O error, full, and cannot open.
const SQLITE_STORAGE: [u8; 4] = [8, 10, 13, 14];

enum Code {
    Postgres(String),
    /// Without the bits that extend it.
    Sqlite(u8),
}

fn code_of(error: &Error) -> Option<Code> {
    let fault = error.as_database_error()?;
    Some(match fault.try_downcast_ref::<PgDatabaseError>() {
        Some(fault) => Code::Postgres(fault.code().to_owned()),
        None => Code::Sqlite(fault.code()?.parse::<u32>().ok()? as u8),
    })
}

pub(super) fn is_of_storage(error: &Error) -> bool {
    code_of(error).is_some_and(|code| match code {
        Code::Postgres(code) => POSTGRES_STORAGE.contains(&code.as_str()),
        Code::Sqlite(code) => SQLITE_STORAGE.contains(&code),
    })
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match (&error, code_of(&error)) {
            (Error::PoolTimedOut, _) => Self::Unavailable("no connection could be had in time".into()),
            (Error::Io(_) | Error::Tls(_) | Error::Protocol(_) | Error::PoolClosed, _) => Self::Unavailable(message),
            (Error::ColumnDecode { .. }, _) => Self::Unreadable(message),
            _ if is_of_storage(&error) => Self::Unavailable(message),
            (_, Some(Code::Sqlite(code))) if SQLITE_PASSING.contains(&code) => Self::Unavailable(message),
            (_, Some(Code::Postgres(code))) if POSTGRES_PASSING.iter().any(|class| code.starts_with(class)) => {
                Self::Unavailable(message)
            }
            // A prepared statement is missing, or its name is taken.
            (_, Some(Code::Postgres(code))) if ["26000", "42P05"].contains(&code.as_str()) => {
                Self::Broken(format!("{message}; behind a pooler, set `database.prepared_statements` to false"))
            }
            _ => Self::Broken(message),
        }
    }
}
