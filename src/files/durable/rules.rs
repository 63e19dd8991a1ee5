//! What a durable workspace keeps, and how much.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use globset::{GlobBuilder, GlobSet};

use crate::{
    base::OptionFault,
    files::{BackendOptions, FileError, backend::Root, mount::bytes},
};

const DEFAULT_MAX_SIZE_MB: f64 = 1_024.0;

/// These bound the memory that a tree takes.
const MAX_ENTRIES: usize = 200_000;
const MAX_NAME_BYTES: usize = 32 << 20;

const MAX_DEPTH: usize = 256;
/// Linux takes no longer path or name.
const MAX_PATH_BYTES: usize = 4_000;
const MAX_BYTES_IN_A_NAME: usize = 255;

pub(in crate::files) struct Rules {
    excluded_files: GlobSet,
    excluded_directories: GlobSet,
    max_bytes: u64,
}

impl Rules {
    pub fn new(options: &BackendOptions) -> Result<Self, OptionFault> {
        let max_bytes = bytes(options.max_size_mb.unwrap_or(DEFAULT_MAX_SIZE_MB));
        if max_bytes == 0 {
            return Err(OptionFault::new("max_size_mb", "it must be more than 0"));
        }
        let (mut files, mut directories) = (GlobSet::builder(), GlobSet::builder());
        for (at, pattern) in options.exclude.iter().flatten().enumerate() {
            let glob = glob_of(pattern).map_err(|fault| OptionFault::new(at, fault).under("exclude"))?;
            if !pattern.ends_with('/') {
                files.add(glob.clone());
            }
            directories.add(glob);
        }
        let fault = |cause: globset::Error| OptionFault::new("exclude", cause.to_string());
        Ok(Self {
            excluded_files: files.build().map_err(fault)?,
            excluded_directories: directories.build().map_err(fault)?,
            max_bytes,
        })
    }

    /// It does not look at the directories above the path.
    pub fn excludes(&self, path: &[u8], is_directory: bool) -> bool {
        let patterns = if is_directory { &self.excluded_directories } else { &self.excluded_files };
        !patterns.is_empty() && patterns.is_match(Path::new(OsStr::from_bytes(path)))
    }

    /// The same for a file, with the directories above it.
    pub fn excludes_file(&self, path: &[u8]) -> bool {
        let mut directories = (0..path.len()).filter(|at| path[*at] == b'/').map(|slash| &path[..slash]);
        self.excludes(path, false) || directories.any(|directory| self.excludes(directory, true))
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// A workspace that is over a limit that has since been lowered can still be made smaller.
    pub fn check_size(&self, before: u64, after: u64) -> Result<(), FileError> {
        if after > self.max_bytes.max(before) {
            let most = self.max_bytes;
            return Err(FileError::WorkspaceFull(format!("{after} bytes, and may hold {most} (`max_size_mb`)")));
        }
        Ok(())
    }

    /// Refuses a path that could not be restored.
    pub fn check_path(path: &[u8]) -> Result<(), FileError> {
        let names = || path.split(|byte| *byte == b'/');
        if path.len() > MAX_PATH_BYTES || names().count() > MAX_DEPTH {
            let excess = format!("a path of over {MAX_DEPTH} directories or {MAX_PATH_BYTES} bytes");
            return Err(FileError::WorkspaceFull(excess));
        }
        if names().any(|name| name.len() > MAX_BYTES_IN_A_NAME) {
            return Err(FileError::Other(format!("a name may have at most {MAX_BYTES_IN_A_NAME} bytes")));
        }
        Ok(())
    }

    /// `name_bytes` counts all paths and the targets of links.
    pub fn check_count(entries: usize, name_bytes: usize) -> Result<(), FileError> {
        if entries > MAX_ENTRIES {
            return Err(FileError::WorkspaceFull(format!("over {MAX_ENTRIES} files and directories")));
        }
        if name_bytes > MAX_NAME_BYTES {
            return Err(FileError::WorkspaceFull(format!("over {MAX_NAME_BYTES} bytes of paths")));
        }
        Ok(())
    }
}

/// As in `.gitignore`: a pattern is for any depth, unless it has a slash before its end.
fn glob_of(pattern: &str) -> Result<globset::Glob, String> {
    let path = pattern.trim_end_matches('/');
    if path.is_empty() || path.starts_with('!') {
        return Err("give a name or a path to leave out, such as `node_modules/`; `!` is not supported".to_owned());
    }
    let as_commands_name_it = path.strip_prefix(Root::WORKSPACE).filter(|rest| rest.starts_with('/'));
    let from_top = as_commands_name_it.unwrap_or(path).trim_start_matches("./").trim_start_matches('/');
    let anchored = if path.contains('/') { from_top.to_owned() } else { format!("**/{path}") };
    GlobBuilder::new(&anchored).literal_separator(true).build().map_err(|fault| fault.kind().to_string())
}

#[cfg(test)]
#[test]
fn patterns_are_read_as_git_reads_them() {
    let exclude = Some(["node_modules/", "*.pyc", "/build", "docs/*.pdf", "/workspace/tmp"].map(str::to_owned).into());
    let rules = Rules::new(&BackendOptions { exclude, ..BackendOptions::default() }).unwrap();
    for (path, is_directory, is_excluded) in [
        ("web/node_modules", true, true),
        ("node_modules", false, false),
        ("a/b.pyc", false, true),
        ("build", true, true),
        ("src/build", true, false),
        ("tmp", true, true),
        ("docs/a.pdf", false, true),
        ("docs/old/a.pdf", false, false),
    ] {
        assert_eq!(rules.excludes(path.as_bytes(), is_directory), is_excluded, "{path}");
    }
}
