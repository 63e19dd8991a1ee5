//! A network between a node and Postgres that fails on demand.

use std::{collections::HashSet, sync::Arc};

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
    let mut commits = Commits::default();
    loop {
        let (bytes, is_answer) = tokio::select! {
            read = node.read(&mut asked) => (&asked[..read?], false),
            read = database.read(&mut answered) => (&answered[..read?], true),
        };
        if number <= faults.lock().silent {
            drop(database);
            return std::future::pending().await;
        }
        if bytes.is_empty() || is_answer && commits.is_confirmed_by(bytes) && faults.lock().loses_this() {
            return Ok(());
        }
        if !is_answer {
            commits.note(bytes);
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

/// Tells which of a connection's answers confirm that a run's work has committed.
#[derive(Default)]
struct Commits {
    /// The names of the prepared statements that need no transaction to write for a run.
    lone_writes: HashSet<Vec<u8>>,
    is_writing: bool,
}

impl Commits {
    fn note(&mut self, request: &[u8]) {
        let fields: Vec<_> = request.get(5..).unwrap_or_default().split(|byte| *byte == 0).collect();
        match (request[0], &fields[..]) {
            (b'P', [name, text, ..]) if text.starts_with(b"WITH guard") || text.starts_with(b"INSERT INTO commits") => {
                self.lone_writes.insert(name.to_vec());
                self.is_writing = false;
            }
            (kind, fields) => {
                self.is_writing = kind == b'B' && fields.get(1).is_some_and(|name| self.lone_writes.contains(*name));
            }
        }
    }

    fn is_confirmed_by(&self, answer: &[u8]) -> bool {
        answer.strip_suffix(b"Z\0\0\0\x05I").is_some_and(|done| self.is_writing || done.ends_with(b"COMMIT\0"))
    }
}
