//! Confines a command with bubblewrap.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::DEFAULT_PATH;
use crate::{
    base::OptionFault,
    files::{BackendOptions, backend::Root, mount::existing_directory},
};

const DEFAULT_MAX_MEMORY_MB: u32 = 2_048;
const MAX_PROCESSES: u32 = 512;

/// What programs need in order to run. Most of `/etc` is left out, since secrets are kept there.
const SYSTEM: [&str; 16] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
];
const NETWORK: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];

pub(super) struct Sandbox {
    bwrap: PathBuf,
    network: bool,
    read_only: bool,
    max_memory_mb: u32,
    mounts: Vec<PathBuf>,
}

impl Sandbox {
    /// Runs one command, so that a host on which bubblewrap cannot work is found at start-up.
    pub fn new(options: &BackendOptions, config_dir: &Path) -> Result<Self, OptionFault> {
        let max_memory_mb = options.max_memory_mb.unwrap_or(DEFAULT_MAX_MEMORY_MB);
        if max_memory_mb < 16 {
            return Err(OptionFault::new("max_memory_mb", "a shell needs at least 16"));
        }
        let mounts = options.mounts.iter().flatten().enumerate().map(|(at, path)| {
            existing_directory(&config_dir.join(path)).map_err(|fault| OptionFault::new(at, fault).under("mounts"))
        });
        let missing = "a `sandbox` backend needs bubblewrap 0.8 or later, and `bwrap` is not on the PATH";
        let sandbox = Self {
            mounts: mounts.collect::<Result<_, _>>()?,
            bwrap: find_program("bwrap").ok_or_else(|| OptionFault::new("type", missing))?,
            network: options.network.unwrap_or(false),
            read_only: options.read_only,
            max_memory_mb,
        };
        let cause = match sandbox.command(None, "true").stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => return Ok(sandbox),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(cause) => cause.to_string(),
        };
        let needs = "it takes version 0.8 or later, and user namespaces";
        Err(OptionFault::new("type", format!("bubblewrap cannot make a sandbox on this host ({needs}): {cause}")))
    }

    pub fn sees(&self, directory: &Path) -> bool {
        self.mounts.iter().any(|mount| directory.starts_with(mount))
    }

    pub fn notes(&self) -> &'static str {
        match self.network {
            true => " They run in a sandbox, and only that directory is kept between them.",
            false => " They run in a sandbox with no network, and only that directory is kept between them.",
        }
    }

    pub fn command(&self, workspace: Option<&Path>, script: &str) -> Command {
        let mut bwrap = Command::new(&self.bwrap);
        // Commands can read bubblewrap's own environment in /proc, so it must not have the server's.
        bwrap.env_clear().envs([("PATH", DEFAULT_PATH), ("HOME", Root::WORKSPACE), ("LANG", "C.UTF-8")]);
        bwrap.args(["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]);
        bwrap.args(["--die-with-parent", "--new-session", "--hostname", "sandbox"]);
        bwrap.args(self.network.then_some("--share-net"));
        for path in SYSTEM.iter().chain(NETWORK.iter().filter(|_| self.network)) {
            bwrap.args(["--ro-bind-try", path, path]);
        }
        bwrap.args(["--proc", "/proc", "--dev", "/dev"]);
        let memory_bytes = (u64::from(self.max_memory_mb) << 20).to_string();
        for path in ["/tmp", "/dev/shm"] {
            bwrap.args(["--size", &memory_bytes, "--tmpfs", path]);
        }
        for path in &self.mounts {
            bwrap.arg("--ro-bind").args([path, path]);
        }
        if let Some(workspace) = workspace {
            bwrap.arg(if self.read_only { "--ro-bind" } else { "--bind" }).arg(workspace).arg(Root::WORKSPACE);
            bwrap.args(["--chdir", Root::WORKSPACE]);
        }
        // `/` and `/dev` are memory without a limit. Through `/proc/sys`, the commands of a server
        // that runs as root could change the kernel's settings without any capability.
        for path in ["/proc", "/dev", "/"] {
            bwrap.args(["--remount-ro", path]);
        }
        bwrap.args(["--", "/bin/sh", "-c", &self.limits(), "sh", script]);
        bwrap
    }

    /// Sets hard limits, which the command cannot raise, and then becomes the command. The limit is
    /// on data and not on address space, of which Node, Go and Java reserve far more than they use.
    /// Bash calls the limit on processes `-u`, and dash `-p`.
    fn limits(&self) -> String {
        let kilobytes = u64::from(self.max_memory_mb) << 10;
        format!(
            "ulimit -c 0 && ulimit -d {kilobytes} || exit 125; \
             {{ ulimit -u {MAX_PROCESSES} || ulimit -p {MAX_PROCESSES}; }} 2>/dev/null; \
             exec /bin/sh -c -- \"$1\""
        )
    }
}

fn find_program(name: &str) -> Option<PathBuf> {
    let directories = std::env::var_os("PATH")?;
    std::env::split_paths(&directories)
        .map(|directory| directory.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}
