//! The skills that a run finds, and how the prompt lists them.

use std::collections::BTreeMap;

use super::manifest::{Manifest, one_line};
use crate::{
    fairness::offload_if_large,
    files::{FileError, FilePath, Files, Host, Listed, Walk},
};

const FILE_NAME: &str = "SKILL.md";
const MAX_FILE_BYTES: u64 = 10 << 20;
const MAX_NOTES: usize = 20;
const MAX_NOTE_CHARS: usize = 1_000;

pub(super) struct Skill {
    pub path: FilePath,
    pub manifest: Manifest,
}

#[derive(Default)]
pub(super) struct Catalog {
    /// By name, so that the same files always give the same prompt.
    pub skills: BTreeMap<String, Skill>,
    /// About the sources that could not be listed.
    notes: Vec<String>,
    /// What a skill's author should hear of, each with its path.
    pub warnings: Vec<String>,
}

impl Catalog {
    pub async fn load(files: &Files, host: &dyn Host, sources: &[FilePath]) -> Self {
        let mut catalog = Self::default();
        for source in sources {
            match candidates(files, host, source).await {
                Ok(candidates) => {
                    for (directory, file) in candidates {
                        catalog.add(files, host, &directory, file).await;
                        tokio::task::consume_budget().await;
                    }
                }
                Err(FileError::NotFound) => {}
                Err(cause) => {
                    let note = format!("{source} cannot be listed: {cause}");
                    catalog.warnings.push(note.clone());
                    catalog.notes.push(note);
                }
            }
        }
        catalog
    }

    async fn add(&mut self, files: &Files, host: &dyn Host, directory: &FilePath, file: Listed) {
        let manifest = match files.read_listed(host, &file).await {
            Err(FileError::NotFound) => return,
            Err(cause) => Err(cause.to_string()),
            Ok(data) if data.size() > MAX_FILE_BYTES => Err(FileError::TooLarge(MAX_FILE_BYTES).to_string()),
            Ok(data) => match offload_if_large(data.content.len(), || data.decode()).await {
                Ok(decoded) => {
                    self.warnings.extend(decoded.warning().map(|warning| format!("{}: {warning}", file.path)));
                    offload_if_large(Manifest::cost(&decoded.text), || Manifest::parse(&decoded.text)).await
                }
                Err(cause) => Err(cause.to_string()),
            },
        };
        let path = file.path;
        match manifest {
            Ok(manifest) => {
                if !manifest.is_well_named(directory.name()) {
                    let rule = "at most 64 lower-case letters, digits and single hyphens";
                    self.warnings.push(format!("{path}: its `name` should be that of its directory, and {rule}"));
                }
                self.skills.insert(manifest.name.clone(), Skill { path, manifest });
            }
            Err(cause) => self.warnings.push(format!("{path} is skipped: {cause}")),
        }
    }

    pub fn prompt(&self, sources: &[FilePath]) -> String {
        let directories: Vec<_> = sources.iter().map(FilePath::as_prefix).collect();
        let order = if sources.len() > 1 { "; for one name, the last of these wins" } else { "" };
        let mut prompt = format!(
            "## Skills\n\nA skill is a folder of instructions for one kind of task. They are kept in {}{order}.\n\n",
            directories.join(", ")
        );
        prompt += match self.skills.is_empty() {
            true => {
                "There are none yet. One is made there as `NAME/SKILL.md`, with `name` and `description` in YAML front matter."
            }
            false => {
                "When a task fits one of these, first read its SKILL.md with `read_file` and `limit: 1000`, and then \
                 follow it. Reach the other files in its folder by absolute path.\n"
            }
        };
        for Skill { path, manifest } in self.skills.values() {
            prompt +=
                &format!("\n- {}: {}\n  File: {}", manifest.name, manifest.description, path.replace('\n', "\\n"));
            let tools = manifest.allowed_tools.join(", ");
            let details =
                [("License", &manifest.license), ("Compatibility", &manifest.compatibility), ("Allowed tools", &tools)];
            for (label, text) in details.into_iter().filter(|(_, text)| !text.is_empty()) {
                prompt += &format!("\n  {label}: {text}");
            }
        }
        for note in self.notes.iter().take(MAX_NOTES) {
            prompt += &format!("\n\nSome skills may be missing. The error was: {:?}", one_line(note, MAX_NOTE_CHARS));
        }
        prompt
    }
}

/// Each direct subdirectory, by path, with where its skill file would be. A backend that lists whole
/// subtrees has given that file already.
async fn candidates(
    files: &Files,
    host: &dyn Host,
    source: &FilePath,
) -> Result<BTreeMap<FilePath, Listed>, FileError> {
    let listing = files.list(host, source, &Walk::children()).await?;
    let candidates = listing.entries.into_iter().filter_map(|entry| {
        let file = match entry.is_directory {
            true => Listed::file(entry.path.child(FILE_NAME)?, None),
            false => entry,
        };
        let directory = file.path.parent().filter(|_| file.path.name() == FILE_NAME)?;
        (directory.parent()? == *source).then_some((directory, file))
    });
    Ok(candidates.collect())
}
