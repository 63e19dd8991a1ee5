//! The HTTP clients that models, tools and webhooks share.

use std::{error::Error, time::Duration};

use parking_lot::Mutex;
use reqwest::{
    Client,
    header::{HeaderMap, RETRY_AFTER},
    redirect::Policy,
};
use url::{Host, Url};

const MOST_REDIRECTS: usize = 5;
/// What an HTTP/2 response may send ahead of its reader. A result that waits for memory is not read, and
/// must not use up the window of the connection that it shares with others.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 1 << 30;

/// What reqwest can only be told when a client is built.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    tls: bool,
    /// It goes through no proxy.
    direct: bool,
    redirects: usize,
    connect_timeout: Duration,
}

/// A client for this URL, built at its first use. It follows redirects within the URL's origin only,
/// so that no header or body reaches another host.
pub(crate) async fn http_client(url: &Url, connect_timeout: Duration) -> Result<Client, String> {
    client_of(Kind::new(url, MOST_REDIRECTS, connect_timeout)).await
}

/// The same, for a request that may go to this URL and no other.
pub(crate) async fn http_client_without_redirects(url: &Url, connect_timeout: Duration) -> Result<Client, String> {
    client_of(Kind::new(url, 0, connect_timeout)).await
}

/// The same, for a service that belongs to this very machine, though its address is no loopback one.
pub(crate) async fn http_client_without_proxy(url: &Url, connect_timeout: Duration) -> Result<Client, String> {
    client_of(Kind { direct: true, ..Kind::new(url, 0, connect_timeout) }).await
}

async fn client_of(kind: Kind) -> Result<Client, String> {
    static CLIENTS: Mutex<Vec<(Kind, Client)>> = Mutex::new(Vec::new());
    static BUILDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

    let built = || CLIENTS.lock().iter().find(|(known, _)| *known == kind).map(|(_, client)| client.clone());
    if let Some(client) = built() {
        return Ok(client);
    }
    let _one_at_a_time = BUILDING.lock().await;
    if let Some(client) = built() {
        return Ok(client);
    }
    let client = match kind.tls {
        // It reads and parses every root certificate on the system.
        true => tokio::task::spawn_blocking(move || kind.build()).await.map_err(|fault| fault.to_string())?,
        false => kind.build(),
    };
    let client = client.map_err(cause_of)?;
    CLIENTS.lock().push((kind, client.clone()));
    Ok(client)
}

impl Kind {
    fn new(url: &Url, redirects: usize, connect_timeout: Duration) -> Self {
        Self { tls: url.scheme() == "https", direct: is_loopback(url), redirects, connect_timeout }
    }

    fn build(self) -> reqwest::Result<Client> {
        let within_origin = Policy::custom(move |attempt| match attempt.previous() {
            seen @ [first, ..] if seen.len() <= self.redirects && first.origin() == attempt.url().origin() => {
                attempt.follow()
            }
            _ => attempt.stop(),
        });
        let mut builder = Client::builder()
            .user_agent(concat!("harnessd/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(self.connect_timeout)
            .redirect(within_origin)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            // Otherwise a dead HTTP/2 connection stays in the pool, and takes every retry with it.
            .http2_keep_alive_interval(Duration::from_secs(30));
        if !self.tls {
            builder = builder.tls_certs_only([]);
        }
        if self.direct {
            builder = builder.no_proxy();
        }
        builder.build()
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The root of a failure, such as `Connection refused`. It leaves out the URL, which may hold a credential.
pub(crate) fn cause_of(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "timed out".to_owned();
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// How long a response asks to be left alone. Its header has seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse::<f64>() {
        return (seconds >= 0.0).then(|| Duration::from_secs_f64(seconds.min(u32::MAX.into())));
    }
    let date = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
    Some(jiff::Timestamp::now().duration_until(date).try_into().unwrap_or_default())
}

/// The start of a response's body, and whether there was more than `limit` bytes of it.
pub(crate) async fn read_capped(mut response: reqwest::Response, limit: usize) -> reqwest::Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        let room = limit - body.len();
        body.extend_from_slice(&chunk[..chunk.len().min(room)]);
        if chunk.len() > room {
            return Ok((body, true));
        }
    }
    Ok((body, false))
}

#[cfg(test)]
#[test]
fn retry_after_is_read_whatever_its_size() {
    let wait = |value: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]));
    assert_eq!(wait("1.5"), Some(Duration::from_millis(1500)));
    assert!(wait(&"9".repeat(25)) > Some(Duration::from_secs(3600)));
    assert_eq!(wait("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
    assert_eq!([wait("-1"), wait("NaN"), wait("soon")], [None; 3]);
}
