//! A Postgres and a PgBouncer of a test's own, which it may stop and start.

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use tempfile::TempDir;
use tokio::{
    net::TcpSocket,
    process::{Child, Command},
};
use url::Url;

use crate::support::*;

/// A port that stays a test's own while its server is down. Bound but not listening, it refuses
/// connections, and lets a server bind it too.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub async fn node(&self, harnessd: &mut Command) -> Node {
        Node::start(harnessd.args(["serve", "--listen", &format!("127.0.0.1:{}", self.number())])).await
    }

    fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }
}

/// A database's URL, as reached through another loopback port.
pub fn through(port: u16, url: &str) -> String {
    let mut url = Url::parse(url).unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(port)).unwrap();
    url.into()
}

/// A daemon's folder and port. Neither daemon will run as root, which lends them the `postgres` account.
struct Home {
    folder: TempDir,
    port: Port,
    user: Option<u32>,
}

impl Home {
    fn new() -> Self {
        let user = geteuid().is_root().then(|| {
            let id = std::process::Command::new("id").args(["-u", "postgres"]).output().unwrap();
            String::from_utf8(id.stdout).unwrap().trim().parse().unwrap()
        });
        let folder = tempfile::tempdir().unwrap();
        chown(&folder, user, None).unwrap();
        Self { folder, port: Port::reserve(), user }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn spawn(&self, program: &Path, arguments: &str) -> Child {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(&self.folder).stdout(Stdio::null()).stderr(log);
        self.user.map(|user| command.uid(user));
        command.spawn().unwrap()
    }

    async fn run(&self, program: &Path, arguments: &str) {
        let status = self.spawn(program, arguments).wait().await.unwrap();
        assert!(status.success(), "{}", self.log());
    }

    async fn serve(&self, program: &Path, arguments: &str, url: &str) -> Daemon {
        let mut daemon = Daemon(self.spawn(program, arguments));
        // PgBouncer refuses a connection that sets the float digits.
        let target = url.parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
        eventually("the database answers", async || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", self.log());
            target.connect().await.ok()
        })
        .await;
        daemon
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }
}

struct Daemon(Child);

impl Daemon {
    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, signal).unwrap();
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Unlike SIGKILL, this lets Postgres end its own processes and free its shared memory.
        self.signal(Signal::QUIT);
        while matches!(self.0.try_wait(), Ok(None)) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

pub struct Postgres {
    daemon: Option<Daemon>,
    program: PathBuf,
    home: Home,
}

impl Postgres {
    /// Not yet started. Without `initdb`, the test is left out.
    pub async fn create() -> Option<Self> {
        let (initdb, home) = (needs("initdb")?.canonicalize().unwrap(), Home::new());
        home.run(&initdb, "-D data -U postgres -A trust -E UTF8 --locale C --no-sync").await;
        Some(Self { daemon: None, program: initdb.with_file_name("postgres"), home })
    }

    /// Makes a self-signed certificate for 127.0.0.1, with its key beside it.
    pub async fn certificate(&self, openssl: &Path, name: &str) -> PathBuf {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.crt -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        self.home.run(openssl, &arguments).await;
        self.home.path(&format!("{name}.crt"))
    }

    /// From its next start it takes only TLS connections, with the certificate of this name.
    pub fn require_tls(&self, name: &str) {
        let settings = format!("ssl = on\nssl_cert_file = '../{name}.crt'\nssl_key_file = '../{name}.key'\n");
        fs::write(self.home.path("data/postgresql.auto.conf"), settings).unwrap();
        fs::write(self.home.path("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust\n").unwrap();
    }

    pub async fn start(&mut self) -> Engine {
        let port = self.home.port.number();
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres");
        // The machine never fails here, so what Postgres has written needs no syncing to outlive it.
        let arguments = format!("-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off");
        self.daemon = Some(self.home.serve(&self.program, &arguments, &url).await);
        Engine::Postgres(url)
    }

    /// Makes a replica that has all that is committed so far, and gets nothing more.
    pub async fn replicate(&self) {
        let source = format!("-h 127.0.0.1 -p {} -U postgres", self.home.port.number());
        let arguments = format!("{source} -D replica --checkpoint fast --no-sync");
        self.home.run(&self.program.with_file_name("pg_basebackup"), &arguments).await;
        fs::write(self.home.path("replica/standby.signal"), "").unwrap();
        chown(self.home.path("replica/standby.signal"), self.home.user, None).unwrap();
    }

    /// The replica as a server of its own, not yet started.
    pub fn split_off_replica(&self) -> Self {
        let home = Home::new();
        fs::rename(self.home.path("replica"), home.path("data")).unwrap();
        Self { daemon: None, program: self.program.clone(), home }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.home.port.number())
    }

    pub async fn promote(&self) {
        self.home.run(&self.program.with_file_name("pg_ctl"), "promote -D data --wait").await;
    }

    /// Crashes, and promotes the replica at the same address.
    pub async fn fail_over(&mut self) {
        self.stop(Signal::QUIT).await;
        fs::rename(self.home.path("data"), self.home.path(&unique())).unwrap();
        fs::rename(self.home.path("replica"), self.home.path("data")).unwrap();
        self.start().await;
        self.promote().await;
    }

    /// SIGINT is an orderly stop. After SIGQUIT it has to recover, as from a crash.
    pub async fn stop(&mut self, signal: Signal) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.signal(signal);
        with_timeout("Postgres to stop", daemon.0.wait()).await.unwrap();
    }
}

/// PgBouncer in transaction mode, with fewer server connections than a node has clients.
pub struct Pooler {
    pub url: String,
    daemon: Daemon,
    _home: Home,
}

impl Pooler {
    pub async fn before(database: &Database) -> Option<Self> {
        let (program, home, target) = (needs("pgbouncer")?, Home::new(), Url::parse(&database.url).unwrap());
        let (host, port, user) = (target.host_str().unwrap(), target.port().unwrap_or(5432), target.username());
        let password = target.password().map(|password| format!("password={password}")).unwrap_or_default();
        let settings = format!(
            "[databases]\n* = host={host} port={port} user={user} {password}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 3\n",
            home.port.number()
        );
        fs::write(home.path("pgbouncer.ini"), settings).unwrap();
        fs::set_permissions(home.path("pgbouncer.ini"), PermissionsExt::from_mode(0o644)).unwrap();
        let url = through(home.port.number(), &database.url);
        Some(Self { daemon: home.serve(&program, "pgbouncer.ini", &url).await, url, _home: home })
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // It ignores SIGQUIT if the tests were started in the background.
        self.daemon.signal(Signal::KILL);
    }
}
