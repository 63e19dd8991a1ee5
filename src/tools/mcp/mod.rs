//! Tools that an MCP server offers.
//!
//! A [`Server`]'s [`Pool`] keeps one session for each user or thread that needs it. A session outlives its
//! connections: when one is lost, the next use opens another.

mod connection;
mod http_client;
mod options;
mod pool;
mod session;
mod tool;

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;

pub(crate) use self::options::McpServerOptions;
use self::{
    connection::Address,
    options::Sharing,
    pool::{Lease, Pool},
    tool::Catalog,
};
use super::{
    DEFAULT_TIMEOUT_SECONDS, Faults,
    http::fill_headers,
    template::{Template, Values},
};
use crate::{
    agent::{Tool, ToolSource},
    base::{Object, OptionFault, Seconds},
    domain::RunInfo,
};

struct Server {
    pool: Arc<Pool>,
    catalog: Catalog,
    headers: Vec<(String, Template)>,
    scope: Sharing,
    disabled: bool,
    /// Names from the config that have yet to be looked for among its tools.
    expected: Mutex<BTreeSet<String>>,
}

/// What all sessions with a server have in common.
struct Settings {
    name: String,
    address: Address,
    connect_timeout: Duration,
    call_timeout: Duration,
    idle_timeout: Duration,
    max_connections: usize,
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
            idle_timeout: Seconds::or(self.idle_timeout, 600),
            max_connections: self.max_connections.map_or(100, |most| most.get()),
        };
        Ok(Arc::new(Server {
            pool: Pool::new(settings),
            catalog,
            headers,
            scope: self.scope,
            disabled: self.disabled,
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
        match self.offer(run).await {
            Ok(tools) => {
                self.look_for_expected(&tools);
                tools
            }
            Err(cause) => {
                tracing::warn!(server = self.pool.settings().name, run = %run.id, "the run gets no MCP tools: {cause}");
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
            let server = &self.pool.settings().name;
            tracing::warn!(server, "the config speaks of a tool `{name}`, which this MCP server does not offer");
        }
    }

    async fn offer(&self, run: &RunInfo) -> Result<Vec<Arc<dyn Tool>>, String> {
        let lease = Arc::new(self.lease(run)?);
        let listed = lease.session().await?.session.list().await;
        Ok(self.catalog.offer(&listed, &lease))
    }

    fn lease(&self, run: &RunInfo) -> Result<Lease, String> {
        let headers = fill_headers(&self.headers, Values { args: &Object::new(), run });
        let sharers = match self.scope {
            Sharing::Thread => format!("{} {}", run.thread_id, run.owner),
            Sharing::User => run.owner.to_string(),
            Sharing::Shared => String::new(),
        };
        Ok(self.pool.lease(sharers, run.owner.clone(), headers.map_err(|cause| cause.to_string())?))
    }
}
