//! `harnessd init`

use std::{
    fs::{self, File},
    io::{Write, stdout},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use clap::ValueEnum;
use rust_embed::Embed;

use super::keys::new_key;
use crate::config::KeyDigest;

const STARTER: &str = include_str!("../../config/harnessd.yaml");

const IGNORED_BY_GIT: &str = ".harnessd/\n*.db\n*.db-*\n*.db.lock\n__pycache__/\n";

/// The identity, tenant and role of each key that the support assistant is tried with.
const SUPPORT_KEYS: [(&str, &str, &str); 3] =
    [("ann", "acme", "user"), ("bob", "globex", "user"), ("sam", "acme", "approver")];

#[derive(Embed)]
#[folder = "config/templates"]
struct Templates;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Template {
    /// A support assistant, with tenants, a question, a refund that needs approval, and Python tools.
    Support,
    /// A coding agent, with a durable workspace and a list of the hosts that it may reach.
    Coding,
    /// A document agent, which turns an upload into a report with a skill's script.
    Documents,
    /// A research workflow in JavaScript, with subagents.
    Research,
}

struct NewFile {
    path: PathBuf,
    content: Vec<u8>,
    is_secret: bool,
}

impl NewFile {
    fn new(path: PathBuf, content: impl Into<Vec<u8>>) -> Self {
        Self { path, content: content.into(), is_secret: false }
    }

    fn write(&self) -> std::io::Result<()> {
        self.path.parent().map(fs::create_dir_all).transpose()?;
        let mode = if self.is_secret { 0o600 } else { 0o666 };
        File::options().write(true).create_new(true).mode(mode).open(&self.path)?.write_all(&self.content)
    }
}

/// Writes the starter config to a file, or into a folder.
pub(super) fn init(path: &Path) -> anyhow::Result<()> {
    let is_folder = path.is_dir() || path.extension().is_none();
    let file = if is_folder { path.join("harnessd.yaml") } else { path.to_owned() };
    write_all(&[NewFile::new(file.clone(), STARTER)])?;
    let shown = file.display();
    Ok(writeln!(stdout(), "Wrote {shown}. Start it with:\n  harnessd serve --config {shown}")?)
}

/// Writes a template into a folder, or beside the config file that is named.
pub(super) fn init_from(template: Template, path: &Path) -> anyhow::Result<()> {
    let folder = if path.ends_with("harnessd.yaml") { path.parent().unwrap_or(path) } else { path };
    let is_config = |path: &PathBuf| path.extension().is_some_and(|it| it == "yaml" || it == "yml");
    if let Some(other) = fs::read_dir(Path::new(".").join(folder))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .find(is_config)
    {
        bail!("{} exists, and would be read as part of the config; name another folder", other.display());
    }
    let prefix = format!("{}/", template.to_possible_value().context("the template has no name")?.get_name());
    let embedded = Templates::iter()
        .filter(|name| !name.contains("__pycache__"))
        .filter_map(|name| Some(NewFile::new(folder.join(name.strip_prefix(&prefix)?), Templates::get(&name)?.data)));
    let mut files: Vec<_> = embedded.collect();
    if template == Template::Support {
        files.extend(support_keys(folder)?);
    }
    // A repository has one already, which is its owner's to keep.
    files.extend(Some(NewFile::new(folder.join(".gitignore"), IGNORED_BY_GIT)).filter(|file| !file.path.exists()));
    write_all(&files)?;

    let mut out = stdout();
    writeln!(out, "Wrote:")?;
    files.iter().try_for_each(|file| writeln!(out, "  {}", file.path.display()))?;
    let readme = folder.join("README.md");
    Ok(writeln!(
        out,
        "{} says how to try it. In its folder, start with:\n  harnessd serve --config .",
        readme.display()
    )?)
}

/// Tenants come from credentials. The keys are made here, since any that a template held would be known to everyone.
fn support_keys(folder: &Path) -> anyhow::Result<[NewFile; 3]> {
    let (mut config, mut variables) =
        ("# The keys themselves are in secrets/keys.env.\nauth:\n  keys:\n".to_owned(), String::new());
    for (identity, tenant, role) in SUPPORT_KEYS {
        let key = new_key()?;
        let digest = KeyDigest::of(&key);
        config += &format!(
            "    - identity: {identity}\n      tenant: {tenant}\n      roles: [{role}]\n      digest: {digest}\n"
        );
        variables += &format!("{}_KEY={key}\n", identity.to_uppercase());
    }
    let secrets = NewFile { is_secret: true, ..NewFile::new(folder.join("secrets/keys.env"), variables) };
    // The folder ignores itself, whatever `.gitignore` the repository around it has.
    let ignore = NewFile::new(folder.join("secrets/.gitignore"), "*\n");
    Ok([NewFile::new(folder.join("keys.yaml"), config), ignore, secrets])
}

/// It replaces no file, and writes none if one is in the way.
fn write_all(files: &[NewFile]) -> anyhow::Result<()> {
    for NewFile { path, .. } in files {
        let in_place_of_folder = path.ancestors().skip(1).find(|folder| folder.is_file());
        if let Some(taken) = Some(&**path).filter(|path| path.symlink_metadata().is_ok()).or(in_place_of_folder) {
            bail!("{} exists; name another place", taken.display());
        }
    }
    files.iter().try_for_each(|file| file.write().with_context(|| format!("cannot write {}", file.path.display())))
}
