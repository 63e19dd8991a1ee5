//! `harnessd init`

use std::{
    fs::{self, File},
    io::{ErrorKind, Write, stdout},
    path::Path,
};

use anyhow::{Context, bail};

const STARTER: &str = include_str!("../../config/harnessd.yaml");

/// Writes the starter config to a file, or into a folder. It never replaces one.
pub(super) fn init(path: &Path) -> anyhow::Result<()> {
    let is_folder = path.is_dir() || path.extension().is_none();
    let file = if is_folder { path.join("harnessd.yaml") } else { path.to_owned() };
    let shown = file.display();
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder of {shown}"))?;
    }
    match File::create_new(&file).and_then(|mut file| file.write_all(STARTER.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{shown} exists; name another file"),
        written => written.with_context(|| format!("cannot write {shown}"))?,
    }
    Ok(writeln!(stdout(), "Wrote {shown}. Start it with:\n  harnessd serve --config {shown}")?)
}
