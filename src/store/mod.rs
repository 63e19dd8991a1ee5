//! All SQL, for Postgres and SQLite.
