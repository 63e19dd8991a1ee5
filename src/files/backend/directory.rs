//! The blocking work in a directory on disk. Every access goes through an open handle to that directory, so neither a
//! path nor a symbolic link can leave it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use uuid::Uuid;

use super::{File, Listed, Listing, Walk, links};
use crate::{
    base::Timestamp,
    domain::{Expected, Revision},
    files::{FileError, FilePath, durable::micros},
    thread::FileData,
};

const MAX_LISTED: usize = 200_000;
const MAX_DEPTH: usize = 256;

/// Makes "is it unchanged?" and the replacement one step among this process's writers.
static REPLACING: Mutex<()> = Mutex::new(());

fn relative(path: &FilePath) -> &Path {
    Path::new(if path.is_root() { "." } else { &path[1..] })
}

pub(in crate::files) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn resolve(dir: &Dir, path: &FilePath) -> Result<FilePath, FileError> {
    links::follow(path, |path| {
        let is_link = if_present(dir.symlink_metadata(relative(path)))?.is_some_and(|found| found.is_symlink());
        Ok(is_link.then(|| dir.read_link_contents(relative(path))).transpose()?)
    })
}

pub(super) fn metadata(dir: &Dir, path: &FilePath) -> Result<Option<Metadata>, FileError> {
    Ok(if_present(dir.metadata(relative(&resolve(dir, path)?)))?)
}

pub(super) fn modified_at(file: &Metadata) -> Timestamp {
    Timestamp::from_micros(micros(file.mtime(), file.mtime_nsec()))
}

/// It differs after any change to the file.
pub(super) fn revision(file: &Metadata) -> Revision {
    let mut hasher = DefaultHasher::new();
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
    Revision(hasher.finish().cast_signed())
}

pub(super) fn open(dir: &Dir, path: &FilePath) -> Result<Option<(cap_std::fs::File, Metadata)>, FileError> {
    // Opening a named pipe would otherwise wait for a writer.
    let without_waiting = OFlags::NONBLOCK.bits().cast_signed();
    let real = resolve(dir, path)?;
    let opened = dir.open_with(relative(&real), OpenOptions::new().read(true).custom_flags(without_waiting));
    let Some(file) = if_present(opened)? else { return Ok(None) };
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(Some((file, metadata))),
        metadata if metadata.is_dir() => Err(FileError::IsDirectory),
        _ => Err(FileError::Other("it is not a regular file".to_owned())),
    }
}

pub(super) fn read(dir: &Dir, path: &FilePath, most_bytes: u64) -> Result<Option<File>, FileError> {
    let Some((file, metadata)) = open(dir, path)? else { return Ok(None) };
    if metadata.len() > most_bytes {
        return Err(FileError::TooLarge(most_bytes));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(super::MAX_READ_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(File { data: FileData::from_bytes(bytes).into(), version: Expected::At(revision(&metadata)) }))
}

/// A file's new bytes, beside it. They take its place by a rename, so that a crash or a full disk leaves the old ones whole.
pub(super) struct Replacement {
    dir: Arc<Dir>,
    draft: PathBuf,
    target: FilePath,
}

impl Replacement {
    pub fn write(dir: &Arc<Dir>, path: &FilePath, mut bytes: impl Read) -> Result<Self, FileError> {
        let target = resolve(dir, path)?;
        let parent = target.parent().ok_or(FileError::IsDirectory)?;
        dir.create_dir_all(relative(&parent))?;
        let draft = relative(&parent).join(format!(".harnessd-{}", Uuid::new_v4().simple()));
        let mut file = dir.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        let replacement = Self { dir: dir.clone(), draft, target };
        if let Some(old) = if_present(dir.metadata(relative(&replacement.target)))? {
            file.set_permissions(old.permissions())?;
        }
        io::copy(&mut bytes, &mut file)?;
        file.sync_data()?;
        Ok(replacement)
    }

    pub fn put_in_place(self, expected: Expected) -> Result<(), FileError> {
        let (target, _alone) = (relative(&self.target), REPLACING.lock());
        if expected != Expected::Anything && Expected::At(revision(&self.dir.metadata(target)?)) != expected {
            return Err(FileError::Changed);
        }
        Ok(self.dir.rename(&self.draft, &self.dir, target)?)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        let _gone_if_it_is_in_place = self.dir.remove_file(&self.draft);
    }
}

/// A symbolic link is removed itself, not what it points to. False if there is nothing.
pub(super) fn remove(dir: &Dir, path: &FilePath) -> Result<bool, FileError> {
    let parent = resolve(dir, &path.parent().ok_or(FileError::MountPoint)?)?;
    let entry = relative(&parent).join(path.name());
    let exists = if_present(dir.symlink_metadata(&entry))?.is_some();
    Ok(exists && remove_tree(dir, &entry, MAX_DEPTH).map(|()| true)?)
}

/// `remove_dir_all` recurses without a bound, and a command can nest directories until that
/// overflows the stack.
fn remove_tree(parent: &Dir, name: &Path, depth_left: usize) -> io::Result<()> {
    if !parent.symlink_metadata(name)?.is_dir() {
        return parent.remove_file(name);
    }
    let depth_left =
        depth_left.checked_sub(1).ok_or_else(|| io::Error::other("its directories are nested too deeply"))?;
    let dir = parent.open_dir(name)?;
    for entry in dir.entries()? {
        if_present(remove_tree(&dir, entry?.file_name().as_ref(), depth_left))?;
    }
    parent.remove_dir(name)
}

/// Lists `real` under the name `shown`. Links to directories are listed but not entered.
pub(super) fn list(dir: &Dir, shown: FilePath, real: FilePath, walk: &Walk) -> Result<Listing, FileError> {
    dir.open_dir(relative(&real))?;
    let mut listing = Listing::default();
    let mut pending = vec![(shown, real)];
    while let Some((shown, real)) = pending.pop() {
        // What cannot be read, or has a name that no call could spell, is left out.
        for entry in dir.read_dir(relative(&real)).into_iter().flatten().flatten() {
            if listing.entries.len() >= MAX_LISTED || Instant::now() > walk.deadline {
                return Ok(Listing { partial: true, ..listing });
            }
            let name = entry.file_name();
            let paths = name.to_str().and_then(|name| shown.child(name).zip(real.child(name)));
            let (Some((path, mut target)), Ok(mut metadata)) = (paths, entry.metadata()) else { continue };
            if metadata.is_symlink() && walk.keeps_links {
                listing.entries.extend(dir.read_link_contents(relative(&target)).map(|to| Listed::link(path, to)));
                continue;
            } else if metadata.is_symlink() {
                let Ok(resolved) = resolve(dir, &target) else { continue };
                let Ok(found) = dir.metadata(relative(&resolved)) else { continue };
                (target, metadata) = (resolved, found);
            } else if metadata.is_dir() && (walk.enters)(&path) {
                pending.push((path.clone(), target.clone()));
            }
            listing.entries.push(Listed {
                is_directory: metadata.is_dir(),
                target: (target != path).then_some(target),
                size: metadata.is_file().then(|| metadata.len()),
                modified_at: Some(modified_at(&metadata)),
                mode: Some(metadata.mode()),
                ..Listed::file(path, None)
            });
        }
    }
    Ok(listing)
}
