//! How people stay in control: budgets, usage, steering, approval policy, safe deploys and agent tests.

mod budgets;
mod policy;
mod steering;
mod usage;

use crate::support::*;

async fn usage_of(api: &Api, thread: &str, run: &str) -> Value {
    api.get(&format!("/threads/{thread}/runs/{run}/usage")).await.ok()
}

/// The message of the error that a run's result holds.
#[track_caller]
fn failure(values: &Value) -> String {
    text(&values["__error__"]["message"])
}
