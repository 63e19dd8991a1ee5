//! What the config can say about Python.

use std::{
    io::ErrorKind,
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use encoding_rs::UTF_8;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Launch;
use crate::base::{Decoded, Launcher, OptionFault, Seconds, Secret};

/// How Python tools and middleware are run. Relative paths start from the folder of the config file.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PythonOptions {
    /// Python 3.10 or later, with the packages that the code needs. Default: `python3`.
    pub interpreter: Option<String>,
    /// Folders to import from, before the installed packages. Default: that of the config file.
    pub path: Option<Vec<PathBuf>>,
    /// Where the code runs. Default: the folder of the config file.
    pub cwd: Option<PathBuf>,
    /// Its environment, beside `HOME`, `LANG`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`.
    pub env: IndexMap<String, Secret>,
    /// Variables that it gets from the server's environment, if they are set there.
    pub pass_env: Vec<String>,
    /// A `.env` file with further variables. It need not exist, and `env` and `pass_env` go over it.
    pub env_file: Option<PathBuf>,
    /// How many processes take calls. Calls share one only when all are busy. With `auth`, one owner leaves one to the
    /// others. Default: 4.
    pub hosts: Option<NonZeroUsize>,
    /// The memory that each process may take. Past it, the code gets `MemoryError`. Default: 4,096.
    pub max_memory_mb: Option<NonZeroU32>,
    /// Seconds for one call of a tool that sets no `timeout`. Default: 120.
    pub timeout: Option<Seconds>,
    /// Seconds to import all the code. Default: 120.
    pub start_timeout: Option<Seconds>,
}

impl PythonOptions {
    pub(super) fn launch(&self, folder: &Path) -> Result<Launch, OptionFault> {
        let from_file = self.env_file.as_ref().map(|file| read_env_file(&folder.join(file))).transpose();
        let mut env = from_file.map_err(|fault| OptionFault::new("env_file", fault))?.unwrap_or_default();
        env.extend(self.pass_env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?.into()))));
        env.extend(self.env.clone());
        let launcher = Launcher::new(self.interpreter.as_deref().unwrap_or("python3"), self.cwd.as_deref(), folder);
        Ok(Launch { launcher, env, log: |line| tracing::info!(line, "Python printed") })
    }

    pub(super) fn path(&self, folder: &Path) -> Result<Vec<String>, OptionFault> {
        let whole = |entry: &Path| match folder.join(entry).canonicalize() {
            Ok(path) => Ok(path.to_string_lossy().into_owned()),
            Err(cause) => {
                Err(OptionFault::new("path", format!("cannot open {}: {cause}", folder.join(entry).display())))
            }
        };
        self.path.as_deref().unwrap_or(&[".".into()]).iter().map(|entry| whole(entry)).collect()
    }

    pub(super) fn hosts(&self) -> usize {
        self.hosts.map_or(4, NonZeroUsize::get)
    }

    pub(super) fn max_memory_mb(&self) -> u32 {
        self.max_memory_mb.map_or(4096, NonZeroU32::get)
    }

    pub(super) fn start_timeout(&self) -> Duration {
        Seconds::or(self.start_timeout, 120)
    }
}

/// A file that is not there has no variables: it is seldom in git, and a server gets them in other ways.
pub(crate) fn read_env_file(file: &Path) -> Result<IndexMap<String, Secret>, String> {
    let bytes = match std::fs::read(file) {
        // Some projects have a virtual environment named `.env`.
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => Vec::new(),
        read => read.map_err(|cause| format!("cannot read {}: {cause}", file.display()))?,
    };
    let text = Decoded::new(&bytes, UTF_8).text;
    let variables = dotenvy::from_read_iter(text.as_bytes()).enumerate().map(|(index, variable)| match variable {
        Ok((name, value)) => Ok((name, value.into())),
        // The library's error repeats the line, which may hold a key.
        Err(_) => Err(format!(
            "entry {} of {} is not `NAME=value`; a value with spaces needs quotes",
            index + 1,
            file.display()
        )),
    });
    variables.collect()
}
