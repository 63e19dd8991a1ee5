//! Telling that a config has changed: on disk, and in the settings that a running server cannot take.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{Faults, Node, node::Shape, yaml};

/// The top-level keys that are read only when a server starts.
const NEED_A_RESTART: [&str; 9] =
    ["listen", "database_url", "database", "blobs", "cors", "limits", "runs", "webhooks", "audit"];

/// The search for Python code ends after this many folders, so that a large tree beside the config stays cheap to watch.
const MAX_PYTHON_FOLDERS: usize = 500;

/// The settings that differ between two configs' trees, and that only a restart would apply.
pub(crate) fn needing_a_restart(running: &Node, new: &Node) -> Vec<String> {
    let mut names = Vec::new();
    for section in NEED_A_RESTART {
        let (running, new) = (running.get(section), new.get(section));
        let entries = [running, new].into_iter().flatten().flat_map(Node::entries);
        let keys: BTreeSet<_> = entries.map(|(key, _)| key.text()).collect();
        if keys.is_empty() && !is_same(running, new) {
            names.push(section.to_owned());
        }
        let differs = |key: &&str| !is_same(running.and_then(|it| it.get(key)), new.and_then(|it| it.get(key)));
        names.extend(keys.into_iter().filter(differs).map(|key| format!("{section}.{key}")));
    }
    names
}

fn is_same(one: Option<&Node>, other: Option<&Node>) -> bool {
    let (one, other) = match [one, other].map(|node| node.filter(|node| !node.is_null())) {
        [Some(one), Some(other)] => (one, other),
        [one, other] => return one.is_none() && other.is_none(),
    };
    match (one.shape(), other.shape()) {
        (Shape::Scalar(_), Shape::Scalar(_)) => one.text() == other.text(),
        (Shape::List(ones), Shape::List(others)) => {
            ones.len() == others.len() && ones.iter().zip(others).all(|(one, other)| is_same(Some(one), Some(other)))
        }
        (Shape::Mapping(ones), Shape::Mapping(others)) => {
            ones.iter().chain(others).all(|(key, _)| is_same(one.get(key.text()), other.get(key.text())))
        }
        _ => false,
    }
}

/// What a config is read from, whether or not it has faults.
pub(crate) struct Sources {
    /// The YAML file, or the folder of them.
    config: PathBuf,
    /// Prompts, workflows, scripts and `.env` files.
    named_files: Vec<PathBuf>,
    python_folders: Vec<PathBuf>,
}

/// Each file's status on disk. A rename or a swapped link changes the inode, and so counts as a change.
#[derive(Debug, PartialEq)]
pub(crate) struct FileVersions(BTreeMap<PathBuf, Option<FileVersion>>);

#[derive(Debug, PartialEq)]
struct FileVersion {
    inode: u64,
    bytes: u64,
    changed_at: (i64, i64),
}

impl Sources {
    pub fn of(config: &Path) -> Self {
        let tree = yaml::read(config, &|name| std::env::var(name).ok(), &mut Faults::default()).unwrap_or_default();
        let under = |keys: [&'static str; 2]| tree.scalars().filter(move |(key, ..)| keys.contains(key));
        let named_files = under(["file", "env_file"]).map(|(_, file, at)| at.folder().join(&file.text)).collect();
        let python_folders = match tree.get("python").and_then(|python| python.get("path")) {
            Some(path) => path.items().iter().map(|it| it.position().folder().join(it.text())).collect(),
            None => under(["python", "module"]).take(1).map(|(.., at)| at.folder().to_owned()).collect(),
        };
        Self { config: config.to_owned(), named_files, python_folders }
    }

    pub fn versions(&self) -> FileVersions {
        let yaml_files = yaml::files_at(&self.config).unwrap_or_default();
        let files = yaml_files.into_iter().chain(self.named_files.clone()).chain(self.python_files());
        FileVersions(files.map(|file| (file.clone(), version_of(&file))).collect())
    }

    /// The nearest first. Installed packages are left out, as is any folder that `import` could not name.
    fn python_files(&self) -> Vec<PathBuf> {
        let (mut folders, mut files) = (self.python_folders.clone(), Vec::new());
        for place in 0..MAX_PYTHON_FOLDERS {
            let Some(folder) = folders.get(place) else { break };
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if path.extension().is_some_and(|extension| extension == "py") {
                    files.push(path);
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) && may_be_a_package(&path) {
                    folders.push(path);
                }
            }
        }
        files
    }
}

fn may_be_a_package(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_importable = name.chars().all(|character| character.is_alphanumeric() || character == '_');
    is_importable && !["__pycache__", "node_modules"].contains(&&*name) && !folder.join("pyvenv.cfg").exists()
}

fn version_of(file: &Path) -> Option<FileVersion> {
    let status = fs::metadata(file).ok()?;
    Some(FileVersion { inode: status.ino(), bytes: status.len(), changed_at: (status.ctime(), status.ctime_nsec()) })
}
