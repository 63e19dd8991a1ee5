//! What one user's streams, searches and crons can cost the database.
