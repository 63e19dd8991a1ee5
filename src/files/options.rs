//! `backend:` in an agent's config.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::Owner;

/// Where an agent's files live.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct BackendOptions {
    /// Default: `state`.
    #[serde(rename = "type")]
    pub kind: BackendKind,
    /// Other backends, by the directory that they appear as. The longest prefix wins. A route cannot have `routes` or
    /// `artifacts_root`. Files under a `state` route keep their whole paths in `files`.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub routes: IndexMap<String, BackendOptions>,
    /// The parent of `large_tool_results` and `conversation_history`. Default: `/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifacts_root: Option<String>,
    /// Refuse every change, including those of a sandbox's commands. `local_shell` cannot have it. Default: false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// The largest file that the model may write or read as media, and that `grep` looks into. If it is set, it bounds
    /// uploads too. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_file_size_mb: Option<f64>,
    /// `state`: how many files a thread may hold. Default: 10,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_files: Option<usize>,
    /// `store`, required: the namespace of the items. A part has letters, digits and `-_.@+:~`, and may hold `{user}`,
    /// `{tenant}`, `{agent}`, `{assistant_id}`, `{thread_id}`, `{run_id}`, `{claims.NAME}` or `{context.FIELD}`, which
    /// the run must have. Dots and other characters in a value are percent-encoded, as in `ada@example%2Ecom`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Vec<String>>,
    /// `store`: with `true` all users see the same files, and with `tenant` those of one tenant do. Default: false, so
    /// each user has their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Shared::schema")]
    pub shared: Option<Shared>,
    /// `filesystem` and `local_shell`, required: the existing directory that is `/`, relative to the config file.
    /// `sandbox`: where the workspaces are kept, a plain one in `USER/THREAD_ID`. Default: `.harnessd/workspaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_dir: Option<PathBuf>,
    /// `local_shell` and `sandbox`: seconds that a command may take. A call can ask for up to 3,600. Default: 120.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<f64>,
    /// `local_shell` and `sandbox`: how much of a command's output is kept, from its start and its end. Default:
    /// 100,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_bytes: Option<usize>,
    /// `local_shell` and `sandbox`: environment variables for commands. The model can read them. Default: none.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "names_only")]
    #[schemars(with = "Option<IndexMap<String, String>>")]
    pub env: Option<IndexMap<String, String>>,
    /// `local_shell`: commands also get the server's environment, secrets included. Otherwise they get only `env` and
    /// a standard `PATH`. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherit_env: Option<bool>,
    /// `sandbox`: `true` shares the host's network with commands, and `allow` lets them reach some hosts. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// `sandbox`: the memory that each process may take, not counting shared mappings. It is also the size of `/tmp`
    /// and of `/dev/shm`. Default: 2,048.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_memory_mb: Option<u32>,
    /// `sandbox`: further host directories that commands may read. One without a `target` keeps its path. Default:
    /// none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<Vec<HostDirectory>>,
    /// `sandbox`: an unpacked image with `/bin/sh`, such as `docker export` makes, which commands get read-only instead
    /// of the host's programs. Put the image's `PATH` and other variables in `env`. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rootfs: Option<PathBuf>,
    /// `sandbox`: a command that runs before the first one in a new or rebuilt workspace, and again if its text
    /// changes, so it must be safe to repeat. It has ten minutes, or `timeout` if that is longer. If it fails, so does
    /// the call, and the next call tries again. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// `sandbox`: the workspace is stored with its thread, and follows it to any node. Changing this moves no files, so
    /// download them first. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub durable: Option<bool>,
    /// With `durable`: what is not stored, as patterns of a `.gitignore` file, without `!`. A match is dropped even if
    /// git tracks it, but what is already stored stays. Default: nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude: Option<Vec<String>>,
    /// With `durable`: how much a workspace may hold, beside what is excluded. Default: 1,024.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size_mb: Option<f64>,
    /// A `filesystem` route that is `read_only`: a sandbox's commands see it at the route's path. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount: Option<bool>,
    /// `filesystem`, `local_shell` and a shared `store`: clients reach it through a thread's file routes. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expose: Option<bool>,
    /// `custom`, required: the name that a Rust program registered its backend under. That backend must keep users and
    /// threads apart itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// What a sandbox's commands can reach.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "write `true`, `false` or `{allow: [HOST, ...]}`")]
#[schemars(inline)]
pub(crate) enum Network {
    /// All that the server can reach, or nothing.
    Shared(bool),
    /// Some hosts, through a proxy.
    Proxied {
        /// Each is a name, `*.` and a domain, an address or a range. All but a range may have a port, and without one
        /// any port is allowed. A name that leads to a loopback, private or link-local address is refused unless that
        /// address is listed too, but `localhost` allows the host's loopback.
        allow: Vec<String>,
    },
}

/// A directory of the host that a sandbox's commands may read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "write a directory, or `{source: DIRECTORY, target: /PATH}`")]
#[schemars(inline)]
pub(crate) enum HostDirectory {
    /// At the path that it has on the host.
    InPlace(PathBuf),
    /// At another.
    Moved {
        /// The directory on the host.
        source: PathBuf,
        /// Where commands see it, outside `/workspace`. Inside a directory of the image or the host, such as `/usr`, it
        /// must already exist.
        target: String,
    },
}

/// The values may be secrets, and what is serialized is shown and fingerprinted.
fn names_only<S: serde::Serializer>(env: &Option<IndexMap<String, String>>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(env.iter().flatten().map(|(name, _)| (name, "[hidden]")))
}

/// The kinds of backend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BackendKind {
    /// The `files` of the thread's state.
    #[default]
    State,
    /// Store items, which all of a user's threads share.
    Store,
    /// A directory on disk.
    Filesystem,
    /// A directory on disk, and a shell on the host with no isolation.
    LocalShell,
    /// A workspace for each thread, and a shell confined by bubblewrap.
    Sandbox,
    /// A backend written in Rust.
    Custom,
}

impl BackendKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::State => "state",
            Self::Store => "store",
            Self::Filesystem => "filesystem",
            Self::LocalShell => "local_shell",
            Self::Sandbox => "sandbox",
            Self::Custom => "custom",
        }
    }

    pub fn has_shell(self) -> bool {
        matches!(self, Self::LocalShell | Self::Sandbox)
    }
}

/// Who sees the same files of a `store` backend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "Value", into = "Value")]
pub(crate) enum Shared {
    #[default]
    No,
    InTenant,
    ByAll,
}

impl Shared {
    fn schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [{ "type": "boolean" }, { "const": "tenant" }, { "type": "null" }] })
    }
}

impl TryFrom<Value> for Shared {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        // As anywhere in a config, a boolean may be in quotes.
        match (value.as_bool(), value.as_str().map(str::trim)) {
            (Some(true), _) | (_, Some("true" | "True" | "TRUE")) => Ok(Self::ByAll),
            (Some(false), _) | (_, Some("false" | "False" | "FALSE")) => Ok(Self::No),
            (_, Some("tenant")) => Ok(Self::InTenant),
            _ => Err("it must be `false`, `true` or `tenant`"),
        }
    }
}

impl From<Shared> for Value {
    fn from(shared: Shared) -> Self {
        match shared {
            Shared::No => false.into(),
            Shared::InTenant => "tenant".into(),
            Shared::ByAll => true.into(),
        }
    }
}

impl Shared {
    /// Whose items a store backend has for this owner's runs.
    pub fn owner_for(self, owner: &Owner) -> Owner {
        match self {
            Self::No => owner.clone(),
            Self::InTenant => Owner::shared_within(owner.tenant().as_ref()),
            Self::ByAll => Owner::shared(),
        }
    }
}
