//! Tools that an MCP server offers.
//!
//! A [`Server`] keeps one [`Session`] for each user or thread that needs it. A session outlives its
//! connections: when one is lost, the next use opens another.

mod connection;
mod http_client;
mod options;
mod session;
mod tool;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderValue};

pub(crate) use self::options::McpServerOptions;
use self::{connection::Address, options::Scope, session::Session, tool::Catalog};
use super::{
    DEFAULT_TIMEOUT_SECONDS, Faults,
    http::fill_headers,
    template::{Template, Values},
};
use crate::{
    agent::{Tool, ToolSource},
    model::Seconds,
    thread::{Object, OptionFault, RunInfo},
};

type Sessions = Mutex<HashMap<SessionKey, Arc<Session>>>;

struct Server {
    settings: Arc<Settings>,
    catalog: Catalog,
    headers: Vec<(String, Template)>,
    scope: Scope,
    disabled: bool,
    idle_timeout: Duration,
    max_connections: usize,
    sessions: Arc<Sessions>,
    /// Names from the config that have yet to be looked for among its tools.
    expected: Mutex<BTreeSet<String>>,
}

/// What all sessions with a server have in common.
struct Settings {
    name: String,
    address: Address,
    connect_timeout: Duration,
    call_timeout: Duration,
}

/// Runs that present different credentials never share a session, whatever the scope.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SessionKey {
    sharers: String,
    headers: Vec<HeaderValue>,
}

impl McpServerOptions {
    /// Starts nothing: the first run that needs the server does. Build it once and share it among
    /// agents. Relative paths start from `folder`, that of the config file.
    pub fn build(&self, name: &str, folder: &Path) -> Result<Arc<dyn ToolSource>, Vec<OptionFault>> {
        let mut faults = Faults::default();
        let (address, catalog) = (Address::new(self, folder, &mut faults), Catalog::new(name, self, &mut faults));
        let headers = faults.headers("headers", &self.headers, &[]);
        let Some(address) = address.filter(|_| faults.0.is_empty()) else { return Err(faults.0) };
        let settings = Settings {
            name: name.to_owned(),
            address,
            connect_timeout: Seconds::or(self.connect_timeout, 30),
            call_timeout: Seconds::or(self.timeout, DEFAULT_TIMEOUT_SECONDS),
        };
        Ok(Arc::new(Server {
            settings: settings.into(),
            catalog,
            headers,
            scope: self.scope,
            disabled: self.disabled,
            idle_timeout: Seconds::or(self.idle_timeout, 600),
            max_connections: self.max_connections.map_or(100, |most| most.get()),
            sessions: Arc::default(),
            expected: Mutex::default(),
        }))
    }
}

#[async_trait]
impl ToolSource for Server {
    async fn tools(&self, run: &RunInfo) -> Vec<Arc<dyn Tool>> {
        if self.disabled {
            return Vec::new();
        }
        match self.session(run) {
            Ok(session) => {
                let tools = self.catalog.offer(&session.list().await, &session);
                self.look_for_expected(&tools);
                tools
            }
            Err(cause) => {
                tracing::warn!(server = self.settings.name, run = %run.id, "the run gets no MCP tools: {cause}");
                Vec::new()
            }
        }
    }

    fn expect(&self, name: &str) -> bool {
        let could_have = self.catalog.could_offer(name);
        self.expected.lock().extend(could_have.then(|| name.to_owned()));
        could_have
    }
}

impl Server {
    fn look_for_expected(&self, tools: &[Arc<dyn Tool>]) {
        // A server that is down has none.
        let expected = if tools.is_empty() { BTreeSet::new() } else { std::mem::take(&mut *self.expected.lock()) };
        for name in expected.iter().filter(|name| tools.iter().all(|tool| tool.spec().name() != *name)) {
            let server = &self.settings.name;
            tracing::warn!(server, "the config speaks of a tool `{name}`, which this MCP server does not offer");
        }
    }

    fn session(&self, run: &RunInfo) -> Result<Arc<Session>, String> {
        let headers = fill_headers(&self.headers, Values { args: &Object::new(), run });
        let headers: HeaderMap = headers.map_err(|cause| cause.to_string())?;
        let sharers = match self.scope {
            Scope::Thread => format!("{} {}", run.thread_id, run.owner),
            Scope::User => run.owner.to_string(),
            Scope::Shared => String::new(),
        };
        let key = SessionKey { sharers, headers: headers.values().cloned().collect() };

        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.get(&key) {
            return Ok(session.clone());
        }
        if sessions.len() >= self.max_connections {
            let idle = sessions.iter().filter_map(|(key, session)| Some((idle_time(session)?, key)));
            let longest = idle.max_by_key(|(time, _)| *time).map(|(_, key)| key.clone());
            sessions.remove(&longest.ok_or("all of its `max_connections` are in use")?);
        }
        let session = Arc::new(Session::new(self.settings.clone(), headers));
        sessions.insert(key, session.clone());
        tokio::spawn(close_when_idle(Arc::downgrade(&session), Arc::downgrade(&self.sessions), self.idle_timeout));
        Ok(session)
    }
}

/// How long a session in the map has gone unused, or `None` while a run holds its tools.
fn idle_time(session: &Arc<Session>) -> Option<Duration> {
    (Arc::strong_count(session) == 1).then(|| session.since_last_use())
}

async fn close_when_idle(session: Weak<Session>, sessions: Weak<Sessions>, limit: Duration) {
    while session.strong_count() > 0 {
        tokio::time::sleep((limit / 4).max(Duration::from_millis(50))).await;
        let Some(sessions) = sessions.upgrade() else { return };
        sessions.lock().retain(|_, session| idle_time(session).is_none_or(|idle| idle < limit));
    }
}
