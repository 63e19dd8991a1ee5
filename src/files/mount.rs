//! Turns a backend's options into backends, each at the directory that it appears as.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    BackendKind, BackendOptions, FileBackend, FilePath,
    backend::{Backend, Custom, Disk, Root, State, Store},
    durable::Durable,
    options::Shared,
};
use crate::base::OptionFault;

const DEFAULT_MAX_FILE_MB: f64 = 10.0;
const DEFAULT_MAX_FILES: usize = 10_000;
const DEFAULT_WORKSPACES: &str = ".harnessd/workspaces";

/// The backends that a Rust program has registered, by name.
pub(crate) type CustomBackends = HashMap<String, Arc<dyn FileBackend>>;

#[derive(Clone)]
pub(super) struct Mount {
    pub at: FilePath,
    /// What is stripped from a path on the way in. The state keeps whole paths, so that `files`
    /// shows what the model sees and two routes to it cannot name one file twice.
    pub base: FilePath,
    pub backend: Arc<dyn Backend>,
    pub disk: Option<Root>,
    pub read_only: bool,
    pub max_file_bytes: u64,
    /// Set for the state only.
    pub max_files: Option<usize>,
    /// The largest file that a client may put here, if the config says.
    pub max_upload_bytes: Option<u64>,
    /// Whether clients reach it through a thread's file routes.
    pub is_exposed: bool,
    /// Whether its files are neither in the database nor one thread's alone.
    pub is_external: bool,
    /// Whether a sandbox's commands can read it at `at`.
    pub is_mounted: bool,
}

impl Mount {
    pub fn state() -> Self {
        Self {
            at: FilePath::root(),
            base: FilePath::root(),
            backend: Arc::new(State),
            disk: None,
            read_only: false,
            max_file_bytes: bytes(DEFAULT_MAX_FILE_MB),
            max_files: Some(DEFAULT_MAX_FILES),
            max_upload_bytes: None,
            is_exposed: true,
            is_external: false,
            is_mounted: false,
        }
    }

    pub fn new(
        at: FilePath,
        options: &BackendOptions,
        config_dir: &Path,
        custom: &CustomBackends,
    ) -> Result<Self, OptionFault> {
        check_fields(options)?;
        let megabytes = options.max_file_size_mb.unwrap_or(DEFAULT_MAX_FILE_MB);
        if bytes(megabytes) == 0 {
            return Err(OptionFault::new("max_file_size_mb", "it must be more than 0"));
        }
        let mut disk = None;
        let backend: Arc<dyn Backend> = match options.kind {
            BackendKind::State => Arc::new(State),
            BackendKind::Store => {
                let namespace = options.namespace.as_deref().unwrap_or_default();
                Arc::new(Store::new(namespace, options.shared.unwrap_or_default())?)
            }
            BackendKind::Filesystem | BackendKind::LocalShell | BackendKind::Sandbox => {
                Arc::new(Disk::new(disk.insert(root(options, config_dir)?).clone()))
            }
            BackendKind::Custom => Arc::new(Custom(registered(options, custom)?)),
        };
        let is_state = options.kind == BackendKind::State;
        Ok(Self {
            base: if is_state { FilePath::root() } else { at.clone() },
            at,
            backend,
            disk,
            read_only: options.read_only,
            max_file_bytes: bytes(megabytes),
            max_files: is_state.then(|| options.max_files.unwrap_or(DEFAULT_MAX_FILES)),
            max_upload_bytes: options.max_file_size_mb.map(bytes),
            is_exposed: options.expose.unwrap_or(!is_common_to_users(options)),
            is_external: matches!(
                options.kind,
                BackendKind::Filesystem | BackendKind::LocalShell | BackendKind::Custom
            ),
            is_mounted: options.mount == Some(true),
        })
    }

    /// The backend's name for a path that lies in this mount.
    pub fn inner(&self, path: &FilePath) -> FilePath {
        path.strip(&self.base).unwrap_or_else(FilePath::root)
    }
}

fn is_common_to_users(options: &BackendOptions) -> bool {
    matches!(options.kind, BackendKind::Filesystem | BackendKind::LocalShell)
        || options.shared.unwrap_or_default() != Shared::No
}

pub(super) fn bytes(megabytes: f64) -> u64 {
    (megabytes * f64::from(1 << 20)) as u64
}

/// An option that would be ignored is a fault: `network: false` on a `local_shell` must not look safe.
fn check_fields(options: &BackendOptions) -> Result<(), OptionFault> {
    use BackendKind::*;
    let fields: [(&str, bool, &[BackendKind]); 20] = [
        ("read_only", options.read_only, &[State, Store, Filesystem, Sandbox, Custom]),
        ("max_files", options.max_files.is_some(), &[State]),
        ("namespace", options.namespace.is_some(), &[Store]),
        ("shared", options.shared.is_some(), &[Store]),
        ("root_dir", options.root_dir.is_some(), &[Filesystem, LocalShell, Sandbox]),
        ("timeout", options.timeout.is_some(), &[LocalShell, Sandbox]),
        ("max_output_bytes", options.max_output_bytes.is_some(), &[LocalShell, Sandbox]),
        ("env", options.env.is_some(), &[LocalShell, Sandbox]),
        ("inherit_env", options.inherit_env.is_some(), &[LocalShell]),
        ("network", options.network.is_some(), &[Sandbox]),
        ("max_memory_mb", options.max_memory_mb.is_some(), &[Sandbox]),
        ("mounts", options.mounts.is_some(), &[Sandbox]),
        ("rootfs", options.rootfs.is_some(), &[Sandbox]),
        ("setup", options.setup.is_some(), &[Sandbox]),
        ("durable", options.durable.is_some(), &[Sandbox]),
        ("exclude", options.exclude.is_some(), &[Sandbox]),
        ("max_size_mb", options.max_size_mb.is_some(), &[Sandbox]),
        ("mount", options.mount.is_some(), &[Filesystem]),
        ("expose", options.expose.is_some(), &[Store, Filesystem, LocalShell]),
        ("name", options.name.is_some(), &[Custom]),
    ];
    match fields.into_iter().find(|(_, given, kinds)| *given && !kinds.contains(&options.kind)) {
        Some((field, _, kinds)) => {
            let kinds: Vec<_> = kinds.iter().map(|kind| format!("`{}`", kind.name())).collect();
            let message =
                format!("a `{}` backend has no `{field}`; it is for {}", options.kind.name(), kinds.join(", "));
            Err(OptionFault::new(field, message))
        }
        None => check_combinations(options),
    }
}

fn check_combinations(options: &BackendOptions) -> Result<(), OptionFault> {
    let is_durable = options.durable == Some(true);
    let (field, message) = if options.exclude.is_some() && !is_durable {
        ("exclude", "this is for a workspace that has `durable: true`")
    } else if options.max_size_mb.is_some() && !is_durable {
        ("max_size_mb", "this is for a workspace that has `durable: true`")
    } else if options.setup.is_some() && options.read_only {
        ("setup", "it could change nothing in a workspace that is `read_only`")
    } else if options.mount == Some(true) && !options.read_only {
        ("mount", "only a route that is `read_only` can be mounted")
    } else {
        return Ok(());
    };
    Err(OptionFault::new(field, message))
}

fn root(options: &BackendOptions, config_dir: &Path) -> Result<Root, OptionFault> {
    let fault = |message: String| OptionFault::new("root_dir", message);
    match (&options.root_dir, options.kind) {
        (directory, BackendKind::Sandbox) => {
            let directory = config_dir.join(directory.as_deref().unwrap_or(Path::new(DEFAULT_WORKSPACES)));
            let directory = std::path::absolute(directory).map_err(|cause| fault(cause.to_string()))?;
            Ok(match options.durable {
                Some(true) => Root::Durable(Durable::new(directory, options)?.into()),
                _ => Root::Workspaces(directory),
            })
        }
        (Some(directory), _) => existing_directory(&config_dir.join(directory)).map(Root::Fixed).map_err(fault),
        (None, kind) => Err(fault(format!("a `{}` backend needs a `root_dir`", kind.name()))),
    }
}

/// An absolute path without `..`. If the directory itself is a link it stays one, so that a
/// deployment can point it at a new checkout.
pub(super) fn existing_directory(path: &Path) -> Result<PathBuf, String> {
    let absolute = std::fs::read_dir(path).and_then(|_| std::path::absolute(path)).and_then(|path| {
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) => Ok(parent.canonicalize()?.join(name)),
            None => path.canonicalize(),
        }
    });
    absolute.map_err(|cause| format!("the directory `{}` cannot be read: {cause}", path.display()))
}

fn registered(options: &BackendOptions, custom: &CustomBackends) -> Result<Arc<dyn FileBackend>, OptionFault> {
    let name = options.name.as_ref().ok_or_else(|| OptionFault::new("name", "a `custom` backend needs a `name`"))?;
    let unknown = || OptionFault::new("name", format!("this program has registered no file backend named `{name}`"));
    custom.get(name).cloned().ok_or_else(unknown)
}
