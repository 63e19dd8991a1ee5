//! A tool that runs one program, without a shell.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Seconds, Secret};

/// The program. It reads the arguments as JSON on its standard input, and its output is the result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CommandOptions {
    /// The program and its arguments. After the program, `{name}` stands for an argument of the
    /// call or a variable of the run, as in an HTTP tool.
    pub argv: Vec<Secret>,
    /// Its environment, beside `HOME`, `LANG`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`. Values may use braces.
    #[serde(default)]
    pub env: IndexMap<String, Secret>,
    /// Where it runs. Default: the folder of the config file.
    pub cwd: Option<PathBuf>,
    /// Seconds until it is killed, with all that it started. Default: 120.
    pub timeout: Option<Seconds>,
    /// Each of its two outputs is cut after this many bytes. Default: 10 MiB.
    pub max_output_bytes: Option<usize>,
}
