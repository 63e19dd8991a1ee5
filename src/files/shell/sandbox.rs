//! Confines a command with bubblewrap.

use std::{
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use super::{
    DEFAULT_PATH,
    layout::Layout,
    network::{self, AllowList, Proxy, bridge},
};
use crate::{
    base::{OptionFault, find_program, helper_program},
    files::{BackendOptions, backend::Root, options},
};

const DEFAULT_MAX_MEMORY_MB: u32 = 2_048;
const MAX_PROCESSES: u32 = 512;

pub(super) struct Sandbox {
    bwrap: PathBuf,
    pub layout: Layout,
    network: Network,
    read_only: bool,
    max_memory_mb: u32,
}

enum Network {
    None,
    Shared,
    Proxied { allow: Arc<AllowList>, helper: PathBuf },
}

impl Network {
    fn new(option: Option<&options::Network>) -> Result<Self, OptionFault> {
        Ok(match option {
            None | Some(options::Network::Shared(false)) => Self::None,
            Some(options::Network::Shared(true)) => Self::Shared,
            Some(options::Network::Proxied { allow }) => {
                let missing = "a program that does not call `run_cli` needs `harnessd` on the PATH for an allow-list";
                let helper = helper_program().ok_or_else(|| OptionFault::new("network", missing))?;
                Self::Proxied { allow: AllowList::new(allow)?.into(), helper }
            }
        })
    }
}

impl Sandbox {
    /// Runs one command, so that a host on which bubblewrap cannot work is found at start-up.
    pub fn new(options: &BackendOptions, config_dir: &Path) -> Result<Self, OptionFault> {
        let max_memory_mb = options.max_memory_mb.unwrap_or(DEFAULT_MAX_MEMORY_MB);
        if max_memory_mb < 16 {
            return Err(OptionFault::new("max_memory_mb", "a shell needs at least 16"));
        }
        let network = Network::new(options.network.as_ref())?;
        let missing = "a `sandbox` backend needs bubblewrap 0.8 or later, and `bwrap` is not on the PATH";
        let sandbox = Self {
            layout: Layout::new(options, config_dir, matches!(network, Network::Shared))?,
            bwrap: find_program("bwrap").ok_or_else(|| OptionFault::new("type", missing))?,
            network,
            read_only: options.read_only,
            max_memory_mb,
        };
        let cause = match sandbox.command(None, None, "true").stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => return Ok(sandbox),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(cause) => cause.to_string(),
        };
        if cause.contains("Read-only file system") {
            let rule = "a mount that lies in a directory of the host or the image, such as `/usr`, must exist there";
            return Err(OptionFault::new("mounts", format!("{rule}: {cause}")));
        }
        let image = if options.rootfs.is_some() { ", and a `rootfs` that has `/bin/sh`" } else { "" };
        let needs = format!("it takes version 0.8 or later, and user namespaces{image}");
        Err(OptionFault::new("type", format!("bubblewrap cannot make a sandbox on this host ({needs}): {cause}")))
    }

    pub fn notes(&self) -> String {
        let network = match &self.network {
            Network::None => " with no network".to_owned(),
            Network::Shared => String::new(),
            Network::Proxied { allow, .. } => {
                format!(" that reaches only these hosts, through an HTTP proxy: {}", allow.entries.join(", "))
            }
        };
        format!(" They run in a sandbox{network}, and only that directory is kept between them.")
    }

    /// For one command, if there is an allow-list.
    pub fn start_proxy(&self) -> io::Result<Option<Proxy>> {
        let Network::Proxied { allow, .. } = &self.network else { return Ok(None) };
        Proxy::start(allow.clone()).map(Some)
    }

    pub fn command(&self, workspace: Option<&Path>, proxy: Option<&Proxy>, script: &str) -> Command {
        let mut bwrap = Command::new(&self.bwrap);
        // Commands can read bubblewrap's own environment in /proc, so it must not have the server's.
        bwrap.env_clear().envs([("PATH", DEFAULT_PATH), ("HOME", Root::WORKSPACE), ("LANG", "C.UTF-8")]);
        if let Network::Proxied { allow, helper } = &self.network {
            bridge::add_arguments(&mut bwrap, helper, &proxy.map(Proxy::socket).unwrap_or_default());
            bwrap.envs(network::environment(allow)).arg(&self.bwrap);
        }
        bwrap.args(["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]);
        bwrap.args(["--die-with-parent", "--new-session", "--hostname", "sandbox"]);
        // With an allow-list, what it shares is the helper's network.
        bwrap.args((!matches!(self.network, Network::None)).then_some("--share-net"));
        bwrap.args(&self.layout.system).args(["--proc", "/proc", "--dev", "/dev"]);
        let memory_bytes = (u64::from(self.max_memory_mb) << 20).to_string();
        for path in ["/tmp", "/dev/shm"] {
            bwrap.args(["--size", &memory_bytes, "--tmpfs", path]);
        }
        for (source, target) in &self.layout.mounts {
            bwrap.arg("--ro-bind").args([source, target]);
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
