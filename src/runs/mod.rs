//! The run queue and its workers.
