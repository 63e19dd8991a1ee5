//! The API's JSON shapes, and a client for it.
