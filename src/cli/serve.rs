//! `harnessd serve`: from flags to a listening server, and its orderly end.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use clap::Args;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{Signal, SignalKind, signal},
    sync::Notify,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    ConfigPath, access,
    launch::{Launched, Settings, launch},
    logging,
    reload::{Reloader, Watched},
};
use crate::{
    api,
    compile::{self, Extensions},
    config::{Config, NoAuth},
    engine::Secrets,
    store::Store,
    telemetry::ACTIVITY,
};

const DEFAULT_LISTEN: &str = "127.0.0.1:8123";
const DEFAULT_DATABASE: &str = "sqlite://harnessd.db";

/// How long open responses get to end, once the runs have been handed back.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// Where a server gets its config, listens and keeps its data. Each overrides the config's own key.
#[derive(Args, Clone, Default)]
pub struct ServeOptions {
    #[command(flatten)]
    config: ConfigPath,
    /// The address to serve on [default: 127.0.0.1:8123].
    #[arg(long, env = "HARNESSD_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// A `postgres://` or `sqlite://` URL [default: sqlite://harnessd.db].
    #[arg(long, env = "HARNESSD_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    /// `none` serves anyone who can reach the address [default: this machine only].
    #[arg(long, env = "HARNESSD_AUTH")]
    auth: Option<NoAuth>,
    /// Reload the config whenever one of its files changes. SIGHUP always reloads it.
    #[arg(long, requires = "config")]
    watch: bool,
    /// The form of the log on standard error.
    #[arg(long, env = "HARNESSD_LOG_FORMAT", default_value = "text")]
    log_format: logging::LogFormat,
}

impl ServeOptions {
    /// Reads this YAML file, or folder of them.
    #[must_use]
    pub fn config(self, path: impl Into<PathBuf>) -> Self {
        Self { config: ConfigPath { config: Some(path.into()) }, ..self }
    }

    /// Listens on this address. Port 0 takes a free port.
    #[must_use]
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen: Some(address.into()), ..self }
    }

    /// Uses this database.
    #[must_use]
    pub fn database_url(self, url: impl Into<String>) -> Self {
        Self { database_url: Some(url.into()), ..self }
    }
}

/// The one that a flag gives, or else the config's, or else the default.
pub(super) fn database_url(flag: Option<String>, config: &Config) -> String {
    let configured = config.database_url.as_ref().map(|url| url.expose());
    flag.as_deref().or(configured).unwrap_or(DEFAULT_DATABASE).to_owned()
}

/// A server that has compiled its config, opened its database and bound its address.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    launched: Launched,
    router: axum::Router,
    needs_credentials: bool,
    reloader: Reloader,
}

impl Server {
    /// Gets a server ready. It starts at once on any runs that are waiting.
    ///
    /// # Errors
    /// If the config has faults, or the address or the database cannot be had.
    pub async fn start(options: ServeOptions, extensions: &Extensions) -> anyhow::Result<Self> {
        let path = options.config.config;
        let watched = match path.clone().filter(|_| options.watch) {
            Some(path) => Some(Watched::new(path).await?),
            None => None,
        };
        let (config, mut registry) = compile::load(path.as_deref(), extensions)?;
        access::add_admin_key(&mut registry.key_holders);
        let database_url = &database_url(options.database_url, &config);
        let listen = options.listen.as_deref().or(config.listen.as_deref()).unwrap_or(DEFAULT_LISTEN);
        let listener = bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let (auth_mode, credentials) = access::credentials(config.auth, options.auth)?;
        let credentials = credentials.map(|credentials| Arc::new(ArcSwap::from_pointee(credentials)));
        let guard = access::guard(auth_mode, config.cors, address)?;
        let secret_key = access::secret_variable("HARNESSD_SECRET_KEY");
        let secrets = Secrets::new(&registry, secret_key.as_deref()).map_err(anyhow::Error::msg)?;

        let store = Store::open(database_url, &config.database).await?;
        let store = store.with_blobs(config.blobs.as_ref())?;
        let needs_credentials = credentials.is_some();
        let settings = Settings {
            runs: config.runs,
            webhooks: config.webhooks,
            limits: config.limits,
            audit: config.audit,
            has_identities: needs_credentials,
        };
        let launched = launch(store, registry, secrets, settings).await?;
        let reloader = Reloader {
            service: launched.service.clone(),
            path,
            extensions: extensions.clone(),
            first_tree: config.tree,
            credentials: credentials.clone(),
            auth_flag: options.auth,
            auth_mode,
            watched,
            asked: Arc::default(),
        };
        let router = api::router(launched.service.clone(), api::Options { guard, credentials });
        Ok(Self { listener, address, launched, router, needs_credentials, reloader })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes. Then it takes no more runs, lets tool calls in flight finish,
    /// and hands its runs back for another node or the next start.
    pub async fn serve_until(self, stop: impl Future<Output = ()>) {
        let Self { listener, launched: Launched { service, node, store }, router, reloader, .. } = self;
        let closing = CancellationToken::new();
        let serving = tokio::spawn(api::serve(listener, router, service.limits().idle_timeout.0, closing.clone()));
        let reloading = AbortOnDropHandle::new(tokio::spawn(reloader.run_for_ever()));
        stop.await;
        drop(reloading);
        closing.cancel();
        node.shut_down().await;
        tokio::time::timeout(LAST_WORDS, serving).await.ok();
        tokio::time::timeout(LAST_WORDS, store.close()).await.ok();
    }
}

pub(super) async fn run(options: ServeOptions, extensions: &Extensions) -> anyhow::Result<()> {
    let _logging = logging::start(options.log_format)?;
    raise_file_limit();
    let stop = stop_signal()?;
    // Before the start, during which the signal would otherwise end the process.
    let hang_ups = signal(SignalKind::hangup())?;
    let server = Server::start(options, extensions).await?;
    tokio::spawn(reload_on(hang_ups, server.reloader.asked.clone()));
    greet(&server);
    tracing::info!(target: ACTIVITY, address = %server.address, version = env!("CARGO_PKG_VERSION"), "listening");
    server.serve_until(stop).await;
    Ok(())
}

async fn bind(listen: &str) -> anyhow::Result<TcpListener> {
    let mut addresses = tokio::net::lookup_host(listen).await.context("it must be a host and a port")?;
    let address = addresses.next().context("the host has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // After a restart, every client comes back at once.
    Ok(socket.listen(4096)?)
}

/// Each open stream takes two sockets, and the usual soft limit is 1,024.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    })
}

async fn reload_on(mut signals: Signal, asked: Arc<Notify>) {
    while signals.recv().await.is_some() {
        asked.notify_one();
    }
}

fn greet(server: &Server) {
    let mut reachable = server.address;
    if reachable.ip().is_unspecified() {
        reachable.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let registry = server.launched.service.registry();
    let mut lines = vec![format!("harnessd is listening on http://{reachable}")];
    for known in registry.iter() {
        let note = known.unavailable.as_ref().map(|reason| format!(" (unavailable: {reason})"));
        lines.push(format!("  agent {}{}", known.agent.name, note.unwrap_or_default()));
    }
    if let Some(known) = registry.iter().find(|known| known.unavailable.is_none()) {
        let request = serde_json::json!({ "assistant_id": known.agent.name, "input": { "messages": "Hello" }, "stream_mode": "updates" });
        let key = if server.needs_credentials { r#" -H "x-api-key: $HARNESSD_API_KEY""# } else { "" };
        lines.push(format!(
            "Try:\n  curl -N http://{reachable}/runs/stream{key} -H 'content-type: application/json' -d '{request}'"
        ));
    }
    // Whoever started the server may have closed its output, which is no reason to stop.
    std::io::Write::write_all(&mut std::io::stdout(), (lines.join("\n") + "\n").as_bytes()).ok();
}

#[cfg(test)]
mod tests {
    use reqwest::StatusCode;

    use super::*;
    use crate::base::http_client;

    /// No request can make a background task panic, so this test gives the node one that does.
    #[tokio::test]
    async fn a_node_with_a_dead_background_task_is_not_ready() {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("agents.yaml");
        std::fs::write(&config, "agents: {a: {model: {name: 'scripted:a', steps: [{text: hi}]}}}").unwrap();
        let database = format!("sqlite://{}", folder.path().join("db").display());
        let options = ServeOptions::default().config(config).listen("127.0.0.1:0").database_url(database);
        let server = Server::start(options, &Extensions::default()).await.unwrap();
        let node = server.launched.node.clone();
        let url = format!("http://{}/ready", server.address()).parse().unwrap();
        tokio::spawn(server.serve_until(std::future::pending()));
        let client = http_client(&url, Duration::from_secs(30)).await.unwrap();
        let probe = async || client.get(url.clone()).send().await.unwrap();
        assert_eq!(probe().await.status(), StatusCode::OK);

        let started = CancellationToken::new();
        let on_start = started.clone();
        node.supervise_until_draining("doomed", move || {
            on_start.cancel();
            async { panic!("on purpose") }
        });
        started.cancelled().await;

        let refusal = probe().await;
        assert_eq!(refusal.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert!(refusal.text().await.unwrap().contains("doomed"));
    }
}
