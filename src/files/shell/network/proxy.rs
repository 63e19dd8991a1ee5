//! The HTTP proxy through which one command reaches the hosts that it may. It follows no redirect: the command does, and
//! then asks again.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    Method, Request, Response, StatusCode, Uri,
    header::{HOST, HeaderValue, PROXY_AUTHORIZATION, UPGRADE},
};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use indexmap::IndexSet;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    io::copy_bidirectional,
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use url::Host;

use super::{AllowList, MAX_CONNECTIONS};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How many refusals the model is told of.
const MAX_REFUSALS: usize = 10;
const MAX_NAME_BYTES: usize = 253;

type Reply = Response<Either<Incoming, Full<Bytes>>>;
type LookUp = Box<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

/// It serves until it is dropped, and its connections end with it.
pub(in crate::files::shell) struct Proxy {
    gate: Arc<Gate>,
    folder: TempDir,
    _serving: AbortOnDropHandle<()>,
}

struct Gate {
    allow: Arc<AllowList>,
    look_up: LookUp,
    refusals: Mutex<IndexSet<String>>,
}

/// Why a request went no further.
struct Stopped(StatusCode, String);

impl Proxy {
    pub fn start(allow: Arc<AllowList>) -> io::Result<Self> {
        let look_up = async |name| Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect());
        Self::with_resolver(allow, Box::new(move |name: String| look_up(name).boxed()))
    }

    fn with_resolver(allow: Arc<AllowList>, look_up: LookUp) -> io::Result<Self> {
        let folder = super::private_folder()?;
        let listener = UnixListener::bind(super::socket_in(&folder))?;
        let gate = Arc::new(Gate { allow, look_up, refusals: Mutex::default() });
        let serving = AbortOnDropHandle::new(tokio::spawn(serve(listener, gate.clone())));
        Ok(Self { gate, folder, _serving: serving })
    }

    pub fn socket(&self) -> PathBuf {
        super::socket_in(&self.folder)
    }

    /// Each says which host was refused, and why.
    pub fn into_refusals(self) -> Vec<String> {
        self.gate.refusals.lock().drain(..).collect()
    }
}

async fn serve(listener: UnixListener, gate: Arc<Gate>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(converse(client, gate.clone()));
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
    }
}

async fn converse(client: UnixStream, gate: Arc<Gate>) {
    let tunnel = Mutex::new(None);
    let service = service_fn(|request| async {
        let reply = match *Request::method(&request) {
            Method::CONNECT => gate.open_tunnel(request).await.map(|ends| {
                *tunnel.lock() = Some(ends);
                text_reply(StatusCode::OK, String::new())
            }),
            _ => gate.forward(request).await,
        };
        Ok::<_, Infallible>(reply.unwrap_or_else(|Stopped(status, why)| text_reply(status, why + "\n")))
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.max_buf_size(MAX_HEAD_BYTES).serve_connection(TokioIo::new(client), service).with_upgrades().await.ok();

    let Some((upgrade, mut host)) = tunnel.into_inner() else { return };
    if let Ok(client) = upgrade.await {
        copy_bidirectional(&mut TokioIo::new(client), &mut host).await.ok();
    }
}

impl Gate {
    async fn open_tunnel(&self, request: Request<Incoming>) -> Result<(OnUpgrade, TcpStream), Stopped> {
        let host = self.connect(request.uri(), 443).await?;
        Ok((hyper::upgrade::on(request), host))
    }

    /// Each request is checked and connected by itself, since a client may send those for several hosts on one connection.
    async fn forward(&self, mut request: Request<Incoming>) -> Result<Reply, Stopped> {
        let uri = request.uri().clone();
        if uri.scheme_str() != Some("http") {
            return Err(Stopped(StatusCode::BAD_REQUEST, "this proxy takes CONNECT and http:// URLs".to_owned()));
        }
        let host = self.connect(&uri, 80).await?;
        // A server behind one address may answer for other names too.
        let name = uri.authority().and_then(|it| HeaderValue::from_str(it.as_str().rsplit('@').next()?).ok());
        let headers = request.headers_mut();
        headers.remove(HOST);
        headers.extend(name.map(|name| (HOST, name)));
        for own in [PROXY_AUTHORIZATION.as_str(), "proxy-connection", UPGRADE.as_str()] {
            headers.remove(own);
        }
        *request.uri_mut() = uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);

        let broke_off = |cause: hyper::Error| Stopped(StatusCode::BAD_GATEWAY, cause.to_string());
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(host)).await.map_err(broke_off)?;
        // It ends when the reply has been read or dropped.
        tokio::spawn(connection);
        Ok(sender.send_request(request).await.map_err(broke_off)?.map(Either::Left))
    }

    /// A name is looked up once, and the connection goes to an address that was checked.
    async fn connect(&self, uri: &Uri, usual_port: u16) -> Result<TcpStream, Stopped> {
        let host = uri.host().filter(|host| host.len() <= MAX_NAME_BYTES).and_then(|host| Host::parse(host).ok());
        let host = host.ok_or_else(|| Stopped(StatusCode::BAD_REQUEST, "the request names no host".to_owned()))?;
        let port = uri.port_u16().unwrap_or(usual_port);
        if !self.allow.names(&host, port) {
            return Err(self.refuse(format!("{host}:{port} is not on the sandbox's allow-list")));
        }
        let unreachable =
            |cause: io::Error| Stopped(StatusCode::BAD_GATEWAY, format!("{host} cannot be reached: {cause}"));
        let mut addresses = match &host {
            Host::Domain(name) => in_time((self.look_up)(name.clone())).await.map_err(unreachable)?,
            Host::Ipv4(address) => vec![IpAddr::from(*address)],
            Host::Ipv6(address) => vec![IpAddr::from(*address)],
        };
        addresses.retain(|address| self.allow.admits(&host, *address, port));
        let mut failure = None;
        for address in addresses {
            match in_time(TcpStream::connect(SocketAddr::new(address, port))).await {
                Ok(connection) => return Ok(connection),
                Err(cause) => failure = Some(unreachable(cause)),
            }
        }
        let private = || format!("{host}:{port} has a private address, which is not on the sandbox's allow-list");
        Err(failure.unwrap_or_else(|| self.refuse(private())))
    }

    fn refuse(&self, why: String) -> Stopped {
        let mut refusals = self.refusals.lock();
        if refusals.len() < MAX_REFUSALS {
            refusals.insert(why.clone());
        }
        Stopped(StatusCode::FORBIDDEN, why)
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, work).await?
}

fn text_reply(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Either::Right(text.into()));
    *reply.status_mut() = status;
    reply
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;

    async fn status_of_tunnel(proxy: &Proxy, target: &str) -> String {
        let mut client = BufReader::new(UnixStream::connect(proxy.socket()).await.unwrap());
        client.write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        client.lines().next_line().await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn an_answer_that_changes_does_not_lead_past_the_list() {
        let allowed = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = allowed.local_addr().unwrap().port();
        let forbidden = TcpListener::bind(("127.0.0.2", port)).await.unwrap();
        let answers = Arc::new(Mutex::new(vec![vec!["127.0.0.2"], vec!["127.0.0.2", "127.0.0.1"], vec!["127.0.0.1"]]));
        let left = answers.clone();
        let look_up = move |_| {
            let answer = left.lock().pop().unwrap();
            async move { Ok(answer.iter().map(|address| address.parse().unwrap()).collect()) }.boxed()
        };
        let list = AllowList::new(&["shifty.test".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        let proxy = Proxy::with_resolver(list.into(), Box::new(look_up)).unwrap();

        assert!(status_of_tunnel(&proxy, "unlisted.test:80").await.contains("403"));
        for (expected, answers_left) in [("200", 2), ("200", 1), ("403", 0)] {
            assert!(status_of_tunnel(&proxy, &format!("shifty.test:{port}")).await.contains(expected));
            assert_eq!(answers.lock().len(), answers_left, "one lookup for each request that is listed");
        }
        assert!(forbidden.into_std().unwrap().accept().is_err());
        assert!(proxy.into_refusals()[1].contains("has a private address"));
    }
}
