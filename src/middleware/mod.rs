//! The rings of the onion, one module each.
