//! One user's dealings with an MCP server: deadlines, and a new connection when the old one is lost.

use std::{sync::Arc, time::Instant};

use serde_json::Value;
use tokio::time::timeout;

use super::{
    Presented, Settings,
    connection::{Connection, Fault, Listing},
};
use crate::{
    agent::ToolError,
    base::{Object, credentials, redact},
};

/// A server that failed is left alone for this many times as long as its failure took, so one that
/// hangs holds up few runs, and one that refuses at once is tried again at once.
const REST_FACTOR: u32 = 4;

pub(super) struct Session {
    settings: Arc<Settings>,
    presented: Presented,
    /// Held while connecting, so that runs that start together share one connection.
    link: tokio::sync::Mutex<Link>,
}

/// Why a server cannot be used just now.
#[derive(Clone)]
pub(super) struct Unusable {
    pub cause: String,
    /// It has turned the session's credentials away.
    pub is_unauthorized: bool,
}

/// Why a call has no result.
pub(super) enum CallFault {
    /// The server has turned the session's credentials away, and not looked at the call. With what to tell the model.
    Unauthorized(String),
    Other(ToolError),
}

#[derive(Default)]
struct Link {
    connection: Option<Arc<Connection>>,
    /// Still offered while the server is down, so that a call gets the cause and prompts stay the same.
    listing: Arc<Listing>,
    listed_at: Option<Instant>,
    /// Until when the server is left alone, and why.
    resting: Option<(Instant, Unusable)>,
}

impl Session {
    pub fn new(settings: Arc<Settings>, presented: Presented) -> Self {
        Self { settings, presented, link: Link::default().into() }
    }

    /// The server's tools as they are now, or else as they last were and why.
    pub async fn list(&self) -> (Arc<Listing>, Option<Unusable>) {
        let asked = Instant::now();
        let mut link = self.link.lock().await;
        // A server that does one thing at a time would not answer during a call, and would pass for dead.
        let is_busy = link.connection.as_ref().is_some_and(|connection| Arc::strong_count(connection) > 1);
        let was_just_listed = link.listed_at > Some(asked);
        let unusable = if is_busy || was_just_listed { None } else { self.refresh(&mut link).await.err() };
        (link.listing.clone(), unusable)
    }

    /// The server's tools as they are now, or else why it does not say.
    pub async fn list_afresh(&self) -> Result<Arc<Listing>, String> {
        let mut link = self.link.lock().await;
        self.refresh(&mut link).await.map_err(|unusable| unusable.cause)?;
        Ok(link.listing.clone())
    }

    /// The result in MCP's own shape, or what to tell the model.
    pub async fn call(&self, tool: &str, args: &Object) -> Result<Value, CallFault> {
        const IN_DOUBT: &str = "The call may still have had its effect.";
        let Settings { name, call_timeout, .. } = &*self.settings;
        let mut expired = None;
        loop {
            let connection =
                self.connection(expired.as_ref()).await.map_err(|Unusable { cause, is_unauthorized }| {
                    let cause = format!("The MCP server `{name}` is unavailable, so the call was not sent: {cause}");
                    if is_unauthorized {
                        CallFault::Unauthorized(cause)
                    } else {
                        CallFault::Other(ToolError::Failed(cause))
                    }
                })?;
            let outcome = timeout(*call_timeout, connection.call(tool, args)).await;
            let in_doubt = matches!(outcome, Ok(Err(Fault::Lost(_) | Fault::Unreadable)) | Err(_));
            let cause = self.redacted(match outcome {
                Ok(Ok(result)) => return Ok(result),
                // The server did not look at the call, so it is safe to send again.
                Ok(Err(Fault::Expired)) if expired.is_none() => {
                    expired = Some(connection);
                    continue;
                }
                Ok(Err(fault @ Fault::Unauthorized)) => {
                    return Err(CallFault::Unauthorized(format!("The MCP server `{name}` refused the call: {fault}")));
                }
                Ok(Err(Fault::Lost(cause))) => format!("The MCP server `{name}` was lost: {cause}. {IN_DOUBT}"),
                Ok(Err(Fault::Unreadable)) => {
                    format!("The MCP server `{name}` gave an answer that could not be read. {IN_DOUBT}")
                }
                Ok(Err(fault)) => format!("The MCP server `{name}` refused the call: {fault}"),
                Err(_) => format!("The call timed out after {call_timeout:?} and was cancelled. {IN_DOUBT}"),
            });
            return Err(CallFault::Other(if in_doubt { ToolError::InDoubt(cause) } else { ToolError::Failed(cause) }));
        }
    }

    /// An open connection other than `expired`.
    async fn connection(&self, expired: Option<&Arc<Connection>>) -> Result<Arc<Connection>, Unusable> {
        let mut link = self.link.lock().await;
        link.connection.take_if(|held| !held.is_open() || expired.is_some_and(|expired| Arc::ptr_eq(held, expired)));
        match &link.connection {
            Some(connection) => Ok(connection.clone()),
            None => self.refresh(&mut link).await,
        }
    }

    /// Lists the tools again, over a new connection if the old one is lost.
    async fn refresh(&self, link: &mut Link) -> Result<Arc<Connection>, Unusable> {
        let started = Instant::now();
        if let Some((_, unusable)) = link.resting.as_ref().filter(|(until, _)| started < *until) {
            return Err(unusable.clone());
        }
        let limit = self.settings.connect_timeout;
        let (is_unauthorized, cause) = match timeout(limit, self.connect_and_list(link)).await {
            Ok(Ok(connection)) => {
                link.listed_at = Some(Instant::now());
                return Ok(connection);
            }
            Ok(Err(fault)) => (matches!(fault, Fault::Unauthorized), self.redacted(fault.to_string())),
            Err(_) => (false, format!("it did not answer within {limit:?}, its `connect_timeout`")),
        };
        let unusable = Unusable { cause, is_unauthorized };
        link.connection = None;
        link.resting = Some((Instant::now() + started.elapsed() * REST_FACTOR, unusable.clone()));
        Err(unusable)
    }

    async fn connect_and_list(&self, link: &mut Link) -> Result<Arc<Connection>, Fault> {
        if let Some(connection) = link.connection.clone()
            && let Ok(listing) = self.list_over(&connection).await
        {
            link.listing = listing;
            return Ok(connection);
        }
        link.connection = None;
        let connection = Connection::open(&self.settings, &self.presented).await?;
        link.listing = self.list_over(&connection).await?;
        Ok(link.connection.insert(connection.into()).clone())
    }

    async fn list_over(&self, connection: &Connection) -> Result<Arc<Listing>, Fault> {
        let instructions = connection.instructions().map(|text| self.redacted(text));
        Ok(Arc::new(Listing { tools: connection.list().await?, instructions }))
    }

    fn redacted(&self, text: String) -> String {
        redact(text, credentials(&self.presented.headers))
    }
}
