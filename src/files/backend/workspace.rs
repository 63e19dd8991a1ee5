//! Removes a workspace, whatever its commands have made of it.

use std::{ffi::OsString, io, path::Path};

use cap_std::fs::{Dir, Permissions, PermissionsExt};
use uuid::Uuid;

/// Blocks. A symbolic link is removed itself, and what it points to is left alone.
///
/// Each directory is moved to the top before it is emptied, so no nesting is too deep.
pub(in crate::files) fn remove_workspace(parent: &Dir, name: &Path) -> io::Result<()> {
    if !parent.symlink_metadata(name)?.is_dir() {
        return parent.remove_file(name);
    }
    unlock(parent, name)?;
    let top = parent.open_dir(name)?;
    let mut pending = remove_all_but_directories(&top)?;
    while let Some(next) = pending.pop() {
        let directory = top.open_dir(&next)?;
        for inner in remove_all_but_directories(&directory)? {
            let moved = OsString::from(Uuid::new_v4().to_string());
            directory.rename(inner, &top, &moved)?;
            pending.push(moved);
        }
        top.remove_dir(next)?;
    }
    parent.remove_dir(name)
}

/// Gives the names of the directories, which it has unlocked.
fn remove_all_but_directories(directory: &Dir) -> io::Result<Vec<OsString>> {
    let mut directories = Vec::new();
    for entry in directory.entries()? {
        let name = entry?.file_name();
        if directory.symlink_metadata(&name)?.is_dir() {
            unlock(directory, name.as_ref())?;
            directories.push(name);
        } else {
            directory.remove_file(name)?;
        }
    }
    Ok(directories)
}

/// Tools such as Go's leave directories that even their owner may not change.
fn unlock(parent: &Dir, name: &Path) -> io::Result<()> {
    parent.set_permissions(name, Permissions::from_mode(0o700))
}
