//! One tree made of a default backend and its routes.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use super::{
    BackendKind, BackendOptions, CustomBackends, Download, FileError, FilePath, Host, Listed, Listing, Shell, Upload,
    Walk,
    backend::{Closed, Disk, Overlay, Root, Stored},
    mount::Mount,
};
use crate::{
    base::{OptionFault, Owner, ThreadId},
    fairness::offload_if_large,
    thread::{FileData, Splice},
};

/// How often an edit is worked out again because the file changed on disk meanwhile.
const EDIT_ROUNDS: usize = 50;

/// All the files that an agent sees. The default is the state backend alone.
#[derive(Clone)]
pub(crate) struct Files {
    pub(super) default: Mount,
    /// Longest prefix first.
    routes: Vec<Mount>,
    artifacts_root: FilePath,
    shell: Option<Arc<Shell>>,
}

impl Default for Files {
    fn default() -> Self {
        Self { default: Mount::state(), routes: Vec::new(), artifacts_root: FilePath::root(), shell: None }
    }
}

/// Whose change it is. Limits hold the model back, but the harness must not lose text to them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    Model,
    Harness,
}

impl Files {
    pub fn new(options: &BackendOptions, config_dir: &Path, custom: &CustomBackends) -> Result<Self, Vec<OptionFault>> {
        let mut faults = Vec::new();
        let mut files =
            Self::without_routes(options, config_dir, custom).map_err(|fault| faults.push(fault)).unwrap_or_default();
        for (prefix, route) in &options.routes {
            match files.route(prefix, route, options.kind, config_dir, custom) {
                Ok(mount) => files.routes.push(mount),
                Err(fault) => faults.push(fault.under(prefix).under("routes")),
            }
        }
        files.routes.sort_by_key(|mount| std::cmp::Reverse(mount.at.len()));
        if let Some(root) = files.default.disk.clone().filter(|_| options.kind.has_shell()) {
            match Shell::new(root, options, config_dir) {
                Ok(shell) => files.shell = Some(shell.into()),
                Err(fault) => faults.push(fault),
            }
        }
        if faults.is_empty() { Ok(files) } else { Err(faults) }
    }

    fn without_routes(
        options: &BackendOptions,
        config_dir: &Path,
        custom: &CustomBackends,
    ) -> Result<Self, OptionFault> {
        let default = Mount::new(FilePath::root(), options, config_dir, custom)?;
        if options.mount.is_some() {
            return Err(OptionFault::new("mount", "this is for a route of a `sandbox`"));
        }
        let artifacts_root = FilePath::parse(options.artifacts_root.as_deref().unwrap_or_default());
        Ok(Self {
            shell: None,
            artifacts_root: artifacts_root.map_err(|fault| OptionFault::new("artifacts_root", fault.to_string()))?,
            routes: Vec::new(),
            default,
        })
    }

    fn route(
        &self,
        prefix: &str,
        options: &BackendOptions,
        default_kind: BackendKind,
        config_dir: &Path,
        custom: &CustomBackends,
    ) -> Result<Mount, OptionFault> {
        let fault = |message: String| OptionFault { field: Vec::new(), message };
        let at = FilePath::parse(prefix).map_err(|cause| fault(cause.to_string()))?;
        if self.mounts().any(|mount| mount.at == at) {
            Err(fault(format!("another backend is already at `{at}`")))
        } else if options.kind.has_shell() {
            Err(OptionFault::new("type", "commands always go to the default backend; use `filesystem` in a route"))
        } else if !options.routes.is_empty() {
            Err(OptionFault::new("routes", "routes do not nest; give the longer prefix beside this one"))
        } else if options.artifacts_root.is_some() {
            Err(OptionFault::new("artifacts_root", "only the default backend has an `artifacts_root`"))
        } else if options.mount == Some(true) && default_kind != BackendKind::Sandbox {
            Err(OptionFault::new("mount", "only a `sandbox` has commands that a route can be mounted for"))
        } else {
            Mount::new(at, options, config_dir, custom)
        }
    }

    fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.routes.iter().chain([&self.default])
    }

    pub(super) fn mount(&self, path: &FilePath) -> &Mount {
        self.routes.iter().find(|mount| mount.at.contains(path)).unwrap_or(&self.default)
    }

    pub(super) fn is_or_holds_a_mount(&self, path: &FilePath) -> bool {
        self.mounts().any(|mount| path.contains(&mount.at))
    }

    /// Where the routes are that a sandbox's commands can read.
    pub(super) fn mounted_routes(&self) -> impl Iterator<Item = &FilePath> {
        self.routes.iter().filter(|route| route.is_mounted).map(|route| &route.at)
    }

    pub fn shell(&self) -> Option<&Arc<Shell>> {
        self.shell.as_ref()
    }

    pub(super) fn shell_reaches(&self, path: &FilePath) -> bool {
        self.shell.is_some() && self.mount(path).at.is_root()
    }

    /// The same tree as clients reach it: without what is not exposed, and with a durable workspace as it is stored.
    pub(super) fn for_clients(&self) -> (Self, Option<Arc<Stored>>) {
        let mut files = self.clone();
        for mount in files.routes.iter_mut().chain([&mut files.default]).filter(|mount| !mount.is_exposed) {
            mount.backend = Arc::new(Closed);
        }
        if let Some(root @ Root::Workspaces(_)) = &self.default.disk
            && self.default.is_exposed
        {
            files.default.backend = Arc::new(Disk::for_clients(root.clone()));
        }
        let Some(Root::Durable(durable)) = &self.default.disk else { return (files, None) };
        let stored = Arc::new(Stored::new(durable.rules.clone()));
        files.default.backend = stored.clone();
        (files, Some(stored))
    }

    /// The same tree, whose changes to shared disks and custom backends stay in memory.
    pub fn with_overlays(mut self) -> Self {
        for mount in self.routes.iter_mut().chain([&mut self.default]).filter(|mount| mount.is_external) {
            mount.backend = Arc::new(Overlay::new(mount.backend.clone()));
        }
        self
    }

    /// What the model must know to use paths in commands, if it has a shell.
    pub fn shell_notes(&self) -> Option<String> {
        let shell = self.shell.as_ref()?;
        let routes = self.routes.iter().map(|mount| match &mount.disk {
            _ if mount.is_mounted => format!("\n- Commands can read `{}` at that same path.", mount.at.as_prefix()),
            Some(Root::Fixed(directory)) if let Some(seen) = shell.path_of(directory) => {
                format!("\n- `{}` is `{}` in commands.", mount.at.as_prefix(), seen.display())
            }
            _ => format!("\n- Commands cannot see `{}`; use the file tools there.", mount.at.as_prefix()),
        });
        Some(shell.notes() + routes.collect::<String>().as_str())
    }

    /// Removes what was kept on disk for a thread that has been deleted.
    pub async fn forget_thread(&self, owner: &Owner, thread: ThreadId) {
        if let Some(root) = &self.default.disk
            && let Err(cause) = root.discard(owner, thread).await
        {
            tracing::warn!(%thread, %cause, "the workspace of a deleted thread could not be removed");
        }
    }

    /// Removes what is kept on this machine's disk for someone who has no threads left.
    pub async fn forget_owner(&self, owner: &Owner) -> std::io::Result<()> {
        match &self.default.disk {
            Some(root) => root.discard_all(owner).await,
            None => Ok(()),
        }
    }

    /// Gives what is kept on this machine's disk for one owner to another.
    pub fn reassign(&self, from: &Owner, to: &Owner) -> std::io::Result<()> {
        self.default.disk.iter().try_for_each(|root| root.reassign(from, to))
    }

    /// Removes this node's copies of durable workspaces that have not been used for a while.
    pub async fn evict_workspaces(&self) {
        if let Some(Root::Durable(durable)) = &self.default.disk
            && let Err(cause) = durable.evict().await
        {
            tracing::warn!(%cause, "the unused copies of workspaces could not be removed");
        }
    }

    /// A place for the harness's own files.
    pub fn artifact(&self, relative: &str) -> Result<FilePath, FileError> {
        let relative = FilePath::parse(relative).map_err(|fault| FileError::Other(fault.to_string()))?;
        Ok(self.artifacts_root.join(&relative))
    }

    /// What follows the news that a file was written: a warning, if the workspace will not store it.
    pub fn warning_for(&self, path: &FilePath) -> &'static str {
        let is_excluded = self.mount(path).disk.as_ref().is_some_and(|root| root.excludes(path));
        if is_excluded {
            ". That path is excluded from storage: the file may vanish, and users cannot get it"
        } else {
            ""
        }
    }

    pub fn is_read_only(&self, path: &FilePath) -> bool {
        self.mount(path).read_only
    }

    /// Whether a path is in a directory on disk that is the same for every run.
    pub fn is_on_shared_disk(&self, path: &FilePath) -> bool {
        matches!(self.mount(path).disk, Some(Root::Fixed(_)))
    }

    pub fn max_file_bytes(&self, path: &FilePath) -> u64 {
        self.mount(path).max_file_bytes
    }

    /// Where a path leads once symbolic links are followed.
    pub async fn resolve(&self, host: &dyn Host, path: &FilePath) -> Result<FilePath, FileError> {
        let mount = self.mount(path);
        Ok(mount.base.join(&mount.backend.resolve(host, &mount.inner(path)).await?))
    }

    pub async fn is_file(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        let mount = self.mount(path);
        Ok(!self.is_or_holds_a_mount(path) && mount.backend.is_file(host, &mount.inner(path)).await?)
    }

    pub async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Arc<FileData>, FileError> {
        if self.is_or_holds_a_mount(path) {
            return Err(FileError::IsDirectory);
        }
        let mount = self.mount(path);
        Ok(mount.backend.read(host, &mount.inner(path)).await?.ok_or(FileError::NotFound)?.data)
    }

    pub(super) async fn download(&self, host: &dyn Host, path: &FilePath) -> Result<Download, FileError> {
        let mount = self.mount(path);
        mount.backend.download(host, &mount.inner(path)).await?.ok_or(FileError::NotFound)
    }

    /// A file from a listing, which may have come with it.
    pub async fn read_listed(&self, host: &dyn Host, file: &Listed) -> Result<Arc<FileData>, FileError> {
        match &file.data {
            Some(data) => Ok(data.clone()),
            None => self.read(host, &file.path).await,
        }
    }

    /// What lies below a directory, in all backends. It may give more than `walk` asks for.
    /// It is newest first if it all comes from the state or a store, and by path otherwise.
    pub async fn list(&self, host: &dyn Host, directory: &FilePath, walk: &Walk) -> Result<Listing, FileError> {
        let own = self.mount(directory);
        let inner_routes: Vec<_> =
            self.routes.iter().filter(|mount| mount.at != *directory && directory.contains(&mount.at)).collect();
        let mut all = match self.list_mount(host, own, directory, walk).await {
            Err(FileError::NotFound | FileError::NotExposed) if !inner_routes.is_empty() => Listing::default(),
            listing => listing?,
        };
        for mount in inner_routes.iter().filter(|mount| !mount.backend.is_closed()) {
            all.entries.push(Listed::directory(mount.at.clone()));
            if (walk.enters)(&mount.at) {
                let listing = match self.list_mount(host, mount, &mount.at, walk).await {
                    // A run that lacks a route's claim has no files there, and its others can still be searched.
                    Err(FileError::NoNamespace(_)) => continue,
                    listing => listing?,
                };
                all.entries.extend(listing.entries);
                all.partial |= listing.partial;
            }
        }
        offload_if_large(all.weight(), || {
            all.entries.sort_by(|a, b| a.path.cmp(&b.path));
            if inner_routes.is_empty() && own.disk.is_none() {
                all.entries.sort_by_key(|entry| std::cmp::Reverse(entry.modified_at));
            }
        })
        .await;
        Ok(all)
    }

    async fn list_mount(
        &self,
        host: &dyn Host,
        mount: &Mount,
        directory: &FilePath,
        walk: &Walk,
    ) -> Result<Listing, FileError> {
        let (base, enters) = (mount.base.clone(), walk.enters.clone());
        let walk = Walk { enters: Arc::new(move |inner| enters(&base.join(inner))), ..*walk };
        let mut listing = mount.backend.list(host, &mount.inner(directory), &walk).await?;
        let place_in_tree = |entry: &mut Listed| {
            entry.path = mount.base.join(&entry.path);
            entry.target = entry.target.take().map(|target| mount.base.join(&target));
            self.mount(&entry.path).at == mount.at
        };
        offload_if_large(listing.weight(), || listing.entries.retain_mut(place_in_tree)).await;
        Ok(listing)
    }

    /// The direct children of a directory, by path, and whether each is a directory. What `visible`
    /// refuses is dropped first, so it cannot make its directory appear.
    pub async fn children(
        &self,
        host: &dyn Host,
        directory: &FilePath,
        visible: impl Fn(&Listed) -> bool + Sync,
    ) -> Result<BTreeMap<FilePath, bool>, FileError> {
        let listing = self.list(host, directory, &Walk::children()).await?;
        let children = listing.entries.iter().filter(|entry| visible(entry)).filter_map(|entry| {
            let child = directory.child(entry.path.strip(directory)?.segments().next()?)?;
            let is_directory = entry.is_directory || child != entry.path;
            visible(&Listed::directory(child.clone())).then_some((child, is_directory))
        });
        Ok(offload_if_large(listing.weight(), || children.collect()).await)
    }

    /// Takes the turn to change files, and gives the mount in which `path` may be changed.
    async fn writable(&self, host: &dyn Host, path: &FilePath) -> Result<&Mount, FileError> {
        host.lock_files().await;
        Some(self.mount(path)).filter(|mount| !mount.read_only).ok_or(FileError::ReadOnly)
    }

    /// Creates or replaces a file.
    pub async fn write(&self, host: &dyn Host, path: &FilePath, data: FileData, by: Author) -> Result<(), FileError> {
        let mount = self.writable(host, path).await?;
        if by == Author::Model && data.size() > mount.max_file_bytes {
            return Err(FileError::TooLarge(mount.max_file_bytes));
        }
        self.check_place(host, path, by).await?;
        mount.backend.write(host, &mount.inner(path), data).await
    }

    pub(super) async fn upload(&self, host: &dyn Host, path: &FilePath, upload: &Upload) -> Result<(), FileError> {
        let mount = self.writable(host, path).await?;
        self.check_place(host, path, Author::Model).await?;
        mount.backend.upload(host, &mount.inner(path), upload).await
    }

    /// Whether a file can be at this path.
    async fn check_place(&self, host: &dyn Host, path: &FilePath, by: Author) -> Result<(), FileError> {
        let mount = self.mount(path);
        if self.is_file(host, path).await? {
            return Ok(());
        }
        if self.is_or_holds_a_mount(path) || mount.backend.is_directory(host, &mount.inner(path)).await? {
            return Err(FileError::IsDirectory);
        }
        for ancestor in std::iter::successors(path.parent(), FilePath::parent) {
            if self.is_file(host, &ancestor).await? {
                return Err(FileError::BelowFile);
            }
        }
        match mount.max_files.filter(|_| by == Author::Model) {
            Some(limit) if host.state_files().len() >= limit => Err(FileError::TooMany(limit)),
            _ => Ok(()),
        }
    }

    /// Changes a text file by the splices that `plan` makes for it, and gives what `plan` said beside them.
    pub async fn edit<T: Send>(
        &self,
        host: &dyn Host,
        path: &FilePath,
        by: Author,
        plan: impl Fn(&str) -> Result<(Vec<Splice>, T), FileError> + Sync,
    ) -> Result<T, FileError> {
        let mount = self.writable(host, path).await?;
        let inner = mount.inner(path);
        for _ in 0..EDIT_ROUNDS {
            let old = mount.backend.read(host, &inner).await?.ok_or(FileError::NotFound)?;
            let before = old.data.content.len();
            let (splices, planned) = offload_if_large(before, || old.data.plan_edit(&plan)).await?;
            let after = splices.iter().fold(before, |size, cut| size + cut.text.len() - (cut.end - cut.start));
            if by == Author::Model && after > before && old.data.size_at(after) > mount.max_file_bytes {
                return Err(FileError::TooLarge(mount.max_file_bytes));
            }
            match mount.backend.edit(host, &inner, &old, splices).await {
                Err(FileError::Changed) => {}
                done => return done.map(|()| planned),
            }
        }
        Err(FileError::Changed)
    }

    /// Adds to the end of one of the harness's own files, which need not exist.
    pub async fn append(&self, host: &dyn Host, path: &FilePath, text: &str) -> Result<(), FileError> {
        let at_the_end = |old: &str| Ok((vec![Splice { start: old.len(), end: old.len(), text: text.to_owned() }], ()));
        match self.edit(host, path, Author::Harness, at_the_end).await {
            Err(FileError::NotFound) => self.write(host, path, FileData::text(text), Author::Harness).await,
            done => done,
        }
    }

    /// Removes a file, or a directory with all it holds.
    pub async fn delete(&self, host: &dyn Host, path: &FilePath) -> Result<(), FileError> {
        let mount = self.writable(host, path).await?;
        if self.is_or_holds_a_mount(path) {
            return Err(FileError::MountPoint);
        }
        mount.backend.remove(host, &mount.inner(path)).await?.then_some(()).ok_or(FileError::NotFound)
    }
}
