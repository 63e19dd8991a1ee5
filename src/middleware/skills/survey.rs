//! The skills that are on disk, so that their authors can see them without making a run.

use schemars::JsonSchema;
use serde::Serialize;

use super::catalog::{Catalog, Skill};
use crate::files::{FilePath, Files, Onlooker};

/// What a run would now find in the sources that are on disk. Other sources differ by thread or user.
#[derive(Serialize, JsonSchema)]
pub(crate) struct SkillSurvey {
    /// By name.
    pub skills: Vec<SurveyedSkill>,
    /// Files that are skipped or badly named, each with the cause.
    pub warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct SurveyedSkill {
    pub name: String,
    pub description: String,
    /// As the model knows it.
    pub path: String,
    /// The tools that are held back until it is read.
    pub include_tools: Vec<String>,
}

impl SkillSurvey {
    pub async fn of(agent: &str, files: &Files, sources: &[String]) -> Self {
        let sources = sources.iter().filter_map(|source| FilePath::parse(source).ok());
        let on_disk: Vec<_> = sources.filter(|source| files.is_on_shared_disk(source)).collect();
        let catalog = Catalog::load(files, &Onlooker::new(agent), &on_disk).await;
        let skills = catalog.skills.into_values().map(|Skill { path, manifest }| SurveyedSkill {
            name: manifest.name,
            description: manifest.description,
            path: path.into(),
            include_tools: manifest.include_tools,
        });
        Self { skills: skills.collect(), warnings: catalog.warnings }
    }
}
