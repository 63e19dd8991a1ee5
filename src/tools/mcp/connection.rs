//! One connection to an MCP server. Only this file, its HTTP client and `repair` know the SDK.

use std::{
    collections::HashSet,
    path::Path,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use rmcp::{
    RoleClient, ServiceError,
    model::{
        CallToolRequestParams, CallToolResponse, ClientConfig, ErrorCode, Implementation, PaginatedRequestParams,
        ProtocolVersion,
    },
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        DynamicTransportError, StreamableHttpClientTransport,
        async_rw::AsyncRwTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use rustix::process::Signal;
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::{
    McpServerOptions, Presented, Settings,
    http_client::{HttpClient, is_parse_failure},
    options::Transport,
    repair::UNREADABLE,
    stdio::repaired_output,
};
use crate::{
    base::{Group, Launcher, Object, Process, Secret, cause_of, http_client, relay_log, web_url},
    tools::{Faults, http::CONNECT_TIMEOUT},
};

pub(super) const LONGEST_MESSAGE: usize = 16 << 20;
const MOST_PAGES: usize = 100;
/// How long a server gets to end by itself, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

pub(super) enum Address {
    Stdio { launcher: Launcher, args: Vec<Secret> },
    Http(Url),
}

pub(super) struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    /// Told of each broken answer that names no request.
    strays: Arc<Notify>,
    /// Each call in flight holds a clone.
    calls: Arc<()>,
    _stops_the_process: DropGuard,
}

/// What a server offers.
#[derive(Default)]
pub(super) struct Listing {
    pub tools: Vec<Listed>,
    pub instructions: Option<String>,
}

/// A tool, as the server describes it.
pub(super) struct Listed {
    pub name: String,
    pub description: String,
    pub parameters: Object,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("it has forgotten the session")]
    Expired,
    #[error("it speaks no version of the protocol that begins with a handshake")]
    WantsNoHandshake,
    #[error("its answer could not be read")]
    Unreadable,
    #[error("it wants credentials other than those that it was sent")]
    Unauthorized,
    /// The server said no.
    #[error("{0}")]
    Refused(String),
    /// Nobody can say what the server did.
    #[error("{0}")]
    Lost(String),
}

impl Address {
    pub fn new(options: &McpServerOptions, folder: &Path, faults: &mut Faults) -> Option<Self> {
        let McpServerOptions { command, args, env, cwd, url, headers, transport, .. } = options;
        let mut misplaced = |field: &str, is_set: bool, belongs_with: &str| {
            if is_set {
                faults.add(field, format!("this is only for a server with a `{belongs_with}`"));
            }
        };
        match (command, url) {
            (Some(command), None) => {
                misplaced("headers", !headers.is_empty(), "url");
                misplaced("oauth", options.oauth.is_some(), "url");
                misplaced("type", transport.is_some_and(|transport| transport != Transport::Stdio), "url");
                let launcher = Launcher::new(command, cwd.as_deref(), folder);
                Some(Self::Stdio { launcher, args: args.clone() })
            }
            (None, Some(url)) => {
                misplaced("args", !args.is_empty(), "command");
                misplaced("env", !env.is_empty(), "command");
                misplaced("cwd", cwd.is_some(), "command");
                misplaced("type", *transport == Some(Transport::Stdio), "command");
                faults.check("url", web_url(url.expose())).map(Self::Http)
            }
            _ => {
                faults.add("", "an MCP server needs exactly one of `command` and `url`");
                None
            }
        }
    }
}

impl Connection {
    /// Speaks the current protocol if the server does, and else the older one with a handshake.
    pub async fn open(settings: &Settings, presented: &Presented) -> Result<Self, Fault> {
        if settings.needs_handshake_first.load(Ordering::Relaxed) {
            let opened = Self::open_as(ClientLifecycleMode::Initialize, settings, presented).await;
            settings.needs_handshake_first.store(opened.is_ok(), Ordering::Relaxed);
            return opened;
        }
        let current = || vec![ProtocolVersion::LATEST];
        let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let either = ClientLifecycleMode::Auto { preferred_versions: current(), legacy_version };
        match Self::open_as(either, settings, presented).await {
            Ok(connection) => Ok(connection),
            // The SDK takes ten seconds of silence to mean an older server, but this one was only slow to start.
            Err(Fault::WantsNoHandshake) => {
                Self::open_as(ClientLifecycleMode::Discover { preferred_versions: current() }, settings, presented)
                    .await
            }
            // Some older servers exit or break at any first message but `initialize`.
            Err(probe_fault) => match Self::open_as(ClientLifecycleMode::Initialize, settings, presented).await {
                Ok(connection) => {
                    settings.needs_handshake_first.store(true, Ordering::Relaxed);
                    Ok(connection)
                }
                Err(Fault::WantsNoHandshake) => Err(probe_fault),
                Err(fault) => Err(fault),
            },
        }
    }

    async fn open_as(mode: ClientLifecycleMode, settings: &Settings, presented: &Presented) -> Result<Self, Fault> {
        let Presented { headers, env } = presented;
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("harnessd", env!("CARGO_PKG_VERSION"));
        if matches!(mode, ClientLifecycleMode::Initialize) {
            client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        }
        let strays = Arc::new(Notify::new());
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        let service = match &settings.address {
            Address::Stdio { launcher, args } => {
                let variables = env.iter().map(|(name, value)| (&**name, value.expose()));
                let process = launcher.start(args.iter().map(Secret::expose), variables).map_err(Fault::Refused)?;
                let Process { group, stdin, stdout, stderr } = process;
                tokio::spawn(supervise(group, closed));
                let (server, secrets) = (settings.name.clone(), env.iter().map(|(_, value)| value.clone()).collect());
                let log = move |line: String| tracing::info!(server, line = line.trim_ascii(), "an MCP server's log");
                tokio::spawn(relay_log(stderr, secrets, log));
                let stdout = repaired_output(stdout, strays.clone());
                let transport = AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(LONGEST_MESSAGE);
                client.serve_with_lifecycle(transport, mode).await
            }
            Address::Http(url) => {
                let http = http_client(url, CONNECT_TIMEOUT).await.map_err(Fault::Refused)?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect())
                    .max_sse_event_size(LONGEST_MESSAGE);
                client
                    .serve_with_lifecycle(StreamableHttpClientTransport::with_client(HttpClient(http), config), mode)
                    .await
            }
        };
        Ok(Self { service: service?, strays, calls: Arc::default(), _stops_the_process: guard })
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
    }

    /// What the server said of its use as the connection opened.
    pub fn instructions(&self) -> Option<String> {
        self.service.peer_info()?.instructions.clone().filter(|text| !text.trim().is_empty())
    }

    pub async fn list(&self) -> Result<Vec<Listed>, Fault> {
        let (mut tools, mut cursor, mut cursors) = (Vec::new(), None, HashSet::new());
        for _ in 0..MOST_PAGES {
            let page = self.service.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await?;
            tools.extend(page.tools.into_iter().map(|tool| Listed {
                name: tool.name.into_owned(),
                description: tool.description.map(Into::into).or(tool.title).unwrap_or_default(),
                parameters: Arc::unwrap_or_clone(tool.input_schema),
            }));
            cursor = page.next_cursor;
            // Some servers end with an empty cursor, and answer that with the same page again.
            if !cursor.clone().is_some_and(|next| cursors.insert(next)) {
                return Ok(tools);
            }
        }
        Err(Fault::Refused(format!("it lists more than {MOST_PAGES} pages of tools")))
    }

    /// Dropping the future cancels the call at the server.
    pub async fn call(&self, tool: &str, args: &Object) -> Result<Value, Fault> {
        let in_flight = self.calls.clone();
        let mut answer = pin!(self.send_call(tool, args));
        loop {
            tokio::select! {
                answer = &mut answer => return answer,
                () = self.strays.notified() => {}
            }
            // The connection holds one reference. With several calls in flight, nobody can say whose answer it was.
            let is_the_only_call = Arc::strong_count(&in_flight) == 2;
            if is_the_only_call {
                return Err(Fault::Unreadable);
            }
        }
    }

    async fn send_call(&self, tool: &str, args: &Object) -> Result<Value, Fault> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(args.clone());
        match self.service.call_tool_once(request).await? {
            CallToolResponse::Complete(result) => Ok(serde_json::to_value(result).unwrap_or_default()),
            _ => Err(Fault::Refused("it wants to ask for more input or answer later, which is not supported".into())),
        }
    }
}

impl Fault {
    /// The protocol says 404, which the SDK handles. Servers built on the TypeScript examples say this.
    fn or_expired(self) -> Self {
        if self.to_string().contains("No valid session ID") { Self::Expired } else { self }
    }
}

impl From<ServiceError> for Fault {
    fn from(error: ServiceError) -> Self {
        let fault = match error {
            ServiceError::McpError(error) if error.code.0 == UNREADABLE => Self::Unreadable,
            ServiceError::UnexpectedResponse => Self::Unreadable,
            ServiceError::McpError(error) => Self::Refused(format!("{} (code {})", error.message, error.code.0)),
            ServiceError::TransportSend(error) => error.into(),
            ServiceError::TransportClosed => Self::Lost("it closed the connection".into()),
            ServiceError::ResponseTooLarge { .. } => Self::Lost("it sent a message of more than 16 MiB".into()),
            other => Self::Lost(other.to_string()),
        };
        fault.or_expired()
    }
}

impl From<ClientInitializeError> for Fault {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => (*fallback).into(),
            ClientInitializeError::JsonRpcError(error) if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => {
                Self::WantsNoHandshake
            }
            ClientInitializeError::TransportError { error, .. } => error.into(),
            ClientInitializeError::ConnectionClosed(_) => Self::Lost("it closed the connection".into()),
            other => Self::Refused(other.to_string()),
        }
    }
}

impl From<DynamicTransportError> for Fault {
    fn from(error: DynamicTransportError) -> Self {
        match error.error.downcast::<StreamableHttpError<reqwest::Error>>().map(|error| *error) {
            Ok(StreamableHttpError::Client(error)) if error.is_connect() => Self::Refused(cause_of(error)),
            Ok(StreamableHttpError::Client(error)) => Self::Lost(cause_of(error)),
            Ok(StreamableHttpError::AuthRequired(_)) => Self::Unauthorized,
            // The SDK knows a 401 only by a header that not every server sends.
            Ok(StreamableHttpError::UnexpectedServerResponse(text)) if text.starts_with("HTTP 401") => {
                Self::Unauthorized
            }
            Ok(StreamableHttpError::InsufficientScope(_)) => {
                Self::Refused("it wants credentials with more scopes than those that it was sent".into())
            }
            Ok(other) if is_parse_failure(&other) => Self::Unreadable,
            Ok(other) => Self::Lost(other.to_string()),
            Err(other) => Self::Lost(other.to_string()),
        }
    }
}

/// Ends a server's processes when its connection closes: by the end of its input if that is enough.
async fn supervise(mut group: Group, closed: CancellationToken) {
    if closed.run_until_cancelled(group.wait()).await.is_none() && timeout(GRACE, group.wait()).await.is_err() {
        group.signal(Signal::TERM);
        timeout(GRACE, group.wait()).await.ok();
    }
}
