//! A network between a node and Postgres that fails on demand.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use url::Url;

use super::daemons::through;
use crate::support::Database;

pub struct Proxy {
    pub url: String,
    faults: Arc<Mutex<Faults>>,
}

#[derive(Default)]
struct Faults {
    opened: usize,
    /// The connections up to this one pass nothing on, and never close.
    silent: usize,
    /// Whether the next commit's answer is lost, once answers are being lost at all.
    lose_next: Option<bool>,
    lost: usize,
    round_trips: usize,
}

impl Proxy {
    pub async fn before(database: &Database) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Url::parse(&database.url).unwrap());
        let mut url = Url::parse(&through(listener.local_addr().unwrap().port(), &database.url)).unwrap();
        url.query_pairs_mut().append_pair("sslmode", "disable");
        let proxy = Self { url: url.into(), faults: Arc::default() };
        let faults = proxy.faults.clone();
        tokio::spawn(async move {
            while let Ok((node, _)) = listener.accept().await {
                let database = TcpStream::connect((target.host_str().unwrap(), target.port().unwrap_or(5432))).await;
                tokio::spawn(relay(node, database.unwrap(), faults.clone()));
            }
        });
        proxy
    }

    /// As after a failover: new connections work, and the old ones are never heard from again.
    pub fn silence_open_connections(&self) {
        let mut faults = self.faults.lock();
        faults.silent = faults.opened;
    }

    /// The next commit, and every second one after it, takes effect and has its connection cut.
    pub fn lose_answers(&self) {
        self.faults.lock().lose_next = Some(true);
    }

    pub fn round_trips(&self) -> usize {
        self.faults.lock().round_trips
    }

    pub fn answers_lost(&self) -> usize {
        self.faults.lock().lost
    }
}

async fn relay(mut node: TcpStream, mut database: TcpStream, faults: Arc<Mutex<Faults>>) -> std::io::Result<()> {
    let number = {
        let mut faults = faults.lock();
        faults.opened += 1;
        faults.opened
    };
    node.set_nodelay(true).and(database.set_nodelay(true))?;
    let (mut asked, mut answered) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let (bytes, is_answer) = tokio::select! {
            read = node.read(&mut asked) => (&asked[..read?], false),
            read = database.read(&mut answered) => (&answered[..read?], true),
        };
        if number <= faults.lock().silent {
            drop(database);
            return std::future::pending().await;
        }
        if bytes.is_empty() || is_answer && confirms_commit(bytes) && faults.lock().loses_this() {
            return Ok(());
        }
        if is_answer && matches!(bytes, [.., b'Z', 0, 0, 0, 5, _]) {
            faults.lock().round_trips += 1;
        }
        if is_answer { &mut node } else { &mut database }.write_all(bytes).await?;
    }
}

impl Faults {
    fn loses_this(&mut self) -> bool {
        let loses = self.lose_next.as_mut().is_some_and(|next| std::mem::replace(next, !*next));
        self.lost += usize::from(loses);
        loses
    }
}

/// The end of a transaction, or of a lone insert that returns a row, as a heartbeat does not.
fn confirms_commit(answer: &[u8]) -> bool {
    let Some(done) = answer.strip_suffix(b"\0Z\0\0\0\x05I") else { return false };
    done.ends_with(b"COMMIT") || done.ends_with(b"INSERT 0 1") && done.starts_with(b"2\0\0\0\x04D")
}
