//! Tools that an MCP server offers.
//!
//! A [`Server`]'s [`Pool`] keeps one session for each user or thread that needs it. A session outlives its
//! connections: when one is lost, the next use opens another.

mod connection;
mod http_client;
mod options;
mod output;
mod pool;
mod repair;
mod session;
mod stdio;
mod tool;

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;

pub(crate) use self::options::McpServerOptions;
#[cfg(any(test, fuzzing))]
pub(crate) use self::repair::check_mcp_answer;
use self::{
    connection::Address,
    options::Sharing,
    pool::{Lease, Pool},
    session::Unusable,
    tool::Catalog,
};
use super::{DEFAULT_TIMEOUT_SECONDS, Faults, http::fill_headers};
use crate::{
    agent::{Locked, Offer, Services, Tool, ToolSource},
    base::{Object, OptionFault, Seconds, Secret},
    domain::{RunInfo, Template, Unfilled, Values},
    model::ToolSpec,
};

struct Server {
    pool: Arc<Pool>,
    catalog: Catalog,
    headers: Vec<(String, Template)>,
    env: Vec<(String, Template)>,
    scope: Sharing,
    disabled: bool,
    /// Names from the config that have yet to be looked for among its tools.
    expected: Mutex<BTreeSet<String>>,
}

/// What one run presents to a server, with its variables filled in.
#[derive(Clone)]
struct Presented {
    headers: HeaderMap,
    env: Vec<(String, Secret)>,
}

/// What all sessions with a server have in common.
struct Settings {
    name: String,
    address: Address,
    connect_timeout: Duration,
    call_timeout: Duration,
    idle_timeout: Duration,
    max_connections: usize,
    /// The last connection opened only with `initialize` as its first message.
    needs_handshake_first: AtomicBool,
}

impl McpServerOptions {
    /// Starts nothing: the first run that needs the server does. Build it once and share it among
    /// agents. Relative paths start from `folder`, that of the config file.
    pub fn build(&self, name: &str, folder: &Path) -> Result<Arc<dyn ToolSource>, Vec<OptionFault>> {
        Ok(Arc::new(self.server(name, folder)?))
    }

    /// Connects as this run would, and gives the tools that it would get, or else why it would get none.
    pub async fn try_listing(&self, name: &str, folder: &Path, run: &RunInfo) -> Result<Vec<ToolSpec>, String> {
        let server = self.server(name, folder).map_err(|_| "its settings have faults")?;
        let lease = Arc::new(server.lease(run)?);
        let listing = lease.session().await?.session.list_afresh().await?;
        Ok(server.catalog.offer(&listing.tools, &lease).iter().map(|tool| tool.spec()).collect())
    }

    fn server(&self, name: &str, folder: &Path) -> Result<Server, Vec<OptionFault>> {
        let mut faults = Faults::default();
        let (address, catalog) = (Address::new(self, folder, &mut faults), Catalog::new(name, self, &mut faults));
        let headers = faults.headers("headers", &self.headers, &[]);
        if self.oauth.is_some() {
            faults.leave_authorization_out("headers", &self.headers);
        }
        let env = match self.templates {
            true => faults.templates("env", &self.env, &[]),
            false => self.env.iter().map(|(name, value)| (name.clone(), Template::fixed(value.expose()))).collect(),
        };
        let Some(address) = address.filter(|_| faults.0.is_empty()) else { return Err(faults.0) };
        let settings = Settings {
            name: name.to_owned(),
            address,
            connect_timeout: Seconds::or(self.connect_timeout, 30),
            call_timeout: Seconds::or(self.timeout, DEFAULT_TIMEOUT_SECONDS),
            idle_timeout: Seconds::or(self.idle_timeout, 600),
            max_connections: self.max_connections.map_or(100, |most| most.get()),
            needs_handshake_first: AtomicBool::new(false),
        };
        Ok(Server {
            pool: Pool::new(settings),
            catalog,
            headers,
            env,
            scope: self.scope,
            disabled: self.disabled,
            expected: Mutex::default(),
        })
    }
}

#[async_trait]
impl ToolSource for Server {
    async fn offer(&self, run: &RunInfo, services: &dyn Services) -> Offer {
        if self.disabled {
            return Offer::default();
        }
        match self.ask_for_tools(run, services).await {
            Ok(offer) => {
                self.look_for_expected(&offer.tools);
                offer
            }
            Err(cause) => {
                tracing::warn!(server = self.pool.settings().name, run = %run.id, "the run gets no MCP tools: {cause}");
                Offer::default()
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

    async fn ask_for_tools(&self, run: &RunInfo, services: &dyn Services) -> Result<Offer, String> {
        let lease = self.lease(run)?;
        let (offer, unusable) = match &self.catalog.connection {
            Some(connection) => self.list_with_token(connection, &lease, run, services).await?,
            None => self.list(lease).await?,
        };
        if let Some(Unusable { cause, .. }) = unusable {
            tracing::warn!(server = self.pool.settings().name, "an MCP server is unavailable: {cause}");
        }
        Ok(offer)
    }

    /// A token that is turned away is replaced once.
    async fn list_with_token(
        &self,
        connection: &str,
        lease: &Lease,
        run: &RunInfo,
        services: &dyn Services,
    ) -> Result<(Offer, Option<Unusable>), String> {
        run.check_may_use_tokens()?;
        let mut turned_away = None;
        let fault = loop {
            let token = match services.access_token(run, connection, turned_away.as_ref()).await {
                Ok(Some(token)) => token,
                Ok(None) => break None,
                Err(unavailable) => break Some(unavailable.0),
            };
            match self.list(lease.with_token(&token)).await? {
                (_, Some(Unusable { is_unauthorized: true, .. })) if turned_away.is_none() => turned_away = Some(token),
                (_, Some(Unusable { is_unauthorized: true, .. })) => {
                    break Some("it turns a fresh token away".to_owned());
                }
                listed => return Ok(listed),
            }
        };
        let locked = Locked { connection: connection.to_owned(), prefix: self.catalog.prefix.clone(), fault };
        Ok((Offer { locked: Some(locked), ..Offer::default() }, None))
    }

    async fn list(&self, lease: Lease) -> Result<(Offer, Option<Unusable>), String> {
        let lease = Arc::new(lease);
        let (listing, unusable) = lease.session().await?.session.list().await;
        let instructions = listing.instructions.as_ref();
        let offer = Offer {
            tools: self.catalog.offer(&listing.tools, &lease),
            instructions: instructions.map(|text| self.catalog.prompt(&self.pool.settings().name, text).into()),
            ..Offer::default()
        };
        Ok((offer, unusable))
    }

    fn presented_by(&self, run: &RunInfo) -> Result<Presented, Unfilled> {
        let env = self.env.iter().map(|(name, template)| Ok((name.clone(), template.fill_for(run)?.into())));
        let headers = fill_headers(&self.headers, Values { args: &Object::new(), run })?;
        Ok(Presented { headers, env: env.collect::<Result<_, _>>()? })
    }

    fn lease(&self, run: &RunInfo) -> Result<Lease, String> {
        let presented = self.presented_by(run).map_err(|cause| cause.to_string())?;
        let sharers = match self.scope {
            Sharing::Thread => format!("{} {}", run.thread_id, run.owner.key()),
            Sharing::User => run.owner.key().to_owned(),
            Sharing::Shared => String::new(),
        };
        Ok(self.pool.lease(sharers, run.owner.clone(), presented))
    }
}
