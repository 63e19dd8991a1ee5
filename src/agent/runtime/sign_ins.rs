//! Calls that are made with their owner's token for a connection, and the wait for a sign-in when there is none.

use super::Runtime;
use crate::{
    agent::{RunError, ToolError, ToolOutput},
    base::{Secret, WaitId},
    files::{Host, Unavailable},
    thread::{Entry, SignIn, Subject, Wait},
};

/// What came of a request that carried a token.
pub(crate) enum Answered {
    Result(ToolOutput),
    /// The token was turned away, so the request had no effect.
    Unauthorized(ToolOutput),
}

impl Answered {
    pub fn output(self) -> ToolOutput {
        let (Self::Result(output) | Self::Unauthorized(output)) = self;
        output
    }
}

impl Runtime {
    /// Sends a call with its owner's token. If that is turned away, it is sent once more with a fresh one.
    pub(crate) async fn with_token<F: Future<Output = Result<Answered, ToolError>>>(
        &self,
        connection: &str,
        send: impl Fn(Secret) -> F,
    ) -> Result<ToolOutput, ToolError> {
        let fetched = self.tokens.lock().iter().rfind(|(of, _)| of == connection).map(|(_, token)| token.clone());
        let token = match fetched {
            Some(token) => token,
            None => self.token(connection, None).await?,
        };
        if let Answered::Result(output) = send(token.clone()).await? {
            return Ok(output);
        }
        let fresh = self.token(connection, Some(&token)).await?;
        // The refresh took time, in which the run may have been cancelled or taken over.
        self.activation.execution.journal.cleared_to_send().await;
        send(fresh).await.map(Answered::output)
    }

    /// The owner's token, and not the one that was `turned_away`. Without one, the call waits for them to sign in.
    pub(in crate::agent) async fn token(
        &self,
        connection: &str,
        turned_away: Option<&Secret>,
    ) -> Result<Secret, ToolError> {
        let found = self.services().access_token(self.run(), connection, turned_away).await;
        let Some(token) = found.map_err(|cause| no_access(connection, &cause.0))? else {
            // Only a call that has had no other chance of an effect may be taken for one that was never sent.
            let is_only_sending = self.draft.lock().unrepeatable_sendings == 1 && !self.is_in_doubt();
            return Err(self.wait_for_sign_in(connection, turned_away.is_some() && is_only_sending).await);
        };
        self.tokens.lock().push((connection.to_owned(), token.clone()));
        Ok(token)
    }

    /// Pauses until the owner has signed in, or else says why that will not happen.
    pub(in crate::agent) async fn wait_for_sign_in(&self, connection: &str, turned_away: bool) -> ToolError {
        if let Some(reason) = self.read(|state| state.declined.get(connection).cloned()) {
            return no_access(connection, &format!("the user did not sign in ({reason})"));
        }
        // A call has one wait at a time.
        if self.open_callback().is_some() {
            return no_access(connection, "the user's sign-in has ended; make the call again to have them asked");
        }
        let id = WaitId::generate();
        let sign_in = match self.services().begin_sign_in(self.run(), connection, &id).await {
            Ok(sign_in) => SignIn { call: self.call_index(), turned_away, ..sign_in },
            Err(Unavailable(cause)) => return no_access(connection, &cause),
        };
        let _room = match self.room_to_wait().await {
            Ok(room) => room,
            Err(refusal) => return ToolError::Failed(refusal),
        };
        self.activation.append(Entry::Wait(Wait { id, ..self.activation.new_wait(Subject::SignIn { sign_in }) })).await;
        RunError::Paused.into()
    }
}

fn no_access(connection: &str, cause: &str) -> ToolError {
    ToolError::Failed(format!("There is no access to `{connection}`: {cause}."))
}
