//! Accepting connections, and closing those whose client has stopped sending or reading.
//!
//! The clock runs only while the server waits for the client. It stands still while a handler is at
//! work or a reply has nothing to send yet, so a quiet stream or a long wait is never cut.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    Router,
    body::Bytes,
    http::{Extensions, Request},
    serve::Listener,
};
use hyper::{
    body::{Body, Frame, Incoming, SizeHint},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::{Sleep, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

/// Also bounds what is buffered for a client that does not read.
const MAX_HEAD_BYTES: u32 = 64 << 10;

/// How long the rest of a refused request is read and dropped. Closing a socket with unread data
/// resets it, and the client would lose the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// How many times within the timeout a connection is looked at, so that a write need not read the clock.
const LOOKS: u32 = 4;

/// Serves until `closing`, and then until the replies in progress have ended.
pub(crate) async fn serve(mut listener: TcpListener, router: Router, idle: Duration, closing: CancellationToken) {
    let open = TaskTracker::new();
    while let Some((stream, _)) = closing.run_until_cancelled(Listener::accept(&mut listener)).await {
        open.spawn(converse(stream, router.clone(), idle, closing.child_token()));
    }
    drop(listener);
    open.close();
    open.wait().await;
}

async fn converse(stream: TcpStream, router: Router, idle: Duration, closing: CancellationToken) {
    // A token is a small write, which must not wait for the next.
    stream.set_nodelay(true).ok();
    let activity = Arc::<Activity>::default();
    let socket = Socket { stream, activity: activity.clone(), linger: None, closing: closing.clone() };
    let service = service_fn(|request: Request<Incoming>| {
        let (working, reply) = (Working::new(&activity), router.clone().oneshot(request));
        async move {
            reply.await.map(|mut reply| {
                let _extensions = std::mem::take(reply.extensions_mut());
                reply.map(|body| Reply { body, activity: working.0.clone(), waiting: None, _extensions })
            })
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HEAD_BYTES as usize).http2().max_header_list_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        biased;
        _ = &mut connection => {}
        () = activity.quiet_for(idle) => {}
        () = closing.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}

#[derive(Default)]
struct Activity {
    /// Requests for which it is the server's turn.
    working: AtomicUsize,
    /// Whether the client has taken any bytes since the last look. What it sends does not count,
    /// or a head that came a byte at a time would never be late.
    wrote: AtomicBool,
}

impl Activity {
    async fn quiet_for(&self, span: Duration) {
        let mut quiet_looks = 0;
        while quiet_looks < LOOKS {
            sleep(span / LOOKS).await;
            let is_active = self.wrote.swap(false, Relaxed) || self.working.load(Relaxed) > 0;
            quiet_looks = if is_active { 0 } else { quiet_looks + 1 };
        }
    }
}

/// Stops a connection's clock until it is dropped.
struct Working(Arc<Activity>);

impl Working {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.working.fetch_add(1, Relaxed);
        Self(activity.clone())
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.0.working.fetch_sub(1, Relaxed);
    }
}

/// A reply's body, which stops the clock while it has nothing to send.
struct Reply {
    body: axum::body::Body,
    activity: Arc<Activity>,
    waiting: Option<Working>,
    /// What the reply holds until it has been sent, such as its place among the open streams.
    _extensions: Extensions,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        self.waiting = frame.is_pending().then(|| Working::new(&self.activity));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A stream that notes its writes, and lingers when it is shut down.
struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    linger: Option<Pin<Box<Sleep>>>,
    closing: CancellationToken,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, parts));
        self.activity.wrote.store(true, Relaxed);
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, linger, closing, .. } = &mut *self;
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let (linger, mut scrap) = (linger.get_or_insert_with(|| Box::pin(sleep(LINGER))), [0; 8192]);
        while !closing.is_cancelled() && linger.as_mut().poll(cx).is_pending() {
            let mut unread = ReadBuf::new(&mut scrap);
            if ready!(Pin::new(&mut *stream).poll_read(cx, &mut unread)).is_err() || unread.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
