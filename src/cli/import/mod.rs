//! `harnessd import`. The Python package does the translating. This starts it, and writes and checks what it gives.

mod source;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Write, stderr, stdout},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use self::source::Source;
use super::{check::check, terminal::inert};
use crate::{
    base::Launcher,
    compile::Extensions,
    model::Providers,
    python::{Interpreter, Launch},
};

const CONFIG: &str = "harnessd.yaml";

#[derive(Args)]
pub(super) struct Options {
    /// `FILE.py:NAME` or `MODULE:NAME` of an agent or of a function that makes one, or a `langgraph.json`.
    source: String,
    /// The folder to write the config and its prompts in.
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// The interpreter that has the project's packages [default: the active or the project's virtual environment, or python3].
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Imported {
    config: Value,
    /// By their paths from the config's folder.
    files: BTreeMap<PathBuf, String>,
    notes: Vec<Note>,
}

/// Something that was not carried over.
#[derive(Deserialize)]
struct Note {
    what: String,
    instead: String,
}

pub(super) async fn run(options: Options, extensions: &Extensions) -> anyhow::Result<ExitCode> {
    let config_file = options.out.join(CONFIG);
    // Before the module is run, which may take a while.
    check_free(&config_file)?;
    let source = Source::read(&options.source)?;
    let Imported { config, mut files, mut notes } = translate(&source, &options).await?;
    notes.extend(source.note_on_variables());
    let notes: Vec<_> = notes.iter().map(|Note { what, instead }| format!("- {what}\n  {instead}\n")).collect();
    let report =
        if notes.is_empty() { String::new() } else { format!("Not carried over:\n{}", inert(&notes.concat())) };
    let comment: String = report.lines().map(|line| format!("# {line}\n")).collect();
    files.insert(CONFIG.into(), comment + serde_saphyr::to_string(&config)?.as_str());
    write_all(&options.out, &files)?;

    let mut out = stdout();
    files.keys().try_for_each(|file| writeln!(out, "Wrote {}", options.out.join(file).display()))?;
    writeln!(out, "\n{}", if report.is_empty() { "Everything was carried over.\n" } else { &report })?;
    let checked = check(Some(&config_file), None, false, extensions).await;
    let exit_code = checked.context("the files are written, but need mending")?;
    writeln!(out, "\nServe it with: harnessd serve --config {}", config_file.display())?;
    Ok(exit_code)
}

async fn translate(source: &Source, options: &Options) -> anyhow::Result<Imported> {
    let interpreter = source.interpreter(options.python.as_deref())?;
    let launch = Launch {
        launcher: Launcher::new(&interpreter.to_string_lossy(), None, &source.folder),
        env: source.environment(),
        log: |line| drop(writeln!(stderr(), "{}", inert(line))),
    };
    let request = json!({
        "graphs": source.graphs,
        "path": source.path,
        "env_file": source.env_file,
        "out": without_links(&options.out)?,
        "providers": Providers::new(&IndexMap::new()).names().collect::<Vec<_>>(),
    });
    let answer = Interpreter::start::<Result<Imported, String>>(&launch, "_harnessd.importer.main", &request).await;
    answer.and_then(|(_, imported)| imported).map_err(|cause| anyhow!("cannot import {}: {cause}", options.source))
}

/// The whole path of a folder that may not exist yet. A `..` in the config starts from where the folder really is.
fn without_links(folder: &Path) -> anyhow::Result<String> {
    let folder = std::path::absolute(folder)?;
    let real =
        folder.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(folder.strip_prefix(above).ok()?)));
    Ok(real.unwrap_or(folder).to_string_lossy().into_owned())
}

fn check_free(file: &Path) -> anyhow::Result<()> {
    if file.symlink_metadata().is_ok() {
        bail!("{} exists, and an import replaces no file; choose another `--out`", file.display());
    }
    Ok(())
}

/// Writes none unless all are new.
fn write_all(folder: &Path, files: &BTreeMap<PathBuf, String>) -> anyhow::Result<()> {
    files.keys().try_for_each(|file| check_free(&folder.join(file)))?;
    for (file, text) in files {
        let path = folder.join(file);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            File::create_new(&path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
