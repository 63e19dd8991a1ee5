//! Server processes, and all that a test sets up around them.

use std::{
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Api, Database, Engine, Mock, unique, with_timeout};

/// Two agents for tests that need nothing special: `guarded` asks before `record`.
pub const AGENTS: &str = "
agents:
  basic: {model: 'mock:plain', tools: [record, blob, fail]}
  claude: {model: 'mock-anthropic:claude-sonnet-4-6', tools: [record, blob, fail]}
  guarded: {model: 'mock:plain', tools: [record, blob, fail], interrupt_on: {record: true}}
";

/// A mock model, a database and a config folder, from which any number of nodes can be started.
pub struct Site {
    pub mock: Mock,
    pub database: Database,
    /// Each node's working directory. The config is in `config/` below it.
    pub folder: TempDir,
    /// Nodes get no variables but these and `PATH`.
    pub env: Vec<(String, String)>,
}

impl Site {
    /// The config is `yaml` together with `shared.yaml`.
    pub async fn new(engine: Engine, yaml: &str) -> Self {
        let (mock, folder) = (Mock::start().await, tempfile::tempdir().unwrap());
        let site = Self {
            env: vec![("MOCK_URL".into(), mock.url.clone())],
            database: Database::new(engine).await,
            mock,
            folder,
        };
        site.write("config/shared.yaml", &include_str!("shared.yaml").replace("${MOCK_URL}", &site.mock.url));
        site.configure(yaml);
        site
    }

    /// Replaces the test's own config, for nodes started from now on.
    pub fn configure(&self, yaml: &str) {
        self.write("config/test.yaml", &yaml.replace("${MOCK_URL}", &self.mock.url));
    }

    pub fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// `harnessd`, with this site's config and database in its environment.
    pub fn command(&self) -> Command {
        let mut command = harnessd(self.folder.path());
        command
            .env("HARNESSD_CONFIG", "config")
            .env("HARNESSD_DATABASE_URL", &self.database.url)
            .envs(self.env.clone());
        command
    }

    pub async fn node(&self) -> Node {
        Node::start(self.command().args(["serve", "--listen", "127.0.0.1:0"])).await
    }

    /// A server inside the test's own process, which is the only way to give it Rust extensions.
    pub async fn embedded(&self, extensions: &harnessd::Extensions) -> Api {
        let options = harnessd::ServeOptions::default().listen("127.0.0.1:0").database_url(&self.database.url);
        let server =
            harnessd::Server::start(options.config(self.folder.path().join("config")), extensions).await.unwrap();
        let api = Api::new(format!("http://{}", server.address()));
        tokio::spawn(server.serve_until(std::future::pending()));
        api
    }
}

/// The binary, in a folder, with an environment that has no keys and no settings. `TEST_BINARY` names another build
/// of it, such as an optimized one for a long chaos run.
pub fn harnessd(folder: &Path) -> Command {
    let mut command = Command::new(std::env::var_os("TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_harnessd").into()));
    command.current_dir(folder).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// What a command that must fail says.
pub async fn complaint(command: &mut Command) -> String {
    let output = with_timeout("the server to give up", command.output()).await.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// What a command printed: to standard output if it succeeded, or else to standard error.
pub async fn printed(command: &mut Command) -> Result<String, String> {
    let output = with_timeout("a command to end", command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// A server process. It is killed when dropped, and its log is printed if the test has failed.
pub struct Node {
    pub api: Api,
    process: Child,
    log: PathBuf,
}

impl Node {
    /// Starts a `serve` command and waits until it says where it listens.
    pub async fn start(command: &mut Command) -> Self {
        let log = command.as_std().get_current_dir().unwrap().join(unique()).with_extension("log");
        let mut process = command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let greeting = with_timeout("the server to start", lines.next_line()).await.unwrap();
        let greeting =
            greeting.unwrap_or_else(|| panic!("the server did not start:\n{}", fs::read_to_string(&log).unwrap()));
        Self { api: Api::new(greeting.split(' ').next_back().unwrap().into()), process, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    /// A measure of its memory in bytes, such as `VmRSS`. Only Linux tells, and elsewhere it is always zero.
    pub fn memory(&self, measure: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap_or_default();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(measure)?.split_whitespace().nth(1));
        kibibytes.map_or(0, |number| number.parse::<usize>().unwrap() << 10)
    }

    /// The ids of the processes that it has started, and has not yet waited for.
    pub fn children(&self) -> Vec<u32> {
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let status = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        all.filter(|pid| status(pid).contains(&format!("\nPPid:\t{}\n", self.pid()))).collect()
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.pid().cast_signed()).unwrap();
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            // Its other threads run on until the one that got the signal has had a turn.
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        }
    }

    /// Like `kill -9`.
    pub async fn kill(&mut self) {
        self.process.kill().await.unwrap();
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    pub async fn exited(&mut self) -> ExitStatus {
        with_timeout("the server to exit", self.process.wait()).await.unwrap()
    }
}

impl Deref for Node {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of the server at {} ---\n{}", self.api.url, self.log());
        }
    }
}

/// A site with one node. It derefs to that node's [`Api`].
pub struct Rig {
    pub node: Node,
    pub mock: Mock,
    pub site: Site,
}

impl Rig {
    pub async fn start(engine: Engine, yaml: &str) -> Self {
        Self::on(Site::new(engine, yaml).await).await
    }

    pub async fn on(site: Site) -> Self {
        Self { node: site.node().await, mock: site.mock.clone(), site }
    }

    /// Kills the server, and starts another on the same database.
    pub async fn restart(&mut self) {
        self.node.kill().await;
        self.node = self.site.node().await;
    }
}

impl Deref for Rig {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.node.api
    }
}
