//! One thread's place in a node's cache: the workspace, and beside it what is known of that. All of this blocks.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    sync::LazyLock,
};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::{
    Rules,
    scan::{Scan, Scanner, micros},
    tree::Tree,
};
use crate::{
    base::ChunkId,
    files::{FileError, backend::create_private},
    thread::Workspace,
};

/// Nothing here is synced to disk, so a mark holds only for the boot and the release that made it.
static MAKER: LazyLock<String> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{} {}", env!("CARGO_PKG_VERSION"), boot.trim())
});

#[derive(Clone)]
pub(super) struct Folder(pub PathBuf);

/// Says that the workspace on disk is one version, and that nothing is being done to it.
#[derive(Serialize, Deserialize)]
pub(super) struct CleanMark {
    pub workspace: Option<Workspace>,
    scan: ChunkId,
    maker: String,
}

/// That version, and how each of its entries looked on disk.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    pub tree: Tree,
    pub scan: Scan,
}

impl Folder {
    pub fn workspace(&self) -> PathBuf {
        self.0.join("workspace")
    }

    pub fn open(&self) -> io::Result<Dir> {
        create_private(&self.workspace())?;
        // A command may have changed this mode too.
        fs::set_permissions(self.workspace(), fs::Permissions::from_mode(0o700))?;
        Dir::open_ambient_dir(self.workspace(), cap_std::ambient_authority())
    }

    pub fn clean_mark(&self) -> Option<CleanMark> {
        let mark: CleanMark = serde_json::from_slice(&fs::read(self.0.join("clean")).ok()?).ok()?;
        (mark.maker == *MAKER).then_some(mark)
    }

    /// Whether the workspace still is as its mark says. Something else, such as a cleaner of old files, may have been at
    /// it, and the next snapshot would make that the thread's own change.
    pub fn is_intact(&self, mark: &CleanMark, rules: &Rules) -> bool {
        let digest = || Ok::<_, FileError>(Scanner::new(&self.open()?, rules).scan()?.digest()?);
        self.0.join("index").exists() && digest() == Ok(mark.scan)
    }

    pub fn mark_dirty(&self) -> io::Result<()> {
        fs::remove_file(self.0.join("clean"))
    }

    pub fn mark_clean(&self, workspace: Option<Workspace>, index: &Index) -> io::Result<()> {
        fs::write(self.0.join("index"), postcard::to_stdvec(index).map_err(io::Error::other)?)?;
        let mark = CleanMark { workspace, scan: index.scan.digest()?, maker: MAKER.clone() };
        fs::write(self.0.join("clean"), serde_json::to_vec(&mark)?)
    }

    /// The index, and when it was written.
    pub fn index(&self) -> io::Result<(Index, i64)> {
        let (path, unreadable) = (self.0.join("index"), io::Error::other);
        let written = fs::metadata(&path)?;
        Ok((postcard::from_bytes(&fs::read(path)?).map_err(unreadable)?, micros(written.mtime(), written.mtime_nsec())))
    }
}
