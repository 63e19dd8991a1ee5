//! Following symbolic links by hand, because permissions must also know where a link to a missing file leads.

use std::path::{Component, PathBuf};

use crate::files::{FileError, FilePath};

const MAX_LINKS: usize = 40;

/// Where a path leads. `read_link` gives what the entry at a path says, if it is a link.
pub(super) fn follow(
    path: &FilePath,
    read_link: impl Fn(&FilePath) -> Result<Option<PathBuf>, FileError>,
) -> Result<FilePath, FileError> {
    let mut pending: Vec<String> = path.segments().map(str::to_owned).collect();
    pending.reverse();
    let (mut real, mut links) = (FilePath::root(), 0);
    while let Some(name) = pending.pop() {
        if name == ".." {
            real = real.parent().ok_or(FileError::OutsideRoot)?;
            continue;
        }
        let next = real.child(&name).ok_or(FileError::OutsideRoot)?;
        let Some(target) = read_link(&next)? else {
            real = next;
            continue;
        };
        links += 1;
        if links > MAX_LINKS {
            return Err(FileError::Other("its symbolic links form a loop".to_owned()));
        }
        for component in target.components().rev() {
            match component {
                Component::CurDir => {}
                Component::RootDir | Component::Prefix(_) => return Err(FileError::OutsideRoot),
                name => pending.push(name.as_os_str().to_str().ok_or(FileError::OutsideRoot)?.to_owned()),
            }
        }
    }
    Ok(real)
}
