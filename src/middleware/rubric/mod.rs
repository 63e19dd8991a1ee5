//! Has a second model judge the work against a rubric, and sends the agent back to mend what falls short.

mod grader;

use std::num::NonZeroU32;

use async_trait::async_trait;
pub(crate) use grader::Grader;
use grader::{Criterion, Grade, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    agent::{Flow, Hook, Middleware, RunError, Runtime},
    thread::{KeyChange, Message, Reducer},
};

const PROGRESS_KEY: &str = "_rubric_grading";
/// The name on the messages that carry feedback.
const GRADER_NAME: &str = "rubric_grader";

/// Grades the work of a run whose state has a `rubric`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RubricOptions {
    /// The grader, as `provider:model`.
    pub model: String,
    /// The most gradings after one input. Default: 3.
    pub max_iterations: Option<NonZeroU32>,
    /// Replaces the grader's instructions.
    pub system_prompt: Option<String>,
    /// What the grader may call: `ls`, `read_file`, `glob`, `grep`, and idempotent tools. A grading starts again after
    /// a crash, so they must be safe to repeat. A call that needs approval is refused.
    #[serde(default)]
    pub tools: Vec<String>,
}

pub(crate) struct Rubric {
    grader: Grader,
    max_iterations: u32,
}

/// The gradings since the latest input.
#[derive(Serialize, Deserialize)]
struct Progress {
    id: Uuid,
    iteration: u32,
    /// Fixed by the first grading.
    criteria: Vec<String>,
}

impl Rubric {
    pub const KEY: &str = "rubric";

    pub fn new(options: &RubricOptions, grader: Grader) -> Self {
        Self { grader, max_iterations: options.max_iterations.map_or(3, NonZeroU32::get) }
    }

    async fn grade(&self, rubric: &str, progress: &Progress, runtime: &Runtime) -> Result<Verdict, RunError> {
        let mut verdict = self.grader.grade(rubric, &progress.criteria, runtime).await?;
        let omitted = verdict.omitted(&progress.criteria);
        let unchecked = |name| Criterion { name, passed: false, gap: Some("It could not be confirmed.".to_owned()) };
        verdict.criteria.extend(omitted.into_iter().map(unchecked));
        if verdict.result == Grade::Satisfied && verdict.criteria.iter().any(|criterion| !criterion.passed) {
            verdict.result = Grade::NeedsRevision;
        }
        if verdict.result == Grade::NeedsRevision && progress.iteration + 1 >= self.max_iterations {
            verdict.result = Grade::MaxIterationsReached;
        }
        Ok(verdict)
    }
}

#[async_trait]
impl Middleware for Rubric {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeAgent, Hook::AfterAgent]
    }

    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        if runtime.get(PROGRESS_KEY).is_some() {
            runtime.change_key(KeyChange::private(PROGRESS_KEY, Reducer::Replace, Value::Null));
        }
        Ok(Flow::Continue)
    }

    async fn after_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let rubric = runtime.get(Self::KEY).unwrap_or_default();
        let Some(rubric) = rubric.as_str().filter(|text| !text.trim().is_empty()) else { return Ok(Flow::Continue) };
        let stored = runtime.get(PROGRESS_KEY).and_then(|progress| serde_json::from_value(progress).ok());
        let mut progress =
            stored.unwrap_or_else(|| Progress { id: Uuid::new_v4(), iteration: 0, criteria: Vec::new() });

        let event = |kind| json!({ "type": kind, "grading_run_id": progress.id, "iteration": progress.iteration });
        runtime.emit(event("rubric_evaluation_start"));
        let verdict = match self.grade(rubric, &progress, runtime).await {
            Ok(verdict) => verdict,
            Err(stop) if stop.is_over_quota() => return Err(stop),
            Err(stop) => {
                let explanation = stop.failure().ok_or(stop)?.message;
                Verdict { result: Grade::GraderError, explanation, criteria: Vec::new() }
            }
        };
        let mut end = event("rubric_evaluation_end");
        end["result"] = json!(verdict.result);
        (end["explanation"], end["criteria"]) = (json!(verdict.explanation), json!(verdict.criteria));
        runtime.emit(end);
        if verdict.result != Grade::NeedsRevision {
            return Ok(Flow::Continue);
        }

        if progress.criteria.is_empty() {
            progress.criteria = verdict.criteria.iter().map(|criterion| criterion.name.clone()).collect();
        }
        progress.iteration += 1;
        runtime.change_key(KeyChange::private(PROGRESS_KEY, Reducer::Replace, json!(progress)));
        runtime.put_message(feedback(&verdict));
        Ok(Flow::Model)
    }
}

fn feedback(verdict: &Verdict) -> Message {
    let gaps = verdict.criteria.iter().filter(|criterion| !criterion.passed);
    let gaps = gaps.map(|Criterion { name, gap, .. }| format!("\n- {name}: {}", gap.as_deref().unwrap_or("not met")));
    let text = format!(
        "A grader checked your work against the rubric, and it falls short. {}\n{}\n\nClose these gaps, then give \
         your whole answer again.",
        verdict.explanation,
        gaps.collect::<String>()
    );
    Message { name: Some(GRADER_NAME.to_owned()), ..Message::human(text) }
}
