//! Programs want their proxy on a TCP port, and a sandbox has no network to the server. So a helper listens on loopback in
//! a network of its own, passes each connection to the proxy's Unix socket, and starts the sandbox in that network.
//!
//! The helper is this program. It stays outside the sandbox, so it needs nothing of a `rootfs`.

use std::{
    ffi::OsString,
    io,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream, UnixStream},
    task::JoinSet,
};

use super::MAX_CONNECTIONS;
use crate::files::shell::exit_code;

/// The first argument that makes this program the helper.
const ARGUMENT: &str = "--as-sandbox-bridge";

/// Nothing else is in the helper's network when it starts, so the port is free.
pub(in crate::files::shell) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 18_123);

/// Call it first in `main`. If this process was started as the helper, it does that work, and gives its exit code.
pub(crate) fn run_if_asked() -> Option<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let [_, first, socket, program, rest @ ..] = &arguments[..] else { return None };
    (first == ARGUMENT).then(|| match run(Path::new(socket), program, rest) {
        Ok(code) => ExitCode::from(code as u8),
        Err(cause) => {
            eprintln!("the sandbox's network could not be set up: {cause}");
            ExitCode::from(125)
        }
    })
}

/// Adds to an empty `bwrap` command all that comes before the program which is to run in the helper's network.
pub(in crate::files::shell) fn add_arguments(bwrap: &mut Command, helper: &Path, socket: &Path) {
    bwrap.args(["--dev-bind", "/", "/", "--unshare-user", "--unshare-net", "--die-with-parent", "--"]);
    bwrap.arg(helper).arg(ARGUMENT).arg(socket);
}

fn run(socket: &Path, program: &OsString, arguments: &[OsString]) -> io::Result<i32> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind(ADDRESS).await?;
        let mut sandbox = tokio::process::Command::new(program).args(arguments).spawn()?;
        tokio::spawn(accept(listener, socket.to_owned()));
        sandbox.wait().await.map(exit_code)
    })
}

async fn accept(listener: TcpListener, socket: PathBuf) -> io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        connections.spawn(pass_on(listener.accept().await?.0, socket.clone()));
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
    }
}

async fn pass_on(mut client: TcpStream, socket: PathBuf) -> io::Result<()> {
    client.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut UnixStream::connect(socket).await?).await.map(drop)
}
