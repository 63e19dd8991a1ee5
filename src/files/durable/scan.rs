//! Looking at a workspace on disk. Everything goes through a handle to its directory, and no link is followed.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io, iter,
    os::unix::ffi::{OsStrExt, OsStringExt},
    panic::resume_unwind,
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::{Rules, tree::RawPath};
use crate::{base::ChunkId, files::FileError};

/// The set-user-id bit and its like are not kept.
const PERMISSION_BITS: u32 = 0o777;
const OWNER_READS: u32 = 0o400;
const OWNER_LISTS: u32 = 0o500;

const DIRECTORIES_FOR_A_THREAD: usize = 8;
static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| cores.get().min(4)));

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Found {
    Directory { mode: u32 },
    File(FileStatus),
    Link { target: Vec<u8> },
}

/// What differs after any change to a file, unless that came within one tick of the clock.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FileStatus {
    pub mode: u32,
    pub size: u64,
    pub modified_micros: i64,
    /// `None` for a file that has to be unlocked to be read, which changes this time.
    pub changed_micros: Option<i64>,
    inode: u64,
}

/// All that a workspace keeps. Pipes, sockets and devices are not among it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scan(pub BTreeMap<RawPath, Found>);

impl Scan {
    pub fn size(&self) -> u64 {
        let size = |found: &Found| if let Found::File(status) = found { status.size } else { 0 };
        self.0.values().map(size).fold(0, u64::saturating_add)
    }

    pub fn digest(&self) -> io::Result<ChunkId> {
        Ok(ChunkId::of(&postcard::to_stdvec(self).map_err(io::Error::other)?))
    }
}

/// A command can take away even its owner's right to read something. This gives it back, until it is dropped.
pub(super) struct Scanner<'a> {
    top: &'a Dir,
    rules: &'a Rules,
    /// What has been found so far, on all threads.
    entries: AtomicUsize,
    name_bytes: AtomicUsize,
    unlocked: Vec<(RawPath, u32)>,
}

type Entries = Vec<(RawPath, Found)>;

impl<'a> Scanner<'a> {
    pub fn new(top: &'a Dir, rules: &'a Rules) -> Self {
        Self { top, rules, entries: 0.into(), name_bytes: 0.into(), unlocked: Vec::new() }
    }

    /// It goes level by level, so that the directories of a level can be shared among threads.
    pub fn scan(&mut self) -> Result<Scan, FileError> {
        let (mut entries, mut level) = (Vec::new(), vec![RawPath::new()]);
        while !level.is_empty() {
            let found = self.list_side_by_side(&std::mem::take(&mut level))?;
            for (path, found) in &found {
                if let Found::Directory { mode } = found {
                    self.unlock(path, *mode, OWNER_LISTS)?;
                    level.push(path.clone());
                }
            }
            entries.extend(found);
        }
        Ok(Scan(entries.into_iter().collect()))
    }

    /// Nearly all of a scan's time is the kernel's, in looking up each entry.
    fn list_side_by_side(&self, directories: &[RawPath]) -> Result<Entries, FileError> {
        let due = Mutex::new(directories.iter());
        let next = || due.lock().next();
        let work = || {
            let mut entries = Vec::new();
            iter::from_fn(next).try_for_each(|directory| self.list(directory, &mut entries)).map(|()| entries)
        };
        let threads = (*THREADS).min(directories.len() / DIRECTORIES_FOR_A_THREAD);
        thread::scope(|scope| {
            // Without a helper, this thread does its share.
            let helpers: Vec<_> =
                (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
            let mut entries = work()?;
            for helper in helpers {
                entries.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            }
            Ok(entries)
        })
    }

    fn list(&self, directory: &[u8], entries: &mut Entries) -> Result<(), FileError> {
        let prefix = if directory.is_empty() { Vec::new() } else { [directory, b"/"].concat() };
        for entry in if directory.is_empty() { self.top.entries() } else { self.top.read_dir(as_path(directory)) }? {
            let entry = entry?;
            let (path, metadata) = ([&prefix, entry.file_name().as_bytes()].concat(), entry.metadata()?);
            if self.rules.excludes(&path, metadata.is_dir()) {
                continue;
            }
            Rules::check_path(&path)?;
            let mut name_bytes = path.len();
            let found = if metadata.is_file() {
                Found::File(FileStatus::of(&metadata))
            } else if metadata.is_symlink() {
                let target = self.top.read_link_contents(as_path(&path))?.into_os_string().into_vec();
                name_bytes += target.len();
                Found::Link { target }
            } else if metadata.is_dir() {
                Found::Directory { mode: metadata.mode() & PERMISSION_BITS }
            } else {
                continue;
            };
            entries.push((path, found));
            let count = self.entries.fetch_add(1, Ordering::Relaxed) + 1;
            Rules::check_count(count, self.name_bytes.fetch_add(name_bytes, Ordering::Relaxed) + name_bytes)?;
        }
        Ok(())
    }

    /// Opens a file that the scan has found.
    pub fn open(&mut self, path: &[u8], status: &FileStatus) -> io::Result<File> {
        self.unlock(path, status.mode, OWNER_READS)?;
        // A process that is being killed may have put a link or a pipe in its place.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        self.top.open_with(as_path(path), OpenOptions::new().read(true).custom_flags(flags))
    }

    fn unlock(&mut self, path: &[u8], mode: u32, needed: u32) -> io::Result<()> {
        if mode & needed != needed {
            self.top.set_permissions(as_path(path), Permissions::from_mode(mode | needed))?;
            self.unlocked.push((path.to_vec(), mode));
        }
        Ok(())
    }
}

impl Drop for Scanner<'_> {
    /// If this fails, the next scan differs from the last, and the folder is rebuilt.
    fn drop(&mut self) {
        for (path, mode) in self.unlocked.iter().rev() {
            self.top.set_permissions(as_path(path), Permissions::from_mode(*mode)).ok();
        }
    }
}

impl FileStatus {
    fn of(metadata: &Metadata) -> Self {
        let mode = metadata.mode() & PERMISSION_BITS;
        Self {
            mode,
            size: metadata.len(),
            modified_micros: micros(metadata.mtime(), metadata.mtime_nsec()),
            changed_micros: (mode & OWNER_READS != 0).then(|| micros(metadata.ctime(), metadata.ctime_nsec())),
            inode: metadata.ino(),
        }
    }
}

pub(in crate::files) fn micros(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.saturating_mul(1_000_000).saturating_add(nanoseconds / 1_000)
}

pub(in crate::files) fn as_path(raw: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(raw))
}
