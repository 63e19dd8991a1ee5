use crate::{
    files::Suspended,
    model::{ModelError, ModelErrorKind},
    thread::Failure,
};

/// Why an agent stops before it has finished. Pass on any variant that you do not handle.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The model gave no reply.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// Anything else that fails the run.
    #[error("{message}")]
    Failed {
        /// A name for the kind of fault, which clients get as `error`.
        kind: String,
        /// What happened.
        message: String,
    },
    /// The agent waits for something, such as a person's decision. A later run goes on from here.
    #[error("the run waits for a person")]
    Paused,
    /// The server is shutting down. Another node, or the next start, goes on from here.
    #[error("the server is shutting down")]
    Suspended,
}

impl RunError {
    pub(crate) const OVER_BUDGET: &str = "BudgetExceededError";
    pub(crate) const OVER_QUOTA: &str = "QuotaExceededError";

    /// An error that fails the run.
    pub fn failed(kind: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Failed { kind: kind.into(), message: message.into() }
    }

    /// Such an error ends the whole run where it stands, so that it can go on once the quota has been reset.
    pub(crate) fn is_over_quota(&self) -> bool {
        matches!(self, Self::Failed { kind, .. } if kind == Self::OVER_QUOTA)
    }

    /// What to tell the client, unless the run has only stopped for now.
    pub(crate) fn failure(&self) -> Option<Failure> {
        let kind = match self {
            Self::Model(ModelError { kind: ModelErrorKind::ContextOverflow, .. }) => "ContextOverflowError",
            Self::Model(_) => "ModelError",
            Self::Failed { kind, .. } => kind,
            Self::Paused | Self::Suspended => return None,
        };
        Some(Failure::new(kind, self.to_string()))
    }
}

impl From<Suspended> for RunError {
    fn from(_: Suspended) -> Self {
        Self::Suspended
    }
}
