//! Checking a client's changes to a state against an agent and the limits.

use std::sync::Arc;

use super::{Result, ServiceError};
use crate::{
    agent::{Agent, StateKey},
    config::Limits,
    domain::StateInput,
    files::FilePath,
    thread::{FileChange, FileData, Update},
};

/// A state key that the agent declares.
pub(super) fn settable<'a>(agent: &'a Agent, name: &str) -> Option<(&'a Agent, &'a StateKey)> {
    agent.state_keys.0.get(name).map(|key| (agent, key))
}

/// The same, if a run's input may set it.
pub(super) fn settable_by_input<'a>(agent: &'a Agent, name: &str) -> Option<(&'a Agent, &'a StateKey)> {
    settable(agent, name).filter(|(_, key)| key.input)
}

/// Keys that `find` does not know are dropped, because chat UIs send some of their own.
pub(super) fn checked_update<'a>(
    limits: &Limits,
    input: StateInput,
    find: impl Fn(&str) -> Option<(&'a Agent, &'a StateKey)>,
) -> Result<Update> {
    limits
        .check_file_count(0, input.files.iter().filter(|(_, file)| file.is_some()).count())
        .map_err(ServiceError::invalid)?;
    let files = input.files.into_iter().map(|(given, file)| {
        let path =
            FilePath::parse(&given).map_err(|fault| ServiceError::invalid(format!("the file `{given}`: {fault}")))?;
        match file.map(Arc::<FileData>::from) {
            Some(_) if path.is_root() => Err(ServiceError::invalid(format!("the file `{given}`: a file needs a name"))),
            Some(file) => {
                limits.check_file(&given, file.size()).map_err(ServiceError::invalid)?;
                Ok(FileChange::Put(path.to_string(), file))
            }
            None => Ok(FileChange::Remove(path.to_string())),
        }
    });
    let keys = (input.keys.into_iter()).filter_map(|(name, value)| {
        Some(find(&name)?.0.state_keys.change(&name, value).map_err(ServiceError::invalid))
    });
    let (files, keys) = (files.collect::<Result<_>>()?, keys.collect::<Result<_>>()?);
    Ok(Update { messages: input.messages, files, keys, workspace: None })
}
