//! An agent's files, as its permissions let them be used.

use std::sync::Arc;

use super::{FileError, FilePath, Files, Host, Listed, Mode, Operation, Permissions};

#[derive(Clone, Default)]
pub(crate) struct Access {
    pub files: Arc<Files>,
    pub permissions: Arc<Permissions>,
}

/// Why a file tool or a file route did nothing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    /// The same words whether or not the file exists.
    #[error("permission to {0} it is denied")]
    Denied(Operation),
    #[error("a symbolic link leads to `{0}`, which needs a person's approval; use that path")]
    GatedTarget(FilePath),
    #[error("the agent's permissions need an approval for that, which only the agent can ask for")]
    NeedsApproval,
    #[error("{0}")]
    BadArgument(String),
    #[error(transparent)]
    File(#[from] FileError),
}

impl Access {
    /// Checks a path, and where its symbolic links lead.
    pub async fn check(&self, host: &dyn Host, operation: Operation, path: &FilePath) -> Result<(), Refusal> {
        if self.permissions.is_empty() {
            return Ok(());
        }
        self.check_alias(operation, path, path)?;
        self.check_alias(operation, path, &self.files.resolve(host, path).await?)
    }

    /// The approval gate has seen only the path that the model named.
    fn check_alias(&self, operation: Operation, named: &FilePath, real: &FilePath) -> Result<(), Refusal> {
        match self.permissions.mode(operation, real) {
            Mode::Deny => Err(Refusal::Denied(operation)),
            Mode::Interrupt if self.permissions.mode(operation, named) != Mode::Interrupt => {
                Err(Refusal::GatedTarget(real.clone()))
            }
            Mode::Allow | Mode::Interrupt => Ok(()),
        }
    }

    /// A directory goes whole or not at all. The last segment is not followed, since deleting a
    /// link leaves its target alone.
    pub async fn check_delete(&self, host: &dyn Host, path: &FilePath) -> Result<(), Refusal> {
        let (rules, write) = (&self.permissions, Operation::Write);
        let Some(parent) = path.parent().filter(|_| !rules.is_empty()) else { return Ok(()) };
        self.check_alias(write, path, path)?;
        let real = self.files.resolve(host, &parent).await?.child(path.name()).ok_or(FileError::NotFound)?;
        self.check_alias(write, path, &real)?;
        if rules.may_interrupt_within(write, &real) && !rules.may_interrupt_within(write, path) {
            return Err(Refusal::GatedTarget(real));
        }
        let guards_below = rules.may_deny_below(write, path) || rules.may_deny_below(write, &real);
        if guards_below && !self.files.is_file(host, path).await? {
            return Err(Refusal::Denied(write));
        }
        Ok(())
    }

    /// Whether an entry may show in a listing or a search.
    pub fn shows(&self, entry: &Listed) -> bool {
        let mut names = [&entry.path].into_iter().chain(&entry.target);
        names.all(|name| self.check_alias(Operation::Read, &entry.path, name).is_ok())
    }
}
