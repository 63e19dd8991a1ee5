//! The YAML config, as typed data that remembers where it was written.
