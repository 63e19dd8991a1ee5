//! Calls that are made with their owner's token for a connection, and the wait for a sign-in when there is none.
//!
//! A call that was turned away is not in doubt, so the fold takes its start back. An idempotent one keeps its start,
//! and so its key.

use super::Runtime;
use crate::{
    agent::{RunError, ToolError, ToolOutput},
    base::{Secret, WaitId},
    files::{Host, Unavailable},
    thread::{Entry, SignIn, Subject, Wait},
};

/// What came of a request that carried a token.
pub(crate) enum TokenReply {
    Result(ToolOutput),
    /// The token was turned away, so the request had no effect.
    Unauthorized(ToolOutput),
}

impl TokenReply {
    pub fn output(self) -> ToolOutput {
        let (Self::Result(output) | Self::Unauthorized(output)) = self;
        output
    }
}

impl Runtime {
    /// Sends a call with its owner's token. If that is turned away, it is sent once more with a fresh one.
    pub(crate) async fn with_token<F: Future<Output = Result<TokenReply, ToolError>>>(
        &self,
        connection: &str,
        send: impl Fn(Secret) -> F,
    ) -> Result<ToolOutput, ToolError> {
        let fetched = self.tokens.lock().iter().rfind(|(of, _)| of == connection).map(|(_, token)| token.clone());
        let token = match fetched {
            Some(token) => token,
            None => self.token(connection).await?,
        };
        let refusal = match send(token.clone()).await? {
            TokenReply::Result(output) => return Ok(output),
            TokenReply::Unauthorized(refusal) => refusal,
        };
        let Some(fresh) = self.fetch_token(connection, Some(&token)).await? else {
            // Another sign-in would only lead to the same refusal.
            if self.read_calls(|state| state.just_signed_in.contains(connection)) {
                return Ok(refusal);
            }
            // Only a call that has had no other chance of an effect may be taken for one that was never sent.
            let is_only_sending = self.draft.lock().unrepeatable_sendings == 1 && !self.is_in_doubt();
            return Err(self.wait_for_sign_in(connection, is_only_sending).await);
        };
        // The refresh took time, in which the run may have been cancelled or taken over.
        self.activation.execution.journal.cleared_to_send().await;
        send(fresh).await.map(TokenReply::output)
    }

    /// The owner's token. Without one, the call waits for them to sign in.
    pub(in crate::agent) async fn token(&self, connection: &str) -> Result<Secret, ToolError> {
        match self.fetch_token(connection, None).await? {
            Some(token) => Ok(token),
            None => Err(self.wait_for_sign_in(connection, false).await),
        }
    }

    async fn fetch_token(&self, connection: &str, turned_away: Option<&Secret>) -> Result<Option<Secret>, ToolError> {
        let found = self.services().access_token(self.run(), connection, turned_away).await;
        let token = found.map_err(|cause| no_access(connection, &cause.0))?;
        self.tokens.lock().extend(token.clone().map(|token| (connection.to_owned(), token)));
        Ok(token)
    }

    /// Asks the owner to sign in. It gives what ends the call for now: the pause, or why there is to be no sign-in.
    pub(in crate::agent) async fn wait_for_sign_in(&self, connection: &str, takes_start_back: bool) -> ToolError {
        let mut agents = std::iter::successors(Some(&*self.activation), |agent| agent.parent.as_deref());
        if let Some(reason) = agents.find_map(|agent| agent.read(|state| state.declined.get(connection).cloned())) {
            return no_access(connection, &format!("the user did not sign in ({reason})"));
        }
        // A call has one wait at a time, and a callback's goes only with its start.
        if self.open_callback().is_some() && !takes_start_back {
            return no_access(connection, "the user's sign-in has ended");
        }
        let id = WaitId::generate();
        let sign_in = match self.services().begin_sign_in(self.run(), connection, &id).await {
            Ok(sign_in) => SignIn { call: self.call_index(), takes_start_back, ..sign_in },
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
