//! That one user, within the documented limits, cannot stop a node or keep others from their turn.

mod calls;
mod database;
mod reads;
mod turns;
