//! The commands, and the wiring of a server from its parts.
