//! Sharing what a node has among owners, so that none can keep the others from it.
//!
//! Each request and each run is wrapped in [`on_behalf_of`]. The code below it, down to the database's
//! pool, then knows whose turn it is taking without being told at every call.
//!
//! - [`Turns`] shares a number of places, such as connections, and [`Allowance`] shares bytes.
//! - A [`Permit`] and a [`Held`] share the memory for replies.
//! - [`giving_way`] shares the async workers.
//! - [`offload`] is for computation that is linear in a bounded size, and [`offload_with_deadline`] for any other.

mod allowance;
mod cpu;
mod deadline;
mod locks;
mod memory;
mod panics;
mod precedence;
mod stopwatch;
mod turns;

pub(crate) use allowance::{Allowance, Charge};
pub(crate) use cpu::{
    LARGE, half_the_cores, off_the_workers, offload, offload_if_large, on_own_thread, poll_off_the_workers,
};
pub(crate) use deadline::{Deadline, TimedOut, offload_if_slow, offload_with_deadline};
pub(crate) use locks::Locks;
pub(crate) use memory::{Held, NoRoom, Permit, ReplyMemory, RequestScope, SMALL, in_same_request};
pub(crate) use panics::catch_panic;
pub(crate) use precedence::giving_way;
use tokio::task::JoinHandle;
pub(crate) use turns::{Turn, Turns};

use crate::base::Owner;

tokio::task_local! {
    static OWNER: Owner;
}

/// Counts all that `work` does as this owner's. A task that it spawns needs [`spawn_for`].
pub(crate) fn on_behalf_of<F: Future>(owner: Owner, work: F) -> impl Future<Output = F::Output> {
    OWNER.scope(owner, work)
}

/// Starts a task whose work counts as this owner's.
pub(crate) fn spawn_for<F>(owner: Owner, work: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(on_behalf_of(owner, giving_way(work)))
}

/// Whom the running task works for. The server's own work takes its turns as one more owner.
pub(crate) fn current_owner() -> Owner {
    OWNER.try_with(Owner::clone).unwrap_or_else(|_| Owner::shared())
}
