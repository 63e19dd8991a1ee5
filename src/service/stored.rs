//! The two things that are stored as their clients wrote them: a cron's request, and an assistant's `config`.
//! Reading them is the only use that this module has for wire types.

use crate::{
    base::{Object, ThreadId},
    domain::{RunOptions, RunRequest},
    wire,
};

pub(super) fn cron_request(payload: Object, thread: Option<ThreadId>) -> Result<RunRequest, String> {
    wire::read::<wire::RunCreate>(payload.into())?.into_request(thread)
}

pub(super) fn assistant_options(config: Object) -> Result<RunOptions, String> {
    let config: wire::Config = wire::read(config.into())?;
    Ok(RunOptions {
        recursion_limit: config.recursion_limit.map(Into::into),
        budget: config.budget.map(Box::new),
        tags: config.tags.unwrap_or_default(),
        ..RunOptions::default()
    })
}
