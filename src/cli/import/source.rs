//! What is to be imported: one agent, or the graphs of a `langgraph.json`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use encoding_rs::UTF_8;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Note;
use crate::{
    base::{Decoded, Secret},
    python::read_env_file,
};

pub(super) struct Source {
    /// Where the code runs. The other paths start from it.
    pub folder: PathBuf,
    pub graphs: Vec<Graph>,
    /// Folders to import from.
    pub path: Vec<String>,
    pub env_file: Option<String>,
    /// Those of that file, or of the manifest itself.
    variables: IndexMap<String, Secret>,
}

#[derive(Serialize)]
pub(super) struct Graph {
    name: Option<String>,
    target: String,
}

/// The parts of a `langgraph.json` that an import needs.
#[derive(Deserialize)]
struct Manifest {
    graphs: IndexMap<String, GraphEntry>,
    #[serde(default)]
    dependencies: Vec<String>,
    env: Option<Env>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a graph is `FILE.py:NAME`, or an object with that as its `path`")]
enum GraphEntry {
    Target(String),
    Described { path: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`env` is a file's path, or an object of texts")]
enum Env {
    File(String),
    Variables(IndexMap<String, Secret>),
}

impl Source {
    pub fn read(given: &str) -> anyhow::Result<Self> {
        let in_folder = Path::new(given).join("langgraph.json");
        if given.ends_with(".json") || Path::new(given).is_dir() {
            let file = if given.ends_with(".json") { Path::new(given) } else { &in_folder };
            return Self::of_manifest(file).with_context(|| format!("cannot read {}", file.display()));
        }
        Ok(Self {
            folder: std::env::current_dir()?,
            graphs: vec![Graph { name: None, target: given.to_owned() }],
            path: vec![".".to_owned()],
            env_file: Some(".env".to_owned()).filter(|file| Path::new(file).is_file()),
            variables: read_env_file(Path::new(".env")).map_err(anyhow::Error::msg)?,
        })
    }

    fn of_manifest(file: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(file)?;
        let Manifest { graphs, dependencies, env } = serde_json::from_str(&Decoded::new(&bytes, UTF_8).text)?;
        ensure!(!graphs.is_empty(), "it has no `graphs`");
        let folder = std::path::absolute(file)?.parent().context("it is in no folder")?.canonicalize()?;
        let graphs = graphs.into_iter().map(|(name, entry)| {
            let (GraphEntry::Target(target) | GraphEntry::Described { path: target }) = entry;
            Graph { name: Some(name), target }
        });
        // The others are the names of packages. A folder's own package may lie in its `src`.
        let local = [".".to_owned()].into_iter().chain(dependencies.into_iter().filter(|it| it.starts_with('.')));
        let path =
            local.flat_map(|local| [format!("{local}/src"), local]).filter(|it| folder.join(it).is_dir()).collect();
        let (env_file, variables) = match env {
            Some(Env::File(file)) => {
                let variables = read_env_file(&folder.join(&file)).map_err(anyhow::Error::msg)?;
                (Some(file), variables)
            }
            Some(Env::Variables(variables)) => (None, variables),
            None => Default::default(),
        };
        Ok(Self { folder, graphs: graphs.collect(), path, env_file, variables })
    }

    /// The module gets all that it would if its author ran it from this shell.
    pub fn environment(&self) -> IndexMap<String, Secret> {
        let mut env = self.variables.clone();
        let of_shell =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        env.extend(of_shell.map(|(name, value)| (name, value.into())));
        env
    }

    /// The server itself reads no `.env`, and no value of a variable is written to the config.
    pub fn note_on_variables(&self) -> Option<Note> {
        let names: Vec<_> = self.variables.keys().map(String::as_str).collect();
        let instead = match &self.env_file {
            Some(file) => format!(
                "Only Python code gets them from `{file}`. For models and `${{…}}` in the config, set them for the \
                 server too: `set -a; . ./{file}; set +a`."
            ),
            None => "Set them in the server's environment.".to_owned(),
        };
        (!names.is_empty()).then(|| Note { what: format!("The values of {}", names.join(", ")), instead })
    }

    pub fn interpreter(&self, given: Option<&Path>) -> anyhow::Result<PathBuf> {
        if let Some(given) = given {
            let is_bare_name = given.components().count() == 1;
            return Ok(if is_bare_name { given.to_owned() } else { std::path::absolute(given)? });
        }
        let active = std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
        let environments = active.into_iter().chain([".venv", "venv"].map(|name| self.folder.join(name)));
        Ok(environments.map(|folder| folder.join("bin/python")).find(|it| it.is_file()).unwrap_or("python3".into()))
    }
}
