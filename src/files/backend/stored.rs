//! A durable workspace as it is stored. Clients use it so, on any node, with no disk and whatever a command is doing.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Backend, File, Listed, Listing, MAX_READ_BYTES, Root, Walk, links};
use crate::{
    base::Timestamp,
    fairness::{Turns, offload_if_large},
    files::{
        Download, FileError, FilePath, Host, Upload,
        durable::{Node, Rules, Saver, TURNS, Tree, as_path},
    },
    thread::{FileData, Workspace},
};

const FILE_MODE: u32 = 0o644;
const DIRECTORY_MODE: u32 = 0o755;

/// For reading a tree, which may take tens of megabytes.
static LOADING: LazyLock<Turns> = LazyLock::new(|| Turns::new(16, 2));

/// For one request. Its changes reach the host with [`Self::save`].
pub(in crate::files) struct Stored {
    rules: Arc<Rules>,
    draft: Mutex<Option<Draft>>,
}

struct Draft {
    tree: Tree,
    size_before: u64,
    /// There is one once something has changed.
    saver: Option<Saver>,
}

impl Stored {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { rules, draft: Mutex::default() }
    }

    pub fn max_bytes(&self) -> u64 {
        self.rules.max_bytes()
    }

    /// About what it holds in memory.
    pub async fn weight(&self) -> usize {
        self.draft.lock().await.as_ref().map_or(0, |draft| draft.tree.weight())
    }

    pub async fn save(&self, host: &dyn Host) -> Result<(), FileError> {
        let Some(Draft { tree, size_before, saver: Some(mut saver) }) = self.draft.lock().await.take() else {
            return Ok(());
        };
        let (rules, _turn) = (self.rules.clone(), TURNS.take().await);
        let saving = saver.take_from(move |sink| {
            rules.check_size(size_before, tree.size())?;
            Rules::check_count(tree.0.len(), tree.name_bytes())?;
            Ok(tree.save(sink)?)
        });
        let version = Workspace { root: saving.await?, origin: Workspace::origin_of(host.workspace()) };
        host.change_workspace(version, saver.finish().await?);
        Ok(())
    }

    async fn draft(&self, host: &dyn Host) -> Result<MappedMutexGuard<'_, Draft>, FileError> {
        let mut slot = self.draft.lock().await;
        let draft = match slot.take() {
            Some(draft) => draft,
            None => {
                let _turn = LOADING.take().await;
                let tree = Tree::load(&host.chunks()?, host.workspace()).await?;
                Draft { size_before: tree.size(), tree, saver: None }
            }
        };
        Ok(MutexGuard::map(slot, |slot| slot.insert(draft)))
    }

    async fn node(&self, host: &dyn Host, path: &FilePath) -> Result<Option<Node>, FileError> {
        let tree = &self.draft(host).await?.tree;
        Ok(node_at(tree, &resolve(tree, &unaliased(tree, path))?))
    }
}

fn raw(path: &FilePath) -> &[u8] {
    path.trim_start_matches('/').as_bytes()
}

fn unaliased(tree: &Tree, path: &FilePath) -> FilePath {
    Root::in_workspace_unless(path, |name| tree.0.contains_key(name.as_bytes()))
}

fn node_at(tree: &Tree, real: &FilePath) -> Option<Node> {
    if real.is_root() { Some(Node::Directory { mode: DIRECTORY_MODE }) } else { tree.0.get(raw(real)).cloned() }
}

fn resolve(tree: &Tree, path: &FilePath) -> Result<FilePath, FileError> {
    links::follow(path, |path| match tree.0.get(raw(path)) {
        Some(Node::Link { target }) => Ok(Some(as_path(target).to_owned())),
        _ => Ok(None),
    })
}

/// Lists `real` under the name `shown`, as a directory on disk is listed.
fn list(tree: &Tree, shown: &FilePath, real: &FilePath, walk: &Walk) -> Listing {
    let listed = |(raw_path, node): (&Vec<u8>, &Node)| {
        let mut real_path = FilePath::exact(&format!("/{}", str::from_utf8(raw_path).ok()?))?;
        let path = shown.join(&real_path.strip(real)?);
        path.parent().filter(|parent| parent == shown || (walk.enters)(parent))?;
        let node = match node {
            Node::Link { .. } if !walk.keeps_links => {
                real_path = resolve(tree, &real_path).ok()?;
                node_at(tree, &real_path)?
            }
            node => node.clone(),
        };
        let target = (real_path != path).then_some(real_path);
        Some(match node {
            Node::Link { target } => Listed::link(path, as_path(&target).to_owned()),
            Node::Directory { mode } => Listed { target, mode: Some(mode), ..Listed::directory(path) },
            Node::File { mode, modified_micros, content } => Listed {
                target,
                mode: Some(mode),
                size: Some(content.size),
                modified_at: Some(Timestamp::from_micros(modified_micros)),
                ..Listed::file(path, None)
            },
        })
    };
    tree.below(raw(real)).filter_map(listed).collect()
}

#[async_trait]
impl Backend for Stored {
    async fn read(&self, host: &dyn Host, path: &FilePath) -> Result<Option<File>, FileError> {
        let Some(download) = self.download(host, path).await? else { return Ok(None) };
        if download.size > MAX_READ_BYTES {
            return Err(FileError::TooLarge(MAX_READ_BYTES));
        }
        let bytes = download.all().map_ok(Vec::from).try_concat().await?;
        Ok(Some(File::unversioned(FileData::from_bytes(bytes))))
    }

    async fn list(&self, host: &dyn Host, directory: &FilePath, walk: &Walk) -> Result<Listing, FileError> {
        let tree = &self.draft(host).await?.tree;
        let real = resolve(tree, &unaliased(tree, directory))?;
        match node_at(tree, &real) {
            Some(Node::Directory { .. }) => {
                Ok(offload_if_large(tree.0.len() * size_of::<Listed>(), || list(tree, directory, &real, walk)).await)
            }
            Some(_) => Err(FileError::BelowFile),
            None => Err(FileError::NotFound),
        }
    }

    async fn write(&self, host: &dyn Host, path: &FilePath, data: FileData) -> Result<(), FileError> {
        self.upload(host, path, &Upload::of_bytes(&data.bytes()?)?).await
    }

    async fn remove(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        let Draft { tree, saver, .. } = &mut *self.draft(host).await?;
        let (path, store) = (unaliased(tree, path), host.chunks()?);
        let parent = resolve(tree, &path.parent().ok_or(FileError::MountPoint)?)?;
        let entry = parent.child(path.name()).ok_or(FileError::NotFound)?;
        let Some(_removed) = tree.0.remove(raw(&entry)) else { return Ok(false) };
        let below: Vec<_> = tree.below(raw(&entry)).map(|(path, _)| path.clone()).collect();
        below.iter().for_each(|path| drop(tree.0.remove(path)));
        saver.get_or_insert_with(|| Saver::new(store));
        Ok(true)
    }

    fn streams(&self) -> bool {
        true
    }

    async fn download(&self, host: &dyn Host, path: &FilePath) -> Result<Option<Download>, FileError> {
        match self.node(host, path).await? {
            Some(Node::File { modified_micros, content, .. }) => {
                Ok(Some(Download::of_chunks(host.chunks()?, content, Timestamp::from_micros(modified_micros))))
            }
            Some(_) => Err(FileError::IsDirectory),
            None => Ok(None),
        }
    }

    async fn upload(&self, host: &dyn Host, path: &FilePath, upload: &Upload) -> Result<(), FileError> {
        let (store, upload) = (host.chunks()?, upload.clone());
        let Draft { tree, saver, .. } = &mut *self.draft(host).await?;
        let real = resolve(tree, &unaliased(tree, path))?;
        Rules::check_path(raw(&real))?;
        let parents: Vec<_> =
            std::iter::successors(real.parent(), FilePath::parent).filter(|it| !it.is_root()).collect();
        if self.rules.excludes_file(raw(&real)) {
            return Err(FileError::Excluded);
        }
        // The path that was named has been checked, but a link may lead below a file.
        if parents.iter().any(|parent| matches!(node_at(tree, parent), Some(Node::File { .. }))) {
            return Err(FileError::BelowFile);
        }
        let mode = if let Some(Node::File { mode, .. }) = node_at(tree, &real) { mode } else { FILE_MODE };

        let (saver, _turn) = (saver.get_or_insert_with(|| Saver::new(store)), TURNS.take().await);
        let content =
            saver.take_from(move |sink| Ok(upload.read(|bytes| sink.add_file(bytes, upload.size()))??)).await?;
        for parent in &parents {
            tree.0.entry(raw(parent).to_vec()).or_insert(Node::Directory { mode: DIRECTORY_MODE });
        }
        tree.0.insert(raw(&real).to_vec(), Node::File { mode, modified_micros: Timestamp::now().micros(), content });
        Ok(())
    }

    async fn is_file(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(matches!(self.node(host, path).await?, Some(Node::File { .. })))
    }

    async fn is_directory(&self, host: &dyn Host, path: &FilePath) -> Result<bool, FileError> {
        Ok(matches!(self.node(host, path).await?, Some(Node::Directory { .. })))
    }

    async fn resolve(&self, host: &dyn Host, path: &FilePath) -> Result<FilePath, FileError> {
        let tree = &self.draft(host).await?.tree;
        resolve(tree, &unaliased(tree, path))
    }
}
